"""Sums that are vectorised along rows, or run several passes in step.

The inputs are small whole numbers, so every order of adding gives the same bits.
"""

import itertools
import math
import re

import numpy as np
import pytest
import torch
from forcing import forcing

import lanewise as lw
from lanewise._compiler.passes.jam import find_jams
from lanewise._devices.cpu.target import Target, host_target


def whole(*shape, dtype="float32"):
    return np.random.default_rng(math.prod(shape)).integers(-4, 5, shape).astype(dtype)


@lw.kernel("(n),(n),()->(),(),(),(),()")
def moments(a, b, skip):
    plain, product, above, wide, constant = 1.0, 0.0, 0.0, np.float64(0), 0.0
    for i in range(skip, len(a)):
        plain -= a[i]
        product += a[i] * b[i - skip]
        above += max(a[i], b[i])
        wide += np.float64(b[i]) * a[0]
        constant += 2
    return plain, product, above, wide, constant


@lw.kernel("(n),(n)->(),(),()")
def three_sums(a, b):
    plain, product, wide = 1.0, 0.0, np.float64(0)
    for i in range(len(a)):
        plain -= abs(a[i])
        product += a[i] * b[i] + 2
        wide += np.float64(max(a[i], b[i]))
    return plain, product, wide


@lw.kernel("(m,n),(n)->(m)")
def apply(matrix, x, out):
    for i in range(len(matrix)):
        total = 0.0
        for k in range(len(x)):
            total += matrix[i, k] * x[k]
        out[i] = total + i


@lw.kernel("(m,n),(n)->(),(),(2)")
def nearest(centres, x, counts):
    best, place = math.inf, -1
    for i in range(len(centres)):
        distance = 0.0
        for k in range(len(x)):
            distance += (centres[i, k] - x[k]) ** 2
        counts[i % 2] += distance
        if distance < best:
            best, place = distance, i
    return best, place


@lw.kernel("(m,n),(n)->(m)")
def feeds_back(matrix, x, out):
    """Each pass reads what the one before wrote, so the passes cannot run in step."""
    for i in range(len(matrix)):
        total = 0.0
        for k in range(len(x)):
            total += matrix[i, k] * x[k] + out[0]
        out[0] = total % 5


@lw.kernel("(m,n),(n)->(m)")
def refuses_negatives(matrix, x, out):
    for i in range(len(matrix)):
        total = 0.0
        for k in range(len(x)):
            total += matrix[i, k] * x[k]
        if total < 0:
            raise ValueError(f"row {i}")
        out[i] = total


def assert_as_reference(kernel, *inputs):
    found, expected = kernel(*inputs), kernel.reference(*inputs)
    pairs = zip(found, expected, strict=True) if isinstance(found, tuple) else [(found, expected)]
    for one, other in pairs:
        np.testing.assert_array_equal(one, other, strict=True)


def plain_target():
    host = host_target()
    return host if host.is_arm else Target(host.triple, "x86-64", "+sse2")


@pytest.mark.parametrize("target", [host_target, plain_target])
@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_sums_along_rows_of_every_length(dtype, target):
    with forcing(schedule="within", target=target()):
        for n in 17, 24, *range(33, 74), 2048, 2049, 2563:
            assert_as_reference(three_sums, whole(2, n, dtype=dtype), whole(n, dtype=dtype))


def test_a_sum_over_part_of_a_row():
    with forcing(schedule="within"):
        assert_as_reference(moments, whole(45, 43), whole(43), np.arange(45))


@pytest.mark.parametrize("special", [np.inf, np.nan])
def test_a_repeated_term_that_is_not_finite_counts_once(special):
    a = np.where(np.eye(37, dtype=bool), special, whole(37, 37))
    with forcing(schedule="within"):
        assert_as_reference(three_sums, a, np.ones(37))


@pytest.mark.parametrize("schedule", [None, "within", "across", "wide"])
@pytest.mark.parametrize("kernel", [apply, nearest, feeds_back])
def test_passes_in_step(kernel, schedule):
    with forcing(schedule=schedule):
        for m, n in (2, 35), (19, 12), *itertools.product(range(33, 41), [34]):
            assert_as_reference(kernel, whole(m, n), whole(19, n))
        assert_as_reference(kernel, whole(3, 35, 34), whole(3, 34))


def test_only_independent_passes_run_in_step():
    def jams(kernel):
        specializer = kernel._callee.current().specializer(("float32",) * 2, "float32", {})
        return len(find_jams(specializer.generic, lanes=True))

    assert [jams(kernel) for kernel in (apply, nearest, feeds_back)] == [1, 1, 0]


def test_passes_in_step_share_their_loads():
    with forcing(target=Target("x86_64-unknown-linux-gnu", "x86-64", "+avx,+avx2,+fma")):
        text = apply.source("asm", whole(64, 64), whole(999, 64))
    blocks = re.split(r"\.LBB\w+:", text)
    assert max(len(re.findall(r"vfmadd\d+ps\s+%ymm", block)) for block in blocks) == 12


def test_the_first_pass_to_fail_is_the_one_reported(schedule):
    matrix, x = np.ones((40, 34), "float32"), np.ones((9, 34), "float32")
    matrix[[9, 10, 39]] = -1
    with pytest.raises(ValueError, match="row 9"):
        refuses_negatives(matrix, x)


def test_gradients_through_passes_in_step(schedule):
    matrix, x = (torch.tensor(whole(*s), requires_grad=True) for s in ((37, 34), (21, 34)))
    seed = torch.tensor(whole(21, 37))
    found, expected = (
        torch.autograd.grad(result, (matrix, x), seed)
        for result in (apply(matrix, x), x @ matrix.T)
    )
    torch.testing.assert_close(found, expected, rtol=0, atol=0)


def test_a_long_sum_over_passes_in_step_stays_accurate(schedule):
    @lw.kernel("(m,n),(n)->()")
    def total_of_products(matrix, x):
        result = 0.0
        for i in range(len(matrix)):
            product = 0.0
            for k in range(len(x)):
                product += matrix[i, k] * x[k]
            result += product
        return result

    row = np.full(33, 0.1, "float32")
    matrix, x = np.broadcast_to(row, (1_000_001, 33)), np.ones((4, 33), "float32")
    one = total_of_products(matrix[:1], x)
    np.testing.assert_allclose(total_of_products(matrix, x), one * np.float64(len(matrix)), 2e-5)
