"""`array[subscripts]`, by NumPy's rules: a view, or a selection by index arrays and masks."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

from lanewise._compiler.frontend import arrays, masks, memory, views
from lanewise._compiler.frontend.context import Context
from lanewise._compiler.frontend.values import (
    ZERO,
    Item,
    Number,
    Shape,
    Slice,
    Static,
    StoredList,
    View,
    as_sequence,
    is_none,
    plain,
)
from lanewise._compiler.ir import INT, Value, integer


class Selection(NamedTuple):
    """`locate` gives the indices in `view` of each cell that index arrays pick."""

    view: View
    shape: Shape
    locate: Callable[[Shape], Shape]


def load(context: Context, view: View, key: Item) -> Item:
    found = index(context, view, key)
    if isinstance(found, Selection):
        return memory.tabulate(
            context, found.shape, lambda i: memory.read(context, found.view, found.locate(i))
        )
    return found if any(map(_is_ellipsis, _parts(key))) else arrays.settled(context, found)


def store(context: Context, view: View, key: Item, item: Item) -> None:
    key = _spread(context, view, key)
    key = key if isinstance(key, tuple) else _prepared(context, key)
    if isinstance(item, Number) and _is_mask(key) and isinstance(key, View | Number):
        _store_where(context, view, arrays.as_array(context, key), item)
        return
    found = index(context, view, key)
    if isinstance(found, View):
        arrays.assign(context, found, item)
        return
    memory.check_unshared(context, view)
    source = arrays.source_for(context, item, found.shape)

    def scatter(cell: Shape) -> None:
        memory.write(context, found.view, found.locate(cell), source(cell))

    memory.each_cell(context, found.shape, scatter, in_order=True)


def _store_where(context: Context, view: View, mask: View, number: Number) -> None:
    _check_mask(context, view, mask, 0)
    memory.check_unshared(context, view)
    mask = memory.snapshot(context, mask, "mask")

    def visit(cell: Shape) -> None:
        is_set = memory.read(context, mask, cell[: mask.rank]).value
        context.builder.branch(is_set, lambda: memory.write(context, view, cell, number))

    memory.overwrite(context, view, visit)


def _parts(key: Item) -> tuple[Item, ...]:
    return key if isinstance(key, tuple) else (key,)


def _spread(context: Context, view: View, key: Item) -> Item:
    """A tuple whose length is not known while compiling is taken to index every axis."""
    own = as_sequence(key)
    if not isinstance(own, StoredList) or own.rows.nesting[0] is list:
        return key
    if own.rows.nesting[0] is object:
        context.refuse("this index may or may not be a tuple; use tuple() or np.array on it")
    rows = arrays.rows_of(context, own)
    message = f"expected a tuple of {view.rank} indices, one for each axis, got {{0}}"
    fits = context.builder.op("eq", rows.shape[0], view.rank)
    context.require(fits, ValueError, message, rows.shape[0])
    cells = (views.at(context, rows, [integer(k)]) for k in range(view.rank))
    return tuple(arrays.settled(context, cell) for cell in cells)


def _is_ellipsis(item: Item) -> bool:
    return isinstance(item, Static) and item.value is Ellipsis


def _is_mask(item: Item) -> bool:
    return isinstance(item, View | Number) and item.type.is_bool


def _prepared(context: Context, part: Item) -> Item:
    if isinstance(part, arrays.SEQUENCES):
        return arrays.settled(context, arrays.as_array(context, part))
    return part


def _check_mask(context: Context, view: View, mask: View, axis: int) -> None:
    message = "a mask of shape {} does not match axes of shape {}"
    views.require_shape(context, mask.shape, view.shape[axis:][: mask.rank], message, IndexError)


def _width(part: Item) -> int:
    """How many of the array's axes it takes."""
    if _is_mask(part):
        return part.rank if isinstance(part, View) else 0
    return 0 if is_none(part) or _is_ellipsis(part) else 1


def index(context: Context, view: View, key: Item) -> View | Selection:
    parts = [_prepared(context, part) for part in _parts(_spread(context, view, key))]
    if view.is_cell and any(map(_width, parts)):
        view = views.with_axis(replace(view, is_cell=False), 0)
    taken = sum(map(_width, parts))
    if taken > view.rank:
        context.refuse(
            f"{taken} indices for an array with {view.rank} axes; "
            "inside a kernel an array has only the axes of its signature",
            IndexError,
        )
    if sum(map(_is_ellipsis, parts)) > 1:
        context.fail(IndexError, "an index can only have a single ellipsis")
    is_advanced = any(isinstance(part, View) or _is_mask(part) for part in parts)
    spare, rank = view.rank - taken, view.rank
    # For each axis that an index array picks along: its place in `view`, the array, its number.
    picks: list[tuple[int, View, int]] = []
    places, axis, number = [], 0, 0
    for place, part in enumerate(parts):
        if _is_ellipsis(part):
            axis, number = axis + spare, number + spare
            continue
        if is_none(part):
            view, axis = views.with_axis(view, axis), axis + 1
        elif isinstance(part, Slice):
            view, axis = views.sliced(context, view, axis, part), axis + 1
        elif _is_mask(part):
            if isinstance(part, Number) and rank:
                context.object_to("a bool as an array index is a mask in NumPy; write int(flag)")
            view = view if isinstance(part, View) else views.with_axis(view, axis)
            for cells in _cells_of_mask(context, view, part, axis):
                picks.append((axis, cells, -1))
                axis += 1
        elif isinstance(part, View):
            picks.append((axis, memory.snapshot(context, part, ("index", place)), number))
            axis += 1
        else:
            position = context.integer(part, "an index")
            position = views.checked(context, position, view.shape[axis], number)
            view = views.at(context, view, [position], axis)
        if is_advanced and isinstance(part, View | Number):
            places.append(place)
        number += _width(part)
    return _selection(context, view, picks, places) if picks else view


def _cells_of_mask(context: Context, view: View, mask: Item, axis: int) -> list[View]:
    if isinstance(mask, Number):
        count = context.builder.convert(mask.value, INT)
        return [memory.tabulate(context, (count,), lambda _: plain(ZERO))]
    assert isinstance(mask, View)
    _check_mask(context, view, mask, axis)
    return masks.positions(context, mask)


def _selection(
    context: Context, view: View, picks: list[tuple[int, View, int]], places: list[int]
) -> Selection:
    axes = [axis for axis, _, _ in picks]
    shape = views.broadcast_shapes(context, [cells.shape for _, cells, _ in picks])
    spread = [views.stretched(context, cells, shape) for _, cells, _ in picks]
    others = [axis for axis in range(view.rank) if axis not in axes]
    # The picked axes stay in their place if they are neighbours, and otherwise come first.
    first = axes[0] if places[-1] - places[0] == len(places) - 1 else 0
    view = views.permuted(view, axes + others)
    rest, stop = view.shape[len(axes) :], first + len(shape)

    def locate(cell: Shape) -> Shape:
        found: list[Value] = []
        for (_, _, number), cells, size in zip(picks, spread, view.shape, strict=False):
            position = context.integer(memory.read(context, cells, cell[first:stop]), "an index")
            found.append(position if number < 0 else views.checked(context, position, size, number))
        return (*found, *cell[:first], *cell[stop:])

    return Selection(view, (*rest[:first], *shape, *rest[first:]), locate)
