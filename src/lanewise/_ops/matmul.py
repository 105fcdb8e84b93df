"""Matrices times matrices."""

import math
from collections.abc import Sequence
from typing import Any

from lanewise._compiler.primitives import grid
from lanewise._compiler.specializer import MAX_SHORT_SIZE
from lanewise._dtypes import ITEMSIZE
from lanewise._hosts import apply
from lanewise._hosts.routes import by_function, by_operator
from lanewise._operator import Call, HostProtocol, Route, Routes, Rules, Typing, broadcast_axes
from lanewise._operator.abstract import AbstractCall
from lanewise._ops.builtin import (
    Array,
    as_arrays,
    builtin,
    differ,
    pays,
    promoted,
    transposed,
    with_rows,
)
from lanewise._ops.norms import dot

# The crossovers to BLAS, in multiplications for each product and in cells of a shared matrix.
_BLAS_PRODUCT = 15**3
SMALL_MATRIX = 16**2
# On a CPU, lanes keep up with BLAS for as long as the matrix that they share stays in the cache.
TILED_SIDES = range(4, 161)
_MIN_LANES = 8
_SHORT_SUM = 16
_BLAS_TYPES = ("float32", "float64")


def _matrix_product(a: Any, b: Any, out: Any) -> None:
    for i, j in grid(a.shape[0], b.shape[1]):
        total = 0
        for k in range(a.shape[1]):
            total += a[i, k] * b[k, j]
        out[i, j] = total


def times_vector(matrix: Any, vectors: Any, out: Any) -> None:
    for i in grid(len(matrix)):
        out[i] = dot(matrix[i], vectors)


def _vector_times(row: Any, columns: Any, out: Any) -> None:
    times_vector(columns, row, out)


def blas_product(call: Call, a: Any, b: Any, out: Any) -> Any:
    """A half type is widened, so that it is summed in float32 in every library."""
    host = call.host
    if call.dtype in _BLAS_TYPES:
        return host.matmul(host.astype(a, call.dtype), host.astype(b, call.dtype), out)
    return host.matmul(host.astype(a, "float32"), host.astype(b, "float32"), None)


def store(call: Call, result: Any, out: Any) -> None:
    if result is not out:
        call.host.assign(out, result)


@by_function
def _by_blas(call: Call, out: Any) -> None:
    a, b = call.inputs
    store(call, blas_product(call, a, b, out), out)


_BY_ROWS = by_operator(
    builtin("matmul", "(n),(m,n)->(m)", _vector_times),
    lambda a, b, out: (a, transposed(b)[..., None, :, :], out),
)
_BY_COLUMNS = by_operator(
    builtin("matmul", "(m,n),(n)->(m)", times_vector),
    lambda a, b, out: (a[..., None, :, :], transposed(b), transposed(out)),
)


def _choose(call: Call, abstract: AbstractCall) -> Route | None:
    (n, k, m), b, host = (abstract.sizes[name] for name in "nkm"), call.inputs[1], call.host
    is_float, on_cpu = "float" in call.dtype, not host.on_gpu(b)
    # One long sum is most accurate along the last axis, where its blocks suit its stride.
    if n * m == 1 and k > MAX_SHORT_SIZE:
        return _BY_ROWS
    if is_float and pays(False):
        return _by_blas
    # A long stack of rows through one small matrix is a batch in all but name.
    if n > max(4 * m, 32) and k * m < SMALL_MATRIX:
        return _BY_ROWS
    is_tile = on_cpu and is_float and all(side in TILED_SIDES for side in (n, k, m))
    # Short rows of b suit lanes only where they are whole vectors as they lie.
    is_whole = not m % 4 and host.strides(b)[-1] == ITEMSIZE[call.dtype]
    if (is_tile and (m > _MIN_LANES or is_whole)) or (m > max(2 * n, 32) and n * k < SMALL_MATRIX):
        return _BY_COLUMNS
    if n > max(m, 32) and k * m < SMALL_MATRIX:
        return _BY_ROWS
    if is_float and pays(n * k * m >= _BLAS_PRODUCT and n * m > 1):
        return _by_blas
    # Taken as a vector, a single column is summed along its last axis.
    return _BY_COLUMNS if on_cpu and is_float and m == 1 and k > _SHORT_SUM else None


def _library_product(call: Call) -> Any:
    return call.host.xp.matmul(*promoted(call))


def summed_product(call: Call, left: Any, right: Any, like: Any) -> Any:
    """`left @ right`, summed over the batch axes along which `like` is broadcast."""
    host, rank = call.host, max(left.ndim, right.ndim)
    left, right = (x[(None,) * (rank - x.ndim)] for x in (left, right))
    batch = [m if n == 1 else n for n, m in zip(left.shape[:-2], right.shape[:-2], strict=True)]
    axes = broadcast_axes(like.shape[:-2], batch)
    if axes and like.shape[-2] * like.shape[-1] >= SMALL_MATRIX:
        # Those axes join the one that the product sums over, so that BLAS can do it all.
        left, right = (_fold(host, x, batch, axes) for x in (transposed(left), right))
        left, axes = transposed(left), ()
    result = host.invoke(MATMUL, [left, right], {}, call.dtype, (axes,) if axes else ())
    return result.reshape(like.shape)


def _fold(host: HostProtocol, x: Any, batch: Sequence[int], axes: Sequence[int]) -> Any:
    places = [axis + len(batch) for axis in axes]
    x = host.xp.broadcast_to(x, [batch[k] if k in places else n for k, n in enumerate(x.shape)])
    kept = len(batch) - len(places)
    x = host.xp.moveaxis(x, places, list(range(kept, len(batch))))
    return x.reshape(*x.shape[:kept], math.prod(x.shape[kept:-1]), x.shape[-1])


def _backward(call: Call, _: Any, gradients: Sequence[Any], wanted: Sequence[bool]) -> Any:
    (a, b), (g,) = call.inputs, gradients
    return [
        summed_product(call, g, transposed(b), a) if wanted[0] else None,
        summed_product(call, transposed(a), g, b) if wanted[1] else None,
    ]


def _forward(call: Call, _: Any, tangents: Sequence[Any]) -> Any:
    (a, b), (da, db) = call.inputs, tangents
    pairs = [pair for pair in ((da, b), (a, db)) if all(x is not None for x in pair)]
    first, *rest = (call.host.invoke(MATMUL, pair, {}, call.dtype) for pair in pairs)
    return [first + rest[0] if rest else first]


MATMUL = builtin(
    "matmul",
    "(n,k),(k,m)->(n,m)",
    _matrix_product,
    Typing("all", autocast="lower"),
    Rules(_backward, _forward),
    Routes(_choose, _library_product, divisible=("n", "k", "m"), ufunc=True),
)


def matmul(a: Array, b: Array, *, out: Array = None) -> Array:
    """The matrix product, as `np.matmul`: stacks broadcast, and a 1-D operand is one vector.

    >>> import lanewise as lw
    >>> lw.matmul([[1, 2], [3, 4]], [1, 10])
    array([21, 43])
    """
    _, (a, b) = as_arrays("matmul", ("a", "b"), (a, b))
    if a.ndim > 1 and b.ndim > 1:
        return apply(MATMUL, (a, b), out, {})
    inner = b.shape[-min(b.ndim, 2)]
    if differ(a.shape[-1], inner):
        raise ValueError(
            f"matmul: expected b to have {a.shape[-1]} rows, to match the last axis of a "
            f"of shape {tuple(a.shape)}, got shape {tuple(b.shape)}"
        )
    inputs = a[None] if a.ndim == 1 else a, b[:, None] if b.ndim == 1 else b
    return with_rows(MATMUL, inputs, out, (a.ndim == 1, b.ndim == 1))
