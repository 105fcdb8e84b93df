"""The base of every pass: rebuilds a program statement by statement through a `Builder`."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace

from lanewise._compiler import ir
from lanewise._compiler.builder import Builder, LoopBody
from lanewise._compiler.ir import Array, Block, Program, Value


class Rewriter:
    """Copies IR. A pass overrides the statements that it changes.

    `values` and `arrays` map old to new; what they lack stands for itself.
    """

    def __init__(self, builder: Builder | None = None) -> None:
        self.builder = builder or Builder()
        self.values: dict[Value, Value] = {}
        self.arrays: dict[Array, Array] = {}
        # The statement being copied. In a list, the builder sees it with no cycle between the two.
        self.current: list[ir.Statement] = []
        if builder is None:
            current = self.current
            self.builder.locate = lambda: ir.location_of(current[0]) if current else None

    def rewrite(self, program: Program) -> Program:
        self.block(program.body)
        return self.finish(program)

    def finish(self, program: Program) -> Program:
        return replace(
            program,
            inputs=[self.array(array) for array in program.inputs],
            outputs=[self.array(array) for array in program.outputs],
            body=self.builder.block,
        )

    def value(self, old: Value) -> Value:
        return self.values.get(old, old)

    def each(self, olds: Iterable[Value]) -> list[Value]:
        return [self.values.get(old, old) for old in olds]

    def array(self, old: Array) -> Array:
        return self.arrays.get(old, old)

    def define(self, old: Value, new: Value) -> None:
        self.values[old] = new
        if old.name and not new.name and not isinstance(new, ir.Const):
            new.name = old.name

    def bind(self, olds: Sequence[Value], news: Sequence[Value]) -> None:
        """Define `olds` as the first of `news`."""
        for old, new in zip(olds, news, strict=False):
            self.define(old, new)

    def block(self, block: Block) -> list[Value]:
        for statement in block.statements:
            self.statement(statement)
        return self.each(block.yields)

    def statement(self, statement: ir.Statement) -> None:
        self.current[:] = (statement,)
        getattr(self, _HANDLERS[type(statement)])(statement)

    def compute(self, old: ir.Compute) -> None:
        self.define(old, self.builder.op(old.op, *self.each(old.args), type_=old.type))

    def load(self, old: ir.Load) -> None:
        self.define(old, self.builder.load(self.array(old.array), self.each(old.indices)))

    def store(self, old: ir.Store) -> None:
        indices = self.each(old.indices)
        self.builder.store(self.array(old.array), indices, self.value(old.value), old.mode)

    def bound(self, old: ir.Bound) -> None:
        index, size = self.value(old.index), self.value(old.size)
        self.define(old, self.builder.bound(index, size, old.failure))

    def check(self, old: ir.Check) -> None:
        self.builder.check(self.value(old.condition), old.failure, self.each(old.payload))

    def alloc(self, old: ir.Alloc) -> None:
        array = old.array
        self.arrays[array] = self.builder.scratch(array.name, array.type, self.each(array.shape))

    def push(self, old: ir.Push) -> None:
        self.builder.emit(ir.Push(old.slot, self.value(old.value)))

    def pop(self, old: ir.Pop) -> None:
        self.define(old, self.builder.pop(old.slot))

    def branch(self, old: ir.If) -> None:
        results = self.builder.branch(
            self.value(old.condition), lambda: self.block(old.then), lambda: self.block(old.orelse)
        )
        self.bind(old.results, results)

    def loop(self, old: ir.Loop) -> None:
        inits = self.each(old.inits)

        def unless_constant(values: list[Value]) -> list[Value]:
            """A value that no pass changes need not be carried."""
            given = zip(values, inits, old.carried, old.body.yields, strict=True)
            return [init if end is start else value for value, init, start, end in given]

        def body(index: Value, carried: list[Value]) -> list[Value]:
            return self.one_pass(old, index, unless_constant(carried))

        self.bind(old.results, unless_constant(self.loop_like(old, inits, body)))

    def one_pass(self, old: ir.Loop, index: Value, carried: Sequence[Value]) -> list[Value]:
        """Copy the loop's body for this index. The values that it carries come first."""
        self.bind([old.index, *old.carried], [index, *carried])
        return self.block(old.body)

    def count(self, old: ir.Loop) -> Value | None:
        return None if old.index.count is None else self.value(old.index.count)

    def loop_like(
        self, old: ir.Loop, inits: Sequence[Value], body: LoopBody, count: Value | None = None
    ) -> list[Value]:
        """A loop with the count and manner of `old`, whose carried values come first."""
        self.current[:] = (old,)
        return self.builder.loop(
            count or self.count(old),
            inits,
            body,
            name=old.index.name,
            alive=old.alive,
            reverse=old.reverse,
            parallel=old.parallel and not inits,
        )


_HANDLERS = {
    ir.Compute: "compute",
    ir.Load: "load",
    ir.Store: "store",
    ir.Bound: "bound",
    ir.Check: "check",
    ir.Alloc: "alloc",
    ir.Push: "push",
    ir.Pop: "pop",
    ir.If: "branch",
    ir.Loop: "loop",
}
