"""Joins a run of elementwise loops into one, where a later one loads what an earlier one stored.

The arrays between them then go, and in reverse mode so do their adjoints and much of the tape.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from lanewise._compiler import ir, ranges
from lanewise._compiler.folding import identity
from lanewise._compiler.ir import Array, Block, Compute, Loop, Program, Statement, Value
from lanewise._compiler.passes.accumulators import has_loops
from lanewise._compiler.passes.induction import Induction
from lanewise._compiler.passes.recompute import count_of, is_counted
from lanewise._compiler.rewriter import Rewriter

# A longer parallel loop may be spread over threads, so it is not joined to one that is not.
_MAX_SERIAL_PASSES = 2048
_MAX_STATEMENTS = 200
_COUNTER = "counter"


class _Cell(NamedTuple):
    """Each index is a linear form, in which every loop's counter has the same name."""

    array: Array
    indices: tuple[frozenset[tuple[Any, int]], ...]

    def is_apart_from(self, other: _Cell) -> bool:
        if self.array is not other.array:
            return True
        pairs = zip(self.indices, other.indices, strict=True)
        return any(a != b and all(term is None for term, _ in a | b) for a, b in pairs)

    def keeps_step_with(self, other: _Cell, inner: set[Value]) -> bool:
        """Whether the two can meet only in the same pass."""
        return any(
            a == b and _COUNTER in dict(a) and inner.isdisjoint(dict(a))
            for a, b in zip(self.indices, other.indices, strict=True)
        )


def fuse_loops(program: Program) -> Program:
    return _Fuser().rewrite(program) if has_loops(program) else program


def _cell(access: ir.Load | ir.Store, loop: Loop) -> _Cell:
    forms = (ranges.form(index).items() for index in access.indices)
    named = ([(_COUNTER if term is loop.index else term, k) for term, k in own] for own in forms)
    return _Cell(access.array, tuple(map(frozenset, named)))


def _accesses(loops: Sequence[Loop]) -> list[tuple[bool, _Cell]]:
    """Whether each is a store, and its cell."""
    return [
        (isinstance(node, ir.Store), _cell(node, loop))
        for loop in loops
        for node in loop.body.statements
        if isinstance(node, ir.Load | ir.Store)
    ]


def _is_elementwise(node: Statement) -> bool:
    if not isinstance(node, Loop) or not is_counted(node) or node.carried or node.reverse:
        return False
    if not all(isinstance(n, Compute | ir.Load | ir.Store) for n in node.body.statements):
        return False
    induction = Induction(node)
    return all(map(induction.owning, induction.changed))


def _can_join(run: Sequence[Loop], loop: Loop) -> bool:
    first, inner = run[0], Induction(loop).inner
    if identity(count_of(first)) != identity(count_of(loop)):
        return False
    if first.parallel != loop.parallel and loop.index.high >= _MAX_SERIAL_PASSES:
        return False
    earlier = _accesses(run)
    return sum(len(each.body.statements) for each in (*run, loop)) <= _MAX_STATEMENTS and all(
        not (stores or stored) or cell.is_apart_from(other) or cell.keeps_step_with(other, inner)
        for stores, cell in _accesses([loop])
        for stored, other in earlier
    )


def _needs_no_loop(node: Statement) -> bool:
    """Whether it may come before loops that only load, compute and store."""
    is_input = isinstance(node, ir.Load) and node.array.role == "input"
    return is_input or isinstance(node, Compute | ir.Alloc)


class _Fuser(Rewriter):
    def block(self, block: Block) -> list[Value]:
        run: list[Loop] = []
        for node in block.statements:
            if _needs_no_loop(node):
                self.statement(node)
            elif isinstance(node, Loop) and _is_elementwise(node):
                if run and not _can_join(run, node):
                    self.finish_run(run)
                run.append(node)
            else:
                self.finish_run(run)
                self.statement(node)
        self.finish_run(run)
        return self.each(block.yields)

    def finish_run(self, run: list[Loop]) -> None:
        loops, run[:] = list(run), []
        accesses = _accesses(loops)
        stored = {cell for stores, cell in accesses if stores and cell.array.role == "scratch"}
        if len(loops) < 2 or not any(cell in stored for stores, cell in accesses if not stores):
            for loop in loops:
                self.statement(loop)
            return

        def body(index: Value, _: list[Value]) -> None:
            held: dict[_Cell, Value] = {}
            for loop in loops:
                self.define(loop.index, index)
                for node in loop.body.statements:
                    if isinstance(node, ir.Load) and (cell := _cell(node, loop)) in held:
                        self.define(node, held[cell])
                        continue
                    self.statement(node)
                    if isinstance(node, ir.Store):
                        cell = _cell(node, loop)
                        held = {other: v for other, v in held.items() if cell.is_apart_from(other)}
                        if node.mode == "set" and node.array.role == "scratch":
                            held[cell] = self.value(node.value)

        is_parallel = all(loop.parallel for loop in loops)
        self.builder.loop(self.value(count_of(loops[0])), [], body, parallel=is_parallel)
