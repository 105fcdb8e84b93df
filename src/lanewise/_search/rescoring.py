"""The one routine whose scores the searches rank by and return.

Types narrower than float64 are summed in float64, so the order of summing hardly ever shows. In
float64 itself each loop keeps two sums or more. That is enough work to run in vectors even on
strided rows, so that its order, and every bit, is the same in any layout, up to 2,048 terms.
"""

import math
from typing import Any

import numpy as np

from lanewise._compiler.primitives import detach, significand_bits
from lanewise._operator import Hints, Operator, Typing
from lanewise._ops import norms
from lanewise._ops.builtin import builtin

METRICS = ("cosine", "dot", "euclidean")


def _cosine(a: Any, b: Any) -> Any:
    if significand_bits(0.0) == 53:
        return norms.cosine(a, b)
    ab = aa = bb = np.float64(0)
    for i in range(len(a)):
        x, y = np.float64(a[i]), np.float64(b[i])
        ab += x * y
        aa += x * x
        bb += y * y
    return np.float32(0.0 if aa * bb == 0 else ab / math.sqrt(aa * bb))


def _dot(a: Any, b: Any) -> Any:
    total = magnitude = np.float64(0)
    for i in range(len(a)):
        x, y = np.float64(a[i]), np.float64(b[i])
        total += x * y
        magnitude += abs(x) * abs(y)
    if significand_bits(0.0) == 24:
        return np.float32(total if math.isfinite(total) else math.nan)
    if magnitude < math.inf:
        return total
    a_unit, b_unit = norms.unit_of(a), norms.unit_of(b)
    return norms.scaled_dot(a, a_unit, b, b_unit) * min(a_unit, b_unit) * max(a_unit, b_unit)


def _distance(a: Any, b: Any) -> Any:
    """From the differences, so rows far from the origin lose nothing. At 0 the gradient is 0."""
    squares = gaps = np.float64(0)
    for i in range(len(a)):
        gap = np.float64(a[i]) - np.float64(b[i])
        squares += gap * gap
        gaps += abs(gap)
    if significand_bits(0.0) == 53:
        if gaps == 0:
            return 0.0
        return math.sqrt(squares) if norms.is_moderate(squares) else _extreme_distance(a, b)
    if squares == 0:
        return np.float32(0)
    return np.float32(math.sqrt(squares) if squares < math.inf else math.nan)


def _extreme_distance(a: Any, b: Any) -> Any:
    unit, is_finite = 0.0, True
    for i in range(len(a)):
        unit = max(unit, abs(a[i] - b[i]))
        is_finite &= math.isfinite(a[i]) & math.isfinite(b[i])
    unit = detach(unit if is_finite else math.nan)
    if not 0 < unit < math.inf:
        return unit
    squares = 0.0
    for i in range(len(a)):
        gap = (a[i] - b[i]) / unit
        squares += gap * gap
    return unit * math.sqrt(squares)


def exact_score(a: Any, b: Any, metric: str) -> Any:
    """NaN if either row has a NaN or an infinity."""
    if metric == "euclidean":
        return _distance(a, b)
    if metric == "dot":
        return _dot(a, b)
    return _cosine(a, b)


def _chosen(queries: Any, corpus: Any, index: Any, *, metric: str = "cosine") -> Any:
    return math.nan if index < 0 else exact_score(queries, corpus[index], metric)


def _chosen_in_full(queries: Any, corpus: Any, index: Any, *, metric: str = "cosine") -> Any:
    return _chosen(queries, corpus, index, metric=metric)


def _pair(x: Any, y: Any, row: Any, col: Any, *, metric: str = "cosine") -> Any:
    return exact_score(x[row], y[col], metric)


def _pair_in_full(x: Any, y: Any, row: Any, col: Any, *, metric: str = "cosine") -> Any:
    return _pair(x, y, row, col, metric=metric)


# One schedule makes float64 sums come in one order too.
SCORING = Hints(in_range=True, schedule="within")


def scoring(
    name: str, signature: str, loop: Any, indices: tuple[int, ...], *outputs: str
) -> Operator:
    """The inputs at `indices` keep their own types."""
    typing = Typing("fractional", outputs or None, indices)
    return builtin(name, signature, loop, typing, hints=SCORING)


# By the public function's name, which errors and saved graphs carry.
CHOSEN = {
    name: scoring(name, "(d),(m,d),()->()", _chosen, (2,)) for name in ("topk", "cosine_topk")
}
PAIR = {
    name: scoring(name, "(n,d),(m,d),(),()->()", _pair, (2, 3))
    for name in ("pairs", "cosine_pairs")
}
WIDE_CHOSEN = scoring("topk", "(d),(m,d),()->()", _chosen_in_full, (2,), "wide")
WIDE_PAIR = scoring("pairs", "(n,d),(m,d),(),()->()", _pair_in_full, (2, 3), "wide")
