"""Arrays put end to end and side by side, and taken apart again."""

from typing import Any

import numpy as np

from lanewise._compiler.frontend.library.primitives import (
    axis_of,
    is_fixed,
    is_known,
    load,
    store,
    unset,
    unsupported,
    window,
)
from lanewise._compiler.frontend.registry import implements


@implements("numpy.concatenate")
def concatenate(arrays: Any, axis: Any = 0, *, dtype: Any = None) -> Any:
    if len(arrays) == 0:
        raise ValueError("need at least one array to concatenate")
    parts = [np.ravel(part) if axis is None else np.asarray(part) for part in arrays]
    if parts[0].ndim == 0:
        raise ValueError("zero-dimensional arrays cannot be concatenated")
    axis = 0 if axis is None else axis_of(axis, parts[0].ndim)
    found = _end_to_end(parts, axis) if is_fixed(parts) else _merged(np.asarray(parts), axis)
    return found if dtype is None else found.astype(dtype)


def _end_to_end(parts: Any, axis: int) -> Any:
    shape, length, start = parts[0].shape, 0, 0
    for part in parts:
        is_alike = part.shape[:axis] + part.shape[axis + 1 :] == shape[:axis] + shape[axis + 1 :]
        if part.ndim != len(shape) or not is_alike:
            raise ValueError(f"cannot join arrays of shapes {shape} and {part.shape}")
        length += part.shape[axis]
    joined = unset((*shape[:axis], length, *shape[axis + 1 :]), np.result_type(*parts))
    for part in parts:
        copy_cells(part, window(joined, axis, start, part.shape[axis]))
        start += part.shape[axis]
    return joined


def _merged(rows: Any, axis: int) -> Any:
    """For parts whose number is only known as the kernel runs."""
    count, shape = len(rows), rows.shape[1:]
    joined = unset((*shape[:axis], count * shape[axis], *shape[axis + 1 :]), rows.dtype)
    for k in range(count):
        copy_cells(rows[k], window(joined, axis, k * shape[axis], shape[axis]))
    return joined


def copy_cells(source: Any, target: Any) -> None:
    """They have one shape, and share no cells."""
    for cell in np.ndindex(source.shape):
        store(target, cell, load(source, *cell))


@implements("numpy.stack")
def stack(arrays: Any, axis: Any = 0, *, dtype: Any = None) -> Any:
    if len(arrays) == 0:
        raise ValueError("need at least one array to stack")
    rows = np.array(arrays, dtype)
    return rows if axis_of(axis, rows.ndim) == 0 else np.moveaxis(rows, 0, axis).copy()


@implements("numpy.hstack")
def hstack(tup: Any, *, dtype: Any = None) -> Any:
    parts = [_with_one_axis(part) for part in tup]
    return concatenate(parts, 0 if parts[0].ndim == 1 else 1, dtype=dtype)


@implements("numpy.vstack")
def vstack(tup: Any, *, dtype: Any = None) -> Any:
    return concatenate([_with_two_axes(part) for part in tup], dtype=dtype)


@implements("numpy.dstack")
def dstack(tup: Any) -> Any:
    return concatenate([_with_three_axes(part) for part in tup], 2)


@implements("numpy.column_stack")
def column_stack(tup: Any) -> Any:
    return concatenate([_as_columns(part) for part in tup], 1)


def row_of(parts: Any) -> Any:
    """`np.r_`"""
    return concatenate([_range_or_array(part) for part in parts])


def columns_of(parts: Any) -> Any:
    """`np.c_`"""
    return concatenate([_as_columns(_range_or_array(part)) for part in parts], -1)


def _range_or_array(part: Any) -> Any:
    if not isinstance(part, slice):
        return _with_one_axis(part)
    start, step = 0 if part.start is None else part.start, 1 if part.step is None else part.step
    return np.arange(start, part.stop, step)


@implements("numpy.append")
def append(arr: Any, values: Any, axis: Any = None) -> Any:
    return concatenate((arr, values), axis)


@implements("numpy.block")
def block(arrays: Any) -> Any:
    if not isinstance(arrays, list):
        return np.array(arrays)
    depth = _depth(arrays)
    if any(_depth(part) != depth - 1 for part in arrays):
        raise ValueError("block: the lists are not all nested equally deep")
    parts = [np.block(part) if depth > 1 else np.asarray(part) for part in arrays]
    rank = max([depth] + [part.ndim for part in parts])
    return concatenate([part[(None,) * (rank - part.ndim) + (...,)] for part in parts], -depth)


def _depth(arrays: Any) -> int:
    """How deeply lists are nested, which can be as deep as an array has axes."""
    depth = 0
    for _ in (1, 2, 3, 4, 5, 6, 7, 8):
        if isinstance(arrays, list):
            arrays, depth = arrays[0], depth + 1
    return depth


def _with_one_axis(a: Any) -> Any:
    a = np.asarray(a)
    return a if a.ndim else a[None]


def _with_two_axes(a: Any) -> Any:
    a = _with_one_axis(a)
    return a if a.ndim > 1 else a[None]


def _with_three_axes(a: Any) -> Any:
    a = _with_two_axes(a)
    return a if a.ndim > 2 else a[:, :, None]


def _as_columns(a: Any) -> Any:
    a = _with_one_axis(a)
    return a if a.ndim > 1 else a[:, None]


def _one_or_all(function: Any, arrays: Any) -> Any:
    return function(arrays[0]) if len(arrays) == 1 else tuple([function(a) for a in arrays])


@implements("numpy.atleast_1d")
def atleast_1d(*arys: Any) -> Any:
    return _one_or_all(_with_one_axis, arys)


@implements("numpy.atleast_2d")
def atleast_2d(*arys: Any) -> Any:
    return _one_or_all(_with_two_axes, arys)


@implements("numpy.atleast_3d")
def atleast_3d(*arys: Any) -> Any:
    return _one_or_all(_with_three_axes, arys)


@implements("numpy.broadcast_arrays")
def broadcast_arrays(*args: Any) -> Any:
    shape = np.broadcast_shapes(*[np.shape(a) for a in args])
    return tuple([np.broadcast_to(a, shape) for a in args])


def cut(a: Any, axis: int, start: Any, stop: Any, step: Any = None) -> Any:
    """A slice along one axis."""
    return a[(slice(None),) * axis_of(axis, a.ndim) + (slice(start, stop, step),)]


@implements("numpy.array_split")
def array_split(ary: Any, indices_or_sections: Any, axis: Any = 0) -> Any:
    ary = np.asarray(ary)
    if np.ndim(indices_or_sections):
        ends = (None, *indices_or_sections, None)
        return [cut(ary, axis, ends[k], ends[k + 1]) for k in _counted(len(ends) - 1)]
    if indices_or_sections <= 0:
        raise ValueError("number sections must be larger than 0.")
    size, spare = divmod(ary.shape[axis], indices_or_sections)
    return [
        window(ary, axis, k * size + min(k, spare), size + int(k < spare))
        for k in _counted(indices_or_sections)
    ]


def _counted(count: Any) -> Any:
    """Parts are views, so a list of them must have a known length."""
    if not is_known(count) or count > 16:
        unsupported("an array can be split into at most 16 parts, known while compiling; slice it")
    return range(count)


@implements("numpy.split")
def split(ary: Any, indices_or_sections: Any, axis: Any = 0) -> Any:
    ary = np.asarray(ary)
    if np.ndim(indices_or_sections):
        return array_split(ary, indices_or_sections, axis)
    size, spare = divmod(ary.shape[axis], indices_or_sections)
    if spare != 0:
        raise ValueError("array split does not result in an equal division")
    if indices_or_sections <= 0:
        raise ValueError("number sections must be larger than 0.")
    return [window(ary, axis, k * size, size) for k in _counted(indices_or_sections)]


@implements("numpy.hsplit")
def hsplit(ary: Any, indices_or_sections: Any) -> Any:
    return split(ary, indices_or_sections, 1 if np.ndim(ary) > 1 else 0)


@implements("numpy.vsplit")
def vsplit(ary: Any, indices_or_sections: Any) -> Any:
    if np.ndim(ary) < 2:
        raise ValueError("vsplit only works on arrays of 2 or more dimensions")
    return split(ary, indices_or_sections, 0)


@implements("numpy.dsplit")
def dsplit(ary: Any, indices_or_sections: Any) -> Any:
    if np.ndim(ary) < 3:
        raise ValueError("dsplit only works on arrays of 3 or more dimensions")
    return split(ary, indices_or_sections, 2)
