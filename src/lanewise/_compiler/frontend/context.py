"""The state of one translation, and the meaning of Python's numbers and arrays in the IR."""

from __future__ import annotations

import ast
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NoReturn

from lanewise._compiler import ir
from lanewise._compiler.builder import Builder
from lanewise._compiler.failure import Failure, Location, Template
from lanewise._compiler.frontend import items
from lanewise._compiler.frontend.items import Item, Kind, View, describe, wider
from lanewise._compiler.ir import BOOL, INT, Array, Const, Value, is_float
from lanewise._compiler.source import Source
from lanewise._dtypes import integer_limits
from lanewise._errors import KernelError


@dataclass
class Frame:
    """One inlined call. A `borrowed` frame is our own code, and blames the caller's line."""

    source: Source
    names: dict[str, Item]
    node: ast.AST
    borrowed: bool = False


@dataclass
class Hints:
    """What one attempt at translation learns about types, for the next."""

    outputs: dict[str, str] = field(default_factory=dict)
    carried: dict[Any, Kind] = field(default_factory=dict)
    stale: bool = False


class Context(ABC):
    def __init__(self, floating: str, hints: Hints, wraps: bool, lenient: bool) -> None:
        self.builder = Builder()
        self.floating = floating
        self.hints = hints
        self.wraps = wraps
        self.lenient = lenient
        self.frames: list[Frame] = []
        self.shapes: dict[Array, tuple[Value, ...]] = {}
        self.limited: dict[Array, str] = {}
        self.inferred: set[Array] = set()
        self.stores = 0
        self.pending_refusal: KernelError | None = None

    @abstractmethod
    def inline(
        self, helper: Source, args: Sequence[Item], keywords: dict[str, Item], borrowed: bool
    ) -> Item:
        """Translate a call to a helper in place."""

    @property
    def location(self) -> Location:
        frame = next(frame for frame in reversed(self.frames) if not frame.borrowed)
        return frame.source.locate(frame.node)

    def refuse(self, problem: str) -> NoReturn:
        raise self.location.refuse(problem)

    def refuse_bool(self, problem: str) -> None:
        """Refuse once types have settled: an inferred output is a bool until more is stored."""
        self.pending_refusal = self.pending_refusal or self.location.refuse(problem)

    def require(
        self, condition: Value, kind: type[Exception], message: str, *payload: Value
    ) -> None:
        self.builder.check(condition, Failure(kind, (Template(message),), self.location), payload)

    def number(self, item: Item) -> Value:
        if not isinstance(item, Value):
            advice = "; loop over its elements" if isinstance(item, View) else ""
            self.refuse(f"expected a number, got {describe(item)}{advice}")
        return item

    def integer(self, item: Item, purpose: str) -> Value:
        if not isinstance(item, Value) or is_float(item.type):
            self.refuse(
                f"expected an integer as {purpose}, got {describe(item)}; use int(x) or //, and "
                "note that a variable that ever holds a float is a float"
            )
        return self.builder.convert(item, INT)

    def real(self, item: Item) -> Value:
        value = self.number(item)
        return value if is_float(value.type) else self.builder.convert(value, self.floating)

    def truth(self, item: Item) -> Value:
        return self.builder.convert(self.number(item), BOOL)

    def promote(self, operands: Sequence[Item], least: str = INT) -> list[Value]:
        values = [self.number(item) for item in operands]
        type_ = BOOL
        for value in values:
            type_ = wider(type_, value.type)
        if not is_float(type_):
            type_ = wider(type_, least)
        return [self.builder.convert(value, type_) for value in values]

    def to_integer(self, value: Value) -> Value:
        """Python's `int(value)`."""
        op = self.builder.op
        if is_float(value.type):
            self.require(op("eq", value, value), ValueError, "cannot convert NaN to an integer")
            fits = op("and", op("le", -(2.0**63), value), op("lt", value, 2.0**63))
            self.require(fits, OverflowError, "{0} does not fit in a 64-bit integer", value)
        return self.builder.convert(value, INT)

    def shape(self, view: View) -> tuple[Value, ...]:
        shapes = [self.shapes[array][len(view.prefix) :] for array in view.arrays]
        return tuple(
            items.pick(self.builder, view.choice, list(sizes))
            for sizes in zip(*shapes, strict=True)
        )

    def index(self, view: View, subscripts: Sequence[Item]) -> View:
        if len(subscripts) > view.rank:
            self.refuse(
                f"{len(subscripts)} indices for an array with {view.rank} axes; "
                "inside a kernel an array has only the axes of its signature"
            )
        if any(isinstance(item, Value) and item.type == BOOL for item in subscripts):
            self.refuse_bool("a bool as an array index is a mask in NumPy; write int(flag)")
        indices = list(view.prefix)
        for subscript, size in zip(subscripts, self.shape(view), strict=False):
            text = f"index {{0}} is out of bounds for axis {len(indices)} with size {{1}}"
            failure = Failure(IndexError, (Template(text),), self.location)
            indices.append(self.builder.bound(self.integer(subscript, "an index"), size, failure))
        return View(view.arrays, view.choice, tuple(indices))

    def _dispatch(self, view: View, access: Callable[[Array], list[Value]]) -> list[Value]:
        def from_place(place: int) -> list[Value]:
            if place == len(view.arrays) - 1:
                return access(view.arrays[place])
            return self.builder.branch(
                self.builder.op("eq", view.choice, place),
                lambda: access(view.arrays[place]),
                lambda: from_place(place + 1),
            )

        return from_place(0)

    def read(self, cell: View) -> Value:
        type_ = BOOL
        for array in cell.arrays:
            type_ = wider(type_, array.type)

        def load(array: Array) -> list[Value]:
            value = self.builder.load(array, cell.prefix)
            if array.dtype == "uint64" and array.type == INT and not self.wraps:
                message = f"{array.name} holds a value past 2**63 - 1, and integers are int64 here"
                self.require(self.builder.op("le", 0, value), OverflowError, message)
            return [self.builder.convert(value, type_)]

        return self._dispatch(cell, load)[0]

    def write(self, cell: View, value: Value, mode: ir.StoreMode = "set") -> None:
        def store(array: Array) -> list[Value]:
            if array.role == "input":
                self.refuse(
                    f"the input {array.name} is read-only; copy it to a scratch array from np.empty"
                )
            self.builder.store(array, cell.prefix, self.fit(array, value), mode)
            return []

        self.stores += 1
        self._dispatch(cell, store)

    def fit(self, array: Array, value: Value) -> Value:
        """`value` as an element of `array`, whose type grows to hold it if it is inferred."""
        if array in self.inferred:
            known = self.hints.outputs.get(array.name, BOOL)
            needed = wider(known, self.floating if is_float(value.type) else value.type)
            self.hints.outputs[array.name] = needed
            self.hints.stale |= needed != array.type
        if array.type != INT:
            return self.builder.convert(value, array.type)
        value = self.to_integer(value)
        if array in self.limited:
            low, high = integer_limits(self.limited[array])
            op = self.builder.op
            fits = op("and", op("le", low, value), op("le", value, min(high, ir.INT_MAX)))
            self.require(fits, OverflowError, f"{{0}} does not fit in {self.limited[array]}", value)
        return value

    def constant(self, value: Any) -> Item:
        if isinstance(value, tuple):
            return tuple(map(self.constant, value))
        if isinstance(value, bool):
            return Const(value, BOOL)
        if isinstance(value, int):
            if not ir.INT_MIN <= value <= ir.INT_MAX:
                self.refuse(f"{value} does not fit in a 64-bit integer; write it as a float")
            return ir.integer(value)
        return Const(value, self.floating) if isinstance(value, float) else items.Static(value)
