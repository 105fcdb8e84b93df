"""For each proof that lets the compiler skip work, programs that come close to fooling it.

Sizes lie past the unrolling limit, and inputs are small whole numbers, so results are exact.
"""

from unittest import mock

import numpy as np
import pytest
import torch
from forcing import forcing
from kernel_text import kernel_from

import lanewise as lw
from lanewise._devices.cpu import launch


def whole(*shape):
    return np.random.default_rng(0).integers(-4, 5, shape).astype(np.float64)


def assert_as_reference(kernel, *inputs):
    expected = kernel.reference(*inputs)
    np.testing.assert_array_equal(kernel(*inputs, out=np.full_like(expected, 77)), expected)


def assert_linear_gradient(kernel, x, *others):
    """For a kernel that is linear in `x`, the reference on each unit vector gives the gradient."""
    units = np.eye(x.shape[-1])[:, None]
    slopes = kernel.reference(np.broadcast_to(units, (len(units), *x.shape)), *others)
    seed = whole(*slopes.shape[1:])
    leaf = torch.tensor(x, requires_grad=True)
    kernel(leaf, *map(torch.tensor, others)).backward(torch.tensor(seed))
    expected = (slopes * seed).reshape(len(units), len(x), -1).sum(-1).T
    np.testing.assert_array_equal(leaf.grad, expected)


STORES = {
    "sides that transpose": "if i <= j: out[i, j] = x[j]\n            else: out[j, i] = x[i]",
    "sides that agree": "if i <= j: out[i, j] = x[j]\n            else: out[i, j] = x[i]",
    "one side": "if i <= j: out[i, j] = x[j]",
    "a diagonal": "out[i, i] = x[j]",
    "a break": "if j > 7: break\n            out[i, j] = x[j]",
    "twice": "out[i, j] = x[j]; out[j, i] = x[i]",
    "overwrites": "out[i % 4, j % 3] = x[i] + x[j]",
    "set, then added to": "out[i, j] = x[j]; out[i, j] += x[i]",
    "set, then a later cell added to": "out[i, j] = x[j]; out[j, i] += x[i]",
    "set, then a later cell read": "out[i, j] = x[j]; out[i, j] += out[i, -1] + out[-1, j]",
    "a set among additions": "out[i, j] += x[j]; out[j, 0] = x[i]",
}


@pytest.mark.parametrize("store", STORES.values(), ids=STORES)
def test_unwritten_cells_are_zero_and_overwritten_stores_have_no_gradient(store, schedule):
    text = f"""
def loop(x, out):
    for i in range(len(x)):
        for j in range(len(x)):
            {store}
    """
    kernel = kernel_from(text, "(n)->(n,n)")
    assert_as_reference(kernel, whole(5, 20))
    assert_linear_gradient(kernel, whole(2, 20))


@lw.kernel("(n,m)->(n,m)")
def square_part(x, out):
    for i in range(len(x)):
        for j in range(len(x)):
            out[i, j] = x[i, j]


def test_a_loop_over_another_size_does_not_cover_an_axis(schedule):
    assert_as_reference(square_part, whole(2, 35, 40))


@lw.kernel("(n),(),()->(n)")
def strided(x, start, count, out):
    for i in range(count):
        out[i] = x[start + 3 * i] + x[start - i]


def test_hoisted_bounds_see_both_ends_negative_indices_and_wrapping():
    x = whole(100)
    with forcing(schedule="within"):
        for start, count in (40, 20), (5, 30), (-50, 40), (2**63 - 1, 0), (99, -(2**63)):
            assert_as_reference(strided, x, start, count)
        for start, count in (40, 21), (-99, 3), (2**63 - 1, 2), (0, 2**62):
            with pytest.raises(IndexError):
                strided(x, start, count)


@pytest.mark.parametrize("guard", ["i >= k", "i < k", "k - i > 3", "2 * i <= k", "i + k < 5"])
def test_a_narrowed_loop_runs_the_same_passes(guard):
    text = f"""
    def loop(x, count, k, out):
        for i in range(min(max(count, -(2**63) + 2), len(x))):
            if {guard}:
                out[i] = x[i]
    """
    counts = np.array([40, 17, 0, -1, -(2**63)])[:, None]
    limits = np.int32([-(2**31), -1, 0, 7, 39, 40, 2**31 - 1])
    with forcing(schedule="within"):
        assert_as_reference(kernel_from(text, "(n),(),()->(n)"), whole(40), counts, limits)


@lw.kernel("(n),()->(3)")
def small_cells(x, count, out):
    for i in range(count):
        fresh = np.zeros(2)
        if i % 3:
            fresh[0] += x[i]
            out[1] = out[0]
        fresh[1] += fresh[0]
        out[0] += fresh[1]


@lw.kernel("(n),(),()->(n)")
def steady_cell(x, count, k, out):
    if count > 0 and not 0 <= k < len(x):
        return
    for i in range(count):
        out[k] += x[i]
        out[i] += x[i]
    for i in range(count):
        out[k] += x[i]
        out[i % 3] = 2 * x[i]


def test_cells_in_registers_when_counts_differ_between_items(schedule):
    x, counts = whole(9, 40), np.array([40, 0, 1, 17, -3, 2, 39, 0, 5])
    places = np.array([3, 10**12, 0, 2, -(10**12), 39, 1, 40, 4])
    assert_as_reference(small_cells, x, counts)
    assert_as_reference(steady_cell, x, counts, places)
    assert_linear_gradient(small_cells, x, counts)
    assert_linear_gradient(steady_cell, x, counts, places)


@lw.kernel("(),()->()")
def halved(x, k):
    for _ in range(k):
        x = x * 0.5
    return x


@lw.kernel("(),()->()")
def squared_if_few(x, k):
    if k < 8:
        for _ in range(k):
            x = x * x * 0.9
    return x


@lw.kernel("(),()->()")
def loops_on_both_sides(x, k):
    if k % 2:
        for _ in range(k // 4):
            x = x * x * 0.9
    else:
        for _ in range(k // 3):
            x = x * x * 0.5 + 0.25
    return x


@pytest.mark.parametrize("kernel", [halved, squared_if_few, loops_on_both_sides])
def test_gradients_of_loops_whose_counts_differ_between_lanes(kernel):
    x, k = torch.full((16,), 1.05, dtype=torch.float64, requires_grad=True), np.arange(16)
    with forcing(schedule="across"):
        (slope,) = torch.autograd.grad(kernel(x, torch.tensor(k)).sum(), x, create_graph=True)
        (curvature,) = torch.autograd.grad(slope.sum(), x)
    below, at, above = (kernel.reference(1.05 + step, k) for step in (-1e-5, 0, 1e-5))
    np.testing.assert_allclose(slope.detach(), (above - below) / 2e-5, rtol=1e-5)
    np.testing.assert_allclose(curvature, (above - 2 * at + below) / 1e-10, rtol=1e-3, atol=1e-4)


@lw.kernel("(n)->(n)")
def running(x, out):
    for i in range(len(x)):
        out[i] += x[i] + out[i - 1]


@pytest.mark.parametrize("items", [3, 17, 45])
@pytest.mark.parametrize("size", [20, 40_000])
def test_items_that_the_last_group_of_lanes_repeats_start_afresh(items, size):
    x = whole(items, size)
    with forcing(schedule="wide"):
        np.testing.assert_array_equal(running(x, out=np.ones_like(x)), x.cumsum(-1))


@pytest.mark.parametrize("items", [3, 17, 45])
def test_repeated_items_add_to_a_shared_gradient_once(items):
    a, b = torch.tensor(whole(items, 20)), torch.zeros(20, dtype=torch.float64, requires_grad=True)
    product = kernel_from(
        "def loop(a, b, out):\n  for i in range(20): out[i] = a[i] * b[i]", "(20),(20)->(20)"
    )
    with forcing(schedule="across"):
        product(a, b).sum().backward()
    np.testing.assert_array_equal(b.grad, a.sum(0))


@lw.kernel("(n),(n)->(n)")
def reversed_product(a, b, out):
    for i in range(len(a)):
        out[i] = a[len(a) - 1 - i] * b[i]


def test_inputs_and_outputs_that_share_memory(schedule):
    x = whole(21, 40)
    expected = x[:, ::-1] * x
    np.testing.assert_array_equal(reversed_product(x, x, out=x), expected)


GRIDS = {
    "diagonals meet": ("out[i + j] += x[i, j]", lambda x: diagonals(x)),
    "rows meet": ("out[j] += x[i, j]", lambda x: x.sum(0)),
    "rows, from the end": ("out[j - m] += x[i, j]", lambda x: np.r_[[0] * len(x), x.sum(0)]),
    "a later grid reads": (
        "out[i] += x[i, j]\n        for i in lw.grid(n): out[n + i] = out[n - 1 - i]",
        lambda x: np.r_[x.sum(1), x.sum(1)[::-1]],
    ),
}


def diagonals(x):
    return np.bincount(np.indices(x.shape).sum(0).ravel(), x.ravel())


@pytest.mark.parametrize("shape", [(2, 200_000), (600, 700)])
@pytest.mark.parametrize(("store", "answer"), GRIDS.values(), ids=GRIDS)
def test_parts_of_a_grid_that_meet_in_a_cell(store, answer, shape):
    text = f"""
    def loop(x, out):
        n, m = x.shape
        for i, j in lw.grid(n, m):
            {store}
    """
    x = whole(*shape)
    expected = answer(x)
    with forcing(threads=3):
        found = kernel_from(text, "(n,m)->(n+m)")(x, out=np.ones(sum(shape)))
    np.testing.assert_array_equal(found, np.r_[expected, [0] * (len(found) - len(expected))])


PACKINGS = {
    "whole": ("j >= i", "i * n - i * (i + 1) // 2 + j", True),
    "a missing diagonal": ("j > i", "i * n - i * (i + 1) // 2 + j", False),
    "a missing last cell": ("j >= i and i < n - 1", "i * n - i * (i + 1) // 2 + j", False),
    "overlapping rows": ("j >= i", "i * n - i * (i + 3) // 2 + j + i // 2", False),
    "every other cell": ("j >= i", "(i * n - i * (i + 1) // 2 + j) // 2 * 2", False),
    "from the end": ("j >= i", "i * n - i * (i + 1) // 2 + j - 1", False),
    "as the data say": ("j >= i and x[i, j] > 0", "i * n - i * (i + 1) // 2 + j", False),
}


def packing(test, place):
    text = f"""
    def loop(x, out):
        n = len(x)
        for i, j in lw.grid(n, n):
            if {test}:
                out[{place}] = x[i, j]
    """
    return kernel_from(text, "(n,n)->(n*(n+1)//2)")


@pytest.mark.parametrize("traced", [100, 10**4], ids=["by rows", "by cells"])
@pytest.mark.parametrize(("test", "place", "is_whole"), PACKINGS.values(), ids=PACKINGS)
def test_only_a_packing_that_sets_every_cell_skips_zeroing(test, place, is_whole, traced):
    kernel, x = packing(test, place), whole(2, 40, 40)
    with mock.patch.multiple(launch, _STEPS_PER_TRACED_PASS=1, _MAX_TRACED_PASSES=traced):
        assert_as_reference(kernel, x)
        assert ("store double 0x0000000000000000" not in kernel.source("llvm", x)) == is_whole


@pytest.mark.parametrize("traced", [100, 10**4], ids=["by rows", "by cells"])
@pytest.mark.parametrize("place", ["i * n - i * (i + 1) // 2 + j + 1", "j * (n - 1 - j) * 3"])
def test_a_packing_that_leaves_the_array_once_still_fails(place, traced):
    with (
        mock.patch.multiple(launch, _STEPS_PER_TRACED_PASS=1, _MAX_TRACED_PASSES=traced),
        pytest.raises(IndexError),
    ):
        packing("j >= i", place)(whole(40, 40))


@lw.kernel("()->(),(),(),()")
def past_32_bits(k):
    return k + 1, abs(k), -k - 2, 2 * k < 5


def test_lanes_use_32_bits_only_for_what_fits():
    k = np.int32([2**31 - 1, -(2**31), 2**30, 0] * 4)
    with forcing(schedule="across"):
        np.testing.assert_array_equal(past_32_bits(k), past_32_bits.reference(k))


@lw.kernel("(),()->()")
def seldom_damped(x, k):
    for _ in range(8):
        for _ in range(8):
            for _ in range(k % 2):
                x = x * x
    return x


def test_unrolling_makes_few_copies_of_a_loop_that_follows_the_data():
    assert seldom_damped.source("ir", 1.0, 1).count("loop %") <= 9


def test_a_hundred_early_returns_have_a_gradient_and_far_more_are_refused():
    def cases(count):
        lines = "".join(f"    if x < {k}: return x * x * {k}\n" for k in range(count))
        return kernel_from(f"def loop(x):\n{lines}    return x", "()->()")

    x = torch.ones(1, requires_grad=True)
    cases(100)(x).backward()
    assert x.grad == 4
    for count in 140, 170:
        with pytest.raises(lw.KernelError, match="nested too deeply"):
            cases(count)(x).backward()
