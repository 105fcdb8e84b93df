"""Polynomials, given by their coefficients or by their degree."""

from typing import Any

import numpy as np

from lanewise._compiler.frontend.library.primitives import (
    each,
    float_type,
    is_float,
    is_known,
    load,
    tabulate,
    unsupported,
)
from lanewise._compiler.frontend.registry import implements


def _horner(highest_first: Any, x: Any, dtype: Any) -> Any:
    total = dtype.type(0)
    for coefficient in highest_first:
        total = total * x + coefficient
    return total


def _at_points(evaluate: Any, x: Any, c: Any) -> Any:
    """The other axes of `c` hold more polynomials, and broadcast against `x`."""
    if c.ndim == 1:
        return each(lambda point: evaluate(c, point), x)
    shape = np.broadcast_shapes(c.shape[1:], np.shape(x))
    points, rows = (
        np.broadcast_to(x, shape),
        np.broadcast_to(np.moveaxis(c, 0, -1), (*shape, len(c))),
    )
    return tabulate(shape, lambda *i: evaluate(rows[i], load(points, *i)))


@implements("numpy.polyval")
def polyval(p: Any, x: Any) -> Any:
    own = np.result_type(p, x)
    return _at_points(lambda row, point: _horner(row, point, own), x, np.asarray(p))


def _series(evaluate: Any, x: Any, c: Any, tensor: Any) -> Any:
    """As in `np.polynomial`, where the constant term comes first."""
    c = np.atleast_1d(c)
    if len(c) == 0:
        raise IndexError("a polynomial needs at least one coefficient")
    own = float_type(np.result_type(c, x))
    spread = c[(...,) + (None,) * np.ndim(x)] if tensor and c.ndim > 1 else c
    return _at_points(lambda row, point: evaluate(row[::-1], point, own), x, spread)


@implements("numpy.polynomial.polynomial.polyval")
def power_series(x: Any, c: Any, tensor: Any = True) -> Any:
    return _series(_horner, x, c, tensor)


def _clenshaw(highest_first: Any, x: Any, dtype: Any, recurrence: Any) -> Any:
    """`recurrence(k, x)` gives the a and b of `p[k + 1] = a * p[k] - b * p[k - 1]`."""
    total = before = dtype.type(0)
    for done, coefficient in enumerate(highest_first):
        k = len(highest_first) - 1 - done
        following = recurrence(k, x)[0] * total - recurrence(k + 1, x)[1] * before
        total, before = coefficient + following, total
    return total


def _chebyshev(k: Any, x: Any) -> Any:
    return (1 + int(k > 0)) * x, 1


def _legendre(k: Any, x: Any) -> Any:
    return (2 * k + 1) / (k + 1) * x, k / (k + 1)


def _hermite(k: Any, x: Any) -> Any:
    return 2 * x, 2 * k


def _laguerre(k: Any, x: Any) -> Any:
    return (2 * k + 1 - x) / (k + 1), k / (k + 1)


@implements("numpy.polynomial.chebyshev.chebval")
def chebval(x: Any, c: Any, tensor: Any = True) -> Any:
    return _series(lambda row, point, own: _clenshaw(row, point, own, _chebyshev), x, c, tensor)


@implements("numpy.polynomial.legendre.legval")
def legval(x: Any, c: Any, tensor: Any = True) -> Any:
    return _series(lambda row, point, own: _clenshaw(row, point, own, _legendre), x, c, tensor)


def _of_degree(n: Any, x: Any, recurrence: Any) -> Any:
    if is_float(n):
        unsupported("the degree of a polynomial must be an integer in a kernel; use int(n)")
    own = float_type(x.dtype)
    value, before = own.type(1), own.type(0)
    for k in range(n):
        a, b = recurrence(k, own.type(x))
        value, before = a * value - b * before, value
    return value


@implements("scipy.special.eval_chebyt", elementwise=True)
def eval_chebyt(n: Any, x: Any) -> Any:
    return _of_degree(abs(n), x, _chebyshev)


@implements("scipy.special.eval_legendre", elementwise=True)
def eval_legendre(n: Any, x: Any) -> Any:
    return _of_degree(max(n, -n - 1), x, _legendre)


@implements("scipy.special.eval_hermite", elementwise=True)
def eval_hermite(n: Any, x: Any) -> Any:
    return _of_degree(n, x, _hermite) if n >= 0 else np.nan


@implements("scipy.special.eval_laguerre", elementwise=True)
def eval_laguerre(n: Any, x: Any) -> Any:
    return _of_degree(n, x, _laguerre) if n >= 0 else 0.0


def _times(m: Any) -> Any:
    if not is_known(m):
        unsupported("the order must be known while compiling; write a literal or an option")
    if m < 0:
        raise ValueError("the order of a derivative or an integral must not be negative")
    return (None,) * m


@implements("numpy.polyder")
def polyder(p: Any, m: Any = 1) -> Any:
    p = np.asarray(p)
    for _ in _times(m):
        p = p[:-1] * np.arange(len(p) - 1, 0, -1)
    return p


@implements("numpy.polyint")
def polyint(p: Any, m: Any = 1, k: Any = 0) -> Any:
    p, constants = np.asarray(p), np.atleast_1d(k)
    for done, _ in enumerate(_times(m)):
        p = np.append(p / np.arange(len(p), 0, -1), constants[done if len(constants) > 1 else 0])
    return p


def _aligned(a1: Any, a2: Any) -> Any:
    a, b = np.atleast_1d(a1), np.atleast_1d(a2)
    size = max(len(a), len(b))
    return np.pad(a, (size - len(a), 0)), np.pad(b, (size - len(b), 0))


@implements("numpy.polyadd")
def polyadd(a1: Any, a2: Any) -> Any:
    return np.add(*_aligned(a1, a2))


@implements("numpy.polysub")
def polysub(a1: Any, a2: Any) -> Any:
    return np.subtract(*_aligned(a1, a2))
