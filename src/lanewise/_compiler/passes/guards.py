"""Takes out the tests by which a gradient skips work where an adjoint is zero.

The work that they skip is zero, but its derivative need not be.
"""

from lanewise._compiler import ir
from lanewise._compiler.ir import Compute, Program
from lanewise._compiler.rewriter import Rewriter


def remove_guards(program: Program) -> Program:
    has_guards = any(map(_is_guard, ir.walk(*program.body.statements)))
    return _Remover().rewrite(program) if has_guards else program


def _is_guard(node: ir.Statement) -> bool:
    return isinstance(node, Compute) and node.op == "is_needed"


class _Remover(Rewriter):
    def compute(self, old: Compute) -> None:
        if _is_guard(old):
            self.define(old, ir.TRUE)
        else:
            super().compute(old)
