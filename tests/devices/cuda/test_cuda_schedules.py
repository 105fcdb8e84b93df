"""Each schedule is taken where it should be, and its optimised PTX is right and free of races."""

import random
import re

import cuda_kernels as kernels
import numpy as np
import pytest
import torch
from forcing import forcing
from numpy.testing import assert_allclose, assert_array_equal

import lanewise as lw
from lanewise._devices.cuda import launch, long_rows, nvrtc
from lanewise._devices.cuda.source import reciprocal


def noise(*shape, dtype=np.float32):
    return np.random.default_rng(sum(shape)).random(shape).astype(dtype)


def ptx_of(launched):
    return nvrtc.compile_for(launched.source, "compute_90").ptx.decode()


def serial_loops(source):
    return re.findall(r"for \(i64 \w+_\d+ = 0;.*", source.partition("__global__")[2])


def test_a_warp_shares_softmax_and_log_sum_exp(interpreter):
    x = 50 * noise(5, 100)
    expected = torch.logsumexp(torch.tensor(x), -1).numpy()
    assert_allclose(kernels.log_sum_exp(x), expected, 1e-6)
    assert_allclose(kernels.softmax(x), np.exp(x - expected[:, None]), 1e-4)
    for each in interpreter.launches:
        assert "One warp" in each.source
        assert not serial_loops(each.source)


@lw.kernel("(n)->()")
def reduced(x):
    return np.logaddexp.reduce(x)


def test_a_warp_shares_numpys_log_sum_exp(interpreter):
    x = 50 * noise(6, 100)
    x[1], x[2, 7], x[3, 70], x[4, :99] = -np.inf, np.inf, np.nan, -np.inf
    with np.errstate(invalid="ignore"):
        assert_allclose(reduced(x), np.logaddexp.reduce(x.astype(float), -1), 1e-6)
    assert not serial_loops(interpreter.launches[-1].source)


@lw.kernel("(n)->(n)")
def cumulated(x):
    return np.cumsum(x)


def test_an_output_that_is_set_throughout_is_not_cleared_first(interpreter):
    x = np.round(noise(33, 70))
    assert_array_equal(cumulated(x), x.cumsum(-1))
    assert len(interpreter.launches) == 1


def test_a_warp_keeps_the_pass_that_the_plain_loop_would(interpreter):
    rng = np.random.default_rng(0)
    pools = [0.0, -0.0], [0, 1, -1], [0, -0.0, -1], [np.nan], [*range(40), np.nan], [np.inf]
    x = np.float32([rng.choice(pool, 75) for pool in pools for _ in range(4)])
    for result, expected in zip(kernels.extremes(x), kernels.extremes.reference(x), strict=True):
        assert_array_equal(result, expected)
    found = kernels.extremes(x[:4])
    assert_array_equal(np.signbit(found[0]), np.signbit(x[:4, -1]))
    assert_array_equal(np.signbit(found[2]), np.signbit(x[:4, -1]))
    assert "One warp" in interpreter.launches[-1].source
    assert not serial_loops(interpreter.launches[-1].source)


def test_one_long_row_is_shared_by_many_blocks(interpreter):
    a, b = noise(2, 2**16 + 3), noise(2**16 + 3)
    assert_allclose(lw.vecdot(a, b), np.vecdot(a.astype(float), b), 1e-6)
    assert [each.threads for each in interpreter.launches] == [2 * 512 * 32, 128]


@pytest.fixture
def short_rows_are_long(monkeypatch):
    monkeypatch.setattr(long_rows, "MIN_STEPS", 64)


def test_long_rows_with_scratch_branches_and_gradients(interpreter, short_rows_are_long):
    ours, theirs = (torch.tensor(noise(2, 700, dtype=float), requires_grad=True) for _ in "ab")
    result = kernels.softmax(ours)
    assert [each.threads >= 2 * 32 * 32 for each in interpreter.launches] == [True] * 4
    assert_allclose(result.detach(), theirs.softmax(-1).detach(), 1e-13)
    result.square().sum().backward()
    theirs.softmax(-1).square().sum().backward()
    assert_allclose(ours.grad, theirs.grad, atol=1e-18)
    interpreter.launches.clear()
    x = noise(3, 700)
    lengths = lw.length(x * np.float32([[1], [1e30], [0]]))
    assert_allclose(lengths, np.linalg.norm(x, axis=1) * [1, 1e30, 0], 1e-6)
    assert len(interpreter.launches) == 4


def test_a_long_row_fails_at_its_first_fault(interpreter, short_rows_are_long):
    places = np.zeros((3, 700), int)
    places[1, [300, 650]], places[2, 0] = (41, 42), 43
    with pytest.raises(IndexError, match=r"41.*item 1"):
        kernels.gathered_sum(noise(40), places)
    assert "grid index" in interpreter.launches[1].source


@pytest.mark.parametrize("workers", [2**27, 40])
def test_a_scan_moves_its_rows_through_shared_memory(interpreter, monkeypatch, workers):
    monkeypatch.setattr(launch, "MAX_THREADS", workers)
    x, rates = noise(3, 50, 70), noise(50)
    assert_array_equal(kernels.smoothed(x, rates), kernels.smoothed.reference(x, rates))
    (source,) = {each.source.partition("__global__")[2] for each in interpreter.launches}
    assert source.count("load_tile") == source.count("store_tile") == 1


def test_the_threads_of_a_scan_touch_neighbouring_cells(interpreter, monkeypatch):
    logs = []
    monkeypatch.setattr("ptx.races.check", logs.append)
    kernels.smoothed(noise(32, 64), 0.5)
    moves = [access for access in logs[-1] if "global" in access.instruction and access.size == 4]
    assert len(moves) >= 2 * 64
    assert all(np.ptp(access.addresses) < 128 for access in moves)


def test_the_gradient_of_a_scan(interpreter):
    x, rates = noise(40, 50, dtype=float), noise(40, dtype=float)
    ours, theirs = ([torch.tensor(a, requires_grad=True) for a in (x, rates)] for _ in "ab")
    kernels.smoothed(*ours).square().sum().backward()
    level = total = 0
    for column in theirs[0].T:
        level = level + theirs[1] * (column - level)
        total = total + level.square().sum()
    total.backward()
    for a, b in zip(ours, theirs, strict=True):
        assert_allclose(a.grad, b.grad, 1e-11, 1e-13)
    assert "load_tile" in interpreter.launches[-1].source


@pytest.mark.parametrize(
    ("shapes", "dtype", "pack"),
    [
        ([(1001,), (1001,)], np.float32, 4),
        ([(1003,), ()], np.float16, 8),
        ([(30, 1, 6), (7, 1)], np.float64, 2),
        ([(60, 7), (7,)], np.float32, None),
    ],
)
def test_elementwise_kernels_move_16_bytes_and_never_divide(interpreter, shapes, dtype, pack):
    a, b = (noise(*shape, dtype=dtype) for shape in shapes)
    assert_array_equal(lw.add(a, b), a + b)
    (launched,) = interpreter.launches
    assert f"One thread per {f'{pack} items' if pack else 'item'}." in launched.source
    ptx = ptx_of(launched)
    assert not re.search(r"\b(div|rem)\.", ptx)
    for move in ("ld", "st") if pack else ():
        assert re.search(rf"{move}\.global[.\w]*\.(v4\.\w32|v2\.\w64)", ptx)


@lw.kernel("(m,n),(m),(n)->(m,n)")
def rescaled(x, rows, columns):
    return np.where(x > 0.5, x * rows[:, None], np.arange(x.shape[1], dtype=x.dtype)) + columns


@pytest.mark.parametrize(
    ("width", "pitch", "step", "is_skewed"),
    [(40, 44, 1, False), (42, 44, 1, True), (40, 42, 1, True), (40, 80, 2, False)],
)
def test_a_grid_moves_packs_whatever_its_rows(interpreter, width, pitch, step, is_skewed):
    x, rows, columns = noise(2, 35, pitch)[..., ::step][..., :width], noise(2, 35), noise(width)
    assert_array_equal(rescaled(x, rows, columns), rescaled.reference(x, rows, columns))
    (launched,) = interpreter.launches
    assert "per 4 grid indices" in launched.source
    assert ("skew_of" in launched.source) == is_skewed


@lw.kernel("()->(),()")
def revisited(x, total, flag):
    for i in lw.grid(100):
        total[()] += x * i
    total[()] *= 2
    if x > 0.5:
        flag[()] = 1


def test_a_pack_keeps_what_an_earlier_launch_stored(interpreter):
    x = np.round(noise(300))
    assert_array_equal(revisited(x), [x * 9900, x])


def test_packs_in_place_and_at_any_alignment(interpreter):
    x = noise(1000)
    for part in (x[:999], x[1:]):
        expected = part * part
        assert_array_equal(lw.multiply(part, part, out=part), expected)
    assert ["4 items" in each.source for each in interpreter.launches] == [True, False]


def test_triangles_and_shared_gradients_never_divide(interpreter):
    x = noise(3, 2, 40, 40)[:, ::-1]
    assert_array_equal(lw.unpack_triangle(lw.pack_triangle(x)), np.triu(x))
    scale = torch.ones(3, requires_grad=True)
    lw.multiply(scale, torch.ones(200, 3)).sum().backward()
    assert scale.grad.tolist() == [200] * 3
    assert not any(re.search(r"\b(div|rem)\.", ptx_of(each)) for each in interpreter.launches)


def test_a_reciprocal_gives_every_quotient():
    chooser = random.Random(0)
    for bits in range(63):
        for divisor in (2**bits, 2**bits + 1, 2 ** (bits + 1) - 1, chooser.randint(1, 2**bits)):
            magic, shift = reciprocal(divisor)
            top = (2**63 - 1) // divisor * divisor
            for n in (0, divisor - 1, divisor, top - 1, top, 2**63 - 1):
                assert 2 * n * (int(np.int64(magic)) % 2**64) >> 64 + shift == n // divisor


def test_only_checks_that_can_fail_at_these_sizes_wait(interpreter):
    x, taps = noise(2, 90), noise(41)
    expected = kernels.correlated.reference(x, taps, k=50)
    assert_allclose(kernels.correlated(x, taps, k=50), expected, 1e-6)
    assert not any("lowest" in each.source for each in interpreter.launches)
    with pytest.raises(IndexError, match="90"):
        kernels.correlated(x, taps, k=51)
    with pytest.raises(AssertionError, match="too many taps"):
        kernels.correlated(x, noise(91), k=50)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_products_stay_half_for_the_library(capture, monkeypatch, dtype):
    given, matmul = [], torch.matmul
    monkeypatch.setattr(
        torch, "matmul", lambda a, b, out: given.extend([a.dtype, b.dtype]) or matmul(a, b, out=out)
    )
    a = torch.tensor(noise(40, 40)).to(dtype)
    with forcing(paths=True):
        torch.testing.assert_close(lw.matmul(a, a), a @ a)
        torch.testing.assert_close(lw.transform(a, a), a @ a.T)
    assert given == [dtype] * 4
