"""The loop over one row of items, on either schedule."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from lanewise._compiler import ir
from lanewise._compiler.ir import Array, Program
from lanewise._compiler.passes.outer_products import Ports
from lanewise._devices.cpu.codegen import runtime
from lanewise._devices.cpu.codegen.body import Body
from lanewise._devices.cpu.codegen.clashes import items_may_clash
from lanewise._devices.cpu.codegen.divergence import find_varying
from lanewise._devices.cpu.codegen.llvm_text import (
    ELEMENTS,
    NO_VECTORS,
    Function,
    Operand,
    i64,
    vector,
)
from lanewise._devices.cpu.codegen.memory import (
    Memory,
    PartedMemory,
    ShortRowMemory,
    dense_strides,
)
from lanewise._devices.cpu.codegen.outer_products import Panels
from lanewise._devices.cpu.codegen.staging import StagingBuffer, lane_offsets, real_lanes
from lanewise._devices.cpu.codegen.storage import Storage
from lanewise._devices.cpu.codegen.streams import Streams
from lanewise._devices.cpu.codegen.vector_loops import VectorBody
from lanewise._devices.cpu.scheduling.config import Access, CodeConfig

# LLVM sorts items of up to this many cells into vectors by shuffles.
_MAX_SHUFFLED_CELLS = 8
_EMPTY_ASSEMBLY = Operand("ptr", 0, 'asm sideeffect "", ""')


class ItemLoop:
    """row(addresses..., count, arguments, plan, heap, status) runs the last batch axis."""

    def __init__(self, program: Program, config: CodeConfig, ports: Sequence[Ports]) -> None:
        self.program, self.config, self.lanes = program, config, config.lanes
        self.ports, self.has_running_sums = ports, False
        arrays = program.arrays
        width = f'"min-legal-vector-width"="{8 * config.target.vector_bytes}"'
        # Without a frame pointer, spilled vectors are not aligned, and straddle cache lines.
        width += ' "frame-pointer"="all"'
        unshared = "ptr noalias"
        parameters = [*[unshared] * len(arrays), "i64", unshared, unshared, "ptr", "ptr"]
        # With a loop around one group, LLVM would first copy all that is shared to the stack.
        inlining = "alwaysinline" if config.one_group else "noinline"
        self.f = f = Function("internal i64 @row", parameters, f"{inlining} {width}")
        *addresses, count, arguments, plan, heap, status = f.parameters
        self.count = i64(config.width) if config.one_group else count
        self.runtime = runtime.Runtime(f, heap, status)
        self.accesses = dict(zip(arrays, config.accesses, strict=True))
        shared = {array for array in program.inputs if self.accesses[array].step == "shared"}
        if self.lanes:
            varying = find_varying(program.body, lambda array: array not in shared)
            self.body = Body(program, self.runtime, config.target, self.lanes, varying)
        else:
            self.body = VectorBody(program, self.runtime, config.target, config.exact_failures)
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
        self.body.exclusive = {array for array in arrays if self.accesses[array].exclusive}
        self.streams = Streams(program, config, self.body, self.first, self.steps, self.count)
        if self.lanes:
            self.across_items(shared, f.offset(plan, 8 * (self.rank_word + 2 + len(arrays))))
        else:
            self.item_by_item()
        if self.body.exclusive:
            counter = f.word("ptr", arguments, len(arrays) + len(program.floats))
            f.atomic("add", counter, self.body.terms.get())
        f.close(i64(-1))

    def describe(
        self, array: Array, access: Access, address: Operand, strides: list[Operand], step: Operand
    ) -> None:
        """Put constants in place of the strides that the config fixes."""
        type_ = access.dtype if array.summed else array.type
        storage = Storage(access.dtype, type_, access.swapped, self.config.target.converts_half)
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

    def item_by_item(self) -> None:
        rule = NO_VECTORS if items_may_clash(self.program) else None
        with self.f.count(self.count, rule=rule) as item:
            self.body.memory.update(group := self.at(item))
            self.streams.after_item(item, group)
            self.body.block(self.program.body)
            if self.only_copies_cells():
                # LLVM would take many items at once by gathers and scatters, at a third the speed.
                self.f.call(_EMPTY_ASSEMBLY, "void", [])

    def only_copies_cells(self) -> bool:
        cells = max(array.fixed_size() or 0 for array in self.program.arrays)
        statements = self.program.body.statements
        return cells > _MAX_SHUFFLED_CELLS and all(
            isinstance(node, ir.Load | ir.Store) for node in statements
        )

    def in_place(self, memory: Memory, remaining: Operand) -> Memory:
        f, lanes = self.f, self.lanes
        cells = f, memory.base, memory.strides, memory.storage, lanes
        if self.config.masked:
            return ShortRowMemory(*cells, real=real_lanes(f, lanes, remaining))
        if part := self.config.part:
            last = f.sub(remaining, part)
            starts = [f.intrinsic("smin", last, at) for at in range(0, self.config.width, part)]
            return PartedMemory(*cells, part=part, starts=[i64(0), *starts[1:]])
        return replace(memory, lanes=lanes)

    def across_items(self, shared: set[Array], rows: Operand) -> None:
        f, body, lanes = self.f, self.body, self.lanes
        nodes = ir.walk(*self.program.body.statements)
        uses = [node for node in nodes if isinstance(node, ir.Load | ir.Store)]
        touched = {node.array for node in uses}
        indexed = {n.array for n in uses if not all(isinstance(i, ir.Const) for i in n.indices)}
        buffers: dict[Array, StagingBuffer] = {}
        for array, access in self.accesses.items():
            if access.staged and array in touched:
                shape = body.each(array.shape)
                is_wide = array.summed and not self.config.items_between_flushes
                inside = body.allocate(array, shape, access.dtype if is_wide else array.type)
                step = self.steps[array]
                buffers[array] = StagingBuffer(inside, shape, access, step, array in indexed)
        sums = [array for array in buffers if array.summed]
        running = [array for array in sums if self.accesses[array].step == "shared"]
        for array in running:
            buffers[array].clear()
        self.has_running_sums = bool(running)
        body.unbuffered = {a for a in self.program.outputs if a.summed and a not in buffers}
        target, has_sums = self.config.target, bool(sums or body.unbuffered)
        panels = [
            Panels(own, self.first[own.array], self.runtime, target, lanes) for own in self.ports
        ]
        body.ports = {port: each for each in panels for port in each.ports.arrays}
        # A last group that is not full is slow to move, so it goes back over items already done.
        may_repeat = not has_sums and any(array.shape for array in self.program.arrays)
        width = self.config.width
        if width < lanes:
            body.live = vector("i1", [lane < width for lane in range(lanes)])
        last = f.intrinsic("smax", f.sub(self.count, width), 0)
        with f.count(self.count, width) as start:
            item = f.intrinsic("smin", start, last) if may_repeat else start
            remaining, group = f.sub(self.count, item), self.at(item)
            for array, memory in group.items():
                if array in shared or (array in body.unbuffered and self.steps[array] == i64(0)):
                    body.memory[array] = memory
                elif self.accesses[array].in_place:
                    body.memory[array] = self.in_place(memory, remaining)
                elif array not in buffers:
                    apart = lane_offsets(f, lanes, self.steps[array], remaining)
                    body.memory[array] = replace(memory, lanes=lanes, apart=apart)
                elif array.role == "input":
                    buffers[array].move(memory, remaining, inward=True)
                elif array.summed and array not in running:
                    buffers[array].clear()
            if running or body.unbuffered:
                # The lanes that repeat the last item must not add it again.
                body.real = f.compare("slt", vector("i64", range(lanes)), remaining)
            self.streams.after_group(start, group, rows)
            body.block(self.program.body)
            for array, buffer in buffers.items():
                if array.role == "output" and not array.summed:
                    buffer.move(group[array], remaining, inward=False)
                elif array.summed and array not in running:
                    buffer.add_to(group[array], remaining)
        for array in running:
            buffers[array].add_up(self.first[array])
        for each in panels:
            each.flush()
