"""Matrices that are too large for lanes, and are eliminated a panel at a time."""

import numpy as np
import pytest
import torch

import lanewise as lw

# They end a panel, or a vector, or both, or neither.
SIZES = (45, 48, 49, 64, 67, 95)


def systems(count, n, columns, dtype=np.float64):
    numbers = np.random.default_rng([count, n, columns])
    return (numbers.normal(size=(count, n, k)).astype(dtype) for k in (n, columns))


def assert_solves(a, x, b):
    """Within the residual that LAPACK's tests allow, which a missed pivot would exceed."""
    allowed = a.shape[-1] * np.finfo(x.dtype).eps * abs(a).max() * abs(x).max()
    assert abs(a.astype(float) @ x - b).max() <= allowed


@pytest.mark.parametrize(("dtype", "columns"), [(np.float32, 3), (np.float64, 35)])
def test_stacks_in_any_layout(dtype, columns):
    for n in SIZES:
        a, b = systems(9, n, columns, dtype)
        a[:, range(n), range(n)] = 0
        assert_solves(a, x := lw.solve(a, b), b)
    np.testing.assert_array_equal(lw.solve(np.asfortranarray(a), b), x)


def test_one_matrix_for_many_vectors():
    for n in SIZES:
        (a,), (b,) = systems(1, n, 50)
        assert_solves(a, lw.solve_vectors(a, b.T).T, b)


@pytest.mark.parametrize("columns", [1, 35])
def test_gradients_solve_with_the_transpose(columns):
    for n in 49, 64:
        a, b = (torch.tensor(x, requires_grad=True) for x in systems(8, n, columns))
        ours, theirs = (
            torch.autograd.grad(solve(a, b).sin().sum(), (a, b))
            for solve in (lw.solve, torch.linalg.solve)
        )
        torch.testing.assert_close(ours, theirs, rtol=1e-6, atol=1e-6)


def test_equal_rows_are_singular_wherever_they_lie():
    a, b = systems(9, 50, 3, np.float32)
    for item, (row, twin) in {1: (0, 1), 4: (3, 49), 6: (48, 17)}.items():
        a[item, row] = a[item, twin]
    a[8, :, 49] = 0
    with pytest.raises(lw.SingularMatrixError) as caught:
        lw.solve(a, b)
    assert caught.value.indices == [(1,), (4,), (6,), (8,)]
    x = lw.solve(a, b, singular="zero", rtol=1e-6)
    assert [item for item in range(9) if not x[item].any()] == [1, 4, 6, 8]


@pytest.mark.parametrize(("dtype", "columns"), [(np.float32, 3), (np.float64, 35)])
def test_an_infinity_spoils_only_its_own_answer(dtype, columns):
    a, b = systems(9, 49, columns, dtype)
    clean = lw.solve(a, b)
    a[2, 30, 7], b[5, 3, 0] = np.nan, np.inf
    x, is_spoiled = lw.solve(a, b), np.zeros(b.shape, bool)
    is_spoiled[2] = is_spoiled[5, :, 0] = True
    np.testing.assert_array_equal(np.isfinite(x), ~is_spoiled)
    np.testing.assert_array_equal(x[~is_spoiled], clean[~is_spoiled])
