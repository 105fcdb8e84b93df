"""Chooses between an item in each lane ("across") and vectors inside one item ("within").

"wide" is "across" with two vectors of items at a time.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence

from lanewise._compiler import ir
from lanewise._compiler.cost import Cost, evaluate
from lanewise._compiler.ir import Array, Loop, Program, Value
from lanewise._compiler.passes.accumulators import accumulators
from lanewise._compiler.passes.jam import find_jams
from lanewise._compiler.recipe import MAX_BAKED_SIZE
from lanewise._devices.axes import Axis
from lanewise._devices.cpu.reductions import row_reads
from lanewise._devices.cpu.target import Target
from lanewise._devices.cpu.variant import Access, Variant
from lanewise._devices.cpu.walk import NARROWEST_VECTOR
from lanewise._devices.job import Layout
from lanewise._dtypes import ITEMSIZE

_MIN_ROW_FOR_TWO_VECTORS = 32
_MIN_ROW_FOR_PRODUCTS = 8
_MAX_CARRIED_TWICE = 6
# By the vectors that each takes. Sixteen registers hold these and their factors.
_SUMS_AT_ONCE = (4, 8, 6)
# LLVM unrolls a shorter loop of known length before its vectoriser sees it.
_MIN_VECTOR_LOOP = MAX_BAKED_SIZE + 1
# Sums along a row, and the lightest of stores, do well from here.
_MIN_PLAIN_LOOP, _LIGHT_STEPS = 17, 8
# Each sum of a tile ends by adding up its lanes, so it needs this many vectors to pay for that.
_SUMS_IN_A_TILE, _MIN_TILE_VECTORS = 6, 12
_MAX_STAGED_CELLS = 32768
_MAX_LANE_SCRATCH_CELLS = 2**19


def choose_variant(
    program: Program,
    sizes: Mapping[str, int],
    layouts: Sequence[Layout],
    row: Axis,
    target: Target,
    schedule: str | None,
) -> Variant:
    """`row` is the innermost batch axis."""
    known = program.known(sizes)
    shapes = [[known.get(size, size.high) for size in array.shape] for array in program.arrays]
    cells = dict(zip(program.arrays, map(math.prod, shapes), strict=True))
    steps, vector = Cost(program.body.statements)(known), _vector_lanes(program, target)
    if any(array.summed and cells[array] > _MAX_STAGED_CELLS for array in program.outputs):
        schedule = "within"
    elif schedule is None:
        across = row.length >= NARROWEST_VECTOR and _suits_lanes(program, known, steps, row, vector)
        schedule = "across" if across else "within"
    vectors = {"within": 0, "wide": 2}.get(schedule)
    vectors = _vectors(program, row, vector) if vectors is None else vectors
    lanes = NARROWEST_VECTOR if vectors and row.length == NARROWEST_VECTOR else vectors * vector
    accesses = []
    for array, shape, layout, step in zip(
        program.arrays, shapes, layouts, row.strides, strict=True
    ):
        access = _access(array, shape, layout, step, row.length, lanes)
        is_worth_copying = cells[array] <= min(_MAX_STAGED_CELLS, max(steps, 64))
        is_shared_input = array.role == "input" and access.step == "shared"
        staged = bool(lanes) and (array.summed or (is_worth_copying and not is_shared_input))
        accesses.append(access._replace(staged=staged))
    one_group = row.length == lanes and any(access.step == "shared" for access in accesses)
    return Variant(tuple(accesses), lanes, _SUMS_AT_ONCE[vectors], one_group, target)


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


def _vector_lanes(program: Program, target: Target) -> int:
    nodes = ir.walk(*program.body.statements)
    doubles = any(isinstance(node, Value) and node.type == ir.F64 for node in nodes)
    return max(target.vector_bytes // (8 if doubles else 4), NARROWEST_VECTOR)


def _vectors(program: Program, row: Axis, lanes: int) -> int:
    """How many vectors of items to run side by side."""
    length = row.length
    if _multiplies_shared(program, row):
        # Each shared number then serves twice, unless the second vector would mostly be idle.
        return 2 if length > 8 * lanes or not -(-length // lanes) % 2 else 1
    # A loop that waits on its own last pass leaves room to run a second vector beside the first.
    waits = length >= _MIN_ROW_FOR_TWO_VECTORS and any(
        len(accumulators(loop)) < len(loop.carried) <= _MAX_CARRIED_TWICE or _reads_back(loop)
        for loop in _innermost(list(ir.walk(*program.body.statements)))
    )
    return 2 if waits else 1


def _multiplies_shared(program: Program, row: Axis) -> bool:
    """Whether it makes sum after sum from an item and the rows of a matrix that all items share."""
    steps = zip(program.inputs, row.strides, strict=False)
    matrices = {array for array, step in steps if step == 0 and len(array.shape) > 1}
    return bool(matrices) and any(
        isinstance(node, ir.Load) and node.array in matrices
        for loop, jam in find_jams(program, lanes=True).items()
        for node in ir.walk(*loop.body.statements[: jam.length])
    )


def _innermost(nodes: Sequence[ir.Statement]) -> list[Loop]:
    loops = [node for node in nodes if isinstance(node, Loop)]
    return [
        loop
        for loop in loops
        if not any(isinstance(inner, Loop) for inner in ir.walk(*loop.body.statements))
    ]


def _suits_lanes(
    program: Program, known: dict[Value, int], steps: int, row: Axis, lanes: int
) -> bool:
    nodes = list(ir.walk(*program.body.statements))
    if not _computes_on_data(nodes) or _scratch_cells(nodes, known) > _MAX_LANE_SCRATCH_CELLS:
        return False
    if not any(array.shape for array in program.arrays):
        # With nothing to branch on, LLVM vectorises the loop over items by itself.
        return not all(isinstance(node, ir.Compute | ir.Load | ir.Store) for node in nodes)
    if row.length >= _MIN_ROW_FOR_PRODUCTS and _multiplies_shared(program, row):
        return True
    easy = {loop: _least_passes(loop, lanes) for loop in _innermost(nodes) if _vectorises(loop)}
    return 2 * _steps_in(easy, program.body.statements, known) < steps


def _computes_on_data(nodes: Sequence[ir.Statement]) -> bool:
    """False for a program that only moves elements, which transposing would slow down."""
    return any(
        isinstance(operand, ir.Load)
        for node in nodes
        if not isinstance(node, ir.Store | ir.Bound | ir.If)
        for operand in ir.operands(node)
    ) or not any(isinstance(node, ir.Load) and node.indices for node in nodes)


def _scratch_cells(nodes: Sequence[ir.Statement], known: Mapping[Value, int]) -> int:
    arrays = [node.array for node in nodes if isinstance(node, ir.Alloc)]
    return sum(math.prod(evaluate(size, known) or 1 for size in array.shape) for array in arrays)


def _steps_in(
    loops: Mapping[Loop, int], statements: list[ir.Statement], known: dict[Value, int]
) -> int:
    """The steps spent in those of `loops` that make at least their given number of passes."""
    total = 0
    for node in statements:
        if isinstance(node, ir.If):
            total += _steps_in(loops, node.then.statements + node.orelse.statements, known)
        elif isinstance(node, Loop):
            count = None if node.index.count is None else evaluate(node.index.count, known)
            count = 16 if count is None else max(count, 0)
            if node in loops:
                total += Cost([node])(known) if count >= loops[node] else 0
            else:
                halfway = {**known, node.index: count // 2}
                total += count * _steps_in(loops, node.body.statements, halfway)
    return total


def _least_passes(loop: Loop, lanes: int) -> int:
    """How long the loop has to be for vectors inside an item to beat an item in each lane."""
    if len(loop.carried) >= _SUMS_IN_A_TILE:
        return _MIN_TILE_VECTORS * lanes
    steps = loop.body.statements
    is_light = isinstance(loop.index.count, ir.Const) and Cost(steps)({}) <= _LIGHT_STEPS
    is_plain = row_reads(loop) or (is_light and not loop.carried)
    return _MIN_PLAIN_LOOP if is_plain else _MIN_VECTOR_LOOP


def _vectorises(loop: Loop) -> bool:
    """Whether LLVM can be expected to run several passes of the loop at once."""
    sums = accumulators(loop)
    if loop.alive is not None or _reads_back(loop):
        return False
    if any(k not in sums and value.type != ir.INT for k, value in enumerate(loop.carried)):
        return False
    return not any(
        isinstance(node, ir.Push | ir.Pop | ir.Check)
        or (isinstance(node, ir.Load | ir.Store) and loop.index in node.indices[:-1])
        for node in ir.walk(*loop.body.statements)
    )


def _reads_back(loop: Loop) -> bool:
    """Whether a pass seems to read what an earlier pass wrote along the same row."""
    accesses = [n for n in ir.walk(*loop.body.statements) if isinstance(n, ir.Load | ir.Store)]
    written = {node.array: node.indices[-1:] for node in accesses if isinstance(node, ir.Store)}
    return any(node.indices[-1:] != written.get(node.array, node.indices[-1:]) for node in accesses)
