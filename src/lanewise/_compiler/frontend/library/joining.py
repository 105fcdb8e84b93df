"""Arrays put end to end and side by side."""

from typing import Any

import numpy as np

from lanewise._compiler.frontend.library.primitives import axis_of, unset
from lanewise._compiler.frontend.registry import implements


@implements("numpy.concatenate")
def concatenate(arrays: Any, axis: Any = 0) -> Any:
    if axis is None:
        return _end_to_end([np.ravel(part) for part in arrays], 0)
    return _end_to_end([np.asarray(part) for part in arrays], axis)


def _end_to_end(parts: Any, axis: int) -> Any:
    shape = parts[0].shape
    axis, length, start = axis_of(axis, len(shape)), 0, 0
    for part in parts:
        if part.shape[:axis] + part.shape[axis + 1 :] != shape[:axis] + shape[axis + 1 :]:
            raise ValueError(f"cannot join arrays of shapes {shape} and {part.shape}")
        length += part.shape[axis]
    joined = unset((*shape[:axis], length, *shape[axis + 1 :]), np.result_type(*parts))
    for part in parts:
        for cell in np.ndindex(part.shape):
            joined[(*cell[:axis], start + cell[axis], *cell[axis + 1 :])] = part[cell]
        start += part.shape[axis]
    return joined


def row_of(parts: Any) -> Any:
    """`np.r_`"""
    return np.concatenate([np.array(part, ndmin=1) for part in parts])


def columns_of(parts: Any) -> Any:
    """`np.c_`"""
    arrays = [np.array(part, ndmin=1) for part in parts]
    return np.concatenate([a[:, None] if a.ndim == 1 else a for a in arrays], -1)
