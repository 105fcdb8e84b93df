"""Shares a stack of NumPy's linear systems among threads. NumPy solves one after another."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from lanewise._devices.cpu.parallel import threads
from lanewise._devices.cpu.parallel.slices import run_slices

# From this many rows on, OpenBLAS has threads of its own for each matrix.
_THREADED_ROWS = 100
_MIN_SLICE_CELLS = 2**14


def solve_in_slices(a: Any, b: Any) -> Any:
    """`np.linalg.solve` for (..., n, n) and (..., n, k). Each system gets the same bits anyway."""
    batch, (n, k) = np.broadcast_shapes(a.shape[:-2], b.shape[:-2]), b.shape[-2:]
    slices = min(math.prod(batch) * n * (n + k) // _MIN_SLICE_CELLS, max(batch, default=1))
    if n >= _THREADED_ROWS or min(slices, threads.allowed()) < 2:
        return np.linalg.solve(a, b)
    out = np.empty((*batch, n, k), np.result_type(a, b))
    given = (np.broadcast_to(x, (*batch, *x.shape[-2:])) for x in (a, b))
    a, b, results = (x.swapaxes(0, batch.index(max(batch))) for x in (*given, out))

    def solve(first: int, stop: int, _: Any) -> int:
        part = slice(len(a) * first // slices, len(a) * stop // slices)
        results[part] = np.linalg.solve(a[part], b[part])
        return 0

    run_slices(solve, slices, polls=False)
    return out
