"""Means, spreads and covariances."""

from typing import Any

import numpy as np

from lanewise._compiler.frontend.library.primitives import (
    axes_of,
    each,
    float_type,
    is_float,
    load,
    pick,
    reduce_axes,
    store,
    unset,
)
from lanewise._compiler.frontend.library.products import conjugated
from lanewise._compiler.frontend.library.reductions import fold, fold_and_count, only
from lanewise._compiler.frontend.registry import implements
from lanewise._compiler.primitives import detach


def root(square: Any) -> Any:
    """The root of a sum of squares. At zero its derivative is zero, and not NaN."""
    found = np.sqrt(pick(square == 0, detach(square), square))
    return pick(square == 0, detach(found), found)


def squared(x: Any) -> Any:
    """The square of its size."""
    return x.real * x.real + x.imag * x.imag if np.iscomplexobj(x) else x * x


def _float_type(a: Any, dtype: Any) -> Any:
    return float_type(a.dtype if dtype is None else dtype)


def _mean(a: Any, dtype: Any) -> Any:
    total, size = fold_and_count(a, lambda so_far, x: so_far + dtype.type(x), dtype.type(0))
    return total / size


@implements("numpy.mean ndarray.mean")
def mean(
    a: Any, axis: Any = None, dtype: Any = None, *, keepdims: bool = False, where: Any = None
) -> Any:
    a = np.asarray(a)
    own = _float_type(a, dtype)
    if where is None:
        found = reduce_axes(lambda part: _mean(part, own), a, axis, keepdims)
    else:
        total = np.sum(a, axis, own, keepdims=keepdims, where=where)
        found = total / np.sum(np.broadcast_to(where, a.shape), axis, keepdims=keepdims)
    return found if dtype is None else found.astype(dtype)


def _variance(a: Any, dtype: Any, ddof: Any) -> Any:
    """In two passes, as in NumPy, so that a large mean costs no accuracy."""
    centre = _mean(a, dtype)
    total, size = fold_and_count(
        a, lambda so_far, x: so_far + squared(dtype.type(x) - centre), dtype.type(0).real
    )
    return total / max(size - ddof, 0)


@implements("numpy.var ndarray.var")
def var(
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    *,
    ddof: Any = 0,
    keepdims: bool = False,
    where: Any = None,
    correction: Any = None,
) -> Any:
    a, lost = np.asarray(a), ddof if correction is None else correction
    own = _float_type(a, dtype)
    if where is None:
        return reduce_axes(lambda part: _variance(part, own, lost), a, axis, keepdims)
    gaps = only(where, a - mean(a, axis, own, keepdims=True, where=where), 0)
    count = np.sum(np.broadcast_to(where, a.shape), axis, keepdims=keepdims)
    return np.sum(squared(gaps), axis, own, keepdims=keepdims).real / np.maximum(count - lost, 0)


@implements("numpy.std ndarray.std")
def std(a: Any, axis: Any = None, dtype: Any = None, **keywords: Any) -> Any:
    return each(root, var(a, axis, dtype, **keywords))


def _total_and_count(a: Any, term: Any, dtype: Any) -> Any:
    """Over the cells that are not NaN."""

    def step(so_far: Any, x: Any) -> Any:
        return so_far[0] + term(dtype.type(x), x == x), so_far[1] + int(x == x)

    return fold(a, step, (dtype.type(0), 0))


def _nanmean(a: Any, dtype: Any) -> Any:
    total, count = _total_and_count(a, lambda x, counts: pick(counts, x, 0), dtype)
    return total / count


def _nanvar(a: Any, dtype: Any, ddof: Any) -> Any:
    centre = _nanmean(a, dtype)
    total, count = _total_and_count(a, lambda x, own: squared(pick(own, x - centre, 0)), dtype)
    return total.real / pick(count > ddof, count - ddof, np.nan)


@implements("numpy.nanmean")
def nanmean(a: Any, axis: Any = None, dtype: Any = None, *, keepdims: bool = False) -> Any:
    a = np.asarray(a)
    own = _float_type(a, dtype)
    return reduce_axes(lambda part: _nanmean(part, own), a, axis, keepdims)


@implements("numpy.nanvar")
def nanvar(
    a: Any, axis: Any = None, dtype: Any = None, *, ddof: Any = 0, keepdims: bool = False
) -> Any:
    a = np.asarray(a)
    if not is_float(a.real):
        return var(a, axis, dtype, ddof=ddof, keepdims=keepdims)
    own = _float_type(a, dtype)
    return reduce_axes(lambda part: _nanvar(part, own, ddof), a, axis, keepdims)


@implements("numpy.nanstd")
def nanstd(a: Any, axis: Any = None, dtype: Any = None, **keywords: Any) -> Any:
    return each(root, nanvar(a, axis, dtype, **keywords))


@implements("numpy.average")
def average(
    a: Any, axis: Any = None, weights: Any = None, returned: Any = False, *, keepdims: bool = False
) -> Any:
    a = np.asarray(a)
    if weights is None:
        found = mean(a, axis, keepdims=keepdims)
        if not returned:
            return found
        return found, np.sum(np.broadcast_to(1, a.shape), axis, found.dtype, keepdims=keepdims)
    spread = _weights_for(a, np.asarray(weights), axis)
    own = float_type(np.result_type(a, spread))
    scale = np.sum(spread, axis, own, keepdims=keepdims)
    if np.any(scale == 0):
        raise ZeroDivisionError("Weights sum to zero, can't be normalized")
    found = np.sum(a * spread, axis, own, keepdims=keepdims) / scale
    return (found, np.broadcast_to(scale, found.shape).copy()[()]) if returned else found


def _weights_for(a: Any, weights: Any, axis: Any) -> Any:
    if weights.ndim == a.ndim and (axis is None or len(axes_of(axis, a.ndim)) < a.ndim):
        if weights.shape != a.shape and axis is None:
            raise TypeError("Axis must be specified when shapes of a and weights differ.")
        if weights.shape != a.shape:
            raise ValueError(f"weights of shape {weights.shape} do not fit shape {a.shape}")
        return weights
    if axis is None:
        raise TypeError("Axis must be specified when shapes of a and weights differ.")
    axes = axes_of(axis, a.ndim) if weights.ndim < a.ndim else axes_of(None, a.ndim)
    if weights.shape != tuple([a.shape[own] for own in axes]):
        raise ValueError(f"weights of shape {weights.shape} do not fit shape {a.shape}")
    padded = weights[(...,) + (None,) * (a.ndim - len(axes))]
    return np.moveaxis(padded, tuple(range(len(axes))), axes)


def _variables(m: Any, rowvar: Any) -> Any:
    """With a row for each."""
    m = np.asarray(m)
    if m.ndim > 2:
        raise ValueError("cov takes arrays with at most 2 dimensions")
    return np.atleast_2d(m) if rowvar or m.ndim < 2 else m.T


@implements("numpy.cov")
def cov(
    m: Any,
    y: Any = None,
    rowvar: Any = True,
    bias: Any = False,
    ddof: Any = None,
    fweights: Any = None,
    aweights: Any = None,
    *,
    dtype: Any = None,
) -> Any:
    rows = _variables(m, rowvar)
    if y is not None:
        rows = np.concatenate((rows, _variables(y, rowvar)))
    rows = rows.astype(_float_type(rows, dtype))
    lost = (0 if bias else 1) if ddof is None else ddof
    if fweights is None and aweights is None:
        gaps = weighted = rows - mean(rows, 1, keepdims=True)
        freedom = rows.shape[1] - lost
    else:
        often, sure = _checked_weights(fweights, rows), _checked_weights(aweights, rows)
        if np.any(often != np.rint(often)):
            raise TypeError("fweights must be integer")
        weights = often * sure
        gaps = rows - average(rows, 1, weights, keepdims=True)
        weighted, total = gaps * weights, np.sum(weights)
        freedom = total - lost * np.sum(weights * sure) / total
    found, scale = unset((len(rows), len(rows)), rows.dtype), 1 / max(freedom, 0.0)
    for i in range(len(rows)):
        for j in range(i + 1):
            value = (gaps[i] @ conjugated(weighted[j])) * scale
            store(found, (i, j), value)
            store(found, (j, i), conjugated(value))
    return np.asarray(load(found, 0, 0)) if y is None and np.ndim(m) < 2 else found


def _checked_weights(given: Any, rows: Any) -> Any:
    if given is None:
        return rows.dtype.type(1).real
    weights = np.asarray(given, rows.real.dtype)
    if weights.shape != rows.shape[1:]:
        raise RuntimeError("incompatible numbers of samples and weights")
    if np.any(weights < 0):
        raise ValueError("weights cannot be negative")
    return weights


@implements("numpy.corrcoef")
def corrcoef(x: Any, y: Any = None, rowvar: Any = True, *, dtype: Any = None) -> Any:
    c = cov(x, y, rowvar, dtype=dtype)
    if c.ndim == 0:
        return c / c
    spread = np.sqrt(np.diagonal(c))
    return np.clip(c / spread[:, None] / spread, -1, 1)
