"""Crout's elimination of one large matrix at a time, a panel of a few columns and rows at a time.

`lower[c]` is a column of L, negated, and `upper[c]` a row of U. Both hold zeros up to the diagonal
and past the end, so every long loop runs along memory in whole vectors. Each cell takes its updates
in the order of the columns, all fused alike, so equal rows still cancel exactly.
"""

from typing import Any

import numpy as np

from lanewise._compiler.frontend.library.primitives import add_product
from lanewise._ops.solve.elimination import RAISE, ZERO, blank

_PANEL = 6
# Rows are padded to this many cells, and loops start at a multiple of it, so vectors are whole.
_LINE = 16
_MANY_COLUMNS = 8


def _padded(n: Any) -> Any:
    return (n + _LINE - 1) // _LINE * _LINE


def _from(start: Any, n: Any) -> Any:
    """Whole vectors that cover `range(start, n)`."""
    return range(max(start, 0) // _LINE * _LINE, _padded(n))


def _next_columns(a: Any, lower: Any, upper: Any, order: Any, corner: Any) -> None:
    n = len(a)
    for i in _from(corner, n):
        rests, row = np.empty(_PANEL), a[order[i]]
        for j in range(_PANEL):
            rests[j] = row[min(corner + j, n - 1)]
        for k in range(corner):
            for j in range(_PANEL):
                rests[j] = add_product(rests[j], lower[k, i], upper[k, corner + j])
        for j in range(_PANEL):
            rest = rests[j]
            lower[corner + j, i] = rest if (i >= corner) & (i < n) & (corner + j < n) else 0.0


def _eliminate_column(lower: Any, order: Any, n: Any, corner: Any, c: Any) -> Any:
    """Gives the pivot."""
    best, row = 0.0, c
    for i in _from(c, n):
        size = abs(lower[c, i])
        best, row = (size, i) if size > best else (best, row)
    pivot, heads = lower[c, row], np.empty(_PANEL)
    order[c], order[row] = order[row], order[c]
    for j in range(_PANEL):
        head, is_done = lower[corner + j, row], corner + j < c
        lower[corner + j, row] = lower[corner + j, c]
        lower[corner + j, c], heads[j] = (head, 0.0) if is_done else (0.0, head)
    for k in range(corner if row != c else 0):
        lower[k, c], lower[k, row] = lower[k, row], lower[k, c]
    for i in _from(c + 1, n):
        factor = lower[c, i] / -pivot
        for j in range(1, _PANEL):
            lower[corner + j, i] = add_product(lower[corner + j, i], factor, heads[j])
        lower[c, i] = factor
    return pivot


def _next_rows(a: Any, lower: Any, upper: Any, order: Any, corner: Any) -> None:
    n = len(a)
    for j in _from(corner, n):
        rests = np.zeros(_PANEL)
        if j < n:
            for r in range(_PANEL):
                rests[r] = a[order[corner + r], j]
        for k in range(corner):
            for r in range(_PANEL):
                rests[r] = add_product(rests[r], lower[k, corner + r], upper[k, j])
        for r in range(_PANEL):
            rest = rests[r]
            for k in range(r):
                rest = add_product(rest, lower[corner + k, corner + r], rests[k])
            rests[r] = rest
            upper[corner + r, j] = rest if (j > corner + r) & (j < n) else 0.0


def _factored(a: Any, rtol: float, tolerant: bool, on_singular: int) -> Any:
    n, largest, singular = len(a), 0.0, False
    # An odd number of lines keeps a column's cells from evicting each other.
    shape = n + _PANEL, _padded(n + _PANEL) | _LINE
    lower, upper, pivots = np.zeros(shape), np.zeros(shape), np.ones(n + _PANEL)
    order = np.zeros(shape[1], np.int64)
    for i in range(n):
        order[i] = i
        for j in range(n if tolerant else 0):
            largest = max(largest, abs(a[i, j]))
    for panel in range((n + _PANEL - 1) // _PANEL):
        corner = panel * _PANEL
        _next_columns(a, lower, upper, order, corner)
        for c in range(corner, min(corner + _PANEL, n)):
            pivots[c] = pivot = _eliminate_column(lower, order, n, corner, c)
            singular |= abs(pivot) <= rtol * largest if tolerant else pivot == 0
        _next_rows(a, lower, upper, order, corner)
    if on_singular == RAISE and singular:
        raise np.linalg.LinAlgError("singular matrix")
    return lower, upper, pivots, order, singular


def factor_in_panels(
    a: Any, lu: Any, order: Any, *, rtol: float, tolerant: bool, on_singular: int
) -> Any:
    """As `elimination.factor`."""
    lower, upper, pivots, rows, singular = _factored(a, rtol, tolerant, on_singular)
    for i in range(len(a)):
        for j in range(i):
            lu[i, j] = -lower[j, i]
        lu[i, i], order[i] = pivots[i], rows[i]
        for j in range(i + 1, len(a)):
            lu[i, j] = upper[i, j]
    return singular


def is_singular_in_panels(a: Any, *, rtol: float, tolerant: bool) -> Any:
    return _factored(a, rtol, tolerant, ZERO)[-1]


def _solve_vector(first: Any, second: Any, pivots: Any, x: Any, transpose: bool) -> None:
    """Each row of `first` is taken out of what follows. Then those of `second` gather it."""
    n = len(pivots) - _PANEL
    for c in range(n):
        known = x[c] / -pivots[c] if transpose else x[c]
        for i in _from(c + 1, n):
            x[i] = add_product(x[i], known, first[c, i])
    for c in range(n - 1, -1, -1):
        total = 0.0
        for i in _from(c + 1, n):
            total += second[c, i] * x[i]
        x[c] = x[c] / pivots[c] + total if transpose else (x[c] - total) / pivots[c]


def _solve_triangle(triangle: Any, pivots: Any, x: Any, backward: bool, transpose: bool) -> None:
    """The same for all columns of `x` at once, a panel of rows at a time."""
    panels, is_upper = len(x) // _PANEL, backward != transpose

    def less(rest: Any, row: Any, k: Any, known: Any) -> Any:
        factor = triangle[row, k] if backward else triangle[k, row]
        return add_product(rest, factor, -known if is_upper else known)

    for done in range(panels):
        corner = (panels - 1 - done if backward else done) * _PANEL
        for j in range(x.shape[1]):
            rests = np.empty(_PANEL)
            for r in range(_PANEL):
                rests[r] = x[corner + r, j]
            for step in range(done * _PANEL):
                k = corner + _PANEL + step if backward else step
                for r in range(_PANEL):
                    rests[r] = less(rests[r], corner + r, k, x[k, j])
            for turn in range(_PANEL):
                r = _PANEL - 1 - turn if backward else turn
                rest = rests[r]
                for earlier in range(turn):
                    k = _PANEL - 1 - earlier if backward else earlier
                    rest = less(rest, corner + r, corner + k, rests[k])
                x[corner + r, j] = rests[r] = rest / pivots[corner + r] if is_upper else rest


def solve_in_panels(
    a: Any, b: Any, out: Any, *, rtol: float, tolerant: bool, on_singular: int, transpose: bool
) -> None:
    n, columns = b.shape
    lower, upper, pivots, order, singular = _factored(a, rtol, tolerant, on_singular)
    first, second = (upper, lower) if transpose else (lower, upper)
    if columns >= _MANY_COLUMNS:
        rows = np.zeros(((n + _PANEL - 1) // _PANEL * _PANEL, _padded(columns) | _LINE))
        for i in range(n):
            for j in range(columns):
                rows[i, j] = b[i if transpose else order[i], j]
        used = rows[:, : _padded(columns)]
        _solve_triangle(first, pivots, used, False, transpose)
        _solve_triangle(second, pivots, used, True, transpose)
        for i in range(n):
            blank(singular, rows[i], on_singular)
            for j in range(columns):
                out[order[i] if transpose else i, j] = rows[i, j]
        return
    for j in range(columns):
        x = np.zeros(_padded(n))
        for i in range(n):
            x[i] = b[i if transpose else order[i], j]
        _solve_vector(first, second, pivots, x, transpose)
        blank(singular, x, on_singular)
        for i in range(n):
            out[order[i] if transpose else i, j] = x[i]
