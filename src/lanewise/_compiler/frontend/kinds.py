"""What a name that holds different things on different paths holds after them: its kind.

A number's kind is its type. Arrays are `Aliased` where every path holds a view of arrays that were
there before, and otherwise `Copied`. None is the kind of nothing yet, and a `Refused` says why no
kind will do.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from lanewise._compiler import cost, ir
from lanewise._compiler.frontend import compounds, sizes, types, views
from lanewise._compiler.frontend.context import Context
from lanewise._compiler.frontend.types import Type
from lanewise._compiler.frontend.values import (
    UNBOUND,
    UNREACHED,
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
)
from lanewise._compiler.ir import Const, Value
from lanewise._compiler.source import Refused

# None stands for a value that differs between the paths.
Template = tuple[Value | None, ...]

# How many kinds of thing one name may hold, and how many constants besides.
_MAX_KINDS, _MAX_CONSTANTS = 6, 64


@dataclass(frozen=True)
class Aliased:
    """`slots` are the shape, the starts and the steps. `first` is the first view that was met."""

    storages: tuple[Storage, ...]
    slots: Template
    capacity: Template = field(compare=False)
    first: View = field(compare=False)
    nesting: Nesting


@dataclass(frozen=True)
class Copied:
    """An array that moves into new memory, with room for the shape `capacity`."""

    type: Type
    shape: Template
    capacity: Shape = field(compare=False)
    nesting: Nesting


@dataclass(frozen=True)
class MaybeUnbound:
    """Some path leaves the name unset."""

    kind: Kind


@dataclass(frozen=True)
class Parts:
    """A tuple, a list or the like. `sites` are where the lists were made."""

    kinds: tuple[Kind, ...]
    form: compounds.Form
    sites: frozenset[Site] = field(compare=False)


@dataclass(frozen=True)
class Same:
    """One thing that was there before, or that is known while compiling."""

    item: Item


@dataclass(frozen=True)
class OneOf:
    """Things of different kinds, side by side, with a number that says which of them it is."""

    kinds: tuple[Kind, ...]


Kind = Type | Aliased | Copied | MaybeUnbound | Parts | Same | OneOf | Refused | None


def is_plain(kind: Kind) -> bool:
    """Whether it holds numbers alone, and so means the same in any attempt."""
    if isinstance(kind, MaybeUnbound):
        return is_plain(kind.kind)
    if isinstance(kind, Parts):
        return issubclass(kind.form[0], tuple) and all(map(is_plain, kind.kinds))
    return isinstance(kind, Type)


def _is_same(a: Item, b: Item) -> bool:
    if isinstance(a, Closure) and isinstance(b, Closure):
        return a.tree is b.tree and a.frame is b.frame
    if isinstance(a, Static) and isinstance(b, Static):
        x, y = a.value, b.value
        return x is y or (isinstance(x, str | Type) and type(x) is type(y) and x == y)
    return a is b


class Widener:
    """Finds the kinds for one branch or loop. It is made before that starts.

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

    def widen(self, kind: Kind, item: Item, name: str) -> Kind:
        """A kind that also holds `item`. None holds nothing yet."""
        if isinstance(kind, Refused) or item is UNREACHED:
            return kind
        if isinstance(item, Refused):
            return item
        if item is UNBOUND or isinstance(item, Maybe) or isinstance(kind, MaybeUnbound):
            inner = kind.kind if isinstance(kind, MaybeUnbound) else kind
            if item is not UNBOUND:
                inner = self.widen(inner, item.item if isinstance(item, Maybe) else item, name)
            return inner if isinstance(inner, Refused) else MaybeUnbound(inner)
        kinds: list[Kind] = (
            list(kind.kinds) if isinstance(kind, OneOf) else [kind] * (kind is not None)
        )
        for option in item.options if isinstance(item, Either) else [item]:
            may_spread = name in self.spreading and len(kinds) == 1 and option is item
            place = self.place(kinds, option, may_spread)
            found = self._widen_one(kinds[place] if place < len(kinds) else None, option, name)
            if isinstance(found, Refused):
                return found
            kinds[place : place + 1] = [found]
        constants = sum(isinstance(own, Same) for own in kinds)
        if constants > _MAX_CONSTANTS or len(kinds) - constants > _MAX_KINDS:
            return _mixed(name)
        return kinds[0] if len(kinds) == 1 else OneOf(tuple(kinds))

    def _is_kept(self, item: Item) -> bool:
        """Whether it holds nothing that was computed in here, and so passes as itself."""
        if isinstance(item, Closure):
            return not item.defaults and any(item.frame is own for own in self.context.frames)
        if isinstance(item, Changing) and not (self.copies_lists and isinstance(item, FixedList)):
            return 0 < item.created < self.started
        return isinstance(item, Static)

    def place(self, kinds: Sequence[Kind], item: Item, may_spread: bool) -> int:
        """The index of the kind that can be widened to hold `item`, or else `len(kinds)`."""
        apart = None if self._is_kept(item) else compounds.taken_apart(item)
        near = len(kinds)
        for place, kind in enumerate(kinds):
            if isinstance(item, Number | View) and isinstance(kind, Type | Aliased | Copied):
                rank = 0 if isinstance(kind, Type) else len(kind.capacity)
                if rank == _rank_of(item):
                    return place
                if may_spread and isinstance(kind, Type) != isinstance(item, Number):
                    near = place
            elif isinstance(kind, Parts) and apart:
                if (kind.form, len(kind.kinds)) == (apart[0], len(apart[1])):
                    return place
            elif isinstance(kind, Same) and _is_same(kind.item, item):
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
            return kind or Same(item)
        if (apart := compounds.taken_apart(item)) is None:
            return _mixed(name)
        form, parts = apart
        kind = kind or Parts((None,) * len(parts), form, frozenset())
        found = [self.widen(own, part, name) for own, part in zip(kind.kinds, parts, strict=True)]
        refused = [own for own in found if isinstance(own, Refused)]
        sites = {item.site, *item.sources} - {None} if isinstance(item, FixedList) else set()
        return refused[0] if refused else Parts(tuple(found), form, kind.sites | sites)

    def _widen_array(
        self, kind: Aliased | Copied | Type | None, item: View | Number, name: str
    ) -> Kind:
        exactly = self.hoister.exactly
        if isinstance(kind, Aliased | Copied):
            type_ = kind.type if isinstance(kind, Copied) else _type_of(kind.storages)
            rank = len(kind.capacity)
            type_ = types.unified(type_, item.type)
            if isinstance(item, Number) and not rank:
                return type_
            if _rank_of(item) != rank and not (isinstance(item, Number) and name in self.spreading):
                return _mixed(name)
            shape = kind.shape if isinstance(kind, Copied) else kind.slots[:rank]
            capacity, nesting = kind.capacity, kind.nesting
            if isinstance(item, View):
                nesting = common_nesting(nesting, item.nesting)
                capacity = tuple(map(self._larger, capacity, item.shape))
                if isinstance(kind, Aliased) and self._can_alias(kind.first, item):
                    storages = tuple(dict.fromkeys(kind.storages + item.storages))
                    slots = tuple(map(self._common, kind.slots, views.slots(item)))
                    return Aliased(storages, slots, capacity, kind.first, nesting)
                shape = tuple(map(self._common_size, shape, item.shape))
                if self.passes is not None:
                    capacity = tuple(map(self._room_to_grow, kind.capacity, shape, item.shape))
            return _copied(type_.stored, shape, capacity, nesting, name)
        assert isinstance(item, View)
        capacity = tuple(map(self.hoister.at_most, item.shape))
        if kind is None and self._can_alias(item, item):
            slots = tuple(map(exactly, views.slots(item)))
            return Aliased(item.storages, slots, capacity, item, item.nesting)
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


def _rank_of(item: View | Number) -> int:
    return item.rank if isinstance(item, View) else 0


def _type_of(storages: Sequence[Storage]) -> Type:
    return View(tuple(storages), (), (), ()).type


def _typical(size: Value) -> int | None:
    """Its value if every size that it is made from were one number, with many divisors."""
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
    return Copied(type_, shape, tuple(filter(None, capacity)), nesting)


def _mixed(name: str) -> Refused:
    return Refused(
        f"{name} holds different kinds of thing on different paths; "
        "keep it a number, an array with as many axes or a tuple of one length throughout"
    )
