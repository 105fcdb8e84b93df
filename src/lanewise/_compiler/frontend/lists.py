"""Lists and tuples. A list stays a row of plain values until it changes in a loop or a branch."""

from __future__ import annotations

from collections.abc import Sequence

from lanewise._compiler import ir
from lanewise._compiler.builder import Builder
from lanewise._compiler.frontend import arrays, indexing, memory, merges, sizes, types, views
from lanewise._compiler.frontend.context import Context
from lanewise._compiler.frontend.types import Type
from lanewise._compiler.frontend.values import (
    ONE,
    ZERO,
    FixedList,
    Item,
    Number,
    Site,
    Slice,
    StoredList,
    View,
    constant_of,
    describe,
    is_none,
    plain,
)
from lanewise._compiler.ir import INT, Block, Const, Value

# An element is picked from a longer tuple of numbers by way of memory.
_MAX_PICKED = 16
# The room that each `append` gets where its loop has no count.
MAX_UNCOUNTED_APPENDS = 4096


def make(context: Context, parts: Sequence[Item], site: Site = None) -> Item:
    site = site or (context.site, "list")
    if site not in context.hints.stored:
        return FixedList(list(parts), site, context.builder.block)
    own = _growing(context, site)
    for part in parts:
        append(context, own, part)
    return own


def of_rows(context: Context, rows: View) -> Item:
    """A new list with the rows of an array."""
    site = context.site, "rows"
    if site not in context.hints.stored:
        copy = memory.snapshot(context, rows, "rows")
        if rows.rank > 1:
            memory.may_share(context, copy, memory.roots_of(rows))
        return StoredList(copy, site)
    own = _growing(context, site)
    memory.each_cell(
        context, rows.shape[:1], lambda i: append(context, own, element(context, rows, i)), True
    )
    return own


def element(context: Context, rows: View, indices: Sequence[Value]) -> Item:
    return arrays.settled(context, views.at(context, rows, indices))


def _growing(context: Context, site: Site) -> StoredList:
    """Its sizes come out of a branch that is always taken, which `append` fills in later."""
    type_, rank = context.hints.types.get(site, (None, 0))
    mark, shape = sizes.mark(), [Value(INT, "", 0, ir.INT_MAX) for _ in range(rank + 1)]
    prelude = Block([], [ZERO] * len(shape))
    context.builder.emit(ir.If(ir.TRUE, prelude, Block([], [ZERO] * len(shape)), shape))
    rows = memory.allocate(context, tuple(shape), type_ or Type(context.floating), site)
    length = memory.allocate(context, (), types.PYTHON_INT)
    memory.write(context, length, (), plain(ZERO))
    return StoredList(rows, site, length, prelude, mark)


def _learn_element(context: Context, own: StoredList, item: Number | View) -> bool:
    """Let the list's type grow to hold `item`. False if this attempt's cannot."""
    known, rank = context.hints.types.get(own.site, (None, merges.rank_of(item)))
    if rank != merges.rank_of(item):
        context.refuse("a list that grows in a loop holds numbers, or arrays of one shape")
    needed = types.unified(known or item.type, item.type).stored
    context.hints.types[own.site] = needed, rank
    context.hints.stale |= needed != known
    return bool(rank == own.rows.rank - 1)


def append(context: Context, own: FixedList | StoredList, item: Item) -> None:
    if isinstance(own, FixedList) and own.block is context.builder.block:
        own.parts.append(item)
        return
    if isinstance(own, FixedList) or own.length is None or own.prelude is None:
        _must_store(context, own)
        return
    row = item if isinstance(item, Number) else arrays.as_array(context, item)
    if not _learn_element(context, own, row):
        return
    builder, rows, early = context.builder, own.rows, Builder()
    early.block = own.prelude
    hoister = sizes.Hoister(early, own.mark, context.capacities)
    room, is_certain = ONE, True
    for loop in context.loops:
        if loop.started > rows.storages[0].created:
            passes = loop.counter.count and hoister.at_most(loop.counter.count)
            is_certain &= passes is not None
            passes = passes or ir.integer(MAX_UNCOUNTED_APPENDS)
            room = early.op("mul", room, early.op("max", passes, 0))  # type: ignore[assignment]
    own.prelude.yields[0] = early.op("add", own.prelude.yields[0], room)
    context.capacities[rows.shape[0]] = own.prelude.yields[0]
    if isinstance(row, View):
        is_first = all(size is ZERO for size in own.prelude.yields[1:])
        shape = (
            [hoister.exactly(size) for size in row.shape] if is_first else own.prelude.yields[1:]
        )
        if None in shape:
            context.refuse("the arrays in a list must have a shape that is known where it is made")
        own.prelude.yields[1:] = filter(None, shape)
        context.capacities.update(zip(rows.shape, own.prelude.yields, strict=True))
        message = "the arrays in a list must have one shape, got {} and {}"
        views.require_shape(context, row.shape, rows.shape[1:], message)
        if isinstance(item, View):
            memory.may_share(context, rows, memory.roots_of(row))
            if any(
                storage.created < loop.started < getattr(storage, "written", 0)
                for storage in row.storages
                for loop in context.loops
            ):
                memory.object_to_sharing(context, "what the list already holds")
    length = memory.read(context, own.length).value
    if not is_certain:
        message = f"a list takes at most {MAX_UNCOUNTED_APPENDS} appends from a loop with no count"
        context.require(builder.op("lt", length, rows.shape[0]), MemoryError, message)
    arrays.fill(context, views.at(context, rows, [length]), row)
    memory.write(context, own.length, (), plain(builder.op("add", length, 1)))


def _must_store(context: Context, own: FixedList | StoredList) -> None:
    if own.site is None:
        context.refuse("a global or closure list is read-only; change a copy of it, from list()")
    if isinstance(own, FixedList) and own.block is None:
        context.refuse("a list that came out of a branch or a loop is read-only; copy it by list()")
    context.hints.learn(context.hints.stored, own.site)


def load(context: Context, own: Item, parts: Sequence[Item], key: Item) -> Item:
    """`own[key]`, for a tuple or a list with these parts."""
    if isinstance(key, Slice):
        ends = [
            None if is_none(end) else constant_of(end) for end in (key.start, key.stop, key.step)
        ]
        if ends.count(None) == sum(map(is_none, (key.start, key.stop, key.step))):
            part = parts[slice(*ends)]
            return tuple(part) if isinstance(own, tuple) else make(context, part)
        rows = views.sliced(context, arrays.stacked(context, parts), 0, key)
        return of_rows(context, rows)
    index, size, op = context.integer(key, "an index"), len(parts), context.builder.op
    if isinstance(index, Const) or not parts:
        if not parts or not -size <= index.low < size:
            context.refuse(f"index {index.low} is out of range for {describe(own)}", IndexError)
        return parts[index.low]
    inside = op("and", op("le", -size, index), op("lt", index, size))
    noun = "tuple" if isinstance(own, tuple) else "list"
    context.require(
        inside, IndexError, f"index {{0}} is out of range for a {noun} of {size}", index
    )
    position = context.builder.select(op("lt", index, 0), op("add", index, size), index)
    return part_at(context, parts, position)


def part_at(context: Context, parts: Sequence[Item], position: Value) -> Item:
    if len(parts) > _MAX_PICKED and all(constant_of(part) is not None for part in parts):
        return memory.read(context, arrays.of_constants(context, parts), [position])
    return merges.choose_from(context, parts, position)


def load_stored(context: Context, own: StoredList, key: Item) -> Item:
    rows = arrays.rows_of(context, own)
    if isinstance(key, Slice):
        return of_rows(context, views.sliced(context, rows, 0, key))
    return indexing.load(context, rows, plain(context.integer(key, "a list's index")))


def store(context: Context, own: FixedList | StoredList, key: Item, item: Item) -> None:
    index = context.integer(key, "a list's index")
    if (
        isinstance(own, FixedList)
        and own.block is context.builder.block
        and constant_of(key) is not None
    ):
        load(context, own, own.parts, key)
        own.parts[index.low] = item
    elif isinstance(own, FixedList) or own.length is None:
        _must_store(context, own)
    elif not isinstance(item, Number):
        context.refuse("only a number can replace an element of a list in a loop; use an array")
    elif _learn_element(context, own, item):
        indexing.store(context, arrays.rows_of(context, own), plain(index), item)
