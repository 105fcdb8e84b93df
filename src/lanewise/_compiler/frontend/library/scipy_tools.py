"""SciPy's sums along a signal, and distances between rows."""

from typing import Any

import numpy as np

from lanewise._compiler.frontend.library.primitives import tabulate, unsupported
from lanewise._compiler.frontend.registry import implements


@implements("scipy.integrate.cumulative_trapezoid")
def cumulative_trapezoid(
    y: Any, x: Any = None, dx: Any = 1.0, axis: Any = -1, initial: Any = None
) -> Any:
    rows = np.moveaxis(np.asarray(y), axis, -1)
    if rows.shape[-1] == 0:
        raise ValueError("At least one point is required along `axis`.")
    if x is not None:
        dx = np.diff(x) if np.ndim(x) == 1 else np.moveaxis(np.diff(x, axis=axis), axis, -1)
    areas = dx * (rows[..., 1:] + rows[..., :-1]) / 2.0
    if initial is not None:
        if initial != 0:
            raise ValueError("`initial` must be `None` or `0`.")
        areas = np.concatenate((np.zeros((*rows.shape[:-1], 1), areas.dtype), areas), axis=-1)
    return np.moveaxis(np.cumsum(areas, axis=-1), -1, axis)


@implements("scipy.signal.lfilter")
def lfilter(b: Any, a: Any, x: Any, axis: Any = -1) -> Any:
    first = np.atleast_1d(a)[0]
    forward, back = np.atleast_1d(b) / first, np.atleast_1d(a) / first
    rows = np.moveaxis(np.asarray(x), axis, 0)
    y = np.zeros(rows.shape, np.result_type(forward, back, rows))
    for t in range(len(rows)):
        for lag in range(min(len(forward), t + 1)):
            y[t] += forward[lag] * rows[t - lag]
        for lag in range(1, min(len(back), t + 1)):
            y[t] -= back[lag] * y[t - lag]
    return np.moveaxis(y, 0, axis)


def _distance(u: Any, v: Any, metric: Any, p: Any) -> Any:
    if callable(metric):
        return metric(u, v)
    gaps = np.abs(1.0 * u - v)
    if metric in ("euclidean", "sqeuclidean"):
        return np.sqrt(np.sum(gaps**2)) if metric == "euclidean" else np.sum(gaps**2)
    if metric in ("cityblock", "chebyshev"):
        return np.sum(gaps) if metric == "cityblock" else np.max(gaps)
    if metric == "minkowski":
        return np.max(gaps) if p == np.inf else np.sum(gaps**p) ** (1 / p)
    if metric != "cosine":
        unsupported("this metric is not known in a kernel; give it as a function of two rows")
    return 1 - np.clip(np.dot(u, v) / np.sqrt(np.dot(u, u)) / np.sqrt(np.dot(v, v)), -1, 1)


@implements("scipy.spatial.distance.cdist")
def cdist(XA: Any, XB: Any, metric: Any = "euclidean", *, p: Any = 2) -> Any:
    a, b = np.asarray(XA), np.asarray(XB)
    if a.ndim != 2 or b.ndim != 2 or a.shape[1] != b.shape[1]:
        raise ValueError("XA and XB must be 2-dimensional, with the same number of columns.")
    return tabulate((len(a), len(b)), lambda i, j: _distance(a[i], b[j], metric, p))


@implements("scipy.spatial.distance.pdist")
def pdist(X: Any, metric: Any = "euclidean", *, p: Any = 2) -> Any:
    rows = np.asarray(X)
    if rows.ndim != 2:
        raise ValueError("A 2-dimensional array must be passed.")
    n = len(rows)
    found = np.zeros(n * (n - 1) // 2)
    for i in range(n):
        for j in range(i + 1, n):
            found[n * i - i * (i + 3) // 2 + j - 1] = _distance(rows[i], rows[j], metric, p)
    return found
