"""Each loop's inputs, and the peers that run it."""

import importlib
import os
from collections.abc import Callable
from functools import partial

import numpy as np

from benchmarks.data import against_sample, normal, sample, uniform
from benchmarks.loops import by_ispc, ours
from benchmarks.loops.constants import SERIES, WINDOW
from benchmarks.measure import Case, Trial, options

PEERS = {"ISPC": "by_ispc", "Dr.Jit": "by_drjit", "JAX": "by_jax", "Numba": "by_numba"}
IS_INSTALLED = {"ISPC": bool(by_ispc.COMPILER), "Dr.Jit": "DRJIT_LIBLLVM_PATH" in os.environ}
MILLION = 1_000_000


def race(name: str, make_inputs: Callable[[], list[np.ndarray]], shared: int) -> Trial:
    """The last `shared` inputs are the same for every item."""
    kernel, inputs = getattr(ours, name), make_inputs()
    items, tables = inputs[: len(inputs) - shared], inputs[len(inputs) - shared :]
    n = len(tables[0]) if tables else items[0][0].size
    # Plain Python takes long over long rows.
    chosen = sample(len(items[0]), 257 if n < 10 else 17)
    precise = [x[chosen].astype(float) for x in items] + [x.astype(float) for x in tables]
    expected = kernel.reference(*precise)
    dtype = np.float32 if expected.dtype.kind == "f" else expected.dtype
    like = np.empty((len(items[0]), *expected.shape[1:]), dtype)
    peers = {
        peer: importlib.import_module(f"benchmarks.loops.{module}").prepare(name, inputs, like, n)
        for peer, module in PEERS.items()
        if options.wants(peer) and IS_INSTALLED.get(peer, True)
    }
    traffic = sum(array.nbytes for array in [*inputs, like])
    return Trial(partial(kernel, *inputs), peers, against_sample(expected, chosen), traffic)


def contracts() -> list[np.ndarray]:
    return [uniform(*span, MILLION) for span in [(50, 150), (50, 150), (0.1, 3), (0.1, 0.6)]]


def places() -> list[np.ndarray]:
    return [uniform(-most, most, MILLION) for most in [np.pi / 2, np.pi] * 2]


def orbits() -> list[np.ndarray]:
    return [uniform(0, 2 * np.pi, MILLION // 2), uniform(0, 0.8, MILLION // 2)]


def plane() -> list[np.ndarray]:
    axes = np.linspace(-2, 0.6, 600, dtype="f4"), np.linspace(-1.2, 1.2, 400, dtype="f4")
    return [part.ravel() for part in np.meshgrid(*axes)]


def crystal() -> list[np.ndarray]:
    points = 1.2 * np.indices((15, 15, 15), "f4").reshape(3, -1).T + uniform(-0.1, 0.1, 15**3, 3)
    return [np.ascontiguousarray(points)] * 2


def _case(title: str, name: str, make_inputs, shared: int = 0) -> Case:
    return Case(title, 0.7, partial(race, name, make_inputs, shared), "loops")


CASES = [
    _case("option price, 1M", "option_price", contracts),
    _case("great-circle distance, 1M", "great_circle", places),
    _case("Kepler's equation, 500k", "kepler", orbits),
    _case("GELU, 2M", "gelu", lambda: [2 * normal(2 * MILLION)]),
    _case("softmax, 2,000 rows of 1,000", "softmax", lambda: [3 * normal(2000, 1000)]),
    _case(
        "layer norm, 2,500 rows of 768",
        "layer_norm",
        lambda: [normal(2500, 768), normal(768), normal(768)],
        shared=2,
    ),
    _case("escape time, 600 x 400", "escape_time", plane),
    _case("Lorenz ODE, 50k x 100 steps", "lorenz", lambda: [5 * normal(50_000, 3)]),
    _case(
        f"time warping, 5,000 pairs of {SERIES}",
        "time_warping",
        lambda: [normal(5000, SERIES), normal(5000, SERIES)],
    ),
    _case(f"median, 500k of {WINDOW}", "median", lambda: [normal(MILLION // 2, WINDOW)]),
    _case(
        "table search, 500k in 5,000",
        "table_search",
        lambda: [normal(MILLION // 2), np.sort(normal(5000))],
        shared=1,
    ),
    _case("pair potential, 3,375 atoms", "pair_potential", crystal, shared=1),
]
