"""The axes of a batch, and as few as give the same items in the same order."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple


class Axis(NamedTuple):
    """`strides` has one for each array."""

    length: int
    strides: tuple[int, ...]


def axes_of(batch: Sequence[int], strides: Sequence[Sequence[int]]) -> list[Axis]:
    """`strides` has each array's along the batch."""
    return [
        Axis(length, tuple(own[axis] for own in strides))
        for axis, length in enumerate(batch)
        if length != 1
    ] or [Axis(1, (0,) * len(strides))]


def merge(axes: Sequence[Axis]) -> list[Axis]:
    merged = [axes[0]]
    for axis in axes[1:]:
        if merged[-1].strides == tuple(axis.length * stride for stride in axis.strides):
            merged[-1] = Axis(merged[-1].length * axis.length, axis.strides)
        else:
            merged.append(axis)
    return merged
