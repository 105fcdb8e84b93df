"""Each query's best rows so far, in a heap with the worst of them on top.

An entry is a key and a tag. The key is the score, or a distance negated, so that larger is better.
The tag is the row's index, and the lower one wins a tie. A NaN score and an empty place have the
key -inf, and tags that put them after every real row.
"""

import math
from typing import Any

import numpy as np

from lanewise._compiler.primitives import grid
from lanewise._operator import Operator
from lanewise._search.rescoring import exact_score, scoring

_NAN_TAG = 2**61
EMPTY = 2**62
# A heap this small is kept in order, which takes fewer unforeseen branches, and no sort at the end.
_MAX_IN_ORDER = 32


def _is_worse(key: Any, tag: Any, other_key: Any, other_tag: Any) -> Any:
    return (key < other_key) | ((key == other_key) & (tag > other_tag))


def _replace_worst(keys: Any, tags: Any, size: Any, key: Any, tag: Any) -> None:
    at = 0
    while 2 * at + 1 < size:
        left = 2 * at + 1
        right = min(left + 1, size - 1)
        child = right if _is_worse(keys[right], tags[right], keys[left], tags[left]) else left
        if not _is_worse(keys[child], tags[child], key, tag):
            break
        keys[at], tags[at] = keys[child], tags[child]
        at = child
    keys[at], tags[at] = key, tag


def _enter(keys: Any, tags: Any, key: Any, tag: Any) -> None:
    if not _is_worse(keys[0], tags[0], key, tag):
        return
    if len(keys) > _MAX_IN_ORDER:
        _replace_worst(keys, tags, len(keys), key, tag)
        return
    at = 0
    while at + 1 < len(keys) and _is_worse(keys[at + 1], tags[at + 1], key, tag):
        keys[at], tags[at] = keys[at + 1], tags[at + 1]
        at += 1
    keys[at], tags[at] = key, tag


def key_of(score: Any, metric: str) -> Any:
    return -math.inf if math.isnan(score) else -score if metric == "euclidean" else score


def _enter_score(keys: Any, tags: Any, score: Any, index: Any, metric: str) -> None:
    _enter(keys, tags, key_of(score, metric), index + _NAN_TAG if math.isnan(score) else index)


def offer(query: Any, row: Any, index: Any, keys: Any, tags: Any, metric: str) -> None:
    _enter_score(keys, tags, exact_score(query, row, metric), index, metric)


def is_zero(x: Any) -> Any:
    total = np.float32(0)
    for i in range(len(x)):
        total += np.float32(x[i] != 0)
    return total == 0


def _ceiling(x: Any, *, metric: str) -> Any:
    """The best key that a query can reach."""
    zeros = 0.0
    for i in range(len(x)):
        zeros += x[i] - x[i]
    best = 0.0 if metric == "euclidean" or is_zero(x) else 1.0 if metric == "cosine" else math.inf
    return np.float32(best if zeros == 0 else -math.inf)


def is_open(key: Any, tag: Any, ceiling: Any, index: Any) -> Any:
    """Whether row `index` could displace this entry. `ceiling` is the query's best possible key."""
    return _is_worse(key, tag, ceiling, index + _NAN_TAG if ceiling == -math.inf else index)


def copy(old_keys: Any, old_tags: Any, keys: Any, tags: Any) -> None:
    for i in range(len(keys)):
        keys[i], tags[i] = old_keys[i], old_tags[i]


def _clear(keys: Any, tags: Any) -> None:
    for i in range(len(keys)):
        keys[i], tags[i] = -math.inf, EMPTY


def _sort(keys: Any, tags: Any) -> None:
    """Sort a heap in place, with the best first."""
    if len(keys) <= _MAX_IN_ORDER:
        for i in range(len(keys) // 2):
            last = len(keys) - 1 - i
            keys[i], keys[last], tags[i], tags[last] = keys[last], keys[i], tags[last], tags[i]
        return
    for last in range(len(keys) - 1, 0, -1):
        key, tag = keys[last], tags[last]
        keys[last], tags[last] = keys[0], tags[0]
        _replace_worst(keys, tags, last, key, tag)


def _index_of(tag: Any) -> Any:
    return -1 if tag == EMPTY else tag & (_NAN_TAG - 1)


def _ranked(old_keys: Any, old_tags: Any, out: Any) -> None:
    keys = np.empty(len(out))
    copy(old_keys, old_tags, keys, out)
    _sort(keys, out)
    for i in range(len(out)):
        out[i] = _index_of(out[i])


def _joined(all_keys: Any, all_tags: Any, keys: Any, tags: Any) -> None:
    copy(all_keys[0], all_tags[0], keys, tags)
    for heap in range(1, len(all_keys)):
        for i in range(len(keys)):
            _enter(keys, tags, all_keys[heap, i], all_tags[heap, i])


def _merged(scores: Any, found: Any, keys: Any, tags: Any, *, metric: str) -> None:
    """The best of some scores, which are those of the rows `found`, as scores and indices again."""
    _clear(keys, tags)
    for j in range(len(scores) if len(keys) else 0):
        if found[j] >= 0:
            _enter_score(keys, tags, scores[j], found[j], metric)
    _sort(keys, tags)
    for i in range(len(keys)):
        keys[i] = math.nan if tags[i] >= _NAN_TAG else key_of(keys[i], metric)
        tags[i] = _index_of(tags[i])


def _search(
    queries: Any, corpus: Any, mask: Any, out: Any, itself: bool, metric: str, masked: bool
) -> None:
    for i in grid(len(queries)):
        keys, tags = np.full(out.shape[1], -math.inf), np.full(out.shape[1], EMPTY, np.int64)
        ceiling = _ceiling(queries[i], metric=metric)
        for j in range(len(corpus) if len(keys) else 0):
            is_allowed = not (itself and i == j) and (not masked or mask[min(i, len(mask) - 1), j])
            # The branch also keeps rows from being summed in step, which is another order.
            if is_allowed and is_open(keys[0], tags[0], ceiling, j):
                offer(queries[i], corpus[j], j, keys, tags, metric)
        _sort(keys, tags)
        for j in range(len(keys)):
            out[i, j] = _index_of(tags[j])


def every_row(
    queries: Any, corpus: Any, out: Any, *, itself: bool, progress: bool, metric: str = "cosine"
) -> None:
    """The whole search as a plain loop, with no screen."""
    _search(queries, corpus, None, out, itself, metric, False)


def every_allowed_row(
    queries: Any, corpus: Any, mask: Any, out: Any, *, itself: bool, progress: bool, metric: str
) -> None:
    """`mask` has a row for each query, or one for all."""
    _search(queries, corpus, mask, out, itself, metric, True)


def heap_operator(signature: str, loop: Any, indices: tuple[int, ...], *more: str) -> Operator:
    """One whose first outputs are keys and tags."""
    return scoring("topk", signature, loop, indices, "wide", "int64", *more)


CEILING = scoring("topk", "(d)->()", _ceiling, (), "float32")
RANKED = scoring("topk", "(k),(k)->(k)", _ranked, (1,), "int64")
JOINED = heap_operator("(h,k),(h,k)->(k),(k)", _joined, (1,))
MERGED = heap_operator("(c),(c)->(k),(k)", _merged, (1,))
