"""Trigonometric functions and their inverses."""

import math

from lanewise._compiler.elementary.coefficients import ASIN, ATAN, COS, HALF_PI, SIN, TAN
from lanewise._compiler.elementary.exponential import nearest
from lanewise._compiler.elementary.floats import Pair, bias, fraction_bits, own, times_sign
from lanewise._compiler.elementary.pairs import ordered_sum, two_product
from lanewise._compiler.primitives import (
    bits_add,
    bits_shl,
    bits_xor,
    cos_if,
    fused,
    has_bits,
    multiply_add,
    polynomial,
    sin_if,
    tan_if,
    where,
)


def is_huge(x: float) -> bool:
    """Whether three parts of pi / 2 are too few to reduce it."""
    return abs(x) > (2.0**18 if fraction_bits(x) == 23 else 2.0**40)


def sign_place(x: float) -> int:
    return 31 if bias(x) == 127 else 63


def sine_and_cosine(x: float) -> tuple[float, float, float]:
    """Those of r, where |x| = k pi / 2 + r, and a float whose low bits are k.

    `sin` and `cos` of one value both come here, so the builder does this work once for the two.
    """
    k, coded = nearest(abs(x), 2 / math.pi, 0)
    first, second, third = own(x, HALF_PI)
    r = multiply_add(k, -third, fused(k, -second, fused(k, -first, abs(x))))
    square = r * r
    sine = multiply_add(r * square, polynomial(square, own(x, SIN)), r)
    return sine, multiply_add(square, polynomial(square, own(x, COS)), 1.0), coded


def by_half_turns(value: float, coded: float) -> float:
    """Negated where bit 1 of `coded` is set."""
    return times_sign(value, bits_shl(coded, sign_place(value) - 1))


def sin(x: float) -> float:
    sine, cosine, coded = sine_and_cosine(x)
    result = by_half_turns(where(has_bits(coded, 1), cosine, sine), coded)
    return sin_if(is_huge(x), times_sign(result, x), x)


def cos(x: float) -> float:
    sine, cosine, coded = sine_and_cosine(x)
    result = by_half_turns(where(has_bits(coded, 1), sine, cosine), bits_add(coded, 1))
    return cos_if(is_huge(x), result, x)


def tan(x: float) -> float:
    k, coded = nearest(abs(x), 2 / math.pi, 0)
    first, second, third = own(x, HALF_PI)
    step, step_lost = two_product(k, second)
    r, lost = ordered_sum(fused(k, -first, abs(x)), -step)
    lost = multiply_add(k, -third, lost - step_lost)
    square = r * r
    lost = multiply_add(lost, square, lost)
    t = r + multiply_add(r * square, polynomial(square, own(x, TAN)), lost)
    result = bits_xor(where(has_bits(coded, 1), 1 / t, t), bits_shl(coded, sign_place(x)))
    return tan_if(is_huge(x), times_sign(result, x), x)


def arc(x: float) -> Pair:
    """w and asin(w) - w, where w is |x| up to 1/2, and past that the sine of acos(|x|) / 2."""
    a = abs(x)
    square = where(a > 0.5, multiply_add(a, -0.5, 0.5), a * a)
    w = where(a > 0.5, math.sqrt(square), a)
    return w, w * square * polynomial(square, own(x, ASIN))


def asin(x: float) -> float:
    (w, rest), (high, low, _) = arc(x), own(x, HALF_PI)
    far = multiply_add(w, -2.0, high) + multiply_add(rest, -2.0, low)
    return math.copysign(where(abs(x) > 0.5, far, w + rest), x)


def acos(x: float) -> float:
    (w, rest), (high, low, _) = arc(x), own(x, HALF_PI)
    turns = where(abs(x) > 0.5, where(x < 0, 2.0, 0.0), 1.0)
    factor = times_sign(where(abs(x) > 0.5, 2.0, -1.0), x)
    return multiply_add(
        turns, high, multiply_add(factor, w, multiply_add(factor, rest, turns * low))
    )


def angle(eighths: float, t: float) -> float:
    """eighths * pi / 4 + atan(t), for |t| up to 1/2."""
    high, low, _ = own(t, HALF_PI)
    rest = multiply_add(t * t * t, polynomial(t * t, own(t, ATAN)), eighths * (low / 2))
    return fused(eighths, high / 2, t + rest)


def atan(x: float) -> float:
    a = abs(x)
    t = where(a > 2, -1.0, a - 1) / where(a > 2, a, a + 1)
    return math.copysign(
        angle(where(a < 0.5, 0.0, where(a > 2, 2.0, 1.0)), where(a < 0.5, a, t)), x
    )


def atan2(y: float, x: float) -> float:
    a, b = abs(y), abs(x)
    is_flat, is_steep = (a < b * 0.5) | (a == 0), (b < a * 0.5) | (b == 0)
    # Halving keeps their sum finite.
    half = where(a > 1, 0.5, 1.0)
    top = where(is_flat, a, where(is_steep, -b, (a - b) * half))
    bottom = where(is_flat, b, where(is_steep, a, multiply_add(a, half, b * half)))
    t = where(a == b, 0.0, top / bottom)
    eighths = where(is_flat, 0.0, where(is_steep, 2.0, 1.0))
    eighths = where(has_bits(x, -1 << sign_place(x)), 4 - eighths, eighths)
    return math.copysign(angle(eighths, times_sign(t, x)), y)
