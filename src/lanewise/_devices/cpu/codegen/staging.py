"""Moves a group of items between the caller's layout and one with an item in each lane."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace

from lanewise._devices.cpu.codegen.llvm_text import Function, Operand, i64, vector
from lanewise._devices.cpu.codegen.memory import Memory, RowMemory, dense_strides, product
from lanewise._devices.cpu.codegen.shared_sums import add_lanes, widened
from lanewise._devices.cpu.scheduling.config import Access

# A buffer this small is only ever indexed by constants here, so that it can live in registers.
_MAX_UNROLLED_CELLS = 96
_FEW_CELLS = 16
# AVX2 has no masked moves for narrower elements.
_MIN_MASKED_BYTES = 4


@contextmanager
def every_cell(f: Function, shape: Sequence[Operand]) -> Iterator[list[Operand]]:
    with ExitStack() as loops:
        yield [loops.enter_context(f.count(size)) for size in shape]


def lane_offsets(f: Function, lanes: int, step: Operand, remaining: Operand) -> Operand:
    """Lanes past the end of a row repeat its last item."""
    return f.mul(f.intrinsic("smin", vector("i64", range(lanes)), f.sub(remaining, 1)), step)


def real_lanes(f: Function, lanes: int, remaining: Operand) -> Operand:
    """For a short row."""
    return f.compare("slt", vector("i32", range(lanes)), f.cast("trunc", remaining, "i32"))


class StagingBuffer:
    """`inside` is the array that the body sees. The caller's items lie `step` bytes apart.

    An `indexed` one has to stay in memory, since the body's indices are not all constants. A small
    one may live in registers, so the loops here work on its `spill`, a copy in memory.
    """

    def __init__(
        self, inside: Memory, shape: Sequence[Operand], access: Access, step: Operand, indexed: bool
    ) -> None:
        self.f, self.lanes = inside.f, inside.lanes
        self.inside, self.shape, self.access, self.step = inside, shape, access, step
        self.cell_bytes = inside.storage.size * self.lanes
        self.bytes = dense_strides(self.f, shape, self.cell_bytes)[0]
        self.cells = dense_strides(self.f, shape, 1)[0]
        fixed = [int(size.text) for size in shape if size.text.isdigit()]
        is_small = len(fixed) == len(shape) and math.prod(fixed) <= (
            _FEW_CELLS if indexed else _MAX_UNROLLED_CELLS
        )
        self.small = fixed if is_small else None
        self.spill = inside
        if is_small:
            self.spill = replace(inside, base=self.f.stack("i8", max(int(self.bytes.text), 2)))

    def clear(self) -> None:
        self.f.clear(self.inside.base, self.bytes)

    def move(self, outside: Memory, remaining: Operand, inward: bool) -> None:
        """`outside` is the first item of the group."""
        f, size = self.f, outside.storage.size
        tile = min(max(16 // size, 2), 4)
        is_slow = f.compare("slt", remaining, self.lanes)
        if self.access.step == "adjacent":
            fast = self._by_columns
        elif self.access.step == "packed" and self.small and 0 < math.prod(self.small) < tile:
            fast = self._by_shuffles
        elif self.access.core == "dense" and not (
            self.small is not None and math.prod(self.small) < tile
        ):
            fast = self._by_tiles
            is_slow = f.binary("or", is_slow, f.compare("slt", self.cells, tile))
        elif self.access.core == "rows" and self.small and self.small[-1] > 1:
            fast, tile = self._by_rows, tile if self.small[-1] >= tile else 2
        else:
            self._by_cells(outside, remaining, inward)
            return
        for slow in f.either(is_slow, rare=True):
            if slow and fast == self._by_columns and size >= _MIN_MASKED_BYTES:
                self._by_short_columns(outside, remaining, inward)
            elif slow:
                self._by_items(outside, remaining, inward)
            else:
                fast(outside, tile, inward)

    def add_to(self, outside: Memory, remaining: Operand) -> None:
        """Add each lane's cells to its item's, which other lanes may share."""
        f = self.f
        self._copy_spill(inward=False)
        with f.count(f.intrinsic("smin", remaining, self.lanes)) as lane:
            item, own = self._lane(outside, lane, lane)
            with every_cell(f, self.shape) as cell:
                term, total = own.load(cell), item.load(cell)
                item.store(cell, f.add(total, f.cast("fpext", term, total.element)))

    def add_up(self, outside: Memory) -> None:
        """Add all lanes' cells to the one array that they share."""
        f = self.f
        self._copy_spill(inward=False)
        with every_cell(f, self.shape) as cell:
            (total,) = add_lanes(f, [widened(f, self.spill.load(cell))])
            outside.store(cell, f.add(outside.load(cell), total))

    def _copy_spill(self, inward: bool) -> None:
        if self.spill is not self.inside:
            ends = (self.inside.base, self.spill.base)
            self.f.copy(*(ends if inward else ends[::-1]), self.bytes)

    def _by_cells(self, outside: Memory, remaining: Operand, inward: bool) -> None:
        apart = lane_offsets(self.f, self.lanes, self.step, remaining)
        far = replace(outside, lanes=self.lanes, apart=apart)
        source, target = (far, self.spill) if inward else (self.spill, far)
        if not inward:
            self._copy_spill(inward)
        with every_cell(self.f, self.shape) as cell:
            target.store(cell, source.load(cell))
        if inward:
            self._copy_spill(inward)

    def _by_items(self, outside: Memory, remaining: Operand, inward: bool) -> None:
        """For the rare group that is not full. This is a loop, so it is quick to compile."""
        f = self.f
        if not inward:
            self._copy_spill(inward)
        with f.count(i64(self.lanes)) as lane:
            item, own = self._lane(outside, f.intrinsic("smin", lane, f.sub(remaining, 1)), lane)
            source, target = (item, own) if inward else (own, item)
            with every_cell(f, self.shape) as cell:
                target.store(cell, source.load(cell))
        if inward:
            self._copy_spill(inward)

    def _lane(self, outside: Memory, item: Operand, lane: Operand) -> tuple[Memory, Memory]:
        """One item of the caller's, and one lane of the buffer."""
        f, spill = self.f, self.spill
        own = replace(spill, base=f.offset(spill.base, f.mul(lane, spill.storage.size)), lanes=0)
        return replace(outside, base=f.offset(outside.base, f.mul(item, self.step))), own

    def _by_columns(self, outside: Memory, tile: int, inward: bool) -> None:
        """The items' copies of each cell already lie side by side."""
        near = replace(outside, lanes=self.lanes)
        source, target = (near, self.inside) if inward else (self.inside, near)
        if self.small is None:
            with every_cell(self.f, self.shape) as cell:
                target.store(cell, source.load(cell))
            return
        for at in itertools.product(*map(range, self.small)):
            target.store(list(map(i64, at)), source.load(list(map(i64, at))))

    def _by_short_columns(self, outside: Memory, remaining: Operand, inward: bool) -> None:
        """The same under a mask, since a row shorter than the lanes has no group that is full."""
        f, lanes = self.f, self.lanes
        is_real = real_lanes(f, lanes, remaining)
        near = RowMemory(f, outside.base, outside.strides, outside.storage, lanes)
        last, _ = self._lane(outside, f.sub(remaining, 1), i64(0))
        if not inward:
            self._copy_spill(inward)
        with every_cell(f, self.shape) as cell:
            if inward:
                repeated = f.spread(last.load(cell), lanes)
                self.spill.store(cell, f.select(is_real, near.load(cell, is_real), repeated))
            else:
                near.store(cell, self.spill.load(cell), is_real)
        if inward:
            self._copy_spill(inward)

    def _flat(self) -> Memory:
        return replace(self.inside, strides=[i64(self.cell_bytes)])

    def _by_shuffles(self, outside: Memory, tile: int, inward: bool) -> None:
        """Items of two or three cells, end to end: each `tile` of them is sorted in its block."""
        f, storage, flat, cells = self.f, outside.storage, self._flat(), int(self.cells.text)
        # Row r holds the r-th `tile` cells of every block of items.
        places = [
            [
                f.offset(outside.base, (first * cells + r * tile) * storage.size)
                for first in range(0, self.lanes, tile)
            ]
            for r in range(cells)
        ]
        if inward:
            rows = [f.concatenate([f.load(storage.raw, at, tile) for at in row]) for row in places]
            for cell in range(cells):
                picks = [divmod(item * cells + cell, tile) for item in range(tile)]
                flat.store([i64(cell)], storage.decode(f, _pick(f, rows, picks)))
            return
        columns = [storage.encode(f, flat.load([i64(cell)])) for cell in range(cells)]
        for r, row in enumerate(places):
            mixed = _pick(f, columns, [divmod(r * tile + k, cells)[::-1] for k in range(tile)])
            for block, at in enumerate(row):
                f.store(f.shuffle(mixed, mixed, range(block * tile, (block + 1) * tile)), at)

    def _by_tiles(self, outside: Memory, tile: int, inward: bool) -> None:
        """Transpose `tile` cells of every item at a time. The last tile overlaps the one before."""
        f = self.f
        if self.small is None:
            last = f.sub(self.cells, tile)
            with f.count(self.cells, tile) as start:
                first = f.intrinsic("smin", start, last)
                self._tile(outside, first, [f.add(first, k) for k in range(tile)], inward)
            return
        self._by_stretch(outside, 0, math.prod(self.small), tile, inward)

    def _by_rows(self, outside: Memory, tile: int, inward: bool) -> None:
        """For a small item whose rows lie apart, as in a corner of a larger matrix."""
        assert self.small
        *outer, length = self.small
        for number, at in enumerate(itertools.product(*map(range, outer))):
            row = replace(outside, base=outside.places([*map(i64, at), i64(0)], None))
            self._by_stretch(row, number * length, length, tile, inward)

    def _by_stretch(self, outside: Memory, first: int, cells: int, tile: int, inward: bool) -> None:
        for begin in range(0, cells, tile):
            at = min(begin, cells - tile)
            self._tile(outside, i64(at), [i64(first + at + k) for k in range(tile)], inward)

    def _tile(self, outside: Memory, at: Operand, cells: list[Operand], inward: bool) -> None:
        """These `cells` of the buffer lie from cell `at` on in each item."""
        f, storage, flat, tile = self.f, outside.storage, self._flat(), len(cells)
        start = f.offset(outside.base, product(f, at, i64(storage.size)))
        places = [f.offset(start, product(f, i64(lane), self.step)) for lane in range(self.lanes)]
        if inward:
            pieces = [f.load(storage.raw, place, tile) for place in places]
            rows = [f.concatenate(pieces[row::tile]) for row in range(tile)]
            for cell, column in zip(cells, _transpose(f, rows), strict=True):
                flat.store([cell], storage.decode(f, column))
            return
        rows = _transpose(f, [storage.encode(f, flat.load([cell])) for cell in cells])
        for lane, place in enumerate(places):
            row, first = rows[lane % tile], lane - lane % tile
            f.store(f.shuffle(row, row, range(first, first + tile)), place)


def _pick(f: Function, sources: list[Operand], picks: Sequence[tuple[int, int]]) -> Operand:
    """Place k of each block takes `picks[k]`: a source, and a place in the same block of it."""
    size, lanes, result = len(picks), sources[0].lanes, sources[0]
    kept = [place for _, place in picks]
    for number, source in enumerate(sources[1:], 1):
        block = [lanes + at if own == number else kept[k] for k, (own, at) in enumerate(picks)]
        result = f.shuffle(
            result, source, [first + k for first in range(0, lanes, size) for k in block]
        )
        kept = list(range(size))
    return result


def _transpose(f: Function, rows: list[Operand]) -> list[Operand]:
    """Transpose each square block of two or four rows, never moving data between blocks."""
    size, lanes = len(rows), rows[0].lanes

    def mix(a: Operand, b: Operand, pattern: Sequence[int]) -> Operand:
        """In `pattern`, `size` and above are places in b's block."""
        firsts = range(0, lanes, size)
        return f.shuffle(
            a, b, [at + k % size + k // size * lanes for at in firsts for k in pattern]
        )

    if size == 2:
        return [mix(rows[0], rows[1], pattern) for pattern in ((0, 2), (1, 3))]
    columns = []
    for pairs in ((0, 4, 1, 5), (2, 6, 3, 7)):
        top, bottom = mix(rows[0], rows[1], pairs), mix(rows[2], rows[3], pairs)
        columns += [mix(top, bottom, (0, 1, 4, 5)), mix(top, bottom, (2, 3, 6, 7))]
    return columns
