"""Writes one CUDA kernel: its parameters, the step from a thread to its unit, and its body."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import Enum

from lanewise._compiler import ir
from lanewise._compiler.ir import Array, Const
from lanewise._devices.axes import axes_of, merge
from lanewise._devices.cuda import long_rows, packs
from lanewise._devices.cuda.body import Body, Exit
from lanewise._devices.cuda.expressions import ELEMENT_TYPES, VALUE_TYPES, call
from lanewise._devices.cuda.function import Function, Parameter, identifier
from lanewise._devices.cuda.grid_writer import GridWriter
from lanewise._devices.cuda.memory import Memory, dense_byte_strides, dense_strides, offset
from lanewise._devices.cuda.reductions import Copies
from lanewise._devices.cuda.runs import runs_of
from lanewise._devices.cuda.schedule import Schedule
from lanewise._devices.cuda.tiled_body import TiledBody
from lanewise._devices.cuda.warp import BLOCK_THREADS
from lanewise._devices.cuda.warp_body import WarpBody
from lanewise._devices.cuda.workspace import Region
from lanewise._devices.job import Job
from lanewise._dtypes import ITEMSIZE


class Alignment(Enum):
    """What every address of a call is a multiple of."""

    BYTE = 0
    ELEMENT = 1
    VECTOR = 2


@dataclass(frozen=True)
class Kernel:
    """A unit is `pack` items, or one of an item's `units_per_item`. `temporaries` gives bytes."""

    name: str
    text: str
    schedule: Schedule
    parameters: list[Parameter]
    regions: list[Region]
    exits: list[Exit]
    pack: int
    units_per_item: int
    temporaries: dict[Array, int]

    @property
    def record_words(self) -> int:
        return 1 + max(len(types) for _, types in self.exits)


def write_kernel(
    job: Job, schedule: Schedule, number: int, alignment: Alignment, copies: Mapping[int, Copies]
) -> Kernel:
    writer = _Writer(job, schedule, alignment, copies)
    writer.write()
    f, body = writer.f, writer.body
    name = f"{identifier(job.name) or 'kernel'}_stage{number}"
    worker = "warp" if schedule.shared else "thread"
    unit = "grid index" if schedule.grid else "item"
    if writer.packing or writer.runs:
        unit = f"{writer.runs.cells} grid indices" if writer.runs else f"{writer.pack} items"
    if schedule.lengths is not None:
        unit += " of a triangle"
    header = [
        f"// One {worker} per {unit}.",
        f'extern "C" __global__ void __launch_bounds__({BLOCK_THREADS}) {name}(',
        ",\n".join(f"    {parameter.declaration}" for parameter in f.parameters),
        ") {",
    ]
    text = "\n".join([*header, *f.lines, "}"])
    return Kernel(
        name,
        text,
        schedule,
        f.parameters,
        body.regions,
        body.exits,
        writer.pack,
        math.prod(writer.extents),
        writer.temporaries,
    )


def may_restrict(schedule: Schedule, array: Array) -> bool:
    """Whether a thread may assume that nothing but its own pointer changes the array."""
    # An elementwise operator may be given one array as both its input and its output.
    if not any(each.shape for each in schedule.program.arrays):
        return False
    # The lanes of a warp hand values to each other through outputs. With `__restrict__`, NVRTC
    # would keep such a cell in a register across `__syncwarp`, and miss another lane's store.
    return array.role == "input" or not (schedule.shared or schedule.tiling)


def reciprocal(divisor: int) -> tuple[int, int]:
    """m, as an int64, and s such that n // divisor is 2 * n * m >> 64 + s for all n below 2**63."""
    shift = (max(divisor, 1) - 1).bit_length()
    return -(-(2 ** (63 + shift)) // max(divisor, 1)) - 2**64, shift


class _Writer:
    def __init__(
        self, job: Job, schedule: Schedule, alignment: Alignment, copies: Mapping[int, Copies]
    ) -> None:
        job, self.temporaries = long_rows.with_temporaries(job, schedule.program)
        self.job, self.schedule, self.alignment, self.copies = job, schedule, alignment, copies
        self.f = Function()
        kind = WarpBody if schedule.shared else TiledBody if schedule.tiling else Body
        self.body: Body = kind(self.f, schedule, schedule.program.known(job.sizes))
        self.layouts = [copies[k].layout if k in copies else x for k, x in enumerate(job.layouts)]
        strides = [x.batch for x in self.layouts] + [each.term_steps for each in copies.values()]
        # Axes are merged where they can be, since each costs a thread a few multiplications.
        self.axes = [axis for axis in merge(axes_of(job.batch, strides)) if axis.length != 1]
        is_vector = alignment is Alignment.VECTOR
        self.packing = packs.packing_of(job, schedule, self.axes) if is_vector else None
        self.pack = self.packing.items if self.packing else 1
        self.runs = None if alignment is Alignment.BYTE else runs_of(job, schedule, is_vector)
        grid = GridWriter(self.body, self.runs)
        self.extents, self.body.enter_grid = grid.extents(), grid.enter

    def write(self) -> None:
        f, schedule, body = self.f, self.schedule, self.body
        f.number("units", "units")
        f.number("workers", "workers")
        for name, size in schedule.program.sizes.items():
            body.texts[size] = f.number(f.name(name), self.job.sizes[name])
        for position, (name, option) in enumerate(schedule.program.floats.items()):
            type_, key = VALUE_TYPES[option.type], ("option", position)
            body.texts[option] = f.parameter(type_, f.name(name), option.type, key)
        thread = "i64(blockIdx.x) * blockDim.x + threadIdx.x"
        if schedule.shared:
            f.line(f"const i64 lane = threadIdx.x % {schedule.lanes};")
            thread = f"({thread}) / {schedule.lanes}"
        f.line(f"const i64 worker = {thread};")
        f.line("if (worker >= workers) return;")
        # To unroll this loop, which nearly always has one pass, every thread would divide.
        f.line("#pragma unroll 1")
        with f.braces("for (i64 unit = worker; unit < units; unit += workers)"):
            if self.packing:
                f.line(f"const i64 first = unit * {self.pack};")
            position_in_batch = self.unravel("first" if self.packing else "unit")
            nodes = ir.walk(*schedule.program.body.statements)
            used = {node.array for node in nodes if isinstance(node, ir.Load | ir.Store)}
            for number, array in enumerate(schedule.program.arrays):
                if array in used:
                    body.memory[array] = self.locate(number, array, position_in_batch)
            if self.packing:
                packs.write_packed(body, self.packing)
            else:
                body.write()
        if body.exits:
            f.pointer("u64*", "lowest", "lowest")
            f.pointer("i64*", "records", "records")
            f.number("record_words", "record_words")

    def unravel(self, rest: str) -> list[str]:
        """Splits the unit's number into batch and grid indices, and returns the batch's names."""
        f, schedule = self.f, self.schedule
        batch = [f"batch{axis}" for axis in range(len(self.axes))]
        digits: list[tuple[str, int, bool]] = [
            (name, axis.length, False) for name, axis in zip(batch, self.axes, strict=True)
        ]
        for loop, extent in zip(schedule.grid, self.extents, strict=True):
            name = self.body.texts[loop.index] = f.name(loop.index.name or "i")
            digits.append((name, extent, isinstance(loop.index.count, Const)))
        for name, length, is_baked in reversed(digits[1:]):
            quotient, count = self.divided(rest, length, name, is_baked)
            f.line(f"const i64 {name}_rest = {quotient};")
            f.line(f"const i64 {name} = {rest} - {name}_rest * {count};")
            rest = f"{name}_rest"
        if digits:
            f.line(f"const i64 {digits[0][0]} = {rest};")
        return batch

    def divided(self, text: str, divisor: int, name: str, is_baked: bool) -> tuple[str, str]:
        """The quotient, by a multiplication, and the divisor. A GPU has no integer divider."""
        if is_baked:
            return f"(u64){text} / {divisor}", str(divisor)
        magic, shift = reciprocal(divisor)
        factors = self.f.number(f"{name}_magic", magic), self.f.number(f"{name}_shift", shift)
        return call("quotient", text, *factors), self.f.number(f"{name}_count", divisor)

    def locate(self, number: int, array: Array, batch: Sequence[str]) -> Memory:
        f, layout = self.f, self.layouts[number]
        name, shape = f.name(array.name), self.job.core_shapes()[number]
        # We allocate summed outputs ourselves, so they are always aligned.
        unaligned = self.alignment is Alignment.BYTE and not array.summed
        size = 1 if unaligned else ITEMSIZE[layout.dtype]
        element = "char" if unaligned else ELEMENT_TYPES[layout.dtype]
        pointer = f"const {element}*" if array.role == "input" else f"{element}*"
        restrict = " __restrict__" if may_restrict(self.schedule, array) else ""
        key = array if array in self.temporaries else ("address", number)
        start = f.pointer(pointer + restrict, f"{name}_data", key)
        if steps := self.along_batch(number, f"{name}_step", size, batch):
            start += f" + {steps}"
        if number in self.copies:
            copies, column = self.copies[number], len(self.layouts) + [*self.copies].index(number)
            term = self.along_batch(column, f"{name}_term", 1, batch)
            quotient, count = self.divided(term, copies.count, f"{name}_copies", False)
            copy = f"({term} - {quotient} * {count})"
            start += f" + {copy} * {f.number(f'{name}_copy', copies.step // size)}"
        dense = dense_strides(self.body.each(array.shape))
        axes = zip(shape, layout.core, dense_byte_strides(shape, layout.dtype), strict=True)
        is_dense = [not unaligned and (length <= 1 or a == b) for length, a, b in axes]
        strides = [
            dense[axis] if is_dense[axis] else [f.number(f"{name}_stride{axis}", stride // size)]
            for axis, stride in enumerate(layout.core)
        ]
        if self.alignment is Alignment.VECTOR and shape and all(is_dense) and not array.summed:
            # The compiler can then move several cells of a small item at once. It would load four
            # cells for three, past the array's end, unless the item is a multiple of this too.
            multiple = math.gcd(packs.VECTOR_BYTES, size * math.prod(shape), *layout.batch)
            if multiple > size and array.fixed_size():
                start = f"({pointer})__builtin_assume_aligned({start}, {multiple})"
        f.line(f"{pointer} const {name} = {start};")
        return Memory(name, layout.dtype, strides, unaligned)

    def along_batch(self, column: int, name: str, size: int, batch: Sequence[str]) -> str:
        moving = [k for k, axis in enumerate(self.axes) if axis.strides[column]]
        steps = [
            [self.f.number(f"{name}{k}", self.axes[k].strides[column] // size)] for k in moving
        ]
        return offset([batch[k] for k in moving], steps) if moving else ""
