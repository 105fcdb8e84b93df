"""Where the cells of one item's arrays lie, as C++."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

from lanewise._devices.cuda.expressions import ELEMENT_TYPES, bare, call
from lanewise._dtypes import ITEMSIZE


def product(factors: Sequence[str]) -> str:
    numbers = [f.removesuffix("LL") for f in factors]
    constant = math.prod(int(number) for number in numbers if number.isdigit())
    rest = [f for f, number in zip(factors, numbers, strict=True) if not number.isdigit()]
    if not constant or not rest:
        return str(constant)
    return " * ".join(rest if constant == 1 else [*rest, str(constant)])


def offset(indices: Sequence[str], strides: Sequence[Sequence[str]]) -> str:
    """Each stride is a list of factors."""
    terms = [product([index, *stride]) for index, stride in zip(indices, strides, strict=True)]
    constant = sum(int(term) for term in terms if term.isdigit())
    rest = [term for term in terms if not term.isdigit()]
    return " + ".join([*rest, str(constant)] if constant or not rest else rest)


def dense_strides(shape: Sequence[str]) -> list[list[str]]:
    return [list(shape[axis + 1 :]) for axis in range(len(shape))]


def dense_byte_strides(shape: Sequence[int], dtype: str) -> tuple[int, ...]:
    return tuple(ITEMSIZE[dtype] * math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


@dataclass(frozen=True)
class Memory:
    """Strides count elements, or bytes if it is `unaligned`.

    If the cells hold bit patterns, `from_bits` names the function that gives their values.
    If only a part of the array is here, `origin` is the offset of that part.
    `after_store` is an expression that follows each store.
    """

    name: str
    dtype: str
    strides: list[list[str]]
    unaligned: bool = False
    from_bits: str = ""
    origin: str = ""
    after_store: str = ""

    def cell(self, indices: Sequence[str]) -> str:
        place = offset(indices, self.strides)
        return f"{self.name}[{f'{place} - {self.origin}' if self.origin else bare(place)}]"

    def load(self, indices: Sequence[str]) -> str:
        if self.unaligned:
            return call(f"load_bytes<{ELEMENT_TYPES[self.dtype]}>", f"&{self.cell(indices)}")
        return call(self.from_bits, self.cell(indices)) if self.from_bits else self.cell(indices)

    def store(self, indices: Sequence[str], raw: str) -> str:
        if self.unaligned:
            return call(f"store_bytes<{ELEMENT_TYPES[self.dtype]}>", f"&{self.cell(indices)}", raw)
        return ", ".join(filter(None, [f"{self.cell(indices)} = {bare(raw)}", self.after_store]))
