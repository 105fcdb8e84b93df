"""Exact search by cosine, without the matrix of scores.

A screen scores a tile roughly, within a proven margin. What it cannot rule out is scored again by
one routine, so the answer does not depend on the screen, the tiles or the threads.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from lanewise._devices.cuda.graphs import capture_error
from lanewise._hosts import apply
from lanewise._ops.builtin import Array, as_arrays, differ, flag
from lanewise._search import blocks, nearest, rescoring
from lanewise._search.threshold import find_pairs


class TopK(NamedTuple):
    scores: Array
    indices: Array


class Pairs(NamedTuple):
    rows: Array
    cols: Array
    scores: Array


def cosine_topk(queries: Array, corpus: Array = None, *, k: int, progress: bool = False) -> TopK:
    """For each query (..., d), its `k` most similar rows of `corpus` (m, d): `(scores, indices)`.

    Best first, ties to the lower index, NaN last. With no `corpus` the queries are searched, and a
    row never finds itself. `progress` shows a tqdm bar.

    >>> import lanewise as lw
    >>> lw.cosine_topk([3, 4], [[1, 0], [4, 3], [6, 8]], k=2)
    TopK(scores=array([1.  , 0.96]), indices=array([2, 1]))
    """
    name, itself = "cosine_topk", corpus is None
    k, progress = _count(name, "k", k), flag(name, "progress", progress)
    host, (queries, rows) = as_arrays(
        name, ("queries", "corpus"), (queries, queries if itself else corpus)
    )
    _check_rows(name, "queries" if itself else "corpus", rows, "queries", queries)
    if host.is_lazy:
        return TopK(*blocks.top_k(host, queries, None if itself else rows, k, progress))
    indices = nearest.nearest(queries, rows, k, itself, progress)
    return TopK(apply(rescoring.CHOSEN, (queries[..., None, :], rows, indices), None, {}), indices)


def cosine_pairs(
    x: Array,
    y: Array = None,
    *,
    threshold: float,
    max_pairs: int = 10_000_000,
    progress: bool = False,
) -> Pairs:
    """All pairs of a row of `x` and one of `y` whose cosine is at least `threshold`.

    Gives `(rows, cols, scores)`, sorted by row and then column. With no `y`, each pair `i < j` of
    `x` comes once. Past `max_pairs` it stops with a `ValueError`. `progress` shows a tqdm bar.

    >>> import lanewise as lw
    >>> lw.cosine_pairs([[3, 4], [1, 0], [6, 8]], threshold=0.99)
    Pairs(rows=array([0]), cols=array([2]), scores=array([1.]))
    """
    name, itself = "cosine_pairs", y is None
    max_pairs, progress = _count(name, "max_pairs", max_pairs), flag(name, "progress", progress)
    if not isinstance(threshold, (int, float, np.integer, np.floating)):
        raise TypeError(
            f"{name}: expected threshold to be a number, got {type(threshold).__name__}"
        )
    if threshold != threshold:
        raise ValueError(f"{name}: expected threshold to be a number, got NaN")
    host, (x, other) = as_arrays(name, ("x", "y"), (x, x if itself else y))
    _check_rows(name, "x", x, "x", x)
    _check_rows(name, "y", other, "x", x)
    # Scores lie in [-1, 1], so this changes no answer.
    level = float(min(max(threshold, -1.5), 1.5))
    if host.is_lazy:
        return Pairs(*blocks.pairs(host, x, None if itself else other, level, max_pairs, progress))
    if host.is_capturing(x):
        raise capture_error(name, "count the pairs that it found")
    rows, cols = host.off_record(find_pairs, x, other, level, max_pairs, itself, progress)
    return Pairs(rows, cols, apply(rescoring.PAIR, (x, other, rows, cols), None, {}))


def _count(function: str, name: str, value: Any) -> Any:
    if isinstance(value, bool) or not (isinstance(value, int) or hasattr(value, "__index__")):
        raise TypeError(f"{function}: expected {name} to be an integer, got {type(value).__name__}")
    if value < 0:
        raise ValueError(f"{function}: expected {name} to be 0 or more, got {value}")
    return value if isinstance(value, int) else int(value)


def _check_rows(function: str, name: str, rows: Any, other_name: str, other: Any) -> None:
    if rows.ndim != 2:
        raise ValueError(
            f"{function}: expected {name} of shape (rows, d), got shape {tuple(rows.shape)}; "
            "reshape it to two axes"
        )
    if differ(rows.shape[1], other.shape[-1]):
        raise ValueError(
            f"{function}: expected {name} to have rows of {other.shape[-1]}, like {other_name} of "
            f"shape {tuple(other.shape)}, got shape {tuple(rows.shape)}"
        )
