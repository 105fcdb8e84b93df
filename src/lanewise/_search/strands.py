"""The search on a GPU: many workers share a query's bounds, and it has a heap for each strand.

The tops of a tile's classes give a level that k rows reach. Only classes that reach it are scanned.
"""

from __future__ import annotations

import math
from typing import Any

from lanewise._operator import Operator
from lanewise._search import heap, selection
from lanewise._search.sweeps import Search

# The workers wanted for a launch, and the most heaps that one worker joins.
_WORKERS, _FAN_IN = 2**17, 32
_MAX_STRAND_PLACES = 2**19
_MIN_CLASSES, _USUAL_CLASSES, _MAX_CLASSES = 64, 4096, 2**15


class GpuSearch(Search):
    def run(self, out: Any) -> None:
        for block in self._blocks():
            self._rank(*self._by_strands(block), out[..., block, :])

    def _by_strands(self, block: slice) -> tuple[Any, Any]:
        queries, own_rows, k = self.queries[..., block, :], self._own_rows(block), self.k
        shape = tuple(queries.shape[:-1])
        share = _WORKERS // math.prod(shape)
        strands = min(
            share // 8, self.corpus.shape[-2] // k, _MAX_STRAND_PLACES * share // _WORKERS // k
        )
        strands = min(1 << max(strands, 1).bit_length() - 1, _FAN_IN**2)
        heaps, level = self._no_rows((*shape, strands)), self._full(shape, -math.inf, "float32")
        ceilings, each = self._run(heap.CEILING, queries)[..., None], queries[..., None, :]
        dealt = self._range(strands), self._number(strands)
        for first, *arrays in self._tiles(block):
            (tile, found, allowed), own = arrays, own_rows[..., None] - first
            tile, found, allowed = tile[..., None, :, :], found[..., None, :], allowed[..., None, :]
            count = min(max(min(share, _USUAL_CLASSES), _MIN_CLASSES, 3 * k), found.shape[-1])
            classes = self._range(count), self._number(count)
            tops, winners = self._floats(selection.TOP_OF_CLASS, found, *classes, own)
            if k <= count <= _MAX_CLASSES:
                ranks = self._floats(selection.RANK, tops[..., None, :], classes[0])
                leading = each, tile, winners, ranks, self._number(k)
                level = self._floats(
                    selection.RAISED, self._run(selection.LEADING_LEVEL, *leading), level
                )
            heaps = self._run(
                selection.FROM_CLASSES, each, tile, found, allowed, tops[..., None, :], *heaps,
                ceilings, level[..., None], own, self._number(first), *dealt,
            )  # fmt: skip
        while strands > 1:
            joined = min(strands, _FAN_IN)
            strands //= joined
            heaps = self._run(heap.JOINED, *(x.reshape(*shape, strands, joined, k) for x in heaps))
        return heaps[0][..., 0, :], heaps[1][..., 0, :]

    def _floats(self, operator: Operator, *inputs: Any) -> Any:
        return self.host.run(operator, inputs, None, {}, "float32")
