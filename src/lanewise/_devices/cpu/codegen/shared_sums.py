"""Adds the lanes' terms straight into a summed output, with no buffer for each lane."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial, reduce
from typing import Any, NamedTuple

from lanewise._devices.cpu.codegen import merging, rows
from lanewise._devices.cpu.codegen.llvm_text import BITS, Function, Operand, Variable, constant, i64
from lanewise._devices.cpu.codegen.memory import Memory, product

# More would only be spilled from the registers.
_MAX_WAITING = 32
_SUMS_AT_ONCE = 4


class _Term(NamedTuple):
    """`value` is zero in idle lanes. `place` is where it goes, before each lane's own distance."""

    place: Operand
    value: Operand


class _Row(NamedTuple):
    """Terms by column, whose lanes lie equally far apart. If it `sets`, no cell has another."""

    distance: Operand
    is_dense: bool
    sets: bool
    terms: list[tuple[int, _Term]]


class SharedSums:
    """The terms of one block of statements. They wait, so that several can share their work.

    Terms whose lanes meet in one cell share their shuffles, and scattered ones their loop over the
    lanes. Nothing reads a summed output, so the delay cannot be seen.
    """

    def __init__(self, f: Function, lanes: int) -> None:
        self.f, self.lanes = f, lanes
        self.level: list[_Term] = []
        self.scattered: dict[Any, _Row] = {}

    def add(
        self,
        row: Any,
        column: int | None,
        memory: Memory,
        indices: Sequence[Operand],
        value: Operand,
        sets: bool,
    ) -> None:
        """`row` and `column` are as `rows.row_of` gives them."""
        f, place, varying = self.f, memory.base, []
        for index, stride in zip(indices, memory.strides, strict=True):
            if index.lanes:
                varying.append((index, stride))
            else:
                place = f.offset(place, product(f, f.cast("sext", index, "i64"), stride))
        term = _Term(place, f.spread(value, self.lanes))
        if not (varying or memory.apart or sets):
            self.level.append(term)
            if len(self.level) == _SUMS_AT_ONCE:
                self._add_level()
            return
        if row not in self.scattered:
            steps = (f.mul(f.cast("sext", index, "i64"), stride) for index, stride in varying)
            distance = f.spread(reduce(f.add, steps, memory.apart or i64(0)), self.lanes)
            self.scattered[row] = _Row(distance, bool(indices) and memory.is_dense(-1), sets, [])
        self.scattered[row].terms.append((column or 0, term))
        if sum(len(each.terms) for each in self.scattered.values()) == _MAX_WAITING:
            self.finish()

    def finish(self) -> None:
        self._add_level()
        for row in self.scattered.values():
            self._scatter(row)
        self.scattered.clear()

    def _add_level(self) -> None:
        totals = add_lanes(self.f, [term.value for term in self.level])
        for term, total in zip(self.level, totals, strict=True):
            _add_to(self.f, term.place, total)
        self.level.clear()

    def _scatter(self, row: _Row) -> None:
        """Lane by lane, and in order, since they may meet. Those with only zeros are left out."""
        f, bits, values = self.f, f"i{self.lanes}", [term.value for _, term in row.terms]
        size = BITS[values[0].element] // 8
        runs = list(rows.runs(row.terms, size)) if row.is_dense else [[t] for _, t in row.terms]
        packed = [rows.by_lanes(f, [term.value for term in run]) for run in runs]
        distances = Variable(f, row.distance)
        spilled = [Variable(f, x if row.sets else widened(f, x)) for x in packed]
        matters = reduce(partial(f.binary, "or"), (is_nonzero(f, value) for value in values))
        pending = Variable(f, f.cast("bitcast", matters, bits, 0))
        with f.forever() as done:
            left = pending.get()
            f.leave_unless(f.compare("ne", left, 0), done)
            lane = f.call(f"llvm.cttz.{bits}", bits, [left, constant("i1", 1)])
            lane = f.cast("zext", lane, "i64")
            distance = f.load("i64", f.offset(distances.slot, f.mul(lane, 8)))
            for run, spill in zip(runs, spilled, strict=True):
                step = spill.lanes // self.lanes * BITS[spill.element] // 8
                count, cell = len(run) if len(run) > 1 else 0, f.offset(run[0].place, distance)
                part = f.load(spill.element, f.offset(spill.slot, f.mul(lane, step)), count)
                f.store(part, cell) if row.sets else _add_to(f, cell, part)
            pending.set(f.binary("and", left, f.sub(left, 1)))


def is_nonzero(f: Function, value: Operand) -> Operand:
    return f.compare("une" if value.is_float else "ne", value, 0)


def count_true(f: Function, flags: Operand) -> Operand:
    bits = f.cast("bitcast", flags, f"i{flags.lanes or 1}", 0)
    return f.intrinsic("ctpop", f.cast("zext", bits, "i64"))


def widened(f: Function, value: Operand) -> Operand:
    return f.cast("fpext", value, "double") if value.is_float else value


def add_lanes(f: Function, vectors: Sequence[Operand]) -> list[Operand]:
    floats = iter(merging.across(f, [_folded(f, x) for x in vectors if x.is_float]))
    return [next(floats) if x.is_float else f.reduce("add", x) for x in vectors]


def _folded(f: Function, x: Operand) -> Operand:
    """Several registers as one, which takes no shuffles."""
    return merging.fold(f, x, f.add, 512 // BITS[x.element])


def _add_to(f: Function, cell: Operand, term: Operand) -> None:
    term = widened(f, term)
    f.store(f.add(f.load(term.element, cell, term.lanes), term), cell)
