"""Other ways to see an array's cells: parts, transposes, reshapes and broadcasts."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from lanewise._compiler import ir, ranges
from lanewise._compiler.failure import MAX_PAYLOAD, Failure, Template
from lanewise._compiler.frontend import memory, sizes
from lanewise._compiler.frontend.context import Context
from lanewise._compiler.frontend.values import (
    ONE,
    ZERO,
    Component,
    Flattened,
    Item,
    Shape,
    Slice,
    View,
    is_none,
    parts_of,
)
from lanewise._compiler.ir import INT, Const, Value


def axis_of(context: Context, item: Item, rank: int) -> int:
    axis = context.known_integer(item, "an axis")
    if not -rank <= axis < rank:
        message = f"axis {axis} is out of bounds for array of dimension {rank}"
        context.fail(np.exceptions.AxisError, message)
    return axis % rank


def axes_of(context: Context, item: Item, rank: int) -> list[int]:
    """None stands for all of them."""
    if is_none(item):
        return list(range(rank))
    parts = parts_of(item)
    axes = [axis_of(context, part, rank) for part in ((item,) if parts is None else parts)]
    if len(set(axes)) < len(axes):
        context.fail(ValueError, "an axis is given twice")
    return axes


def slots(view: View) -> Shape:
    """All the integers that place it in its storage."""
    return (*view.shape, *view.starts, *(step for steps in view.steps for step in steps))


def permuted(view: View, order: Sequence[int]) -> View:
    """An axis that `order` leaves out stays at its first cell."""
    shape, steps = (tuple(own[axis] for axis in order) for own in (view.shape, view.steps))
    return replace(view, shape=shape, steps=steps)  # type: ignore[arg-type]


def with_axis(view: View, axis: int, size: Value = ONE) -> View:
    shape = (*view.shape[:axis], size, *view.shape[axis:])
    steps = (*view.steps[:axis], (ZERO,) * len(view.starts), *view.steps[axis:])
    return replace(view, shape=shape, steps=steps)


def at(context: Context, view: View, indices: Sequence[Value], axis: int = 0) -> View:
    """Fix the axes from `axis` on at `indices`, which are in range."""
    starts = memory.locate(context, replace(view, steps=view.steps[axis:]), indices)
    kept = [*range(axis), *range(axis + len(indices), view.rank)]
    return permuted(replace(view, starts=starts, nesting=view.nesting[len(indices) :]), kept)


def checked(context: Context, index: Value, size: Value, axis: int) -> Value:
    text = f"index {{0}} is out of bounds for axis {axis} with size {{1}}"
    return context.builder.bound(
        index, size, Failure(IndexError, (Template(text),), context.location)
    )


def strided(
    context: Context, view: View, axis: int, start: Value, size: Value, step: Value = ONE
) -> View:
    """`size` cells along an axis, which all lie in range."""
    steps = tuple(
        own if own is ZERO or step is ONE else context.builder.op("mul", own, step)
        for own in view.steps[axis]
    )
    return replace(
        view,
        starts=view.starts if memory.is_zero(start) else at(context, view, [start], axis).starts,
        shape=(*view.shape[:axis], size, *view.shape[axis + 1 :]),
        steps=(*view.steps[:axis], steps, *view.steps[axis + 1 :]),
    )


def sliced(context: Context, view: View, axis: int, part: Slice) -> View:
    builder, op, size = context.builder, context.builder.op, view.shape[axis]
    mark = sizes.mark()
    step = ONE if is_none(part.step) else context.integer(part.step, "a slice's step")
    context.require(op("ne", step, 0), ValueError, "slice step cannot be zero")
    start, stop = (
        None if is_none(end) else context.integer(end, "a slice's bound")
        for end in (part.start, part.stop)
    )

    def least(a: Value, b: Value) -> Value:
        return a if builder.proves(ranges.difference(b, a)) else op("min", a, b)

    def most(a: Value, b: Value) -> Value:
        return a if builder.proves(ranges.difference(a, b)) else op("max", a, b)

    def placed(end: Value, low: Value | None, high: Value | None) -> Value:
        """Counted from the front. A limit is left out where an empty result needs none."""
        front = end if high is None else least(end, high)
        if builder.proves(ranges.form(end)):
            return front
        back = op("add", size, end)
        return builder.select(op("lt", end, 0), back if low is None else most(back, low), front)

    def rising() -> tuple[Value, Value]:
        first = ZERO if start is None else placed(start, ZERO, None)
        return first, _gap(context, size if stop is None else placed(stop, ZERO, size), first)

    def falling() -> tuple[Value, Value]:
        top, bottom = op("add", size, -1), ir.integer(-1)
        first = top if start is None else placed(start, bottom, top)
        return first, _gap(context, first, bottom if stop is None else placed(stop, bottom, None))

    is_rising = op("lt", 0, step)
    if isinstance(is_rising, Const):
        first, span = rising() if is_rising.value else falling()
    else:
        first, span = (builder.select(is_rising, *p) for p in zip(rising(), falling(), strict=True))
    stride = op("max", op("abs", op("max", step, -ir.INT_MAX)), 1)
    count = span if memory.is_zero(first) and stop is None else most(span, ZERO)
    if not sizes.same(stride, ONE):
        count = op("max", op("add", op("floordiv", op("sub", count, 1), stride), 1), 0)
    if isinstance(count, ir.Compute) and count.serial > mark:
        context.capacities[count] = size
    return strided(context, view, axis, first, count, ONE if sizes.same(step, ONE) else step)


def _gap(context: Context, high: Value, low: Value) -> Value:
    """`high - low` in one spelling, so that `x[1:]` and `x[:-1]` have one and the same size."""
    op, form = context.builder.op, ranges.difference(high, low)
    offset = form.pop(None, 0)
    if list(form.values()) == [1] and abs(offset) <= ir.INT_MAX:
        (term,) = form
        assert term is not None
        return op("add", term, offset)
    return op("sub", high, low)


def diagonal(context: Context, view: View, first: int, second: int) -> View:
    """The new axis comes last."""
    op = context.builder.op
    pairs = zip(view.steps[first], view.steps[second], strict=True)
    steps = tuple(b if a is ZERO else a if b is ZERO else op("add", a, b) for a, b in pairs)
    a, b = view.shape[first], view.shape[second]
    rest = permuted(view, [axis for axis in range(view.rank) if axis not in (first, second)])
    size = a if sizes.same(a, b) else op("min", a, b)
    return replace(rest, shape=(*rest.shape, size), steps=(*rest.steps, steps))


def mismatch(
    context: Context, holds: Value, message: str, *shapes: Shape, kind: type[Exception] = ValueError
) -> None:
    """A check whose `message` has a `{}` for each shape."""
    payload: list[Value] = []

    def field(size: Value) -> str:
        if isinstance(size, Const) or len(payload) == MAX_PAYLOAD:
            return str(getattr(size, "value", "..."))
        payload.append(size)
        return f"{{{len(payload) - 1}}}"

    if not (isinstance(holds, Const) and holds.value):
        texts = [f"({', '.join(map(field, shape))}{',' * (len(shape) == 1)})" for shape in shapes]
        context.require(holds, kind, message.format(*texts), *payload)


def require_shape(
    context: Context, found: Shape, wanted: Shape, message: str, kind: type[Exception] = ValueError
) -> None:
    holds: Value = Const(len(found) == len(wanted), ir.BOOL)
    for a, b in zip(found, wanted, strict=False):
        holds = context.builder.op("and", holds, sizes.equal(context.builder, a, b))
    mismatch(context, holds, message, found, wanted, kind=kind)


def broadcast_shapes(context: Context, shapes: Sequence[Shape]) -> Shape:
    builder, op, result = context.builder, context.builder.op, shapes[0]
    for shape in shapes[1:]:
        rank, holds = max(len(result), len(shape)), ir.TRUE
        merged = []
        for a, b in zip(*((ONE,) * (rank - len(s)) + s for s in (result, shape)), strict=True):
            if isinstance(b, Const) and b.value != 1:
                a, b = b, a
            fits = op("or", sizes.equal(builder, a, b), op("or", op("eq", a, 1), op("eq", b, 1)))
            holds = op("and", holds, fits)  # type: ignore[assignment]
            is_settled = sizes.same(b, ONE) or sizes.same(a, b)
            merged.append(a if is_settled else builder.select(op("eq", a, 1), b, a))
        message = "operands could not be broadcast together with shapes {} {}"
        mismatch(context, holds, message, result, shape)
        result = tuple(merged)
    return result


def stretched(context: Context, view: View, shape: Shape) -> View:
    """Broadcast to a shape that it is known to fit."""
    builder = context.builder
    for axis in range(len(shape) - view.rank):
        view = with_axis(view, axis, shape[axis])
    for axis, (own, size) in enumerate(zip(view.shape, shape, strict=True)):
        if not sizes.same(own, size):
            moves = builder.convert(builder.op("ne", own, 1), INT)
            view = strided(context, view, axis, ZERO, size, moves)
    return view


def broadcast_to(context: Context, view: View, shape: Shape) -> View:
    """As the right side of an assignment, which may have spare axes of length 1 in front."""
    op, spare, holds = context.builder.op, max(view.rank - len(shape), 0), ir.TRUE
    for own, size in zip(view.shape[::-1], (*shape[::-1], *[ONE] * spare), strict=False):
        fits = op("or", sizes.equal(context.builder, own, size), op("eq", own, 1))
        holds = op("and", holds, fits)  # type: ignore[assignment]
    mismatch(context, holds, "could not broadcast an array of shape {} into {}", view.shape, shape)
    return stretched(context, permuted(view, range(spare, view.rank)), shape)


def is_contiguous(view: View) -> bool:
    """Whether it is certain to be evenly spaced in C order, which NumPy reshapes with no copy."""
    storage = view.storages[0]
    real = [axis for axis, size in enumerate(view.shape) if not sizes.same(size, ONE)]
    skipped = len(storage.shape) - len(real)
    return len(real) < 2 or (
        len(view.storages) == 1
        and storage.is_c_ordered
        and skipped >= 0
        and all(
            sizes.same(step, ONE if inner == own else ZERO)
            for own, axis in enumerate(real, skipped)
            for inner, step in enumerate(view.steps[axis])
        )
        and all(map(sizes.same, [view.shape[k] for k in real[1:]], storage.shape[skipped + 1 :]))
    )


def has_dense_rows(view: View) -> bool:
    """Whether it is certain to have no gaps along the last axis that is longer than 1."""
    storage = view.storages[0]
    real = [axis for axis, size in enumerate(view.shape) if not sizes.same(size, ONE)]
    if not real:
        return True
    inner = max((k for k, size in enumerate(storage.shape) if not sizes.same(size, ONE)), default=0)
    steps = enumerate(view.steps[real[-1]])
    has_no_gaps = all(sizes.same(step, ONE if k == inner else ZERO) for k, step in steps)
    return has_no_gaps and not isinstance(storage, Component)


def maybe_copied(context: Context, view: View, label: str) -> View:
    """A copy, where NumPy makes one or not by the layout. A write that would tell is refused."""
    copy = memory.snapshot(context, view, label)
    memory.may_share(context, copy, memory.roots_of(view))
    return copy


def flattened(context: Context, view: View) -> View:
    """The same cells along one axis."""
    if view.rank < 2:
        return view if view.rank else with_axis(view, 0)
    size = sizes.product(context.builder, view.shape)
    return View.of(Flattened((size,), view.type, context.tick(), base=view))


def reshaped(context: Context, view: View, shape: Shape) -> View:
    """`shape` has as many cells."""
    real = [axis for axis, size in enumerate(view.shape) if not sizes.same(size, ONE)]
    wanted = [size for size in shape if not sizes.same(size, ONE)]
    line = permuted(view, real)
    if len(real) == len(wanted) and all(map(sizes.same, line.shape, wanted)):
        for axis, size in enumerate(shape):
            line = with_axis(line, axis) if sizes.same(size, ONE) else line
        return line
    if not is_contiguous(view):
        line = maybe_copied(context, line, "reshape")
    line = flattened(context, line)
    strides = (sizes.product(context.builder, shape[k + 1 :]) for k in range(len(shape)))
    steps = tuple(strided(context, line, 0, ZERO, ONE, stride).steps[0] for stride in strides)
    return replace(line, shape=shape, steps=steps)
