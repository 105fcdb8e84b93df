"""The module around a program's body: the walk over the batch, and the loop over a row of items.

    entry(arguments, plan, start, stop, status) -> 0, or 1 if `status` holds an outcome

runs the items from `start` to `stop`, counted through the batch in C order. Both tables hold 8-byte
words. `arguments`: each array's address, then the floating options as doubles. `plan`: see
`pack_plan`.
"""

from __future__ import annotations

import struct
from collections.abc import Sequence
from dataclasses import dataclass, replace

from lanewise._compiler import ir
from lanewise._compiler.failure import Failure
from lanewise._compiler.ir import Array, Program
from lanewise._compiler.passes.accumulators import sum_in_blocks
from lanewise._compiler.passes.dead_code import remove_dead_code
from lanewise._compiler.passes.inner_loops import hoist_bounds, narrow_loops
from lanewise._compiler.passes.unroll import unroll_triangles
from lanewise._compiler.recipe import MAX_SHORT_SIZE
from lanewise._devices.cpu import prefetch, runtime
from lanewise._devices.cpu.body import Body
from lanewise._devices.cpu.divergence import find_varying
from lanewise._devices.cpu.llvm_text import (
    ELEMENTS,
    Function,
    Operand,
    Variable,
    i64,
    module_text,
    vector,
)
from lanewise._devices.cpu.memory import Memory, dense_strides, product
from lanewise._devices.cpu.staging import Stage, lane_offsets
from lanewise._devices.cpu.storage import Storage
from lanewise._devices.cpu.variant import Access, Variant

# Lanes add up in the kernel's own type, so they hand over to float64 this often.
_ITEMS_BETWEEN_FLUSHES = 1024
# A lane sums alone, where the vectoriser would have split a block many ways.
_LANE_SUM_BLOCK = 32
_VECTOR_SUM_BLOCK = 512
_MIN_PREFETCHED_CELLS = 8
_MIN_PREFETCH_LEAD = 4096


@dataclass(frozen=True)
class Module:
    """`failures[k]`, with its payload's LLVM types, is the check that reports outcome k + 1."""

    text: str
    failures: list[tuple[Failure, tuple[str, ...]]]
    polls: bool


def pack_plan(
    sizes: Sequence[int],
    core_strides: Sequence[Sequence[int]],
    axes: Sequence[tuple[int, Sequence[int]]],
) -> bytes:
    """The sizes; every core stride; the rank; then each batch axis, innermost first.

    An axis is its length, then each array's stride along it. There are at least two.
    """
    axes = [*[(1, [0] * len(core_strides))] * (2 - len(axes)), *axes]
    words = [*sizes, *(stride for strides in core_strides for stride in strides), len(axes)]
    for length, strides in reversed(axes):
        words += [length, *strides]
    return struct.pack(f"{len(words)}q", *words)


def lower(program: Program, variant: Variant) -> Module:
    """`program` is settled."""
    if not variant.lanes:
        program = hoist_bounds(unroll_triangles(remove_dead_code(narrow_loops(program))))
    # LLVM leaves a strided sum as one chain, as it is in a lane, so its blocks are shorter too.
    is_strided = any(access.core == "any" for access in variant.accesses)
    block = _LANE_SUM_BLOCK if variant.lanes or is_strided else _VECTOR_SUM_BLOCK
    row = _Row(remove_dead_code(sum_in_blocks(program, block, MAX_SHORT_SIZE)), variant)
    functions = [_entry(row), row.f, *runtime.helper_functions()]
    return Module(module_text(functions), row.runtime.failures, row.runtime.polls)


class _Row:
    """row(addresses..., count, arguments, plan, heap, status) runs the last batch axis."""

    def __init__(self, program: Program, variant: Variant) -> None:
        self.program, self.variant, self.lanes = program, variant, variant.lanes
        arrays = program.arrays
        width = f'"min-legal-vector-width"="{8 * variant.target.vector_bytes}"'
        parameters = ["ptr noalias"] * len(arrays) + [
            "i64",
            "ptr noalias",
            "ptr noalias",
            "ptr",
            "ptr",
        ]
        self.f = f = Function("internal i64 @row", parameters, f"noinline {width}")
        *addresses, self.count, arguments, plan, heap, status = f.parameters
        self.runtime = runtime.Runtime(f, heap, status)
        self.accesses = dict(zip(arrays, variant.accesses, strict=True))
        shared = {array for array in program.inputs if self.accesses[array].step == "shared"}
        varying = find_varying(program, shared) if self.lanes else set()
        self.body = Body(program, self.runtime, variant.target.fuses, self.lanes, varying)
        for position, value in enumerate(program.sizes.values()):
            self.body.values[value] = f.word("i64", plan, position)
        for position, value in enumerate(program.floats.values(), len(arrays)):
            option = f.word("double", arguments, position)
            self.body.values[value] = f.cast("fptrunc", option, ELEMENTS[value.type])
        word = len(program.sizes)
        self.rank_word = word + sum(len(array.shape) for array in arrays)
        self.first: dict[Array, Memory] = {}
        self.steps: dict[Array, Operand] = {}
        for number, (array, address) in enumerate(zip(arrays, addresses, strict=True)):
            strides = [f.word("i64", plan, word + axis) for axis in range(len(array.shape))]
            word += len(array.shape)
            step = f.word("i64", plan, self.rank_word + 2 + number)
            self.describe(array, self.accesses[array], address, strides, step)
        if self.lanes:
            self.across_items(shared)
        else:
            self.item_by_item()
        f.close(i64(-1))

    def describe(
        self, array: Array, access: Access, address: Operand, strides: list[Operand], step: Operand
    ) -> None:
        """Put constants in place of the strides that the variant fixes."""
        type_ = access.dtype if array.summed else array.type
        storage = Storage(access.dtype, type_, access.swapped, self.variant.target.converts_half)
        whole, *dense = dense_strides(self.f, self.body.each(array.shape), storage.size)
        if access.core != "any":
            strides = dense if access.core == "dense" else strides[:-1] + dense[-1:]
        self.first[array] = Memory(self.f, address, strides, storage)
        fixed = {"shared": i64(0), "adjacent": i64(storage.size), "packed": whole}
        self.steps[array] = fixed.get(access.step, step)

    def at(self, item: Operand) -> dict[Array, Memory]:
        self.runtime.item.set(item)
        f = self.f
        return {
            array: replace(
                first, base=f.offset(first.base, f.binary("mul nsw", item, self.steps[array]))
            )
            for array, first in self.first.items()
        }

    def look_ahead(self, group: dict[Array, Memory]) -> None:
        """Prefetch the inputs whose items lie end to end."""
        f, body = self.f, self.body
        for array in self.program.inputs:
            access, cells = self.accesses[array], array.fixed_size()
            is_small = cells is not None and cells < _MIN_PREFETCHED_CELLS
            if access.core != "dense" or access.step in ("shared", "adjacent") or is_small:
                continue
            whole = dense_strides(f, body.each(array.shape), group[array].storage.size)[0]
            size = product(f, whole, i64(self.lanes))
            if access.step != "packed":
                size = f.select(f.compare("eq", self.steps[array], whole), size, 0)
            here = f.cast("ptrtoint", group[array].base, "i64")
            lead = f.intrinsic("smax", size, _MIN_PREFETCH_LEAD)
            body.ahead.append(prefetch.Stretch(f.add(here, lead), size))
        if body.main_loop is None:
            prefetch.fetch(f, body.ahead)

    def item_by_item(self) -> None:
        with self.f.count(self.count) as item:
            self.body.memory.update(self.at(item))
            self.body.block(self.program.body)

    def across_items(self, shared: set[Array]) -> None:
        f, body, lanes = self.f, self.body, self.lanes
        nodes = ir.walk(*self.program.body.statements)
        uses = [node for node in nodes if isinstance(node, ir.Load | ir.Store)]
        touched = {node.array for node in uses}
        indexed = {n.array for n in uses if not all(isinstance(i, ir.Const) for i in n.indices)}
        stages: dict[Array, Stage] = {}
        for array, access in self.accesses.items():
            if access.staged and array in touched:
                shape = body.each(array.shape)
                inside, step = body.allocate(array, shape), self.steps[array]
                stages[array] = Stage(inside, shape, access, step, array in indexed)
        sums = [array for array in stages if array.summed]
        running = [array for array in sums if self.accesses[array].step == "shared"]
        for array in running:
            stages[array].clear()
        with f.count(self.count, lanes) as item:
            remaining, group = f.sub(self.count, item), self.at(item)
            for array, memory in group.items():
                if array in shared:
                    body.memory[array] = memory
                elif array not in stages:
                    apart = lane_offsets(f, lanes, self.steps[array], remaining)
                    body.memory[array] = replace(memory, lanes=lanes, apart=apart)
                elif array.role == "input":
                    stages[array].move(memory, remaining, inward=True)
                elif array.summed and array not in running:
                    stages[array].clear()
            if running:
                # The lanes that repeat the last item must not add it again.
                body.real = f.compare("slt", vector("i64", range(lanes)), remaining)
            self.look_ahead(group)
            body.block(self.program.body)
            for array, stage in stages.items():
                if array.role == "output" and not array.summed:
                    stage.move(group[array], remaining, inward=False)
                elif array.summed and array not in running:
                    stage.add_to(group[array], remaining)
        for array in running:
            stages[array].add_to(self.first[array], i64(lanes))


def _entry(row: _Row) -> Function:
    f = Function("i32 @entry", ["ptr", "ptr", "i64", "i64", "ptr"])
    arguments, plan, start, stop, status = f.parameters
    numbers = range(len(row.program.arrays))
    heap_bytes = runtime.SLOT_BYTES * max(row.runtime.slots, 1)
    heap = f.stack("i8", heap_bytes)
    f.clear(heap, i64(heap_bytes))
    rank = f.word("i64", plan, row.rank_word)
    axes = f.offset(plan, 8 * (row.rank_word + 1))
    position, failed = Variable(f, start), Variable(f, i64(-1))
    with f.forever() as done:
        first = position.get()
        f.leave_unless(f.compare("slt", first, stop), done)
        addresses = [Variable(f, f.word("ptr", arguments, number)) for number in numbers]
        rest = Variable(f, first)
        with f.count(rank) as level:
            axis = f.offset(axes, f.mul(level, 8 * (1 + len(numbers))))
            index = f.binary("urem", rest.get(), f.word("i64", axis, 0))
            rest.set(f.binary("udiv", rest.get(), f.word("i64", axis, 0)))
            for number, address in enumerate(addresses, 1):
                address.set(f.offset(address.get(), f.mul(index, f.word("i64", axis, number))))
        length, second = f.word("i64", axes, 0), f.offset(axes, 8 * (1 + len(numbers)))
        height = f.word("i64", second, 0)
        rows = Variable(f, f.sub(height, f.binary("urem", f.binary("udiv", first, length), height)))
        in_row = f.sub(length, f.binary("urem", first, length))
        # Short rows follow one another without the divisions above.
        with f.forever() as next_plane:
            count = f.intrinsic("smin", in_row, f.sub(stop, position.get()))
            if row.lanes and any(array.summed for array in row.program.outputs):
                count = f.intrinsic("smin", count, _ITEMS_BETWEEN_FLUSHES)
            given = [
                *(address.get() for address in addresses),
                count,
                arguments,
                plan,
                heap,
                status,
            ]
            failed.set(f.call("row", "i64", given, declare=None))
            f.leave_unless(f.compare("slt", failed.get(), 0), done)
            position.set(f.add(position.get(), count))
            rows.set(f.sub(rows.get(), 1))
            f.leave_unless(f.compare("eq", count, length), next_plane)
            f.leave_unless(f.compare("sgt", rows.get(), 0), next_plane)
            f.leave_unless(f.compare("slt", position.get(), stop), done)
            for number, address in enumerate(addresses, 1):
                address.set(f.offset(address.get(), f.word("i64", second, number)))
    for slot in range(row.runtime.slots):
        f.call("free", "void", [f.load("ptr", f.offset(heap, runtime.SLOT_BYTES * slot))])
    f.store(f.add(position.get(), failed.get()), f.offset(status, 8 * runtime.ITEM))
    f.close(f.cast("zext", f.compare("sge", failed.get(), 0), "i32"))
    return f
