"""Reverse, forward and second order, of operators and of calls in kernels, against differences."""

from functools import cache

import numpy as np
import pytest
import torch
from forcing import forcing
from kernel_text import function_from, kernel_from

import lanewise as lw

RNG = np.random.default_rng(0)
soak = pytest.mark.soak


def weigh(x, k=0):
    """A number that depends on each entry of a matrix, and not linearly."""
    total = 0.0
    for i in range(x.shape[0]):
        for j in range(x.shape[1]):
            total = total + (x[i, j] + 0.25 * x[i, j] * x[i, j]) * (1 + (i + 2 * j + k) % 5)
    return total


def rotated(values, m, n):
    u, v = (np.linalg.qr(RNG.normal(size=(size, size))).Q for size in (m, n))
    return u[:, : len(values)] * values @ v[:, : len(values)].T


def with_eigenvalues(values):
    q = np.linalg.qr(RNG.normal(size=(len(values),) * 2)).Q
    return q * values @ q.T


SQUARE, TALL, WIDE = (rotated([3, 1.5, 0.7], *shape) for shape in ((3, 3), (4, 3), (3, 4)))
DEFINITE = with_eigenvalues([1, 2, 4]) + np.triu(SQUARE, 1) / 10
OF_ALL = "weigh(r[0]) + weigh(r[1][None], 1) + weigh(r[2], 2)"
OF_TWO = "weigh(r[0]) + weigh(r[1], 1)"

# The call, the loss of its result `r`, and the points to try.
CASES = {
    "inv": ("lw.inv(a)", "weigh(r)", [SQUARE]),
    "solve": ("lw.solve(a, a.T[:, :2] * a[:, 1:])", "weigh(r)", [SQUARE]),
    "det": (
        "lw.det(a)",
        "r + r * r",
        [rotated([2, 1, 3, 0.5][:rank], 4, 4) for rank in range(5)] + [np.diag([0, 2.0, 0, 3])],
    ),
    "det of few rows": (
        "lw.det(a)",
        "r + r * r",
        [np.zeros((2, 2)), SQUARE[:2, :2], SQUARE[:1, :1]],
    ),
    "slogdet": ("lw.slogdet(a)", "r[0] * r[1] * r[1]", [SQUARE]),
    "cholesky": ("lw.cholesky(a)", "weigh(r)", [DEFINITE]),
    "upper cholesky": ("lw.cholesky(a, upper=True)", "weigh(r)", [DEFINITE]),
    "eigh": ("lw.eigh(a)", "weigh(r[0][None]) + weigh(r[1], 1)", [DEFINITE, np.diag([3.0, 1, 2])]),
    "eigvalsh": ("lw.eigvalsh(a, 'U')", "weigh(r[None])", [DEFINITE]),
    "eigenspaces": (
        "lw.eigh(a)",
        "weigh(r[1][:, :2] @ r[1][:, :2].T) + weigh(r[1][:, 2:] @ r[1][:, 2:].T, 1) + r[0][2] ** 2",
        [np.diag([2.0, 2, 6]), with_eigenvalues([2, 2, 6])],
    ),
    "svd": ("lw.svd(a)", OF_ALL, [SQUARE, TALL, WIDE]),
    "thin svd": ("lw.svd(a, False)", OF_ALL, [TALL, WIDE]),
    "hermitian svd": ("lw.svd(a, hermitian=True)", OF_ALL, [DEFINITE - 1.7 * np.eye(3)]),
    "svdvals": ("lw.svdvals(a)", "weigh(r[None])", [TALL]),
    "rotation by svd": (
        "lw.svd(a, False)",
        "weigh(r[0] @ r[2])",
        [np.eye(3), rotated([2, 2, 1], 3, 3), rotated([2, 2, 2], 4, 3)],
    ),
    "null space": ("lw.svd(a)", "weigh(r[2][2:].T @ r[2][2:])", [rotated([2, 2], 2, 4)]),
    "qr": ("lw.qr(a)", OF_TWO, [SQUARE, TALL, WIDE, rotated([2, 1], 3, 3)]),
    "complete qr": ("lw.qr(a, 'complete')", OF_TWO, [TALL]),
    "triangle of qr": ("lw.qr(a, 'r')", "weigh(r)", [TALL]),
    "pinv": ("lw.pinv(a)", "weigh(r)", [TALL, np.eye(4, 3), WIDE]),
    "truncated pinv": (
        "lw.pinv(a, 0.3)",
        "weigh(r)",
        [rotated([2, 2, 0.3], 3, 3), rotated([2], 3, 3), SQUARE],
    ),
    "solve_lstsq": ("lw.solve_lstsq(a, a[:, :2] * a[:, 1:])", "weigh(r)", [TALL]),
    "polar": ("lw.polar(a)", OF_TWO, [SQUARE, np.eye(3), np.diag([1, 1 + 1e-13, 0.1]), WIDE]),
    "expm": ("lw.expm(a)", "weigh(r)", [SQUARE, np.zeros((3, 3)), np.triu(SQUARE)]),
}


@cache
def loss_of(name, in_kernel):
    call, loss, _ = CASES[name]
    text = f"def loop(a):\n    r = {call}\n    return {loss}"
    return (
        kernel_from(text, "(m,n)->()", weigh=weigh)
        if in_kernel
        else function_from(text, weigh=weigh)
    )


def gradient(function, a, create_graph=False):
    a = a if a.requires_grad else a.clone().requires_grad_()
    return torch.autograd.grad(function(a), a, create_graph=create_graph)[0]


def difference(function, a, direction, step=1e-5):
    return (function(a + step * direction) - function(a - step * direction)) / (2 * step)


def assert_close(found, expected, tolerance=2e-6):
    torch.testing.assert_close(found, expected, rtol=0, atol=tolerance * (1 + expected.abs().max()))


def points(name):
    for point in CASES[name][2]:
        yield torch.tensor(point), torch.tensor(np.random.default_rng(1).normal(size=point.shape))


def cases(*in_ci):
    return [
        pytest.param(
            name,
            form == "kernel",
            id=f"{name}, {form}",
            marks=[] if (name, form) in in_ci else soak,
        )
        for name in CASES
        for form in ("operator", "kernel")
    ]


@pytest.mark.parametrize(
    ("name", "in_kernel"),
    cases(
        *((name, "operator") for name in ("det", "cholesky", "eigenspaces")),
        ("inv", "kernel"),
    ),
)
def test_gradients(name, in_kernel):
    loss = loss_of(name, in_kernel)
    for a, direction in points(name):
        assert_close((gradient(loss, a) * direction).sum(), difference(loss, a, direction))


@pytest.mark.parametrize(("name", "in_kernel"), cases(("eigenspaces", "operator")))
def test_tangents(name, in_kernel):
    loss = loss_of(name, in_kernel)
    for a, direction in points(name):
        assert_close(torch.func.jvp(loss, (a,), (direction,))[1], difference(loss, a, direction))


@pytest.mark.parametrize(("name", "in_kernel"), cases(("inv", "kernel")))
@pytest.mark.parametrize("mode", ["reverse", pytest.param("forward", marks=soak)])
def test_second_derivatives(name, in_kernel, mode):
    loss = loss_of(name, in_kernel)
    for a, direction in points(name):
        if mode == "reverse":
            found = gradient(lambda x: (gradient(loss, x, True) * direction).sum(), a)  # noqa: B023
        else:
            found = torch.func.jvp(torch.func.grad(loss), (a,), (direction,))[1]
        # Beside a repeated value, a gradient's rounding grows as the step shrinks.
        assert_close(found, difference(lambda x: gradient(loss, x), a, direction, 1e-4), 2e-5)


@soak
@pytest.mark.parametrize("in_kernel", [False, True])
@pytest.mark.parametrize("name", CASES)
@pytest.mark.usefixtures("any_size")
def test_gradients_of_stacks_with_nothing_unrolled(name, in_kernel):
    loss, (a, direction) = loss_of(name, in_kernel), next(points(name))
    stack = torch.stack([a * (1 + k / 64) for k in range(19)])
    whole = loss if in_kernel else torch.vmap(loss)
    found = (gradient(lambda x: whole(x).sum(), stack) * direction).sum((1, 2))
    assert_close(found, difference(whole, stack, direction))


@soak
@pytest.mark.parametrize("in_kernel", [False, True])
@pytest.mark.parametrize("call", ["lw.eigvalsh(a)", "lw.svdvals(a)"])
def test_repeated_values_have_a_gradient_but_no_second_derivative(call, in_kernel):
    text = f"def loop(a):\n    return ({call} ** 2).sum()"
    loss, a = (
        kernel_from(text, "(n,n)->()") if in_kernel else function_from(text),
        torch.eye(3).double(),
    )
    torch.testing.assert_close(gradient(loss, a), 2 * a)
    direction = torch.ones_like(a)
    assert gradient(lambda x: (gradient(loss, x, True) * direction).sum(), a).isnan().any()
    assert torch.func.jvp(torch.func.grad(loss), (a,), (direction,))[1].isnan().any()


@soak
@pytest.mark.parametrize("in_kernel", [False, True])
def test_a_third_derivative_is_refused(in_kernel):
    loss = loss_of("det", in_kernel)
    with pytest.raises(NotImplementedError, match="first or second derivative"):
        gradient(
            lambda x: gradient(lambda y: gradient(loss, y, True).square().sum(), x, True).sum(),
            torch.tensor(SQUARE),
        )


@soak
@pytest.mark.parametrize("in_kernel", [False, True])
@pytest.mark.parametrize("singular", ["nan", "zero"])
@pytest.mark.parametrize("name", ["inv", "cholesky"])
def test_an_answer_that_was_filled_in_passes_no_gradient(name, singular, in_kernel):
    text = f"def loop(a):\n    return lw.{name}(a, singular='{singular}')"
    function = kernel_from(text, "(n,n)->(n,n)") if in_kernel else function_from(text)
    a = torch.tensor(np.array([DEFINITE, np.ones((3, 3))]))
    found = gradient(lambda x: function(x).sum(), a)
    assert (found[1] == 0).all()
    torch.testing.assert_close(found[0], gradient(lambda x: function(x).sum(), a[0]))


# Each combines values with their vectors.
FUNCTIONS = {
    "logarithm": "w, v = lw.eigh(a)\n    return v * np.log(w) @ v.T",
    "of singular values": "u, s, vh = lw.svd(a - np.eye(2))\n    return u * np.tanh(s) @ vh",
    "into an output that is read": (
        "w, v = lw.eigh(a)\n    out[:] = v * np.log(w) @ v.T\n    out[0] *= out[1, 0] + 2"
    ),
    "through an inverse": "w, v = lw.eigh(a)\n    b = lw.inv(v * np.sqrt(w))\n    return b.T @ b",
    "in a chain": (
        "w, v = lw.eigh(a)\n    w, v = lw.eigh(v * np.log(w) @ v.T)\n    return v * np.exp(w) @ v.T"
    ),
}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=soak if "chain" in name else []) for name in FUNCTIONS]
)
def test_a_kernel_splits_repeated_values(name):
    head = "def loop(a, out):" if "out" in FUNCTIONS[name] else "def loop(a):"
    kernel = kernel_from(f"{head}\n    {FUNCTIONS[name]}", "(2,2)->(2,2)")
    a = np.array([np.eye(2), with_eigenvalues([2, 2]), with_eigenvalues([1, 3])])
    direction = RNG.normal(size=a.shape)
    expected = difference(kernel, a, direction)
    np.testing.assert_allclose(lw.jvp(kernel, (a,), (direction,))[1], expected, atol=1e-8)
    if name == "logarithm":
        (found,) = lw.vjp(kernel, a)[1](np.ones_like(a))
        np.testing.assert_allclose((found * direction).sum((1, 2)), expected.sum((1, 2)), atol=1e-8)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("decompose", "values", "repeated"),
    [(lw.eigh, 0, [2.0, 2]), pytest.param(lw.svd, 1, [2.0, 0], marks=soak)],
)
def test_an_operator_warns_where_it_cannot_split_repeated_values(decompose, values, repeated):
    def both(a):
        return sum(part.square().sum() for part in decompose(a))

    a = torch.tensor(np.array([np.diag([1.0, 2]), np.diag(repeated)]))
    gradient(both, a[:1].expand(2, 2, 2).clone())
    gradient(lambda x: decompose(x)[values].sum(), a)
    gradient(lambda x: decompose(x)[-1].sum(), a)
    with pytest.warns(RuntimeWarning, match="its derivative is incomplete"):
        assert gradient(both, a).isfinite().all()


def test_the_librarys_factors_are_differentiated_by_the_same_rules():
    loss, a = loss_of("eigenspaces", False), torch.tensor(DEFINITE)
    expected = gradient(loss, a)
    with forcing(paths=True):
        torch.testing.assert_close(gradient(loss, a), expected)
