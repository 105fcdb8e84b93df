"""The searches on one block in memory, with wide scores, and the merging of blocks' answers."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from lanewise._dtypes import value_type
from lanewise._hosts import host_of
from lanewise._ops.search import heap
from lanewise._ops.search.nearest import NEAREST, Search
from lanewise._ops.search.rescoring import WIDE_PAIR
from lanewise._ops.search.threshold import find_pairs, too_many_pairs

__all__ = ["merge_top_k", "pairs", "too_many_pairs", "top_k"]


def top_k(queries: Any, corpus: Any, k: int, skip: int | None = None) -> tuple[Any, Any]:
    """Query i never finds row `i + skip`. Places beyond the candidates hold NaN and -1."""
    host = host_of(NEAREST.name, (queries, corpus))
    queries, corpus = host.arrays_for(NEAREST, (queries, corpus))
    dtype = host.dtype_for(NEAREST, (queries, corpus))
    keys, indices = (host.empty((len(queries), k), t, corpus) for t in (value_type(dtype), "int64"))
    Search(host, queries, corpus, dtype, skip, keys, indices).run()
    keys[keys <= heap.NAN_KEY] = math.nan
    return keys, indices


def merge_top_k(parts: Sequence[tuple[Any, Any]], k: int) -> tuple[Any, Any]:
    """The best `k` of several answers for the same queries, whose indices count from one origin."""
    host = host_of(NEAREST.name, parts[0])
    scores, indices = (host.xp.concatenate(list(side), -1) for side in zip(*parts, strict=True))
    merged: tuple[Any, Any] = host.run(heap.MERGED, [scores, indices], None, {"k": k})
    return merged


def pairs(
    x: Any, y: Any, threshold: float, max_pairs: int, after: int | None = None
) -> tuple[Any, Any, Any]:
    """With `after`, only where column > row + after."""
    host = host_of(WIDE_PAIR.name, (x, y))
    x, y = host.adopt(WIDE_PAIR.name, ("x", "y"), (x, y))
    rows, cols = find_pairs(host, x, y, threshold, max_pairs, after, progress=False)
    return rows, cols, host.run(WIDE_PAIR, [x, y, rows, cols], None, {})
