"""Functions of complex numbers, in terms of their parts.

Derivatives are those of this code. So each formula holds on both sides of the axes, and takes no
`abs` or `copysign` of a part that may be zero where the function itself is smooth.
"""

import math
from typing import Any

from lanewise._compiler.primitives import detach, significand_bits

# NumPy multiplies out a whole power that is smaller than this.
MAX_WHOLE_POWER = 100


def _by_type(x: Any, single: float, double: float) -> Any:
    return x.dtype.type(single if significand_bits(x) == 24 else double)


def _sign(x: Any) -> Any:
    return detach(math.copysign(1.0, x))


def _times_i(z: Any) -> Any:
    return complex(-z.imag, z.real)


def _over_i(z: Any) -> Any:
    return complex(z.imag, -z.real)


def _swapped(z: Any) -> Any:
    return complex(z.imag, z.real)


def absolute(z: Any) -> Any:
    return math.hypot(z.real, z.imag)


def angle(z: Any) -> Any:
    return math.atan2(z.imag, z.real)


def sign(z: Any) -> Any:
    x, y, square, _ = _square_length(z)
    size = math.sqrt(square)
    return complex(x / size, y / size) if size != 0 else 0.0


def isnan(z: Any) -> Any:
    return math.isnan(z.real) | math.isnan(z.imag)


def isinf(z: Any) -> Any:
    return math.isinf(z.real) | math.isinf(z.imag)


def isfinite(z: Any) -> Any:
    return math.isfinite(z.real) & math.isfinite(z.imag)


def divide(z: Any, w: Any) -> Any:
    """Smith's method. Halving both first keeps its sums finite."""
    size = abs(z.real) + abs(z.imag) + (abs(w.real) + abs(w.imag))
    half = size.dtype.type(0.5 if size > _by_type(size, 2.0**127, 2.0**1023) else 1.0)
    a, b, c, d = z.real * half, z.imag * half, w.real * half, w.imag * half
    is_flat = abs(c) >= abs(d)
    long, short, first, second = (c, d, a, b) if is_flat else (d, c, b, a)
    ratio = short / (long if long != 0 else 1.0)
    divisor, turned = long + short * ratio + 0.0, first * ratio
    ahead, behind = second - turned, turned - second
    return complex((first + second * ratio) / divisor, (ahead if is_flat else behind) / divisor)


def _square_length(z: Any) -> tuple[Any, Any, Any, Any]:
    """The parts times 2**-shift, so that their squares are normal; the sum of those; the shift."""
    size = abs(z.real) + abs(z.imag)
    limit, step = _by_type(size, 2.0**40, 2.0**300), _by_type(size, 90.0, 600.0)
    up, down = _by_type(size, 2.0**90, 2.0**600), _by_type(size, 2.0**-90, 2.0**-600)
    is_large, is_small = size > limit, size < 1 / limit
    factor, shift = (down, step) if is_large else (up, -step) if is_small else (1.0, 0.0)
    x, y = z.real * factor, z.imag * factor
    return x, y, x * x + y * y, shift


def sqrt(z: Any) -> Any:
    x, y, square, shift = _square_length(z)
    root = math.sqrt((x * _sign(x) + math.sqrt(square)) * 0.5)
    up, down = _by_type(x, 2.0**45, 2.0**300), _by_type(x, 2.0**-45, 2.0**-300)
    root = math.inf if isinf(z) else root
    root *= up if shift > 0 else down if shift < 0 else 1.0
    other = z.imag / (root + root if root != 0 else 1.0)
    is_right, other = (_sign(x) > 0) | math.isinf(y), z.imag if math.isinf(y) else other
    side = _sign(y)
    return complex(root, other) if is_right else complex(other * side, root * side)


def _log_length(z: Any, excess: Any) -> Any:
    """`excess` is |z|**2 - 1, with the digits that the rounded square loses near 1."""
    _, _, square, shift = _square_length(z)
    is_near = (abs(square - 1) < 0.5) & (shift == 0)
    lost = detach((excess - (square - 1)) / square)
    length = (math.log(square) + (lost if is_near else 0.0)) * 0.5 + shift * math.log(2)
    return math.inf if isinf(z) else length


def log(z: Any) -> Any:
    long, short = (z.real, z.imag) if abs(z.real) >= abs(z.imag) else (z.imag, z.real)
    return complex(_log_length(z, (long - 1) * (long + 1) + short * short), angle(z))


def log1p(z: Any) -> Any:
    x, y = z.real, z.imag
    w = complex(x + 1, y)
    return complex(_log_length(w, x * (x + 2) + y * y), angle(w))


def _scaled(z: Any, factor: Any) -> Any:
    return complex(z.real * factor, z.imag * factor)


def log2(z: Any) -> Any:
    return _scaled(log(z), 1 / math.log(2))


def log10(z: Any) -> Any:
    return _scaled(log(z), math.log10(math.e))


def _is_large(x: Any) -> Any:
    """Whether exp(x) might overflow where its product with a sine does not."""
    return x > _by_type(x, 88.0, 709.0)


def _product(size: Any, wave: Any, more: Any) -> Any:
    """A zero `wave` stays zero, however large the rest."""
    is_lost = (wave == 0) & (not math.isfinite(size))
    product = size * wave * more
    return wave if is_lost else product


def exp(z: Any) -> Any:
    x, y = z.real, z.imag
    y = _sign(y) if (x == -math.inf) & (not math.isfinite(y)) else y
    size = math.exp(x * 0.5 if _is_large(x) else x)
    more = size if _is_large(x) else 1.0
    return complex(size * math.cos(y) * more, _product(size, math.sin(y), more))


def exp_on_circle(z: Any) -> Any:
    """For a real part that is zero or NaN."""
    return _scaled(complex(math.cos(z.imag), math.sin(z.imag)), z.real + 1)


def exp2(z: Any) -> Any:
    turn = exp_on_circle(complex(0.0, z.imag * math.log(2)))
    size = math.exp2(z.real)
    return complex(size * turn.real, _product(size, turn.imag, 1.0))


def expm1(z: Any) -> Any:
    x, y = z.real, z.imag
    if x > 1:
        return exp(z) - 1
    half = math.sin(y * 0.5)
    real = math.expm1(x) * math.cos(y) - 2 * half * half
    return complex(real, math.exp(x) * math.sin(y))


def _hyperbolic(x: Any) -> tuple[Any, Any, Any]:
    """sinh and cosh, each over the factor that comes last."""
    is_large = _is_large(abs(x))
    x = x * 0.5 if is_large else x
    cosine = math.cosh(x)
    return math.sinh(x), cosine, cosine + cosine if is_large else 1.0


def sinh(z: Any) -> Any:
    sine, cosine, more = _hyperbolic(z.real)
    return complex(sine * math.cos(z.imag) * more, _product(cosine, math.sin(z.imag), more))


def cosh(z: Any) -> Any:
    sine, cosine, more = _hyperbolic(z.real)
    return complex(cosine * math.cos(z.imag) * more, _product(sine, math.sin(z.imag), more))


def tanh(z: Any) -> Any:
    x, y = z.real, z.imag
    y = _sign(y) if math.isinf(x) & (not math.isfinite(y)) else y
    sine, cosine = math.sin(y), math.cos(y)
    if abs(x) > 20:
        small = math.exp(x * _sign(x) * -2)
        real = _sign(x) * (1 - 2 * small * (cosine * cosine - sine * sine))
        return complex(real, 4 * sine * cosine * small)
    rise = math.sinh(x)
    divisor = rise * rise + cosine * cosine
    return complex(rise * math.sqrt(rise * rise + 1) / divisor, sine * cosine / divisor)


def sin(z: Any) -> Any:
    return _over_i(sinh(_times_i(z)))


def cos(z: Any) -> Any:
    return cosh(_times_i(z))


def tan(z: Any) -> Any:
    return _over_i(tanh(_times_i(z)))


def _asinh_of_sum(a: Any, b: Any, c: Any, d: Any) -> Any:
    """asinh(a b + c d), where that sum may be too large for its type."""
    total = a * b + c * d
    is_huge = math.isinf(total)
    found = math.asinh(a * 0.25 * b + c * 0.25 * d if is_huge else total)
    return found + math.copysign(math.log(4), total) if is_huge else found


# These three follow Kahan, "Branch cuts for complex elementary functions" (1987).
def asin(z: Any) -> Any:
    a, b = sqrt(complex(1 - z.real, -z.imag)), sqrt(complex(1 + z.real, z.imag))
    real = math.atan2(z.real * 0.5, a.real * 0.5 * b.real - a.imag * 0.5 * b.imag)
    return complex(real, _asinh_of_sum(a.real, b.imag, -a.imag, b.real))


def acos(z: Any) -> Any:
    a, b = sqrt(complex(1 - z.real, -z.imag)), sqrt(complex(1 + z.real, z.imag))
    return complex(2 * math.atan2(a.real, b.real), _asinh_of_sum(b.real, a.imag, -b.imag, a.real))


def acosh(z: Any) -> Any:
    a, b = sqrt(complex(z.real - 1, z.imag)), sqrt(complex(z.real + 1, z.imag))
    return complex(_asinh_of_sum(a.real, b.real, a.imag, b.imag), 2 * math.atan2(a.imag, b.real))


def asinh(z: Any) -> Any:
    return _swapped(asin(_swapped(z)))


def atanh(z: Any) -> Any:
    side = _sign(z.real)
    x, y = z.real * side, z.imag
    if (x > 2.0**30) | (abs(y) > 2.0**30):
        small = 0.0 if isinf(z) else divide(complex(x.dtype.type(1), 0.0), complex(x, y))
        quarter = y if math.isnan(y) else _sign(y) * (math.pi / 2)
        return complex(small.real * side, small.imag + quarter)
    gap = 1 - x
    if (gap == 0) & (abs(y) < 2.0**-30):
        real = (math.log(1 + x) - math.log(math.hypot(gap, y))) * 0.5
    else:
        real = math.log1p(4 * x / (gap * gap + y * y)) * 0.25
    return complex(real * side, math.atan2(2 * y, gap * (1 + x) - y * y) * 0.5)


def atan(z: Any) -> Any:
    return _swapped(atanh(_swapped(z)))


def whole_power(z: Any, power: int) -> Any:
    """In NumPy's order of products, which decides the signs of zeros."""
    one, left = z.dtype.type(1), abs(power)
    result, is_started = one, (power < 1) | (power > 3)
    while left > 0:
        if left & 1:
            result, is_started = result * z if is_started else z, True
        z, left = z * z, left >> 1
    return divide(one, result) if power < 0 else result


def fractional_power(z: Any, w: Any) -> Any:
    if z == 0:
        return 0j if w.real > 0 else complex(math.nan, math.nan)
    return exp(w * log(z))


def power(z: Any, w: Any) -> Any:
    is_whole = (w.imag == 0) & (abs(w.real) < MAX_WHOLE_POWER) & (w.real % 1 == 0)
    count = int(w.real if is_whole else 0.0)
    rest = fractional_power(z, w - count)
    if not is_whole:
        return rest
    result = whole_power(z, count)
    # This zero carries the derivative by the exponent.
    zero = result - result * rest + 0.0
    return result - zero if isfinite(zero) else result
