"""Kernels for the JAX tests, each beside the same formula in JAX's own functions."""

import jax
import jax.numpy as jnp
import numpy as np

import lanewise as lw


@lw.kernel("(n),(n)")
def wave(x, w, *, gain=2.0):
    return gain * np.sin(x * w), (x * x * w).sum(), np.argmax(x)


def plain_wave(x, w, gain=2.0):
    x, w = jnp.broadcast_arrays(x, w)
    return gain * jnp.sin(x * w), (x * x * w).sum(-1), jnp.argmax(x, -1)


@lw.kernel("(n),()")
def pick(x, i):
    return x[i]


def loss_of(function):
    def loss(x, w):
        y, total, _ = function(x, w)
        return (y**2).sum() + (total**2).sum()

    return loss


def assert_same(got, expected):
    pairs = zip(jax.tree.leaves(got), jax.tree.leaves(expected), strict=True)
    for ours, theirs in pairs:
        assert isinstance(ours, jax.Array)
        np.testing.assert_allclose(ours, theirs, rtol=2e-5, atol=2e-5, strict=True)


X, W = (np.random.default_rng(0).random(shape, np.float32) for shape in [(8, 4), 4])
