"""Loads and stores of array cells, for one item or for one item in each lane."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass

import numpy as np

from lanewise._devices.cpu.codegen.llvm_text import Function, Operand, constant, i64, vector
from lanewise._devices.cpu.codegen.storage import Storage

_MAX_TRIED_CELLS = 16


def product(f: Function, a: Operand, b: Operand) -> Operand:
    """a * b, as a constant where both are."""
    if a.text.isdigit() and b.text.isdigit():
        return i64(int(a.text) * int(b.text))
    return f.binary("mul" if a.lanes or b.lanes else "mul nsw", a, b)


def dense_strides(f: Function, shape: Sequence[Operand], cell_bytes: int) -> list[Operand]:
    """The bytes in the whole array, then the stride of each axis in C order."""
    strides = [i64(cell_bytes)]
    for size in reversed(shape):
        strides.insert(0, product(f, strides[0], size))
    return strides


def pinned(f: Function, loaded: Operand) -> Operand:
    """LLVM 22 moves a masked load down to a select on the same mask, even past a store."""
    return f.unary("freeze", loaded)


def constant_table(f: Function, data: np.ndarray, type_: str) -> Memory:
    """An array that is part of the code, and that all lanes share."""
    name, text = f"@table{len(f.declarations)}", "\\" + data.tobytes().hex("\\")
    start = f'c"{text}"' if data.size else "zeroinitializer"
    f.declarations[name] = f"{name} = private constant [{data.nbytes} x i8] {start}, align 64"
    strides = dense_strides(f, list(map(i64, data.shape)), data.itemsize)[1:]
    return Memory(f, Operand("ptr", 0, name), strides, Storage(data.dtype.name, type_))


@dataclass
class Memory:
    """With no `lanes`, all lanes see one array. Otherwise each has its own, `apart` from the base.

    Where `apart` is None, the lanes' copies of each cell lie side by side, as one vector.
    """

    f: Function
    base: Operand
    strides: Sequence[Operand]
    storage: Storage
    lanes: int = 0
    apart: Operand | None = None
    shape: Sequence[Operand] = ()

    def is_dense(self, axis: int) -> bool:
        return self.strides[axis].text == str(self.storage.size)

    def load(self, indices: Sequence[Operand], mask: Operand | None = None) -> Operand:
        if candidates := self._candidates(indices):
            found = self.load(candidates[0][1])
            for is_here, cell in candidates[1:]:
                found = self.f.select(is_here, self.load(cell), found)
            return found
        return self.storage.decode(self.f, self._read(self.places(indices, mask)))

    def store(
        self, indices: Sequence[Operand], value: Operand, mask: Operand | None = None
    ) -> None:
        f = self.f
        if candidates := self._candidates(indices):
            for is_here, cell in candidates:
                self.store(cell, value, is_here if mask is None else f.binary("and", mask, is_here))
            return
        places = self.places(indices, mask)
        raw = f.spread(self.storage.encode(f, value), self.lanes)
        if mask is not None and self.lanes:
            # An idle lane rewrites a cell of its own item, which no other thread touches.
            # The freeze keeps LLVM from making that a masked store, which is slow before AVX-512.
            raw, mask = f.unary("freeze", f.select(mask, raw, self._read(places))), None
        if not places.lanes:
            f.store(raw, places)
            return
        for lane in range(places.lanes):
            with nullcontext() if mask is None else f.when(f.extract(mask, lane)):
                f.store(f.extract(raw, lane), f.extract(places, lane))

    def _candidates(self, indices: Sequence[Operand]) -> list[tuple[Operand, list[Operand]]]:
        """Where lanes differ along one short axis, trying each cell beats moving lane by lane."""
        axes = [axis for axis, index in enumerate(indices) if index.lanes]
        if len(axes) != 1 or not self.shape or not self.lanes:
            return []
        (axis,), length = axes, self.shape[axes[0]].text
        if not length.isdigit() or int(length) > _MAX_TRIED_CELLS:
            return []
        index = self.f.cast("trunc", indices[axis], "i32")
        return [
            (self.f.compare("eq", index, k), [*indices[:axis], i64(k), *indices[axis + 1 :]])
            for k in range(int(length))
        ]

    def _read(self, places: Operand) -> Operand:
        f, raw, lanes = self.f, self.storage.raw, places.lanes
        if not lanes:
            return f.load(raw, places, self.lanes)
        every, unset = f.spread(constant("i1", 1), lanes), Operand(raw, lanes, "poison")
        name = f"llvm.masked.gather.{self._vector_name(lanes)}.v{lanes}p0"
        return f.call(name, raw, [places, constant("i32", 1), every, unset], lanes)

    def _vector_name(self, lanes: int) -> str:
        raw = self.storage.raw
        return f"v{lanes}" + {"float": "f32", "double": "f64"}.get(raw, raw)

    def places(self, indices: Sequence[Operand], mask: Operand | None) -> Operand:
        """One address for all lanes, or one for each."""
        f, base, scattered = self.f, self.base, self.apart
        for index, stride in zip(indices, self.strides, strict=True):
            if not index.lanes:
                base = f.offset(base, product(f, f.cast("sext", index, "i64"), stride))
                continue
            if scattered is None:
                step = self.storage.size if self.lanes else 0
                scattered = vector("i64", [lane * step for lane in range(index.lanes)])
            # Some lane is at work, so the axis is not empty and 0 is safe for the idle ones.
            safe = index if mask is None else f.select(mask, index, 0)
            # Frozen, so that LLVM keeps a 32-bit index narrow for the gather.
            safe = f.cast("sext", f.unary("freeze", safe), "i64")
            scattered = f.add(scattered, product(f, safe, stride))
        return base if scattered is None else f.offset(base, scattered)


@dataclass
class RowMemory(Memory):
    """The lanes take neighbouring cells of one array, starting at the cell that the indices name.

    The cells of idle lanes may lie outside the array, unless it `may_load_all`.
    """

    is_reversed: bool = False
    may_load_all: bool = False

    def load(self, indices: Sequence[Operand], mask: Operand | None = None) -> Operand:
        f, raw, start = self.f, self.storage.raw, self._start(indices)
        if mask is None or self.may_load_all:
            cells = f.load(raw, start, self.lanes)
        else:
            given = [
                start,
                constant("i32", 1),
                self._turn(mask),
                f.spread(constant(raw, 0), self.lanes),
            ]
            cells = pinned(f, f.call(self._masked("load"), raw, given, self.lanes))
        return self.storage.decode(f, self._turn(cells))

    def store(
        self, indices: Sequence[Operand], value: Operand, mask: Operand | None = None
    ) -> None:
        f, start = self.f, self._start(indices)
        cells = self._turn(self.storage.encode(f, value))
        if mask is None:
            f.store(cells, start)
        else:
            f.call(
                self._masked("store"), "void", [cells, start, constant("i32", 1), self._turn(mask)]
            )

    def _masked(self, action: str) -> str:
        return f"llvm.masked.{action}.{self._vector_name(self.lanes)}.p0"

    def _turn(self, x: Operand) -> Operand:
        x = self.f.spread(x, self.lanes)
        return self.f.shuffle(x, x, range(self.lanes)[::-1]) if self.is_reversed else x

    def _start(self, indices: Sequence[Operand]) -> Operand:
        f = self.f
        distance = i64((1 - self.lanes) * self.storage.size * self.is_reversed)
        for index, stride in zip(indices, self.strides, strict=True):
            distance = f.add(distance, f.mul(index, stride))
        return f.offset(self.base, distance, inbounds=False)


@dataclass(kw_only=True)
class ShortRowMemory(RowMemory):
    """Only the `real` lanes have cells."""

    real: Operand

    def load(self, indices: Sequence[Operand], mask: Operand | None = None) -> Operand:
        return super().load(indices, self.real)

    def store(
        self, indices: Sequence[Operand], value: Operand, mask: Operand | None = None
    ) -> None:
        both = self.real if mask is None else self.f.binary("and", self.real, mask)
        super().store(indices, value, both)


@dataclass(kw_only=True)
class PartedMemory(Memory):
    """Each `part` of the lanes takes neighbouring items, from its place in `starts` on.

    The parts may overlap. Lanes past the last part read zeros.
    """

    part: int
    starts: Sequence[Operand]

    def load(self, indices: Sequence[Operand], mask: Operand | None = None) -> Operand:
        parts = [own.load(indices) for own in self._parts()]
        zeros = self.f.spread(constant(parts[0].element, 0), self.part)
        return self.f.concatenate(parts + [zeros] * (self.lanes // self.part - len(parts)))

    def store(
        self, indices: Sequence[Operand], value: Operand, mask: Operand | None = None
    ) -> None:
        def cut(x: Operand, number: int) -> Operand:
            x = self.f.spread(x, self.lanes)
            return self.f.shuffle(x, x, range(number * self.part, (number + 1) * self.part))

        for number, own in enumerate(self._parts()):
            own.store(indices, cut(value, number), mask and cut(mask, number))

    def _parts(self) -> Iterator[Memory]:
        f, size = self.f, i64(self.storage.size)
        for start in self.starts:
            base = f.offset(self.base, product(f, start, size))
            yield Memory(f, base, self.strides, self.storage, self.part)
