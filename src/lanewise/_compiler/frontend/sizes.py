"""Sizes as they can be known earlier, where memory for an array has to be set aside."""

from __future__ import annotations

from collections.abc import Mapping
from functools import reduce

from lanewise._compiler import ir
from lanewise._compiler.builder import Builder
from lanewise._compiler.folding import identity
from lanewise._compiler.frontend.values import ONE, Shape
from lanewise._compiler.ir import INT, Compute, Const, Value
from lanewise._signature import MAX_SIZE

_MAX_DEPTH = 40
_MAX_FIXED_CAPACITY = 2**16


def mark() -> int:
    """Of the values in scope later, those made before this are in scope here too."""
    return Value(INT).serial


def any_cell(rank: int) -> Shape:
    """Indices that stand for all, to find out what code for one cell would do."""
    return tuple(Value(INT, "", 0, MAX_SIZE) for _ in range(rank))


def same(a: Value, b: Value) -> bool:
    return bool(identity(a) == identity(b))


def equal(builder: Builder, a: Value, b: Value) -> Value:
    """A subtraction sees through the different ways to write one size."""
    gap = builder.op("sub", a, b)
    return builder.op("eq", gap, 0) if isinstance(gap, Const) else builder.op("eq", a, b)


def product(builder: Builder, shape: Shape) -> Value:
    return reduce(lambda a, b: builder.op("mul", a, b), shape) if shape else ONE


class Hoister:
    """Computes sizes again at an earlier `mark`, where `builder` stands."""

    def __init__(self, builder: Builder, mark: int, capacities: Mapping[Value, Value]) -> None:
        self.builder, self.mark, self.capacities = builder, mark, capacities
        self._exact: dict[Value, Value | None] = {}

    def exactly(self, value: Value, depth: int = _MAX_DEPTH) -> Value | None:
        if isinstance(value, Const) or value.serial < self.mark:
            return value
        if value not in self._exact:
            found = None
            if isinstance(value, Compute) and depth and _cannot_trap(value):
                args = [self.exactly(arg, depth - 1) for arg in value.args]
                if all(args):
                    found = self.builder.op(value.op, *filter(None, args), type_=value.type)
                    self._exact[found] = found
            self._exact[value] = found
        return self._exact[value]

    def at_most(self, value: Value, depth: int = 12) -> Value | None:
        found = self.exactly(value)
        if found is None and depth:
            found = self._bound(value, depth - 1)
        return found or (ir.integer(value.high) if value.high <= _MAX_FIXED_CAPACITY else None)

    def _bound(self, value: Value, depth: int) -> Value | None:
        op = self.builder.op
        if value in self.capacities:
            return self.at_most(self.capacities[value], depth)
        if isinstance(value, ir.Index | ir.Bound):
            size = value.count if isinstance(value, ir.Index) else value.size
            return size and self.at_most(size, depth)
        if not isinstance(value, Compute) or value.type != INT or len(value.args) < 2:
            return None
        first, second = value.args[-2:]
        a, b = self.at_most(first, depth), self.at_most(second, depth)
        if value.op == "min":
            return op("min", a, b) if a and b else a or b
        if value.op in ("sub", "floordiv") and a and second.low >= 0:
            return op("sub", a, second.low) if value.op == "sub" else op("max", a, 0)
        if a is None or b is None:
            return None
        if value.op in ("max", "select"):
            return op("max", a, b)
        is_rising = value.op == "add" or (value.op == "mul" and min(first.low, second.low) >= 0)
        return op(value.op, a, b) if is_rising else None


def _cannot_trap(value: Compute) -> bool:
    if value.op in ("floordiv", "mod"):
        return value.args[1].low > 0
    return not (value.op == "convert" and ir.is_float(value.args[0].type))
