"""Searches of one part of a corpus, and the merging of their answers, on arrays in memory."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from lanewise._hosts import apply, host_of
from lanewise._search.heap import MERGED
from lanewise._search.nearest import Best, best_rows, chosen_scores
from lanewise._search.rescoring import WIDE_CHOSEN, WIDE_PAIR
from lanewise._search.threshold import Wanted, find_pairs

# Scores and indices, or rows, columns and scores. The scores are not yet rounded to a half type.
Found = tuple[Any, ...]


def best_in_part(
    best: Best, itself: bool, start: int, queries: Any, corpus: Any, mask: Any = None
) -> Found:
    """`corpus` is the rows from `start` on."""
    indices = best_rows(best, queries, corpus, mask, itself)
    scores = chosen_scores(WIDE_CHOSEN, best, queries, corpus, indices)
    return scores, indices + (indices >= 0) * start


def best_of(best: Best, parts: Sequence[Found]) -> Found:
    xp = host_of(best.function, parts[0]).xp
    scores, indices = (xp.concatenate(side, -1) for side in zip(*parts, strict=True))
    options = {"k": min(best.k, scores.shape[-1]), "metric": best.metric}
    merged: Found = apply(MERGED, (scores, indices), None, options)
    return merged


def pairs_in_part(wanted: Wanted, once: bool, top: int, left: int, x: Any, y: Any) -> Found:
    """`x` is the rows from `top` on, and `y` those from `left`."""
    host = host_of(wanted.function, (x, y))
    x, y = host.adopt(wanted.function, ("x", "y"), (x, y))
    rows, cols = find_pairs(host, x, y, wanted, once and left == top, progress=False)
    scores = apply(WIDE_PAIR, (x, y, rows, cols), None, {"metric": wanted.metric})
    return rows + top, cols + left, scores


def count_of(found: Found) -> int:
    return len(found[0])


def one_after_another(wanted: Wanted, *parts: Found) -> Found:
    wanted.check(sum(map(count_of, parts)))
    xp = host_of(wanted.function, parts[0]).xp
    return tuple(xp.concatenate(arrays) for arrays in zip(*parts, strict=True))


def by_row(dtype: str, band: Found) -> Found:
    """Each row's columns are in order already, since its parts were joined from left to right."""
    rows, cols, scores = band
    order = host_of("pairs", band).xp.argsort(rows, kind="stable")
    return rows[order], cols[order], scores[order].astype(dtype, copy=False)
