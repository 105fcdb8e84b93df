"""Complex inputs, outputs and options of kernels, on every array library."""

import pickle

import dask.array as da
import numpy as np
import pytest
import torch

import lanewise as lw

PHASES = np.array([1, 1j, -1])
BIAS = 0.5j


def formula(z, w, c=2j):
    return z * w + c * z.conj(), (abs(z * w) ** 2).sum()


kernel = lw.kernel("(n),()")(formula)
RNG = np.random.default_rng(0)
Z, W = RNG.normal(size=(20, 3, 2)) @ [1, 1j], RNG.normal(size=(20, 2)) @ [1, 1j]


def expected(z, w, c=2j):
    return z * w[..., None] + c * z.conj(), (abs(z * w[..., None]) ** 2).sum(-1)


def assert_close(results, wanted, tolerance=1e-13):
    for result, own in zip(results, wanted, strict=True):
        np.testing.assert_allclose(result, own, tolerance)


def test_layouts_and_out(schedule):
    swapped = np.asfortranarray(Z).astype(Z.dtype.newbyteorder())
    assert_close(kernel(swapped, W[::-1]), expected(Z, W[::-1]))
    own, sums = Z.copy(), np.zeros(20, complex)
    kernel(own, W, out=(own[::-1], sums))
    assert_close((own[::-1], sums), expected(Z, W))
    with pytest.raises(TypeError, match="holds the complex128 result"):
        kernel(Z, W, out=(Z.real.copy(), sums))


def test_types():
    def types(kernel, *inputs):
        return [result.dtype.name for result in kernel(*inputs)]

    single = Z.astype(np.complex64)
    assert types(kernel, single, 2j) == types(kernel, single.real, 2j) == ["complex64", "float32"]
    assert types(kernel, single, W.real) == ["complex128", "float64"]
    told = lw.kernel("(n),()", out_dtypes=(np.complex64, complex))(formula)
    assert types(told, Z, W) == types(told.reference, Z, W) == ["complex64", "complex128"]
    assert lw.verify(told, Z, W)
    with pytest.raises(lw.KernelError, match="real array"):
        lw.kernel("(n),()", out_dtypes=(float, None))(formula)(Z, W)
    with pytest.raises(TypeError, match="got complex256"):
        kernel(Z.astype(np.clongdouble), W)
    cancelling = lw.kernel(compute_dtype=np.float64)(lambda z: (z + 1e9j) - 1e9j)
    np.testing.assert_allclose(cancelling(single), single, 0, 2e-7)
    assert cancelling(single).dtype == np.complex64


def test_a_new_option_compiles_nothing(monkeypatch):
    kernel(Z, W, c=1j)
    monkeypatch.setattr("lanewise._hosts.base.Plan", None)
    assert_close(kernel(Z, W, c=3 - 1j), expected(Z, W, 3 - 1j))


def test_constants_are_followed_and_pickled(monkeypatch):
    turned = lw.kernel("(3)")(lambda z: z * PHASES + BIAS)
    np.testing.assert_allclose(pickle.loads(pickle.dumps(turned))(Z), Z * PHASES + 0.5j)
    turned(Z)
    monkeypatch.setitem(globals(), "BIAS", 2j)
    np.testing.assert_allclose(turned(Z), Z * PHASES + 2j)


def test_dask():
    results = kernel(da.from_array(Z, chunks=(8, 2)), 1 + 1j, c=3j)
    assert [result.dtype for result in results] == [np.complex128, np.float64]
    assert_close(results, expected(Z, np.array(1 + 1j), 3j))


def test_derivatives_follow_pytorch():
    def on_tensors(z, w):
        return z * w[..., None] + 2j * z.conj(), ((z * w[..., None]).abs() ** 2).sum(-1)

    z, seeds = (
        torch.tensor(Z).requires_grad_(),
        (torch.tensor(Z[::-1].copy()).conj(), torch.tensor(W.real)),
    )
    for w in (torch.tensor(W[0], requires_grad=True), torch.tensor(W.real, requires_grad=True)):
        found, wanted = (
            torch.autograd.grad(f(z.conj(), w), (z, w), seeds) for f in (kernel, on_tensors)
        )
        torch.testing.assert_close(found, wanted)
    inputs = z.detach(), torch.tensor(W)
    found, wanted = (torch.func.jvp(f, inputs, (seeds[0], inputs[1])) for f in (kernel, on_tensors))
    torch.testing.assert_close(found, wanted)
    assert lw.verify(kernel, z, w)


@pytest.mark.soak
def test_second_derivatives_and_torch_compile():
    z, w = (torch.tensor(x[:2], requires_grad=True) for x in (Z, W))
    assert torch.autograd.gradgradcheck(kernel, (z, w), check_fwd_over_rev=True)
    compiled = torch.compile(
        lambda z, w: kernel(z, w, c=1 - 1j), backend="aot_eager", fullgraph=True
    )
    found, wanted = (f(z, w)[0] for f in (compiled, lambda z, w: kernel(z, w, c=1 - 1j)))
    torch.testing.assert_close(found, wanted)
    torch.testing.assert_close(*(torch.autograd.grad(y.imag.sum(), w) for y in (found, wanted)))


def test_verify_notices_a_gradient_that_lacks_its_conjugate():
    square = lw.kernel(lambda z: z * z)
    square.register_backward(
        lambda inputs, _, gradients: (2 * inputs[0].conj() * gradients[0].real,)
    )
    assert not lw.verify(square, torch.tensor(W, requires_grad=True))
    square.register_backward(lambda inputs, _, gradients: (2 * inputs[0].conj() * gradients[0],))
    assert lw.verify(square, torch.tensor(W, requires_grad=True))
