"""Derivatives of the built-in operators."""

import math

import numpy as np
import pytest
import torch
from forcing import forcing
from table import BY_NAME, TABLE
from torch.autograd import gradcheck, gradgradcheck
from torch.func import grad, jacfwd, jacrev
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode

import lanewise as lw

WITH_PATHS = ("matmul", "transform", "solve", "solve_vectors", "gram_triangle", "cosine_similarity")


def rows(*names):
    return pytest.mark.parametrize("row", [BY_NAME[name] for name in names], ids=str)


def leaves(row, batch, size, dtype=np.float64):
    arrays = row.make(np.random.default_rng(0), batch, size, dtype)
    return [torch.tensor(array, requires_grad=True) for array in arrays]


def gradients(function, *inputs):
    """Of a fixed weighted sum, whose weights every floating type holds exactly."""
    inputs = [x.detach().requires_grad_(x.is_floating_point()) for x in inputs]
    result = function(*inputs)
    weights = (torch.arange(result.numel()) % 7 - 2).reshape(result.shape).to(result.dtype)
    return torch.autograd.grad(result, [x for x in inputs if x.requires_grad], weights)


def check_all_orders(function, inputs):
    assert gradcheck(function, inputs, check_forward_ad=True, fast_mode=True, rtol=1e-5, atol=1e-7)
    assert gradgradcheck(
        function, inputs, check_fwd_over_rev=True, fast_mode=True, rtol=1e-5, atol=1e-7
    )


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


# `make test` takes the first row of each function.
FIRST_ROWS = {row.function: row for row in reversed(TABLE)}


@pytest.mark.parametrize(
    "row",
    [
        pytest.param(row, marks=() if FIRST_ROWS[row.function] is row else pytest.mark.soak)
        for row in TABLE
    ],
    ids=str,
)
def test_reverse_forward_and_second_order(row):
    check_all_orders(row, leaves(row, (2, 3), 3))


@pytest.mark.parametrize("row", [r for r in TABLE if r.function.__name__ in WITH_PATHS], ids=str)
def test_whole_batch_paths(row):
    with forcing(paths=True):
        check_all_orders(row, leaves(row, (2, 3), 3))


@rows(
    "matmul_shared",
    "transform_offset",
    "transform_points",
    "solve_shared",
    "length",
    "normalize",
    "paired_cosine",
    "pack_triangle_scaled",
    "unpack_triangle_scaled",
    "gram_triangle_lower",
)
def test_sizes_that_are_not_baked_in(row):
    assert gradcheck(row, leaves(row, 3, 35), fast_mode=True, rtol=1e-5, atol=1e-7)


@rows("divide", "matmul", "transform", "solve", "cross", "paired_cosine")
def test_inputs_that_broadcast_against_each_other(row):
    first, second = leaves(row, (2, 1), 2)[0], leaves(row, 3, 2)[1]
    check_all_orders(row, [first, second])


@pytest.mark.parametrize("row", TABLE, ids=str)
def test_empty_batches_give_zero_gradients(row):
    inputs = leaves(row, (0, 3), 3)
    for x, gradient in zip(inputs, gradients(row, *inputs), strict=True):
        assert torch.equal(gradient, torch.zeros_like(x))


@pytest.mark.parametrize("row", [row for row in TABLE if row.takes_complex], ids=str)
def test_complex_numbers(row):
    inputs = leaves(row, 2, 2, np.complex128)
    expected = row.expected(*(x.detach().numpy() for x in inputs))
    np.testing.assert_allclose(row(*inputs).detach(), expected, rtol=1e-12)
    assert gradcheck(row, inputs, check_forward_ad=True, fast_mode=True)


@rows("multiply", "transform_offset", "solve_vectors", "normalize", "gram_triangle")
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_types_are_summed_in_float32(row, dtype):
    inputs = [x.detach().to(dtype) for x in leaves(row, 3000, 3)]
    exact = gradients(row, *(x.double() for x in inputs))
    for found, expected in zip(gradients(row, *inputs), exact, strict=True):
        assert found.dtype == dtype
        bound = 2 * torch.finfo(dtype).eps * expected.abs().max()
        assert (found - expected).abs().max() <= bound


@rows("multiply", "matmul", "solve_vectors", "paired_cosine")
@pytest.mark.parametrize("narrow", [torch.float32, torch.int32])
def test_mixed_types_get_gradients_of_their_own_type(row, narrow):
    first, second = (x.detach() for x in leaves(row, 4, 3))
    second = (4 * second).round()
    found, expected = gradients(row, first, second.to(narrow)), gradients(row, first, second)
    assert_close(found[0], expected[0])
    assert_close(found[1:], (expected[1].float(),) if narrow.is_floating_point else ())


class Largest(TorchDispatchMode):
    """Notes the most elements that any operation has allocated."""

    elements = 0

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        results = function(*args, **(kwargs or {}))
        for result in results if isinstance(results, list | tuple) else [results]:
            if isinstance(result, torch.Tensor):
                size = result.untyped_storage().nbytes() // result.itemsize
                self.elements = max(self.elements, size)
        return results


SHARED = "transform_offset", "transform_points", "matmul_shared", "solve_vectors_shared"


@rows(*SHARED)
@pytest.mark.parametrize("size", [3, 20])
def test_a_shared_input_is_summed_with_no_temporary_for_each_item(row, size):
    inputs = leaves(row, 500, size)
    result = row(*inputs)
    seed = torch.ones_like(result)
    with Largest() as largest:
        result.backward(seed)
    assert 0 < largest.elements <= max(x.numel() for x in (*inputs, result))


def test_all_pairs_are_differentiated_without_a_vector_for_each_pair():
    x, y = (torch.randn(n, 1, 40, dtype=torch.float64, requires_grad=True) for n in (50, 60))
    for result in lw.paired_cosine(x, y[:, 0]), lw.cosine_similarity(x[:, 0], y[:, 0]):
        with Largest() as largest:
            result.sum().backward()
        assert 0 < largest.elements <= 60 * 60


@rows("multiply", *SHARED)
def test_summed_gradients_are_the_same_for_any_number_of_threads(row):
    inputs, found = leaves(row, 100_003, 3), []
    for threads in 1, 2, 5:
        with forcing(threads=threads):
            found.append(gradients(row, *inputs))
    assert_close(found[1], found[0], rtol=0, atol=0)
    assert_close(found[2], found[0], rtol=0, atol=0)
    longest = max(inputs, key=torch.numel)
    each = [x if x is longest else x.expand(len(longest), *x.shape) for x in inputs]
    for x, total, parts in zip(inputs, found[0], gradients(row, *each), strict=True):
        assert_close(total, parts.sum_to_size(x.shape))


@pytest.mark.parametrize("paths", [False, True])
@pytest.mark.parametrize("singular", ["nan", "zero"])
@pytest.mark.parametrize("sides", [(2, 2), (3, 2, 2)], ids=["own", "shared"])
def test_singular_systems_have_zero_derivatives(singular, paths, sides):
    matrices = torch.tensor([[[2, 1], [0, 4]], [[1, 2], [2, 4]]], dtype=torch.float64)
    vectors = torch.randn(sides, dtype=torch.float64)

    def solve(a, b):
        return lw.solve_vectors(a, b, singular=singular)

    def regular(a, b):
        x = torch.linalg.solve(a[0], b[..., 0, :, None])[..., 0]
        return torch.stack([x, torch.zeros_like(x)], -2)

    inputs = matrices, vectors
    with forcing(paths=paths):
        assert_close(gradients(solve, *inputs), gradients(regular, *inputs))
        assert_close(
            *(torch.func.jvp(f, inputs, (matrices, -vectors))[1] for f in (solve, regular))
        )


@pytest.mark.parametrize("singular", ["nan", "zero"])
def test_a_nan_gradient_of_a_filled_answer_does_not_leak(singular):
    matrices = torch.tensor([[[2.0, 0], [0, 4]], [[1, 2], [2, 4]]], requires_grad=True)
    vector = torch.ones(2, requires_grad=True)
    seed = torch.tensor([[1, 1], [math.nan, math.inf]])
    lw.solve_vectors(matrices, vector, singular=singular).backward(seed)
    assert vector.grad.tolist() == [0.5, 0.25]
    assert matrices.grad[1].tolist() == [[0, 0], [0, 0]]


@pytest.mark.parametrize("outer", [jacrev, jacfwd])
@pytest.mark.parametrize("inner", [jacrev, jacfwd])
def test_case_11_second_derivative_of_a_solve(outer, inner):
    def first(t):
        one = torch.ones_like(t)
        return lw.solve(torch.diag(torch.stack([t, one])), torch.stack([one, one]))[0]

    second, t = outer(inner(first)), torch.tensor(2.0, dtype=torch.float64)
    if outer is inner is jacfwd:
        with pytest.raises(NotImplementedError, match="forward mode over forward mode"):
            second(t)
    else:
        assert second(t).item() == 0.25


NORMS = {
    "length": (lambda x, _: lw.length(x), 0),
    "normalize": (lambda x, _: lw.normalize(x), -1),
    "paired_cosine": (lw.paired_cosine, -1),
    "cosine_similarity": (lw.cosine_similarity, -1),
}


@pytest.mark.parametrize("paths", [False, True])
@pytest.mark.parametrize("name", NORMS)
def test_a_zero_vector_has_zero_derivatives(name, paths):
    x, y = torch.tensor([[0.0, 0], [3, 4]]), torch.tensor([[4.0, 3], [1, 0]])

    def function(x):
        return NORMS[name][0](x, y)

    with forcing(paths=paths):
        (gradient,) = gradients(function, x)
        tangent = torch.func.jvp(function, (x,), (torch.ones_like(x),))[1]
    assert not gradient[0].any() and gradient[1].any() and gradient.isfinite().all()
    assert not tangent[0].any() and tangent[1].any() and tangent.isfinite().all()


def test_case_4_the_zero_row_of_a_half_corpus_has_zero_gradient():
    corpus = torch.tensor([[0, 0], [4, 3]], dtype=torch.float16, requires_grad=True)
    lw.cosine_similarity(torch.tensor([3, 4], dtype=torch.float16), corpus).sum().backward()
    assert_close(corpus.grad, torch.tensor([[0, 0], [-0.0336, 0.0448]], dtype=torch.float16))


@pytest.mark.parametrize("paths", [False, True])
@pytest.mark.parametrize("name", NORMS)
@pytest.mark.parametrize(("dtype", "reach"), [(torch.float32, 110), (torch.float64, 1000)])
def test_gradients_at_extreme_scales(name, dtype, reach, paths):
    (function, power), (x, y) = NORMS[name], torch.randn(2, 4, 3, dtype=dtype)
    with forcing(paths=paths):
        (usual,) = gradients(lambda x: function(x, y), x)
        for exponent in np.linspace(-reach, reach, 23).round():
            scale = 2.0**exponent
            for other in y, y * scale, y / scale:
                (found,) = gradients(lambda x, other=other: function(x, other), x * scale)
                assert_close(found / scale**power, usual, msg=f"at 2**{exponent}")


def test_cosine_of_parallel_vectors_keeps_its_second_derivative():
    x = torch.tensor([3.0, 3, 3], dtype=torch.float64)
    found = jacrev(grad(lambda v: lw.paired_cosine(v, x)))(x)
    assert_close(found, jacrev(grad(lambda v: v @ x / (v.norm() * x.norm())))(x))


def test_a_filled_diagonal_and_python_scalars():
    v, diagonal = (torch.randn(s, dtype=torch.float64, requires_grad=True) for s in [(2, 3), 3])

    def function(v, diagonal):
        square = lw.unpack_triangle(v, diagonal=False, symmetric=True, fill_diagonal=diagonal)
        return lw.divide(2, lw.add(lw.multiply(square, 0.1), [3, 4, 5]))

    assert gradcheck(function, (v, diagonal), check_forward_ad=True, fast_mode=True)


def test_third_order():
    x = torch.randn(3, dtype=torch.float64)
    third = [jacrev(jacrev(grad(length)))(x) for length in (lw.length, torch.linalg.vector_norm)]
    assert_close(*third)
