"""Arrays whose items lie side by side, which lanes use with no copy."""

import itertools

import numpy as np
import pytest
from forcing import HOST, NARROW, forcing
from fuzzing.schedules import THREADED, running

import lanewise as lw
from lanewise._devices.axes import Axis
from lanewise._devices.cpu.scheduling.traversal import Traversal


@lw.kernel("(n),(n)->(n)")
def weighted_running_sum(x, w, out):
    total = 0.0
    for i in range(len(x)):
        total += x[i] * w[i]
        out[i] = total


@lw.kernel("(n)->(n)")
def whole_shares(x, out):
    for i in range(len(x)):
        out[i] = 60 // x[i]


def columns(rows, n, length, dtype):
    """Items of n cells, side by side, with room between the rows that must stay untouched."""
    room = np.full((rows, n, length + 70), 77, dtype)
    return room, room[..., 3 : 3 + length].mT


@pytest.mark.parametrize("schedule", ["wide", THREADED])
def test_rows_of_any_length_are_filled_and_no_more(schedule):
    numbers, w = np.random.default_rng(0), np.arange(40, dtype=np.float32)
    with running(schedule):
        for length in (9, 16, 17, 31, 32, 33, 47, 65, 100):
            (_, x), (room, out) = (columns(5, 40, length, np.float32) for _ in range(2))
            x[...] = numbers.integers(-3, 4, x.shape)
            weighted_running_sum(x, w, out=out)
            np.testing.assert_array_equal(out, np.cumsum(x * w, -1))
            out[...] = 77
            assert (room == 77).all(), length


def test_idle_lanes_do_not_fail():
    (_, x), (_, out) = (columns(2, 40, 9, np.int64) for _ in range(2))
    x[...] = 5
    with running("wide"):
        assert (whole_shares(x, out=out) == 12).all()


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_products_whose_sides_fit_no_tile(dtype):
    numbers = np.random.default_rng(1)
    with forcing(paths=False):
        for n, k, m in (11, 9, 10), (33, 35, 50), (37, 41, 67):
            a, b = (numbers.integers(-3, 4, (7, *s)).astype(dtype) for s in ((n, k), (k, m)))
            np.testing.assert_array_equal(lw.matmul(a, b), a @ b)


@pytest.mark.parametrize("target", [HOST, NARROW], ids=["host", "narrow"])
def test_tiles_of_any_number_of_vectors_keep_within_their_rows(target):
    numbers = np.random.default_rng(2)
    a = numbers.integers(-3, 4, (3, 35, 33)).astype(np.float32)
    with running(THREADED, target):
        for m in (33, 39, 47, 48, 65, 79, 81, 131):
            (_, b), (room, out) = (columns(3, rows, m, np.float32) for rows in (33, 35))
            b[...] = numbers.integers(-3, 4, b.shape)
            np.testing.assert_array_equal(lw.matmul(a, b.mT, out=out.mT), a @ b.mT)
            out[...] = 77
            assert (room == 77).all(), m


def test_slices_cover_the_batch_and_leave_no_piece_of_a_row_short():
    for height, row, lanes, slices in itertools.product((1, 7), (5, 16, 33, 100), (8, 32), (1, 9)):
        cuts = Traversal([Axis(height, (1,)), Axis(row, (1,))], (0,), slices).cuts(lanes)
        ends = sorted({*cuts, *range(0, height * row, row)})
        assert cuts == sorted(set(cuts))
        assert (cuts[0], cuts[-1]) == (0, height * row)
        assert min(np.diff(ends)) >= min(row, lanes)


@lw.kernel("(n),(n,n)->()")
def shrunk(x, w):
    y = w @ x
    total, steps = y.sum(), 0
    while abs(total) > 0.01 and steps < 30:
        total *= y[0] * total if total > 0.3 else y[1] / 2
        steps += 1
    return total


def test_the_widest_tiles_tape_every_lanes_branches():
    numbers = np.random.default_rng(3)
    x, w = (numbers.normal(size=(rows, 40)).astype(np.float32) / 7 for rows in (64, 40))

    def gradient():
        return lw.vjp(lambda x: shrunk(x, w), x)[1](np.ones(64, np.float32))[0]

    with forcing(schedule="within"):
        expected = gradient()
    np.testing.assert_allclose(gradient(), expected, rtol=1e-2, atol=1e-5)


@pytest.mark.parametrize(("width", "dtype"), [(3, np.float32), (5, np.float32), (3, np.float64)])
def test_corners_of_larger_matrices(width, dtype):
    whole = np.random.default_rng(4).integers(-3, 4, (2, 37, 4, 7)).astype(dtype)
    a, room = whole[0, :, :3, :3], whole[1].copy()
    with running("across"):
        lw.matmul(a, whole[1, :, :3, :width], out=room[:, :3, :width])
    whole[1, :, :3, :width] = a @ whole[1, :, :3, :width]
    np.testing.assert_array_equal(room, whole[1])
