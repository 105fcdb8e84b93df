"""What a user sees. Each test runs in the emulator, and with `-m gpu` on real devices."""

import math

import cuda_kernels as kernels
import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

import lanewise as lw


def noise(*shape, dtype=np.float32):
    return np.random.default_rng(sum(shape)).uniform(0.5, 2, shape).astype(dtype)


def run(device, function, *inputs, **options):
    results = function(*map(device.put, inputs), **options)
    return [*map(device.get, results)] if isinstance(results, tuple) else device.get(results)


def test_the_last_of_many_systems_is_solved(device):
    scales = np.arange(1, 70_001, dtype=np.float32)[:, None]
    matrices = scales[..., None] * np.float32([[0, 1], [2, 0]])
    x = run(device, lw.solve_vectors, matrices, scales * np.float32([3, 4]))
    assert_array_equal(x, np.broadcast_to([2, 3], x.shape))


@pytest.mark.parametrize("by", ["transform", "matmul"])
def test_float32_keeps_all_its_digits(device, by):
    rows, identity = np.tile(np.float32([2049, 1, 1, 1]), (5000, 1)), np.eye(4, dtype=np.float32)
    inputs = (identity, rows) if by == "transform" else (rows, identity)
    assert_array_equal(run(device, getattr(lw, by), *inputs), rows)


@pytest.mark.parametrize("dtype", [np.float16, np.float32])
def test_division_is_ieee(device, dtype):
    tiny = np.finfo(dtype).smallest_subnormal
    x = np.array([0, -0.0, 1, 3, 7 * tiny, np.finfo(dtype).max, np.inf, np.nan], dtype)
    result = run(device, lw.divide, x[:, None], x)
    with np.errstate(all="ignore"):
        expected = x[:, None] / x
    assert_array_equal(result, expected)
    assert_array_equal(np.signbit(result[result == 0]), np.signbit(expected[expected == 0]))


def test_only_sums_are_fused(device):
    v = noise(100, 3)
    assert not run(device, lw.cross, v, v).any()


@pytest.mark.parametrize("size", [3, 100])
def test_cosine_at_any_scale(device, size):
    x = noise(4, size) * np.float32([[1], [3e20], [1e-42], [0]])
    assert_array_equal(run(device, lw.paired_cosine, x, x), [1, 1, 1, 0])


@pytest.mark.parametrize("axis", [0, -1])
def test_a_long_sum_is_accurate(device, axis):
    x = np.full((40_000, 2) if axis == 0 else (2, 300_001), 0.1, np.float32)
    total = run(device, lw.vecdot, x, np.ones_like(x), axis=axis)
    assert_allclose(total, 0.1 * x.shape[axis], rtol=4e-6)


def test_views_broadcasts_and_out(device):
    a, b = noise(5, 1, 6, 8), noise(3, 1, 4)
    out = device.put(np.zeros((5, 3, 6, 9), np.float32))
    lw.add(device.put(a)[..., ::2], device.put(b), out=out[..., 1:5])
    expected = np.zeros(out.shape, np.float32)
    expected[..., 1:5] = a[..., ::2] + b
    assert_array_equal(device.get(out), expected)


def test_out_may_be_an_input(device):
    a = device.put(np.float32([[1, 2], [3, 4]]))
    assert_array_equal(device.get(lw.matmul(a, a, out=a)), [[7, 10], [15, 22]])
    assert_array_equal(device.get(lw.add(a, 1, out=a)), [[8, 11], [16, 23]])


def test_empty_arrays(device):
    assert run(device, lw.vecdot, noise(0, 3), noise(3)).shape == (0,)
    assert_array_equal(run(device, lw.vecdot, noise(2, 0), noise(0)), [0, 0])
    assert run(device, kernels.outer, noise(40), noise(0)).shape == (40, 0)


def test_integers_are_pythons_and_wrap(device):
    a = np.array([7, -7, 0, -(2**63), 2**63 - 1])[:, None]
    b = np.array([2, -2, -1, 2**62])
    with np.errstate(all="ignore"):
        expected = a // b, a % b, a * b + abs(a), (a << 3) ^ (-b >> 1)
    assert_array_equal(run(device, kernels.integers, a, b), expected)
    with pytest.raises(ZeroDivisionError, match=r"item \(0, 2\)"):
        run(device, kernels.integers, a, b + 1)


def test_division_rounds_down_when_one_sign_is_known(device):
    k = np.array([2, -2, 3, -3, -1])
    expected = 7 // k, 7 % k, k // 7, k % 7
    assert_array_equal(run(device, kernels.by_length, np.ones(7), k), expected)
    expected = 40 // k, 40 % k, k // 40, k % 40
    assert_array_equal(run(device, kernels.by_length, np.ones(40), k), expected)


def test_narrow_integers_are_promoted_first(device):
    result = run(device, lw.cross, np.int32([0, 100, 0]), np.uint8([[200, 0, 0]]))
    assert_array_equal(result, [[0, 0, -20000]])


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_every_math_function(device, dtype):
    x, y = np.array([0.3, -0.7], dtype), np.array([1.6, 3.2], dtype)
    expected = kernels.functions.reference(x, y)
    assert_allclose(run(device, kernels.functions, x, y), expected, 50 * np.finfo(dtype).eps)


def test_a_sum_and_then_a_grid(device):
    x = noise(3, 300)
    assert_allclose(run(device, kernels.centred, x), x - x.mean(-1, keepdims=True), atol=1e-6)


def test_every_lane_sees_a_cell_that_one_lane_wrote(device):
    x = noise(3, 64)
    assert_array_equal(run(device, kernels.floored, x), kernels.floored.reference(x))


def test_the_nearest_row_alone(device):
    rows = np.random.default_rng(0).normal(size=(60, 40)).astype(np.float32)
    _, indices = run(device, lw.cosine_topk, rows[30:38], rows, k=1)
    assert indices[:, 0].tolist() == list(range(30, 38))


def test_a_grid_adds_to_shared_cells(device):
    places = np.arange(3000).reshape(2, 1500) ** 2 % 40
    for weight in (np.float32(1), np.float32(1e-44)):
        counts = run(device, kernels.histogram, places, np.full(1500, weight), bins=40)
        expected = [np.bincount(row, minlength=40).astype(np.float32) * weight for row in places]
        assert_array_equal(counts, expected)
    places[1, [700, 900]] = 41, -50
    with pytest.raises(IndexError, match=r"(?s)41.*item 1.*out\[places\[i\]\]"):
        run(device, kernels.histogram, places, np.ones(1500, np.float32), bins=40)


def test_a_shared_cell_counts_past_what_float32_can(device):
    # In float32, 2**24 + 1 is 2**24, so one of the two orders of addition would lose the ones.
    weights = np.float32([2**24, *[1] * 5000, 2**24])
    places = np.repeat([[0], [2]], len(weights), 1)
    out = device.put(np.full((3, 2), 7, np.float32))
    kernels.histogram(device.put(places), device.put(weights), bins=3, out=out.T)
    assert_array_equal(device.get(out).T, np.array([[1, 0, 0], [0, 0, 1]]) * (2**25 + 5000))


@pytest.mark.parametrize("channels", [20, 40])
def test_long_sums_in_cells_are_accurate(device, channels):
    x = np.full((20_000, channels), 0.1, np.float32)
    assert_allclose(run(device, kernels.channel_sums, x), np.full(channels, 2000), 1e-6)


def test_scratch_of_any_size(device):
    x = noise(50, 700, dtype=np.float64)
    assert_array_equal(run(device, kernels.backwards, x), np.cumsum(x[:, ::-1], -1))
    n = np.array([1, 5000, 3, 400])
    assert_array_equal(run(device, kernels.triangular, n), n * (n - 1) // 2)
    for huge in (2**29, 2**40):
        with pytest.raises(MemoryError, match=r"triangular: .*limit of 2 GiB"):
            run(device, kernels.triangular, np.array([1, huge]))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_the_lowest_items_exception_arrives(device, dtype):
    x = np.ones((3, 100_000), dtype)
    x[2, 5:] = -1
    x[1, 99_999] = -7.5
    with pytest.raises(ValueError, match=r"item \(1, 99999\)") as caught:
        run(device, kernels.root, x)
    assert caught.value.args == (-7.5, True, -7)
    with pytest.raises(ValueError, match=r"item \(0, 0\)"):
        run(device, kernels.root, x, floor=1e300)


def test_a_later_stage_of_an_earlier_item_fails_first(device):
    x = np.zeros((4, 50), np.float32)
    x[2, 9], x[3, 0] = 1, 2
    with pytest.raises(AssertionError, match=r"(?s)first.*item 2"):
        run(device, kernels.two_checks, x)
    x[1, 49] = 2
    with pytest.raises(AssertionError, match=r"(?s)second.*item 1"):
        run(device, kernels.two_checks, x)


@pytest.mark.parametrize("n", [2, 70])
def test_singular_matrices_are_named(device, n):
    matrices, ones = np.stack([2 * np.eye(n), np.ones((n, n))]), np.ones(n)
    with pytest.raises(lw.SingularMatrixError) as caught:
        run(device, lw.solve_vectors, matrices, ones)
    assert caught.value.indices == [(1,)]
    x = run(device, lw.solve_vectors, matrices, ones, singular="nan")
    assert_array_equal(x, [ones / 2, ones * np.nan])


def test_searches(device):
    rows = np.random.default_rng(0).normal(size=(300, 40)).astype(np.float32)
    rows[[17, 200]] = rows[3]
    unit = rows / np.linalg.norm(rows, axis=1, keepdims=True)
    scores, indices = run(device, lw.cosine_topk, rows[:5], rows, k=3)
    assert_allclose(scores, -np.sort(-unit[:5] @ unit.T)[:, :3], atol=1e-5)
    assert indices[3].tolist() == [3, 17, 200]
    found = run(device, lw.cosine_pairs, rows, threshold=1.0)
    assert_array_equal(found, [[3, 3, 17], [17, 200, 200], [1, 1, 1]])


def gradient(tensor):
    return tensor.grad.double().cpu().numpy()


def test_gradient_through_a_tape(leaf):
    values = noise(5, 60, dtype=np.float64)
    values[0, 7] = 0
    x = leaf(values)
    kernels.product(x).sum().backward()
    expected = [[np.delete(row, k).prod() for k in range(60)] for row in values]
    assert_allclose(gradient(x), expected, 1e-12)


def test_a_tape_grows_to_fit_a_while_loop(leaf):
    starts = np.array([1.5, 3e4, 20.0])
    x = leaf(starts)
    kernels.halvings(x, 1.0).sum().backward()
    plain = kernels.halvings.reference
    slopes = (plain(starts * (1 + 1e-7), 1.0) - plain(starts * (1 - 1e-7), 1.0)) / (2e-7 * starts)
    assert_allclose(gradient(x), slopes, 1e-5)


@pytest.mark.parametrize("shape", [(), (3,), (200_000, 1)])
def test_a_broadcast_inputs_gradient_is_summed_accurately(leaf, shape):
    x, y = leaf(np.ones(shape, np.float32)), leaf(np.full((200_000, 3), 0.1, np.float32))
    lw.multiply(x, y.detach()).sum().backward()
    assert_allclose(gradient(x), np.full(shape, 0.1 * y.numel() / x.numel()), 1e-5)


@pytest.mark.parametrize("batch", [(), (1,), (40,)])
def test_a_gradient_that_a_grid_adds_up_is_accurate(leaf, batch):
    rows = 100_000 // math.prod(batch)
    x, scales = leaf(np.full((*batch, rows, 3), 0.1, np.float32)), leaf(np.ones(3, np.float32))
    kernels.scaled_channels(x.detach(), scales).sum().backward()
    assert_allclose(gradient(scales), np.full(3, 10_000), 1e-6)


def test_the_gradient_of_an_empty_batch_is_zero(leaf):
    x = leaf(np.ones(3))
    kernels.distance(x, leaf(np.ones((0, 3)))).sum().backward()
    assert_array_equal(gradient(x), [0, 0, 0])


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32])
def test_gradients_of_a_grid_and_of_a_long_sum(leaf, dtype):
    def loss(outer, distance, a, b):
        return (outer(a, b).float() ** 2).mean() + distance(a, b).float().sum()

    ours = [leaf(noise(2, 50), dtype), leaf(noise(50), dtype)]
    theirs = [leaf(x.detach().double().cpu().numpy()) for x in ours]
    loss(kernels.outer, kernels.distance, *ours).backward()
    loss(lambda a, b: a[..., None] * b, lambda a, b: (a - b).norm(dim=-1), *theirs).backward()
    for x, y in zip(ours, theirs, strict=True):
        assert x.grad.dtype == dtype
        assert_allclose(gradient(x), gradient(y), atol=4 * torch.finfo(dtype).eps)


def test_bfloat16_rounds_as_pytorch_does(leaf):
    x = leaf([*noise(500), 0, 1e-40, 3e38, np.inf, np.nan], torch.bfloat16).detach()
    torch.testing.assert_close(lw.multiply(x, x[7]), x * x[7], rtol=0, atol=0, equal_nan=True)
