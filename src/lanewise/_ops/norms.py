"""Loops for lengths and cosines that neither overflow nor underflow, at any scale.

Each first sums squares as they are. Only if that sum is extreme does it start again, in units of
the largest element.
"""

import math
from typing import Any

from lanewise._compiler.primitives import detach, significand_bits


def is_moderate(squares: Any) -> Any:
    """Whether two such sums can be multiplied, and differentiated, within the type's range."""
    limit = 2.0 ** (40 if significand_bits(squares) == 24 else 300)
    return (squares > 1 / limit) & (squares < limit)


def dot(a: Any, b: Any) -> Any:
    total = 0
    for i in range(len(a)):
        total += a[i] * b[i]
    return total


def unit_of(x: Any) -> Any:
    """The largest magnitude in `x`, or 1 where it has none but 0 and NaN."""
    largest = 0.0
    for i in range(len(x)):
        largest = max(largest, abs(x[i]))
    return detach(largest if largest > 0 else 1.0)


def scaled_dot(a: Any, a_unit: Any, b: Any, b_unit: Any) -> Any:
    total = 0.0
    for i in range(len(a)):
        total += (a[i] / a_unit) * (b[i] / b_unit)
    return total


def euclidean_length(x: Any) -> Any:
    squares = dot(x, x)
    if is_moderate(squares):
        return math.sqrt(squares)
    unit = unit_of(x)
    if unit == math.inf:
        return squares
    return unit * math.sqrt(scaled_dot(x, unit, x, unit))


def scaled_direction(x: Any, factor: Any, out: Any) -> None:
    squares = dot(x, x)
    if is_moderate(squares):
        length = math.sqrt(squares)
        for i in range(len(x)):
            out[i] = x[i] / length * factor
    else:
        unit = unit_of(x)
        length = math.sqrt(scaled_dot(x, unit, x, unit))
        for i in range(len(x)):
            out[i] = detach(x[i]) if length == 0 else x[i] / unit / length * factor


def direction(x: Any, out: Any) -> None:
    scaled_direction(x, 1.0, out)


def cosine(a: Any, b: Any) -> Any:
    """Two equal rows give exactly 1, since their three sums are equal and sqrt(s * s) is s."""
    ab = aa = bb = 0.0
    for i in range(len(a)):
        ab += a[i] * b[i]
        aa += a[i] * a[i]
        bb += b[i] * b[i]
    if not is_moderate(aa) & is_moderate(bb):
        a_unit, b_unit = unit_of(a), unit_of(b)
        ab = aa = bb = 0.0
        for i in range(len(a)):
            x, y = a[i] / a_unit, b[i] / b_unit
            ab += x * y
            aa += x * x
            bb += y * y
        if aa * bb == 0:
            return 0.0
    score = ab / math.sqrt(aa * bb)
    # Only rounding is clipped off, so the derivatives stay those of the score.
    return score - detach(score - clipped(score))


def clipped(score: Any) -> Any:
    """NaN stays NaN."""
    return min(max(score, -1.0), 1.0)
