"""Which arrays lanes use where they lie, because neighbouring items' cells are side by side."""

from __future__ import annotations

from collections.abc import Mapping, Sequence, Set
from typing import NamedTuple

from lanewise._compiler import ir
from lanewise._compiler.ir import Array, Program, Value
from lanewise._devices.axes import Axis
from lanewise._devices.cpu.codegen.divergence import find_varying
from lanewise._devices.cpu.target import Target
from lanewise._devices.job import Layout
from lanewise._dtypes import ITEMSIZE

# Cells that lie further apart may push each other out of the cache between uses.
_MAX_SPAN_BYTES = 32 * 1024


class InPlace(NamedTuple):
    """If it `allows_idle` lanes, which read zeros, they have no say in checks or stores."""

    arrays: Set[Array] = frozenset()
    allows_idle: bool = False

    def among(self, lanes: int, row: int, vector: int, target: Target) -> Set[Array]:
        """The last group of a row goes back, or else its last vector. A shorter row needs masks."""
        can_fill = row >= lanes or (self.allows_idle and (row >= vector or target.has("avx512f")))
        return self.arrays if lanes and can_fill else frozenset()


def find_in_place(
    program: Program, known: Mapping[Value, int], layouts: Sequence[Layout], row: Axis
) -> InPlace:
    """There is none with sums, to which no item may add twice."""
    if row.length < 2 or any(array.summed for array in program.outputs):
        return InPlace()
    steps = dict(zip(program.arrays, row.strides, strict=True))
    found = {
        array
        for array, layout in zip(program.arrays, layouts, strict=True)
        if array.shape
        and steps[array] == ITEMSIZE[layout.dtype]
        and layout.dtype == array.type
        and (array.complete if array.role == "output" else _is_compact(array, layout, known))
    }
    if not found:
        return InPlace()
    moving = {array for array in program.arrays if steps[array] or array.role == "output"}
    varying = find_varying(program.body, lambda array: array in moving or array not in steps)
    nodes = list(ir.walk(*program.body.statements))
    indexed = {
        node.array
        for node in nodes
        if isinstance(node, ir.Load | ir.Store) and not varying.isdisjoint(node.indices)
    }
    is_plain = not indexed and not any(
        isinstance(node, ir.Bound | ir.Check) or (isinstance(node, ir.Loop) and node in varying)
        for node in nodes
    )
    return InPlace(found - indexed, is_plain and found == moving)


def _is_compact(array: Array, layout: Layout, known: Mapping[Value, int]) -> bool:
    axes = zip(array.shape, layout.core, strict=True)
    return sum(known.get(size, size.high) * abs(stride) for size, stride in axes) <= _MAX_SPAN_BYTES
