"""Everything about a call, besides its program, that the machine code depends on."""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping, Sequence
from typing import Literal, NamedTuple

from lanewise._compiler import ir
from lanewise._compiler.cost import Cost
from lanewise._compiler.ir import Array, Program
from lanewise._compiler.passes.accumulators import MAX_PLAIN_TERMS
from lanewise._compiler.passes.cell_sums import CellSum, long_cell_sums, most_terms
from lanewise._compiler.passes.outer_products import find_outer_products
from lanewise._devices.axes import Axis
from lanewise._devices.cpu.codegen.divergence import find_varying, lanes_for
from lanewise._devices.cpu.scheduling.in_place import InPlace, find_in_place
from lanewise._devices.cpu.scheduling.schedule import choose_vectors
from lanewise._devices.cpu.scheduling.sums import has_lane_buffers
from lanewise._devices.cpu.target import NARROWEST_VECTOR, Target
from lanewise._devices.job import Layout
from lanewise._dtypes import ITEMSIZE

# By the registers, which also hold their factors, and then by the vectors that each sum takes.
_SUMS_AT_ONCE = {16: (4, 8, 6, 4, 3), 32: (4, 8, 8, 8, 6, 5)}
_MAX_STAGED_CELLS = 32768
_MAX_ITEMS_BETWEEN_FLUSHES = 1024
_CACHED_BYTES = 3 * 2**20
MANY_GROUPS = 6


class Access(NamedTuple):
    """What is known of an array's strides while compiling.

    `core`: an item is contiguous ("dense"), only its last axis is ("rows"), or neither.
    `step`, from one item to the next: none ("shared"), one element ("adjacent"), one whole item of
    fixed size ("packed"), or any. Lanes copy a `staged` array to their own layout before use. One
    that already has that layout may be used `in_place`.
    The terms of an `exclusive` sum are stored and counted, not added.
    """

    dtype: str
    swapped: bool
    core: Literal["dense", "rows", "any"]
    step: Literal["shared", "adjacent", "packed", "any"]
    staged: bool = False
    exclusive: bool = False
    in_place: bool = False


class CodeConfig(NamedTuple):
    """`lanes` is 0 for the schedule that runs one item at a time.

    Otherwise it is a power of two, and a group of items takes `width` of them. `sums` is how many
    running totals a loop should keep at once. With `one_group`, every row of the batch is exactly
    `width` long.

    Where not all lanes have items of their own, arrays in place are moved a `part` of so many lanes
    at a time, or if rows are too short for that, `masked`. If those arrays are too large for the
    cache, a row has `streamed_groups`, counted up to `MANY_GROUPS`.

    Lanes add to a summed output in the kernel's own type, and hand over to float64 after
    `items_between_flushes`; if that is 0 they add in float64. With `exact_failures`, the code says
    which check failed first, and with what values.
    """

    accesses: tuple[Access, ...]
    lanes: int
    width: int
    sums: int
    one_group: bool
    part: int
    masked: bool
    streamed_groups: int
    target: Target
    cell_sums: tuple[CellSum, ...]
    items_between_flushes: int
    exact_failures: bool


def choose_config(
    program: Program,
    sizes: Mapping[str, int],
    layouts: Sequence[Layout],
    axes: Sequence[Axis],
    target: Target,
    schedule: str | None,
    exclusive: Collection[Array] = (),
    ordered: bool = False,
) -> CodeConfig:
    """The innermost batch axis comes last. A run that is `ordered` may start at any item."""
    known, row = program.known(sizes), axes[-1]
    shapes = [[known.get(size, size.high) for size in array.shape] for array in program.arrays]
    cells = dict(zip(program.arrays, map(math.prod, shapes), strict=True))
    steps, exact_failures = Cost(program.body.statements)(known), schedule == "scalar"
    vector = lanes_for(find_varying(program.body, lambda _: True), target)
    shared = [array for array, step in zip(program.arrays, row.strides, strict=True) if not step]
    sums = [array for array in shared if array.summed]
    varying = find_varying(program.body, lambda array: array not in shared) if sums else set()
    multiplies = bool(find_outer_products(program, sums, varying))
    found = InPlace() if ordered else find_in_place(program, known, layouts, row)
    any_count = found.allows_idle and row.length >= vector
    vectors = choose_vectors(program, known, row, vector, schedule, multiplies, any_count, target)
    is_one_vector = row.length in (NARROWEST_VECTOR, vector // 2) and row.length >= NARROWEST_VECTOR
    width = row.length if vectors and is_one_vector else vectors * vector
    lanes = width and 1 << (width - 1).bit_length()
    accesses = []
    for array, shape, layout, step in zip(
        program.arrays, shapes, layouts, row.strides, strict=True
    ):
        access = _access(array, shape, layout, step, row.length, lanes)
        is_worth_copying = cells[array] <= min(_MAX_STAGED_CELLS, max(steps, 64))
        is_shared_input = array.role == "input" and access.step == "shared"
        staged = bool(lanes) and is_worth_copying and not is_shared_input
        if array.summed:
            has_buffers = has_lane_buffers(program, array, cells[array], lanes, not step, varying)
            staged = bool(lanes) and has_buffers and array not in exclusive
        accesses.append(access._replace(staged=staged, exclusive=array in exclusive))
    in_place = found.among(lanes, row.length, vector, target)
    has_gaps = bool(in_place) and min(row.length, width) < lanes
    accesses = [
        access._replace(staged=False, in_place=True) if array in in_place else access
        for array, access in zip(program.arrays, accesses, strict=True)
    ]
    one_group = row.length == width and any(access.step == "shared" for access in accesses)
    buffered = (a for a, access in zip(program.arrays, accesses, strict=True) if access.staged)
    summed = [array for array in buffered if array.summed and array.type == ir.F32]
    terms = max((most_terms(array, program.body.statements, known) for array in summed), default=0)
    groups = 1 << (MAX_PLAIN_TERMS // max(terms, 1)).bit_length() >> 1
    flush = min(groups * lanes, _MAX_ITEMS_BETWEEN_FLUSHES)
    cell_sums = long_cell_sums(program, known)
    return CodeConfig(
        tuple(accesses),
        lanes,
        width,
        _SUMS_AT_ONCE[target.registers][vectors],
        one_group,
        vector if has_gaps and row.length >= vector else 0,
        has_gaps and row.length < vector,
        _streamed_groups(axes, width) if in_place else 0,
        target,
        cell_sums,
        flush,
        exact_failures,
    )


def _streamed_groups(axes: Sequence[Axis], width: int) -> int:
    if len(axes) < 2 or max(n * sum(map(abs, strides)) for n, strides in axes) < _CACHED_BYTES:
        return 0
    return min(-(-axes[-1].length // width), MANY_GROUPS)


def _access(
    array: Array, shape: Sequence[int], layout: Layout, step: int, row: int, lanes: int
) -> Access:
    size = whole = ITEMSIZE[layout.dtype]
    in_order = []
    for length, stride in zip(reversed(shape), reversed(layout.core), strict=True):
        in_order.append(length <= 1 or stride == whole)
        whole *= length
    access = Access(layout.dtype, layout.swapped, "any", "any")
    if all(in_order) or in_order[0]:
        access = access._replace(core="dense" if all(in_order) else "rows")
    if step == 0 and (array.summed or (array.role == "input" and row > 1)):
        return access._replace(step="shared")
    if access.core == "dense" and array.fixed_size() is not None and (step == whole or row == 1):
        return access._replace(step="adjacent" if whole == size else "packed")
    return access._replace(step="adjacent") if step == size and lanes else access
