"""The operator table under JAX."""

from functools import partial

import jax
import numpy as np
import pytest
from arrays import assert_matches
from jax.test_util import check_grads
from jax_kernels import assert_same
from table import LINALG, TABLE

import lanewise as lw

IN_CI = {"solve_vectors_shared", "cross_axis"}


def rows(chosen, in_ci):
    marks = pytest.mark.soak
    each = [row if row.name in in_ci else pytest.param(row, marks=marks) for row in chosen]
    return pytest.mark.parametrize("row", each, ids=str)


def compiled(row):
    return jax.jit(lambda *inputs: row(*inputs))


@rows(TABLE + LINALG, IN_CI)
def test_values_and_derivatives(row, x64):
    inputs = row.make(np.random.default_rng(0), 2, 3, "float64")
    function = compiled(row)
    jax.tree.map(np.testing.assert_array_equal, function(*inputs), row(*inputs))
    check_grads(function, inputs, order=1 if row.name in IN_CI else 2, eps=1e-6)


@rows(TABLE + LINALG, IN_CI)
def test_vmap_in_32_bits(row):
    draws = [row.make(np.random.default_rng(k), 2, 3, "float32") for k in range(2)]
    got = jax.jit(jax.vmap(row))(*map(np.stack, zip(*draws, strict=True)))
    assert_same(got, jax.tree.map(lambda *each: np.stack(each), *(row(*x) for x in draws)))


@rows([row for row in TABLE if row.takes_complex], {"matmul_vector"})
def test_complex_numbers(row, x64):
    inputs = row.make(np.random.default_rng(0), 2, 3, "complex128")
    function = compiled(row)
    jax.tree.map(assert_matches, function(*inputs), row(*inputs))
    check_grads(function, inputs, order=1, eps=1e-6)


@rows(LINALG, ())
def test_complex_decompositions(row, x64):
    inputs = row.make(np.random.default_rng(0), 2, 3, "complex128")
    function = compiled(row)
    jax.tree.map(
        partial(np.testing.assert_array_equal, strict=True), function(*inputs), row(*inputs)
    )
    if row.name in ("inv", "det", "slogdet"):
        check_grads(function, inputs, order=1, eps=1e-6)
    else:
        with pytest.raises(NotImplementedError, match="expected real matrices for a derivative"):
            jax.jvp(function, inputs, inputs)


def test_searches():
    queries, corpus = (np.random.default_rng(n).random((n, 3), np.float32) for n in (2, 5))
    scores, indices = lw.cosine_topk(queries, corpus, k=2)
    got = jax.jit(lambda q: lw.cosine_topk(q, corpus, k=2))(queries)
    assert_same(got, (scores, indices.astype(np.int32)))
    for search in (
        lambda q: lw.cosine_topk(q, corpus, k=2).scores,
        lambda q: lw.cosine_pairs(q, corpus, threshold=0.8).scores,
    ):
        found, pullback = lw.vjp(search, queries)
        assert found.size
        assert_same(
            jax.grad(lambda q, f=search: f(q).sum())(queries), pullback(np.ones_like(found))
        )


def test_a_masked_batch_of_searches_under_jit():
    clouds = np.random.default_rng(0).random((2, 6, 3), np.float32)
    mask = np.arange(6) < np.array([[2], [6]])

    def search(x):
        return lw.topk(x, k=2, metric="euclidean", mask=mask)

    scores, indices = search(clouds)
    assert_same(jax.jit(search)(clouds), (scores, indices.astype(np.int32)))
    total = jax.jit(lambda x: jax.numpy.nansum(search(x).scores))
    check_grads(total, (clouds,), order=1, eps=1e-3, modes=["rev"])
