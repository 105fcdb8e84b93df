"""Runs a program again inside its derivative, where its outputs are no longer outputs."""

from lanewise._compiler import ir
from lanewise._compiler.ir import Program
from lanewise._compiler.passes.outputs import uses_of
from lanewise._compiler.rewriter import Rewriter


class Replayer(Rewriter):
    """An output that is read back becomes scratch. Stores to the others are dropped."""

    def __init__(self, program: Program) -> None:
        super().__init__()
        self.dropped: set[ir.Array] = set()
        for array in program.outputs:
            if "load" in uses_of(array, *program.body.statements):
                self.arrays[array] = self.builder.scratch(array.name, array.type, array.shape)
                self.builder.fill(self.arrays[array])
            else:
                self.dropped.add(array)

    def store(self, old: ir.Store) -> None:
        if old.array not in self.dropped:
            super().store(old)
