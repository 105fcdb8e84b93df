"""The module around a program's body: the loops over the batch, row by row."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import Any

from lanewise._compiler import elementary, ir, pipeline
from lanewise._compiler.ir import Program
from lanewise._compiler.passes.accumulators import accumulators
from lanewise._compiler.passes.outer_products import (
    OuterProduct,
    Ports,
    find_outer_products,
    ports_of,
)
from lanewise._devices.cpu.codegen import runtime
from lanewise._devices.cpu.codegen.divergence import find_varying
from lanewise._devices.cpu.codegen.interface import MAX_CELLS_ALONE, Module
from lanewise._devices.cpu.codegen.item_loop import ItemLoop
from lanewise._devices.cpu.codegen.llvm_text import (
    BITS,
    ELEMENTS,
    Function,
    Variable,
    i64,
    module_text,
)
from lanewise._devices.cpu.scheduling.config import CodeConfig

# A lane sums alone, where the vectoriser would have split a block many ways.
_LANE_SUM_BLOCK = 32
_VECTOR_SUM_BLOCK = 512
_PARAMETERS = ["ptr", "ptr", "i64", "i64", "ptr"]


def _has_strided_sum(program: Program, config: CodeConfig) -> bool:
    """An array that no sum touches, such as a mask, must not change any sum's bits."""
    pairs = zip(program.arrays, config.accesses, strict=True)
    strided = {array for array, access in pairs if access.core == "any"}
    return bool(strided) and any(
        isinstance(node, ir.Load | ir.Store) and node.array in strided
        for loop in ir.walk(*program.body.statements)
        if isinstance(loop, ir.Loop) and accumulators(loop)
        for node in ir.walk(loop)
    )


def lower(program: Program, config: CodeConfig) -> Module:
    """`program` is settled."""
    # LLVM leaves a strided sum as one chain, as it is in a lane, so its blocks are shorter too.
    block = (
        _LANE_SUM_BLOCK if config.lanes or _has_strided_sum(program, config) else _VECTOR_SUM_BLOCK
    )
    avx512 = config.target.has("avx512f")
    math = partial(elementary.definition, fuses=config.target.fuses, avx512=avx512)
    pairs = zip(program.arrays, config.accesses, strict=True)
    shared = {array: access for array, access in pairs if access.step == "shared"}
    ports: dict[OuterProduct, Ports] = {}

    def varying(made: Program) -> set[Any]:
        return find_varying(made.body, lambda array: array not in shared)

    def products(made: Program) -> dict[OuterProduct, Ports]:
        sums = [array for array, access in shared.items() if array.summed and not access.exclusive]
        found = find_outer_products(made, sums, varying(made)) if sums else []
        ports.update((product, ports_of(product)) for product in found)
        return ports

    made = pipeline.for_cpu(
        program, block, config.cell_sums, bool(config.lanes), config.sums, math, products, varying
    )
    program = replace(made, outputs=made.outputs[: len(program.outputs)])
    with pipeline.refusing_deep_nests(program):
        items = ItemLoop(program, config, list(ports.values()))
    functions = [_entry(items), items.f, *runtime.helper_functions()]
    functions += [_alone(items)] if has_sums(program) else []
    return Module(module_text(functions), items.runtime.failures, items.runtime.polls)


def has_sums(program: Program) -> bool:
    return any(array.summed for array in program.outputs)


def _alone(items: ItemLoop) -> Function:
    """See `interface`. The copies of the sums lie on the stack."""
    f = Function("i32 @alone", _PARAMETERS)
    arguments, plan, *rest = f.parameters
    arrays = items.program.arrays
    words = len(arrays) + len(items.program.floats)
    own, free = f.stack("i8", 8 * words), f.stack("i64", MAX_CELLS_ALONE)
    f.copy(own, arguments, i64(8 * words))
    axes = f.mul(f.word("i64", plan, items.rank_word), 8 * (1 + len(arrays)))
    counts, copies = f.offset(plan, f.add(axes, 8 * (items.rank_word + 1))), []
    for place, number in enumerate(k for k, array in enumerate(arrays) if array.summed):
        cells = f.word("i64", counts, place)
        f.clear(free, f.mul(cells, 8))
        f.store(free, f.offset(own, 8 * number))
        copies.append((number, free, cells))
        free = f.offset(free, f.mul(cells, 8))
    failed = f.call("entry", "i32", [own, plan, *rest], declare=None)
    for number, copy, cells in copies:
        element, out = ELEMENTS[arrays[number].type], f.word("ptr", arguments, number)
        with f.count(cells) as cell:
            total = f.load("i64" if element == "i64" else "double", f.offset(copy, f.mul(cell, 8)))
            f.store(
                f.cast("fptrunc", total, element), f.offset(out, f.mul(cell, BITS[element] // 8))
            )
    f.close(failed)
    return f


def _entry(items: ItemLoop) -> Function:
    f = Function("i32 @entry", _PARAMETERS, "noinline")
    arguments, plan, start, stop, status = f.parameters
    numbers = range(len(items.program.arrays))
    heap_bytes = runtime.SLOT_BYTES * (1 + items.runtime.slots)
    heap = f.stack("i8", heap_bytes)
    f.clear(heap, i64(heap_bytes))
    rank = f.word("i64", plan, items.rank_word)
    axes = f.offset(plan, 8 * (items.rank_word + 1))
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
            if items.has_running_sums and items.config.items_between_flushes:
                count = f.intrinsic("smin", count, items.config.items_between_flushes)
            given = [*(each.get() for each in addresses), count, arguments, plan, heap, status]
            failed.set(f.call("row", "i64", given, declare=None))
            f.leave_unless(f.compare("slt", failed.get(), 0), done)
            position.set(f.add(position.get(), count))
            rows.set(f.sub(rows.get(), 1))
            f.leave_unless(f.compare("eq", count, length), next_plane)
            f.leave_unless(f.compare("sgt", rows.get(), 0), next_plane)
            f.leave_unless(f.compare("slt", position.get(), stop), done)
            for number, address in enumerate(addresses, 1):
                address.set(f.offset(address.get(), f.word("i64", second, number)))
    for slot in range(1, 1 + items.runtime.slots):
        f.call("free", "void", [f.load("ptr", f.offset(heap, runtime.SLOT_BYTES * slot))])
    f.store(f.add(position.get(), failed.get()), f.offset(status, 8 * runtime.ITEM))
    f.close(f.cast("zext", f.compare("sge", failed.get(), 0), "i32"))
    return f
