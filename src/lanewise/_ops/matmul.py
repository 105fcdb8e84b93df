"""Matrices times matrices."""

import math
from collections.abc import Sequence
from typing import Any

from lanewise._compiler.primitives import grid
from lanewise._compiler.specializer import MAX_SHORT_SIZE
from lanewise._devices.lifting import MIN_TILE_WIDTH, SMALL_MATRIX, TILED_SIDES
from lanewise._hosts import apply
from lanewise._hosts.named import takes_dims
from lanewise._hosts.routes import by_function
from lanewise._operator import Call, HostProtocol, Route, Routes, Rules, Typing, broadcast_axes
from lanewise._operator.abstract import AbstractCall
from lanewise._ops.builtin import (
    Array,
    as_arrays,
    builtin,
    differ,
    pays,
    promoted,
    transposed,
    with_rows,
)

# The crossover to BLAS, in multiplications for each product.
_BLAS_PRODUCT = 15**3
# A thread for each product beats a BLAS that shares out one product after another.
_MAX_STACKED_SIDE, _FEW_MATRICES = 400, 4
_BLAS_TYPES = ("float32", "float64")


def _matrix_product(a: Any, b: Any, out: Any) -> None:
    for i, j in grid(a.shape[0], b.shape[1]):
        total = 0
        for k in range(a.shape[1]):
            total += a[i, k] * b[k, j]
        out[i, j] = total


def blas_product(call: Call, a: Any, b: Any, out: Any, is_final: bool = True) -> Any:
    """A half type is widened to be summed in float32, unless cuBLAS does that and rounds once."""
    host = call.host
    if call.dtype in _BLAS_TYPES or (is_final and host.on_gpu(a)):
        return host.matmul(host.astype(a, call.dtype), host.astype(b, call.dtype), out)
    return host.matmul(host.astype(a, "float32"), host.astype(b, "float32"), None)


def store(call: Call, result: Any, out: Any) -> None:
    if result is not out:
        call.host.assign(out, result)


@by_function
def _by_blas(call: Call, out: Any) -> None:
    a, b = call.inputs
    store(call, blas_product(call, a, b, out), out)


def _choose(call: Call, abstract: AbstractCall) -> Route | None:
    n, k, m = (abstract.sizes[name] for name in "nkm")
    # One long sum is more accurate in the loop, which makes it in blocks.
    if "float" not in call.dtype or (n * m == 1 and k > MAX_SHORT_SIZE):
        return None
    is_stack = math.prod(abstract.batch) >= _FEW_MATRICES and not call.host.shares_stacks
    largest = _MAX_STACKED_SIDE if is_stack else TILED_SIDES[-1]
    is_large = max(n, k, m) > largest and min(n * k, k * m) >= SMALL_MATRIX
    is_tile = m >= MIN_TILE_WIDTH and all(side in TILED_SIDES for side in (n, k, m))
    suits_loop = is_tile and not call.host.on_gpu(call.inputs[0])
    suits_loop = suits_loop or (not is_large and abstract.lifted_passes(call.inputs) > 1)
    return _by_blas if pays(not suits_loop and n * k * m >= _BLAS_PRODUCT and n * m > 1) else None


def _library_product(call: Call) -> Any:
    return call.host.xp.matmul(*promoted(call))


def summed_product(call: Call, left: Any, right: Any, like: Any) -> Any:
    """`left @ right`, summed over the batch axes along which `like` is broadcast."""
    host, rank = call.host, max(left.ndim, right.ndim)
    left, right = (x[(None,) * (rank - x.ndim)] for x in (left, right))
    batch = [m if n == 1 else n for n, m in zip(left.shape[:-2], right.shape[:-2], strict=True)]
    axes = broadcast_axes(like.shape[:-2], batch)
    if axes and like.shape[-2] * like.shape[-1] >= SMALL_MATRIX:
        # Those axes join the one that the product sums over, so that BLAS can do it all.
        left, right = (_fold(host, x, batch, axes) for x in (transposed(left), right))
        left, axes = transposed(left), ()
    result = host.invoke(MATMUL, [left, right], {}, call.dtype, (axes,) if axes else ())
    return result.reshape(like.shape)


def _fold(host: HostProtocol, x: Any, batch: Sequence[int], axes: Sequence[int]) -> Any:
    places = [axis + len(batch) for axis in axes]
    x = host.xp.broadcast_to(x, [batch[k] if k in places else n for k, n in enumerate(x.shape)])
    kept = len(batch) - len(places)
    x = host.xp.moveaxis(x, places, list(range(kept, len(batch))))
    return x.reshape(*x.shape[:kept], math.prod(x.shape[kept:-1]), x.shape[-1])


def _backward(call: Call, _: Any, gradients: Sequence[Any], wanted: Sequence[bool]) -> Any:
    (a, b), (g,) = call.inputs, gradients
    return [
        summed_product(call, g, transposed(b), a) if wanted[0] else None,
        summed_product(call, transposed(a), g, b) if wanted[1] else None,
    ]


def _forward(call: Call, _: Any, tangents: Sequence[Any]) -> Any:
    (a, b), (da, db) = call.inputs, tangents
    pairs = [pair for pair in ((da, b), (a, db)) if all(x is not None for x in pair)]
    first, *rest = (call.host.invoke(MATMUL, pair, {}, call.dtype) for pair in pairs)
    return [first + rest[0] if rest else first]


MATMUL = builtin(
    "matmul",
    "(n,k),(k,m)->(n,m)",
    _matrix_product,
    Typing("all", autocast="lower"),
    Rules(_backward, _forward),
    Routes(_choose, _library_product, divisible=("n", "k", "m"), ufunc=True),
)


@takes_dims("(n,k),(k,m)->(n,m)")
def matmul(a: Array, b: Array, *, out: Array = None) -> Array:
    """The matrix product, as `np.matmul`: stacks broadcast, and a 1-D operand is one vector.

    >>> import lanewise as lw
    >>> lw.matmul([[1, 2], [3, 4]], [1, 10])
    array([21, 43])
    """
    _, (a, b) = as_arrays("matmul", ("a", "b"), (a, b))
    if a.ndim > 1 and b.ndim > 1:
        return apply(MATMUL, (a, b), out, {})
    inner = b.shape[-min(b.ndim, 2)]
    if differ(a.shape[-1], inner):
        raise ValueError(
            f"matmul: expected b to have {a.shape[-1]} rows, to match the last axis of a "
            f"of shape {tuple(a.shape)}, got shape {tuple(b.shape)}"
        )
    inputs = a[None] if a.ndim == 1 else a, b[:, None] if b.ndim == 1 else b
    return with_rows(MATMUL, inputs, out, (a.ndim == 1, b.ndim == 1))
