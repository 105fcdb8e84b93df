"""Linear systems."""

import math
from functools import partial
from typing import Any, Literal

import numpy as np

from lanewise._dtypes import ITEMSIZE, value_type
from lanewise._errors import SingularMatrixError
from lanewise._hosts import apply, host_of
from lanewise._hosts.named import takes_dims
from lanewise._hosts.routes import Step, by_function, by_operator
from lanewise._operator import Call, Hints, Operator, Route, Routes, Rules, Typing
from lanewise._operator.abstract import AbstractCall
from lanewise._ops.builtin import FRACTIONAL, Array, builtin, differ, pays, transposed
from lanewise._ops.solve import elimination, panels, rules
from lanewise._ops.solve.elimination import NAN, RAISE, ZERO
from lanewise._ops.solve.lapack import IS_SINGULAR, by_lapack, fallback, pick_options

# The crossovers to panels: for a stack that fills the lanes, and for fewer matrices.
_PANEL_SIZE, _PANEL_SIZE_ALONE = 44, 20
# The crossovers to LAPACK, and for one matrix with many right-hand sides.
_LAPACK_SIZE = 320
_LAPACK_ROW_BYTES, _MOST_ROW_LIMITS = 1024, 4
# On a GPU each thread takes a system, and keeps it in registers.
_GPU_LIBRARY_SIZE = 16
_FEW_MATRICES = 8
_MANY_COLUMNS = 16
_NUMBERS = (int, float, np.integer, np.floating)
_MODES = {"raise": RAISE, "nan": NAN, "zero": ZERO}

_FACTORS = Typing("fractional", ("wide", "int64", "bool"))
_FACTOR = builtin("solve", "(n,n)->(n,n),(n),()", elimination.factor, _FACTORS)
_SUBSTITUTE = builtin(
    "solve",
    "(n,n),(n),(),(n)->(n)",
    elimination.substitute,
    Typing("fractional", indices=(1, 2)),
    hints=Hints(complete=True, in_range=True, schedule="across"),
)

_ALONE = Hints(in_range=True, schedule="within")
_FACTOR_IN_PANELS = builtin(
    "solve", "(n,n)->(n,n),(n),()", panels.factor_in_panels, _FACTORS, hints=_ALONE
)
_IS_SINGULAR_IN_PANELS = builtin(
    "solve", "(n,n)->()", panels.is_singular_in_panels, IS_SINGULAR.typing, hints=_ALONE
)
_SOLVE_IN_PANELS = builtin(
    "solve",
    "(n,n),(n,k)->(n,k)",
    panels.solve_in_panels,
    FRACTIONAL,
    hints=_ALONE._replace(complete=True),
)


def _for_each_column(lu: Any, order: Any, singular: Any, b: Any, out: Any) -> tuple[Any, ...]:
    shared = lu[..., None, :, :], order[..., None, :], singular[..., None]
    return *shared, transposed(b), transposed(out)


def _as_they_are(*arrays: Any) -> tuple[Any, ...]:
    return arrays


def _as_columns(a: Any, b: Any, out: Any) -> tuple[Any, ...]:
    return a, b[..., None], out[..., None]


def _in_panels(call: Call) -> bool:
    """Rounding decides what is singular, so all solves with these matrices go the same way."""
    *stack, _, n = call.inputs[0].shape
    limit = _PANEL_SIZE if math.prod(stack) >= _FEW_MATRICES else _PANEL_SIZE_ALONE
    return n > limit and not call.host.on_gpu(call.inputs[0])


def _choose(columns: bool, call: Call, abstract: AbstractCall) -> Route | None:
    matrices, items = math.prod(call.inputs[0].shape[:-2]), math.prod(abstract.batch)
    n, k = abstract.sizes["n"], abstract.sizes.get("k", 1)
    limit = _LAPACK_SIZE
    if matrices == 1:
        rows = _LAPACK_ROW_BYTES // ITEMSIZE[value_type(call.dtype)]
        # Lanes substitute faster than LAPACK, so more sides repay the factoring of more rows.
        limit = max(limit, min(rows * items * k // max(2 * n, 1), _MOST_ROW_LIMITS * rows))
    is_large = n > (_GPU_LIBRARY_SIZE if call.host.on_gpu(call.inputs[0]) else limit)
    # LAPACK would factor each of several shared matrices again for every item.
    if not call.options["tolerant"] and matrices in (1, items) and pays(is_large):
        return by_function(partial(by_lapack, abstract.operator.name, columns))
    if matrices < items or (k >= _MANY_COLUMNS and matrices < _FEW_MATRICES):
        first = Step(0, _FACTOR_IN_PANELS if _in_panels(call) else _FACTOR)
        return by_operator(_SUBSTITUTE, _for_each_column if columns else _as_they_are, first)
    if _in_panels(call):
        return by_operator(_SOLVE_IN_PANELS, _as_they_are if columns else _as_columns)
    return None


def _explain(name: str, call: Call, error: Exception) -> Exception:
    if isinstance(error, SingularMatrixError):
        return SingularMatrixError(name, error.indices)
    if not isinstance(error, np.linalg.LinAlgError):
        return error
    options = pick_options(call, "rtol", "tolerant")
    test = _IS_SINGULAR_IN_PANELS if _in_panels(call) else IS_SINGULAR
    singular = call.host.run(test, call.inputs[:1], None, options, call.dtype)
    return SingularMatrixError(name, np.argwhere(call.host.to_numpy(singular)))


def _solver(name: str, loop: Any) -> Operator:
    columns = loop is elimination.for_columns
    signature = "(n,n),(n,k)->(n,k)" if columns else "(n,n),(n)->(n)"
    routes = Routes(
        partial(_choose, columns), partial(fallback, name, columns), partial(_explain, name)
    )
    operator = builtin(
        name, signature, loop, Typing("fractional", autocast="float32"), routes=routes
    )
    backward, forward = partial(rules.backward, operator), partial(rules.forward, operator)
    operator.rules = Rules(backward, forward, reads_outputs=True)
    return operator


SOLVE = _solver("solve", elimination.for_columns)
SOLVE_ONE = _solver("solve", elimination.for_one_vector)
SOLVE_VECTORS = _solver("solve_vectors", elimination.for_vectors)


def _options(function: str, singular: str, rtol: float) -> dict[str, Any]:
    if not isinstance(singular, str) or singular not in _MODES:
        raise ValueError(
            f"{function}: expected singular to be 'raise', 'nan' or 'zero', got {singular!r}"
        )
    if not isinstance(rtol, _NUMBERS):
        raise TypeError(f"{function}: expected rtol to be a number, got {type(rtol).__name__}")
    if not 0 <= rtol < math.inf:
        raise ValueError(f"{function}: expected rtol to be finite and at least 0, got {rtol}")
    return {
        "rtol": float(rtol),
        "tolerant": bool(rtol > 0),
        "on_singular": _MODES[singular],
        "transpose": False,
    }


@takes_dims("(n,n),(n,k)->(n,k)")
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


@takes_dims("(n,n),(n)->(n)")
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
