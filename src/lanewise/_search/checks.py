"""The searches' arguments, checked."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from lanewise._dtypes import ITEMSIZE
from lanewise._ops.builtin import differ
from lanewise._search.rescoring import METRICS


def count(function: str, name: str, value: Any) -> Any:
    if isinstance(value, bool) or not (isinstance(value, int) or hasattr(value, "__index__")):
        raise TypeError(f"{function}: expected {name} to be an integer, got {type(value).__name__}")
    if value < 0:
        raise ValueError(f"{function}: expected {name} to be 0 or more, got {value}")
    return value if isinstance(value, int) else int(value)


def metric(function: str, value: Any) -> str:
    if not isinstance(value, str) or value not in METRICS:
        raise ValueError(
            f'{function}: expected metric to be "cosine", "dot" or "euclidean", got {value!r}'
        )
    return str(value)


def threshold(function: str, value: Any) -> float:
    if not isinstance(value, (int, float, np.integer, np.floating)):
        raise TypeError(
            f"{function}: expected threshold to be a number, got {type(value).__name__}"
        )
    if value != value:
        raise ValueError(f"{function}: expected threshold to be a number, got NaN")
    if isinstance(value, int) and abs(value) >= 2**1023:
        return math.inf if value > 0 else -math.inf
    return float(value)


def rows(function: str, name: str, array: Any, other_name: str, other: Any, stacks: bool) -> None:
    if array.ndim < 2 or (array.ndim > 2 and not stacks):
        raise ValueError(
            f"{function}: expected {name} of shape ({'..., ' if stacks else ''}rows, d), got shape "
            f"{tuple(array.shape)}; reshape it to two axes"
        )
    if differ(array.shape[-1], other.shape[-1]):
        raise ValueError(
            f"{function}: expected {name} to have rows of {other.shape[-1]}, like {other_name} of "
            f"shape {tuple(other.shape)}, got shape {tuple(array.shape)}"
        )


def numbers(function: str, host: Any, **arrays: Any) -> None:
    for name, array in arrays.items():
        if host.dtype_of(array) not in ITEMSIZE:
            raise TypeError(
                f"{function}: expected {name} to hold bools, integers or floats of at most 64 "
                f"bits, got {host.dtype_of(array)}; convert it first"
            )


def scores_shape(function: str, queries: Any, corpus: Any) -> tuple[Any, ...]:
    """(..., n, m), the shape of the matrix of scores that is never made."""
    batch = list(queries.shape[:-2])
    batch[:0] = [1] * (corpus.ndim - 2 - len(batch))
    for axis in range(-1, 1 - corpus.ndim, -1):
        size = corpus.shape[axis - 2]
        if batch[axis] == 1:
            batch[axis] = size
        elif size != 1 and differ(size, batch[axis]):
            raise ValueError(
                f"{function}: expected the leading axes of queries and corpus to broadcast "
                f"together, got shapes {tuple(queries.shape)} and {tuple(corpus.shape)}"
            )
    return (*batch, *queries.shape[-2:-1], corpus.shape[-2])


def mask(function: str, host: Any, given: Any, corpus: Any, shape: tuple[Any, ...]) -> Any:
    """The mask, with axes that meet those of the scores' `shape`."""
    if host.dtype_of(given) != "bool":
        raise TypeError(f"{function}: expected mask to hold bools, got {host.dtype_of(given)}")
    is_for_corpus = 1 < given.ndim < corpus.ndim and len(shape) >= corpus.ndim
    own = given[..., None, :] if is_for_corpus else given
    fits = own.ndim <= len(shape) and not differ(own.shape[-1], shape[-1])
    for axis in range(-own.ndim, -1) if fits else ():
        fits = fits and (own.shape[axis] == 1 or not differ(own.shape[axis], shape[axis]))
    if not fits:
        raise ValueError(
            f"{function}: expected mask of shape {tuple(corpus.shape[:-1])}, for the rows of the "
            f"corpus, or of shape {shape}, for each query, got shape {tuple(given.shape)}"
        )
    return own
