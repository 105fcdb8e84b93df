"""Which values differ between the lanes of a vector. All others stay scalars."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Any

from lanewise._compiler import ir
from lanewise._compiler.ir import Array, Block, Value
from lanewise._devices.cpu.target import NARROWEST_VECTOR, Target


def find_varying(
    block: Block, is_per_lane: Callable[[Array], bool], given: Iterable[Value] = ()
) -> set[Any]:
    """The values and tape slots that vary, and the loops whose lanes end at different times.

    A loop's index never varies: the loop runs for as long as any lane needs it.
    """
    spreads: dict[Any, list[Any]] = defaultdict(list)
    loads: list[Any] = list(given)
    for node in ir.walk(*block.statements):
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
        elif isinstance(node, ir.Load) and node.array.data is None and is_per_lane(node.array):
            loads.append(node)
        elif isinstance(node, ir.Value):
            for operand in ir.operands(node):
                spreads[operand].append(node)
    return ir.reachable(spreads, loads)


def lanes_for(varying: Iterable[Any], target: Target) -> int:
    """Options and constants are the same in every lane, so their type does not count."""
    doubles = any(isinstance(value, Value) and value.type == ir.F64 for value in varying)
    return max(target.vector_bytes // (8 if doubles else 4), NARROWEST_VECTOR)
