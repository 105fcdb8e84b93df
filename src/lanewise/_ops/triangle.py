"""Half of a square matrix, row by row, as a vector."""

import math
import operator
from typing import Any

import numpy as np

from lanewise._compiler.primitives import grid
from lanewise._hosts import apply
from lanewise._hosts.base import SCALARS
from lanewise._hosts.named import takes_dims
from lanewise._operator import Call, Hints, Routes, Typing
from lanewise._ops.builtin import ALL, FRACTIONAL, Array, as_arrays, builtin, differ, flag, promoted

PACKED = "(n*(n-1+2*diagonal)//2)"


def place(i: Any, j: Any, n: Any, lower: bool, diagonal: bool) -> Any:
    """Where cell (i, j) of the triangle lies when packed."""
    if lower:
        return i * (i - 1 + 2 * diagonal) // 2 + j
    return i * n - (i + 1) * (i + 2 - 2 * diagonal) // 2 + j


def is_inside(i: Any, j: Any, lower: bool, diagonal: bool) -> Any:
    return j < i + diagonal if lower else i < j + diagonal


def _pack(x: Any, out: Any, *, lower: bool, diagonal: bool) -> None:
    n = len(x)
    for i, j in grid(n, n):
        if is_inside(i, j, lower, diagonal):
            out[place(i, j, n, lower, diagonal)] = x[i, j]


def _pack_scaled(x: Any, diagonal_scale: Any, out: Any, *, lower: bool, diagonal: bool) -> None:
    n = len(x)
    for i, j in grid(n, n):
        if is_inside(i, j, lower, False):
            out[place(i, j, n, lower, diagonal)] = x[i, j]
    for i in grid(n):
        out[place(i, i, n, lower, diagonal)] = x[i, i] * diagonal_scale


def _off_diagonal(v: Any, out: Any, lower: bool, diagonal: bool, symmetric: bool) -> None:
    n = len(out)
    for i, j in grid(n, n):
        if is_inside(i, j, lower, False):
            out[i, j] = v[place(i, j, n, lower, diagonal)]
    for i, j in grid(n, n):
        if is_inside(j, i, lower, False):
            out[i, j] = v[place(j, i, n, lower, diagonal)] if symmetric else False


def _unpack(v: Any, out: Any, *, lower: bool, diagonal: bool, symmetric: bool) -> None:
    _off_diagonal(v, out, lower, diagonal, symmetric)
    for i in grid(len(out)):
        out[i, i] = v[place(i, i, len(out), lower, True)] if diagonal else False


def _unpack_scaled(v: Any, diagonal_scale: Any, out: Any, *, lower: bool, symmetric: bool) -> None:
    _off_diagonal(v, out, lower, True, symmetric)
    for i in grid(len(out)):
        out[i, i] = v[place(i, i, len(out), lower, True)] / diagonal_scale


def _unpack_one_fill(v: Any, fill_diagonal: Any, out: Any, *, lower: bool, symmetric: bool) -> None:
    _off_diagonal(v, out, lower, False, symmetric)
    for i in grid(len(out)):
        out[i, i] = fill_diagonal


def _unpack_fills(v: Any, fill_diagonal: Any, out: Any, *, lower: bool, symmetric: bool) -> None:
    _off_diagonal(v, out, lower, False, symmetric)
    for i in grid(len(out)):
        out[i, i] = fill_diagonal[i]


def _cells(n: int, lower: bool, diagonal: bool) -> tuple[Any, Any]:
    return np.tril_indices(n, diagonal - 1) if lower else np.triu_indices(n, 1 - diagonal)


def _library_pack(call: Call) -> Any:
    x, *scale = promoted(call)
    rows, columns = _cells(x.shape[-1], call.options["lower"], call.options["diagonal"])
    packed = x[..., rows, columns]
    if not scale:
        return packed
    on_diagonal = call.host.from_numpy(rows == columns, x)
    return call.host.xp.where(on_diagonal, packed * scale[0][..., None], packed)


def _library_unpack(call: Call, diagonal: bool, fill_axes: int = 0) -> Any:
    (v, *extra), options, xp = promoted(call), call.options, call.host.xp
    n, diagonal = (
        options["n"] if "n" in options else extra[0].shape[-1],
        options.get("diagonal", diagonal),
    )
    rows, columns = _cells(n, options["lower"], diagonal)
    # Each cell takes one element of v, or the zero that is put after them.
    sources = np.full((n, n), len(rows))
    if options["symmetric"]:
        sources[columns, rows] = np.arange(len(rows))
    sources[rows, columns] = np.arange(len(rows))
    zero = xp.broadcast_to(call.host.from_numpy(np.zeros(1, bool), v), (*v.shape[:-1], 1))
    square = xp.concatenate([v, call.host.astype(zero, call.dtype)], -1)[..., sources]
    if not extra:
        return square
    given = extra[0][(..., *(None,) * (2 - fill_axes))]
    on_diagonal = call.host.from_numpy(np.eye(n, dtype=bool), v)
    return xp.where(on_diagonal, square / given if diagonal else given, square)


def _triangle(name: str, signature: str, loop: Any, fallback: Any, typing: Typing = ALL) -> Any:
    routes, hints = Routes(fallback=fallback), Hints(complete=True, in_range=True)
    return builtin(name, signature, loop, typing, routes=routes, hints=hints)


PACK = _triangle("pack_triangle", f"(n,n)->{PACKED}", _pack, _library_pack)
PACK_SCALED = _triangle("pack_triangle", f"(n,n),()->{PACKED}", _pack_scaled, _library_pack)
UNPACK = _triangle("unpack_triangle", "(p)->(n,n)", _unpack, lambda c: _library_unpack(c, True))
UNPACK_SCALED = _triangle(
    "unpack_triangle",
    "(p),()->(n,n)",
    _unpack_scaled,
    lambda c: _library_unpack(c, True),
    FRACTIONAL,
)
UNPACK_ONE_FILL = _triangle(
    "unpack_triangle", "(p),()->(n,n)", _unpack_one_fill, lambda c: _library_unpack(c, False)
)
UNPACK_FILLS = _triangle(
    "unpack_triangle", "(p),(n)->(n,n)", _unpack_fills, lambda c: _library_unpack(c, False, 1)
)


def halves(function: str, lower: Any, diagonal: Any) -> dict[str, Any]:
    return {
        "lower": flag(function, "lower", lower),
        "diagonal": flag(function, "diagonal", diagonal),
    }


def _scale(function: str, value: Any) -> Any:
    """Make it a Python number, which does not widen the result."""
    value = value.item() if isinstance(value, np.generic) else value
    if not isinstance(value, SCALARS):
        raise TypeError(
            f"{function}: expected diagonal_scale to be a number, got {type(value).__name__}"
        )
    return value


def _side_of(packed: Any, diagonal: bool) -> int:
    if packed != packed:
        raise ValueError(
            "unpack_triangle: expected the last axis of v to have a known size; "
            "call v.compute_chunk_sizes() first"
        )
    count = operator.index(packed)
    rows = (math.isqrt(8 * count + 1) - 1) // 2
    below, n = rows * (rows + 1) // 2, rows + (not diagonal)
    if below != count:
        raise ValueError(
            f"unpack_triangle: expected the last axis of v to hold a whole triangle "
            f"{'with' if diagonal else 'without'} its diagonal, got {count}; the nearest lengths "
            f"are {below} (n = {n}) and {below + rows + 1} (n = {n + 1})"
        )
    return n


@takes_dims("(n,n)->(p)")
def pack_triangle(
    x: Array,
    *,
    lower: bool = False,
    diagonal: bool = True,
    diagonal_scale: float = 1,
    out: Array = None,
) -> Array:
    """The upper or `lower` triangle of (..., n, n), row by row, as `np.triu_indices` orders it.

    With `diagonal`, the diagonal is included, multiplied by `diagonal_scale`.

    >>> import lanewise as lw
    >>> lw.pack_triangle([[1, 2, 3], [4, 5, 6], [7, 8, 9]])
    array([1, 2, 3, 5, 6, 9])
    """
    options, scale = (
        halves("pack_triangle", lower, diagonal),
        _scale("pack_triangle", diagonal_scale),
    )
    if diagonal and scale != 1:
        return apply(PACK_SCALED, (x, scale), out, options)
    return apply(PACK, (x,), out, options)


@takes_dims("(p)->(n,n)")
def unpack_triangle(
    v: Array,
    *,
    lower: bool = False,
    diagonal: bool = True,
    diagonal_scale: float = 1,
    symmetric: bool = False,
    fill_diagonal: Array = 0,
    out: Array = None,
) -> Array:
    """Undo a `pack_triangle` made with the same options. The other half is zero, or `symmetric`.

    Without `diagonal`, the diagonal is `fill_diagonal`: a number, or an array (..., n).

    >>> import lanewise as lw
    >>> lw.unpack_triangle([2, 3, 6], diagonal=False, symmetric=True, fill_diagonal=1)
    array([[1, 2, 3],
           [2, 1, 6],
           [3, 6, 1]])
    """
    name = "unpack_triangle"
    options, scale = halves(name, lower, diagonal), _scale(name, diagonal_scale)
    options["symmetric"] = flag(name, "symmetric", symmetric)
    n = _side_of(as_arrays(name, ("v",), (v,))[1][0].shape[-1], options["diagonal"])
    if scale == 1 if diagonal else type(fill_diagonal) is int and fill_diagonal == 0:
        return apply(UNPACK, (v,), out, {**options, "n": n})
    del options["diagonal"]
    if diagonal:
        if scale == 0:
            raise ValueError(f"{name}: expected a diagonal_scale that can be undone, got 0")
        return apply(UNPACK_SCALED, (v, scale), out, {**options, "n": n})
    if isinstance(fill_diagonal, SCALARS) or getattr(fill_diagonal, "ndim", 1) == 0:
        return apply(UNPACK_ONE_FILL, (v, fill_diagonal), out, {**options, "n": n})
    _, (v, fills) = as_arrays(name, ("v", "fill_diagonal"), (v, fill_diagonal))
    if differ(fills.shape[-1], n):
        raise ValueError(
            f"{name}: expected fill_diagonal to be a number or of shape (..., {n}), "
            f"got shape {tuple(fills.shape)}"
        )
    return apply(UNPACK_FILLS, (v, fills), out, options)
