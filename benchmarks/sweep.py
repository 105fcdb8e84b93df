"""Each built-in beside the NumPy call it replaces, at sizes on both sides of its crossovers."""

import itertools
from collections.abc import Iterator

import numpy as np

import lanewise as lw
from benchmarks.data import normal, solvable
from benchmarks.measure import OURS, Row, race

SIZES = (3, 8, 12, 16, 24, 32, 48, 64, 128, 256)
# Small enough to sit in the caches, and large enough not to.
CELLS = (100_000, 2_000_000)
# Under this, a call's fixed overhead is most of its time.
SHORTEST_SECONDS = 50e-6


def _units(x: np.ndarray) -> np.ndarray:
    return x / np.sqrt(np.vecdot(x, x))[..., None]


def _families(n: int, cells: int, dtype: type) -> Iterator[tuple]:
    count = max(cells // n**2, 1)
    a, b = solvable(count, n, n, dtype=dtype), normal(count, n, n, dtype=dtype)
    m, v, w = a[0], b.reshape(-1, n), a.reshape(-1, n)
    few, (rows, cols) = v[: cells // 2000], np.triu_indices(n)
    places = rows * n + cols
    yield "matmul, stacks", lambda: lw.matmul(a, b), lambda: a @ b
    yield "transform, one matrix", lambda: lw.transform(m, v), lambda: v @ m.T
    yield "transform, stacks", lambda: lw.transform(a, b[:, 0]), lambda: a @ b[:, 0, :, None]
    yield "solve, stacks", lambda: lw.solve(a, b[..., :2]), lambda: np.linalg.solve(a, b[..., :2])
    yield "solve, one matrix", lambda: lw.solve_vectors(m, v), lambda: np.linalg.solve(m, v.T)
    yield "add, a row to all", lambda: lw.add(v, m[0]), lambda: v + m[0]
    yield "vecdot", lambda: lw.vecdot(v, w), lambda: np.vecdot(v, w)
    yield "normalize", lambda: lw.normalize(v), lambda: _units(v)
    yield (
        "cosine",
        lambda: lw.cosine_similarity(few, w[:999]),
        lambda: _units(few) @ _units(w[:999]).T,
    )
    yield "pack", lambda: lw.pack_triangle(b), lambda: b.reshape(count, -1).take(places, 1)
    yield "gram", lambda: lw.gram_triangle(b), lambda: (b @ b.mT).reshape(count, -1).take(places, 1)
    if n == SIZES[0]:
        yield "add", lambda: lw.add(v, w), lambda: v + w


def sweep(only: str = "") -> Iterator[Row]:
    for dtype, cells, n in itertools.product((np.float32, np.float64), CELLS, SIZES):
        for name, ours, theirs in _families(n, cells, dtype):
            if only in name:
                ours(), theirs()
                times = race({OURS: ours, "NumPy": theirs}, budget=0.007)
                if times["NumPy"] >= SHORTEST_SECONDS:
                    case = f"{name}|n={n}, {cells:,} cells, {dtype.__name__}"
                    yield Row("sweep", case, OURS, "ours", times[OURS])
                    yield Row("sweep", case, "NumPy", "peer", times["NumPy"])
