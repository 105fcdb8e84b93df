"""Screens hold a block of queries, and bound the keys of a tile of rows against them."""

from __future__ import annotations

import math
from typing import Any

from lanewise._dtypes import ITEMSIZE
from lanewise._operator import HostProtocol, Operator
from lanewise._ops.builtin import pays
from lanewise._search import bounds
from lanewise._search.bounds import QUERIES_IN_STEP, WORD_BITS

# Up to here, a row is done before lanes would have turned it on its side.
_FEW_QUERIES, _WIDTH_PER_QUERY = 12, 12
_SUMS_AT_ONCE = 4
_FEW_GPU_QUERIES, _MIN_LIBRARY_WIDTH = 7, 17
_MIN_PACKED_WIDTH = 24
# Past this share of a tile, scoring its survivors costs more than the integers saved.
_MAX_SURVIVING = 0.03
# The library may multiply in TF32, which keeps 10 bits of each factor.
_TF32_ERROR = 2.0**-9 + 2.0**-19

_QUERY_BYTES = 16 * 2**20
_ANSWER_BYTES = 4 * 2**20
_GPU_BYTES = 80 * 2**20
_MAX_QUERIES = 2040
_MAX_TILE_ROWS = 2**17
_LINE_BYTES = 64


class Screen:
    """`dtype` is float32 or float64. `tile_rows` keeps a tile's memory to tens of megabytes."""

    def __init__(self, host: HostProtocol, queries: Any, dtype: str, metric: str) -> None:
        self.host, self.queries, self.dtype, self.metric = host, queries, dtype, metric
        self.count, self.width = queries.shape[-2:]
        self.margin = bounds.float_margin(self.width)

    def _run(self, operator: Operator, *inputs: Any, out: Any = None, **options: Any) -> Any:
        is_single = operator in (bounds.UNIT, bounds.MARK_PACKED, bounds.OF_PRODUCT)
        options["metric"] = self.metric
        return self.host.run(operator, inputs, out, options, "float32" if is_single else self.dtype)

    def _centre(self) -> Any:
        """Neighbours lie near the queries, so lengths from their mean give the tightest bounds."""
        if self.metric != "euclidean":
            return self.host.empty((1,), self.dtype, self.queries)
        columns = self.queries[..., None, :, :].swapaxes(-1, -2)
        return self.host.run(bounds.MIDDLE, [columns], None, {}, self.dtype)

    def _lined_up(self, rows: int, length: int, dtype: str) -> Any:
        """Rows that start on cache lines, an odd number apart, so that they evict no others."""
        line = _LINE_BYTES // ITEMSIZE[dtype]
        shape = (*self.queries.shape[:-2], rows, (-(-length // line) | 1) * line)
        flat = self.host.empty((math.prod(shape) + line,), dtype, self.queries)
        skip = -self.host.addresses([flat])[0] % _LINE_BYTES // ITEMSIZE[dtype]
        return flat[skip : skip + math.prod(shape)].reshape(shape)[..., :length]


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
        self.units, *self.sizes = self._run(bounds.UNIT, queries, self.centre, packed=False)

    def bounds(self, tile: Any) -> Any:
        units, *sizes = self._run(bounds.UNIT, tile, self.centre, packed=False)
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
    """Gives one bit for each pair. It multiplies in int16 for as long as that rules enough out."""

    def __init__(self, host: HostProtocol, queries: Any, dtype: str, metric: str) -> None:
        super().__init__(host, queries, dtype, metric)
        self.centre = self._centre().reshape(-1)
        self._start(packed=_MIN_PACKED_WIDTH <= self.width < 2**20)

    def _start(self, packed: bool) -> None:
        self.packed, rows = packed, padded(self.host, self.queries, QUERIES_IN_STEP)
        if packed:
            self.prepared = self._run(bounds.UNIT, rows, self.centre, packed=True)
        else:
            units, lengths = self._run(bounds.PLAIN, rows)
            self.prepared = units, lengths, lengths

    def words(self, tile: Any, levels: Any, row_levels: Any = None) -> Any:
        """(words of queries, rows). Bits past the last query may be set."""
        count, mutual = len(self.prepared[0]), row_levels is not None
        levels = padded(self.host, levels[:, None], QUERIES_IN_STEP, math.inf)[:, 0]
        inputs = tile, self.centre, *self.prepared, levels, row_levels if mutual else levels[:1]
        out = self._lined_up(-(-count // WORD_BITS), len(tile), "float32")
        options = {"out": out.T, "shrink": 1 - self.margin, "mutual": mutual}
        if self.packed:
            margin = self.margin + bounds.rounding_margin(self.width)
            self._run(bounds.MARK_PACKED, *inputs, margin=margin, **options)
        else:
            self._run(bounds.MARK, *inputs, margin=self.margin, packed=False, **options)
        return out

    def review(self, needless: float, tile: Any) -> None:
        """`needless` of the tile's pairs survived the screen, beyond those that had to."""
        if self.packed and needless > _MAX_SURVIVING * self.count * len(tile):
            self._start(packed=False)

    @property
    def tile_rows(self) -> int:
        return max(min(_ANSWER_BYTES // 4 // -(-self.count // WORD_BITS), _MAX_TILE_ROWS), 1)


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
    return not (host.on_gpu(queries) or pays(False) or are_few(queries))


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
