"""A job made ready to run on the CPU, again and again."""

from __future__ import annotations

import math
import struct
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from time import perf_counter
from typing import Any, NoReturn, TypeVar
from weakref import WeakKeyDictionary

import numpy as np

from lanewise._compiler import pipeline
from lanewise._compiler.cost import Cost
from lanewise._compiler.ir import INT, Program
from lanewise._compiler.passes.stages import Stage, split_stages
from lanewise._devices.axes import axes_of
from lanewise._devices.cpu import jit
from lanewise._devices.cpu.codegen import runtime
from lanewise._devices.cpu.codegen.entry import lower
from lanewise._devices.cpu.parallel.interrupts import new_status, raise_interruption
from lanewise._devices.cpu.parallel.team import Lender
from lanewise._devices.cpu.scheduling import walk
from lanewise._devices.cpu.scheduling.split import choose_split, run_in_parts
from lanewise._devices.cpu.sums import Sum
from lanewise._devices.cpu.sweep import Item, Sweep
from lanewise._devices.cpu.target import Target, host_target
from lanewise._devices.job import Job, Layout, item_error, scratch_error

_MAX_ITEMS_TO_SPLIT = 32
_NO_LONGER_BRIEF = 2e-3

Made = TypeVar("Made")
_derived: WeakKeyDictionary[Program, dict[Any, Any]] = WeakKeyDictionary()


@dataclass
class Forced:
    """Overrides for tests and benchmarks. Plans made before a change do not see it."""

    schedule: str | None = None
    target: Target | None = None


forced = Forced()


def _once(program: Program, key: Any, make: Callable[[], Made]) -> Made:
    known = _derived.setdefault(program, {})
    if key not in known:
        known[key] = make()
    made: Made = known[key]
    return made


class Launch:
    def __init__(self, job: Job, lend: Lender | None = None) -> None:
        self.lend = lend
        program = _once(
            job.program, job.summed, lambda: pipeline.for_device(job.program, job.summed)
        )
        self.job = job = replace(job, program=program, schedule=forced.schedule or job.schedule)
        self.target = forced.target or host_target()
        self.totals = self._sums(job)
        # Each sweep of a split item comes with the table of its parts.
        self.sweeps: list[tuple[Sweep, np.ndarray | None]] = []
        if job.items:
            self.sweeps = self._split() or [(sweep, None) for sweep in self._whole(job)]
        self._quick: tuple[Any, ...] | None = None

    def run(self, addresses: Sequence[int], floats: Sequence[float]) -> None:
        if self._quick is not None:
            call, pack, plan, first, stop, status = self._quick
            started = perf_counter()
            if call(pack(*addresses, *floats), plan, first, stop, status or new_status(True)):
                self._explain(addresses, floats)
            elif perf_counter() - started > _NO_LONGER_BRIEF:
                # These data take a costlier branch than the first did, so measure afresh.
                self._quick, self.sweeps[0][0].pace.seconds = None, math.inf
            return
        if self.totals:
            self._clear_totals(addresses)
        for sweep, parts in self.sweeps:
            given = addresses
            if parts is not None:
                inputs = len(self.job.program.inputs)
                given = [*addresses[:inputs], parts.ctypes.data, *addresses[inputs:]]
            if sweep.run(given, floats, self.lend):
                self._explain(addresses, floats)
                return
        if len(self.sweeps) == 1 and parts is None and sweep.is_tiny:
            (module, _, call), ends = sweep.compiled, map(Item, (0, sweep.cuts[-1]))
            # Nothing reads this status back, so threads may share it.
            status = None if module.polls else new_status(False)
            self._quick = call, sweep.pack, sweep.plan, *ends, status

    def source(self, assembly: bool) -> str:
        sweep = self._whole(replace(self.job, batch=tuple(n or 1 for n in self.job.batch)))[0]
        text = lower(sweep.program, sweep.variant).text
        return jit.assembly(text, self.target, not sweep.variant.lanes) if assembly else text

    def _clear_totals(self, addresses: Sequence[int]) -> None:
        for total in self.totals:
            if total.bytes:
                total.target(addresses[total.number]).fill(0)

    @staticmethod
    def _sums(job: Job) -> list[Sum]:
        described = zip(job.program.arrays, job.core_shapes(), job.layouts, strict=True)
        return [
            Sum(number, job.batch, core, layout)
            for number, (array, core, layout) in enumerate(described)
            if array.summed
        ]

    def _whole(self, job: Job, ordered: bool = False) -> list[Sweep]:
        sums, layouts = self._sums(job), list(job.layouts)
        for total in sums:
            layouts[total.number] = total.copy_layout
        job = replace(job, layouts=tuple(layouts))
        axes = axes_of(job.batch, [layout.batch for layout in layouts])
        if ordered:
            walks = [walk.in_order(axes, 0 if sums else job.steps)]
        elif sums:
            walks = [walk.for_sums(axes, job.steps, {total.number: total.bytes for total in sums})]
        else:
            walks = walk.fastest(axes, job.steps)
        return [Sweep(job, each, sums, self.target) for each in walks]

    def _split(self) -> list[tuple[Sweep, np.ndarray | None]]:
        job = self.job
        if job.items >= _MAX_ITEMS_TO_SPLIT or job.steps < 4 * walk.MIN_SLICE_STEPS:
            return []
        stages = _once(job.program, "stages", lambda: split_stages(job.program)) or []
        return [pair for stage in stages for pair in self._sweeps_of(stage)]

    def _sweeps_of(self, stage: Stage) -> list[tuple[Sweep, np.ndarray | None]]:
        program = stage.program
        known = program.known(self.job.sizes)
        steps = Cost(program.body.statements)(known)
        job = replace(self.job, program=program, steps=steps, schedule="within")
        split = choose_split(stage, known)
        if split is None:
            return [(sweep, None) for sweep in self._whole(job)]
        parts = np.array([split.cuts[:-1], split.cuts[1:]], np.int64).T.copy()
        layouts = [layout._replace(batch=(*layout.batch, 0)) for layout in job.layouts]
        layouts.insert(len(program.inputs), Layout(INT, (*[0] * len(job.batch), 16), (8,)))
        job = replace(
            job,
            program=_once(program, split.level, lambda: run_in_parts(stage, split.level)),
            batch=(*job.batch, len(parts)),
            layouts=tuple(layouts),
            steps=steps // len(parts),
        )
        has_sums = any(array.summed for array in job.program.outputs)
        return [(sweep, parts) for sweep in self._whole(job, ordered=not has_sums)]

    def _explain(self, addresses: Sequence[int], floats: Sequence[float]) -> None:
        """Something failed. Run again, in order and an item at a time, to find the lowest failure.

        That may succeed after all, since one item needs less memory than a vector of them.
        """
        raise_interruption()
        (sweep,) = self._whole(replace(self.job, schedule="within"), ordered=True)
        self._clear_totals(addresses)
        status = sweep.run(addresses, floats, None)
        if status is not None:
            self._raise(sweep, status)

    def _raise(self, sweep: Sweep, status: Any) -> NoReturn:
        if status[runtime.OUTCOME] == runtime.OUT_OF_MEMORY:
            raise scratch_error(self.job.name, "free memory")
        failure, elements = sweep.compiled.module.failures[status[runtime.OUTCOME] - 1]
        formats = "".join({"i1": "?7x", "i64": "q"}.get(element, "d") for element in elements)
        payload = struct.unpack_from(formats, status, 8 * runtime.PAYLOAD)
        raise item_error(self.job, failure, payload, status[runtime.ITEM])
