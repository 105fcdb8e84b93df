"""The cells that a mask selects, kept with the mask so that a reduction can go through it directly.

The selected positions are always listed, and `x[mask]` reads `x` through that list. A reduction
instead loops over the mask, and says which position it stands at. If nothing else then reads the
list, it is dead code.
"""

from __future__ import annotations

from collections.abc import Hashable

from lanewise._compiler import ir
from lanewise._compiler.folding import identity
from lanewise._compiler.frontend import memory, sizes, types
from lanewise._compiler.frontend.context import Context
from lanewise._compiler.frontend.library import selection
from lanewise._compiler.frontend.values import Lazy, Masked, Number, Shape, Static, View
from lanewise._compiler.ir import Value

_MAX_DEPTH = 12


def positions(context: Context, mask: View) -> list[View]:
    """For each axis, the indices of the cells that are not zero.

    A mask that is written twice, as in `p[p > 0] * np.log(p[p > 0])`, is listed once.
    """
    key, last_write = _key_of(context, mask), context.last_write
    found = next((own for own in context.masks.values() if own.key == key), None)
    if found is None:
        mask = memory.snapshot(context, mask, "mask")
        if isinstance(mask.storages[0], Lazy):
            # What it copies is stored if that is worth it. A second copy would gain nothing.
            mask.storages[0].cost = 0
        listed = context.call(Static(selection.listed), mask)
        assert isinstance(listed, View)
        found = Masked(mask, listed, key)
        if not isinstance(listed.shape[1], ir.Const):
            context.masks[listed.shape[1]] = found
        # No array that was there before has changed.
        context.last_write = last_write
    return [_along(context, found, axis) for axis in range(mask.rank)]


def _along(context: Context, masked: Masked, axis: int) -> View:
    def position(i: Shape) -> Number:
        if masked.current is not None and i[0] is masked.current[0]:
            return Number(masked.current[1][axis], types.INT64)
        return memory.read(context, masked.listed, (ir.integer(axis), i[0]))

    return memory.tabulate(context, masked.listed.shape[1:], position, ("position", axis))


def _key_of(context: Context, mask: View) -> Hashable:
    """Equal for two masks only if they hold the same cells, and the first is still in scope."""
    cell = sizes.any_cell(mask.rank)

    def key(value: Value, depth: int) -> Hashable:
        if value in cell:
            return "axis", cell.index(value)
        if depth and isinstance(value, ir.Compute):
            return value.op, value.type, *(key(arg, depth - 1) for arg in value.args)
        if depth and isinstance(value, ir.Load) and value.serial > cell[0].serial:
            when = None if value.array.role == "input" else context.last_write
            return value.array, when, *(key(index, depth - 1) for index in value.indices)
        return "value", identity(value)

    with context.builder.inside(ir.Block()):
        found = key(memory.read(context, mask, cell).value, _MAX_DEPTH)
    return context.builder.block, tuple(map(identity, mask.shape)), found


def selecting(context: Context, view: View) -> Masked | None:
    """The mask that has as many cells set as the first axis is long."""
    return context.masks.get(view.shape[0]) if view.rank else None


def read_selected(context: Context, view: View, indices: Shape, cell: Shape) -> Number:
    """A cell of `view`, in loops over the mask, whose set cell number `indices[0]` is `cell`."""
    masked, loops = context.masks[view.shape[0]], context.loops
    outer, masked.current = masked.current, (indices[0], cell)
    # These loops read no cell twice, though its index does not show that.
    context.loops = [loop for loop in loops if loop.counter not in cell]
    try:
        return memory.read(context, view, indices)
    finally:
        masked.current, context.loops = outer, loops
