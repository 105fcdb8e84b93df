"""Inverses, determinants and decompositions of stacks of matrices."""

import math
from typing import Any, Literal

import numpy as np

from lanewise._compiler.frontend.library.linalg.elimination import MODES
from lanewise._compiler.frontend.library.linalg.results import (
    EighResult,
    PolarResult,
    QRResult,
    SlogdetResult,
    SVDResult,
)
from lanewise._hosts import apply, host_of
from lanewise._hosts.named import takes_dims
from lanewise._ops.builtin import Array, differ, flag
from lanewise._ops.linalg import operators

OnSingular = Literal["raise", "nan", "zero"]

_NUMBERS = (int, float, np.integer, np.floating)


def _check_matrices(function: str, a: Any, square: bool) -> None:
    if getattr(a, "ndim", 0) < 2 or (square and differ(a.shape[-2], a.shape[-1])):
        wanted = (
            "square matrices, of shape (..., n, n)" if square else "matrices, of shape (..., m, n)"
        )
        raise np.linalg.LinAlgError(
            f"{function}: expected a to hold {wanted}, got shape {tuple(getattr(a, 'shape', ()))}"
        )


def _matrices(function: str, a: Any, square: bool = False) -> Any:
    if type(a) is not np.ndarray:
        (a,) = host_of(function, (a,)).adopt(function, ("a",), (a,))
    _check_matrices(function, a, square)
    return a


def _mode(function: str, singular: str) -> int:
    if not isinstance(singular, str) or singular not in MODES:
        raise ValueError(
            f"{function}: expected singular to be 'raise', 'nan' or 'zero', got {singular!r}"
        )
    return MODES[singular]


def _share(function: str, name: str, value: Any) -> float:
    if not isinstance(value, _NUMBERS):
        raise TypeError(f"{function}: expected {name} to be a number, got {type(value).__name__}")
    if not 0 <= value < math.inf:
        raise ValueError(f"{function}: expected {name} to be finite and at least 0, got {value}")
    return float(value)


def _triangle(function: str, letter: str) -> dict[str, bool]:
    if not isinstance(letter, str) or letter not in ("L", "U", "l", "u"):
        raise ValueError(f"{function}: expected UPLO to be 'L' or 'U', got {letter!r}")
    return {"upper": letter in ("U", "u")}


@takes_dims("(n,n)->(n,n)")
def inv(a: Array, *, singular: OnSingular = "raise", rtol: float = 0) -> Array:
    """The inverse of each matrix, as `np.linalg.inv`. `singular` and `rtol` are as in `solve`.

    >>> import lanewise as lw
    >>> lw.inv([[2, 0], [1, 4]])
    array([[ 0.5  ,  0.   ],
           [-0.125,  0.25 ]])
    """
    options = {"rtol": _share("inv", "rtol", rtol) or None, "on_singular": _mode("inv", singular)}
    return apply(operators.INV, (_matrices("inv", a, True),), None, options)


@takes_dims("(n,n)->()")
def det(a: Array) -> Array:
    """The determinant of each matrix, as `np.linalg.det`. Its gradient is right at any rank.

    >>> import lanewise as lw
    >>> lw.det([[[2, 0], [1, 4]], [[2, 6], [1, 3]]])
    array([8., 0.])
    """
    return apply(operators.DET, (_matrices("det", a, True),), None, {})


@takes_dims("(n,n)->(),()")
def slogdet(a: Array) -> SlogdetResult:
    """The determinant's sign and the logarithm of its size, as `np.linalg.slogdet`.

    >>> import lanewise as lw
    >>> lw.slogdet([[[0, 1], [1, 0]]])
    SlogdetResult(sign=array([-1.]), logabsdet=array([0.]))
    """
    return SlogdetResult(*apply(operators.SLOGDET, (_matrices("slogdet", a, True),), None, {}))


@takes_dims("(n,n)->(n,n)")
def cholesky(a: Array, *, upper: bool = False, singular: OnSingular = "raise") -> Array:
    """The Cholesky factor, as `np.linalg.cholesky`. It reads only the triangle that it gives.

    `singular` says whether a matrix that is not positive definite raises `SingularMatrixError`,
    or gives NaN or zeros.

    >>> import lanewise as lw
    >>> lw.cholesky([[4, 2], [2, 10]])
    array([[2., 0.],
           [1., 3.]])
    """
    options = {
        "upper": flag("cholesky", "upper", upper),
        "on_singular": _mode("cholesky", singular),
    }
    return apply(operators.CHOLESKY, (_matrices("cholesky", a, True),), None, options)


@takes_dims("(n,n)->(k),(n,k)")
def eigh(a: Array, UPLO: str = "L") -> EighResult:
    """Ascending eigenvalues of symmetric matrices, and eigenvectors as columns, as `np.linalg`.

    The largest entry of each vector is positive.

    >>> import lanewise as lw
    >>> w, v = lw.eigh([[5, 0], [0, 3]])
    >>> w.tolist(), v.tolist()
    ([3.0, 5.0], [[0.0, 1.0], [1.0, 0.0]])
    """
    options = _triangle("eigh", UPLO)
    return EighResult(*apply(operators.EIGH, (_matrices("eigh", a, True),), None, options))


@takes_dims("(n,n)->(k)")
def eigvalsh(a: Array, UPLO: str = "L") -> Array:
    """The eigenvalues of `eigh` alone.

    >>> import lanewise as lw
    >>> lw.eigvalsh([[2, 1], [1, 2]])
    array([1., 3.])
    """
    options = _triangle("eigvalsh", UPLO)
    return apply(operators.EIGVALSH, (_matrices("eigvalsh", a, True),), None, options)


@takes_dims("(m,n)->(m,k),(k),(k,n)")
def svd(
    a: Array, full_matrices: bool = True, compute_uv: bool = True, hermitian: bool = False
) -> Any:
    """`U`, descending `S` and `Vh`, as `np.linalg.svd`. Each row of `Vh` has its largest entry > 0.

    >>> import lanewise as lw
    >>> u, s, vh = lw.svd([[0, -2], [1, 0]])
    >>> u.tolist(), s.tolist(), vh.tolist()
    ([[-1.0, 0.0], [0.0, 1.0]], [2.0, 1.0], [[0.0, 1.0], [1.0, 0.0]])
    """
    full, options = flag("svd", "full_matrices", full_matrices), {}
    options["hermitian"] = flag("svd", "hermitian", hermitian)
    inputs = (_matrices("svd", a, options["hermitian"]),)
    if not flag("svd", "compute_uv", compute_uv):
        return apply(operators.SVDVALS, inputs, None, options)
    return SVDResult(*apply(operators.FULL_SVD if full else operators.SVD, inputs, None, options))


@takes_dims("(m,n)->(k)")
def svdvals(a: Array) -> Array:
    """The singular values of `svd` alone.

    >>> import lanewise as lw
    >>> lw.svdvals([[3, 0], [4, 0], [0, 1]])
    array([5., 1.])
    """
    return apply(operators.SVDVALS, (_matrices("svdvals", a),), None, {"hermitian": False})


@takes_dims("(m,n)->(m,k),(k,n)")
def qr(a: Array, mode: Literal["reduced", "complete", "r"] = "reduced") -> Any:
    """`Q` and `R`, or `R` alone, as `np.linalg.qr`, and with its signs.

    >>> import lanewise as lw
    >>> lw.qr([[3, 0], [4, 5]], "r")
    array([[-5., -4.],
           [ 0.,  3.]])
    """
    if not isinstance(mode, str) or mode not in operators.QR:
        raise ValueError(f"qr: expected mode to be 'reduced', 'complete' or 'r', got {mode!r}")
    found = apply(operators.QR[mode], (_matrices("qr", a),), None, {})
    return found if mode == "r" else QRResult(*found)


@takes_dims("(m,n)->(n,m)")
def pinv(
    a: Array, rcond: float | None = None, hermitian: bool = False, *, rtol: float | None = None
) -> Array:
    """The pseudoinverse, as `np.linalg.pinv`. `rcond` is another name for `rtol`.

    Singular values up to `rtol` times the largest are dropped. The default is max(m, n) * eps.

    >>> import lanewise as lw
    >>> lw.pinv([[2, 0, 0], [0, 0, 0]]).tolist()
    [[0.5, 0.0], [0.0, 0.0], [0.0, 0.0]]
    """
    if rcond is not None and rtol is not None:
        raise ValueError("pinv: expected one of rcond and rtol, got both")
    name, share = ("rcond", rcond) if rtol is None else ("rtol", rtol)
    hermitian = flag("pinv", "hermitian", hermitian)
    options = {
        "hermitian": hermitian,
        "rtol": None if share is None else _share("pinv", name, share),
    }
    return apply(operators.PINV, (_matrices("pinv", a, hermitian),), None, options)


@takes_dims("(m,n),(m,k)->(n,k)")
def solve_lstsq(a: Array, b: Array, *, rtol: float | None = None) -> Array:
    """The least-squares solution of least norm. `b` is (..., m, k), or one vector if it is 1-D.

    `rtol` is as in `pinv`.

    >>> import lanewise as lw
    >>> lw.solve_lstsq([[1, 1], [2, 2], [2, 2]], [2, 4, 4])
    array([1., 1.])
    """
    options = {"rtol": None if rtol is None else _share("solve_lstsq", "rtol", rtol)}
    a, b = host_of("solve_lstsq", (a, b)).adopt("solve_lstsq", ("a", "b"), (a, b))
    _check_matrices("solve_lstsq", a, False)
    shape = getattr(b, "shape", ())
    if not shape or differ(shape[-min(len(shape), 2)], a.shape[-2]):
        raise ValueError(
            f"solve_lstsq: expected b of shape ({a.shape[-2]},) or (..., {a.shape[-2]}, k), got "
            f"shape {tuple(shape)}; for a batch of vectors, pass b[..., None]"
        )
    return apply(operators.LSTSQ_ONE if b.ndim == 1 else operators.LSTSQ, (a, b), None, options)


@takes_dims("(m,n)->(m,n),(n,n)")
def polar(a: Array) -> PolarResult:
    """`a = u @ p`, where u has orthonormal columns or rows, and p is positive semidefinite.

    >>> import lanewise as lw
    >>> u, p = lw.polar([[0, -2], [4, 0]])
    >>> u.tolist(), p.tolist()
    ([[0.0, -1.0], [1.0, 0.0]], [[4.0, 0.0], [0.0, 2.0]])
    """
    return PolarResult(*apply(operators.POLAR, (_matrices("polar", a),), None, {}))


@takes_dims("(n,n)->(n,n)")
def expm(a: Array) -> Array:
    """The matrix exponential, as `scipy.linalg.expm`.

    >>> import lanewise as lw
    >>> lw.expm([[0, 3], [0, 0]])
    array([[1., 3.],
           [0., 1.]])
    """
    return apply(operators.EXPM, (_matrices("expm", a, True),), None, {})
