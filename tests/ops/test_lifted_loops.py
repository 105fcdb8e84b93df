"""A loop that runs as a batch axis gives the same values, and a built-in's loop the same code."""

import random

import numpy as np
import pytest
from kernel_text import kernel_from

import lanewise as lw
from lanewise._kernel import generated_source
from lanewise._ops.matmul import MATMUL, _matrix_product

# Tall, wide, tiled past the unrolling limit, and one column.
SHAPES = [(70, 3, 5), (3, 4, 70), (6, 37, 48), (5, 40, 1)]

NEST = """
def loop(a, b, w, out, more):
    {loops}
            total = {start}
            for k in range(a.shape[1]):
                total += {term}
            {stores}
"""
LOOPS = [
    "for i in range(len(a)):\n        for j in range(b.shape[1]):",
    "for j in range(b.shape[1]):\n        for i in range(len(a)):",
    "if True:\n        for i, j in lw.grid(len(a), b.shape[1]):",
]
BOTH = "out[i, j] = total; more[j, i] = -total"
# The first of each list can be lifted along either loop. Later ones stop one loop, or both.
STARTS = ["0", "w[i]", "a[i, 0]", "j", "more[j, i]"]
TERMS = [
    "a[i, k] * b[k, j]",
    "(a[i, k] - b[k, j]) ** 2",
    "a[i, k] * b[k, j] * a[0, k]",
    "i * b[k, j]",
]
STORES = [BOTH, "out[i, j] += total; more[j, i] = 1", "out[i, j] = total; more[0, i] += total"]


def whole(*shape, dtype="float32"):
    return np.random.default_rng(shape).integers(-3, 4, shape).astype(dtype)


def nest(loops, start, term, stores):
    text = NEST.format(loops=loops, start=start, term=term, stores=stores)
    return kernel_from(text, "(n,k),(k,m),(n)->(n,m),(m,n)")


def is_lifted(kernel, *inputs):
    """The plan's job then has one more batch axis than the call."""
    kernel(*inputs)
    plan = [own for own in kernel._callee.current().plans.values() if hasattr(own, "job")][-1]
    return len(plan.job([*inputs, *plan.allocate()]).batch) > len(plan.batch)


@pytest.mark.parametrize("seed", range(12))
def test_random_nests_agree_with_python(seed):
    rng, (n, k, m) = random.Random(seed), SHAPES[seed % len(SHAPES)]
    parts = [rng.choice(own) if rng.random() < 0.6 else own[0] for own in (STARTS, TERMS, STORES)]
    kernel = nest(rng.choice(LOOPS), *parts)
    inputs = whole(2, k, n).mT, whole(k, m)[::-1], whole(2, n)
    for found, expected in zip(kernel(*inputs), kernel.reference(*inputs), strict=True):
        np.testing.assert_array_equal(found, expected)


@pytest.mark.parametrize("loops", LOOPS)
def test_which_loops_are_lifted(loops):
    tall = whole(70, 3), whole(3, 5), whole(70)
    assert is_lifted(nest(loops, "w[i]", TERMS[1], BOTH), *tall)
    for term in (
        "i * b[k, j]",
        "a[i, k] * b[k, j] * a[0, k]",
        "a[i, k] * b[k + 0 * int(w[i]) - 1, j]",
    ):
        assert not is_lifted(nest(loops, "0", term, BOTH), *tall)


def test_an_output_that_the_loop_does_not_fill_keeps_its_zeros():
    kernel = lw.kernel("(n,k),(k,m)->(n+2,m)")(_matrix_product)
    a, b = whole(70, 3), whole(3, 5)
    np.testing.assert_array_equal(kernel(a, b), np.vstack([a @ b, np.zeros((2, 5))]))


@pytest.mark.parametrize(("n", "k", "m"), [*SHAPES, (4, 4, 4), (64, 64, 64)])
def test_matmuls_own_loop_is_lifted_in_a_kernel_too(n, k, m):
    kernel, a, b = lw.kernel("(n,k),(k,m)->(n,m)")(_matrix_product), whole(9, n, k), whole(9, k, m)
    assert is_lifted(kernel, a, b)
    assert kernel.source("ir", a, b) == generated_source(MATMUL, "ir", (a, b), {})
    np.testing.assert_array_equal(kernel(a, b), a @ b)


def test_the_ir_has_the_sizes_of_the_call():
    kernel = lw.kernel("(n,k),(k,m)->(n,m)")(_matrix_product)
    assert "[2, 3]" in kernel.source("ir", whole(2, 3), whole(3, 2))
    with pytest.raises(ValueError, match="expected target 'ir', 'llvm', 'asm' or 'cuda'"):
        kernel.source("ptx", whole(2, 3), whole(3, 2))
