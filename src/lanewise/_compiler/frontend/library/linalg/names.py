"""The functions under our names and NumPy's. As there, leading axes are a stack."""

from typing import Any

import numpy as np

from lanewise._compiler.frontend.library.linalg import functions
from lanewise._compiler.frontend.library.linalg.elimination import MODES
from lanewise._compiler.frontend.library.linalg.matrices import limits_of
from lanewise._compiler.frontend.library.linalg.results import (
    EighResult,
    PolarResult,
    QRResult,
    SlogdetResult,
    SVDResult,
)
from lanewise._compiler.frontend.library.primitives import for_each, is_known, unsupported
from lanewise._compiler.frontend.registry import implements


def matrices(a: Any) -> Any:
    a = np.asarray(a)
    if a.ndim < 2:
        raise np.linalg.LinAlgError(f"expected a matrix, got an array of shape {a.shape}")
    return a


def squares(a: Any) -> Any:
    a = matrices(a)
    if a.shape[-2] != a.shape[-1]:
        raise np.linalg.LinAlgError(f"expected a square matrix, got shape {a.shape}")
    return a


def right_sides(a: Any, b: Any) -> Any:
    """As columns."""
    if b.ndim == 0 or b.shape[-min(b.ndim, 2)] != a.shape[-2]:
        raise ValueError(f"expected b to have the rows of a, got shapes {a.shape} and {b.shape}")
    return b[:, None] if b.ndim == 1 else b


def known_flag(flag: Any) -> Any:
    if not is_known(flag):
        unsupported("this flag must be known while compiling; write a literal, or use an option")
    return bool(flag)


def _mode(singular: str) -> Any:
    if singular not in MODES:
        unsupported("expected singular to be 'raise', 'nan' or 'zero'")
    return MODES[singular]


def _checked_rtol(rtol: Any) -> Any:
    if rtol is not None and not 0 <= rtol < np.inf:
        raise ValueError(f"expected rtol to be finite and at least 0, got {rtol}")
    return rtol


def _pivot_rtol(rtol: Any) -> Any:
    return None if is_known(rtol) and rtol == 0 else _checked_rtol(rtol)


def _is_upper(letter: str) -> Any:
    if letter not in ("L", "U", "l", "u"):
        unsupported("expected UPLO to be 'L' or 'U'")
    return letter in ("U", "u")


@implements("lanewise.inv numpy.linalg.inv")
def inv(a: Any, *, singular: str = "raise", rtol: Any = 0) -> Any:
    rtol, mode = _pivot_rtol(rtol), _mode(singular)
    return for_each(lambda x: functions.inv(x, rtol, mode), (2,), squares(a))[0]


@implements("lanewise.solve numpy.linalg.solve")
def solve(a: Any, b: Any, *, singular: str = "raise", rtol: Any = 0) -> Any:
    a, b, rtol, mode = squares(a), np.asarray(b), _pivot_rtol(rtol), _mode(singular)
    x = for_each(lambda a, b: functions.solve(a, b, rtol, mode), (2, 2), a, right_sides(a, b))[0]
    return x[..., 0] if b.ndim == 1 else x


@implements("lanewise.solve_vectors")
def solve_vectors(matrix: Any, vectors: Any, *, singular: str = "raise", rtol: Any = 0) -> Any:
    return solve(matrix, np.asarray(vectors)[..., None], singular=singular, rtol=rtol)[..., 0]


@implements("lanewise.det numpy.linalg.det")
def det(a: Any) -> Any:
    return for_each(functions.det, (2,), squares(a))[0]


@implements("lanewise.slogdet numpy.linalg.slogdet")
def slogdet(a: Any) -> Any:
    return SlogdetResult(*for_each(functions.slogdet, (2,), squares(a)))


@implements("lanewise.cholesky numpy.linalg.cholesky")
def cholesky(a: Any, *, upper: bool = False, singular: str = "raise") -> Any:
    upper, mode = known_flag(upper), _mode(singular)
    return for_each(lambda x: functions.cholesky(x, upper, mode), (2,), squares(a))[0]


@implements("lanewise.eigh numpy.linalg.eigh")
def eigh(a: Any, UPLO: str = "L") -> Any:
    upper = _is_upper(UPLO)
    return EighResult(*for_each(lambda x: functions.eigh(x, upper), (2,), squares(a)))


@implements("lanewise.eigvalsh numpy.linalg.eigvalsh")
def eigvalsh(a: Any, UPLO: str = "L") -> Any:
    upper = _is_upper(UPLO)
    return for_each(lambda x: functions.eigh(x, upper)[:1], (2,), squares(a))[0]


@implements("lanewise.svd numpy.linalg.svd")
def svd(
    a: Any, full_matrices: bool = True, compute_uv: bool = True, hermitian: bool = False
) -> Any:
    full, hermitian = known_flag(full_matrices), known_flag(hermitian)
    a = squares(a) if hermitian else matrices(a)
    if known_flag(compute_uv):
        return SVDResult(*for_each(lambda x: functions.svd(x, full, hermitian), (2,), a))
    return for_each(lambda x: functions.svd(x, False, hermitian)[1:2], (2,), a)[0]


@implements("lanewise.svdvals numpy.linalg.svdvals")
def svdvals(a: Any) -> Any:
    return svd(a, compute_uv=False)


@implements("lanewise.qr numpy.linalg.qr")
def qr(a: Any, mode: str = "reduced") -> Any:
    if mode not in ("reduced", "complete", "r"):
        unsupported("expected mode to be 'reduced', 'complete' or 'r'")
    q, r = for_each(lambda x: functions.qr(x, mode == "complete"), (2,), matrices(a))
    return r if mode == "r" else QRResult(q, r)


@implements("lanewise.pinv")
def pinv(a: Any, rcond: Any = None, hermitian: bool = False, *, rtol: Any = None) -> Any:
    if rcond is not None and rtol is not None:
        unsupported("expected one of rcond and rtol, got both")
    rtol, hermitian = _checked_rtol(rcond if rtol is None else rtol), known_flag(hermitian)
    a = squares(a) if hermitian else matrices(a)
    return for_each(lambda x: functions.pinv(x, hermitian, rtol)[:1], (2,), a)[0]


@implements("numpy.linalg.pinv")
def numpy_pinv(a: Any, rcond: Any = None, hermitian: bool = False, *, rtol: Any = "unset") -> Any:
    """NumPy's default of 1e-15 would keep the noise of float32, which it computes in float64."""
    if not isinstance(rtol, str):
        return pinv(a, rcond, hermitian, rtol=rtol)
    a = matrices(a)
    if rcond is None and np.finfo(np.result_type(a, 1.0)).bits == 64:
        rcond = 1e-15
    return pinv(a, rcond, hermitian)


@implements("lanewise.solve_lstsq")
def solve_lstsq(a: Any, b: Any, *, rtol: Any = None) -> Any:
    a, b, rtol = matrices(a), np.asarray(b), _checked_rtol(rtol)
    x = for_each(lambda a, b: functions.lstsq(a, b, rtol)[:1], (2, 2), a, right_sides(a, b))[0]
    return x[..., 0] if b.ndim == 1 else x


def fit(a: Any, b: Any, rcond: Any) -> Any:
    """The solution, each column's sum of squared residuals, the rank and the singular values."""
    a, b = matrices(a), np.asarray(b)
    if a.ndim > 2 or b.ndim > 2:
        raise np.linalg.LinAlgError("lstsq takes one matrix; for a stack use lw.solve_lstsq")

    def one(a: Any, b: Any) -> Any:
        rtol = None if rcond is None else limits_of(a).eps / 2 if rcond < 0 else rcond
        x, rank = functions.lstsq(a, b, rtol)
        return x, np.sum((b - a @ x) ** 2, axis=0), rank, functions.svd(a, False, False)[1]

    x, squared, rank, s = for_each(one, (2, 2), a, right_sides(a, b))
    return x[:, 0] if b.ndim == 1 else x, squared, rank, s


@implements("numpy.linalg.lstsq")
def lstsq(a: Any, b: Any, rcond: Any = None) -> Any:
    x, squared, rank, s = fit(a, b, rcond)
    m, n = np.shape(a)
    return x, squared[: len(squared) if (rank == n) & (m > n) else 0], rank, s


@implements("lanewise.polar")
def polar(a: Any) -> Any:
    return PolarResult(*for_each(functions.polar, (2,), matrices(a)))


@implements("lanewise.expm")
def expm(a: Any) -> Any:
    return for_each(functions.expm, (2,), squares(a))[0]


@implements("numpy.linalg.matrix_rank")
def matrix_rank(A: Any, tol: Any = None, hermitian: bool = False, *, rtol: Any = None) -> Any:
    if tol is not None and rtol is not None:
        unsupported("expected one of tol and rtol, got both")
    a = np.asarray(A)
    if a.ndim < 2:
        return int(np.any(a != 0))
    s = svd(a, compute_uv=False, hermitian=hermitian)
    if np.any(np.isnan(s)):
        raise np.linalg.LinAlgError("a matrix with a NaN or an infinity has no rank")
    if tol is not None:
        return np.sum(s > np.asarray(tol)[..., None], axis=-1)
    if rtol is None:
        rtol = s.dtype.type(max(a.shape[-2], a.shape[-1])) * limits_of(s).eps
    return np.sum(s > s[..., :1] * np.asarray(rtol, s.dtype)[..., None], axis=-1)


@implements("numpy.linalg.cond")
def cond(x: Any, p: Any = None) -> Any:
    x = matrices(x)
    if x.shape[-2] == 0 or x.shape[-1] == 0:
        raise np.linalg.LinAlgError("cond is not defined on empty arrays")
    if p is None or p == 2 or p == -2:
        s = svdvals(x)
        ratio = s[..., -1] / s[..., 0] if p == -2 else s[..., 0] / s[..., -1]
    else:
        norms = np.linalg.norm(x, p, (-2, -1)), np.linalg.norm(inv(x, singular="nan"), p, (-2, -1))
        ratio = norms[0] * norms[1]
    return np.where(np.isnan(ratio) & ~np.any(np.isnan(x), axis=(-2, -1)), np.inf, ratio)[()]


@implements("numpy.polyfit")
def polyfit(
    x: Any, y: Any, deg: int, rcond: Any = None, full: bool = False, w: Any = None, cov: Any = False
) -> Any:
    if full or cov:
        unsupported("polyfit gives only the coefficients in a kernel; use np.linalg.lstsq for more")
    x, y = np.asarray(x) + 0.0, np.asarray(y) + 0.0
    if deg < 0:
        raise ValueError("expected deg >= 0")
    if x.ndim != 1 or len(x) == 0 or y.ndim not in (1, 2) or len(y) != len(x):
        raise TypeError("expected x to be a vector that is not empty, and y to be as long")
    weights = np.ones_like(x) if w is None else np.asarray(w) + 0.0
    if weights.ndim != 1 or len(weights) != len(x):
        raise TypeError("expected w to be a vector as long as x")
    powers = np.empty((len(x), deg + 1), np.result_type(x, weights))
    for i in range(len(x)):
        power = weights[i]
        for k in range(deg, -1, -1):
            powers[i, k], power = power, power * x[i]
    scale = np.sqrt(np.sum(powers * powers, axis=0))
    rtol = x.dtype.type(len(x)) * limits_of(x).eps if rcond is None else rcond
    return (solve_lstsq(powers / scale, (y.T * weights).T, rtol=rtol).T / scale).T
