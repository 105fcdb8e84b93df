"""Branches and loops, with the names that pass through them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from lanewise._compiler import ir
from lanewise._compiler.frontend import changes, memory
from lanewise._compiler.frontend.context import Context, ReadOnly, Refusal, Unreachable
from lanewise._compiler.frontend.kinds import is_plain
from lanewise._compiler.frontend.merges import Merge
from lanewise._compiler.frontend.pairs import split
from lanewise._compiler.frontend.values import (
    ONE,
    UNBOUND,
    UNREACHED,
    Buffer,
    Either,
    Fields,
    Item,
    Maybe,
    Number,
    Storage,
    View,
    constant_of,
    describe,
)
from lanewise._compiler.ir import Block, Const, Value
from lanewise._compiler.source import Refused

# Flags that stand in for jumps. No Python name can collide with them.
SKIP, BROKE, RETURNED, RESULT = "<skip>", "<break>", "<return>", "the returned value"
FLAGS = (SKIP, BROKE, RETURNED, RESULT)
ALIVE = "<alive>"
_CHOSEN = "this expression"

# What each thing that a scope changed held at its end.
Left = dict[Fields, dict[Any, Item]]


class Control(Context):
    # The names that the loops around here only add to, which may turn from a number into an array.
    spreading: tuple[str, ...] = ()

    def number_of(self, item: Item) -> Number:
        if isinstance(item, Either):
            item = self.each_way(self.number_of, item)
        if isinstance(item, View) and not item.rank:
            return memory.read(self, item)
        if not isinstance(item, Number):
            self.refuse(f"expected a number, got {describe(item)}")
        return item

    def bind(self, name: str, item: Item) -> None:
        named = item.value if isinstance(item, Number) else None
        if name.isidentifier() and named and not isinstance(named, Const):
            named.name = named.name or name
        if name.isidentifier() and isinstance(item, View) and isinstance(item.storages[0], Buffer):
            item.storages[0].array.name = item.storages[0].array.name or name
        self.names[name] = item

    def usable(self, item: Item, name: str, kind: type[Exception] = UnboundLocalError) -> Item:
        if isinstance(item, Refused):
            self.refuse(item.problem)
        if item is UNBOUND:
            self.refuse(f"{name} is read before it is assigned; give it a value first")
        if item is UNREACHED:
            self.fail(UnboundLocalError, f"{name} is read before it is assigned")
        if isinstance(item, Maybe):
            self.require(item.bound, kind, f"{name} is read before it is assigned")
            return item.item
        return item

    def attempt(self, build: Callable[[], None]) -> None:
        try:
            build()
        except Unreachable:
            self.reachable = False

    def branch(
        self, condition: Value, then: Callable[[], None], orelse: Callable[[], None]
    ) -> None:
        """Translate both sides, and merge what they leave in the names."""
        if isinstance(condition, Const):
            (then if condition.value else orelse)()
            return

        def side(build: Callable[[], None], holds: bool) -> None:
            self.builder.assume(condition, holds)
            self.branches += 1
            try:
                build()
            finally:
                self.branches -= 1

        join = partial(self.builder.join, condition)
        self.fork(partial(side, then, True), partial(side, orelse, False), join)

    def fork(
        self,
        then: Callable[[], None],
        orelse: Callable[[], None],
        join: Callable[[Block, Block], list[Value]],
        may_end_early: bool = True,
    ) -> None:
        """`join` emits the two blocks, and gives the values that come out of the one that runs."""
        frame, builder, merge = self.frames[-1], self.builder, Merge(self, None, self.spreading)
        before, outer, blocks, ends, lefts = frame.names, builder.block, (Block(), Block()), [], []
        for block, side in zip(blocks, (then, orelse), strict=True):
            frame.names, self.reachable = dict(before), True
            with builder.inside(block), changes.scope(self, outer) as left:
                self.attempt(side)
            ends.append(frame.names if self.reachable else None)
            lefts.append(left)
        self.reachable = ends != [None, None]
        slots = _Slots()
        for left in lefts:
            slots.add(left)
        held = {**before, **slots.read({})}
        pairs = {
            name: [_left_by(end, name) for end in ends]
            for name in {**before, **(ends[0] or {}), **(ends[1] or {})}
        }
        for end, left in zip(ends, lefts, strict=True):
            for name, item in slots.read(left).items():
                pairs.setdefault(name, []).append(UNREACHED if end is None else item)
        frame.names, kinds = {}, {}
        ends_early = may_end_early and _ends_early(blocks, ends)
        for name, (a, b) in pairs.items():
            old = held.get(name)
            is_kept = (a is UNREACHED or a is old) and (b is UNREACHED or b is old)
            if a is b or is_kept or ends_early:
                frame.names[name] = b if a is UNREACHED else a
            else:
                kinds[name] = merge.widen(merge.widen(None, a, name), b, name)
                merge.prepare(kinds[name], name)
        for position, block in enumerate(blocks):
            with builder.inside(block):
                for name, kind in kinds.items():
                    block.yields += merge.flatten(pairs[name][position], kind, name)
                merge.copy()
        merged = iter(join(*blocks))
        for name, kind in kinds.items():
            self.bind(name, merge.assemble(kind, merged, name))
        slots.write(self, frame.names)

    def each_way(self, function: Callable[..., Item], *items: Item) -> Item:
        """A way that is refused, as arithmetic on None is, becomes an error where it is taken."""
        either = next((item for item in items if isinstance(item, Either)), None)
        if either is None:
            return function(*items)
        frame, refused = self.frames[-1], []

        def one(k: int) -> Item:
            block, names, node = self.builder.block, frame.names, frame.node
            start, count = len(block.statements), len(self.refusals)
            try:
                own = (either.options[k] if item is either else item for item in items)
                return self.each_way(function, *own)
            except Refusal as error:
                if isinstance(error, ReadOnly) or len(self.refusals) == count:
                    raise
                refused.append(found := self.withdraw(count))
            del block.statements[start:]
            frame.names, frame.node = names, node
            problem = next(iter(found.values())).replace("{", "{{").replace("}", "}}")
            self.require(ir.FALSE, TypeError, problem)
            raise Unreachable

        def from_(k: int) -> Item:
            if k == len(either.options) - 1:
                return one(k)
            is_taken = self.builder.op("eq", either.tag, k)
            return self.choose(is_taken, partial(one, k), partial(from_, k + 1))

        try:
            return from_(0)
        except Unreachable:
            if len(refused) < len(either.options):
                raise
        self.refusals.update(refused[-1])
        self.reachable = True
        raise Refusal

    def choose(
        self, condition: Value, then: Callable[[], Item], orelse: Callable[[], Item]
    ) -> Item:
        self.branch(
            condition, lambda: self.bind(_CHOSEN, then()), lambda: self.bind(_CHOSEN, orelse())
        )
        if not self.reachable:
            raise Unreachable
        return self.usable(self.names.pop(_CHOSEN), _CHOSEN)

    def repeat(
        self, names: Sequence[str], count: Value | None, run: Callable[[Value], None]
    ) -> None:
        """A loop that carries `names`. It is translated until their kinds stop growing."""
        if count is not None and count.high <= 0:
            return
        frame, builder = self.frames[-1], self.builder
        before, site, location = frame.names, (self.site, len(self.loops)), self.location
        merge, kinds = Merge(self, count or ONE, self.spreading), {}
        for name in names:
            known = self.hints.types.get((site, name))
            kinds[name] = merge.widen(known, before.get(name, UNBOUND), name)
        shared: dict[Any, frozenset[Storage]] = {}
        others, outer, slots = self._named_elsewhere(names), builder.block, _Slots()
        lefts: list[Left] = []
        complaints = len(self.refusals)

        def flatten(held: dict[str, Item]) -> list[Value]:
            parts = (merge.flatten(held.get(n, UNBOUND), kind, n) for n, kind in kinds.items())
            return [value for part in parts for value in part]

        def take(values: list[Value]) -> None:
            frame.names, self.reachable, remaining = dict(before), True, iter(values)
            for name, kind in kinds.items():
                self.bind(name, merge.assemble(kind, remaining, name))
            slots.write(self, frame.names)

        def body(index: ir.Index, carried: list[Value]) -> list[Value]:
            with changes.scope(self, outer) as left:
                take(carried)
                with self.looping(index):
                    self.attempt(lambda: run(index))
            lefts.append(left)
            return carried

        while True:
            merge.restart()
            with builder.inside(Block()) as attempt:
                frame.names = before
                for name, kind in kinds.items():
                    merge.prepare(kind, name)
                for key, buffer in merge.buffers.items():
                    memory.may_share(self, buffer, shared.get(key, frozenset()))
                inits = flatten(before | slots.read({}))
                # An array in a dict or an object may have names that were not looked for.
                merge.copy(None if slots.places else others)
                results = builder.loop(count, inits, body, alive=0 if ALIVE in kinds else None)
                loop = attempt.statements[-1]
            assert isinstance(loop, ir.Loop)
            loop.index.location = location
            if not self.reachable:
                break
            slots.add(left := lefts.pop())
            after = frame.names | slots.read(left)
            first = {
                n: merge.widen(None, i, n) for n, i in slots.read({}).items() if n not in kinds
            }
            grown = {
                n: merge.widen(k, after.get(n, UNBOUND), n) for n, k in (kinds | first).items()
            }
            if len(self.refusals) > complaints:
                # A line may have been refused only for what a name holds in the first pass.
                hoped = kinds | {n: k for n, k in grown.items() if not isinstance(k, Refused)}
                if hoped != kinds:
                    self.withdraw(complaints)
                    grown = hoped
            if grown != kinds:
                kinds = grown
                continue
            with builder.inside(loop.body):
                loop.body.yields = split(flatten(after))
                merge.copy()
            if not self._share_more(merge, shared):
                break
        builder.block.statements += attempt.statements
        self.hints.types.update({(site, n): k for n, k in kinds.items() if is_plain(k)})
        take(results)

    def _named_elsewhere(self, names: Sequence[str]) -> frozenset[Storage]:
        """The storages that more than one name can reach, or a name that the loop leaves alone."""
        found: set[Storage] = set(self.outputs)
        seen: set[Storage] = set()
        if not any(any(memory.views_in(self.names.get(name, UNBOUND))) for name in names):
            return frozenset()
        for frame in self.frames:
            for name, item in frame.names.items():
                for view in memory.views_in(item):
                    roots = memory.roots_of(view)
                    found |= roots & seen if frame is self.frames[-1] and name in names else roots
                    seen |= roots
        return frozenset(found)

    def _share_more(self, merge: Merge, shared: dict[Any, frozenset[Storage]]) -> bool:
        """Note what a pass leaves shared. If that is news, the next pass must know of it."""
        token_of = {key: buffer.storages[0] for key, buffer in merge.buffers.items()}
        has_grown = False
        for key, storage in token_of.items():
            older = frozenset(root for root in storage.origins if root.created < merge.started)
            inner = storage.origins - older
            twins = [
                other
                for other, own in token_of.items()
                if other != key and not inner.isdisjoint(own.origins)
            ]
            for other in twins:
                if shared.get(key, frozenset()).isdisjoint(shared.get(other, frozenset())):
                    token = Storage((), storage.type, 0)
                    shared[other] = shared.get(other, frozenset()) | {token}
                    older |= {token}
            has_grown |= not older <= shared.get(key, frozenset())
            shared[key] = shared.get(key, frozenset()) | older
        return has_grown


class _Slots:
    """The parts of dicts and objects that changed, under names by which they are merged."""

    def __init__(self) -> None:
        self.places: dict[tuple[Fields, Any], str] = {}

    def add(self, left: Left) -> None:
        for thing, parts in left.items():
            for key in {**thing.parts, **parts}:
                if thing.parts.get(key) is not parts.get(key):
                    name = (
                        f"the part {key!r} (change {len(self.places) + 1}) of a dict or an object"
                    )
                    self.places.setdefault((thing, key), name)

    def read(self, left: Left) -> dict[str, Item]:
        return {
            name: left.get(thing, thing.parts).get(key, UNBOUND)
            for (thing, key), name in self.places.items()
        }

    def write(self, context: Context, names: dict[str, Item]) -> None:
        for (thing, key), name in self.places.items():
            item = names.pop(name, UNREACHED)
            if item is UNBOUND:
                changes.editable(context, thing).pop(key, None)
            elif item is not UNREACHED:
                changes.editable(context, thing)[key] = item


def _ends_early(blocks: Sequence[Block], ends: Sequence[object]) -> bool:
    """Whether one side does nothing but fail, so that the other becomes part of the outer block."""
    for block, end in zip(blocks, ends, strict=True):
        only = block.statements[0] if len(block.statements) == 1 else None
        if end is None and isinstance(only, ir.Check) and only.condition is ir.FALSE:
            return True
    return False


def _left_by(names: dict[str, Item] | None, name: str) -> Item:
    """What one side of a branch leaves in a name. After a return, only the flags matter."""
    if names is None or (
        name not in (*FLAGS, _CHOSEN) and constant_of(names.get(RETURNED, UNBOUND))
    ):
        return UNREACHED
    return names.get(name, UNBOUND)
