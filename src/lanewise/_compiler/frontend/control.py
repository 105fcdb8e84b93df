"""Branches and loops, with the names that pass through them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from lanewise._compiler import ir
from lanewise._compiler.frontend import memory, merges
from lanewise._compiler.frontend.context import Context, Unreachable
from lanewise._compiler.frontend.merges import Merge
from lanewise._compiler.frontend.pairs import split
from lanewise._compiler.frontend.values import (
    ONE,
    UNBOUND,
    UNREACHED,
    Buffer,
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


class Control(Context):
    # The names that the loops around here only add to, which may turn from a number into an array.
    spreading: tuple[str, ...] = ()

    def number_of(self, item: Item) -> Number:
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

    def usable(self, item: Item, name: str) -> Item:
        if isinstance(item, Refused):
            self.refuse(item.problem)
        if item is UNBOUND:
            self.refuse(f"{name} is read before it is assigned; give it a value first")
        if item is UNREACHED:
            self.fail(UnboundLocalError, f"{name} is read before it is assigned")
        if isinstance(item, Maybe):
            self.require(item.bound, UnboundLocalError, f"{name} is read before it is assigned")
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
        frame, builder, merge = self.frames[-1], self.builder, Merge(self, None, self.spreading)
        before, blocks, ends = frame.names, (Block(), Block()), []
        for block, side, holds in zip(blocks, (then, orelse), (True, False), strict=True):
            frame.names, self.reachable = dict(before), True
            with builder.inside(block):
                builder.assume(condition, holds)
                self.attempt(side)
            ends.append(frame.names if self.reachable else None)
        self.reachable = ends != [None, None]
        frame.names, kinds, pairs = {}, {}, {}
        for name in {**before, **(ends[0] or {}), **(ends[1] or {})}:
            a, b = pairs[name] = _left_by(ends[0], name), _left_by(ends[1], name)
            old = before.get(name)
            is_kept = (a is UNREACHED or a is old) and (b is UNREACHED or b is old)
            if a is b or is_kept or _ends_early(blocks, ends):
                frame.names[name] = b if a is UNREACHED else a
            else:
                kinds[name] = merge.widen(merge.widen(None, a, name), b, name)
                merge.prepare(kinds[name], name)
        for position, block in enumerate(blocks):
            with builder.inside(block):
                for name, kind in kinds.items():
                    block.yields += merge.flatten(pairs[name][position], kind, name)
                merge.copy()
        merged = iter(builder.join(condition, *blocks))
        for name, kind in kinds.items():
            self.bind(name, merge.assemble(kind, merged, name))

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
        before, site = frame.names, (self.site, len(self.loops))
        merge, kinds = Merge(self, count or ONE, self.spreading), {}
        for name in names:
            known = self.hints.types.get((site, name))
            kinds[name] = merge.widen(known, before.get(name, UNBOUND), name)
        shared: dict[Any, frozenset[Storage]] = {}
        others = self._named_elsewhere(names)

        def flatten(held: dict[str, Item]) -> list[Value]:
            parts = (merge.flatten(held.get(n, UNBOUND), kind, n) for n, kind in kinds.items())
            return [value for part in parts for value in part]

        def take(values: list[Value]) -> None:
            frame.names, self.reachable, remaining = dict(before), True, iter(values)
            for name, kind in kinds.items():
                self.bind(name, merge.assemble(kind, remaining, name))

        def body(index: ir.Index, carried: list[Value]) -> list[Value]:
            take(carried)
            with self.looping(index):
                self.attempt(lambda: run(index))
            return carried

        while True:
            merge.restart()
            with builder.inside(Block()) as attempt:
                frame.names = before
                for name, kind in kinds.items():
                    merge.prepare(kind, name)
                for key, buffer in merge.buffers.items():
                    memory.may_share(self, buffer, shared.get(key, frozenset()))
                inits = flatten(before)
                merge.copy(others)
                results = builder.loop(count, inits, body, alive=0 if ALIVE in kinds else None)
                loop = attempt.statements[-1]
            assert isinstance(loop, ir.Loop)
            if not self.reachable:
                break
            grown = {n: merge.widen(k, frame.names.get(n, UNBOUND), n) for n, k in kinds.items()}
            if grown != kinds:
                kinds = grown
                continue
            with builder.inside(loop.body):
                loop.body.yields = split(flatten(frame.names))
                merge.copy()
            if not self._share_more(merge, shared):
                break
        builder.block.statements += attempt.statements
        self.hints.types.update({(site, n): k for n, k in kinds.items() if merges.is_plain(k)})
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


def _ends_early(blocks: Sequence[Block], ends: Sequence[object]) -> bool:
    """Whether one side does nothing but fail, so that the other becomes part of the outer block."""
    for block, end in zip(blocks, ends, strict=True):
        only = block.statements[0] if len(block.statements) == 1 else None
        if end is None and isinstance(only, ir.Check) and only.condition is ir.FALSE:
            return True
    return False


def _left_by(names: dict[str, Item] | None, name: str) -> Item:
    """What one side of a branch leaves in a name. After a return, only the flags matter."""
    if names is None or (name not in FLAGS and constant_of(names.get(RETURNED, UNBOUND))):
        return UNREACHED
    return names.get(name, UNBOUND)
