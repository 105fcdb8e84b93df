"""Loop nests whose rows differ in length, which get a thread only for the cells that exist.

The ends of every row are worked out on the host. They also show that an index such as
`i * (i + 1) // 2 + j` is in range, and that no two rows meet in a cell.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from lanewise._compiler import ir
from lanewise._compiler.cost import evaluate
from lanewise._compiler.folding import is_constant
from lanewise._compiler.ir import Array, Block, Compute, Const, Loop, Program, Value
from lanewise._compiler.operations import is_always_defined
from lanewise._compiler.passes.induction import Induction
from lanewise._compiler.passes.inner_loops import narrow_loops
from lanewise._compiler.passes.outputs import uses_of
from lanewise._compiler.passes.stages import Stage
from lanewise._compiler.rewriter import Rewriter

MAX_SMALL_CELLS = 36
_MAX_ROWS = 2**20
_MAX_ROW_SETUP = 64
# Between two ends within these limits, an index cannot wrap.
_MAX_LENGTH, _MAX_END = 2**30, 2**62
_ON_ARRAYS: dict[str, Callable[..., Any]] = {
    "add": np.add, "sub": np.subtract, "mul": np.multiply, "neg": np.negative, "abs": np.abs,
    "min": np.minimum, "max": np.maximum, "floordiv": np.floor_divide, "mod": np.mod,
    "shr": np.right_shift,
}  # fmt: skip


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
    if len(_nest(last)) < 2:
        return None
    alone = narrow_loops(replace(program, body=Block([last])))
    rows = _rows_of(alone, sizes)
    if rows is None:
        return None
    alone = _Prover(rows).rewrite(alone)
    # Threads take the cells in another order, so they would not agree on the first failure.
    nodes = ir.walk(*alone.body.statements)
    if any(isinstance(node, ir.Check | ir.Bound | ir.Push | ir.Pop) for node in nodes):
        return None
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
        isinstance(node, Compute | ir.Bound)
        or (isinstance(node, ir.Load) and node.array.role == "input")
        for node in setup
    )
    return (statement, *(inner[:1] if setup else inner)) if is_light else (statement,)


def _rows_of(program: Program, sizes: Mapping[str, int]) -> _Rows | None:
    known = program.known(sizes)
    nest = _nest(program.body.statements[-1]) if program.body.statements else ()
    for depth, loop in enumerate(nest[:-1]):
        row_length = nest[depth + 1].index.count
        assert loop.index.count is not None and row_length is not None
        count = evaluate(loop.index.count, known)
        if count is None:
            return None
        if evaluate(row_length, known) is not None:
            continue
        if count > _MAX_ROWS:
            return None
        lengths = _evaluate(row_length, {**known, loop.index: np.arange(count)})
        if np.ndim(lengths) != 1:
            return None
        lengths = np.maximum(lengths, 0)
        longest = int(lengths.max(initial=0))
        is_fit = longest < _MAX_LENGTH and count * longest > MAX_SMALL_CELLS
        return _Rows(nest[: depth + 2], lengths, known) if is_fit else None
    return None


def _evaluate(value: Value, found: dict[Value, Any]) -> Any:
    """As `cost.evaluate`, for many rows at once. It wraps as the kernel does."""
    if isinstance(value, Const) and value.type == ir.INT:
        return np.int64(value.value)
    if value not in found and isinstance(value, Compute):
        is_known = value.op in _ON_ARRAYS and is_always_defined(value)
        args = [_evaluate(arg, found) for arg in value.args] if is_known else [None]
        found[value] = None if any(a is None for a in args) else _ON_ARRAYS[value.op](*args)
    return found.get(value)


class _Rows:
    def __init__(self, nest: tuple[Loop, ...], lengths: np.ndarray, known: Mapping[Value, int]):
        self.nest, self.lengths = nest, lengths
        self._inductions = [Induction(loop) for loop in nest]
        down, along, filled = nest[-2].index, nest[-1].index, np.flatnonzero(lengths)
        self._every_row: dict[Value, Any] = {**known, down: np.arange(len(lengths))}
        ends = np.stack([np.zeros_like(filled), lengths[filled] - 1])
        self._row_ends: dict[Value, Any] = {**known, down: filled, along: ends}

    def _reach(self, index: Value) -> np.ndarray | None:
        """The least and the greatest that it is in each row that has cells."""
        ends = _evaluate(index, self._row_ends)
        if ends is None or self._inductions[-1].step(index) is None:
            return None
        ends = np.sort(np.broadcast_to(ends, self._row_ends[self.nest[-1].index].shape), 0)
        return ends if ends.min() > -_MAX_END and ends.max() < _MAX_END else None

    def is_always_less(self, a: Value, b: Value) -> bool:
        """In every cell. If both come from outside the last loop, in rows with no cells too."""
        if self._inductions[-1].inner.isdisjoint((a, b)):
            low, high = (_evaluate(side, self._every_row) for side in (a, b))
            return low is not None and high is not None and bool(np.all(low < high))
        low, high = map(self._reach, (a, b))
        return low is not None and high is not None and bool(np.all(low[1] < high[0]))

    def _keeps_rows_apart(self, index: Value) -> bool:
        reach = self._reach(index)
        if reach is None:
            return False
        lows, highs = reach[:, np.argsort(reach[0])]
        return bool((highs[:-1] < lows[1:]).all())

    def _apart(self, array: Array) -> Sequence[bool]:
        """For each loop, whether its passes provably touch different cells."""
        pairs = zip(self.nest, self._inductions, strict=True)
        *above, down, _ = (loop.index in each.owning(array) for loop, each in pairs)
        moving = self._inductions[-1].owning(array)
        return [*above, down or any(map(self._keeps_rows_apart, moving)), bool(moving)]

    def shared_outputs(self) -> list[Array] | None:
        """None if passes might meet in a way that atomic additions cannot mend."""
        along, shared = self._inductions[-1], []
        own = {node.array for node in along.nodes if isinstance(node, ir.Alloc)}
        for array in (each for each in along.accesses if each in along.changed - own):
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


class _Prover(Rewriter):
    """Drops the index checks, and the tests for an index that counts from the end, that it can."""

    def __init__(self, rows: _Rows) -> None:
        super().__init__()
        self.rows = rows

    def is_non_negative(self, index: Value) -> bool:
        return self.rows.is_always_less(ir.integer(-1), index)

    def bound(self, old: ir.Bound) -> None:
        if self.is_non_negative(old.index) and self.rows.is_always_less(old.index, old.size):
            self.define(old, self.value(old.index))
        else:
            super().bound(old)

    def compute(self, old: Compute) -> None:
        if old.op == "lt" and is_constant(old.args[1], 0) and self.is_non_negative(old.args[0]):
            self.define(old, ir.FALSE)
        else:
            super().compute(old)
