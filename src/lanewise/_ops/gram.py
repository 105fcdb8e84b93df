"""Every pair of rows multiplied, packed as a triangle, without the square in between."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from lanewise._compiler.primitives import grid
from lanewise._hosts import apply
from lanewise._hosts.named import takes_dims
from lanewise._hosts.routes import by_function
from lanewise._operator import Call, Hints, Route, Routes, Rules, Typing
from lanewise._operator.abstract import AbstractCall
from lanewise._ops.builtin import Array, builtin, pays, transposed
from lanewise._ops.matmul import MATMUL
from lanewise._ops.triangle import PACKED, UNPACK, halves, is_inside, place

# Nine or twelve sums at a time fit in the registers, and hide the latency of a multiply-add.
_ROWS = 3
_COLUMNS = 4
_BLAS_ROWS = 192


def _gram(x: Any, out: Any, *, lower: bool, diagonal: bool) -> None:
    n = len(x)
    tiles = (n + _ROWS - 1) // _ROWS
    for down, across in grid(tiles, tiles):
        if is_inside(down, across, lower, True):
            top, left = down * _ROWS, across * _ROWS
            sums = np.zeros((_ROWS, _ROWS), x.dtype)
            for k in range(x.shape[1]):
                for r in range(_ROWS):
                    for c in range(_ROWS):
                        sums[r, c] += x[min(top + r, n - 1), k] * x[min(left + c, n - 1), k]
            for r in range(_ROWS):
                for c in range(_ROWS):
                    i, j = top + r, left + c
                    if (max(i, j) < n) & is_inside(i, j, lower, diagonal):
                        out[place(i, j, n, lower, diagonal)] = sums[r, c]


def _weight(gradient: Any, i: Any, j: Any, n: Any, lower: bool, diagonal: bool) -> Any:
    """Cell (i, j) of G + G.T, where G is the gradient unpacked."""
    if i == j:
        return 2 * gradient[place(i, i, n, lower, True)] if diagonal else 0.0
    first, second = (max(i, j), min(i, j)) if lower else (min(i, j), max(i, j))
    return gradient[place(first, second, n, lower, diagonal)]


def _gram_gradient(x: Any, gradient: Any, out: Any, *, lower: bool, diagonal: bool) -> None:
    n, d = x.shape
    for down in grid((n + _ROWS - 1) // _ROWS):
        top = down * _ROWS
        weights = np.empty((n, _ROWS))
        for j in range(n):
            for r in range(_ROWS):
                weights[j, r] = _weight(gradient, min(top + r, n - 1), j, n, lower, diagonal)
        for left in range(0, d, _COLUMNS):
            sums = np.zeros((_ROWS, _COLUMNS))
            for j in range(n):
                for c in range(_COLUMNS):
                    for r in range(_ROWS):
                        sums[r, c] += weights[j, r] * x[j, min(left + c, d - 1)]
            for r in range(_ROWS):
                for c in range(_COLUMNS):
                    if (top + r < n) & (left + c < d):
                        out[top + r, left + c] = sums[r, c]


@by_function
def _by_blas(call: Call, out: Any) -> None:
    """A band of rows at a time, which is one stretch of the packed result."""
    host, (x,) = call.host, call.inputs
    lower, diagonal = call.options["lower"], call.options["diagonal"]
    n, done = x.shape[-2], 0
    for top in range(0, n, _BLAS_ROWS):
        bottom = min(top + _BLAS_ROWS, n)
        left, right = (0, bottom) if lower else (top, n)
        pair = [x[..., top:bottom, :], transposed(x[..., left:right, :])]
        band = host.run(MATMUL, pair, None, {}, call.dtype)
        for i in range(top, bottom):
            first, stop = (0, i + diagonal) if lower else (i + 1 - diagonal, n)
            out[..., done : done + stop - first] = band[..., i - top, first - left : stop - left]
            done += stop - first


def _choose(call: Call, abstract: AbstractCall) -> Route | None:
    # The bands are copied out row by row, which on a GPU would be a launch for each row.
    suits = "float" in call.dtype and not call.host.on_gpu(call.inputs[0])
    is_large = abstract.sizes["n"] > 4 * _BLAS_ROWS and abstract.sizes["d"] > 32
    return _by_blas if suits and pays(is_large) else None


def _backward(call: Call, _: Any, gradients: Sequence[Any], __: Any) -> Any:
    host, (x,), (g,) = call.host, call.inputs, gradients
    if not pays(x.shape[-2] > _BLAS_ROWS):
        return [host.invoke(_GRADIENT, [x, g], call.options, call.dtype)]
    half = host.invoke(
        UNPACK, [g], {**call.options, "symmetric": False, "n": int(x.shape[-2])}, call.dtype
    )
    first, second = (host.invoke(MATMUL, [h, x], {}, call.dtype) for h in (half, transposed(half)))
    return [first + second]


_TYPING, _HINTS = Typing("all", autocast="lower"), Hints(complete=True, in_range=True)
GRAM = builtin(
    "gram_triangle", f"(n,d)->{PACKED}", _gram, _TYPING, Rules(_backward), Routes(_choose), _HINTS
)
_GRADIENT = builtin("gram_triangle", "(n,d),(p)->(n,d)", _gram_gradient, hints=_HINTS)


@takes_dims("(n,d)->(p)")
def gram_triangle(
    x: Array, *, lower: bool = False, diagonal: bool = True, out: Array = None
) -> Array:
    """`pack_triangle(x @ x.mT)` for (..., n, d), without making the square.

    >>> import lanewise as lw
    >>> lw.gram_triangle([[1, 0], [1, 1], [0, 2]], diagonal=False)
    array([1, 0, 2])
    """
    return apply(GRAM, (x,), out, halves("gram_triangle", lower, diagonal))
