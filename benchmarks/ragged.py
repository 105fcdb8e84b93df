"""Groups of very unequal length, and sums over all pairs of points, written with arrays."""

from collections.abc import Callable
from functools import cache, partial

import numpy as np
from scipy.special import logsumexp

import lanewise as lw
from benchmarks.data import against_sample, normal, sample
from benchmarks.measure import Case, Run, Trial, options

GROUPS, POINTS, BLOCK = 100_000, 20_000, 50


def mean(values, start, stop):
    return values[start:stop].mean()


def deviation(values, start, stop):
    return values[start:stop].std()


def largest(values, start, stop):
    return values[start:stop].max()


def running_sums(values, offsets, out):
    for group in lw.grid(len(offsets) - 1):
        total = 0.0
        for i in range(offsets[group], offsets[group + 1]):
            total += values[i]
            out[i] = total


@cache
def groups(huge: int = 0) -> tuple[np.ndarray, np.ndarray]:
    """Half have under 8 values, and the longest thousands. One may have `huge` more."""
    lengths = np.random.default_rng(0).lognormal(2, 1.5, GROUPS).astype(np.int64) + 1
    lengths[GROUPS // 3] += huge
    return normal(lengths.sum()), np.r_[0, lengths.cumsum()]


def by_pandas(values: np.ndarray, offsets: np.ndarray, method: str, **more: int) -> Run:
    import pandas as pd

    # The keys are sorted into groups beforehand, as the offsets are.
    grouped = pd.Series(values).groupby(np.repeat(np.arange(GROUPS), np.diff(offsets)))
    return lambda: getattr(grouped, method)(**more).to_numpy()


def reduced(function: Callable, method: str, huge: int = 0, **more: int) -> Trial:
    import numba

    (values, offsets), chosen = groups(huge), sample(GROUPS)
    one = numba.njit(function, fastmath=True)

    @numba.njit(parallel=True)
    def loop(values, offsets):
        out = np.empty(len(offsets) - 1, values.dtype)
        for group in numba.prange(len(out)):
            out[group] = one(values, offsets[group], offsets[group + 1])
        return out

    wide = values.astype(np.float64)
    expected = np.array([function(wide, *offsets[k : k + 2]) for k in chosen])
    return Trial(
        partial(lw.kernel("(n),(),()")(function), values, offsets[:-1], offsets[1:]),
        {
            "Numba": partial(loop, values, offsets),
            "pandas": by_pandas(values, offsets, method, **more),
        },
        against_sample(expected, chosen),
    )


def scanned() -> Trial:
    import numba

    @numba.njit(parallel=True)
    def loop(values, offsets):
        out = np.empty_like(values)
        for group in numba.prange(len(offsets) - 1):
            total = np.float32(0)
            for i in range(offsets[group], offsets[group + 1]):
                total += values[i]
                out[i] = total
        return out

    values, offsets = groups()
    chosen = sample(len(values))
    expected = by_pandas(values.astype(np.float64), offsets, "cumsum")()[chosen]
    return Trial(
        partial(lw.kernel("(n),(g)->(n)")(running_sums), values, offsets),
        {"Numba": partial(loop, values, offsets), "pandas": by_pandas(values, offsets, "cumsum")},
        against_sample(expected, chosen),
    )


def nearest(p, cloud):
    return np.argmin(((cloud - p) ** 2).sum(axis=1))


def gaussian_sum(p, cloud):
    return np.exp(-((cloud - p) ** 2).sum(axis=1) / 2).sum()


def log_sum(p, cloud):
    return logsumexp(-((cloud - p) ** 2).sum(axis=1) / 2)


def by_jax(reduce: Callable, points: np.ndarray, cloud: np.ndarray) -> Run:
    import jax

    @jax.jit
    def run(points, columns):
        def one(p):
            return reduce(jax, sum((column - x) ** 2 for column, x in zip(columns, p, strict=True)))

        return jax.lax.map(one, points, batch_size=BLOCK)

    inputs = jax.device_put((points, cloud.T.copy()))
    return lambda: np.asarray(run(*inputs))


def by_torch(reduce: Callable, points: np.ndarray, cloud: np.ndarray) -> Run:
    import torch

    blocks, cloud = torch.from_numpy(points).split(BLOCK), torch.from_numpy(cloud)
    norms = (cloud * cloud).sum(1)

    def squares(block):
        return torch.addmm(norms, block, cloud.T, alpha=-2).add_((block * block).sum(1, True))

    return lambda: torch.cat([reduce(squares(block)) for block in blocks]).numpy()


def all_pairs(function: Callable, in_jax: Callable, in_torch: Callable) -> Trial:
    (points, cloud), chosen = normal(2, POINTS, 3), sample(POINTS)[:100]
    expected = np.array([function(points[k], cloud.astype(np.float64)) for k in chosen])
    makers = {"JAX": partial(by_jax, in_jax), "PyTorch": partial(by_torch, in_torch)}
    return Trial(
        partial(lw.kernel("(d),(m,d)")(function), points, cloud),
        {name: make(points, cloud) for name, make in makers.items() if options.wants(name)},
        against_sample(expected, chosen),
    )


_GROUPS = {
    "mean": partial(reduced, mean, "mean"),
    "mean, one group of 5 million": partial(reduced, mean, "mean", 5_000_000),
    "standard deviation": partial(reduced, deviation, "std", ddof=0),
    "maximum": partial(reduced, largest, "max"),
    "running sum": scanned,
}
_PAIRS = {
    "nearest point": (nearest, lambda _, d: d.argmin(), lambda d: d.min(1).indices),
    "Gaussian sum": (
        gaussian_sum,
        lambda jax, d: jax.numpy.exp(-d / 2).sum(),
        lambda d: d.mul_(-0.5).exp_().sum(1),
    ),
    "log-sum-exp": (
        log_sum,
        lambda jax, d: jax.nn.logsumexp(-d / 2),
        lambda d: d.mul_(-0.5).logsumexp(1),
    ),
}
CASES = [
    *(Case(name, 1, build, "groups") for name, build in _GROUPS.items()),
    *(Case(name, 1, partial(all_pairs, *ways), "pairs") for name, ways in _PAIRS.items()),
]
