"""Medians and other quantiles."""

import math
from typing import Any

import numpy as np

from lanewise._compiler.frontend.library.primitives import (
    axes_of,
    float_type,
    is_float,
    load,
    pick,
    reduce_axes,
    store,
    tabulate,
    unset,
    unsupported,
)
from lanewise._compiler.frontend.library.sorting import put_in_order, sort_into
from lanewise._compiler.frontend.registry import implements
from lanewise._compiler.primitives import detach

_PICKING = ("lower", "higher", "nearest", "inverted_cdf")
# Hyndman and Fan's alpha and beta.
_PLOTTING = {
    "interpolated_inverted_cdf": (0, 1),
    "hazen": (0.5, 0.5),
    "weibull": (0, 0),
    "median_unbiased": (1 / 3, 1 / 3),
    "normal_unbiased": (3 / 8, 3 / 8),
}


def _median(a: Any, skips_nan: bool) -> Any:
    keys, own = unset(a.size, a.dtype), float_type(a.dtype)
    size, has_nan = a.size, False
    if skips_nan:
        size = sort_into(keys, a)
    else:
        for k, x in enumerate(a.flat):
            store(keys, k, x)
            has_nan |= bool(x != x)
        put_in_order(keys, None, ((size - 1) >> 1, size >> 1))
    if size == 0:
        return own.type(math.nan)
    found = own.type(load(keys, size >> 1))
    if size & 1 == 0:
        found = (own.type(load(keys, (size - 1) >> 1)) + found) / 2
    return pick(has_nan, math.nan, found)


@implements("numpy.median")
def median(a: Any, axis: Any = None, *, overwrite_input: Any = False, keepdims: Any = False) -> Any:
    return reduce_axes(lambda part: _median(part, False), a, axis, keepdims)


@implements("numpy.nanmedian")
def nanmedian(
    a: Any, axis: Any = None, *, overwrite_input: Any = False, keepdims: Any = False
) -> Any:
    return reduce_axes(lambda part: _median(part, True), a, axis, keepdims)


def _place(q: Any, size: Any, method: str) -> Any:
    """Where a quantile lies among `size` sorted values, counted from zero."""
    if method in _PLOTTING:
        alpha, beta = _PLOTTING[method]
        return size * q + (alpha + q * (1 - alpha - beta)) - 1
    if method == "inverted_cdf":
        return np.ceil(size * q - 1)
    place = (size - 1) * q
    if method == "linear":
        return place
    if method == "midpoint":
        return (np.floor(place) + np.ceil(place)) / 2
    return (np.floor if method == "lower" else np.ceil if method == "higher" else np.rint)(place)


def _quantile(keys: Any, size: Any, q: Any, method: str) -> Any:
    """Of the first `size` keys, of which there is at least one."""
    place = min(max(_place(q, size, method), 0.0), size - 1)
    low = min(max(int(detach(place)), 0), size - 1)
    if method in _PICKING:
        return load(keys, low)
    own = float_type(keys.dtype)
    a, b = own.type(load(keys, low)), own.type(load(keys, min(low + 1, size - 1)))
    share = place - low
    return pick(share < 0.5, a + (b - a) * share, b - (b - a) * (1 - share))


def _quantiles(a: Any, q: Any, axis: Any, method: str, keepdims: Any, skips_nan: bool) -> Any:
    if method not in ("linear", "midpoint", *_PICKING, *_PLOTTING):
        unsupported(f"the quantile method {method!r} is not supported; docs/numpy.md lists others")
    a, q = np.asarray(a), np.asarray(q)
    if not np.all((q >= 0) & (q <= 1)):
        raise ValueError("Quantiles must be in the range [0, 1], and percentiles in [0, 100]")
    axes = axes_of(axis, a.ndim)
    kept = a.ndim - len(axes)
    parts = np.moveaxis(a, axes, tuple(range(kept, a.ndim)))
    length = math.prod(parts.shape[kept:])
    if length == 0 and not (skips_nan and is_float(a)):
        raise IndexError("an empty array has no quantiles")
    keys, counts = unset((*parts.shape[:kept], length), a.dtype), unset(parts.shape[:kept], int)
    for i in np.ndindex(counts.shape):
        store(counts, i, sort_into(keys[i], parts[(*i, ...)]))

    def cell(*i: Any) -> Any:
        row, share = i[q.ndim :], load(q, *i[: q.ndim])
        if not is_float(a):
            return _quantile(keys[row], length, share * 1.0, method)
        count = load(counts, *row)
        size = count if skips_nan else length
        found = _quantile(keys[row], size, share * 1.0, method) if size > 0 else math.nan
        return pick(count < size, math.nan, found)

    found = tabulate(q.shape + counts.shape, cell)
    return (np.expand_dims(found, [q.ndim + own for own in axes]) if keepdims else found)[()]


@implements("numpy.quantile")
def quantile(
    a: Any, q: Any, axis: Any = None, *, method: str = "linear", keepdims: Any = False
) -> Any:
    return _quantiles(a, q, axis, method, keepdims, False)


@implements("numpy.nanquantile")
def nanquantile(
    a: Any, q: Any, axis: Any = None, *, method: str = "linear", keepdims: Any = False
) -> Any:
    return _quantiles(a, q, axis, method, keepdims, True)


@implements("numpy.percentile")
def percentile(a: Any, q: Any, axis: Any = None, **keywords: Any) -> Any:
    return quantile(a, np.divide(q, 100), axis, **keywords)


@implements("numpy.nanpercentile")
def nanpercentile(a: Any, q: Any, axis: Any = None, **keywords: Any) -> Any:
    return nanquantile(a, np.divide(q, 100), axis, **keywords)
