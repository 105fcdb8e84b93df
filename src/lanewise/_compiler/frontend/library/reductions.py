"""Sums, extremes and tests over axes."""

from typing import Any

import numpy as np

from lanewise._compiler.frontend.library.primitives import float_type, reduce_axes, sum_type
from lanewise._compiler.frontend.registry import implements


def total_of(a: Any, dtype: Any) -> Any:
    total = dtype.type(0)
    for x in a.flat:
        total += dtype.type(x)
    return total


@implements("numpy.sum ndarray.sum")
def sum_(a: Any, axis: Any = None, dtype: Any = None, *, keepdims: bool = False) -> Any:
    own = sum_type(np.asarray(a).dtype) if dtype is None else np.result_type(dtype)
    return reduce_axes(lambda part: total_of(part, own), a, axis, keepdims)


@implements("numpy.mean ndarray.mean")
def mean(a: Any, axis: Any = None, dtype: Any = None, *, keepdims: bool = False) -> Any:
    own = float_type(np.asarray(a).dtype if dtype is None else dtype)
    return reduce_axes(lambda part: total_of(part, own) / part.size, a, axis, keepdims)


def _first(a: Any) -> Any:
    if a.size == 0:
        raise ValueError("an empty array has no largest or smallest element")
    return a[(0,) * a.ndim]


def _largest(a: Any) -> Any:
    best = _first(a)
    for x in a.flat:
        if (x > best) | (x != x):
            best = x
    return best


def _smallest(a: Any) -> Any:
    best = _first(a)
    for x in a.flat:
        if (x < best) | (x != x):
            best = x
    return best


@implements("numpy.max numpy.amax ndarray.max")
def max_(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    return reduce_axes(_largest, a, axis, keepdims)


@implements("numpy.min numpy.amin ndarray.min")
def min_(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    return reduce_axes(_smallest, a, axis, keepdims)


def _place_of(a: Any, beats: Any) -> Any:
    """The first NaN, or else the first cell that none beats."""
    best, place = _first(a), np.int64(0)
    for k, x in enumerate(a.flat):
        if beats(x, best) | ((x != x) & (best == best)):
            best, place = x, np.int64(k)
    return place


@implements("numpy.argmax ndarray.argmax")
def argmax(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    return reduce_axes(lambda part: _place_of(part, np.greater), a, axis, keepdims)


@implements("numpy.argmin ndarray.argmin")
def argmin(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    return reduce_axes(lambda part: _place_of(part, np.less), a, axis, keepdims)


def _any(a: Any) -> Any:
    found = np.bool_(False)
    for x in a.flat:
        found |= x != 0
    return found


@implements("numpy.any ndarray.any")
def any_(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    return reduce_axes(_any, a, axis, keepdims)


@implements("numpy.all ndarray.all")
def all_(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    return ~np.any(np.equal(a, 0), axis, keepdims=keepdims)


@implements("builtins.sum")
def python_sum(iterable: Any, /, start: Any = 0) -> Any:
    total = start
    for x in iterable:
        total = total + x
    return total
