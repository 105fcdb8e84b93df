"""Reading and setting the cells that indices, masks or conditions choose."""

from typing import Any

import numpy as np

from lanewise._compiler.frontend.library.primitives import (
    axis_of,
    each,
    is_float,
    load,
    pick,
    store,
    unset,
    unsupported,
)
from lanewise._compiler.frontend.library.rearranging import replaced, with_axis
from lanewise._compiler.frontend.registry import implements


def listed(a: Any) -> Any:
    """The indices of the cells that are not zero, with a row for each axis."""
    found, count = unset((a.ndim, a.size), np.int64), 0
    for cell in np.ndindex(a.shape):
        if load(a, *cell):
            for axis, index in enumerate(cell):
                store(found, (axis, count), index)
            count += 1
    return found[:, :count]


@implements("numpy.flatnonzero")
def flatnonzero(a: Any) -> Any:
    return np.nonzero(np.asarray(a).flatten())[0]


@implements("numpy.argwhere")
def argwhere(a: Any) -> Any:
    return np.stack(np.nonzero(a), 1)


def _moved_into_range(indices: Any, size: Any, mode: str) -> Any:
    if mode not in ("raise", "wrap", "clip"):
        raise ValueError(f"clipmode must be one of 'clip', 'raise', or 'wrap' (got {mode!r})")
    whole = np.asarray(indices)
    whole = whole if is_float(whole) else whole.astype(np.int64, copy=False)
    if mode == "raise":
        return whole
    return whole % size if mode == "wrap" else np.clip(whole, 0, size - 1)


@implements("numpy.take ndarray.take")
def take(a: Any, indices: Any, axis: Any = None, *, mode: str = "raise") -> Any:
    a, axis = with_axis(a, axis)
    return a[(slice(None),) * axis + (_moved_into_range(indices, a.shape[axis], mode),)].copy()[()]


def _along(arr: Any, indices: Any, axis: int) -> Any:
    """The index arrays that take `indices` along one axis, and every cell along the others."""
    if indices.ndim != arr.ndim:
        raise ValueError("`indices` and `arr` must have the same number of dimensions")
    return replaced(np.indices(arr.shape, sparse=True), axis, indices)


@implements("numpy.take_along_axis")
def take_along_axis(arr: Any, indices: Any, axis: Any = -1) -> Any:
    arr, axis = with_axis(arr, axis)
    return arr[_along(arr, indices, axis)]


@implements("numpy.put_along_axis")
def put_along_axis(arr: Any, indices: Any, values: Any, axis: Any) -> None:
    arr[_along(arr, indices, axis_of(axis, arr.ndim))] = values


def _cycle(values: Any) -> Any:
    """A copy along one axis, to be read again from its start when it runs out."""
    return np.asarray(values).flatten()


@implements("numpy.put ndarray.put")
def put(a: Any, ind: Any, v: Any, mode: str = "raise") -> None:
    places, values = _cycle(_moved_into_range(ind, a.size, mode)), _cycle(v)
    if a.size == 0 and len(places) > 0:
        raise IndexError("cannot replace elements of an empty array")
    if len(values) > 0:
        for k, place in enumerate(places):
            a.flat[place] = values[k % len(values)]


@implements("numpy.putmask")
def putmask(a: Any, mask: Any, values: Any) -> None:
    chosen, line = _cycle(mask), _cycle(values)
    if len(chosen) != a.size:
        raise ValueError("putmask: mask and data must be the same size")
    for k in range(a.size if len(line) > 0 else 0):
        if chosen[k]:
            a.flat[k] = line[k % len(line)]


@implements("numpy.place")
def place(arr: Any, mask: Any, vals: Any) -> None:
    if np.size(mask) != arr.size:
        raise ValueError("place: mask and data must be the same size")
    if np.size(vals) == 0 and np.any(mask):
        raise ValueError("Cannot insert from an empty array!")
    put(arr, flatnonzero(mask), vals)


@implements("numpy.copyto")
def copyto(dst: Any, src: Any, *, where: Any = None) -> None:
    if is_float(src) and not is_float(dst):
        raise TypeError("copyto cannot cast floats to integers; use astype")
    dst[...] = src if where is None else np.where(where, src, dst)


@implements("ndarray.fill")
def fill(a: Any, value: Any) -> None:
    a[...] = value


@implements("numpy.fill_diagonal")
def fill_diagonal(a: Any, val: Any, wrap: Any = False) -> None:
    if a.ndim < 2:
        raise ValueError("array must be at least 2-d")
    if a.ndim > 2 and min(a.shape) != max(a.shape):
        raise ValueError("All dimensions of input must be of equal length")
    if wrap:
        unsupported("fill_diagonal does not wrap in a kernel; assign to a.flat[:: a.shape[1] + 1]")
    values = _cycle(val)
    for k in range(min(a.shape) if len(values) > 0 else 0):
        a[(k,) * a.ndim] = values[k % len(values)]


@implements("numpy.compress")
def compress(condition: Any, a: Any, axis: Any = None) -> Any:
    if np.ndim(condition) != 1:
        raise ValueError("condition must be a 1-d array")
    return take(a, np.nonzero(condition)[0], axis)


@implements("ndarray.compress")
def compress_method(a: Any, condition: Any, axis: Any = None) -> Any:
    return compress(condition, a, axis)


@implements("numpy.extract")
def extract(condition: Any, arr: Any) -> Any:
    return take(arr, flatnonzero(condition))


@implements("numpy.choose ndarray.choose")
def choose(a: Any, choices: Any, *, mode: str = "raise") -> Any:
    def one(index: Any, *options: Any) -> Any:
        if index < 0 or index >= len(options):
            raise ValueError("invalid entry in choice array")
        found = options[0]
        for k, option in enumerate(options):
            found = pick(index == k, option, found)
        return found

    return each(one, _moved_into_range(a, len(choices), mode), *choices)


@implements("numpy.select")
def select(condlist: Any, choicelist: Any, default: Any = 0) -> Any:
    if len(condlist) != len(choicelist):
        raise ValueError("list of cases must be same length as list of conditions")
    if len(condlist) == 0:
        raise ValueError("select with an empty condition list is not possible")
    found = default
    for condition, choice in zip(tuple(condlist)[::-1], tuple(choicelist)[::-1]):  # noqa: B905
        if np.asarray(condition).dtype != np.bool_:
            raise TypeError("invalid entry in condlist: should be boolean ndarray")
        found = np.where(condition, choice, found)
    return found


@implements("numpy.piecewise")
def piecewise(x: Any, condlist: Any, funclist: Any, *args: Any, **kw: Any) -> Any:
    x = np.asarray(x)
    is_one = np.isscalar(condlist) or (np.ndim(condlist[0]) == 0 and x.ndim > 0)
    masks = [np.asarray(own, bool) for own in ((condlist,) if is_one else condlist)]
    if len(funclist) == len(masks) + 1:
        masks.append(~np.any(masks, 0))
    if len(funclist) != len(masks):
        raise ValueError("piecewise takes a function for each condition, and perhaps one more")
    found = np.zeros_like(x)
    for mask, function in zip(masks, funclist):  # noqa: B905
        if not callable(function):
            found[mask] = function
        elif np.any(mask):
            found[mask] = function(x[mask], *args, **kw)
    return found


@implements("numpy.apply_along_axis")
def apply_along_axis(func1d: Any, axis: Any, arr: Any, *args: Any, **kwargs: Any) -> Any:
    rows, axis = np.moveaxis(arr, axis, -1), axis_of(axis, np.ndim(arr))
    outer = rows.shape[:-1]
    if 0 in outer:
        raise ValueError("Cannot apply_along_axis when any iteration dimensions are 0")
    found = np.array([func1d(rows[i], *args, **kwargs) for i in np.ndindex(outer)])
    own = tuple(range(found.ndim - 1))
    found = found.reshape(outer + found.shape[1:])
    return np.moveaxis(found, [len(outer) + k for k in own], [axis + k for k in own]).copy()
