"""Matrices times vectors and points."""

import math
from collections.abc import Sequence
from typing import Any

from lanewise._compiler.primitives import grid
from lanewise._devices.lifting import SMALL_MATRIX, TILED_SIDES
from lanewise._hosts import apply
from lanewise._hosts.named import takes_dims
from lanewise._hosts.routes import by_function
from lanewise._operator import Call, Hints, Operator, Route, Routes, Rules, Typing, broadcast_axes
from lanewise._operator.abstract import AbstractCall
from lanewise._ops.builtin import (
    FRACTIONAL,
    Array,
    as_arrays,
    builtin,
    differ,
    pays,
    promoted,
    transposed,
)
from lanewise._ops.elementwise import ADD
from lanewise._ops.matmul import blas_product, store, summed_product
from lanewise._ops.norms import dot

_FEW_VECTORS = 4


def times_vector(matrix: Any, vectors: Any, out: Any) -> None:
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


@by_function
def _by_blas(call: Call, out: Any) -> None:
    matrix, vectors, *offset = call.inputs
    matrix = transposed(matrix.reshape(matrix.shape[-2:]))
    fits = tuple(out.shape[:-1]) == tuple(vectors.shape[:-1]) and out.ndim > 1
    rows, target = (vectors, out) if fits else (vectors[None], None)
    result = blas_product(call, rows, matrix, target, is_final=not offset)
    result = result if fits else result[0]
    if offset:
        call.host.run(ADD, [result, *offset], out, {}, call.dtype)
    else:
        store(call, result, out)


def _suits_lanes(call: Call, rows: int, columns: int) -> bool:
    """Whether many vectors go through a matrix of this size faster in lanes than by BLAS."""
    is_tiled = rows in TILED_SIDES and columns in TILED_SIDES
    return rows * columns < SMALL_MATRIX or (is_tiled and not call.host.on_gpu(call.inputs[0]))


def _choose(call: Call, abstract: AbstractCall) -> Route | None:
    is_shared = math.prod(call.inputs[0].shape[:-2]) == 1 and "float" in call.dtype
    sizes, items = abstract.sizes, math.prod(abstract.batch)
    is_large = not _suits_lanes(call, sizes["m"], sizes["n"]) and items >= _FEW_VECTORS
    return _by_blas if is_shared and pays(is_large) else None


def _library_transform(call: Call) -> Any:
    matrix, vectors, *offset = promoted(call)
    result = (matrix @ vectors[..., None])[..., 0]
    return result + offset[0] if offset else result


def _backward(call: Call, _: Any, gradients: Sequence[Any], wanted: Sequence[bool]) -> Any:
    (matrix, vectors, *offset), (g,) = call.inputs, gradients
    if not pays(matrix.shape[-2] * matrix.shape[-1] >= SMALL_MATRIX):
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


def _transform(signature: str, loop: Any, *divisible: str) -> Operator:
    typing, rules = Typing("all", autocast="lower"), Rules(_backward)
    routes = Routes(_choose, _library_transform, divisible=divisible)
    return builtin("transform", signature, loop, typing, rules, routes)


LINEAR = _transform("(m,n),(n)->(m)", times_vector, "m", "n")
AFFINE = _transform("(m,n),(n),(m)->(m)", _affine, "m")
_CHECKED = Hints(in_range=True)
MOVED = builtin("transform_points", "(n,w),(n)->(n)", _moved, hints=_CHECKED)
PROJECTED = builtin("transform_points", "(w,w),(n)->(n)", _projected, FRACTIONAL, hints=_CHECKED)


@takes_dims("(m,n),(n),(m)->(m)")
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


@takes_dims("(r,w),(n)->(n)")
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
