"""The same cells in another order, repeated, padded, or with some put in or left out."""

import math
from typing import Any

import numpy as np

from lanewise._compiler.frontend.library.joining import copy_cells, cut
from lanewise._compiler.frontend.library.primitives import (
    axes_of,
    axis_of,
    is_known,
    load,
    pick,
    store,
    tabulate,
    unset,
    unsupported,
    window,
)
from lanewise._compiler.frontend.registry import implements


def replaced(parts: Any, axis: int, part: Any) -> Any:
    """A shape or a cell's indices, with one of them changed."""
    return (*parts[:axis], part, *parts[axis + 1 :])


def with_axis(a: Any, axis: Any) -> Any:
    """The array and its axis, where None asks for the cells along one."""
    a = np.asarray(a)
    return (a.flatten(), 0) if axis is None else (a, axis_of(axis, a.ndim))


def _drawn(a: Any, axis: int, size: Any, source: Any) -> Any:
    """Cell `i` along the axis is cell `source(i)` of `a`, which must be in range."""
    return tabulate(
        replaced(a.shape, axis, size), lambda *i: load(a, *replaced(i, axis, source(i[axis])))
    )


@implements("numpy.flip")
def flip(m: Any, axis: Any = None) -> Any:
    m = np.asarray(m)
    for own in axes_of(axis, m.ndim):
        m = cut(m, own, None, None, -1)
    return m


@implements("numpy.flipud")
def flipud(m: Any) -> Any:
    return flip(m, 0)


@implements("numpy.fliplr")
def fliplr(m: Any) -> Any:
    return flip(m, 1)


@implements("numpy.rot90")
def rot90(m: Any, k: Any = 1, axes: Any = (0, 1)) -> Any:
    if not is_known(k):
        unsupported("rot90 needs k to be known while compiling; write a literal or an option")
    first, second = axes_of(axes, np.ndim(m))
    if k % 2 == 0:
        return flip(m, axes if k % 4 else ())
    return np.swapaxes(flip(m, second if k % 4 == 1 else first), first, second)


@implements("numpy.matrix_transpose numpy.linalg.matrix_transpose")
def matrix_transpose(x: Any) -> Any:
    return np.swapaxes(x, -1, -2)


@implements("numpy.rollaxis")
def rollaxis(a: Any, axis: Any, start: Any = 0) -> Any:
    axis, start = axis_of(axis, np.ndim(a)), start + np.ndim(a) if start < 0 else start
    return np.moveaxis(a, axis, start - 1 if axis < start else start)


@implements("numpy.roll")
def roll(a: Any, shift: Any, axis: Any = None) -> Any:
    a = np.asarray(a)
    if axis is None:
        return _rolled(a.flatten(), np.sum(shift), 0).reshape(a.shape)
    shifts = tuple(shift) if np.ndim(shift) else (shift,)
    axes = tuple(axis) if np.ndim(axis) else (axis,)
    if len(shifts) != len(axes) and min(len(shifts), len(axes)) != 1:
        raise ValueError("roll: shift and axis have different lengths")
    for k in tuple(range(max(len(shifts), len(axes)))):
        a = _rolled(a, shifts[k % len(shifts)], axis_of(axes[k % len(axes)], a.ndim))
    return a


def _rolled(a: Any, shift: Any, axis: int) -> Any:
    """Two plain copies, which take vectors, where an index that wraps around would not."""
    found, size = unset(a.shape, a.dtype), a.shape[axis]
    moved = shift % max(size, 1)
    copy_cells(window(a, axis, size - moved, moved), window(found, axis, 0, moved))
    copy_cells(window(a, axis, 0, size - moved), window(found, axis, moved, size - moved))
    return found


@implements("numpy.fft.fftshift")
def fftshift(x: Any, axes: Any = None) -> Any:
    own = axes_of(axes, np.ndim(x))
    return roll(x, [np.shape(x)[axis] // 2 for axis in own], own)


@implements("numpy.fft.ifftshift")
def ifftshift(x: Any, axes: Any = None) -> Any:
    own = axes_of(axes, np.ndim(x))
    return roll(x, [-(np.shape(x)[axis] // 2) for axis in own], own)


@implements("numpy.tile")
def tile(A: Any, reps: Any) -> Any:
    counts = tuple(reps) if np.ndim(reps) else (reps,)
    a = np.array(A, ndmin=len(counts))
    counts = (1,) * (a.ndim - len(counts)) + counts
    if min((0, *counts)) < 0:
        raise ValueError("negative dimensions are not allowed")
    return tabulate(
        [size * counts[k] for k, size in enumerate(a.shape)],
        lambda *i: load(a, *[_within(i[k], size, counts[k]) for k, size in enumerate(a.shape)]),
    )


def _within(index: Any, size: Any, count: Any) -> Any:
    return index if is_known(count) and count == 1 else index % max(size, 1)


@implements("numpy.resize")
def resize(a: Any, new_shape: Any) -> Any:
    line = np.asarray(a).flatten()
    count = math.prod(new_shape) if np.ndim(new_shape) else new_shape
    zero = line.dtype.type(0)
    found = tabulate(count, lambda i: load(line, i % len(line)) if len(line) else zero)
    return found.reshape(new_shape)


@implements("numpy.repeat ndarray.repeat")
def repeat(a: Any, repeats: Any, axis: Any = None) -> Any:
    a, axis = with_axis(a, axis)
    if np.any(np.less(repeats, 0)):
        raise ValueError("repeats may not contain negative values")
    if np.ndim(repeats) == 0:
        return _drawn(a, axis, a.shape[axis] * repeats, lambda i: i // max(repeats, 1))
    counts = np.broadcast_to(repeats, a.shape[axis])
    sources, done = unset(np.sum(counts), np.int64), 0
    for k, count in enumerate(counts):
        for i in range(count):
            sources[done + i] = k
        done += count
    return _drawn(a, axis, len(sources), lambda i: load(sources, i))


def _checked(index: Any, size: Any, end: Any) -> Any:
    """Counted from the front. It must come before `end`."""
    if index < -size or index >= end:
        raise IndexError(f"index {index} is out of bounds for an axis with size {size}")
    return pick(index < 0, index + size, index)


@implements("numpy.delete")
def delete(arr: Any, obj: Any, axis: Any = None) -> Any:
    a, axis = with_axis(arr, axis)
    size = a.shape[axis]
    if not isinstance(obj, slice) and np.ndim(obj) == 0:
        gone = _checked(obj, size, size)
        return _drawn(a, axis, size - 1, lambda i: i + int(i >= gone))
    kept = np.ones(size, bool)
    if not isinstance(obj, slice):
        obj = np.asarray(obj)
        if obj.dtype == np.bool_ and obj.shape != kept.shape:
            raise ValueError(f"delete: a mask of shape {obj.shape} does not fit an axis of {size}")
    kept[obj] = False
    return a[(slice(None),) * axis + (kept,)]


@implements("numpy.insert")
def insert(arr: Any, obj: Any, values: Any, axis: Any = None) -> Any:
    a, axis = with_axis(arr, axis)
    size = a.shape[axis]
    if not isinstance(obj, slice) and np.ndim(obj) == 0:
        new = np.moveaxis(np.array(values, a.dtype, ndmin=a.ndim), 0, axis)
        return _inserted_at(a, axis, _checked(obj, size, size + 1), new)
    given = np.arange(size)[obj] if isinstance(obj, slice) else np.asarray(obj)
    if given.ndim != 1 or given.dtype == np.bool_:
        unsupported("insert takes a number, a slice or a row of integers as the place")
    if is_known(len(given)) and len(given) == 1:
        new = np.array(values, a.dtype, ndmin=a.ndim)
        return _inserted_at(a, axis, _checked(given[0], size, size + 1), new)
    places = np.array([_checked(index, size, size + 1) for index in given])
    places[np.argsort(places)] += np.arange(len(places))
    found = unset(replaced(a.shape, axis, size + len(places)), np.result_type(a))
    is_old = np.ones(size + len(places), bool)
    is_old[places] = False
    found[(slice(None),) * axis + (places,)] = values
    found[(slice(None),) * axis + (is_old,)] = a
    return found


def _inserted_at(a: Any, axis: int, place: Any, new: Any) -> Any:
    count, rest = new.shape[axis], a.shape[axis] - place
    found = unset(replaced(a.shape, axis, a.shape[axis] + count), np.result_type(a))
    copy_cells(window(a, axis, 0, place), window(found, axis, 0, place))
    window(found, axis, place, count)[...] = new
    copy_cells(window(a, axis, place, rest), window(found, axis, place + count, rest))
    return found


@implements("numpy.trim_zeros")
def trim_zeros(filt: Any, trim: Any = "fb") -> Any:
    filt = np.asarray(filt)
    if filt.ndim != 1:
        unsupported("trim_zeros takes an array with one axis")
    start, stop = 0, len(filt)
    while "f" in trim.lower() and start < stop and filt[start] == 0:
        start += 1
    while "b" in trim.lower() and start < stop and filt[stop - 1] == 0:
        stop -= 1
    return filt[start:stop]


def _pairs(given: Any, ndim: int) -> Any:
    """What `np.pad` takes for both ends of each axis. Numbers that are known stay known."""
    if np.ndim(given) == 0:
        return ((given, given),) * ndim
    if np.ndim(given) == 1:
        return (_pair(given),) * ndim
    if len(given) != 1 and len(given) != ndim:
        raise ValueError(f"pad: expected a pair for each of {ndim} axes, got {len(given)}")
    return tuple([_pair(given[axis % len(given)]) for axis in range(ndim)])


def _pair(given: Any) -> Any:
    if len(given) != 1 and len(given) != 2:
        raise ValueError(f"pad: expected one number or two for an axis, got {len(given)}")
    return given[0], given[-1]


def _source(index: Any, size: Any, mode: str) -> Any:
    """The cell that a place outside the array takes its value from."""
    if mode == "edge":
        return min(max(index, 0), size - 1)
    if mode == "wrap":
        return index % max(size, 1)
    turn = 2 * size - (2 if mode == "reflect" else 1)
    place = index % max(turn + int(mode == "symmetric"), 1)
    return min(place, turn - place)


@implements("numpy.pad")
def pad(array: Any, pad_width: Any, mode: Any = "constant", *, constant_values: Any = 0) -> Any:
    if mode not in ("constant", "edge", "wrap", "reflect", "symmetric"):
        unsupported("pad has the modes constant, edge, wrap, reflect and symmetric in a kernel")
    a = np.asarray(array)
    widths, values = _pairs(pad_width, a.ndim), _pairs(constant_values, a.ndim)
    if min([0] + [min(pair) for pair in widths]) < 0:
        raise ValueError("index can't contain negative values")
    shape = [size + sum(widths[axis]) for axis, size in enumerate(a.shape)]
    found = inner = unset(shape, np.result_type(a))
    for axis, size in enumerate(a.shape):
        inner = window(inner, axis, widths[axis][0], size)
    copy_cells(a, inner)
    for axis, size in enumerate(a.shape):
        # As in NumPy, a corner takes its value from the last axis.
        part = found
        for later in tuple(range(axis + 1, a.ndim)):
            part = window(part, later, widths[later][0], a.shape[later])
        before, after = widths[axis]
        if mode != "constant" and size == 0 and before + after > 0:
            raise ValueError(f"can't extend empty axis {axis} using modes other than 'constant'")
        for end, (start, count) in enumerate(((0, before), (before + size, after))):
            for cell in np.ndindex(replaced(part.shape, axis, count)):
                place = start + cell[axis]
                if mode == "constant":
                    value = found.dtype.type(values[axis][end])
                else:
                    source = before + _source(place - before, size, mode)
                    value = load(part, *replaced(cell, axis, source))
                store(part, replaced(cell, axis, place), value)
    return found
