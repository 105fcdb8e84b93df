"""Inverses, determinants and decompositions of stacks, beside NumPy, PyTorch and JAX."""

from functools import partial

import numpy as np

import lanewise as lw
from benchmarks.data import against_sample, normal, sample, solvable
from benchmarks.measure import Case, Run, Trial, options

SIZES = (2, 3, 4, 5, 6, 8, 12, 16)
# Each side of where the array library takes over, for a stack and for one matrix.
LARGE = [(32, 32), (32, 33), (16, 64), (16, 96), (16, 128), (1, 16), (1, 48), (1, 64), (1, 300)]
# The entries in a stack. The peers take far longer over each where they iterate.
CELLS = {
    **dict.fromkeys(("inv", "det", "cholesky"), 400_000),
    **dict.fromkeys(("qr", "eigh", "svd"), 100_000),
}


def matrices(name: str, count: int, n: int, dtype: type) -> np.ndarray:
    if name == "inv":
        return solvable(count, n, n, dtype=dtype)
    # With entries of this size, a determinant fits in float32.
    a = normal(count, n, n, dtype=dtype) * dtype(np.sqrt(np.e / n))
    return a @ a.mT + np.eye(n, dtype=dtype) if name in ("cholesky", "eigh") else a


def by_numpy(name: str, a: np.ndarray) -> Run:
    return partial(getattr(np.linalg, name), a)


def by_torch(name: str, a: np.ndarray) -> Run:
    import torch

    torch.set_num_threads(lw.get_num_threads())
    return partial(getattr(torch.linalg, name), torch.from_numpy(a))


def by_jax(name: str, a: np.ndarray) -> Run:
    import jax

    symmetric = {"symmetrize_input": False} if name in ("cholesky", "eigh") else {}
    compiled = jax.jit(partial(getattr(jax.numpy.linalg, name), **symmetric))
    with jax.enable_x64(True):
        array = jax.numpy.asarray(a)

    def run():
        with jax.enable_x64(True):
            return jax.block_until_ready(compiled(array))

    return run


PEERS = {"NumPy": by_numpy, "PyTorch": by_torch, "JAX": by_jax}


def race(name: str, count: int, n: int, dtype: type) -> Trial:
    a, chosen = matrices(name, count, n, dtype), sample(count, min(count, 64))

    def judged(result):
        """A part that has no choice of signs in it."""
        return result[1 if name == "svd" else 0] if isinstance(result, tuple) else result

    error = against_sample(judged(by_numpy(name, a[chosen].astype(np.float64))()), chosen)
    peers = {peer: prepare(name, a) for peer, prepare in PEERS.items() if options.wants(peer)}
    moved = {"inv": 2 * a.nbytes, "cholesky": 2 * a.nbytes, "det": a.nbytes + a.nbytes // n**2}
    traffic = moved.get(name, 0) if n <= 4 else 0
    return Trial(partial(getattr(lw, name), a), peers, lambda found: error(judged(found)), traffic)


def case(group: str, target: float | None, name: str, count: int, n: int, dtype: type) -> Case:
    title = f"{name}, {count:,} of {n}x{n}, {dtype.__name__}"
    return Case(title, target, partial(race, name, count, n, dtype), group)


CASES = [
    case(group, 30 if n == 3 else 1.5, name, cells // n**2, n, dtype)
    for group, dtype in (("linalg", np.float32), ("linalg-double", np.float64))
    for name, cells in CELLS.items()
    for n in SIZES
]
CASES += [
    case("linalg-large", None, name, count, n, np.float64) for name in CELLS for count, n in LARGE
]
