"""Finds the lines of a kernel that keep it slow on the schedule that it was given."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from lanewise._compiler import ir
from lanewise._compiler.cost import Cost, evaluate
from lanewise._compiler.failure import Location
from lanewise._compiler.ir import Block, Compute, Loop, Program, Statement, Value
from lanewise._compiler.passes.induction import Induction
from lanewise._devices.cpu.codegen.divergence import find_varying
from lanewise._devices.cpu.codegen.vector_loops import independent_passes
from lanewise._devices.cpu.scheduling.config import CodeConfig
from lanewise._dtypes import ITEMSIZE

# What each costs in lanes, in steps. A line is named if it takes this share of an item's steps.
_GATHER_STEPS, _DIVISION_STEPS, _MIN_SHARE = 8, 40, 0.1
_USUAL_PASSES, _LONG_LOOP, _FEW_CELLS, _CACHED_BYTES = 16, 64, 16, 2**18

_GATHER = (
    "lanes use different cells here, which move one by one; if you can, loop over every cell and "
    "choose with a condition"
)
_UNEVEN = (
    "items leave this loop at different times, and lanes wait for the last; sort the items by "
    "their work, or run a fixed number of passes"
)
_DIVISION = "integer // and % run lane by lane; divide by a constant or an int option"
_WIDE = (
    "this computes in float64, which halves the lanes; leave out float(), or write np.float32(...)"
)
_SERIAL = (
    "each pass of this loop needs the last, or may end it, so it uses no vectors; give more items "
    "in one call, or keep to sums, extremes and stores to the pass's own cell"
)
_STRIDED = (
    "this loop jumps through memory; make the inner loop run along the last axis, or pass "
    "np.ascontiguousarray of the input"
)
_TEMPORARY = (
    "this keeps an array that outgrows the cache; use it once, or reduce it where it is made, and "
    "it needs no memory"
)


class Finding(NamedTuple):
    location: Location
    advice: str


def find_slow_lines(
    program: Program, config: CodeConfig, known: Mapping[Value, int]
) -> list[Finding]:
    """The costliest first."""
    accesses = dict(zip(program.arrays, config.accesses, strict=True))
    shared = {array for array in program.inputs if accesses[array].step == "shared"}
    varying = find_varying(program.body, lambda array: array not in shared) if config.lanes else ()
    is_narrow = all(array.type != ir.F64 for array in program.inputs if array not in shared)
    strided = {array for array, access in accesses.items() if access.core == "any"}
    total, weights = Cost(program.body.statements)(known), Counter[Finding]()
    for node, runs, sizes in _with_runs(program.body, known, 1):
        found = _in_lanes(node, varying, is_narrow, sizes, total) or (
            None if config.lanes else _in_one_item(node, strided, sizes)
        )
        if isinstance(node, ir.Alloc) and scratch_bytes(node, sizes, config.lanes) > _CACHED_BYTES:
            found = _TEMPORARY, total
        if found and (location := ir.location_of(node)):
            weights[Finding(location, found[0])] += runs * found[1]
    return [found for found, weight in weights.most_common() if weight >= _MIN_SHARE * total]


def scratch_bytes(node: ir.Alloc, known: Mapping[Value, int], lanes: int) -> int:
    """A size that follows from the data counts as 1."""
    cells = math.prod(evaluate(size, known) or 1 for size in node.array.shape)
    return cells * ITEMSIZE[node.array.type] * max(lanes, 1)


def _with_runs(
    block: Block, known: Mapping[Value, int], runs: int
) -> Iterator[tuple[Statement, int, Mapping[Value, int]]]:
    for node in block.statements:
        yield node, runs, known
        if isinstance(node, Loop):
            passes = _passes(node, known)
            yield from _with_runs(node.body, {**known, node.index: passes // 2}, runs * passes)
        elif isinstance(node, ir.If):
            for side in ir.blocks_of(node):
                yield from _with_runs(side, known, runs)


def _passes(loop: Loop, known: Mapping[Value, int]) -> int:
    count = evaluate(loop.index.count, known)
    return _USUAL_PASSES if count is None else max(count, 0)


def _in_lanes(
    node: Statement, varying: Any, is_narrow: bool, known: Mapping[Value, int], total: int
) -> tuple[str, int] | None:
    if isinstance(node, Loop):
        return (_UNEVEN, Cost([node])(known)) if node in varying else None
    if isinstance(node, ir.Load | ir.Store):
        sizes = [s for i, s in zip(node.indices, node.array.shape, strict=True) if i in varying]
        is_large = any((evaluate(size, known) or math.inf) > _FEW_CELLS for size in sizes)
        return (_GATHER, _GATHER_STEPS) if is_large else None
    if isinstance(node, Compute) and node in varying:
        if node.op in ("floordiv", "mod") and not isinstance(node.args[1], ir.Const):
            return _DIVISION, _DIVISION_STEPS
        if is_narrow and (node.op, node.type, node.args[0].type) == ("convert", ir.F64, ir.F32):
            return _WIDE, total
    return None


def _in_one_item(
    node: Statement, strided: set[ir.Array], known: Mapping[Value, int]
) -> tuple[str, int] | None:
    if not isinstance(node, Loop) or (node.index.count and _passes(node, known) < _LONG_LOOP):
        return None
    induction = Induction(node)
    if any(isinstance(inner, Loop) for inner in induction.nodes):
        return None
    if independent_passes(node, induction) is None:
        return _SERIAL, Cost([node])(known)
    jumps = any(
        induction.rate(index) and (axis < len(access.indices) - 1 or array in strided)
        for array, accesses in induction.accesses.items()
        for access in accesses
        for axis, index in enumerate(access.indices)
    )
    return (_STRIDED, Cost([node])(known)) if jumps else None
