"""The part of a derivative that splits a repeated eigenvalue or singular value.

Two vectors turn into each other at a speed of p / gap. If a result ignores the choice of vectors,
that turn changes it by a multiple of the gap, as in `v * f(w) @ v.T`. At a gap of zero, l'Hopital's
rule gives the limit: the mixed derivative of the result, along the turn and along an opening gap.

The library marks the turn with `turn` and the opening with `open`. Two forward passes over the rest
of the program find the mixed derivative. It is zero, but its own derivative is the missing term,
so it is attached to each output, and to the matrix of any later decomposition, at `collect`.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

from lanewise._compiler import ir, pipeline
from lanewise._compiler.derivatives.activity import find_active
from lanewise._compiler.derivatives.forward import Dual
from lanewise._compiler.derivatives.replay import Replayer
from lanewise._compiler.failure import Failure
from lanewise._compiler.folding import is_constant
from lanewise._compiler.ir import Compute, Program, is_float
from lanewise._compiler.rewriter import Rewriter

_MARKS = "turn", "open", "collect"
_REPEATED = Failure(RuntimeWarning, ("a value is repeated",), by_user=True, is_warning=True)


def with_splitting(translate: Callable[..., Program], may_restart: bool) -> Program:
    """The program that `translate` gives, with no marks left.

    Where the term is dear, one that `may_restart` leaves it out, and stops at a repeated value as
    it would at a warning. The call then starts again with a program that may not.
    """
    program = translate()
    if not program.orders or not _marks(program.body.statements, *_MARKS):
        return program
    if _passes_through_a_rule(program):
        if may_restart:
            return pipeline.after_translation(program, _stop_at_repeats)
        program = translate(rule_order=2)
    return pipeline.after_translation(program, _collect_outputs, _along_turns, _along_gaps)


def _passes_through_a_rule(program: Program) -> bool:
    """Whether the mixed derivative needs the second derivative of a decomposition."""
    both = _turning(program) & _opening(program)
    return any(node.args[0] in both for node in _marks(_after_a_turn(program.body), "detach"))


def _after_a_turn(block: ir.Block) -> list[ir.Statement]:
    for place, node in enumerate(block.statements):
        if _marks([node], "turn"):
            sides = [own for side in ir.blocks_of(node) for own in _after_a_turn(side)]
            return ([node] if isinstance(node, ir.Loop) else sides) + block.statements[place + 1 :]
    return []


def _marks(statements: Sequence[ir.Statement], *ops: str) -> list[Compute]:
    nodes = ir.walk(*statements)
    return [node for node in nodes if isinstance(node, Compute) and node.op in ops]


def _turning(program: Program) -> set[object]:
    return find_active(program, _marks(program.body.statements, "turn"))


def _opening(program: Program) -> set[object]:
    marks = _marks(program.body.statements, "open")
    return find_active(program, [m for m in marks if not is_constant(m.args[1], 0)], marks)


def _stop_at_repeats(program: Program) -> Program:
    return _Stopper().rewrite(program)


def _collect_outputs(program: Program) -> Program:
    return _Collector(program).rewrite(program)


def _along_turns(program: Program) -> Program:
    return _AlongTurns(program, _turning(program)).rewrite(program)


def _along_gaps(program: Program) -> Program:
    return _AlongGaps(program, _opening(program)).rewrite(program)


class _Stopper(Rewriter):
    def compute(self, old: Compute) -> None:
        if old.op not in _MARKS:
            super().compute(old)
            return
        if old.op == "open":
            self.builder.check(self.builder.op("eq", self.value(old.args[1]), 0), _REPEATED)
        self.define(old, self.value(old.args[0]))


class _Collector(Replayer):
    """An output that is read back is written once, at the end."""

    def store(self, old: ir.Store) -> None:
        if old.array in self.dropped:
            self.collect(old.array, tuple(self.each(old.indices)), self.value(old.value), old.mode)
        else:
            super().store(old)

    def collect(
        self, array: ir.Array, cell: tuple[ir.Value, ...], x: ir.Value, mode: ir.StoreMode = "set"
    ) -> None:
        marked = self.builder.op("collect", x, 0) if is_float(x.type) else x
        self.builder.store(array, cell, marked, mode)

    def finish(self, program: Program) -> Program:
        for out in program.outputs:
            if out not in self.dropped:
                self.copy_back(out)
        return replace(program, body=self.builder.block)

    def copy_back(self, out: ir.Array) -> None:
        own, builder = self.array(out), self.builder
        builder.each(out.shape, lambda cell: self.collect(out, cell, builder.load(own, cell)))


class _Along(Dual):
    """Keeps the outputs, which have no tangents."""

    def __init__(self, program: Program, active: set[object]) -> None:
        super().__init__(program, active)
        self.dropped.clear()


class _AlongTurns(_Along):
    def compute(self, old: Compute) -> None:
        if old.op not in ("turn", "collect"):
            super().compute(old)
            return
        op, x, tangent = self.builder.op, self.value(old.args[0]), self.tangent(old.args[0])
        if old.op == "turn":
            self.define(old, x)
            self.tangents[old] = op("add", tangent, self.value(old.args[1]))
        else:
            self.define(old, op("collect", x, tangent))
            # What has been collected must not be counted again further on.
            self.tangents[old] = op("open", tangent, 0)


class _AlongGaps(_Along):
    def compute(self, old: Compute) -> None:
        if old.op not in ("open", "collect"):
            super().compute(old)
            return
        x, other = old.args
        if old.op == "open":
            self.define(old, self.value(x))
            self.tangents[old] = self.value(other)
            return
        value, mixed = self.value(x), self.tangent(other)
        self.define(old, self.builder.op("attach", value, mixed) if other in self.active else value)
        self.tangents[old] = self.tangent(x)
