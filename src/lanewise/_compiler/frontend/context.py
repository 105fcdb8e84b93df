"""The state of one attempt at translation, and how a number becomes an IR value."""

from __future__ import annotations

import ast
import itertools
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple, NoReturn

from lanewise._compiler import ir
from lanewise._compiler.failure import Failure, Location, Template
from lanewise._compiler.frontend import types, unsigned
from lanewise._compiler.frontend.pairs import PairBuilder
from lanewise._compiler.frontend.types import Type
from lanewise._compiler.frontend.values import (
    Buffer,
    Fields,
    Frame,
    Item,
    Lazy,
    Masked,
    Number,
    Site,
    View,
    constant_of,
    describe,
)
from lanewise._compiler.ir import BOOL, F32, INT, Const, Value
from lanewise._dtypes import integer_limits


class Refusal(Exception):
    """Ends the translation of one statement. The others go on, so that all are reported."""


class ReadOnly(Refusal):
    """A change that Python would make, and that a kernel cannot."""


class Unreachable(Exception):
    """Ends the translation of code that follows a certain `raise`."""


class Caught(Exception):
    """An exception that is certain, on its way to the `except` that takes it."""

    def __init__(self, failure: Failure, payload: Sequence[Value]) -> None:
        self.failure, self.payload = failure, payload


class Handler(NamedTuple):
    """A `try` that is being translated into `block`. One that is guarded has none."""

    kinds: tuple[type[BaseException], ...]
    block: ir.Block | None
    started: int


class Scope(NamedTuple):
    """A loop's body or a branch's side, and the parts that what it changed had `before`."""

    block: ir.Block
    outer: ir.Block
    started: int
    before: dict[Fields, dict[Any, Item]]


@dataclass
class Hints:
    """What one attempt learns for the next. An attempt that is `stale` is thrown away.

    `types` are those of outputs, lists and loop variables. The arrays and lists that are made at
    the `stored` sites live in memory. `changed` sites hold more than copies of an input. The data
    may raise in a `guarded` try. An `unrolled` loop needs its counter while compiling.
    """

    types: dict[Any, Any] = field(default_factory=dict)
    stored: set[Site] = field(default_factory=set)
    changed: set[Site] = field(default_factory=set)
    guarded: set[Site] = field(default_factory=set)
    unrolled: set[Site] = field(default_factory=set)
    stale: bool = False

    def learn(self, sites: set[Site], site: Site) -> None:
        sites.add(site)
        self.stale = True


class OpenLoop(NamedTuple):
    started: int
    counter: ir.Index


class Stream(NamedTuple):
    """Where random numbers come from. The one cell of `counter` holds how many have been drawn."""

    key: tuple[Value, ...]
    place: Value
    counter: ir.Array


class Context(ABC):
    """`floating` is the IR type of the kernel's floats. Warnings from `silenced` lines are dropped.

    Where `wraps`, integers wrap into a narrower output. `lenient` skips debugging statements.
    """

    def __init__(
        self,
        floating: str,
        hints: Hints,
        wraps: bool = False,
        lenient: bool = False,
        silenced: frozenset[Location] | None = None,
    ) -> None:
        self.builder = PairBuilder(self.refuse)
        self.stream: Stream | None = None
        self.floating, self.hints = floating, hints
        self.wraps, self.lenient, self.silenced = wraps, lenient, silenced
        self.python_float = types.PYTHON_FLOAT if floating == F32 else types.FLOAT64
        self.frames: list[Frame] = []
        self.builder.locate = lambda: self.location if self.frames else None
        self.refusals: dict[Location, str] = {}
        self.reachable = True
        self.tick: Callable[[], int] = itertools.count(1).__next__
        self.loops: list[OpenLoop] = []
        self.scopes: list[Scope] = []
        # How many branches on the data this code is inside.
        self.branches = 0
        self.handlers: list[Handler] = []
        # The failures that Python would raise too, and that an `except` may so take.
        self.as_in_python: set[Failure] = set()
        # The operations in which NumPy has been told to raise on making an infinity or a NaN.
        self.trapped: frozenset[str] = frozenset()
        self.warnings_raise = self.is_in_with = False
        # The times and sites of the lazy arrays whose types are being found.
        self.trying: list[tuple[int, Site]] = []
        # Arrays that share cells with something in Python, though no name holds them.
        self.pinned: list[tuple[str, View]] = []
        # The lazy arrays being computed, each with the loops in which it is computed again.
        self.computing: list[tuple[Lazy, list[OpenLoop]]] = []
        # While a lazy array's type is being found: the costs of the others that it reads.
        self.trial: list[int] | None = None
        # The cell that an assignment to a whole array is about to write.
        self.overwriting: tuple[Any, ...] | None = None
        self.last_write = 0
        # Whether lazy arrays of modest cost are being read with no wish to store them.
        self.is_previewing = False
        self.has_shared = False
        # How many derivatives will be taken, and whether a derivative rule has asked for that.
        self.order, self.reads_order = 0, False
        # The order to which rules are written out. `derivatives.splitting` may need one more.
        self.rule_order = 0
        self.last_return: ast.AST | None = None
        self.outputs: list[Buffer] = []
        self.tables: dict[Any, View] = {}
        # Sizes that come out of a branch, a loop, a list or a slice, and the most that each can be.
        self.capacities: dict[Value, Value] = {}
        # By the number of cells that each has set.
        self.masks: dict[Value, Masked] = {}

    @abstractmethod
    def call(self, callee: Item, /, *args: Item, **keywords: Item) -> Item:
        """Translate a call in place."""

    @abstractmethod
    def choose(
        self, condition: Value, then: Callable[[], Item], orelse: Callable[[], Item]
    ) -> Item:
        """Translate a conditional expression."""

    @abstractmethod
    def each_way(self, function: Callable[..., Item], *items: Item) -> Item:
        """`function` of the items, translated once for each kind of thing that they may be."""

    @abstractmethod
    def usable(self, item: Item, name: str, kind: type[Exception] = UnboundLocalError) -> Item:
        """What a name holds, where that may be nothing."""

    @abstractmethod
    def number_of(self, item: Item) -> Number:
        """A number, or the one cell of an array with no axes."""

    @property
    def names(self) -> dict[str, Item]:
        return self.frames[-1].names

    @property
    def site(self) -> Site:
        return self.frames[-1].caller, self.frames[-1].node

    @property
    def location(self) -> Location:
        frame = self.frames[-1]
        source, node = frame.blame or (frame.source, frame.node)
        return source.locate(node)

    @contextmanager
    def within(self, frame: Frame) -> Iterator[None]:
        self.frames.append(frame)
        try:
            yield
        finally:
            self.frames.pop()

    @contextmanager
    def at(self, node: ast.AST) -> Iterator[None]:
        frame = self.frames[-1]
        outer, frame.node = frame.node, node
        try:
            yield
        finally:
            frame.node = outer

    @contextmanager
    def looping(self, index: ir.Index) -> Iterator[None]:
        self.loops.append(OpenLoop(self.tick(), index))
        try:
            yield
        finally:
            self.loops.pop()

    def object_to(self, problem: str) -> None:
        """Refuse this line, but go on: an inferred output is a bool until more is stored in it."""
        self.refusals.setdefault(self.location, problem)

    def withdraw(self, count: int) -> dict[Location, str]:
        """Take back the refusals that came after the first `count`."""
        return {place: self.refusals.pop(place) for place in list(self.refusals)[count:]}

    def _handler_of(self, kind: type[BaseException]) -> Handler | None:
        return next((own for own in reversed(self.handlers) if issubclass(kind, own.kinds)), None)

    def raise_(self, failure: Failure, payload: Sequence[Value]) -> NoReturn:
        handler = self._handler_of(failure.kind)
        if handler and handler.block is self.builder.block:
            raise Caught(failure, payload)
        self.as_in_python.add(failure)
        self.builder.check(ir.FALSE, failure, payload)
        raise Unreachable

    def refuse(self, problem: str, as_in_python: type[Exception] | None = None) -> NoReturn:
        """`as_in_python` is the exception, if Python itself would raise one here."""
        if as_in_python and self._handler_of(as_in_python):
            self.fail(as_in_python, problem)
        if problem:
            self.object_to(problem)
        raise Refusal

    def refuse_change(self, problem: str) -> NoReturn:
        self.object_to(problem)
        raise ReadOnly

    def require(
        self, condition: Value, kind: type[Exception], message: str, *payload: Value
    ) -> None:
        if not (isinstance(condition, Const) and condition.value):
            failure = Failure(kind, (Template(message),), self.location)
            self.builder.check(condition, failure, payload)

    def fail(self, kind: type[Exception], message: str) -> NoReturn:
        """An error that Python would raise here whatever the data."""
        self.raise_(Failure(kind, (message,), self.location), ())

    def number(self, item: Item | Value) -> Value:
        return item if isinstance(item, Value) else self.number_of(item).value

    def real(self, item: Item) -> Value:
        """As a float. An integer or a Python float takes the kernel's floating type."""
        number = self.number_of(item)
        is_strong = number.type.is_float and number.type.kind != "python"
        return number.value if is_strong else self.convert(number, Type(self.floating))

    def integer(self, item: Item, purpose: str) -> Value:
        is_number = isinstance(item, Number) or (isinstance(item, View) and not item.rank)
        if not is_number or (number := self.number_of(item)).type.is_float:
            self.refuse(
                f"expected an integer as {purpose}, got {describe(item)}; use int(x) or //, and "
                "note that a variable that ever holds a float is a float"
            )
        return self.fit(number, "int64")

    def known_integer(self, item: Item, purpose: str) -> int:
        found = constant_of(item)
        if not isinstance(found, int):
            self.refuse(
                f"expected {purpose} to be an integer that is known while compiling, got "
                f"{describe(item)}; write a literal, or take it as an option"
            )
        return int(found)

    def common_type(self, numbers: Sequence[Number]) -> Type:
        found = numbers[0].type.computed
        for number in numbers[1:]:
            found = types.promoted(found, number.type)
        return found

    def convert(self, number: Number, type_: Type) -> Value:
        """The same number in a type that it is promoted to."""
        own = number.type
        if type_.is_complex and not own.is_complex:
            return self.builder.convert(self.convert(number, type_.part), type_.ir)
        if type_.is_float and number.exact is not None:
            return Const(number.exact, type_.ir)
        if type_.is_float and own.is_unsigned:
            return unsigned.to_float(self.builder, number.value, type_.ir)
        if type_.ir == INT and own.ir == INT and own.name != type_.name:
            # Computed integers wrap at 64 bits, but one that was given must arrive as it is.
            is_given = own.origin or own.kind == "cast" or type_.kind == "cast"
            if is_given and (own.is_unsigned or own.kind == "python"):
                return self.fit(number, type_.name)
        return self.builder.convert(number.value, type_.ir)

    def fit(self, number: Number, dtype: str) -> Value:
        """Python's `int(number)`, which must lie in the range of an integer dtype."""
        op, value = self.builder.op, number.value
        if number.exact is not None and not number.type.is_unsigned:
            self.refuse(f"{number.exact} does not fit in a 64-bit integer; write it as a float")
        if number.type.is_float:
            self.require(op("eq", value, value), ValueError, "cannot convert NaN to an integer")
            top = 2.0**64 if dtype == "uint64" else 2.0**63
            above = op("lt", -1.0, value) if dtype == "uint64" else op("le", -top, value)
            fits = op("and", above, op("lt", value, top))
            self.require(fits, OverflowError, "{0} does not fit in a 64-bit integer", value)
            if dtype == "uint64":
                return unsigned.from_float(self.builder, value)
        value = self.builder.convert(value, INT)
        if number.type.is_unsigned and dtype != "uint64":
            message = (
                f"a uint64 past 2**63 - 1 does not fit in {dtype}; keep it unsigned, with "
                "np.uint64 or out_dtypes"
            )
            self.require(op("le", 0, value), OverflowError, message)
        if dtype not in ("int64", number.type.name) and number.value.type != BOOL:
            low, high = integer_limits(dtype)
            fits = op("and", op("le", low, value), op("le", value, min(high, ir.INT_MAX)))
            self.require(fits, OverflowError, f"{{0}} does not fit in {dtype}", value)
        return value
