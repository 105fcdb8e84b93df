"""Looking values up in sorted rows, and counting them into bins."""

import math
from typing import Any

import numpy as np

from lanewise._compiler.frontend.library.primitives import (
    each,
    float_type,
    is_float,
    load,
    pick,
    unsupported,
)
from lanewise._compiler.frontend.registry import implements
from lanewise._compiler.primitives import detach

# Up to here, comparing with every cell is quicker than looking a few up.
_MAX_COUNTED = 16


def _count_where(row: Any, holds: Any) -> Any:
    """How many cells `holds` is true of. They all come before the others."""
    low, size = 0, len(row)
    if size <= _MAX_COUNTED:
        for cell in row:
            low += int(holds(cell))
    else:
        # Only `low` depends on the data, so that all lanes make as many passes.
        while size > 1:
            half = size >> 1
            low += pick(holds(load(row, low + half - 1)), half, 0)
            size -= half
        low += int(holds(load(row, low)))
    return np.int64(low)


def _precedes(a: Any, b: Any) -> Any:
    """In the order of a sort, where NaN comes last."""
    return (not a >= b) & (a == a)


def _row(a: Any, name: str) -> Any:
    a = np.asarray(a)
    if a.ndim != 1:
        raise ValueError(f"expected {name} to have one axis, got shape {a.shape}")
    return a


@implements("numpy.searchsorted ndarray.searchsorted")
def searchsorted(a: Any, v: Any, side: str = "left", sorter: Any = None) -> Any:
    if side not in ("left", "right"):
        raise ValueError(f"search side must be 'left' or 'right' (got {side!r})")
    row = _row(a, "a") if sorter is None else _row(a, "a")[sorter]
    if side == "left":
        return each(lambda x: _count_where(row, lambda cell: _precedes(cell, x)), v)
    return each(lambda x: _count_where(row, lambda cell: not _precedes(x, cell)), v)


@implements("numpy.digitize")
def digitize(x: Any, bins: Any, right: Any = False) -> Any:
    edges = _row(bins, "bins")
    falls = np.any(edges[1:] < edges[:-1])
    if falls and np.any(edges[1:] > edges[:-1]):
        raise ValueError("bins must be monotonically increasing or decreasing")

    def one(value: Any) -> Any:
        def is_passed(edge: Any) -> Any:
            return (_precedes(edge, value) if right else not _precedes(value, edge)) != falls

        return _count_where(edges, is_passed)

    return each(one, x)


@implements("numpy.interp")
def interp(
    x: Any, xp: Any, fp: Any, left: Any = None, right: Any = None, period: Any = None
) -> Any:
    knots, values = _row(xp, "xp"), _row(fp, "fp")
    if len(knots) != len(values):
        raise ValueError("fp and xp are not of the same length.")
    if len(knots) == 0:
        raise ValueError("array of sample points is empty")
    if period is not None:
        if period == 0:
            raise ValueError("period must be a non-zero value")
        period, left, right = abs(period), None, None
        x, order = np.mod(x, period), np.argsort(knots % period)
        knots, values = (knots % period)[order], values[order]
        knots = np.concatenate((knots[-1:] - period, knots, knots[:1] + period))
        values = np.concatenate((values[-1:], values, values[:1]))
    own = float_type(np.result_type(x, knots, values))
    return each(lambda point: own.type(_interpolated(point, knots, values, left, right)), x)


def _interpolated(x: Any, knots: Any, values: Any, left: Any, right: Any) -> Any:
    last = len(knots) - 1
    if x < knots[0]:
        return values[0] if left is None else left
    if x >= knots[last] or last == 0:
        return values[last] if right is None else pick(x > knots[last], right, values[last])
    j = _count_where(knots[1:last], lambda knot: knot <= x)
    x0, x1, y0, y1 = load(knots, j), load(knots, j + 1), load(values, j), load(values, j + 1)
    slope = (y1 - y0) / (x1 - x0)
    found = slope * (x - x0) + y0
    if found != found and x == x:
        # An infinity has met a zero or another infinity.
        found = slope * (x - x1) + y1
        found = pick((x == x0) | ((found != found) & (y0 == y1)), y0, found)
    return found


@implements("numpy.bincount")
def bincount(x: Any, /, weights: Any = None, minlength: Any = 0) -> Any:
    x = _row(x, "x")
    if is_float(x):
        raise TypeError("bincount takes integers, got floats")
    if minlength < 0 or np.min(x.astype(np.int64), initial=0) < 0:
        raise ValueError("bincount takes no negative numbers")
    if weights is not None and np.shape(weights) != x.shape:
        raise ValueError("The weights and list don't have the same length.")
    size = max(np.max(x.astype(np.int64), initial=-1) + 1, minlength)
    found = np.zeros(size, int if weights is None else float)
    for k, place in enumerate(x):
        found[int(place)] += 1 if weights is None else weights[k]
    return found


def _even_edges(a: Any, count: Any, limits: Any) -> Any:
    if count < 1:
        raise ValueError("`bins` must be positive, when an integer")
    if limits is not None:
        low, high = limits
    else:
        low, high = (np.min(a), np.max(a)) if a.size > 0 else (0, 1)
    if not (math.isfinite(low) and math.isfinite(high) and low <= high):
        raise ValueError(f"the range [{low}, {high}] of a histogram must be finite and in order")
    spare = pick(low == high, 0.5, 0.0)
    edges = np.linspace(low - spare, high + spare, count + 1)
    if np.any(edges[:-1] >= edges[1:]):
        raise ValueError(f"Too many bins for data range. Cannot create {count} finite-sized bins.")
    return edges


@implements("numpy.histogram_bin_edges")
def histogram_bin_edges(a: Any, bins: Any = 10, range: Any = None, weights: Any = None) -> Any:
    if isinstance(bins, str):
        unsupported("a histogram takes a number of bins or their edges in a kernel, not a rule")
    if np.ndim(bins) == 0:
        return _even_edges(np.asarray(a), bins, range)
    edges = _row(bins, "bins")
    if np.any(edges[:-1] > edges[1:]):
        raise ValueError("`bins` must increase monotonically, when an array")
    return edges


def _even_bin(x: Any, edges: Any) -> Any:
    """Rounding may put the first guess one off, and the edges have the last word."""
    last = len(edges) - 2
    share = detach((x - edges[0]) / (edges[-1] - edges[0]))
    k = min(max(int(share * (last + 1)), 0), last)
    k = max(k - int(x < load(edges, k)), 0)
    return min(k + int(x >= load(edges, k + 1)), last)


@implements("numpy.histogram")
def histogram(
    a: Any, bins: Any = 10, range: Any = None, density: Any = None, weights: Any = None
) -> Any:
    a = np.asarray(a)
    edges, shares = (
        histogram_bin_edges(a, bins, range),
        np.asarray(1 if weights is None else weights),
    )
    if weights is not None and shares.shape != a.shape:
        raise ValueError("weights should have the same shape as a.")
    counts = np.zeros(max(len(edges) - 1, 0), shares.dtype)
    for cell, x in np.ndenumerate(a):
        if len(counts) > 0 and edges[0] <= x <= edges[-1]:
            if np.ndim(bins) == 0:
                k = _even_bin(x, edges)
            else:
                k = _count_where(edges[1:-1], lambda edge: edge <= x)  # noqa: B023
            counts[k] += 1 if weights is None else shares[cell]
    return (counts / np.diff(edges) / np.sum(counts) if density else counts), edges
