"""Arrays of indices."""

from typing import Any

import numpy as np

from lanewise._compiler.frontend.library.primitives import each, store, unset
from lanewise._compiler.frontend.registry import implements


def _band(rows: Any, start: Any, stop: Any) -> Any:
    """The cells from column `start(i)` up to `stop(i)` of each row."""
    count = 0
    for i in range(rows):
        count += stop(i) - start(i)
    first, second, done = unset(count, np.int64), unset(count, np.int64), 0
    for i in range(rows):
        for j in range(start(i), stop(i)):
            store(first, done, i)
            store(second, done, j)
            done += 1
    return first, second


@implements("numpy.triu_indices")
def triu_indices(n: Any, k: Any = 0, m: Any = None) -> Any:
    width = max(n if m is None else m, 0)
    return _band(n, lambda i: min(max(i + k, 0), width), lambda i: width)


@implements("numpy.tril_indices")
def tril_indices(n: Any, k: Any = 0, m: Any = None) -> Any:
    width = max(n if m is None else m, 0)
    return _band(n, lambda i: 0, lambda i: min(max(i + k + 1, 0), width))


def _sides(arr: Any) -> Any:
    if arr.ndim != 2:
        raise ValueError("input array must be 2-d")
    return arr.shape


@implements("numpy.triu_indices_from")
def triu_indices_from(arr: Any, k: Any = 0) -> Any:
    return triu_indices(_sides(arr)[0], k, arr.shape[1])


@implements("numpy.tril_indices_from")
def tril_indices_from(arr: Any, k: Any = 0) -> Any:
    return tril_indices(_sides(arr)[0], k, arr.shape[1])


@implements("numpy.diag_indices")
def diag_indices(n: Any, ndim: Any = 2) -> Any:
    return (np.arange(n),) * ndim


@implements("numpy.diag_indices_from")
def diag_indices_from(arr: Any) -> Any:
    if arr.ndim < 2 or min(arr.shape) != max(arr.shape):
        raise ValueError("the array must have at least 2 axes, all of equal length")
    return diag_indices(len(arr), arr.ndim)


def _as_indices(given: Any) -> Any:
    line = np.asarray(given)
    if line.ndim != 1:
        raise ValueError("Cross index must be 1 dimensional")
    return np.nonzero(line)[0] if line.dtype == np.bool_ else line


@implements("numpy.ix_")
def ix_(*args: Any) -> Any:
    return tuple(
        [
            _as_indices(given)[(None,) * k + (slice(None),) + (None,) * (len(args) - k - 1)]
            for k, given in enumerate(args)
        ]
    )


def _sizes(shape: Any) -> Any:
    return tuple(shape) if np.ndim(shape) else (shape,)


@implements("numpy.unravel_index")
def unravel_index(indices: Any, shape: Any) -> Any:
    def one(index: Any) -> Any:
        found, rest = [], index
        for size in _sizes(shape)[::-1]:
            found.append(np.int64(rest % max(size, 1)))
            rest = rest // max(size, 1)
        if rest != 0 or 0 in _sizes(shape):
            raise ValueError(f"index {index} is out of bounds for the shape")
        return tuple(found[::-1])

    return each(one, indices)


@implements("numpy.ravel_multi_index")
def ravel_multi_index(multi_index: Any, dims: Any, mode: str = "raise") -> Any:
    def one(*cell: Any) -> Any:
        found = np.int64(0)
        for index, size in zip(cell, _sizes(dims), strict=True):
            if size <= 0 or (mode not in ("wrap", "clip") and not 0 <= index < size):
                raise ValueError("invalid entry in coordinates array")
            found = found * size + (
                index % size if mode == "wrap" else min(max(index, 0), size - 1)
            )
        return found

    return each(one, *multi_index)
