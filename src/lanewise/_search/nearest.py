"""The operator that gives each query's best rows, and its choice of a way to find them."""

from __future__ import annotations

import math
from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from lanewise._dtypes import value_type
from lanewise._hosts import apply
from lanewise._hosts.routes import by_function
from lanewise._operator import Call, Operator, Route, Routes, Typing
from lanewise._operator.abstract import AbstractCall
from lanewise._ops.builtin import builtin, pays
from lanewise._search import heap
from lanewise._search.progress import progress_bar
from lanewise._search.rescoring import SCORING

# Below this many steps, the plain loop is done before the screens would have been set up.
_MIN_SCREENED_STEPS = 150_000
_STEPS_BESIDES_TERMS = 32
# Screens have too little to rule out of a corpus with fewer rows than this, besides the k best.
_MIN_LOSING_ROWS = 8


class Best(NamedTuple):
    """What the public `function` was asked for."""

    function: str
    metric: str
    k: int


def _by_tiles(function: str, call: Call, out: Any) -> None:
    from lanewise._search.strands import GpuSearch
    from lanewise._search.sweeps import Search, searches_at_once

    host, (queries, corpus, *given), options = call.host, call.inputs, call.options
    *batch, count, k = out.shape
    mask = given[0] if given else host.scalar(True, "bool", [corpus])
    rows, broadcast = corpus.shape[-2], host.xp.broadcast_to
    mask = broadcast(mask, (*batch, mask.shape[-2] if given else 1, rows))
    queries, corpus = (broadcast(x, (*batch, *x.shape[-2:])) for x in (queries, corpus))
    search = GpuSearch if host.on_gpu(corpus) else Search
    pairs = math.prod(batch) * count * rows
    with progress_bar(function, options["progress"], pairs) as advance:
        setting = value_type(call.dtype), options["metric"], k, options["itself"], bool(given)
        for part in _parts(batch, searches_at_once(host, queries, rows, k)):
            search(host, queries[part], corpus[part], mask[part], *setting, advance).run(out[part])


def _parts(batch: list[int], size: int) -> Iterator[tuple[Any, ...]]:
    """Indices that pick one search, or `size` along the last axis."""
    if not batch or size == 1:
        yield from np.ndindex(*batch)
        return
    for outer in np.ndindex(*batch[:-1]):
        for start in range(0, batch[-1], size):
            yield (*outer, slice(start, start + size))


def _choose(call: Call, abstract: AbstractCall) -> Route | None:
    n, m, d, k = (abstract.sizes[name] for name in "nmdk")
    steps = math.prod(abstract.batch) * n * m * (d + _STEPS_BESIDES_TERMS)
    is_large = steps >= _MIN_SCREENED_STEPS and m >= k + _MIN_LOSING_ROWS
    needs_tiles = call.options["progress"] or call.host.on_gpu(call.inputs[0])
    by_tiles = by_function(partial(_by_tiles, abstract.operator.name))
    return by_tiles if needs_tiles or is_large or pays(False) else None


def best_rows(
    best: Best, queries: Any, corpus: Any, mask: Any, itself: bool, progress: bool = False
) -> Any:
    """The indices of each query's best rows: `k` of them, or as many as the corpus has.

    A `mask` broadcasts against the scores, (..., n, m).
    """
    k, shape = max(min(best.k, corpus.shape[-2] - itself), 0), queries.shape[:-1]
    is_shared = mask is None or all(size == 1 for size in mask.shape[:-1])
    is_one = corpus.ndim == 2 and (is_shared or mask.shape[:-1] == shape)
    if is_one:
        queries = queries.reshape(math.prod(shape), queries.shape[-1])
    options = {"k": k, "itself": itself, "progress": progress, "metric": best.metric}
    if mask is None:
        indices = apply(NEAREST[best.function], (queries, corpus), None, options)
    else:
        if is_one or mask.ndim == 1:
            mask = mask.reshape(math.prod(mask.shape[:-1]), mask.shape[-1])
        indices = apply(NEAREST_ALLOWED, (queries, corpus, mask), None, options)
    return indices.reshape(*shape, k) if is_one else indices


def chosen_scores(operator: Operator, best: Best, queries: Any, corpus: Any, indices: Any) -> Any:
    rows = corpus if corpus.ndim == 2 else corpus[..., None, None, :, :]
    return apply(operator, (queries[..., None, :], rows, indices), None, {"metric": best.metric})


def _operator(name: str, signature: str, loop: Any, *unpromoted: int) -> Operator:
    typing = Typing("fractional", ("int64",), unpromoted)
    return builtin(name, signature, loop, typing, routes=Routes(_choose), hints=SCORING)


NEAREST = {
    name: _operator(name, "(n,d),(m,d)->(n,k)", heap.every_row) for name in ("topk", "cosine_topk")
}
NEAREST_ALLOWED = _operator("topk", "(n,d),(m,d),(r,m)->(n,k)", heap.every_allowed_row, 2)
