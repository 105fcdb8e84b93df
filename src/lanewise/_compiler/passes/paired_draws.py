"""Runs two passes at a time of a loop that draws one random number in each.

A block of random bits serves two draws, so the two passes share most of their work.
"""

from __future__ import annotations

from collections.abc import Iterable

from lanewise._compiler import ir
from lanewise._compiler.draws import MULTIPLIERS
from lanewise._compiler.folding import is_constant
from lanewise._compiler.ir import Compute, Const, Loop, Program, Value
from lanewise._compiler.operations import is_always_defined
from lanewise._compiler.rewriter import Rewriter

_MAX_STATEMENTS = 500
_MAX_DEPTH = 8


def pair_draws(program: Program) -> Program:
    loops = (node for node in ir.walk(*program.body.statements) if isinstance(node, Loop))
    shared = {loop: found for loop in loops if (found := _shared_by_pairs(loop))}
    return _Pairer(shared).rewrite(program) if shared else program


def draws_bits(nodes: Iterable[ir.Statement]) -> bool:
    return any(isinstance(n, Compute) and is_constant(n.args[-1], MULTIPLIERS[0]) for n in nodes)


def _shared_by_pairs(loop: Loop) -> list[Compute]:
    """What an even pass and the next compute alike, if a block of random bits is among that."""
    nodes = list(ir.walk(*loop.body.statements))
    is_plain = not any(isinstance(node, Loop | ir.Push | ir.Pop) for node in nodes)
    if loop.reverse or len(nodes) > _MAX_STATEMENTS or not is_plain:
        return []
    changing = {loop.index, *loop.carried, *(v for node in nodes for v in ir.definitions(node))}
    # `counters` are the index plus an even number, and `halved` follow from half of one.
    counters: set[Value] = {loop.index}
    halved: list[Compute] = []
    for node in nodes:
        if not isinstance(node, Compute) or not is_always_defined(node):
            continue
        others = [arg for arg in node.args if arg not in counters]
        if node.op == "add" and len(others) == 1 and others[0] not in changing:
            counters |= {node} if _is_even(others[0]) else set()
            continue
        is_half = node.op == "shr" and node.args[0] in counters and is_constant(node.args[1], 1)
        if is_half or changing.isdisjoint(node.args):
            changing.remove(node)
            halved += [node] if is_half or any(arg in halved for arg in node.args) else []
    if not draws_bits(halved):
        return []
    needs = {node: node.args for node in nodes if isinstance(node, Compute)}
    needed = ir.reachable(needs, halved)
    return [node for node in needs if node in needed]


def _is_even(value: Value, depth: int = _MAX_DEPTH) -> bool:
    if isinstance(value, Const):
        return not value.low & 1
    if not isinstance(value, Compute) or value.op not in ("add", "mul") or not depth:
        return False
    return (all if value.op == "add" else any)(_is_even(arg, depth - 1) for arg in value.args)


class _Pairer(Rewriter):
    def __init__(self, shared: dict[Loop, list[Compute]]) -> None:
        super().__init__()
        self.shared = shared
        self.halves: set[Compute] = set()

    def compute(self, old: Compute) -> None:
        if old not in self.halves:
            super().compute(old)

    def loop(self, old: Loop) -> None:
        if old not in self.shared:
            super().loop(old)
            return
        builder, op = self.builder, self.builder.op
        count = self.count(old)

        def body(pair: Value, carried: list[Value]) -> list[Value]:
            self.define(old.index, first := op("mul", pair, 2))
            for node in self.shared[old]:
                self.compute(node)
            # With these kept, the builder finds that it already has what follows from them.
            self.halves = {node for node in self.shared[old] if node.op == "shr"}
            state, second = self.one_pass(old, first, carried), op("add", first, 1)
            goes_on = ir.TRUE if old.alive is None else state[old.alive]
            goes_on = op("and", goes_on, op("lt", second, count)) if count else goes_on
            return builder.branch(goes_on, lambda: self.one_pass(old, second, state), state.copy)

        pairs = count and op("sub", count, op("floordiv", count, 2))
        self.bind(old.results, self.loop_like(old, self.each(old.inits), body, pairs))
