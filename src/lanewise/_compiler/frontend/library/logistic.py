"""`scipy.special`'s functions that are made from exponentials and logarithms."""

import math
from typing import Any

import numpy as np

from lanewise._compiler.frontend.library.elementwise import real
from lanewise._compiler.frontend.library.primitives import (
    axes_of,
    each,
    float_type,
    pick,
    preview,
    reduce_axes,
)
from lanewise._compiler.frontend.library.reductions import fold
from lanewise._compiler.frontend.registry import implements
from lanewise._compiler.primitives import detach


def _decay(x: Any) -> Any:
    """`exp(-abs(x))`, with the derivative of one side at zero."""
    return np.exp(pick(x > 0, -x, x))


@implements("scipy.special.expit", elementwise=True)
def expit(x: Any) -> Any:
    small = _decay(real(x))
    return pick(x > 0, 1, small) / (1 + small)


@implements("scipy.special.log_expit", elementwise=True)
def log_expit(x: Any) -> Any:
    return pick(x > 0, 0, real(x)) - np.log1p(_decay(real(x)))


@implements("scipy.special.softplus", elementwise=True)
def softplus(x: Any) -> Any:
    return pick(x > 0, real(x), 0) + np.log1p(_decay(real(x)))


@implements("scipy.special.logit", elementwise=True)
def logit(x: Any) -> Any:
    p = real(x)
    return np.log(p / (1 - p)) if p < 0.25 else np.log1p((2 * p - 1) / (1 - p))


def _shift(a: Any, axis: Any = None, keepdims: bool = False) -> Any:
    """The largest cell, or zero where that is not finite."""
    top = detach(np.max(detach(a), axis, keepdims=keepdims, initial=-math.inf))
    return np.where(np.isfinite(top), top, 0)[()]


def _log_of_sum(a: Any) -> Any:
    """The largest terms are kept apart, so that the others are not rounded away beside them."""
    shift = preview(_shift, a)

    def step(so_far: Any, x: Any) -> Any:
        term = np.exp(x - shift)
        return so_far[0] + pick(x == shift, term, 0), so_far[1] + pick(x == shift, 0, term)

    largest, rest = fold(a, step, (a.dtype.type(0), a.dtype.type(0)))
    return shift + np.log1p(rest + (largest - 1))


@implements("scipy.special.logsumexp")
def logsumexp(
    a: Any, axis: Any = None, b: Any = None, keepdims: Any = False, return_sign: Any = False
) -> Any:
    a = np.asarray(a)
    if b is None and not return_sign:
        return reduce_axes(_log_of_sum, a.astype(float_type(a.dtype)), axis, keepdims)
    a, weights = np.broadcast_arrays(a, 1 if b is None else b)
    a = a.astype(float_type(np.result_type(a, weights)))
    shift = _shift(np.where(weights == 0, -math.inf, a), axis, True)
    # A weight of zero hides any value, but keeps its derivative where the term cannot overflow.
    terms = weights * np.exp(np.where((weights == 0) & ~(a - shift < 80), -math.inf, a - shift))
    largest = np.sum(np.where(a == shift, terms, 0), axis, keepdims=True)
    rest = np.sum(np.where(a == shift, 0, terms), axis, keepdims=True)
    sign = np.sign(largest + rest)
    found = shift + each(_log_of_size, largest, rest)
    parts: Any = (found, sign) if return_sign else (np.where(sign < 0, math.nan, found),)
    parts = tuple([part if keepdims else np.squeeze(part, axes_of(axis, a.ndim)) for part in parts])
    return (parts[0][()], parts[1][()]) if return_sign else parts[0][()]


def _log_of_size(largest: Any, rest: Any) -> Any:
    if abs(rest) < abs(largest):
        return np.log(abs(largest)) + np.log1p(rest / largest)
    return np.log(abs(largest + rest))


@implements("scipy.special.softmax")
def softmax(x: Any, axis: Any = None) -> Any:
    x = np.asarray(x)
    powers = np.exp(x - detach(np.max(detach(x), axis, keepdims=axis is not None)))
    return powers / np.sum(powers, axis, keepdims=axis is not None)


@implements("scipy.special.log_softmax")
def log_softmax(x: Any, axis: Any = None) -> Any:
    x = np.asarray(x)
    top = detach(np.max(detach(x), axis, keepdims=axis is not None))
    gaps = x - np.where(np.isfinite(top), top, 0)
    return gaps - np.log(np.sum(np.exp(gaps), axis, keepdims=axis is not None))


def _times_log(x: Any, y: Any, logarithm: Any, lowest: float) -> Any:
    own = float_type(np.result_type(x, y))
    is_hidden = (x == 0) & ((y <= lowest) | (y == math.inf))
    return own.type(x) * logarithm(own.type(pick(is_hidden, lowest + 1, y)))


@implements("scipy.special.xlogy", elementwise=True)
def xlogy(x: Any, y: Any) -> Any:
    return _times_log(x, y, np.log, 0)


@implements("scipy.special.xlog1py", elementwise=True)
def xlog1py(x: Any, y: Any) -> Any:
    return _times_log(x, y, np.log1p, -1)


@implements("scipy.special.entr", elementwise=True)
def entr(x: Any) -> Any:
    return pick(x < 0, -math.inf, -real(x) * np.log(pick(x <= 0, 1, real(x))))


@implements("scipy.special.rel_entr", elementwise=True)
def rel_entr(x: Any, y: Any) -> Any:
    if not (x > 0 and y > 0):
        return pick((x != x) | (y != y), math.nan, pick((x == 0) & (y >= 0), 0.0, math.inf))
    ratio = x / y
    if 0.5 < ratio < 2:
        return x * np.log1p((x - y) / y)
    is_normal = np.finfo(ratio.dtype).tiny < ratio < math.inf
    return x * (np.log(ratio) if is_normal else np.log(x) - np.log(y))


@implements("scipy.special.kl_div", elementwise=True)
def kl_div(x: Any, y: Any) -> Any:
    if x > 0 and y > 0:
        return x * np.log(x / y) - x + y
    return pick((x != x) | (y != y), math.nan, pick((x == 0) & (y >= 0), y, math.inf))


@implements("scipy.special.exprel", elementwise=True)
def exprel(x: Any) -> Any:
    x = real(x)
    # Near zero the quotient's derivative is a difference of two large numbers.
    if abs(x) < 0.01:
        return 1 + x / 2 * (1 + x / 3 * (1 + x / 4 * (1 + x / 5 * (1 + x / 6 * (1 + x / 7)))))
    return np.expm1(x) / pick(x == math.inf, 1, x)


def _box_cox(logarithm: Any, lmbda: Any) -> Any:
    if math.isfinite(logarithm):
        return logarithm * exprel(lmbda * logarithm)
    return logarithm if lmbda == 0 else np.expm1(lmbda * logarithm) / lmbda


@implements("scipy.special.boxcox", elementwise=True)
def boxcox(x: Any, lmbda: Any) -> Any:
    return _box_cox(np.log(x), lmbda)


@implements("scipy.special.boxcox1p", elementwise=True)
def boxcox1p(x: Any, lmbda: Any) -> Any:
    return _box_cox(np.log1p(x), lmbda)


@implements("scipy.special.huber", elementwise=True)
def huber(delta: Any, r: Any) -> Any:
    found = 0.5 * r * r if abs(r) <= delta else delta * (abs(r) - 0.5 * delta)
    return pick(delta < 0, math.inf, found)


@implements("scipy.special.exp2", elementwise=True)
def exp2(x: Any) -> Any:
    return np.exp2(x)


@implements("scipy.special.exp10", elementwise=True)
def exp10(x: Any) -> Any:
    return 10.0 ** real(x)
