"""Finds the rows that a thread walks along, which its warp can fetch through shared memory.

The threads of a warp have an item each, so their cells lie a whole row apart. A tile holds the next
few cells of all 32 rows, and the warp moves it one row at a time, which coalesces.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

from lanewise._compiler import ir, ranges
from lanewise._compiler.cost import evaluate
from lanewise._compiler.folding import identity
from lanewise._compiler.ir import Array, Const, Loop, Program, Value
from lanewise._compiler.passes.induction import Induction
from lanewise._devices.axes import axes_of, merge
from lanewise._devices.cuda.checks import has_checks
from lanewise._devices.cuda.hoisting import can_hoist
from lanewise._devices.cuda.memory import dense_byte_strides
from lanewise._devices.cuda.warp import BLOCK_THREADS, WARP
from lanewise._devices.cuda.workspace import SizeBounds
from lanewise._devices.job import Job, Layout
from lanewise._dtypes import ITEMSIZE

_WIDTHS = 32, 16, 8
_MIN_PASSES = 4
# A block may declare 48 KiB.
_MAX_SHARED_BYTES = 40 * 2**10
_MAX_INDEX = 2**52


class Tile(NamedTuple):
    """A loop moves along the axis after the `leading` indices, by `step` (1 or -1) in each pass.

    A pass touches the positions from `lowest` to `lowest + spread`, each of which has `depth`
    cells. `item_step` is the cells from one item to the next.
    """

    array: Array
    dtype: str
    leading: tuple[Value, ...]
    lowest: Value
    step: int
    spread: int
    depth: int
    item_step: int
    is_loaded: bool
    is_stored: bool

    def passes(self, width: int) -> int:
        return width // self.depth - self.spread


class Tiling(NamedTuple):
    """A tile has `width` cells for each thread."""

    width: int
    loops: Mapping[Loop, Sequence[Tile]]

    def buffers(self) -> Counter[str]:
        """How many tiles of each type there are at once."""
        most: Counter[str] = Counter()
        for tiles in self.loops.values():
            most |= Counter(tile.dtype for tile in tiles)
        return most


def tiling_of(job: Job, program: Program, atomic: Collection[Array]) -> Tiling | None:
    """For a program that gets a thread for each item, and arrays that are aligned."""
    statements, known = program.body.statements, program.known(job.sizes)
    # A thread that ended early would leave the others waiting for it.
    if job.items < WARP or has_checks(*statements) or SizeBounds(statements, known).may_grow():
        return None
    pairs = zip(program.arrays, job.layouts, strict=True)
    finder = _Finder(job, {array: layout for array, layout in pairs if array not in atomic})
    for width in _WIDTHS:
        tiling = Tiling(width, dict(finder.loops(statements, known, width)))
        row_bytes = sum(ITEMSIZE[dtype] * count for dtype, count in tiling.buffers().items())
        if BLOCK_THREADS * (width + 1) * row_bytes <= _MAX_SHARED_BYTES:
            return tiling if tiling.loops else None
    return None


class _Finder:
    """What `evaluate` can work out from `known` is the same in every thread."""

    def __init__(self, job: Job, layouts: Mapping[Array, Layout]) -> None:
        self.job, self.layouts = job, layouts

    def loops(
        self, statements: Sequence[ir.Statement], known: Mapping[Value, int], width: int
    ) -> Iterator[tuple[Loop, list[Tile]]]:
        """The innermost loops with tiles, among those that all threads run equally often."""
        for node in statements:
            if isinstance(node, ir.If) and evaluate(node.condition, known) is not None:
                yield from self.loops(node.then.statements + node.orelse.statements, known, width)
            if not isinstance(node, Loop) or node.alive is not None:
                continue
            count, inside = evaluate(node.index.count, known), {**known, node.index: 0}
            if count is None:
                continue
            inner = list(self.loops(node.body.statements, inside, width))
            if inner or count < WARP:
                yield from inner
                continue
            induction = Induction(node)
            found = (self.tile(array, node, induction, inside) for array in induction.accesses)
            if tiles := [tile for tile in found if tile and tile.passes(width) >= _MIN_PASSES]:
                yield node, tiles

    def tile(
        self, array: Array, loop: Loop, induction: Induction, known: Mapping[Value, int]
    ) -> Tile | None:
        layout, accesses = self.layouts.get(array), induction.accesses[array]
        first = accesses[0].indices
        axis = next((k for k, index in enumerate(first) if induction.step(index) != 0), None)
        if layout is None or axis is None:
            return None
        step, leading = induction.step(first[axis]), first[:axis]
        depth, item_step = _depth(array, layout, axis), self.item_step(layout)
        if step is None or abs(step) != 1 or not depth or not item_step:
            return None
        gaps = [ranges.difference(access.indices[axis], first[axis]) for access in accesses]
        if any(gap.keys() - {None} for gap in gaps) or any(
            [*map(identity, access.indices[:axis])] != [*map(identity, leading)]
            for access in accesses
        ):
            return None
        offsets = [gap.get(None, 0) for gap in gaps]
        lowest = accesses[offsets.index(min(offsets))].indices[axis]
        if max(-lowest.low, lowest.high) > _MAX_INDEX or not all(
            evaluate(index, known) is not None and can_hoist(index, loop, induction)
            for index in (*leading, lowest)
        ):
            return None
        # Only the position along `axis` is clamped to the array, so an access must prove the rest.
        certain = [access for access in accesses if access in loop.body.statements]
        if leading and not certain:
            return None
        spread, start = max(offsets) - min(offsets), accesses[0]
        is_set = isinstance(start, ir.Store) and start.mode == "set" and start in certain
        is_loaded = not (is_set and depth == 1 and not spread)
        is_stored = array in induction.changed
        return Tile(
            array,
            layout.dtype,
            leading,
            lowest,
            step,
            spread,
            depth,
            item_step,
            is_loaded,
            is_stored,
        )

    def item_step(self, layout: Layout) -> int:
        """0 unless the items are evenly spaced, and so far apart that a tile helps."""
        axes, size = merge(axes_of(self.job.batch, [layout.batch])), ITEMSIZE[layout.dtype]
        step = axes[0].strides[0] // size
        return step if len(axes) == 1 and abs(step) > 4 else 0


def _depth(array: Array, layout: Layout, axis: int) -> int:
    """The cells at one position along `axis`. 0 unless their number is baked and all is dense."""
    after = array.shape[axis + 1 :]
    if not all(isinstance(size, Const) for size in after):
        return 0
    sizes = [size.high for size in after]
    is_dense = layout.core[axis:] == dense_byte_strides([1, *sizes], layout.dtype)
    return math.prod(sizes) if is_dense else 0
