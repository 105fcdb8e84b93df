"""Complex arithmetic, beside the same functions under Numba in a `prange` loop."""

import cmath
from collections.abc import Callable
from functools import partial

import numpy as np

import lanewise as lw
from benchmarks.data import against_sample, sample, uniform
from benchmarks.measure import Case, Run, Trial, options


def escape_time(c, limit):
    z, steps = 0j, 0
    while steps < limit and abs(z) <= 2:
        z = z * z + c
        steps += 1
    return steps


def newton(z, steps):
    for _ in range(steps):
        z -= (z**3 - 1) / (3 * z**2)
    return z


def array_factor(angle, weights):
    total = 0j
    for k in range(len(weights)):
        total += weights[k] * cmath.exp(1j * k * angle)
    return abs(total)


def response(frequency, coefficients):
    z = cmath.exp(-1j * frequency)
    above = below = 0j
    for k in range(coefficients.shape[1]):
        above = above * z + coefficients[0, k]
        below = below * z + coefficients[1, k]
    return above / below


def reflectance(wavenumber, layers):
    outer, r = cmath.sqrt(layers[0] ** 2 - 0.25), 0j
    for k in range(1, len(layers)):
        inner = cmath.sqrt(layers[k] ** 2 - 0.25 * wavenumber)
        step = (inner - outer) / (inner + outer)
        r = (step + r) / (1 + step * r) * cmath.exp(2j * wavenumber * inner)
        outer = inner
    return abs(r) ** 2


def expectation(state, matrix):
    total = 0j
    for i in range(len(state)):
        row = 0j
        for j in range(len(state)):
            row += matrix[i, j] * state[j]
        total += state[i].conjugate() * row
    return total.real


def correlation(signal, template):
    total = 0j
    for k in range(len(signal)):
        total += signal[k] * template[k].conjugate()
    return total


def potential(z, pole):
    return cmath.log(z - pole) + cmath.sqrt(z * z - 1)


def impedance(z, load):
    return z * load / (z + load)


def real(*shape: int) -> np.ndarray:
    return uniform(0.1, 3, *shape, dtype=np.float64)


def plane(*shape: int, dtype: type = np.complex128) -> np.ndarray:
    x, y = (uniform(-1, 1, *shape, dtype=np.float64) for _ in range(2))
    return (x + 1j * y).astype(dtype)


def picture() -> np.ndarray:
    return (np.linspace(-2, 1, 500) + 1j * np.linspace(-1.2, 1.2, 400)[:, None]).ravel()


def by_numba(function: Callable, items: np.ndarray, shared: object, like: np.ndarray) -> Run:
    import numba

    numba.set_num_threads(lw.get_num_threads())
    one = numba.njit(function, error_model="numpy")

    @numba.njit(parallel=True)
    def loop(items, shared, out):
        for i in numba.prange(len(out)):
            out[i] = one(items[i], shared)
        return out

    return lambda: loop(items, shared, np.empty_like(like))


def race(function: Callable, signature: str, make: Callable) -> Trial:
    (items, shared), kernel = make(), lw.kernel(signature)(function)
    chosen, like = sample(len(items)), kernel(items, shared)
    wide = items[chosen].astype(np.result_type(items, np.float64))
    return Trial(
        partial(kernel, items, shared),
        {"Numba": by_numba(function, items, shared, like)} if options.wants("Numba") else {},
        against_sample(np.array([function(item, shared) for item in wide]), chosen),
        items.nbytes + like.nbytes,
    )


def _case(title: str, function: Callable, signature: str, make: Callable) -> Case:
    return Case(title, 1, partial(race, function, signature, make), "complex")


_single = partial(plane, dtype=np.complex64)

CASES = [
    _case("Mandelbrot set, 100 steps", escape_time, "(),()", lambda: (picture(), 100)),
    _case("Newton fractal, 20 steps", newton, "(),()", lambda: (plane(100_000), 20)),
    _case("Newton fractal, complex64", newton, "(),()", lambda: (_single(100_000), 20)),
    _case("array factor of 64", array_factor, "(),(n)", lambda: (real(20_000), plane(64))),
    _case("filter response, order 8", response, "(),(2,n)", lambda: (real(500_000), real(2, 9))),
    _case("reflectance of 6 films", reflectance, "(),(n)", lambda: (real(50_000), 2 + plane(7))),
    _case("expectation, 8x8", expectation, "(n),(n,n)", lambda: (plane(100_000, 8), plane(8, 8))),
    _case("correlation of 256", correlation, "(n),(n)", lambda: (_single(8000, 256), _single(256))),
    _case("logarithm and root", potential, "(),()", lambda: (plane(500_000), 0.5j)),
    _case("parallel impedance", impedance, "(),()", lambda: (plane(1_000_000), 3 + 1j)),
]
