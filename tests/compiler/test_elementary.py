"""The `math` functions on a CPU: their errors, their special values and their code."""

import math
import re
from functools import cache

import mpmath
import numpy as np
import pytest
import torch
from forcing import forcing
from kernel_text import kernel_from

from lanewise._devices.cpu.target import Target
from soak import math_accuracy as accuracy
from soak.math_accuracy import BINARY, UNARY, errors_in_ulps, kernel_of

DTYPES = [np.float32, np.float64]
X86 = "x86_64-unknown-linux-gnu"
AVX2 = Target(X86, "x86-64", "+avx,+avx2,+fma")
AVX512 = Target(X86, "znver4", "+avx,+avx2,+fma,+avx512f")
WAYS = {
    "across": {"schedule": "across"},
    "within": {"schedule": "within"},
    "without fma": {"schedule": "across", "target": accuracy.without_fma()},
}


def edges(dtype):
    limits = np.finfo(dtype)
    sizes = [0, limits.smallest_subnormal, limits.smallest_normal, limits.eps, 0.5, 1, 2, 3, 2.5]
    sizes += [1 - limits.epsneg, 1 + limits.eps, 7e9, 3e38, limits.max, np.inf, np.nan]
    sizes += [np.log(limits.max), np.log(limits.max) + 0.69, -np.log(limits.smallest_subnormal)]
    sizes += [1 / limits.eps + 1, 35.04, 171.6]
    return np.array(sizes + [-size for size in sizes], dtype)


def with_edges(inputs):
    ends = np.meshgrid(*[edges(inputs[0].dtype)] * len(inputs))
    return [np.concatenate([x, end.ravel()]) for x, end in zip(inputs, ends, strict=True)]


@cache
def trial(name, dtype):
    is_slow = dtype == np.float64 and name in ("erf", "erfc", "gamma", "lgamma")
    rng = np.random.default_rng(0)
    inputs = with_edges(accuracy.samples(name, dtype, 3000 if is_slow else 50_000, rng))
    return inputs, accuracy.exact(name, inputs)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("name", UNARY + BINARY)
def test_each_is_within_its_error_and_the_schedules_agree(name, dtype):
    (inputs, wanted), found = trial(name, dtype), {}
    for way, choices in WAYS.items():
        with forcing(**choices):
            found[way] = kernel_of(name)(*inputs)
        errors = errors_in_ulps(found[way], wanted)
        assert errors.max() <= accuracy.LIMIT, (way, [x[errors.argmax()] for x in inputs])
        # Zeros and infinities that are exact must come out as they are.
        is_end = (wanted == 0) | np.isinf(wanted)
        assert not errors[is_end].any(), (way, [x[is_end & (errors > 0)] for x in inputs])
    np.testing.assert_array_equal(found["across"], found["within"])


def test_the_measure_notices_each_kind_of_error():
    found = np.array([1 + 2**-22, 0.0, np.nan, np.inf, 1e-45, np.nan], np.float32)
    wanted = np.array([1, -0.0, 1, 1e39, 0, np.nan], np.longdouble)
    assert errors_in_ulps(found, wanted).tolist() == [2, np.inf, np.inf, 0, 1, 0]


@pytest.mark.parametrize("dtype", DTYPES)
def test_lgamma_beside_its_negative_roots(dtype):
    def beside(pole, side):
        def gap(log):
            return mpmath.loggamma(pole + side * mpmath.exp(log)).real

        return float(pole + side * mpmath.exp(mpmath.findroot(gap, (-40, -0.7), "anderson")))

    with mpmath.workprec(160):
        roots = [beside(-2, -1), *(beside(-n, side) for n in range(3, 17) for side in (1, -1))]
    roots, steps = np.array(roots, dtype)[:, None], [*range(-4, 5), 30, -999, 10**5]
    x = (roots + np.spacing(roots) * np.array(steps, dtype)).ravel()
    errors = errors_in_ulps(kernel_of("lgamma")(x), accuracy.exact("lgamma", [x.astype(float)]))
    assert errors.max() <= accuracy.LIMIT, x[errors.argmax()]


def remainder(a, b):
    return math.nan if math.isinf(a) or b == 0 else math.remainder(a, b)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("way", WAYS)
def test_the_exact_functions_are_exact(way, dtype):
    text = """
        def loop(a, b, k):
            fraction, power = math.frexp(a)
            rests = math.fmod(a, b), math.remainder(a, b)
            return *rests, math.nextafter(a, b), math.ldexp(a, k), fraction, power
    """
    rng = np.random.default_rng(1)
    a, b = accuracy.samples("hypot", dtype, 50_000, rng)
    # Ties, and quotients just beside a whole number.
    with np.errstate(all="ignore"):
        a[::3] = b[::3] * rng.integers(-(2**20), 2**20, len(a[::3])).astype(dtype) / 2
    a[::50], b[::50] = rng.integers(-20, 20, (2, len(a[::50])))
    a, b = with_edges([a, b])
    k = np.rint(rng.normal(size=len(a)) * rng.choice([3, 100, 1000, 1e8], len(a))).astype(np.int64)
    with forcing(**WAYS[way]):
        results = kernel_from(text, "(),(),()->(),(),(),(),(),()")(a, b, k)
    with np.errstate(all="ignore"):
        rests = np.fmod(a, b), np.array(list(map(remainder, a.tolist(), b.tolist())), dtype)
        expected = *rests, np.nextafter(a, b), np.ldexp(a, k), *np.frexp(a)
    for result, wanted in zip(results, expected, strict=True):
        np.testing.assert_array_equal(result, wanted)
        assert (np.signbit(result) == np.signbit(wanted))[wanted == wanted].all()


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("way", WAYS)
def test_results_that_the_type_can_hold_are_exact(way, dtype):
    limits = np.finfo(dtype)
    room = 2 ** (limits.nmant + 1)
    twos = range(limits.minexp - limits.nmant, limits.maxexp)
    powers = [(a, k, a**k) for a in range(-300, 300) for k in range(54) if abs(a**k) < room]
    cases = {
        "pow": [*powers, *((a * a, 0.5, a) for a in range(999)), *((2, k, 2.0**k) for k in twos)],
        "cbrt": [(a**3, a) for a in range(int(room ** (1 / 3)))],
        "exp2": [(k, 2.0**k) for k in twos],
        "log2": [(2.0**k, k) for k in twos],
        "log10": [(10**k, k) for k in range(23) if 5**k < room],
        "gamma": [(n + 1, math.factorial(n)) for n in range(14 if room < 2**30 else 23)],
        "hypot": [(a * a - 1, 2 * a, a * a + 1) for a in range(64)],
        "lgamma": [(1, 0), (2, 0)],
        **{name: [(0, 1)] for name in ("exp", "cos", "cosh", "erfc")},
        **{name: [(np.inf, 1), (-30, -1)] for name in ("tanh", "erf")},
        "asin": [(1, np.pi / 2)],
        "acos": [(1, 0), (0, np.pi / 2), (-1, np.pi)],
        "atan": [(1, np.pi / 4), (np.inf, np.pi / 2)],
        "atan2": [(0, -1, np.pi), (1, 0, np.pi / 2), (1, -1, 3 * np.pi / 4)],
    }
    with forcing(**WAYS[way]):
        for name, rows in cases.items():
            *inputs, wanted = np.array(rows * 32, float).astype(dtype).T.copy()
            np.testing.assert_array_equal(kernel_of(name)(*inputs), wanted, name)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("name", accuracy.RANGES)
def test_none_leaves_its_range(name, dtype):
    low, high = np.array(accuracy.RANGES[name], dtype)
    with forcing("across"):
        found = kernel_of(name)(*trial(name, dtype)[0])
    assert not ((found < low) | (found > high)).any()


ROW_OF_SINES = """
    def loop(x, out):
        for i in range(len(x)):
            out[i] = math.sin(x[i]) + math.cos(x[i])
"""


@pytest.mark.parametrize("dtype", DTYPES)
def test_a_few_huge_arguments_in_a_long_row(dtype, schedule):
    x = np.random.default_rng(2).normal(size=(19, 203)).astype(dtype)
    x[::3, ::7], x[1::3, 5::11] = 7e9, -3e38
    wanted = np.sin(x.astype(float)) + np.cos(x.astype(float))
    found = kernel_from(ROW_OF_SINES, "(n)->(n)")(x)
    np.testing.assert_allclose(found, wanted, 0, 4 * np.finfo(dtype).eps)


@pytest.mark.parametrize(("target", "register"), [(AVX2, "ymm"), (AVX512, "zmm")])
def test_the_rare_call_does_not_keep_a_loop_from_vectors(target, register):
    x = np.ones(999, np.float32)
    with forcing("within", target=target):
        for kernel in (kernel_from(ROW_OF_SINES, "(n)->(n)"), kernel_of("tan")):
            text = kernel.source("asm", x)
            assert re.search(rf"vfmadd\d+ps.*%{register}", text)
            assert not re.search(r"\$patch\.\w+\.\d", text)


def test_sin_and_cos_of_one_value_share_their_work():
    both = kernel_from("def loop(x):\n    return math.sin(x), math.cos(x)", "()->(),()")
    with forcing("across", target=AVX2):
        texts = [kernel.source("llvm", np.ones(99)) for kernel in (both, kernel_of("sin"))]
    assert texts[0].count("@llvm.fma") == texts[1].count("@llvm.fma") > 10


@pytest.mark.parametrize("name", ["gamma", "lgamma"])
def test_gamma_has_derivatives_of_every_order(name):
    points = [-20.3, -2.5, -0.75, 0.001, 0.5, 1.0, 2.0, 7.9, 33.0]
    function = mpmath.gamma if name == "gamma" else lambda x: mpmath.log(abs(mpmath.gamma(x)))
    x = torch.tensor(points, dtype=torch.float64, requires_grad=True)
    result = kernel_of(name)(x)
    for order in (1, 2, 3):
        (result,) = torch.autograd.grad(result.sum(), x, create_graph=True)
        wanted = [float(mpmath.diff(function, point, order)) for point in points]
        np.testing.assert_allclose(result.detach(), wanted, 1e-12)
        if order == 1:
            single = x.detach().float()
            tangent = torch.func.jvp(kernel_of(name), (single,), (torch.ones_like(single),))[1]
            np.testing.assert_allclose(tangent, wanted, 1e-4)
