"""Runs a few long items on all threads, by cutting their loops into parts."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from lanewise._compiler.cost import Cost
from lanewise._compiler.ir import Loop, Program, Value
from lanewise._compiler.passes.parts import Parted, outer_loops
from lanewise._compiler.passes.stages import Stage
from lanewise._devices.cpu.dispatch import Dispatch
from lanewise._devices.cpu.scheduling.split import Split
from lanewise._devices.job import Job, Layout
from lanewise._dtypes import ITEMSIZE

PARTS = 64
_EVERY_PART = Split(0, list(range(PARTS + 1)))
_CELL_BYTES = 8

# Gives what runs a job whose program is one stage, whole or split.
StagePlanner = Callable[[Job, Stage, Split | None], Sequence[Dispatch]]


def long_loops(program: Program, known: Mapping[Value, int]) -> tuple[Loop, ...]:
    """The outer loops that take too long to be repeated for every part."""
    total = Cost(program.body.statements)(known)
    return tuple(n for n in outer_loops(program.body) if 4 * PARTS * Cost([n])(known) >= total)


class InParts:
    def __init__(self, job: Job, parted: Parted, plan: StagePlanner) -> None:
        self.shape = len(parted.partials), job.items * PARTS
        inner = (math.prod(job.batch[axis + 1 :]) for axis in range(len(job.batch)))
        along = tuple(count * PARTS * _CELL_BYTES for count in inner)
        partials = (Layout(own.dtype, along, (ITEMSIZE[own.dtype],)) for own in parted.partials)
        job = replace(job, layouts=(*job.layouts, *partials))
        self.dispatches = [
            dispatch
            for stage in parted.stages
            for dispatch in plan(job, stage, _EVERY_PART if stage.grid else None)
        ]

    def attempt(self, addresses: Sequence[int], floats: Sequence[float]) -> Any:
        """Gives something true if a stage failed."""
        partials = np.empty(self.shape, np.int64)
        first, step = partials.ctypes.data, _CELL_BYTES * self.shape[1]
        addresses = [*addresses, *(first + k * step for k in range(len(partials)))]
        return any(dispatch.attempt(addresses, floats) for dispatch in self.dispatches)
