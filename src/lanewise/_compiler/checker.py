"""Checks that a program is well formed. The tests run it after every pass."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

from lanewise._compiler import ir
from lanewise._compiler.ir import BOOL, INT, Array, Block, Const, Program, Value
from lanewise._compiler.operations import KINDS, OPERATIONS
from lanewise._compiler.printer import format_program


class MalformedProgram(Exception):
    """A fault in the compiler, never in a kernel."""


def check_program(program: Program, after: str = "translation") -> None:
    checker = _Checker()
    try:
        checker.define([*program.sizes.values(), *program.floats.values()])
        for array in program.arrays:
            checker.declare(array)
        checker.block(program.body, [])
    except MalformedProgram as error:
        raise MalformedProgram(f"after {after}: {error}\n{format_program(program)}") from None


def _require(holds: bool, problem: str) -> None:
    if not holds:
        raise MalformedProgram(problem)


def _types(things: Iterable[Value]) -> list[str]:
    return [thing.type for thing in things]


class _Checker:
    def __init__(self) -> None:
        self.defined: set[Any] = set()
        self.visible: dict[Any, None] = {}

    def define(self, things: Iterable[Value | Array]) -> None:
        for thing in things:
            _require(thing not in self.defined, f"{thing.name or 'a value'} is defined twice")
            _require(thing.type in KINDS, f"{thing.type} is not a type")
            self.defined.add(thing)
            self.visible[thing] = None

    def declare(self, array: Array) -> None:
        self.read(array.shape, [INT] * len(array.shape), f"the shape of {array.name}")
        self.define([array])

    def read(self, values: Sequence[Value], types: Sequence[str], what: str) -> None:
        if _types(values) != list(types):
            raise MalformedProgram(f"expected {list(types)} for {what}, got {_types(values)}")
        for value in values:
            if value not in self.visible and not isinstance(value, Const):
                raise MalformedProgram(f"{value.name or 'a value'} is out of scope in {what}")

    def block(self, block: Block, results: Sequence[Value], *parameters: Value) -> None:
        outer = len(self.visible)
        self.define(parameters)
        for node in block.statements:
            self.statement(node)
            self.define(ir.results_of(node))
        self.read(block.yields, _types(results), "a yield")
        while len(self.visible) > outer:
            self.visible.popitem()

    def statement(self, node: ir.Statement) -> None:
        if isinstance(node, ir.Compute):
            self.compute(node)
        elif isinstance(node, ir.Load | ir.Store):
            self.access(node)
        elif isinstance(node, ir.Bound):
            self.read(ir.operands(node), [INT, INT], "a bound")
        elif isinstance(node, ir.Check):
            self.read(ir.operands(node), [BOOL, *_types(node.payload)], "a check")
        elif isinstance(node, ir.Push):
            self.read([node.value], [node.slot.type], "a push")
        elif isinstance(node, ir.Alloc):
            self.declare(node.array)
        elif isinstance(node, ir.If):
            self.read([node.condition], [BOOL], "a condition")
            self.block(node.then, node.results)
            self.block(node.orelse, node.results)
        elif isinstance(node, ir.Loop):
            self.loop(node)

    def compute(self, node: ir.Compute) -> None:
        _require(node.op in OPERATIONS, f"{node.op} is not an operation")
        row = OPERATIONS[node.op]
        _require(len(node.args) == len(row.operands), f"{node.op} has {len(node.args)} operands")
        like = node.args[row.operands.index("T")].type
        types = {"T": like, "B": BOOL, "I": INT, "*": node.type}
        _require(KINDS[like] in row.kinds, f"{node.op} does not take {like}")
        self.read(node.args, [types[letter] for letter in row.operands], node.op)
        _require(node.type == types[row.result], f"{node.op} does not give {node.type}")

    def access(self, node: ir.Load | ir.Store) -> None:
        array = node.array
        _require(array in self.visible or array.data is not None, f"{array.name} is out of scope")
        self.read(node.indices, [INT] * len(array.shape), f"the indices of {array.name}")
        if isinstance(node, ir.Store):
            _require(array.role != "input", f"the input {array.name} is written")
            self.read([node.value], [array.type], f"a store to {array.name}")

    def loop(self, node: ir.Loop) -> None:
        count = node.index.count
        if count is not None:
            self.read([count], [INT], "a count")
        self.read(node.inits, _types(node.carried), "a loop's first values")
        _require(_types(node.results) == _types(node.carried), "a loop's results change type")
        if node.alive is not None:
            _require(_types(node.carried[node.alive :][:1]) == [BOOL], "a loop's flag is no bool")
        if node.reverse:
            _require(count is not None and node.alive is None, "a reverse loop may end early")
        self.block(node.body, node.carried, node.index, *node.carried)
