"""Each query's best rows: streams the corpus past a block of queries at a time."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from lanewise._dtypes import value_type
from lanewise._hosts import apply
from lanewise._hosts.routes import by_function
from lanewise._operator import Call, HostProtocol, Route, Routes, Typing
from lanewise._operator.abstract import AbstractCall
from lanewise._ops.builtin import builtin, pays
from lanewise._search import heap
from lanewise._search.heap import WORD_BITS
from lanewise._search.progress import progress_bar
from lanewise._search.rescoring import SCORING
from lanewise._search.screens import ScoreScreen, WordScreen, queries_at_once, screen_for

# Below this many rows for each place in the answer, scoring survivors outweighs the products saved.
_SYMMETRY_ROWS_PER_PLACE = 1024
_MAX_SYMMETRY_K = 32
# Below this many steps, the plain loop is done before the screens would have been set up.
_MIN_SCREENED_STEPS = 150_000
_STEPS_BESIDES_TERMS = 32


@dataclass
class Search:
    """In a search of `itself`, query i never finds row i. `keys` and `indices` are the heaps."""

    host: HostProtocol
    queries: Any
    corpus: Any
    dtype: str
    itself: bool
    keys: Any
    indices: Any
    advance: Callable[[int], object]

    def run(self, symmetric: bool) -> None:
        """If `symmetric`, the queries are the corpus, and each pair is multiplied only once."""
        count, k = self.keys.shape
        self.keys[...] = heap.EMPTY_KEY
        self.indices[...] = -1
        start, most = 0, queries_at_once(self.corpus.shape[1], k)
        while start < count and k:
            # Rows with empty heaps let everything through, so the first blocks are small.
            size = (
                min(max(start, 2 * k, 32), most)
                if symmetric
                else math.ceil(count / -(-count // most))
            )
            block = slice(start, min(start + size, count))
            self._sweep(block, symmetric)
            self._keep(block, self._run(heap.SORTED, self.keys[block], self.indices[block]))
            start = block.stop

    def _run(self, operator: Any, *inputs: Any, **options: Any) -> Any:
        return self.host.run(operator, inputs, None, options, self.dtype)

    def _keep(self, rows: slice, heaps: Any) -> None:
        self.keys[rows] = heaps[0].reshape(-1, self.keys.shape[1])
        self.indices[rows] = heaps[1].reshape(-1, self.keys.shape[1])

    def _number(self, value: int) -> Any:
        return self.host.scalar(value, "int64", [self.corpus])

    def _sweep(self, block: slice, symmetric: bool) -> None:
        queries, k = self.queries[block], self.keys.shape[1]
        screen = screen_for(self.host, queries, self.dtype)
        if symmetric and not isinstance(screen, WordScreen):
            screen = WordScreen(self.host, queries, self.dtype)
        # Each query's own row, or a negative one. It is counted on the device, to need no copy.
        before = block.start - 1 if self.itself else -1 - len(queries)
        own = self.host.xp.ones_like(self.indices[block, 0]).cumsum(0) + before
        first = block.start if symmetric else 0
        while first < len(self.corpus):
            size = screen.tile_rows
            if isinstance(screen, WordScreen):
                # A tile is held to the floors at its start, so it is no larger than all before it.
                size = min(size, max(first, 2 * k, 2 * WORD_BITS))
            end = block.stop if symmetric and first < block.stop else len(self.corpus)
            rows = slice(first, min(first + size, end))
            mutual = symmetric and first >= block.stop
            if isinstance(screen, ScoreScreen):
                self._offer_scores(screen, block, rows, own)
            else:
                self._offer_words(screen, block, rows, own, mutual)
            self.advance(len(queries) * (rows.stop - first) * (1 + mutual))
            first = rows.stop

    def _offer_scores(self, screen: ScoreScreen, block: slice, rows: slice, own: Any) -> None:
        tile, heaps = self.corpus[rows], (self.keys[block], self.indices[block])
        found = screen.ceilings, screen.scores(tile), own, self._number(rows.start)
        self._keep(
            block,
            self._run(heap.FROM_SCORES, screen.queries, tile, *heaps, *found, margin=screen.margin),
        )

    def _offer_words(
        self, screen: WordScreen, block: slice, rows: slice, own: Any, mutual: bool
    ) -> None:
        tile, heaps = self.corpus[rows], [self.keys[block], self.indices[block]]
        units, ceilings = screen.prepare(tile)

        def floors(of: slice, best: Any) -> Any:
            return self.host.run(
                heap.FLOOR, [self.keys[of, 0], best], None, {"margin": screen.margin}
            )

        words = screen.words(
            units, floors(block, screen.ceilings), floors(rows, ceilings) if mutual else None
        )
        *heaps, offers = self._run(
            heap.FROM_WORDS, screen.queries, tile, *heaps, words, own, self._number(rows.start)
        )
        self._keep(block, heaps)
        if mutual:
            self._offer_back(block, rows, words)
        # In random order, a row is among the best k of those before it with chance k / their count.
        seen = max(block.start if mutual else rows.start, 1)
        expected = 4 * self.keys.shape[1] / seen * len(screen.queries) * len(tile)
        screen.review(int(offers.sum()) - expected, tile)

    def _offer_back(self, block: slice, rows: slice, words: Any) -> None:
        whole, rest = divmod(rows.stop - rows.start, WORD_BITS)
        for word, count, size in ((0, whole, WORD_BITS), (whole, 1, rest)):
            if count and size:
                start = rows.start + word * WORD_BITS
                part = slice(start, start + count * size)
                group, keys, indices = (
                    array[part].reshape(count, size, array.shape[1])
                    for array in (self.corpus, self.keys, self.indices)
                )
                answers = words[:, word : word + count].T, self._number(block.start)
                self._keep(
                    part,
                    self._run(
                        heap.FROM_COLUMN, group, self.queries[block], keys, indices, *answers
                    ),
                )


@by_function
def _by_tiles(call: Call, out: Any) -> None:
    host, (queries, corpus), itself = call.host, call.inputs, call.options["itself"]
    # These are freed before the scores are made, and take no more room than float32 scores do.
    keys = host.empty(out.shape, value_type(call.dtype), out)
    k = out.shape[1]
    symmetric = itself and k <= _MAX_SYMMETRY_K and len(corpus) >= _SYMMETRY_ROWS_PER_PLACE * k
    with progress_bar(
        "cosine_topk", call.options["progress"], len(queries) * len(corpus)
    ) as advance:
        search = Search(host, queries, corpus, call.dtype, itself, keys, out, advance)
        search.run(symmetric and not host.on_gpu(corpus))


def _choose(call: Call, abstract: AbstractCall) -> Route | None:
    n, m, d = (abstract.sizes[name] for name in "nmd")
    is_large = n * m * (d + _STEPS_BESIDES_TERMS) >= _MIN_SCREENED_STEPS
    needs_tiles = call.options["progress"] or call.host.on_gpu(call.inputs[0])
    return _by_tiles if not abstract.batch and (needs_tiles or is_large or pays(False)) else None


def nearest(queries: Any, corpus: Any, k: int, itself: bool, progress: bool = False) -> Any:
    """The indices of each query's best rows: `k` of them, or as many as there are."""
    k = max(min(k, corpus.shape[0] - itself), 0)
    flat = queries.reshape(math.prod(queries.shape[:-1]), queries.shape[-1])
    options = {"k": k, "itself": itself, "progress": progress}
    return apply(NEAREST, (flat, corpus), None, options).reshape(*queries.shape[:-1], k)


NEAREST = builtin(
    "cosine_topk",
    "(n,d),(m,d)->(n,k)",
    heap.every_row,
    Typing("fractional", ("int64",)),
    routes=Routes(_choose),
    hints=SCORING,
)
