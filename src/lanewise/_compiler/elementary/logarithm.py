"""Logarithms and inverse hyperbolic functions.

Each writes x as 2**k (1 + m), with a small m. Then log(1 + m) = 2 atanh(s), for s = m / (2 + m).
"""

import math

from lanewise._compiler.elementary.coefficients import (
    LOG,
    LOG10_2,
    LONG_LOG,
    SHORT_LN2,
    TWO_THIRDS,
)
from lanewise._compiler.elementary.floats import Pair, own, power_of_two, split, split_normal
from lanewise._compiler.elementary.pairs import ordered_sum, two_product, two_sum
from lanewise._compiler.primitives import fused, has_avx512, multiply_add, polynomial, where

# Past this, x**2 + 1 is x**2 in either type.
HUGE = 2.0**60


def curve(m: float, extra: float) -> float:
    """log(1 + m) - m + extra"""
    s = m / (m + 2)
    square, half = s * s, m * m * 0.5
    return (
        multiply_add(s, multiply_add(square, polynomial(square, own(m, LOG)), half), extra) - half
    )


def natural(k: float, m: float) -> float:
    high, low = own(m, SHORT_LN2)
    return multiply_add(k, high, m + curve(m, k * low))


def finished(result: float, x: float, start: float = 0.0) -> float:
    """With the values at infinity, and at and below the `start` of the domain."""
    result = where(x < start, math.nan, where(x < math.inf, result, x))
    return where(x == start, -math.inf, result)


def logarithmic(result: float, x: float) -> float:
    """AVX-512's `split` gives an infinite k or a NaN at the ends, and those reach the result."""
    return result if has_avx512(x) else finished(result, x)


def log(x: float) -> float:
    k, f = split(x)
    return logarithmic(natural(k, f - 1), x)


def rough_curve(m: float) -> float:
    """As `curve`, in fewer steps and with a little more error."""
    s = m / (m + 2)
    return s * multiply_add(s * s, polynomial(s * s, own(m, LOG)), -m)


def log2(x: float) -> float:
    k, f = split(x)
    m, factor = f - 1, 1 / math.log(2)
    return logarithmic(k + fused(m, factor, rough_curve(m) * factor), x)


def log10(x: float) -> float:
    k, f = split(x)
    m, factor, (high, low) = f - 1, math.log10(math.e), own(x, LOG10_2)
    small = fused(m, factor, multiply_add(rough_curve(m), factor, k * low))
    return logarithmic(multiply_add(k, high, small), x)


def long_log(x: float) -> Pair:
    """With about 11 more bits than the type has, for a positive and finite x."""
    k, f = split(x)
    m, inverse = f - 1, 1 / (f + 1)
    s = m * inverse
    s_lost = fused(-s, m, multiply_add(s, -2.0, m)) * inverse
    square, square_lost = two_product(s, s)
    cube, cube_lost = two_product(square, s)
    factor, factor_lost = own(x, TWO_THIRDS)
    term, lost = two_product(cube, factor)
    lost = multiply_add(multiply_add(square_lost, s, cube_lost), factor, lost)
    lost = multiply_add(s_lost, polynomial(square, (2.0, 2.0, 2.0)), lost)
    high, low = own(x, SHORT_LN2)
    head, head_lost = ordered_sum(s + s, term)
    total, total_lost = ordered_sum(k * high, head)
    lost = multiply_add(k, low, lost + head_lost + total_lost)
    series = multiply_add(square, polynomial(square, own(x, LONG_LOG)), factor_lost)
    return ordered_sum(total, multiply_add(cube, series, lost))


def shrunk(x: float, k: float) -> Pair:
    """(1 + x) / 2**k - 1, and 4 / 2**k, which is normal for every k."""
    scale = power_of_two(2 - k)
    return multiply_add(x * scale, 0.25, multiply_add(scale, 0.25, -1.0)), scale


def log1p(x: float) -> float:
    k = split_normal(x + 1)[0]
    return where(x == 0, x, finished(natural(k, shrunk(x, k)[0]), x, -1.0))


def log1p_of_sum(a: float, b: float, doubled: bool) -> float:
    """log(1 + a + b), and ln 2 more where `doubled`, without rounding the sum."""
    k = split_normal(a + b + 1)[0]
    m, scale = shrunk(a, k)
    m, lost = two_sum(m, b * scale * 0.25)
    k = where(doubled, k + 1, k)
    high, low = own(a, SHORT_LN2)
    extra = multiply_add(k, low, multiply_add(-m, lost, lost))
    return multiply_add(k, high, m + curve(m, extra))


def asinh(x: float) -> float:
    a = abs(x)
    rest = where(a > HUGE, 0.0, a * a / (1 + math.sqrt(multiply_add(a, a, 1.0))))
    return where(a < math.inf, math.copysign(log1p_of_sum(a, rest, a > HUGE), x), x)


def acosh(x: float) -> float:
    result = log1p_of_sum(x - 1, where(x > HUGE, 0.0, math.sqrt(fused(x, x, -1.0))), x > HUGE)
    return where(x < 1, math.nan, where(x < math.inf, result, x))


def atanh(x: float) -> float:
    a = abs(x)
    result = 0.5 * log1p_of_sum(a + a, (a + a) * a / (1 - a), False)
    return math.copysign(where(a < 1, result, where(a == 1, math.inf, math.nan)), x)
