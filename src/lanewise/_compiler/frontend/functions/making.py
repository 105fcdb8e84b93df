"""New arrays, and the types of their cells."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np

from lanewise._compiler.frontend import (
    arrays,
    constants,
    iteration,
    memory,
    numbers,
    types,
    views,
)
from lanewise._compiler.frontend.context import Context
from lanewise._compiler.frontend.registry import handles
from lanewise._compiler.frontend.types import Type
from lanewise._compiler.frontend.values import (
    FALSE,
    NONE,
    TRUE,
    Item,
    Number,
    Shape,
    Static,
    View,
    is_none,
    whole,
)
from lanewise._signature import MAX_CORE_AXES, MAX_SIZE


def shape_of(context: Context, item: Item, may_be_open: bool = False) -> Shape:
    """With `may_be_open`, a size may be -1."""
    is_one = isinstance(item, Number) or (isinstance(item, View) and not item.rank)
    parts = [item] if is_one else iteration.known_parts(context, item)
    if parts is None or len(parts) > MAX_CORE_AXES:
        context.refuse(f"an array has at most {MAX_CORE_AXES} axes, known while compiling")
    shape, op = tuple(context.integer(part, "a size") for part in parts), context.builder.op
    for size in shape if not may_be_open else ():
        context.require(op("le", 0, size), ValueError, "the size {0} is negative", size)
        context.require(op("le", size, MAX_SIZE), MemoryError, "an axis of {0} is too large", size)
    return shape


def _check_order(context: Context, order: Item) -> None:
    if constants.python_of(order) not in (None, *"CKAcka"):
        context.refuse("only C order is supported; leave order out, or transpose")


@handles("numpy.full")
def _full(
    context: Context, shape: Item, fill_value: Item, dtype: Item = NONE, order: Item = NONE
) -> Item:
    _check_order(context, order)
    type_, limit = constants.type_of(context, dtype), None
    if is_none(dtype) and isinstance(fill_value, Number | View) and fill_value.type.is_complex:
        type_ = type_.complex
    if type_.kind == "cast" and not isinstance(getattr(dtype, "value", None), Type):
        type_, limit = types.UINT64 if type_.is_unsigned else types.INT64, type_.name
    array = memory.allocate(context, shape_of(context, shape), type_, limit=limit)
    if isinstance(fill_value, Number):
        arrays.fill(context, array, fill_value)
    else:
        arrays.assign(context, array, fill_value)
    return array


def _filled(
    value: int, context: Context, shape: Item, dtype: Item = NONE, order: Item = NONE
) -> Item:
    return _full(context, shape, whole(value), dtype, order)


handles("numpy.zeros numpy.empty")(partial(_filled, 0))
handles("numpy.ones")(partial(_filled, 1))


@handles("numpy.astype ndarray.astype")
def _astype(context: Context, x: Item, dtype: Item, *, copy: Item = TRUE) -> Item:
    type_ = constants.type_of(context, dtype)
    if isinstance(x, Number):
        return x if x.type.computed == type_ else numbers.cast(context, x, type_)
    view = arrays.as_array(context, x)
    if view.type.computed == type_:
        return memory.snapshot(context, view) if context.known_integer(copy, "copy") else view
    return memory.tabulate(
        context, view.shape, lambda i: numbers.cast(context, memory.read(context, view, i), type_)
    )


@handles("numpy.asarray numpy.asanyarray")
def _asarray(
    context: Context, a: Item, dtype: Item = NONE, order: Item = NONE, *, copy: Item = NONE
) -> Item:
    _check_order(context, order)
    view = arrays.as_array(context, a)
    if is_none(dtype) and view.type.part == types.PYTHON_FLOAT and not isinstance(a, View | Number):
        dtype = Static(complex if view.type.is_complex else float)
    is_copy = copy if isinstance(a, View) and not is_none(copy) else FALSE
    return _astype(context, view, Static(view.type) if is_none(dtype) else dtype, copy=is_copy)


@handles("numpy.ascontiguousarray")
def _ascontiguousarray(context: Context, a: Item, dtype: Item = NONE) -> Item:
    view = arrays.as_array(context, _array(context, a, dtype, copy=FALSE, ndmin=whole(1)))
    if not views.has_dense_rows(view):
        return memory.snapshot(context, view)
    return view if views.is_contiguous(view) else views.maybe_copied(context, view, "copy")


@handles("numpy.array")
def _array(
    context: Context, object: Item, dtype: Item = NONE, *, copy: Item = TRUE, order: Item = NONE,
    subok: Item = NONE, ndmin: Item = NONE,
) -> Item:  # fmt: skip
    view = arrays.as_array(context, _asarray(context, object, dtype, order, copy=copy))
    for _ in range(0 if is_none(ndmin) else context.known_integer(ndmin, "ndmin") - view.rank):
        view = views.with_axis(view, 0)
    return view


@handles("numpy.copy")
def _copy(context: Context, a: Item, order: Item = NONE) -> Item:
    return _array(context, a, order=order)


@handles("ndarray.copy")
def _copy_method(context: Context, a: Item, order: Item = NONE) -> Item:
    return a if isinstance(a, Number) else _copy(context, a, order)


@handles("numpy.result_type numpy.promote_types")
def _result_type(context: Context, first: Item, *rest: Item) -> Item:
    def type_of(item: Item) -> Type:
        if isinstance(item, Static):
            return constants.type_of(context, item)
        return (item if isinstance(item, Number) else arrays.as_array(context, item)).type

    found = type_of(first).computed
    for item in rest:
        found = types.promoted(found, type_of(item))
    return Static(found.stored)


def _on_dtypes(function: Any, context: Context, *args: Item) -> Item:
    known = constants.python_of(args)
    if known is constants.UNKNOWN:
        known = [constants.python_of(_result_type(context, arg)) for arg in args]
    try:
        return constants.item_of(context, function(*known))
    except (TypeError, ValueError) as error:
        context.refuse(str(error), type(error))


for _name in ("finfo", "iinfo", "dtype", "issubdtype"):
    handles(f"numpy.{_name}")(partial(_on_dtypes, getattr(np, _name)))
