"""The operators' loops, which only name the library's functions, and their rules.

A loop whose name ends in `_change` takes the matrix, the results and a change of the matrix. Its
pullback is the gradient, and it is then told that it is `transposed`.
"""

import warnings
from typing import Any

from lanewise._compiler.frontend.library.linalg import (
    elimination,
    functions,
    orthogonal,
    repeats,
    rules,
)
from lanewise._compiler.frontend.library.linalg.matrices import shift_into_band
from lanewise._compiler.frontend.library.primitives import derivative_order, power_of_two

# Keeps the sum of a row from overflowing.
_HEADROOM = 2.0**-20


def _depth(transposed: bool) -> int:
    depth = derivative_order() - transposed
    if depth > 1:
        raise NotImplementedError("expected a first or second derivative, got a higher one")
    return depth


def inv(a: Any, *, rtol: Any, on_singular: int) -> Any:
    return functions.inv(a, rtol, on_singular)[0]


def inv_fails(a: Any, *, rtol: Any, on_singular: int) -> Any:
    return elimination.inverse(a, rtol, on_singular)[1]


def inv_change(a: Any, x: Any, da: Any, *, transposed: bool, rtol: Any, on_singular: int) -> Any:
    return rules.of_inv(a, x, da, 0, rtol, on_singular)[0]


def det(a: Any) -> Any:
    return functions.det(a)[0]


def det_change(a: Any, value: Any, da: Any, *, transposed: bool) -> Any:
    return rules.of_det(a, value, da, _depth(transposed))[0]


def slogdet(a: Any) -> Any:
    return functions.slogdet(a)


def slogdet_change(a: Any, sign: Any, logarithm: Any, da: Any, *, transposed: bool) -> Any:
    return rules.of_slogdet(a, sign, logarithm, da, 0)


def cholesky(a: Any, *, upper: bool, on_singular: int) -> Any:
    return functions.cholesky(a, upper, on_singular)[0]


def cholesky_fails(a: Any, *, upper: bool, on_singular: int) -> Any:
    return elimination.cholesky_factor(a.T if upper else a, on_singular)[1]


def cholesky_change(
    a: Any, factor: Any, da: Any, *, transposed: bool, upper: bool, on_singular: int
) -> Any:
    return rules.of_cholesky(a, factor, da, 0, upper, on_singular)[0]


def eigh(a: Any, *, upper: bool) -> Any:
    return functions.eigh(a, upper)


def eigvalsh(a: Any, *, upper: bool) -> Any:
    return functions.eigh(a, upper)[0]


def eigh_change(a: Any, w: Any, v: Any, da: Any, *, transposed: bool, upper: bool) -> Any:
    return rules.of_eigh(a, w, v, da, _depth(transposed), upper)


def svd(a: Any, *, hermitian: bool) -> Any:
    return functions.svd(a, False, hermitian)


def full_svd(a: Any, *, hermitian: bool) -> Any:
    return functions.svd(a, True, hermitian)


def svdvals(a: Any, *, hermitian: bool) -> Any:
    return functions.svd(a, False, hermitian)[1]


def svd_change(
    a: Any, u: Any, s: Any, vh: Any, da: Any, *, transposed: bool, hermitian: bool
) -> Any:
    return rules.of_svd(a, u, s, vh, da, _depth(transposed), False, hermitian, None)


def checked_values(values: Any, out: Any, *, size: float, are_singular: bool) -> None:
    """Outside a kernel, a rule cannot see what is done with the values and the vectors."""
    if repeats.opening_rates(values, rules.tolerance_of(values, size), are_singular)[1]:
        warnings.warn(
            "a matrix has repeated eigenvalues, or repeated or zero singular values. If they are "
            "combined with their vectors, as in v * f(w) @ v.T, its derivative is incomplete. "
            "Put that formula in a lanewise kernel, with the decomposition, to get all of it",
            RuntimeWarning,
            stacklevel=1,
        )
    out[:] = values


def qr(a: Any) -> Any:
    return functions.qr(a, False)


def complete_qr(a: Any) -> Any:
    return functions.qr(a, True)


def triangle_of_qr(a: Any) -> Any:
    return functions.qr(a, False)[1]


def qr_change(a: Any, q: Any, r: Any, da: Any, *, transposed: bool) -> Any:
    return rules.of_qr(a, q, r, da, 0, False)


def pinv(a: Any, *, hermitian: bool, rtol: Any) -> Any:
    return functions.pinv(a, hermitian, rtol)[0]


def for_columns(a: Any, b: Any, *, rtol: Any) -> Any:
    return functions.lstsq(a, b, rtol)[0]


def for_one_vector(a: Any, b: Any, *, rtol: Any) -> Any:
    return functions.lstsq(a, b[:, None], rtol)[0][:, 0]


def polar(a: Any) -> Any:
    return functions.polar(a)


def expm(a: Any) -> Any:
    return functions.expm(a)[0]


def safe_factors(a: Any, factors: Any, *, by_rows: bool, symmetric: bool) -> None:
    """For each row, 1, or a power of two for a huge or tiny one, or NaN if the item has one."""
    zero = largest = spoiled = a.dtype.type(0)
    for i in range(len(a)):
        # A plain sum runs on vectors, and is near enough to the largest entry.
        total = zero
        for j in range(i + 1 if symmetric else a.shape[1]):
            total += abs(a[i, j]) * _HEADROOM
        factors[i], largest, spoiled = total, max(largest, total), spoiled + total * 0
    for i in range(len(a)):
        size = (factors[i] if by_rows else largest) / _HEADROOM
        factors[i] = (power_of_two(shift_into_band(size)) if size > 0 else 1) + spoiled


def oriented(u: Any, vh: Any) -> Any:
    return orthogonal.oriented(u, vh, (len(u), vh.shape[1], u.shape[1], len(vh)), 0)


def oriented_columns(v: Any) -> Any:
    return oriented(v, v.T)[1].T
