"""Works out, for the sizes of one call, which cells a program's loops touch.

That shows what no formula for all sizes could: that a packed triangle's indices are in range, and
that they leave no cell of the output unset.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from lanewise._compiler import ir
from lanewise._compiler.ir import Array, Block, Compute, Const, Loop, Program, Value
from lanewise._compiler.passes.induction import Induction
from lanewise._compiler.passes.inner_loops import narrow_loops
from lanewise._compiler.passes.outputs import is_complete, uses_of

_FUNCTIONS: dict[str, Any] = {
    "add": np.add, "sub": np.subtract, "mul": np.multiply, "neg": np.negative,
    "floordiv": np.floor_divide, "mod": np.mod, "min": np.minimum, "max": np.maximum,
    "and": np.bitwise_and, "or": np.bitwise_or, "not": np.invert, "select": np.where,
    "lt": np.less, "le": np.less_equal, "eq": np.equal, "ne": np.not_equal,
}  # fmt: skip
_MAX_COUNT = 2**30


class Footprint(NamedTuple):
    """Whether no index is negative or out of range, and the outputs whose cells are all set."""

    in_range: bool
    covered: frozenset[Array]


UNKNOWN = Footprint(False, frozenset())


class Tracer:
    """Follows a program's integers, for many passes of its loops at a time."""

    def __init__(self, program: Program) -> None:
        statements = program.body.statements
        self.has_bounds = any(isinstance(node, ir.Bound) for node in ir.walk(*statements))
        self.outputs = [
            array
            for array in program.outputs
            if not is_complete(array, program.body) and uses_of(array, *statements) == {"set"}
        ]
        self.body = narrow_loops(program).body if self.has_bounds or self.outputs else Block()

    def trace(self, known: Mapping[Value, int], most: int) -> Footprint:
        """It looks at no more than `most` passes of any loop."""
        trace = _Trace(self.outputs, known, most)
        with np.errstate(all="ignore"):
            trace.block(self.body, Passes(1, {}, known), True)
        covered = frozenset(array for array in self.outputs if trace.covers(array))
        return Footprint(self.has_bounds and trace.in_range, covered)


class Passes:
    """`count` passes of the enclosing loops, with an array for each of their `counters`."""

    def __init__(self, count: int, counters: dict[Value, Any], known: Mapping[Value, int]) -> None:
        self.count, self.counters, self.known = count, counters, known
        self.values = dict(counters)

    def pick(self, places: Any, more: dict[Value, Any]) -> Passes:
        counters = {index: values[places] for index, values in self.counters.items()}
        return Passes(len(places), counters | more, self.known)

    def get(self, value: Value, depth: int = 24) -> Any:
        """An array, or None if the value depends on the data."""
        if value not in self.values:
            found = None
            if isinstance(value, Const) and not ir.is_float(value.type):
                found = np.full(self.count, value.value)
            elif value in self.known:
                found = np.full(self.count, self.known[value])
            elif isinstance(value, Compute) and value.op in _FUNCTIONS and depth:
                args = [self.get(arg, depth - 1) for arg in value.args]
                found = None if any(a is None for a in args) else _FUNCTIONS[value.op](*args)
            self.values[value] = found
        return self.values[value]


class _Trace:
    def __init__(self, outputs: list[Array], known: Mapping[Value, int], most: int) -> None:
        self.known, self.most, self.in_range = known, most, True
        # For each array, the first and the last cells of stretches that are certain to be set.
        self.stretches: dict[Array, list[tuple[Any, Any]]] = {array: [] for array in outputs}

    def block(self, block: Block, passes: Passes, is_certain: bool) -> None:
        for node in block.statements if passes.count else ():
            if isinstance(node, ir.Bound):
                self.in_range = self.in_range and _within(node.index, node.size, passes) is not None
            elif isinstance(node, ir.Store) and is_certain and node.array in self.stretches:
                self.note(node, passes, passes)
            elif isinstance(node, ir.If):
                taken = passes.get(node.condition)
                for side, holds in (node.then, True), (node.orelse, False):
                    own = (
                        passes if taken is None else passes.pick(np.flatnonzero(taken == holds), {})
                    )
                    self.block(side, own, is_certain and taken is not None)
            elif isinstance(node, Loop):
                self.loop(node, passes, is_certain and node.alive is None)

    def loop(self, loop: Loop, passes: Passes, is_certain: bool) -> None:
        counts = None if loop.index.count is None else passes.get(loop.index.count)
        if counts is None or counts.max() > _MAX_COUNT:
            self.block(loop.body, passes, False)
            return
        counts = counts.clip(0)
        if counts.sum() <= self.most:
            outer = np.repeat(np.arange(passes.count), counts)
            index = np.arange(len(outer)) - (counts.cumsum() - counts)[outer]
            self.block(loop.body, passes.pick(outer, {loop.index: index}), is_certain)
            return
        # What moves in a line need only be seen at its two ends.
        induction, runs = Induction(loop, self.known), np.flatnonzero(counts)
        more = counts[runs] - 1
        ends = passes.pick(runs, {loop.index: 0 * more}), passes.pick(runs, {loop.index: more})
        for node in induction.nodes:
            if isinstance(node, ir.Bound):
                is_line = induction.step(node.index) is not None and induction.step(node.size) == 0
                self.in_range &= is_line and all(
                    _within(node.index, node.size, end) is not None for end in ends
                )
            elif isinstance(node, ir.Store) and is_certain and node in loop.body.statements:
                steps = [induction.step(ir.unchecked(index)) for index in node.indices]
                if node.array in self.stretches and steps == [0] * (len(steps) - 1) + [1]:
                    self.note(node, *ends)

    def note(self, store: ir.Store, *ends: Passes) -> None:
        cells: list[Any] = [0, 0]
        for index, size in zip(store.indices, store.array.shape, strict=True):
            for k, end in enumerate(ends):
                along = _within(ir.unchecked(index), size, end)
                if along is None:
                    return
                cells[k] = cells[k] * end.get(size) + along
        self.stretches[store.array].append((np.atleast_1d(cells[0]), np.atleast_1d(cells[1])))

    def covers(self, array: Array) -> bool:
        if not self.stretches[array]:
            return False
        firsts, lasts = map(np.concatenate, zip(*self.stretches[array], strict=True))
        cells = math.prod(self.known.get(size, size.high) for size in array.shape)
        order = firsts.argsort()
        reached = np.maximum.accumulate(lasts[order])
        return bool((np.r_[firsts[order], cells] <= np.r_[0, reached + 1]).all())


def _within(index: Value, size: Value, passes: Passes) -> Any:
    """The index, if it lies from 0 up to the size in all the passes."""
    found, limit = passes.get(index), passes.get(size)
    is_known = found is not None and limit is not None
    return found if is_known and ((found >= 0) & (found < limit)).all() else None
