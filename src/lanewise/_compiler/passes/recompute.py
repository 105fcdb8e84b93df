"""Finds the steps that make a loop's value again, elsewhere, from its counters."""

from __future__ import annotations

from collections.abc import Collection, Iterable

from lanewise._compiler import ir
from lanewise._compiler.ir import Compute, Loop, Statement, Value
from lanewise._compiler.operations import is_always_defined
from lanewise._compiler.passes.induction import Induction


def steps_to(
    values: Iterable[Value], induction: Induction, counters: Collection[Value] = ()
) -> list[Statement] | None:
    """The loop's statements, in order, that make `values` from `counters` and what lies outside it.

    They may run once the loop has run them, since its checks may be what makes them safe.
    """
    needed, pending = set[Value](), list(values)
    while pending:
        value = pending.pop()
        if value in needed or value not in induction.inner or value in counters:
            continue
        if not isinstance(value, Compute | ir.Bound | ir.Load):
            return None
        if isinstance(value, ir.Load) and value.array in induction.changed:
            return None
        needed.add(value)
        pending += ir.operands(value)
    return [node for node in induction.nodes if node in needed]


def plain_steps_to(
    values: Iterable[Value], induction: Induction, counters: Collection[Value] = ()
) -> list[Statement] | None:
    """As `steps_to`, but these may run anywhere."""
    steps = steps_to(values, induction, counters)
    is_plain = all(isinstance(step, Compute) and is_always_defined(step) for step in steps or ())
    return steps if is_plain else None


def count_of(loop: Loop) -> Value:
    assert loop.index.count is not None
    return loop.index.count


def is_counted(node: Statement) -> bool:
    """Whether it is a loop that makes exactly as many passes as its count says."""
    return isinstance(node, Loop) and node.index.count is not None and node.alive is None
