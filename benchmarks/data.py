"""Inputs for the benchmarks, and errors against float64."""

from collections.abc import Callable
from typing import Any

import numpy as np

SAMPLE = 257

_random = np.random.default_rng(0)


def normal(*shape: int, dtype: Any = np.float32) -> np.ndarray:
    return _random.standard_normal(shape, dtype)


def uniform(low: float, high: float, *shape: int, dtype: Any = np.float32) -> np.ndarray:
    return _random.uniform(low, high, shape).astype(dtype)


def solvable(*shape: int, dtype: Any = np.float32) -> np.ndarray:
    """Well-conditioned matrices whose rows are shuffled, so that each needs its own pivots."""
    n = shape[-1]
    matrices = normal(*shape, dtype=dtype) + (n + 3) * np.eye(n, dtype=dtype)
    order = np.argsort(normal(*shape[:-1]), axis=-1)
    return np.take_along_axis(matrices, order[..., None], axis=-2)


def last(array: np.ndarray) -> np.ndarray:
    """The items that errors are measured on, in float64."""
    return array[-SAMPLE:].astype(np.float64)


def against(expected: np.ndarray) -> Callable[[Any], float]:
    """`expected` is the end of the result; of a tuple, of its first part."""

    def error(result: Any) -> float:
        found = np.asarray(result[0] if isinstance(result, tuple) else result)
        gap = np.abs(found[-len(expected) :].reshape(expected.shape) - expected)
        return float(np.nanmax(gap) / np.nanmax(np.abs(expected)))

    return error


def sample(count: int, size: int = SAMPLE) -> np.ndarray:
    """The places of some items spread over a batch, the first and the last among them."""
    return np.linspace(0, count - 1, size).astype(int)


def against_sample(expected: np.ndarray, places: np.ndarray) -> Callable[[Any], float]:
    """As `against`, for the items at `places`. A NaN in the result gives NaN."""

    def error(result: Any) -> float:
        found = np.asarray(result[0] if isinstance(result, tuple) else result)
        gap = np.abs(found.reshape(-1, *expected.shape[1:])[places] - expected)
        return float(gap.max() / np.abs(expected).max())

    return error


def traffic(*arrays: np.ndarray) -> int:
    return sum(array.nbytes for array in arrays)
