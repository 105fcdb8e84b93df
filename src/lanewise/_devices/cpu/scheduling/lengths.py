"""Guesses the length of loops over slices whose ends come from the data. Only speed rests on it."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from lanewise._compiler import ir
from lanewise._compiler.cost import Cost, evaluate
from lanewise._compiler.ir import Array, Block, Loop, Value
from lanewise._compiler.passes.induction import Induction
from lanewise._devices.cpu.codegen.vector_loops import independent_passes
from lanewise._devices.job import Job

# Shorter groups end too often for the processor to predict.
_LONG_GROUP, _STEPS_PER_GATHER = 16, 10


class Group(NamedTuple):
    """`loop` runs along part of an axis of `cells`, of which there are `mean` for each run of it.

    It `is_shared` if the items of the batch take their parts from one array.
    """

    loop: Loop
    cells: int
    mean: int
    is_shared: bool


def find_groups(job: Job) -> list[Group]:
    owners: dict[Array, int] = {}
    for array, layout in zip(job.program.inputs, job.layouts, strict=False):
        owners[array] = 1
        for length, stride in zip(job.batch, layout.batch, strict=True):
            owners[array] *= 1 if stride else length

    def search(block: Block, known: Mapping[Value, int], runs: int) -> Iterator[Group]:
        for node in block.statements:
            if isinstance(node, ir.If):
                for side in ir.blocks_of(node):
                    yield from search(side, known, runs)
            if not isinstance(node, Loop) or node.index.count is None:
                continue
            count = evaluate(node.index.count, known)
            if count is None and (found := _longest_axis(node, known)):
                cells, array = found
                count = min(cells // max(runs * owners[array], 1), node.index.high + 1)
                yield Group(node, cells, count, owners[array] > 1)
            if count is not None:
                yield from search(node.body, {**known, node.index: count // 2}, runs * count)

    return list(search(job.program.body, job.program.known(job.sizes), 1))


def _longest_axis(loop: Loop, known: Mapping[Value, int]) -> tuple[int, Array] | None:
    """Of the inputs' axes along which the loop moves a cell at a time."""
    induction = Induction(loop)
    found = [
        (evaluate(size, known) or 0, array)
        for array, loads in induction.accesses.items()
        if array.role == "input" and array.data is None
        for load in loads
        for index, size in zip(load.indices, array.shape, strict=True)
        if induction.rate(ir.unchecked(index)) in (1, -1)
    ]
    return max(found, key=lambda pair: pair[0], default=None)


def suits_one_item(loop: Loop, mean: int) -> bool:
    """Whether its passes can take the lanes, or do too little to repay lanes for their gathers."""
    induction = Induction(loop)
    shared = (own for a, own in induction.accesses.items() if a.role == "input" or a.summed)
    gathers = sum(
        any(induction.rate(i) != 0 for i in node.indices) for own in shared for node in own
    )
    is_light = Cost(loop.body.statements)({}) <= _STEPS_PER_GATHER * gathers
    return bool(independent_passes(loop, induction)) or (is_light and mean >= _LONG_GROUP)


def guesses(job: Job, groups: list[Group]) -> dict[Value, int]:
    """The job's sizes, and a likely count for each group's loop."""
    counts = {group.loop.index.count: max(group.mean, 1) for group in groups}
    return job.program.known(job.sizes) | {count: n for count, n in counts.items() if count}
