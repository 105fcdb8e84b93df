"""Prepares a search for a maximum for reverse mode, where only the winning pass has a gradient.

The loop then only finds that pass, which is made once more after it. So the search needs no tape,
and the sweep back does not run through it.
"""

from __future__ import annotations

from functools import partial

from lanewise._compiler import ir
from lanewise._compiler.ir import INT, Array, Loop, Program, Value
from lanewise._compiler.passes.induction import Induction
from lanewise._compiler.passes.reductions import Selection, condition_of, find_reductions
from lanewise._compiler.rewriter import Rewriter


def isolate_winners(program: Program) -> Program:
    loops = (node for node in ir.walk(*program.body.statements) if isinstance(node, Loop))
    searches = {loop: found for loop in loops if (found := _searches(loop))}
    return _Isolator(searches).rewrite(program) if searches else program


def _searches(loop: Loop) -> list[Selection]:
    reductions = find_reductions(loop)
    if reductions is None or not reductions.selections or not _can_repeat_a_pass(Induction(loop)):
        return []
    return [
        selection
        for selection in reductions.selections
        # `np.maximum` shares its derivative between ties.
        if condition_of(selection.decision) is not selection.decision
        and any(ir.is_float(loop.carried[k].type) for k in selection.members)
    ]


def _can_repeat_a_pass(induction: Induction) -> bool:
    """Whether each pass would load the same values after the loop."""
    for array in induction.changed - induction.own:
        loads = [isinstance(access, ir.Load) for access in induction.accesses[array]]
        is_flat = not any(isinstance(node, Loop) for node in induction.nodes)
        if any(loads) and not (is_flat and loads == sorted(loads) and induction.owning(array)):
            return False
    return not any(isinstance(node, ir.Push | ir.Pop) for node in induction.nodes)


class _Isolator(Rewriter):
    def __init__(self, searches: dict[Loop, list[Selection]]) -> None:
        super().__init__()
        self.searches = searches
        # For each search under way, the cell that keeps its winning pass, and the loop's counter.
        self.notes: dict[Selection, tuple[Array, Value]] = {}
        self.dropped: set[Array] = set()

    def statement(self, statement: ir.Statement) -> None:
        if isinstance(statement, ir.Store) and statement.array in self.dropped:
            return
        super().statement(statement)
        for search, (winner, index) in self.notes.items():
            if statement is search.decision:
                takes = self.value(condition_of(search.decision))
                takes = takes if search.side else self.builder.op("not", takes)
                self.builder.branch(takes, partial(self.builder.store, winner, [], index))

    def loop(self, old: Loop) -> None:
        if old not in self.searches:
            super().loop(old)
            return
        builder, inits = self.builder, self.each(old.inits)
        winners = {search: builder.scratch("winner", INT, []) for search in self.searches[old]}
        kept = {k for search in winners for k in search.members if ir.is_float(inits[k].type)}
        for winner in winners.values():
            builder.store(winner, [], ir.integer(-1))

        def detached(values: list[Value]) -> list[Value]:
            return [builder.op("detach", v) if k in kept else v for k, v in enumerate(values)]

        def body(index: Value, carried: list[Value]) -> list[Value]:
            self.notes.update({search: (winner, index) for search, winner in winners.items()})
            return detached(self.one_pass(old, index, carried))

        ends = self.loop_like(old, detached(inits), body)
        for search in winners:
            del self.notes[search]
        for search, winner in winners.items():
            index, members = builder.load(winner, []), [k for k in search.members if k in kept]
            repeat = partial(self.repeat, old, index, inits, members)
            found = builder.branch(
                builder.op("le", 0, index), repeat, [inits[k] for k in members].copy
            )
            for k, value in zip(members, found, strict=True):
                ends[k] = value
        self.bind(old.results, ends)

    def repeat(
        self, old: Loop, index: Value, inits: list[Value], members: list[int]
    ) -> list[Value]:
        """The winning pass beat the best so far, so it also beats the first values."""
        induction, dropped, op = Induction(old), self.dropped, self.builder.op
        self.dropped = dropped | (induction.changed - induction.own)
        # The clamp changes nothing but what later passes can prove.
        index = op("min", op("max", index, 0), old.index.high)
        ends = self.one_pass(old, index, inits)
        self.dropped = dropped
        return [ends[k] for k in members]
