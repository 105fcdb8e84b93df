"""Chooses how a job's program is lowered, and compiles it when it is first run."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from weakref import WeakKeyDictionary

import numpy as np

from lanewise._bounded import remember
from lanewise._compiler import ir
from lanewise._compiler.ir import Program
from lanewise._devices.cpu import jit
from lanewise._devices.cpu.batching import Leg
from lanewise._devices.cpu.codegen.entry import has_sums, lower
from lanewise._devices.cpu.codegen.interface import entry_points
from lanewise._devices.cpu.dispatch import CodeShape, Compiled, Dispatch
from lanewise._devices.cpu.parallel.team import Lender
from lanewise._devices.cpu.scheduling.config import CodeConfig, choose_config
from lanewise._devices.cpu.scheduling.schedule import computes_on_data
from lanewise._devices.cpu.target import Target
from lanewise._devices.job import Job

_MAX_LAYOUTS = 64

_compiled: WeakKeyDictionary[Program, dict[CodeConfig, Compiled]] = WeakKeyDictionary()


class JobDispatch(Dispatch):
    def __init__(
        self,
        job: Job,
        leg: Leg,
        target: Target,
        lend: Lender | None,
        recover: Callable[[Sequence[int], Sequence[float]], None],
        parts: np.ndarray | None,
    ) -> None:
        program = self.program = job.program
        exclusive = [program.arrays[number] for number in leg.batching.exclusive]
        axes, ordered = leg.traversal.axes, leg.batching.ordered
        self.config = choose_config(
            program, job.sizes, leg.layouts, axes, target, job.schedule, exclusive, ordered
        )
        counts = len(program.inputs), len(program.floats), self.config.width
        shape = CodeShape(tuple(program.sizes), *counts, job.is_bounded)
        load = partial(_compile, program, self.config)
        super().__init__(shape, load, job.sizes, leg, lend, recover, parts)


def left_to_llvm(program: Program, config: CodeConfig) -> jit.Vectorize:
    """Only copies gain from packing straight-line code.

    LLVM 22 also packs comparisons, into masks of up to a hundred lanes, and then miscompiles those.
    """
    if config.lanes:
        return jit.Vectorize.NOTHING
    nodes = list(ir.walk(*program.body.statements))
    return jit.Vectorize.LOOPS if computes_on_data(nodes) else jit.Vectorize.ALL


def _compile(program: Program, config: CodeConfig) -> Compiled:
    known = _compiled.setdefault(program, {})
    found = known.get(config)
    if found is None:
        module = lower(program, config)
        names = entry_points(has_sums(program))
        code = jit.load(module.text, config.target, left_to_llvm(program, config), names)
        found = Compiled.of(module, code)
        remember(known, config, found, _MAX_LAYOUTS)
    return found
