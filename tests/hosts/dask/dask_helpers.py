"""What the Dask tests share."""

from contextlib import contextmanager

import dask
import dask.array as da
import numpy as np


@contextmanager
def nothing_computed():
    def refuse(*_, **__):
        raise AssertionError("something was computed early")

    with dask.config.set(scheduler=refuse):
        yield


def computed(lazy):
    """Its value, once every block is seen to have the shape and type that were promised."""
    assert isinstance(lazy, da.Array)
    whole, *blocks = dask.compute(lazy, *lazy.to_delayed().ravel(), scheduler="threads")
    for index, block in zip(np.ndindex(lazy.numblocks), blocks, strict=True):
        promised = [own[i] for own, i in zip(lazy.chunks, index, strict=True)]
        assert block.dtype == lazy.dtype
        assert all(np.isnan(n) or n == own for n, own in zip(promised, block.shape, strict=True))
    return whole


def assert_same(lazy, expected):
    np.testing.assert_array_equal(computed(lazy), expected, strict=True)


def assert_close(lazy, expected, tolerance=1e-12):
    np.testing.assert_allclose(computed(lazy), expected, tolerance, tolerance, strict=True)


def of_unknown_size(array, chunks):
    """Cut along its first axis into `chunks`, whose sizes Dask does not know."""
    lazy = da.from_array(array, (chunks, *array.shape[1:]))
    return lazy[da.ones(len(array), dtype=bool, chunks=(chunks,))]


def unlike_chunks(inputs):
    """Every axis is cut, the core ones too, and no two inputs in the same places."""
    return [da.from_array(array, chunks=2 + k) for k, array in enumerate(inputs)]
