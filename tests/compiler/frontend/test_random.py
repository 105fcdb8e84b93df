"""The generator, the distributions, and what a kernel may draw."""

import math
import pickle
import random

import numpy as np
import pytest
from forcing import forcing
from kernel_text import kernel_from
from scipy import stats

import lanewise as lw
from lanewise._compiler import draws
from lanewise._compiler.builder import Builder
from lanewise._compiler.frontend.streams import Word
from lanewise._compiler.ir import integer

# From Random123's kat_vectors: a counter, a key, and what Philox4x32-10 makes of them.
KNOWN_ANSWERS = [
    "00000000 00000000 00000000 00000000 00000000 00000000 6627e8d5 e169c58d bc57ac4c 9b00dbd8",
    "ffffffff ffffffff ffffffff ffffffff ffffffff ffffffff 408f276d 41c83b0e a20bc7c6 6d5451fd",
    "243f6a88 85a308d3 13198a2e 03707344 a4093822 299f31d0 d16cfe09 94fdcceb 5001e420 24126ea1",
]
COUNT = 50_000
UNLIKELY = 1e-4


@pytest.mark.parametrize("row", KNOWN_ANSWERS)
def test_philox_gives_its_known_answers(row):
    words = [int(word, 16) for word in row.split()]
    assert list(draws.philox(words[:4], words[4:6])) == words[6:]
    # The IR's integers wrap, and shift with their sign.
    known = [Word(Builder(), integer(word)) for word in words]
    assert [word.value.value for word in draws.philox(known[:4], known[4:6])] == words[6:]


@lw.kernel
def basic(x):
    uniforms = np.random.random(), np.random.random()
    normals = np.random.standard_normal(), np.random.standard_normal()
    return np.array([*uniforms, *normals, np.random.exponential()]), np.random.randint(0, 7)


def test_the_first_draws_of_seed_zero_are_the_first_known_answer():
    wanted = [0x6627E8D5E169C58D >> 12, 0xBC57AC4C9B00DBD8 >> 12]
    assert list(basic(np.zeros(COUNT), seed=0)[0][0, :2] * 2**52) == wanted


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_distributions_and_independence(dtype):
    values, dice = basic(np.zeros(COUNT, dtype), seed=11)
    assert values.dtype == dtype
    laws = [stats.uniform] * 2 + [stats.norm] * 2 + [stats.expon]
    shares = np.array([law.cdf(own) for law, own in zip(laws, values.T, strict=True)])
    assert min(stats.kstest(own, "uniform").pvalue for own in shares) > UNLIKELY
    assert stats.chisquare(np.bincount(dice, minlength=7)).pvalue > UNLIKELY
    assert values[:, :2].min() >= 0 and values[:, :2].max() < 1

    def pair_chance(a, b):
        return stats.chisquare(np.histogram2d(a, b, 12, [[0, 1]] * 2)[0].ravel()).pvalue

    pairs = [(shares[i], shares[j]) for i in range(5) for j in range(i)]
    pairs += [(own[:-gap], own[gap:]) for own in shares for gap in (1, 2, 16)]
    for seed in (12, 11 + 2**32):
        other = basic(np.zeros(COUNT, dtype), seed=seed)[0][:, 0]
        pairs += [(shares[0], other), (shares[0, 1:], other[:-1]), (shares[0, :-1], other[1:])]
    assert min(pair_chance(a, b) for a, b in pairs) > UNLIKELY


def test_float32_draws_are_those_of_float64_rounded():
    single, double = (basic(np.zeros(COUNT, own), seed=5) for own in (np.float32, np.float64))
    np.testing.assert_array_equal(single[1], double[1])
    assert np.quantile(abs(single[0] - double[0]), 0.999) < 4e-6
    tails = abs(double[0]) > 3
    np.testing.assert_allclose(single[0][tails], double[0][tails], 1e-6)


FORMS = {
    "np.random.uniform(2, 5)": stats.uniform(2, 3),
    "np.random.normal(x + 1, scale=3)": stats.norm(1, 3),
    "np.random.normal([0, 9], 2, size=(2, 2))[1, 1]": stats.norm(9, 2),
    "np.random.exponential(2.5, 40)[39]": stats.expon(0, 2.5),
    "np.random.lognormal(0, 0.5)": stats.lognorm(0.5),
    "np.random.rand(2, 2)[1, 0] + 0 * np.random.randn()": stats.uniform,
    "np.random.randint(-(2**62), 2**63 - 1) / 2**62": stats.uniform(-1, 3),
    "random.gauss(1, 2)": stats.norm(1, 2),
    "random.expovariate(4)": stats.expon(0, 0.25),
    "random.uniform(-1, 0)": stats.uniform(-1, 1),
    "random.randint(1, 6)": range(1, 7),
    "random.randrange(10, 0, -3)": (1, 4, 7, 10),
    "random.choice((2, 3, 5))": (2, 3, 5),
    "np.random.randint(np.array([3, 4]))[1]": range(4),
}


def test_each_function_has_its_law_and_is_the_same_uncompiled_and_unpickled():
    kernel = kernel_from(f"def loop(x):\n    return {', '.join(FORMS)}", None, random=random)
    x = np.zeros(5000)
    results, slowly = kernel(x, seed=2**64 - 1), kernel.reference(x[:20], seed=2**64 - 1)
    for (form, law), found, wanted in zip(FORMS.items(), results, slowly, strict=True):
        np.testing.assert_allclose(found[:20], wanted, 1e-13, 1e-14, err_msg=form)
        if isinstance(law, range | tuple):
            values, counts = np.unique(found, return_counts=True)
            assert list(values) == list(law) and stats.chisquare(counts).pvalue > UNLIKELY, form
        else:
            assert stats.kstest(found, law.cdf).pvalue > UNLIKELY, form
    copy = pickle.loads(pickle.dumps(kernel))
    np.testing.assert_array_equal(copy.reference(x[:20], seed=2**64 - 1), slowly)


@pytest.mark.parametrize(
    "formula",
    [
        "max(map(lambda v: v * random.random(), x)) + min(x, key=lambda _: random.random())",
        "any(random.random() < 0.3 for _ in x) + np.vectorize(lambda v: random.gauss(v))(x)[5]",
    ],
)
def test_a_function_that_draws_runs_once_for_each_element(formula):
    kernel = kernel_from(f"def loop(x):\n    return {formula}", "(n)->()", random=random)
    x = np.arange(120.0).reshape(3, 40)
    np.testing.assert_allclose(kernel(x, seed=1), kernel.reference(x, seed=1))


def test_one_item_draws_alike_on_any_number_of_threads():
    @lw.kernel("(n)->(n),()")
    def noisy(x, out):
        for i in lw.grid(len(x)):
            out[i] = np.random.random()
        total = 0.0
        for _ in lw.grid(len(x)):
            total += np.random.random()
        return total

    results = []
    for threads in (1, 3):
        with forcing(threads=threads):
            results.append(noisy(np.zeros(COUNT), seed=4))
    (cells, total), (same_cells, same_total) = results
    assert np.array_equal(cells, same_cells) and total == same_total
    assert np.array_equal(noisy.reference(np.zeros(9), seed=4)[0], cells[:9])
    assert stats.kstest(cells, "uniform").pvalue > UNLIKELY
    assert 1e-6 < abs(total - cells.sum()) < 5 * math.sqrt(COUNT / 6)


def test_a_price_differentiates_to_its_greeks():
    @lw.kernel
    def payoff(spot, volatility, steps=41):
        dt = 1 / steps
        for _ in range(steps):
            shock = volatility * math.sqrt(dt) * np.random.normal()
            spot *= math.exp(-0.5 * volatility**2 * dt + shock)
        return max(spot - 100, 0.0)

    paths = np.full(COUNT, 100.0)
    prices, pullback = lw.vjp(payoff, paths, 0.2, seed=1)
    by_path, vega = pullback(np.full(COUNT, 1 / COUNT))
    assert prices.mean() == pytest.approx(100 * (2 * stats.norm.cdf(0.1) - 1), rel=0.03)
    assert by_path.sum() == pytest.approx(stats.norm.cdf(0.1), rel=0.02)
    assert vega == pytest.approx(100 * stats.norm.pdf(0.1), rel=0.03)
    # Each path's gradient has seen that path's own draws.
    np.testing.assert_allclose(by_path * COUNT, np.where(prices > 0, prices / 100 + 1, 0), 1e-12)


@pytest.mark.parametrize(
    ("line", "error", "words"),
    [
        ("np.random.normal(0, x - 1)", ValueError, "scale of at least 0"),
        ("np.random.randint(3, 3)", ValueError, "empty range"),
        ("np.random.normal(np.zeros(2), 1, 3)[0]", ValueError, "broadcast"),
        ("np.random.poisson(2)", lw.KernelError, "np.random.poisson cannot be called"),
        ("np.random.seed(2)", lw.KernelError, "seed="),
        ("np.random.default_rng(2).random()", lw.KernelError, "seed="),
        ("(np.random,)[0].random()", lw.KernelError, "in full"),
    ],
)
def test_bad_draws(line, error, words):
    with pytest.raises(error, match=words):
        kernel_from(f"def loop(x):\n    return {line}", None)(0.0)
