"""Types, options and statements, each against an answer that is worked out separately."""

import math

import numpy as np
import pytest
from forcing import forcing
from kernel_text import kernel_from

import lanewise as lw
from examples import box_iou, moving_average, quaternion, time_warping


@lw.kernel("(n)->()")
def total(x):
    result = 0
    for i in range(len(x)):
        result += x[i]
    return result


@pytest.mark.parametrize("example", [box_iou, moving_average, quaternion, time_warping])
def test_the_examples_hold_on_each_schedule(example, schedule):
    example.main()


def test_a_strided_view_is_summed_as_it_is_seen(schedule):
    assert total(np.arange(1.0, 7)[::2]) == 9


def test_an_output_size_may_be_a_formula(schedule):
    @lw.kernel("(n,n)->(n*(n+1)//2)")
    def upper(t, out):
        n = t.shape[0]
        for i in range(n):
            for j in range(i, n):
                out[i * n + j - i * (i + 1) // 2] = t[i, j]

    for n in (0, 4, 33):
        x = np.arange(5 * n * n, dtype=np.int16).reshape(5, n, n)
        np.testing.assert_array_equal(upper(x), x[:, *np.triu_indices(n)], strict=True)


@pytest.mark.parametrize(
    ("expression", "first", "second", "expected"),
    [
        ("a * 0.1 + 1", "float32", "float32", "float32"),
        ("a * b", "float32", "float64", "float64"),
        ("a * b", "float32", "int64", "float32"),
        ("a * b", "float16", "float16", "float16"),
        ("a * b", "int8", "uint8", "int64"),
        ("a / b", "int32", "int32", "float64"),
        ("a + b", "bool", "bool", "int64"),
        ("a < b", "float32", "int8", "bool"),
        ("int(a)", "float32", "float32", "int64"),
        ("a", "float32", "float64", "float32"),
        ("a if b > 0 else a", "uint8", "float64", "uint8"),
        ("a if b > 0 else b", "uint8", "int16", "int64"),
        ("a if b > 0 else 0", "float32", "float32", "float32"),
    ],
)
def test_an_output_takes_its_type_from_what_is_stored(expression, first, second, expected):
    kernel = kernel_from(f"def loop(a, b):\n    return {expression}\n", "(),()->()")
    a, b = np.array([100, 3]).astype(first), np.array([100, 2]).astype(second)
    result = kernel(a, b)
    assert result.dtype == expected
    wanted = [eval(expression, {"a": x.item(), "b": y.item()}) for x, y in zip(a, b, strict=True)]
    np.testing.assert_allclose(result, wanted, 1e-6)
    np.testing.assert_allclose(kernel.reference(a, b), result, 1e-6, strict=True)


def test_half_precision_is_summed_in_float32(schedule):
    assert total(np.ones((3, 4096), np.float16)).tolist() == [4096] * 3


def test_literals_do_not_widen_float32():
    kernel = kernel_from("def loop(x):\n    return (x + 1e-10) - x\n", "()->()")
    assert kernel(np.float32(1)) == 0 < kernel(np.float64(1))


def test_out_dtypes_override_and_check_the_range():
    text = "def loop(x, out):\n    out[0] = x * 2\n    return x / 4, x\n"
    kernel = kernel_from(text, "()->(),(1),()", (np.float32, "uint8", None))
    results = kernel(np.array([3, 100], np.int32))
    assert [result.dtype for result in results] == [np.float32, np.uint8, np.int32]
    assert [result.tolist() for result in results] == [[0.75, 25], [[6], [200]], [3, 100]]
    with pytest.raises(OverflowError, match="400 does not fit in uint8"):
        kernel(200)
    with pytest.raises(ValueError, match="each of the 3 outputs, got 1"):
        kernel_from(text, "()->(),(1),()", np.float32)


def test_array_outputs_start_as_zeros_even_in_out(schedule):
    @lw.kernel("(n)->(bins)")
    def histogram(labels, counts, *, bins):
        for i in range(len(labels)):
            counts[labels[i]] += 1

    labels = np.random.default_rng(0).integers(0, 4, (21, 9))
    out = np.full((21, 6), 77)
    assert histogram(labels, bins=6, out=out) is out
    np.testing.assert_array_equal(out, [np.bincount(row, minlength=6) for row in labels])


def test_integer_options_are_baked_in_and_floats_are_not():
    @lw.kernel("()->(count+1)")
    def ramp(x, out, *, count=2, step=1.0, falling=False):
        for i in range(count + 1):
            out[i] = x - i * step if falling else x + i * step

    assert ramp(1.0).tolist() == [1, 2, 3]
    assert ramp(1.0, count=1, step=0.25, falling=True).tolist() == [1, 0.75]
    assert ramp.source("llvm", 1.0, step=0.5) == ramp.source("llvm", 1.0, step=0.75)
    assert ramp.source("llvm", 1.0, falling=True) != ramp.source("llvm", 1.0)
    with pytest.raises(TypeError, match="only the keywords count, step, falling, out, got steps"):
        ramp(1.0, steps=2)
    with pytest.raises(TypeError, match="since it is a size"):
        ramp(1.0, count=2.0)
    with pytest.raises(ValueError, match="0 or more"):
        ramp(1.0, count=-2)


def test_scratch_has_the_floating_type_unless_told():
    @lw.kernel("()->(5)")
    def through_scratch(x, out):
        usual, wide, whole = np.zeros(1), np.empty(1, np.float64), np.full((1, 2), 7, np.int32)
        flags = np.zeros(2, dtype=bool)
        usual[0] = wide[0] = 2**24 + 1
        whole[0, 0] = flags[0] = flags[1] = x
        out[0], out[1] = usual[0] - 2**24, wide[0] - 2**24
        out[2], out[3], out[4] = whole[0, 0], whole[0, 1], flags[0] + flags[1]

    for run in (through_scratch, through_scratch.reference):
        assert run(np.float32(2.5)).tolist() == [0, 1, 2, 7, 2]


def swap(values, i, j):
    values[i], values[j] = values[j], values[i]


def test_a_helper_changes_an_output_whose_cells_are_used_as_indices(schedule):
    @lw.kernel("(n)->(n)")
    def argsort(x, order):
        for i in range(len(x)):
            j = i
            while j > 0 and x[order[j - 1]] > x[i]:
                swap(order, j, j - 1)
                j -= 1
            order[j] = i

    x = np.random.default_rng(0).normal(size=(37, 11))
    np.testing.assert_array_equal(argsort(x), x.argsort(), strict=True)


def test_loops_end_at_a_different_time_in_each_item(schedule):
    @lw.kernel("()->(),()")
    def smallest_factor(n):
        for divisor in range(2, n):
            if n % divisor == 0:
                break
        else:
            return n, True
        return divisor, False

    factors, is_prime = smallest_factor(np.arange(2, 200))
    expected = [next(d for d in range(2, n + 1) if n % d == 0) for n in range(2, 200)]
    assert factors.tolist() == expected
    assert is_prime.sum() == 46


@lw.kernel("(n)->()")
def kahan_sum(x):
    result = lost = 0.0
    for i in range(len(x)):
        term = x[i] - lost
        larger = result + term
        lost = (larger - result) - term
        result = larger
    return result


@pytest.mark.parametrize("length", [16, 5000])
def test_a_kahan_sum_survives(length, schedule):
    x = np.full((9, length), 2.0**-25, np.float32)
    x[:, 0] = 1
    result = kahan_sum(x)
    np.testing.assert_array_equal(result, kahan_sum.reference(x[0]))
    assert result[0] == np.float32(math.fsum(x[0])) > 1


def test_a_long_plain_sum_stays_accurate(schedule):
    x = np.broadcast_to(np.float32(0.1), (5, 1_000_003))
    np.testing.assert_allclose(total(x), 1_000_003 * float(x[0, 0]), 1e-4)


def test_a_product_is_not_fused_outside_an_accumulator(schedule):
    kernel = kernel_from("def loop(a, b):\n    return a * b - b * a + (a * b - 1)\n", "(),()->()")
    a, b = np.random.default_rng(0).normal(size=(2, 100))
    np.testing.assert_array_equal(kernel(a, b), a * b - 1)


@lw.kernel("(n,m),(n,m)->(n,m),(m),(5)")
def grid_sums(x, labels, doubled, columns, bins):
    n, m = x.shape
    for i, j in lw.grid(n, m):
        doubled[i, j] = 2 * x[i, j]
        columns[j] += x[i, j]
        bins[labels[i, j]] += x[i, j]


def test_one_large_grid_item_is_shared_out_and_the_same_for_any_thread_count(monkeypatch):
    from lanewise._devices.cpu import launch

    splits, choose = [], launch.choose_split
    monkeypatch.setattr(launch, "choose_split", lambda *a: splits.append(choose(*a)) or splits[-1])
    rng = np.random.default_rng(0)
    x, labels = rng.random((1500, 700), np.float32), rng.integers(0, 5, (1500, 700), np.int8)
    runs = []
    for threads in (1, 2, 5):
        with forcing(threads=threads):
            runs.append(grid_sums(x, labels))
    assert max(len(split.cuts) for split in splits if split) > 3
    for doubled, columns, bins in runs:
        np.testing.assert_array_equal(doubled, 2 * x)
        np.testing.assert_allclose(columns, x.sum(0, np.float64), 1e-5)
        np.testing.assert_allclose(bins, np.bincount(labels.ravel(), x.ravel()), 1e-4)
        assert (columns.tobytes(), bins.tobytes()) == (runs[0][1].tobytes(), runs[0][2].tobytes())
    labels[1200, 3] = 5
    with pytest.raises(IndexError, match="index 5 is out of bounds"):
        grid_sums(x, labels)


def test_grid_is_ordinary_python_too():
    assert list(lw.grid(3)) == [0, 1, 2]
    assert list(lw.grid(2, 3)) == list(np.ndindex(2, 3))
