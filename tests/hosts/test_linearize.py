"""`lw.vjp` and `lw.jvp`."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from table import LINALG, TABLE

import lanewise as lw

IN_CI = {"matmul_vector", "solve_one_vector", "cross_axis", "cosine_similarity_self"}


@lw.kernel("(n),(),()")
def waves(x, rate, count, *, gain=2.0):
    return gain * np.sin(rate * x) + count, np.argmax(x)


def each(results):
    return tuple(results) if isinstance(results, tuple) else (results,)


def check_against_differences(function, inputs, **options):
    rng = np.random.default_rng(1)
    tangents = [rng.standard_normal(np.shape(x)) for x in inputs]
    ahead, behind = (
        each(function(*(x + h * t for x, t in zip(inputs, tangents, strict=True)), **options))
        for h in (1e-6, -1e-6)
    )
    outputs, moved = lw.jvp(function, inputs, tangents, **options)
    again, pullback = lw.vjp(function, *inputs, **options)
    plain = function(*inputs, **options)
    assert type(outputs) is type(again) is type(plain)
    seeds, total = [], 0
    for y, z, t, a, b in zip(each(plain), each(again), each(moved), ahead, behind, strict=True):
        assert_array_equal(z, y, strict=True)
        seeds.append(rng.standard_normal(y.shape) if y.dtype.kind == "f" else None)
        if seeds[-1] is None:
            assert t is None
        else:
            assert_allclose(t, (a - b) / 2e-6, atol=1e-6, rtol=1e-6, strict=True)
            total += (seeds[-1] * t).sum()
    gradients = pullback(tuple(seeds) if isinstance(plain, tuple) else seeds[0])
    assert [g.shape for g in gradients] == [np.shape(x) for x in inputs]
    pairs = zip(gradients, tangents, strict=True)
    assert sum((g * t).sum() for g, t in pairs) == pytest.approx(total, rel=1e-9, abs=1e-9)


@pytest.mark.parametrize(
    "row",
    [
        row if row.name in IN_CI else pytest.param(row, marks=pytest.mark.soak)
        for row in TABLE + LINALG
    ],
    ids=str,
)
def test_every_operator(row):
    inputs = row.make(np.random.default_rng(0), 2, 3, "float64")
    check_against_differences(row.function, inputs, **row.options)


def test_a_kernel_with_keywords_and_a_chain_of_calls():
    x, rate = np.random.default_rng(0).random((3, 4)), np.array([[0.5], [0.7]])

    def chain(x, rate):
        y, _ = waves(x, rate, 1, axis=0, gain=3.0)
        return -y[[0, 0, 2], 1:] * x[:, None] / 2 - 1, y.reshape(-1)

    check_against_differences(lambda x, rate: waves(x, rate, 1, axis=0), [x, rate])
    check_against_differences(chain, [x, rate])


def test_draws_and_complex_numbers():
    noisy = lw.kernel(lambda x: x * np.random.normal())
    check_against_differences(noisy, [np.ones(3)], seed=5)
    z = np.array([1 + 2j, 3 - 1j])
    square = lw.kernel(lambda z: z * z)
    assert_allclose(lw.jvp(square, (z,), ([1j, 1],))[1], 2 * z * [1j, 1])
    assert_allclose(lw.vjp(square, z)[1]([1j, 1])[0], 2 * z.conj() * [1j, 1])


def test_a_search():
    rng = np.random.default_rng(0)
    check_against_differences(lw.cosine_topk, [rng.random((2, 3)), rng.random((5, 3))], k=2)


def test_python_numbers_widen_nothing_and_integers_have_no_gradient():
    x = np.float32([1, 2])
    (y, place), pullback = lw.vjp(waves, x, 0.5, 3)
    of_x, of_rate, of_count = pullback(([1, 1], None))
    assert (y.dtype, of_x.dtype, place, of_count) == (np.float32, np.float32, 1, None)
    assert_allclose(of_x, np.cos(x / 2), rtol=1e-6)
    assert of_rate == pytest.approx((2 * x * np.cos(x / 2)).sum())
    assert_array_equal(pullback((None, None))[0], np.zeros_like(x), strict=True)
    assert lw.vjp(lambda x, rate: x * -rate, x, 0.5)[0].dtype == np.float32


def test_later_changes_to_inputs_and_outputs_do_not_reach_the_pullback():
    a, b = np.array([[2.0, 1], [0, 4]]), np.array([1.0, 2])
    x, pullback = lw.vjp(lw.solve, a, b)
    before = pullback(np.ones(2))
    for array in (a, b, x):
        array *= 3
    for got, expected in zip(pullback(np.ones(2)), before, strict=True):
        assert_array_equal(got, expected)


def test_later_changes_to_an_index_do_not_reach_the_pullback():
    places = np.array([0, 0])
    _, pullback = lw.vjp(lambda x, places: x[places], np.ones(3), places)
    places[:] = 2
    assert pullback(np.ones(2))[0].tolist() == [2, 0, 0]


def test_a_buffer_may_be_reused_between_calls():
    def scaled(y):
        buffer = np.empty(2)
        for buffer[:] in (2, 3):
            y = y * buffer
        return y

    check_against_differences(scaled, [np.ones(2)])


def test_big_endian_inputs_have_derivatives():
    x = np.array([3, 4], ">f8")
    assert_allclose(lw.vjp(lw.length, x)[1](10.0)[0], [6, 8])
    assert lw.jvp(lw.length, (x,), (x,))[1] == pytest.approx(5)


def test_detach_stops_a_gradient_outside_a_kernel_too():
    x = np.array([1.0, 2])
    assert lw.vjp(lambda x: x * lw.detach(x), x)[1](np.ones(2))[0].tolist() == [1, 2]
    assert torch.func.grad(lambda x: (x * lw.detach(x)).sum())(torch.tensor(x)).tolist() == [1, 2]


def test_a_kernels_own_backward_is_used():
    twice = lw.kernel(lambda x: 2 * x)
    twice.register_backward(lambda inputs, outputs, gradients: (7 * gradients[0],))
    assert lw.vjp(twice, 1.0)[1](1.0) == (7.0,)
    with pytest.raises(NotImplementedError, match="no forward-mode"):
        lw.jvp(twice, (1.0,), (1.0,))


X = np.ones(3)


@pytest.mark.parametrize(
    ("call", "kind", "words"),
    [
        (lambda: lw.vjp(lambda x: np.sum(x), X), TypeError, "Tracked|derivative is unknown"),
        (lambda: lw.vjp(lambda x: lw.length([x, x]), X), TypeError, "derivative is unknown"),
        (lambda: lw.vjp(lambda x: x * (x == 1), X), TypeError, "derivative is unknown"),
        (lambda: lw.vjp(lambda x: x * (x != X), X), TypeError, "derivative is unknown"),
        (lambda: lw.vjp(lambda x: x.sum(), X), AttributeError, "put that work in a kernel"),
        (lambda: lw.vjp(lw.length, torch.ones(3)), TypeError, "expected NumPy or CuPy arrays"),
        (lambda: lw.vjp(lw.normalize, X, out=X.copy()), TypeError, "expected no out="),
        (lambda: lw.vjp(lw.normalize, X)[1](1.0), ValueError, r"shape \(3,\), got shape \(\)"),
        (lambda: lw.vjp(lw.normalize, X)[1](1j * X), TypeError, "float64, got complex128"),
        (lambda: lw.vjp(waves, X, 1.0, 1)[1](X), TypeError, "each of the 2 outputs"),
        (lambda: lw.vjp(lw.add, 1j * X, X), NotImplementedError, "expected real floats for add"),
        (lambda: lw.jvp(lw.length, X, X), TypeError, "expected inputs to be a tuple"),
        (lambda: lw.jvp(lw.add, (X, X), (X,)), ValueError, "each of the 2 inputs, got 1"),
        (lambda: lw.jvp(lw.add, (X, 1), (X, 1.0)), TypeError, "input 1, which holds no floats"),
        (
            lambda: lw.vjp(lambda x: lw.vjp(lambda y: x * y, X)[0], X),
            NotImplementedError,
            "no other vjp",
        ),
    ],
)
def test_refusals(call, kind, words):
    with pytest.raises(kind, match=words):
        call()
