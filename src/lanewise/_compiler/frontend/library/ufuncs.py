"""The methods of NumPy's functions of two numbers."""

import math
from typing import Any

import numpy as np

from lanewise._compiler.frontend.library.logistic import logsumexp
from lanewise._compiler.frontend.library.primitives import (
    axes_of,
    axis_of,
    is_float,
    load,
    reduce_axes,
    unset,
    window,
)
from lanewise._compiler.frontend.library.rearranging import replaced
from lanewise._compiler.frontend.library.reductions import accumulator_type, fold
from lanewise._compiler.frontend.library.scans import scan
from lanewise._compiler.frontend.registry import implements


def _identity(ufunc: Any) -> Any:
    if ufunc in (np.add, np.hypot, np.gcd, np.bitwise_or, np.bitwise_xor):
        return 0
    if ufunc in (np.logaddexp, np.logaddexp2):
        return -math.inf
    if ufunc in (np.logical_and, np.logical_or, np.logical_xor):
        return ufunc is np.logical_and
    return 1 if ufunc is np.multiply else -1 if ufunc is np.bitwise_and else None


def _type_of(ufunc: Any, a: Any, dtype: Any) -> Any:
    if dtype is not None or ufunc in (np.add, np.multiply):
        return accumulator_type(a, dtype)
    return np.result_type(ufunc(a.dtype.type(1), a.dtype.type(1)))


@implements("ufunc.reduce")
def reduce(
    ufunc: Any,
    array: Any,
    axis: Any = 0,
    dtype: Any = None,
    *,
    keepdims: Any = False,
    initial: Any = None,
) -> Any:
    a = np.asarray(array)
    axis = axis if a.ndim else None
    own, start = _type_of(ufunc, a, dtype), _identity(ufunc) if initial is None else initial
    if ufunc in (np.maximum, np.minimum):
        extreme = np.max if ufunc is np.maximum else np.min
        return extreme(a.astype(own), axis, keepdims=keepdims, initial=initial)
    if ufunc is np.logaddexp and initial is None:
        return logsumexp(a.astype(own), axis, keepdims=keepdims)
    if start is None and ufunc not in (np.fmax, np.fmin) and len(axes_of(axis, a.ndim)) > 1:
        raise ValueError("this reduction is not reorderable, so at most one axis may be specified")

    def step(so_far: Any, x: Any) -> Any:
        return own.type(ufunc(so_far, own.type(x)))

    def one(part: Any) -> Any:
        if start is not None:
            return fold(part, step, own.type(start))
        line = part.flatten()
        if len(line) == 0:
            raise ValueError("zero-size array to a reduction operation which has no identity")
        return fold(line[1:], step, own.type(load(line, 0)))

    return reduce_axes(one, a, axis, keepdims)


@implements("ufunc.accumulate")
def accumulate(ufunc: Any, array: Any, axis: Any = 0, dtype: Any = None) -> Any:
    a = np.asarray(array)
    return scan(a, ufunc, axis_of(axis, a.ndim), _type_of(ufunc, a, dtype))


@implements("ufunc.reduceat")
def reduceat(ufunc: Any, array: Any, indices: Any, axis: Any = 0, dtype: Any = None) -> Any:
    a, starts = np.asarray(array), np.asarray(indices)
    axis = axis_of(axis, a.ndim)
    if np.any((starts < 0) | (starts >= a.shape[axis])):
        raise IndexError(f"reduceat: an index is out of bounds for size {a.shape[axis]}")
    found = unset(replaced(a.shape, axis, len(starts)), _type_of(ufunc, a, dtype))
    for k, start in enumerate(starts):
        stop = starts[k + 1] if k + 1 < len(starts) else a.shape[axis]
        part = window(a, axis, start, max(stop - start, 1))
        window(found, axis, k, 1)[...] = reduce(ufunc, part, axis, dtype, keepdims=True)
    return found


@implements("ufunc.outer")
def outer(ufunc: Any, A: Any, B: Any) -> Any:
    return ufunc(np.asarray(A)[(...,) + (None,) * np.ndim(B)], np.asarray(B))


@implements("ufunc.at")
def at(ufunc: Any, a: Any, indices: Any, b: Any = None) -> None:
    # For each axis of `a`, the index along it of each cell that is chosen.
    places = [np.broadcast_to(own, a.shape)[indices] for own in np.indices(a.shape, sparse=True)]
    shape = np.shape(places[0])
    values: Any = None if b is None else np.broadcast_to(np.array(b), shape)
    for cell in np.ndindex(shape):
        place = tuple([np.asarray(own)[cell] for own in places])
        if b is None:
            a[place] = a.dtype.type(ufunc(a[place]))
        elif ufunc is np.add and is_float(a):
            a[place] += load(values, *cell)
        else:
            a[place] = a.dtype.type(ufunc(a[place], load(values, *cell)))
