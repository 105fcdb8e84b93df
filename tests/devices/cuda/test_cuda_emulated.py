"""The operator table and random programs, as CUDA text on the CPU.

Sizes 3, 9 and 40 reach a thread per item, a thread per grid index and a warp per row. By default
each operator takes some of the combinations; LANEWISE_CUDA_FULL=1 runs them all.
"""

import itertools

import numpy as np
import pytest
import torch
from forcing import forcing
from fuzzing.derivatives import MODES, check_derivative
from fuzzing.programs import assert_same_outcome, program_count, write_program
from sampling import FULL, one_in
from table import TABLE

SIZES = (3, 9, 40)
DTYPES = ("float32", "float64", "float16", "int32")


def forward_cases():
    if FULL:
        return itertools.product(TABLE, SIZES, DTYPES)
    dtypes = itertools.cycle(DTYPES)
    return [(row, size, next(dtypes)) for row in TABLE for size in SIZES]


@pytest.mark.parametrize(("row", "size", "dtype"), one_in(7, forward_cases()), ids=str)
def test_operator(emulator, row, size, dtype):
    inputs = row.make(np.random.default_rng(size), (3, 50) if size == 3 else 2, size, dtype)
    with forcing(paths=False):
        result = row(*inputs)
    expected = row.expected(*(x.astype(np.float64) for x in inputs))
    assert emulator.launches
    assert result.shape == expected.shape
    slack = 8 * np.finfo(result.dtype).eps if result.dtype.kind == "f" else 0
    np.testing.assert_allclose(result, expected, slack, slack * np.abs(expected).max())


def backward_cases():
    return itertools.product(TABLE, SIZES) if FULL else zip(TABLE, itertools.cycle(SIZES[::-1]))


@pytest.mark.parametrize(("row", "size"), one_in(4, backward_cases()), ids=str)
def test_gradient_against_a_difference(emulator, row, size):
    rng = np.random.default_rng(size)
    inputs = row.make(rng, 70 if size == 3 else 2, size, np.float64)
    tensors = [torch.tensor(x, requires_grad=True) for x in inputs]
    with forcing(paths=False):
        result = row(*tensors)
        seed = rng.normal(size=result.shape)
        result.backward(torch.tensor(seed))
    assert emulator.launches
    for k, tensor in enumerate(tensors):
        step = 1e-6 * rng.normal(size=tensor.shape)
        up, down = (
            row.expected(*inputs[:k], inputs[k] + s, *inputs[k + 1 :]) for s in (step, -step)
        )
        change = np.sum(tensor.grad.numpy() * step)
        assert change == pytest.approx(np.sum((up - down) * seed) / 2, rel=1e-5, abs=1e-12)


@pytest.mark.parametrize("seed", one_in(4, range(program_count(30))))
def test_random_program(emulator, seed):
    program = write_program(seed)
    print(program)
    assert_same_outcome(program, program.run)
    assert emulator.launches


@pytest.mark.parametrize("mode", one_in(len(MODES), MODES))
def test_random_derivatives(emulator, mode):
    count, compared = max(program_count(30) // 10, 1), 0
    for seed in itertools.count(1000 * MODES.index(mode)):
        program = write_program(seed, differentiable=True)
        print(program)
        compared += not program.raises and check_derivative(program, mode, None)
        if compared == count:
            break
    assert emulator.launches
