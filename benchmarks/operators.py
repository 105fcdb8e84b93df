"""The built-in operators beside NumPy, PyTorch, JAX and the specialists."""

from functools import partial

import faiss
import jax
import jax.numpy as jnp
import numexpr
import numpy as np
import simsimd
import torch
from sklearn.metrics.pairwise import cosine_similarity
from sklearn.neighbors import NearestNeighbors
from torch.nn import functional

import lanewise as lw
from benchmarks import handwritten
from benchmarks.data import against, last, normal, solvable, traffic
from benchmarks.measure import Case, Run, Trial


def by_torch(function, *arrays: np.ndarray) -> Run:
    return partial(function, *map(torch.from_numpy, arrays))


def by_jax(function, *arrays: np.ndarray) -> Run:
    compiled, inputs = jax.jit(function), [jnp.asarray(array) for array in arrays]
    return lambda: compiled(*inputs).block_until_ready()


def everywhere(function, *arrays: np.ndarray) -> dict[str, Run]:
    """For `function(xp, *arrays)` that is the same in all three libraries."""
    return {
        "NumPy": partial(function, np, *arrays),
        "PyTorch": by_torch(partial(function, torch), *arrays),
        "JAX": by_jax(partial(function, jnp), *arrays),
    }


def transform(count: int, n: int) -> Trial:
    matrix, v = normal(n, n), normal(count, n)
    peers = everywhere(lambda _, m, v: v @ m, matrix.T.copy(), v)
    return Trial(lambda: lw.transform(matrix, v), peers, against(last(v) @ matrix.T), traffic(v, v))


def cross(count: int) -> Trial:
    a, b = normal(count, 3), normal(count, 3)
    peers = everywhere(lambda xp, a, b: xp.linalg.cross(a, b), a, b)
    error = against(np.cross(last(a), last(b)))
    if count < 1000:
        return Trial(lambda: lw.cross(a, b), {"NumPy": peers["NumPy"]}, error)
    return Trial(lambda: lw.cross(a, b), peers, error, traffic(a, b, a))


def solve_shared(count: int, n: int) -> Trial:
    matrix, v = solvable(n, n), normal(count, n)
    peers = everywhere(lambda xp, m, v: xp.linalg.solve(m, v.T).T, matrix, v)
    error = against(np.linalg.solve(matrix.astype(float), last(v).T).T)
    return Trial(lambda: lw.solve_vectors(matrix, v), peers, error, traffic(v, v))


def solve_stack(count: int, n: int, kernels: bool = True) -> Trial:
    a, b = solvable(count, n, n), normal(count, n)
    peers = everywhere(lambda xp, a, b: xp.linalg.solve(a, b[..., None]), a, b)
    error = against(np.linalg.solve(last(a), last(b)[..., None]))
    beside = handwritten.solve(a, b) if kernels else {}
    return Trial(lambda: lw.solve_vectors(a, b), peers, error, traffic(a, b, b), beside)


def matmul_stack(count: int, n: int, kernels: bool = True) -> Trial:
    a, b = normal(count, n, n), normal(count, n, n)
    peers = everywhere(lambda _, a, b: a @ b, a, b)
    if n == 3:
        peers["JAX"] = by_jax(lambda a, b: (a[..., None] * b[:, None]).sum(2), a, b)
    beside = handwritten.matmul(a, b) if kernels else {}
    error = against(last(a) @ last(b))
    return Trial(lambda: lw.matmul(a, b), peers, error, traffic(a, b, a), beside)


def matmul_large(n: int) -> Trial:
    a, b = normal(n, n), normal(n, n)
    peers = {"NumPy": lambda: a @ b, "PyTorch": by_torch(torch.matmul, a, b)}
    return Trial(lambda: lw.matmul(a, b), peers, against(last(a) @ b))


def add(count: int) -> Trial:
    a, b = normal(count), normal(count)
    peers = everywhere(lambda _, a, b: a + b, a, b)
    peers["numexpr"] = lambda: numexpr.evaluate("a + b", {"a": a, "b": b})
    return Trial(lambda: lw.add(a, b), peers, against(last(a) + last(b)), traffic(a, b, a))


def pack(count: int, n: int) -> Trial:
    x, (rows, cols) = normal(count, n, n), np.triu_indices(n)
    flat, places = x.reshape(count, -1), rows * n + cols
    peers = {
        "NumPy": lambda: flat.take(places, axis=1),
        "PyTorch": by_torch(lambda x, places: x.index_select(1, places), flat, places),
        "JAX": by_jax(lambda x: x[:, places], flat),
        "Taichi": handwritten.pack(x),
    }
    error = against(last(x)[:, rows, cols])
    return Trial(lambda: lw.pack_triangle(x), peers, error, 2 * 4 * count * len(places))


def units(rows: np.ndarray) -> np.ndarray:
    return rows / np.sqrt(np.einsum("ij,ij->i", rows, rows))[:, None]


def cosine(n: int, m: int, d: int) -> Trial:
    x, y = normal(n, d), normal(m, d)
    peers = {"NumPy": lambda: units(x) @ units(y).T}
    if n == 1:
        peers["NumPy"] = lambda: units(x) @ y.T / np.sqrt(np.einsum("ij,ij->i", y, y))
        threads = lw.get_num_threads()

        def with_simsimd():
            distances = simsimd.cdist(y, x, "cosine", threads=threads, out_dtype="float32")
            return 1 - np.asarray(distances).T

        peers["SimSIMD"] = with_simsimd
    elif n * m * d > 10**6:
        peers["scikit-learn"] = lambda: cosine_similarity(x, y)
        peers["PyTorch"] = by_torch(
            lambda x, y: functional.normalize(x) @ functional.normalize(y).T, x, y
        )
    error = against(units(last(x)) @ units(y.astype(float)).T)
    return Trial(lambda: lw.cosine_similarity(x, y), peers, error)


def top_ten(n: int, m: int, d: int) -> Trial:
    """The peers search a corpus that is already normalised; lanewise does that as it goes."""
    x, y = normal(n, d), normal(m, d)
    unit_x, unit_y = units(x), units(y)
    index = faiss.IndexFlatIP(d)
    index.add(unit_y)
    neighbours = NearestNeighbors(n_neighbors=10, algorithm="brute", metric="sqeuclidean").fit(
        unit_y
    )

    def with_torch(x, y):
        blocks = [(block @ y.T).topk(10) for block in x.split(128)]
        return tuple(torch.cat(side) for side in zip(*blocks, strict=True))

    def with_sklearn():
        distances, indices = neighbours.kneighbors(unit_x)
        return 1 - distances / 2, indices

    peers = {
        "faiss": lambda: index.search(unit_x, 10),
        "PyTorch": by_torch(with_torch, unit_x, unit_y),
        "scikit-learn": with_sklearn,
    }
    scores = units(x[-16:].astype(float)) @ units(y.astype(float)).T
    return Trial(lambda: lw.cosine_topk(x, y, k=10), peers, against(-np.sort(-scores)[:, :10]))


def plain_gram(x: torch.Tensor, places: torch.Tensor) -> torch.Tensor:
    return torch.bmm(x, x.mT).flatten(1).index_select(1, places)


def gram(count: int, n: int, d: int, backward: bool = False) -> Trial:
    x, (rows, cols) = normal(count, n, d), np.triu_indices(n)
    tensor, places = torch.from_numpy(x).requires_grad_(backward), torch.from_numpy(rows * n + cols)
    runs = [lambda: lw.gram_triangle(tensor), lambda: plain_gram(tensor, places)]
    expected = (last(x) @ last(x).mT)[:, rows, cols]
    if backward:
        weights = normal(count, len(rows))
        square = np.zeros((len(expected), n, n))
        square[:, rows, cols] = last(weights)
        expected, seed = (square + square.mT) @ last(x), torch.from_numpy(weights)
        runs = [lambda run=run: torch.autograd.grad(run(), tensor, seed)[0] for run in runs]
    return Trial(runs[0], {"PyTorch": runs[1]}, against(expected))


def _case(name: str, target: float | None, build, *arguments, group: str = "speed") -> Case:
    return Case(name, target, partial(build, *arguments), group)


_nearby = partial(_case, group="nearby")

CASES = [
    _case("transform 2M x 3", 1.5, transform, 2_000_000, 3),
    _case("cross 2M x 3", 1.2, cross, 2_000_000),
    _case("solve one 3x3, 2M vectors", 12, solve_shared, 2_000_000, 3),
    _case("solve 500k of 3x3", 12, solve_stack, 500_000, 3),
    _case("solve 500k of 4x4", 8, solve_stack, 500_000, 4),
    _case("solve 100k of 8x8", 4, solve_stack, 100_000, 8),
    _case("matmul 500k of 3x3", 1.5, matmul_stack, 500_000, 3),
    _case("matmul 500k of 4x4", 3, matmul_stack, 500_000, 4),
    _case("matmul 100k of 8x8", 2, matmul_stack, 100_000, 8),
    _case("matmul 2048 x 2048", 1, matmul_large, 2048),
    _case("add 16M", 1.1, add, 16_000_000),
    _case("pack (256,256,256)", 2.5, pack, 256, 256),
    _case("pack (16384,27,27)", 1.5, pack, 16384, 27),
    _case("cosine 2,000 x 10,000 x 384", 1, cosine, 2000, 10_000, 384),
    _case("cosine 1 x 200,000 x 384", 1, cosine, 1, 200_000, 384),
    _case("top-10 1,000 x 100,000 x 384", 1, top_ten, 1000, 100_000, 384),
    _case("top-10 1,000 x 100,000 x 64", 1, top_ten, 1000, 100_000, 64),
    _case("gram (2048,27,128)", 2.5, gram, 2048, 27, 128),
    _case("gram (8192,27,16)", 2.5, gram, 8192, 27, 16),
    _case("gram and backward (2048,27,128)", 2, gram, 2048, 27, 128, True),
    _case("gram and backward (8192,27,16)", 2, gram, 8192, 27, 16, True),
    _case("cross of 10 vectors", 1, cross, 10),
    _case("cosine 100 x 120 x 3", 1, cosine, 100, 120, 3),
    _nearby("transform 1,000,003 x 5", 1.5, transform, 1_000_003, 5),
    _nearby("cross 1,700,001 x 3", 1.2, cross, 1_700_001),
    _nearby("solve one 5x5, 1,000,003 vectors", 12, solve_shared, 1_000_003, 5),
    _nearby("solve 300,001 of 5x5", 8, solve_stack, 300_001, 5, False),
    _nearby("matmul 300,001 of 5x5", 3, matmul_stack, 300_001, 5, False),
    _nearby("add 15,000,001", 1.1, add, 15_000_001),
    _nearby("pack (301,231,231)", 2.5, pack, 301, 231),
    _nearby("pack (17001,26,26)", 1.5, pack, 17001, 26),
    _nearby("cosine 1,999 x 9,001 x 48", 1, cosine, 1999, 9001, 48),
    _nearby("top-10 999 x 100,003 x 48", 1, top_ten, 999, 100_003, 48),
    _nearby("top-10 4 x 200,001 x 384", 1, top_ten, 4, 200_001, 384),
    _nearby("top-10 999 x 100,003 x 3", 1, top_ten, 999, 100_003, 3),
    _nearby("gram (4001,26,48)", 2.5, gram, 4001, 26, 48),
    _nearby("gram and backward (4001,26,48)", 2, gram, 4001, 26, 48, True),
    _nearby("gram (1M,3,3)", None, gram, 1_000_000, 3, 3),
]
