"""A kernel under `jax.jit`, against the same kernel on NumPy arrays. Each has a million items."""

from functools import partial

import jax
import numpy as np

from benchmarks.data import against_sample, normal, sample, uniform
from benchmarks.loops import ours
from benchmarks.measure import Case, Trial

MILLION = 1_000_000


def race(kernel, make_inputs) -> Trial:
    inputs, chosen = make_inputs(), sample(MILLION, 257)
    expected = kernel.reference(*(x[chosen].astype(float) for x in inputs))
    compiled, placed = jax.jit(kernel), jax.device_put(inputs)
    error = against_sample(expected, chosen)
    return Trial(
        lambda: compiled(*placed).block_until_ready(),
        {"on NumPy arrays": partial(kernel, *inputs)},
        lambda result: error(np.asarray(result)),
    )


def contracts() -> list[np.ndarray]:
    return [uniform(*span, MILLION) for span in [(50, 150), (50, 150), (0.1, 3), (0.1, 0.6)]]


def orbits() -> list[np.ndarray]:
    return [uniform(0, np.pi, MILLION), uniform(0, 0.9, MILLION)]


CASES = [
    Case(f"a kernel under jax.jit: {name}", 0.9, partial(race, kernel, make_inputs), "jax")
    for name, kernel, make_inputs in [
        ("GELU", ours.gelu, lambda: [normal(MILLION)]),
        ("option price", ours.option_price, contracts),
        ("Kepler's equation", ours.kepler, orbits),
        ("softmax of 8", ours.softmax, lambda: [normal(MILLION, 8)]),
    ]
]
