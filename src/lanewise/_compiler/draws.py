"""An item's stream of random numbers, in plain Python. Compiled code gives the same ones.

Every draw is a function of a key, the item's place and the number of draws before it. The function
is Philox4x32-10, from Salmon and others, "Parallel random numbers: as easy as 1, 2, 3" (2011).
"""

from __future__ import annotations

import math
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

import numpy as np

MASK = 2**32 - 1
# The inputs that a seeded kernel has after its own. The first holds the key's two words, and a
# number that is added to the second.
HIDDEN_INPUTS = {"seed": (3,), "place": ()}
# Each has its own blocks, so that draws of two kinds never share bits.
KINDS = ("uniform", "normal", "integer", "key")

MULTIPLIERS = 0xD2511F53, 0xCD9E8D57
_KEY_STEPS = 0x9E3779B9, 0xBB67AE85
_ROUNDS = 10
_MODULES = ("numpy.random", "random")


def philox(counter: Sequence[Any], key: Sequence[Any]) -> tuple[Any, ...]:
    """Four 32-bit words from four and two, on anything with the operators of a 64-bit integer."""
    a, b, c, d = counter
    for turn in range(_ROUNDS):
        first, second = ((k + turn * step) & MASK for k, step in zip(key, _KEY_STEPS, strict=True))
        p, q = a * MULTIPLIERS[0], c * MULTIPLIERS[1]
        a, c = ((q >> 32) ^ b ^ first) & MASK, ((p >> 32) ^ d ^ second) & MASK
        b, d = q, p
    return a, b & MASK, c, d & MASK


def block(kind: str, number: Any, place: Any, key: Sequence[Any]) -> tuple[Any, ...]:
    high = ((number >> 32) & (MASK >> 2)) ^ (KINDS.index(kind) << 30)
    return philox((number & MASK, high, place & MASK, (place >> 32) & MASK), key)


def name_of(function: Any) -> str | None:
    """Of a function that draws from the global state of NumPy or of Python."""
    name = getattr(function, "__name__", None) if callable(function) else None
    if isinstance(name, str) and not isinstance(function, type):
        for module in _MODULES:
            if getattr(sys.modules.get(module), name, None) is function:
                return f"{module}.{name}"
    return None


@dataclass
class Stream:
    key: Sequence[int]
    place: int
    drawn: int = 0
    floating: Any = np.float64

    def take(self, kind: str, per_block: int = 1) -> tuple[int, ...]:
        self.drawn += 1
        return block(kind, (self.drawn - 1) // per_block, self.place, self.key)

    def half_block(self) -> tuple[int, ...]:
        words = self.take("uniform", 2)
        return words[:2] if self.drawn % 2 else words[2:]

    def fraction(self) -> int:
        return _fraction(*self.half_block())

    def uniform(self) -> float:
        width = int(np.finfo(self.floating).nmant)
        return math.ldexp(self.fraction() >> (52 - width), -width)

    def exponential(self) -> float:
        return -math.log((self.fraction() + 1) / 2**52)

    def normal(self) -> float:
        """By Box and Muller's method, which gives two from a block."""
        a, b, c, d = self.take("normal", 2)
        radius = math.sqrt(-2 * math.log((_fraction(a, b) + 1) / 2**52))
        wave = math.cos if self.drawn % 2 else math.sin
        return radius * wave(math.tau * _fraction(c, d) / 2**52)

    def below(self, span: int) -> int:
        """With 32 bits to spare, no value is likelier than another by more than 1 in 2**32."""
        words = self.half_block() if span <= MASK else self.take("integer")
        return sum(word << 32 * k for k, word in enumerate(words)) * span >> 32 * len(words)


def _fraction(high: int, low: int) -> int:
    """52 bits."""
    return high << 20 | low >> 12


current: ContextVar[Stream | None] = ContextVar("stream", default=None)


@contextmanager
def drawing_from(stream: Stream | None) -> Iterator[None]:
    token = current.set(stream)
    try:
        yield
    finally:
        current.reset(token)


def draw(kind: str, shape: tuple[int, ...]) -> Any:
    """An array of uniform, exponential or normal numbers, or one number if it has no axes."""
    stream = current.get()
    assert stream is not None
    values = [getattr(stream, kind)() for _ in range(math.prod(shape))]
    return np.array(values, stream.floating).reshape(shape)[()]


def draw_below(spans: Any) -> Any:
    """An integer from 0 up to each span. Both are read as unsigned."""
    stream = current.get()
    assert stream is not None
    values = [stream.below(int(span) % 2**64) for span in np.ravel(spans)]
    return np.array(values, np.uint64).astype(np.int64).reshape(np.shape(spans))[()]


def forking(iterations: Any) -> Iterator[Any]:
    """Each iteration of a `lw.grid` has a stream of its own, so that they stay independent."""
    outer = current.get()
    assert outer is not None
    key = outer.take("key")[:2]
    for place, iteration in enumerate(iterations):
        current.set(Stream(key, place))
        yield iteration
    current.set(outer)
