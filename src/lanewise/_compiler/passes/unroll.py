"""Bakes sizes into a program, and unrolls the short loops that result."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

from lanewise._compiler import ir
from lanewise._compiler.cost import Cost, evaluate
from lanewise._compiler.ir import INT, Compute, Const, Program, Value
from lanewise._compiler.passes.induction import Induction
from lanewise._compiler.passes.inner_loops import guard_of
from lanewise._compiler.rewriter import Rewriter

_MAX_COUNT = 16
_MAX_TRIANGLE = 32
# Part of a longer row is better copied as one stretch than cell by cell.
_MAX_GUARDED_COPY = 8
_MAX_NEST_STEPS = 4500
_MAX_PLAIN_STEPS = 800
_MAX_TOTAL_STEPS = 6000

SizeRanges = Mapping[str, tuple[int, int]]


def specialize(program: Program, sizes: SizeRanges) -> Program:
    """The program for sizes that lie in these ranges. A range of one value bakes it in."""
    unroller, remaining = _Unroller(), {}
    for name, old in program.sizes.items():
        low, high = sizes[name]
        if low == high:
            unroller.values[old] = ir.integer(low)
        else:
            unroller.values[old] = remaining[name] = Value(INT, name, low, high)
    for array in program.arrays:
        unroller.arrays[array] = replace(array, shape=tuple(unroller.each(array.shape)))
    return replace(unroller.rewrite(program), sizes=remaining)


def unroll_triangles(program: Program) -> Program:
    """Unroll a short loop around rows of changing length, so that each has a fixed one."""
    return _TriangleUnroller().rewrite(program)


class _Unroller(Rewriter):
    def __init__(self) -> None:
        super().__init__()
        self.budget = _MAX_TOTAL_STEPS
        self.paid = False

    def loop(self, old: ir.Loop) -> None:
        count = None if old.index.count is None else self.value(old.index.count)
        if not isinstance(count, Const) or old.alive is not None or not self.affords(old, count):
            super().loop(old)
            return
        state, passes = self.each(old.inits), range(count.value)
        paid = self.paid
        self.paid |= count.value > 1
        for index in reversed(passes) if old.reverse else passes:
            self.bind([old.index, *old.carried], [ir.integer(index), *state])
            state = self.block(old.body)
        self.paid = paid
        self.bind(old.results, state)

    def affords(self, loop: ir.Loop, count: Const) -> bool:
        if count.value > _MAX_COUNT:
            return False
        if count.value <= 1 or self.paid:
            return True
        if count.value > _MAX_GUARDED_COPY and guard_of(loop) and _only_copies(loop):
            return False
        known = {
            old: new.value
            for old, new in self.values.items()
            if isinstance(new, Const) and new.type == INT
        }
        steps = Cost([loop])(known, unknown=_MAX_NEST_STEPS)
        # Long straight code spills and crowds the cache. It pays if it keeps scratch in registers.
        if steps > min(
            self.budget, _MAX_NEST_STEPS if _indexes_scratch(loop) else _MAX_PLAIN_STEPS
        ):
            return False
        self.budget -= steps
        return True


def _only_copies(loop: ir.Loop) -> bool:
    return not any(isinstance(n, Compute) and ir.is_float(n.type) for n in ir.walk(loop))


def _indexes_scratch(loop: ir.Loop) -> bool:
    induction = Induction(loop)
    return any(
        array.role == "scratch" and any(induction.rate(index) != 0 for index in access.indices)
        for array, accesses in induction.accesses.items()
        for access in accesses
    )


class _TriangleUnroller(_Unroller):
    def affords(self, loop: ir.Loop, count: Const) -> bool:
        nodes = list(ir.walk(*loop.body.statements))
        rows = [node.index.count for node in nodes if isinstance(node, ir.Loop)]
        if len(rows) != 1 or rows[0] is None or isinstance(rows[0], Const):
            return False
        is_short = count.value <= _MAX_TRIANGLE and count.value * len(nodes) <= _MAX_PLAIN_STEPS
        return is_short and _only_copies(loop) and evaluate(rows[0], {loop.index: 0}) is not None
