"""What only a real GPU can show."""

import numpy as np
import pytest

import lanewise as lw
from lanewise._verify.samples import SAMPLES

pytestmark = pytest.mark.gpu
each_sample = pytest.mark.parametrize("sample", SAMPLES, ids=lambda sample: sample.name)


def inputs_of(sample, size):
    return sample.make(np.random.default_rng(0), 70 if size < 8 else 2, size, np.float32)


@each_sample
@pytest.mark.parametrize("size", [3, 9, 33])
def test_cupy_operators(gpu_cupy, sample, size):
    arrays = [gpu_cupy.asarray(x) for x in inputs_of(sample, size)]
    assert isinstance(sample.function(*arrays, **sample.options), gpu_cupy.ndarray)
    report = lw.verify(sample.function, *arrays, kwargs=sample.options)
    assert report.ok, report


@each_sample
@pytest.mark.parametrize("size", [3, 33])
def test_tensor_operators_and_gradients(gpu_torch, sample, size):
    tensors = [gpu_torch.tensor(x, device="cuda").requires_grad_() for x in inputs_of(sample, size)]
    assert sample.function(*tensors, **sample.options).is_cuda
    report = lw.verify(sample.function, *tensors, kwargs=sample.options)
    assert report.ok, report


def test_pytorchs_side_stream(gpu_torch):
    torch = gpu_torch
    x = torch.zeros(2**20, device="cuda")
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        # The first round compiles, and fills this stream's pool of memory.
        for cycles, value in ((1, 0.5), (10**9, 1)):
            result = None
            torch.cuda._sleep(cycles)
            x.fill_(value)
            result = lw.add(x, x)
        assert not torch.cuda.current_stream().query(), "the call waited for the stream"
        assert bool((result == 2).all())


def test_cupys_side_stream(gpu_cupy):
    cupy = gpu_cupy
    spin = cupy.RawKernel(
        'extern "C" __global__ void spin(long long cycles) {'
        "for (long long start = clock64(); clock64() - start < cycles;); }",
        "spin",
    )
    x = cupy.empty(2**20, np.float32)
    with cupy.cuda.Stream(non_blocking=True) as stream:
        # The first round compiles, and fills this stream's pool of memory.
        for cycles, value in ((1, 0.5), (10**9, 1)):
            result = None
            spin((1,), (1,), (np.int64(cycles),))
            x.fill(value)
            result = lw.add(x, x)
        assert not stream.done, "the call waited for the stream"
        assert bool((result == 2).all())


def test_a_cuda_graph_replays_a_call_and_refuses_one_that_waits(gpu_torch):
    torch = gpu_torch
    x, identity = torch.ones(3, device="cuda"), torch.eye(3, device="cuda")
    lw.add(x, x)
    lw.solve_vectors(identity, x)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = lw.add(x, x)
        with pytest.raises(RuntimeError, match="outside the graph"):
            lw.solve_vectors(identity, x)
    x.fill_(4)
    graph.replay()
    assert result.tolist() == [8, 8, 8]


def test_more_than_two_to_the_31_elements(gpu_cupy):
    x = gpu_cupy.ones(2**31 + 5, np.int8)
    x[-1] = 3
    lw.add(x, x, out=x)
    assert (int(x.min()), int(x[-2]), int(x[-1])) == (2, 2, 6)


def test_cupy_with_lists_scalars_and_reversed_views(gpu_cupy):
    x = gpu_cupy.arange(6, dtype=np.float32)
    assert lw.multiply(x, 2.5).dtype == np.float32
    assert lw.vecdot(x[::-2], [1, 10, 100]).item() == 135
    with pytest.raises(TypeError, match="one library"):
        lw.add(x, np.ones(6))
