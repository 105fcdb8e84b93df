"""Builds IR, folding constants, sharing repeated work and dropping proven checks as it goes."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from lanewise._compiler import folding, ir, ranges
from lanewise._compiler.failure import Failure, Location
from lanewise._compiler.folding import identity, is_constant
from lanewise._compiler.ir import BOOL, INT, Array, Block, Compute, Const, Index, Value
from lanewise._compiler.operations import OPERATIONS, Operation, interval, is_always_defined
from lanewise._dtypes import integer_limits

_MAX_SPECULATED = 8

Branch = Callable[[], Sequence[Value] | None]
LoopBody = Callable[[Index, list[Value]], Sequence[Value] | None]


class Builder:
    def __init__(self) -> None:
        self.block = Block()
        self._known: dict[Any, Value] = {}
        self._facts: list[ranges.Form] = []
        # Gives the user's line that is being built, for `explain` to name.
        self.locate: Callable[[], Location | None] = lambda: None

    def emit(self, statement: ir.Statement) -> None:
        self.block.statements.append(statement)

    @contextmanager
    def inside(self, block: Block) -> Iterator[Block]:
        """Build into `block`; what is learnt there is forgotten on leaving."""
        outer, known, facts = self.block, len(self._known), len(self._facts)
        self.block = block
        try:
            yield block
        finally:
            self.block = outer
            del self._facts[facts:]
            while len(self._known) > known:
                self._known.popitem()

    def assume(self, condition: Value, holds: bool = True) -> None:
        self._facts += ranges.facts_of(condition, holds)

    def proves(self, goal: ranges.Form) -> bool:
        return ranges.is_non_negative(goal, self._facts)

    def op(self, op: str, *operands: Value | float, type_: str | None = None) -> Value:
        """One operation. A Python number takes the type of the operands beside it."""
        row = OPERATIONS[op]
        given = zip(operands, row.operands, strict=True)
        like = next(a.type for a, letter in given if letter == "T" and isinstance(a, Value))
        types = {"T": like, "B": BOOL, "I": INT}
        args = tuple(
            a if isinstance(a, Value) else Const(a, types[letter])
            for a, letter in zip(operands, row.operands, strict=True)
        )
        type_ = type_ or types[row.result]
        if row.commutes and isinstance(args[0], Const):
            args = args[::-1]
        folded = self._convert(args[0], type_) if row.result == "*" else _fold(row, args, type_)
        if folded is not None:
            return folded
        key = (op, type_, *map(identity, args))
        if key not in self._known:
            value = Compute(op, args, type_)
            if type_ == INT:
                value.low, value.high = interval(op, args)
                if value.low == value.high:
                    return ir.integer(value.low)
            if op in ("floordiv", "mod", "convert"):
                value.location = self.locate()
            self._known[key] = value
            self.emit(value)
        return self._known[key]

    def convert(self, value: Value, type_: str) -> Value:
        return self.op("convert", value, type_=type_)

    def _convert(self, value: Value, type_: str) -> Value | None:
        """A shorter way to the same number, if there is one."""
        if isinstance(value, Compute) and ir.is_float(type_) and value.type != type_:
            source = value.args[0]
            is_exact = source.type != INT or max(-source.low, source.high) <= 2**53
            if value.op == "convert" and value.type == ir.F64 and is_exact:
                return self.convert(source, type_)
            if value.op == "select" and all(isinstance(side, Const) for side in value.args[1:]):
                return self.select(source, *(self.convert(side, type_) for side in value.args[1:]))
        return folding.convert(value, type_)

    def select(self, condition: Value, a: Value, b: Value) -> Value:
        if a.type == BOOL and not any(isinstance(side, ir.Undefined) for side in (a, b)):
            if is_constant(b, False):
                return self.op("and", condition, a)
            if is_constant(a, True):
                return self.op("or", condition, b)
        return self.op("select", condition, a, b)

    def load(self, array: Array, indices: Sequence[Value]) -> Value:
        if array.data is not None:
            cell = [index.value for index in indices if isinstance(index, Const)]
            within = (0 <= k < size for k, size in zip(cell, array.data.shape, strict=False))
            if len(cell) == len(indices) and all(within):
                return Const(array.data[tuple(cell)].item(), array.type)
        key = (array, *map(identity, indices))
        if key in self._known:
            return self._known[key]
        value = ir.Load(array, tuple(indices))
        value.location = self.locate()
        if array.role == "input":
            self._known[key] = value
            if array.type == INT and array.dtype not in (BOOL, "uint64"):
                value.low, value.high = integer_limits(array.dtype)
        self.emit(value)
        return value

    def store(
        self, array: Array, indices: Sequence[Value], value: Value, mode: ir.StoreMode = "set"
    ) -> None:
        self.emit(ir.Store(array, tuple(indices), value, mode, self.locate()))

    def bound(self, index: Value, size: Value, failure: Failure) -> Value:
        key = ("bound", identity(index), identity(size))
        if key in self._known:
            return self._known[key]
        if self.proves(ranges.form(index)) and self.proves(ranges.difference(size, index, -1)):
            return index
        if index.high < 0 and self.proves(ranges.combine(ranges.form(size), ranges.form(index), 1)):
            return self.op("add", size, index)
        value = self._known[key] = ir.Bound(index, size, failure)
        self.emit(value)
        return value

    def check(self, condition: Value, failure: Failure, payload: Sequence[Value] = ()) -> None:
        if not is_constant(condition, True):
            self.emit(ir.Check(condition, failure, tuple(payload)))
            self.assume(condition)

    def pop(self, slot: ir.Slot) -> Value:
        value = ir.Pop(slot)
        self.emit(value)
        return value

    def scratch(self, name: str, type_: str, shape: Sequence[Value]) -> Array:
        array = Array(name, "scratch", type_, type_, tuple(shape))
        self.emit(ir.Alloc(array, self.locate()))
        return array

    def branch(self, condition: Value, then: Branch, orelse: Branch = lambda: ()) -> list[Value]:
        if isinstance(condition, Const):
            return list((then if condition.value else orelse)() or ())
        blocks = Block(), Block()
        for block, build, holds in zip(blocks, (then, orelse), (True, False), strict=True):
            with self.inside(block):
                self.assume(condition, holds)
                block.yields = list(build() or ())
        return self.join(condition, *blocks)

    def join(self, condition: Value, then: Block, orelse: Block) -> list[Value]:
        """Emit a choice between two finished blocks, and give the values that come out of it."""
        for block, other, holds in ((then, orelse, False), (orelse, then, True)):
            only = block.statements[0] if len(block.statements) == 1 else None
            if isinstance(only, ir.Check) and is_constant(only.condition, False):
                passes = condition if holds else self.op("not", condition)
                self.check(passes, only.failure, only.payload)
                self.block.statements += other.statements
                return other.yields
        pairs = list(zip(then.yields, orelse.yields, strict=True))
        statements = then.statements + orelse.statements
        if len(statements) <= _MAX_SPECULATED and all(map(_is_harmless, statements)):
            self.block.statements += statements
            return [self.select(condition, a, b) for a, b in pairs]
        # An undefined value equals zero, but must not stand in for a zero that is read.
        merged = [b if isinstance(a, ir.Undefined) else a for a, b in pairs]
        kept = [k for k, (a, b) in enumerate(pairs) if identity(a) != identity(b)]
        for k in kept:
            merged[k] = merge_of(*pairs[k])
        then.yields, orelse.yields = ([pairs[k][side] for k in kept] for side in (0, 1))
        self.emit(ir.If(condition, then, orelse, [merged[k] for k in kept]))
        return merged

    def loop(
        self,
        count: Value | None,
        inits: Sequence[Value],
        body: LoopBody,
        *,
        name: str = "",
        alive: int | None = None,
        reverse: bool = False,
        parallel: bool = False,
    ) -> list[Value]:
        if count is not None and count.high <= 0:
            return list(inits)
        index = Index(count, name)
        index.location = self.locate()
        carried = [Value(init.type, init.name) for init in inits]
        with self.inside(Block()) as block:
            if count is not None:
                self._facts.append(ranges.combine(ranges.form(count), {None: -1}, 1))
            block.yields = list(body(index, carried) or ())
        results = [Value(value.type, value.name) for value in carried]
        self.emit(ir.Loop(index, carried, list(inits), block, results, alive, reverse, parallel))
        return list(results)

    def each(self, shape: Sequence[Value], body: Callable[[tuple[Value, ...]], None]) -> None:
        """Visit every cell of `shape`, in parallel loops."""

        def nest(indices: tuple[Value, ...]) -> None:
            if len(indices) == len(shape):
                body(indices)
            else:
                self.loop(shape[len(indices)], [], lambda i, _: nest((*indices, i)), parallel=True)

        nest(())

    def fill(self, array: Array, value: Value | None = None) -> None:
        filler = value or Const(0, array.type)
        self.each(array.shape, lambda cell: self.store(array, cell, filler))

    def copy(self, source: Array, target: Array, mode: ir.StoreMode = "set") -> None:
        self.each(
            source.shape, lambda cell: self.store(target, cell, self.load(source, cell), mode)
        )


def merge_of(a: Value, b: Value) -> Value:
    return Value(a.type, a.name or b.name, min(a.low, b.low), max(a.high, b.high))


def _fold(row: Operation, args: tuple[Value, ...], type_: str) -> Value | None:
    simpler: Value | None = row.simplify(*args) if row.simplify else None
    constants = [arg for arg in args if isinstance(arg, Const)]
    if simpler is not None or row.exact is None or len(constants) < len(args):
        return simpler
    if not ir.is_float(type_):
        return Const(row.exact(*map(folding.rounded, constants)), type_)
    if len(args) == 1:
        return Const(row.exact(constants[0].value), type_)
    with np.errstate(all="ignore"):
        return Const(row.exact(*(np.dtype(type_).type(x.value) for x in constants)), type_)


def _is_harmless(statement: ir.Statement) -> bool:
    """Whether it may run where its branch is not taken. Floats stay put, for their derivatives."""
    return (
        isinstance(statement, Compute)
        and not ir.is_float(statement.type)
        and is_always_defined(statement)
        and not OPERATIONS[statement.op].is_slow
    )
