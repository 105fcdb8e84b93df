"""Which values differ between the items in a vector. All others stay scalars."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection
from typing import Any

from lanewise._compiler import ir
from lanewise._compiler.ir import Array, Program


def find_varying(program: Program, shared: Collection[Array]) -> set[Any]:
    """The values and tape slots that vary, and the loops whose lanes end at different times.

    A loop's index never varies: the loop runs for as long as any lane needs it.
    """
    spreads: dict[Any, list[Any]] = defaultdict(list)
    loads: list[Any] = []
    for node in ir.walk(*program.body.statements):
        for merged, sources in ir.merges(node):
            for source in sources:
                spreads[source].append(merged)
        if isinstance(node, ir.If):
            spreads[node.condition] += node.results
        elif isinstance(node, ir.Loop):
            spreads[node.index.count].append(node)
            spreads[None if node.alive is None else node.carried[node.alive]].append(node)
            # Counting down, lanes start at different times, so not even a counter stays in step.
            spreads[node] += node.results + (node.carried if node.reverse else [])
        elif isinstance(node, ir.Push):
            spreads[node.value].append(node.slot)
        elif isinstance(node, ir.Pop):
            spreads[node.slot].append(node)
        elif isinstance(node, ir.Load) and node.array not in shared and node.array.data is None:
            loads.append(node)
        elif isinstance(node, ir.Value):
            for operand in ir.operands(node):
                spreads[operand].append(node)
    return ir.reachable(spreads, loads)
