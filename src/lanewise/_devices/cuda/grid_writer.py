"""Writes the step from a unit's place in a grid to the indices that it runs.

A unit has one slot of a row: an index, or a pack of them (see `runs`). A triangle is folded into a
rectangle: the slots of its first row are followed by those of its last, and so on inwards.
"""

from __future__ import annotations

import numpy as np

from lanewise._compiler import ir
from lanewise._compiler.ir import Loop
from lanewise._devices.cuda.body import Body
from lanewise._devices.cuda.expressions import ELEMENT_TYPES, call
from lanewise._devices.cuda.hoisting import hoisted
from lanewise._devices.cuda.packs import cell_of_pack
from lanewise._devices.cuda.runs import Run, Runs


class GridWriter:
    def __init__(self, body: Body, runs: Runs | None) -> None:
        self.body, self.f, self.schedule, self.runs = body, body.f, body.schedule, runs
        self._cells = runs.cells if runs else 1
        self._padding = self._cells - 1 + (runs.lead if runs else 0)

    def extents(self) -> tuple[int, ...]:
        """Those of the grid of units."""
        extents, lengths = self.schedule.extents, self.schedule.lengths
        if lengths is None:
            return extents and (*extents[:-1], (extents[-1] + self._padding) // self._cells)
        slots, half = (lengths + self._padding) // self._cells, len(lengths) // 2
        folded = np.append(slots[:half] + slots[::-1][:half], slots[half : len(slots) - half])
        return (*extents[:-2], len(folded), int(folded.max()))

    def enter(self, loop: Loop) -> None:
        body, grid = self.body, self.schedule.grid
        is_folded = self.schedule.lengths is not None
        if is_folded and loop is grid[-2]:
            self._unfold(loop, grid[-1])
        if loop is grid[-1] and self.runs:
            self._write_packs(loop, self.runs)
            return
        if is_folded and loop is grid[-1]:
            self.f.line(f"if ({body.get(loop.index)} >= {self._count(loop)}) continue;")
        body.block(loop.body)

    def _count(self, loop: Loop) -> str:
        assert loop.index.count is not None
        return self.body.get(loop.index.count)

    def _unfold(self, down: Loop, along: Loop) -> None:
        assert along.index.count is not None
        body = self.body
        row, slot = body.each([down.index, along.index])
        length = call("greater", hoisted(along.index.count, down, row, body.get), "0")
        slots = body.named("slots", f"u64({length} + {self._padding}) / {self._cells}")
        mirror = body.named("mirror", f"{self._count(down)} - 1 - {row}")
        self.f.line(f"if ({slot} >= {slots} && {mirror} == {row}) continue;")
        body.declare(down.index, f"{slot} < {slots} ? {row} : {mirror}")
        body.declare(along.index, f"{slot} < {slots} ? {slot} : {slot} - {slots}")

    def _write_packs(self, loop: Loop, runs: Runs) -> None:
        """The pack starts at index `first`. Its cells from `begin` to `end` are in the row."""
        body, f, cells = self.body, self.f, runs.cells
        count, slot = body.named("length", self._count(loop)), body.get(loop.index)
        if self.schedule.lengths is not None:
            f.line(f"if ({count} <= 0) continue;")
        starts = [self._start(loop, run) for run in runs.each]
        skew = f" - skew_of<{cells}>({starts[0][0]})" if runs.lead else ""
        f.line(f"const i64 first = {slot} * {cells}{skew};")
        f.line(f"if (first >= {count}) continue;")
        f.line(f"const int begin = greater(-first, 0), end = lesser({count} - first, {cells});")
        endings = []
        for run, (start, column) in zip(runs.each, starts, strict=True):
            memory, place = body.memory[run.array], f"{start} + first"
            is_aligned = run.is_aligned or run is runs.each[0]
            skew = "0" if is_aligned else f"skew_of<{cells}>({place})"
            pack = f.name(f"{run.array.name} pack")
            f.line(f"Pack<{ELEMENT_TYPES[memory.dtype]}, {cells}> {pack} = {{}};")
            if run.is_loaded:
                load = call(f"load_pack<{cells}>", place, *self._readable(run, column), skew)
                f.line(f"{self._if_needed(loop, run)}{pack} = {load};")
            written = ""
            if any(isinstance(access, ir.Store) for access in run.accesses):
                written = f.name("written")
                f.line(f"unsigned {written} = 0;")
                endings.append(f"{call('store_pack', place, pack, written, skew)};")
            body.packed.update(dict.fromkeys(run.accesses, cell_of_pack(pack, memory, written)))
        f.line("#pragma unroll")
        with f.braces(f"for (int cell = 0; cell < {cells}; ++cell)"):
            f.line("if (cell < begin || cell >= end) continue;")
            body.declare(loop.index, "first + cell")
            body.block(loop.body)
        for line in endings:
            f.line(line)

    def _start(self, loop: Loop, run: Run) -> tuple[str, str]:
        """The address and the last index of the run's cell in the loop's first pass."""
        body, memory = self.body, self.body.memory[run.array]
        *leading, last = (hoisted(k, loop, "0LL", body.get) for k in run.accesses[0].indices)
        column, start = body.named("column", last), self.f.name(f"{run.array.name} row")
        self.f.line(f"auto* const {start} = &{memory.cell([*leading, column])};")
        return start, column

    def _readable(self, run: Run, column: str) -> tuple[str, str]:
        """Counted from the pack: all of an input's row, and the thread's own cells of an output."""
        if run.array.role != "input":
            return "begin", "end"
        return f"-{column} - first", f"{self.body.get(run.array.shape[-1])} - {column} - first"

    def _if_needed(self, loop: Loop, run: Run) -> str:
        ends, tests = ("(first + begin)", "(first + end - 1)"), []
        for condition, holds in run.guards:
            sides = ("!" * (not holds) + hoisted(condition, loop, k, self.body.get) for k in ends)
            tests.append(f"if ({' || '.join(sides)}) ")
        return "".join(tests)
