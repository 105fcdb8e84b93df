"""Loops that multiply rows of unit length, many by many, for the similarities.

One side lies across two vectors of lanes and several rows of the other are read at a time, so their
sums stay in registers: the inner loop of a tuned matrix product, from an ordinary kernel.
"""

from typing import Any

import numpy as np

from lanewise._operator import Hints, Routes, Typing
from lanewise._ops import norms
from lanewise._ops.builtin import FRACTIONAL, builtin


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


def _clip(score: Any) -> Any:
    return norms.clipped(score)


_NAME = "cosine_similarity"
_IN_TILES = Hints(complete=True, schedule="wide")
UNIT_ROWS = builtin(
    _NAME, "(d)->(d)", _unit_row, Typing("fractional", ("wide",)), hints=Hints(complete=True)
)
ROW_SCORES = builtin(_NAME, "(d),(m,d)->(m)", _row_of_scores, FRACTIONAL, hints=_IN_TILES)
COLUMN_SCORES = builtin(_NAME, "(n,d),(d)->(n)", _column_of_scores, FRACTIONAL, hints=_IN_TILES)
UNIT_SCORES = builtin(
    _NAME,
    "(n,d),(d)->(n)",
    _column_of_products,
    FRACTIONAL,
    hints=_IN_TILES._replace(schedule="across"),
)
CLIP = builtin(_NAME, "()->()", _clip, routes=Routes(ufunc=True))
