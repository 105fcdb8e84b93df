"""Guesses which adjoints are zero in most passes of a loop, so that a test for zero will pay."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection

from lanewise._compiler import ir
from lanewise._compiler.derivatives.record import Scope
from lanewise._compiler.ir import Array, Program, Statement, Value

_FEW_LOADS = 2


class Sparsity:
    """The sweep tells it of each array and each load that it meets."""

    def __init__(self, program: Program) -> None:
        self.rare: set[Value] = set()
        # The arrays of which few cells have a gradient, so far, and where they are made.
        self.homes: dict[Array, Scope] = {}
        self.loads: Counter[Array] = Counter()
        # The sweep meets some stores to these before it has seen all their loads.
        self.rewritten: set[Array] = set()
        read = set()
        for node in ir.walk(*program.body.statements):
            if isinstance(node, ir.Load):
                read.add(node.array)
            elif isinstance(node, ir.Store) and node.array in read:
                self.rewritten.add(node.array)

    def note_array(self, array: Array, scope: Scope) -> None:
        if array not in self.rewritten:
            self.homes[array] = scope.home

    def note_load(self, load: ir.Load, adjoint: Value, scope: Scope) -> None:
        if adjoint not in self.rare:
            self.loads[load.array] += 1
            if self.homes.get(load.array) is not scope.home or self.loads[load.array] > _FEW_LOADS:
                self.homes.pop(load.array, None)

    def rare_operand(self, node: Statement, carried: Collection[Value]) -> Value | None:
        """A candidate for a running maximum, or what goes into a cell that is seldom used."""
        if isinstance(node, ir.Store) and node.array in self.homes:
            return node.value
        if isinstance(node, ir.Compute) and node.op in ("minimum", "maximum", "select"):
            others = [arg for arg in node.args[-2:] if arg not in carried]
            return others[0] if len(others) == 1 else None
        return None
