"""How generated code is called.

    entry(arguments, plan, start, stop, status) -> 0, or 1 if `status` holds an outcome

runs the items from `start` to `stop`, counted through the batch in C order. Both tables hold 8-byte
words. `arguments`: each array's address, the floating options as doubles, and then, if there are
exclusive sums, where to count their terms. `plan`: see `pack_plan`.

A module with summed outputs also has `alone`, which takes the same. It runs a whole call whose sums
have at most `MAX_CELLS_ALONE` cells, and makes and merges their copies itself. Its plan ends with
the cells of each.
"""

from __future__ import annotations

import struct
from collections.abc import Sequence
from typing import NamedTuple

from lanewise._compiler.failure import Failure

MAX_CELLS_ALONE = 2048


class Module(NamedTuple):
    """`failures[k]`, with its payload's LLVM types, is the check that reports outcome k + 1."""

    text: str
    failures: list[tuple[Failure, tuple[str, ...]]]
    polls: bool


def entry_points(has_sums: bool) -> tuple[str, ...]:
    return ("entry", "alone") if has_sums else ("entry",)


def pack_plan(
    sizes: Sequence[int],
    core_strides: Sequence[Sequence[int]],
    axes: Sequence[tuple[int, Sequence[int]]],
) -> bytes:
    """The sizes; every core stride; the rank; then each batch axis, innermost first.

    An axis is its length, then each array's stride along it. There are at least two.
    """
    axes = [*[(1, [0] * len(core_strides))] * (2 - len(axes)), *axes]
    words = [*sizes, *(stride for strides in core_strides for stride in strides), len(axes)]
    for length, strides in reversed(axes):
        words += [length, *strides]
    return struct.pack(f"{len(words)}q", *words)
