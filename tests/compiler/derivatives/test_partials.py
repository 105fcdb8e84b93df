"""Each operation's derivative, at the ends of float32's range and at its kinks."""

import math

import numpy as np
import pytest
import torch
from kernel_text import kernel_from

SIZES = [1e-44, 1e-39, 1e-30, 1e-19, 1e-10, 0.3, 0.999, 1.001, 7.0, 88.0, 1e10, 1e19, 1e30, 3e38]
UNARY = """sqrt exp exp2 expm1 log log2 log10 log1p sin cos tan asin acos atan sinh cosh asinh acosh
    atanh erf erfc""".split()  # noqa: SIM905
FORMULAS = [f"math.{name}(a)" for name in UNARY]
FORMULAS += ["a / b", "a * b", "a**b", "math.hypot(a, b)", "math.atan2(a, b)"]


def derivatives(function, a, b, seed):
    """By `a` and by `b`, in reverse mode and then in forward mode."""
    inputs = [x.clone().requires_grad_() for x in (a, b)]
    found = torch.autograd.grad(function(*inputs), inputs, seed, materialize_grads=True)
    by_a = torch.func.jvp(lambda a: function(a, b), (a,), (seed,))[1]
    by_b = torch.func.jvp(lambda b: function(a, b), (b,), (seed,))[1]
    return torch.stack([*found, by_a, by_b]).double()


def test_nothing_overflows_or_underflows_on_the_way_where_pytorch_does_not():
    # One kernel for all the formulas compiles far sooner than one for each.
    sides = "".join(f"    if k == {k}:\n        return {f}\n" for k, f in enumerate(FORMULAS))
    kernel = kernel_from(f"def loop(a, b, k):\n{sides}    return a", "(),(),()->()")
    a, b, seed = torch.cartesian_prod(*[torch.tensor(SIZES)] * 3).T
    for k, formula in enumerate(FORMULAS):
        plain = eval(f"lambda a, b: {formula}", {"math": torch})
        exact = derivatives(plain, a.double(), b.double(), seed.double())
        theirs = derivatives(plain, a, b, seed)
        ours = derivatives(lambda a, b, k=k: kernel(a, b, torch.tensor(k)), a, b, seed)
        is_right = ((theirs - exact).abs() <= 1e-5 * exact.abs()) & (exact.abs() > 1e-37)
        is_right &= exact.isfinite()
        assert is_right.sum() > 100, formula
        assert ((ours - exact).abs() <= 1e-4 * exact.abs())[is_right].all(), formula


def test_a_subnormal_divisor():
    a, b = torch.ones(1, requires_grad=True), torch.tensor([1e-39])
    kernel_from("def loop(a, b):\n    return a / b", "(),()->()")(a, b).backward(
        torch.tensor([1e-10])
    )
    assert a.grad.item() == pytest.approx(1e29, rel=1e-5)


def test_a_change_of_zero_stays_zero_and_keeps_its_own_derivative():
    a = torch.tensor([1.0, 1.0], requires_grad=True)
    seed = torch.zeros(2, requires_grad=True)
    result = kernel_from("def loop(a, b):\n    return a / b", "(),()->()")(
        a, torch.tensor([0.0, 4])
    )
    (gradient,) = torch.autograd.grad(result, a, seed, create_graph=True)
    assert gradient.tolist() == [0, 0]
    assert torch.autograd.grad(gradient[1], seed)[0].tolist() == [0, 0.25]


def test_zero_to_a_power_is_flat_from_zero_up():
    b = torch.tensor([0.0, 0.5, 2.0, -1.0], requires_grad=True)
    kernel_from("def loop(b):\n    return 0.0**b", "()->()")(b).sum().backward()
    np.testing.assert_array_equal(b.grad, [0, 0, 0, -math.inf])
