"""How a name that holds different things on different paths becomes one thing after them.

Numbers pass through the branch or the loop as its results. So do the bounds of a view, where every
path holds a view of arrays that were there before. Any other array is copied into memory that is
set aside before the branch or the loop. Things of different kinds pass side by side, with a number
that says which of them it is.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain, islice
from typing import Any

from lanewise._compiler import cost, ir
from lanewise._compiler.builder import Builder
from lanewise._compiler.frontend import arrays, changes, compounds, memory, sizes, types, views
from lanewise._compiler.frontend.context import Context
from lanewise._compiler.frontend.types import Type
from lanewise._compiler.frontend.values import (
    UNBOUND,
    UNREACHED,
    ZERO,
    Buffer,
    Changing,
    Closure,
    Either,
    FixedList,
    Item,
    Maybe,
    Nesting,
    Number,
    Shape,
    Site,
    Static,
    Storage,
    View,
    common_nesting,
    nesting_of,
)
from lanewise._compiler.ir import BOOL, INT, Const, Value
from lanewise._compiler.source import Refused

# None stands for a value that differs between the paths.
Template = tuple[Value | None, ...]

# How many kinds of thing one name may hold, and how many constants besides.
_MAX_KINDS, _MAX_CONSTANTS = 6, 64


@dataclass(frozen=True)
class _Aliased:
    """`slots` are the shape, the starts and the steps. `first` is the first view that was met."""

    storages: tuple[Storage, ...]
    slots: Template
    capacity: Template = field(compare=False)
    first: View = field(compare=False)
    nesting: Nesting


@dataclass(frozen=True)
class _Copied:
    type: Type
    shape: Template
    capacity: Shape = field(compare=False)
    nesting: Nesting


@dataclass(frozen=True)
class _Maybe:
    kind: Kind


@dataclass(frozen=True)
class _Parts:
    """A tuple, a list or the like. `sites` are where the lists were made."""

    kinds: tuple[Kind, ...]
    form: compounds.Form
    sites: frozenset[Site] = field(compare=False)


@dataclass(frozen=True)
class _Same:
    item: Item


@dataclass(frozen=True)
class _Either:
    kinds: tuple[Kind, ...]


Kind = Type | _Aliased | _Copied | _Maybe | _Parts | _Same | _Either | Refused | None


def is_plain(kind: Kind) -> bool:
    """Whether it holds numbers alone, and so means the same in any attempt."""
    if isinstance(kind, _Maybe):
        return is_plain(kind.kind)
    if isinstance(kind, _Parts):
        return issubclass(kind.form[0], tuple) and all(map(is_plain, kind.kinds))
    return isinstance(kind, Type)


def pick(builder: Builder, position: Value, values: Sequence[Value]) -> Value:
    result = values[-1]
    for place in reversed(range(len(values) - 1)):
        result = builder.select(builder.op("eq", position, place), values[place], result)
    return result


def _is_same(a: Item, b: Item) -> bool:
    if isinstance(a, Closure) and isinstance(b, Closure):
        return a.tree is b.tree and a.frame is b.frame
    if isinstance(a, Static) and isinstance(b, Static):
        x, y = a.value, b.value
        return x is y or (isinstance(x, str | Type) and type(x) is type(y) and x == y)
    return a is b


class Merge:
    """One branch or loop, made before it starts. Only `flatten` is called inside it.

    `passes` is a loop's count, or 1 if it has none. `spreading` names may turn from a number into
    an array.
    """

    def __init__(
        self, context: Context, passes: Value | None = None, spreading: Sequence[str] = ()
    ) -> None:
        self.context, self.passes, self.spreading = context, passes, spreading
        self.started, self.copies_lists = context.tick(), passes is not None
        self.restart()

    def restart(self) -> None:
        self.hoister = sizes.Hoister(self.context.builder, sizes.mark(), self.context.capacities)
        self.buffers: dict[Any, View] = {}
        self.pending: list[tuple[View, Number | View, Value]] = []
        # The condition under which what is being flattened is there.
        self.when: Value = ir.TRUE
        self.copied: list[tuple[Any, Changing]] = []

    def widen(self, kind: Kind, item: Item, name: str) -> Kind:
        """A kind that also holds `item`. None holds nothing yet."""
        if isinstance(kind, Refused) or item is UNREACHED:
            return kind
        if isinstance(item, Refused):
            return item
        if item is UNBOUND or isinstance(item, Maybe) or isinstance(kind, _Maybe):
            inner = kind.kind if isinstance(kind, _Maybe) else kind
            if item is not UNBOUND:
                inner = self.widen(inner, item.item if isinstance(item, Maybe) else item, name)
            return inner if isinstance(inner, Refused) else _Maybe(inner)
        kinds: list[Kind] = (
            list(kind.kinds) if isinstance(kind, _Either) else [kind] * (kind is not None)
        )
        for option in item.options if isinstance(item, Either) else [item]:
            may_spread = name in self.spreading and len(kinds) == 1 and option is item
            place = self._place(kinds, option, may_spread)
            found = self._widen_one(kinds[place] if place < len(kinds) else None, option, name)
            if isinstance(found, Refused):
                return found
            kinds[place : place + 1] = [found]
        constants = sum(isinstance(own, _Same) for own in kinds)
        if constants > _MAX_CONSTANTS or len(kinds) - constants > _MAX_KINDS:
            return _mixed(name)
        return kinds[0] if len(kinds) == 1 else _Either(tuple(kinds))

    def _is_kept(self, item: Item) -> bool:
        """Whether it holds nothing that was computed in here, and so passes as itself."""
        if isinstance(item, Closure):
            return not item.defaults and any(item.frame is own for own in self.context.frames)
        if isinstance(item, Changing) and not (self.copies_lists and isinstance(item, FixedList)):
            return 0 < item.created < self.started
        return isinstance(item, Static)

    def _place(self, kinds: Sequence[Kind], item: Item, may_spread: bool) -> int:
        """Of the kind that can be widened to hold it, or past the end."""
        apart = None if self._is_kept(item) else compounds.taken_apart(item)
        near = len(kinds)
        for place, kind in enumerate(kinds):
            if isinstance(item, Number | View) and isinstance(kind, Type | _Aliased | _Copied):
                rank = 0 if isinstance(kind, Type) else len(kind.capacity)
                if rank == rank_of(item):
                    return place
                if may_spread and isinstance(kind, Type) != isinstance(item, Number):
                    near = place
            elif isinstance(kind, _Parts) and apart:
                if (kind.form, len(kind.kinds)) == (apart[0], len(apart[1])):
                    return place
            elif isinstance(kind, _Same) and _is_same(kind.item, item):
                return place
        return near

    def _widen_one(self, kind: Any, item: Item, name: str) -> Kind:
        if isinstance(item, View) and not item.rank and isinstance(kind, Type):
            return types.unified(kind, item.type)
        if isinstance(item, Number) and isinstance(kind, Type | None):
            return types.unified(kind or item.type, item.type)
        if isinstance(item, View | Number):
            return self._widen_array(kind, item, name)
        if self._is_kept(item):
            return kind or _Same(item)
        if (apart := compounds.taken_apart(item)) is None:
            return _mixed(name)
        form, parts = apart
        kind = kind or _Parts((None,) * len(parts), form, frozenset())
        found = [self.widen(own, part, name) for own, part in zip(kind.kinds, parts, strict=True)]
        refused = [own for own in found if isinstance(own, Refused)]
        sites = {item.site, *item.sources} - {None} if isinstance(item, FixedList) else set()
        return refused[0] if refused else _Parts(tuple(found), form, kind.sites | sites)

    def _widen_array(
        self, kind: _Aliased | _Copied | Type | None, item: View | Number, name: str
    ) -> Kind:
        exactly = self.hoister.exactly
        if isinstance(kind, _Aliased | _Copied):
            type_ = kind.type if isinstance(kind, _Copied) else _type_of(kind.storages)
            rank = len(kind.capacity)
            type_ = types.unified(type_, item.type)
            if isinstance(item, Number) and not rank:
                return type_
            if rank_of(item) != rank and not (isinstance(item, Number) and name in self.spreading):
                return _mixed(name)
            shape = kind.shape if isinstance(kind, _Copied) else kind.slots[:rank]
            capacity, nesting = kind.capacity, kind.nesting
            if isinstance(item, View):
                nesting = common_nesting(nesting, item.nesting)
                capacity = tuple(map(self._larger, capacity, item.shape))
                if isinstance(kind, _Aliased) and self._can_alias(kind.first, item):
                    storages = tuple(dict.fromkeys(kind.storages + item.storages))
                    slots = tuple(map(self._common, kind.slots, views.slots(item)))
                    return _Aliased(storages, slots, capacity, kind.first, nesting)
                shape = tuple(map(self._common_size, shape, item.shape))
                if self.passes is not None:
                    capacity = tuple(map(self._room_to_grow, kind.capacity, shape, item.shape))
            return _copied(type_.stored, shape, capacity, nesting, name)
        assert isinstance(item, View)
        capacity = tuple(map(self.hoister.at_most, item.shape))
        if kind is None and self._can_alias(item, item):
            slots = tuple(map(exactly, views.slots(item)))
            return _Aliased(item.storages, slots, capacity, item, item.nesting)
        if kind is not None and name not in self.spreading:
            return _mixed(name)
        type_ = types.unified(kind or item.type, item.type).stored
        return _copied(type_, tuple(map(exactly, item.shape)), capacity, item.nesting, name)

    def _can_alias(self, first: View, view: View) -> bool:
        if any(storage.created > self.started for storage in view.storages):
            return False
        both = first.storages + view.storages
        are_alike = all(isinstance(s, Buffer) and len(s.shape) == len(first.starts) for s in both)
        return first.storages == view.storages or are_alike

    def _common(self, known: Value | None, value: Value) -> Value | None:
        found = known and self.hoister.exactly(value)
        return known if known and found and sizes.same(known, found) else None

    def _common_size(self, known: Value | None, size: Value) -> Value | None:
        """In a loop, a size that only looks different is taken to stay, and checked."""
        found = self.hoister.exactly(size)
        if self.passes is None or known is None or found is None:
            return self._common(known, size)
        a, b = _typical(known), _typical(found)
        is_fixed = [isinstance(own, Const) and own.value > 1 for own in (known, found)]
        return known if a == b or is_fixed[0] != is_fixed[1] else None

    def _larger(self, capacity: Value | None, size: Value) -> Value | None:
        most = self.hoister.at_most(size)
        if capacity is None or most is None:
            return None
        return (
            capacity
            if sizes.same(capacity, most)
            else self.context.builder.op("max", capacity, most)
        )

    def _room_to_grow(
        self, capacity: Value | None, kept: Value | None, size: Value
    ) -> Value | None:
        """Room for an axis that grows in every pass by as much as it does in the first."""
        op, found = self.context.builder.op, self.hoister.exactly(size)
        if kept is not None or capacity is None or found is None or self.passes is None:
            return kept or capacity
        growth = op("max", op("sub", found, capacity), 0)
        return op("add", capacity, op("mul", growth, op("max", self.passes, 1)))

    def prepare(self, kind: Kind, key: Any) -> None:
        """Set memory aside, before the branch or the loop."""
        if isinstance(kind, _Maybe):
            self.prepare(kind.kind, key)
        elif isinstance(kind, _Parts | _Either):
            for k, part in enumerate(kind.kinds):
                self.prepare(part, (key, k))
        elif isinstance(kind, _Copied):
            site = self.context.site, key
            self.buffers[key] = memory.allocate(self.context, kind.capacity, kind.type, site)

    def flatten(self, item: Item, kind: Kind, key: Any) -> list[Value]:
        """The scalars that carry `item` as a `kind`. `copy` must follow."""
        context = self.context
        if isinstance(kind, _Maybe):
            bound: Value = ir.Undefined(BOOL) if item is UNREACHED else ir.TRUE
            if isinstance(item, Maybe):
                bound, item = item.bound, item.item
            elif item is UNBOUND:
                item, bound = UNREACHED, ir.FALSE
            return [bound, *self.flatten(item, kind.kind, key)]
        if isinstance(kind, Type):
            if not isinstance(item, Number | View):
                return [ir.Undefined(kind.ir)]
            return [context.convert(context.number_of(item), kind)]
        if isinstance(item, Either) and not isinstance(kind, Refused):
            return self._flatten_each(item, kind, key)
        if isinstance(kind, _Either):
            place = self._place(kind.kinds, item, True)
            own = (
                self.flatten(item if k == place else UNREACHED, inner, (key, k))
                for k, inner in enumerate(kind.kinds)
            )
            return [ir.Undefined(INT) if item is UNREACHED else ir.integer(place), *chain(*own)]
        if isinstance(kind, _Parts):
            if isinstance(item, Changing):
                self.copied.append((key, item))
                item.is_copied |= item.created < self.started
            apart = compounds.taken_apart(item)
            parts = apart[1] if apart else [UNREACHED] * len(kind.kinds)
            pairs = enumerate(zip(parts, kind.kinds, strict=True))
            return [v for k, (p, own) in pairs for v in self.flatten(p, own, (key, k))]
        if isinstance(kind, _Aliased):
            if not isinstance(item, View):
                return [ir.Undefined(INT)] * ((len(kind.storages) > 1) + kind.slots.count(None))
            places = [ir.integer(kind.storages.index(storage)) for storage in item.storages]
            is_same = item.storages == kind.storages
            choice = item.choice if is_same else pick(context.builder, item.choice, places)
            moving = (
                v for v, known in zip(views.slots(item), kind.slots, strict=True) if not known
            )
            return [*[choice] * (len(kind.storages) > 1), *moving]
        return (
            self._flatten_copy(item, kind, self.buffers[key]) if isinstance(kind, _Copied) else []
        )

    def _flatten_each(self, item: Either, kind: Kind, key: Any) -> list[Value]:
        """Several options may be of one kind here, such as two lists that a loop copies."""
        builder, outer, rows = self.context.builder, self.when, []
        for k, option in enumerate(item.options):
            self.when = builder.op("and", outer, builder.op("eq", item.tag, k))
            rows.append(self.flatten(option, kind, key))
        self.when = outer
        return [pick(builder, item.tag, column) for column in zip(*rows, strict=True)]

    def _flatten_copy(self, item: Item, kind: _Copied, buffer: View) -> list[Value]:
        context, op = self.context, self.context.builder.op
        if isinstance(item, Number):
            self.pending.append((buffer, item, self.when))
            return [
                room for room, known in zip(kind.capacity, kind.shape, strict=True) if not known
            ]
        if not isinstance(item, View):
            return [ZERO] * kind.shape.count(None)
        shape = tuple(known or own for known, own in zip(kind.shape, item.shape, strict=True))
        if self.passes is not None:
            message = "an array that a loop carries has shape {} after a pass, but had {}"
            views.require_shape(context, item.shape, shape, message)
            for own, known, room in zip(shape, kind.shape, kind.capacity, strict=True):
                if known is None:
                    message = "an array that a loop carries grows to {0}, past its room of {1}"
                    context.require(op("le", own, room), ValueError, message, own, room)
        target = replace(buffer, shape=shape)
        is_in_place = item.storages == buffer.storages and all(
            map(sizes.same, views.slots(item), views.slots(target))
        )
        if not is_in_place:
            self.pending.append((target, item, self.when))
        return [own for own, known in zip(shape, kind.shape, strict=True) if not known]

    def copy(self, others: frozenset[Storage] | None = None) -> None:
        """Make the copies, as if all at once.

        With `others`, a source that is not among them has no other name, and so is not shared.
        """
        context, pending, sources = self.context, self.pending, []
        own = {buffer.storages[0] for buffer in self.buffers.values()}
        self.pending = []
        for k, (target, item, _) in enumerate(pending):
            if isinstance(item, View):
                roots = memory.roots_of(item) - own
                memory.may_share(context, target, roots if others is None else roots & others)
                item = memory.snapshot(context, item, ("carried", k))
            sources.append(item)
        for (target, _, when), source in zip(pending, sources, strict=True):
            context.builder.branch(when, partial(arrays.fill, context, target, source))

    def assemble(self, kind: Kind, values: Iterator[Value], key: Any) -> Item:
        """Undoes `flatten`."""
        if isinstance(kind, _Maybe):
            bound = next(values)
            inner = self.assemble(kind.kind, values, key)
            return UNBOUND if kind.kind is None else Maybe(inner, bound)
        if isinstance(kind, Type):
            return Number(next(values), kind)
        if isinstance(kind, _Parts | _Either):
            tag = next(values) if isinstance(kind, _Either) else ZERO
            parts = [self.assemble(own, values, (key, k)) for k, own in enumerate(kind.kinds)]
            if isinstance(kind, _Parts):
                return self._put_together(kind, parts, key)
            return (
                parts[tag.value]
                if isinstance(tag, Const) and tag.value < len(parts)
                else Either(tag, tuple(parts))
            )
        if isinstance(kind, _Aliased):
            choice = next(values) if len(kind.storages) > 1 else ZERO
            slots = [known or next(values) for known in kind.slots]
            taken, depth = iter(slots), len(kind.first.starts)
            shape = tuple(islice(taken, kind.first.rank))
            starts, *steps = (tuple(islice(taken, depth)) for _ in range(len(shape) + 1))
            view = View(kind.storages, shape, starts, tuple(steps), choice)
        elif isinstance(kind, _Copied):
            view = replace(self.buffers[key], shape=tuple(n or next(values) for n in kind.shape))
        else:
            return kind.item if isinstance(kind, _Same) else kind or UNREACHED
        for size, room in zip(view.shape, kind.capacity, strict=True):
            if room and size.serial > self.hoister.mark and size is not room:
                self.context.capacities.setdefault(size, room)
        return replace(view, nesting=kind.nesting)

    def _put_together(self, kind: _Parts, parts: list[Item], key: Any) -> Item:
        """A list, a dict or an object can still change if nothing else stands for the same one."""
        found = compounds.put_together(kind.form, parts)
        if not isinstance(found, Changing):
            return found
        every = [thing for _, thing in self.copied]
        is_alone = not self.copies_lists and all(
            every.count(thing) == 1 and not thing.is_copied
            for own, thing in self.copied
            if own == key
        )
        if isinstance(found, FixedList):
            if is_alone:
                return self.context.call(Static(list), tuple(parts))
            found.sources = kind.sites
        found.is_copied = not is_alone
        return changes.made(self.context, found)


def rank_of(item: View | Number) -> int:
    return item.rank if isinstance(item, View) else 0


def _type_of(storages: Sequence[Storage]) -> Type:
    return View(tuple(storages), (), (), ()).type


def _typical(size: Value) -> int | None:
    """Its value if every size that it is made from were one and the same."""
    leaves: dict[Value, int] = {}
    pending = [size]
    while pending:
        value = pending.pop()
        if isinstance(value, ir.Compute):
            pending += value.args
        elif not isinstance(value, Const):
            leaves[value] = 120
    return cost.evaluate(size, leaves, 40)


def _copied(type_: Type, shape: Template, capacity: Template, nesting: Nesting, name: str) -> Kind:
    if None in capacity:
        return Refused(
            f"{name} holds an array whose size is only known inside a loop or a branch, and "
            "outlives it; make an array that is large enough before, and fill part of it"
        )
    return _Copied(type_, shape, tuple(filter(None, capacity)), nesting)


def _mixed(name: str) -> Refused:
    return Refused(
        f"{name} holds different kinds of thing on different paths; "
        "keep it a number, an array with as many axes or a tuple of one length throughout"
    )


def choose_from(
    context: Context, parts: Sequence[Item], position: Value, site: Site = None
) -> Item:
    """`parts[position]`, for a position that is in range, of a list that was made at `site`."""
    merge, kind = Merge(context), None
    merge.copies_lists = True
    for part in parts:
        kind = merge.widen(kind, part, "the tuple")
    merge.prepare(kind, "")
    if isinstance(kind, Refused):
        return kind
    if isinstance(kind, _Either) or (merge.buffers and not isinstance(kind, _Copied)):
        return context.each_way(lambda part: part, Either(position, tuple(parts)))
    if merge.buffers:
        rows = arrays.stacked(context, parts)
        roots = (memory.roots_of(view) for view in memory.views_in(tuple(parts)))
        memory.may_share(context, rows, frozenset().union(*roots))
        rows = replace(rows, nesting=nesting_of(tuple(parts)))
        return arrays.settled(context, views.at(context, rows, [position]))
    columns = zip(*(merge.flatten(part, kind, "") for part in parts), strict=True)
    found = merge.assemble(kind, (pick(context.builder, position, own) for own in columns), "")
    if isinstance(found, FixedList) and site:
        # To change a row that the data picks, the list of rows must be in memory.
        found.sources = frozenset([site])
    return found
