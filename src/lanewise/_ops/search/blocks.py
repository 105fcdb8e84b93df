"""The searches on arrays that come in blocks: each pair of blocks is searched, and then merged."""

from __future__ import annotations

import math
import warnings
from functools import partial
from typing import Any

from lanewise._dtypes import ITEMSIZE
from lanewise._hosts import host_of
from lanewise._ops.search import local
from lanewise._ops.search.nearest import NEAREST

Found = tuple[Any, ...]


def top_k(host: Any, queries: Any, corpus: Any, k: int, progress: bool) -> Found:
    """(scores, indices). With no `corpus`, the queries are searched, each but for itself."""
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
    results = []
    for key, own_start in asking:
        if k == 0:
            results.append(graph.add("empty", partial(_none_found, dtype), key))
            continue
        parts = [
            graph.add("search", partial(_best_in_block, k, own_start, start), key, block)
            for block, start, stop in searched
            if start < stop
        ]
        best = graph.tree("merge", partial(_best_of, k), parts)
        results.append(graph.add("round", partial(_rounded, dtype), best))
    found: Found = graph.arrays(results, (*chunks, (k,)), scores=dtype, indices="int64")
    return found


def pairs(host: Any, x: Any, y: Any, threshold: float, max_pairs: int, progress: bool) -> Found:
    """(rows, cols, scores), with a chunk of unknown length for each chunk of the rows of `x`."""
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


def _as_rows(array: Any) -> Any:
    return array.reshape(math.prod(array.shape[:-1]), array.shape[-1])


def _as_batch(found: Found, like: Any) -> Found:
    return tuple(array.reshape(*like.shape[:-1], array.shape[-1]) for array in found)


def _best_in_block(k: int, own_start: int | None, start: int, queries: Any, corpus: Any) -> Found:
    """`own_start` is the place of the first query in the whole corpus, if they are part of it."""
    overlaps = own_start is not None and -len(queries) < own_start - start < len(corpus)
    skip = own_start - start if own_start is not None and overlaps else None
    scores, indices = local.top_k(_as_rows(queries), corpus, min(k, len(corpus)), skip)
    return _as_batch((scores, indices + start * (indices >= 0)), queries)


def _best_of(k: int, *parts: Found) -> Found:
    width = sum(scores.shape[-1] for scores, _ in parts)
    flat = [(_as_rows(scores), _as_rows(indices)) for scores, indices in parts]
    return _as_batch(local.merge_top_k(flat, min(k, width)), parts[0][0])


def _rounded(dtype: str, found: Found) -> Found:
    scores, indices = found
    return scores.astype(dtype, copy=False), indices


def _none_found(dtype: str, queries: Any) -> Found:
    host = host_of("cosine_topk", [queries])
    return tuple(host.empty((*queries.shape[:-1], 0), own, queries) for own in (dtype, "int64"))


def _pairs_in_block(
    threshold: float, max_pairs: int, once: bool, top: int, left: int, x: Any, y: Any
) -> Found:
    after = top - left if once and left < top + len(x) else None
    rows, cols, scores = local.pairs(x, y, threshold, max_pairs, after)
    return rows + top, cols + left, scores


def _side_by_side(max_pairs: int, *parts: Found) -> Found:
    _total(max_pairs, *map(_count, parts))
    xp = host_of("cosine_pairs", parts[0]).xp
    return tuple(xp.concatenate(arrays) for arrays in zip(*parts, strict=True))


def _count(found: Found) -> int:
    return len(found[0])


def _total(max_pairs: int, *counts: int) -> int:
    if sum(counts) > max_pairs:
        raise local.too_many_pairs(max_pairs)
    return sum(counts)


def _by_row(dtype: str, band: Found, total: int) -> Found:
    """Each row's columns are in order already, since its blocks were joined from left to right."""
    rows, cols, scores = band
    order = host_of("cosine_pairs", band).xp.argsort(rows, kind="stable")
    return rows[order], cols[order], scores[order].astype(dtype, copy=False)
