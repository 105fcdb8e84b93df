"""Clears branches and checks out of loops, so that a vectoriser can take them."""

from __future__ import annotations

from lanewise._compiler import ir, ranges
from lanewise._compiler.ir import Compute, Loop, Program, Value
from lanewise._compiler.operations import is_always_defined
from lanewise._compiler.passes.induction import Induction
from lanewise._compiler.rewriter import Rewriter

_MAX_SLOPE = 2**16
_MAX_COUNT = 2**44


def narrow_loops(program: Program) -> Program:
    """`for j in range(n): if j >= i: ...` becomes `for j in range(i, n): ...`."""
    return _Narrower().rewrite(program)


def hoist_bounds(program: Program) -> Program:
    """Where an index moves in a line, test its two ends once and run a loop without the check."""
    return _Hoister(set()).rewrite(program)


def trust_indices(program: Program) -> Program:
    """Drop every index check, where the indices are known to be right and never negative."""
    checks = (node for node in ir.walk(*program.body.statements) if isinstance(node, ir.Bound))
    return _Trusting(set(checks)).rewrite(program)


def _is_plain(statement: ir.Statement) -> bool:
    return isinstance(statement, Compute) and is_always_defined(statement)


class _Narrower(Rewriter):
    def loop(self, old: Loop) -> None:
        limit = guard_of(old)
        if limit is None or old.index.count is None:
            super().loop(old)
            return
        op, guard = self.builder.op, old.body.statements[-1]
        assert isinstance(guard, ir.If)
        rising, offset = limit.pop(old.index) > 0, ir.integer(limit.pop(None, 0))
        rest: Value = offset
        for term, factor in limit.items():
            assert term is not None
            rest = op("add", rest, op("mul", self.value(term), factor))
        # A count near the lowest integer would wrap when the first pass is taken from it.
        count = op("max", self.value(old.index.count), 0)
        first = op("max", op("neg", rest), 0) if rising else ir.integer(0)
        end = count if rising else op("min", count, op("add", rest, 1))

        def body(index: Value, _: list[Value]) -> None:
            self.define(old.index, op("add", index, first))
            self.block(ir.Block(old.body.statements[:-1] + guard.then.statements))

        self.loop_like(old, [], body, op("sub", end, first))


def guard_of(loop: Loop) -> ranges.Form | None:
    """A form, with the index as ±1, that is at least 0 exactly where the body does anything."""
    if loop.carried or not loop.body.statements or loop.index.high > 2**50:
        return None
    *setup, guard = loop.body.statements
    if not isinstance(guard, ir.If) or guard.orelse.statements or not all(map(_is_plain, setup)):
        return None
    condition = guard.condition
    if not isinstance(condition, Compute) or condition.op not in ("lt", "le"):
        return None
    for limit in ranges.facts_of(condition, True):
        terms = [term for term in limit if term is not None]
        reach = sum(abs(limit[t]) * max(-t.low, t.high) for t in terms) + abs(limit.get(None, 0))
        if abs(limit.get(loop.index, 0)) == 1 and reach < 2**60 and not set(terms) & set(setup):
            return limit
    return None


class _Trusting(Rewriter):
    def __init__(self, proven: set[ir.Bound]) -> None:
        super().__init__()
        self.proven = proven

    def bound(self, old: ir.Bound) -> None:
        if old in self.proven:
            self.define(old, self.value(old.index))
        else:
            super().bound(old)


class _Hoister(_Trusting):
    def loop(self, old: Loop) -> None:
        bounds, steps = _linear_bounds(old)
        if not bounds or old.index.count is None:
            super().loop(old)
            return
        op, count = self.builder.op, self.value(old.index.count)
        safe = op("le", count, _MAX_COUNT)
        for end in (ir.integer(0), op("sub", count, 1)):
            self.define(old.index, end)
            for step in steps:
                self.compute(step)
            for bound in bounds:
                index, size = self.each((bound.index, bound.size))
                safe = op("and", safe, op("and", op("le", 0, index), op("lt", index, size)))

        def version(proven: list[ir.Bound]) -> list[Value]:
            self.proven = set(proven)
            Rewriter.loop(self, old)
            return self.each(old.results)

        ends = self.builder.branch(safe, lambda: version(bounds), lambda: version([]))
        self.bind(old.results, ends)


def _linear_bounds(loop: Loop) -> tuple[list[ir.Bound], list[Compute]]:
    """An innermost loop's checks of such indices, and the steps that may run before the loop."""
    induction, steps = Induction(loop), []
    if any(isinstance(node, Loop) for node in induction.nodes):
        return [], []
    stuck = induction.inner - {loop.index}
    for node in induction.nodes:
        if isinstance(node, Compute) and _is_plain(node) and not ir.is_float(node.type):
            rate = induction.step(node)
            if rate is not None and abs(rate) <= _MAX_SLOPE and stuck.isdisjoint(node.args):
                stuck.remove(node)
                steps.append(node)
    checks = (n for n in induction.nodes if isinstance(n, ir.Bound) and induction.step(n.size) == 0)
    return [check for check in checks if stuck.isdisjoint(ir.operands(check))], steps
