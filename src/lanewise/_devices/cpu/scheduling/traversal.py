"""The order in which a batch is visited, and its slices. Both follow from the shapes alone."""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from lanewise._devices.axes import Axis, merge
from lanewise._devices.cpu.target import NARROWEST_VECTOR

# In vector code a step takes a tenth of a nanosecond or so, and a second thread a few microseconds.
MIN_SLICE_STEPS = 50_000
_MAX_SLICE_STEPS = 8_000_000
WANTED_SLICES = 32
_MAX_SLICES = 2**16
_SHORT_ROW = 8
# A row that is one small vector is kept whole, if its items share an input and do some work.
_STEPS_WORTH_A_ROW = 64
_TILE = 256
_ENOUGH_SLICES, _FULL_ROW = 8, 16
# Each copy of a sum is cleared and added up. A second, which lets two threads work, may cost more.
_STEPS_PER_COPIED_BYTE, _STEPS_PER_BYTE_FOR_TWO = 8, 0.5
_MAX_PRIVATE_BYTES = 32 * 2**20


class Traversal(NamedTuple):
    """Axes, outermost first, from `offsets` bytes into each array. Slices hold whole `unit`s."""

    axes: list[Axis]
    offsets: tuple[int, ...]
    slices: int
    unit: int = 1

    def may_meet_in(self, number: int) -> bool:
        """Whether two slices may touch the same part of that array, which items share."""
        return self.axes[0].strides[number] == 0 or (self.unit == 1 and len(self.axes) > 1)

    def cuts(self, lanes: int) -> list[int]:
        """The items at which slices start and end. No row is cut shorter than the lanes."""
        items, row = math.prod(axis.length for axis in self.axes), self.axes[-1].length
        unit = self.unit if self.unit > 1 else max(lanes, 1)
        units = -(-items // unit)
        count = min(self.slices, units)
        starts = [units * k // count * unit for k in range(count)]
        if lanes and self.unit == 1:
            last = max(row - lanes, 0)
            starts = [at - at % row + min(at % row, last) // lanes * lanes for at in starts]
        return [*dict.fromkeys(starts), items]


def in_order(axes: Sequence[Axis], steps: int, offsets: tuple[int, ...] | None = None) -> Traversal:
    work = math.prod(axis.length for axis in axes) * steps
    slice_steps = min(max(work // WANTED_SLICES, MIN_SLICE_STEPS), _MAX_SLICE_STEPS)
    slices = min(max(work // slice_steps, 1), _MAX_SLICES)
    return Traversal(merge(axes), offsets or (0,) * len(axes[0].strides), slices)


def fastest(axes: Sequence[Axis], steps: int) -> list[Traversal]:
    """Follow the last array through memory, but keep rows long enough to fill vectors."""
    axes = merge(sorted(axes, key=lambda axis: -abs(axis.strides[-1])))
    length, strides = axes[-1]
    shares = length == NARROWEST_VECTOR and 0 in strides and steps >= _STEPS_WORTH_A_ROW
    if length >= _SHORT_ROW or shares:
        return [in_order(axes, steps)]
    long = next((a for a in reversed(axes) if a.length >= 4 * axes[-1].length), None)
    if long is None:
        return [in_order(axes, steps)]
    place = next(k for k, axis in enumerate(axes) if axis is long)
    outer, inner = axes[:place], axes[place + 1 :]
    # In tiles, so that the repeated passes over the long axis find their data in the cache.
    tiles, rest = divmod(long.length, _TILE)
    parts = []
    if tiles:
        tile = Axis(tiles, tuple(_TILE * stride for stride in long.strides))
        parts.append(in_order([*outer, tile, *inner, Axis(_TILE, long.strides)], steps))
    if rest:
        skipped = tuple(tiles * _TILE * stride for stride in long.strides)
        parts.append(in_order([*outer, *inner, Axis(rest, long.strides)], steps, skipped))
    return parts


def for_sums(
    axes: Sequence[Axis], steps: int, sums: Mapping[int, int], exclusive: Collection[int] = ()
) -> Traversal:
    """`sums` gives the bytes of each array that items add into together.

    Slices need a copy each of the sums in which they can meet, but for the `exclusive` ones. Those
    change only the number of slices.
    """
    axes = merge(axes)
    items = math.prod(axis.length for axis in axes)
    work, offsets = items * steps, (0,) * len(axes[0].strides)
    wanted = min(max(work // (4 * MIN_SLICE_STEPS), 1), WANTED_SLICES)

    def cut_along(place: int, numbers: Collection[int]) -> Traversal:
        cut, others = axes[place], [*axes[:place], *axes[place + 1 :]]
        if others and 2 * others[-1].length < min(cut.length, 2 * _FULL_ROW):
            # Lanes need this axis, so slices end within its rows.
            order, unit = [*others, cut], 1
        else:
            order, unit = [cut, *others], items // cut.length
        found = Traversal(order, offsets, 1, unit)
        private = sum(sums[number] for number in numbers if found.may_meet_in(number))
        return found._replace(slices=min(wanted, items // unit, _copies(private, work)))

    def merit(place: int) -> int:
        return min(cut_along(place, sums).slices, _ENOUGH_SLICES)

    return cut_along(max(range(len(axes)), key=merit), sums.keys() - exclusive)


def _copies(size: int, work: int) -> int:
    if not size:
        return WANTED_SLICES
    most = min(work // (_STEPS_PER_COPIED_BYTE * size), _MAX_PRIVATE_BYTES // size)
    # A power of two divides evenly between the usual numbers of threads.
    return max(1 << most.bit_length() >> 1, 2 if work >= _STEPS_PER_BYTE_FOR_TWO * size else 1)
