"""Each built-in as a family of calls, one for each size n, with the NumPy call that it replaces."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

import lanewise as lw
from benchmarks.data import normal, solvable
from benchmarks.measure import Run

# To read or write a number costs about as much as this many multiply-adds in vector code.
_MOVE = 8


class Member(NamedTuple):
    """`work` counts multiply-adds, and the numbers moved."""

    ours: Run
    numpy: Run
    work: float


def _member(ours: Callable, numpy: Callable, products: float, results: int, *inputs) -> Member:
    moved = results + sum(array.size for array in inputs)
    return Member(partial(ours, *inputs), partial(numpy, *inputs), products + _MOVE * moved)


def _squares(n: int, cells: int, dtype: type, make: Callable = normal) -> np.ndarray:
    return make(max(cells // n**2, 1), n, n, dtype=dtype)


def _rows(n: int, cells: int, dtype: type) -> np.ndarray:
    return _squares(n, cells, dtype).reshape(-1, n)


def _units(x: np.ndarray) -> np.ndarray:
    return x / np.sqrt(np.vecdot(x, x))[..., None]


def _packer(n: int) -> Callable:
    rows, cols = np.triu_indices(n)
    places = rows * n + cols
    return lambda x: x.reshape(len(x), -1).take(places, 1)


def matmul(n: int, *size) -> Member:
    a, b = _squares(n, *size), _squares(n, *size)
    return _member(lw.matmul, np.matmul, a.size * n, a.size, a, b)


def transform_shared(n: int, *size) -> Member:
    matrix, v = _squares(n, 0, size[1])[0], _rows(n, *size)
    return _member(lw.transform, lambda m, v: v @ m.T, v.size * n, v.size, matrix, v)


def transform_stacks(n: int, *size) -> Member:
    a, v = _squares(n, *size), _squares(n, *size)[:, 0]
    return _member(lw.transform, lambda a, v: a @ v[..., None], a.size, v.size, a, v)


def solve_stacks(n: int, *size) -> Member:
    a, b = _squares(n, *size, solvable), _squares(n, *size)[..., :2]
    return _member(lw.solve, np.linalg.solve, a.size * (n / 3 + 2), b.size, a, b)


def solve_shared(n: int, *size) -> Member:
    matrix, v = _squares(n, 0, size[1], solvable)[0], _rows(n, *size)
    products = v.size * n + n**3 / 3
    return _member(
        lw.solve_vectors, lambda m, v: np.linalg.solve(m, v.T), products, v.size, matrix, v
    )


def add_row(n: int, *size) -> Member:
    v = _rows(n, *size)
    return _member(lw.add, np.add, 0, v.size, v, v[0].copy())


def add(n: int, *size) -> Member:
    v, w = _rows(n, *size), _rows(n, *size)
    return _member(lw.add, np.add, 0, v.size, v, w)


def vecdot(n: int, *size) -> Member:
    v, w = _rows(n, *size), _rows(n, *size)
    return _member(lw.vecdot, np.vecdot, v.size, len(v), v, w)


def normalize(n: int, *size) -> Member:
    v = _rows(n, *size)
    return _member(lw.normalize, _units, 2 * v.size, v.size, v)


def _cosines(x: np.ndarray, y: np.ndarray) -> Member:
    pairs, plain = len(x) * len(y), lambda x, y: _units(x) @ _units(y).T
    return _member(lw.cosine_similarity, plain, pairs * x.shape[1], pairs, x, y)


def cosine(n: int, cells: int, dtype: type) -> Member:
    return _cosines(_rows(n, cells, dtype)[: cells // 2000], _rows(n, cells, dtype)[:999])


def cosine_by_rows(n: int, cells: int, dtype: type) -> Member:
    return _cosines(normal(n, 128, dtype=dtype), _rows(128, cells, dtype))


def pack(n: int, *size) -> Member:
    x = _squares(n, *size)
    return _member(lw.pack_triangle, _packer(n), 0, x.size // 2, x)


def gram(n: int, *size) -> Member:
    x, packed = _squares(n, *size), _packer(n)
    return _member(lw.gram_triangle, lambda x: packed(x @ x.mT), x.size * n / 2, x.size // 2, x)


def _top_ten(x: np.ndarray, y: np.ndarray) -> Member:
    def plain(x: np.ndarray, y: np.ndarray) -> np.ndarray:
        return np.argpartition(x @ y.T, -10)[:, -10:]

    ours = partial(lw.topk, k=10, metric="dot")
    return _member(ours, plain, len(x) * len(y) * (x.shape[1] + _MOVE), 0, x, y)


def search_by_queries(n: int, cells: int, dtype: type) -> Member:
    return _top_ten(normal(n, 128, dtype=dtype), normal(cells // 10, 128, dtype=dtype))


def search_by_width(n: int, cells: int, dtype: type) -> Member:
    return _top_ten(normal(96, n, dtype=dtype), normal(cells // 10, n, dtype=dtype))


FAMILIES = {
    "matmul, stacks": matmul,
    "transform, one matrix": transform_shared,
    "transform, stacks": transform_stacks,
    "solve, stacks": solve_stacks,
    "solve, one matrix": solve_shared,
    "add, a row to all": add_row,
    "vecdot": vecdot,
    "normalize": normalize,
    "cosine": cosine,
    "pack": pack,
    "gram": gram,
    "add": add,
}
MORE_FAMILIES = {
    "cosine, n rows": cosine_by_rows,
    "top-10, n queries": search_by_queries,
    "top-10, width n": search_by_width,
}
