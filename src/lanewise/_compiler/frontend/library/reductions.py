"""Sums, extremes and tests over axes."""

import math
from typing import Any

import numpy as np

from lanewise._compiler.frontend.library.primitives import (
    axes_of,
    axis_of,
    each,
    is_float,
    load,
    load_selected,
    mask_of,
    pick,
    reduce_axes,
    sum_type,
)
from lanewise._compiler.frontend.registry import implements


def fold(a: Any, step: Any, start: Any) -> Any:
    """`start`, after `step(so_far, x)` for each cell in C order."""
    return fold_and_count(a, step, start)[0]


def fold_and_count(a: Any, step: Any, start: Any) -> Any:
    """With the size of `a`, which for a selection by a mask comes out of the same loop."""
    so_far, mask, count = start, mask_of(a), 0
    if mask is None:
        for x in a.flat:
            so_far = step(so_far, x)
        return so_far, a.size
    for cell in np.ndindex(mask.shape):
        if load(mask, *cell):
            for rest in np.ndindex(a.shape[1:]):
                so_far = step(so_far, load_selected(a, (count, *rest), cell))
            count += 1
    return so_far, count * math.prod(a.shape[1:])


def total_of(a: Any, dtype: Any, start: Any = 0) -> Any:
    return fold(a, lambda total, x: np.add(total, dtype.type(x)), dtype.type(start))


def only(where: Any, a: Any, neutral: Any) -> Any:
    """A reduction's `where=`."""
    a = np.asarray(a)
    return a if where is None else np.where(np.broadcast_to(where, a.shape), a, neutral)


def without_nan(a: Any, neutral: Any) -> Any:
    a = np.asarray(a)
    return each(lambda x: pick(x != x, neutral, x), a) if is_float(a.real) else a


def accumulator_type(a: Any, dtype: Any) -> Any:
    return sum_type(np.asarray(a).dtype) if dtype is None else np.result_type(dtype)


@implements("numpy.sum ndarray.sum")
def sum_(
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    *,
    keepdims: bool = False,
    initial: Any = 0,
    where: Any = None,
) -> Any:
    a = only(where, a, False)
    own = accumulator_type(a, dtype)
    return reduce_axes(lambda part: total_of(part, own, initial), a, axis, keepdims)


@implements("numpy.prod ndarray.prod")
def prod(
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    *,
    keepdims: bool = False,
    initial: Any = 1,
    where: Any = None,
) -> Any:
    a = only(where, a, True)
    own = accumulator_type(a, dtype)

    def product(part: Any) -> Any:
        return fold(part, lambda so_far, x: np.multiply(so_far, own.type(x)), own.type(initial))

    return reduce_axes(product, a, axis, keepdims)


@implements("numpy.nansum")
def nansum(a: Any, axis: Any = None, dtype: Any = None, **keywords: Any) -> Any:
    return sum_(without_nan(a, 0), axis, dtype, **keywords)


@implements("numpy.nanprod")
def nanprod(a: Any, axis: Any = None, dtype: Any = None, **keywords: Any) -> Any:
    return prod(without_nan(a, 1), axis, dtype, **keywords)


@implements("numpy.count_nonzero")
def count_nonzero(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    return sum_(np.not_equal(a, 0), axis, keepdims=keepdims)


def _first(a: Any) -> Any:
    if a.size == 0:
        raise ValueError("an empty array has no largest or smallest element")
    return load(a, *(0,) * a.ndim)


def _best(a: Any, replaces: Any, initial: Any) -> Any:
    def step(best: Any, x: Any) -> Any:
        return x if replaces(x, best) else best

    if initial is not None or mask_of(a) is None:
        return fold(a, step, _first(a) if initial is None else a.dtype.type(initial))
    best, size = fold_and_count(a, step, _worst(a, replaces))
    if size == 0:
        raise ValueError("an empty array has no largest or smallest element")
    return best


def _worst(a: Any, replaces: Any) -> Any:
    """A value that any cell replaces, unless it is the same."""
    if is_float(a):
        if replaces(0.0, math.nan):
            return a.dtype.type(math.nan)
        low, high = -math.inf, math.inf
    else:
        low, high = (
            (0, 1) if a.dtype == np.bool_ else (np.iinfo(a.dtype).min, np.iinfo(a.dtype).max)
        )
    return a.dtype.type(low if replaces(1, 0) else high)


def _extreme(a: Any, replaces: Any, axis: Any, keepdims: bool, initial: Any, where: Any) -> Any:
    a = np.asarray(a)
    if where is not None:
        if initial is None:
            raise ValueError("to use a where mask with max or min, one has to specify 'initial'")
        a = only(where, a, a.dtype.type(initial))
    if initial is None and axis is not None:
        _require_cells(a, axis)
    return reduce_axes(lambda part: _best(part, replaces, initial), a, axis, keepdims)


def _require_cells(a: Any, axis: Any) -> None:
    """NumPy refuses an empty axis even where the result has no cells."""
    for own in axes_of(axis, a.ndim):
        if a.shape[own] == 0:
            raise ValueError("an empty array has no largest or smallest element")


@implements("numpy.max numpy.amax ndarray.max")
def max_(
    a: Any, axis: Any = None, *, keepdims: bool = False, initial: Any = None, where: Any = None
) -> Any:
    return _extreme(a, lambda x, best: (x > best) | (x != x), axis, keepdims, initial, where)


@implements("numpy.min numpy.amin ndarray.min")
def min_(
    a: Any, axis: Any = None, *, keepdims: bool = False, initial: Any = None, where: Any = None
) -> Any:
    return _extreme(a, lambda x, best: (x < best) | (x != x), axis, keepdims, initial, where)


@implements("numpy.nanmax")
def nanmax(
    a: Any, axis: Any = None, *, keepdims: bool = False, initial: Any = None, where: Any = None
) -> Any:
    return _extreme(a, lambda x, best: (x > best) | (best != best), axis, keepdims, initial, where)


@implements("numpy.nanmin")
def nanmin(
    a: Any, axis: Any = None, *, keepdims: bool = False, initial: Any = None, where: Any = None
) -> Any:
    return _extreme(a, lambda x, best: (x < best) | (best != best), axis, keepdims, initial, where)


@implements("numpy.ptp")
def ptp(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    a = np.asarray(a)
    return max_(a, axis, keepdims=keepdims) - min_(a, axis, keepdims=keepdims)


def _place_of(a: Any, stays: Any) -> Any:
    """The first NaN, or else the first cell that none beats."""
    best, place = _first(a), np.int64(0)
    for k, x in enumerate(a.flat):
        if (not stays(best, x)) & (best == best):
            best, place = x, np.int64(k)
    return place


def _places(a: Any, stays: Any, axis: Any, keepdims: bool) -> Any:
    a = np.asarray(a)
    if axis is not None:
        _require_cells(a, axis_of(axis, a.ndim))
    return reduce_axes(lambda part: _place_of(part, stays), a, axis, keepdims)


@implements("numpy.argmax ndarray.argmax")
def argmax(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    return _places(a, np.greater_equal, axis, keepdims)


@implements("numpy.argmin ndarray.argmin")
def argmin(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    return _places(a, np.less_equal, axis, keepdims)


def _numbers_of(a: Any, axis: Any, neutral: float) -> Any:
    a = np.asarray(a)
    if is_float(a) and a.size > 0 and any_(all_(a != a, axis)):
        raise ValueError("All-NaN slice encountered")
    return without_nan(a, neutral)


@implements("numpy.nanargmax")
def nanargmax(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    return argmax(_numbers_of(a, axis, -math.inf), axis, keepdims=keepdims)


@implements("numpy.nanargmin")
def nanargmin(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    return argmin(_numbers_of(a, axis, math.inf), axis, keepdims=keepdims)


@implements("numpy.any ndarray.any")
def any_(a: Any, axis: Any = None, *, keepdims: bool = False, where: Any = None) -> Any:
    def holds(part: Any) -> Any:
        return fold(part, lambda found, x: found | (x != 0), np.bool_(False))

    return reduce_axes(holds, only(where, a, False), axis, keepdims)


@implements("numpy.all ndarray.all")
def all_(a: Any, axis: Any = None, *, keepdims: bool = False, where: Any = None) -> Any:
    def holds(part: Any) -> Any:
        return fold(part, lambda found, x: found & (x != 0), np.bool_(True))

    return reduce_axes(holds, only(where, a, True), axis, keepdims)


@implements("builtins.sum")
def python_sum(iterable: Any, /, start: Any = 0) -> Any:
    total = start
    for x in iterable:
        total = total + x
    return total


@implements("builtins.any")
def python_any(iterable: Any, /) -> Any:
    for x in iterable:  # noqa: SIM110
        if x:
            return True
    return False


@implements("builtins.all")
def python_all(iterable: Any, /) -> Any:
    for x in iterable:  # noqa: SIM110
        if not x:
            return False
    return True
