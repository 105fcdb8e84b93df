"""Cuts a program at its `lw.grid` loops, so that a device can spread one item over many threads."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

from lanewise._compiler import ir
from lanewise._compiler.ir import Array, Block, Loop, Program, Statement, Value
from lanewise._compiler.passes.dead_code import remove_dead_code
from lanewise._compiler.passes.induction import Induction
from lanewise._compiler.passes.outputs import uses_of


@dataclass(frozen=True)
class Stage:
    """A program to finish for an item before the next stage starts on it.

    `grid` is a nest of parallel loops, outermost first, that ends the program; what comes before
    it only reads inputs, so every thread can repeat it. A stage with no grid runs on one thread.
    """

    program: Program
    grid: tuple[Loop, ...]

    def contested(self, loops: tuple[Loop, ...]) -> list[Array] | None:
        """The outputs in which passes of `loops` on different threads may add to one cell.

        None if they might also meet in a way that adding up afterwards cannot mend.
        """
        found, inductions = [], {loop.index: Induction(loop) for loop in loops}
        for array in self.program.outputs:
            uses = uses_of(array, self.grid[0])
            if uses <= {"set"} or all(i in each.owning(array) for i, each in inductions.items()):
                continue
            if uses != {"add"}:
                return None
            found.append(array)
        return found


def split_stages(program: Program) -> list[Stage] | None:
    """For a settled program. None if it has no grid, or stages would share more than outputs."""
    repeatable: list[Statement] = []
    tainted: set[Value] = set()
    groups: list[tuple[list[Statement], bool]] = []
    for node in program.body.statements:
        if _only_reads_inputs(node, tainted):
            repeatable.append(node)
            if groups and not groups[-1][1]:
                groups[-1][0].append(node)
            continue
        tainted.update(ir.definitions(node))
        is_grid = isinstance(node, Loop) and node.parallel
        if is_grid or not groups or groups[-1][1]:
            groups.append((list(repeatable), is_grid))
        groups[-1][0].append(node)
    if not any(is_grid for _, is_grid in groups):
        return None
    if groups[-1][1] and program.body.statements[-1] is not groups[-1][0][-1]:
        groups.append((repeatable, False))
    stages = []
    for statements, is_grid in groups:
        if not _stands_alone(program, statements):
            return None
        part = remove_dead_code(replace(program, body=Block(statements)))
        if part.body.statements:
            stages.append(Stage(part, _nest(part.body.statements[-1]) if is_grid else ()))
    return stages


def _only_reads_inputs(statement: Statement, tainted: set[Value]) -> bool:
    return not any(
        isinstance(node, ir.Store | ir.Alloc | ir.Push | ir.Pop)
        or (isinstance(node, ir.Load) and node.array.role != "input")
        or not tainted.isdisjoint(ir.operands(node))
        for node in ir.walk(statement)
    )


def _stands_alone(program: Program, statements: list[Statement]) -> bool:
    have: set[Any] = {*program.arrays, *program.sizes.values(), *program.floats.values()}
    need: set[Any] = set()
    for node in ir.walk(*statements):
        have.update(ir.definitions(node))
        need.update(value for value in ir.operands(node) if not isinstance(value, ir.Const))
        if isinstance(node, ir.Alloc | ir.Load | ir.Store) and node.array.data is None:
            (have if isinstance(node, ir.Alloc) else need).add(node.array)
        elif isinstance(node, ir.Push | ir.Pop):
            (have if isinstance(node, ir.Push) else need).add(node.slot)
    return need <= have


def _nest(statement: Statement) -> tuple[Loop, ...]:
    """Parallel loops, each all that is in the one before, whose counts are known beforehand."""
    loops: list[Loop] = []
    while isinstance(statement, Loop) and statement.parallel:
        if any(statement.index.count is outer.index for outer in loops):
            break
        loops.append(statement)
        if len(statement.body.statements) != 1:
            break
        statement = statement.body.statements[0]
    return tuple(loops)
