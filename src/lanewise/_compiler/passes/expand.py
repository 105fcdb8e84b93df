"""Replaces operations by the programs that define them."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from lanewise._compiler import ir
from lanewise._compiler.builder import Builder
from lanewise._compiler.ir import Compute, Program, Value
from lanewise._compiler.rewriter import Rewriter

# (an operation, the type of its first operand) -> a program from numbers to one number, or None
Definitions = Callable[[str, str], Program | None]


def expand_operations(program: Program, definitions: Definitions) -> Program:
    nodes = (node for node in ir.walk(*program.body.statements) if isinstance(node, Compute))
    if not any(definitions(node.op, node.args[0].type) for node in nodes):
        return program
    return _Expander(Builder(), definitions).rewrite(program)


def inline(
    builder: Builder, callee: Program, args: Sequence[Value], definitions: Definitions
) -> Value:
    call = _Call(builder, definitions)
    call.cells = dict(zip(callee.inputs, args, strict=True))
    call.block(callee.body)
    return call.cells[callee.outputs[0]]


class _Expander(Rewriter):
    def __init__(self, builder: Builder, definitions: Definitions) -> None:
        super().__init__(builder)
        self.definitions = definitions

    def compute(self, old: Compute) -> None:
        callee = self.definitions(old.op, old.args[0].type)
        if callee is None:
            super().compute(old)
            return
        result = inline(self.builder, callee, self.each(old.args), self.definitions)
        self.define(old, self.builder.convert(result, old.type))


class _Call(_Expander):
    cells: dict[ir.Array, Value]

    def load(self, old: ir.Load) -> None:
        if old.array in self.cells:
            self.define(old, self.builder.convert(self.cells[old.array], old.type))
        else:
            super().load(old)

    def store(self, old: ir.Store) -> None:
        self.cells[old.array] = self.value(old.value)
