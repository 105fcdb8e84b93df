"""Linear systems."""

import math
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, Literal

import numpy as np

from lanewise._dtypes import ITEMSIZE, value_type
from lanewise._errors import SingularMatrixError
from lanewise._hosts import apply, host_of
from lanewise._operator import Call, Operator, Path
from lanewise._ops import elimination
from lanewise._ops.builtin import Array, builtin, differ, pays, promoted, transposed
from lanewise._ops.elimination import NAN, RAISE, ZERO
from lanewise._ops.matmul import MATMUL, summed_product
from lanewise._signature import Shape

# The crossovers to LAPACK: for a stack that fills the lanes, for fewer matrices, and for one with
# many right-hand sides.
_LAPACK_SIZE = 64
_LAPACK_SIZE_ALONE = 24
_LAPACK_ROW_BYTES = 1024
# On a GPU each thread takes a system, and keeps it in registers.
_GPU_LIBRARY_SIZE = 16
_FEW_MATRICES = 8
_MANY_COLUMNS = 16
_MODES = {"raise": RAISE, "nan": NAN, "zero": ZERO}

_FACTOR = builtin(
    "solve",
    "(n,n)->(n,n),(n),()",
    elimination.factor,
    "fractional",
    out_dtypes=("wide", "int64", "bool"),
)
_SUBSTITUTE = builtin(
    "solve",
    "(n,n),(n),(),(n)->(n)",
    elimination.substitute,
    "fractional",
    indices=(1, 2),
    complete=True,
    in_range=True,
    schedule="across",
)
_IS_SINGULAR = builtin(
    "solve", "(n,n)->()", elimination.is_singular, "fractional", out_dtypes=("bool",)
)


def _pick(call: Call, *names: str) -> dict[str, Any]:
    return {name: call.options[name] for name in names}


def _by_shared_factors(columns: bool, call: Call, out: Any) -> Any:
    a, b = call.inputs
    a, b, target = (a[..., None, :, :], transposed(b), transposed(out)) if columns else (a, b, out)
    factors = call.host.run(
        _FACTOR, [a], None, _pick(call, "rtol", "tolerant", "on_singular"), call.dtype
    )
    call.host.run(
        _SUBSTITUTE, [*factors, b], target, _pick(call, "on_singular", "transpose"), call.dtype
    )
    return out


def _library_solve(columns: bool, call: Call, a: Any, b: Any) -> Any:
    """None if a matrix is singular. One matrix takes all its right-hand sides at once."""
    host, n = call.host, a.shape[-1]
    a = transposed(a) if call.options["transpose"] else a
    rows = transposed(b) if columns else b[..., None, :]
    if math.prod(a.shape[:-2]) == 1:
        x = host.solve(a.reshape(n, n), transposed(rows.reshape(math.prod(rows.shape[:-1]), n)))
        shape = (*(1,) * (a.ndim - rows.ndim), *rows.shape)
        x = None if x is None else transposed(transposed(x).reshape(shape))
    else:
        x = host.solve(a, transposed(rows)[(None,) * (a.ndim - rows.ndim)])
    return x if x is None or columns else x[..., 0]


def _by_lapack(columns: bool, call: Call, out: Any) -> Any:
    wide = "float64" if call.dtype == "float64" else "float32"
    x = _library_solve(columns, call, *(call.host.astype(array, wide) for array in call.inputs))
    if x is not None:
        call.host.assign(out, x)
        return out
    return _around_singular(columns, call._replace(dtype=wide), out)


def _refused(call: Call, a: Any) -> Any:
    """Which matrices the library's solver refuses. Its determinant may round otherwise."""
    host, n = call.host, a.shape[-1]
    stack = (transposed(a) if call.options["transpose"] else a).reshape(-1, n, n)
    refused = np.zeros(len(stack), bool)
    suspects = [(0, len(stack))]
    while suspects:
        start, stop = suspects.pop()
        if host.solve(stack[start:stop], stack[start:stop, :, :1]) is None:
            middle = (start + stop) // 2
            refused[start] = stop - start == 1
            suspects += [(start, middle), (middle, stop)] if stop - start > 1 else []
    return host.from_numpy(refused.reshape(tuple(a.shape[:-2])), a)


def _around_singular(columns: bool, call: Call, out: Any = None) -> Any:
    """By the library, with the identity standing in for each matrix that is singular."""
    host, xp, (a, b) = call.host, call.host.xp, promoted(call)
    with np.errstate(all="ignore"):
        singular = xp.linalg.slogdet(transposed(a) if call.options["transpose"] else a)[0] == 0
    if call.options["tolerant"]:
        rows = (xp.concatenate(row, -1) for row in ((a.real, -a.imag), (a.imag, a.real)))
        real = xp.concatenate(list(rows), -2)
        singular = singular | host.run(_IS_SINGULAR, [real], None, _pick(call, "rtol", "tolerant"))
    identity = host.astype(host.from_numpy(np.eye(a.shape[-1]), a), call.dtype)
    regular = xp.where(singular[..., None, None], identity, a)
    x = _library_solve(columns, call, regular, b)
    if x is None:
        singular = singular | _refused(call, regular)
        regular[singular] = identity
        x = _library_solve(columns, call, regular, b)
    if call.options["on_singular"] == RAISE and singular.any():
        raise SingularMatrixError("solve", np.argwhere(host.to_numpy(singular)))
    filler = math.nan if call.options["on_singular"] == NAN else 0.0
    x = xp.where(singular[..., None, None] if columns else singular[..., None], filler, x)
    if out is None:
        return x
    host.assign(out, x)
    return out


def _fallback(name: str, columns: bool, call: Call) -> Any:
    if call.dtype not in ("complex64", "complex128"):
        raise TypeError(
            f"{name}: expected real or complex numbers of at most 64 bits, got {call.dtype}"
        )
    x = None if call.options["tolerant"] else _library_solve(columns, call, *promoted(call))
    return _around_singular(columns, call) if x is None else x


def _choose_path(columns: bool, call: Call, batch: Shape, sizes: Mapping[str, int]) -> Path | None:
    matrices, items = math.prod(call.inputs[0].shape[:-2]), math.prod(batch)
    sides = items * sizes.get("k", 1)
    limit = _LAPACK_SIZE if sides >= _FEW_MATRICES else _LAPACK_SIZE_ALONE
    if matrices == 1 and sides >= 2 * sizes["n"]:
        limit = _LAPACK_ROW_BYTES // ITEMSIZE[value_type(call.dtype)]
    is_large = sizes["n"] > (_GPU_LIBRARY_SIZE if call.host.on_gpu(call.inputs[0]) else limit)
    # LAPACK would factor each of several shared matrices again for every item.
    if not call.options["tolerant"] and matrices in (1, items) and pays(is_large):
        return partial(_by_lapack, columns)
    if matrices < items or (sizes.get("k", 1) >= _MANY_COLUMNS and matrices < _FEW_MATRICES):
        return partial(_by_shared_factors, columns)
    return None


def _explain(name: str, call: Call, error: Exception) -> Exception:
    if isinstance(error, SingularMatrixError):
        return SingularMatrixError(name, error.indices)
    if not isinstance(error, np.linalg.LinAlgError):
        return error
    options = _pick(call, "rtol", "tolerant")
    singular = call.host.run(_IS_SINGULAR, call.inputs[:1], None, options, call.dtype)
    return SingularMatrixError(name, np.argwhere(call.host.to_numpy(singular)))


def _again(operator: Operator, call: Call, b: Any, transpose: bool = False) -> Any:
    """Solve with the same matrices, judged singular in the same way; those give zeros."""
    options = dict(call.options)
    options["on_singular"] = RAISE if options["on_singular"] == RAISE else ZERO
    options["transpose"] ^= transpose
    return call.host.invoke(operator, [call.inputs[0], b], options, call.dtype)


def _finite_solution(operator: Operator, call: Call, outputs: Sequence[Any]) -> Any:
    x = _again(operator, call, call.inputs[1]) if call.options["on_singular"] == NAN else outputs[0]
    return x if len(operator.signature.outputs[0]) == 2 else x[..., None]


def _solver(name: str, loop: Any) -> Operator:
    columns = loop is elimination.for_columns

    def backward(
        call: Call, outputs: Sequence[Any], gradients: Sequence[Any], wanted: Sequence[bool]
    ) -> Any:
        back = _again(operator, call, gradients[0], transpose=True)
        if not wanted[0]:
            return [None, back]
        left, right = (
            back if columns else back[..., None],
            _finite_solution(operator, call, outputs),
        )
        left, right = (right, left) if call.options["transpose"] else (left, right)
        return [-summed_product(call, left, transposed(right), call.inputs[0]), back]

    def forward(call: Call, outputs: Sequence[Any], tangents: Sequence[Any]) -> Any:
        da, change = tangents
        if da is not None:
            da = transposed(da) if call.options["transpose"] else da
            x = _finite_solution(operator, call, outputs)
            moved = call.host.invoke(MATMUL, [da, x], {}, call.dtype)
            moved = moved if columns else moved[..., 0]
            change = -moved if change is None else change - moved
        return [_again(operator, call, change)]

    operator = builtin(
        name,
        "(n,n),(n,k)->(n,k)" if columns else "(n,n),(n)->(n)",
        loop,
        "fractional",
        autocast="float32",
        choose_path=partial(_choose_path, columns),
        fallback=partial(_fallback, name, columns),
        explain=partial(_explain, name),
        backward=backward,
        forward=forward,
        reads_outputs=True,
    )
    return operator


SOLVE = _solver("solve", elimination.for_columns)
SOLVE_ONE = _solver("solve", elimination.for_one_vector)
SOLVE_VECTORS = _solver("solve_vectors", elimination.for_vectors)


def _options(function: str, singular: str, rtol: float) -> dict[str, Any]:
    if not isinstance(singular, str) or singular not in _MODES:
        raise ValueError(
            f"{function}: expected singular to be 'raise', 'nan' or 'zero', got {singular!r}"
        )
    if not isinstance(rtol, int | float | np.integer | np.floating):
        raise TypeError(f"{function}: expected rtol to be a number, got {type(rtol).__name__}")
    if not 0 <= rtol < math.inf:
        raise ValueError(f"{function}: expected rtol to be finite and at least 0, got {rtol}")
    return {
        "rtol": float(rtol),
        "tolerant": bool(rtol > 0),
        "on_singular": _MODES[singular],
        "transpose": False,
    }


def solve(
    a: Array,
    b: Array,
    *,
    singular: Literal["raise", "nan", "zero"] = "raise",
    rtol: float = 0,
    out: Array = None,
) -> Array:
    """Solve `a @ x = b`, as `np.linalg.solve`: `b` is (..., n, k), or one vector if it is 1-D.

    A system is singular when a pivot is at most `rtol` times its matrix's largest entry. The
    default asks for an exact zero, so it depends on rounding. `singular` says whether to raise
    `SingularMatrixError`, or to fill those answers with NaN or zeros.

    >>> import lanewise as lw
    >>> lw.solve([[2, 0], [0, 4]], [[2, 4], [4, 8]])
    array([[1., 2.],
           [1., 2.]])
    """
    options = _options("solve", singular, rtol)
    a, b = host_of("solve", (a, b)).adopt("solve", ("a", "b"), (a, b))
    if getattr(a, "ndim", 0) < 2 or differ(a.shape[-2], a.shape[-1]):
        raise np.linalg.LinAlgError(
            "solve: expected a to hold square matrices, of shape (..., n, n), "
            f"got shape {tuple(getattr(a, 'shape', ()))}"
        )
    shape = getattr(b, "shape", ())
    if not shape or differ(shape[-min(len(shape), 2)], a.shape[-1]):
        raise ValueError(
            f"solve: expected b of shape ({a.shape[-1]},) or (..., {a.shape[-1]}, k), got shape "
            f"{tuple(shape)}; for a batch of vectors, use solve_vectors"
        )
    return apply(SOLVE_ONE if b.ndim == 1 else SOLVE, (a, b), out, options)


def solve_vectors(
    matrix: Array,
    vectors: Array,
    *,
    singular: Literal["raise", "nan", "zero"] = "raise",
    rtol: float = 0,
    out: Array = None,
) -> Array:
    """Undo `transform`: (..., n, n), (..., n) -> (..., n). A shared matrix is factored once.

    `singular` and `rtol` are as in `solve`.

    >>> import lanewise as lw
    >>> lw.solve_vectors([[2, 0], [0, 4]], [[2, 4], [4, 8]])
    array([[1., 1.],
           [2., 2.]])
    """
    return apply(SOLVE_VECTORS, (matrix, vectors), out, _options("solve_vectors", singular, rtol))
