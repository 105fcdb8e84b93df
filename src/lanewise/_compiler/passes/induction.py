"""How the values in a loop, and so the cells that it touches, move from one pass to the next."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping

from lanewise._compiler import ir
from lanewise._compiler.cost import evaluate
from lanewise._compiler.ir import Array, Compute, Loop, Value


class Induction:
    """`nodes` are all the statements inside the loop, and `inner` the values that it defines.

    `accesses` lists the loads and stores of each array. The `changed` ones are stored to, or are
    the loop's `own` scratch. `known` gives the sizes of one call.
    """

    def __init__(self, loop: Loop, known: Mapping[Value, int] | None = None) -> None:
        self.nodes = list(ir.walk(*loop.body.statements))
        self.inner = {value for node in (loop, *self.nodes) for value in ir.definitions(node)}
        self.changed = {n.array for n in self.nodes if isinstance(n, ir.Store | ir.Alloc)}
        self.own = ir.allocated(self.nodes)
        self.accesses: dict[Array, list[ir.Load | ir.Store]] = defaultdict(list)
        self._known = known or {}
        self._rates: dict[Value, int | None] = {loop.index: 1}
        self._nested: set[Value] = set()
        for node in self.nodes:
            if isinstance(node, ir.Load | ir.Store):
                self.accesses[node.array].append(node)
            if isinstance(node, Loop):
                self._nested.add(node.index)
                if node.index.count is None or self.rate(node.index.count) == 0:
                    self._rates[node.index] = 0
            elif isinstance(node, Compute | ir.Load | ir.Bound):
                self._rates[node] = self._rate_of(node)
                if not self._nested.isdisjoint(ir.operands(node)):
                    self._nested.add(node)

    def rate(self, value: Value) -> int | None:
        """What a pass adds to it, with the counters of inner loops held still. None if unknown."""
        return self._rates.get(value) if value in self.inner else 0

    def step(self, value: Value) -> int | None:
        """Its rate, if it has only one value in each pass. So 0 means that it never changes."""
        return None if value in self._nested else self.rate(value)

    def owning(self, array: Array) -> list[Value]:
        """The indices, if any, that keep each pass to a slice of `array` that no other touches."""
        axes = zip(*(access.indices for access in self.accesses[array]), strict=True)
        return [indices[0] for indices in axes if len(set(indices)) == 1 and self.step(indices[0])]

    def _rate_of(self, node: Compute | ir.Load | ir.Bound) -> int | None:
        rates = [rate for rate in map(self.rate, ir.operands(node)) if rate is not None]
        if len(rates) < len(ir.operands(node)):
            return None
        if isinstance(node, ir.Load):
            return None if any(rates) or node.array in self.changed else 0
        if not any(rates):
            return 0
        if isinstance(node, ir.Bound):
            # A negative index counts from the end, which is a jump.
            return rates[0] if node.index.low >= 0 and not rates[1] else None
        rate = None
        if node.op in ("add", "sub", "neg"):
            rate = sum(rates[:-1]) + (rates[-1] if node.op == "add" else -rates[-1])
        elif node.op == "mul" and not all(rates):
            factor = evaluate(node.args[rates.index(0)], self._known)
            rate = None if factor is None else sum(rates) * factor
        # Integers wrap, so a larger rate could bring two passes to the same value.
        return rate if rate is not None and abs(rate) < 2**32 else None
