"""Monte Carlo paths, beside the same functions under Numba in a `prange` loop.

The two draw different numbers. So the error is that of a result's mean, against a run with another
seed, and it is mostly the noise of the sample.
"""

import math
from collections.abc import Callable
from functools import partial

import numpy as np

import lanewise as lw
from benchmarks.measure import Case, Run, Trial, options


def asian(spot, steps):
    total = 0.0
    for _ in range(steps):
        spot *= math.exp(0.0001 + 0.0126 * np.random.standard_normal())
        total += spot
    return max(total / steps - 100, 0.0)


def barrier(spot, steps):
    level = math.log(spot)
    for _ in range(steps):
        level += np.random.normal(0.0001, 0.0126)
        if level < 4.4:
            return 0.0
    return max(math.exp(level) - 100, 0.0)


def heston(spot, steps):
    level, variance, dt = math.log(spot), spot * 0.0004, 1 / steps
    for _ in range(steps):
        a, b = np.random.standard_normal(), np.random.standard_normal()
        spread = math.sqrt(max(variance, 0.0) * dt)
        level += (0.03 - 0.5 * variance) * dt + spread * a
        variance += 2 * (0.04 - variance) * dt + 0.3 * spread * (-0.7 * a + 0.714 * b)
    return max(math.exp(level) - 100, 0.0)


def queue(service, customers):
    wait = total = 0.0
    for _ in range(customers):
        wait = max(wait + np.random.exponential(service) - np.random.exponential(125.0), 0.0)
        total += wait
    return total / customers


def metropolis(x, steps):
    for _ in range(steps):
        proposal = x + np.random.uniform(-2.0, 2.0)
        if np.random.random() < math.exp(((x - 101) ** 2 - (proposal - 101) ** 2) / 2):
            x = proposal
    return x


def darts(radius, throws):
    hits = 0.0
    for _ in range(throws):
        x, y = np.random.random(), np.random.random()
        hits += x * x + y * y < radius / 100
    return 4 * hits / throws


def bootstrap(scale, size):
    total = 0.0
    for _ in range(size):
        total += RETURNS[np.random.randint(0, 250)]
    return scale * total / size


def drawdown(spot, steps):
    path = spot * np.exp(np.cumsum(np.random.normal(0.0, 0.01, steps)))
    return spot - path.min()


def european(spot, _):
    return max(spot * math.exp(0.01 + 0.2 * np.random.standard_normal()) - 100, 0.0)


RETURNS = np.random.default_rng(0).random(250)


def by_numba(function: Callable, starts: np.ndarray, count: int) -> Run:
    import numba

    numba.set_num_threads(lw.get_num_threads())
    one = numba.njit(function, error_model="numpy")

    @numba.njit(parallel=True)
    def loop(starts, count):
        out = np.empty_like(starts)
        for i in numba.prange(len(out)):
            out[i] = one(starts[i], count)
        return out

    return partial(loop, starts, count)


def race(function: Callable, items: int, count: int, dtype: type) -> Trial:
    kernel, starts = lw.kernel(function), np.full(items, 100, dtype)
    expected = kernel(starts, count, seed=1).mean(dtype=float)
    return Trial(
        partial(kernel, starts, count),
        {"Numba": by_numba(function, starts, count)} if options.wants("Numba") else {},
        lambda result: abs(result.mean(dtype=float) / expected - 1),
    )


def _case(title: str, function: Callable, items: int, count: int, dtype: type = np.float64) -> Case:
    return Case(title, 1, partial(race, function, items, count, dtype), "random")


CASES = [
    _case("Asian option, 252 steps", asian, 8192, 252),
    _case("Asian option, float32", asian, 8192, 252, np.float32),
    _case("barrier option, 252 steps", barrier, 8192, 252),
    _case("Heston model, 100 steps", heston, 10_000, 100),
    _case("queue of 200 customers", queue, 5000, 200),
    _case("Metropolis, 200 steps", metropolis, 5000, 200),
    _case("darts, 2 items of a million", darts, 2, 1_000_000),
    _case("bootstrap mean of 250", bootstrap, 8000, 250),
    _case("drawdown of 64 steps, with arrays", drawdown, 30_000, 64),
    _case("European option, one draw", european, 2_000_000, 1),
]
