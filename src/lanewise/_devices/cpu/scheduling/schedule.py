"""Chooses between an item in each lane ("across") and vectors inside one item ("within").

"wide" is "across" with two vectors of items at a time. "scalar" is "within" with no vectors in the
loops that can fail, which finds the first failure.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence

from lanewise._compiler import ir
from lanewise._compiler.cost import Cost, evaluate
from lanewise._compiler.ir import Loop, Program, Value
from lanewise._compiler.operations import OPERATIONS
from lanewise._compiler.passes.accumulators import accumulators
from lanewise._compiler.passes.induction import Induction
from lanewise._compiler.passes.jam import find_jams
from lanewise._compiler.passes.paired_draws import draws_bits
from lanewise._compiler.specializer import MAX_BAKED_SIZE
from lanewise._devices.axes import Axis
from lanewise._devices.cpu.codegen.body import SUMS_IN_A_TILE
from lanewise._devices.cpu.codegen.vector_loops import independent_passes
from lanewise._devices.cpu.target import NARROWEST_VECTOR, Target
from lanewise._dtypes import ITEMSIZE

# More vectors take longer to compile, which a short batch does not repay.
_MIN_ROW_FOR_TWO_VECTORS, _MIN_ROW_FOR_FOUR_VECTORS = 32, 8192
# Rows of so many vectors, which fill groups of four and are short enough to be a matrix's.
_FOUR_VECTOR_ROWS = 4, 7, 8, 11, 12
# By the registers, the time that a tile of so many vectors takes.
_COSTS_OF_TILES = {16: {2: 2.1, 3: 3.0, 1: 1.4}, 32: {4: 4.0, 3: 3.05, 5: 5.1, 2: 2.2, 1: 1.4}}
_FEW_CELLS, _MAX_STEPS_FOUR_TIMES = 16, 120
_MAX_STEPS_WITH_A_DRAW = 2 * _MAX_STEPS_FOUR_TIMES
_MAX_CARRIED_TWICE = 6
_MIN_MASKED_ROW = 8
# LLVM unrolls a shorter loop of known length before its vectoriser sees it.
_MIN_VECTOR_LOOP = MAX_BAKED_SIZE + 1
# Sums along a row, and the lightest of stores, do well from here.
_MIN_PLAIN_LOOP, _LIGHT_STEPS = 17, 8
# Each sum of a tile ends by adding up its lanes, so it needs this many vectors to pay for that.
_MIN_TILE_VECTORS = 12
# A maximum ends by merging its lanes in order, which takes longer than for a sum.
_MIN_SELECTION_VECTORS, _MINOR_SHARE = 10, 16
# Lanes would push larger items out of the cache.
_MAX_PREFERRED_CELLS = 4096
_MAX_LANE_SCRATCH_CELLS = 2**19
# In lanes, LLVM would take many minutes over more.
_MAX_LOOPS = 800
_DECOMPOSED_SIDES = range(12, 97)


def choose_vectors(
    program: Program,
    known: dict[Value, int],
    row: Axis,
    lanes: int,
    schedule: str | None,
    has_outer_products: bool,
    any_count: bool,
    target: Target,
) -> int:
    """How many vectors of `lanes` items run at a time: 0 for "within". `row` is the last axis.

    The count is a power of two, unless the arrays allow `any_count`.
    """
    if sum(isinstance(n, Loop) for n in ir.walk(*program.body.statements)) > _MAX_LOOPS:
        return 0
    if has_outer_products and schedule in (None, "across") and 2 * row.length >= lanes:
        return _vectors_for_products(row.length, lanes)
    if schedule is None and 2 * row.length >= lanes and _decomposes(program, known):
        return 1
    if schedule is None and row.length >= NARROWEST_VECTOR:
        schedule = "across" if _suits_lanes(program, known, row, lanes) else "within"
    if schedule == "across" and _multiplies_shared(program, row):
        return _vectors_for_tiles(row.length, lanes, any_count, target)
    if schedule == "across":
        return _vectors(program, row, lanes)
    return 2 if schedule == "wide" else 0


def _decomposes(program: Program, known: dict[Value, int]) -> bool:
    """Whether it factors a matrix whose rows are too short for vectors, and too many for two."""
    return program.orders is not None and any(
        [evaluate(size, known) in _DECOMPOSED_SIDES for size in node.array.shape] == [True, True]
        for node in ir.walk(*program.body.statements)
        if isinstance(node, ir.Alloc)
    )


def _vectors(program: Program, row: Axis, lanes: int) -> int:
    """How many vectors of items to run side by side."""
    length = row.length
    if length < _MIN_ROW_FOR_TWO_VECTORS:
        return 1
    nodes = list(ir.walk(*program.body.statements))
    loops, has_math = _innermost(nodes), _calls_math(nodes)
    # A polynomial, or a loop that waits on its own last pass, leaves room for more vectors.
    waiting = [
        loop
        for loop in loops
        if len(accumulators(loop)) < len(loop.carried) <= _MAX_CARRIED_TWICE
        or _reads_back(Induction(loop))
    ]
    own = [array for array, step in zip(program.arrays, row.strides, strict=True) if step]
    if sum(array.fixed_size() or math.inf for array in own) > _FEW_CELLS:
        return 2 if waiting and not _tapes_and_scatters(nodes, loops) else 1
    # The more lanes there are, the longer the slowest keeps the others waiting.
    gathers = any(isinstance(node, ir.Load) for node in ir.walk(*waiting))
    is_busy = has_math or gathers or any(loop.alive is None for loop in waiting)
    is_small = len(nodes) <= _MAX_STEPS_FOUR_TIMES and not any(
        isinstance(node, ir.Alloc | ir.Push) for node in nodes
    )
    if is_busy and is_small and length >= _MIN_ROW_FOR_FOUR_VECTORS:
        return 4
    # Random bits come from one long chain of products, which little else here would overlap.
    only_draws = not has_math and len(nodes) <= _MAX_STEPS_WITH_A_DRAW and draws_bits(nodes)
    if only_draws and length >= 64 * lanes and [loop.alive for loop in loops] == [None]:
        return 4
    return 2 if has_math or loops else 1


def _vectors_for_products(length: int, lanes: int) -> int:
    """Each shared number serves twice, unless the second vector would mostly be idle."""
    return 2 if length > 8 * lanes or not -(-length // lanes) % 2 else 1


def _vectors_for_tiles(length: int, lanes: int, any_count: bool, target: Target) -> int:
    """With one vector, each product needs a load of its own, so a little waste is better."""
    count = -(-length // lanes)
    if any_count:
        costs = _COSTS_OF_TILES[target.registers]
        return min(costs, key=lambda vectors: -(-count // vectors) * costs[vectors])
    if target.registers == 32 and count in _FOUR_VECTOR_ROWS:
        return 4
    return 1 if count in (1, 3) else 2


def _tapes_and_scatters(nodes: Sequence[ir.Statement], loops: Sequence[Loop]) -> bool:
    """Moving cells lane by lane leaves no wait to hide, and a second vector doubles the tape."""
    return any(isinstance(node, ir.Push) for node in nodes) and any(
        isinstance(index, ir.Pop)
        for node in ir.walk(*loops)
        if isinstance(node, ir.Store)
        for index in node.indices
    )


def _calls_math(nodes: Sequence[ir.Statement]) -> bool:
    """Such a function becomes a polynomial, with a branch for rare arguments."""
    rows = (OPERATIONS[node.op] for node in nodes if isinstance(node, ir.Compute))
    return any(row.is_math and row.is_slow for row in rows)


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


def _suits_lanes(program: Program, known: dict[Value, int], row: Axis, lanes: int) -> bool:
    nodes = list(ir.walk(*program.body.statements))
    if not computes_on_data(nodes) or _scratch_cells(nodes, known) > _MAX_LANE_SCRATCH_CELLS:
        return False
    if not any(array.shape for array in program.arrays):
        if _is_short_and_ragged(program, row, lanes):
            return True
        # With nothing to branch on, LLVM vectorises the loop over items by itself.
        return _calls_math(nodes) or not all(
            isinstance(node, ir.Compute | ir.Load | ir.Store) for node in nodes
        )
    if _prefers_lanes(program, known, row, lanes):
        return True
    easy = {loop: n for loop in _innermost(nodes) if (n := _least_passes(loop, lanes))}
    statements, total = program.body.statements, Cost(program.body.statements)(known)
    # A short search costs far more than its steps. One under a branch may be for a rare case.
    least = _MIN_SELECTION_VECTORS * lanes
    searches = [node for node in statements if isinstance(node, Loop) and easy.get(node) == least]
    short = Cost(searches)(known) - _steps_in(easy, searches, known)
    return 2 * _steps_in(easy, statements, known) < total or _MINOR_SHARE * short > total


def _is_short_and_ragged(program: Program, row: Axis, lanes: int) -> bool:
    """LLVM would leave much of such a row to a scalar loop. Masks are cheap only in AVX-512."""
    steps = zip(program.arrays, row.strides, strict=True)
    return (
        _MIN_MASKED_ROW <= row.length < _MIN_ROW_FOR_TWO_VECTORS
        and row.length % 8 > 1
        and all(
            step == ITEMSIZE[array.dtype] >= 64 // lanes or (not step and array.role == "input")
            for array, step in steps
        )
    )


def _prefers_lanes(program: Program, known: dict[Value, int], row: Axis, lanes: int) -> bool:
    """Even to long plain loops: where items lie side by side, or many meet one matrix."""
    steps = zip(program.inputs, row.strides, strict=False)
    moving = {array: step for array, step in steps if step and array.shape}
    cells = [math.prod(known.get(size, size.high) for size in array.shape) for array in moving]
    if not moving or row.length < lanes or max(cells) > _MAX_PREFERRED_CELLS:
        return False
    if all(step == ITEMSIZE[array.dtype] for array, step in moving.items()):
        return True
    idle = -row.length % lanes
    return 2 * idle < row.length and _multiplies_shared(program, row)


def computes_on_data(nodes: Sequence[ir.Statement]) -> bool:
    """False for a program that only moves elements, which transposing would slow down."""
    return any(
        isinstance(operand, ir.Load)
        for node in nodes
        if not isinstance(node, ir.Store | ir.Bound | ir.If)
        for operand in ir.operands(node)
    ) or not any(isinstance(node, ir.Load) and node.indices for node in nodes)


def _scratch_cells(nodes: Sequence[ir.Statement], known: Mapping[Value, int]) -> int:
    arrays = ir.allocated(nodes)
    return sum(math.prod(evaluate(size, known) or 1 for size in array.shape) for array in arrays)


def _steps_in(
    loops: Mapping[Loop, int], statements: Sequence[ir.Statement], known: dict[Value, int]
) -> int:
    """The steps spent in those of `loops` that make at least their given number of passes."""
    total = 0
    for node in statements:
        if isinstance(node, ir.If):
            total += _steps_in(loops, node.then.statements + node.orelse.statements, known)
        elif isinstance(node, Loop):
            count = evaluate(node.index.count, known)
            count = 16 if count is None else max(count, 0)
            if node in loops:
                total += Cost([node])(known) if count >= loops[node] else 0
            else:
                halfway = {**known, node.index: count // 2}
                total += count * _steps_in(loops, node.body.statements, halfway)
    return total


def _least_passes(loop: Loop, lanes: int) -> int | None:
    """How long the loop has to be for vectors inside an item to beat an item in each lane."""
    induction = Induction(loop)
    reductions = independent_passes(loop, induction)
    accesses = (node for nodes in induction.accesses.values() for node in nodes)
    if any(induction.rate(index) for node in accesses for index in node.indices[:-1]):
        return None
    if reductions is None:
        return _MIN_VECTOR_LOOP if _llvm_vectorises(loop, induction) else None
    if reductions.selections:
        return _MIN_SELECTION_VECTORS * lanes
    if len(loop.carried) >= SUMS_IN_A_TILE:
        return _MIN_TILE_VECTORS * lanes
    is_light = isinstance(loop.index.count, ir.Const) and Cost(induction.nodes)({}) <= _LIGHT_STEPS
    only_sums = loop.carried and all(isinstance(n, ir.Compute | ir.Load) for n in induction.nodes)
    return _MIN_PLAIN_LOOP if only_sums or is_light else _MIN_VECTOR_LOOP


def _llvm_vectorises(loop: Loop, induction: Induction) -> bool:
    """It also takes counters, and stores that it tests for overlap as it runs."""
    sums = accumulators(loop, integers=True)
    counters = {
        k
        for k, end in enumerate(loop.body.yields)
        if end.type == ir.INT and isinstance(end, ir.Compute) and end.op in ("add", "sub")
    }
    return (
        loop.alive is None
        and not _reads_back(induction)
        and len(sums.keys() | counters) == len(loop.carried)
        and not any(isinstance(node, ir.Push | ir.Pop | ir.Check) for node in induction.nodes)
    )


def _reads_back(induction: Induction) -> bool:
    """Whether a pass seems to read what an earlier pass wrote along the same row."""
    return any(
        len({access.indices[-1:] for access in induction.accesses[array]}) > 1
        for array in induction.changed
        if not array.summed
    )
