"""Each inexact `math` function alone, beside NumPy or SciPy, PyTorch and JAX."""

import math
from functools import partial
from operator import attrgetter

import numpy as np

import lanewise as lw
from benchmarks.data import against_sample, sample, uniform
from benchmarks.measure import Case, Run, Trial, options

COUNT = 500_000
WIDE, POSITIVE, UNIT = (-10, 10), (0.01, 100), (-0.999, 0.999)
# The range of each argument.
FUNCTIONS = {
    **{name: [WIDE] for name in ("exp", "exp2", "expm1")},
    **{name: [POSITIVE] for name in ("log", "log2", "log10", "log1p", "cbrt")},
    "pow": [POSITIVE, (-3, 3)],
    "hypot": [WIDE, WIDE],
    **{name: [WIDE] for name in ("sin", "cos", "tan")},
    **{name: [UNIT] for name in ("asin", "acos")},
    "atan": [WIDE],
    "atan2": [WIDE, WIDE],
    **{name: [WIDE] for name in ("sinh", "cosh", "tanh", "asinh")},
    "acosh": [(1, 100)],
    "atanh": [UNIT],
    **{name: [(-4, 4)] for name in ("erf", "erfc")},
    "gamma": [(0.1, 20)],
    "lgamma": [POSITIVE],
}
SPECIAL = {"erf": "erf", "erfc": "erfc", "gamma": "gamma", "lgamma": "gammaln"}


def by_lanewise(name: str, inputs: list[np.ndarray]) -> Run:
    function = getattr(math, name)

    def of_one(x):
        return function(x)

    def of_two(x, y):
        return function(x, y)

    kernel = lw.kernel("()->()")(of_one) if len(inputs) == 1 else lw.kernel("(),()->()")(of_two)
    return partial(kernel, *inputs)


def by_numpy(name: str, inputs: list[np.ndarray]) -> Run:
    if name not in SPECIAL:
        return partial(getattr(np, name), *inputs)
    from scipy import special

    return partial(getattr(special, SPECIAL[name]), *inputs)


def by_torch(name: str, inputs: list[np.ndarray]) -> Run | None:
    import torch

    torch.set_num_threads(lw.get_num_threads())
    function = getattr(torch, name, None)
    return function and partial(function, *map(torch.from_numpy, inputs))


def by_jax(name: str, inputs: list[np.ndarray]) -> Run:
    import jax
    import jax.scipy.special

    path = f"scipy.special.{SPECIAL[name]}" if name in SPECIAL else f"numpy.{name}"
    compiled = jax.jit(attrgetter(path)(jax))
    with jax.enable_x64(True):
        arrays = [jax.numpy.asarray(array) for array in inputs]

    def run():
        with jax.enable_x64(True):
            return compiled(*arrays).block_until_ready()

    return run


PEERS = {"NumPy": by_numpy, "PyTorch": by_torch, "JAX": by_jax}


def race(name: str, dtype: type) -> Trial:
    inputs, chosen = [uniform(*span, COUNT, dtype=dtype) for span in FUNCTIONS[name]], sample(COUNT)
    expected = np.array(list(map(getattr(math, name), *(x[chosen].tolist() for x in inputs))))
    peers = {
        peer: run
        for peer, prepare in PEERS.items()
        if options.wants(peer) and (run := prepare(name, inputs))
    }
    return Trial(by_lanewise(name, inputs), peers, against_sample(expected, chosen))


CASES = [
    Case(f"{name}, {dtype.__name__}", 0.6, partial(race, name, dtype), "math")
    for name in FUNCTIONS
    for dtype in (np.float32, np.float64)
]
