"""Everything about a call, besides its program, that the machine code depends on."""

from __future__ import annotations

from typing import Literal, NamedTuple

from lanewise._devices.cpu.target import Target


class Access(NamedTuple):
    """What is known of an array's strides while compiling.

    `core`: an item is contiguous ("dense"), only its last axis is ("rows"), or neither.
    `step`, from one item to the next: none ("shared"), one element ("adjacent"), one whole item of
    fixed size ("packed"), or any. Lanes copy a `staged` array to their own layout before use.
    """

    dtype: str
    swapped: bool
    core: Literal["dense", "rows", "any"]
    step: Literal["shared", "adjacent", "packed", "any"]
    staged: bool = False


class Variant(NamedTuple):
    """`lanes` is 0 for the schedule that runs one item at a time.

    `sums` is how many running totals a loop should keep at once. With `one_group`, every row
    of the batch is exactly as long as the lanes.
    """

    accesses: tuple[Access, ...]
    lanes: int
    sums: int
    one_group: bool
    target: Target
