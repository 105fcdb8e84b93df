"""Kernels under JAX's transforms, against the same formula in JAX."""

import gc
import subprocess
import sys
import tracemalloc
import warnings

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax_kernels import W, X, assert_same, loss_of, pick, plain_wave, wave
from numpy.testing import assert_array_equal

import lanewise as lw

# JAX gives the second type for a function that it has called before.
FAILED = (jax.errors.JaxRuntimeError, ValueError)


def both(loss):
    return jax.grad(loss, (0, 1))


def scanned(f):
    def step(w, x):
        y, total, _ = f(x, w)
        return y, total

    return lambda x, w: jax.lax.scan(step, w, x)[1].sum()


def transposed_after_vmap(f):
    def run(x, w):
        _, linear = jax.linearize(lambda w: f(x, w)[0], w)
        return jax.linear_transpose(jax.vmap(linear, 1), x.T)(jnp.ones((8, 8, 4)))

    return run


def soak(transform):
    return pytest.param(transform, marks=pytest.mark.soak)


TRANSFORMS = {
    "jit": jax.jit,
    "grad": lambda f: both(loss_of(f)),
    "jit grad": lambda f: jax.jit(both(loss_of(f))),
    "jvp": lambda f: jax.jit(lambda x, w: jax.jvp(lambda *a: f(*a)[:2], (x, w), (x + 1, w - 1))),
    "vmap": lambda f: jax.jit(lambda x, w: jax.vmap(f, (None, 1))(x, x.T * w[0])),
    "vmap grad": lambda f: jax.jit(jax.vmap(both(loss_of(f)), (0, None))),
    "grad scan": lambda f: jax.jit(both(scanned(f))),
    "hessian": lambda f: jax.jit(jax.hessian(loss_of(f), 1)),
    "transpose vmap": lambda f: jax.jit(transposed_after_vmap(f)),
    "grad vmap": soak(lambda f: jax.jit(both(loss_of(jax.vmap(f, (0, None)))))),
    "checkpoint": soak(lambda f: jax.jit(both(jax.checkpoint(loss_of(f))))),
    "jacrev jacfwd": soak(lambda f: jax.jit(jax.jacrev(jax.jacfwd(loss_of(f), 1), 1))),
    "jacfwd jacfwd": soak(lambda f: jax.jit(jax.jacfwd(jax.jacfwd(loss_of(f), 1), 1))),
    "hessian scan": soak(lambda f: jax.jit(jax.hessian(scanned(f), 1))),
    "cond": soak(lambda f: both(lambda x, w: jax.lax.cond(w[0] > 0, *[loss_of(f)] * 2, x, w))),
}


@pytest.mark.parametrize("transform", TRANSFORMS.values(), ids=TRANSFORMS.keys())
def test_a_transform_gives_what_it_gives_for_jaxs_own_formula(transform):
    assert_same(transform(wave)(X, W), jax.jit(transform(plain_wave))(X, W))


def test_keywords_lists_and_numpy_arrays_beside_tracers():
    def run(f, x):
        return f(x.T, W.astype(np.float64), axis=0, gain=3.0), f([x[0], [1, 2, 3, x[1, 1]]], W)

    def plain(x, w, axis=-1, **options):
        y, *rest = plain_wave(jnp.moveaxis(jnp.array(x), axis, -1), w, **options)
        return jnp.moveaxis(y, -1, axis), *rest

    assert_same(*(jax.jit(run, static_argnums=0)(f, X) for f in (wave, plain)))


def test_outside_a_transform_the_result_is_numpy():
    assert type(wave(jnp.asarray(X), W)[0]) is type(lw.add(jnp.asarray(X), 1)) is np.ndarray


@lw.kernel
def elapsed(x, start, stop):
    return x * (stop - start)


def test_python_floats_keep_their_digits():
    assert_same(jax.jit(lambda x: elapsed(x, 1.7e9, 1.7e9 + 60))(W), 60 * W)
    slope = jax.vmap(jax.grad(lambda x: elapsed(x, 1.7e9, 1.7e9 + 60)))
    assert_same(slope(W), np.full_like(W, 60))
    with jax.enable_x64(True):
        assert_same(jax.jit(elapsed)(W, 1.7e9, 1.7e9 + 60), 60 * W)


def test_integers_are_exact_or_refused():
    square = lw.kernel(lambda n: n * n)
    assert_same(jax.jit(square)(np.int32([3, 46340])), np.int32([9, 46340**2]))
    with pytest.raises(FAILED, match=r"fit in int32.*2147488281"):
        jax.jit(square)(np.int32([3, 46341])).block_until_ready()
    with pytest.raises(OverflowError, match="expected b to fit in int32"):
        jax.jit(lambda x: lw.add(x, np.array([2**32 + 1])))(W)


def test_halves_bools_and_empty_batches():
    for x in (jnp.asarray(W, jnp.bfloat16), W > 0.5, X[:0]):
        assert_same(jax.jit(lw.multiply)(x, x), jnp.multiply(x, x))


def test_xlas_threads_do_not_flush_our_denormals():
    tiny = np.full(2**18, 1e-20, np.float32)
    assert (tiny * tiny).all()
    assert_array_equal(jax.jit(lw.multiply)(tiny, tiny), tiny * tiny)


def test_no_copy_is_made():
    x = jnp.ones((2**18, 4))
    compiled = jax.jit(lw.multiply).lower(x, x).compile()
    compiled(x, x).block_until_ready()
    tracemalloc.start()
    compiled(x, x).block_until_ready()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < x.nbytes / 16
    assert compiled.memory_analysis().temp_size_in_bytes == 0


def test_an_items_error_reaches_the_caller():
    places, words = np.int32([0, 1, 4, 9, 0, 0, 0, 0]), "(?s)pick: index 4 .*item 2"
    with pytest.raises(FAILED, match=f"(?s)IndexError: {words[4:]}"):
        jax.jit(pick)(X, places).block_until_ready()
    with pytest.raises(IndexError, match=words):
        jax.vmap(pick)(X, places)
    assert_same(jax.jit(pick)(X, places % 4), X[range(8), places % 4])


def test_a_warning_reaches_the_caller():
    @lw.kernel
    def root(x):
        if x < 0:
            warnings.warn("negative", stacklevel=1)
        return np.sqrt(abs(x))

    with pytest.warns(UserWarning, match="negative"):
        assert_same(jax.jit(root)(-W), np.sqrt(W))


def test_a_kernels_own_backward_is_given_jax_arrays():
    rounded = lw.kernel(lambda x: np.floor(x))
    rounded.register_backward(lambda inputs, outputs, g: (g[0] * jnp.cos(inputs[0]),))
    assert_same(jax.jit(jax.grad(lambda x: rounded(x).sum()))(W), np.cos(W))
    with pytest.raises(NotImplementedError, match="no forward-mode"):
        jax.jvp(rounded, (W,), (W,))


def test_a_call_outlives_its_kernel_and_its_program():
    slow = jax.jit(lambda x: (x @ x @ x)[0, :4] * 0 + W)(jnp.ones((900, 900)))
    pending = jax.jit(lw.kernel(lambda x: 3 * x))(slow)
    jax.clear_caches()
    gc.collect()
    assert_same(pending, 3 * W)


@lw.kernel
def noisy(x):
    return x * np.random.normal()


def test_a_seed_is_required_and_may_be_traced():
    seeds = np.uint32([7, 2**32 - 1])
    expected = np.stack([noisy(W, seed=int(seed)) for seed in seeds])
    draw = jax.jit(jax.vmap(lambda seed: noisy(W, seed=seed)))
    assert_same(draw(seeds), expected)
    assert_same(draw(jax.vmap(jax.random.key)(seeds)), expected)
    assert_array_equal(noisy(W, seed=jax.random.key(7)), expected[0])
    slope = jax.jit(jax.grad(lambda x: noisy(x, seed=2**63 + 2**31).sum()))
    assert_same(slope(W), noisy(np.ones_like(W), seed=2**63 + 2**31))
    for call in (noisy, lambda x: x + noisy(W)):
        with pytest.raises(TypeError, match="noisy: expected seed= under JAX's transforms"):
            jax.jit(call)(W)


def test_complex_kernels_follow_jaxs_convention():
    def loss(f, z, x):
        return (f(z, x) * (1 + 2j)).real.sum()

    def formula(z, x):
        return z * z * x + z.conjugate()

    slopes = jax.jit(jax.value_and_grad(loss, (1, 2)), static_argnums=0)
    assert_same(*(slopes(f, W + 1j * X, W) for f in (lw.kernel(formula), formula)))


def test_refusals():
    with pytest.raises(NotImplementedError, match=r"wave: expected .* CPU, got a program for cuda"):
        jax.jit(wave).trace(X, W).lower(lowering_platforms=("cuda",))
    with pytest.raises(TypeError, match="expected no out="):
        jax.jit(lambda x: lw.add(x, x, out=X.copy()))(X)
    with pytest.raises(TypeError, match=r"option gain .* pass arrays as inputs"):
        jax.jit(wave)(X, W, gain=2.0)
    with pytest.raises(ValueError, match=r"expected w of shape \(..., n\) with n = 4"):
        jax.jit(wave)(X, W[:3])
    with pytest.raises(NotImplementedError, match="shape depends on them"):
        jax.jit(lambda x: lw.cosine_pairs(x, threshold=0.5))(X)


def run_script(text):
    return subprocess.run([sys.executable, "-c", text], capture_output=True, text=True, timeout=150)


@pytest.mark.soak
def test_python_exits_cleanly_with_calls_in_flight():
    done = run_script(
        "import jax, lanewise as lw\n"
        "f, x = jax.jit(lambda x: lw.normalize(x @ x)), jax.numpy.ones((700, 700))\n"
        "for _ in range(20): x = f(x)"
    )
    assert (done.returncode, done.stderr) == (0, "")


@pytest.mark.soak
def test_an_old_jax_is_refused_by_name():
    done = run_script(
        "import jax, lanewise as lw\n"
        "jax.__version_info__, jax.__version__ = (0, 4, 30), '0.4.30'\n"
        "jax.jit(lw.length)([1.0])"
    )
    assert "expected JAX 0.10 or later under its transforms, got 0.4.30" in done.stderr


def test_detach_stops_a_gradient_outside_a_kernel_too():
    assert jax.grad(lambda x: x * lw.detach(x))(3.0) == 3
