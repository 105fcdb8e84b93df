"""Elementwise kernels, in which a thread takes several items so that it moves 16 bytes at once."""

from __future__ import annotations

from collections.abc import Sequence

from lanewise._compiler import ir
from lanewise._compiler.cost import Cost
from lanewise._devices.axes import Axis
from lanewise._devices.cuda.body import Body
from lanewise._devices.cuda.expressions import ELEMENT_TYPES
from lanewise._devices.cuda.memory import Memory
from lanewise._devices.cuda.schedule import Schedule
from lanewise._devices.job import Job
from lanewise._dtypes import ITEMSIZE

VECTOR_BYTES = 16
_MIN_ITEMS = 256
# The body is repeated for each item of a pack, and a long one is not held up by memory anyway.
_MAX_STEPS = 1024


def items_in_pack(job: Job, schedule: Schedule, axes: Sequence[Axis]) -> int:
    """For arrays that start at a multiple of `VECTOR_BYTES`. 1 if packs do not suit the job."""
    program = schedule.program
    if job.items < _MIN_ITEMS or any(array.shape or array.summed for array in program.arrays):
        return 1
    nodes = ir.walk(*program.body.statements)
    if not all(isinstance(node, ir.Compute | ir.Load | ir.Store | ir.If) for node in nodes):
        return 1
    *outer, inner = axes
    moving = {k: ITEMSIZE[x.dtype] for k, x in enumerate(job.layouts) if inner.strides[k]}
    if any(inner.strides[k] != size for k, size in moving.items()):
        return 1
    count = VECTOR_BYTES // max(moving.values())
    # No pack may straddle two rows, and each row must start at a whole pack.
    if any(
        inner.length % count or axis.strides[k] % (count * size)
        for axis in outer
        for k, size in moving.items()
    ):
        return 1
    return count if count * Cost(program.body.statements)({}) <= _MAX_STEPS else 1


def write_packed(body: Body, count: int, moving: Sequence[ir.Array]) -> None:
    """The arrays' pointers are at the item `first`. Those that are not `moving` stay there."""
    f, whole = body.f, dict(body.memory)
    f.line(f"const i64 left = {f.number('items', 'items')} - first;")
    for array in moving:
        name, element = whole[array].name, ELEMENT_TYPES[whole[array].dtype]
        start = f" = load_pack<{count}>({name}, left)" if array.role == "input" else ""
        f.line(f"Pack<{element}, {count}> {name}_pack{start};")
    f.line("#pragma unroll")
    with f.braces(f"for (int cell = 0; cell < {count}; ++cell)"):
        for array in moving:
            name, dtype = whole[array].name, whole[array].dtype
            f.line(f"{ELEMENT_TYPES[dtype]}* const {name}_cell = {name}_pack.cells + cell;")
            body.memory[array] = Memory(f"{name}_cell", dtype, [])
        body.write()
    for array in moving:
        if array.role == "output":
            f.line(f"store_pack({whole[array].name}, {whole[array].name}_pack, left);")
