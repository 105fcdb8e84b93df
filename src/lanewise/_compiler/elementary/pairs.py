"""Arithmetic on the sum of two floats, of which the second holds what rounding the first lost."""

from lanewise._compiler.elementary.floats import Pair
from lanewise._compiler.primitives import bits_add, bits_and, fused, where


def two_sum(a: float, b: float) -> Pair:
    total = a + b
    share = total - a
    return total, (a - (total - share)) + (b - share)


def ordered_sum(a: float, b: float) -> Pair:
    """`two_sum`, where `a` is a multiple of the last place of `b`, as a larger number is."""
    total = a + b
    return total, b - (total - a)


def two_product(a: float, b: float) -> Pair:
    product = a * b
    return product, fused(a, b, -product)


def plus(a: Pair, b: float) -> Pair:
    total, lost = two_sum(a[0], b)
    return total, lost + a[1]


def times(a: Pair, b: Pair) -> Pair:
    product, lost = two_product(a[0], b[0])
    return product, lost + (a[0] * b[1] + a[1] * b[0])


def over(a: Pair, b: Pair) -> Pair:
    inverse = 1 / b[0]
    quotient = a[0] * inverse
    return quotient, (fused(-quotient, b[0], a[0]) + (a[1] - quotient * b[1])) * inverse


def either(condition: bool, a: Pair, b: Pair) -> Pair:
    return where(condition, a[0], b[0]), where(condition, a[1], b[1])


def unfused(a: float, b: float, c: float) -> float:
    return a * b + c


def nearly_fused(a: float, b: float, c: float) -> float:
    """`fused` for finite float64s, by Dekker's product of halves, on a processor without it."""
    a_high = bits_and(bits_add(a, 1 << 26), -1 << 27)
    b_high = bits_and(bits_add(b, 1 << 26), -1 << 27)
    a_low, b_low, product = a - a_high, b - b_high, a * b
    error = (a_high * b_high - product) + a_high * b_low + a_low * b_high + a_low * b_low
    total, lost = two_sum(product, c)
    return total + (lost + error)
