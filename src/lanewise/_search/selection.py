"""Loops that score the rows that a screen let through, and offer them to the heaps.

Bounds are dealt into classes, row j to class j modulo their number. The k best classes' tops mark k
promising rows, in whatever order the corpus is. Once those are in the heap, few others reach it.
"""

import math
from typing import Any

import numpy as np

from lanewise._search import heap
from lanewise._search.bounds import level_of, level_to_enter
from lanewise._search.heap import heap_operator, is_open, offer
from lanewise._search.marks import WORD_BITS
from lanewise._search.rescoring import exact_score, scoring


def _laps(length: Any, start: Any, step: Any) -> Any:
    """The length of `range(start, length, step)`, with no check that a GPU would wait for."""
    return (length - start + step - 1) // max(step, 1)


def _cut(tops: Any, count: Any, level: Any) -> Any:
    """The largest of `tops` that `count` of them reach, or `level` if that is higher."""
    low, high = level, np.float32(math.inf)
    for c in range(len(tops)):
        if (tops[c] > low) & (tops[c] < high):
            reaching = np.float32(0)
            for other in range(len(tops)):
                reaching += np.float32(1 if tops[other] >= tops[c] else 0)
            low, high = (tops[c], high) if reaching >= count else (low, tops[c])
    return low


def _from_bounds(
    query: Any, tile: Any, bounds: Any, allowed: Any, old_keys: Any, old_tags: Any, ceiling: Any,
    own: Any, first: Any, keys: Any, tags: Any, *, metric: str,
) -> None:  # fmt: skip
    heap.copy(old_keys, old_tags, keys, tags)
    classes = (3 * len(keys) + 47) // 16 * 16
    tops, whole = np.full(classes, -math.inf, np.float32), len(tile) // classes
    for lap in range(whole):
        for c in range(classes):
            tops[c] = max(tops[c], bounds[lap * classes + c])
    for c in range(len(tile) - whole * classes):
        tops[c] = max(tops[c], bounds[whole * classes + c])
    level = level_to_enter(keys[0], tags[0], ceiling, first, metric)
    # One more than k, since the query's own row may be among them.
    cut, done = _cut(tops, len(keys) + 1, level), np.float32(math.nan)
    while level < math.inf and not level >= done:
        for c in range(classes):
            if tops[c] >= max(cut, level):
                for lap in range(whole + int(c < len(tile) - whole * classes)):
                    j = lap * classes + c
                    if (bounds[j] >= max(cut, level)) & (not bounds[j] >= done):
                        index = first + j
                        if (
                            index != own
                            and allowed[j]
                            and is_open(keys[0], tags[0], ceiling, index)
                        ):
                            offer(query, tile[j], index, keys, tags, metric)
                            level = level_of(keys[0], metric)
        cut, done = np.float32(-math.inf), cut


def _from_words(
    query: Any, tile: Any, words: Any, allowed: Any, old_keys: Any, old_tags: Any, ceiling: Any,
    own: Any, first: Any, keys: Any, tags: Any, *, metric: str,
) -> Any:  # fmt: skip
    """Counts the offers."""
    heap.copy(old_keys, old_tags, keys, tags)
    offers = 0
    for w in range(len(words)):
        if words[w] != 0:
            bits = int(words[w])
            while bits:
                j = w * WORD_BITS + _lowest_bit(bits)
                bits &= bits - 1
                is_candidate = j < len(tile) and first + j != own and allowed[j]
                if is_candidate and is_open(keys[0], tags[0], ceiling, first + j):
                    offer(query, tile[j], first + j, keys, tags, metric)
                    offers += 1
    return offers


def _lowest_bit(bits: Any) -> Any:
    lowest = bits & -bits
    return (
        int(lowest & 0xAAAAAA != 0)
        + 2 * int(lowest & 0xCCCCCC != 0)
        + 4 * int(lowest & 0xF0F0F0 != 0)
        + 8 * int(lowest & 0x00FF00 != 0)
        + 16 * int(lowest & 0xFF0000 != 0)
    )


def _back_from_words(
    tile: Any, queries: Any, words: Any, old_keys: Any, old_tags: Any, ceilings: Any, top: Any,
    first: Any, keys: Any, tags: Any, *, metric: str,
) -> None:  # fmt: skip
    """The same answers read the other way: the queries are offered to the rows from `top` on."""
    for r in range(len(keys)):
        heap.copy(old_keys[r], old_tags[r], keys[r], tags[r])
    for q in range(len(words)):
        bits = int(words[q])
        while bits:
            r = _lowest_bit(bits)
            bits &= bits - 1
            if top + r < len(tile) and is_open(keys[r, 0], tags[r, 0], ceilings[r], first + q):
                offer(tile[top + r], queries[q], first + q, keys[r], tags[r], metric)


def _top_of_class(bounds: Any, c: Any, classes: Any, own: Any) -> Any:
    top, winner = np.float32(-math.inf), -1
    for lap in range(_laps(len(bounds), c, classes)):
        j = lap * classes + c
        if (bounds[j] > top) & (j != own):
            top, winner = bounds[j], j
    return top, winner


def _rank(tops: Any, c: Any) -> Any:
    ahead = 0
    for other in range(len(tops)):
        ahead += int((tops[other] > tops[c]) | ((tops[other] == tops[c]) & (other < c)))
    return ahead


def _leading_level(query: Any, tile: Any, winner: Any, rank: Any, k: Any, *, metric: str) -> Any:
    """The least of these over the classes is a level that k different rows reach."""
    if rank >= k:
        return math.inf
    if winner < 0:
        return -math.inf
    return level_of(heap.key_of(exact_score(query, tile[winner], metric), metric), metric)


def _raised(levels: Any, level: Any) -> Any:
    least = np.float32(math.inf)
    for c in range(len(levels)):
        least = min(least, levels[c])
    return max(level, least)


def _from_classes(
    query: Any, tile: Any, bounds: Any, allowed: Any, tops: Any, old_keys: Any, old_tags: Any,
    ceiling: Any, level: Any, own: Any, first: Any, strand: Any, strands: Any, keys: Any, tags: Any,
    *, metric: str,
) -> None:  # fmt: skip
    """One of a query's `strands` heaps takes every `strands`-th class."""
    heap.copy(old_keys, old_tags, keys, tags)
    for turn in range(_laps(len(tops), strand, strands)):
        c = turn * strands + strand
        for lap in range(_laps(len(tile), c, len(tops)) if tops[c] >= level else 0):
            j = lap * len(tops) + c
            is_candidate = bounds[j] >= level and j != own and allowed[j]
            if is_candidate and is_open(keys[0], tags[0], ceiling, first + j):
                offer(query, tile[j], first + j, keys, tags, metric)
                level = max(level, level_of(keys[0], metric))


FROM_BOUNDS = heap_operator(
    "(d),(t,d),(t),(t),(k),(k),(),(),()->(k),(k)", _from_bounds, (2, 3, 5, 6, 7, 8)
)
FROM_WORDS = heap_operator(
    "(d),(t,d),(w),(t),(k),(k),(),(),()->(k),(k),()", _from_words, (2, 3, 5, 6, 7, 8), "int64"
)
BACK_FROM_WORDS = heap_operator(
    "(t,d),(n,d),(n),(g,k),(g,k),(g),(),()->(g,k),(g,k)", _back_from_words, (2, 4, 5, 6, 7)
)
TOP_OF_CLASS = scoring("topk", "(t),(),(),()->(),()", _top_of_class, (1, 2, 3), "float32", "int64")
RANK = scoring("topk", "(c),()->()", _rank, (1,), "int64")
LEADING_LEVEL = scoring("topk", "(d),(t,d),(),(),()->()", _leading_level, (2, 3, 4), "float32")
RAISED = scoring("topk", "(c),()->()", _raised, (), "float32")
FROM_CLASSES = heap_operator(
    "(d),(t,d),(t),(t),(c),(k),(k),(),(),(),(),(),()->(k),(k)",
    _from_classes,
    (2, 3, 4, 6, 7, 8, 9, 10, 11, 12),
)
