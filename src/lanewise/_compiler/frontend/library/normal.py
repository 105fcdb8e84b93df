"""The normal distribution, and the error function's relatives."""

import math
from typing import Any

import numpy as np

from lanewise._compiler.frontend.library.elementwise import real
from lanewise._compiler.frontend.library.primitives import pick
from lanewise._compiler.frontend.registry import implements
from lanewise._compiler.primitives import detach

_ROOT_HALF = math.sqrt(0.5)
# The numerators and denominators of Wichura's algorithm AS 241 (1988), constant term first.
_CENTRE = (
    (3.3871328727963665, 133.14166789178438, 1971.5909503065513, 13731.69376550946,
     45921.95393154987, 67265.7709270087, 33430.57558358813, 2509.0809287301227),
    (1.0, 42.31333070160091, 687.1870074920579, 5394.196021424751,
     21213.794301586597, 39307.89580009271, 28729.085735721943, 5226.495278852854),
)  # fmt: skip
_TAIL = (
    (1.4234371107496835, 4.630337846156546, 5.769497221460691, 3.6478483247632045,
     1.2704582524523684, 0.2417807251774506, 0.022723844989269184, 0.0007745450142783414),
    (1.0, 2.053191626637759, 1.6763848301838038, 0.6897673349851,
     0.14810397642748008, 0.015198666563616457, 0.0005475938084995345, 1.0507500716444169e-09),
)  # fmt: skip
_FAR_TAIL = (
    (6.657904643501103, 5.463784911164114, 1.7848265399172913, 0.29656057182850487,
     0.026532189526576124, 0.0012426609473880784, 2.7115555687434876e-05, 2.0103343992922881e-07),
    (1.0, 0.599832206555888, 0.1369298809227358, 0.014875361290850615,
     0.0007868691311456133, 1.8463183175100548e-05, 1.421511758316446e-07, 2.0442631033899397e-15),
)  # fmt: skip


@implements("scipy.special.ndtr", elementwise=True)
def ndtr(x: Any) -> Any:
    return 0.5 * math.erfc(-real(x) * _ROOT_HALF)


@implements("scipy.special.erfcx", elementwise=True)
def erfcx(x: Any) -> Any:
    x = real(x)
    if x > 8:
        # Laplace's continued fraction.
        tail = x
        for k in range(12, 0, -1):
            tail = x + 0.5 * k / tail
        return 1 / math.sqrt(math.pi) / tail
    # The square of `near` is exact, so that the exponential does not magnify its rounding.
    x = pick(x < -30, -30, x)
    near = detach(np.rint(x * 64) / 64)
    return np.exp(near * near) * (np.exp((x - near) * (x + near)) * math.erfc(x))


@implements("scipy.special.log_ndtr", elementwise=True)
def log_ndtr(x: Any) -> Any:
    t = real(x) * _ROOT_HALF
    return np.log(erfcx(-t) / 2) - t * t if x < -1 else np.log1p(-math.erfc(t) / 2)


def _rational(x: Any, coefficients: Any) -> Any:
    above, below = coefficients[0][-1], coefficients[1][-1]
    for a, b in zip(coefficients[0][-2::-1], coefficients[1][-2::-1], strict=True):
        above, below = above * x + a, below * x + b
    return above / below


def _quantile(offset: Any, tail: Any) -> Any:
    """At the probability `0.5 + offset`, beyond which lies `tail`. Each is exact in its range."""
    if abs(offset) <= 0.425:
        return offset * _rational(0.180625 - offset * offset, _CENTRE)
    depth = np.sqrt(-np.log(tail))
    size = _rational(depth - 1.6, _TAIL) if depth <= 5 else _rational(depth - 5, _FAR_TAIL)
    size = pick(tail == 0, math.inf, size)
    return pick(offset < 0, -size, size)


@implements("scipy.special.ndtri", elementwise=True)
def ndtri(p: Any) -> Any:
    p = real(p)
    return _quantile(p - 0.5, pick(p < 0.5, p, 1 - p))


@implements("scipy.special.erfinv", elementwise=True)
def erfinv(y: Any) -> Any:
    y = real(y)
    return _quantile(y / 2, (1 - abs(y)) / 2) * _ROOT_HALF


@implements("scipy.special.erfcinv", elementwise=True)
def erfcinv(y: Any) -> Any:
    return -ndtri(real(y) / 2) * _ROOT_HALF
