"""Loop nests whose rows differ in length, which get a thread only for the cells that exist.

The ends of every row are worked out on the host. They also show whether two rows meet in a cell,
which for an index such as `i * (i + 1) // 2 + j` no formula would.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from lanewise._compiler import ir
from lanewise._compiler.cost import evaluate
from lanewise._compiler.ir import Array, Block, Compute, Loop, Program, Value
from lanewise._compiler.passes.footprints import Passes
from lanewise._compiler.passes.induction import Induction
from lanewise._compiler.passes.inner_loops import narrow_loops
from lanewise._compiler.passes.outputs import uses_of
from lanewise._compiler.passes.stages import Stage
from lanewise._devices.cuda.hoisting import can_hoist

MAX_SMALL_CELLS = 36
_MAX_ROWS = 2**20
_MAX_ROW_SETUP = 64
# Between two ends within these limits, an index cannot wrap.
_MAX_LENGTH, _MAX_END = 2**30, 2**62


@dataclass(frozen=True)
class Triangle(Stage):
    """Its last grid loop has `lengths[i]` passes in pass i of the one before.

    Passes may add to the same cells of the `shared` outputs.
    """

    lengths: np.ndarray
    shared: list[Array]

    def contested(self, loops: tuple[Loop, ...]) -> list[Array]:
        return self.shared


def as_triangle(stage: Stage, sizes: Mapping[str, int]) -> Stage:
    """The stage itself, unless its grid is a triangle."""
    return (_triangle(stage.program, sizes) if stage.grid else None) or stage


def with_triangles_as_grids(program: Program, sizes: Mapping[str, int]) -> Program:
    """A triangle of plain loops is as good as a grid, if its passes provably never meet."""
    statements = [
        replace(node, parallel=True)
        if isinstance(node, Loop)
        and not node.parallel
        and _triangle(replace(program, body=Block([node])), sizes)
        else node
        for node in program.body.statements
    ]
    return replace(program, body=Block(statements))


def _triangle(program: Program, sizes: Mapping[str, int]) -> Triangle | None:
    """Of the nest that ends the program."""
    *before, last = program.body.statements
    # Threads take the cells in another order, so they would not agree on the first failure.
    if len(_nest(last)) < 2 or any(
        isinstance(node, ir.Check | ir.Bound | ir.Push | ir.Pop) for node in ir.walk(last)
    ):
        return None
    alone = narrow_loops(replace(program, body=Block([last])))
    rows = _rows_of(alone, sizes)
    shared = rows.shared_outputs() if rows else None
    if rows is None or shared is None:
        return None
    for loop in rows.nest:
        loop.parallel = True
    body = Block([*before, *alone.body.statements])
    return Triangle(replace(program, body=body), rows.nest, rows.lengths, shared)


def _nest(statement: ir.Statement) -> tuple[Loop, ...]:
    """Loops with no state. Each is all that is in the one before, but a row may have a setup."""
    if not isinstance(statement, Loop) or statement.carried or not statement.body.statements:
        return ()
    *setup, last = statement.body.statements
    if statement.index.count is None:
        return ()
    inner = _nest(last)
    is_light = len(setup) <= _MAX_ROW_SETUP and all(
        isinstance(node, Compute) or (isinstance(node, ir.Load) and node.array.role == "input")
        for node in setup
    )
    return (statement, *(inner[:1] if setup else inner)) if is_light else (statement,)


def _rows_of(program: Program, sizes: Mapping[str, int]) -> _Rows | None:
    known = program.known(sizes)
    nest = _nest(program.body.statements[-1]) if program.body.statements else ()
    for depth, loop in enumerate(nest[:-1]):
        row_length = nest[depth + 1].index.count
        assert row_length is not None
        count = evaluate(loop.index.count, known)
        if count is None:
            return None
        if evaluate(row_length, known) is not None:
            continue
        if not (0 < count <= _MAX_ROWS and can_hoist(row_length, loop, Induction(loop))):
            return None
        lengths = _evaluate(row_length, {loop.index: np.arange(count)}, known)
        if lengths is None:
            return None
        lengths = np.maximum(lengths, 0)
        is_fit = MAX_SMALL_CELLS // count < lengths.max() < _MAX_LENGTH
        return _Rows(nest[: depth + 2], lengths, known) if is_fit else None
    return None


def _evaluate(
    value: Value, counters: dict[Value, np.ndarray], known: Mapping[Value, int]
) -> np.ndarray | None:
    count = max(map(len, counters.values()))
    with np.errstate(all="ignore"):
        found: np.ndarray | None = Passes(count, counters, known).get(value)
    return found


class _Rows:
    def __init__(self, nest: tuple[Loop, ...], lengths: np.ndarray, known: Mapping[Value, int]):
        self.nest, self.lengths, self._known = nest, lengths, known
        self._inductions = [Induction(loop) for loop in nest]

    def _keeps_rows_apart(self, index: Value) -> bool:
        """For an index that moves in a line along each row."""
        *_, down, along = (loop.index for loop in self.nest)
        rows = np.flatnonzero(self.lengths)
        first, last = (
            _evaluate(index, {down: rows, along: end}, self._known)
            for end in (0 * rows, self.lengths[rows] - 1)
        )
        if first is None or last is None:
            return False
        ends = np.sort([first, last], 0)
        lows, highs = ends[:, np.argsort(ends[0])]
        return bool(lows[0] > -_MAX_END and highs[-1] < _MAX_END and (highs[:-1] < lows[1:]).all())

    def _apart(self, array: Array) -> Sequence[bool]:
        """For each loop, whether its passes provably touch different cells."""
        pairs = zip(self.nest, self._inductions, strict=True)
        *above, down, _ = (loop.index in each.owning(array) for loop, each in pairs)
        moving = self._inductions[-1].owning(array)
        return [*above, down or any(map(self._keeps_rows_apart, moving)), bool(moving)]

    def shared_outputs(self) -> list[Array] | None:
        """None if passes might meet in a way that atomic additions cannot mend."""
        along, shared = self._inductions[-1], []
        for array in (each for each in along.accesses if each in along.changed - along.own):
            uses = uses_of(array, self.nest[0])
            pairs = zip(self.nest, self._apart(array), strict=True)
            meeting = [loop for loop, is_apart in pairs if not is_apart]
            if array.role != "output" or not all(loop.parallel for loop in meeting):
                return None
            if meeting and uses == {"add"}:
                shared.append(array)
            elif meeting and uses != {"set"}:
                return None
        return shared
