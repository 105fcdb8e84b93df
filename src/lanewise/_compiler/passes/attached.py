"""Counts the derivatives of a program whose rules were written out for a given number of them."""

from __future__ import annotations

from dataclasses import replace

from lanewise._compiler.ir import Compute, Program
from lanewise._compiler.rewriter import Rewriter


def count_derivative(program: Program) -> Program:
    """After the last one, the terms that only carried derivatives are dead."""
    if program.orders is None:
        return program
    if not program.orders:
        raise NotImplementedError("its derivative rules were not written out for this order")
    program = replace(program, orders=program.orders - 1)
    return program if program.orders else _Stripper().rewrite(program)


class _Stripper(Rewriter):
    def compute(self, old: Compute) -> None:
        if old.op == "attach":
            self.define(old, self.value(old.args[0]))
        else:
            super().compute(old)
