"""The searches on arrays that come in blocks: each pair of blocks is searched, and then merged."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from lanewise._hosts import host_of
from lanewise._search import parts
from lanewise._search.nearest import Best
from lanewise._search.parts import Found
from lanewise._search.threshold import Wanted

# A score and an index take at most 16 bytes, so this is 32 MB.
_MAX_ANSWERS = 2**21


class _Asking(NamedTuple):
    """A block of queries: its first row if it is a block of the corpus, and its mask's blocks."""

    key: Any
    start: int | None
    masks: Sequence[Any]


def top_k(
    host: Any, best: Best, queries: Any, corpus: Any, mask: Any, itself: bool, dtype: str
) -> Found:
    graph = host.graph(best.function, queries, None if itself else corpus, mask, best)
    starts: list[int | None]
    if itself:
        searched = graph.row_blocks("queries", queries)
        keys, starts = [block.key for block in searched], [block.start for block in searched]
        chunks = (tuple(block.stop - block.start for block in searched),)
    else:
        searched = graph.row_blocks("corpus", corpus)
        keys, chunks = graph.vector_blocks("queries", queries)
        starts = [None] * len(keys)
    masks = _masks(host, graph, mask, queries, chunks, searched)
    asking = list(itertools.starmap(_Asking, zip(keys, starts, masks, strict=False)))
    best = best._replace(k=max(min(best.k, searched[-1].stop - itself), 0))
    if best.k == 0:
        results = [graph.add("empty", partial(_none_found, dtype), key) for key in keys]
    else:
        answers = [best.k * math.prod(shape) for shape in itertools.product(*chunks)]
        groups = _groups(asking, answers) if len(asking) < len(searched) else zip(asking)
        results = [key for own in groups for key in _one_pass(graph, own, searched, best, dtype)]
    found: Found = graph.arrays(results, (*chunks, (best.k,)), scores=dtype, indices="int64")
    return found


def _masks(
    host: Any, graph: Any, mask: Any, queries: Any, chunks: Sequence[Any], searched: Sequence[Any]
) -> Any:
    """For each block of queries, the mask's block for each block of the corpus."""
    if mask is None:
        return itertools.repeat(())
    columns = tuple(block.stop - block.start for block in searched)
    if all(size == 1 for size in mask.shape[:-1]):
        return itertools.repeat(graph.cut("mask", mask[(0,) * (mask.ndim - 1)], (columns,)))
    graph.check_known("queries", queries)
    whole = host.xp.broadcast_to(mask, (*queries.shape[:-1], mask.shape[-1]))
    keys = graph.cut("mask", whole, (*chunks, columns))
    return [keys[start : start + len(columns)] for start in range(0, len(keys), len(columns))]


def _groups(asking: Sequence[_Asking], answers: Sequence[float]) -> list[list[_Asking]]:
    """Runs of query blocks with few enough answers to be merged by one task."""
    groups: list[list[_Asking]] = []
    total = math.inf
    for block, count in zip(asking, answers, strict=True):
        total += count
        if math.isnan(total) or total > _MAX_ANSWERS:
            groups.append([])
            total = count
        groups[-1].append(block)
    return groups


def _one_pass(
    graph: Any, group: Sequence[_Asking], searched: Sequence[Any], best: Best, dtype: str
) -> list[Any]:
    """The answers of each query block in `group`.

    They are gathered for each corpus block before any are merged. Otherwise the scheduler finishes
    one query block after another, and keeps the whole corpus in memory meanwhile.
    """
    found = []
    for number, (block, start, stop) in enumerate(searched):
        if start < stop:
            own = [
                graph.add(
                    "search",
                    partial(_best_in_block, best, asking.start == start, start),
                    asking.key,
                    block,
                    *asking.masks[number : number + 1],
                )
                for asking in group
            ]
            found.append(graph.tree("gather", _gathered, own) if len(own) > 1 else own[0])
    merged = graph.tree("merge", partial(_best_of_each, best), found)
    return [graph.add("round", partial(_rounded, dtype, n), merged) for n in range(len(group))]


def pairs(host: Any, wanted: Wanted, x: Any, y: Any, itself: bool, dtype: str) -> Found:
    """Gives rows, columns and scores, with a chunk of unknown length for each chunk of `x`."""
    graph = host.graph(wanted.function, x, None if itself else y, wanted)
    down = graph.row_blocks("x", x)
    across = down if itself else graph.row_blocks("y", y)
    search = partial(parts.pairs_in_part, wanted, itself)
    bands = []
    for number, (rows, top, _) in enumerate(down):
        found = [
            graph.add("search", partial(search, top, left), rows, cols)
            for cols, left, _ in (across[number:] if itself else across)
        ]
        bands.append(graph.tree("join", partial(parts.one_after_another, wanted), found))
    # No band is handed out until the total is known to be within the limit.
    counts = [graph.add("count", parts.count_of, band) for band in bands]
    total = graph.tree("total", partial(_total, wanted), counts)
    results = [graph.add("sort", partial(_by_row, dtype), band, total) for band in bands]
    chunks = ((math.nan,) * len(down),)
    arrays: Found = graph.arrays(results, chunks, rows="int64", cols="int64", scores=dtype)
    return arrays


def _best_in_block(*arguments: Any) -> list[Found]:
    return [parts.best_in_part(*arguments)]


def _gathered(*found: list[Found]) -> list[Found]:
    return list(itertools.chain(*found))


def _best_of_each(best: Best, *found: list[Found]) -> list[Found]:
    return [parts.best_of(best, own) for own in zip(*found, strict=True)]


def _rounded(dtype: str, number: int, group: list[Found]) -> Found:
    scores, indices = group[number]
    with np.errstate(over="ignore"):
        return scores.astype(dtype, copy=False), indices


def _none_found(dtype: str, queries: Any) -> Found:
    host = host_of("topk", [queries])
    return tuple(host.empty((*queries.shape[:-1], 0), own, queries) for own in (dtype, "int64"))


def _total(wanted: Wanted, *counts: int) -> int:
    return wanted.check(sum(counts))


def _by_row(dtype: str, band: Found, total: int) -> Found:
    return parts.by_row(dtype, band)
