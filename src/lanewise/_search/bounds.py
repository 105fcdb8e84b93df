"""Loops that bound each pair's key from above, cheaply. A bound of NaN rules nothing out.

For distances the bound is on minus the square. `level_of` puts a key on the same scale.

With u = 2**-24, a float32 sum of d terms is off by at most d u times the sum of their magnitudes.
So a length is off by (d / 2 + 1) u of itself, and a product of rows of lengths a and b by d u a b.
`float_margin` is twice d u, and 24 u for the roundings around the sums. With e for the margin and
s for the rough product of the unit rows:

    cosine         <= s + e
    dot product    <= a b (s + e)
    -distance ** 2 <= 2 a b (s + e) - (1 - float_margin) (a**2 + b**2)

The last is for rows less a common centre. That subtraction rounds, which moves the squared distance
by at most 4 u (a**2 + b**2). Differences need no centre: their squares sum to within (d + 2) u.
"""

import math
from typing import Any

import numpy as np

from lanewise._compiler.primitives import multiply_add
from lanewise._compiler.specializer import MAX_SHORT_SIZE
from lanewise._operator import Hints, Operator, Routes, Typing
from lanewise._ops import norms
from lanewise._ops.builtin import builtin
from lanewise._search.heap import is_open, is_zero

# With rows in two vectors of lanes, twelve sums stay in registers, as in a tuned matrix product.
QUERIES_IN_STEP = 6
# Between these sums of squares, no bound overflows, and what underflows is far below its margin.
_LEAST_SQUARES, _MOST_SQUARES = 2.0**-80, 2.0**100
# A key may have been rounded up to its type, and its level is rounded to float32.
_SLACK, _TINY = 2.0**-20, 2.0**-120


def float_margin(width: int, in_blocks: bool = True) -> float:
    """The compiler makes a longer plain sum in blocks, with compensation between them."""
    return (2 * (min(width, MAX_SHORT_SIZE + 8) if in_blocks else width) + 24) * 2.0**-24 * 1.01


def level_of(key: Any, metric: str) -> Any:
    """A pair whose bound is under this has a lower key."""
    level: Any = np.float64(key)
    if metric == "euclidean":
        level = -math.inf if level < -(2.0**50) else level * abs(level)
    level = level * (1 - _SLACK if level > 0 else 1 + _SLACK) - _TINY
    return np.float32(-math.inf if level < -(2.0**120) else min(level, 2.0**120))


def level_to_enter(key: Any, tag: Any, ceiling: Any, first: Any, metric: str) -> Any:
    """For rows from `first` on, and a heap with this entry on top."""
    return level_of(key, metric) if is_open(key, tag, ceiling, first) else np.float32(math.inf)


def _level(key: Any, tag: Any, ceiling: Any, least: Any, first: Any, *, metric: str) -> Any:
    return max(least, level_to_enter(key, tag, ceiling, first, metric))


def length_of(x: Any, squares: Any, metric: str) -> Any:
    """What to divide `x` by for a row of length at most 1, or NaN for a scale out of reach."""
    is_in_reach = squares < _MOST_SQUARES
    if metric == "cosine" and squares < _LEAST_SQUARES:
        is_in_reach = is_zero(x)
    return math.sqrt(max(squares, _LEAST_SQUARES) if is_in_reach else math.nan)


def _middle(column: Any) -> Any:
    total = count = np.float64(0)
    for i in range(len(column)):
        is_usable = abs(column[i]) < _MOST_SQUARES
        total += np.float64(column[i]) if is_usable else 0.0
        count += 1.0 if is_usable else 0.0
    return total / max(count, 1.0)


def _plain(x: Any, out: Any, *, metric: str) -> Any:
    """A query as `_direct` takes it, and its length."""
    length = 1.0 if metric == "euclidean" else length_of(x, norms.dot(x, x), metric)
    for i in range(len(x)):
        out[i] = x[i] / length
    return length


def _term(x: Any, query: Any, metric: str) -> Any:
    return (x - query) * (x - query) if metric == "euclidean" else x * query


def of_sum(total: Any, length: Any, query_length: Any, margin: float, metric: str) -> Any:
    if metric == "euclidean":
        return total * (margin - 1)
    if metric == "dot":
        return (total + margin * length) * query_length
    return multiply_add(total, 1 / length, margin)


def _direct(row: Any, queries: Any, lengths: Any, out: Any, *, margin: float, metric: str) -> None:
    """A row's bounds for each query, in the rows' own type. Infinity stands for NaN."""
    length = 1.0 if metric == "euclidean" else length_of(row, norms.dot(row, row), metric)
    for q in range(len(queries)):
        total = 0.0
        for i in range(len(row)):
            total += _term(row[i], queries[q, i], metric)
        bound = of_sum(total, length, lengths[q], margin, metric)
        out[q] = bound if bound < math.inf else math.inf


def _direct_in_lanes(
    row: Any, queries: Any, lengths: Any, out: Any, *, margin: float, metric: str
) -> None:
    _direct(row, queries, lengths, out, margin=margin, metric=metric)


def centred(x: Any, centre: Any, i: Any, metric: str) -> Any:
    return np.float32(x[i] - centre[i] if metric == "euclidean" else x[i])


def _unit(x: Any, centre: Any, out: Any, *, metric: str) -> Any:
    """A unit row in float32, with its length and its sum of squares."""
    squares = np.float32(0)
    for i in range(len(x)):
        squares += centred(x, centre, i, metric) * centred(x, centre, i, metric)
    length = np.float32(length_of(x, squares, metric))
    for i in range(len(x)):
        out[i] = centred(x, centre, i, metric) / length
    return length / length if metric == "cosine" else length, squares


def _of_product(
    product: Any, length: Any, squares: Any, other_length: Any, other_squares: Any, *,
    margin: float, shrink: float, metric: str,
) -> Any:  # fmt: skip
    """`product` is that of two unit rows."""
    bound = (product + margin) * length * other_length
    if metric == "euclidean":
        bound = 2 * bound - shrink * squares - shrink * other_squares
    return bound if bound < math.inf else math.inf


def _masked(bound: Any, is_allowed: Any) -> Any:
    return bound if is_allowed else -math.inf


def screening(
    signature: str, loop: Any, outputs: str, unpromoted: tuple[int, ...] = (), schedule: Any = None
) -> Operator:
    typing = Typing("fractional", tuple(outputs.split()), unpromoted)
    return builtin("topk", signature, loop, typing, hints=Hints(in_range=True, schedule=schedule))


LEVEL = screening("(),(),(),(),()->()", _level, "float32", (1, 2, 3, 4))
MIDDLE = screening("(n)->()", _middle, "wide")
PLAIN = screening("(d)->(d),()", _plain, "wide wide")
DIRECT = screening("(d),(q,d),(q)->(q)", _direct, "float32", (), "within")
DIRECT_IN_LANES = screening("(d),(q,d),(q)->(q)", _direct_in_lanes, "float32", (), "wide")
# This runs in float32, but subtracts the centre in the rows' own type.
UNIT = screening("(d),(c)->(d),(),()", _unit, "float32 float32 float32", (0, 1))
OF_PRODUCT = builtin("topk", "(),(),(),(),()->()", _of_product, routes=Routes(ufunc=True))
MASKED = builtin(
    "topk", "(),()->()", _masked, Typing("all", indices=(1,)), routes=Routes(ufunc=True)
)
