"""Exact search by cosine, dot product or distance, without the matrix of scores.

A screen bounds the scores of a tile, within a proven margin. What it cannot rule out is scored
again by one routine, so the answer does not depend on the screen, the tiles or the threads.
"""

from __future__ import annotations

from typing import Any, Literal, NamedTuple

from lanewise._devices.cuda.graphs import capture_error
from lanewise._hosts import apply
from lanewise._hosts.containers import warn
from lanewise._hosts.named import takes_dims
from lanewise._hosts.numpy import NUMPY
from lanewise._ops.builtin import Array, as_arrays, flag
from lanewise._search import blocks, checks, rescoring, streams
from lanewise._search.nearest import NEAREST, Best, best_rows, chosen_scores
from lanewise._search.threshold import Wanted, find_pairs

Metric = Literal["cosine", "dot", "euclidean"]


class TopK(NamedTuple):
    scores: Array
    indices: Array


class Pairs(NamedTuple):
    rows: Array
    cols: Array
    scores: Array


@takes_dims("(d),(m,d)->(k),(k)")
def topk(
    queries: Array,
    corpus: Array = None,
    *,
    k: int,
    metric: Metric,
    mask: Array = None,
    progress: bool = False,
) -> TopK:
    """For each query (..., d), its `k` best rows of `corpus` (m, d): `(scores, indices)`.

    Best first, which for "euclidean" is nearest first; ties to the lower index, NaN last. With no
    `corpus` the queries are searched, and a row never finds itself. Queries (..., n, d) and a
    corpus (..., m, d) are a batch of searches. `mask`, (..., m) bools, limits the candidates, and
    places left over have index -1 and score NaN. `progress` shows a tqdm bar.

    >>> import lanewise as lw
    >>> lw.topk([3, 4], [[0, 0], [3, 5], [9, 12]], k=2, metric="euclidean")
    TopK(scores=array([1., 5.]), indices=array([1, 0]))
    """
    return _top_k("topk", queries, corpus, k, checks.metric("topk", metric), mask, progress)


def pairs(
    x: Array,
    y: Array = None,
    *,
    threshold: float,
    metric: Metric,
    max_pairs: int = 10_000_000,
    progress: bool = False,
) -> Pairs:
    """All pairs of a row of `x` and one of `y` that score at least `threshold`, or lie within it.

    Gives `(rows, cols, scores)`, sorted by row and then column. With no `y`, each pair `i < j` of
    `x` comes once. Past `max_pairs` it stops with a `ValueError`. `progress` shows a tqdm bar.

    >>> import lanewise as lw
    >>> lw.pairs([[0, 0], [9, 9], [3, 4]], threshold=5, metric="euclidean")
    Pairs(rows=array([0]), cols=array([2]), scores=array([5.]))
    """
    return _pairs("pairs", x, y, threshold, checks.metric("pairs", metric), max_pairs, progress)


@takes_dims("(d),(m,d)->(k),(k)")
def cosine_topk(queries: Array, corpus: Array = None, *, k: int, progress: bool = False) -> TopK:
    """For each query (..., d), its `k` most similar rows of `corpus` (m, d): `(scores, indices)`.

    Best first, ties to the lower index, NaN last. With no `corpus` the queries are searched, and a
    row never finds itself. `progress` shows a tqdm bar.

    >>> import lanewise as lw
    >>> lw.cosine_topk([3, 4], [[1, 0], [4, 3], [6, 8]], k=2)
    TopK(scores=array([1.  , 0.96]), indices=array([2, 1]))
    """
    return _top_k("cosine_topk", queries, corpus, k, "cosine", None, progress)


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
    return _pairs("cosine_pairs", x, y, threshold, "cosine", max_pairs, progress)


def _top_k(
    name: str, queries: Any, corpus: Any, k: int, metric: str, mask: Any, progress: bool
) -> TopK:
    best, itself = Best(name, metric, checks.count(name, "k", k)), corpus is None
    progress = flag(name, "progress", progress)
    given = (queries, queries if itself else corpus, *([] if mask is None else [mask]))
    host, arrays, stored = _adopted(name, ("queries", "corpus", "mask"), given)
    queries, corpus = arrays[:2]
    checks.rows(name, "queries" if itself else "corpus", corpus, "queries", queries, name == "topk")
    checks.numbers(name, host, queries=queries, corpus=corpus)
    shape = checks.scores_shape(name, queries, corpus)
    mask = None if mask is None else checks.mask(name, host, arrays[2], corpus, shape)
    if host.is_lazy:
        progress = _no_bar(name, progress)
    is_vector = queries.ndim == 1 and (corpus.ndim > 2 or stored is not None)
    if is_vector:
        queries, mask = queries[None], None if mask is None else mask[..., None, :]
    if stored is not None:
        dtype = host.dtype_for(NEAREST[name], [queries, corpus])
        queries = queries if is_vector else stored[0]
        scores, indices = streams.top_k(best, queries, stored[1], mask, itself, dtype, progress)
    elif host.is_lazy and corpus.ndim == 2:
        dtype = host.dtype_for(NEAREST[name], [queries, corpus])
        scores, indices = blocks.top_k(host, best, queries, corpus, mask, itself, dtype)
    else:
        indices = best_rows(best, queries, corpus, mask, itself, progress)
        scores = chosen_scores(rescoring.CHOSEN[name], best, queries, corpus, indices)
    return TopK(scores[..., 0, :], indices[..., 0, :]) if is_vector else TopK(scores, indices)


def _pairs(
    name: str, x: Any, y: Any, threshold: float, metric: str, max_pairs: int, progress: bool
) -> Pairs:
    most, progress = checks.count(name, "max_pairs", max_pairs), flag(name, "progress", progress)
    wanted, itself = Wanted(name, metric, checks.threshold(name, threshold), most), y is None
    host, (x, y), stored = _adopted(name, ("x", "y"), (x, x if itself else y))
    checks.rows(name, "x", x, "x", x, stacks=False)
    checks.rows(name, "y", y, "x", x, stacks=False)
    checks.numbers(name, host, x=x, y=y)
    if stored is not None:
        dtype = host.dtype_for(NEAREST["topk"], [x, y])
        return Pairs(*streams.pairs(wanted, stored[0], stored[1], itself, dtype, progress))
    if host.is_lazy:
        _no_bar(name, progress)
        dtype = host.dtype_for(NEAREST["topk"], [x, y])
        return Pairs(*blocks.pairs(host, wanted, x, y, itself, dtype))
    if host.is_capturing(x):
        raise capture_error(name, "count the pairs that it found")
    rows, cols = host.off_record(find_pairs, x, y, wanted, itself, progress)
    scores = apply(rescoring.PAIR[name], (x, y, rows, cols), None, {"metric": metric})
    return Pairs(rows, cols, scores)


def _adopted(function: str, names: tuple[str, ...], given: tuple[Any, ...]) -> tuple[Any, Any, Any]:
    """The host and its arrays. If either side is stored, stand-ins, and then both as they are."""
    names, is_stored = names[: len(given)], [streams.is_stored(x) for x in given[:2]]
    if not (is_stored[0] or is_stored[1]):
        return (*as_arrays(function, names, given), None)
    host, arrays = as_arrays(function, names, [*map(streams.unread, given[:2]), *given[2:]])
    sides = [given[k] if is_stored[k] else arrays[k] for k in range(2)]
    if host is NUMPY:
        return host, arrays, sides
    sides = [host.xp.from_array(x) if own else x for x, own in zip(sides, is_stored, strict=True)]
    return host, [*sides, *arrays[2:]], None


def _no_bar(function: str, progress: bool) -> bool:
    if progress:
        warn(
            f"{function}: progress=True shows nothing for Dask arrays, which are searched later; "
            "use dask.diagnostics.ProgressBar, or distributed.progress on a cluster"
        )
    return False
