"""The typed loop IR: structured, in single-assignment form, for one item.

There are no jumps. The front end turns `break`, `continue` and `return` into flags, so lanes,
derivatives and CUDA meet only `If` and `Loop`. A failed `Check` or `Bound` ends the item.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

from lanewise._compiler.failure import Failure, Location

BOOL, INT, F32, F64 = "bool", "int64", "float32", "float64"
INT_MIN, INT_MAX = -(2**63), 2**63 - 1

_serials = itertools.count()


def is_float(type_: str) -> bool:
    return type_ in (F32, F64)


class Value:
    """A scalar. A plain `Value` is a parameter, or is defined by the `If` or `Loop` that lists it.

    An integer lies in [low, high]. `name` is a hint for readers: never trusted, never unique.
    """

    __slots__ = ("high", "location", "low", "name", "serial", "type")

    def __init__(self, type_: str, name: str = "", low: int = INT_MIN, high: int = INT_MAX) -> None:
        self.type = type_
        self.name = name
        self.low = low
        self.high = high
        self.serial = next(_serials)
        self.location: Location | None = None


class Const(Value):
    """A literal. A floating one keeps all its digits until it is lowered."""

    __slots__ = ("value",)

    def __init__(self, value: Any, type_: str) -> None:
        super().__init__(type_)
        self.value: Any = {BOOL: bool, INT: int}.get(type_, float)(value)
        if type_ == INT:
            self.low = self.high = self.value = (self.value - INT_MIN) % 2**64 + INT_MIN


class Undefined(Const):
    """A zero that stands where no value is ever read."""

    __slots__ = ()

    def __init__(self, type_: str) -> None:
        super().__init__(0, type_)


class Index(Value):
    """A loop's counter, from 0 up to `count`."""

    __slots__ = ("count",)

    def __init__(self, count: Value | None, name: str = "") -> None:
        super().__init__(INT, name, 0, INT_MAX - 1 if count is None else max(count.high - 1, 0))
        self.count = count


class Compute(Value):
    """`op` names a row of `operations.OPERATIONS`."""

    __slots__ = ("args", "op")

    def __init__(self, op: str, args: tuple[Value, ...], type_: str) -> None:
        super().__init__(type_)
        self.op = op
        self.args = args


@dataclass(eq=False)
class Array:
    """One item's array. Elements are kept as `dtype`, and loaded and stored as `type`.

    Outputs start as zeros, until `passes.outputs.settle` makes that explicit. Of a `complete`
    output, each cell gets exactly one plain store and is never read. A `summed` output is shared
    between items, and is only added to. A constant table is an input that holds its own `data`,
    and is not among a program's inputs.
    """

    name: str
    role: Literal["input", "output", "scratch"]
    type: str
    dtype: str
    shape: tuple[Value, ...]
    complete: bool = False
    summed: bool = False
    data: np.ndarray | None = None

    def fixed_shape(self) -> tuple[int, ...] | None:
        sizes = tuple(size.value for size in self.shape if isinstance(size, Const))
        return sizes if len(sizes) == len(self.shape) else None

    def fixed_size(self) -> int | None:
        shape = self.fixed_shape()
        return None if shape is None else math.prod(shape)


class Load(Value):
    """Reads one cell. The indices are in range."""

    __slots__ = ("array", "indices")

    def __init__(self, array: Array, indices: tuple[Value, ...]) -> None:
        super().__init__(array.type)
        self.array = array
        self.indices = indices


class Bound(Value):
    """`index`, counted from the end if negative. Fails, with both, unless it lies within `size`."""

    __slots__ = ("failure", "index", "size")

    def __init__(self, index: Value, size: Value, failure: Failure) -> None:
        super().__init__(INT, index.name, 0, max(size.high - 1, 0))
        self.index = index
        self.size = size
        self.failure = failure


@dataclass(eq=False)
class Slot:
    """Ties a `Push` to the `Pop` that takes its values back. `tape` numbers the stack."""

    type: str
    tape: int


class Pop(Value):
    __slots__ = ("slot",)

    def __init__(self, slot: Slot) -> None:
        super().__init__(slot.type)
        self.slot = slot


@dataclass(eq=False, slots=True)
class Push:
    slot: Slot
    value: Value


StoreMode = Literal["set", "add", "sum"]


@dataclass(eq=False, slots=True)
class Store:
    """Writes one cell, or adds to it by the operation `mode`. The indices are in range."""

    array: Array
    indices: tuple[Value, ...]
    value: Value
    mode: StoreMode = "set"
    location: Location | None = None


@dataclass(eq=False, slots=True)
class Check:
    """Fails unless `condition` holds, and sends `payload` back for the message."""

    condition: Value
    failure: Failure
    payload: tuple[Value, ...] = ()


@dataclass(eq=False, slots=True)
class Alloc:
    """Makes a scratch array, with unset cells, that lives to the end of the block."""

    array: Array
    location: Location | None = None


@dataclass(eq=False, slots=True)
class Block:
    statements: list[Statement] = field(default_factory=list)
    yields: list[Value] = field(default_factory=list)


@dataclass(eq=False, slots=True)
class If:
    condition: Value
    then: Block
    orelse: Block
    results: list[Value]


@dataclass(eq=False, slots=True)
class Loop:
    """Runs `body` for each `index` below `index.count`, which may be negative or absent.

    `carried` start as `inits`, take the body's yields after each pass and end as `results`. The
    loop also stops once `carried[alive]` is false. A `reverse` loop counts down, and has a count
    and no `alive`. The passes of a `parallel` loop are independent, but for adding to shared cells.
    """

    index: Index
    carried: list[Value]
    inits: list[Value]
    body: Block
    results: list[Value]
    alive: int | None = None
    reverse: bool = False
    parallel: bool = False


Statement = Compute | Load | Bound | Pop | Push | Store | Check | Alloc | If | Loop


@dataclass(eq=False)
class Program:
    """`sizes` (integers) and `floats` (the floating options) are given at run time, by name.

    The shapes of inputs and outputs hold only constants and members of `sizes`. One that has
    derivative rules written out in it may be differentiated `orders` more times.
    """

    name: str
    inputs: list[Array]
    outputs: list[Array]
    sizes: dict[str, Value]
    floats: dict[str, Value]
    body: Block
    orders: int | None = None

    @property
    def arrays(self) -> list[Array]:
        return self.inputs + self.outputs

    def known(self, sizes: Mapping[str, int]) -> dict[Value, int]:
        """What each of its run-time sizes is, in a call with these."""
        return {value: sizes[name] for name, value in self.sizes.items()}


TRUE, FALSE = Const(True, BOOL), Const(False, BOOL)


def integer(value: int) -> Const:
    return Const(value, INT)


def location_of(statement: Statement) -> Location | None:
    """The user's line. It is known for loops, memory, divisions and conversions."""
    return getattr(statement.index if isinstance(statement, Loop) else statement, "location", None)


def blocks_of(statement: Statement) -> tuple[Block, ...]:
    if isinstance(statement, If):
        return statement.then, statement.orelse
    return (statement.body,) if isinstance(statement, Loop) else ()


def walk(*statements: Statement) -> Iterator[Statement]:
    """The statements and all that they contain, in order."""
    pending = list(reversed(statements))
    while pending:
        statement = pending.pop()
        yield statement
        for block in reversed(blocks_of(statement)):
            pending.extend(reversed(block.statements))


def operands(statement: Statement) -> tuple[Value, ...]:
    """The values that a statement reads itself, its blocks' yields among them."""
    if isinstance(statement, Compute):
        return statement.args
    if isinstance(statement, Load):
        return statement.indices
    if isinstance(statement, Store):
        return (*statement.indices, statement.value)
    if isinstance(statement, Bound):
        return statement.index, statement.size
    if isinstance(statement, Check):
        return (statement.condition, *statement.payload)
    if isinstance(statement, If):
        return (statement.condition, *statement.then.yields, *statement.orelse.yields)
    if isinstance(statement, Loop):
        count = statement.index.count
        return (*([] if count is None else [count]), *statement.inits, *statement.body.yields)
    if isinstance(statement, Alloc):
        return statement.array.shape
    return (statement.value,) if isinstance(statement, Push) else ()


def definitions(statement: Statement) -> tuple[Value, ...]:
    """The values that a statement defines itself."""
    if isinstance(statement, Value):
        return (statement,)
    if isinstance(statement, Loop):
        return (statement.index, *statement.carried, *statement.results)
    return tuple(statement.results) if isinstance(statement, If) else ()


def results_of(statement: Statement) -> Sequence[Value]:
    """Those of its definitions that are still in scope after it."""
    return statement.results if isinstance(statement, Loop) else definitions(statement)


def allocated(statements: Iterable[Statement]) -> set[Array]:
    return {node.array for node in statements if isinstance(node, Alloc)}


def unchecked(index: Value) -> Value:
    """An index as it was written, before its `Bound`."""
    return index.index if isinstance(index, Bound) else index


def merges(statement: Statement) -> Iterator[tuple[Value, tuple[Value, Value]]]:
    """Each value that an `If` or a `Loop` passes on, with the two that it may come from."""
    if isinstance(statement, If):
        sources = zip(statement.then.yields, statement.orelse.yields, strict=True)
        yield from zip(statement.results, sources, strict=True)
    elif isinstance(statement, Loop):
        for merged in (statement.carried, statement.results):
            sources = zip(statement.inits, statement.body.yields, strict=True)
            yield from zip(merged, sources, strict=True)


def reachable(edges: Mapping[Any, Iterable[Any]], starts: Iterable[Any]) -> set[Any]:
    found: set[Any] = set()
    pending = list(starts)
    while pending:
        node = pending.pop()
        if node not in found:
            found.add(node)
            pending += edges.get(node, ())
    return found
