"""Modified Bessel functions of order 0 and 1, and complete elliptic integrals."""

import math
from typing import Any

import numpy as np

from lanewise._compiler.frontend.library.gamma import in_float64
from lanewise._compiler.frontend.library.primitives import pick
from lanewise._compiler.frontend.registry import implements

# Past this, the asymptotic series reaches float64's precision before it diverges.
_FAR = 20


def _modified(x: Any, order: int, is_scaled: bool) -> Any:
    size, total = abs(x), 1.0
    if size <= _FAR:
        for k in range(36, 0, -1):
            total = 1 + total * (x * x / (4 * k * (k + order)))
        total = total * x / 2 if order else total
        return total * math.exp(-size) if is_scaled else total
    for k in range(26, 0, -1):
        total = 1 + total * ((2 * k - 1) ** 2 - 4 * order) / (8 * k * size)
    total = pick((x < 0) & (order == 1), -total, total) / math.sqrt(math.tau * size)
    return total if is_scaled else total * math.exp(size)


@implements("numpy.i0 scipy.special.i0", elementwise=True)
def i0(x: Any) -> Any:
    return in_float64(lambda own: _modified(own, 0, False), x)


@implements("scipy.special.i0e", elementwise=True)
def i0e(x: Any) -> Any:
    return in_float64(lambda own: _modified(own, 0, True), x)


@implements("scipy.special.i1", elementwise=True)
def i1(x: Any) -> Any:
    return in_float64(lambda own: _modified(own, 1, False), x)


@implements("scipy.special.i1e", elementwise=True)
def i1e(x: Any) -> Any:
    return in_float64(lambda own: _modified(own, 1, True), x)


def _elliptic(m: Any) -> Any:
    """The integrals of both kinds, by Gauss's arithmetic-geometric mean."""
    if m == 1 or m == -math.inf:
        return pick(m == 1, math.inf, 0.0), pick(m == 1, 1.0, math.inf)
    a, b, lost, weight = np.float64(1), math.sqrt(1 - m), m / 2, 0.25
    for _ in range(13):
        lost, weight = lost + weight * (a - b) ** 2, 2 * weight
        a, b = (a + b) / 2, math.sqrt(a * b)
    first = math.pi / (2 * a)
    return first, first * (1 - lost)


@implements("scipy.special.ellipk", elementwise=True)
def ellipk(m: Any) -> Any:
    return in_float64(lambda own: _elliptic(own)[0], m)


@implements("scipy.special.ellipe", elementwise=True)
def ellipe(m: Any) -> Any:
    return in_float64(lambda own: _elliptic(own)[1], m)
