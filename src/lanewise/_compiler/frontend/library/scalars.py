"""The parts of Python's arithmetic and of `math` that are themselves written as kernel helpers."""

import math
from typing import Any

import numpy as np

from lanewise._compiler.frontend.registry import implements
from lanewise._compiler.primitives import detach, significand_bits

# One for each binary place of a float64.
MAX_DISJOINT_FLOATS = 2098


def float_mod(a: Any, b: Any) -> Any:
    remainder = math.fmod(a, b)
    if remainder == 0:
        # A zero with the sign of b, which still has the derivative of the remainder.
        return remainder + 0.0 if b > 0 else -(0.0 - remainder)
    return remainder + b if (b < 0) != (remainder < 0) else remainder


def float_floordiv(a: Any, b: Any) -> Any:
    if b == 0:
        return detach(a / b)
    remainder = math.fmod(a, b)
    quotient = (a - remainder) / b
    if remainder != 0 and (b < 0) != (remainder < 0):
        quotient -= 1
    return detach(math.copysign(np.rint(quotient), a / b))


def integer_power(base: int, exponent: int) -> int:
    if exponent < 0:
        raise ValueError("integers to negative integer powers are not allowed; use a float base")
    result = 1
    while exponent > 0:
        if exponent & 1:
            result *= base
        base *= base
        exponent >>= 1
    return result


def gcd(a: int, b: int) -> int:
    while b != 0:
        a, b = b, a % b
    return abs(a)


def lcm(a: int, b: int) -> int:
    return 0 if a == 0 or b == 0 else abs(a // gcd(a, b) * b)


def isqrt(n: int) -> int:
    if n < 0:
        raise ValueError("isqrt() argument must be nonnegative")
    root = 0
    for bit in range(31, -1, -1):
        trial = root | 1 << bit
        if trial <= n // trial:
            root = trial
    return root


def _checked_product(a: int, b: int) -> int:
    if b != 0 and a > 0x7FFFFFFFFFFFFFFF // b:
        raise OverflowError("the result does not fit in a 64-bit integer")
    return a * b


def perm(n: int, k: int) -> int:
    if n < 0 or k < 0:
        raise ValueError("the arguments must not be negative")
    result = 1 if k <= n else 0
    for i in range(k if k <= n else 0):
        result = _checked_product(result, n - i)
    return result


def factorial(n: int) -> int:
    return perm(n, n)


def comb(n: int, k: int) -> int:
    if n < 0 or k < 0:
        raise ValueError("the arguments must not be negative")
    result = 1 if k <= n else 0
    for i in range(min(k, n - k)):
        shared = gcd(result, i + 1)
        result = _checked_product(result // shared, (n - i) // ((i + 1) // shared))
    return result


@implements("math.isclose")
def isclose(a: Any, b: Any, *, rel_tol: float = 1e-9, abs_tol: float = 0.0) -> Any:
    gap = abs(a - b)
    return a == b or (math.isfinite(gap) and gap <= max(rel_tol * max(abs(a), abs(b)), abs_tol))


@implements("numpy.isclose", elementwise=True)
def numpy_isclose(
    a: Any, b: Any, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False
) -> Any:
    is_near = np.isfinite(b) & (abs(a - b) <= atol + rtol * abs(b))
    return np.equal(a, b) | is_near | (np.isnan(a) & np.isnan(b) & equal_nan)


def modf(x: Any) -> Any:
    whole = np.trunc(x)
    fraction = -(whole - x) if math.copysign(1.0, x) < 0 else x - whole
    return (math.copysign(0.0, x) if math.isinf(x) else fraction), whole


def ulp(x: Any) -> Any:
    if not math.isfinite(x):
        return detach(abs(x))
    one = x.dtype.type(1)
    spacing = 0.0 if x == 0 else math.ldexp(one, math.frexp(x)[1] - significand_bits(x))
    return max(spacing, math.nextafter(0.0, one))


@implements("numpy.sign", elementwise=True)
def sign(x: Any) -> Any:
    return 1 if x > 0 else -1 if x < 0 else detach(x - x)


def c_mod(a: Any, b: Any) -> Any:
    """The remainder of integers with the sign of `a`."""
    remainder = a % b
    return remainder - b if remainder != 0 and (a < 0) != (b < 0) else remainder


@implements("builtins.divmod numpy.divmod")
def divmod_(a: Any, b: Any) -> Any:
    return a // b, a % b


@implements("numpy.square", elementwise=True)
def square(x: Any) -> Any:
    return x * x


@implements("numpy.round numpy.around ndarray.round", elementwise=True)
def round_(a: Any, decimals: int = 0) -> Any:
    if np.issubdtype(a.dtype, np.floating):
        if decimals == 0:
            return np.rint(a)
        scale = 10.0 ** abs(decimals)
        return np.rint(a * scale) / scale if decimals > 0 else np.rint(a / scale) * scale
    return a if decimals >= 0 else int(np.rint(a / 10.0**-decimals)) * 10**-decimals


def least(values: Any, *, key: Any = None, default: Any = None) -> Any:
    return _best(values, key, default, lambda a, b: a < b)


def greatest(values: Any, *, key: Any = None, default: Any = None) -> Any:
    return _best(values, key, default, lambda a, b: a > b)


def _best(values: Any, key: Any, default: Any, beats: Any) -> Any:
    if len(values) == 0:
        if default is None:
            raise ValueError("min() or max() of an empty sequence")
        return default
    best = values[0]
    if key is None:
        for value in values:
            if beats(value, best):
                best = value
        return best
    # Once for each value, since it may draw random numbers.
    best_key = key(best)
    for place, value in enumerate(values):
        if place > 0:
            own = key(value)
            if beats(own, best_key):
                best, best_key = value, own
    return best


@implements("math.dist")
def dist(p: Any, q: Any) -> Any:
    if len(p) != len(q):
        raise ValueError("both points must have the same number of dimensions")
    total = 0.0
    for i in range(len(p)):
        total = math.hypot(total, p[i] - q[i])
    return total


@implements("math.prod")
def prod(x: Any, *, start: Any = 1) -> Any:
    total = start
    for i in range(len(x)):
        total = total * x[i]
    return total


@implements("math.sumprod")
def sumprod(p: Any, q: Any) -> Any:
    if len(p) != len(q):
        raise ValueError("the inputs are not the same length")
    total = 0
    for i in range(len(p)):
        total += p[i] * q[i]
    return total


@implements("math.fsum")
def fsum(x: Any) -> Any:
    """Correctly rounded. The exact sum is kept as floats that share no bits, smallest first."""
    parts = np.empty(min(len(x), MAX_DISJOINT_FLOATS) + 1)
    count, plain = 0, 0.0
    for i in range(len(x)):
        plain += x[i]
        carry, kept = detach(parts.dtype.type(x[i])), 0
        for j in range(count if math.isfinite(carry) else 0):
            carry, lost = _two_sum(carry, parts[j])
            if lost != 0:
                parts[kept] = lost
                kept += 1
        if not math.isfinite(carry):
            return _plain_sum(x)
        parts[kept] = carry
        count = kept + 1
    total, lost = 0.0, 0.0
    while count > 0 and lost == 0:
        count -= 1
        total, lost = _two_sum(total, parts[count])
    # What seemed a tie is none if the smaller parts lean the same way.
    leans = count > 0 and (lost < 0) == (parts[count - 1] < 0)
    if leans and (total + 2 * lost) - total == 2 * lost:
        total += 2 * lost
    # This zero carries the derivative.
    return total + (plain - detach(plain)) if math.isfinite(plain) else total


def _plain_sum(x: Any) -> Any:
    total = 0.0
    for i in range(len(x)):
        total += x[i]
    return total


def _two_sum(a: Any, b: Any) -> Any:
    """The rounded sum, and what the rounding lost."""
    large, small = (b, a) if abs(a) < abs(b) else (a, b)
    total = large + small
    return total, small - (total - large)
