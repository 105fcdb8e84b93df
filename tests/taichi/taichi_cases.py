"""Run by test_taichi.py."""

import math
import os
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import taichi as ti
import torch

import lanewise as lw

Array = ti.types.ndarray()
Singles = ti.types.ndarray(dtype=ti.f32)
Integers = ti.types.ndarray(dtype=ti.i32)
Vectors = ti.types.ndarray(dtype=ti.math.vec3, ndim=1)
TRIANGLE = "(n,n)->(n*(n+1)//2)"


@ti.kernel
def flatten(t: Array, out: Array):
    for b, i, j in t:
        if j >= i:
            out[b, i * t.shape[1] + j - i * (i + 1) // 2] = t[b, i, j]


@ti.kernel
def flatten_after_statement(t: Array, out: Array):
    n = t.shape[1]
    for b, i, j in ti.ndrange(t.shape[0], n, n):
        if j >= i:
            out[b, i * n + j - i * (i + 1) // 2] = t[b, i, j]


@ti.kernel
def product_read_back(x: Array, out: Array):
    for b in range(x.shape[0]):
        out[b] = 1
        for i in range(x.shape[1]):
            out[b] = out[b] * x[b, i]


@ti.kernel
def dot_and_count(a: Array, b: Array, dot: Array, positives: Integers):
    for item, i in a:
        dot[item] += ti.sin(a[item, i]) * ti.max(b[item, i], 0)
        positives[item] += ti.cast(a[item, i] > 0, ti.i32)


@ti.kernel
def spoil(x: Singles, out: Singles):
    for b in x:
        out[b] = x[b] * 2
        x[b] = -1


@ti.kernel
def pick(x: Array, place: Integers, out: Array):
    for b in out:
        out[b] = x[b, place[b]] ** 2


@ti.kernel
def norms(v: Vectors, out: Singles):
    for b in v:
        out[b] = v[b].norm()


@lw.kernel(TRIANGLE)
def upper(t, out):
    n = t.shape[0]
    for i in range(n):
        for j in range(i, n):
            out[i * n + j - i * (i + 1) // 2] = t[i, j]


@lw.kernel("(n)->()")
def product(x):
    result = 1
    for i in range(len(x)):
        result *= x[i]
    return result


@pytest.fixture(autouse=True)
def running():
    if ti.lang.impl.get_runtime().prog is None:
        ti.init(arch=ti.cpu, default_fp=ti.f64, offline_cache=False)
    torch.manual_seed(0)


def packed(x):
    rows, columns = np.triu_indices(x.shape[-1])
    return x[..., rows, columns]


def assert_trains_like_indexing(kernel, call=None):
    x = torch.randn(2, 3, 4, 4).mT.requires_grad_()
    weights = torch.randn(2, 3, 10)
    (expected,) = torch.autograd.grad(packed(x), x, weights)
    for times in (1, 2):
        result = (call or kernel)(x)
        result.backward(weights)
        assert torch.equal(result, packed(x))
        assert torch.equal(x.grad, times * expected)


@pytest.mark.parametrize("kernel", [flatten, flatten_after_statement])
def test_any_batch_shape_and_layout(kernel):
    wrapped = lw.from_taichi(kernel, TRIANGLE)
    x = np.random.default_rng(0).normal(size=(2, 3, 4, 4)).astype(np.float32)
    repeated = np.broadcast_to(x[0, 0], (5, 4, 4))
    for view in x, x[0, 0], x[:0], x[:, ::-2], x.mT, x.astype(">f4"), repeated, x.astype("f8"):
        result = wrapped(view)
        assert result.dtype.name == view.dtype.name
        np.testing.assert_array_equal(result, packed(view), strict=False)
    tensor = torch.from_numpy(x)
    for view in tensor, tensor[1:, ::2].mT, tensor.bfloat16(), tensor.half():
        torch.testing.assert_close(wrapped(view), packed(view), rtol=0, atol=0)
    out = np.full((2, 3, 20), np.nan, np.float32)[..., ::2]
    assert wrapped(x, out=out) is out
    np.testing.assert_array_equal(out, packed(x))


def test_trains_through_taichis_own_gradient():
    assert_trains_like_indexing(lw.from_taichi(flatten, TRIANGLE))


def test_a_statement_before_the_loop_needs_another_gradient():
    wrapped = lw.from_taichi(flatten_after_statement, TRIANGLE)
    with pytest.raises(NotImplementedError, match=r"Taichi cannot .*reference=.*register_backward"):
        wrapped(torch.ones(2, 3, 3, requires_grad=True)).sum().backward()
    wrapped.register_backward(lambda _, __, gradients: (lw.unpack_triangle(gradients[0]),))
    assert_trains_like_indexing(wrapped)
    assert_trains_like_indexing(lw.from_taichi(flatten_after_statement, TRIANGLE, reference=upper))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_a_wrong_gradient_from_taichi_is_not_passed_on(dtype):
    x = torch.tensor([2, 3, 4], dtype=dtype, requires_grad=True)
    with pytest.raises(NotImplementedError, match="disagrees with finite differences"):
        lw.from_taichi(product_read_back, "(n)->()")(x).backward()
    lw.from_taichi(product_read_back, "(n)->()", reference=product)(x).backward()
    assert x.grad.tolist() == [12, 8, 6]


def test_other_derivatives_come_from_the_reference():
    x = torch.randn(2, 3, dtype=torch.float64, requires_grad=True)
    wrapped = lw.from_taichi(product_read_back, "(n)->()", reference=product)
    assert torch.autograd.gradcheck(wrapped, x, check_forward_ad=True)
    assert torch.autograd.gradgradcheck(wrapped, x)
    alone, square = lw.from_taichi(flatten, TRIANGLE), torch.ones(2, 2)
    with pytest.raises(NotImplementedError, match="only first derivatives, in reverse mode"):
        torch.func.jvp(alone, (square,), (square,))
    with pytest.raises(NotImplementedError, match="only first derivatives, in reverse mode"):
        torch.func.jacrev(torch.func.grad(lambda t: alone(t).pow(3).sum()))(square)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("scale", [1e-4, 1, 100])
def test_broadcast_inputs_and_integer_outputs(dtype, scale):
    wrapped = lw.from_taichi(dot_and_count, "(n),(n)->(),()")
    a = (scale * torch.randn(4, 1, 50, dtype=dtype)).requires_grad_()
    b = torch.randn(3, 50, dtype=dtype, requires_grad=True)
    (dot, positives), expected = wrapped(a, b), (a.sin() * b.relu()).sum(-1)
    assert positives.dtype == torch.int32
    assert torch.equal(positives, (a > 0).sum(-1).expand(4, 3))
    torch.testing.assert_close(dot, expected)
    torch.testing.assert_close(*(torch.autograd.grad(y.sum(), (a, b)) for y in (dot, expected)))


def test_integer_inputs():
    wrapped, x = lw.from_taichi(pick, "(n),()->()"), torch.tensor([1.0, 2, 3], requires_grad=True)
    wrapped(x, torch.tensor([2, 0, 2])).sum().backward()
    assert x.grad.tolist() == [2, 0, 12]
    with pytest.raises(TypeError, match="pick: expected place to hold integers"):
        wrapped(x, torch.tensor(1.5))


def test_an_integer_that_the_declared_type_cannot_hold():
    with pytest.raises(OverflowError, match="expected place to fit in int32"):
        lw.from_taichi(pick, "(n),()->()")(np.ones((2, 3), "f"), np.array([1, 2**32]))


def test_vjp_on_numpy_arrays_uses_the_reference():
    x = np.ones((2, 2), "f")
    _, pullback = lw.vjp(lw.from_taichi(flatten, TRIANGLE, reference=upper), x)
    assert pullback([1, 2, 3])[0].tolist() == [[1, 2], [0, 3]]
    with pytest.raises(NotImplementedError, match="only for tensors; give from_taichi a reference"):
        lw.vjp(lw.from_taichi(flatten, TRIANGLE), x)[1]([1, 2, 3])


def test_declared_types_and_untouched_inputs():
    x = np.arange(3, dtype=np.float32)
    assert lw.from_taichi(spoil, "()->()")(x).tolist() == [0, 2, 4]
    assert x.tolist() == [0, 1, 2]
    assert lw.from_taichi(spoil, "()->()")([1, 2]).dtype == np.float32
    assert lw.from_taichi(spoil, "()->()", out_dtypes=np.float64)(x).dtype == np.float64
    assert lw.from_taichi(norms, "(3)->()")([[1, 2, 2], [0, 3, 4]]).tolist() == [3, 5]


def test_a_method_of_a_data_oriented_class():
    @ti.data_oriented
    class Scaler:
        factor = math.pi

        @ti.kernel
        def scale(self, x: Array, out: Array):
            for b in x:
                out[b] = self.factor * x[b]

    x = torch.ones(2, requires_grad=True)
    lw.from_taichi(Scaler().scale, "()->()")(x).sum().backward()
    torch.testing.assert_close(x.grad, torch.full((2,), math.pi))


def test_transforms_and_compile():
    wrapped, x = lw.from_taichi(flatten, TRIANGLE), torch.randn(3, 3)
    assert torch.equal(torch.func.jacrev(wrapped)(x), torch.func.jacrev(packed)(x))
    assert wrapped(x.to("meta")).shape == (6,)
    compiled = torch.compile(lambda t: wrapped(t), fullgraph=True, backend="aot_eager")
    assert_trains_like_indexing(wrapped, compiled)


def test_verify_uses_the_reference():
    x, alone = torch.rand(50, 4, 4, requires_grad=True), lw.from_taichi(flatten, TRIANGLE)
    assert lw.verify(lw.from_taichi(flatten, TRIANGLE, reference=upper), x).ok
    assert not lw.verify(alone, x, reference=lambda x: 2 * packed(x)).ok


def test_many_threads_and_pickling():
    wrapped = pickle.loads(pickle.dumps(lw.from_taichi(flatten, TRIANGLE, reference=upper)))
    inputs = np.random.default_rng(0).normal(size=(16, 5, 3, 3))
    with ThreadPoolExecutor(4) as pool:
        np.testing.assert_array_equal(list(pool.map(wrapped, inputs)), packed(inputs))
    np.testing.assert_array_equal(wrapped.reference(inputs), packed(inputs))


def test_a_forked_child_is_refused_rather_than_left_to_hang():
    wrapped = lw.from_taichi(flatten, TRIANGLE)
    wrapped(np.eye(2))
    if not (child := os.fork()):
        try:
            wrapped(np.eye(2))
        except RuntimeError as error:
            os._exit(0 if "spawn" in str(error) else 1)
        finally:
            os._exit(2)
    assert os.waitpid(child, 0)[1] == 0


def test_bad_arguments():
    with pytest.raises(TypeError, match=r"made by @ti\.kernel, got Kernel"):
        lw.from_taichi(upper, TRIANGLE)
    with pytest.raises(TypeError, match=r"3 ti\.types\.ndarray parameters"):
        lw.from_taichi(flatten, "(n),(n)->()")
    with pytest.raises(TypeError, match=r"reference to be made by lw\.kernel"):
        lw.from_taichi(flatten, TRIANGLE, reference=packed)
    with pytest.raises(ValueError, match="reference to have the signature"):
        lw.from_taichi(flatten, TRIANGLE, reference=product)
    wrapped = lw.from_taichi(flatten, TRIANGLE)
    with pytest.raises(ValueError, match=r"flatten: expected t of shape \(\.\.\., n, n\)"):
        wrapped(np.ones((2, 3)))
    with pytest.raises(NotImplementedError, match="reference="):
        wrapped.reference(np.eye(2))
    ti.reset()
    with pytest.raises(RuntimeError, match=r"ti\.init"):
        wrapped(np.eye(2))
