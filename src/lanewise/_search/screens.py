"""Screens hold a block of queries, and bound the keys of a tile of rows against them."""

from __future__ import annotations

import math
from functools import partial
from typing import Any

from lanewise._devices.cpu.target import current_target
from lanewise._dtypes import ITEMSIZE
from lanewise._hosts.results import lined_up
from lanewise._operator import HostProtocol, Operator
from lanewise._ops.builtin import pays
from lanewise._search import bounds, marks
from lanewise._search.bounds import QUERIES_IN_STEP
from lanewise._search.marks import WORD_BITS

# Up to here, a row is done before lanes would have turned it on its side.
_FEW_QUERIES, _WIDTH_PER_QUERY = 12, 12
_SUMS_AT_ONCE = 4
_FEW_GPU_QUERIES, _MIN_LIBRARY_WIDTH = 7, 17
_MIN_ROUNDED_WIDTH, _UNROLLED_WIDTH = 24, 16
# Words need enough queries to fill their lanes, or rows that repay rounding.
_MIN_QUERIES_FOR_WORDS, _MIN_CELLS_FOR_WORDS = 24, 1200
# For bytes and int16: past this share of a tile, scoring survivors costs more than was saved.
_MAX_SURVIVING = {4: 0.01, 2: 0.03}
# The library may multiply in TF32, which keeps 10 bits of each factor.
_TF32_ERROR = 2.0**-9 + 2.0**-19

_QUERY_BYTES = 16 * 2**20
_ANSWER_BYTES = 4 * 2**20
_GPU_BYTES = 80 * 2**20
_MANY_QUERIES, _CACHED_BYTES = 96, 8 * 2**20
_MAX_QUERIES = 2016
_MAX_TILE_ROWS = 2**17
_LINE_WORDS = 16
_IN_FLOAT32 = bounds.UNIT, bounds.OF_PRODUCT, marks.ROUNDED_QUERY, marks.MARK_ROUNDED


class Screen:
    """`dtype` is float32 or float64. `tile_rows` keeps a tile's memory to tens of megabytes."""

    def __init__(self, host: HostProtocol, queries: Any, dtype: str, metric: str) -> None:
        self.host, self.queries, self.dtype, self.metric = host, queries, dtype, metric
        self.count, self.width = queries.shape[-2:]
        self.margin = bounds.float_margin(self.width)

    def _run(self, operator: Operator, *inputs: Any, out: Any = None, **options: Any) -> Any:
        options["metric"] = self.metric
        dtype = "float32" if operator in _IN_FLOAT32 else self.dtype
        return self.host.run(operator, inputs, out, options, dtype)

    def _centre(self) -> Any:
        """Neighbours lie near the queries, so lengths from their mean give the tightest bounds."""
        if self.metric != "euclidean":
            return self.host.empty((1,), self.dtype, self.queries)
        columns = self.queries[..., None, :, :].swapaxes(-1, -2)
        return self.host.run(bounds.MIDDLE, [columns], None, {}, self.dtype)

    def _lined_up(self, rows: int, length: int, dtype: str) -> Any:
        return lined_up(self.host, (*self.queries.shape[:-2], rows, length), dtype, self.queries)


class BoundScreen(Screen):
    """Gives the bounds themselves, (..., queries, rows), for a batch of searches too."""

    def __init__(self, host: HostProtocol, queries: Any, dtype: str, metric: str) -> None:
        super().__init__(host, queries, dtype, metric)
        self.in_lanes = not (host.on_gpu(queries) or are_few(queries))
        step = QUERIES_IN_STEP if self.in_lanes else _SUMS_AT_ONCE
        is_exact = host.on_gpu(queries) or (not self.in_lanes and self.count < step)
        rows = queries if is_exact else padded(host, queries, step)
        self.units, self.lengths = self._run(bounds.PLAIN, rows)
        if are_few(queries):
            units, self.units = self.units, self._lined_up(rows.shape[-2], self.width, dtype)
            self.units[...] = units

    def bounds(self, tile: Any) -> Any:
        out = self._lined_up(self.units.shape[-2], tile.shape[-2], "float32")
        self._run(
            bounds.DIRECT_IN_LANES if self.in_lanes else bounds.DIRECT,
            tile,
            self.units[..., None, :, :],
            self.lengths[..., None, :],
            out=out.swapaxes(-1, -2),
            margin=self.margin,
        )
        return out[..., : self.count, :]

    @property
    def tile_rows(self) -> int:
        return max(answer_cells(self.host, self.queries) // math.prod(self.queries.shape[:-1]), 1)


class LibraryScreen(Screen):
    """Gives the same from the array library's matrix product, which suits a GPU."""

    def __init__(self, host: HostProtocol, queries: Any, dtype: str, metric: str) -> None:
        super().__init__(host, queries, dtype, metric)
        self.centre = self._centre()
        self.units, *self.sizes = self._run(bounds.UNIT, queries, self.centre)

    def bounds(self, tile: Any) -> Any:
        units, *sizes = self._run(bounds.UNIT, tile, self.centre)
        products = self.host.matmul(self.units, units.swapaxes(-1, -2), None)
        return self._run(
            bounds.OF_PRODUCT,
            products,
            *(size[..., None, :] for size in sizes),
            *(size[..., None] for size in self.sizes),
            out=products,
            margin=self.margin + self.width * 2.0**-23 + _TF32_ERROR,
            shrink=1 - self.margin,
        )

    @property
    def tile_rows(self) -> int:
        cells = math.prod(self.queries.shape[:-2]) * (self.count + self.width + 2)
        return max(answer_cells(self.host, self.queries) // cells, 1)


class WordScreen(Screen):
    """Gives one bit for each pair. It multiplies the shortest integers that rule enough out."""

    def __init__(self, host: HostProtocol, queries: Any, dtype: str, metric: str) -> None:
        super().__init__(host, queries, dtype, metric)
        self.centre, self.target = self._centre().reshape(-1), current_target()
        self.lanes = max(self.target.vector_bytes // 4, 8)
        least = _MIN_ROUNDED_WIDTH // (2 if self.count >= _MANY_QUERIES else 1)
        has_bytes = self.target.multiplies_bytes and self.width <= marks.MAX_BYTE_WIDTH
        self._start(1 if self.width < least else 4 if has_bytes else 2)

    def _start(self, digits: int) -> None:
        self.digits, rows = digits, padded(self.host, self.queries, self.lanes)
        count, dtype = -(-self.width // digits), self.dtype if digits == 1 else "float32"
        columns = self._lined_up(count, len(rows), dtype)
        # With two vectors of queries, the sums of so many rows fill the registers.
        at_once = 4 if count <= _UNROLLED_WIDTH else 12 if self.target.registers >= 32 else 6
        if digits == 1:
            lengths = self.host.empty((len(rows),), dtype, rows)
            self._run(bounds.PLAIN, rows, out=(columns.T, lengths))
            margin = bounds.float_margin(self.width, in_blocks=False)
            self.mark = partial(self._run, marks.MARK, margin=margin, at_once=at_once)
            self.prepared: tuple[Any, ...] = columns, lengths
            return
        terms = self._lined_up(4, len(rows), dtype)
        run = partial(self._run, margin=self.margin, digits=digits)
        run(marks.ROUNDED_QUERY, rows, self.centre, out=(columns.T, terms.T))
        pitch = max(1 << (count - 1).bit_length(), 128) + _LINE_WORDS
        self.mark = partial(run, marks.MARK_ROUNDED, pitch=pitch, at_once=at_once)
        self.prepared = self.centre, columns, terms

    def words(self, tile: Any, levels: Any, row_levels: Any = None) -> Any:
        """(words of rows, queries). Bits past the last row may be set."""
        host, mutual = self.host, row_levels is not None
        levels = padded(host, levels[:, None], self.lanes, math.inf)[:, 0]
        out = self._lined_up(-(-len(tile) // WORD_BITS), len(levels), "float32")
        own = row_levels if mutual else host.empty((WORD_BITS,), "float32", tile)
        own, whole = in_words(host, own, math.inf), len(tile) // WORD_BITS
        # Only a last block that is not full is copied.
        for part in (slice(0, whole), slice(whole, len(out))):
            if part.start < part.stop:
                blocks = in_words(host, tile[part.start * WORD_BITS : part.stop * WORD_BITS], 0)
                inputs = blocks, *self.prepared, levels, own[part] if mutual else own
                self.mark(*inputs, out=out[part], mutual=mutual)
        return out[:, : self.count]

    def review(self, needless: float, tile: Any) -> None:
        """`needless` of the tile's pairs survived the screen, beyond those that had to."""
        if needless > _MAX_SURVIVING.get(self.digits, math.inf) * self.count * len(tile):
            self._start(self.digits // 2)

    @property
    def tile_rows(self) -> int:
        words = min(_ANSWER_BYTES // 4 // (self.count + self.lanes), _MAX_TILE_ROWS // WORD_BITS)
        if self.count >= _MANY_QUERIES:
            # They leave many rows to score again, which the cache should still hold.
            words = min(words, _CACHED_BYTES // (WORD_BITS * 4 * max(self.width, 1)))
        return max(words, 1) * WORD_BITS


def in_words(host: HostProtocol, array: Any, value: float) -> Any:
    """Its first axis in blocks of rows, with `value` in the rows that fill the last."""
    whole = padded(host, array.reshape(len(array), math.prod(array.shape[1:])), WORD_BITS, value)
    return whole.reshape(len(whole) // WORD_BITS, WORD_BITS, *array.shape[1:])


def padded(host: HostProtocol, rows: Any, multiple: int, value: float = 0) -> Any:
    """With rows of `value` added. That also bounds how many query counts get compiled."""
    *batch, count, width = rows.shape
    if count % multiple == 0:
        return rows
    more = host.empty((*batch, count + -count % multiple, width), host.dtype_of(rows), rows)
    more[..., :count, :] = rows
    more[..., count:, :] = value
    return more


def are_few(queries: Any) -> bool:
    count, width = queries.shape[-2:]
    return bool(count <= min(_FEW_QUERIES, width // _WIDTH_PER_QUERY))


def suits_words(host: HostProtocol, queries: Any) -> bool:
    count, width = queries.shape[-2:]
    is_wide = count > _SUMS_AT_ONCE and count * width >= _MIN_CELLS_FOR_WORDS
    are_enough = (count >= _MIN_QUERIES_FOR_WORDS or is_wide) and width <= marks.MAX_WIDTH
    return are_enough and not (host.on_gpu(queries) or pays(False))


def bound_screen(
    host: HostProtocol, queries: Any, dtype: str, metric: str
) -> BoundScreen | LibraryScreen:
    count, width = queries.shape[-2:]
    is_large = host.on_gpu(queries) and count > _FEW_GPU_QUERIES and width >= _MIN_LIBRARY_WIDTH
    return (LibraryScreen if pays(is_large) else BoundScreen)(host, queries, dtype, metric)


def answer_cells(host: HostProtocol, like: Any) -> int:
    """How many bounds to make at a time."""
    return (_GPU_BYTES if host.on_gpu(like) else _ANSWER_BYTES) // ITEMSIZE["float32"]


def queries_at_once(width: int, k: int = 0) -> int:
    return max(min(_QUERY_BYTES // (16 * width + 32 * k + 1), _MAX_QUERIES), 1)
