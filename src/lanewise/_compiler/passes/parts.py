"""Cuts an item's long loops into parts that run side by side, and merges what the parts found.

Each such loop becomes a stage that stores one partial result for each part. Nothing else passes
between stages: a later one computes again what it needs of the code before, and reads those arrays.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from functools import reduce
from typing import NamedTuple

from lanewise._compiler import ir
from lanewise._compiler.ir import Array, Block, Loop, Program, Statement, Value
from lanewise._compiler.passes.dead_code import remove_dead_code
from lanewise._compiler.passes.induction import Induction
from lanewise._compiler.passes.outputs import uses_of
from lanewise._compiler.passes.reductions import NAN_CASES, Reductions, Selection, find_reductions
from lanewise._compiler.passes.stages import Stage
from lanewise._compiler.rewriter import Rewriter

# The part of an innermost loop is a multiple of this, so that only the last ends in mid-vector.
_GRAIN = 64


@dataclass(frozen=True)
class PartedStage(Stage):
    """Its grid is one loop over the parts, which may add to the same cells of `shared` outputs."""

    shared: tuple[Array, ...] = ()

    def contested(self, loops: tuple[Loop, ...]) -> list[Array] | None:
        return list(self.shared)


class Parted(NamedTuple):
    """Every stage takes the `partials`, each with a cell for a part, after the other outputs."""

    stages: list[Stage]
    partials: list[Array]


class _Cut(NamedTuple):
    reductions: Reductions
    partials: list[Array]
    shared: tuple[Array, ...]


def outer_loops(block: Block) -> Iterator[Loop]:
    """Those that are inside no other."""
    for node in block.statements:
        if isinstance(node, Loop):
            yield node
        elif isinstance(node, ir.If):
            yield from (*outer_loops(node.then), *outer_loops(node.orelse))


def cut_into_parts(program: Program, long: Collection[Loop], parts: int) -> Parted | None:
    """For a settled program, and some of its outer loops. None if none can be cut to any gain."""
    nodes = list(ir.walk(*program.body.statements))
    if any(isinstance(node, ir.Push) for node in nodes) or any(a.summed for a in program.outputs):
        return None
    cuts = {n: cut for n in outer_loops(program.body) if n in long and (cut := _cut_of(n, parts))}
    partials = [array for cut in cuts.values() for array in cut.partials]
    whole = replace(program, outputs=[*program.outputs, *partials])
    stages: list[Stage] = []
    previous = None
    for loop in [*cuts, None]:
        writers: list[_StageWriter] = [_Between(cuts, previous, loop)]
        for writer in [*writers, _InParts(cuts, loop, parts)] if loop else writers:
            made = remove_dead_code(writer.rewrite(whole))
            if any(writer.is_costly_or_stale(n, long) for n in ir.walk(*made.body.statements)):
                return None
            if isinstance(writer, _InParts) and made.body.statements:
                (grid,) = made.body.statements
                assert isinstance(grid, Loop)
                stages.append(PartedStage(made, (grid,), cuts[writer.loop_to_cut].shared))
            elif made.body.statements and (loop is None or _stores(made)):
                # Mere checks need no stage, since the next one repeats them.
                stages.append(Stage(made, ()))
        previous = loop
    return Parted(stages, partials) if cuts else None


def _stores(program: Program) -> bool:
    return any(uses_of(array, *program.body.statements) - {"load"} for array in program.outputs)


def _cut_of(loop: Loop, parts: int) -> _Cut | None:
    reductions, induction = find_reductions(loop), Induction(loop)
    if reductions is None or not all(map(_merges_by_key, reductions.selections)):
        return None
    shared = []
    for array, accesses in induction.accesses.items():
        if array in induction.own or array not in induction.changed:
            continue
        modes = {node.mode if isinstance(node, ir.Store) else "load" for node in accesses}
        if array.role != "output":
            return None
        if induction.owning(array) or (loop.parallel and modes == {"set"}):
            continue
        may_reorder = loop.parallel or array.type == ir.INT
        if not modes <= ({"sum", "add"} if may_reorder else {"sum"}):
            return None
        shared.append(array)
    shape = (ir.integer(parts),)
    partials = [Array("partial", "output", v.type, v.type, shape) for v in loop.carried]
    return _Cut(reductions, partials, tuple(shared))


def _merges_by_key(selection: Selection) -> bool:
    """A part that took nothing still holds the first values, which must then never win a tie."""
    ties = {"equal", "both are NaN"} if len(selection.members) > 1 else {"equal"}
    return selection.key is not None and ties.isdisjoint(selection.cases)


class _StageWriter(Rewriter):
    """Copies the program up to the loop `last`. Outputs are written only once `is_live`."""

    def __init__(self, cuts: dict[Loop, _Cut], last: Loop | None, is_live: bool) -> None:
        super().__init__()
        self.cuts, self.last, self.is_live, self.has_ended = cuts, last, is_live, False
        # What has been copied of the statements that an earlier stage has already run.
        self.repeated: dict[Value, Statement] = {}

    def is_costly_or_stale(self, node: Statement, long: Collection[Loop]) -> bool:
        """Whether it repeats a long loop, or reads an output that may since have changed."""
        old = self.repeated.get(node.index if isinstance(node, Loop) else node)  # type: ignore[arg-type]
        return old in long or (isinstance(old, ir.Load) and old.array.role == "output")

    def statement(self, statement: Statement) -> None:
        if statement is self.last and not self.has_ended:
            self.reach(statement)
            self.has_ended = True
        if self.has_ended:
            self.values.update({v: ir.Undefined(v.type) for v in ir.definitions(statement)})
        elif statement in self.cuts:
            self.merge(statement)
        elif self.is_live:
            super().statement(statement)
        elif not (isinstance(statement, ir.Store) and statement.array.role == "output"):
            super().statement(statement)
            own = statement.index if isinstance(statement, Loop) else statement
            if isinstance(statement, Loop | ir.Load) and own in self.values:
                self.repeated[self.values[own]] = statement

    def reach(self, loop: Loop) -> None:
        """What stands for the loop `last`."""

    def merge(self, loop: Loop) -> None:
        builder, (reductions, partials, _) = self.builder, self.cuts[loop]
        inits = self.each(loop.inits)
        # The parts of a float32 sum are added in float64.
        types = [
            ir.F64 if k in reductions.operations and ir.is_float(init.type) else init.type
            for k, init in enumerate(inits)
        ]

        def body(part: Value, carried: list[Value]) -> list[Value]:
            loads = (builder.load(array, [part]) for array in partials)
            found, ends = list(map(builder.convert, loads, types)), list(carried)
            for k, operation in reductions.operations.items():
                ends[k] = builder.op(operation, carried[k], found[k])
            for members, _, _, key, cases, _ in reductions.selections:
                assert key is not None
                wins = self.takes(cases, found[key], carried[key])
                for k in members:
                    ends[k] = builder.select(wins, found[k], carried[k])
            return ends

        if partials:
            ends = builder.loop(partials[0].shape[0], [*map(builder.convert, inits, types)], body)
            self.bind(loop.results, [*map(builder.convert, ends, (init.type for init in inits))])

    def takes(self, cases: Collection[str], new: Value, best: Value) -> Value:
        op = self.builder.op
        tests = [op("lt", *((new, best) if "less" in cases else (best, new)))]
        for case, are_nan in NAN_CASES.items():
            if case in cases and ir.is_float(new.type):
                first, second = ("ne" if is_nan else "eq" for is_nan in are_nan)
                tests.append(op("and", op(first, new, new), op(second, best, best)))
        return reduce(lambda a, b: op("or", a, b), tests)


class _Between(_StageWriter):
    """The code from one cut loop to the next. None stands for the program's start or end."""

    def __init__(self, cuts: dict[Loop, _Cut], first: Loop | None, last: Loop | None) -> None:
        super().__init__(cuts, last, first is None)
        self.first = first

    def merge(self, loop: Loop) -> None:
        super().merge(loop)
        self.is_live |= loop is self.first


class _InParts(_StageWriter):
    def __init__(self, cuts: dict[Loop, _Cut], loop: Loop, parts: int) -> None:
        super().__init__(cuts, loop, False)
        self.loop_to_cut, self.parts = loop, parts

    def rewrite(self, program: Program) -> Program:
        def body(part: Value, _: list[Value]) -> None:
            self.part = part
            self.block(program.body)

        self.builder.loop(ir.integer(self.parts), [], body, name="part", parallel=True)
        return self.finish(program)

    def reach(self, loop: Loop) -> None:
        builder, op, (reductions, partials, _) = self.builder, self.builder.op, self.cuts[loop]
        assert loop.index.count is not None
        is_innermost = not any(isinstance(n, Loop) for n in ir.walk(*loop.body.statements))
        grain, count = _GRAIN if is_innermost else 1, op("max", self.value(loop.index.count), 0)
        grains = op("add", op("floordiv", op("sub", count, 1), self.parts * grain), 1)
        size = op("mul", grains, grain)
        first = op("min", op("mul", self.part, size), count)

        def body(offset: Value, carried: list[Value]) -> list[Value]:
            return self.one_pass(loop, op("add", first, offset), carried)

        self.is_live, self.last = True, None
        starts = reductions.starts(self.each(loop.inits))
        ends = self.loop_like(loop, starts, body, op("min", op("sub", count, first), size))
        for array, end in zip(partials, ends, strict=True):
            builder.store(array, [self.part], end)
