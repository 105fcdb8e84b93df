"""Exponentials and hyperbolic functions. Each writes x as k ln 2 + r, with a small r."""

import math

from lanewise._compiler.elementary.coefficients import (
    COSH,
    EXP,
    EXP2,
    EXPM1,
    LN2,
    SHORT_LN2,
    SINH,
    TANH,
)
from lanewise._compiler.elementary.floats import (
    Pair,
    at_least,
    at_most,
    bias,
    fraction_bits,
    own,
    rounder,
)
from lanewise._compiler.elementary.pairs import ordered_sum
from lanewise._compiler.primitives import (
    bits_shl,
    bits_shr,
    bits_sub,
    fused,
    has_avx512,
    multiply_add,
    polynomial,
    scalef,
    where,
)

LOG_2 = math.log(2)


def reach(x: float) -> int:
    """Past this, a power of two is 0 or infinite."""
    return bias(x) + fraction_bits(x) + 3


def within_reach(x: float) -> bool:
    return abs(x) < reach(x) * LOG_2


def nearest(x: float, factor: float, offset: int) -> Pair:
    """The whole k nearest to x * factor, and a float whose low bits are k + offset."""
    coded = multiply_add(x, factor, rounder(x) + offset)
    return coded - (rounder(x) + offset), coded


def reduced(x: float, offset: int) -> Pair:
    """r, and k as `nearest` codes it."""
    k, coded = nearest(x, 1 / LOG_2, offset)
    high, low = own(x, SHORT_LN2)
    return multiply_add(k, -low, multiply_add(k, -high, x)), coded


def scaled(value: float, coded: float) -> float:
    """value * 2**k, with k coded at twice the bias. It takes two steps, as 2**k may not fit."""
    if has_avx512(value):
        return scalef(value, coded - (rounder(value) + 2 * bias(value)))
    half, width = bits_shr(coded, 1), fraction_bits(value)
    return value * bits_shl(half, width) * bits_shl(bits_sub(coded, half), width)


def small_expm1(r: float) -> float:
    return multiply_add(r * r, polynomial(r, own(r, EXP)), r)


def exp(x: float) -> float:
    limit = reach(x) * LOG_2
    r, coded = reduced(at_most(at_least(x, -limit), limit), 2 * bias(x))
    return scaled(small_expm1(r) + 1, coded)


def exp2(x: float) -> float:
    x = at_most(at_least(x, -reach(x)), reach(x))
    k, coded = nearest(x, 1.0, 2 * bias(x))
    return scaled(multiply_add(x - k, polynomial(x - k, own(x, EXP2)), 1.0), coded)


def long_exp(x: float, lost: float) -> float:
    """exp(x + lost), for an x `within_reach`. A result that the type can hold comes out exact."""
    k, coded = nearest(x, 1 / LOG_2, 2 * bias(x))
    high, low = own(x, LN2)
    r, lost = fused(k, -high, x), multiply_add(k, -low, lost)
    head, tail = ordered_sum(1.0, r)
    tail = multiply_add(r * r, polynomial(r, own(x, EXP)), tail)
    return scaled(head + multiply_add(lost, head + tail, tail), coded)


def expm1(x: float) -> float:
    """It works on half the result, so that the largest power of two fits."""
    r, coded = reduced(at_most(at_least(x, -40.0), (bias(x) + 1.4) * LOG_2), bias(x) - 1)
    scale = bits_shl(coded, fraction_bits(x))
    curve = r * r * polynomial(r, own(x, EXPM1))
    half = multiply_add(scale, curve, multiply_add(scale, r, scale - 0.5))
    return where(abs(x) < 2.0**-60, x, half + half)


def hyperbolic_parts(x: float) -> tuple[float, float, float, float, float]:
    """Half the sinh and half the cosh of k ln 2; then r, sinh(r) - r and cosh(r) - 1."""
    r, coded = reduced(at_most(abs(x), (bias(x) + 2.4) * LOG_2), bias(x) - 2)
    rising = bits_shl(coded, fraction_bits(x))
    # On powers of two, this is 1 / (16 * rising).
    falling = bits_sub(2.0 ** (bias(x) - 4), at_most(rising, 2.0**60))
    square = r * r
    odd = r * square * polynomial(square, own(x, SINH))
    return rising - falling, rising + falling, r, odd, square * polynomial(square, own(x, COSH))


def sinh(x: float) -> float:
    s, c, r, odd, even = hyperbolic_parts(x)
    half = multiply_add(c, odd, s * even) + fused(c, r, s)
    return where(abs(x) < 2.0**-60, x, math.copysign(half + half, x))


def cosh(x: float) -> float:
    s, c, r, odd, even = hyperbolic_parts(x)
    half = c + multiply_add(s, r, multiply_add(s, odd, c * even))
    return half + half


def tanh(x: float) -> float:
    """By the addition formula, from tanh(k ln(2) / 2) = (2**k - 1) / (2**k + 1)."""
    a = at_most(abs(x), 20.0)
    k, coded = nearest(a, 2 / LOG_2, bias(x))
    high, low = own(x, SHORT_LN2)
    r = multiply_add(k, -low / 2, multiply_add(k, -high / 2, a))
    t = multiply_add(r * r * r, polynomial(r * r, own(x, TANH)), r)
    power = bits_shl(coded, fraction_bits(x))
    less, more = power - 1, power + 1
    bottom = fused(t, less, more)
    if fraction_bits(x) == 23:
        # From 1/2 up, the distance from 1 is the smaller and so the more exact.
        ratio = where(a > 0.55, multiply_add(t, 2.0, -2.0), fused(t, more, less)) / bottom
        return math.copysign(where(a > 0.55, ratio + 1, ratio), x)
    # Among its far more inputs, float64 has some where all those roundings add up. The remainder
    # of the division takes most of them back.
    inverse = 1 / bottom
    rough = multiply_add(t, more, less) * inverse
    rest = multiply_add(t, fused(-rough, less, more), fused(-rough, more, less))
    return math.copysign(multiply_add(rest, inverse, rough), x)
