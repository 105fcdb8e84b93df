"""The gamma and beta functions, their incomplete forms, and the distributions made from those.

They work in float64, since each takes differences of large logarithms.
"""

import math
from typing import Any

import numpy as np

from lanewise._compiler.frontend.library.elementwise import real
from lanewise._compiler.frontend.library.primitives import float_type, is_float, pick, unsupported
from lanewise._compiler.frontend.registry import implements
from lanewise._compiler.primitives import detach

# From here on, the first terms of Stirling's series are all that a float64 can hold.
_LARGE = 15
# The incomplete functions take a few times the root of a parameter in steps.
_MAX_PARAMETER = 1e10


def in_float64(function: Any, *operands: Any) -> Any:
    own = float_type(np.result_type(*operands))
    return own.type(function(*[np.float64(x) for x in operands]))


def _is_pole(x: Any) -> Any:
    return (x <= 0) & (x == np.floor(x))


@implements("scipy.special.gamma", elementwise=True)
def gamma(x: Any) -> Any:
    return math.gamma(real(x))


@implements("scipy.special.rgamma", elementwise=True)
def rgamma(x: Any) -> Any:
    return 0.0 if _is_pole(x) else 1 / math.gamma(real(x))


def _sign(x: Any) -> Any:
    """That of the gamma function."""
    return pick((x < 0) & (np.floor(x / 2) != np.floor(x) / 2), -1.0, 1.0)


def _digamma(x: Any) -> Any:
    if _is_pole(x):
        return pick(x == 0, -math.copysign(math.inf, x), math.nan)
    total = -math.pi / math.tan(math.pi * (x - np.rint(x))) if x < 0 else 0.0
    x = pick(x < 0, 1 - x, x)
    for k in range(_LARGE):
        total -= 1 / (x + k)
    x += _LARGE
    r = 1 / (x * x)
    series = r * (1 / 12 - r * (1 / 120 - r * (1 / 252 - r * (1 / 240 - r / 132))))
    return total + (math.log(x) - 0.5 / x - series)


@implements("scipy.special.psi", elementwise=True)
def psi(z: Any) -> Any:
    return in_float64(_digamma, z)


def _stirling_rest(x: Any) -> Any:
    """What `(x - 0.5) * log(x) - x + log(2 * pi) / 2` lacks of `lgamma(x)`, for a large `x`."""
    r = 1 / (x * x)
    return (1 / 12 - r * (1 / 360 - r * (1 / 1260 - r * (1 / 1680 - r / 1188)))) / x


def _log_beta(a: Any, b: Any) -> Any:
    small, large = pick(a < b, a, b), pick(a < b, b, a)
    if large == math.inf and math.isfinite(small):
        rest = pick(small > 0, -math.inf, math.inf)
    elif small > 0 and large > _LARGE:
        rest = _stirling_rest(large) - _stirling_rest(a + b)
        rest += small * (1 - math.log(a + b)) - (large - 0.5) * math.log1p(small / large)
    else:
        rest = math.lgamma(large) - math.lgamma(a + b)
    return math.lgamma(small) + rest


def _sign_and_log_beta(a: Any, b: Any) -> Any:
    sign = _sign(a) * _sign(b) * _sign(a + b)
    if _is_pole(a) | _is_pole(b):
        # It is finite only where a pole of gamma(a + b) cancels that one.
        pole, other = pick(_is_pole(a), a, b), pick(_is_pole(a), b, a)
        if other != np.floor(other) or other <= 0 or pole + other > 0:
            return 1.0, math.inf
        sign, a, b = _sign(0.5 - other), 1 - pole - other, other
    return sign, _log_beta(a, b)


def _beta(a: Any, b: Any) -> Any:
    sign, logarithm = _sign_and_log_beta(a, b)
    return sign * math.exp(logarithm)


@implements("scipy.special.betaln", elementwise=True)
def betaln(a: Any, b: Any) -> Any:
    return in_float64(lambda p, q: _sign_and_log_beta(p, q)[1], a, b)


@implements("scipy.special.beta", elementwise=True)
def beta(a: Any, b: Any) -> Any:
    return in_float64(_beta, a, b)


def _binomial(n: Any, k: Any) -> Any:
    if n < 0 and n == np.floor(n):
        return math.nan
    if _is_pole(k + 1) | _is_pole(n - k + 1):
        return 0.0
    found = 1 / ((n + 1) * _beta(n - k + 1, k + 1))
    fewer = pick(n == np.floor(n), min(k, n - k), k)
    if k == np.floor(k) and fewer <= 30 and math.isfinite(found):
        # The product is exact for small whole numbers. The derivative stays that of `found`.
        exact = 1.0
        for i in range(int(detach(fewer))):
            exact = exact * (n - i) / (i + 1)
        return detach(exact) + (found - detach(found))
    return found


@implements("scipy.special.binom", elementwise=True)
def binom(x: Any, y: Any) -> Any:
    return in_float64(_binomial, x, y)


@implements("scipy.special.comb", elementwise=True)
def comb(N: Any, k: Any, *, exact: Any = False, repetition: Any = False) -> Any:
    if repetition:
        unsupported("comb takes no repetition= in a kernel; write comb(N + k - 1, k)")
    if exact:
        return math.comb(N, k) if 0 <= k <= N else 0
    return binom(N, k) if 0 <= k <= N else 0.0


@implements("scipy.special.factorial", elementwise=True)
def factorial(n: Any, exact: Any = False) -> Any:
    if exact:
        return math.factorial(n) if n >= 0 else 0
    if not is_float(n) and 0 <= n <= 20:
        return float(math.factorial(n))
    return 0.0 if n < 0 else math.gamma(real(n) + 1)


def _steps(parameter: Any, least: Any) -> Any:
    """The count is set beforehand, since a value can settle before its derivative does."""
    if parameter > _MAX_PARAMETER:
        raise ValueError(f"a kernel takes parameters up to 1e10 here, got {parameter}")
    return int(detach(least + 9 * math.sqrt(parameter)))


def _gamma_weight(a: Any, x: Any) -> Any:
    """`x**a * exp(-x) / gamma(a)`"""
    if a < _LARGE or x < a / 2:
        return math.exp(a * math.log(x) - x - math.lgamma(a))
    excess = (x - a) / a
    return math.sqrt(a / math.tau) * math.exp(a * (math.log1p(excess) - excess) - _stirling_rest(a))


def _incomplete_gamma(a: Any, x: Any, is_upper: bool) -> Any:
    if not (0 < a < math.inf and 0 < x < math.inf):
        is_undefined = not (a >= 0 and x >= 0) or a == x
        return pick(is_undefined, math.nan, float((x > a) != is_upper))
    if x < a + 1:
        total = 1.0
        for k in range(_steps(a, 25), 0, -1):
            total = 1 + total * x / (a + k)
        lower = _gamma_weight(a, x) * total / a
        return 1 - lower if is_upper else lower
    # Legendre's continued fraction, from its far end.
    tail = 0.0
    for k in range(_steps(a, 10 + 100 / x), 0, -1):
        tail = k * (a - k) / (x - a + 2 * k + 1 + tail)
    upper = _gamma_weight(a, x) / (x - a + 1 + tail)
    return upper if is_upper else 1 - upper


@implements("scipy.special.gammainc", elementwise=True)
def gammainc(a: Any, x: Any) -> Any:
    return in_float64(lambda p, q: _incomplete_gamma(p, q, False), a, x)


@implements("scipy.special.gammaincc", elementwise=True)
def gammaincc(a: Any, x: Any) -> Any:
    return in_float64(lambda p, q: _incomplete_gamma(p, q, True), a, x)


@implements("scipy.special.chdtr", elementwise=True)
def chdtr(v: Any, x: Any) -> Any:
    return gammainc(v / 2, x / 2)


@implements("scipy.special.chdtrc", elementwise=True)
def chdtrc(v: Any, x: Any) -> Any:
    return gammaincc(v / 2, x / 2)


def _incomplete_beta(a: Any, b: Any, x: Any, rest: Any) -> Any:
    """`rest` is `1 - x`, which the caller may know more exactly."""
    if not (a >= 0 and b >= 0 and x >= 0 and rest >= 0) or (a == b and a in (0, math.inf)):
        return math.nan
    if x == 0 or rest == 0:
        return float(rest == 0)
    if a in (0, math.inf) or b in (0, math.inf):
        return float(a < b)
    is_mirrored = x * (a + b + 2) > a + 1
    a, b, x, rest = (b, a, rest, x) if is_mirrored else (a, b, x, rest)
    tail = 1.0
    for k in range(_steps(max(a, b), 30), 0, -1):
        middle = a + 2 * k
        tail = 1 - (a + k) * (a + b + k) * x / (middle * (middle + 1) * tail)
        tail = 1 + k * (b - k) * x / ((middle - 1) * middle * tail)
    weight = math.exp(a * _log_of(x, rest) + b * _log_of(rest, x) - _log_beta(a, b))
    found = weight / (a * (1 - (a + b) * x / ((a + 1) * tail)))
    return pick(is_mirrored, 1 - found, found)


def _log_of(x: Any, rest: Any) -> Any:
    return math.log(x) if x < 0.5 else math.log1p(-rest)


@implements("scipy.special.betainc", elementwise=True)
def betainc(a: Any, b: Any, x: Any) -> Any:
    return in_float64(lambda p, q, r: _incomplete_beta(p, q, r, 1 - r), a, b, x)


def _student(df: Any, t: Any) -> Any:
    if not df > 0 or df == math.inf:
        return pick(df > 0, 0.5 * math.erfc(-t * math.sqrt(0.5)), math.nan)
    if abs(t) < 1e-9:
        return 0.5 + t / (math.sqrt(df) * math.exp(_log_beta(df / 2, 0.5)))
    ratio = t * t / df
    tail = _incomplete_beta(df / 2, 0.5, 1 / (1 + ratio), 1 / (1 + 1 / ratio)) / 2
    return pick(t < 0, tail, 1 - tail)


@implements("scipy.special.stdtr", elementwise=True)
def stdtr(df: Any, t: Any) -> Any:
    return in_float64(_student, df, t)
