"""Elementwise kernels, in which a thread takes several items so that it moves 16 bytes at once."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from lanewise._compiler import ir
from lanewise._compiler.cost import Cost
from lanewise._compiler.ir import Array
from lanewise._devices.axes import Axis
from lanewise._devices.cuda.body import Body
from lanewise._devices.cuda.expressions import ELEMENT_TYPES
from lanewise._devices.cuda.memory import Memory
from lanewise._devices.cuda.schedule import Schedule
from lanewise._devices.job import Job, Layout
from lanewise._dtypes import ITEMSIZE

VECTOR_BYTES = 16
_MIN_UNITS = 256
# The body is repeated for each cell of a pack, and a long one is not held up by memory anyway.
_MAX_STEPS = 1024


class Packing(NamedTuple):
    """A thread takes `items` in a row, which are neighbours in the `moving` arrays."""

    items: int
    moving: Sequence[Array]


def cells_in_pack(job: Job, schedule: Schedule, body: ir.Block, moving: Sequence[Layout]) -> int:
    """How many times a thread should repeat `body`, to move packs of these arrays."""
    cells = VECTOR_BYTES // max(ITEMSIZE[layout.dtype] for layout in moving)
    nodes = ir.walk(*body.statements)
    is_worthwhile = (
        job.items * schedule.units_per_item >= _MIN_UNITS
        and not schedule.atomic
        and all(isinstance(node, ir.Compute | ir.Load | ir.Store | ir.If) for node in nodes)
        and cells * Cost(body.statements)({}) <= _MAX_STEPS
    )
    return cells if is_worthwhile else 1


def cell_of_pack(pack: str, memory: Memory, written: str = "") -> Memory:
    """Takes an array's place in the loop over `cell`. A store sets its bit in `written`."""
    strides, mark = [["0"]] * len(memory.strides), written and f"{written} |= 1u << cell"
    return replace(memory, name=f"({pack}.cells + cell)", strides=strides, after_store=mark)


def packing_of(job: Job, schedule: Schedule, axes: Sequence[Axis]) -> Packing | None:
    """For arrays that start at a multiple of `VECTOR_BYTES`. `axes` are the batch's."""
    program = schedule.program
    if schedule.grid or not axes or any(array.shape for array in program.arrays):
        return None
    nodes = reversed(list(ir.walk(*program.body.statements)))
    firsts = {node.array: node for node in nodes if isinstance(node, ir.Load | ir.Store)}
    moving = {a: k for k, a in enumerate(program.arrays) if a in firsts and axes[-1].strides[k]}
    if not moving or not all(_needs_no_old_value(firsts[a], program.body) for a in moving):
        return None
    items = cells_in_pack(job, schedule, program.body, [job.layouts[k] for k in moving.values()])
    # No pack may straddle two rows, and each row must start at a whole pack.
    if items == 1 or (len(axes) > 1 and axes[-1].length % items):
        return None
    for number in moving.values():
        *outer, inner = (axis.strides[number] for axis in axes)
        size = ITEMSIZE[job.layouts[number].dtype]
        if inner != size or any(stride % (items * size) for stride in outer):
            return None
    return Packing(items, list(moving))


def _needs_no_old_value(first: ir.Load | ir.Store, body: ir.Block) -> bool:
    """An output's pack is stored and never loaded."""
    is_set = isinstance(first, ir.Store) and first.mode == "set" and first in body.statements
    return is_set or first.array.role == "input"


def write_packed(body: Body, packing: Packing) -> None:
    """The pointers are those of the item `first`. Items past the batch's end compute on zeros."""
    f, count = body.f, packing.items
    f.line(f"const i64 left = lesser({f.number('items', 'items')} - first, {count});")
    whole = {array: body.memory[array] for array in packing.moving}
    for array, memory in whole.items():
        name = memory.name
        start = f" = load_pack<{count}>({name}, 0, left, 0)" if array.role == "input" else ""
        f.line(f"Pack<{ELEMENT_TYPES[memory.dtype]}, {count}> {name}_pack{start};")
        body.memory[array] = cell_of_pack(f"{name}_pack", memory)
    f.line("#pragma unroll")
    with f.braces(f"for (int cell = 0; cell < {count}; ++cell)"):
        body.write()
    for array, memory in whole.items():
        if array.role == "output":
            f.line(f"store_pack({memory.name}, {memory.name}_pack, (1u << left) - 1, 0);")
