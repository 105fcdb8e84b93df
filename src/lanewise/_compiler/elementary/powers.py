"""Powers and roots."""

import math

import numpy as np

from lanewise._compiler.elementary.coefficients import INVERSE_CBRT
from lanewise._compiler.elementary.exponential import long_exp, nearest, within_reach
from lanewise._compiler.elementary.floats import (
    at_least,
    at_most,
    bias,
    fraction_bits,
    is_odd,
    own,
    split,
    times_power,
)
from lanewise._compiler.elementary.logarithm import long_log
from lanewise._compiler.elementary.pairs import two_product
from lanewise._compiler.primitives import (
    bits_and,
    bits_sub,
    fused,
    multiply_add,
    polynomial,
    where,
)

# The parabola that is 2**(-j / 3) at j = -1, 0 and 1.
_THIRDS = 1.0, (2 ** (-1 / 3) - 2 ** (1 / 3)) / 2, (2 ** (-1 / 3) + 2 ** (1 / 3)) / 2 - 1


def power(x: float, y: float) -> float:
    a = abs(x)
    log, log_lost = long_log(a)
    product, lost = two_product(y, log)
    result = long_exp(product, multiply_add(y, log_lost, lost))
    if not ((x > 0) & (x < math.inf) & within_reach(product) & (result == result)):
        extreme = where((a != a) | (y != y), a + y, where((a > 1) == (y > 0), math.inf, 0.0))
        result = where((a > 0) & (a < math.inf) & within_reach(product), result, extreme)
        result = where((a == 1) | (y == 0), 1.0, result)
        is_whole = np.rint(y) == y
        result = where(is_whole & is_odd(y), math.copysign(result, x), result)
        result = where((x < 0) & (a < math.inf) & (not is_whole), math.nan, result)
    return result


def cbrt(x: float) -> float:
    """Newton's method, on the inverse root first since that needs no division."""
    k, f = split(abs(x))
    third = nearest(k, 1 / 3, 0)[0]
    left = multiply_add(third, -3.0, k)
    a = times_power(f, left)
    inverse = polynomial(f - 1, own(x, INVERSE_CBRT)) * polynomial(left, _THIRDS)
    if fraction_bits(x) > 23:
        error = multiply_add(-a * inverse, inverse * inverse, 1.0)
        inverse = multiply_add(inverse * error, multiply_add(error, 2 / 9, 1 / 3), inverse)
    slope = inverse * inverse
    root = a * slope
    root = multiply_add(fused(-root, root * root, a), slope * (1 / 3), root)
    result = math.copysign(times_power(root, third), x)
    return where((x != 0) & (abs(x) < math.inf), result, x)


def hypot(x: float, y: float) -> float:
    a, b = abs(x), abs(y)
    long, short = where(a < b, b, a), where(a < b, a, b)
    size = at_most(at_least(long, 2.0 ** (1 - bias(x))), 2.0 ** (bias(x) - 1))
    scale = bits_and(size, -1 << fraction_bits(x))
    # On powers of two, this is 1 / scale.
    inverse = bits_sub(2.0 ** bias(x), scale)
    long, short = long * inverse, short * inverse
    result = math.sqrt(multiply_add(long, long, short * short)) * scale
    return where((a == math.inf) | (b == math.inf), math.inf, result)
