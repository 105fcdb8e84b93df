"""Linear algebra on complex matrices, by way of real ones of twice the size.

Putting [[a, -b], [b, a]] for each a + bi keeps sums, products and adjoints, and so inverses and
exponentials. It repeats each singular value, and each eigenvalue of a Hermitian matrix. Each
function here first takes its `real` counterpart.
"""

from typing import Any

import numpy as np

from lanewise._compiler.frontend.library.primitives import each, unset


def _as_real(a: Any) -> Any:
    a = np.asarray(a)
    if a.ndim < 2:
        raise np.linalg.LinAlgError(f"expected a matrix or a stack of them, got shape {a.shape}")
    m, n = a.shape[-2:]
    found = unset((*a.shape[:-2], 2 * m, 2 * n), a.real.dtype)
    found[..., :m, :n] = found[..., m:, n:] = a.real
    found[..., :m, n:], found[..., m:, :n] = -a.imag, a.imag
    return found


def _from_columns(x: Any, rows: Any, columns: Any) -> Any:
    return each(complex, x[..., :rows, :columns], x[..., rows:, :columns])


def _of_matrix(function: Any, a: Any, **options: Any) -> Any:
    shape = np.shape(a)
    return _from_columns(function(_as_real(a), **options), shape[-1], shape[-2])


def solve(real: Any, a: Any, b: Any) -> Any:
    b = np.asarray(b)
    columns = b[:, None] if b.ndim == 1 else b
    x = real(_as_real(a), np.concatenate((columns.real, columns.imag), -2))
    found = _from_columns(x, columns.shape[-2], columns.shape[-1])
    return found[..., 0] if b.ndim == 1 else found


def inv(real: Any, a: Any) -> Any:
    return _of_matrix(real, a)


expm = inv


def pinv(real: Any, a: Any, rcond: Any = None, *, rtol: Any = None) -> Any:
    """The default cutoff grows with the size, so it is given."""
    rtol = rtol if rcond is None else rcond
    if rtol is None:
        rtol = max(np.shape(a)[-2:]) * np.finfo(np.asarray(a).dtype).eps
    return _of_matrix(real, a, rtol=rtol)


def svdvals(real: Any, x: Any) -> Any:
    return _once_each(real(_as_real(x)))


def eigvalsh(real: Any, a: Any, UPLO: str = "L") -> Any:
    if UPLO.upper() not in ("L", "U"):
        raise ValueError("UPLO argument must be 'L' or 'U'")
    a = np.asarray(a)
    half = np.tril(a, -1) if UPLO.upper() == "L" else np.triu(a, 1)
    whole = half + np.conjugate(half.mT) + np.tril(np.triu(a.real))
    return _once_each(real(_as_real(whole)))


def _once_each(values: Any) -> Any:
    """A mean, so that the derivative does not depend on which vectors a pair was given."""
    return (values[..., ::2] + values[..., 1::2]) * 0.5
