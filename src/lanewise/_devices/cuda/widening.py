"""Float32 outputs whose cells receive very many atomic additions.

Each addition rounds, and a float32 count stops at 2**24. So the kernels add to a float64 stand-in
for the output, and one more job rounds it into the output.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from lanewise._compiler.builder import Builder
from lanewise._compiler.ir import F32, F64, Array, Program
from lanewise._compiler.passes.accumulators import MAX_PLAIN_TERMS
from lanewise._compiler.passes.cell_sums import most_terms
from lanewise._devices.cuda import reductions
from lanewise._devices.cuda.memory import dense_byte_strides
from lanewise._devices.cuda.schedule import schedules_of
from lanewise._devices.job import Job, Layout


def widen(job: Job) -> tuple[Job, dict[int, Job]]:
    """The job that adds to the stand-ins, and the job that rounds each, by its array's number."""
    layouts, roundings = list(job.layouts), {}
    for number in _long_atomic_sums(job):
        layouts[number], roundings[number] = _stand_in(job, number)
    return replace(job, layouts=tuple(layouts)), roundings


def _long_atomic_sums(job: Job) -> Iterator[int]:
    may_add = job.items and any(array.type == F32 for array in job.program.outputs)
    for schedule in schedules_of(job, is_aligned=True) if may_add else ():
        program = schedule.program
        for number, array in enumerate(program.arrays):
            if array in schedule.atomic and array.type == F32 and reductions.cells_of(job, number):
                terms = most_terms(array, program.body.statements, program.known(job.sizes))
                items = reductions.items_per_copy(job, number) if array.summed else 1
                if terms * items > MAX_PLAIN_TERMS:
                    yield number


def _stand_in(job: Job, number: int) -> tuple[Layout, Job]:
    layout, rank = job.layouts[number], len(job.batch)
    batch = [
        length if stride else 1 for length, stride in zip(job.batch, layout.batch, strict=True)
    ]
    shape = (*batch, *job.core_shapes()[number])
    dense = enumerate(dense_byte_strides(shape, F64))
    strides = tuple(stride * (axis >= rank or shape[axis] > 1) for axis, stride in dense)
    layouts = Layout(F64, strides, ()), Layout(F32, layout.batch + layout.core, ())
    rounding = Job("round", _rounding_program(), shape, {}, layouts, (False,), 1)
    return Layout(F64, strides[:rank], strides[rank:]), rounding


def _rounding_program() -> Program:
    builder = Builder()
    wide, out = Array("wide", "input", F64, F64, ()), Array("out", "output", F32, F32, ())
    builder.store(out, (), builder.convert(builder.load(wide, ()), F32))
    return Program("round", [wide], [out], {}, {}, builder.block)
