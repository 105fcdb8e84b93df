"""The searches on arrays that come in blocks: each pair of blocks is searched, and then merged."""

from __future__ import annotations

import itertools
import math
import warnings
from collections.abc import Sequence
from functools import partial
from typing import Any

from lanewise._dtypes import ITEMSIZE
from lanewise._hosts import apply, host_of
from lanewise._search.heap import MERGED
from lanewise._search.nearest import NEAREST, nearest
from lanewise._search.rescoring import WIDE_CHOSEN, WIDE_PAIR
from lanewise._search.threshold import find_pairs, too_many_pairs

# A score and an index take at most 16 bytes, so this is 32 MB.
_MAX_ANSWERS = 2**21

Found = tuple[Any, ...]


def top_k(host: Any, queries: Any, corpus: Any, k: int, progress: bool) -> Found:
    """Gives scores and indices. With no `corpus`, each query searches the other queries."""
    graph = _graph(host, "cosine_topk", progress, queries, corpus, k)
    dtype = _score_type(host, "cosine_topk", queries=queries, corpus=corpus)
    if corpus is None:
        searched = graph.row_blocks("queries", queries)
        asking = [(block.key, block.start) for block in searched]
        chunks = (tuple(block.stop - block.start for block in searched),)
    else:
        searched = graph.row_blocks("corpus", corpus)
        keys, chunks = graph.vector_blocks("queries", queries)
        asking = [(key, None) for key in keys]
    k = max(min(k, searched[-1].stop - (corpus is None)), 0)
    if k == 0:
        results = [graph.add("empty", partial(_none_found, dtype), key) for key, _ in asking]
    else:
        answers = [k * math.prod(shape) for shape in itertools.product(*chunks)]
        groups = _groups(asking, answers) if len(asking) < len(searched) else zip(asking)
        results = [key for group in groups for key in _one_pass(graph, group, searched, k, dtype)]
    found: Found = graph.arrays(results, (*chunks, (k,)), scores=dtype, indices="int64")
    return found


def _groups(asking: Sequence[Any], answers: Sequence[float]) -> list[list[Any]]:
    """Runs of query blocks with few enough answers to be merged by one task."""
    groups: list[list[Any]] = []
    total = math.inf
    for block, count in zip(asking, answers, strict=True):
        total += count
        if math.isnan(total) or total > _MAX_ANSWERS:
            groups.append([])
            total = count
        groups[-1].append(block)
    return groups


def _one_pass(
    graph: Any, group: Sequence[Any], searched: Sequence[Any], k: int, dtype: str
) -> list[Any]:
    """The answers of each query block in `group`.

    They are gathered for each corpus block before any are merged. Otherwise the scheduler finishes
    one query block after another, and keeps the whole corpus in memory meanwhile.
    """
    parts = []
    for block, start, stop in searched:
        if start < stop:
            own = [
                graph.add(
                    "search", partial(_best_in_block, k, own_start == start, start), key, block
                )
                for key, own_start in group
            ]
            parts.append(graph.tree("gather", _gathered, own) if len(own) > 1 else own[0])
    best = graph.tree("merge", partial(_best_of_each, k), parts)
    return [graph.add("round", partial(_rounded, dtype, n), best) for n in range(len(group))]


def pairs(host: Any, x: Any, y: Any, threshold: float, max_pairs: int, progress: bool) -> Found:
    """Gives rows, columns and scores, with a chunk of unknown length for each chunk of `x`."""
    graph = _graph(host, "cosine_pairs", progress, x, y, threshold, max_pairs)
    dtype = _score_type(host, "cosine_pairs", x=x, y=y)
    down = graph.row_blocks("x", x)
    across = down if y is None else graph.row_blocks("y", y)
    search = partial(_pairs_in_block, threshold, max_pairs, y is None)
    bands = []
    for number, (rows, top, _) in enumerate(down):
        parts = [
            graph.add("search", partial(search, top, left), rows, cols)
            for cols, left, _ in (across[number:] if y is None else across)
        ]
        bands.append(graph.tree("join", partial(_side_by_side, max_pairs), parts))
    # No band is handed out until the total is known to be within the limit.
    counts = [graph.add("count", _count, band) for band in bands]
    total = graph.tree("total", partial(_total, max_pairs), counts)
    results = [graph.add("sort", partial(_by_row, dtype), band, total) for band in bands]
    chunks = ((math.nan,) * len(down),)
    found: Found = graph.arrays(results, chunks, rows="int64", cols="int64", scores=dtype)
    return found


def _graph(host: Any, function: str, progress: bool, *arguments: Any) -> Any:
    if progress:
        warnings.warn(
            f"{function}: progress=True shows nothing for Dask arrays, which are searched later; "
            "use dask.diagnostics.ProgressBar, or distributed.progress on a cluster",
            stacklevel=4,
        )
    return host.graph(function, *arguments)


def _score_type(host: Any, function: str, **operands: Any) -> str:
    arrays = {name: array for name, array in operands.items() if array is not None}
    for name, array in arrays.items():
        if host.dtype_of(array) not in ITEMSIZE:
            raise TypeError(
                f"{function}: expected {name} to hold bools, integers or floats of at most 64 "
                f"bits, got {host.dtype_of(array)}; convert it first"
            )
    return str(host.dtype_for(NEAREST, list(arrays.values())))


def _best_in_block(k: int, itself: bool, start: int, queries: Any, corpus: Any) -> list[Found]:
    indices = nearest(queries, corpus, k, itself)
    scores = apply(WIDE_CHOSEN, (queries[..., None, :], corpus, indices), None, {})
    return [(scores, indices + start)]


def _gathered(*parts: list[Found]) -> list[Found]:
    return list(itertools.chain(*parts))


def _best_of_each(k: int, *parts: list[Found]) -> list[Found]:
    return [_best_of(k, own) for own in zip(*parts, strict=True)]


def _best_of(k: int, parts: Sequence[Found]) -> Found:
    xp = host_of("cosine_topk", parts[0]).xp
    scores, indices = (xp.concatenate(side, -1) for side in zip(*parts, strict=True))
    best: Found = apply(MERGED, (scores, indices), None, {"k": min(k, scores.shape[-1])})
    return best


def _rounded(dtype: str, number: int, group: list[Found]) -> Found:
    scores, indices = group[number]
    return scores.astype(dtype, copy=False), indices


def _none_found(dtype: str, queries: Any) -> Found:
    host = host_of("cosine_topk", [queries])
    return tuple(host.empty((*queries.shape[:-1], 0), own, queries) for own in (dtype, "int64"))


def _pairs_in_block(
    threshold: float, max_pairs: int, once: bool, top: int, left: int, x: Any, y: Any
) -> Found:
    host = host_of("cosine_pairs", (x, y))
    x, y = host.adopt("cosine_pairs", ("x", "y"), (x, y))
    rows, cols = find_pairs(host, x, y, threshold, max_pairs, once and left == top, progress=False)
    return rows + top, cols + left, apply(WIDE_PAIR, (x, y, rows, cols), None, {})


def _side_by_side(max_pairs: int, *parts: Found) -> Found:
    _total(max_pairs, *map(_count, parts))
    xp = host_of("cosine_pairs", parts[0]).xp
    return tuple(xp.concatenate(arrays) for arrays in zip(*parts, strict=True))


def _count(found: Found) -> int:
    return len(found[0])


def _total(max_pairs: int, *counts: int) -> int:
    if sum(counts) > max_pairs:
        raise too_many_pairs(max_pairs)
    return sum(counts)


def _by_row(dtype: str, band: Found, total: int) -> Found:
    """Each row's columns are in order already, since its blocks were joined from left to right."""
    rows, cols, scores = band
    order = host_of("cosine_pairs", band).xp.argsort(rows, kind="stable")
    return rows[order], cols[order], scores[order].astype(dtype, copy=False)
