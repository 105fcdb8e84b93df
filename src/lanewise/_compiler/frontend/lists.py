"""Lists and tuples. A list stays a row of plain values until it changes in a loop or a branch."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import TypeGuard

from lanewise._compiler import ir
from lanewise._compiler.builder import Builder
from lanewise._compiler.frontend import (
    arrays,
    changes,
    memory,
    merges,
    sizes,
    types,
    views,
)
from lanewise._compiler.frontend.context import Context
from lanewise._compiler.frontend.types import Type
from lanewise._compiler.frontend.values import (
    FALSE,
    NONE,
    ONE,
    TRUE,
    ZERO,
    FixedList,
    Item,
    Nesting,
    Number,
    Shape,
    Site,
    Slice,
    Storage,
    StoredList,
    View,
    common_nesting,
    constant_of,
    describe,
    is_none,
    items_in,
    nesting_of,
    parts_of,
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
        return changes.made(context, FixedList(list(parts), site=site))
    own = _growing(context, site)
    for part in parts:
        append(context, own, part)
    return own


def of_rows(context: Context, rows: View, nesting: Nesting) -> Item:
    """A new list or tuple with the rows of an array."""
    site, rows = (context.site, "rows"), replace(rows, nesting=nesting)
    if site not in context.hints.stored:
        copy = memory.snapshot(context, rows, "rows")
        if rows.rank > 1:
            memory.may_share(context, copy, memory.roots_of(rows))
        return changes.made(context, StoredList(replace(copy, nesting=nesting), site=site))
    own = _growing(context, site)
    memory.each_cell(
        context, rows.shape[:1], lambda i: append(context, own, element(context, rows, i)), True
    )
    return own


def element(context: Context, rows: View, indices: Sequence[Value]) -> Item:
    return arrays.settled(context, views.at(context, rows, indices))


def element_of(context: Context, own: StoredList, rows: View, position: Value) -> Item:
    def read() -> Item:
        found = views.at(context, rows, [position])
        if found.rank and (own.site, "moved") in context.hints.changed:
            # In Python it stays as it is when another array takes its place.
            found = replace(views.maybe_copied(context, found, "element"), nesting=found.nesting)
        return arrays.settled(context, found)

    if own.filled is None:
        return read()
    hole = FixedList([NONE]) if context.hints.types[own.site, "hole"] else NONE
    return context.choose(memory.read(context, own.filled, [position]).value, read, lambda: hole)


def is_hole(item: Item) -> bool:
    """Whether it is None or `[None]`, with which a list is often filled at first."""
    inner = item.parts if isinstance(item, FixedList) else [item]
    return len(inner) == 1 and is_none(inner[0])


def of_holes(context: Context, hole: Item, count: Value) -> Item:
    """`[None] * count`"""
    own = _growing(context, (context.site, "holes"))
    memory.each_cell(context, (count,), lambda _: append(context, own, hole), True)
    return own


def _growing(context: Context, site: Site) -> StoredList:
    """Its sizes come out of a branch that is always taken, which `append` fills in later."""
    learnt = context.hints.types
    type_, fixed, nesting = learnt.get(site, (None, (), ()))
    mark, room = sizes.mark(), [Value(INT, "", 0, ir.INT_MAX) for _ in range(len(fixed) + 1)]
    prelude = Block([], [ZERO] * len(room))
    context.builder.emit(ir.If(ir.TRUE, prelude, Block([], [ZERO] * len(room)), room))
    pairs = zip(room, (None, *fixed), strict=True)
    shape = tuple(size if known is None else ir.integer(known) for size, known in pairs)
    rows = memory.allocate(context, shape, type_ or Type(context.floating), site)
    rows = replace(rows, nesting=(list, *nesting))
    length = memory.allocate(context, (), types.PYTHON_INT)
    memory.write(context, length, (), plain(ZERO))
    filled = memory.allocate(context, shape[:1], types.BOOL) if (site, "hole") in learnt else None
    return changes.made(context, StoredList(rows, length, filled, prelude, mark, site=site))


def _learn_element(
    context: Context, own: StoredList, item: Number | View, nesting: Nesting
) -> bool:
    """Let the list's type grow to hold `item`. False if this attempt's cannot."""
    shape = [size.value if isinstance(size, Const) else None for size in getattr(item, "shape", ())]
    before = context.hints.types.get(own.site)
    known, fixed, others = before or (item.type, tuple(shape), nesting)
    if len(fixed) != len(shape):
        context.refuse("a list that grows in a loop holds numbers, or arrays of one shape")
    now = types.unified(known, item.type).stored, fixed, common_nesting(others, nesting)
    context.hints.types[own.site] = now
    context.hints.stale |= now != before
    return len(fixed) == own.rows.rank - 1


def _is_in_place(own: FixedList | StoredList, context: Context) -> TypeGuard[FixedList]:
    """Whether its parts can simply be changed, as they then are."""
    is_simple = isinstance(own, FixedList) and changes.is_at_home(context, own)
    if is_simple:
        changes.touch(context, own)
    return is_simple


def _resizable(context: Context, own: FixedList | StoredList) -> StoredList | None:
    """The list, if it is in memory that can grow. If not, the next attempt will put it there."""
    if isinstance(own, StoredList) and own.prelude and not own.is_copied:
        return own
    must_store(context, own)
    return None


def must_store(context: Context, own: FixedList | StoredList) -> None:
    hints = context.hints
    if own.region is None:
        context.refuse_change(
            "a global or closure list is read-only; change a copy of it, from list()"
        )
    sites = (getattr(own, "sources", None) or {own.site}) - hints.stored
    if not sites and not hints.stale:
        context.refuse_change(
            "this list is read-only, since it came out of a branch or a loop, or is in another "
            "list; change a copy of it, from list()"
        )
    for site in sites:
        hints.learn(hints.stored, site)


def _note_moves(context: Context, own: StoredList) -> None:
    """Rows that can be replaced must be copied where they are read."""
    if own.rows.rank > 1 and (own.site, "moved") not in context.hints.changed:
        context.hints.learn(context.hints.changed, (own.site, "moved"))


def _hoister(context: Context, own: StoredList) -> sizes.Hoister:
    early = Builder()
    early.block = own.prelude or Block()
    return sizes.Hoister(early, own.mark, context.capacities)


def _put(context: Context, own: StoredList, position: Value, item: Item) -> None:
    assert own.prelude is not None
    if is_hole(item):
        context.hints.stale |= (own.site, "hole") not in context.hints.types
        context.hints.types.setdefault((own.site, "hole"), not is_none(item))
    if own.filled:
        memory.write(context, own.filled, [position], FALSE if is_hole(item) else TRUE)
    if is_hole(item):
        return
    row = item if isinstance(item, Number) else arrays.as_array(context, item)
    if not _learn_element(context, own, row, nesting_of(item)):
        return
    rows, yields = own.rows, own.prelude.yields
    if isinstance(row, View):
        if all(size is ZERO for size in yields[1:]):
            shape = list(map(_hoister(context, own).exactly, row.shape))
            if None in shape:
                context.refuse(
                    "the arrays in a list must have a shape that is known where it is made"
                )
            yields[1:] = filter(None, shape)
        pairs = zip(rows.shape, yields, strict=True)
        context.capacities.update(pair for pair in pairs if not isinstance(pair[0], Const))
        message = "the arrays in a list must have one shape, got {} and {}"
        views.require_shape(context, row.shape, rows.shape[1:], message)
        _note_sharing(context, rows, item)
    arrays.fill(context, views.at(context, rows, [position]), row)


def _note_sharing(context: Context, rows: View, item: Item) -> None:
    """Python's list holds the very array or list, where ours holds a copy."""
    for own in items_in(item):
        if isinstance(own, FixedList | StoredList):
            is_twice = own.is_copied or any(own.created < loop.started for loop in context.loops)
            own.is_copied, token = True, View.of(Storage((), rows.type, 0))
            memory.may_share(context, rows, memory.roots_of(token))
            if isinstance(own, FixedList):
                own.token = token
            context.pinned += [("another row of the list", token)] * is_twice
        elif isinstance(own, View):
            memory.may_share(context, rows, memory.roots_of(own))
            if any(
                storage.created < loop.started < getattr(storage, "written", 0)
                for storage in own.storages
                for loop in context.loops
            ):
                memory.object_to_sharing(context, "what the list already holds")


def append(context: Context, given: FixedList | StoredList, item: Item) -> None:
    if _is_in_place(given, context):
        given.parts.append(item)
        return
    own = _resizable(context, given)
    if own is None or own.length is None or own.prelude is None:
        return
    builder, rows, hoister = context.builder, own.rows, _hoister(context, own)
    room, is_certain, early = ONE, True, hoister.builder
    for loop in context.loops:
        if loop.started > rows.storages[0].created:
            passes = loop.counter.count and hoister.at_most(loop.counter.count)
            is_certain &= passes is not None
            passes = passes or ir.integer(MAX_UNCOUNTED_APPENDS)
            room = early.op("mul", room, early.op("max", passes, 0))  # type: ignore[assignment]
    own.prelude.yields[0] = early.op("add", own.prelude.yields[0], room)
    context.capacities[rows.shape[0]] = own.prelude.yields[0]
    length = memory.read(context, own.length).value
    if not is_certain:
        message = f"a list takes at most {MAX_UNCOUNTED_APPENDS} appends from a loop with no count"
        context.require(builder.op("lt", length, rows.shape[0]), MemoryError, message)
    _put_either(context, own, length, item)
    memory.write(context, own.length, (), plain(builder.op("add", length, 1)))


def _put_either(context: Context, own: StoredList, position: Value, item: Item) -> None:
    def put(one: Item) -> Item:
        _put(context, own, position, one)
        return NONE

    context.each_way(put, item)


def _shift(context: Context, own: StoredList, count: Value, first: Value, step: int) -> None:
    """Each of `count` elements, from `first` on by `step`, takes the value of the next."""
    op = context.builder.op

    def move(i: Shape) -> None:
        place = op("add", first, op("mul", i[0], step))
        for cells in filter(None, (own.rows, own.filled)):
            source = views.at(context, cells, [op("add", place, step)])
            arrays.fill(context, views.at(context, cells, [place]), source)

    _note_moves(context, own)
    memory.each_cell(context, (count,), move, True)


def pop(context: Context, given: FixedList | StoredList, key: Item) -> Item:
    index, op = context.integer(key, "a list's index"), context.builder.op
    if isinstance(index, Const) and _is_in_place(given, context):
        load(context, given, given.parts, key)
        return given.parts.pop(index.value)
    own = _resizable(context, given)
    if own is None or own.length is None:
        context.refuse("")
    rows = arrays.rows_of(context, own, True)
    position, last = views.checked(context, index, rows.shape[0], 0), op("sub", rows.shape[0], 1)
    found = element_of(context, own, rows, position)
    _shift(context, own, ZERO if constant_of(key) == -1 else op("sub", last, position), position, 1)
    memory.write(context, own.length, (), plain(last))
    return found


def insert(context: Context, given: FixedList | StoredList, key: Item, item: Item) -> None:
    index, op = context.integer(key, "a list's index"), context.builder.op
    if isinstance(index, Const) and _is_in_place(given, context):
        given.parts.insert(index.value, item)
    elif own := _resizable(context, given):
        (length, *_) = arrays.rows_of(context, own, True).shape
        counted = context.builder.select(op("lt", index, 0), op("add", index, length), index)
        position = op("max", op("min", counted, length), 0)
        append(context, own, item)
        _shift(context, own, op("sub", length, position), length, -1)
        _put_either(context, own, position, item)


def replace_all(context: Context, given: FixedList | StoredList, new: Item) -> None:
    """With none, or with as many elements as it has."""
    parts = parts_of(new)
    if parts is not None and _is_in_place(given, context):
        given.parts = list(parts)
    elif (own := _resizable(context, given)) and own.length:
        _note_moves(context, own)
        if parts == ():
            memory.write(context, own.length, (), plain(ZERO))
        else:
            source = memory.snapshot(context, arrays.as_array(context, new), "reordered")
            arrays.fill(
                context, rows := arrays.rows_of(context, own), replace(source, shape=rows.shape)
            )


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
        return of_rows(context, rows, nesting_of(own))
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
    return part_at(context, parts, position, getattr(own, "site", None))


def part_at(context: Context, parts: Sequence[Item], position: Value, site: Site = None) -> Item:
    if len(parts) > _MAX_PICKED and all(constant_of(part) is not None for part in parts):
        return memory.read(context, arrays.of_constants(context, parts), [position])
    return merges.choose_from(context, parts, position, site)


def load_stored(context: Context, own: StoredList, key: Item) -> Item:
    rows = arrays.rows_of(context, own, not isinstance(key, Slice))
    if isinstance(key, Slice):
        return of_rows(context, views.sliced(context, rows, 0, key), rows.nesting)
    position = views.checked(context, context.integer(key, "a list's index"), rows.shape[0], 0)
    return element_of(context, own, rows, position)


def store(context: Context, given: FixedList | StoredList, key: Item, item: Item) -> None:
    index = context.integer(key, "a list's index")
    if isinstance(index, Const) and _is_in_place(given, context):
        load(context, given, given.parts, key)
        given.parts[index.value] = item
    elif own := _resizable(context, given):
        length = arrays.rows_of(context, own, True).shape[0]
        position = views.checked(context, index, length, 0)
        _note_moves(context, own)
        if isinstance(item, View):
            item = replace(views.maybe_copied(context, item, "stored"), nesting=item.nesting)
        _put_either(context, own, position, item)
