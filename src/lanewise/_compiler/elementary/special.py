"""The error function and the gamma function."""

import math

import numpy as np

from lanewise._compiler.elementary.coefficients import (
    ERF,
    ERF_TAIL,
    ERFC,
    INVERSE_GAMMA,
    LGAMMA_NEAR_1,
    LGAMMA_NEAR_2,
    LN2,
    SIN_PI,
    STIRLING,
    STIRLING_OFFSET,
)
from lanewise._compiler.elementary.exponential import (
    LOG_2,
    long_exp,
    nearest,
    scaled,
    small_expm1,
)
from lanewise._compiler.elementary.floats import (
    Pair,
    at_most,
    bias,
    fraction_bits,
    is_odd,
    own,
    times_sign,
)
from lanewise._compiler.elementary.logarithm import long_log
from lanewise._compiler.elementary.pairs import (
    either,
    ordered_sum,
    over,
    plus,
    times,
    two_product,
    two_sum,
)
from lanewise._compiler.primitives import (
    fused,
    lgamma_if,
    multiply_add,
    polynomial,
    where,
)


def erf(x: float) -> float:
    """Past 1, it is 1 - w**4 for a polynomial w."""
    a = abs(x)
    near = multiply_add(a, polynomial(a * a, own(x, ERF)), a)
    w = polynomial(at_most(a, 4.0 if fraction_bits(x) == 23 else 6.0) - 1, own(x, ERF_TAIL))
    far = multiply_add(-(w * w), w * w, 1.0)
    return math.copysign(where(a < 1, near, far), x)


def erfc(x: float) -> float:
    """exp(P(t) - t / 2 - a**2) / (a + 2), for t = (a - 2) / (a + 2).

    What the division and the square lose to rounding goes back in through the exponent.
    """
    a = at_most(abs(x), 10.3 if fraction_bits(x) == 23 else 27.4)
    bottom, bottom_lost = two_sum(a, 2.0)
    inverse = 1 / bottom
    error = multiply_add(-inverse, bottom_lost, fused(-inverse, bottom, 1.0))
    t = multiply_add(inverse, -4.0, 1.0)
    t_lost = multiply_add(inverse * -4.0, error, multiply_add(inverse, -4.0, 1 - t))
    square, square_lost = two_product(a, a)
    head, lost = two_sum(t * -0.5, -square)
    # The exponent's slope in t is near -0.6 throughout.
    small = polynomial(t, own(x, ERFC)) + multiply_add(t_lost, -0.6, lost - square_lost + error)
    k, coded = nearest(head + small, 1 / LOG_2, 2 * bias(x))
    high, low = own(x, LN2)
    r = fused(k, -high, head) + multiply_add(k, -low, small)
    result = scaled(multiply_add(inverse, small_expm1(r), inverse), coded)
    result = where(
        a < 0.25**13 if fraction_bits(x) == 23 else a < 0.25**28, 1.0, at_most(result, 1.0)
    )
    return where(x < 0, 2 - result, result)


def log_of(x: Pair) -> Pair:
    log, lost = long_log(x[0])
    return log, lost + x[1] / x[0]


def stirling(z: Pair) -> Pair:
    """log(gamma(z)), from 8 up."""
    high, low = own(z[0], STIRLING_OFFSET)
    inverse = 1 / z[0]
    series = inverse * polynomial(inverse * inverse, own(inverse, STIRLING))
    total, lost = plus(plus(times(plus(z, -0.5), plus(log_of(z), -1.0)), high), series)
    return total, lost + low


def reflector(a: float) -> Pair:
    """a |sin(pi a)| / pi"""
    r = abs(a - np.rint(a))
    roots = times(times(ordered_sum(1.0, -r), ordered_sum(1.0, r)), two_product(a, r))
    return times(roots, ordered_sum(1.0, r * r * polynomial(r * r, own(a, SIN_PI))))


def long_lgamma(x: float) -> Pair:
    """For float64 only. Below 8, gamma(a) = gamma(a + 8) / (a (a + 1) ... (a + 7))."""
    a = abs(x)
    ends = times(two_sum(a, 7.0), (a, 0.0))
    product = times(times(ends, plus(ends, 6.0)), times(plus(ends, 10.0), plus(ends, 12.0)))
    divisor = over(either(a < 8, product, (1.0, 0.0)), either(x < 0, reflector(a), (1.0, 0.0)))
    # There gamma(x) is 1 / x, and the products above might underflow.
    is_tiny = a < 2.0**-70
    log, log_lost = log_of(either(is_tiny, (a, 0.0), divisor))
    total, lost = plus(
        either(is_tiny, (0.0, 0.0), stirling(two_sum(a, where(a < 8, 8.0, 0.0)))), -log
    )
    total, lost = two_sum(total, lost - log_lost)
    return either((x < 0) & (not is_tiny), (-total, -lost), (total, lost))


def short_lgamma(x: float) -> float:
    """`long_lgamma` in plain float64, which is enough for a float32 result."""
    a = abs(x)
    z, ends, r = where(a < 8, a + 8, a), a * (a + 7), abs(a - np.rint(a))
    product = where(a < 8, ends * (ends + 6) * ((ends + 10) * (ends + 12)), 1.0)
    sine = r * (1 - r * r) * multiply_add(r * r, polynomial(r * r, SIN_PI[0]), 1.0)
    inverse = 1 / z
    series = multiply_add(
        inverse, polynomial(inverse * inverse, STIRLING[1]), STIRLING_OFFSET[1][0]
    )
    result = multiply_add(z - 0.5, math.log(z) - 1, series)
    result = result - math.log(product / where(x < 0, a * sine, 1.0))
    return where(x < 0, -result, result)


def lgamma_by_a_root(x: float) -> float:
    """For a negative x where |gamma(x)| is near 1, from 1 / gamma(x) to about 104 bits."""
    offset: float = x - np.rint(x)
    high = low = offset * 0.0
    for k in range(len(INVERSE_GAMMA[0]) - 1, -1, -1):
        high, low = plus(times((high, low), (offset, 0.0)), INVERSE_GAMMA[0][k])
        high, low = ordered_sum(high, low + INVERSE_GAMMA[1][k])
    factor = x
    while factor <= offset:
        high, low = ordered_sum(*times((high, low), (factor, 0.0)))
        factor = factor + 1
    excess, lost = two_sum(abs(high) - 1, times_sign(low, high))
    return -(math.log1p(excess) + lost / abs(high))


def finished_lgamma(result: float, x: float, precision: int) -> float:
    """With the poles, and with the roots at 1 and 2, where the sum cancels."""
    result = where(((x <= 0) & (np.rint(x) == x)) | (not result < math.inf), math.inf, result)
    first = (x - 1) * polynomial(x - 1, LGAMMA_NEAR_1[precision])
    second = (x - 2) * polynomial(x - 2, LGAMMA_NEAR_2[precision])
    result = where(abs(x - 1) < 0.125, first, where(abs(x - 2) < 0.125, second, result))
    return where(x == x, result + 0.0, x)


def lgamma(x: float) -> float:
    result = long_lgamma(x)[0]
    if (x < 0) & (abs(result) < 0.125):
        result = lgamma_by_a_root(x)
    return finished_lgamma(result, x, 1)


def rough_lgamma(x: float) -> float:
    result = finished_lgamma(short_lgamma(x), x, 0)
    return lgamma_if((x < 0) & (abs(result) < 0.125), result, x)


def finished_gamma(size: float, x: float) -> float:
    signed = where(np.rint(x) == x, math.nan, where(is_odd(np.floor(x)), -size, size))
    return where(x == 0, 1 / x, where(x < 0, signed, where(x > 200, math.inf, size)))


def gamma(x: float) -> float:
    log, lost = long_lgamma(x)
    return finished_gamma(
        where(log < -750, 0.0, where(log > 750, math.inf, long_exp(log, lost))), x
    )


def rough_gamma(x: float) -> float:
    return finished_gamma(math.exp(short_lgamma(x)), x)


def digamma(x: float) -> float:
    """The derivative of `lgamma`. It uses no primitive but `where`, so it has derivatives too."""
    a = where(x < 0, 1 - x, x)
    inverse = 1 / (a + 10)
    w = inverse * inverse
    series = 1 / 132 - w * (691 / 32760 - w * (1 / 12 - w * (3617 / 8160)))
    series = w * (1 / 12 - w * (1 / 120 - w * (1 / 252 - w * (1 / 240 - w * series))))
    steps = 1 / (a + 9) + 1 / (a + 8) + 1 / (a + 7) + 1 / (a + 6) + 1 / (a + 5)
    steps = steps + 1 / (a + 4) + 1 / (a + 3) + 1 / (a + 2) + 1 / (a + 1) + 1 / a
    result = math.log(a + 10) - 0.5 * inverse - series - steps
    turn = math.pi * (x - np.rint(x))
    reflected = where(turn == 0, math.nan, result - math.pi * math.cos(turn) / math.sin(turn))
    return where(x < 0, reflected, result)
