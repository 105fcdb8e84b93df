"""Python's `for` and `while` to IR loops."""

from __future__ import annotations

import ast
from abc import abstractmethod
from collections.abc import Callable

from lanewise._compiler import ir
from lanewise._compiler.frontend import items
from lanewise._compiler.frontend.expressions import BROKE, RESULT, RETURNED, SKIP, Expressions
from lanewise._compiler.frontend.items import UNBOUND, UNREACHED, Item, Static
from lanewise._compiler.frontend.liveness import carried_names, jumps_in
from lanewise._compiler.ir import FALSE, TRUE, Block, Const, Value
from lanewise._compiler.primitives import grid

_ALIVE = "<alive>"


class Loops(Expressions):
    loop_depth = 0

    @abstractmethod
    def run(self, block: list[ast.stmt]) -> None:
        """Translate a block of statements."""

    @abstractmethod
    def assign(self, target: ast.expr, item: Item) -> None:
        """Translate an assignment."""

    def do_While(self, node: ast.While) -> None:
        self.repeat(node, None, lambda _: None)

    def do_For(self, node: ast.For) -> None:
        call = node.iter
        callee = self.evaluate(call.func) if isinstance(call, ast.Call) else None
        function = callee.value if isinstance(callee, Static) else None
        if not isinstance(call, ast.Call) or not (function is range or function is grid):
            self.refuse("a for loop runs over range(...) or lw.grid(...); write range(len(x))")
        bounds = [self.integer(item, "a loop's bound") for item in self.spread(call.args)]
        if call.keywords or not bounds or (function is range and len(bounds) > 3):
            self.refuse("range takes one to three integers, and lw.grid one or more")
        if function is grid:
            self.over_grid(node, bounds)
        else:
            start, stop = (ir.integer(0), bounds[0]) if len(bounds) == 1 else bounds[:2]
            self.over_range(node, start, stop, bounds[2] if len(bounds) == 3 else ir.integer(1))

    def over_range(self, node: ast.For, start: Value, stop: Value, step: Value) -> None:
        builder, op = self.builder, self.builder.op
        self.require(op("ne", step, 0), ValueError, "the step of range is zero")
        self.require(op("ne", step, ir.INT_MIN), OverflowError, "the step of range is -2**63")
        rising = op("lt", 0, step)
        low, high = builder.select(rising, start, stop), builder.select(rising, stop, start)
        count = op("sub", high, low)
        wrapped: Value = FALSE
        if high.high - low.low > ir.INT_MAX or high.low - low.high <= ir.INT_MIN:
            wrapped = op("and", op("lt", low, high), op("lt", count, 0))
            saturated = builder.select(wrapped, ir.integer(ir.INT_MAX), count)
            count = builder.select(op("lt", low, high), saturated, ir.integer(0))
        if not (isinstance(step, Const) and abs(step.value) == 1):
            stride = op("max", op("abs", op("max", step, -ir.INT_MAX)), 1)
            count = op("add", op("floordiv", op("sub", count, 1), stride), 1)
            (count,) = builder.branch(
                wrapped, lambda: [self.count_far_apart(low, high, stride)], lambda: [count]
            )

        def enter(index: Value) -> None:
            position = op("add", op("mul", index, step), start)
            if isinstance(rising, Const) and position.low > ir.INT_MIN:
                builder.assume(op("lt", *((position, stop) if rising.value else (stop, position))))
            self.assign(node.target, position)

        self.repeat(node, count, enter)

    def count_far_apart(self, low: Value, high: Value, stride: Value) -> Value:
        """The length of a range whose ends differ by more than 64 bits can hold."""
        op = self.builder.op
        whole = op("sub", op("floordiv", high, stride), op("floordiv", low, stride))
        one_more = op("lt", op("mod", low, stride), op("mod", high, stride))
        count = op("add", whole, self.builder.convert(one_more, ir.INT))
        return self.builder.select(op("le", count, 0), ir.integer(ir.INT_MAX), count)

    def over_grid(self, node: ast.For, sizes: list[Value]) -> None:
        frame = self.frames[-1]
        if jumps_in(node.body) or node.orelse:
            self.refuse("break, return and else cannot be used with lw.grid; loop over range")
        for name in carried_names(frame.source.tree)[node]:
            self.refuse(
                f"{name} is carried between or out of lw.grid iterations, which must be "
                "independent; use range, or add into an array cell with +="
            )
        before, visible, reachable = frame.names, dict(self.shapes), self.reachable

        def body(indices: tuple[Value, ...]) -> None:
            frame.names = dict(before)
            self.assign(node.target, indices if len(indices) > 1 else indices[0])
            self.run_body(node)

        self.builder.each(sizes, body)
        frame.names, self.shapes, self.reachable = before, visible, reachable

    def run_body(self, node: ast.For | ast.While) -> None:
        self.loop_depth += 1
        self.run(node.body)
        self.loop_depth -= 1

    def repeat(
        self, node: ast.For | ast.While, count: Value | None, enter: Callable[[Value], None]
    ) -> None:
        """Translate the body until the kinds of the carried names stop growing."""
        frame, builder, jumps = self.frames[-1], self.builder, jumps_in(node.body)
        names = list(carried_names(frame.source.tree)[node])
        if jumps or isinstance(node, ast.While):
            self.names[_ALIVE] = self.test(node.test) if isinstance(node, ast.While) else TRUE
            names = [_ALIVE, *names, BROKE, *([RETURNED, RESULT] if ast.Return in jumps else [])]
        before, visible, reachable = frame.names, dict(self.shapes), self.reachable
        place = tuple(each.node for each in self.frames)
        kinds = {}
        for name in names:
            hint = self.hints.carried.get((place, name), UNREACHED)
            kinds[name] = items.unify(items.kind_of(before.get(name, UNBOUND)), hint, name, visible)
        grown = False

        def flatten(held: dict[str, Item]) -> list[Value]:
            parts = (
                items.flatten(held.get(name, UNBOUND), kind, builder)
                for name, kind in kinds.items()
            )
            return [value for part in parts for value in part]

        def take(values: list[Value]) -> None:
            frame.names, self.shapes, self.reachable = dict(before), dict(visible), reachable
            remaining = iter(values)
            for name, kind in kinds.items():
                self.bind(name, items.assemble(kind, remaining))

        def body(index: Value, carried: list[Value]) -> list[Value]:
            nonlocal grown
            take(carried)
            self.names.update({BROKE: FALSE, RETURNED: FALSE, RESULT: UNREACHED})
            enter(index)
            self.run_body(node)
            if not self.reachable:
                return carried
            self.decide_next_pass(node)
            for name, kind in kinds.items():
                found = items.kind_of(self.names.get(name, UNBOUND))
                kinds[name] = items.unify(kind, found, name, visible)
                grown |= kinds[name] != kind
            return carried if grown else flatten(self.names)

        while True:
            grown, alive = False, 0 if _ALIVE in kinds else None
            with builder.inside(Block()) as attempt:
                results = builder.loop(count, flatten(before), body, alive=alive)
            if not grown:
                break
        builder.block.statements += attempt.statements
        self.hints.carried.update(
            {(place, name): kind for name, kind in kinds.items() if items.is_plain(kind)}
        )
        take(results)
        broke = self.truth(self.names[BROKE])
        self.names[SKIP] = self.names[BROKE] = self.names[RETURNED]
        if node.orelse:
            self.branch(broke, lambda: None, lambda: self.resume(node.orelse))

    def decide_next_pass(self, node: ast.For | ast.While) -> None:
        broke = self.truth(self.names[BROKE])
        if isinstance(node, ast.While):
            self.names[_ALIVE] = self.choose(broke, lambda: FALSE, lambda: self.test(node.test))
        else:
            self.names[_ALIVE] = self.builder.op("not", broke)

    def resume(self, block: list[ast.stmt]) -> None:
        """Translate statements that run only where no jump was taken."""
        self.names.update({SKIP: FALSE, BROKE: FALSE, RETURNED: FALSE, RESULT: UNREACHED})
        self.run(block)
