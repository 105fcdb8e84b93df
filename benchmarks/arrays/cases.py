"""Each NumPy-style function's inputs, in float64, and what it races."""

from collections.abc import Callable
from functools import partial

import numpy as np

import lanewise as lw
from benchmarks.arrays import numpy_style, scalar_loops
from benchmarks.data import against_sample, normal, sample, uniform
from benchmarks.measure import Case, Run, Trial, options

# Each batch has about this many values.
VALUES = 1_000_000
# The further inputs that a scalar loop takes.
TABLES = {
    "perceptron": (",(h,n),(h),(h)", [numpy_style.HIDDEN, numpy_style.BIAS, numpy_style.READOUT])
}

gaussian = partial(normal, dtype=np.float64)


def by_numba(function: Callable, inputs: list[np.ndarray], like: np.ndarray) -> Run:
    import numba

    numba.set_num_threads(lw.get_num_threads())
    one = numba.njit(function, error_model="numpy")

    def of_one(a, out):
        for i in numba.prange(len(out)):
            out[i] = one(a[i])
        return out

    def of_two(a, b, out):
        for i in numba.prange(len(out)):
            out[i] = one(a[i], b[i])
        return out

    loop = numba.njit(of_one if len(inputs) == 1 else of_two, parallel=True)
    return lambda: loop(*inputs, np.empty_like(like))


def race(name: str, signature: str, shapes: list[tuple[int, ...]], draw: Callable) -> Trial:
    function, count = getattr(numpy_style, name), VALUES // sum(map(np.prod, shapes))
    inputs, chosen = [draw(count, *shape) for shape in shapes], sample(count)
    expected = np.array([function(*(array[item] for array in inputs)) for item in chosen])
    like = np.empty((count, *expected.shape[1:]), expected.dtype)
    shapes_of_tables, tables = TABLES.get(name, ("", []))
    loop = lw.kernel(signature.replace("->", f"{shapes_of_tables}->"))(getattr(scalar_loops, name))
    return Trial(
        partial(lw.kernel(signature)(function), *inputs),
        {"Numba": by_numba(function, inputs, like)} if options.wants("Numba") else {},
        against_sample(expected, chosen),
        sum(array.nbytes for array in [*inputs, like]),
        {"loop": partial(loop, *inputs, *tables)},
    )


def covariances(*shape: int) -> np.ndarray:
    values = gaussian(*shape)
    return values @ values.mT if len(shape) == 3 else values


def prices(*shape: int) -> np.ndarray:
    return 100 * uniform(0.98, 1.021, *shape, dtype=np.float64).cumprod(-1)


def _case(title: str, name: str, signature: str, *shapes: tuple[int, ...], draw=gaussian) -> Case:
    return Case(title, 1, partial(race, name, signature, shapes, draw), "arrays")


CASES = [
    _case("rotate by a quaternion", "rotate", "(4),(3)->(3)", (4,), (3,)),
    _case("normal of a triangle", "face_normal", "(3,3)->(3)", (3, 3)),
    _case("perceptron, 8 to 16 to 1", "perceptron", "(n)->()", (8,)),
    _case("log-softmax of 10", "log_softmax", "(n)->(n)", (10,)),
    _case("median deviation of 15", "median_deviation", "(n)->()", (15,)),
    _case(
        "Kalman covariance, 4x4",
        "kalman_covariance",
        "(4,4),(4)->(4,4)",
        (4, 4),
        (4,),
        draw=covariances,
    ),
    _case("polygon area, 16 corners", "polygon_area", "(n),(n)->()", (16,), (16,)),
    _case("convolve 64 with 5", "smooth", "(n)->(n-4)", (64,)),
    _case("correlation of 50", "correlation", "(n),(n)->()", (50,), (50,)),
    _case("masked mean of 100", "mean_gain", "(n)->()", (100,)),
    _case("nearest of 50 points", "nearest", "(d),(m,d)->()", (3,), (50, 3)),
    _case("standardize 200", "standardize", "(n)->(n)", (200,)),
    _case("Sharpe ratio of 200 prices", "sharpe_ratio", "(n)->()", (200,), draw=prices),
]
