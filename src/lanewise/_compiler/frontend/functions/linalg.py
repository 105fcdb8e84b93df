"""What the primitives that `library.linalg` uses mean in the IR, such as a call with a rule.

A rule is written out as a step of length zero along the inputs' own change: Euler's step has the
right first derivative, and the midpoint step the right second one too. So the passes that
differentiate a program need to know nothing of rules, and reverse mode transposes them.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from lanewise._compiler.frontend import arrays, batches, memory, numbers, types, views
from lanewise._compiler.frontend.context import Context
from lanewise._compiler.frontend.registry import handles
from lanewise._compiler.frontend.values import Buffer, Item, Number, Shape, Static, View, whole
from lanewise._compiler.ir import Const, Value

_PRIMITIVES = "lanewise._compiler.frontend.library.primitives"
_MAX_ORDER = 2


def _parts(item: Item) -> tuple[Item, ...]:
    assert isinstance(item, tuple)
    return item


@handles(f"{_PRIMITIVES}.for_each")
def _for_each(context: Context, function: Item, ranks: Item, *stacks: Item) -> Item:
    given = [arrays.as_array(context, stack) for stack in stacks]
    type_ = given[0].type.computed
    for view in given[1:]:
        type_ = types.promoted(type_, view.type)
    own = Static(type_ if type_.is_float else context.python_float)
    given = [arrays.as_array(context, context.call(Static(np.asarray), x, own)) for x in given]
    cuts = [
        x.rank - context.known_integer(rank, "a rank")
        for x, rank in zip(given, _parts(ranks), strict=True)
    ]
    if not any(cuts):
        return context.call(function, *given)
    pairs = list(zip(given, cuts, strict=True))
    batch = views.broadcast_shapes(context, [x.shape[:cut] for x, cut in pairs])
    spread = [views.stretched(context, x, batch + x.shape[cut:]) for x, cut in pairs]

    def one_item(cell: Shape) -> list[Item]:
        return list(_parts(context.call(function, *(views.at(context, x, cell) for x in spread))))

    return tuple(batches.over(context, batch, one_item))


@handles(f"{_PRIMITIVES}.derivative_order")
def _derivative_order(context: Context) -> Item:
    context.reads_order = True
    return whole(context.rule_order)


def _cellwise(
    context: Context, label: str, compute: Callable[..., Value], *groups: Sequence[Item]
) -> list[Item]:
    """For each position in the groups, the number or lazy array of `compute` of their cells."""

    def one(position: int, *items: Item) -> Item:
        def cell(indices: Shape) -> Number:
            own = [memory.read(context, x, indices) if isinstance(x, View) else x for x in items]
            values, type_ = numbers.floats(context, *own)
            return Number(compute(*values), type_)

        if not isinstance(items[0], View):
            return cell(())
        return memory.tabulate(context, items[0].shape, cell, (label, position))

    return [one(k, *items) for k, items in enumerate(zip(*groups, strict=True))]


def _in_memory(context: Context, position: int, view: Item) -> View:
    assert isinstance(view, View)
    if all(isinstance(storage, Buffer) for storage in view.storages):
        return view
    read = partial(memory.read, context, view)
    return memory.tabulate(context, view.shape, read, ("input", position), eagerly=True)


def _change(context: Context, x: Value) -> Value:
    return context.builder.op("attach", Const(0, x.type), x)


@handles(f"{_PRIMITIVES}.with_rule")
def _with_rule(context: Context, function: Item, rule: Item, inputs: Item, *options: Item) -> Item:
    context.reads_order, op = True, context.builder.op
    if not context.order:
        return context.call(function, *_parts(inputs), *options)
    if context.order > _MAX_ORDER:
        raise NotImplementedError(
            f"{context.location.function}: expected a first or second derivative of a "
            f"decomposition, got one of order {context.order}"
        )
    live = [_in_memory(context, k, x) for k, x in enumerate(_parts(inputs))]
    fixed = _cellwise(context, "fixed", partial(op, "detach"), live)
    moves = _cellwise(context, "change", partial(_change, context), live)
    results = _parts(context.call(function, *fixed, *options))
    changes = _parts(context.call(rule, *fixed, *results, *moves, whole(0), *options))
    if context.rule_order == 2:
        middle = _cellwise(
            context,
            "halfway",
            lambda x, change: op("attach", x, op("mul", change, 0.5)),
            [*fixed, *results],
            [*live, *changes],
        )
        depth = whole(1 if context.order == 2 else -1)
        changes = _parts(context.call(rule, *middle, *moves, depth, *options))
    return tuple(_cellwise(context, "result", partial(op, "attach"), results, changes))


def _on_floats(name: str, compute: Callable[..., Value]) -> None:
    def handler(context: Context, *operands: Any) -> Item:
        values, type_ = numbers.floats(context, *operands)
        return Number(compute(context, *values), type_)

    handles(f"{_PRIMITIVES}.{name}")(handler)


def _exponent(context: Context, size: Value) -> Value:
    builder, tiny = context.builder, float(np.finfo(size.type).tiny)
    size = builder.select(builder.op("lt", tiny, size), size, Const(tiny, size.type))
    size = builder.select(builder.op("lt", size, 1 / tiny), size, Const(1 / tiny, size.type))
    return builder.op("logb", size)


_on_floats("change_of", _change)
_on_floats("undefined_change_of", lambda c, x: c.builder.op("scale", _change(c, x), math.nan))
_on_floats("turning", lambda c, x, change: c.builder.op("turn", x, change))
_on_floats("opening", lambda c, x, rate: c.builder.op("open", x, rate))
_on_floats("collected", lambda c, x: c.builder.op("collect", x, 0))
_on_floats("exponent_of", _exponent)
_on_floats("power_of_two", lambda c, k: c.builder.op("power_of_two", k))
_on_floats("add_product", lambda c, x, a, b: c.builder.op("sum", x, c.builder.op("mul", a, b)))
