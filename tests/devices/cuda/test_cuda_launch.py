"""How work is laid over threads, and that the emulator would notice a fault."""

import re

import cuda_kernels as kernels
import numpy as np
import pytest
import torch
from emulator import KernelFault
from forcing import forcing
from numpy.testing import assert_allclose, assert_array_equal

import lanewise as lw
from lanewise._devices.cuda import launch
from lanewise._devices.cuda.warp import BLOCK_THREADS


def ones(*shape):
    return np.ones(shape, np.float32)


@pytest.mark.parametrize(
    ("function", "shapes", "manner", "threads"),
    [
        (lw.add, [(100, 7), (7,)], "thread per item", 700),
        (lw.solve_vectors, [(300, 1, 1), (300, 1)], "thread per item", 300),
        (lw.matmul, [(300, 3, 3), (300, 3, 3)], "thread per item", 300),
        (lw.matmul, [(5, 8, 8), (5, 8, 8)], "thread per grid index", 5 * 64),
        (lw.matmul, [(2, 40, 40), (2, 40, 40)], "thread per grid index", 2 * 1600),
        (lw.pack_triangle, [(5, 16, 16)], "thread per 4 grid indices of a triangle", 5 * 8 * 7),
        (lw.unpack_triangle, [(5, 820)], "thread per 4 grid indices of a triangle", 5 * 20 * 12),
        (lw.transform, [(2, 40, 64), (2, 64)], "warp per grid index", 2 * 40 * 32),
        (lw.vecdot, [(9, 100), (9, 100)], "warp per item", 9 * 32),
        (lw.length, [(9, 100)], "warp per item", 9 * 32),
        (lw.normalize, [(9, 100)], "warp per item", 9 * 32),
        (lw.paired_cosine, [(9, 100), (9, 100)], "warp per item", 9 * 32),
        (kernels.distance, [(9, 100), (9, 100)], "warp per item", 9 * 32),
        (kernels.centred, [(9, 100)], "warp per item", 9 * 32),
        (kernels.product, [(9, 100)], "thread per item", 9),
    ],
    ids=lambda value: getattr(value, "__name__", None),
)
def test_geometry(capture, function, shapes, manner, threads):
    options = {"singular": "nan"} if function is lw.solve_vectors else {}
    with forcing(paths=False):
        function(*(ones(*shape) for shape in shapes), **options)
    widest = max(capture.launches, key=lambda each: each.threads)
    assert f"// One {manner}." in widest.source
    assert threads <= widest.threads < threads + BLOCK_THREADS


def test_columns_go_to_threads_since_those_then_read_side_by_side():
    columns = ones(100, 5000).T
    assert "One thread per item" in kernels.distance.source("cuda", columns, columns)


def test_only_shared_cells_are_added_to_atomically(emulator):
    kernels.histogram(np.zeros(50, int), ones(50), bins=3)
    assert re.search(r"atomic_add\(&out", emulator.launches[-1].source)
    a, b = torch.ones(2, 50, requires_grad=True), torch.ones(50, requires_grad=True)
    kernels.distance(a, b).sum().backward()
    added_to = re.findall(r"atomic_add\(&([a-z_]+)", emulator.launches[-1].source)
    assert set(added_to) == {"gradient_of_b_"}


def test_workers_take_turns_when_memory_or_threads_are_short(emulator, monkeypatch):
    monkeypatch.setattr(launch, "WORKSPACE_BYTES", 3 * 8 * 700)
    monkeypatch.setattr(launch, "MAX_THREADS", 64)
    x = np.random.default_rng(0).random((50, 700))
    assert_array_equal(kernels.backwards(x), np.cumsum(x[:, ::-1], -1))
    assert max(emulator.workspace_bytes) == 3 * 8 * 700
    assert_allclose(kernels.distance(x, 0 * x), np.linalg.norm(x, axis=-1))
    assert_array_equal(lw.add(x, x), x + x)
    assert {each.threads for each in emulator.launches} == {BLOCK_THREADS}


@pytest.mark.parametrize("later", [(), (45, 99)])
def test_a_worker_reports_a_failure_in_any_of_its_turns(emulator, monkeypatch, later):
    monkeypatch.setattr(launch, "MAX_THREADS_WITH_MEMORY", 32)
    places = np.zeros(200, int)
    places[77], places[[100 + k for k in later]] = 1234, 5678
    with pytest.raises(IndexError, match=r"1234.*item 77"):
        kernels.element(ones(3), places)


def test_a_tape_has_a_limit(emulator, monkeypatch):
    monkeypatch.setattr(launch, "MAX_SCRATCH_BYTES", 2**15)
    result = kernels.halvings(torch.tensor([1.0], dtype=float, requires_grad=True), 1e-100)
    with pytest.raises(MemoryError, match=r"halvings: .*record for its derivative"):
        result.backward()


def test_one_plan_serves_any_alignment(emulator):
    values, memory = np.arange(20, dtype=np.float32).reshape(5, 4), np.zeros(256, np.uint8)
    for skew in (0, 4, 1):
        x, out = (memory[start + skew :][:80].view(np.float32).reshape(5, 4) for start in (0, 128))
        x[...] = values
        assert_array_equal(kernels.centred(x, out=out), values - values.mean(-1, keepdims=True))
    assert len({each.source for each in emulator.launches}) == 3


def test_negative_and_unaligned_strides(emulator):
    records = np.zeros((3, 50), [("flag", "u1"), ("x", "f8")])
    records["x"] = np.arange(150).reshape(3, 50)
    plain = records["x"].copy()
    assert_array_equal(lw.vecdot(plain[::-1, ::-1], plain), np.vecdot(plain[::-1, ::-1], plain))
    places = np.arange(50) % 7
    expected = kernels.histogram.reference(places, plain, bins=50)
    assert_array_equal(kernels.histogram(places, plain, bins=50, out=records["x"]), expected)


def test_threads_and_offsets_count_in_64_bits():
    kernel = kernels.outer.source("cuda", ones(2, 50), ones(50)).partition("__global__")[2]
    assert "i64(blockIdx.x) * blockDim.x" in kernel
    narrow = re.findall(r"\b(?:int|unsigned)\b ?([a-z]*)", kernel)
    assert set(narrow) == {"begin", "cell", "written"}, "only the cells of a pack"


@pytest.mark.parametrize(
    ("statement", "complaint"),
    [
        ("x[threadIdx.x + 1] = 0;", "heap-buffer-overflow"),
        ("x[0] = x[1] * x[2];", "signed integer overflow"),
        ("*(long long*)((char*)x + 1) = 0;", "misaligned"),
        ("if (threadIdx.x) __syncwarp();", "different ways"),
    ],
)
def test_the_emulator_notices(emulator, statement, complaint):
    x = emulator.allocate(32)
    kernel = emulator.load(f"__global__ void k(long long* x) {{ {statement} }}\n", "k")
    with pytest.raises(KernelFault, match=complaint):
        kernel((1,), (32,), (np.uint64(x.ctypes.data),))
    with pytest.raises(KernelFault, match="another type"):
        kernel((1,), (32,), (np.float64(1),))
