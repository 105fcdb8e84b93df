"""Products and solves on each side of every crossover, by the path that each call picks itself."""

import itertools

import numpy as np
import pytest
import torch
from forcing import forcing

import lanewise as lw

SIDES = (1, 4, 35, 170)


def whole(*shape, dtype="float32"):
    return np.random.default_rng(shape).integers(-4, 5, shape).astype(dtype)


@pytest.mark.parametrize("n", SIDES)
def test_matmul_of_every_proportion(n):
    for k, m in itertools.product(SIDES, SIDES):
        a, b = whole(3, n, k), whole(3, k, m)
        np.testing.assert_array_equal(lw.matmul(a, b), a @ b, err_msg=f"{k}, {m}")


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("n", [4, 8, 16, 27, 41])
def test_stacks_of_square_matrices(n, dtype):
    a, b = whole(1001, n, n, dtype=dtype), whole(2, 1001, n, n, dtype=dtype)[1]
    for _ in range(2):
        np.testing.assert_array_equal(lw.matmul(a, b), a @ b)


@pytest.mark.parametrize("library", [np.asarray, torch.as_tensor], ids=["numpy", "torch"])
def test_a_tiled_product_in_other_layouts(library):
    a, b = whole(5, 37, 35), whole(5, 35, 43)
    expected = a @ b
    a, b = library(a), library(b)
    by_columns = library(np.empty((5, 43, 37), "float32")).swapaxes(1, 2)
    np.testing.assert_array_equal(lw.matmul(a, b, out=by_columns), expected)
    np.testing.assert_array_equal(lw.matmul(b.mT, a.mT).mT, expected)
    np.testing.assert_array_equal(lw.matmul(a[:, None], b)[range(5), range(5)], expected)
    large = whole(4, 170, 163), whole(4, 163, 181)
    np.testing.assert_array_equal(lw.matmul(*map(library, large)), np.matmul(*large))
    square = library(whole(5, 35, 35))
    expected = np.asarray(square @ b)
    np.testing.assert_array_equal(lw.matmul(square, b, out=b), expected)


@pytest.mark.parametrize("n", [2, 5, 18, *range(33, 38), 128, 129])
def test_many_vectors_through_one_matrix_and_back(n):
    rng = np.random.default_rng(n)
    matrix = torch.tensor(rng.standard_normal((n, n)))
    vectors, seed = torch.tensor(rng.standard_normal((2, 2 * n + 9, n)))
    vectors.requires_grad_()
    found, expected = lw.solve_vectors(matrix, vectors), torch.linalg.solve(matrix, vectors.T).T
    torch.testing.assert_close(found, expected)
    torch.testing.assert_close(*(torch.autograd.grad(x, vectors, seed) for x in (found, expected)))
    torch.testing.assert_close(lw.transform(matrix, found), vectors)


@pytest.mark.parametrize("dtype", ["float32", "int64"])
def test_short_rows_touch_nothing_past_their_ends(dtype):
    for n in (10, 15, 23, 31):
        x, row, padded = whole(9, n, dtype=dtype), whole(n, dtype=dtype), np.ones((9, 40), dtype)
        lw.subtract(x, row, out=padded[:, :n])
        lw.add(padded[:, :n], x[:, :1], out=padded[:, :n])
        np.testing.assert_array_equal(padded[:, :n], x - row + x[:, :1])
        assert (padded[:, n:] == 1).all()


def test_a_stack_for_lapack_is_shared_among_threads(monkeypatch):
    rng, solve, counts = np.random.default_rng(0), np.linalg.solve, []
    a, b = rng.standard_normal((2, 9, 70, 70)), rng.standard_normal((2, 9, 70, 2))
    expected = solve(a, b)
    monkeypatch.setattr(np.linalg, "solve", lambda a, b: counts.append(len(a)) or solve(a, b))
    with forcing(threads=3, paths=True):
        np.testing.assert_array_equal(lw.solve(a, b), expected)
        assert len(counts) > 2
        a[1, 7] = 0
        with pytest.raises(lw.SingularMatrixError) as caught:
            lw.solve(a, b)
    assert caught.value.indices == [(1, 7)]


@pytest.mark.parametrize("dtype", ["float16", "float64"])
@pytest.mark.parametrize(
    "shapes",
    [((50,), (999,)), ((999,), (50,)), ((300,), (3001,)), ((3, 40), (2, 1, 90)), ((99, 70), (70,))],
)
def test_cosines_in_one_tile_and_in_many(shapes, dtype):
    def units(rows):
        return rows / np.linalg.norm(rows, axis=-1, keepdims=True)

    for shift in 0.5, 1.5:
        x, y = (whole(*shape, 37, dtype=dtype) + shift for shape in shapes)
        expected = units(x.astype(float)) @ units(y.astype(float)).mT
        found = lw.cosine_similarity(x, y)
        np.testing.assert_allclose(found, expected, rtol=0, atol=8 * np.finfo(dtype).eps)
