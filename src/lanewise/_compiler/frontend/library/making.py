"""New arrays: ranges, grids and matrices of a given form."""

import math
from typing import Any

import numpy as np

from lanewise._compiler.frontend.library.primitives import (
    is_float,
    load,
    store,
    tabulate,
    unsupported,
)
from lanewise._compiler.frontend.registry import implements


@implements("numpy.shape")
def shape_(a: Any) -> Any:
    return np.asarray(a).shape


@implements("numpy.ndim")
def ndim(a: Any) -> Any:
    return np.asarray(a).ndim


@implements("numpy.size")
def size(a: Any, axis: Any = None) -> Any:
    return np.asarray(a).size if axis is None else np.asarray(a).shape[axis]


@implements("ndarray.item")
def item(a: Any, *indices: Any) -> Any:
    a = np.asarray(a)
    if len(indices) == 0:
        if a.size != 1:
            raise ValueError("can only convert an array of size 1 to a Python scalar")
        found = a[(0,) * a.ndim]
    elif len(indices) == 1 and not isinstance(indices[0], tuple):
        found = a.flat[indices[0]]
    else:
        found = a[indices[0] if len(indices) == 1 else indices]
    if np.iscomplexobj(a):
        return found
    return float(found) if is_float(a) else bool(found) if a.dtype == np.bool_ else int(found)


@implements("numpy.require")
def require(a: Any, dtype: Any = None, requirements: Any = None) -> Any:
    wanted = (requirements,) if isinstance(requirements, str) else requirements or ()
    if any(own.upper() in ("O", "OWNDATA") for own in wanted):
        unsupported("require cannot tell whether an array owns its cells; use np.array to copy")
    if any(own.upper() in ("F", "F_CONTIGUOUS", "FORTRAN") for own in wanted):
        unsupported("only C order is supported; leave that requirement out, or transpose")
    is_dense = np.ndim(a) > 0 and any(own.upper().startswith("C") for own in wanted)
    return np.ascontiguousarray(a, dtype) if is_dense else np.asarray(a, dtype)


@implements("numpy.full_like")
def full_like(a: Any, fill_value: Any, dtype: Any = None, *, shape: Any = None) -> Any:
    a = np.asarray(a)
    own = a.dtype if dtype is None else dtype
    return np.full(a.shape if shape is None else shape, fill_value, own)


@implements("numpy.zeros_like numpy.empty_like")
def zeros_like(a: Any, dtype: Any = None, *, shape: Any = None) -> Any:
    return full_like(a, 0, dtype, shape=shape)


@implements("numpy.ones_like")
def ones_like(a: Any, dtype: Any = None, *, shape: Any = None) -> Any:
    return full_like(a, 1, dtype, shape=shape)


@implements("numpy.fromiter")
def fromiter(iter: Any, dtype: Any, count: Any = -1) -> Any:
    found = np.array(list(iter), dtype)
    if len(found) < count:
        raise ValueError(f"iterator too short: expected {count} but had only {len(found)} items")
    return found if count < 0 else found[:count]


@implements("numpy.arange")
def arange(start: Any, stop: Any = None, step: Any = 1, dtype: Any = None) -> Any:
    first, last = (0, start) if stop is None else (start, stop)
    if step == 0:
        raise ZeroDivisionError("arange: the step is zero")
    if is_float(first + last + step):
        own = np.result_type(first, last, step, float)
        count = max(math.ceil((float(last) - float(first)) / float(step)), 0)
    else:
        own, count = np.result_type(int), len(range(first, last, step))
    # NumPy takes the step from the first two cells, after it has cast them.
    if dtype is not None and not is_float(np.result_type(dtype).type(0)):
        first, step = int(first), int(first + step) - int(first)
    elif is_float(step):
        step = (first + step) - first
    return tabulate(count, lambda i: first + i * step).astype(own if dtype is None else dtype)


@implements("numpy.linspace")
def linspace(
    start: Any,
    stop: Any,
    num: Any = 50,
    endpoint: Any = True,
    retstep: Any = False,
    dtype: Any = None,
    axis: Any = 0,
) -> Any:
    if num < 0:
        raise ValueError(f"Number of samples, {num}, must be non-negative.")
    gaps = num - 1 if endpoint else num
    step = np.subtract(stop, start) / max(gaps, 1)
    places = tabulate((num, *(1,) * np.ndim(step)), lambda i, *_: i)
    found = np.where((places == gaps) & (gaps > 0), stop, places * step + start)
    if dtype is None:
        dtype = np.result_type(found, float)
    elif np.issubdtype(dtype, np.integer):
        found = np.floor(found)
    found = np.moveaxis(found, 0, axis).astype(dtype)
    return (found, step * (1.0 if gaps > 0 else math.nan)) if retstep else found


@implements("numpy.logspace")
def logspace(
    start: Any, stop: Any, num: Any = 50, endpoint: Any = True, base: Any = 10.0, dtype: Any = None
) -> Any:
    return np.asarray(base ** linspace(start, stop, num, endpoint), dtype)


@implements("numpy.geomspace")
def geomspace(start: Any, stop: Any, num: Any = 50, endpoint: Any = True, dtype: Any = None) -> Any:
    if np.any(np.equal(start, 0) | np.equal(stop, 0)):
        raise ValueError("Geometric sequence cannot include zero")
    sign = np.sign(start)
    found = sign * logspace(np.log10(start / sign), np.log10(stop / sign), num, endpoint)
    if num > 0:
        found[0] = start
    if num > 1 and endpoint:
        found[-1] = stop
    return np.asarray(found, dtype)


@implements("numpy.eye")
def eye(N: Any, M: Any = None, k: Any = 0, dtype: Any = float) -> Any:
    own = np.result_type(dtype)
    return tabulate((N, N if M is None else M), lambda i, j: own.type(i + k == j))


@implements("numpy.identity")
def identity(n: Any, dtype: Any = None) -> Any:
    return eye(n, dtype=dtype)


@implements("numpy.tri")
def tri(N: Any, M: Any = None, k: Any = 0, dtype: Any = float) -> Any:
    own = np.result_type(dtype)
    return tabulate((N, N if M is None else M), lambda i, j: own.type(j <= i + k))


@implements("numpy.tril")
def tril(m: Any, k: Any = 0) -> Any:
    m = np.asarray(m)
    return np.where(tri(m.shape[-2:][0], m.shape[-1], k, bool), m, m.dtype.type(0))


@implements("numpy.triu")
def triu(m: Any, k: Any = 0) -> Any:
    m = np.asarray(m)
    return np.where(tri(m.shape[-2:][0], m.shape[-1], k - 1, bool), m.dtype.type(0), m)


@implements("numpy.diag")
def diag(v: Any, k: Any = 0) -> Any:
    v = np.asarray(v)
    if v.ndim == 2:
        return np.diagonal(v, k)
    if v.ndim != 1:
        raise ValueError("Input must be 1- or 2-d.")
    found = np.zeros((len(v) + abs(k), len(v) + abs(k)), v.dtype)
    for i in range(len(v)):
        store(found, (i + max(-k, 0), i + max(k, 0)), load(v, i))
    return found


@implements("numpy.diagflat")
def diagflat(v: Any, k: Any = 0) -> Any:
    return diag(np.asarray(v).flatten(), k)


@implements("numpy.vander")
def vander(x: Any, N: Any = None, increasing: Any = False) -> Any:
    x = np.asarray(x)
    if x.ndim != 1:
        raise ValueError("x must be a one-dimensional array or sequence.")
    count = len(x) if N is None else N
    found = np.ones((len(x), count), np.result_type(x, 1))
    powers = found if increasing else found[:, ::-1]
    for i in range(len(x)):
        for k in range(1, count):
            store(powers, (i, k), load(powers, i, k - 1) * load(x, i))
    return found


def _along(line: Any, axis: int, shape: Any, sparse: bool) -> Any:
    own = tuple([size if k == axis or not sparse else 1 for k, size in enumerate(shape)])
    return tabulate(own, lambda *i: load(line, i[axis]))


@implements("numpy.meshgrid")
def meshgrid(*xi: Any, copy: Any = True, sparse: Any = False, indexing: Any = "xy") -> Any:
    if indexing not in ("xy", "ij"):
        raise ValueError("Valid values for `indexing` are 'xy' and 'ij'.")
    if not copy:
        unsupported("meshgrid always copies in a kernel; leave copy= out")
    lines = [np.asarray(x).flatten() for x in xi]
    axes = tuple(range(len(xi)))
    if indexing == "xy" and len(xi) > 1:
        axes = (1, 0, *axes[2:])
    shape = tuple([len(lines[k]) for k in axes])
    return tuple([_along(lines[k], axis, shape, sparse) for k, axis in enumerate(axes)])


@implements("numpy.indices")
def indices(dimensions: Any, dtype: Any = int, sparse: Any = False) -> Any:
    lines = [np.arange(size, dtype=dtype) for size in dimensions]
    grids = meshgrid(*lines, sparse=sparse, indexing="ij")
    return grids if sparse else np.array(grids)


@implements("numpy.fromfunction")
def fromfunction(function: Any, shape: Any, *, dtype: Any = float, **keywords: Any) -> Any:
    lines = [np.arange(size, dtype=dtype) for size in shape]
    return function(*meshgrid(*lines, indexing="ij"), **keywords)
