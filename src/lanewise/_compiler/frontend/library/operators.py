"""lanewise's own operators, called inside a kernel."""

import math
from typing import Any

import numpy as np

from lanewise._compiler.frontend.library import products
from lanewise._compiler.frontend.library.primitives import (
    axis_of,
    float_type,
    is_known,
    load,
    pick,
    reduce_axes,
    store,
    tabulate,
    unset,
)
from lanewise._compiler.frontend.library.statistics import root
from lanewise._compiler.frontend.registry import implements
from lanewise._compiler.primitives import detach


@implements("lanewise.add")
def add(a: Any, b: Any) -> Any:
    return np.add(a, b)


@implements("lanewise.subtract")
def subtract(a: Any, b: Any) -> Any:
    return np.subtract(a, b)


@implements("lanewise.multiply")
def multiply(a: Any, b: Any) -> Any:
    return np.multiply(a, b)


@implements("lanewise.divide")
def divide(a: Any, b: Any) -> Any:
    return np.divide(a, b)


@implements("lanewise.matmul")
def matmul(a: Any, b: Any) -> Any:
    return np.matmul(a, b)


@implements("lanewise.vecdot")
def vecdot(a: Any, b: Any, *, axis: Any = -1) -> Any:
    return products.vecdot(a, b, axis=axis)


@implements("lanewise.cross")
def cross(a: Any, b: Any, *, axis: Any = -1) -> Any:
    if np.shape(a)[axis] != 3 or np.shape(b)[axis] != 3:
        raise ValueError(f"cross: expected vectors of 3, got shapes {np.shape(a)} {np.shape(b)}")
    return np.cross(a, b, axis=axis)


@implements("lanewise.transform")
def transform(matrix: Any, vectors: Any, offset: Any = None) -> Any:
    moved = np.matmul(matrix, np.asarray(vectors)[..., None])[..., 0]
    if offset is not None and np.shape(offset)[-1:] != moved.shape[-1:]:
        raise ValueError(f"transform: an offset of shape {np.shape(offset)} does not fit")
    return moved if offset is None else moved + offset


@implements("lanewise.transform_points")
def transform_points(matrix: Any, points: Any) -> Any:
    matrix, n = np.asarray(matrix), np.shape(points)[-1]
    if matrix.shape[-1] != n + 1 or matrix.shape[-2] not in (n, n + 1):
        raise ValueError(f"transform_points: shape {matrix.shape} does not fit points of {n}")
    moved = transform(matrix[..., :-1], points, matrix[..., -1])
    is_square, last = matrix.shape[-2] > n, max(matrix.shape[-2] - 1, 0)

    def cell(*i: Any) -> Any:
        return load(moved, *i) / (load(moved, *i[:-1], last) if is_square else 1)

    return tabulate((*moved.shape[:-1], n), cell)


def _unit_and_size(x: Any) -> Any:
    """Their product is the length of `x`. The unit is 1 unless its squares are extreme."""
    squares, limit = x @ x, 2.0 ** (40 if x.dtype == np.float32 else 300)
    if 1 / limit < squares < limit:
        return 1.0, math.sqrt(squares)
    largest = detach(np.max(abs(x), initial=0))
    unit = pick((largest > 0) & (largest < math.inf), largest, 1.0)
    return unit, root(np.sum((x / unit) ** 2))


def _floats(x: Any) -> Any:
    x = np.asarray(x)
    return x.astype(float_type(x.dtype))


@implements("lanewise.length")
def length(x: Any, *, axis: Any = -1) -> Any:
    return reduce_axes(lambda row: math.prod(_unit_and_size(row)), _floats(x), axis, False)


@implements("lanewise.normalize")
def normalize(x: Any, *, axis: Any = -1) -> Any:
    x = _floats(x)
    found, axis = unset(x.shape, np.result_type(x)), axis_of(axis, x.ndim)
    rows, results = np.moveaxis(x, axis, -1), np.moveaxis(found, axis, -1)
    for i in np.ndindex(rows.shape[:-1]):
        unit, size = _unit_and_size(rows[i])
        if size == 0 or size == math.inf:
            results[i] = pick(size == 0, 0.0, math.nan)
        elif unit == 1:
            results[i] = rows[i] / size
        else:
            results[i] = rows[i] / unit / size
    return found


def _clipped(scores: Any) -> Any:
    """Only rounding is clipped off, so the derivatives stay."""
    return scores - detach(scores - np.clip(scores, -1.0, 1.0))


@implements("lanewise.paired_cosine")
def paired_cosine(a: Any, b: Any, *, axis: Any = -1) -> Any:
    return _clipped(products.vecdot(normalize(a, axis=axis), normalize(b, axis=axis), axis=axis))


@implements("lanewise.cosine_similarity")
def cosine_similarity(x: Any, y: Any = None) -> Any:
    first = normalize(x)
    second = first if y is None else normalize(y)
    return _clipped(first @ (second if second.ndim == 1 else second.mT))


def _row_of_half(i: Any, n: Any, lower: Any, diagonal: Any) -> Any:
    """Its first column, how many it has, and where it starts when packed."""
    gap = 0 if diagonal else 1
    if lower:
        return 0, i + 1 - gap, i * (i + 1) // 2 - gap * i
    return i + gap, n - i - gap, i * (n - gap) - i * (i - 1) // 2


def _packed(outer: Any, n: Any, cell: Any, dtype: Any, lower: Any, diagonal: Any) -> Any:
    found = unset((*outer, n * (n + (1 if diagonal else -1)) // 2), dtype)
    for item in np.ndindex(outer):
        for i in range(n):
            first, count, start = _row_of_half(i, n, lower, diagonal)
            for j in range(count):
                store(found, (*item, start + j), cell(item, i, first + j))
    return found


@implements("lanewise.pack_triangle")
def pack_triangle(
    x: Any, *, lower: Any = False, diagonal: Any = True, diagonal_scale: Any = 1
) -> Any:
    x = np.asarray(x)
    if x.ndim < 2 or x.shape[-1] != x.shape[-2]:
        raise ValueError(f"pack_triangle: expected x to be square, got shape {x.shape}")

    def cell(item: Any, i: Any, j: Any) -> Any:
        return load(x, *item, i, j) * pick(i == j, diagonal_scale, 1)

    own = np.result_type(x, diagonal_scale)
    return _packed(x.shape[:-2], x.shape[-1], cell, own, lower, diagonal)


@implements("lanewise.gram_triangle")
def gram_triangle(x: Any, *, lower: Any = False, diagonal: Any = True) -> Any:
    x = np.asarray(x)

    def cell(item: Any, i: Any, j: Any) -> Any:
        return x[(*item, i)] @ x[(*item, j)]

    return _packed(x.shape[:-2], x.shape[-2], cell, np.result_type(x), lower, diagonal)


@implements("lanewise.unpack_triangle")
def unpack_triangle(
    v: Any,
    *,
    lower: Any = False,
    diagonal: Any = True,
    diagonal_scale: Any = 1,
    symmetric: Any = False,
    fill_diagonal: Any = 0,
) -> Any:
    v = np.asarray(v)
    rows = (math.isqrt(8 * v.shape[-1] + 1) - 1) // 2
    if rows * (rows + 1) // 2 != v.shape[-1]:
        raise ValueError(f"unpack_triangle: {v.shape[-1]} values are not a whole triangle")
    if diagonal and diagonal_scale == 0:
        raise ValueError("unpack_triangle: expected a diagonal_scale that can be undone, got 0")
    n, outer = rows + (0 if diagonal else 1), v.shape[:-1]
    is_scaled = not (is_known(diagonal_scale) and diagonal_scale == 1)
    own = np.result_type(v, fill_diagonal, 1.0 if is_scaled else 0)
    found, fills = np.zeros((*outer, n, n), own), np.broadcast_to(fill_diagonal, (*outer, n))
    for item in np.ndindex(outer):
        for i in range(n):
            store(found, (*item, i, i), load(fills, *item, i))
            first, count, start = _row_of_half(i, n, lower, diagonal)
            for k in range(count):
                j, value = first + k, load(v, *item, start + k)
                value = value / diagonal_scale if is_scaled and i == j else value
                store(found, (*item, i, j), value)
                if symmetric:
                    store(found, (*item, j, i), value)
    return found
