"""NumPy's functions of single numbers that are made from others, and tests of whole arrays."""

import math
from typing import Any

import numpy as np

from lanewise._compiler.frontend.library.primitives import each, float_type, is_float, pick
from lanewise._compiler.frontend.registry import implements
from lanewise._compiler.primitives import detach


def real(x: Any) -> Any:
    """An integer becomes a float."""
    return float_type(x.dtype).type(x)


@implements("numpy.negative", elementwise=True)
def negative(x: Any) -> Any:
    return -x


@implements("numpy.positive", elementwise=True)
def positive(x: Any) -> Any:
    return +x


@implements("numpy.reciprocal", elementwise=True)
def reciprocal(x: Any) -> Any:
    if is_float(x.real):
        return 1 / x
    if x == 0:
        raise ZeroDivisionError("the reciprocal of the integer 0")
    return pick(abs(x) == 1, x, 0)


@implements("numpy.invert", elementwise=True)
def invert(x: Any) -> Any:
    return np.equal(x, 0) if x.dtype == np.bool_ else ~x


@implements("numpy.logical_not", elementwise=True)
def logical_not(x: Any) -> Any:
    return np.equal(x, 0)


@implements("numpy.logical_and", elementwise=True)
def logical_and(x1: Any, x2: Any) -> Any:
    return np.not_equal(x1, 0) & (x2 != 0)


@implements("numpy.logical_or", elementwise=True)
def logical_or(x1: Any, x2: Any) -> Any:
    return np.not_equal(x1, 0) | (x2 != 0)


@implements("numpy.logical_xor", elementwise=True)
def logical_xor(x1: Any, x2: Any) -> Any:
    return np.not_equal(x1, 0) ^ (x2 != 0)


@implements("numpy.fmax", elementwise=True)
def fmax(x1: Any, x2: Any) -> Any:
    return pick((x1 >= x2) | (x2 != x2), x1, x2)


@implements("numpy.fmin", elementwise=True)
def fmin(x1: Any, x2: Any) -> Any:
    return pick((x1 <= x2) | (x2 != x2), x1, x2)


@implements("numpy.fix", elementwise=True)
def fix(x: Any) -> Any:
    return np.trunc(x)


@implements("numpy.heaviside", elementwise=True)
def heaviside(x1: Any, x2: Any) -> Any:
    own = float_type(np.result_type(x1, x2))
    return pick(x1 != x1, math.nan, pick(x1 == 0, own.type(x2), own.type(x1 > 0)))


@implements("numpy.signbit", elementwise=True)
def signbit(x: Any) -> Any:
    return np.less(np.copysign(1.0, x), 0)


@implements("numpy.isposinf", elementwise=True)
def isposinf(x: Any) -> Any:
    return np.equal(x, math.inf)


@implements("numpy.isneginf", elementwise=True)
def isneginf(x: Any) -> Any:
    return np.equal(x, -math.inf)


@implements("numpy.spacing", elementwise=True)
def spacing(x: Any) -> Any:
    x = detach(real(x))
    return np.nextafter(x, pick(x < 0, -math.inf, math.inf)) - x


@implements("numpy.nan_to_num")
def nan_to_num(
    x: Any, copy: Any = True, nan: Any = 0.0, posinf: Any = None, neginf: Any = None
) -> Any:
    x = found = np.asarray(x)
    if np.iscomplexobj(x):
        both = _finite(x.real, nan, posinf, neginf), _finite(x.imag, nan, posinf, neginf)
        found = np.asarray(each(complex, *both))
    elif is_float(x):
        found = _finite(x, nan, posinf, neginf)
    if copy:
        return found.copy()[()]
    x[...] = found
    return x[()]


def _finite(x: Any, nan: Any, posinf: Any, neginf: Any) -> Any:
    high = np.finfo(x.dtype).max if posinf is None else posinf
    low = np.finfo(x.dtype).min if neginf is None else neginf
    found = np.where(x == math.inf, high, np.where(x == -math.inf, low, x))
    return np.where(x != x, nan, found).astype(x.dtype)


@implements("numpy.logaddexp", elementwise=True)
def logaddexp(x1: Any, x2: Any) -> Any:
    larger, gap = _larger_and_gap(x1, x2)
    return larger + np.log1p(np.exp(gap))


@implements("numpy.logaddexp2", elementwise=True)
def logaddexp2(x1: Any, x2: Any) -> Any:
    larger, gap = _larger_and_gap(x1, x2)
    return larger + np.log1p(np.exp2(gap)) / math.log(2)


def _larger_and_gap(x1: Any, x2: Any) -> Any:
    """Two equal infinities are no distance apart."""
    larger, smaller = real(pick(x1 < x2, x2, x1)), real(pick(x1 < x2, x1, x2))
    return larger, pick((x1 == x2) & np.isinf(x1), 0.0, smaller - larger)


@implements("numpy.sinc", elementwise=True)
def sinc(x: Any) -> Any:
    angle = math.pi * real(x)
    # Near zero the quotient's derivative is a difference of two large numbers.
    if abs(angle) < 0.1:
        square = angle * angle
        return 1 - square / 6 * (1 - square / 20 * (1 - square / 42 * (1 - square / 72)))
    return np.sin(angle) / angle


@implements("numpy.allclose")
def allclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: Any = False) -> Any:
    return bool(np.all(np.isclose(a, b, rtol, atol, equal_nan)))


@implements("numpy.array_equal")
def array_equal(a1: Any, a2: Any, equal_nan: Any = False) -> Any:
    a, b = np.asarray(a1), np.asarray(a2)
    if a.shape != b.shape:
        return False
    return bool(np.all((a == b) | ((a != a) & (b != b) & equal_nan)))


@implements("numpy.array_equiv")
def array_equiv(a1: Any, a2: Any) -> Any:
    a, b = np.asarray(a1), np.asarray(a2)
    for k in tuple(range(1, min(a.ndim, b.ndim) + 1)):
        if a.shape[-k] != b.shape[-k] and a.shape[-k] != 1 and b.shape[-k] != 1:
            return False
    return bool(np.all(a == b))


@implements("numpy.asarray_chkfinite")
def asarray_chkfinite(a: Any, dtype: Any = None) -> Any:
    a = np.asarray(a, dtype)
    if not np.all(np.isfinite(a)):
        raise ValueError("array must not contain infs or NaNs")
    return a
