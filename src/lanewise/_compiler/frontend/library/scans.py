"""Running totals, differences and integrals along an axis."""

import math
from typing import Any

import numpy as np

from lanewise._compiler.frontend.library.joining import copy_cells, cut
from lanewise._compiler.frontend.library.primitives import (
    axes_of,
    axis_of,
    each,
    float_type,
    is_float,
    is_known,
    load,
    pick,
    store,
    unset,
    unsupported,
    window,
)
from lanewise._compiler.frontend.library.rearranging import replaced, with_axis
from lanewise._compiler.frontend.library.reductions import accumulator_type, without_nan
from lanewise._compiler.frontend.registry import implements


def scan(a: Any, step: Any, axis: int, dtype: Any) -> Any:
    """Along the axis, each cell is `step` of the one before it and of its own in `a`."""
    found = unset(a.shape, dtype)
    rows, results = np.moveaxis(a, axis, -1), np.moveaxis(found, axis, -1)
    if rows.shape[-1] > 0:
        for i in np.ndindex(rows.shape[:-1]):
            so_far = dtype.type(load(rows, *i, 0))
            store(results, (*i, 0), so_far)
            for k in range(rows.shape[-1] - 1):
                so_far = dtype.type(step(so_far, dtype.type(load(rows, *i, k + 1))))
                store(results, (*i, k + 1), so_far)
    return found


@implements("numpy.cumsum ndarray.cumsum")
def cumsum(a: Any, axis: Any = None, dtype: Any = None) -> Any:
    a, axis = with_axis(a, axis)
    return scan(a, np.add, axis, accumulator_type(a, dtype))


@implements("numpy.cumprod ndarray.cumprod")
def cumprod(a: Any, axis: Any = None, dtype: Any = None) -> Any:
    a, axis = with_axis(a, axis)
    return scan(a, np.multiply, axis, accumulator_type(a, dtype))


@implements("numpy.nancumsum")
def nancumsum(a: Any, axis: Any = None, dtype: Any = None) -> Any:
    return cumsum(without_nan(a, 0), axis, dtype)


@implements("numpy.nancumprod")
def nancumprod(a: Any, axis: Any = None, dtype: Any = None) -> Any:
    return cumprod(without_nan(a, 1), axis, dtype)


def _as_end(end: Any, a: Any, axis: int) -> Any:
    return end if np.ndim(end) else np.broadcast_to(end, replaced(a.shape, axis, 1))


@implements("numpy.diff")
def diff(a: Any, n: Any = 1, axis: Any = -1, prepend: Any = None, append: Any = None) -> Any:
    if not is_known(n):
        unsupported("diff needs n to be known while compiling; write a literal or an option")
    if n < 0:
        raise ValueError(f"order must be non-negative but got {n}")
    a = np.asarray(a)
    if n == 0:
        return a
    axis = axis_of(axis, a.ndim)
    before = () if prepend is None else (_as_end(prepend, a, axis),)
    after = () if append is None else (_as_end(append, a, axis),)
    if before or after:
        a = np.concatenate((*before, a, *after), axis)
    for _ in (None,) * n:
        later, earlier = cut(a, axis, 1, None), cut(a, axis, None, -1)
        a = later != earlier if a.dtype == np.bool_ else later - earlier
    return a


@implements("numpy.ediff1d")
def ediff1d(ary: Any, to_end: Any = None, to_begin: Any = None) -> Any:
    steps = diff(np.asarray(ary).flatten())
    before = () if to_begin is None else (to_begin,)
    after = () if to_end is None else (to_end,)
    return np.concatenate((*before, steps, *after), None) if before or after else steps


@implements("numpy.trapezoid scipy.integrate.trapezoid")
def trapezoid(y: Any, x: Any = None, dx: Any = 1.0, axis: Any = -1) -> Any:
    y = np.asarray(y)
    axis = axis_of(axis, y.ndim)
    if x is None:
        widths = dx
    elif np.ndim(x) == 1:
        widths = diff(x)[(slice(None),) + (None,) * (y.ndim - axis - 1)]
    else:
        widths = diff(x, axis=axis)
    return np.sum(widths * (cut(y, axis, 1, None) + cut(y, axis, None, -1)), axis) / 2


@implements("numpy.gradient")
def gradient(f: Any, *varargs: Any, axis: Any = None, edge_order: Any = 1) -> Any:
    f = np.asarray(f)
    axes, spacings = axes_of(axis, f.ndim), varargs or (1.0,)
    if len(spacings) == 1 and np.ndim(spacings[0]) == 0:
        spacings = spacings * len(axes)
    if len(spacings) != len(axes):
        raise TypeError("gradient: expected one spacing, or one for each axis")
    if edge_order > 2:
        raise ValueError("'edge_order' greater than 2 not supported")
    f = f.astype(float_type(f.dtype))
    found = [_slopes(f, own, spacings[k], edge_order) for k, own in enumerate(axes)]
    return found[0] if len(axes) == 1 else tuple(found)


def _slopes(f: Any, axis: int, spacing: Any, edge_order: Any) -> Any:
    size, is_even = f.shape[axis], np.ndim(spacing) == 0
    if not is_even and np.shape(spacing) != (size,):
        raise ValueError("when 1d, distances must match the length of the corresponding dimension")
    if size < 2 or size <= edge_order:
        raise ValueError("a numerical gradient needs at least (edge_order + 1) elements")
    found, steps = unset(f.shape, f.dtype), spacing if is_even else diff(spacing)
    rows, results = np.moveaxis(f, axis, -1), np.moveaxis(found, axis, -1)

    def width(k: Any) -> Any:
        return steps if is_even else load(steps, k)

    def chord(i: Any, k: Any) -> Any:
        return (load(rows, *i, k + 1) - load(rows, *i, k)) / width(k)

    def at_edge(i: Any, outer: Any, inner: Any) -> Any:
        """The slope of the parabola through the three cells there."""
        if edge_order < 2:
            return chord(i, outer)
        share = width(outer) / (width(outer) + width(inner))
        return chord(i, outer) * (1 + share) - chord(i, inner) * share

    for i in np.ndindex(rows.shape[:-1]):
        store(results, (*i, 0), at_edge(i, 0, 1))
        for k in range(size - 2):
            if is_even:
                slope = (load(rows, *i, k + 2) - load(rows, *i, k)) / (2.0 * spacing)
            else:
                slope = chord(i, k) * width(k + 1) + chord(i, k + 1) * width(k)
                slope = slope / (width(k) + width(k + 1))
            store(results, (*i, k + 1), slope)
        store(results, (*i, size - 1), at_edge(i, size - 2, size - 3))
    return found


@implements("numpy.unwrap")
def unwrap(p: Any, discont: Any = None, axis: Any = -1, *, period: Any = 2 * math.pi) -> Any:
    p = np.asarray(p)
    axis, limit = axis_of(axis, p.ndim), period / 2 if discont is None else discont
    is_whole = not is_float(p) and not is_float(period)
    half = period // 2 if is_whole else period / 2

    def correction(step: Any) -> Any:
        if abs(step) < limit:
            return 0
        wrapped = (step + half) % period - half
        is_tie = (wrapped == -half) & (step > 0) & (not is_whole or period % 2 == 0)
        return pick(is_tie, half, wrapped) - step

    added = cumsum(each(correction, diff(p, axis=axis)), axis)
    found, first = unset(p.shape, np.result_type(p, added)), min(p.shape[axis], 1)
    copy_cells(window(p, axis, 0, first), window(found, axis, 0, first))
    copy_cells(cut(p, axis, 1, None) + added, cut(found, axis, 1, None))
    return found
