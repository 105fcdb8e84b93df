"""Sharded arrays, in each of JAX's three styles."""

import jax
import numpy as np
import pytest
from jax.sharding import AxisType, NamedSharding
from jax.sharding import PartitionSpec as P
from jax_kernels import W, X, assert_same, loss_of, plain_wave, wave

import lanewise as lw


def results_of(function):
    return lambda x, w: (function(x, w), jax.grad(loss_of(function), (0, 1))(x, w))


def mesh_of(kind):
    return jax.make_mesh((2, 2), ("a", "b"), (kind, kind))


@pytest.fixture(scope="module")
def expected():
    return jax.jit(results_of(plain_wave))(X, W)


@pytest.mark.parametrize("kind", [AxisType.Auto, AxisType.Explicit], ids=str)
@pytest.mark.parametrize("spec", [P(("a", "b")), P("a", "b")], ids=["batch", "core too"])
def test_each_device_computes_its_part(kind, spec, expected):
    mesh = mesh_of(kind)
    x, w = jax.device_put((X, W), (NamedSharding(mesh, spec), NamedSharding(mesh, P())))
    with jax.set_mesh(mesh):
        compiled = jax.jit(results_of(wave)).lower(x, w).compile()
        got = compiled(x, w)
    assert_same(got, expected)
    assert got[0][1].sharding.spec == P(spec[0])
    assert len(spec) > 1 or "all-gather" not in compiled.as_text()


def test_shard_map_sums_a_shared_inputs_gradient(expected):
    mesh = mesh_of(AxisType.Auto)
    mapped = jax.shard_map(wave, mesh=mesh, in_specs=(P("a"), P()), out_specs=P("a"))
    assert_same(jax.jit(results_of(mapped))(X, W), expected)


@pytest.mark.soak
@pytest.mark.parametrize("kind", [AxisType.Auto, AxisType.Explicit], ids=str)
@pytest.mark.parametrize("outer", [jax.jit, lambda f: f], ids=["jit", "eager"])
def test_mapped_axes_and_rules(kind, outer, expected):
    def solved(solve, x):
        return (solve(np.eye(4, dtype=np.float32) * 4 + X[:4], x[..., None]) ** 2).sum()

    slope = jax.grad(solved, 1)(jax.numpy.linalg.solve, X)
    mesh = mesh_of(kind)
    x = jax.device_put(X, NamedSharding(mesh, P("a")))
    with jax.set_mesh(mesh):
        assert_same(outer(results_of(jax.vmap(wave, (0, None))))(x, W), expected)
        assert_same(outer(jax.vmap(jax.grad(loss_of(wave)), (0, None)))(x, W), expected[1][0])
        assert_same(outer(jax.grad(lambda x: solved(lw.solve, x)))(x), slope)


@pytest.mark.soak
def test_a_batch_that_does_not_divide_evenly():
    x = jax.device_put(X, NamedSharding(mesh_of(AxisType.Auto), P(("a", "b"))))
    assert_same(*(jax.jit(lambda x, f=f: results_of(f)(x[1:], W))(x) for f in (wave, plain_wave)))
