"""Whole arrays: making one from what Python holds, arithmetic on all cells, and assignment."""

from __future__ import annotations

import ast
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

import numpy as np

from lanewise._compiler import ir
from lanewise._compiler.frontend import memory, numbers, sizes, types, views
from lanewise._compiler.frontend.context import Context
from lanewise._compiler.frontend.types import Type
from lanewise._compiler.frontend.values import (
    ZERO,
    Buffer,
    Either,
    FixedList,
    Item,
    Iterable,
    Number,
    Shape,
    StoredList,
    View,
    constant_of,
    describe,
    parts_of,
)
from lanewise._compiler.source import Table
from lanewise._dtypes import value_type

SEQUENCES = (View, tuple, FixedList, StoredList, Iterable)
# A longer tuple that comes out of a list stays in memory.
_MAX_TUPLE = 32


def of_table(context: Context, table: Table) -> View:
    """A constant array. Its floats are weak, as a literal is."""
    if table not in context.tables:
        data = table.array
        type_ = Type("uint64" if data.dtype == "uint64" else value_type(data.dtype.name))
        type_ = context.python_float.complex if type_.is_complex else type_
        context.tables[table] = _table(data, context.python_float if type_.is_float else type_)
    return context.tables[table]


def rows_of(context: Context, own: StoredList, with_holes: bool = False) -> View:
    if own.length is None:
        return own.rows
    length = memory.read(context, own.length).value
    context.capacities[length] = own.rows.shape[0]
    rows = views.strided(context, own.rows, 0, ZERO, context.builder.op("max", length, 0))
    if (filled := own.filled) and not with_holes:

        def check(i: Shape) -> None:
            is_filled = memory.read(context, filled, i).value
            context.require(is_filled, TypeError, "element {0} of this list is still None", *i)

        memory.each_cell(context, rows.shape[:1], check)
    return rows


def as_array(context: Context, item: Item) -> View:
    """As `np.asarray`, but Python floats stay weak."""
    if isinstance(item, Either):
        item = context.each_way(lambda own: as_array(context, own), item)
    if isinstance(item, View):
        return memory.snapshot(context, item, "list") if item.nesting else item
    if isinstance(item, StoredList):
        return memory.snapshot(context, rows_of(context, item), "list")
    if isinstance(item, Iterable):
        return gathered(context, item)
    parts = parts_of(item)
    if parts is not None:
        return stacked(context, parts)
    if not isinstance(item, Number):
        context.refuse(f"expected an array or a number, got {describe(item)}")
    return memory.tabulate(context, (), lambda _: item)


def stacked(context: Context, parts: Sequence[Item]) -> View:
    """The parts of nested lists are written straight into the one array."""
    leaves: list[tuple[Shape, Number | View]] = []

    def visit(item: Item, place: Shape) -> Shape:
        inner = parts_of(item)
        if inner is None:
            leaves.append((place, item if isinstance(item, Number) else as_array(context, item)))
            return getattr(leaves[-1][1], "shape", ())
        shapes = [visit(part, (*place, ir.integer(k))) for k, part in enumerate(inner)]
        for shape in shapes[1:]:
            message = "the parts of an array must have one shape, got {} and {}"
            if len(shape) != len(shapes[0]):
                context.fail(ValueError, "the parts of an array must have as many axes each")
            views.require_shape(context, shape, shapes[0], message)
        return (ir.integer(len(inner)), *(shapes[0] if shapes else ()))

    shape = visit(tuple(parts), ())
    found = [leaf.type for _, leaf in leaves] or [Type(context.floating)]
    array = memory.allocate(context, shape, reduce(types.unified, found), (context.site, "stack"))
    for place, leaf in leaves:
        fill(context, views.at(context, array, place), leaf)
    return array


def gathered(context: Context, elements: Iterable) -> View:
    """An iterator's elements, which are numbers, along one axis."""
    size = (context.builder.op("max", sizes.product(context.builder, elements.shape), 0),)

    def element(i: Shape) -> Number:
        return context.number_of(elements.at(memory.unravel(context, i[0], elements.shape)))

    return memory.tabulate(context, size, element)


def fill(context: Context, target: View, source: Number | View) -> None:
    """From a number, or from an array of the target's shape that is lazy or lies elsewhere."""

    def copy(cell: Shape) -> None:
        number = source if isinstance(source, Number) else memory.read(context, source, cell)
        memory.write(context, target, cell, number)

    memory.overwrite(context, target, copy)


def settled(context: Context, view: View) -> Item:
    """As Python holds it: with no axes a number, and a tuple where it was stored as one."""
    if not view.rank:
        return memory.read(context, view)
    size = view.shape[0]
    if view.nesting[:1] == (tuple,) and size.low == size.high <= _MAX_TUPLE:
        cells = (views.at(context, view, [ir.integer(k)]) for k in range(size.low))
        return tuple(settled(context, cell) for cell in cells)
    return view


def elementwise(context: Context, function: Callable[..., Item], *operands: Item) -> Item:
    """`function` of numbers, over all cells of the operands, which broadcast."""
    if not any(isinstance(operand, SEQUENCES) for operand in operands):
        return function(*operands)
    given: list[Item] = [as_array(context, x) if isinstance(x, SEQUENCES) else x for x in operands]
    given = [settled(context, x) if isinstance(x, View) else x for x in given]
    found = [x for x in given if isinstance(x, View)]
    if not found:
        return function(*given)
    shape = views.broadcast_shapes(context, [view.shape for view in found])
    spread = [views.stretched(context, x, shape) if isinstance(x, View) else x for x in given]

    def whole(part: int | None) -> View:
        def compute(cell: Shape) -> Number:
            cells = (memory.read(context, x, cell) if isinstance(x, View) else x for x in spread)
            result = function(*cells)
            if isinstance(result, tuple):
                counts.append(len(result))
                result = result[part or 0]
            return context.number_of(result)

        array = memory.tabulate(context, shape, compute, ("elementwise", part))
        array.storages[0].is_c_ordered = all(map(views.is_contiguous, found))
        return array

    counts: list[int] = []
    first = whole(None)
    return (first, *map(whole, range(1, counts[0]))) if counts else first


def binary(context: Context, symbol: type[ast.operator], a: Item, b: Item) -> Item:
    of_arrays = any(isinstance(x, SEQUENCES) for x in (a, b))

    def apply(x: Item, y: Item) -> Number:
        return numbers.binary(
            context, symbol, context.number_of(x), context.number_of(y), of_arrays
        )

    return elementwise(context, apply, a, b)


def source_for(context: Context, item: Item, shape: Shape) -> Callable[[Shape], Number]:
    """The cells to assign, as they are now, whatever is written while they are read."""
    if isinstance(item, Number):
        return lambda _: item
    array = as_array(context, item)
    if not array.rank:
        return source_for(context, memory.read(context, array), shape)
    spread = views.broadcast_to(context, memory.snapshot(context, array, "assigned"), shape)
    return lambda cell: memory.read(context, spread, cell)


def assign(context: Context, target: View, item: Item) -> None:
    memory.check_unshared(context, target)
    source = source_for(context, item, target.shape)
    memory.overwrite(context, target, lambda i: memory.write(context, target, i, source(i)))


def update(context: Context, target: View, symbol: type[ast.operator], item: Item) -> None:
    """`target += item` and its like, on a whole array."""
    memory.check_unshared(context, target)
    source = source_for(context, item, target.shape)

    def visit(cell: Shape) -> None:
        change = source(cell)
        if not add_in_place(context, target, cell, symbol, change):
            new = numbers.binary(context, symbol, memory.read(context, target, cell), change, True)
            check_keeps_fraction(context, target, new.type)
            if target.type.kind == "cast":
                new = numbers.cast(context, new, target.type)
            memory.write(context, target, cell, new)

    memory.overwrite(context, target, visit)


def check_keeps_fraction(context: Context, target: View, result: Type) -> None:
    """For `+=` and a ufunc's `out=`, which, unlike an assignment, do not truncate."""
    may_grow = any(getattr(storage, "is_inferred", False) for storage in target.storages)
    if result.is_float and not (target.type.part.is_float or may_grow):
        context.object_to(
            "NumPy does not put a float into an array of integers in place; "
            "make the array from floats, or write a = a + b"
        )


def add_in_place(
    context: Context, target: View, cell: Shape, symbol: type[ast.operator], change: Number
) -> bool:
    """Add to a cell without reading it, which lets threads share it. False if that cannot be."""
    if symbol not in (ast.Add, ast.Sub) or not memory.can_add_in_place(target, change.type):
        return False
    type_ = target.type.computed
    value = context.convert(change, type_)
    value = context.builder.op("neg", value) if symbol is ast.Sub else value
    memory.write(context, target, cell, Number(value, type_), "add")
    return True


def of_constants(context: Context, parts: Sequence[Item]) -> View:
    """A table of numbers that are all known while compiling."""
    known = [context.number_of(part) for part in parts]
    type_ = reduce(types.unified, (number.type for number in known))
    data = np.array(
        [constant_of(Number(context.convert(n, type_), type_)) for n in known], type_.ir
    )
    return _table(data, type_)


def _table(data: np.ndarray[Any, Any], type_: Type) -> View:
    shape = tuple(map(ir.integer, data.shape))
    data, part = np.stack([data.real, data.imag], -1) if type_.is_complex else data, type_.part.ir
    whole = tuple(map(ir.integer, data.shape))
    array = ir.Array("table", "input", part, part, whole, data=data.astype(part, "C"))
    return View.of(Buffer(shape, type_, 0, array=array))
