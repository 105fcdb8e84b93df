"""Carries what a name holds out of a branch, or through a loop, as its kind says.

Numbers and the bounds of views pass as results of the branch or the loop. Other arrays are copied
into memory that is set aside before it.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain, islice
from typing import Any

from lanewise._compiler import ir
from lanewise._compiler.builder import Builder
from lanewise._compiler.frontend import arrays, changes, compounds, memory, sizes, views
from lanewise._compiler.frontend.context import Context
from lanewise._compiler.frontend.kinds import (
    Aliased,
    Copied,
    Kind,
    MaybeUnbound,
    OneOf,
    Parts,
    Same,
    Widener,
)
from lanewise._compiler.frontend.types import Type
from lanewise._compiler.frontend.values import (
    UNBOUND,
    UNREACHED,
    ZERO,
    Changing,
    Either,
    FixedList,
    Item,
    Maybe,
    Number,
    Site,
    Static,
    Storage,
    View,
    nesting_of,
)
from lanewise._compiler.ir import BOOL, INT, Const, Value
from lanewise._compiler.source import Refused


def _pick(builder: Builder, position: Value, values: Sequence[Value]) -> Value:
    result = values[-1]
    for place in reversed(range(len(values) - 1)):
        result = builder.select(builder.op("eq", position, place), values[place], result)
    return result


class Merge(Widener):
    """One branch or loop. Only `flatten` and `copy` are called inside it."""

    def restart(self) -> None:
        super().restart()
        self.buffers: dict[Any, View] = {}
        # The copies that `flatten` has put off: each target, its source, and when it is made.
        self.pending: list[tuple[View, Number | View, Value]] = []
        # The condition under which what is being flattened is there.
        self.when: Value = ir.TRUE
        # The lists, dicts and objects that were taken apart, each with its key.
        self.copied: list[tuple[Any, Changing]] = []

    def prepare(self, kind: Kind, key: Any) -> None:
        """Set memory aside, before the branch or the loop."""
        if isinstance(kind, MaybeUnbound):
            self.prepare(kind.kind, key)
        elif isinstance(kind, Parts | OneOf):
            for k, part in enumerate(kind.kinds):
                self.prepare(part, (key, k))
        elif isinstance(kind, Copied):
            site = self.context.site, key
            self.buffers[key] = memory.allocate(self.context, kind.capacity, kind.type, site)

    def flatten(self, item: Item, kind: Kind, key: Any) -> list[Value]:
        """The scalars that carry `item` as a `kind`. `copy` must follow."""
        context = self.context
        if isinstance(kind, MaybeUnbound):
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
        if isinstance(kind, OneOf):
            place = self.place(kind.kinds, item, True)
            own = (
                self.flatten(item if k == place else UNREACHED, inner, (key, k))
                for k, inner in enumerate(kind.kinds)
            )
            return [ir.Undefined(INT) if item is UNREACHED else ir.integer(place), *chain(*own)]
        if isinstance(kind, Parts):
            if isinstance(item, Changing):
                self.copied.append((key, item))
                item.is_copied |= item.created < self.started
            apart = compounds.taken_apart(item)
            parts = apart[1] if apart else [UNREACHED] * len(kind.kinds)
            pairs = enumerate(zip(parts, kind.kinds, strict=True))
            return [v for k, (p, own) in pairs for v in self.flatten(p, own, (key, k))]
        if isinstance(kind, Aliased):
            if not isinstance(item, View):
                return [ir.Undefined(INT)] * ((len(kind.storages) > 1) + kind.slots.count(None))
            places = [ir.integer(kind.storages.index(storage)) for storage in item.storages]
            is_same = item.storages == kind.storages
            choice = item.choice if is_same else _pick(context.builder, item.choice, places)
            moving = (
                v for v, known in zip(views.slots(item), kind.slots, strict=True) if not known
            )
            return [*[choice] * (len(kind.storages) > 1), *moving]
        return self._flatten_copy(item, kind, self.buffers[key]) if isinstance(kind, Copied) else []

    def _flatten_each(self, item: Either, kind: Kind, key: Any) -> list[Value]:
        """Several options may be of one kind here, such as two lists that a loop copies."""
        builder, outer, rows = self.context.builder, self.when, []
        for k, option in enumerate(item.options):
            self.when = builder.op("and", outer, builder.op("eq", item.tag, k))
            rows.append(self.flatten(option, kind, key))
        self.when = outer
        return [_pick(builder, item.tag, column) for column in zip(*rows, strict=True)]

    def _flatten_copy(self, item: Item, kind: Copied, buffer: View) -> list[Value]:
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
        if isinstance(kind, MaybeUnbound):
            bound = next(values)
            inner = self.assemble(kind.kind, values, key)
            return UNBOUND if kind.kind is None else Maybe(inner, bound)
        if isinstance(kind, Type):
            return Number(next(values), kind)
        if isinstance(kind, Parts | OneOf):
            tag = next(values) if isinstance(kind, OneOf) else ZERO
            parts = [self.assemble(own, values, (key, k)) for k, own in enumerate(kind.kinds)]
            if isinstance(kind, Parts):
                return self._put_together(kind, parts, key)
            return (
                parts[tag.value]
                if isinstance(tag, Const) and tag.value < len(parts)
                else Either(tag, tuple(parts))
            )
        if isinstance(kind, Aliased):
            choice = next(values) if len(kind.storages) > 1 else ZERO
            slots = [known or next(values) for known in kind.slots]
            taken, depth = iter(slots), len(kind.first.starts)
            shape = tuple(islice(taken, kind.first.rank))
            starts, *steps = (tuple(islice(taken, depth)) for _ in range(len(shape) + 1))
            view = View(kind.storages, shape, starts, tuple(steps), choice)
        elif isinstance(kind, Copied):
            view = replace(self.buffers[key], shape=tuple(n or next(values) for n in kind.shape))
        else:
            return kind.item if isinstance(kind, Same) else kind or UNREACHED
        for size, room in zip(view.shape, kind.capacity, strict=True):
            if room and size.serial > self.hoister.mark and size is not room:
                self.context.capacities.setdefault(size, room)
        return replace(view, nesting=kind.nesting)

    def _put_together(self, kind: Parts, parts: list[Item], key: Any) -> Item:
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
    if isinstance(kind, OneOf) or (merge.buffers and not isinstance(kind, Copied)):
        return context.each_way(lambda part: part, Either(position, tuple(parts)))
    if merge.buffers:
        rows = arrays.stacked(context, parts)
        roots = (memory.roots_of(view) for view in memory.views_in(tuple(parts)))
        memory.may_share(context, rows, frozenset().union(*roots))
        rows = replace(rows, nesting=nesting_of(tuple(parts)))
        return arrays.settled(context, views.at(context, rows, [position]))
    columns = zip(*(merge.flatten(part, kind, "") for part in parts), strict=True)
    found = merge.assemble(kind, (_pick(context.builder, position, own) for own in columns), "")
    if isinstance(found, FixedList) and site:
        # To change a row that the data picks, the list of rows must be in memory.
        found.sources = frozenset([site])
    return found
