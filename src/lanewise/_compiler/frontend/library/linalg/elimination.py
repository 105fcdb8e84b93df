"""Inverses, solutions, determinants and Cholesky factors.

A row is swapped under a test of its index, so lanes never need an index that differs by item.
"""

import math
from typing import Any

import numpy as np

from lanewise._compiler.frontend.library.linalg.matrices import (
    copied,
    identity,
    limits_of,
    product,
    shift_into_band,
    split,
    survey,
    survey_all,
    swap_rows,
    times_power,
)
from lanewise._compiler.frontend.library.primitives import add_product, power_of_two, unset

# What a matrix that is singular, or not positive definite, leads to.
RAISE, NAN, ZERO = range(3)
MODES = {"raise": RAISE, "nan": NAN, "zero": ZERO}
# Up to this size, scaling would take as long as the rest of a determinant.
MAX_PLAIN_SIZE = 4


def _balanced(a: Any, together: bool) -> Any:
    """A copy whose huge and tiny rows are scaled, the exponents that did it, and `spoiled`."""
    lu, shifts, spoiled = copied(a), unset(len(a), a.dtype), a.dtype.type(0)
    least = survey_all(lu)[0] if together else spoiled
    for i in range(len(a)):
        largest, spoiled = survey(lu[i], least, spoiled)
        shifts[i] = shift = shift_into_band(largest)
        factor = power_of_two(shift)
        for j in range(a.shape[1]):
            lu[i, j] *= factor
    return lu, shifts, spoiled


def _eliminate(lu: Any, x: Any) -> Any:
    """Make `lu` upper triangular, doing the same to the rows of `x`. Gives the swaps' sign.

    No product is fused here, so that equal rows cancel exactly.
    """
    n, sign = len(lu), lu.dtype.type(1)
    for c in range(n - 1):
        best, row = abs(lu[c, c]), c
        for i in range(c + 1, n):
            size = abs(lu[i, c])
            row = i if size > best else row
            best = max(best, size)
        sign = sign if row == c else -sign
        for i in range(c + 1, n):
            if i == row:
                swap_rows(lu, c, i, c)
                if x is not None:
                    swap_rows(x, c, i)
        pivot = lu[c, c] if best > 0 else 1
        for i in range(c + 1, n):
            factor = lu[i, c] / pivot
            for j in range(c + 1, n):
                lu[i, j] = lu[i, j] - factor * lu[c, j]
            if x is not None:
                for j in range(x.shape[1]):
                    x[i, j] = add_product(x[i, j], -factor, x[c, j])
    return sign


def _reduce(lu: Any, x: Any, rtol: Any) -> Any:
    """Eliminate, and tell whether a pivot is negligible. `rtol` may be None, for an exact zero."""
    limit, singular = lu.dtype.type(0) if rtol is None else rtol * survey_all(lu)[0], False
    _eliminate(lu, x)
    for i in range(len(lu)):
        singular |= abs(lu[i, i]) <= limit
    return singular


def _substitute(lu: Any, x: Any, by_reciprocal: bool) -> None:
    n = len(lu)
    for i in range(n - 1, -1, -1):
        for k in range(i + 1, n):
            factor = -lu[i, k]
            for j in range(x.shape[1]):
                x[i, j] = add_product(x[i, j], factor, x[k, j])
        pivot = lu[i, i]
        reciprocal = 1 / pivot
        for j in range(x.shape[1]):
            x[i, j] = x[i, j] * reciprocal if by_reciprocal else x[i, j] / pivot


def filled(x: Any, failed: Any, on_singular: int) -> Any:
    if on_singular == RAISE:
        return x
    return (math.nan if on_singular == NAN else 0.0) if failed else x


def inverse(a: Any, rtol: Any, on_singular: int) -> Any:
    """Also tells whether the matrix is singular."""
    n = len(a)
    lu, shifts, spoiled = _balanced(a, rtol is not None)
    x, out = identity(n, n, a.dtype), unset((n, n), a.dtype)
    failed = _reduce(lu, x, rtol) & (spoiled == 0)
    _substitute(lu, x, True)
    for j in range(n):
        shifts[j] = power_of_two(shifts[j]) + spoiled
    for i in range(n):
        for j in range(n):
            out[i, j] = filled(x[i, j] * shifts[j], failed, on_singular)
    return out, failed


def solution(a: Any, b: Any, rtol: Any, on_singular: int) -> Any:
    """Also tells whether the matrix is singular."""
    lu, shifts, spoiled = _balanced(a, rtol is not None)
    x = unset((len(a), b.shape[1]), a.dtype)
    for i in range(len(a)):
        factor = power_of_two(shifts[i]) + spoiled
        for j in range(b.shape[1]):
            x[i, j] = b[i, j] * factor
    failed = _reduce(lu, x, rtol) & (spoiled == 0)
    _substitute(lu, x, False)
    if on_singular != RAISE:
        for i in range(len(a)):
            for j in range(b.shape[1]):
                x[i, j] = filled(x[i, j], failed, on_singular)
    return x, failed


def plain_determinant(a: Any) -> Any:
    """Of at most `MAX_PLAIN_SIZE` rows, with no scaling, and whether its sizes made that safe."""
    lu, total = copied(a), a.dtype.type(0)
    least = limit = power_of_two(a.dtype.type(limits_of(a).maxexp // MAX_PLAIN_SIZE - 4))
    for row in lu:
        for x in row:
            total += abs(x)
    if len(a) == 2:
        value = lu[0, 0] * lu[1, 1] - lu[0, 1] * lu[1, 0]
        least = abs(value) * limit
    else:
        value = _eliminate(lu, None)
        for i in range(len(a)):
            value, least = value * lu[i, i], min(least, abs(lu[i, i]))
    return value, (total < limit) & (least > 1 / limit)


def determinant(a: Any) -> Any:
    """m and e, where it is m * 2**e, so that no product on the way can overflow."""
    lu, shifts, spoiled = _balanced(a, False)
    mantissa, exponent = _eliminate(lu, None) + spoiled, a.dtype.type(0)
    for i in range(len(a)):
        mantissa, more = split(mantissa * lu[i, i])
        exponent = exponent + (more - shifts[i])
    return mantissa + 0.0, exponent


def _pivot_completely(w: Any, c: Any, left: Any, right: Any) -> Any:
    """Bring the largest entry that remains to the corner. Gives the sign of the swaps."""
    n, best, row, column = len(w), w.dtype.type(0), c, c
    for i in range(c, n):
        for j in range(c, n):
            size = abs(w[i, j])
            row, column = (i, j) if size > best else (row, column)
            best = max(best, size)
    for i in range(c + 1, n):
        if i == row:
            swap_rows(w, c, i, c)
            swap_rows(left, c, i)
        if i == column:
            swap_rows(w.T, c, i, c)
            swap_rows(right, c, i)
    return w.dtype.type(1 if (row == c) == (column == c) else -1)


def adjugate(a: Any) -> Any:
    """det(a) * inv(a), at any rank, with a first derivative that is right there too.

    Complete pivoting makes `left @ a @ right.T` diagonal but for its last 2 x 2 block, whose
    adjugate is linear. A pivot before it is zero only where all that is asked for is zero too.
    """
    n, zero = len(a), a.dtype.type(0)
    w, left, right = copied(a), identity(n, n, a.dtype), identity(n, n, a.dtype)
    mantissa, exponent, is_lost = 1 + survey_all(w)[1], zero, False
    for c in range(n - 2):
        sign = _pivot_completely(w, c, left, right)
        # A zero has no scale of its own, and the least one would overflow its derivative.
        is_lost |= w[c, c] == 0
        w[c, c] = pivot = w[c, c] if w[c, c] != 0 else 1
        own, shift = split(pivot)
        mantissa, more = split(sign * mantissa * own)
        exponent = exponent + (shift + more)
        for i in range(c + 1, n):
            down, across = w[i, c] / pivot, w[c, i] / pivot
            for j in range(c + 1, n):
                w[i, j] = w[i, j] - down * w[c, j]
            for j in range(n):
                left[i, j] = left[i, j] - down * left[c, j]
                right[i, j] = right[i, j] - across * right[c, j]
    mantissa = mantissa * 0 if is_lost else mantissa
    if n < 2:
        for j in range(n):
            left[j, j] = mantissa
    else:
        p, q = n - 2, n - 1
        shift = split(max(abs(w[p, p]), abs(w[p, q]), abs(w[q, p]), abs(w[q, q])))[1]
        shift = shift if shift > 2 - limits_of(a).maxexp else zero
        unit = power_of_two(-shift)
        w00, w01, w10, w11 = w[p, p] * unit, w[p, q] * unit, w[q, p] * unit, w[q, q] * unit
        for c in range(n - 2):
            own, less = split(w[c, c])
            cofactor = mantissa * (w00 * w11 - w01 * w10) / own
            cofactor = times_power(cofactor, exponent + 2 * shift - less)
            for j in range(n):
                left[c, j] *= cofactor
        for j in range(n):
            x, y = left[p, j] * mantissa, left[q, j] * mantissa
            left[p, j] = times_power(w11 * x - w01 * y, exponent + shift)
            left[q, j] = times_power(w00 * y - w10 * x, exponent + shift)
    return product(right.T, left)


def cholesky_factor(a: Any, on_singular: int) -> Any:
    """Of the lower triangle. Also tells whether that is not positive definite."""
    n, spoiled, failed = len(a), a.dtype.type(0), False
    lower, out = unset((n, n), a.dtype), unset((n, n), a.dtype)
    for j in range(n):
        for i in range(j, n):
            rest = a[i, j]
            spoiled = add_product(spoiled, rest, 0)
            for k in range(j):
                rest -= lower[i, k] * lower[j, k]
            lower[i, j] = rest
        failed |= not lower[j, j] > 0
        lower[j, j] = root = np.sqrt(lower[j, j])
        reciprocal = 1 / root
        for i in range(j + 1, n):
            lower[i, j] *= reciprocal
    failed &= spoiled == 0
    for i in range(n):
        for j in range(n):
            out[i, j] = filled((lower[i, j] if j <= i else 0) + spoiled, failed, on_singular)
    return out, failed
