"""Streams the corpus past a block of queries at a time, and keeps each query's best rows."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from lanewise._operator import HostProtocol, Operator
from lanewise._search import bounds, heap, screens, selection
from lanewise._search.bounds import QUERIES_IN_STEP
from lanewise._search.marks import WORD_BITS
from lanewise._search.screens import WordScreen, in_words

# The sample that gives each query a first level. A corpus of a few samples needs none.
_SAMPLE_ROWS, _SAMPLE_ROWS_PER_PLACE, _MIN_SAMPLES = 1024, 8, 6
_MIN_TILE_ROWS = 8192
# Below this many rows for each place in the answer, scoring survivors outweighs the products saved.
_SYMMETRY_ROWS_PER_PLACE = 1024
_MAX_SYMMETRY_K = 32

# The own row of a query that has none.
_NO_ROW = -(2**60)


class Heaps(NamedTuple):
    """For each query: its heap, its best possible key, and a level that k rows reach."""

    keys: Any
    tags: Any
    ceilings: Any
    least: Any

    def of(self, rows: slice) -> Heaps:
        return Heaps(*(array[rows] for array in self))


def _cuts(start: int, stop: int, most: int, multiple: int = 1) -> Iterator[slice]:
    """Parts of nearly equal size, so that none is too small to be efficient."""
    size = math.ceil((stop - start) / math.ceil((stop - start) / most)) if stop > start else 1
    size = min(size + -size % multiple, most)
    return (slice(first, min(first + size, stop)) for first in range(start, stop, size))


def searches_at_once(host: HostProtocol, queries: Any, rows: int, k: int) -> int:
    count, width = queries.shape[-2:]
    cells = (count + QUERIES_IN_STEP) * (rows + 32 + 4 * width + 8 * k)
    return max(screens.answer_cells(host, queries) // cells, 1)


@dataclass
class Search:
    """The arrays may have one batch axis. `mask` has a row for each query, or one for all.

    In a search of `itself`, query i never finds row i // `spacing`.
    """

    host: HostProtocol
    queries: Any
    corpus: Any
    mask: Any
    dtype: str
    metric: str
    k: int
    itself: bool
    masked: bool
    advance: Callable[[int], object]
    spacing: int = 1

    def run(self, out: Any) -> None:
        count, rows, k = self.queries.shape[-2], self.corpus.shape[-2], self.k
        spacing = rows // max(_SAMPLE_ROWS, _SAMPLE_ROWS_PER_PLACE * k)
        if (
            out.ndim > 2
            or spacing < _MIN_SAMPLES
            or not screens.suits_words(self.host, self.queries)
        ):
            for block in self._small_blocks(slice(0, count)):
                self._rank(*self._by_bounds(block)[:2], out[..., block, :])
            return
        symmetric = self.itself and not self.masked and k <= _MAX_SYMMETRY_K
        symmetric &= rows >= _SYMMETRY_ROWS_PER_PLACE * k
        every = self._sampled(slice(0, count), spacing, out) if symmetric else None
        for block in self._blocks():
            heaps = every.of(block) if every else self._sampled(block, spacing, out[block])
            self._rank(*self._by_words(block, heaps, spacing, every), out[block])

    def _blocks(self) -> Iterator[slice]:
        count, width = self.queries.shape[-2:]
        return _cuts(0, count, screens.queries_at_once(width, self.k), 2 * WORD_BITS)

    def _run(self, operator: Operator, *inputs: Any) -> Any:
        options = {"metric": self.metric} if operator.option_names else {}
        return self.host.run(operator, inputs, None, options, self.dtype)

    def _rank(self, keys: Any, tags: Any, out: Any) -> None:
        self.host.run(heap.RANKED, [keys, tags], out, {}, self.dtype)

    def _full(self, shape: tuple[int, ...], value: Any, dtype: str) -> Any:
        array = self.host.empty(shape, dtype, self.corpus)
        array[...] = value
        return array

    def _number(self, value: int) -> Any:
        return self.host.scalar(value, "int64", [self.corpus])

    def _range(self, count: int, start: int = 0) -> Any:
        """It is counted on the device, to need no copy."""
        return self._full((count,), 1, "int64").cumsum(0) + (start - 1)

    def _own_rows(self, block: slice) -> Any:
        if not self.itself:
            return self._number(_NO_ROW)
        return self._range(block.stop - block.start, block.start) // self.spacing

    def _no_rows(self, shape: tuple[int, ...]) -> tuple[Any, Any]:
        """Empty heaps."""
        shape = (*shape, self.k)
        return self._full(shape, -math.inf, self.dtype), self._full(shape, heap.EMPTY, "int64")

    def _allowed(self, block: slice, rows: slice) -> Any:
        return self.mask[..., block if self.mask.shape[-2] > 1 else slice(None), rows]

    def _tiles(self, block: slice) -> Iterator[tuple[int, Any, Any, Any]]:
        """Each tile's first row, its rows, their bounds, and which of them are allowed."""
        queries = self.queries[..., block, :]
        screen = screens.bound_screen(self.host, queries, self.dtype, self.metric)
        for rows in _cuts(0, self.corpus.shape[-2], screen.tile_rows):
            tile, allowed = self.corpus[..., rows, :], self._allowed(block, rows)
            found = screen.bounds(tile)
            if self.masked:
                self.host.run(bounds.MASKED, [found, allowed], found, {}, "float32")
            yield rows.start, tile[..., None, :, :], found, allowed
            self.advance(math.prod(found.shape))

    def _small_blocks(self, block: slice) -> Iterator[slice]:
        """Those whose bounds stay in the cache."""
        rows = min(self.corpus.shape[-2], max(_MIN_TILE_ROWS, _SAMPLE_ROWS_PER_PLACE * self.k))
        most = max(screens.answer_cells(self.host, self.corpus) // (rows + 32), WORD_BITS)
        # Against a small corpus, a launch needs many queries to be worth its cost.
        most = min(most, 8 * screens.queries_at_once(self.corpus.shape[-1], 8 * self.k))
        return _cuts(block.start, block.stop, most, QUERIES_IN_STEP)

    def _by_bounds(self, block: slice) -> tuple[Any, Any, Any]:
        queries, own = self.queries[..., block, :], self._own_rows(block)
        heaps, ceilings = self._no_rows(queries.shape[:-1]), self._run(heap.CEILING, queries)
        for first, *tile in self._tiles(block):
            places = own, self._number(first)
            heaps = self._run(selection.FROM_BOUNDS, queries, *tile, *heaps, ceilings, *places)
        return (*heaps, ceilings)

    def _sampled(self, block: slice, spacing: int, tags: Any) -> Heaps:
        """Empty heaps, with the levels of a search of rows from all over the corpus."""
        sample = replace(
            self,
            corpus=self.corpus[::spacing],
            mask=self.mask[:, ::spacing],
            advance=lambda _: None,
            spacing=spacing,
        )
        tags[...] = heap.EMPTY
        ceilings, least = (self._full(tags.shape[:1], -math.inf, "float32") for _ in range(2))
        heaps = Heaps(self._full(tags.shape, -math.inf, self.dtype), tags, ceilings, least)
        for part in sample._small_blocks(block):
            rows = slice(part.start - block.start, part.stop - block.start)
            keys, _, ceilings[rows] = sample._by_bounds(part)
            least[rows] = self._levels(heaps.of(rows)._replace(keys=keys), 0)
        return heaps

    def _levels(self, heaps: Heaps, first: int) -> Any:
        worst = heaps.keys[..., 0], heaps.tags[..., 0]
        return self._run(bounds.LEVEL, *worst, heaps.ceilings, heaps.least, self._number(first))

    def _by_words(
        self, block: slice, heaps: Heaps, spacing: int, every: Heaps | None
    ) -> tuple[Any, Any]:
        """With `every` row's heaps, the queries are the corpus, and a pair is multiplied once."""
        host, queries, rows = self.host, self.queries[block], len(self.corpus)
        screen = WordScreen(host, queries, self.dtype, self.metric)
        own = self._own_rows(block)
        first = block.start if every else 0
        while first < rows:
            # A tile is held to the levels at its start, so it is little larger than all before it.
            seen = max(first, rows // spacing)
            growth = 1 if len(queries) > 4 * WORD_BITS else 3
            end = block.stop if every and first < block.stop else rows
            most = min(screen.tile_rows, -(-growth * seen // WORD_BITS) * WORD_BITS)
            part = next(_cuts(first, end, most, WORD_BITS))
            tile, mutual = self.corpus[part], every.of(part) if every and end > block.stop else None
            levels = self._levels(heaps, first)
            words = screen.words(tile, levels, mutual and self._levels(mutual, block.start))
            keys, tags, offers = self._run(
                selection.FROM_WORDS, queries, tile, words.T, self._allowed(block, part),
                *heaps[:3], own, self._number(first),
            )  # fmt: skip
            heaps = heaps._replace(keys=keys, tags=tags)
            if mutual:
                self._offer_back(block, tile, words, mutual)
                seen = max(block.start, rows // spacing)
            # A row beats the k-th best of `seen` others with chance k / seen.
            expected = 4 * self.k / seen * len(queries) * len(tile)
            screen.review(int(offers.sum()) - expected, tile)
            self.advance(len(queries) * len(tile) * (2 if mutual else 1))
            first = part.stop
        return heaps.keys, heaps.tags

    def _offer_back(self, block: slice, tile: Any, words: Any, heaps: Heaps) -> None:
        grouped = (in_words(self.host, array, 0) for array in heaps[:3])
        places = self._range(len(words)) * WORD_BITS, self._number(block.start)
        found = self._run(
            selection.BACK_FROM_WORDS, tile, self.queries[block], words, *grouped, *places
        )
        heaps.keys[...], heaps.tags[...] = (x.reshape(-1, self.k)[: len(tile)] for x in found)
