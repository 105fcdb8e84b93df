"""Cuts a job into kernels, and gives each a unit of work: an item, or one index of its grid."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass

from lanewise._compiler import ir, pipeline
from lanewise._compiler.cost import Cost, evaluate
from lanewise._compiler.ir import Array, Loop, Program, Value
from lanewise._compiler.passes.stages import Stage, split_stages
from lanewise._compiler.specializer import MAX_BAKED_SIZE
from lanewise._devices.cuda import warp
from lanewise._devices.job import Job
from lanewise._dtypes import ITEMSIZE

_MAX_SMALL_CELLS = 36
_MAX_STAGES = 8
_MAX_UNITS = 2**62
_FREE_SETUP_STEPS = 64
# With fewer units, threads would leave most of a GPU idle, however well their reads line up.
_FEW_UNITS = 2048
_SUM_BLOCK = 256


@dataclass(frozen=True)
class Phase:
    """One kernel. A worker, which is a thread or a warp, takes one unit at a time.

    `grid` are the loops whose indices come from the unit, and `extents` their counts.
    Several workers add to the `atomic` outputs. A warp's lanes divide up the `shared` loops.
    """

    program: Program
    grid: tuple[Loop, ...]
    extents: tuple[int, ...]
    atomic: frozenset[Array]
    shared: frozenset[Loop]

    @property
    def lanes(self) -> int:
        return warp.WARP if self.shared else 1

    @property
    def cells(self) -> int:
        return math.prod(self.extents)


def phases_of(job: Job, may_contest: bool) -> list[Phase]:
    """Without `may_contest`, no output but a summed one is given to atomic additions."""
    program = pipeline.for_device(_rolled(job) or job.program, job.summed)
    stages = split_stages(program)
    if stages is None or len(stages) > _MAX_STAGES:
        stages = [Stage(program, ())]
    return [_phase(job, stage, may_contest) for stage in stages]


def _rolled(job: Job) -> Program | None:
    """A thread that takes a whole mid-sized item reads far from its neighbours: keep its grid."""
    baked = [name for name in job.sizes if name not in job.program.sizes]
    moving = [
        math.prod(shape)
        for shape, layout in zip(job.core_shapes(), job.layouts, strict=True)
        if any(layout.batch) or job.items == 1
    ]
    if job.specializer is None or not baked or max(moving, default=0) <= _MAX_SMALL_CELLS:
        return None
    if not any(isinstance(n, Loop) and n.parallel for n in job.specializer.generic.body.statements):
        return None
    ranges = dict.fromkeys(baked, (0, MAX_BAKED_SIZE))
    ranges |= {name: (size.low, size.high) for name, size in job.program.sizes.items()}
    program = job.specializer.within(ranges)
    # Unknown sizes can leave checks and scratch arrays that the baked ones did away with.
    costly = ir.Check | ir.Bound | ir.Alloc | ir.Push
    nodes = ir.walk(*pipeline.for_device(program, job.summed).body.statements)
    return None if any(isinstance(node, costly) for node in nodes) else program


def _phase(job: Job, stage: Stage, may_contest: bool) -> Phase:
    program, known = stage.program, stage.program.known(job.sizes)
    extents = _extents(job, stage, known, may_contest)
    grid = stage.grid[: len(extents)]
    summed = [array for array in program.outputs if array.summed]
    atomic = frozenset([*summed, *(stage.contested(grid) or () if grid else ())])
    by_warp = _suits_a_warp(job, Phase(program, grid, extents, atomic, frozenset()), known)
    block = _SUM_BLOCK * (warp.WARP if by_warp else 1)
    program = pipeline.for_cuda(program, block)
    grid = _last_nest(program, len(extents))
    shared = warp.shared_loops(program.body.statements, atomic, grid) if by_warp else ()
    return Phase(program, grid, extents[: len(grid)], atomic, frozenset(shared))


def _extents(
    job: Job, stage: Stage, known: Mapping[Value, int], may_contest: bool
) -> tuple[int, ...]:
    """The counts of as many of the grid's loops as may, and should, be spread over workers."""
    extents: tuple[int, ...] = ()
    for depth, loop in enumerate(stage.grid, 1):
        count = None if loop.index.count is None else evaluate(loop.index.count, known)
        contested = stage.contested(stage.grid[:depth])
        if count is None or not 0 < count * job.items * math.prod(extents) < _MAX_UNITS:
            break
        if contested is None or not (may_contest or all(array.summed for array in contested)):
            break
        extents += (count,)
    if not extents:
        return ()
    *setup, grid = stage.program.body.statements
    repeats_too_much = Cost(setup)(known) > max(
        _FREE_SETUP_STEPS, 4 * Cost([grid])(known) // math.prod(extents)
    )
    return () if repeats_too_much else extents


def _last_nest(program: Program, depth: int) -> tuple[Loop, ...]:
    loops: list[Loop] = []
    block = program.body
    while len(loops) < depth and block.statements:
        last = block.statements[-1]
        if not (isinstance(last, Loop) and last.parallel):
            break
        loops.append(last)
        block = last.body
    return tuple(loops)


def _suits_a_warp(job: Job, phase: Phase, known: Mapping[Value, int]) -> bool:
    statements = phase.program.body.statements
    if any(isinstance(node, ir.Push) for node in ir.walk(*statements)):
        return False
    shared = set(warp.shared_loops(statements, phase.atomic, phase.grid))
    unit = [*statements[:-1], *phase.grid[-1].body.statements] if phase.grid else statements
    if not shared or warp.gain(unit, shared, known) <= 0:
        return False
    layouts = dict(zip(phase.program.arrays, job.layouts, strict=True))
    return job.items * phase.cells < _FEW_UNITS or all(
        abs(layouts[array].core[axis]) <= 4 * ITEMSIZE[layouts[array].dtype]
        for loop in shared
        for array, axis in warp.walked_axes(loop)
        if array in layouts
    )
