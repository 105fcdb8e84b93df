"""NVRTC's optimised PTX gives the right values, with no data race.

By default each operator takes one of the sizes and types; LANEWISE_CUDA_FULL=1 runs them all.
"""

import itertools

import cuda_kernels as kernels
import numpy as np
import pytest
import torch
from forcing import forcing
from fuzzing.families import trial
from fuzzing.programs import program_count
from numpy.testing import assert_allclose, assert_array_equal
from sampling import FULL, one_in
from table import TABLE

import lanewise as lw
from lanewise._compiler import ir
from lanewise._compiler.builder import Builder
from lanewise._devices.job import Job, Layout
from lanewise._hosts.numpy import NUMPY

SIZES = (40, 3, 9)
FAMILIES = ("stores", "mixed", "rows", "scans", "arrays", "rows", "stores", "formulas", "types")
DTYPES = ("float32", "float64", "float16", "int32")


def noise(*shape, dtype=np.float32):
    return np.random.default_rng(sum(shape)).random(shape).astype(dtype)


@pytest.mark.parametrize("kernel", kernels.BY_WARPS, ids=lambda kernel: kernel.__name__)
def test_lanes_hand_values_to_each_other(interpreter, kernel):
    # Quarters add up exactly in any order.
    x = np.random.default_rng(0).integers(0, 8, (5, 70)).astype(np.float32) / 4
    assert_allclose(np.hstack(kernel(x)), np.hstack(kernel.reference(x)), atol=1e-6)
    assert any("One warp" in each.source for each in interpreter.launches)


@pytest.mark.parametrize("kernel", kernels.NOT_BY_WARPS, ids=lambda kernel: kernel.__name__)
def test_passes_that_depend_on_each_other_stay_in_order(interpreter, kernel):
    x = np.random.default_rng(0).integers(0, 8, (2, 70)).astype(np.float32) / 4
    assert_array_equal(kernel(x), kernel.reference(x))


@pytest.mark.parametrize("k", [1, 3])
def test_the_nearest_rows(interpreter, k):
    rows = np.random.default_rng(0).normal(size=(60, 40)).astype(np.float32)
    unit = rows / np.linalg.norm(rows, axis=1, keepdims=True)
    _, indices = lw.cosine_topk(rows[30:38], rows, k=k)
    assert_array_equal(indices, np.argsort(-unit[30:38] @ unit.T)[:, :k])


def test_a_whole_warp_fails_together(interpreter):
    x = noise(6, 70)
    x[[2, 4], 0] = -1000
    with pytest.raises(AssertionError, match=r"(?s)negative.*item 2"):
        kernels.positive_total(x)
    assert "One warp" in interpreter.launches[-1].source


def test_lanes_agree_on_the_sign_of_a_nan(interpreter):
    x = np.tile([np.nan, -np.nan], 32)
    assert set(kernels.sign_of_total(x)) in ({1}, {-1})


@pytest.mark.parametrize("weight", [np.float32(1), np.float32(1e-44), np.float64(0.5), np.int64(3)])
def test_a_grid_adds_to_shared_cells(interpreter, weight):
    places = np.arange(200).reshape(2, 100) ** 2 % 7
    counts = kernels.histogram(places, np.full(100, weight), bins=7)
    assert_array_equal(
        counts, [np.bincount(row, minlength=7).astype(weight.dtype) * weight for row in places]
    )


def test_an_elementwise_output_may_be_its_input(interpreter):
    x = noise(300)
    expected = x * x
    assert_array_equal(lw.multiply(x, x, out=x), expected)


@pytest.mark.parametrize(("skew", "width"), [(0, 4), (0, 5), (0, 6), (4, 4), (8, 4), (1, 4)])
def test_vector_loads_are_aligned(interpreter, skew, width):
    memory = np.zeros(1024, np.uint8)
    start = -memory.ctypes.data % 16 + skew
    x = memory[start:][: 20 * width].view(np.float32).reshape(5, width)[::-1, :4]
    x[...] = np.arange(20).reshape(5, 4)
    assert_array_equal(lw.vecdot(x, x), np.vecdot(x, x))


def test_a_vector_load_stops_at_the_end_of_its_array(interpreter):
    x, shared = noise(5, 4)[:, :3], noise(3)
    assert_allclose(lw.vecdot(x, shared), np.vecdot(x, shared), 1e-6)


def test_integers_are_pythons_and_wrap(interpreter):
    a = np.array([7, -7, 0, -(2**63), 2**63 - 1])[:, None]
    b = np.array([2, -2, -1, 2**62])
    with np.errstate(all="ignore"):
        expected = a // b, a % b, a * b + abs(a), (a << 3) ^ (-b >> 1)
    assert_array_equal(kernels.integers(a, b), expected)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_every_math_function(interpreter, dtype):
    x, y = np.array([0.3, -0.7], dtype), np.array([1.6, 3.2], dtype)
    expected = kernels.functions.reference(x, y)
    assert_allclose(kernels.functions(x, y), expected, 50 * np.finfo(dtype).eps)
    large = np.array([1e6, -3e12, 1e30], dtype)
    assert_allclose(kernels.sine(large), np.sin(large), 4 * np.finfo(dtype).eps)


@pytest.mark.parametrize("stand_in", ["interpreter", "emulator"])
@pytest.mark.parametrize("dtype", ["float32", "float64", "int64", "bool"])
def test_a_constant_table(request, stand_in, dtype):
    values = (
        [0, -1.5, np.inf, np.nan, -0.0, 1e-40] if "float" in dtype else [0, -(2**63), -1, 0, 5, 7]
    )
    data = np.array(values).astype(dtype).reshape(2, 3)
    builder, shape = Builder(), (ir.integer(2), ir.integer(3))
    table, out = (ir.Array(role, role, dtype, dtype, shape) for role in ("input", "output"))
    table.data = data
    builder.copy(table, out)
    program = ir.Program("lookup", [], [out], {}, {}, builder.block)
    result = np.ones_like(data)
    job = Job("lookup", program, (), {}, (Layout(dtype, (), result.strides),), (False,), 6)
    request.getfixturevalue(stand_in).prepare(job, NUMPY)([result], ())
    assert result.tobytes() == data.tobytes()


def test_gradients_with_a_tape_and_with_a_shared_input(interpreter):
    values = noise(40, 50, dtype=np.float64) + 0.5
    ours, theirs = (
        [torch.tensor(x, requires_grad=True) for x in (values, values[0] + 1)] for _ in "ab"
    )
    (kernels.distance(*ours) + kernels.product(ours[0])).sum().backward()
    ((theirs[0] - theirs[1]).norm(dim=-1) + theirs[0].prod(-1)).sum().backward()
    for x, y in zip(ours, theirs, strict=True):
        assert_allclose(x.grad, y.grad, 1e-11)


def operator_cases():
    if FULL:
        return itertools.product(TABLE, SIZES, DTYPES)
    return zip(TABLE, itertools.cycle(SIZES), itertools.cycle(DTYPES))


@pytest.mark.parametrize(("row", "size", "dtype"), one_in(2, operator_cases()), ids=str)
def test_operator(interpreter, row, size, dtype):
    size = min(size, 9 if FULL else 5) if row.name.startswith("solve") else size
    inputs = row.make(np.random.default_rng(size), 50 if size == 3 else 2, size, dtype)
    with forcing(paths=False):
        result = row(*inputs)
    expected = row.expected(*(x.astype(np.float64) for x in inputs))
    assert interpreter.launches
    slack = 8 * np.finfo(result.dtype).eps if result.dtype.kind == "f" else 0
    assert_allclose(result, expected, slack, slack * np.abs(expected).max())


@pytest.mark.parametrize("number", one_in(2, range(program_count(54))))
def test_random_program(interpreter, monkeypatch, number):
    if number % 4 > 1:
        monkeypatch.setattr("lanewise._devices.cuda.long_rows.MIN_STEPS", 32)
    family = FAMILIES[number % len(FAMILIES)]
    for seed in itertools.count(100 * number):
        case = trial(family, seed)._replace(schedule=None)
        print(case)
        if case.run():
            break
    assert interpreter.launches
