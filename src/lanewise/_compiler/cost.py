"""Rough counts of the work in a program, to decide on unrolling, slices and threads."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from lanewise._compiler import ir
from lanewise._compiler.ir import Compute, Const, Value
from lanewise._compiler.operations import OPERATIONS


class Cost:
    """The statements that some code runs, as a function of its sizes."""

    def __init__(self, statements: Iterable[ir.Statement]) -> None:
        self.steps = 0
        self.loops: list[tuple[ir.Index, Cost]] = []
        pending = list(statements)
        while pending:
            node = pending.pop()
            self.steps += OPERATIONS[node.op].steps if isinstance(node, Compute) else 1
            if isinstance(node, ir.Loop):
                self.loops.append((node.index, Cost(node.body.statements)))
            elif isinstance(node, ir.If):
                pending += node.then.statements + node.orelse.statements

    def __call__(self, known: Mapping[Value, int], unknown: int = 16) -> int:
        """A loop whose count cannot be worked out is taken to run `unknown` times."""
        total = self.steps
        for index, body in self.loops:
            count = evaluate(index.count, known)
            count = min(unknown, index.high + 1) if count is None else max(count, 0)
            total += count * (1 + body({**known, index: (count - 1) // 2}, unknown))
        return total


def evaluate(value: Value | None, known: Mapping[Value, int], depth: int = 12) -> int | None:
    """An integer's value, if it follows from `known`. The absent count of a `while` has none."""
    if value is None:
        return None
    if isinstance(value, Const):
        return int(value.value) if not ir.is_float(value.type) else None
    if value in known or not isinstance(value, Compute) or not depth:
        return known.get(value)
    args = [evaluate(arg, known, depth - 1) for arg in value.args]
    exact = OPERATIONS[value.op].exact
    if None in args or exact is None:
        return None
    return int(exact(*(map(bool, args) if value.args[-1].type == ir.BOOL else args)))
