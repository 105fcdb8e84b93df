"""Both hosts over the real CuPy. test_cuda_libraries.py runs these in a process of their own."""

import gc
from contextlib import contextmanager
from types import SimpleNamespace

import cuda_kernels as kernels
import cupy
import numpy as np
import pytest
import torch
from emulator import span_of
from forcing import forget_plans
from numpy.testing import assert_allclose, assert_array_equal

import lanewise as lw
from driver import GPUS
from lanewise._devices.cuda import driver
from lanewise._hosts.cupy import CUPY
from lanewise._hosts.torch import cuda as torch_cuda
from lanewise._hosts.torch.tensors import TENSORS, Tensors


@pytest.fixture(autouse=True)
def gpus():
    GPUS.device = 0
    for record in (GPUS.launches, GPUS.contexts, GPUS.capturing, GPUS.faults):
        record.clear()
    yield GPUS
    assert not GPUS.faults, GPUS.faults[0]


def places(gpus):
    return {(each.device, each.stream) for each in gpus.launches}


def test_cupy_in_and_cupy_out_on_the_same_device(gpus):
    values = np.float32([[1, 2], [3, 4]])
    with cupy.cuda.Device(1):
        x = cupy.asarray(values)
    for result, expected in ((lw.multiply(x, 2.5), 2.5 * values), (lw.vecdot(x, x[0]), [5, 11])):
        assert (type(result), result.device.id, result.dtype) == (cupy.ndarray, 1, np.float32)
        assert_array_equal(result.get(), expected)
    assert lw.multiply(x, x, out=x) is x
    assert x.tolist() == [[1, 4], [9, 16]]
    with pytest.raises(ValueError, match=r"item \(0, 0\)"):
        kernels.root(x, floor=2.0)
    assert places(gpus) == {(1, 0)}


def test_lists_views_scratch_and_temporaries_on_a_side_stream(gpus):
    values = np.random.default_rng(0).random((1, 20_000), np.float32)
    with cupy.cuda.Stream(non_blocking=True) as stream:
        x = cupy.asarray(values)
        assert_allclose(lw.vecdot(x[0, 4::-2], [1, 10, 100]).get(), values[0, 4::-2] @ [1, 10, 100])
        for length in (100, 20_000):
            powers = np.exp(values[:, :length])
            assert_allclose(kernels.softmax(x[:, :length]).get(), powers / powers.sum(), 1e-5)
    assert places(gpus) == {(0, stream.ptr)}


def test_cupy_refuses_a_mixture():
    with cupy.cuda.Device(1):
        there = cupy.asarray([1.0])
    here = cupy.asarray([1.0])
    for inputs, out in (((here, there), None), ((here, here), there)):
        with pytest.raises(TypeError, match=r"add: expected arrays on one device.*\[0, 1\]"):
            lw.add(*inputs, out=out)
    with pytest.raises(TypeError, match="CuPy and NumPy"):
        lw.add(here, np.ones(1))


def test_large_products_and_solves_go_to_the_libraries(gpus, monkeypatch):
    def on_host(function):
        return lambda a, b, out=None: cupy.asarray(function(*(x.get() for x in (a, b))))

    monkeypatch.setattr(cupy, "matmul", on_host(np.matmul))
    monkeypatch.setattr(cupy.linalg, "solve", on_host(np.linalg.solve))
    a = np.random.default_rng(0).random((70, 70)) + 70 * np.eye(70)
    x = cupy.asarray(a)
    assert_allclose(lw.matmul(x, x).get(), a @ a)
    assert_allclose(lw.solve(x, x).get(), np.eye(70), atol=1e-12)
    assert not [each for each in gpus.launches if "_stage" in each.name]
    assert CUPY.solve(cupy.asarray(0 * a), x) is None


@pytest.fixture
def stream(gpus, monkeypatch):
    """CPU tensors go the way of those on GPU 1. Gives the stream that is current for them."""

    def data_ptr(tensor):
        gpus.spans[span_of(view, tensor)] = 1
        return real(tensor)

    @contextmanager
    def on_device(_):
        before, gpus.device = gpus.device, 1
        try:
            yield
        finally:
            gpus.device = before

    real, now = torch.Tensor.data_ptr, SimpleNamespace(cuda_stream=0)
    view = SimpleNamespace(addresses=lambda tensors: map(real, tensors), strides=TENSORS.strides)
    monkeypatch.setattr(gpus, "spans", dict(gpus.spans))
    monkeypatch.setattr(torch.Tensor, "data_ptr", data_ptr)
    monkeypatch.setattr("lanewise._devices.records.enabled", False)
    monkeypatch.setattr(Tensors, "on_gpu", lambda *_: True)
    monkeypatch.setattr(Tensors, "prepare", lambda _, job, like: torch_cuda.prepare(job, like))
    monkeypatch.setattr(torch.cuda, "device", on_device)
    monkeypatch.setattr(torch.cuda, "current_stream", lambda _: now)
    monkeypatch.setattr(
        torch.cuda, "is_current_stream_capturing", lambda: now.cuda_stream in gpus.capturing
    )
    return now


def test_tensors_run_on_the_stream_that_is_current_at_each_call(gpus, stream):
    x = torch.tensor([4.0, 9.0])
    for stream.cuda_stream in (0, 77, 78):
        gpus.launches.clear()
        assert kernels.root(x).tolist() == [2, 3]
        assert places(gpus) == {(1, stream.cuda_stream)}
    with pytest.raises(ValueError, match="item 1"):
        kernels.root(torch.tensor([1.0, -1.0]))


def test_no_call_makes_a_device_current_that_it_does_not_use(gpus, stream):
    assert kernels.root(torch.ones(2)).tolist() == [1, 1]
    gpus.device = 1
    assert lw.add(cupy.asarray([1.0]), [1.0]).tolist() == [2]
    assert places(gpus) == {(1, 0)}
    assert gpus.contexts <= {1}


def test_both_libraries_see_a_capture(gpus, stream):
    array, tensor = cupy.asarray([4.0]), torch.tensor([4.0])
    with cupy.cuda.Stream() as side:
        stream.cuda_stream = side.ptr
        assert not (CUPY.is_capturing(array) or torch_cuda.is_capturing(tensor))
        gpus.capturing.add(side.ptr)
        assert CUPY.is_capturing(array)
        assert torch_cuda.is_capturing(tensor)
        for x in (array, tensor):
            with pytest.raises(RuntimeError, match=r"root: .*CUDA graph"):
                kernels.root(x)
        assert not gpus.launches
        lw.add(array, array)
    assert places(gpus) == {(0, side.ptr)}


def test_old_kernels_are_unloaded_unless_a_graph_holds_them(gpus, monkeypatch):
    monkeypatch.setattr(driver, "_MAX_KERNELS", 1)
    monkeypatch.setattr(driver, "_loaded", {})
    x, before = cupy.asarray(np.int16([1])), set(gpus.modules)
    with cupy.cuda.Stream() as side:
        gpus.capturing.add(side.ptr)
        lw.add(x, x)
    lw.subtract(x, x)
    lw.multiply(x, x)
    forget_plans()
    gc.collect()
    loaded = {name for k in gpus.modules.keys() - before for name in gpus.modules[k][1].functions}
    assert loaded == {"add_stage0", "multiply_stage0"}
