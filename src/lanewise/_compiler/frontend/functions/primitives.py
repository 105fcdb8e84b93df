"""What the functions of `library.primitives` mean in a kernel."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from lanewise._compiler.frontend import (
    arrays,
    constants,
    iteration,
    masks,
    memory,
    numbers,
    operators,
    types,
    views,
)
from lanewise._compiler.frontend.context import Context
from lanewise._compiler.frontend.functions.making import shape_of
from lanewise._compiler.frontend.library import primitives
from lanewise._compiler.frontend.registry import handles
from lanewise._compiler.frontend.types import Type
from lanewise._compiler.frontend.values import (
    NONE,
    Item,
    Number,
    Shape,
    Static,
    View,
    flag,
    parts_of,
    plain,
    whole,
)
from lanewise._compiler.ir import INT


def _primitive(handler: Callable[..., Any]) -> Callable[..., Any]:
    return handles(f"{primitives.__name__}.{handler.__name__.removeprefix('_')}")(handler)


@_primitive
def _axis_of(context: Context, axis: Item, ndim: Item) -> Item:
    return whole(views.axis_of(context, axis, context.known_integer(ndim, "ndim")))


@_primitive
def _unset(context: Context, shape: Item, dtype: Item) -> Item:
    type_ = dtype.value if isinstance(dtype, Static) else None
    own = type_ if isinstance(type_, Type) else constants.type_of(context, dtype)
    return memory.allocate(context, shape_of(context, shape), own)


@_primitive
def _preview(context: Context, function: Item, array: Item) -> Item:
    outer, context.is_previewing = context.is_previewing, True
    try:
        return context.number_of(context.call(function, array))
    finally:
        context.is_previewing = outer


@_primitive
def _tabulate(context: Context, shape: Item, function: Item) -> Item:
    def cell(indices: Shape) -> Number:
        return context.number_of(context.call(function, *map(plain, indices)))

    return memory.tabulate(context, shape_of(context, shape), cell)


@_primitive
def _reduce_axes(context: Context, function: Item, a: Item, axis: Item, keepdims: Item) -> Item:
    view = arrays.as_array(context, a)
    axes = sorted(views.axes_of(context, axis, view.rank))
    kept = [k for k in range(view.rank) if k not in axes]
    moved = views.permuted(view, kept + axes)

    def cell(indices: Shape) -> Number:
        return context.number_of(context.call(function, views.at(context, moved, indices)))

    found = memory.tabulate(context, moved.shape[: len(kept)], cell) if kept else cell(())
    if not context.known_integer(keepdims, "keepdims") or not axes:
        return found
    result = arrays.as_array(context, found)
    for k in axes:
        result = views.with_axis(result, k)
    return result


@_primitive
def _sum_type(context: Context, dtype: Item) -> Item:
    type_ = constants.type_of(context, dtype)
    if type_.ir == INT and type_.kind == "cast" and type_.name.startswith("u"):
        return Static(types.cast_type("uint64"))
    return Static(type_ if type_.part.is_float or type_.is_unsigned else types.INT64)


@_primitive
def _float_type(context: Context, dtype: Item) -> Item:
    type_ = constants.type_of(context, dtype)
    return Static(type_ if type_.part.is_float else context.python_float)


@_primitive
def _axes_of(context: Context, axis: Item, ndim: Item) -> Item:
    return tuple(map(whole, views.axes_of(context, axis, context.known_integer(ndim, "ndim"))))


@_primitive
def _each(context: Context, function: Item, *operands: Item) -> Item:
    return arrays.elementwise(context, lambda *cells: context.call(function, *cells), *operands)


@_primitive
def _pick(context: Context, condition: Item, a: Item, b: Item) -> Item:
    test = operators.truth(context, condition)
    return numbers.select(context, test, context.number_of(a), context.number_of(b))


@_primitive
def _load(context: Context, a: View, *indices: Item) -> Item:
    assert len(indices) == a.rank
    return memory.read(context, a, [context.integer(index, "an index") for index in indices])


@_primitive
def _store(context: Context, a: View, indices: Item, value: Item) -> Item:
    parts = indices if isinstance(indices, tuple) else (indices,)
    assert len(parts) == a.rank
    cell = [context.integer(index, "an index") for index in parts]
    memory.write(context, a, cell, context.number_of(value))
    return NONE


@_primitive
def _window(context: Context, a: View, axis: Item, start: Item, size: Item) -> Item:
    first, count = context.integer(start, "an index"), context.integer(size, "a size")
    return views.strided(context, a, views.axis_of(context, axis, a.rank), first, count)


@_primitive
def _is_known(context: Context, x: Item) -> Item:
    return flag(constants.python_of(x) is not constants.UNKNOWN)


@_primitive
def _is_fixed(context: Context, sequence: Item) -> Item:
    return flag(parts_of(sequence) is not None and iteration.known_parts(context, sequence))


@_primitive
def _is_float(context: Context, x: Item) -> Item:
    return flag((x if isinstance(x, Number) else arrays.as_array(context, x)).type.is_float)


@_primitive
def _unsupported(context: Context, problem: Item) -> Item:
    known = constants.python_of(problem)
    context.refuse(known if isinstance(known, str) else "this option must be known while compiling")


@handles("numpy.nonzero ndarray.nonzero")
def _nonzero(context: Context, a: Item) -> Item:
    view = arrays.as_array(context, a)
    if not view.rank:
        context.fail(ValueError, "nonzero needs an array with at least one axis")
    return tuple(masks.positions(context, view))


@_primitive
def _mask_of(context: Context, a: View) -> Item:
    found = masks.selecting(context, a)
    return NONE if found is None else found.mask


@_primitive
def _load_selected(
    context: Context, a: View, indices: tuple[Item, ...], cell: tuple[Item, ...]
) -> Item:
    own, place = (tuple(map(context.number, parts)) for parts in (indices, cell))
    return masks.read_selected(context, a, own, place)
