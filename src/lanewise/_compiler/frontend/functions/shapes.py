"""NumPy's functions that give another view of the same cells."""

from __future__ import annotations

from dataclasses import replace

from lanewise._compiler.frontend import arrays, iteration, memory, sizes, views
from lanewise._compiler.frontend.context import Context
from lanewise._compiler.frontend.functions.making import shape_of
from lanewise._compiler.frontend.registry import handles
from lanewise._compiler.frontend.values import (
    INT_ONE,
    INT_ZERO,
    NONE,
    ONE,
    ZERO,
    Item,
    Iterable,
    Number,
    is_none,
    parts_of,
    plain,
    whole,
)
from lanewise._compiler.ir import Const


def _gathered(items: tuple[Item, ...]) -> Item:
    """A method takes a shape as one tuple, or spread out."""
    return items[0] if len(items) == 1 and not isinstance(items[0], Number) else items


@handles("numpy.transpose")
def _transpose(context: Context, a: Item, axes: Item = NONE) -> Item:
    view = arrays.as_array(context, a)
    order = views.axes_of(context, axes, view.rank)
    if len(order) != view.rank:
        context.fail(ValueError, "axes don't match array")
    return views.permuted(view, order[::-1] if is_none(axes) else order)


@handles("ndarray.transpose")
def _transpose_method(context: Context, a: Item, *axes: Item) -> Item:
    return _transpose(context, a, _gathered(axes) if axes else NONE)


@handles("numpy.swapaxes ndarray.swapaxes")
def _swapaxes(context: Context, a: Item, axis1: Item, axis2: Item) -> Item:
    view = arrays.as_array(context, a)
    order = list(range(view.rank))
    first, second = (views.axis_of(context, axis, view.rank) for axis in (axis1, axis2))
    order[first], order[second] = second, first
    return views.permuted(view, order)


@handles("numpy.moveaxis")
def _moveaxis(context: Context, a: Item, source: Item, destination: Item) -> Item:
    view = arrays.as_array(context, a)
    moved, places = (views.axes_of(context, axes, view.rank) for axes in (source, destination))
    if len(moved) != len(places):
        context.fail(ValueError, "source and destination must have as many axes")
    order = [axis for axis in range(view.rank) if axis not in moved]
    for place, axis in sorted(zip(places, moved, strict=True)):
        order.insert(place, axis)
    return views.permuted(view, order)


@handles("numpy.reshape")
def _reshape(context: Context, a: Item, shape: Item) -> Item:
    view, builder, op = arrays.as_array(context, a), context.builder, context.builder.op
    wanted, total = list(shape_of(context, shape, True)), sizes.product(builder, view.shape)
    asked = tuple(wanted)
    opened = [k for k, size in enumerate(wanted) if isinstance(size, Const) and size.value == -1]
    if len(opened) > 1:
        context.fail(ValueError, "can only specify one unknown dimension")
    holds = Const(True, "bool")
    for k in opened:
        known, own = [size for size in wanted if size is not wanted[k]], list(view.shape)
        holds = op("lt", 0, sizes.product(builder, tuple(known)))  # type: ignore[assignment]
        for size in [size for size in known if size in own]:
            known.remove(size)
            own.remove(size)
        divisor = op("max", sizes.product(builder, tuple(known)), 1)
        wanted[k] = op("floordiv", sizes.product(builder, tuple(own)), divisor)
    fits = op("and", holds, sizes.equal(builder, sizes.product(builder, tuple(wanted)), total))
    for size in wanted:
        fits = op("and", fits, op("le", 0, size))
    views.mismatch(context, fits, "cannot reshape an array of shape {} into {}", view.shape, asked)
    return views.reshaped(context, view, tuple(wanted))


@handles("ndarray.reshape")
def _reshape_method(context: Context, a: Item, *shape: Item) -> Item:
    return _reshape(context, a, _gathered(shape))


@handles("numpy.ravel ndarray.ravel")
def _ravel(context: Context, a: Item) -> Item:
    view = arrays.as_array(context, a)
    if views.is_contiguous(view) and not views.has_dense_rows(view):
        view = views.maybe_copied(context, view, "ravel")
    return views.reshaped(context, view, (sizes.product(context.builder, view.shape),))


@handles("ndarray.flatten")
def _flatten(context: Context, a: Item) -> Item:
    return memory.snapshot(context, views.flattened(context, arrays.as_array(context, a)))


@handles("numpy.expand_dims")
def _expand_dims(context: Context, a: Item, axis: Item) -> Item:
    view = arrays.as_array(context, a)
    for place in sorted(views.axes_of(context, axis, view.rank + len(parts_of(axis) or [axis]))):
        view = views.with_axis(view, place)
    return view


@handles("numpy.squeeze ndarray.squeeze")
def _squeeze(context: Context, a: Item, axis: Item = NONE) -> Item:
    view, op = arrays.as_array(context, a), context.builder.op
    dropped = views.axes_of(context, axis, view.rank)
    if is_none(axis):
        dropped = [k for k in dropped if sizes.same(view.shape[k], ONE)]
    for k, size in enumerate(view.shape):
        if k in dropped:
            views.mismatch(context, op("eq", size, 1), "cannot squeeze shape {} there", view.shape)
        elif is_none(axis):
            message = "squeeze needs axis= to drop an axis of {} that is not always 1"
            views.mismatch(context, op("ne", size, 1), message, view.shape)
    return views.permuted(view, [k for k in range(view.rank) if k not in dropped])


@handles("numpy.broadcast_to")
def _broadcast_to(context: Context, array: Item, shape: Item) -> Item:
    view, wanted = arrays.as_array(context, array), shape_of(context, shape)
    if view.rank > len(wanted):
        context.fail(ValueError, "cannot broadcast an array to fewer axes")
    return views.broadcast_to(context, view, wanted)


@handles("numpy.broadcast_shapes")
def _broadcast_shapes(context: Context, *shapes: Item) -> Item:
    given = [(), *(shape_of(context, shape) for shape in shapes)]
    return tuple(map(plain, views.broadcast_shapes(context, given)))


@handles("numpy.diagonal ndarray.diagonal")
def _diagonal(
    context: Context,
    a: Item,
    offset: Item = INT_ZERO,
    axis1: Item = INT_ZERO,
    axis2: Item = INT_ONE,
) -> Item:
    view, op = arrays.as_array(context, a), context.builder.op
    if view.rank < 2:
        context.fail(ValueError, "diag requires an array of at least two dimensions")
    axes, shift = views.axes_of(context, (axis1, axis2), view.rank), context.integer(offset, "k")
    for axis, start in zip(
        axes, (op("max", op("neg", shift), 0), op("max", shift, 0)), strict=True
    ):
        if not sizes.same(start, ZERO):
            size = op("max", op("sub", view.shape[axis], start), 0)
            view = views.strided(context, view, axis, start, size)
    return views.diagonal(context, view, *axes)


@handles("numpy.lib.stride_tricks.sliding_window_view")
def _sliding_window_view(context: Context, x: Item, window_shape: Item, axis: Item = NONE) -> Item:
    view, lengths, op = (
        arrays.as_array(context, x),
        shape_of(context, window_shape),
        context.builder.op,
    )
    given = tuple(map(whole, range(view.rank))) if is_none(axis) else parts_of(axis) or (axis,)
    axes = [views.axis_of(context, own, view.rank) for own in given]
    if len(axes) != len(lengths):
        context.fail(ValueError, "window_shape must have a length for each axis")
    for own, length in zip(axes, lengths, strict=True):
        message = "window shape cannot be larger than input array shape"
        context.require(op("le", length, view.shape[own]), ValueError, message)
        count = op("max", op("add", op("sub", view.shape[own], length), 1), 0)
        view = views.strided(context, view, own, ZERO, count)
        view = replace(view, shape=(*view.shape, length), steps=(*view.steps, view.steps[own]))
    return view


@handles("numpy.ndindex")
def _ndindex(context: Context, *shape: Item) -> Item:
    return Iterable(shape_of(context, _gathered(shape)), lambda i: tuple(map(plain, i)))


@handles("numpy.ndenumerate")
def _ndenumerate(context: Context, arr: Item) -> Item:
    cells = iteration.flat(context, arrays.as_array(context, arr))
    return Iterable(cells.shape, lambda i: (tuple(map(plain, i)), cells.at(i)))
