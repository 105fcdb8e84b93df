"""The functions under SciPy's names, with its arguments and defaults."""

from typing import Any

import numpy as np

from lanewise._compiler.frontend.library.linalg import functions, names
from lanewise._compiler.frontend.library.linalg.matrices import limits_of
from lanewise._compiler.frontend.library.linalg.names import (
    known_flag,
    matrices,
    right_sides,
    squares,
)
from lanewise._compiler.frontend.library.primitives import for_each, unset, unsupported
from lanewise._compiler.frontend.registry import implements
from lanewise._errors import SingularItemError

_GENERAL = (None, "gen", "general")
_SYMMETRIC = ("sym", "symmetric", "her", "hermitian", "pos", "positive definite")


def _swapped(a: Any) -> Any:
    return np.swapaxes(a, -1, -2)


def _as_assumed(a: Any, assume_a: Any, lower: Any) -> Any:
    """SciPy reads only one triangle of a matrix that is said to be symmetric."""
    if assume_a in _GENERAL:
        return a
    if assume_a not in _SYMMETRIC:
        unsupported("a kernel takes assume_a only for a general or a symmetric matrix")
    own = squares(a) if known_flag(lower) else _swapped(squares(a))
    return np.tril(own) + _swapped(np.tril(own, -1))


@implements("scipy.linalg.inv")
def inv(
    a: Any, overwrite_a: Any = False, check_finite: Any = True, *, assume_a: Any = None,
    lower: Any = False,
) -> Any:  # fmt: skip
    return names.inv(_as_assumed(a, assume_a, lower))


@implements("scipy.linalg.solve")
def solve(
    a: Any, b: Any, lower: Any = False, overwrite_a: Any = False, overwrite_b: Any = False,
    check_finite: Any = True, assume_a: Any = None, transposed: Any = False,
) -> Any:  # fmt: skip
    a = squares(_as_assumed(a, assume_a, lower))
    return names.solve(_swapped(a) if known_flag(transposed) else a, b)


@implements("scipy.linalg.det")
def det(a: Any, overwrite_a: Any = False, check_finite: Any = True) -> Any:
    return names.det(a)


@implements("scipy.linalg.cholesky")
def cholesky(a: Any, lower: Any = False, overwrite_a: Any = False, check_finite: Any = True) -> Any:
    return names.cholesky(a, upper=not lower)


@implements("scipy.linalg.cho_factor")
def cho_factor(
    a: Any, lower: Any = False, overwrite_a: Any = False, check_finite: Any = True
) -> Any:
    return names.cholesky(a, upper=not lower), lower


def _by_substitution(a: Any, b: Any, lower: bool, has_ones: bool) -> Any:
    n, x = len(a), unset((len(a), b.shape[1]), a.dtype)
    for step in range(n):
        i = step if lower else n - 1 - step
        if not has_ones and a[i, i] == 0:
            raise SingularItemError("the matrix is singular")
        for j in range(b.shape[1]):
            rest = b[i, j]
            for k in range(i) if lower else range(i + 1, n):
                rest -= a[i, k] * x[k, j]
            x[i, j] = rest if has_ones else rest / a[i, i]
    return (x,)


@implements("scipy.linalg.solve_triangular")
def solve_triangular(
    a: Any, b: Any, trans: Any = 0, lower: Any = False, unit_diagonal: Any = False,
    overwrite_b: Any = False, check_finite: Any = True,
) -> Any:  # fmt: skip
    if trans not in (0, 1, 2, "N", "T", "C"):
        unsupported("expected trans to be 0, 1, 2, 'N', 'T' or 'C'")
    a, b, lower, has_ones = squares(a), np.asarray(b), known_flag(lower), known_flag(unit_diagonal)
    if known_flag(trans not in (0, "N")):
        a, lower = _swapped(a), not lower
    x = for_each(lambda a, b: _by_substitution(a, b, lower, has_ones), (2, 2), a, right_sides(a, b))
    return x[0][..., 0] if b.ndim == 1 else x[0]


@implements("scipy.linalg.cho_solve")
def cho_solve(c_and_lower: Any, b: Any, overwrite_b: Any = False, check_finite: Any = True) -> Any:
    c, lower = c_and_lower
    half = solve_triangular(c, b, 0 if lower else 1, lower)
    return solve_triangular(c, half, 1 if lower else 0, lower)


def _check_plain(b: Any, subset_by_index: Any, subset_by_value: Any) -> None:
    if b is not None or subset_by_index is not None or subset_by_value is not None:
        unsupported("a kernel finds all the eigenvalues of one matrix; drop b and the subsets")


@implements("scipy.linalg.eigh")
def eigh(
    a: Any, b: Any = None, *, lower: Any = True, eigvals_only: Any = False,
    overwrite_a: Any = False, check_finite: Any = True, subset_by_index: Any = None,
    subset_by_value: Any = None, driver: Any = None,
) -> Any:  # fmt: skip
    _check_plain(b, subset_by_index, subset_by_value)
    letter = "L" if known_flag(lower) else "U"
    return names.eigvalsh(a, letter) if known_flag(eigvals_only) else names.eigh(a, letter)


@implements("scipy.linalg.eigvalsh")
def eigvalsh(
    a: Any, b: Any = None, *, lower: Any = True, overwrite_a: Any = False, check_finite: Any = True,
    subset_by_index: Any = None, subset_by_value: Any = None, driver: Any = None,
) -> Any:  # fmt: skip
    _check_plain(b, subset_by_index, subset_by_value)
    return names.eigvalsh(a, "L" if known_flag(lower) else "U")


@implements("scipy.linalg.svd")
def svd(
    a: Any, full_matrices: Any = True, compute_uv: Any = True, overwrite_a: Any = False,
    check_finite: Any = True, lapack_driver: Any = None,
) -> Any:  # fmt: skip
    return names.svd(a, full_matrices, compute_uv)


@implements("scipy.linalg.svdvals")
def svdvals(a: Any, overwrite_a: Any = False, check_finite: Any = True) -> Any:
    return names.svdvals(a)


@implements("scipy.linalg.qr")
def qr(
    a: Any, overwrite_a: Any = False, lwork: Any = None, mode: str = "full", pivoting: Any = False,
    check_finite: Any = True,
) -> Any:  # fmt: skip
    if known_flag(pivoting) or mode not in ("full", "economic", "r"):
        unsupported("a kernel takes the modes 'full', 'economic' and 'r', with no pivoting")
    found = names.qr(a, "reduced" if mode == "economic" else "complete")
    return (found.R,) if mode == "r" else found


@implements("scipy.linalg.pinv")
def pinv(
    a: Any, *, atol: Any = None, rtol: Any = None, return_rank: Any = False,
    check_finite: Any = True,
) -> Any:  # fmt: skip
    if (atol is not None and atol < 0) or (rtol is not None and rtol < 0):
        raise ValueError("atol and rtol must not be negative")

    def one(x: Any) -> Any:
        share = functions.default_rtol(x) if rtol is None else x.dtype.type(rtol)
        if atol is not None and x.size:
            share += atol / max(functions.svd(x, False, False)[1][0], limits_of(x).tiny)
        return functions.pinv(x, False, share)

    found = for_each(one, (2,), matrices(a))
    return found if known_flag(return_rank) else found[0]


@implements("scipy.linalg.lstsq")
def lstsq(
    a: Any, b: Any, cond: Any = None, overwrite_a: Any = False, overwrite_b: Any = False,
    check_finite: Any = True, lapack_driver: Any = None,
) -> Any:  # fmt: skip
    """The residues always come, since SciPy's number or empty array has no one type."""
    x, squared, rank, s = names.fit(a, b, cond)
    return x, squared[0] if np.ndim(b) == 1 else squared, rank, s


@implements("scipy.linalg.polar")
def polar(a: Any, side: str = "right") -> Any:
    if side not in ("right", "left"):
        unsupported("expected side to be 'right' or 'left'")
    if side == "right":
        return names.polar(a)
    u, p = names.polar(_swapped(matrices(a)))
    return _swapped(u), p


@implements("scipy.linalg.expm")
def expm(A: Any) -> Any:
    return names.expm(A)
