"""Chooses how lanes and threads add into an output that items share."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

from lanewise._compiler import ir
from lanewise._compiler.cost import evaluate
from lanewise._compiler.folding import identity
from lanewise._compiler.ir import Array, Block, Const, Loop, Program
from lanewise._compiler.passes.induction import Induction
from lanewise._compiler.passes.recompute import steps_to
from lanewise._devices.axes import Axis, merge
from lanewise._devices.cpu.scheduling import traversal
from lanewise._devices.cpu.scheduling.traversal import Traversal

# Past this, a buffer for each lane leaves the nearest cache.
_MAX_BUFFER_CELLS = 8192
# So few cells are tried one by one, with no scatter.
_FEW_CELLS = 16
_MAX_OWN_CELLS = 32768
_WANTED_SLICES, _ENOUGH_SLICES = 32, 8
# Each copy is cleared and added up. A second one, which lets two threads work, may cost more.
_STEPS_PER_COPIED_BYTE, _STEPS_PER_BYTE_FOR_TWO = 8, 0.5
_MAX_PRIVATE_BYTES = 32 * 2**20
_FULL_ROW = 16
_MIN_EXCLUSIVE_BYTES = 2**19


def has_lane_buffers(
    program: Program,
    array: Array,
    cells: int,
    lanes: int,
    is_shared: bool,
    varying: Collection[Any],
) -> bool:
    """Whether each lane adds up by itself first. `is_shared` says that all lanes meet one array."""
    if not is_shared:
        return cells <= _MAX_OWN_CELLS
    stores = (n for n in ir.walk(*program.body.statements) if isinstance(n, ir.Store))
    if any(index in varying for n in stores if n.array is array for index in n.indices):
        return cells <= _FEW_CELLS and array.fixed_size() is not None
    return cells * lanes <= _MAX_BUFFER_CELLS


def for_sums(
    axes: Sequence[Axis], steps: int, sums: Mapping[int, int], exclusive: Collection[int] = ()
) -> Traversal:
    """`sums` gives the bytes of each array that items add into together.

    Slices need a copy each of the sums in which they can meet, but for the `exclusive` ones. Those
    change only the number of slices.
    """
    axes = merge(axes)
    items = math.prod(axis.length for axis in axes)
    work, offsets = items * steps, (0,) * len(axes[0].strides)
    wanted = min(max(work // (4 * traversal.MIN_SLICE_STEPS), 1), _WANTED_SLICES)

    def cut_along(place: int, numbers: Collection[int]) -> Traversal:
        cut, others = axes[place], [*axes[:place], *axes[place + 1 :]]
        if others and 2 * others[-1].length < min(cut.length, 2 * _FULL_ROW):
            # Lanes need this axis, so slices end within its rows.
            order, unit = [*others, cut], 1
        else:
            order, unit = [cut, *others], items // cut.length
        found = Traversal(order, offsets, 1, unit)
        private = sum(sums[number] for number in numbers if found.may_meet_in(number))
        return found._replace(slices=min(wanted, items // unit, _copies(private, work)))

    def merit(place: int) -> int:
        return min(cut_along(place, sums).slices, _ENOUGH_SLICES)

    return cut_along(max(range(len(axes)), key=merit), sums.keys() - exclusive)


def _copies(size: int, work: int) -> int:
    if not size:
        return _WANTED_SLICES
    most = min(work // (_STEPS_PER_COPIED_BYTE * size), _MAX_PRIVATE_BYTES // size)
    # A power of two divides evenly between the usual numbers of threads.
    return max(1 << most.bit_length() >> 1, 2 if work >= _STEPS_PER_BYTE_FOR_TWO * size else 1)


def seems_exclusive(program: Program, array: Array, size: int) -> bool:
    """Whether it is large, and each cell may well get one term at most, as from ragged groups.

    So every store walks along a stretch that the data picks, and no two take the same column.
    """
    if size < _MIN_EXCLUSIVE_BYTES or not ir.is_float(array.type):
        return False
    sizes = dict.fromkeys(program.sizes.values(), 1)

    def walks(store: ir.Store, loop: Loop) -> bool:
        induction = Induction(loop)
        moving = [index for index in store.indices if induction.rate(index) != 0]
        counters = [loop.index, *(n.index for n in induction.nodes if isinstance(n, Loop))]
        steps = steps_to(moving, induction, counters)
        gathers = (n for n in steps or () if isinstance(n, ir.Load) and induction.rate(n) != 0)
        return bool(moving) and steps is not None and not any(gathers)

    def is_ragged(loop: Loop) -> bool:
        return evaluate(loop.index.count, sizes) is None

    found = list(_stores(program.body, array, ()))
    columns = {
        tuple(identity(index) if isinstance(index, Const) else None for index in store.indices)
        for store, _ in found
    }
    return len(columns) == len(found) > 0 and all(
        any(map(is_ragged, nest)) and all(walks(store, loop) for loop in nest)
        for store, nest in found
    )


def _stores(
    block: Block, array: Array, nest: tuple[Loop, ...]
) -> Iterator[tuple[ir.Store, tuple[Loop, ...]]]:
    for node in block.statements:
        if isinstance(node, ir.Store) and node.array is array:
            yield node, nest
        for inner in ir.blocks_of(node):
            yield from _stores(inner, array, (*nest, node) if isinstance(node, Loop) else nest)
