"""What the table's small cases cannot show: long rows, accuracy, and the code that is made."""

import re

import numpy as np
import pytest
from forcing import forcing
from kernel_text import kernel_from
from numpy_library.packing import compiling_quickly
from scipy import special

import lanewise as lw
from lanewise._compiler import specializer


@lw.kernel("(n),()->(n),(n),()")
def sorts(x, size, ordered, order):
    ordered[:size] = np.sort(x[:size])
    order[:size] = np.argsort(x[:size])
    return np.median(x[:size])


def test_rows_of_every_length_are_sorted(monkeypatch):
    rng = np.random.default_rng(0)
    lengths = [*range(1, 70), 127, 128, 129, 1025, 2048, 2049, 2050, 4096, 4999, 5000]
    noise = rng.normal(size=5000)
    rows = [noise, noise.round(), np.arange(5000.0), -np.arange(5000.0), np.ones(5000)]
    rows.append(np.where(noise > 1, np.nan, np.where(noise < -1, np.inf, noise)))
    with compiling_quickly(), monkeypatch.context() as patch, forcing(schedule="within"):
        patch.setattr(specializer, "_range_of", lambda size: (0, 2**20))
        for row in rows:
            for size, *found in zip(lengths, *sorts(row, lengths), strict=True):
                part = row[:size]
                np.testing.assert_array_equal(found[0][:size], np.sort(part))
                np.testing.assert_array_equal(found[1][:size], np.argsort(part, kind="stable"))
                np.testing.assert_array_equal(found[2], np.median(part))


def code_of(expression, shape, form="ir"):
    return kernel_from(f"def loop(x): return {expression}", "(n)").source(form, np.zeros(shape))


def test_a_short_median_is_straight_code_in_registers():
    assert not re.search(r"\b(loop %|if|scratch)", code_of("np.median(x)", (64, 15)))


@pytest.mark.parametrize(
    "expression", ["x[x > 0].mean()", "x[x > 0].max()", "(x[x > 0] * np.log(x[x > 0])).sum()"]
)
def test_a_masked_reduction_is_one_loop_with_no_copy(expression):
    code = code_of(expression, (64, 100))
    assert "scratch" not in code
    assert code.count("loop %") == 1


@pytest.mark.parametrize("name", ["argmax", "argmin", "max", "nanmin"])
def test_a_search_along_a_long_row_takes_vectors(name):
    assert re.search(r"fcmp \w+ <\d+ x double>", code_of(f"np.{name}(x)", 100_000, "llvm"))


def test_spreads_norms_and_sums_of_exponentials_lose_no_accuracy():
    @lw.kernel("(n)")
    def measures(x):
        return x.var(), np.linalg.norm(x), special.logsumexp(x), special.logsumexp([0.0, -30.0])

    x = (np.random.default_rng(0).normal(size=300_000) + 1000).astype(np.float32)
    exact = x.astype(float)
    expected = exact.var(), np.linalg.norm(exact), special.logsumexp(exact), np.exp(-30)
    np.testing.assert_allclose(measures(x), expected, rtol=5e-7)


def test_gradients_are_finite_where_a_plain_formula_gives_nan():
    @lw.kernel("(n),()")
    def total(zeros, far):
        smooth = np.sinc(zeros[0]) + special.expit(zeros[1]) + np.logaddexp(zeros[2], 0.0)
        return np.linalg.norm(zeros) + zeros.std() + lw.length(zeros) + smooth + special.expit(far)

    inputs = np.zeros(3), np.asarray(-1000.0)
    with compiling_quickly():
        gradients = lw.vjp(total, *inputs)[1](1.0)
        tangent = lw.jvp(total, inputs, (np.ones(3), np.asarray(1.0)))[1]
    assert [gradients[0].tolist(), gradients[1], tangent] == [[0, 0.25, 0.5], 0, 0.75]


def test_each_option_that_is_missing_is_refused_with_its_line():
    text = """
        def loop(x):
            a = np.pad(x, 1, "mean")
            b = np.quantile(x, 0.5, method="closest_observation")
            c = np.diff(x, len(x))
            d = np.split(x, len(x))
            e = np.histogram(x, "auto")
            return np.einsum(x, [0])
    """
    with pytest.raises(lw.KernelError) as caught:
        kernel_from(text, "(n)->()")(np.zeros(3))
    for advice in "modes constant", "quantile method", "needs n", "16 parts", "a rule", "literal":
        assert advice in str(caught.value)


def spread(low, high, signed=False):
    sizes = np.geomspace(low, high, 400)
    return np.r_[-sizes, sizes] if signed else sizes


PAIRS = spread(1e-3, 1e3)[::10, None], spread(1e-3, 3e3)[::7]
WIDE = {
    "expit log_expit softplus exprel i0 i0e i1 i1e": ([spread(1e-20, 700, True)], 1e-14),
    "ndtr log_ndtr erfcx": ([spread(1e-20, 26, True)], 5e-13),
    "log_ndtr erfcx i0e": ([spread(10, 1e100)], 1e-14),
    "logit ndtri erfinv erfcinv": ([np.r_[spread(1e-300, 0.9), 1 - spread(1e-15, 0.9)]], 1e-14),
    "gamma rgamma digamma": ([spread(1e-9, 160.3, True)], 1e-12),
    "ellipk ellipe": ([1 - spread(1e-15, 1e9)], 1e-13),
    "gammainc gammaincc": (PAIRS, 1e-11),
    "beta betaln rel_entr": (PAIRS, 1e-10),
    "binom": ([np.arange(60.0)[:, None], np.arange(-2.0, 62)], 1e-13),
    "stdtr": ([PAIRS[0], spread(1e-4, 1e3, True)[::9]], 1e-11),
    "betainc": ([PAIRS[0][..., None], PAIRS[1][:, None], np.linspace(0, 1, 23)], 1e-10),
}


@pytest.mark.soak
@pytest.mark.parametrize(("name", "own"), [(n, WIDE[key]) for key in WIDE for n in key.split()])
def test_a_special_function_over_its_range(name, own):
    given, tolerance = own
    names = ", ".join("abc"[: len(given)])
    text = f"def loop({names}): return special.{name}({names})"
    found = kernel_from(text, ",".join(["()"] * len(given)), special=special)(*given)
    np.testing.assert_allclose(found, getattr(special, name)(*given), tolerance, 1e-260)
