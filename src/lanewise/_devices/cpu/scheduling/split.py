"""Spreads a large item's `lw.grid` over threads, by making its parts one more batch axis."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

from lanewise._compiler import ir
from lanewise._compiler.cost import Cost, evaluate
from lanewise._compiler.ir import INT, Array, Loop, Program, Value
from lanewise._compiler.passes.stages import Stage
from lanewise._compiler.rewriter import Rewriter
from lanewise._devices.cpu.scheduling.traversal import MIN_SLICE_STEPS

_MAX_PARTS = 64


class Split(NamedTuple):
    """The grid loop at `level` is cut at `cuts`."""

    level: int
    cuts: list[int]


def choose_split(stage: Stage, known: Mapping[Value, int]) -> Split | None:
    if not stage.grid:
        return None
    *setup, grid = stage.program.body.statements
    # Every part repeats the setup.
    wanted = min(Cost([grid])(known) // max(MIN_SLICE_STEPS, 8 * Cost(setup)(known)), _MAX_PARTS)
    best = None
    for level, loop in enumerate(stage.grid):
        count = evaluate(loop.index.count, known) or 0
        parts = min(count, wanted)
        is_better = parts >= (2 if best is None else 4 * len(best.cuts))
        if is_better and stage.contested((loop,)) is not None:
            best = Split(level, [count * k // parts for k in range(parts + 1)])
    return best


def run_in_parts(stage: Stage, level: int) -> Program:
    """The stage with one more input, which holds the first pass to run and the one to stop at."""
    loop = stage.grid[level]
    cutter = _Cutter(loop)
    for array in stage.contested((loop,)) or ():
        cutter.arrays[array] = replace(array, summed=True)
    program = cutter.rewrite(stage.program)
    return replace(program, inputs=[*program.inputs, cutter.part])


class _Cutter(Rewriter):
    def __init__(self, target: Loop) -> None:
        super().__init__()
        self.target = target
        self.part = Array("part", "input", INT, INT, (ir.integer(2),))

    def loop(self, old: Loop) -> None:
        if old is not self.target:
            super().loop(old)
            return
        op, ends = self.builder.op, (self.builder.load(self.part, [ir.integer(k)]) for k in (0, 1))
        # The clamps change nothing but what later passes can prove.
        first, stop = (op("min", op("max", end, 0), old.index.high + 1) for end in ends)

        def body(index: Value, _: list[Value]) -> None:
            self.one_pass(old, op("add", index, first), [])

        self.loop_like(old, [], body, op("sub", stop, first))
