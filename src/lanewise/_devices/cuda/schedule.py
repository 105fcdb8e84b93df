"""Cuts a job into kernels, and gives each a unit of work: an item, or one index of its grid."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from lanewise._compiler import ir, pipeline
from lanewise._compiler.cost import Cost, evaluate
from lanewise._compiler.ir import Array, Loop, Program, Value
from lanewise._compiler.passes.cell_sums import long_cell_sums
from lanewise._compiler.passes.footprints import Tracer
from lanewise._compiler.passes.inner_loops import trust_indices
from lanewise._compiler.passes.parts import PartedStage
from lanewise._compiler.passes.stages import Stage, split_stages
from lanewise._compiler.specializer import MAX_BAKED_SIZE
from lanewise._devices.cuda import long_rows, warp
from lanewise._devices.cuda.checks import drop_idle_checks
from lanewise._devices.cuda.tiles import Tiling, tiling_of
from lanewise._devices.cuda.triangles import (
    MAX_SMALL_CELLS,
    Triangle,
    as_triangle,
    with_triangles_as_grids,
)
from lanewise._devices.job import Job
from lanewise._dtypes import ITEMSIZE

_MAX_STAGES = 8
_MAX_UNITS = 2**62
_FREE_SETUP_STEPS = 64
# With fewer units than this, a thread for each would leave most of a GPU idle.
_FEW_UNITS = 2048
_SUM_BLOCK = 256
_MAX_TRACED_PASSES = 2**16


@dataclass(frozen=True)
class Schedule:
    """How one kernel spreads its work. A worker, a thread or a warp, takes one unit at a time.

    A unit is an item together with one index of each loop in `grid`, whose counts are `extents`.
    Several workers may add to one cell of an output in `atomic`. The lanes of a warp divide the
    passes of the loops in `shared` between them; if there are none, a worker is a thread, and
    may have a `tiling`. A triangle's rows have `lengths`, and its last extent is the longest.
    """

    program: Program
    grid: tuple[Loop, ...]
    extents: tuple[int, ...]
    atomic: frozenset[Array]
    shared: frozenset[Loop]
    tiling: Tiling | None = None
    lengths: np.ndarray | None = None

    @property
    def lanes(self) -> int:
        return warp.WARP if self.shared else 1

    @property
    def units_per_item(self) -> int:
        return math.prod(self.extents)


def schedules_of(job: Job, is_aligned: bool) -> list[Schedule]:
    """One for each kernel. Unless cells are aligned, only summed outputs get atomic additions."""
    schedules = []
    for stage in _with_grid_kept(job) or _stages(job, job.program):
        is_spread = _extents(job, stage, stage.program.known(job.sizes), is_aligned)
        parted = None if is_spread else long_rows.in_parts(job, stage.program)
        schedules += [_schedule(job, each, is_aligned) for each in parted or [stage]]
    return schedules


def _stages(job: Job, program: Program) -> list[Stage]:
    footprint = Tracer(program).trace(program.known(job.sizes), _MAX_TRACED_PASSES)
    program = drop_idle_checks(trust_indices(program) if footprint.in_range else program, job.sizes)
    program = pipeline.for_device(program, job.summed, footprint._replace(in_range=False))
    for version in (with_triangles_as_grids(program, job.sizes), program):
        stages = split_stages(version)
        if stages is not None and len(stages) <= _MAX_STAGES:
            return [as_triangle(stage, job.sizes) for stage in stages]
    return [Stage(program, ())]


def _with_grid_kept(job: Job) -> list[Stage] | None:
    """The stages with the sizes unknown, so that a grid is not unrolled, if that is better.

    A thread that takes a whole mid-sized item reads memory far from its neighbours.
    """
    baked = [name for name in job.sizes if name not in job.program.sizes]
    moving = [
        math.prod(shape)
        for shape, layout in zip(job.core_shapes(), job.layouts, strict=True)
        if any(layout.batch) or job.items == 1
    ]
    if job.specializer is None or not baked or max(moving, default=0) <= MAX_SMALL_CELLS:
        return None
    if not any(isinstance(n, Loop) and n.parallel for n in job.specializer.generic.body.statements):
        return None
    ranges = dict.fromkeys(baked, (0, MAX_BAKED_SIZE))
    ranges |= {name: (size.low, size.high) for name, size in job.program.sizes.items()}
    stages = _stages(job, job.specializer.within(ranges))
    # Unknown sizes can leave checks and scratch arrays that the baked ones did away with.
    costly = ir.Check | ir.Bound | ir.Alloc | ir.Push
    nodes = (node for stage in stages for node in ir.walk(*stage.program.body.statements))
    return None if any(isinstance(node, costly) for node in nodes) else stages


def _schedule(job: Job, stage: Stage, is_aligned: bool) -> Schedule:
    program, known = stage.program, stage.program.known(job.sizes)
    extents = _extents(job, stage, known, is_aligned)
    grid = stage.grid[: len(extents)]
    summed = [array for array in program.outputs if array.summed]
    atomic = frozenset([*summed, *(stage.contested(grid) or () if grid else ())])
    job, _ = long_rows.with_temporaries(job, program)
    plain = Schedule(program, grid, extents, atomic, frozenset())
    by_warp = _suits_a_warp(job, plain, known, isinstance(stage, PartedStage))
    block = _SUM_BLOCK * (warp.WARP if by_warp else 1)
    # Long sums in `atomic` outputs are not one worker's own; `widening` keeps those accurate.
    sums = [each for each in long_cell_sums(program, known, grid) if each.array not in atomic]
    program = pipeline.for_cuda(program, block, sums)
    grid = _last_nest(program, len(extents))
    shared = frozenset(warp.shared_loops(program.body.statements, atomic, grid) if by_warp else ())
    tiling = tiling_of(job, program, atomic) if is_aligned and not (grid or shared) else None
    lengths = (
        stage.lengths if isinstance(stage, Triangle) and len(grid) == len(stage.grid) else None
    )
    return Schedule(program, grid, extents[: len(grid)], atomic, shared, tiling, lengths)


def _extents(
    job: Job, stage: Stage, known: Mapping[Value, int], is_aligned: bool
) -> tuple[int, ...]:
    """The counts of as many of the grid's loops as may, and should, be spread over workers."""
    extents: tuple[int, ...] = ()
    for depth, loop in enumerate(stage.grid, 1):
        count = evaluate(loop.index.count, known)
        if isinstance(stage, Triangle) and loop is stage.grid[-1]:
            count = int(stage.lengths.max())
        contested = stage.contested(stage.grid[:depth])
        if count is None or not 0 < count * job.items * math.prod(extents) < _MAX_UNITS:
            break
        if contested is None or not (is_aligned or all(array.summed for array in contested)):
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


def _suits_a_warp(job: Job, schedule: Schedule, known: Mapping[Value, int], is_part: bool) -> bool:
    statements = schedule.program.body.statements
    if any(isinstance(node, ir.Push) for node in ir.walk(*statements)):
        return False
    shared = set(warp.shared_loops(statements, schedule.atomic, schedule.grid))
    unit = [*statements[:-1], *schedule.grid[-1].body.statements] if schedule.grid else statements
    if not shared or warp.gain(unit, shared, known) <= 0:
        return False
    layouts = dict(zip(schedule.program.arrays, job.layouts, strict=True))
    is_few = is_part or job.items * schedule.units_per_item < _FEW_UNITS
    return is_few or all(
        abs(layouts[array].core[axis]) <= 4 * ITEMSIZE[layouts[array].dtype]
        for loop in shared
        for array, axis in warp.coalesced_axes(loop)
        if array in layouts
    )
