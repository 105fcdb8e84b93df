"""Elementwise kernels, in which a thread takes several units so that it moves 16 bytes at once."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from lanewise._compiler import ir
from lanewise._compiler.cost import Cost
from lanewise._compiler.ir import Array, Value
from lanewise._compiler.passes.induction import Induction
from lanewise._devices.axes import Axis
from lanewise._devices.cuda.body import Body
from lanewise._devices.cuda.expressions import ELEMENT_TYPES
from lanewise._devices.cuda.memory import Memory
from lanewise._devices.cuda.schedule import Schedule
from lanewise._devices.job import Job
from lanewise._dtypes import ITEMSIZE

VECTOR_BYTES = 16
_MIN_UNITS = 256
# The body is repeated for each unit of a pack, and a long one is not held up by memory anyway.
_MAX_STEPS = 1024


class Packing(NamedTuple):
    """A thread takes `units` in a row, which touch neighbouring cells of the `moving` arrays.

    Each of those comes with the indices of all its accesses. The units share their other cells.
    """

    units: int
    moving: Mapping[Array, tuple[Value, ...]]


def packing_of(job: Job, schedule: Schedule, axes: Sequence[Axis]) -> Packing | None:
    """For arrays that start at a multiple of `VECTOR_BYTES`. `axes` are the batch's."""
    program, grid = schedule.program, schedule.grid
    nodes = [node for node in ir.walk(*program.body.statements) if node not in grid]
    if job.items * schedule.units_per_item < _MIN_UNITS or schedule.atomic:
        return None
    if not all(isinstance(node, ir.Compute | ir.Load | ir.Store | ir.If) for node in nodes):
        return None
    accesses: dict[Array, list[ir.Load | ir.Store]] = defaultdict(list)
    for node in nodes:
        if isinstance(node, ir.Load | ir.Store):
            accesses[node.array].append(node)
    numbers = {array: k for k, array in enumerate(program.arrays)}
    if grid:
        moving = _along_grid(schedule, accesses)
    elif not axes or any(array.shape for array in program.arrays):
        return None
    else:
        moving = {a: () for a, k in numbers.items() if a in accesses and axes[-1].strides[k]}
    statements = (grid[-1] if grid else program).body.statements
    if not moving or not all(_always_starts(accesses[array][0], statements) for array in moving):
        return None
    units = VECTOR_BYTES // max(ITEMSIZE[job.layouts[numbers[array]].dtype] for array in moving)
    # No pack may straddle two rows, and each row must start at a whole pack.
    if (grid or len(axes) > 1) and (schedule.extents[-1] if grid else axes[-1].length) % units:
        return None
    for number in map(numbers.__getitem__, moving):
        layout = job.layouts[number]
        *outer, inner = *(axis.strides[number] for axis in axes), *layout.core
        size = ITEMSIZE[layout.dtype]
        if inner != size or any(stride % (units * size) for stride in outer):
            return None
    return Packing(units, moving) if units * Cost(statements)({}) <= _MAX_STEPS else None


def _always_starts(access: ir.Load | ir.Store, statements: Sequence[ir.Statement]) -> bool:
    """An output's pack is stored and never loaded. An input's must be known to be in range."""
    if access.array.role == "input":
        return not access.indices or access in statements
    return isinstance(access, ir.Store) and access.mode == "set" and access in statements


def _along_grid(
    schedule: Schedule, accesses: Mapping[Array, Sequence[ir.Load | ir.Store]]
) -> dict[Array, tuple[Value, ...]]:
    """Empty unless each array stays still, or is used only at the grid's own indices."""
    *outer, last = schedule.grid
    induction, counters, moving = Induction(last), {loop.index for loop in outer}, {}
    for array, (first, *rest) in accesses.items():
        is_still = all(induction.step(k) == 0 for each in (first, *rest) for k in each.indices)
        if is_still and array.role == "input":
            continue
        if not (
            array in schedule.program.arrays
            and first.indices[-1:] == (last.index,)
            and all(k in counters or isinstance(k, ir.Const) for k in first.indices[:-1])
            and all(each.indices == first.indices for each in rest)
        ):
            return {}
        moving[array] = first.indices
    return moving


def write_packed(body: Body, packing: Packing) -> None:
    """The pointers and the grid's indices are those of the unit `first`."""
    f, count, grid = body.f, packing.units, body.schedule.grid
    f.line(f"const i64 left = {f.number('unpacked_units', 'unpacked_units')} - first;")
    whole = {array: body.memory[array] for array in packing.moving}
    places = {a: f"&{whole[a].cell(body.each(indices))}" for a, indices in packing.moving.items()}
    for array, memory in whole.items():
        start = f" = load_pack<{count}>({places[array]}, left)" if array.role == "input" else ""
        f.line(f"Pack<{ELEMENT_TYPES[memory.dtype]}, {count}> {memory.name}_pack{start};")
    f.line("#pragma unroll")
    with f.braces(f"for (int cell = 0; cell < {count}; ++cell)"):
        if grid:
            body.declare(grid[-1].index, f"{body.get(grid[-1].index)} + cell")
        for array, memory in whole.items():
            name, element = memory.name, ELEMENT_TYPES[memory.dtype]
            f.line(f"{element}* const {name}_cell = {name}_pack.cells + cell;")
            body.memory[array] = Memory(f"{name}_cell", memory.dtype, [["0"]] * len(array.shape))
        body.write()
    for array, memory in whole.items():
        if array.role == "output":
            f.line(f"store_pack({places[array]}, {memory.name}_pack, left);")
