"""The loops of Gaussian elimination with partial pivoting.

The pivot is brought up by swapping whenever a row beats it, which lanes do without an index that
differs by item. `swapped[c, i]` records whether row i was swapped with row c at column c.
"""

import math
from typing import Any

import numpy as np

RAISE, NAN, ZERO = range(3)
_BLOCK = 4


def _eliminate(a: Any, lu: Any, swapped: Any, rtol: float, tolerant: bool, on_singular: int) -> Any:
    n, largest, singular = len(a), 0.0, False
    for i in range(n):
        for j in range(n):
            lu[i, j] = a[i, j]
            if tolerant:
                largest = max(largest, abs(a[i, j]))
    for c in range(n):
        for i in range(c + 1, n):
            swapped[c, i] = abs(lu[i, c]) > abs(lu[c, c])
            if swapped[c, i]:
                for j in range(c, n):
                    lu[c, j], lu[i, j] = lu[i, j], lu[c, j]
        pivot = lu[c, c]
        singular |= abs(pivot) <= rtol * largest if tolerant else pivot == 0
        for i in range(c + 1, n):
            factor = lu[i, c] / pivot
            lu[i, c] = factor
            for j in range(c + 1, n):
                lu[i, j] -= factor * lu[c, j]
    if on_singular == RAISE and singular:
        raise np.linalg.LinAlgError("singular matrix")
    return singular


def _solve_in_place(lu: Any, swapped: Any, x: Any) -> None:
    n = len(x)
    for c in range(n):
        for i in range(c + 1, n):
            if swapped[c, i]:
                x[c], x[i] = x[i], x[c]
        for i in range(c + 1, n):
            x[i] -= lu[i, c] * x[c]
    for i in range(n - 1, -1, -1):
        rest = x[i]
        for j in range(i + 1, n):
            rest -= lu[i, j] * x[j]
        x[i] = rest / lu[i, i]


def _solve_transposed_in_place(lu: Any, swapped: Any, x: Any) -> None:
    n = len(x)
    for i in range(n):
        x[i] /= lu[i, i]
        for j in range(i + 1, n):
            x[j] -= lu[i, j] * x[i]
    for c in range(n - 1, -1, -1):
        for i in range(c + 1, n):
            x[c] -= lu[i, c] * x[i]
        for i in range(n - 1, c, -1):
            if swapped[c, i]:
                x[c], x[i] = x[i], x[c]


def _finish(
    lu: Any, swapped: Any, singular: Any, x: Any, on_singular: int, transpose: bool
) -> None:
    if transpose:
        _solve_transposed_in_place(lu, swapped, x)
    else:
        _solve_in_place(lu, swapped, x)
    blank(singular, x, on_singular)


def blank(singular: Any, x: Any, on_singular: int) -> None:
    if on_singular != RAISE and singular:
        for i in range(len(x)):
            x[i] = math.nan if on_singular == NAN else 0.0


def factor(a: Any, lu: Any, order: Any, *, rtol: float, tolerant: bool, on_singular: int) -> Any:
    """As in LAPACK, row i of the factors belongs to row `order[i]` of the matrix."""
    n, swapped = len(a), np.zeros(a.shape, bool)
    singular = _eliminate(a, lu, swapped, rtol, tolerant, on_singular)
    for i in range(n):
        order[i] = i
    for c in range(n):
        for i in range(c + 1, n):
            if swapped[c, i]:
                order[c], order[i] = order[i], order[c]
                for j in range(c):
                    lu[c, j], lu[i, j] = lu[i, j], lu[c, j]
    return singular


def is_singular(a: Any, *, rtol: float, tolerant: bool) -> Any:
    return _eliminate(a, np.empty(a.shape), np.zeros(a.shape, bool), rtol, tolerant, ZERO)


def _solve_triangle(lu: Any, x: Any, backward: bool, transpose: bool) -> None:
    """A few unknowns at a time are found, and then taken out of all the rows that remain."""
    n, known = len(x), np.empty(_BLOCK)
    first, step = (n - 1, -1) if backward else (0, 1)
    for done in range(0, n, _BLOCK):
        corner = first + step * done
        for j in range(_BLOCK):
            if done + j < n:
                i = corner + step * j
                rest = _less_known(lu, x, i, corner, step, known, j, transpose)
                x[i] = known[j] = rest if backward == transpose else rest / lu[i, i]
        for later in range(done + _BLOCK, n):
            i = first + step * later
            x[i] = _less_known(lu, x, i, corner, step, known, _BLOCK, transpose)


def _less_known(
    lu: Any, x: Any, i: Any, corner: Any, step: int, known: Any, count: Any, transpose: bool
) -> Any:
    rest = x[i]
    for k in range(count):
        rest -= (lu[corner + step * k, i] if transpose else lu[i, corner + step * k]) * known[k]
    return rest


def substitute(
    lu: Any, order: Any, singular: Any, b: Any, out: Any, *, on_singular: int, transpose: bool
) -> None:
    """Solve for one vector, with the results of `factor`."""
    x = np.empty(len(b))
    for i in range(len(b)):
        x[i] = b[i] if transpose else b[order[i]]
    _solve_triangle(lu, x, False, transpose)
    _solve_triangle(lu, x, True, transpose)
    blank(singular, x, on_singular)
    for i in range(len(b)):
        out[order[i] if transpose else i] = x[i]


def for_vectors(
    matrix: Any,
    vectors: Any,
    out: Any,
    *,
    rtol: float,
    tolerant: bool,
    on_singular: int,
    transpose: bool,
) -> None:
    lu, swapped, x = np.empty(matrix.shape), np.zeros(matrix.shape, bool), np.empty(len(matrix))
    singular = _eliminate(matrix, lu, swapped, rtol, tolerant, on_singular)
    for i in range(len(x)):
        x[i] = vectors[i]
    _finish(lu, swapped, singular, x, on_singular, transpose)
    for i in range(len(x)):
        out[i] = x[i]


def for_one_vector(
    a: Any, b: Any, out: Any, *, rtol: float, tolerant: bool, on_singular: int, transpose: bool
) -> None:
    """Errors take the operands' names from the loop, and `solve` has other names for them."""
    for_vectors(
        a, b, out, rtol=rtol, tolerant=tolerant, on_singular=on_singular, transpose=transpose
    )


def for_columns(
    a: Any, b: Any, out: Any, *, rtol: float, tolerant: bool, on_singular: int, transpose: bool
) -> None:
    lu, swapped, x = np.empty(a.shape), np.zeros(a.shape, bool), np.empty(len(a))
    singular = _eliminate(a, lu, swapped, rtol, tolerant, on_singular)
    for column in range(b.shape[1]):
        for i in range(len(a)):
            x[i] = b[i, column]
        _finish(lu, swapped, singular, x, on_singular, transpose)
        for i in range(len(a)):
            out[i, column] = x[i]
