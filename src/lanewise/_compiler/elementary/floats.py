"""A float's parts, and the functions that are exact."""

import math

import numpy as np

from lanewise._compiler.primitives import (
    bits_add,
    bits_and,
    bits_or,
    bits_shl,
    bits_shr,
    bits_xor,
    fmod_if,
    fused,
    getexp,
    getmant,
    has_avx512,
    remainder_if,
    scalef,
    significand_bits,
    where,
)

Pair = tuple[float, float]


def fraction_bits(x: float) -> int:
    return significand_bits(x) - 1


def bias(x: float) -> int:
    return 127 if significand_bits(x) == 24 else 1023


def own(x: float, constants: tuple[tuple[float, ...], ...]) -> tuple[float, ...]:
    """Those of the type of `x`."""
    return constants[0] if significand_bits(x) == 24 else constants[1]


def rounder(x: float) -> float:
    """Adding this rounds to an integer, which is then the low bits of the sum."""
    return 1.5 * (1 << fraction_bits(x))


def at_most(x: float, limit: float) -> float:
    """A NaN stays, here and in `at_least`."""
    return where(x > limit, limit, x)


def at_least(x: float, limit: float) -> float:
    return where(x < limit, limit, x)


def times_sign(value: float, x: float) -> float:
    return bits_xor(value, math.copysign(0.0, x))


def is_odd(whole: float) -> bool:
    return bool(np.rint(whole * 0.5) != whole * 0.5)


def power_of_two(k: float) -> float:
    """For a whole `k` whose power is a normal number."""
    return bits_shl(k + (rounder(k) + bias(k)), fraction_bits(k))


def times_power(value: float, k: float) -> float:
    """value * 2**k, for such a `k`."""
    return scalef(value, k) if has_avx512(k) else value * power_of_two(k)


def split_normal(x: float) -> Pair:
    """k and f, where x = 2**k f and f lies between sqrt(1/2) and sqrt(2)."""
    width = fraction_bits(x)
    start = ((bias(x) - 1) << width) + (0x6A09E667F3BCD >> (52 - width))
    moved = bits_add(x, (bias(x) << width) - start)
    counted = bits_or(bits_shr(moved, width), (bias(x) + width) << width)
    return counted - ((1 << width) + bias(x)), bits_add(bits_and(moved, (1 << width) - 1), start)


def split(x: float) -> Pair:
    """As `split_normal`, for any positive number."""
    if has_avx512(x):
        k, f = getexp(x), getmant(x)
        is_high = f >= math.sqrt(2)
        return where(is_high, k + 1, k), where(is_high, f * 0.5, f)
    is_subnormal = x < 2.0 ** (1 - bias(x))
    k, f = split_normal(where(is_subnormal, x * (1 << fraction_bits(x)), x))
    return where(is_subnormal, k - fraction_bits(x), k), f


def logb(x: float) -> float:
    width = fraction_bits(x)
    return bits_or(bits_shr(x, width), (bias(x) + width) << width) - ((1 << width) + bias(x))


def exponent(x: float) -> float:
    k, f = split(abs(x))
    return where((x != 0) & (abs(x) < math.inf), where(f < 1, k, k + 1), 0.0)


def ldexp(x: float, power: int) -> float:
    """In three factors, the furthest from 1 last, so that only one of them rounds."""
    low, high = 1 - bias(x), bias(x)
    whole = where(True, min(max(power, 3 * low), 3 * high), x)
    last = at_least(at_most(whole, high), low)
    middle = at_least(at_most(whole - last, high), low)
    return x * power_of_two(whole - last - middle) * power_of_two(middle) * power_of_two(last)


def nextafter(x: float, y: float) -> float:
    moved = where((x < y) == (x > 0), bits_add(x, 1), bits_add(x, -1))
    moved = where(x == 0, bits_add(math.copysign(0.0, y), 1), moved)
    return where((x < y) | (x > y), moved, where(x == y, y, x + y))


def long_division(a: float, b: float) -> tuple[float, float, bool]:
    """The whole quotient and the remainder, and whether the quotient is too long to be exact."""
    quotient = np.trunc(a / b)
    rest = fused(-quotient, b, a)
    is_long = not ((quotient < (1 << fraction_bits(a))) & (abs(rest) < math.inf))
    return where(rest < 0, quotient - 1, quotient), where(rest < 0, rest + b, rest), is_long


def fmod(x: float, y: float) -> float:
    _, rest, is_long = long_division(abs(x), abs(y))
    return fmod_if(is_long, math.copysign(rest, x), x, y)


def remainder(x: float, y: float) -> float:
    b = abs(y)
    quotient, rest, is_long = long_division(abs(x), b)
    rounds_up = (rest > b - rest) | ((rest == b - rest) & is_odd(quotient))
    return remainder_if(is_long, times_sign(where(rounds_up, rest - b, rest), x), x, y)
