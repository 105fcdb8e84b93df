"""The ways to multiply rows of unit length, many by many, for the similarities.

One side lies across the lanes and several rows of the other are read at a time, so their sums stay
in registers: the inner loop of a tuned matrix product, from an ordinary kernel.
"""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from lanewise._hosts.routes import Step, by_operator
from lanewise._operator import Hints, HostProtocol, Route, Routes, Runner, Typing
from lanewise._operator.abstract import AbstractCall
from lanewise._ops import norms
from lanewise._ops.builtin import FRACTIONAL, builtin, transposed

# A block's rows are written side by side, and a longer one shares the cost of fetching its columns.
_MIN_BLOCK, _MAX_BLOCK = 40, 96
_COUNTS_TRIED = 32


def _row_of_scores(x: Any, units: Any, out: Any) -> None:
    """The cosines of `x` with rows that are already of unit length."""
    unit = np.empty(len(x))
    norms.direction(x, unit)
    _column_of_products(units, unit, out)


def _column_of_scores(units: Any, y: Any, out: Any) -> None:
    _row_of_scores(y, units, out)


def _column_of_products(units: Any, unit: Any, out: Any) -> None:
    for j in range(len(units)):
        out[j] = norms.clipped(norms.dot(unit, units[j]))


def _unit_row(x: Any, out: Any) -> None:
    norms.direction(x, out)


def _unit_column(x: Any, out: Any) -> None:
    norms.direction(x, out)


def _clip(score: Any) -> Any:
    return norms.clipped(score)


def _block_and_step(rows: int, width: int) -> tuple[int, int]:
    """Blocks of one length that end with the rows. Each overlaps the next, as little as may be."""
    most = max(rows // max(min(max(width, _MIN_BLOCK), _MAX_BLOCK), math.isqrt(rows)), 1)
    counts = range(most, max(most - _COUNTS_TRIED, most // 2), -1)
    count = min(counts, key=lambda count: (count - 1) * (rows % count) * 64 // rows)
    return rows // count + rows % count, rows // count


def _in_blocks(host: HostProtocol, x: Any, y: Any, out: Any) -> list[Any]:
    """An item is a row of y and a block of x. Where blocks overlap, both store the same scores."""
    block, step = _block_and_step(*x.shape[-2:])

    def cut(rows: Any) -> Any:
        (*batch, length, width), (*outer, down, along) = rows.shape, host.strides(rows)
        shape = (*batch, (length - block) // step + 1, block, width)
        return host.strided(rows, shape, (*outer, step * down, down, along))

    return [cut(x)[..., None, :, :], y[..., None, :, :], transposed(cut(out))]


_NAME = "cosine_similarity"
_IN_TILES = Hints(complete=True, schedule="wide")
UNIT_ROWS = builtin(
    _NAME, "(d)->(d)", _unit_row, Typing("fractional", ("wide",)), hints=Hints(complete=True)
)
ROW_SCORES = builtin(_NAME, "(d),(m,d)->(m)", _row_of_scores, FRACTIONAL, hints=_IN_TILES)
_COLUMN_SCORES = builtin(_NAME, "(n,d),(d)->(n)", _column_of_scores, FRACTIONAL, hints=_IN_TILES)
_IN_ANY_TILES = Hints(complete=True, schedule="across")
_UNIT_SCORES = builtin(
    _NAME, "(n,d),(d)->(n)", _column_of_products, FRACTIONAL, hints=_IN_ANY_TILES
)
_UNIT_COLUMNS = builtin(_NAME, "(d)->(d)", _unit_column, UNIT_ROWS.typing, hints=_IN_ANY_TILES)
CLIP = builtin(_NAME, "()->()", _clip, routes=Routes(ufunc=True))

BY_ROWS = by_operator(
    ROW_SCORES, lambda x, y, out: (x, y[..., None, :, :], out), Step(1, UNIT_ROWS)
)
BY_COLUMNS = by_operator(
    _COLUMN_SCORES, lambda x, y, out: (x[..., None, :, :], y, transposed(out)), Step(0, UNIT_ROWS)
)


def _by_blocks(abstract: AbstractCall, arrays: Sequence[Any]) -> Runner:
    steps = Step(0, UNIT_ROWS), Step(1, _UNIT_COLUMNS, is_turned=True)
    route = by_operator(_UNIT_SCORES, partial(_in_blocks, abstract.host), *steps)
    return route.prepare(abstract, arrays)


BY_BLOCKS = Route(_by_blocks)
