"""Drops the checks that cannot fail at one call's sizes, so that the call need not wait."""

from __future__ import annotations

from collections.abc import Mapping

from lanewise._compiler import ir
from lanewise._compiler.ir import Program
from lanewise._compiler.rewriter import Rewriter
from lanewise._devices.cuda.limits import Limits


def has_checks(*statements: ir.Statement) -> bool:
    return any(isinstance(node, ir.Check | ir.Bound) for node in ir.walk(*statements))


def drop_idle_checks(program: Program, sizes: Mapping[str, int]) -> Program:
    if not has_checks(*program.body.statements):
        return program
    return _Dropper(Limits(program.known(sizes))).rewrite(program)


class _Dropper(Rewriter):
    def __init__(self, limits: Limits) -> None:
        super().__init__()
        self.limits = limits

    def check(self, old: ir.Check) -> None:
        if not self.limits.truth(old.condition):
            super().check(old)

    def bound(self, old: ir.Bound) -> None:
        reach, size = self.limits.of(old.index), self.limits.of(old.size).low
        if not -size <= reach.low <= reach.high < size:
            super().bound(old)
            return
        op, index = self.builder.op, self.value(old.index)
        if reach.low < 0:
            from_end = op("add", index, self.value(old.size))
            is_negative = ir.TRUE if reach.high < 0 else op("lt", index, 0)
            index = self.builder.select(is_negative, from_end, index)
        self.define(old, index)

    def branch(self, old: ir.If) -> None:
        holds = self.limits.truth(old.condition)
        if holds is None or not has_checks(old):
            super().branch(old)
        else:
            self.bind(old.results, self.block(old.then if holds else old.orelse))
