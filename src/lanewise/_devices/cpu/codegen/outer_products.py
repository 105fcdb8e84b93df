"""Collects the vectors of many outer products, and adds them to a matrix as one matrix product.

Each entry of a vector has a row in a panel, which fills with that entry from every lane and every
hand-over. A cell of the matrix then gains the dot product of two rows.
"""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial, reduce

from lanewise._compiler.passes.outer_products import Ports
from lanewise._devices.cpu.codegen import merging
from lanewise._devices.cpu.codegen.arithmetic import Arithmetic
from lanewise._devices.cpu.codegen.llvm_text import (
    BITS,
    ELEMENTS,
    Function,
    Operand,
    Variable,
    constant,
    i64,
)
from lanewise._devices.cpu.codegen.memory import Memory, dense_strides
from lanewise._devices.cpu.codegen.runtime import Runtime
from lanewise._devices.cpu.target import Target

_ROW_BYTES = 2048
# Rows that are a power of two apart would crowd the same few places in the cache.
_ROW_STRIDE = _ROW_BYTES + 64
_TILE_COLUMNS = 4


class Panels:
    """The vectors that wait to be added to `total`, which is in float64."""

    def __init__(
        self, ports: Ports, total: Memory, runtime: Runtime, target: Target, lanes: int
    ) -> None:
        f = self.f = runtime.f
        self.ports, self.total, self.runtime, self.target = ports, total, runtime, target
        self.element, self.lanes = ELEMENTS[ports.array.type], lanes
        self.used = Variable(f, i64(0))
        # The counts, the first cell's distance into `total`, and the bytes of a step along each.
        self.shape = [Variable(f, i64(0)) for _ in range(2 * ports.depth + 1)]
        self.bases = [Variable(f, constant("ptr", 0)) for _ in range(2)]
        self.step = lanes * BITS[self.element] // 8

    def store(
        self, port: object, indices: Sequence[Operand], value: Operand, mask: Operand | None
    ) -> None:
        f = self.f
        if port is self.ports.begin:
            self._begin(indices)
        elif port is self.ports.end:
            self.used.set(f.add(self.used.get(), self.step))
        else:
            side = int(port is self.ports.right)
            value = f.spread(value if mask is None else f.select(mask, value, 0.0), self.lanes)
            f.store(value, f.offset(self._row(side, indices), self.used.get()))

    def _counts(self, side: int) -> list[Operand]:
        *matrices, rows, columns = (each.get() for each in self.shape[: self.ports.depth])
        return [*matrices, columns if side else rows]

    def _row(self, side: int, indices: Sequence[Operand]) -> Operand:
        strides = dense_strides(self.f, self._counts(side), _ROW_STRIDE)[1:]
        return self.f.offset(self.bases[side].get(), _dot(self.f, indices, strides))

    def _begin(self, given: Sequence[Operand]) -> None:
        f, depth, rank = self.f, self.ports.depth, len(self.total.strides)
        first, *others = (
            _dot(f, given[start : start + rank], self.total.strides)
            for start in range(depth, len(given), rank)
        )
        counts = [f.intrinsic("smax", count, 0) for count in given[:depth]]
        shape = [*counts, first, *(f.sub(other, first) for other in others)]
        changes = (
            f.compare("ne", old.get(), new) for old, new in zip(self.shape, shape, strict=True)
        )
        is_full = f.compare("eq", self.used.get(), _ROW_BYTES)
        with f.when(reduce(partial(f.binary, "or"), changes, is_full)):
            self.flush()
            for old, new in zip(self.shape, shape, strict=True):
                old.set(new)
            for side, base in enumerate(self.bases):
                base.set(self.runtime.reserve(self._counts(side), _ROW_STRIDE))

    def flush(self) -> None:
        f, depth = self.f, self.ports.depth
        shape = [each.get() for each in self.shape]
        counts, first, steps = shape[:depth], shape[depth], shape[depth + 1 :]
        name = _define(f, self.element, self.lanes, self.target)
        with f.when(f.compare("ne", self.used.get(), 0)), ExitStack() as loops:
            matrix = [loops.enter_context(f.count(count)) for count in counts[:-2]]
            cell = f.offset(self.total.base, f.add(first, _dot(f, matrix, steps[:-2])))
            rows = [self._row(side, [*matrix, i64(0)]) for side in range(2)]
            # A tile is added whole where its columns lie side by side.
            swaps = f.compare("eq", steps[-2], 8)
            pairs = [
                (a, b) for x, y in (rows, counts[-2:], steps[-2:]) for a, b in ((x, y), (y, x))
            ]
            given = [f.select(swaps, b, a) for a, b in pairs]
            is_left_first = f.binary("xor", swaps, 1 - self.ports.side)
            f.call(name, "i64", [*given, cell, self.used.get(), is_left_first], declare=None)
        self.used.set(i64(0))


def _dot(f: Function, indices: Sequence[Operand], strides: Sequence[Operand]) -> Operand:
    return reduce(f.add, map(f.mul, indices, strides), i64(0))


def _define(caller: Function, element: str, lanes: int, target: Target) -> str:
    name = f"add_products.{element}"
    if name not in caller.declarations:
        f = _Multiplier(name, element, lanes, target).f
        caller.declarations |= {**f.declarations, name: f.text()}
    return name


class _Multiplier:
    """The function that adds the dot products of all pairs of rows, a tile of them at a time."""

    def __init__(self, name: str, element: str, lanes: int, target: Target) -> None:
        types = ["ptr noalias"] * 2 + ["i64"] * 4 + ["ptr noalias", "i64", "i1"]
        attributes = f'noinline "min-legal-vector-width"="{8 * target.vector_bytes}"'
        f = self.f = Function(f"internal i64 @{name}", types, attributes)
        self.left, self.right, height, width, down, across, *rest = f.parameters
        total, self.used, self.is_left_first = rest
        self.arithmetic = Arithmetic(f, target)
        self.element, self.size = element, BITS[element] // 8
        self.lanes = min(lanes, target.vector_bytes // self.size)
        tall = 4 if target.registers == 32 else 3
        spare = f.stack(element, tall * _TILE_COLUMNS)
        with f.count(height, tall) as top, f.count(width, _TILE_COLUMNS) as start:
            # Past an edge, the last row stands in.
            lefts = [self.row(self.left, f.add(top, k), height) for k in range(tall)]
            rights = [self.row(self.right, f.add(start, k), width) for k in range(_TILE_COLUMNS)]
            sums = self.tile(lefts, rights)
            corner = f.offset(total, _dot(f, (top, start), (down, across)))
            rows = f.intrinsic("smin", f.sub(height, top), tall)
            columns = f.intrinsic("smin", f.sub(width, start), _TILE_COLUMNS)
            every = reduce(f.add, sums)
            tests = [("eq", rows, tall), ("eq", columns, _TILE_COLUMNS), ("eq", across, 8)]
            is_whole = f.reduce("and", f.compare("ord", every, every))
            for test in tests:
                is_whole = f.binary("and", is_whole, f.compare(*test))
            for whole in f.either(is_whole):
                for k, line in enumerate(sums):
                    if whole:
                        self.add(f.offset(corner, f.mul(down, k)), line)
                    else:
                        f.store(line, f.offset(spare, k * _TILE_COLUMNS * self.size))
                if whole:
                    continue
                with f.count(rows) as i, f.count(columns) as j:
                    place = f.mul(f.add(f.mul(i, _TILE_COLUMNS), j), self.size)
                    term = Variable(f, f.load(element, f.offset(spare, place)))
                    with f.when(f.compare("uno", term.get(), term.get()), rare=True):
                        left = self.row(self.left, f.add(top, i), height)
                        term.set(self.careful(left, self.row(self.right, f.add(start, j), width)))
                    self.add(f.offset(corner, _dot(f, (i, j), (down, across))), term.get())
        f.close(i64(0))

    def row(self, panel: Operand, number: Operand, count: Operand) -> Operand:
        f = self.f
        return f.offset(panel, f.mul(f.intrinsic("smin", number, f.sub(count, 1)), _ROW_STRIDE))

    def read(self, row: Operand, place: Operand) -> Operand:
        return self.f.load(self.element, self.f.offset(row, place), self.lanes)

    def add(self, cell: Operand, term: Operand) -> None:
        f = self.f
        f.store(f.add(f.load("double", cell, term.lanes), f.cast("fpext", term, "double")), cell)

    def tile(self, lefts: list[Operand], rights: list[Operand]) -> list[Operand]:
        """A vector of dot products for each left row."""
        f, zero = self.f, constant(self.element, 0)
        sums = [[Variable(f, zero, self.lanes) for _ in rights] for _ in lefts]
        with f.count(self.used, self.lanes * self.size) as place:
            factors = [self.read(row, place) for row in lefts]
            for column, row in enumerate(rights):
                other = self.read(row, place)
                for factor, line in zip(factors, sums, strict=True):
                    line[column].set(
                        self.arithmetic.multiply_add(factor, other, line[column].get())
                    )
        return [f.gather(merging.across(f, [each.get() for each in line])) for line in sums]

    def careful(self, left: Operand, right: Operand) -> Operand:
        """One dot product again, with no NaN from a zero in the first operand of `scale`."""
        f = self.f
        total = Variable(f, constant(self.element, 0), self.lanes)
        with f.count(self.used, self.lanes * self.size) as place:
            a, b = self.read(left, place), self.read(right, place)
            is_zero = f.compare("oeq", f.select(self.is_left_first, a, b), 0.0)
            total.set(
                f.select(is_zero, total.get(), self.arithmetic.multiply_add(a, b, total.get()))
            )
        return merging.across(f, [total.get()])[0]
