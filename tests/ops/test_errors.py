"""Each message names the function, the argument, what was expected and what came."""

import numpy as np
import pytest
import scipy.sparse
import torch
from numpy import ones

import lanewise as lw

LinAlgError = np.linalg.LinAlgError

MISTAKES = [
    (
        lambda: lw.add(ones((2, 3)), ones(4)),
        ValueError,
        "add",
        "a of shape (2, 3)",
        "b of shape (4,)",
    ),
    (lambda: lw.add([[1], [1, 2]], 1), ValueError, "add", "a to be rectangular"),
    (lambda: lw.add(1, "one"), TypeError, "add", "b to be an array of numbers"),
    (lambda: lw.add(ones(2), np.array(["a"])), TypeError, "add", "b to hold", "str"),
    (lambda: lw.add(ones(2), None), TypeError, "add", "b to be an array of numbers, got NoneType"),
    (lambda: lw.add(ones(2), [1, None]), TypeError, "add", "b to hold numbers", "NoneType"),
    (lambda: lw.add(ones(2), {}), TypeError, "add", "got dict"),
    (lambda: lw.add(ones(2, np.int8), 300), OverflowError, "add", "b to fit in int8, got 300"),
    (lambda: lw.add(ones(2), torch.ones(2)), TypeError, "add", "NumPy and PyTorch", "as_tensor"),
    (lambda: lw.add(torch.ones(2), torch.ones(2, device="meta")), TypeError, "add", "b on meta"),
    (lambda: lw.add(np.ma.ones(2), 1), TypeError, "add", "masked", "a.filled("),
    (lambda: lw.length(scipy.sparse.eye_array(3)), TypeError, "length", "sparse", "x.toarray()"),
    (lambda: lw.length(torch.eye(3).to_sparse()), TypeError, "length", "sparse", "x.to_dense()"),
    (lambda: lw.length(3.0), ValueError, "length", "x of shape (..., n)", "got shape ()"),
    (lambda: lw.length([1j]), TypeError, "length", "x to hold", "complex128", "real and imaginary"),
    (lambda: lw.length(ones(3), axis=1), np.exceptions.AxisError, "length", "-1 to 0", "got 1"),
    (lambda: lw.length(ones(3), axis=None), TypeError, "length", "axis to be an integer"),
    (lambda: lw.cross(ones((5, 2)), ones(3)), ValueError, "cross", "a of shape (..., 3)", "(5, 2)"),
    (lambda: lw.cross(ones((5, 3)), ones((3, 5)), axis=0), ValueError, "cross", "axis 0", "(5, 3)"),
    (lambda: lw.cross(ones(3, bool), ones(3, bool)), TypeError, "cross", "only bools"),
    (
        lambda: lw.vecdot(ones((2, 5)), ones((3, 5)), axis=0),
        ValueError,
        "vecdot",
        "(2, 5)",
        "(3, 5)",
    ),
    (
        lambda: lw.vecdot(ones((2, 5)), ones((2, 6)), axis=0),
        ValueError,
        "vecdot",
        "(2, 5)",
        "(2, 6)",
    ),
    (lambda: lw.matmul(ones((2, 3)), ones((4, 5))), ValueError, "matmul", "k = 3", "(4, 5)"),
    (lambda: lw.matmul(ones((2, 3)), ones(4)), ValueError, "matmul", "(2, 3)", "got shape (4,)"),
    (lambda: lw.matmul(ones(3), 2), ValueError, "matmul", "b to have at least 1 axis"),
    (
        lambda: lw.matmul(ones(3), ones((3, 2)), out=ones(3)),
        ValueError,
        "matmul",
        "(2,), got shape (3,)",
    ),
    (
        lambda: lw.transform(ones((3, 3)), ones((9, 2))),
        ValueError,
        "transform",
        "vectors",
        "(9, 2)",
    ),
    (lambda: lw.transform(ones((3, 3)), ones(3), 1), ValueError, "transform", "offset of shape"),
    (
        lambda: lw.transform_points(ones((3, 3)), ones(3)),
        ValueError,
        "transform_points",
        "(..., 4, 4)",
    ),
    (lambda: lw.solve(ones((2, 3)), ones(2)), LinAlgError, "solve", "a to hold square", "(2, 3)"),
    (lambda: lw.solve(ones((9, 2, 2)), ones((9, 2))), ValueError, "solve", "use solve_vectors"),
    (
        lambda: lw.solve(np.eye(2), ones(2), singular="skip"),
        ValueError,
        "solve",
        "'zero'",
        "'skip'",
    ),
    (lambda: lw.solve(np.eye(2), ones(2), rtol=-1), ValueError, "solve", "rtol", "got -1"),
    (lambda: lw.solve(np.eye(2), ones(2), rtol=None), TypeError, "solve", "rtol to be a number"),
    (lambda: lw.solve(np.eye(2), np.array(["a", "b"])), TypeError, "solve", "expected b to hold"),
    (lambda: lw.solve(np.eye(2), ones(3, complex)), ValueError, "solve", "b of shape (2,)"),
    (
        lambda: lw.solve(ones((2, 2, 2)), ones((3, 2, 1))),
        ValueError,
        "solve",
        "a of shape (2, 2, 2)",
    ),
    (lambda: lw.solve(np.eye(2), ones(2, object)), TypeError, "solve", "got object"),
    (
        lambda: lw.solve_vectors(ones((2, 3)), ones(3)),
        ValueError,
        "solve_vectors",
        "matrix",
        "(2, 3)",
    ),
    (lambda: lw.paired_cosine(ones(2), ones(3)), ValueError, "paired_cosine", "b of shape", "(3,)"),
    (
        lambda: lw.cosine_similarity(ones((2, 4, 3)), ones((5, 6, 3))),
        ValueError,
        "cosine_similarity",
        "x of shape (2, 4, 3)",
        "y of shape (5, 6, 3)",
    ),
    (
        lambda: lw.cosine_similarity(ones((2, 3)), [[1j] * 3]),
        TypeError,
        "cosine_similarity",
        "y to hold",
    ),
    (lambda: lw.pack_triangle(ones((2, 3))), ValueError, "pack_triangle", "x of shape (..., n, n)"),
    (lambda: lw.pack_triangle(ones((2, 2)), lower="L"), TypeError, "pack_triangle", "lower", "'L'"),
    (
        lambda: lw.pack_triangle(ones((2, 2)), diagonal_scale=[1]),
        TypeError,
        "pack_triangle",
        "list",
    ),
    (
        lambda: lw.unpack_triangle(ones(7)),
        ValueError,
        "unpack_triangle",
        "6 (n = 3) and 10 (n = 4)",
    ),
    (
        lambda: lw.unpack_triangle(ones(7), diagonal=False),
        ValueError,
        "unpack_triangle",
        "6 (n = 4)",
    ),
    (lambda: lw.unpack_triangle(ones(3), diagonal_scale=0), ValueError, "unpack_triangle", "got 0"),
    (
        lambda: lw.unpack_triangle(ones(3), diagonal=False, fill_diagonal=[1, 2]),
        ValueError,
        "unpack_triangle",
        "fill_diagonal to be a number or of shape (..., 3), got shape (2,)",
    ),
    (lambda: lw.gram_triangle(ones(3)), ValueError, "gram_triangle", "x of shape (..., n, d)"),
    (lambda: lw.add(1, 2, out=(ones(1), ones(1))), ValueError, "add", "out to hold 1 array,"),
    (lambda: lw.add(torch.ones(2), 1, out=torch.ones(1).expand(2)), ValueError, "add", "broadcast"),
]


@pytest.mark.parametrize("mistake", MISTAKES, ids=lambda mistake: f"{mistake[2]}: {mistake[3]}")
def test_message(mistake):
    call, kind, function, *parts = mistake
    with pytest.raises(kind) as caught:
        call()
    assert str(caught.value).startswith(f"{function}: expected ")
    for part in parts:
        assert part in str(caught.value)


def test_the_lowest_items_error_is_raised_in_any_layout():
    @lw.kernel("()->()")
    def positive(x):
        if x < 0:
            raise ValueError("negative", x)
        return x

    x = np.ones((700, 900), order="F")
    x[3, 800], x[600, 2] = -1, -2
    with pytest.raises(ValueError, match="negative") as caught:
        positive(x)
    assert caught.value.args == ("negative", -1)
    assert "item (3, 800)" in caught.value.__notes__[0]
