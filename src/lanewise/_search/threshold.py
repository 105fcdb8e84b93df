"""All pairs whose score reaches a threshold."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from lanewise._dtypes import value_type
from lanewise._hosts.base import Host
from lanewise._search import screens
from lanewise._search.bounds import level_of
from lanewise._search.marks import WORD_BITS
from lanewise._search.progress import progress_bar
from lanewise._search.rescoring import WIDE_PAIR
from lanewise._search.screens import WordScreen

_CANDIDATES_AT_ONCE = 2**18
_GPU_CANDIDATES_AT_ONCE = 2**21
# Tiles start small, so that a screen that lets too much through is soon replaced.
_FIRST_TILE_ROWS = 2048


class Wanted(NamedTuple):
    """What the public `function` was asked for."""

    function: str
    metric: str
    threshold: float
    max_pairs: int

    def check(self, count: int) -> int:
        if count > self.max_pairs:
            advice = (
                "lower threshold or raise" if self.metric == "euclidean" else "raise threshold or"
            )
            raise ValueError(
                f"{self.function}: expected at most max_pairs={self.max_pairs} pairs, found more "
                f"and stopped early; {advice} max_pairs"
            )
        return count


class _Found(NamedTuple):
    """Pairs within one tile, in order, at four bytes each: `row * width + column`."""

    top: int
    left: int
    width: int
    places: Any


def find_pairs(
    host: Host, x: Any, y: Any, wanted: Wanted, itself: bool, progress: bool
) -> tuple[Any, Any]:
    """The rows and columns, sorted. In a search of `itself`, only where column > row."""
    dtype = value_type(host.dtype_for(WIDE_PAIR, [x, y]))
    step, total = screens.queries_at_once(x.shape[1]), 0
    with np.errstate(over="ignore"):
        wanted = wanted._replace(threshold=float(np.dtype(dtype).type(wanted.threshold)))
    starts = {top: top + 1 if itself else 0 for top in range(0, len(x), step)}
    work = sum(min(step, len(x) - top) * max(len(y) - left, 0) for top, left in starts.items())
    blocks: list[list[_Found]] = []
    with progress_bar(wanted.function, progress, work) as advance:
        for top, left in starts.items():
            queries = x[top : top + step]
            make = WordScreen if screens.suits_words(host, queries) else screens.bound_screen
            screen, size = make(host, queries, dtype, wanted.metric), _FIRST_TILE_ROWS
            blocks.append([])
            while left < len(y):
                is_trial = isinstance(screen, WordScreen) and screen.digits > 1
                tile = y[left : left + min(screen.tile_rows, size if is_trial else len(y))]
                lowest = top + 1 - left if itself else None
                for places in _hits(screen, tile, wanted, lowest):
                    blocks[-1].append(_Found(top, left, len(tile), places))
                    total = wanted.check(total + len(places))
                advance(len(queries) * len(tile))
                left, size = left + len(tile), min(8 * size, len(y))
    if host.on_gpu(x):
        return _sorted_on_device(host, blocks, len(y), x)
    rows, cols = _in_order(blocks, step, total)
    return host.from_numpy(rows, x), host.from_numpy(cols, x)


def _hits(screen: Any, tile: Any, wanted: Wanted, lowest: int | None) -> Iterator[Any]:
    """Yield the places that reach the threshold, and where column - row is at least `lowest`."""
    host, needless, (_, metric, threshold, _) = screen.host, 0, wanted
    sign = -1 if metric == "euclidean" else 1
    level = float(level_of(sign * threshold, metric))
    in_words = isinstance(screen, WordScreen)
    for places in (_marked if in_words else _reaching)(screen, tile, level):
        if lowest is not None and lowest > -screen.count:
            places = places[places % len(tile) - places // len(tile) >= lowest]
        inputs = [screen.queries, tile, places // len(tile), places % len(tile)]
        scores = host.run(WIDE_PAIR, inputs, None, {"metric": metric}, screen.dtype)
        places = places[scores <= threshold if sign < 0 else scores >= threshold]
        needless += len(scores) - len(places)
        if len(places):
            yield host.astype(places, "int32")
    if in_words:
        screen.review(needless, tile)


def _reaching(screen: Any, tile: Any, level: float) -> Iterator[Any]:
    """Yield the candidates' places, in order, a bounded number at a time."""
    host, passed = screen.host, (screen.bounds(tile) >= level).reshape(-1)
    step = _GPU_CANDIDATES_AT_ONCE if host.on_gpu(tile) else _CANDIDATES_AT_ONCE
    if int(host.xp.count_nonzero(passed)) <= step:
        step = len(passed)
    for start in range(0, len(passed), step):
        yield host.xp.where(passed[start : start + step])[0] + start


def _marked(screen: WordScreen, tile: Any, level: float) -> Iterator[Any]:
    """The same from words. Each part is in order, and so are one row's columns throughout."""
    host = screen.host
    levels = host.from_numpy(np.full(screen.count, level, np.float32), tile)
    words = host.to_numpy(screen.words(tile, levels))
    places, step = np.flatnonzero(words != 0), _CANDIDATES_AT_ONCE // WORD_BITS
    for start in range(0, len(places), step):
        word, row = np.divmod(places[start : start + step], screen.count)
        octets = words[word, row].astype("<u4").view(np.uint8).reshape(-1, 4)
        which, bit = np.nonzero(np.unpackbits(octets, axis=1, bitorder="little"))
        col = word[which] * WORD_BITS + bit
        found = (row[which] * len(tile) + col)[col < len(tile)].astype(np.int32)
        yield host.from_numpy(np.sort(found).astype(np.int64), tile)


def _sorted_on_device(
    host: Host, blocks: list[list[_Found]], columns: int, like: Any
) -> tuple[Any, Any]:
    """One sort for each block of rows."""
    xp, bands = host.xp, [host.empty((0,), "int64", like)]
    for block in filter(None, blocks):
        parts = []
        for top, left, width, places in block:
            wide = host.astype(places, "int64")
            parts.append((wide // width + top) * columns + wide % width + left)
        band = xp.concatenate(parts)
        bands.append(band[xp.argsort(band)] if len(parts) > 1 else band)
        block.clear()
    whole = xp.concatenate(bands)
    return whole // max(columns, 1), whole % max(columns, 1)


def _in_order(blocks: list[list[_Found]], step: int, total: int) -> tuple[Any, Any]:
    """A counting sort by row, straight into the results. Within a row, tiles came in order."""
    rows, cols, done = np.empty(total, np.int64), np.empty(total, np.int64), 0
    for block in filter(None, blocks):
        counts = sum(
            np.bincount(np.asarray(part.places) // part.width, minlength=step) for part in block
        )
        free = done + np.cumsum(counts) - counts
        done += int(np.sum(counts))
        for part in block:
            row, col = np.divmod(np.asarray(part.places).astype(np.int64), part.width)
            own = np.bincount(row, minlength=step)
            targets = (free - np.cumsum(own) + own)[row] + np.arange(len(row))
            rows[targets], cols[targets] = row + part.top, col + part.left
            free += own
        block.clear()
    return rows, cols
