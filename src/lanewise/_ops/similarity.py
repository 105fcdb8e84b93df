"""Cosine similarity."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from lanewise._dtypes import ITEMSIZE, value_type
from lanewise._hosts.named import takes_dims
from lanewise._hosts.routes import by_function, by_operator
from lanewise._operator import Call, Route, Routes, Rules
from lanewise._operator.abstract import AbstractCall
from lanewise._ops import norms
from lanewise._ops.builtin import (
    FRACTIONAL,
    Array,
    along_axis,
    as_arrays,
    builtin,
    differ,
    pays,
    transposed,
    with_rows,
)
from lanewise._ops.matmul import MATMUL, summed_product
from lanewise._ops.products import BY_BLOCKS, BY_COLUMNS, BY_ROWS, CLIP, ROW_SCORES, UNIT_ROWS

# From here on it pays to make unit rows first, and then only multiply.
_MIN_ROWS = 6
_MIN_PRODUCTS = 100_000
_MAX_ROWS_AT_ONCE = 256
# With rows this short, transposing the scores out of the lanes takes as long as making them.
_MAX_SHORT_WIDTH = 48
_TILE_BYTES = 3 * 2**20
_CACHED_BYTES = 2**20
_LIBRARY_TILE_BYTES = 20 * 2**20


def _one_pair(x: Any, y: Any) -> Any:
    return norms.cosine(x, y)


def _all_pairs(x: Any, y: Any, out: Any) -> None:
    """`norms.cosine` of each pair, but with each row's sum of squares made only once."""
    squares, all_moderate = np.empty(len(y)), True
    for j in range(len(y)):
        squares[j] = norms.dot(y[j], y[j])
        all_moderate &= norms.is_moderate(squares[j])
    for i in range(len(x)):
        own = norms.dot(x[i], x[i])
        if all_moderate & norms.is_moderate(own):
            for j in range(len(y)):
                out[i, j] = norms.clipped(norms.dot(x[i], y[j]) / math.sqrt(own * squares[j]))
        else:
            for j in range(len(y)):
                out[i, j] = norms.cosine(x[i], y[j])


def _tile_rows(d: int) -> int:
    return max(_TILE_BYTES // (4 * d + 1024), 1)


def _shared_rows(call: Call, d: int) -> int:
    """Every group of lanes reads all of these, so they should stay in a core's own cache."""
    cached = _CACHED_BYTES // (ITEMSIZE[value_type(call.dtype)] * max(d, 1))
    return min(max(cached, _MAX_ROWS_AT_ONCE), _tile_rows(d))


def _suits_columns(n: int, m: int) -> bool:
    """With rows of y in the lanes, scores lie as `out` has them, but go to n rows at once."""
    return n < min(m, _MAX_ROWS_AT_ONCE)


def _suits_blocks(n: int, m: int, d: int) -> bool:
    """Too many rows of x to write at once, and either short, or too few to share out in lanes."""
    is_few = n < min(m, 2 * _MAX_ROWS_AT_ONCE)
    return min(n, m) >= _MAX_ROWS_AT_ONCE and (d <= _MAX_SHORT_WIDTH or is_few)


def _by_lanes(call: Call, x: Any, y: Any, out: Any) -> None:
    run, rows = call.host.run, _tile_rows(x.shape[1])
    if _suits_blocks(len(x), *y.shape):
        for left, top in itertools.product(range(0, len(y), rows), range(0, len(x), rows)):
            down, across = slice(top, top + rows), slice(left, left + rows)
            run(ALL_PAIRS, [x[down], y[across]], out[down, across], {}, call.dtype)
        return
    if _suits_columns(len(x), len(y)):
        x, y, out = y, x, out.T
    rows = math.ceil(len(y) / math.ceil(len(y) / _shared_rows(call, x.shape[1])))
    for left in range(0, len(y), rows):
        units = run(UNIT_ROWS, [y[left : left + rows]], None, {}, call.dtype)
        run(ROW_SCORES, [x, units], out[:, left : left + rows], {}, call.dtype)


def _by_library(call: Call, x: Any, y: Any, out: Any) -> None:
    host, dtype = call.host, call.dtype
    rows = max(_LIBRARY_TILE_BYTES // (4 * x.shape[1] + 8192), 1)
    for left in range(0, len(y), rows):
        columns = host.run(UNIT_ROWS, [y[left : left + rows]], None, {}, dtype)
        for top in range(0, len(x), rows):
            units = host.run(UNIT_ROWS, [x[top : top + rows]], None, {}, dtype)
            tile = out[top : top + rows, left : left + rows]
            direct = tile if tile.dtype == units.dtype else None
            host.run(CLIP, [host.matmul(units, columns.T, direct)], tile, {}, dtype)


@by_function
def _by_tiles(call: Call, out: Any) -> None:
    (x, y), batch = call.inputs, tuple(out.shape[:-2])
    by_library = call.host.on_gpu(x) or pays(False)
    one_matrix = _by_library if by_library else _by_lanes
    if not batch:
        one_matrix(call, x, y, out)
        return
    x, y = (call.host.xp.broadcast_to(a, (*batch, *a.shape[-2:])) for a in call.inputs)
    for item in np.ndindex(batch):
        one_matrix(call, x[item], y[item], out[item])


def _is_small(n: int, m: int, d: int) -> bool:
    return n * m * d < _MIN_PRODUCTS


def _choose(call: Call, abstract: AbstractCall) -> Route | None:
    n, m, d = abstract.sizes["n"], abstract.sizes["m"], abstract.sizes["d"]
    on_gpu = call.host.on_gpu(call.inputs[0])
    if not pays(min(n, m) >= _MIN_ROWS and not _is_small(n, m, d)):
        return None if _is_small(n, m, d) and not on_gpu else _BY_PAIRS
    route, sides = (BY_COLUMNS, [0]) if _suits_columns(n, m) else (BY_ROWS, [1])
    if _suits_blocks(n, m, d):
        route, sides = BY_BLOCKS, [0, 1]
    is_one_tile = all(math.prod(call.inputs[k].shape[:-1]) <= _tile_rows(d) for k in sides)
    is_one_tile &= route is not BY_ROWS or m <= _shared_rows(call, d)
    return route if is_one_tile and not (on_gpu or pays(False)) else _by_tiles


def _units(call: Call) -> list[Any]:
    return [call.host.invoke(UNIT_ROWS, [rows], {}, call.dtype) for rows in call.inputs]


def _backward(call: Call, _: Any, gradients: Sequence[Any], wanted: Sequence[bool]) -> Any:
    units, back = _units(call), UNIT_ROWS.pullback([0], [0])
    sides = zip(
        call.inputs, (gradients[0], transposed(gradients[0])), units[::-1], wanted, strict=True
    )
    wide = call._replace(dtype=call.host.dtype_of(units[0]))
    return [
        call.host.invoke(back, [rows, summed_product(wide, g, other, rows)], {}, call.dtype)
        if needed
        else None
        for rows, g, other, needed in sides
    ]


def _forward(call: Call, _: Any, tangents: Sequence[Any]) -> Any:
    host, terms, onward = call.host, [], UNIT_ROWS.pushforward([0], [0])
    units = _units(call)
    for side, tangent in enumerate(tangents):
        if tangent is not None:
            moved = host.invoke(onward, [call.inputs[side], tangent], {}, call.dtype)
            left, right = (units[0], moved) if side else (moved, units[1])
            terms.append(host.invoke(MATMUL, [left, transposed(right)], {}, host.dtype_of(moved)))
    return [sum(terms[1:], terms[0])]


PAIRED = builtin("paired_cosine", "(d),(d)->()", norms.cosine, FRACTIONAL)
EACH_PAIR = builtin("cosine_similarity", "(d),(d)->()", _one_pair, FRACTIONAL)
_BY_PAIRS = by_operator(EACH_PAIR, lambda x, y, out: (x[..., None, :], y[..., None, :, :], out))
ALL_PAIRS = builtin(
    "cosine_similarity",
    "(n,d),(m,d)->(n,m)",
    _all_pairs,
    FRACTIONAL,
    Rules(_backward, _forward),
    Routes(_choose, divisible=("n", "m")),
)


@takes_dims("(d),(d)->()")
def paired_cosine(a: Array, b: Array, *, axis: int = -1, out: Array = None) -> Array:
    """The cosine of each vector of `a` with its partner in `b`, along `axis`.

    It lies in [-1, 1] at any scale. A zero vector scores 0; one with a NaN or infinity, NaN.

    >>> import lanewise as lw
    >>> lw.paired_cosine([[3, 4], [1, 0], [0, 0]], [[4, 3], [-2, 0], [1, 1]])
    array([ 0.96, -1.  ,  0.  ])
    """
    return along_axis(PAIRED, ("a", "b"), (a, b), axis, out)


@takes_dims("(n,d),(m,d)->(n,m)")
def cosine_similarity(x: Array, y: Array = None, *, out: Array = None) -> Array:
    """The cosine of every row of `x` with every row of `y`.

    (..., n, d), (..., m, d) -> (..., n, m). `y=None` is `x`. A 1-D operand is one vector, and
    leaves no axis in the result.

    >>> import lanewise as lw
    >>> lw.cosine_similarity([[3, 4], [4, 3]])
    array([[1.  , 0.96],
           [0.96, 1.  ]])
    """
    name = "cosine_similarity"
    host, (x, y) = as_arrays(name, ("x", "y"), (x, x if y is None else y))
    if differ(x.shape[-1], y.shape[-1]):
        raise ValueError(
            f"{name}: expected y to have rows of {x.shape[-1]}, like x of shape {tuple(x.shape)}, "
            f"got shape {tuple(y.shape)}"
        )
    absent = x.ndim == 1, y.ndim == 1
    x, y = x[None] if absent[0] else x, y[None] if absent[1] else y
    n, m, d = x.shape[-2], y.shape[-2], x.shape[-1]
    # A few rows against many are pairs in a batch, whose gradient needs no unit rows of the many.
    if host.is_lazy or pays((n >= _MIN_ROWS and m >= _MIN_ROWS) or _is_small(n, m, d)):
        return with_rows(ALL_PAIRS, (x, y), out, absent)
    if x.ndim > 2 and y.ndim > 2:
        # This raises any shape error with the shapes as they were given.
        ALL_PAIRS.signature.resolve(name, ("x", "y"), (x.shape, y.shape), {})
    return with_rows(EACH_PAIR, (x[..., None, :], y[..., None, :, :]), out, absent)
