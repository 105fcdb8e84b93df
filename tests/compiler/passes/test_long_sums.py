"""Float32 sums of a million equal terms, where one running total would be off by a hundredth."""

import numpy as np
import pytest
import torch
from forcing import forcing
from kernel_text import kernel_from

import lanewise as lw

TENTH = float(np.float32(0.1))


def tenths(*shape):
    return np.full(shape, TENTH, np.float32)


def assert_tenths(found, count):
    np.testing.assert_allclose(found, np.multiply(count, TENTH), rtol=1e-5)


@pytest.mark.parametrize("layout", [np.asarray, np.transpose])
@pytest.mark.parametrize("step", ["total += x[i, j]", "if x[i, j] > 0: total += x[i, j]"])
def test_a_nest_of_short_loops(step, layout, schedule):
    text = f"""
    def loop(x):
        total = 0.0
        for i in range(x.shape[0]):
            for j in range(x.shape[1]):
                {step}
        return total
    """
    assert_tenths(kernel_from(text, "(n,m)->()")(layout(tenths(1000, 1000))), 10**6)


@lw.kernel("(n),()->(),()")
def ending_early(x, stop):
    first, second, i = 0.0, 0.0, 0
    while i < stop:
        first += x[i]
        i += 1
    for i in range(len(x)):
        if i == stop:
            break
        second += x[i]
    return first, second


def test_loops_that_end_early(schedule):
    stops = np.array([0, 1, 31, 32, 33, 511, 512, 513, 999_983, 10**6])
    for found in ending_early(tenths(10**6), stops):
        assert_tenths(found, stops)


@pytest.mark.parametrize("special", [np.inf, np.nan])
def test_a_term_that_is_not_finite_reaches_the_total(special, schedule):
    x = tenths(10**4)
    x[700] = special
    np.testing.assert_array_equal(ending_early(x, np.array([10**4] * 10)), special)


@lw.kernel("(n,m)->(m),(m)")
def columns(x, sums, chosen):
    for i in range(len(x)):
        for c in range(x.shape[1]):
            sums[c] += x[i, c]
            if x[i, c] > 0:
                chosen[(i + c) % 2] += x[i, c]


def test_cells_that_the_loop_picks(schedule):
    sums, chosen = columns(tenths(10**5, 20))
    assert_tenths(sums, 10**5)
    assert_tenths(chosen, [10**6] * 2 + [0] * 18)


@lw.kernel("(m,n),(),()->(m,k)")
def histograms(bins, weight, row, out, *, k=300):
    for j in lw.grid(len(bins)):
        for i in range(bins.shape[1]):
            if row >= 0:
                out[j, bins[j, i]] += weight


def test_a_row_of_a_grid_touches_only_the_cells_that_it_adds_to():
    bins = np.repeat(np.int16([[1], [5], [299], [5]]), 200_000, axis=1)
    expected = 200_000 * (bins[:, :1] == np.arange(300))
    with forcing(threads=3):
        assert_tenths(histograms(bins, np.float32(0.1), 0), expected)
        assert not histograms(bins, np.float32(0.1), -1).any()


@lw.kernel("(n,m)->(m)")
def columns_on_threads(x, sums):
    for i, c in lw.grid(*x.shape):
        sums[c] += x[i, c]


@pytest.mark.parametrize("shape", [(10**5, 40), (3000, 3000)])
def test_columns_of_a_grid_on_threads(shape):
    with forcing(threads=3):
        assert_tenths(columns_on_threads(np.broadcast_to(tenths(shape[1]), shape)), shape[0])


@pytest.mark.parametrize(
    ("factor", "items", "shape", "expected"),
    [
        ("s[0]", 1, (1000, 1000), [10**6, 0]),
        ("s[j % 2]", 1, (1000, 1000), [500_000] * 2),
        ("s[j % 2]", 4, (500, 1000), [10**6] * 2),
        ("s[j % 2]", 1024, (33, 40), [1024 * 660] * 2),
    ],
)
def test_the_gradient_of_a_shared_factor(factor, items, shape, expected, schedule):
    text = f"""
    def loop(x, s, out):
        for i, j in lw.grid(*x.shape):
            out[i, j] = x[i, j] * {factor}
    """
    s = torch.ones(2, requires_grad=True)
    kernel_from(text, "(n,m),(2)->(n,m)")(torch.full((items, *shape), 0.1), s).sum().backward()
    np.testing.assert_allclose(s.grad, np.multiply(expected, TENTH), rtol=3e-5)
