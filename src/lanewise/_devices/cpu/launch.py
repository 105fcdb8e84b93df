"""A job made ready to run on the CPU, again and again."""

from __future__ import annotations

import struct
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

import numpy as np

from lanewise._compiler import pipeline
from lanewise._compiler.cost import Cost
from lanewise._compiler.ir import INT, Loop, Program
from lanewise._compiler.passes.footprints import Tracer
from lanewise._compiler.passes.parts import Parted, PartedStage, cut_into_parts, outer_loops
from lanewise._compiler.passes.stages import Stage, split_stages
from lanewise._compiler.specializer import MAX_BAKED_SIZE
from lanewise._devices.cpu import jit, ragged
from lanewise._devices.cpu.batching import Batching
from lanewise._devices.cpu.codegen import runtime
from lanewise._devices.cpu.codegen.entry import has_sums, lower
from lanewise._devices.cpu.compiling import JobDispatch, left_to_llvm
from lanewise._devices.cpu.dispatch import Dispatch
from lanewise._devices.cpu.exclusive_sums import ExclusiveSums
from lanewise._devices.cpu.long_items import PARTS, InParts, long_loops
from lanewise._devices.cpu.parallel.interrupts import raise_interruption
from lanewise._devices.cpu.parallel.team import Lender
from lanewise._devices.cpu.ragged import Ragged
from lanewise._devices.cpu.scheduling import traversal
from lanewise._devices.cpu.scheduling.lengths import find_groups, guesses, suits_one_item
from lanewise._devices.cpu.scheduling.split import Split, choose_split, run_in_parts
from lanewise._devices.cpu.scheduling.sums import seems_exclusive
from lanewise._devices.cpu.target import current_target, forced
from lanewise._devices.job import Job, Layout, item_error, scratch_error

_MAX_ITEMS_TO_SPLIT = 32
# Each stage is compiled apart, which only a long call repays.
_MAX_ITEMS_TO_CUT, _MIN_SLICES_TO_CUT = 8, 40
_MIN_GROUP_FOR_VECTORS = 3
_STEPS_PER_TRACED_PASS, _MAX_TRACED_PASSES = 256, 2**18

Made = TypeVar("Made")
_derived: WeakKeyDictionary[Program, dict[Any, Any]] = WeakKeyDictionary()


def _once(program: Program, key: Any, make: Callable[..., Made], *more: Any) -> Made:
    known = _derived.setdefault(program, {})
    if key not in known:
        known[key] = make(program, *more)
    made: Made = known[key]
    return made


def _batching(job: Job, **manner: Any) -> Batching:
    cores = enumerate(job.core_shapes())
    return Batching(job.steps, [(k, c) for k, c in cores if job.program.arrays[k].summed], **manner)


class Launch:
    """`run` takes the address of each array, and the floating options.

    `first_try` is all that it runs for usual data. That is empty if items are cut into parts.
    """

    def __init__(self, job: Job, lend: Lender | None = None) -> None:
        # Tracing takes far longer for each pass than the call itself does.
        most = min(max(job.items * job.steps // _STEPS_PER_TRACED_PASS, 256), _MAX_TRACED_PASSES)
        tracer = _once(job.program, "tracer", Tracer)
        given = job.summed, tracer.trace(job.program.known(job.sizes), most)
        program = _once(job.program, given, pipeline.for_device, *given)
        self.job = job = replace(job, program=program, schedule=forced.schedule or job.schedule)
        self.lend, self.target = lend, current_target()
        self.totals = _batching(job).sums(job.batch, job.layouts)
        self.groups = [] if job.is_bounded else find_groups(job)
        self.guesses = guesses(job, self.groups)
        if self.groups:
            self.job = job = self._for_groups(job)
        self.uneven = (self._few_long_items() or self._ragged()) if job.items else None
        self.dispatches = self._split() if job.items and not self.uneven else []
        self.work = job.items * job.steps
        self.run = self._run_each
        self.first_try: Sequence[Dispatch] = ()
        if isinstance(self.uneven, Ragged):
            self.first_try = [self.uneven.tries[0][0]]
        elif job.items and not (self.uneven or self.dispatches):
            self.first_try = self.dispatches = self._whole(job, adds=False)
            if exclusive := self._exclusive():
                self.first_try, self.run = [exclusive.direct], exclusive.run
            elif len(self.dispatches) == 1:
                self.run = self.dispatches[0].run

    @property
    def may_be_recorded(self) -> bool:
        """A small size that is not baked in follows from the calls that came before."""
        sizes = self.job.program.sizes.values()
        return bool(self.first_try) and all(size.low > MAX_BAKED_SIZE for size in sizes)

    def _run_each(self, addresses: Sequence[int], floats: Sequence[float]) -> Any:
        self._clear_totals(addresses)
        if self.uneven and self.uneven.attempt(addresses, floats):
            self._explain(addresses, floats)
        return any(dispatch.run(addresses, floats) for dispatch in self.dispatches)

    def undivided(self, schedule: str | None) -> JobDispatch:
        """What would run if no item were cut into parts or set aside."""
        batch = tuple(n or 1 for n in self.job.batch)
        return self._whole(replace(self.job, batch=batch, schedule=schedule))[0]

    def source(self, assembly: bool) -> str:
        first = self.undivided(self.job.schedule)
        text = lower(first.program, first.config).text
        vectorize = left_to_llvm(first.program, first.config)
        return jit.assembly(text, self.target, vectorize) if assembly else text

    def _clear_totals(self, addresses: Sequence[int]) -> None:
        for total in self.totals:
            if total.bytes:
                total.target(addresses[total.number]).fill(0)

    def _whole(self, job: Job, parts: np.ndarray | None = None, **manner: Any) -> list[JobDispatch]:
        """`manner` has further fields of a `Batching`."""
        legs = _batching(job, **manner).legs(job.batch, job.layouts)
        return [JobDispatch(job, leg, self.target, self.lend, self._explain, parts) for leg in legs]

    def _exclusive(self) -> ExclusiveSums | None:
        program = self.job.program
        own = [
            t for t in self.totals if seems_exclusive(program, program.arrays[t.number], t.bytes)
        ]
        if not own:
            return None
        (direct,) = self._whole(self.job, adds=False, exclusive=[total.number for total in own])
        return ExclusiveSums(direct, own, self.dispatches[0].run)

    def _split(self) -> list[JobDispatch]:
        job = self.job
        if job.items >= _MAX_ITEMS_TO_SPLIT or job.steps < 4 * traversal.MIN_SLICE_STEPS:
            return []
        stages = _once(job.program, "stages", split_stages) or []
        splits = ((stage, choose_split(stage, self.guesses)) for stage in stages)
        return [dispatch for pair in splits for dispatch in self._staged(job, *pair)]

    def _for_groups(self, job: Job) -> Job:
        steps = max(job.steps, Cost(job.program.body.statements)(self.guesses))
        # Lanes would gather their groups cell by cell, and wait for the longest.
        suits_one = all(
            is_shared and mean >= _MIN_GROUP_FOR_VECTORS and suits_one_item(n, mean)
            for n, _, mean, is_shared in self.groups
        )
        return replace(job, steps=steps, schedule=job.schedule or ("within" if suits_one else None))

    def _parted(self, loops: tuple[Loop, ...]) -> Parted | None:
        return _once(self.job.program, loops, cut_into_parts, loops, PARTS)

    def _few_long_items(self) -> InParts | None:
        job = self.job
        is_long = job.steps >= _MIN_SLICES_TO_CUT * traversal.MIN_SLICE_STEPS
        if job.items >= _MAX_ITEMS_TO_CUT or not is_long or job.schedule not in (None, "within"):
            return None
        loops = long_loops(job.program, self.guesses)
        parted = None if all(loop.parallel for loop in loops) else self._parted(loops)
        return parted and InParts(job, parted, self._staged)

    def _ragged(self) -> Ragged | None:
        job, outer = self.job, set(outer_loops(self.job.program.body))
        groups = [group for group in self.groups if group.is_shared and group.loop in outer]
        cells = max((group.cells for group in groups), default=0)
        if self.totals or cells < ragged.MIN_CELLS:
            return None
        loops = tuple(group.loop for group in groups)
        parted = self._parted(loops) if cells > ragged.MIN_FOR_THREADS else None
        layouts = tuple(layout._replace(batch=()) for layout in job.layouts)
        one = replace(job, batch=(), layouts=layouts, steps=job.steps * job.items)
        limited = loops, job.schedule == "within"
        program = _once(job.program, limited, ragged.with_limit, *limited)
        return Ragged(
            replace(job, program=program),
            cells,
            lambda own: self._whole(own, ordered=True)[0],
            None if parted is None else partial(InParts, one, parted, self._staged),
        )

    def _staged(self, job: Job, stage: Stage, split: Split | None) -> list[JobDispatch]:
        program = stage.program
        # The passes of a part are hidden from a guess.
        is_parted = isinstance(stage, PartedStage)
        steps = job.steps if is_parted else Cost(program.body.statements)(self.guesses)
        job = replace(job, program=program, steps=steps, schedule="within")
        if split is None:
            return self._whole(job)
        parts = np.array([split.cuts[:-1], split.cuts[1:]], np.int64).T.copy()
        layouts = [layout._replace(batch=(*layout.batch, 0)) for layout in job.layouts]
        layouts.insert(len(program.inputs), Layout(INT, (*[0] * len(job.batch), 16), (8,)))
        job = replace(
            job,
            program=_once(program, split.level, lambda _: run_in_parts(stage, split.level)),
            batch=(*job.batch, len(parts)),
            layouts=tuple(layouts),
            steps=steps // len(parts),
        )
        return self._whole(job, parts, ordered=not has_sums(job.program))

    def _explain(self, addresses: Sequence[int], floats: Sequence[float]) -> None:
        """Something failed. Run again, in order and with no lanes, to find the lowest failure.

        That may succeed after all, since one item needs less memory than a vector of them.
        """
        raise_interruption()
        (dispatch,) = self._whole(replace(self.job, schedule="scalar"), ordered=True)
        self._clear_totals(addresses)
        status = dispatch.attempt(addresses, floats)
        if status is None:
            return
        if status[runtime.OUTCOME] == runtime.OUT_OF_MEMORY:
            raise scratch_error(self.job.name, "free memory")
        failure, elements = dispatch.compiled.module.failures[status[runtime.OUTCOME] - 1]
        formats = "".join({"i1": "?7x", "i64": "q"}.get(element, "d") for element in elements)
        payload = struct.unpack_from(formats, status, 8 * runtime.PAYLOAD)
        raise item_error(self.job, failure, payload, status[runtime.ITEM])
