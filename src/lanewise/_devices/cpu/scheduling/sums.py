"""Chooses how lanes add into an output that items share."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from typing import Any

from lanewise._compiler import ir
from lanewise._compiler.cost import evaluate
from lanewise._compiler.folding import identity
from lanewise._compiler.ir import Array, Block, Const, Loop, Program
from lanewise._compiler.passes.induction import Induction
from lanewise._compiler.passes.recompute import steps_to

# Past this, a buffer for each lane leaves the nearest cache.
_MAX_BUFFER_CELLS = 8192
# So few cells are tried one by one, with no scatter.
_FEW_CELLS = 16
_MAX_OWN_CELLS = 32768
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
