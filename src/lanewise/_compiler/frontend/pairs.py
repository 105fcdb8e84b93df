"""Complex values as pairs of floats, so that the IR never holds one.

A complex array is an array of floats with one more axis, of length 2, as it lies in memory.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NoReturn

from lanewise._compiler import ir
from lanewise._compiler.builder import Builder, LoopBody
from lanewise._compiler.failure import Failure
from lanewise._compiler.ir import BOOL, Array, Block, Const, Value
from lanewise._dtypes import COMPLEX, PARTS

PARTS_AXIS = ir.integer(2)
_PLACES = ir.integer(0), ir.integer(1)
_PART_BY_PART = ("add", "sub", "neg", "detach")


class Pair(Value):
    __slots__ = ("imag", "real")

    def __init__(self, real: Value, imag: Value) -> None:
        super().__init__(COMPLEX[real.type])
        self.real, self.imag = real, imag


def parts(value: Value) -> tuple[Value, Value]:
    """Of a complex value. One that only stands for its type has parts that do the same."""
    if isinstance(value, Pair):
        return value.real, value.imag
    part = PARTS[value.type]
    if isinstance(value, ir.Undefined):
        return ir.Undefined(part), ir.Undefined(part)
    if isinstance(value, Const):
        return Const(value.value, part), Const(0, part)
    return Value(part), Value(part)


def split(values: Iterable[Value]) -> list[Value]:
    return [part for v in values for part in (parts(v) if v.type in PARTS else (v,))]


def _joined(values: Sequence[Value], like: Sequence[Value]) -> list[Value]:
    """Undoes `split`."""
    rest = iter(values)
    return [Pair(next(rest), next(rest)) if own.type in PARTS else next(rest) for own in like]


class PairBuilder(Builder):
    """Moves, adds and compares complex values. Whatever needs a real one is refused."""

    def __init__(self, refuse: Callable[[str], NoReturn]) -> None:
        super().__init__()
        self._refuse = refuse

    def _need_real(self) -> NoReturn:
        self._refuse("expected a real number, got a complex one; use .real, .imag or abs()")

    def op(self, op: str, *operands: Value | float, type_: str | None = None) -> Value:
        for operand in operands:
            if isinstance(operand, Value) and operand.type in PARTS:
                return self._on_pairs(op, operands, operand.type, type_)
        if type_ in PARTS:
            part = PARTS[type_]
            return Pair(super().op(op, *operands, type_=part), Const(0, part))
        return super().op(op, *operands, type_=type_)

    def _on_pairs(self, op: str, operands: Sequence[Any], own: str, type_: str | None) -> Value:
        values = [x if isinstance(x, Value) else Const(x, own) for x in operands]
        columns = list(zip(*(parts(x) if x.type in PARTS else (x, x) for x in values), strict=True))
        if op == "convert" and type_ in PARTS:
            return Pair(*(self.convert(part, PARTS[type_]) for (part,) in columns))
        if op == "convert" and type_ == BOOL:
            return self.op("ne", values[0], 0)
        if op in ("eq", "ne"):
            return self.op("and" if op == "eq" else "or", *(self.op(op, *c) for c in columns))
        if op != "select" and op not in _PART_BY_PART:
            self._need_real()
        return Pair(*(self.op(op, *column) for column in columns))

    def scratch(self, name: str, type_: str, shape: Sequence[Value]) -> Array:
        if type_ in PARTS:
            return super().scratch(name, PARTS[type_], (*shape, PARTS_AXIS))
        return super().scratch(name, type_, shape)

    def load(self, array: Array, indices: Sequence[Value]) -> Value:
        if len(indices) == len(array.shape):
            return super().load(array, indices)
        return Pair(*(self.load(array, (*indices, place)) for place in _PLACES))

    def store(
        self, array: Array, indices: Sequence[Value], value: Value, mode: ir.StoreMode = "set"
    ) -> None:
        if len(indices) < len(array.shape):
            both = parts(self.convert(value, COMPLEX[array.type]))
            for place, part in zip(_PLACES, both, strict=True):
                super().store(array, (*indices, place), part, mode)
        elif value.type in PARTS:
            self._need_real()
        else:
            super().store(array, indices, value, mode)

    def check(self, condition: Value, failure: Failure, payload: Sequence[Value] = ()) -> None:
        if any(value.type in PARTS for value in payload):
            self._need_real()
        super().check(condition, failure, payload)

    def join(self, condition: Value, then: Block, orelse: Block) -> list[Value]:
        like = max(then.yields, orelse.yields, key=len)
        if not any(value.type in PARTS for value in like):
            return super().join(condition, then, orelse)
        then.yields, orelse.yields = split(then.yields), split(orelse.yields)
        return _joined(super().join(condition, then, orelse), like)

    def loop(
        self, count: Value | None, inits: Sequence[Value], body: LoopBody, **manner: Any
    ) -> list[Value]:
        if not any(value.type in PARTS for value in inits):
            return super().loop(count, inits, body, **manner)

        def on_parts(index: ir.Index, carried: list[Value]) -> list[Value]:
            return split(body(index, _joined(carried, inits)) or ())

        if manner.get("alive"):
            manner["alive"] = len(split(inits[: manner["alive"]]))
        return _joined(super().loop(count, split(inits), on_parts, **manner), inits)
