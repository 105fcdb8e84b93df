"""Powers and roots."""

import math

import numpy as np

from lanewise._compiler.elementary.coefficients import INVERSE_CBRT
from lanewise._compiler.elementary.exponential import long_exp, nearest
from lanewise._compiler.elementary.floats import (
    at_least,
    at_most,
    bias,
    fraction_bits,
    is_odd,
    own,
    power_of_two,
    split,
)
from lanewise._compiler.elementary.logarithm import long_log
from lanewise._compiler.elementary.pairs import two_product
from lanewise._compiler.primitives import (
    bits_and,
    bits_shl,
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
    product, lost = two_product(y, where(a == 0, -math.inf, where(a < math.inf, log, a)))
    is_one = (a == 1) | (y == 0)
    size = long_exp(
        where(is_one, 0.0, product), where(is_one, 0.0, multiply_add(y, log_lost, lost))
    )
    is_whole = np.rint(y) == y
    result = where(is_whole & is_odd(y), math.copysign(size, x), size)
    return where((x < 0) & (a < math.inf) & (not is_whole), math.nan, result)


def cbrt(x: float) -> float:
    """Newton's method, on the inverse root first since that needs no division."""
    k, f = split(abs(x))
    third, coded = nearest(k, 1 / 3, bias(x))
    left = multiply_add(third, -3.0, k)
    a = f * power_of_two(left)
    inverse = polynomial(f - 1, own(x, INVERSE_CBRT)) * polynomial(left, _THIRDS)
    if fraction_bits(x) > 23:
        error = multiply_add(-a * inverse, inverse * inverse, 1.0)
        inverse = multiply_add(inverse * error, multiply_add(error, 2 / 9, 1 / 3), inverse)
    slope = inverse * inverse
    root = a * slope
    square, lost = two_product(root, root)
    root = multiply_add(multiply_add(-lost, root, fused(-square, root, a)), slope * (1 / 3), root)
    result = math.copysign(root * bits_shl(coded, fraction_bits(x)), x)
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
