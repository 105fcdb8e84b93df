"""Loops that run a pass in each lane must give the plain loop's bits, ties and errors."""

import math
import re

import numpy as np
import pytest
import torch
from arrays import against_protected_page
from forcing import HOST, NARROW, forcing
from fuzzing.schedules import THREADED, running
from kernel_text import function_from, kernel_from

import lanewise as lw

UPDATES = {
    "max": ("best = max(best, x[i])", True),
    "largest size": ("best = max(best, abs(x[i]))", True),
    "least size": ("if abs(x[i]) < best: best = abs(x[i])", True),
    "last size": ("if abs(x[i]) >= best: best = abs(x[i])", True),
    "min, new first": ("best = min(x[i], best)", False),
    "np.maximum": ("best = np.maximum(best, x[i])", True),
    "np.minimum, new first": ("best = np.minimum(x[i], best)", True),
    "first largest": ("if x[i] > best: best, place = x[i], i", True),
    "last smallest": ("if best >= x[i]: best, place = x[i], i", True),
    "first NaN": ("if x[i] > best or (x[i] != x[i] and best == best): best, place = x[i], i", True),
    "skipping NaN": ("if best != best or x[i] > best: best, place = x[i], i", True),
    "and": ("if i % 3 and abs(x[i]) < best: best, place = abs(x[i]), i", True),
    "nested": ("if i % 3:\n            if x[i] > best: best, place = x[i], i", True),
    "stored": ("t[i] = -x[i]\n        if t[i] > best: best, place = t[i], i", True),
    "last match": ("if x[i] > 0: best, place = x[i], i", True),
    "NaN restarts": ("if not x[i] <= best: best, place = x[i], i", False),
    "any change": ("if x[i] != best: best, place = x[i], i", False),
    "another value": ("if x[i] > best: best, place = -x[i], i", False),
    "counted": ("if x[i] > best: best, place = x[i], place + 1", False),
    "overwritten": ("t[i] = x[i]\n        if t[i] > best: t[i] = 0.0; best = t[i]", False),
}


def search(update):
    text = f"""
def loop(x, best, count):
    place, t = -1, np.empty(len(x))
    for i in range(min(count, len(x))):
        {update}
    return best, place
    """
    return kernel_from(text, "(n),(),()->(),()")


@pytest.mark.parametrize(("update", "is_vectorised"), UPDATES.values(), ids=UPDATES)
def test_a_search_keeps_the_plain_loops_ties_zeros_and_nans(update, is_vectorised):
    rng, kernel = np.random.default_rng(0), search(update)
    kinds = [[0.0, -0.0], [0.0, -0.0, 1, -1], [1, -1] * 40 + [np.nan, np.inf], [np.nan]]
    x = np.float32([rng.choice(kind, 150) for kind in kinds * 20])
    inputs = (
        x,
        np.float32(rng.choice([0, -0.0, -np.inf, np.inf, np.nan], 80)),
        rng.integers(-5, 200, 80),
    )
    with forcing(schedule="across"):
        expected = kernel(*inputs)
    with forcing(schedule="within"):
        found = kernel(*inputs)
        assert bool(re.search(r"fcmp \w+ <", kernel.source("llvm", *inputs))) == is_vectorised
    np.testing.assert_array_equal(found, kernel.reference(*inputs))
    assert found[0].tobytes() == expected[0].tobytes()


@lw.kernel("(n),(n)->(n),(),()")
def edges(x, y, out):
    n, total, count = len(x), 0.0, 0
    for i in range(n):
        if i > 0:
            out[n - 1 - i] = x[i - 1] * 2
        if i + 1 < n and y[n - 2 - i] > 0:
            total += x[i + 1]
            count += 1
    return total, count


@pytest.mark.parametrize("target", [HOST, NARROW], ids=["host", "narrow"])
@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_idle_lanes_touch_no_memory(dtype, target):
    rng = np.random.default_rng(0)
    with forcing(schedule="within", target=target):
        for n in 19, 33, 64, 131:
            x, y = rng.integers(-4, 5, (2, n)).astype(dtype)
            for side in "start", "end":
                found = edges(against_protected_page(x, side), against_protected_page(y, side))
                for one, other in zip(found, edges.reference(x, y), strict=True):
                    np.testing.assert_array_equal(one, other)


@lw.kernel("(n),(n)->()")
def checked_total(x, places):
    total = 0.0
    for i in range(len(x)):
        if x[i] < 0:
            raise ValueError(f"{x[i]} at {i}")
        total += x[places[i]] * x[i] + 1
    return total


@lw.kernel("(n)->(),()")
def last_of_each_sign(x):
    positive = negative = 0.0
    for i in range(len(x)):
        if x[i] > 0:
            positive = 2 * x[i]
        else:
            negative = 3 * x[i]
    return positive, negative


def test_each_side_of_a_branch_keeps_its_own_last_pass():
    x = np.random.default_rng(0).normal(size=(3, 301))
    found, pullback = lw.vjp(last_of_each_sign, x)
    np.testing.assert_array_equal(found, last_of_each_sign.reference(x))
    expected = 2 * (2 * x == found[0][:, None]) + 3 * (3 * x == found[1][:, None])
    np.testing.assert_array_equal(pullback((np.ones(3), np.ones(3)))[0], expected)


def test_the_first_pass_to_fail_is_the_one_reported():
    x, places = np.ones(100), np.arange(100)
    with forcing(schedule="within"):
        assert checked_total(x, places) == 200
        x[[70, 69]] = -1, -2
        with pytest.raises(ValueError, match=r"-2\.0 at 69"):
            checked_total(x, places)
        places[68] = 123
        with pytest.raises(IndexError, match="123"):
            checked_total(x, places)


@lw.kernel("(n)->(n)")
def steps_to_one(start, out):
    for i in lw.grid(len(start)):
        last, k = np.zeros(2, np.int64), start[i]
        while k > 1:
            k = 3 * k + 1 if k % 2 else k // 2
            last[k % 2] += 1
        out[i] = last[0] + 1000 * last[1] + math.sqrt(4.0)


def test_each_pass_may_hold_a_loop_and_scratch_of_its_own():
    start = np.arange(77)
    np.testing.assert_array_equal(steps_to_one(start), steps_to_one.reference(start))
    assert "x i64>" in steps_to_one.source("llvm", start)


@lw.kernel("(n)->(n)")
def softmax(x, out):
    largest = -math.inf
    for i in range(len(x)):
        largest = max(largest, x[i])
    total = 0.0
    for i in range(len(x)):
        out[i] = math.exp(x[i] - largest)
        total += out[i]
    for i in range(len(x)):
        out[i] /= total


@lw.kernel("(n,2),(2)->(),()")
def nearest(points, x):
    best, weight, total = 3.0 + x[0], x[1], 0.0
    for i in range(len(points)):
        distance = (points[i, 0] - x[0]) ** 2 + (points[i, 1] - x[1]) ** 2
        total += distance
        if distance < best:
            best, weight = distance, points[i, 0] * x[1]
    return best * weight, total


def torch_nearest(points, x):
    distances = ((points - x[:, None]) ** 2).sum(-1)
    best, place = torch.cat([3 + x[:, :1], distances], 1).min(1, keepdim=True)
    weights = torch.cat([x[:, 1:], points[..., 0] * x[:, 1:]], 1)
    return (best * weights.gather(1, place))[:, 0], distances.sum(1)


@pytest.mark.parametrize(
    ("kernel", "expected", "shapes"),
    [
        (softmax, lambda x: x.softmax(-1), [(9, 3001)]),
        (nearest, torch_nearest, [(29, 50, 2), (29, 2)]),
    ],
    ids=["softmax", "nearest"],
)
def test_gradients_through_a_search(kernel, expected, shapes, schedule):
    torch.manual_seed(0)
    inputs = [(4 * torch.randn(shape, dtype=torch.float64)).requires_grad_() for shape in shapes]

    def derivatives(function):
        results = function(*inputs)
        loss = sum(part.sin().sum() for part in (results if type(results) is tuple else [results]))
        slopes = torch.autograd.grad(loss, inputs, create_graph=True)
        return slopes, torch.autograd.grad(sum(slope.square().sum() for slope in slopes), inputs)

    torch.testing.assert_close(derivatives(kernel), derivatives(expected))


@pytest.mark.parametrize("width", [2, 3, 4])
def test_columns_of_short_rows_stay_within_the_array(width):
    text = """
    def loop(points, out):
        total = 0.0
        for i in range(FIRST, len(points)):
            out[i] = points[i, 0] * 3 + points[i, -1] / (1 + points[i, 1] ** 2)
            total += points[i, 1] * points[i, 0] * points[i, 1] + (points[i, 0] if i % 3 else 1)
        return total
    """
    function = function_from(text, FIRST=width % 2)
    kernel = lw.kernel("(n,d)->(n),()")(function)
    for rows, side in (33, "end"), (131, "end"), (200, "start"):
        points = against_protected_page(np.arange(rows * width).reshape(rows, width) % 7.0, side)
        out = np.zeros(rows)
        total = function(points, out)
        np.testing.assert_equal(kernel(points), (out, total))


@pytest.mark.parametrize("size", [17, 200])
def test_a_cell_is_read_before_it_is_overwritten_under_the_same_mask(size):
    """LLVM 22 moves such a load past the store, in our vector loops and in its own."""

    def take(x, is_wanted, count, out):
        left, total = x.copy(), 0.0
        for i in range(min(count, len(x))):
            total += left[i]
            left[i] = 0.0
        for i in range(len(x)):
            held = 1.0
            if is_wanted[i]:
                held = left[i]
                left[i] = 0.0
            out[i] = held
        return total + left[count]

    x, expected = np.random.default_rng(0).integers(-9, 9, size).astype(float), np.zeros(size)
    total = take(x, x > 0, 3, expected)
    with forcing(schedule="within"):
        found = lw.kernel("(n),(n),()->(n),()")(take)(x, x > 0, 3)
    np.testing.assert_array_equal(found[0], expected)
    assert found[1] == total


@pytest.mark.parametrize("cell", ["j // 2", "places[j] % 8", "places[0] % 8 if x[j] > -9 else 0"])
def test_passes_that_add_to_one_cell_lose_no_term(cell):
    """LLVM 22 forgets that they clash, once other rows make it test for overlap as it runs."""
    text = f"""
    def loop(x, places, rows, sums):
        for j in range(len(x)):
            value = x[j]
            for i in range(16):
                value = (value * value + i) / (3 + value * value)
                rows[i, j] = value
            sums[{cell}] += value
    """
    kernel = lw.kernel("(n),(n)->(16,n),(n)")(function_from(text))
    inputs = np.random.default_rng(0).random(64), np.arange(64) // 5
    with forcing(schedule="within"):
        np.testing.assert_allclose(kernel(*inputs)[1], kernel.reference(*inputs)[1], rtol=1e-12)


def test_many_shared_numbers_are_each_tested_for_zero():
    """Packed into one mask of 96 lanes, these tests came out wrong in LLVM 22's AVX-512 code."""

    @lw.kernel("(m,k),(k,n)->(m,n),(n)")
    def paired_totals(a, b, out, sums):
        for i in range(len(a)):
            for j in range(b.shape[1]):
                total = 0.0
                for k in range(len(b) - 1):
                    total += a[i, k] * b[k, j]
                out[i, j] = 1.0
                sums[j // 2] -= total

    numbers = np.random.default_rng(0)
    a, da = numbers.normal(size=(3, 17, 18)).mT, numbers.normal(size=(3, 18, 17))
    b, db = numbers.normal(size=(3, 17, 6)), numbers.normal(size=(6, 17, 3)).T
    with running(THREADED):
        found = lw.jvp(paired_totals, (a, b), (da, db))[1][1]
    np.testing.assert_allclose(found, paired_totals(a, db)[1] + paired_totals(da, b)[1], atol=1e-11)
