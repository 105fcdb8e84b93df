"""Linear systems by the array library's own solver, singular ones too."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from lanewise._devices.cuda.graphs import capture_error
from lanewise._errors import SingularMatrixError
from lanewise._operator import Call, Typing
from lanewise._ops.builtin import builtin, promoted, transposed
from lanewise._ops.solve import elimination
from lanewise._ops.solve.elimination import NAN, RAISE

IS_SINGULAR = builtin(
    "solve", "(n,n)->()", elimination.is_singular, Typing("fractional", ("bool",))
)


def pick_options(call: Call, *names: str) -> dict[str, Any]:
    return {name: call.options[name] for name in names}


def _library_solve(columns: bool, call: Call, a: Any, b: Any) -> Any:
    """Gives None if a matrix is singular. A single matrix takes all right-hand sides at once."""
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


def _refuse_capture(name: str, call: Call) -> None:
    if call.host.is_capturing(call.inputs[0]):
        raise capture_error(name, "learn whether the array library found a singular matrix")


def by_lapack(name: str, columns: bool, call: Call, out: Any) -> None:
    _refuse_capture(name, call)
    wide = "float64" if call.dtype == "float64" else "float32"
    x = _library_solve(columns, call, *(call.host.astype(array, wide) for array in call.inputs))
    call.host.assign(out, around_singular(columns, call._replace(dtype=wide)) if x is None else x)


def refused_by(attempt: Callable[[Any], Any], a: Any) -> np.ndarray:
    """For which matrices `attempt` gives None, by halving, since NumPy does not say."""
    stack = a.reshape(-1, *a.shape[-2:])
    refused, suspects = np.zeros(len(stack), bool), [(0, len(stack))]
    while suspects:
        start, stop = suspects.pop()
        if attempt(stack[start:stop]) is None:
            middle = (start + stop) // 2
            refused[start] = stop - start == 1
            suspects += [(start, middle), (middle, stop)] if stop - start > 1 else []
    return refused.reshape(tuple(a.shape[:-2]))


def around_singular(columns: bool, call: Call) -> Any:
    """Solve by the library, with the identity standing in for each matrix that is singular."""
    host, xp, (a, b) = call.host, call.host.xp, promoted(call)
    with np.errstate(all="ignore"):
        singular = xp.linalg.slogdet(transposed(a) if call.options["transpose"] else a)[0] == 0
    if call.options["tolerant"]:
        rows = (xp.concatenate(row, -1) for row in ((a.real, -a.imag), (a.imag, a.real)))
        real = xp.concatenate(list(rows), -2)
        singular = singular | host.run(
            IS_SINGULAR, [real], None, pick_options(call, "rtol", "tolerant")
        )
    identity = host.astype(host.from_numpy(np.eye(a.shape[-1]), a), call.dtype)
    regular = xp.where(singular[..., None, None], identity, a)
    x = _library_solve(columns, call, regular, b)
    if x is None:
        # The library's determinant may round otherwise than its solver.
        given = transposed(regular) if call.options["transpose"] else regular
        refused = refused_by(lambda stack: host.solve(stack, stack[..., :1]), given)
        singular = singular | host.from_numpy(refused, a)
        regular[singular] = identity
        x = _library_solve(columns, call, regular, b)
    if call.options["on_singular"] == RAISE and singular.any():
        raise SingularMatrixError("solve", np.argwhere(host.to_numpy(singular)))
    filler = math.nan if call.options["on_singular"] == NAN else 0.0
    return xp.where(singular[..., None, None] if columns else singular[..., None], filler, x)


def fallback(name: str, columns: bool, call: Call) -> Any:
    if call.dtype not in ("complex64", "complex128"):
        raise TypeError(
            f"{name}: expected real or complex numbers of at most 64 bits, got {call.dtype}"
        )
    _refuse_capture(name, call)
    x = None if call.options["tolerant"] else _library_solve(columns, call, *promoted(call))
    return around_singular(columns, call) if x is None else x
