"""Repeated small calls take a short way, which must notice whatever changes between them."""

import warnings
from unittest import mock

import pytest
import torch

import lanewise as lw
from lanewise._hosts import derivatives


@lw.kernel("(n),(n)->(n),()")
def scaled(x, w, *, gain=2.0):
    return gain * x * w, (x * x).sum()


def plain(x, w, *, gain=2.0):
    return gain * x * w, (x * x).sum(-1)


def gradients(function, x, w, seeds, **options):
    x, w = x.detach().requires_grad_(), w.detach().requires_grad_()
    pairs = zip(function(x, w, **options), seeds, strict=True)
    outputs, given = zip(*[(y, seed) for y, seed in pairs if seed is not None], strict=True)
    return *outputs, *torch.autograd.grad(outputs, (x, w), given, materialize_grads=True)


def test_each_call_is_right_whatever_came_before():
    torch.manual_seed(0)
    x, w, seeds = torch.rand(3, 3), torch.rand(3), (torch.rand(3, 3), torch.rand(3))
    calls = [
        ((x, w, seeds), {}),
        ((x, w, seeds), {"gain": 3.0}),
        ((x, w, seeds), {"gain": -1.5}),
        ((x, w, (seeds[0].T, seeds[1])), {}),
        ((x, w, (seeds[0], None)), {}),
        ((torch._neg_view(x), w, (torch._neg_view(seeds[0]), seeds[1])), {}),
        ((x, w.half(), seeds), {}),
    ]
    for arguments, options in calls * 3:
        found, expected = (gradients(f, *arguments, **options) for f in (scaled, plain))
        torch.testing.assert_close(found, expected)
    with mock.patch.object(derivatives, "backward", side_effect=AssertionError):
        first, second = (gradients(scaled, x * k, w, seeds) for k in (1, 2))
    torch.testing.assert_close(first, gradients(plain, x, w, seeds))
    torch.testing.assert_close(second, gradients(plain, 2 * x, w, seeds))
    # A hook may hand back a saved tensor in another layout.
    with torch.autograd.graph.saved_tensors_hooks(lambda t: t.t().contiguous(), torch.t):
        torch.testing.assert_close(gradients(scaled, x, w, seeds), first)


def test_a_later_call_still_warns_and_raises():
    @lw.kernel("()->()")
    def checked(x):
        if x > 5:
            warnings.warn("large", stacklevel=1)
        assert x >= 0, "negative"
        return x * x

    x = torch.tensor([1.0, 2.0], requires_grad=True)
    for _ in range(3):
        checked(x).sum().backward()
    assert x.grad.tolist() == [6, 12]
    with pytest.warns(UserWarning, match="large"):
        assert torch.autograd.grad(checked(3 * x).sum(), x)[0].tolist() == [18, 36]
    with pytest.raises(AssertionError, match="negative"):
        checked(-x)


@pytest.mark.parametrize("name", ["det", "slogdet", "eigvalsh", "svdvals"])
def test_a_repeated_call_keeps_the_results_that_lapack_returns(name):
    for scale in (1.0, 1.01, 0.99):
        a = scale * torch.eye(100) + 1e-3
        found, expected = getattr(lw, name)(a), getattr(torch.linalg, name)(a)
        torch.testing.assert_close(found, expected, rtol=1e-4, atol=1e-4)
