"""Outputs that are summed over the batch.

Millions of atomic additions to one cell would queue up, and in float32 would stop counting at
2**24. So the items add to many copies of the output, which a second job then adds up.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

from lanewise._compiler.builder import Builder
from lanewise._compiler.ir import INT, Array, Const, Program, Value
from lanewise._devices.job import Job, Layout
from lanewise._dtypes import ITEMSIZE
from lanewise._signature import MAX_SIZE

_MIN_TERMS_PER_COPY = 16
_MAX_BYTES = 2**26


@dataclass(frozen=True)
class Copies:
    """Private copies of a summed output, which the job `adding_up` sums into the output itself.

    The items that add to the same cells are numbered by their batch indices times `term_steps`,
    and each adds to the copy at that number modulo `count`. `layout` is the first copy's, and
    `step` is the bytes from one copy to the next.
    """

    count: int
    step: int
    layout: Layout
    term_steps: tuple[int, ...]
    adding_up: Job


def cells_of(job: Job, number: int) -> int:
    own = (n for n, step in zip(job.batch, job.layouts[number].batch, strict=True) if step)
    return math.prod(own) * math.prod(job.core_shapes()[number])


def _shared_lengths(job: Job, number: int) -> list[int]:
    """The batch's, with 1 along each axis where the items have cells of their own."""
    return [1 if step else n for n, step in zip(job.batch, job.layouts[number].batch, strict=True)]


def copies_of(job: Job, number: int) -> Copies | None:
    layout, cells = job.layouts[number], cells_of(job, number)
    lengths = _shared_lengths(job, number)
    terms, size = math.prod(lengths), ITEMSIZE[layout.dtype]
    count = min(
        terms // _MIN_TERMS_PER_COPY, 4 * math.isqrt(terms), _MAX_BYTES // max(cells * size, 1)
    )
    if count < 2 or not cells:
        return None
    term_steps = tuple(math.prod(lengths[k + 1 :]) * (n > 1) for k, n in enumerate(lengths))
    # Neighbouring items reach neighbouring addresses: other copies of a cell, or other cells.
    innermost = max(axis for axis, n in enumerate(job.batch) if n > 1)
    spread, step = (count, size) if term_steps[innermost] else (1, cells * size)
    batch, core = (tuple(s * spread for s in part) for part in (layout.batch, layout.core))
    layout = Layout(layout.dtype, batch, core)
    layouts = Layout(layout.dtype, (size * spread,), (step,)), Layout(layout.dtype, (size,), ())
    adding_up = Job(
        "add_up", _summer(layout.dtype), (cells,), {"n": count}, layouts, (False,), count
    )
    return Copies(count, step, layout, term_steps, adding_up)


def items_per_copy(job: Job, number: int) -> int:
    """How many items add to the same cells of one copy, or of the output if it has no copies."""
    copies = copies_of(job, number)
    return math.prod(_shared_lengths(job, number)) // (copies.count if copies else 1)


def zeroing(cells: int, type_: str) -> Job:
    builder, out = Builder(), Array("out", "output", type_, type_, ())
    builder.store(out, (), Const(0, type_))
    program = Program("zero", [], [out], {}, {}, builder.block)
    return Job("zero", program, (cells,), {}, (Layout(type_, (ITEMSIZE[type_],), ()),), (False,), 1)


def _summer(type_: str) -> Program:
    builder, count = Builder(), Value(INT, "n", 0, MAX_SIZE)
    copies = Array("copies", "input", type_, type_, (count,))
    out = Array("out", "output", type_, type_, ())
    (total,) = builder.loop(
        count,
        [Const(0, type_)],
        lambda k, carried: [builder.op("add", carried[0], builder.load(copies, [k]))],
    )
    builder.store(out, (), total)
    return Program("add_up", [copies], [out], {"n": count}, {}, builder.block)
