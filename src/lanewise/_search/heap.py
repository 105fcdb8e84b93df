"""Loops that keep each query's best rows so far, in a heap with the worst of them on top.

Rows are offered in rising order, so one that only ties with the worst is turned away.
"""

import math
from typing import Any

import numpy as np

from lanewise._compiler.primitives import grid
from lanewise._operator import Typing
from lanewise._ops.builtin import builtin
from lanewise._search.rescoring import exact_score, scoring

# Keys are scores, but for these two, which rank below every score.
NAN_KEY, EMPTY_KEY = -2.0, -3.0
# A float32 holds this many yes-or-no answers of a screen exactly.
WORD_BITS = 24


def _is_worse(key: Any, index: Any, other_key: Any, other_index: Any) -> Any:
    return (key < other_key) | ((key == other_key) & (index > other_index))


def _replace_worst(keys: Any, indices: Any, size: Any, key: Any, index: Any) -> None:
    at = 0
    while 2 * at + 1 < size:
        child = 2 * at + 1
        other = min(child + 1, size - 1)
        if _is_worse(keys[other], indices[other], keys[child], indices[child]):
            child = other
        if not _is_worse(keys[child], indices[child], key, index):
            break
        keys[at], indices[at] = keys[child], indices[child]
        at = child
    keys[at], indices[at] = key, index


def _offer(query: Any, row: Any, index: Any, keys: Any, indices: Any) -> None:
    score = exact_score(query, row)
    key = NAN_KEY if math.isnan(score) else score
    if key > keys[0]:
        _replace_worst(keys, indices, len(keys), key, index)


def _copy(old_keys: Any, old_indices: Any, keys: Any, indices: Any) -> None:
    for i in range(len(keys)):
        keys[i], indices[i] = old_keys[i], old_indices[i]


def _sort(keys: Any, indices: Any) -> None:
    """Sort a heap in place, with the best first."""
    for last in range(len(keys) - 1, 0, -1):
        key, index = keys[last], indices[last]
        keys[last], indices[last] = keys[0], indices[0]
        _replace_worst(keys, indices, last, key, index)


def _sorted(old_keys: Any, old_indices: Any, keys: Any, indices: Any) -> None:
    _copy(old_keys, old_indices, keys, indices)
    _sort(keys, indices)


def _merged(scores: Any, found: Any, keys: Any, indices: Any) -> None:
    """The best of some scores, which are those of the rows `found`."""
    for i in range(len(keys)):
        keys[i], indices[i] = EMPTY_KEY, -1
    for j in range(len(scores) if len(keys) else 0):
        key = NAN_KEY if math.isnan(scores[j]) else scores[j]
        if _is_worse(keys[0], indices[0], key, found[j]):
            _replace_worst(keys, indices, len(keys), key, found[j])
    _sort(keys, indices)
    for i in range(len(keys)):
        keys[i] = math.nan if keys[i] <= NAN_KEY else keys[i]


def _floor(worst: Any, ceiling: Any, *, margin: float) -> Any:
    """The rough score under which a row cannot get in. `ceiling` is the best key to be had."""
    return math.inf if worst >= ceiling else worst - margin


def _from_scores(
    query: Any, tile: Any, old_keys: Any, old_indices: Any, ceiling: Any, rough: Any, own: Any,
    first: Any, keys: Any, indices: Any, *, margin: float,
) -> None:  # fmt: skip
    _copy(old_keys, old_indices, keys, indices)
    floor = _floor(keys[0], ceiling, margin=margin)
    for j in range(len(tile)):
        if not rough[j] < floor and floor < math.inf and first + j != own:
            _offer(query, tile[j], first + j, keys, indices)
            floor = _floor(keys[0], ceiling, margin=margin)


def _from_words(
    query: Any, tile: Any, old_keys: Any, old_indices: Any, words: Any, own: Any, first: Any,
    keys: Any, indices: Any,
) -> Any:  # fmt: skip
    _copy(old_keys, old_indices, keys, indices)
    offers = 0
    for w in range(len(words)):
        if words[w] != 0:
            bits = int(words[w])
            for j in range(w * WORD_BITS, min((w + 1) * WORD_BITS, len(tile))):
                if bits & 1 and first + j != own:
                    _offer(query, tile[j], first + j, keys, indices)
                    offers += 1
                bits >>= 1
    return offers


def _from_column(
    group: Any, queries: Any, old_keys: Any, old_indices: Any, words: Any, first: Any, keys: Any,
    indices: Any,
) -> None:  # fmt: skip
    """The same answers read the other way: the queries are offered to one word's group of rows."""
    for r in range(len(group)):
        _copy(old_keys[r], old_indices[r], keys[r], indices[r])
    for i in range(len(queries)):
        if words[i] != 0:
            bits = int(words[i])
            for r in range(len(group)):
                if bits >> r & 1:
                    _offer(group[r], queries[i], first + i, keys[r], indices[r])


def every_row(queries: Any, corpus: Any, out: Any, *, itself: bool, progress: bool) -> None:
    """The whole search as a plain loop, with no screen."""
    for i in grid(len(queries)):
        keys, indices = np.full(out.shape[1], EMPTY_KEY), np.full(out.shape[1], -1, np.int64)
        for j in range(len(corpus) if len(keys) else 0):
            if not (itself and i == j):
                _offer(queries[i], corpus[j], j, keys, indices)
        _sort(keys, indices)
        for j in range(len(keys)):
            out[i, j] = indices[j]


def _operator(signature: str, loop: Any, indices: tuple[int, ...], *more: str) -> Any:
    return scoring("cosine_topk", signature, loop, indices, "wide", "int64", *more)


SORTED = _operator("(k),(k)->(k),(k)", _sorted, (1,))
MERGED = _operator("(c),(c)->(k),(k)", _merged, (1,))
FROM_SCORES = _operator("(d),(t,d),(k),(k),(),(t),(),()->(k),(k)", _from_scores, (3, 6, 7))
FROM_WORDS = _operator("(d),(t,d),(k),(k),(w),(),()->(k),(k),()", _from_words, (3, 5, 6), "int64")
FROM_COLUMN = _operator("(g,d),(n,d),(g,k),(g,k),(n),()->(g,k),(g,k)", _from_column, (3, 5))
FLOOR = builtin("cosine_topk", "(),()->()", _floor, Typing("all", ("float32",)))
