"""What the library is built on, besides the kernel language. Each also runs as plain Python."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple


def tabulate(shape: Any, cell: Callable[..., Any]) -> Any:
    """The array of `cell(*indices)`. It is lazy: it takes memory only where that is needed."""
    return np.array([cell(*indices) for indices in np.ndindex(shape)]).reshape(shape)


def reduce_axes(function: Callable[[Any], Any], a: Any, axis: Any, keepdims: bool) -> Any:
    """`function` of each part of `a` that spans `axis`, which may be None or a tuple; lazily."""
    a = np.asarray(a)
    axes = sorted(normalize_axis_tuple(tuple(range(a.ndim)) if axis is None else axis, a.ndim))
    moved = np.moveaxis(a, axes, range(a.ndim - len(axes), a.ndim))
    found = tabulate(moved.shape[: a.ndim - len(axes)], lambda *i: function(moved[(*i, ...)]))
    return (np.expand_dims(found, axes) if keepdims else found)[()]


def unset(shape: Any, dtype: Any) -> Any:
    """Unlike `np.empty`, it is not zeroed, and it keeps the exact type of an array's `.dtype`."""
    return np.empty(shape, dtype)


def axis_of(axis: int, ndim: int) -> int:
    return normalize_axis_index(axis, ndim)


def sum_type(dtype: Any) -> Any:
    """The type in which NumPy adds or multiplies these up."""
    return np.zeros(0, dtype).sum().dtype


def float_type(dtype: Any) -> Any:
    """A floating type stays. Integers give a Python float."""
    return dtype if np.issubdtype(dtype, np.floating) else np.dtype(float)
