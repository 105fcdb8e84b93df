"""Matrices times matrices, vectors and points."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from lanewise._compiler.primitives import grid
from lanewise._compiler.recipe import MAX_SHORT_SIZE
from lanewise._dtypes import ITEMSIZE
from lanewise._hosts import apply
from lanewise._operator import Call, Path, broadcast_axes
from lanewise._ops.builtin import Array, as_arrays, builtin, differ, pays, promoted, with_rows
from lanewise._ops.elementwise import ADD
from lanewise._ops.norms import dot
from lanewise._signature import Shape

# The crossovers to BLAS, in multiplications for each product and in cells of a shared matrix.
_BLAS_PRODUCT = 15**3
_BLAS_SHARED_MATRIX = 16**2
_VECTOR_ROW = 16
_BLAS_TYPES = ("float32", "float64")


def _matrix_product(a: Any, b: Any, out: Any) -> None:
    for i, j in grid(a.shape[0], b.shape[1]):
        total = 0
        for k in range(a.shape[1]):
            total += a[i, k] * b[k, j]
        out[i, j] = total


def _product_of_short_rows(a: Any, b: Any, out: Any) -> None:
    _matrix_product(a, b, out)


def _linear(matrix: Any, vectors: Any, out: Any) -> None:
    for i in grid(len(matrix)):
        out[i] = dot(matrix[i], vectors)


def _affine(matrix: Any, vectors: Any, offset: Any, out: Any) -> None:
    for i in grid(len(matrix)):
        out[i] = dot(matrix[i], vectors) + offset[i]


def _moved(matrix: Any, points: Any, out: Any) -> None:
    n = len(points)
    for i in grid(n):
        out[i] = dot(points, matrix[i]) + matrix[i, n]


def _projected(matrix: Any, points: Any, out: Any) -> None:
    n = len(points)
    w = dot(points, matrix[n]) + matrix[n, n]
    for i in grid(n):
        out[i] = (dot(points, matrix[i]) + matrix[i, n]) / w


def transposed(matrices: Any) -> Any:
    return matrices.swapaxes(-1, -2)


def _by_blas(call: Call, a: Any, b: Any, out: Any) -> Any:
    """A half type is widened, so that it is summed in float32 in every library."""
    host = call.host
    if call.dtype in _BLAS_TYPES:
        return host.matmul(host.astype(a, call.dtype), host.astype(b, call.dtype), out)
    return host.matmul(host.astype(a, "float32"), host.astype(b, "float32"), None)


def _stored(call: Call, result: Any, out: Any) -> Any:
    if result is not out:
        call.host.assign(out, result)
    return out


def _matmul_by_blas(call: Call, out: Any) -> Any:
    a, b = call.inputs
    return _stored(call, _by_blas(call, a, b, out), out)


def _matmul_by_rows(call: Call, out: Any) -> Any:
    a, b = call.inputs
    return call.host.run(LINEAR, [transposed(b)[..., None, :, :], a], out, {}, call.dtype)


def _matmul_by_columns(call: Call, out: Any) -> Any:
    a, b = call.inputs
    call.host.run(LINEAR, [a[..., None, :, :], transposed(b)], transposed(out), {}, call.dtype)
    return out


def _matmul_item_by_item(call: Call, out: Any) -> Any:
    return call.host.run(_MATMUL_WITHIN, call.inputs, out, {}, call.dtype)


def _fills_vectors(call: Call, batch: Shape, sizes: Mapping[str, int]) -> bool:
    """Whether short rows of b are whole vectors as they lie, so that lanes would only add work."""
    b, host = call.inputs[1], call.host
    if host.on_gpu(b) or call.dtype not in _BLAS_TYPES or sizes["m"] % 4:
        return False
    is_dense = host.strides(b)[-1] == ITEMSIZE[call.dtype]
    return is_dense and max(sizes.values()) <= _VECTOR_ROW and pays(math.prod(batch) >= 64)


def _matmul_path(call: Call, batch: Shape, sizes: Mapping[str, int]) -> Path | None:
    n, k, m = sizes["n"], sizes["k"], sizes["m"]
    # A long stack of rows through one small matrix is a batch in all but name.
    if pays(k * m < _BLAS_SHARED_MATRIX and n > 32) and n > m:
        return _matmul_by_rows
    if pays(k * n < _BLAS_SHARED_MATRIX and m > 32) and m > 2 * n:
        return _matmul_by_columns
    # One long sum is most accurate along the last axis, where its blocks suit its stride.
    if n * m == 1 and k > MAX_SHORT_SIZE:
        return _matmul_by_rows
    if _fills_vectors(call, batch, sizes):
        return _matmul_item_by_item
    is_large = n * k * m >= _BLAS_PRODUCT and n * m > 1
    return _matmul_by_blas if "float" in call.dtype and pays(is_large) else None


def _transform_by_blas(call: Call, out: Any) -> Any:
    matrix, vectors, *offset = call.inputs
    matrix = transposed(matrix.reshape(matrix.shape[-2:]))
    fits = tuple(out.shape[:-1]) == tuple(vectors.shape[:-1]) and out.ndim > 1
    result = _by_blas(call, vectors if fits else vectors[None], matrix, out if fits else None)
    result = result if fits else result[0]
    if offset:
        return call.host.run(ADD, [result, *offset], out, {}, call.dtype)
    return _stored(call, result, out)


def _transform_path(call: Call, batch: Shape, sizes: Mapping[str, int]) -> Path | None:
    is_shared = math.prod(call.inputs[0].shape[:-2]) == 1 and "float" in call.dtype
    is_large = sizes["m"] * sizes["n"] >= _BLAS_SHARED_MATRIX and math.prod(batch) >= 4
    return _transform_by_blas if is_shared and pays(is_large) else None


def _library_transform(call: Call) -> Any:
    matrix, vectors, *offset = promoted(call)
    result = (matrix @ vectors[..., None])[..., 0]
    return result + offset[0] if offset else result


def summed_product(call: Call, left: Any, right: Any, like: Any) -> Any:
    """`left @ right`, summed over the batch axes along which `like` is broadcast."""
    host, rank = call.host, max(left.ndim, right.ndim)
    left, right = (x[(None,) * (rank - x.ndim)] for x in (left, right))
    batch = [m if n == 1 else n for n, m in zip(left.shape[:-2], right.shape[:-2], strict=True)]
    axes = broadcast_axes(like.shape[:-2], batch)
    if axes and like.shape[-2] * like.shape[-1] >= _BLAS_SHARED_MATRIX:
        # Those axes join the one that the product sums over, so that BLAS can do it all.
        left, right = (_fold(host, x, batch, axes) for x in (transposed(left), right))
        left, axes = transposed(left), ()
    result = host.invoke(MATMUL, [left, right], {}, call.dtype, (axes,) if axes else ())
    return result.reshape(like.shape)


def _fold(host: Any, x: Any, batch: Sequence[int], axes: Sequence[int]) -> Any:
    places = [axis + len(batch) for axis in axes]
    x = host.xp.broadcast_to(x, [batch[k] if k in places else n for k, n in enumerate(x.shape)])
    kept = len(batch) - len(places)
    x = host.xp.moveaxis(x, places, list(range(kept, len(batch))))
    return x.reshape(*x.shape[:kept], math.prod(x.shape[kept:-1]), x.shape[-1])


def _matmul_backward(call: Call, _: Any, gradients: Sequence[Any], wanted: Sequence[bool]) -> Any:
    (a, b), (g,) = call.inputs, gradients
    return [
        summed_product(call, g, transposed(b), a) if wanted[0] else None,
        summed_product(call, transposed(a), g, b) if wanted[1] else None,
    ]


def _matmul_forward(call: Call, _: Any, tangents: Sequence[Any]) -> Any:
    (a, b), (da, db) = call.inputs, tangents
    pairs = [pair for pair in ((da, b), (a, db)) if all(x is not None for x in pair)]
    first, *rest = (call.host.invoke(MATMUL, pair, {}, call.dtype) for pair in pairs)
    return [first + rest[0] if rest else first]


def _transform_backward(
    call: Call, _: Any, gradients: Sequence[Any], wanted: Sequence[bool]
) -> Any:
    (matrix, vectors, *offset), (g,) = call.inputs, gradients
    if not pays(matrix.shape[-2] * matrix.shape[-1] >= _BLAS_SHARED_MATRIX):
        return NotImplemented
    results = [None] * len(call.inputs)
    if wanted[0]:
        results[0] = summed_product(call, g[..., None], vectors[..., None, :], matrix)
    if wanted[1]:
        axes = broadcast_axes(vectors.shape[:-1], g.shape[:-1])
        summed = (axes,) if axes else ()
        back = call.host.invoke(LINEAR, [transposed(matrix), g], {}, call.dtype, summed)
        results[1] = back.reshape(vectors.shape)
    if offset and wanted[2]:
        results[2] = g
    return results


MATMUL = builtin(
    "matmul",
    "(n,k),(k,m)->(n,m)",
    _matrix_product,
    ufunc=True,
    divisible=("n", "k", "m"),
    autocast="lower",
    choose_path=_matmul_path,
    fallback=lambda call: call.host.xp.matmul(*promoted(call)),
    backward=_matmul_backward,
    forward=_matmul_forward,
)
_MATMUL_WITHIN = builtin("matmul", "(n,k),(k,m)->(n,m)", _product_of_short_rows, schedule="within")
_TRANSFORM: dict[str, Any] = {
    "autocast": "lower",
    "choose_path": _transform_path,
    "fallback": _library_transform,
    "backward": _transform_backward,
}
LINEAR = builtin("transform", "(m,n),(n)->(m)", _linear, divisible=("m", "n"), **_TRANSFORM)
AFFINE = builtin("transform", "(m,n),(n),(m)->(m)", _affine, divisible=("m",), **_TRANSFORM)
MOVED = builtin("transform_points", "(n,w),(n)->(n)", _moved, in_range=True)
PROJECTED = builtin("transform_points", "(w,w),(n)->(n)", _projected, "fractional", in_range=True)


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


def transform(matrix: Array, vectors: Array, offset: Array = None, *, out: Array = None) -> Array:
    """`matrix @ v + offset` for each vector `v`: (..., m, n), (..., n), (..., m) -> (..., m).

    >>> import lanewise as lw
    >>> lw.transform([[0, -1], [1, 0]], [[1, 0], [0, 2]], offset=[10, 10])
    array([[10, 11],
           [ 8, 10]])
    """
    if offset is None:
        return apply(LINEAR, (matrix, vectors), out, {})
    return apply(AFFINE, (matrix, vectors, offset), out, {})


def transform_points(matrix: Array, points: Array, *, out: Array = None) -> Array:
    """Points (..., n) through a homogeneous matrix: (..., n, n+1), or (..., n+1, n+1) over w.

    >>> import lanewise as lw
    >>> lw.transform_points([[1, 0, 5], [0, 1, 0], [0, 0, 2]], [[1, 2], [3, 4]])
    array([[3., 1.],
           [4., 2.]])
    """
    _, (matrix, points) = as_arrays("transform_points", ("matrix", "points"), (matrix, points))
    n = points.shape[-1]
    rows = matrix.shape[-2] if matrix.ndim > 1 else -1
    if rows < 0 or differ(matrix.shape[-1], n + 1) or (differ(rows, n) and differ(rows, n + 1)):
        raise ValueError(
            f"transform_points: expected matrix of shape (..., {n + 1}, {n + 1}) or "
            f"(..., {n}, {n + 1}) for points of shape {tuple(points.shape)}, got shape "
            f"{tuple(matrix.shape)}; for a plain (m, n) matrix, use transform"
        )
    return apply(MOVED if rows == n else PROJECTED, (matrix, points), out, {})
