"""Adds the lanes' terms straight into a summed output, with no buffer for each lane."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from functools import partial, reduce
from typing import Any, NamedTuple

from lanewise._devices.cpu.codegen import merging
from lanewise._devices.cpu.codegen.llvm_text import BITS, Function, Operand, Variable, constant, i64
from lanewise._devices.cpu.codegen.memory import Memory, product

# More would only be spilled from the registers.
_MAX_WAITING = 32
_SUMS_AT_ONCE = 4


class _Term(NamedTuple):
    """`value` is zero in idle lanes. `place` is where it goes, before each lane's own distance."""

    place: Operand
    value: Operand


class SharedSums:
    """The terms of one block of statements. They wait, so that several can share their work.

    Terms whose lanes meet in one cell share their shuffles, and scattered ones their loop over the
    lanes. Nothing reads a summed output, so the delay cannot be seen.
    """

    def __init__(self, f: Function, lanes: int) -> None:
        self.f, self.lanes = f, lanes
        self.level: list[_Term] = []
        self.scattered: dict[Any, list[_Term]] = defaultdict(list)
        self.distances: dict[Any, Operand] = {}

    def add(
        self, key: Any, memory: Memory, indices: Sequence[Operand], value: Operand, sets: bool
    ) -> None:
        """`key` is the same for terms whose lanes lie equally far apart. A term that `sets` is the
        only one of its cell."""
        f, place, distances = self.f, memory.base, [memory.apart] if memory.apart else []
        for index, stride in zip(indices, memory.strides, strict=True):
            if not index.lanes:
                place = f.offset(place, product(f, f.cast("sext", index, "i64"), stride))
            elif (key, sets) not in self.distances:
                distances.append(f.mul(f.cast("sext", index, "i64"), stride))
        term = _Term(place, f.spread(value, self.lanes))
        if distances or (key, sets) in self.distances or sets:
            if (key, sets) not in self.distances:
                self.distances[key, sets] = f.spread(reduce(f.add, distances, i64(0)), self.lanes)
            self.scattered[key, sets].append(term)
        else:
            self.level.append(term)
        if len(self.level) == _SUMS_AT_ONCE:
            self._add_level()
        if sum(map(len, self.scattered.values())) == _MAX_WAITING:
            self.finish()

    def finish(self) -> None:
        self._add_level()
        for key, terms in self.scattered.items():
            self._scatter(self.distances[key], terms, sets=key[1])
        self.scattered.clear()
        self.distances.clear()

    def _add_level(self) -> None:
        totals = add_lanes(self.f, [term.value for term in self.level])
        for term, total in zip(self.level, totals, strict=True):
            _add_to(self.f, term.place, widened(self.f, total))
        self.level.clear()

    def _scatter(self, distance: Operand, terms: list[_Term], sets: bool) -> None:
        """Lane by lane, and in order, since they may meet. Those with only zeros are left out."""
        f, bits = self.f, f"i{self.lanes}"
        values = [term.value if sets else widened(f, term.value) for term in terms]
        matters = reduce(partial(f.binary, "or"), (is_nonzero(f, term.value) for term in terms))
        pending = Variable(f, f.cast("bitcast", matters, bits, 0))
        spilled = [Variable(f, each) for each in (distance, *values)]
        with f.forever() as done:
            left = pending.get()
            f.leave_unless(f.compare("ne", left, 0), done)
            lane = f.call(f"llvm.cttz.{bits}", bits, [left, constant("i1", 1)])
            lane = f.cast("zext", lane, "i64")
            own, *parts = (
                f.load(each.element, f.offset(each.slot, f.mul(lane, BITS[each.element] // 8)))
                for each in spilled
            )
            for term, part in zip(terms, parts, strict=True):
                cell = f.offset(term.place, own)
                f.store(part, cell) if sets else _add_to(f, cell, part)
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
    while x.lanes * BITS[x.element] > 512:
        half = x.lanes // 2
        x = f.add(f.shuffle(x, x, range(half)), f.shuffle(x, x, range(half, x.lanes)))
    return x


def _add_to(f: Function, cell: Operand, term: Operand) -> None:
    f.store(f.add(f.load(term.element, cell), term), cell)
