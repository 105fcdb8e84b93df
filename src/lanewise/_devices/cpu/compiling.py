"""Chooses how a job's program is lowered, and compiles it when it is first run."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from functools import partial
from weakref import WeakKeyDictionary

import numpy as np

from lanewise._bounded import remember
from lanewise._compiler.ir import Array, Program
from lanewise._devices.cpu import jit
from lanewise._devices.cpu.codegen.entry import has_sums, lower
from lanewise._devices.cpu.dispatch import CodeShape, Compiled, Dispatch
from lanewise._devices.cpu.parallel.team import Lender
from lanewise._devices.cpu.scheduling.config import CodeConfig, choose_config
from lanewise._devices.cpu.scheduling.traversal import Traversal
from lanewise._devices.cpu.summed_outputs import SummedOutput
from lanewise._devices.cpu.target import Target
from lanewise._devices.job import Job

_MAX_LAYOUTS = 64

_compiled: WeakKeyDictionary[Program, dict[CodeConfig, Compiled]] = WeakKeyDictionary()


class JobDispatch(Dispatch):
    def __init__(
        self,
        job: Job,
        traversal: Traversal,
        sums: Sequence[SummedOutput],
        target: Target,
        lend: Lender | None,
        recover: Callable[[Sequence[int], Sequence[float]], None],
        parts: np.ndarray | None = None,
        exclusive: Collection[Array] = (),
    ) -> None:
        program = self.program = job.program
        self.config = choose_config(
            program, job.sizes, job.layouts, traversal.axes[-1], target, job.schedule, exclusive
        )
        counts = len(program.inputs), len(program.floats), self.config.lanes
        shape = CodeShape(tuple(program.sizes), *counts, job.is_bounded)
        load = partial(_compile, program, self.config)
        super().__init__(
            shape,
            load,
            job.sizes,
            job.layouts,
            traversal,
            lend,
            recover,
            sums,
            parts,
            bool(exclusive),
        )


def _compile(program: Program, config: CodeConfig) -> Compiled:
    known = _compiled.setdefault(program, {})
    found = known.get(config)
    if found is None:
        module = lower(program, config)
        names = ("entry", "alone") if has_sums(program) else ("entry",)
        found = Compiled.of(module, jit.load(module.text, config.target, not config.lanes, names))
        remember(known, config, found, _MAX_LAYOUTS)
    return found
