"""Python's `for` and `while` to IR loops."""

from __future__ import annotations

import ast
from abc import abstractmethod
from collections.abc import Callable, Sequence

from lanewise._compiler.frontend import attributes, iteration, lists, memory, streams
from lanewise._compiler.frontend.comprehensions import Comprehensions
from lanewise._compiler.frontend.context import Unreachable
from lanewise._compiler.frontend.control import ALIVE, BROKE, RESULT, RETURNED, SKIP
from lanewise._compiler.frontend.liveness import (
    accumulated_names,
    carried_names,
    jumps_in,
    summed_names,
)
from lanewise._compiler.frontend.values import (
    FALSE,
    NONE,
    TRUE,
    UNREACHED,
    Fields,
    FixedList,
    Item,
    Iterable,
    Mapping,
    Method,
    Number,
    Shape,
    Static,
    StoredList,
    constant_of,
    parts_of,
    plain,
)
from lanewise._compiler.ir import Value, integer
from lanewise._compiler.primitives import grid

_WRAPPERS = ("enumerate", "zip", "reversed")


class Loops(Comprehensions):
    @abstractmethod
    def run(self, block: list[ast.stmt]) -> None:
        """Translate a block of statements."""

    def do_While(self, node: ast.While) -> None:
        def one_pass(_: Value) -> None:
            self.resume(node.body)
            if self.reachable:
                self.names[ALIVE] = self.choose(
                    self.flag(BROKE), lambda: FALSE, lambda: plain(self.test(node.test))
                )

        self.loop(node, None, plain(self.test(node.test)), one_pass)
        self.finish_loop(node)

    def do_For(self, node: ast.For) -> None:
        call = node.iter
        if isinstance(call, ast.Call) and self.frames[-1].source.path_of(call.func):
            callee = self.evaluate(call.func)
            if isinstance(callee, Static) and callee.value is grid:
                self.over_grid(node, call)
                return
        source = self._live_parts(call) or self.evaluate(call)
        behind = (
            [source] if isinstance(source, FixedList | StoredList) else self._lists_behind(call)
        )
        watched = [(own, _state_of(own)) for own in behind]
        self.each_way(lambda own: self.over(node, own), source)
        for own, state in watched:
            if isinstance(own, FixedList) and _state_of(own) != state:
                lists.must_store(self, own)
            elif _state_of(own) != state:
                self.object_to("this loop changes the length of its list; loop over a copy of it")

    def _live_parts(self, node: ast.expr) -> Iterable | None:
        """`d.items()` or `d.values()`, which give each value as it is when the loop reaches it."""
        match node:
            case ast.Call(ast.Attribute(owner, "items" | "values" as name), [], []):
                own = self._held_by(owner)
                if isinstance(own, Mapping) and len(own.parts) <= iteration.MAX_UNROLLED:
                    method = Method(own, name)
                    return Iterable(
                        (integer(len(own.parts)),),
                        lambda i: attributes.subscript(self, self.call(method), plain(i[0])),
                        is_fixed=True,
                    )
        return None

    def _lists_behind(self, node: ast.expr) -> list[FixedList | StoredList]:
        """Those whose elements Python would read only as the loop reaches them."""
        if isinstance(node, ast.Call) and getattr(node.func, "id", "") in _WRAPPERS:
            return [own for arg in node.args for own in self._lists_behind(arg)]
        own = self._held_by(node)
        return [own] if isinstance(own, FixedList | StoredList) else []

    def _held_by(self, node: ast.expr) -> Item | None:
        """What `a`, `a.b` or `a["b"]` holds, if that can be seen with nothing evaluated."""
        match node:
            case ast.Name(name):
                return self.names.get(name)
            case ast.Attribute(owner, key) | ast.Subscript(owner, ast.Constant(key)):
                own = self._held_by(owner)
                if isinstance(own, Fields):
                    return own.parts.get(key)
                return dict[object, Item](enumerate(parts_of(own or NONE) or ())).get(key)
        return None

    def over(self, node: ast.For, source: Item) -> Item:
        site, count = self.site, len(self.refusals)
        is_fixed = iteration.are_fixed(source) or _appends(node) or site in self.hints.unrolled
        readers = iteration.known_readers(self, source) if is_fixed else None
        if readers is not None:
            self.unrolled(node, readers)
        else:
            own = iteration.iterable_of(self, source)
            self.nest(node, own.shape, (), own.at)
            is_short = all(size.low == size.high <= iteration.MAX_UNROLLED for size in own.shape)
            if len(self.refusals) > count and is_short and not is_fixed:
                self.hints.learn(self.hints.unrolled, site)
        self.finish_loop(node)
        if not self.reachable:
            raise Unreachable
        return NONE

    def nest(
        self, node: ast.For, shape: Shape, indices: Shape, at: Callable[[Shape], Item]
    ) -> None:
        if not shape:
            self.assign(node.target, at(indices))
            self.resume(node.body)
            return

        def one_pass(index: Value) -> None:
            self.nest(node, shape[1:], (*indices, index), at)
            if self.reachable:
                self.names[ALIVE] = plain(self.builder.op("not", self.flag(BROKE)))

        self.loop(node, shape[0], TRUE if jumps_in(node.body) else None, one_pass)

    def loop(
        self,
        node: ast.For | ast.While,
        count: Value | None,
        alive: Number | None,
        one_pass: Callable[[Value], None],
    ) -> None:
        names = list(carried_names(self.frames[-1].tree)[node])
        self.names.update({BROKE: FALSE, RETURNED: FALSE, RESULT: UNREACHED})
        if alive is not None:
            self.names[ALIVE] = alive
            returns = [RETURNED, RESULT] if ast.Return in jumps_in(node.body) else []
            names = [ALIVE, *names, BROKE, *returns]
        outer, self.spreading = self.spreading, tuple(accumulated_names(node))
        try:
            self.repeat(names, count, one_pass)
        finally:
            self.spreading = outer

    def unrolled(self, node: ast.For, readers: Sequence[Callable[[], Item]]) -> None:
        for position, read in enumerate(readers):
            self.assign(node.target, read())
            self.resume(node.body)
            if not self.reachable:
                return
            if constant_of(self.names[BROKE]) is not False:
                rest = readers[position + 1 :]
                if rest:
                    self.branch(self.flag(BROKE), lambda: None, lambda: self.unrolled(node, rest))  # noqa: B023
                return

    def finish_loop(self, node: ast.For | ast.While) -> None:
        if not self.reachable:
            return
        broke = self.flag(BROKE)
        self.names[SKIP] = self.names[BROKE] = self.names[RETURNED]
        if node.orelse:
            self.branch(broke, lambda: None, lambda: self.resume(node.orelse))

    def over_grid(self, node: ast.For, call: ast.Call) -> None:
        frame = self.frames[-1]
        sizes = [self.integer(item, "a loop's bound") for item in self.spread(call.args)]
        if call.keywords or not sizes:
            self.refuse("lw.grid takes one or more integers")
        if jumps_in(node.body) or node.orelse:
            self.refuse("break, return and else cannot be used with lw.grid; loop over range")
        before, totals = frame.names, carried_names(frame.tree)[node]
        for name in sorted(set(totals) - summed_names(node)):
            self.refuse(
                f"{name} is carried between or out of lw.grid iterations, which must be "
                "independent; use range, or only add to it with +="
            )

        def cell(indices: Shape) -> Item:
            start_stream(indices)
            return tuple(map(plain, indices)) if len(indices) > 1 else plain(indices[0])

        def body(indices: Shape) -> None:
            frame.names = dict(before)
            self.assign(node.target, cell(indices))
            self.run(node.body)

        with streams.forking(self, tuple(sizes)) as start_stream:
            if totals:
                # The devices cut any long loop that only sums into parts.
                self.nest(node, tuple(sizes), (), cell)
                self.finish_loop(node)
                return
            memory.each_cell(self, tuple(sizes), body)
        frame.names, self.reachable = before, True

    def flag(self, name: str) -> Value:
        return self.number(self.usable(self.names[name], name))

    def resume(self, block: list[ast.stmt]) -> None:
        """Translate statements that run only where no jump was taken."""
        self.names.update({SKIP: FALSE, BROKE: FALSE, RETURNED: FALSE, RESULT: UNREACHED})
        self.run(block)


def _state_of(own: FixedList | StoredList) -> list[int]:
    if isinstance(own, FixedList):
        return list(map(id, own.parts))
    return [getattr(own.length.storages[0], "written", 0)] if own.length else []


def _appends(loop: ast.For) -> bool:
    """A short loop that builds a list is unrolled, so that the list's length stays known."""
    return any(getattr(node, "attr", "") == "append" for node in ast.walk(loop))
