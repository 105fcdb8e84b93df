"""What depends on the inputs that a derivative is taken with respect to."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

from lanewise._compiler import ir
from lanewise._compiler.ir import Array, Program, Value, is_float
from lanewise._compiler.operations import OPERATIONS


def find_active(
    program: Program, inputs: Iterable[Array | Value], held: Iterable[Value] = ()
) -> set[Any]:
    """The floating values, arrays and tape slots that move when `inputs` do.

    The `held` values do not follow their operands.
    """
    stops = set(held)
    feeds: dict[Any, list[Any]] = defaultdict(list)
    for node in ir.walk(*program.body.statements):
        for merged, sources in ir.merges(node):
            for source in sources:
                feeds[source].append(merged)
        if isinstance(node, ir.Compute) and OPERATIONS[node.op].partials and node not in stops:
            for arg in node.args:
                feeds[arg].append(node)
        elif isinstance(node, ir.Load | ir.Pop):
            feeds[node.array if isinstance(node, ir.Load) else node.slot].append(node)
        elif isinstance(node, ir.Store | ir.Push):
            feeds[node.value].append(node.array if isinstance(node, ir.Store) else node.slot)
    floating = {thing: fed for thing, fed in feeds.items() if is_float(thing.type)}
    return {thing for thing in ir.reachable(floating, inputs) if is_float(thing.type)}
