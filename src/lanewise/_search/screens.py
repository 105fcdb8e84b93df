"""Rough scores for a tile, each within `margin` of the exact one.

With u = 2**-24, a float32 sum of d terms is off by at most d u times the sum of their magnitudes.
That bounds the error of each unit row by (d / 2 + 3) u, and of their product by d u more. Rounding
unit rows to multiples of 1 / S moves each by at most sqrt(d) / (2 S), and so their product by at
most sqrt(d) / S + d / (4 S**2).
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from lanewise._bounded import cached_property
from lanewise._compiler.primitives import pack_pair
from lanewise._compiler.specializer import MAX_SHORT_SIZE
from lanewise._dtypes import value_type
from lanewise._operator import Hints, HostProtocol, Typing
from lanewise._ops import norms
from lanewise._ops.builtin import FRACTIONAL, builtin, pays
from lanewise._ops.products import ROWS, UNIT_ROWS, multiply_rows
from lanewise._search.heap import NAN_KEY, WORD_BITS

# This is below the largest int16 by more than a unit row's own error.
_SCALE = 32700.0
_FEW_QUERIES = 8
_MIN_PACKED_WIDTH = 24
# Past this share of a tile, scoring its survivors costs more than the integers saved.
_MAX_SURVIVING = 0.03
# The library may multiply in TF32, which keeps 10 bits of each factor.
_TF32_ERROR = 2.0**-9 + 2.0**-19

_QUERY_BYTES = 16 * 2**20
_TILE_BYTES = 4 * 2**20
_ANSWER_BYTES = 8 * 2**20
_MAX_QUERIES = 2048


def _ceiling(x: Any) -> Any:
    """The best key that a row can reach: a zero row scores 0, and one with NaN or infinity NaN."""
    unit = norms.unit_of(x)
    squares = norms.scaled_dot(x, unit, x, unit)
    return np.float32(1 if squares > 0 else 0 if squares == 0 else int(NAN_KEY))


def _write_row(x: Any, unit: Any, factor: Any, out: Any, packed: bool) -> None:
    if not packed:
        for i in range(len(x)):
            out[i] = x[i] / unit * factor
        return
    half = len(x) // 2
    for i in range(half):
        out[i] = pack_pair(x[i] / unit * factor, x[half + i] / unit * factor)
    if half < len(out):
        out[half] = pack_pair(x[len(x) - 1] / unit * factor, 0.0)


def _prepare(x: Any, out: Any, *, packed: bool) -> Any:
    """A unit row in float32, or in pairs of int16, and its ceiling. A NaN row becomes zeros."""
    scale, squares = _SCALE if packed else 1.0, norms.dot(x, x)
    if norms.is_moderate(squares):
        _write_row(x, 1.0, scale / math.sqrt(squares), out, packed)
        return np.float32(1)
    ceiling, unit = _ceiling(x), norms.unit_of(x)
    if ceiling == 1:
        _write_row(x, unit, scale / math.sqrt(norms.scaled_dot(x, unit, x, unit)), out, packed)
    return ceiling


def _one_pass(row: Any, units: Any, out: Any) -> None:
    """A row's length and its dot products with the queries, made together."""
    squares, sums = 0.0, np.zeros(len(units))
    for k in range(len(row)):
        squares += row[k] * row[k]
        for q in range(len(units)):
            sums[q] += row[k] * units[q, k]
    factor = 1 / math.sqrt(squares) if norms.is_moderate(squares) else math.nan
    for q in range(len(units)):
        out[q] = sums[q] * factor


def _mark(
    query: Any, tile: Any, floor: Any, row_floors: Any, out: Any, *, packed: bool, mutual: bool
) -> None:
    """Bit j of the words says that row j reaches the query's floor or, if `mutual`, its own."""
    scale = np.float32(_SCALE * _SCALE if packed else 1.0)
    own_level = floor * scale
    for w in range(len(out)):
        word = np.float32(0)
        for part in range((min(len(tile) - w * WORD_BITS, WORD_BITS) + ROWS - 1) // ROWS):
            top = w * WORD_BITS + part * ROWS
            sums, bits = multiply_rows(query, tile, top, packed), np.float32(0)
            for r in range(ROWS):
                level = own_level
                if mutual:
                    level = min(level, row_floors[min(top + r, len(tile) - 1)] * scale)
                bits += np.float32(1 << r if sums[r] >= level else 0)
            word += bits * np.float32(1 << part * ROWS)
        out[w] = word


_NAME = "cosine_topk"
_CEILING = builtin(_NAME, "(d)->()", _ceiling, Typing("fractional", ("float32",)))
_PREPARE = builtin(
    _NAME,
    "(d)->((d+packed)//(1+packed)),()",
    _prepare,
    Typing("fractional", ("float32", "float32")),
    hints=Hints(in_range=True),
)
_ONE_PASS = builtin(_NAME, "(d),(q,d)->(q)", _one_pass, FRACTIONAL)
_MARK = builtin(
    _NAME,
    f"(h),(t,h),(),(f)->((t+{WORD_BITS - 1})//{WORD_BITS})",
    _mark,
    hints=Hints(in_range=True, schedule="wide"),
)


class Screen:
    """Scores tiles against a block of queries. `tile_rows` keeps that to tens of megabytes."""

    def __init__(self, host: HostProtocol, queries: Any, dtype: str) -> None:
        self.host, self.queries, self.dtype = host, queries, dtype
        self.width = queries.shape[1]
        # Longer sums are made in blocks, with compensation between them.
        self.margin = (2 * min(self.width, MAX_SHORT_SIZE + 8) + 24) * 2.0**-24 * 1.01


class ScoreScreen(Screen):
    """Gives the rough scores themselves, or NaN where it cannot tell. For a few queries."""

    def __init__(self, host: HostProtocol, queries: Any, dtype: str) -> None:
        super().__init__(host, queries, dtype)
        self.units = host.run(UNIT_ROWS, [queries], None, {}, dtype)

    @cached_property
    def ceilings(self) -> Any:
        return self.host.run(_CEILING, [self.queries], None, {}, self.dtype)

    def scores(self, tile: Any) -> Any:
        return self.host.run(_ONE_PASS, [tile, self.units], None, {}, value_type(self.dtype)).T

    @property
    def tile_rows(self) -> int:
        # Nothing is read twice, so the tile need not fit in a cache.
        return max(_ANSWER_BYTES // (32 * len(self.queries)), 1)


class LibraryScreen(ScoreScreen):
    """Uses the array library's matrix product, which suits a GPU."""

    def __init__(self, host: HostProtocol, queries: Any, dtype: str) -> None:
        super().__init__(host, queries, dtype)
        self.margin += self.width * 2.0**-24 + _TF32_ERROR

    def scores(self, tile: Any) -> Any:
        units = self.host.run(UNIT_ROWS, [tile], None, {}, self.dtype)
        # Transposed, so that neighbouring queries' threads read neighbouring scores.
        return self.host.matmul(units, self.units.T, None).T

    @property
    def tile_rows(self) -> int:
        return max(4 * _ANSWER_BYTES // (8 * (self.width + len(self.queries))), 1)


class WordScreen(Screen):
    """Gives one bit for each pair. It multiplies in int16 for as long as that rules enough out."""

    def __init__(self, host: HostProtocol, queries: Any, dtype: str) -> None:
        super().__init__(host, queries, dtype)
        self.float_margin = self.margin
        self._start(packed=_MIN_PACKED_WIDTH <= self.width < 2**20)

    def _start(self, packed: bool) -> None:
        self.packed = packed
        rounding = 1.02 * math.sqrt(self.width) / _SCALE + self.width / _SCALE**2
        self.margin = self.float_margin + packed * rounding
        self.units, self.ceilings = self.prepare(self.queries)

    def prepare(self, rows: Any) -> Any:
        return self.host.run(_PREPARE, [rows], None, {"packed": self.packed}, self.dtype)

    def words(self, units: Any, floors: Any, row_floors: Any = None) -> Any:
        """`units` is a prepared tile. Bits past its end may be set."""
        mutual = row_floors is not None
        inputs = [self.units, units, floors, row_floors if mutual else floors[:1]]
        return self.host.run(_MARK, inputs, None, {"packed": self.packed, "mutual": mutual})

    def review(self, needless: float, tile: Any) -> None:
        """`needless` of the tile's pairs survived the screen, beyond those that had to."""
        if self.packed and needless > _MAX_SURVIVING * len(self.queries) * len(tile):
            self._start(packed=False)

    @property
    def tile_rows(self) -> int:
        by_rows = _TILE_BYTES // (4 * max(self.units.shape[1], 1) + 4)
        by_answers = _ANSWER_BYTES // (4 * len(self.queries)) * WORD_BITS
        return max(min(by_rows, by_answers, 2**15) // WORD_BITS * WORD_BITS, 1)


def screen_for(host: HostProtocol, queries: Any, dtype: str) -> ScoreScreen | WordScreen:
    if host.on_gpu(queries) or pays(False):
        return LibraryScreen(host, queries, dtype)
    return (ScoreScreen if len(queries) < _FEW_QUERIES else WordScreen)(host, queries, dtype)


def queries_at_once(width: int, k: int = 0) -> int:
    return max(min(_QUERY_BYTES // (8 * width + 16 * k + 1), _MAX_QUERIES), 1)
