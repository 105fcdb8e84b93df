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
from lanewise._compiler.recipe import MAX_BAKED_SIZE
from lanewise._devices.cpu.target import Target
from lanewise._devices.cpu.variant import Access, Variant
from lanewise._devices.job import Layout
from lanewise._dtypes import ITEMSIZE

_MIN_ROW = 4
_MIN_ROW_FOR_TWO_VECTORS = 32
_MAX_CARRIED_TWICE = 6
# LLVM unrolls a shorter loop of known length before its vectoriser sees it.
_MIN_VECTOR_LOOP = MAX_BAKED_SIZE + 1
_MAX_STAGED_CELLS = 32768
_MAX_LANE_SCRATCH_CELLS = 2**19


def choose_variant(
    program: Program,
    sizes: Mapping[str, int],
    layouts: Sequence[Layout],
    row: tuple[int, Sequence[int]],
    target: Target,
    schedule: str | None,
) -> Variant:
    """`row` is the innermost batch axis: its length, and each array's stride along it."""
    known = {value: sizes[name] for name, value in program.sizes.items()}
    shapes = [[known.get(size, size.high) for size in array.shape] for array in program.arrays]
    cells = dict(zip(program.arrays, map(math.prod, shapes), strict=True))
    steps = Cost(program.body.statements)(known)
    if any(array.summed and cells[array] > _MAX_STAGED_CELLS for array in program.outputs):
        schedule = "within"
    elif schedule is None:
        across = row[0] >= _MIN_ROW and _suits_lanes(program, known, steps)
        schedule = "across" if across else "within"
    lanes = 0 if schedule == "within" else _lane_count(program, row[0], target, schedule == "wide")
    accesses = []
    for array, shape, layout, step in zip(program.arrays, shapes, layouts, row[1], strict=True):
        access = _access(array, shape, layout, step, row[0], lanes)
        is_worth_copying = cells[array] <= min(_MAX_STAGED_CELLS, max(steps, 64))
        is_shared_input = array.role == "input" and access.step == "shared"
        staged = bool(lanes) and (array.summed or (is_worth_copying and not is_shared_input))
        accesses.append(access._replace(staged=staged))
    return Variant(tuple(accesses), lanes, target)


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


def _lane_count(program: Program, row: int, target: Target, wide: bool) -> int:
    nodes = list(ir.walk(*program.body.statements))
    doubles = any(isinstance(node, Value) and node.type == ir.F64 for node in nodes)
    lanes = max(target.vector_bytes // (8 if doubles else 4), 4)
    # A loop that waits on its own last pass leaves room to run a second vector beside the first.
    waits = row >= _MIN_ROW_FOR_TWO_VECTORS and any(
        len(accumulators(loop)) < len(loop.carried) <= _MAX_CARRIED_TWICE or _reads_back(loop)
        for loop in _innermost(nodes)
    )
    return 2 * lanes if wide or waits else lanes


def _innermost(nodes: Sequence[ir.Statement]) -> list[Loop]:
    loops = [node for node in nodes if isinstance(node, Loop)]
    return [
        loop
        for loop in loops
        if not any(isinstance(inner, Loop) for inner in ir.walk(*loop.body.statements))
    ]


def _suits_lanes(program: Program, known: dict[Value, int], steps: int) -> bool:
    nodes = list(ir.walk(*program.body.statements))
    if not _computes_on_data(nodes) or _scratch_cells(nodes, known) > _MAX_LANE_SCRATCH_CELLS:
        return False
    if not any(array.shape for array in program.arrays):
        # With nothing to branch on, LLVM vectorises the loop over items by itself.
        return not all(isinstance(node, ir.Compute | ir.Load | ir.Store) for node in nodes)
    easy = {loop for loop in _innermost(nodes) if _vectorises(loop)}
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


def _steps_in(loops: set[Loop], statements: list[ir.Statement], known: dict[Value, int]) -> int:
    """The steps spent in those of `loops` that are long enough to fill vectors."""
    total = 0
    for node in statements:
        if isinstance(node, ir.If):
            total += _steps_in(loops, node.then.statements + node.orelse.statements, known)
        elif isinstance(node, Loop):
            count = None if node.index.count is None else evaluate(node.index.count, known)
            count = 16 if count is None else max(count, 0)
            if node in loops:
                total += Cost([node])(known) if count >= _MIN_VECTOR_LOOP else 0
            else:
                halfway = {**known, node.index: count // 2}
                total += count * _steps_in(loops, node.body.statements, halfway)
    return total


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
