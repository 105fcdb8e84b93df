"""Layouts, NumPy, complex and random numbers, and decompositions: emulated, and with `-m gpu`."""

import cuda_kernels as kernels
import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from sampling import one_in

import lanewise as lw
from lanewise._verify.samples import DECOMPOSITIONS


def noise(*shape, dtype=np.float32):
    return np.random.default_rng(sum(shape)).normal(size=shape).astype(dtype)


def assert_as_reference(device, kernel, *inputs, rtol=1e-5, **options):
    results, expected = (
        kernel(*map(device.put, inputs), **options),
        kernel.reference(*inputs, **options),
    )
    for result, wanted in zip(
        *(x if type(x) is tuple else [x] for x in (results, expected)), strict=True
    ):
        assert device.get(result).dtype == wanted.dtype
        assert_allclose(device.get(result), wanted, rtol, rtol)


def test_extremes_with_ties_and_nan(device):
    x = np.round(noise(9, 200))
    x[3, [50, 131]] = np.nan
    assert_as_reference(device, kernels.extremes, x, rtol=0)


def test_a_scan_over_whole_and_partial_warps(device):
    assert_as_reference(device, kernels.smoothed, noise(70, 100), np.float32(0.25), rtol=0)


def test_long_rows(device):
    x = noise(2, 100_003)
    powers = np.exp(x.astype(float))
    result = device.get(kernels.softmax(device.put(x)))
    assert_allclose(result, powers / powers.sum(-1, keepdims=True), 1e-5)


@pytest.mark.parametrize("dtype", [np.int8, np.float16])
def test_packs_end_with_the_batch(device, dtype):
    x = device.put(np.arange(1024).astype(dtype))
    lw.add(x[:1001], x[:1001], out=x[:1001])
    assert_array_equal(device.get(x), np.arange(1024).astype(dtype) * dtype([2] * 1001 + [1] * 23))


def test_triangles_at_odd_addresses(device):
    x = noise(3, 38, 38)
    packed = lw.pack_triangle(device.put(x)[:, 1:, 1:])
    assert_array_equal(device.get(lw.unpack_triangle(packed)), np.triu(x[:, 1:, 1:]))


@lw.kernel("(n),(n,n)->(n),(),(n)")
def described(x, matrix):
    ranked = np.sort(x)
    return np.cumsum(ranked) + matrix @ x, np.median(x) + x[x > 0].std(), np.argsort(x)


def test_numpys_functions(device):
    assert_as_reference(device, described, noise(40, 35), noise(35, 35), rtol=1e-4)


@lw.kernel("(n),()->(n),()")
def rotated(z, angle, *, gain=1 + 0.5j):
    turned = z * np.exp(1j * angle) * gain
    return np.sqrt(turned) / z.conj(), np.abs(turned).sum()


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_complex_numbers(device, dtype):
    z = noise(5, 40, dtype=dtype) + 1j * noise(5, 41, dtype=dtype)[:, 1:]
    assert_as_reference(device, rotated, z, noise(5, dtype=dtype), rtol=100 * np.finfo(dtype).eps)


@lw.kernel("()->(),(),()")
def walked(start):
    for _ in range(40):
        start += np.random.normal()
    return start, np.random.random(), np.random.randint(0, 1000)


def test_the_draws_are_the_cpus(device):
    assert_as_reference(device, walked, noise(3, 100), seed=7, rtol=1e-4)
    first, second = (device.get(walked(device.put(noise(50)))[1]) for _ in "ab")
    assert len({*first, *second}) > 95


@lw.kernel("(n),(m,n),(m)->()")
def layer(x, weights, bias):
    return np.tanh(weights @ x + bias).sum()


def test_the_gradient_of_shared_weights(leaf):
    arrays = noise(300, 40) / 8, noise(6, 40), noise(6)
    ours, theirs = (
        [*map(leaf, arrays)],
        [torch.tensor(x, dtype=float).requires_grad_() for x in arrays],
    )
    layer(*ours).sum().backward()
    torch.tanh(theirs[0] @ theirs[1].T + theirs[2]).sum().backward()
    for x, y in zip(ours, theirs, strict=True):
        assert_allclose(x.grad.cpu(), y.grad, 1e-4, 1e-4)


def parts(results):
    return list(results) if isinstance(results, tuple) else [results]


@pytest.mark.parametrize("size", one_in(2, [3, 6]))
@pytest.mark.parametrize("sample", one_in(7, DECOMPOSITIONS), ids=lambda sample: sample.name)
def test_a_decomposition_and_its_gradient_are_the_cpus(leaf_on_demand, sample, size):
    def run(tensors):
        results = parts(sample.function(*tensors, **sample.options))
        seeds = (torch.tensor(noise(*x.shape, dtype=float), device=x.device) for x in results)
        sum((x * seed).sum() for x, seed in zip(results, seeds, strict=True)).backward()
        return [x.detach().cpu() for x in (*results, tensors[0].grad)]

    inputs = sample.make(np.random.default_rng(0), 9, size, np.float64)
    expected = run([torch.tensor(x, requires_grad=True) for x in inputs])
    leaf = leaf_on_demand()
    for result, wanted in zip(run([*map(leaf, inputs)]), expected, strict=True):
        assert_allclose(result, wanted, 1e-9, 1e-9)
