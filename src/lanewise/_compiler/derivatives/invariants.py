"""Records once what every pass of a loop loads alike, such as the vector in `matrix @ vector`."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial, reduce
from typing import NamedTuple

from lanewise._compiler import ir
from lanewise._compiler.derivatives.record import Record, Scope
from lanewise._compiler.ir import Block, Loop, Statement, Value
from lanewise._compiler.passes.induction import Induction
from lanewise._compiler.passes.recompute import count_of, is_counted, plain_steps_to, steps_to
from lanewise._compiler.rewriter import Rewriter


class _Repeated(NamedTuple):
    """`loads` lie in the last loop of `nest`, and follow only its counter, if they follow any."""

    nest: tuple[Loop, ...]
    loads: list[ir.Load]


def record_invariants(loop: Loop, record: Record, parent: Scope) -> list[Statement]:
    """Emits what the sweep does before it enters the loop, and gives what must follow the loop."""
    induction, after = Induction(loop), list[Statement]()
    for found in _find((loop,), induction, record) if is_counted(loop) else ():
        after[:0] = _record(found, induction, record, parent)
    return after


def _find(nest: tuple[Loop, ...], induction: Induction, record: Record) -> Iterator[_Repeated]:
    statements = nest[-1].body.statements
    loads = [
        node
        for node in statements
        if isinstance(node, ir.Load)
        and node.array.role != "input"
        and node not in record.kept
        and steps_to([node], induction, _counter(nest)) is not None
    ]
    if loads:
        yield _Repeated(nest, loads)
    for node in statements:
        if not isinstance(node, Loop) or not is_counted(node):
            continue
        if plain_steps_to([count_of(node)], induction) is not None:
            yield from _find((*nest, node), induction, record)


def _counter(nest: tuple[Loop, ...]) -> list[Value]:
    return [loop.index for loop in nest[1:][-1:]]


def _record(
    found: _Repeated, induction: Induction, record: Record, parent: Scope
) -> list[Statement]:
    (nest, loads), forward = found, Rewriter()
    op, counts = forward.builder.op, [count_of(loop) for loop in nest]
    forward.block(Block(steps_to(counts, induction) or []))
    ran = reduce(partial(op, "and"), (op("lt", 0, count) for count in forward.each(counts)))
    again = Block(steps_to(loads, induction, _counter(nest)) or [], list(loads))
    if len(nest) == 1:
        unset = [ir.Undefined(load.type) for load in loads]
        values = forward.builder.branch(ran, lambda: forward.block(again), lambda: unset)
        record.enter(parent, forward.builder.block)
        record.kept.update(
            (load, partial(record.get, v)) for load, v in zip(loads, values, strict=True)
        )
        return forward.builder.block.statements

    index, slots = nest[-1].index, [ir.Slot(load.type, record.tape) for load in loads]
    length = forward.builder.select(ran, op("max", forward.value(counts[-1]), 0), ir.integer(0))

    def push(counter: Value, _: list[Value]) -> None:
        forward.define(index, counter)
        for slot, value in zip(slots, forward.block(again), strict=True):
            forward.builder.emit(ir.Push(slot, value))

    forward.builder.loop(length, [], push)
    record.enter(parent, forward.builder.block)
    builder, length = record.builder, record.get(length)
    copies = [builder.scratch(load.array.name, load.type, [length]) for load in loads]

    def pop(counter: Value, _: list[Value]) -> None:
        for slot, copy in zip(slots[::-1], copies[::-1], strict=True):
            builder.store(copy, [counter], builder.pop(slot))

    def read(copy: ir.Array) -> Value:
        return record.builder.load(copy, [record.get(index)])

    builder.loop(length, [], pop, reverse=True)
    record.kept.update(
        (load, partial(read, copy)) for load, copy in zip(loads, copies, strict=True)
    )
    return forward.builder.block.statements
