"""Norms of vectors and matrices."""

import math
from typing import Any

import numpy as np

from lanewise._compiler.frontend.library.primitives import (
    axes_of,
    float_type,
    is_known,
    reduce_axes,
    unsupported,
)
from lanewise._compiler.frontend.library.reductions import fold
from lanewise._compiler.frontend.library.statistics import root, squared
from lanewise._compiler.frontend.registry import implements
from lanewise._compiler.primitives import detach


def _sum_of(term: Any, x: Any) -> Any:
    own = float_type(x.dtype)
    return fold(x, lambda total, cell: total + term(own.type(cell)), own.type(0).real)


def _euclidean(x: Any) -> Any:
    return root(_sum_of(squared, x))


def _of_vector(x: Any, order: Any) -> Any:
    if order is None or order == 2:
        return _euclidean(x)
    if order == 1:
        return _sum_of(abs, x)
    if order == 0:
        return _sum_of(lambda cell: cell != 0, x)
    if abs(order) == math.inf:
        sizes = abs(x.astype(float_type(x.dtype)))
        return np.max(sizes, initial=0) if order > 0 else np.min(sizes)
    total = _sum_of(lambda cell: abs(cell) ** order, x)
    return detach(total) if total == 0 and order > 0 else total ** (1 / order)


def _of_matrix(x: Any, order: Any) -> Any:
    if order in (None, "fro", "f"):
        return _euclidean(x)
    x = x.astype(float_type(x.dtype))
    if order == "nuc":
        return np.sum(np.linalg.svdvals(x))
    if order not in (1, -1, 2, -2, math.inf, -math.inf):
        raise ValueError("Invalid norm order for matrices.")
    sizes = np.linalg.svdvals(x) if abs(order) == 2 else np.sum(abs(x), 0 if abs(order) == 1 else 1)
    return np.max(sizes, initial=0) if order > 0 else np.min(sizes)


@implements("numpy.linalg.norm")
def norm(x: Any, ord: Any = None, axis: Any = None, keepdims: Any = False) -> Any:
    x = np.asarray(x)
    axes = axes_of(axis, x.ndim)
    if axis is None and ord is None:
        return reduce_axes(_euclidean, x, None, keepdims)
    if len(axes) == 1:
        if isinstance(ord, str):
            raise ValueError(f"Invalid norm order '{ord}' for vectors")
        return reduce_axes(lambda part: _of_vector(part, ord), x, axes, keepdims)
    if len(axes) != 2:
        raise ValueError("Improper number of dimensions to norm.")
    if not is_known(ord):
        unsupported("the order of a matrix norm must be known while compiling; write a literal")
    is_swapped = axes[0] > axes[1]
    return reduce_axes(lambda m: _of_matrix(m.T if is_swapped else m, ord), x, axes, keepdims)


@implements("numpy.linalg.vector_norm")
def vector_norm(x: Any, *, axis: Any = None, keepdims: Any = False, ord: Any = 2) -> Any:
    return reduce_axes(lambda part: _of_vector(part, ord), x, axis, keepdims)


@implements("numpy.linalg.matrix_norm")
def matrix_norm(x: Any, *, keepdims: Any = False, ord: Any = "fro") -> Any:
    return norm(x, ord, (-2, -1), keepdims)


@implements("scipy.linalg.norm")
def scipy_norm(
    a: Any, ord: Any = None, axis: Any = None, keepdims: Any = False, check_finite: Any = True
) -> Any:
    a = np.asarray(a)
    if check_finite and not np.all(np.isfinite(a)):
        raise ValueError("array must not contain infs or NaNs")
    if a.ndim != 1 or axis is not None or keepdims or not (ord is None or ord == 2):
        return norm(a, ord, axis, keepdims)
    # SciPy's length of a vector neither overflows nor underflows.
    largest = detach(_of_vector(a, math.inf))
    return largest * _euclidean(a / largest) if 0 < largest < math.inf else largest
