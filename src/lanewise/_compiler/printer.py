"""A program as text, for people and for tests. Equal programs print alike."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any

from lanewise._compiler import ir
from lanewise._compiler.ir import Array, Block, Const, Program, Value


def format_program(program: Program) -> str:
    printer = _Printer()
    head = [f"size {printer.typed(size)}" for size in program.sizes.values()]
    head += [f"option {printer.typed(option)}" for option in program.floats.values()]
    head += [printer.array(array) for array in program.arrays]
    body = list(printer.block(program.body))
    head += [printer.array(a) for a in printer.names if isinstance(a, Array) and a.data is not None]
    return "\n".join([f"program {program.name}:", *(f"  {line}" for line in head), *body, ""])


class _Printer:
    def __init__(self) -> None:
        self.names: dict[Any, str] = {}
        self.counts: dict[str, int] = {}

    def name(self, thing: Value | Array | ir.Slot) -> str:
        if isinstance(thing, Const):
            return "undefined" if isinstance(thing, ir.Undefined) else repr(thing.value)
        if thing not in self.names:
            hint = f"tape{thing.tape}" if isinstance(thing, ir.Slot) else thing.name
            stem = ("%" if isinstance(thing, Value) else "@") + hint.replace(" ", "_")
            count = self.counts[stem] = self.counts.get(stem, -1) + 1
            self.names[thing] = f"{stem}{count}" if not hint else stem + f".{count}" * bool(count)
        return self.names[thing]

    def each(self, values: Iterable[Value]) -> str:
        return ", ".join(map(self.name, values))

    def typed(self, *values: Value) -> str:
        return ", ".join(f"{self.name(value)}: {value.type}" for value in values)

    def array(self, array: Array) -> str:
        role = array.role if array.data is None else "table"
        notes = [f"kept as {array.dtype}"] * (array.dtype != array.type)
        notes += ["complete"] * array.complete + ["summed"] * array.summed
        head = f"{role} {self.name(array)}: {array.type}[{self.each(array.shape)}]"
        return ", ".join([head, *notes])

    def block(self, block: Block) -> Iterator[str]:
        for node in block.statements:
            yield from (f"  {line}" for line in self.statement(node))
        if block.yields:
            yield f"  yield {self.each(block.yields)}"

    def statement(self, node: ir.Statement) -> Iterator[str]:
        defined = ir.results_of(node)
        yield (f"{self.typed(*defined)} = " if defined else "") + self.action(node)
        for number, block in enumerate(ir.blocks_of(node)):
            if number and (block.statements or block.yields):
                yield "else:"
            yield from self.block(block)

    def action(self, node: ir.Statement) -> str:
        if isinstance(node, ir.Load | ir.Store):
            cell = f"{self.name(node.array)}[{self.each(node.indices)}]"
            if isinstance(node, ir.Load):
                return f"load {cell}"
            return f"{node.mode} {cell}, {self.name(node.value)}"
        if isinstance(node, ir.Alloc):
            return self.array(node.array)
        if isinstance(node, ir.If):
            return f"if {self.name(node.condition)}:"
        if isinstance(node, ir.Loop):
            return self.loop(node)
        words = [node.op if isinstance(node, ir.Compute) else type(node).__name__.lower()]
        words += [self.name(node.slot)] if isinstance(node, ir.Push | ir.Pop) else []
        return " ".join([*words, self.each(ir.operands(node))]).rstrip()

    def loop(self, node: ir.Loop) -> str:
        words = ["parallel"] * node.parallel + ["reverse"] * node.reverse
        words += ["loop", self.name(node.index)]
        if node.index.count is not None:
            words += ["below", self.name(node.index.count)]
        if node.carried:
            pairs = zip(node.carried, node.inits, strict=True)
            words += ["with", ", ".join(f"{self.name(a)} = {self.name(b)}" for a, b in pairs)]
        if node.alive is not None:
            words += ["while", self.name(node.carried[node.alive])]
        return " ".join(words) + ":"
