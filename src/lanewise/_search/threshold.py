"""All pairs whose score reaches a threshold."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from lanewise._hosts.base import Host
from lanewise._operator import Call
from lanewise._operator.abstract import AbstractCall
from lanewise._search.heap import WORD_BITS
from lanewise._search.progress import progress_bar
from lanewise._search.rescoring import WIDE_PAIR
from lanewise._search.screens import ScoreScreen, WordScreen, queries_at_once, screen_for

_CANDIDATES_AT_ONCE = 2**18


class _Found(NamedTuple):
    """Pairs within one tile, in order, at four bytes each: `row * width + column`."""

    top: int
    left: int
    width: int
    places: Any


def too_many_pairs(max_pairs: int) -> ValueError:
    return ValueError(
        f"cosine_pairs: expected at most max_pairs={max_pairs} pairs, found more and stopped "
        "early; raise threshold or max_pairs"
    )


def find_pairs(
    host: Host, x: Any, y: Any, threshold: float, max_pairs: int, itself: bool, progress: bool
) -> tuple[Any, Any]:
    """The rows and columns, sorted. In a search of `itself`, only where column > row."""
    none = host.from_numpy(np.zeros(0, np.int64), x)
    dtype = host.dtype_for(WIDE_PAIR, [x, y, none, none])
    AbstractCall(WIDE_PAIR, Call(host, [x, y, none, none], {}, dtype))
    step, total = queries_at_once(x.shape[1]), 0
    starts = {top: top + 1 if itself else 0 for top in range(0, len(x), step)}
    work = sum(min(step, len(x) - top) * max(len(y) - left, 0) for top, left in starts.items())
    blocks: list[list[_Found]] = []
    with progress_bar("cosine_pairs", progress, work) as advance:
        for top, left in starts.items():
            screen = screen_for(host, x[top : top + step], dtype)
            blocks.append([])
            while left < len(y):
                tile = y[left : left + screen.tile_rows]
                lowest = top + 1 - left if itself else None
                for places in _hits(screen, tile, threshold, lowest):
                    blocks[-1].append(_Found(top, left, len(tile), places))
                    total += len(places)
                    if total > max_pairs:
                        raise too_many_pairs(max_pairs)
                advance(len(screen.queries) * len(tile))
                left += len(tile)
    rows, cols = _in_order(blocks, step, total)
    return host.from_numpy(rows, x), host.from_numpy(cols, x)


def _hits(
    screen: ScoreScreen | WordScreen, tile: Any, threshold: float, lowest: int | None
) -> Iterator[Any]:
    """Yield the places that reach the threshold, and where column - row is at least `lowest`."""
    host, needless = screen.host, 0
    for rows, cols in _candidates(screen, tile, threshold - screen.margin):
        wanted = (
            cols < len(tile) if lowest is None else (cols < len(tile)) & (cols - rows >= lowest)
        )
        rows, cols = rows[wanted], cols[wanted]
        inputs = [screen.queries, tile, host.from_numpy(rows, tile), host.from_numpy(cols, tile)]
        reached = host.to_numpy(host.run(WIDE_PAIR, inputs, None, {}, screen.dtype)) >= threshold
        places = (rows * len(tile) + cols)[reached].astype(np.uint32)
        needless += len(rows) - len(places)
        if len(places):
            yield places
    if isinstance(screen, WordScreen):
        screen.review(needless, tile)


def _candidates(
    screen: ScoreScreen | WordScreen, tile: Any, floor: float
) -> Iterator[tuple[Any, Any]]:
    """Yield rows and columns as NumPy arrays, in order, a bounded number at a time."""
    host = screen.host
    if isinstance(screen, ScoreScreen):
        passed = ~(screen.scores(tile) < floor).reshape(-1)
        places = host.to_numpy(host.xp.where(passed)[0])
        for start in range(0, len(places), _CANDIDATES_AT_ONCE):
            yield np.divmod(places[start : start + _CANDIDATES_AT_ONCE], len(tile))
        return
    floors = host.from_numpy(np.full(len(screen.queries), floor, np.float32), tile)
    words = host.to_numpy(screen.words(screen.prepare(tile)[0], floors))
    places, step = np.flatnonzero(words != 0), _CANDIDATES_AT_ONCE // WORD_BITS
    for start in range(0, len(places), step):
        some = places[start : start + step]
        octets = words.reshape(-1)[some].astype("<u4").view(np.uint8).reshape(-1, 4)
        which, bit = np.nonzero(np.unpackbits(octets, axis=1, bitorder="little"))
        row, word = np.divmod(some[which], words.shape[1])
        yield row, word * WORD_BITS + bit


def _in_order(blocks: list[list[_Found]], step: int, total: int) -> tuple[Any, Any]:
    """A counting sort by row, straight into the results. Within a row, tiles came in order."""
    rows, cols, done = np.empty(total, np.int64), np.empty(total, np.int64), 0
    for block in filter(None, blocks):
        counts = sum(np.bincount(part.places // part.width, minlength=step) for part in block)
        free = done + np.cumsum(counts) - counts
        done += int(np.sum(counts))
        for part in block:
            row, col = np.divmod(part.places.astype(np.int64), part.width)
            own = np.bincount(row, minlength=step)
            targets = (free - np.cumsum(own) + own)[row] + np.arange(len(row))
            rows[targets], cols[targets] = row + part.top, col + part.left
            free += own
        block.clear()
    return rows, cols
