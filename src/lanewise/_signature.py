"""Signatures such as "(m,n),(n)->(m)": parsing them, and matching shapes against them."""

from __future__ import annotations

import operator
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, NoReturn

MAX_LENGTH = 1000
MAX_OPERANDS = 32
MAX_CORE_AXES = 8
MAX_NESTING = 16
MAX_SIZE_TERMS = 64
MAX_SIZE = 2**48

Shape = tuple[int, ...]

_TOKEN = re.compile(r"\s*(->|//|[0-9]+|[^\W\d]\w*|[-+*%(),])")
_ARITHMETIC: dict[str, Callable[[Any, Any], Any]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "//": operator.floordiv,
    "%": operator.mod,
    # Only sizes that are inferred from a function's code use these.
    "min": min,
    "max": max,
    "==": lambda a, b: int(a == b),
    "<": lambda a, b: int(a < b),
    "<=": lambda a, b: int(a <= b),
}


@dataclass(frozen=True)
class Formula:
    """A size that is computed from other sizes."""

    symbol: str
    left: Size
    right: Size

    def __str__(self) -> str:
        left, right = (
            f"({side})" if isinstance(side, Formula) else str(side)
            for side in (self.left, self.right)
        )
        if self.symbol.isalpha():
            return f"{self.symbol}({self.left},{self.right})"
        return f"{left}{self.symbol}{right}"


Size = int | str | Formula
Core = tuple[Size, ...]


class Shapes(NamedTuple):
    """What the shapes of one call come to. `sizes` holds formulas too, under their text."""

    batch: Shape
    sizes: dict[str, int]
    cores: tuple[Shape, ...]


@dataclass(frozen=True)
class Signature:
    """One with no `outputs` leaves them to be inferred from the function."""

    inputs: tuple[Core, ...]
    outputs: tuple[Core, ...]

    def __str__(self) -> str:
        sides = filter(None, (self.inputs, self.outputs))
        return "->".join(",".join(map(_format_core, side)) for side in sides)

    def names(self) -> list[str]:
        """Every size name, in order of first use."""
        cores = self.inputs + self.outputs
        return list(dict.fromkeys(n for core in cores for size in core for n in _names(size)))

    def resolve(
        self,
        function: str,
        arguments: Sequence[str],
        shapes: Sequence[Sequence[int]],
        options: Mapping[str, Any],
    ) -> Shapes:
        """Match `shapes` to the inputs. Sizes are only compared, so they may be symbolic."""
        sizes = {name: options[name] for name in self.names() if name in options}
        origins = {name: f"the option {name}={size}" for name, size in sizes.items()}
        axes = [
            (argument, shape, core, *axis)
            for argument, shape, core in zip(arguments, shapes, self.inputs, strict=True)
            for axis in zip(core, _core_of(function, argument, shape, core), strict=True)
        ]
        # Formulas come last, when the names in them are known.
        for argument, shape, core, size, found in sorted(axes, key=lambda a: type(a[3]) is Formula):
            wanted, why = size, ""
            if isinstance(size, Formula):
                wanted = sizes[str(size)] = _computed_size(function, "input", size, sizes)
            elif isinstance(size, str):
                wanted = sizes.setdefault(size, found)
                origins.setdefault(size, argument)
            if found != wanted:
                if not isinstance(size, int):
                    origin = " and ".join(dict.fromkeys(origins[name] for name in _names(size)))
                    why = f" with {size} = {wanted}" + (f" (from {origin})" if origin else "")
                raise ValueError(
                    f"{function}: expected {argument} of shape {_format_shape(core)}{why}, "
                    f"got shape {tuple(shape)}"
                )
        for core in self.outputs:
            for size in core:
                if not isinstance(size, int):
                    sizes[str(size)] = _computed_size(function, "output", size, sizes)
        batches = [
            tuple(shape[: len(shape) - len(core)])
            for shape, core in zip(shapes, self.inputs, strict=True)
        ]
        cores = tuple(
            tuple(size if isinstance(size, int) else sizes[str(size)] for size in core)
            for core in self.outputs
        )
        return Shapes(_broadcast(function, arguments, shapes, batches), sizes, cores)


def evaluate(
    size: Size,
    sizes: Mapping[str, Any],
    apply: Callable[[str, Any, Any], Any] = lambda symbol, a, b: _ARITHMETIC[symbol](a, b),
) -> Any:
    if isinstance(size, Formula):
        left, right = evaluate(size.left, sizes, apply), evaluate(size.right, sizes, apply)
        return apply(size.symbol, left, right)
    return sizes[size] if isinstance(size, str) else size


def _names(size: Size) -> Iterator[str]:
    if isinstance(size, Formula):
        yield from _names(size.left)
        yield from _names(size.right)
    elif isinstance(size, str):
        yield size


def _format_core(core: Core) -> str:
    return f"({','.join(map(str, core))})"


def _format_shape(core: Core) -> str:
    return f"({', '.join(['...', *map(str, core)])})"


def _core_of(function: str, argument: str, shape: Sequence[int], core: Core) -> Sequence[int]:
    if len(shape) < len(core):
        raise ValueError(
            f"{function}: expected {argument} of shape {_format_shape(core)}, with at least "
            f"{len(core)} {'axis' if len(core) == 1 else 'axes'}, got shape {tuple(shape)}"
        )
    return shape[len(shape) - len(core) :]


def _computed_size(function: str, side: str, size: Size, sizes: Mapping[str, int]) -> int:
    try:
        value: int = evaluate(size, sizes)
        if value >= 0:
            return value
        problem = f"is {value}"
    except ZeroDivisionError:
        problem = "divides by zero"
    known = ", ".join(f"{name} = {sizes[name]}" for name in dict.fromkeys(_names(size)))
    raise ValueError(
        f"{function}: expected the {side} size {size} to be 0 or more, "
        f"but it {problem}{f' for {known}' if known else ''}"
    )


def _broadcast(
    function: str, arguments: Sequence[str], shapes: Sequence[Sequence[int]], batches: list[Shape]
) -> Shape:
    result = [1] * max(map(len, batches))
    for batch in batches:
        for axis, size in enumerate(batch, len(result) - len(batch)):
            if result[axis] == 1:
                result[axis] = size
            elif size != 1 and size != result[axis]:
                found = " and ".join(
                    f"{own} from {argument} of shape {tuple(shape)}"
                    for argument, shape, own in zip(arguments, shapes, batches, strict=True)
                    if own
                )
                raise ValueError(
                    f"{function}: expected batch axes that broadcast together, got {found}"
                )
    return tuple(result)


def parse(text: str) -> Signature:
    if not isinstance(text, str):
        raise TypeError(
            f"kernel: expected the signature as a string, got {type(text).__name__}; "
            'write @lw.kernel("(n),(n)->()")'
        )
    if len(text) > MAX_LENGTH:
        raise ValueError(
            f"kernel: expected a signature of at most {MAX_LENGTH} characters, got {len(text)}"
        )
    return _Parser(text).signature()


class _Parser:
    def __init__(self, text: str) -> None:
        self.text = text
        self.tokens: list[str] = []
        self.terms = 0
        position, end = 0, len(text.rstrip())
        while position < end:
            match = _TOKEN.match(text, position)
            if match is None:
                self.fail(f"{text[position:].lstrip()[0]!r} has no meaning in a signature")
            self.tokens.append(match[1])
            position = match.end()
        self.tokens = ["", *reversed(self.tokens)]

    def fail(self, problem: str) -> NoReturn:
        raise ValueError(
            f"kernel: bad signature {self.text!r}: {problem}; "
            "a signature looks like '(m,n),(n)->(m)'"
        )

    def accept(self, *tokens: str) -> str | None:
        return self.tokens.pop() if self.tokens[-1] in tokens else None

    def unexpected(self, wanted: str) -> NoReturn:
        found = self.tokens[-1]
        self.fail(f"expected {wanted}, got {repr(found) if found else 'the end'}")

    def expect(self, token: str) -> None:
        if self.accept(token) is None:
            self.unexpected(repr(token) if token else "the end")

    def signature(self) -> Signature:
        inputs = self.side()
        outputs = self.side() if self.accept("->") else ()
        if self.tokens[-1]:
            self.unexpected("the end" if outputs else "'->' or the end")
        if len(inputs) + len(outputs) > MAX_OPERANDS:
            self.fail(f"it has more than {MAX_OPERANDS} inputs and outputs")
        return Signature(inputs, outputs)

    def side(self) -> tuple[Core, ...]:
        cores = [self.core()]
        while self.accept(","):
            cores.append(self.core())
        return tuple(cores)

    def core(self) -> Core:
        self.expect("(")
        sizes: list[Size] = []
        while not self.accept(")"):
            self.terms = 0
            sizes.append(self.sum(0))
            if not self.accept(",") and self.tokens[-1] != ")":
                self.unexpected("',' or ')'")
        if len(sizes) > MAX_CORE_AXES:
            self.fail(f"an operand has more than {MAX_CORE_AXES} core axes")
        return tuple(sizes)

    def sum(self, depth: int) -> Size:
        size = self.product(depth)
        while symbol := self.accept("+", "-"):
            size = Formula(symbol, size, self.product(depth))
        return size

    def product(self, depth: int) -> Size:
        size = self.term(depth)
        while symbol := self.accept("*", "//", "%"):
            size = Formula(symbol, size, self.term(depth))
        return size

    def term(self, depth: int) -> Size:
        self.terms += 1
        if depth > MAX_NESTING or self.terms > MAX_SIZE_TERMS:
            self.fail(f"a size has more than {MAX_SIZE_TERMS} terms or {MAX_NESTING} levels")
        if self.accept("("):
            size = self.sum(depth + 1)
            self.expect(")")
            return size
        token = self.tokens[-1]
        if token.isascii() and token.isdigit():
            if int(token) > MAX_SIZE:
                self.fail(f"{token} is larger than 2**48")
            return int(self.tokens.pop())
        if not token.isidentifier():
            self.unexpected("a size")
        return self.tokens.pop()
