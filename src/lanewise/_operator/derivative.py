"""Which derivative of an operator is meant, and along which axes a gradient is summed."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple


class Derivative(NamedTuple):
    """One derivative: its mode, and the positions of the inputs and outputs that take part."""

    backward: bool
    inputs: Sequence[int]
    outputs: Sequence[int]

    def __str__(self) -> str:
        lists = (",".join(map(str, positions)) for positions in (self.inputs, self.outputs))
        return ":".join(["back" if self.backward else "forward", *lists])

    @classmethod
    def parse(cls, text: str) -> Derivative:
        mode, *lists = text.split(":")
        inputs, outputs = ([int(k) for k in positions.split(",")] for positions in lists)
        return cls(mode == "back", inputs, outputs)


def broadcast_axes(own: Sequence[int], batch: Sequence[int]) -> tuple[int, ...]:
    """The axes of `batch`, from the last as -1, along which an operand's `own` is stretched."""
    padded = (1,) * (len(batch) - len(own)) + tuple(own)
    return tuple(k - len(batch) for k, n in enumerate(padded) if n == 1 and batch[k] != 1)
