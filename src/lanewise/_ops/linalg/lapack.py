"""Large and complex matrices, by the array library. Each function gives a tuple.

Real ones keep the loops' promises: the library never sees a NaN, nor a huge or a tiny matrix, and
vectors get our signs.
"""

import math
from functools import partial
from typing import Any

import numpy as np

from lanewise._compiler.frontend.library.linalg.elimination import NAN, RAISE
from lanewise._compiler.frontend.library.linalg.exponential import BLOCKS, TERMS
from lanewise._errors import SingularMatrixError
from lanewise._operator import Call
from lanewise._ops.builtin import FRACTIONAL, builtin, transposed
from lanewise._ops.linalg import loops
from lanewise._ops.solve import lapack as solving

_FACTORS = builtin("linalg", "(m,n)->(m)", loops.safe_factors, FRACTIONAL)
_ORIENTED = builtin("linalg", "(m,p),(q,n)->(m,p),(q,n)", loops.oriented, FRACTIONAL)
_ORIENTED_COLUMNS = builtin("linalg", "(n,n)->(n,n)", loops.oriented_columns, FRACTIONAL)


def _is_complex(call: Call) -> bool:
    return call.dtype.startswith("complex")


def _adjoint(call: Call, a: Any) -> Any:
    return transposed(a).conj() if _is_complex(call) else transposed(a)


def _constant(call: Call, array: Any, like: Any) -> Any:
    return call.host.astype(call.host.from_numpy(array, like), call.dtype)


def _identity(call: Call, like: Any) -> Any:
    return _constant(call, np.eye(*like.shape[-2:]), like)


def _made_safe(call: Call, a: Any, by_rows: bool = False, symmetric: bool = False) -> Any:
    """The matrices with their rows scaled, and those factors, or None if they are all 1."""
    if _is_complex(call):
        return a, None
    xp, options = call.host.xp, {"by_rows": by_rows, "symmetric": symmetric}
    factors = call.host.run(_FACTORS, [a], None, options)
    if (factors == 1).all():
        return a, None
    scaled = a * factors[..., None]
    return xp.where(xp.isnan(factors[..., None]), _identity(call, a), scaled), factors


def _restored(x: Any, factors: Any, degree: int, rank: int = 2) -> Any:
    """A result with `rank` core axes, which is of degree 0 or 1 in the matrix."""
    if factors is None:
        return x
    factor = factors[..., :1, None] if rank == 2 else factors[..., :1]
    return x / (factor if degree else factor / factor)


def _factored(call: Call, name: str, a: Any, **options: Any) -> Any:
    found = call.host.factor(name, a, **options)
    if found is None:
        raise np.linalg.LinAlgError(f"{name}: the iteration of {call.host.label} did not converge")
    return found


def inv(call: Call, a: Any) -> Any:
    (a, factors), rtol = _made_safe(call, a, by_rows=True), call.options["rtol"]
    x = None if rtol else call.host.factor("inv", a)
    if x is None:
        options = {**call.options, "rtol": rtol or 0.0, "tolerant": bool(rtol), "transpose": False}
        sides = call.host.xp.broadcast_to(_identity(call, a), a.shape)
        try:
            x = solving.around_singular(True, call._replace(inputs=(a, sides), options=options))
        except SingularMatrixError as error:
            raise SingularMatrixError("inv", error.indices) from None
    return (x if factors is None else x * factors[..., None, :],)


def slogdet(call: Call, a: Any) -> Any:
    a, factors = _made_safe(call, a, by_rows=True)
    sign, logarithm = _factored(call, "slogdet", a)
    if factors is None:
        return sign, logarithm
    return sign + 0 * factors[..., 0], logarithm - call.host.xp.log(factors).sum(-1)


def det(call: Call, a: Any) -> Any:
    if _is_complex(call):
        return (_factored(call, "det", a),)
    # The libraries' own may overflow on the way.
    sign, logarithm = slogdet(call, a)
    return (sign * call.host.xp.exp(logarithm),)


def cholesky(call: Call, a: Any) -> Any:
    xp, upper, on_singular = call.host.xp, call.options["upper"], call.options["on_singular"]
    a, factors = _made_safe(call, _adjoint(call, a) if upper else a, symmetric=True)
    lower = call.host.factor("cholesky", a)
    if lower is None:
        refused = solving.refused_by(partial(call.host.factor, "cholesky"), a)
        if on_singular == RAISE:
            raise SingularMatrixError("cholesky", np.argwhere(refused))
        mask = call.host.from_numpy(refused[..., None, None], a)
        lower = _factored(call, "cholesky", xp.where(mask, _identity(call, a), a))
        lower = xp.where(mask, math.nan if on_singular == NAN else 0.0, lower)
    lower = _restored(lower, None if factors is None else xp.sqrt(factors), 1)
    return (_adjoint(call, lower) if upper else lower,)


def _lower_triangle(call: Call, a: Any) -> Any:
    return _made_safe(call, _adjoint(call, a) if call.options["upper"] else a, symmetric=True)


def eigh(call: Call, a: Any) -> Any:
    a, factors = _lower_triangle(call, a)
    w, v = _factored(call, "eigh", a)
    v = v if _is_complex(call) else call.host.run(_ORIENTED_COLUMNS, [v], None, {})
    return _restored(w, factors, 1, 1), _restored(v, factors, 0)


def eigvalsh(call: Call, a: Any) -> Any:
    a, factors = _lower_triangle(call, a)
    return (_restored(_factored(call, "eigvalsh", a), factors, 1, 1),)


def _as_read(call: Call, a: Any) -> Any:
    if not call.options.get("hermitian"):
        return a
    return call.host.xp.tril(a) + _adjoint(call, call.host.xp.tril(a, -1))


def _any_svd(call: Call, a: Any, full: bool = False) -> Any:
    """With the library's signs."""
    a, factors = _made_safe(call, _as_read(call, a))
    u, s, vh = _factored(call, "svd", a, full_matrices=full)
    return _restored(u, factors, 0), _restored(s, factors, 1, 1), _restored(vh, factors, 0)


def svd(call: Call, a: Any, full: bool = False) -> Any:
    u, s, vh = _any_svd(call, a, full)
    u, vh = (u, vh) if _is_complex(call) else call.host.run(_ORIENTED, [u, vh], None, {})
    return u, s, vh


def svdvals(call: Call, a: Any) -> Any:
    a, factors = _made_safe(call, _as_read(call, a))
    return (_restored(_factored(call, "svdvals", a), factors, 1, 1),)


def qr(call: Call, a: Any, mode: str = "reduced") -> Any:
    a, factors = _made_safe(call, a)
    # Under PyTorch's autograd, a complex R alone would have no gradient.
    found = _factored(call, "qr", a, mode="reduced" if mode == "r" and _is_complex(call) else mode)
    r = _restored(found[1] if isinstance(found, tuple) else found, factors, 1)
    return (r,) if mode == "r" else (_restored(found[0], factors, 0), r)


def _pseudoinverse_factors(call: Call, a: Any) -> Any:
    xp, (u, s, vh), rtol = call.host.xp, _any_svd(call, a), call.options["rtol"]
    rtol = max(a.shape[-2:]) * float(np.finfo(call.dtype).eps) if rtol is None else rtol
    is_kept = s > rtol * s[..., :1]
    reciprocals = xp.where(is_kept, 1 / xp.where(is_kept, s, 1), 0)
    return _adjoint(call, vh) * reciprocals[..., None, :], _adjoint(call, u)


def pinv(call: Call, a: Any) -> Any:
    left, right = _pseudoinverse_factors(call, a)
    return (left @ right,)


def lstsq(call: Call, a: Any, b: Any, columns: bool) -> Any:
    left, right = _pseudoinverse_factors(call, a)
    x = left @ (right @ (b if columns else b[..., None]))
    return (x if columns else x[..., 0],)


def polar(call: Call, a: Any) -> Any:
    left, _, vh = _any_svd(call, a)
    u = left @ vh
    half = _adjoint(call, u) @ a * 0.5
    return u, half + _adjoint(call, half)


def expm(call: Call, a: Any) -> Any:
    """The method of `library.linalg.exponential`, with products by BLAS."""
    host, xp, identity = call.host, call.host.xp, _identity(call, a)
    norms = host.to_numpy(abs(a * 2.0**-16).sum(-1)).max(-1, initial=0)
    halvings = np.where(norms > 0, np.maximum(np.frexp(norms)[1] + 16, 0), 0)
    factors = np.where(np.isfinite(norms), np.ldexp(1.0, 16 - halvings), np.nan)
    x = a * _constant(call, factors[..., None, None], a) * 2.0**-16
    square, terms = x @ x, TERMS[: 4 * BLOCKS[np.finfo(call.dtype).bits // 64] + 1].tolist()
    cube, fourth = square @ x, square @ square
    total = fourth * terms[-1]
    for k in range(len(terms) - 5, -1, -4):
        total = total + cube * terms[k + 3] + square * terms[k + 2] + x * terms[k + 1]
        total = fourth @ (total + identity * terms[k]) if k else total
    is_diagonal, less = identity != 0, total.diagonal(0, -2, -1)[..., None]
    off, whole = xp.where(is_diagonal, 0, total), less + 1
    for step in range(halvings.max(initial=0)):
        goes_on, square = host.from_numpy(step < halvings[..., None, None], a), off @ off
        around = square.diagonal(0, -2, -1)[..., None]
        near, far = around + less * (less + 2), around + whole * whole
        off = xp.where(goes_on & ~is_diagonal, square + off * (whole + transposed(whole)), off)
        less = xp.where(goes_on, xp.where(abs(near) < 0.5, near, far - 1), less)
        whole = xp.where(goes_on, xp.where(abs(near) < 0.5, near + 1, far), whole)
    return (xp.where(is_diagonal, whole, off),)
