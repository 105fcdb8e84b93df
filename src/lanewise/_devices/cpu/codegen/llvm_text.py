"""Writes LLVM assembly. It is the only place that does; no name from user code enters the text.

llvmlite's own IR builder is several times slower, which a first call would feel.
"""

from __future__ import annotations

import struct
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np

ELEMENTS = {"bool": "i1", "int64": "i64", "float32": "float", "float64": "double"}
BITS = {"i1": 8, "i8": 8, "i16": 16, "i32": 32, "i64": 64, "half": 16, "float": 32, "double": 64}
_SUFFIXES = {"float": "f32", "double": "f64"}


class Operand(NamedTuple):
    """A register or a constant. `lanes` is 0 for a scalar."""

    element: str
    lanes: int
    text: str

    @property
    def type(self) -> str:
        return type_of(self.element, self.lanes)

    @property
    def is_float(self) -> bool:
        return self.element in _SUFFIXES

    def __str__(self) -> str:
        return f"{self.type} {self.text}"


Argument = Operand | int | float


class Rule(NamedTuple):
    """What LLVM may not do to a loop."""

    name: str
    text: str


NO_UNROLLING = Rule("!0", '!"llvm.loop.unroll.disable"')
NO_VECTORS = Rule("!1", '!"llvm.loop.vectorize.enable", i1 false')


def type_of(element: str, lanes: int) -> str:
    return f"<{lanes} x {element}>" if lanes else element


def constant(element: str, value: float) -> Operand:
    if element == "float":
        with np.errstate(over="ignore"):
            value = float(np.float32(value))
    if element in _SUFFIXES:
        return Operand(element, 0, "0x" + struct.pack(">d", value).hex())
    return Operand(element, 0, "null" if element == "ptr" else str(int(value)))


def vector(element: str, values: Sequence[float]) -> Operand:
    text = ", ".join(str(constant(element, value)) for value in values)
    return Operand(element, len(values), f"<{text}>")


def i64(value: int) -> Operand:
    return constant("i64", value)


class Function:
    """One function under construction. Scalars and Python numbers spread to fit vectors."""

    def __init__(self, header: str, parameters: Sequence[str], attributes: str = "") -> None:
        self.parameters = [Operand(p.split()[0], 0, f"%p{k}") for k, p in enumerate(parameters)]
        listed = ", ".join(f"{p} %p{k}" for k, p in enumerate(parameters))
        self._head = [f"define {header}({listed}) nounwind {attributes} {{", "start:"]
        self._lines: list[str] = []
        self._count = 0
        self.declarations: dict[str, str] = {}

    def text(self) -> str:
        return "\n".join([*self._head, *self._lines, "}"])

    def _value(self, element: str, lanes: int, instruction: str) -> Operand:
        self._count += 1
        self._lines.append(f"  %v{self._count} = {instruction}")
        return Operand(element, lanes, f"%v{self._count}")

    def _match(self, *arguments: Argument, lanes: int = 0) -> list[Operand]:
        given = [argument for argument in arguments if isinstance(argument, Operand)]
        lanes = max(lanes, *(operand.lanes for operand in given))
        return [
            self.spread(a if isinstance(a, Operand) else constant(given[0].element, a), lanes)
            for a in arguments
        ]

    def spread(self, value: Operand, lanes: int) -> Operand:
        if value.lanes or not lanes:
            return value
        if not value.text.startswith("%"):
            return Operand(value.element, lanes, f"splat ({value})")
        first = self.insert(Operand(value.element, lanes, "poison"), value, 0)
        return self.shuffle(first, first, [0] * lanes)

    def binary(self, instruction: str, a: Argument, b: Argument) -> Operand:
        x, y = self._match(a, b)
        return self._value(x.element, x.lanes, f"{instruction} {x}, {y.text}")

    def add(self, a: Operand, b: Argument) -> Operand:
        return self.binary("fadd" if a.is_float else "add", a, b)

    def sub(self, a: Operand, b: Argument) -> Operand:
        return self.binary("fsub" if a.is_float else "sub", a, b)

    def mul(self, a: Operand, b: Argument) -> Operand:
        return self.binary("fmul" if a.is_float else "mul", a, b)

    def unary(self, instruction: str, a: Operand) -> Operand:
        return self._value(a.element, a.lanes, f"{instruction} {a}")

    def compare(self, predicate: str, a: Argument, b: Argument) -> Operand:
        x, y = self._match(a, b)
        kind = "fcmp" if x.is_float else "icmp"
        return self._value("i1", x.lanes, f"{kind} {predicate} {x}, {y.text}")

    def select(self, condition: Operand, a: Argument, b: Argument) -> Operand:
        x, y = self._match(a, b, lanes=condition.lanes)
        return self._value(x.element, x.lanes, f"select {condition}, {x}, {y}")

    def cast(self, instruction: str, a: Operand, element: str, lanes: int | None = None) -> Operand:
        lanes = a.lanes if lanes is None else lanes
        if (element, lanes) == (a.element, a.lanes):
            return a
        return self._value(element, lanes, f"{instruction} {a} to {type_of(element, lanes)}")

    def bits(self, a: Operand, like: Operand | None = None) -> Operand:
        """A float's bits, or an integer cut to the width of the float `like`."""
        return self.cast("bitcast" if a.is_float else "trunc", a, f"i{BITS[(like or a).element]}")

    def call(
        self,
        name: str | Operand,
        element: str,
        arguments: Sequence[Operand],
        lanes: int = 0,
        declare: str | None = "",
        flags: str = "",
    ) -> Operand:
        """`declare` holds the callee's attributes, or is None where the module defines it."""
        result = type_of(element, lanes)
        if isinstance(name, str) and declare is not None:
            types = ", ".join(argument.type for argument in arguments)
            self.declarations[name] = f"declare {result} @{name}({types}) {declare}"
        callee = f"@{name}" if isinstance(name, str) else name.text
        instruction = f"call {flags} {result} {callee}({', '.join(map(str, arguments))})"
        if element != "void":
            return self._value(element, lanes, instruction)
        self._lines.append(f"  {instruction}")
        return i64(0)

    def intrinsic(self, name: str, *arguments: Argument, flags: str = "") -> Operand:
        operands = self._match(*arguments)
        first = operands[0]
        return self.call(_overload(name, first), first.element, operands, first.lanes, flags=flags)

    def reduce(self, name: str, a: Operand) -> Operand:
        if not a.lanes:
            return a
        start = [constant(a.element, -0.0)] if name == "fadd" else []
        return self.call(_overload(f"vector.reduce.{name}", a), a.element, [*start, a])

    def extract(self, a: Operand, lane: int | Operand) -> Operand:
        place = lane if isinstance(lane, Operand) else i64(lane)
        return self._value(a.element, 0, f"extractelement {a}, {place}") if a.lanes else a

    def insert(self, a: Operand, value: Operand, lane: int) -> Operand:
        return self._value(a.element, a.lanes, f"insertelement {a}, {value}, i64 {lane}")

    def gather(self, scalars: Sequence[Operand]) -> Operand:
        result = Operand(scalars[0].element, len(scalars), "poison")
        for lane, scalar in enumerate(scalars):
            result = self.insert(result, scalar, lane)
        return result

    def shuffle(self, a: Operand, b: Operand, lanes: Sequence[int]) -> Operand:
        picks = ", ".join(f"i32 {lane}" for lane in lanes)
        mask = f"<{len(lanes)} x i32> <{picks}>"
        return self._value(a.element, len(lanes), f"shufflevector {a}, {b}, {mask}")

    def concatenate(self, parts: Sequence[Operand]) -> Operand:
        """Join equal vectors, whose count is a power of two."""
        if len(parts) == 1:
            return parts[0]
        half = len(parts) // 2
        a, b = self.concatenate(parts[:half]), self.concatenate(parts[half:])
        return self.shuffle(a, b, range(2 * a.lanes))

    def offset(self, pointer: Operand, distance: Operand | int, inbounds: bool = True) -> Operand:
        """`distance` bytes past `pointer`."""
        distance = distance if isinstance(distance, Operand) else i64(distance)
        if distance.text == "0":
            return pointer
        promise = " inbounds" * inbounds
        return self._value(
            "ptr", distance.lanes, f"getelementptr{promise} i8, {pointer}, {distance}"
        )

    def load(self, element: str, pointer: Operand, lanes: int = 0) -> Operand:
        return self._value(element, lanes, f"load {type_of(element, lanes)}, {pointer}, align 1")

    def store(self, value: Operand, pointer: Operand) -> None:
        self._lines.append(f"  store {value}, {pointer}, align 1")

    def atomic(self, operation: str, pointer: Operand, value: Operand | int) -> Operand:
        """On an aligned 8-byte word, whose old value it gives."""
        value = value if isinstance(value, Operand) else i64(value)
        return self._value("i64", 0, f"atomicrmw {operation} {pointer}, {value} seq_cst, align 8")

    def atomic_load(self, pointer: Operand) -> Operand:
        return self._value("i64", 0, f"load atomic i64, {pointer} seq_cst, align 8")

    def word(self, element: str, table: Operand, position: int) -> Operand:
        """One entry of a table of 8-byte words."""
        return self.load(element, self.offset(table, 8 * position))

    def copy(self, target: Operand, source: Operand, size: Operand) -> None:
        self.call("llvm.memcpy.p0.p0.i64", "void", [target, source, size, constant("i1", 0)])

    def clear(self, target: Operand, size: Operand) -> None:
        self.call(
            "llvm.memset.p0.i64", "void", [target, constant("i8", 0), size, constant("i1", 0)]
        )

    def stack(self, element: str, count: int = 1, lanes: int = 0) -> Operand:
        self._count += 1
        type_ = type_of(element, lanes)
        type_ = type_ if count == 1 else f"[{count} x {type_}]"
        self._head.append(f"  %v{self._count} = alloca {type_}, align 64")
        return Operand("ptr", 0, f"%v{self._count}")

    def label(self) -> str:
        self._count += 1
        return f"b{self._count}"

    def place(self, label: str) -> None:
        self._lines.append(f"{label}:")

    def jump(self, label: str, note: str = "") -> None:
        self._lines.append(f"  br label %{label}{note}")

    def finish(self, value: Operand) -> None:
        """Return. What is written next is unreachable."""
        self._lines.append(f"  ret {value}")
        self.place(self.label())

    def close(self, value: Operand) -> None:
        self._lines.append(f"  ret {value}")

    def fork(self, condition: Operand, then: str, orelse: str, rare: bool = False) -> None:
        weights = ', !prof !{!"branch_weights", i32 1, i32 2000}' if rare else ""
        self._lines.append(f"  br {condition}, label %{then}, label %{orelse}{weights}")

    @contextmanager
    def when(self, condition: Operand, rare: bool = False) -> Iterator[None]:
        then, done = self.label(), self.label()
        self.fork(condition, then, done, rare)
        self.place(then)
        yield
        self.jump(done)
        self.place(done)

    def either(self, condition: Operand, rare: bool = False) -> Iterator[bool]:
        """Gives True while the first side is to be written, then False for the other."""
        then, orelse, done = self.label(), self.label(), self.label()
        self.fork(condition, then, orelse, rare)
        for label in (then, orelse):
            self.place(label)
            yield label is then
            self.jump(done)
        self.place(done)

    @contextmanager
    def forever(self, rule: Rule | None = None) -> Iterator[str]:
        """A loop, which `leave_unless` ends with the label given here."""
        head, done = self.label(), self.label()
        self.jump(head)
        self.place(head)
        yield done
        if rule:
            self.declarations[rule.name] = (
                f"{rule.name} = distinct !{{{rule.name}, !{{{rule.text}}}}}"
            )
        self.jump(head, f", !llvm.loop {rule.name}" if rule else "")
        self.place(done)

    def leave_unless(self, condition: Operand, done: str) -> None:
        stay = self.label()
        self.fork(condition, stay, done)
        self.place(stay)

    @contextmanager
    def count(self, stop: Operand, step: int = 1, rule: Rule | None = None) -> Iterator[Operand]:
        counter = Variable(self, i64(0))
        with self.forever(rule) as done:
            index = counter.get()
            self.leave_unless(self.compare("slt", index, stop), done)
            yield index
            counter.set(self.binary("add nsw", index, step))


class Variable:
    """A stack slot, which LLVM turns into a register."""

    def __init__(self, function: Function, start: Operand, lanes: int = 0) -> None:
        self.function, self.element, self.lanes = function, start.element, lanes or start.lanes
        self.slot = function.stack(self.element, 1, self.lanes)
        self.set(start)

    def get(self) -> Operand:
        return self.function.load(self.element, self.slot, self.lanes)

    def set(self, value: Operand) -> None:
        self.function.store(self.function.spread(value, self.lanes), self.slot)


def module_text(functions: Sequence[Function]) -> str:
    declarations = {name: line for f in functions for name, line in f.declarations.items()}
    return "\n\n".join([*(function.text() for function in functions), *declarations.values(), ""])


def _overload(name: str, operand: Operand) -> str:
    suffix = _SUFFIXES.get(operand.element, operand.element)
    return f"llvm.{name}.{f'v{operand.lanes}' if operand.lanes else ''}{suffix}"
