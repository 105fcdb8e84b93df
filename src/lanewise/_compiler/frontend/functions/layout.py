"""How an array lies in memory. To a kernel, a whole array is always in C order."""

from __future__ import annotations

from lanewise._compiler.frontend import arrays, constants, iteration, memory, sizes, views
from lanewise._compiler.frontend.context import Context
from lanewise._compiler.frontend.functions.making import shape_of
from lanewise._compiler.frontend.registry import handles
from lanewise._compiler.frontend.values import (
    NONE,
    ZERO,
    Item,
    Number,
    Shape,
    Storage,
    View,
    is_none,
    plain,
)
from lanewise._compiler.ir import Value


def _dense(context: Context, x: Item) -> tuple[View, int]:
    """The array, and the bytes in one of its cells."""
    view = arrays.as_array(context, x)
    steps = [step for own in view.steps for step in own]
    if not views.is_contiguous(view) or not all(0 <= s.low <= s.high <= 1 for s in steps):
        context.refuse("strides are known only for an array in C order; use a .copy() of it")
    if view.rank == 1 and view.steps[0][-1] is ZERO:
        context.refuse("strides are not known for a column; use a .copy() of it")
    return view, constants.dtype_of(view.type).itemsize


@handles("ndarray.<strides>")
def _strides(context: Context, x: Item) -> Item:
    (view, size), builder = _dense(context, x), context.builder
    spans = (sizes.product(builder, view.shape[axis + 1 :]) for axis in range(view.rank))
    return tuple(plain(builder.op("mul", span, size)) for span in spans)


@handles("numpy.lib.stride_tricks.as_strided")
def _as_strided(
    context: Context, x: Item, shape: Item = NONE, strides: Item = NONE, subok: Item = NONE,
    writeable: Item = NONE,
) -> Item:  # fmt: skip
    (view, size), op = _dense(context, x), context.builder.op
    wanted = view.shape if is_none(shape) else shape_of(context, shape)
    given = _strides(context, x) if is_none(strides) else strides
    steps = [
        context.integer(s, "a stride") for s in iteration.unpacked(context, given, len(wanted))
    ]
    for step in steps:
        is_whole = op("and", op("le", 0, step), op("eq", op("mod", step, size), 0))
        context.require(is_whole, ValueError, "a stride of {0} is not so many cells forward", step)
    line, steps = views.flattened(context, view), [op("floordiv", step, size) for step in steps]

    def cell(indices: Shape) -> Number:
        place: Value = ZERO
        for index, step in zip(indices, steps, strict=True):
            place = op("add", place, op("mul", index, step))
        message = "as_strided reaches past the end of its array"
        context.require(op("lt", place, line.shape[0]), ValueError, message)
        return memory.read(context, line, [place])

    found = memory.tabulate(context, wanted, cell)
    memory.may_share(context, found, memory.roots_of(view))
    # Its cells may overlap each other, so it is never written.
    token = Storage((), view.type, 0)
    context.pinned.append(("its own other cells", View.of(token)))
    memory.may_share(context, found, frozenset([token]))
    return found


handles("ndarray.setflags")(lambda context, x, write=NONE: NONE)
