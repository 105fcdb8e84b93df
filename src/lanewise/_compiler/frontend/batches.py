"""One kernel called from another: its signature, and the batch axes that its operands may have."""

from __future__ import annotations

import ast
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from lanewise import _signature
from lanewise._compiler import ir
from lanewise._compiler.frontend import arrays, constants, lists, memory, numbers, sizes, views
from lanewise._compiler.frontend.context import Context
from lanewise._compiler.frontend.forms import parameters_of
from lanewise._compiler.frontend.values import (
    Item,
    Number,
    Shape,
    Static,
    View,
    is_none,
    plain,
)
from lanewise._compiler.ir import INT, Value
from lanewise._compiler.source import Called
from lanewise._signature import Size

_ARITHMETIC: dict[str, type[ast.operator]] = {
    "+": ast.Add, "-": ast.Sub, "*": ast.Mult, "//": ast.FloorDiv, "%": ast.Mod,
}  # fmt: skip
# The symbols of size formulas that are IR operations as they stand.
OPERATIONS = {"min": "min", "max": "max", "==": "eq", "<": "lt", "<=": "le"}


def size_value(context: Context, size: Size, named: dict[str, Value]) -> Value:
    def apply(symbol: str, a: Any, b: Any) -> Value:
        x, y = (ir.integer(own) if isinstance(own, int) else own for own in (a, b))
        if symbol in OPERATIONS:
            return context.builder.convert(context.builder.op(OPERATIONS[symbol], x, y), INT)
        return numbers.binary(context, _ARITHMETIC[symbol], plain(x), plain(y)).value

    found: Value | int = _signature.evaluate(size, named, apply)
    return ir.integer(found) if isinstance(found, int) else found


def call_kernel(
    context: Context, called: Called, args: Sequence[Item], options: dict[str, Item]
) -> Item:
    source, signature = called.source, called.signature
    if signature.outputs and len(args) == len(signature.inputs) + len(signature.outputs):
        return _call_into(context, called, args, options)
    if len(args) != len(signature.inputs):
        context.refuse(f"{source.name} takes {len(signature.inputs)} inputs, got {len(args)}")
    operands = [arrays.as_array(context, arg) for arg in args]
    defaults = {name: constants.item_of(context, own) for name, own in source.defaults.items()}
    given = {name: item for name, item in (defaults | options).items() if name in signature.names()}
    named = {name: context.integer(item, "a size") for name, item in given.items()}
    ranks = [x.rank - len(core) for x, core in zip(operands, signature.inputs, strict=True)]
    if min(ranks) < 0:
        context.fail(ValueError, f"an input of {source.name} has too few axes for {signature}")
    for x, rank, core in zip(operands, ranks, signature.inputs, strict=True):
        for size, own in zip(core, x.shape[rank:], strict=True):
            if isinstance(size, str):
                named.setdefault(size, own)
    for x, rank, core in zip(operands, ranks, signature.inputs, strict=True):
        wanted = tuple(size_value(context, size, named) for size in core)
        message = f"an input of {source.name} has shape {{}}, where {signature} needs {{}}"
        views.require_shape(context, x.shape[rank:], wanted, message)
    batch = views.broadcast_shapes(
        context, [x.shape[:r] for x, r in zip(operands, ranks, strict=True)]
    )
    operands = [
        views.stretched(context, x, batch + x.shape[rank:])
        for x, rank in zip(operands, ranks, strict=True)
    ]

    def one_item(cell: Shape) -> list[Item]:
        rows = [lists.element(context, x, cell) for x in operands]
        inputs = [
            memory.snapshot(context, row, ("input", k)) if isinstance(row, View) else row
            for k, row in enumerate(rows)
        ]
        return _run(context, called, inputs, options, named)

    results = over(context, batch, one_item) if batch else one_item(())
    return results[0] if len(results) == 1 else tuple(results)


def _call_into(
    context: Context, called: Called, args: Sequence[Item], options: dict[str, Item]
) -> Item:
    """As a gufunc is called with its outputs. They keep what it does not write."""
    signature, count = called.signature, len(called.signature.inputs)
    cores = (*signature.inputs, *signature.outputs)
    outputs = [own for own in args[count:] if isinstance(own, View)]
    if len(outputs) < len(signature.outputs) or not all(
        parameters_of(called.source, signature).written
    ):
        context.refuse(f"{called.source.name} takes {count} inputs, got {len(args)}")
    operands = [*(arrays.as_array(context, arg) for arg in args[:count]), *outputs]
    batch = outputs[0].shape[: outputs[0].rank - len(signature.outputs[0])]
    named: dict[str, Value] = {}
    for k, (x, core) in enumerate(zip(operands, cores, strict=True)):
        if not len(core) <= x.rank <= len(core) + len(batch):
            context.fail(ValueError, f"an operand of {called.source.name} does not fit {signature}")
        own = x.shape[x.rank - len(core) :]
        named = {s: n for s, n in zip(core, own, strict=True) if isinstance(s, str)} | named
        wanted = (*batch, *(size_value(context, size, named) for size in core))
        message = f"an operand of {called.source.name} has shape {{}}, where {signature} needs {{}}"
        views.require_shape(context, own, wanted[len(batch) :], message)
        if k < count:
            operands[k] = views.broadcast_to(context, memory.snapshot(context, x, k), wanted)
        else:
            views.require_shape(context, x.shape, wanted, message)

    def one_item(cell: Shape) -> None:
        rows = [lists.element(context, x, cell) for x in operands[:count]]
        inputs = [replace(x, is_cell=True) if isinstance(x, Number) else x for x in rows]
        written = [views.at(context, x, cell) for x in outputs]
        written = [replace(x, is_cell=not x.rank) for x in written]
        context.call(Static(called.source), *inputs, *written, **options)

    memory.each_cell(context, batch, one_item, in_order=True)
    return outputs[0] if len(outputs) == 1 else tuple(outputs)


def _run(
    context: Context,
    called: Called,
    inputs: list[Item],
    options: dict[str, Item],
    named: dict[str, Value],
) -> list[Item]:
    parameters = parameters_of(called.source, called.signature)
    outputs: list[View | None] = []
    for k, (core, is_written) in enumerate(
        zip(called.signature.outputs, parameters.written, strict=True)
    ):
        shape = tuple(size_value(context, size, named) for size in core)
        made = memory.inferred(context, shape, (context.site, k)) if is_written else None
        outputs.append(made and replace(made, is_cell=not core))
    written = [output for output in outputs if output is not None]
    if parameters.reads_cells:
        inputs = [replace(x, is_cell=True) if isinstance(x, Number) else x for x in inputs]
    result = context.call(Static(called.source), *inputs, *written, **options)
    for output in written:
        memory.settle_type(context, output.storages[0])
    returned = [] if is_none(result) else [result]
    if isinstance(result, tuple) and (outputs.count(None) != 1 or written):
        returned = list(result)
    if outputs and len(returned) != outputs.count(None):
        context.refuse(f"{called.source.name} does not return what {called.signature} says")
    found = [output or returned.pop(0) for output in outputs] or returned
    return [arrays.settled(context, arrays.as_array(context, x)) for x in found]


def over(context: Context, batch: Shape, one_item: Any) -> list[Item]:
    """Arrays of the results that `one_item` gives for each cell of the batch."""
    mark = sizes.mark()
    with context.builder.inside(ir.Block()):
        samples = one_item(sizes.any_cell(len(batch)))
    hoister, results = sizes.Hoister(context.builder, mark, context.capacities), []
    for k, sample in enumerate(samples):
        shape = [hoister.exactly(size) for size in getattr(sample, "shape", ())]
        if None in shape:
            context.refuse("the results of a kernel on a batch must all have one shape")
        whole_shape = (*batch, *filter(None, shape))
        results.append(memory.allocate(context, whole_shape, sample.type, (context.site, "all", k)))

    def fill(cell: Shape) -> None:
        for result, item in zip(results, one_item(cell), strict=True):
            arrays.fill(context, views.at(context, result, cell), item)

    memory.each_cell(context, batch, fill)
    return list(results)
