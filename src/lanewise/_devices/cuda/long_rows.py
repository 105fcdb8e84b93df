"""Shares the long loops of a few items between many blocks, in several launches.

What passes from one launch to the next is kept in temporaries: arrays with a slice for each item,
which the stages have after the job's own outputs.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace

from lanewise._compiler import ir
from lanewise._compiler.cost import Cost, evaluate
from lanewise._compiler.ir import Array, Block, Const, Program, Value
from lanewise._compiler.passes.parts import PartedStage, cut_into_parts, outer_loops
from lanewise._compiler.passes.stages import Stage
from lanewise._compiler.rewriter import Rewriter
from lanewise._devices.cuda.memory import dense_byte_strides
from lanewise._devices.job import MAX_SCRATCH_BYTES, Job, Layout
from lanewise._dtypes import ITEMSIZE

# One warp takes about as long over this many steps as the further launches do.
MIN_STEPS = 2**17
# Roughly the warps that a large GPU runs at once.
MAX_WARPS = 4096
_MIN_PARTS = 8
_MAX_STAGES = 16


def in_parts(job: Job, program: Program) -> list[Stage] | None:
    """For a stage that would get only one worker for each item."""
    known = program.known(job.sizes)
    if not job.items or Cost(program.body.statements)(known) < MIN_STEPS:
        return None
    program, spilled = _spill(program, known, MAX_SCRATCH_BYTES // job.items)
    # A later launch merges the parts in each of its warps, which must not outweigh a part itself.
    useful = {
        loop: min(count, math.isqrt(steps))
        for loop in outer_loops(program.body)
        if (count := evaluate(loop.index.count, known))
        and (steps := Cost([loop])(known)) >= MIN_STEPS
    }
    parts = min(MAX_WARPS // job.items, max(useful.values(), default=0))
    if parts < _MIN_PARTS:
        return None
    parted = cut_into_parts(program, useful, 1 << parts.bit_length() - 1)
    if parted is None or len(parted.stages) > _MAX_STAGES:
        return None
    # Only the job's own outputs have a wider stand-in for long atomic sums.
    shared = {a for stage in parted.stages if isinstance(stage, PartedStage) for a in stage.shared}
    return parted.stages if shared.isdisjoint(spilled) else None


def with_temporaries(job: Job, program: Program) -> tuple[Job, dict[Array, int]]:
    """The job as a stage with this program sees it, and the bytes of each temporary."""
    job, count = replace(job, program=program), len(job.layouts)
    layouts, sizes, rank = list(job.layouts), {}, len(job.batch)
    for array, core in [*zip(program.arrays, job.core_shapes(), strict=True)][count:]:
        shape = (*job.batch, *core)
        strides = dense_byte_strides(shape, array.dtype)
        layouts.append(Layout(array.dtype, strides[:rank], strides[rank:]))
        sizes[array] = ITEMSIZE[array.dtype] * math.prod(shape)
    return replace(job, layouts=tuple(layouts), summed=job.summed + (False,) * len(sizes)), sizes


def _spill(program: Program, known: Mapping[Value, int], room: int) -> tuple[Program, list[Array]]:
    """Makes temporaries of the large scratch arrays, since scratch ends with its launch."""
    spiller = _Spiller()
    for array in _outer_scratch(program.body):
        if array.fixed_size() is None and all(
            isinstance(n, Const) or n in known for n in array.shape
        ):
            room -= ITEMSIZE[array.type] * math.prod(known.get(n, n.high) for n in array.shape)
            if room > 0:
                spiller.arrays[array] = replace(array, role="output")
    spilled = list(spiller.arrays.values())
    if spilled:
        program = replace(spiller.rewrite(program), outputs=[*program.outputs, *spilled])
    return program, spilled


def _outer_scratch(block: Block) -> Iterator[Array]:
    for node in block.statements:
        if isinstance(node, ir.Alloc):
            yield node.array
        elif isinstance(node, ir.If):
            yield from (*_outer_scratch(node.then), *_outer_scratch(node.orelse))


class _Spiller(Rewriter):
    def alloc(self, old: ir.Alloc) -> None:
        if old.array not in self.arrays:
            super().alloc(old)
