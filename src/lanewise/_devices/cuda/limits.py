"""The ranges that a program's integers have at the sizes of one call."""

from __future__ import annotations

from collections.abc import Mapping

from lanewise._compiler import folding, ir, operations
from lanewise._compiler.ir import BOOL, INT, Compute, Const, Value

_DEPTH = 16
_MAX_SMALL = 2**52


class Limits:
    def __init__(self, known: Mapping[Value, int]) -> None:
        self._found = {value: Value(INT, "", size, size) for value, size in known.items()}

    def of(self, value: Value, depth: int = _DEPTH) -> Value:
        """A stand-in for an integer, with that range."""
        if value.type != INT or not depth or value in self._found:
            return self._found.get(value, value)
        if isinstance(value, ir.Index) and value.count is not None:
            low, high = 0, max(self.of(value.count, depth - 1).high - 1, 0)
        elif isinstance(value, Compute):
            args = tuple(self.of(arg, depth - 1) for arg in value.args)
            low, high = operations.interval(value.op, args)
        else:
            return value
        low = max(low, value.low)
        self._found[value] = Value(INT, "", low, max(min(high, value.high), low))
        return self._found[value]

    def is_small(self, value: Value) -> bool:
        """Whether it is an integer that cannot wrap, even when it is made into an address."""
        reach = self.of(value)
        return value.type == INT and max(-reach.low, reach.high) <= _MAX_SMALL

    def truth(self, condition: Value, depth: int = _DEPTH // 2) -> bool | None:
        """What it is wherever it is computed, if the ranges decide that."""
        if isinstance(condition, Const):
            return bool(condition.value)
        if not isinstance(condition, Compute) or not depth:
            return None
        op, args = condition.op, condition.args
        if args[0].type == BOOL and op in ("not", "and", "or"):
            sides = [self.truth(arg, depth - 1) for arg in args]
            if op == "not":
                return None if sides[0] is None else not sides[0]
            decisive = op == "or"
            return decisive if decisive in sides else None if None in sides else not decisive
        if args[0].type != INT or op not in ("lt", "le", "eq", "ne"):
            return None
        exact = operations.OPERATIONS[op].exact
        assert exact is not None
        outcome = folding.comparison(exact, *map(self.of, args))
        return bool(outcome.value) if isinstance(outcome, Const) else None
