"""Products of vectors and matrices."""

from typing import Any

import numpy as np

from lanewise._compiler.frontend.library.primitives import (
    axes_of,
    is_known,
    load,
    mask_of,
    store,
    tabulate,
    unset,
    unsupported,
)
from lanewise._compiler.frontend.library.reductions import fold
from lanewise._compiler.frontend.registry import implements


def conjugated(x: Any) -> Any:
    return np.conjugate(x) if np.iscomplexobj(x) else x


def _dot(a: Any, b: Any) -> Any:
    total = np.result_type(a, b).type(0)
    if mask_of(a) is not None:
        return fold(a * b, np.add, total)
    for x, y in zip(a, b):  # noqa: B905
        total = np.add(total, np.multiply(x, y))
    return total


@implements("numpy.matmul numpy.linalg.matmul")
def matmul(a: Any, b: Any) -> Any:
    a, b = np.asarray(a), np.asarray(b)
    if a.ndim == 0 or b.ndim == 0:
        raise ValueError("matmul needs arrays with at least one axis")
    if a.shape[-1] != b.shape[0 if b.ndim == 1 else -2]:
        raise ValueError(f"matmul: shapes {a.shape} and {b.shape} are not aligned")
    if b.ndim == 1:
        return tabulate(a.shape[:-1], lambda *i: _dot(a[i], b))[()]
    columns = np.swapaxes(b, -1, -2)
    if a.ndim == 1:
        return tabulate(columns.shape[:-1], lambda *i: _dot(a, columns[i]))
    batch = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    rows = np.broadcast_to(a, batch + a.shape[-2:])
    columns = np.broadcast_to(columns, batch + columns.shape[-2:])
    shape = (*batch, a.shape[-2], b.shape[-1])
    return tabulate(shape, lambda *i: _dot(rows[i[:-1]], columns[(*i[:-2], i[-1])]))


@implements("numpy.dot ndarray.dot")
def dot(a: Any, b: Any) -> Any:
    a, b = np.asarray(a), np.asarray(b)
    if a.ndim == 0 or b.ndim == 0:
        return a * b
    return _rows_by_rows(a, b if b.ndim == 1 else np.swapaxes(b, -1, -2), b.shape)


@implements("numpy.inner")
def inner(a: Any, b: Any) -> Any:
    a, b = np.asarray(a), np.asarray(b)
    return a * b if a.ndim == 0 or b.ndim == 0 else _rows_by_rows(a, b, b.shape)


def _rows_by_rows(a: Any, b: Any, given: Any) -> Any:
    if a.shape[-1] != b.shape[-1]:
        raise ValueError(f"shapes {a.shape} and {given} are not aligned")
    split = a.ndim - 1
    return tabulate(a.shape[:-1] + b.shape[:-1], lambda *i: _dot(a[i[:split]], b[i[split:]]))[()]


@implements("numpy.vdot")
def vdot(a: Any, b: Any) -> Any:
    a, b = np.asarray(a), np.asarray(b)
    if a.size != b.size:
        raise ValueError(f"vdot: the sizes {a.size} and {b.size} differ")
    return _dot(conjugated(a.flatten()), b.flatten())


@implements("numpy.vecdot numpy.linalg.vecdot")
def vecdot(x1: Any, x2: Any, *, axis: Any = -1) -> Any:
    a, b = np.moveaxis(x1, axis, -1), np.moveaxis(x2, axis, -1)
    if a.shape[-1] != b.shape[-1]:
        raise ValueError(f"vecdot: shapes {np.shape(x1)} and {np.shape(x2)} are not aligned")
    batch = np.broadcast_shapes(a.shape[:-1], b.shape[:-1])
    a, b = np.broadcast_to(a, batch + a.shape[-1:]), np.broadcast_to(b, batch + b.shape[-1:])
    return tabulate(batch, lambda *i: _dot(conjugated(a[i]), b[i]))[()]


@implements("numpy.outer numpy.linalg.outer")
def outer(a: Any, b: Any) -> Any:
    return np.asarray(a).flatten()[:, None] * np.asarray(b).flatten()


@implements("numpy.tensordot numpy.linalg.tensordot")
def tensordot(a: Any, b: Any, axes: Any = 2) -> Any:
    a, b = np.asarray(a), np.asarray(b)
    if not isinstance(axes, tuple | list):
        axes = tuple(range(-axes, 0)), tuple(range(axes))
    first, second = axes_of(axes[0], a.ndim), axes_of(axes[1], b.ndim)
    if [a.shape[axis] for axis in first] != [b.shape[axis] for axis in second]:
        raise ValueError(f"tensordot: shapes {a.shape} and {b.shape} are not aligned")
    last = tuple(range(-len(first), 0))
    a, b, split = np.moveaxis(a, first, last), np.moveaxis(b, second, last), a.ndim - len(last)
    own = np.result_type(a, b)

    def cell(*i: Any) -> Any:
        total = own.type(0)
        for k in np.ndindex(a.shape[split:]):
            total = np.add(total, np.multiply(load(a, *i[:split], *k), load(b, *i[split:], *k)))
        return total

    return tabulate(a.shape[:split] + b.shape[: b.ndim - len(last)], cell)


@implements("numpy.kron")
def kron(a: Any, b: Any) -> Any:
    rank = max(np.ndim(a), np.ndim(b))
    a, b = np.array(a, ndmin=rank), np.array(b, ndmin=rank)
    found = unset([a.shape[k] * size for k, size in enumerate(b.shape)], np.result_type(a, b))
    for i in np.ndindex(a.shape):
        for j in np.ndindex(b.shape):
            cell = tuple([i[k] * size + j[k] for k, size in enumerate(b.shape)])
            store(found, cell, np.multiply(load(a, *i), load(b, *j)))
    return found[()]


def _is_flat(v: Any) -> Any:
    """Whether it is certain to hold vectors in a plane."""
    return is_known(v.shape[-1]) and v.shape[-1] == 2


def _components(v: Any) -> Any:
    if _is_flat(v):
        return v[..., 0], v[..., 1], 0
    if v.shape[-1] != 3:
        raise ValueError(
            f"cross takes vectors of 3, or of a 2 that the signature gives; got shape {v.shape}"
        )
    return v[..., 0], v[..., 1], v[..., 2]


@implements("numpy.cross numpy.linalg.cross")
def cross(
    a: Any, b: Any, axisa: Any = -1, axisb: Any = -1, axisc: Any = -1, axis: Any = None
) -> Any:
    if axis is not None:
        axisa = axisb = axisc = axis
    a, b = np.moveaxis(a, axisa, -1), np.moveaxis(b, axisb, -1)
    (x, y, z), (u, v, w) = _components(a), _components(b)
    if _is_flat(a) and _is_flat(b):
        return np.asarray(x * v - y * u)
    if _is_flat(a) or _is_flat(b):
        first = (y * w, -x * w) if _is_flat(a) else (-z * v, z * u)
    else:
        first = y * w - z * v, z * u - x * w
    return np.stack((*first, x * v - y * u), axisc)


@implements("numpy.trace ndarray.trace")
def trace(a: Any, offset: Any = 0, axis1: Any = 0, axis2: Any = 1, dtype: Any = None) -> Any:
    return np.sum(np.diagonal(a, offset, axis1, axis2), -1, dtype)


@implements("numpy.linalg.trace")
def trace_of_last_axes(x: Any, *, offset: Any = 0, dtype: Any = None) -> Any:
    return trace(x, offset, -2, -1, dtype)


@implements("numpy.linalg.diagonal")
def diagonal_of_last_axes(x: Any, *, offset: Any = 0) -> Any:
    return np.diagonal(x, offset, -2, -1)


@implements("numpy.linalg.matrix_power")
def matrix_power(a: Any, n: Any) -> Any:
    a = np.asarray(a)
    if a.ndim < 2 or a.shape[-1] != a.shape[-2]:
        raise np.linalg.LinAlgError(f"matrix_power takes square matrices, got shape {a.shape}")
    if is_known(n) and n < 0:
        a, n = np.linalg.inv(a), -n
    if is_known(n) and 1 <= n <= 4:
        return a if n == 1 else a @ a if n == 2 else (a @ a) @ a if n == 3 else _fourth(a)
    if n < 0:
        raise ValueError("a negative power of a matrix must be known while compiling")
    found, square = np.broadcast_to(np.eye(a.shape[-1], dtype=a.dtype), a.shape).copy(), a.copy()
    is_first = True
    while n > 0:
        # The identity is not multiplied in, since its zeros would turn infinity into NaN.
        if n & 1 and is_first:
            found[...], is_first = square, False
        elif n & 1:
            found[...] = found @ square
        n >>= 1
        if n > 0:
            square[...] = square @ square
    return found


def _fourth(a: Any) -> Any:
    square = a @ a
    return square @ square


@implements("numpy.linalg.multi_dot")
def multi_dot(arrays: Any) -> Any:
    if not is_known(len(arrays)):
        unsupported("multi_dot takes a list whose length is known while compiling; write a loop")
    if len(arrays) < 2:
        raise ValueError("Expecting at least two arrays.")
    # A vector at one end keeps every product a vector.
    if np.ndim(arrays[-1]) == 1:
        found = arrays[-1]
        for matrix in arrays[-2::-1]:
            found = dot(matrix, found)
    else:
        found = arrays[0]
        for matrix in arrays[1:]:
            found = dot(found, matrix)
    return found
