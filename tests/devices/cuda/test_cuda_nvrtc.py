"""NVRTC compiles every operator and its derivative, with the options that a GPU run uses.

By default in float32, small items for both architectures and large ones for one of them.
LANEWISE_CUDA_FULL=1 takes every size, floating type and architecture.
"""

import itertools
import re
import struct

import cuda_kernels as kernels
import numpy as np
import pytest
import torch
from forcing import forcing
from fuzzing.programs import program_count, write_program
from sampling import FULL, one_in
from table import BY_NAME, LINALG, TABLE

import lanewise as lw
from lanewise._devices.cuda import nvrtc
from lanewise._devices.cuda.launch import Device, Launch
from lanewise._hosts.torch.tensors import Tensors

ARCHITECTURES = ("sm_80", "sm_90")
ELF = b"\x7fELF"


@pytest.fixture
def sources(monkeypatch):
    """Collects what calls on tensors would load, by the real launch code. Nothing runs."""
    found = {}

    def load(source, name):
        found[source] = name
        return lambda *_: None

    def prepare(_, job, like):
        device = Device(load, lambda n: np.zeros(n, np.int64), lambda _: 0, lambda: False)
        launch = Launch(job, device)
        return lambda tensors, floats: launch([0] * len(tensors), floats)

    monkeypatch.setattr(Tensors, "on_gpu", lambda *_: True)
    monkeypatch.setattr(Tensors, "prepare", prepare)
    with forcing(paths=False):
        yield found


def with_gradient(function, arrays, dtype, **options):
    tensors = [torch.tensor(x).to(dtype).requires_grad_() for x in arrays]
    result = function(*tensors, **options)
    result.backward(torch.ones_like(result))


def as_one(sources):
    """One unit compiles faster than many. Blank lines separate helpers and kernels."""
    parts = {}
    for number, (source, name) in enumerate(sources.items()):
        parts.update(dict.fromkeys(source.replace(name, f"{name}_{number}").strip().split("\n\n")))
    return "\n\n".join(parts)


def instructions_on(type_, ptx):
    return re.findall(rf"^\s*(?:@\S+\s+)?[a-z][\w.]*\.{type_}\b.*", ptx.decode(), re.MULTILINE)


def cases():
    if FULL:
        dtypes = (torch.float32, torch.float64, torch.float16, torch.bfloat16)
        return itertools.product(TABLE, (3, 9, 40), dtypes, [ARCHITECTURES])
    small = [(row, 3, torch.float32, ARCHITECTURES) for row in TABLE]
    targets = itertools.cycle(ARCHITECTURES)
    return small + [(row, 40, torch.float32, [next(targets)]) for row in TABLE]


@pytest.mark.parametrize(("row", "size", "dtype", "architectures"), one_in(4, cases()), ids=str)
def test_operator_and_derivative(sources, row, size, dtype, architectures):
    with_gradient(row, row.make(np.random.default_rng(0), 8, size, np.float32), dtype)
    assert sources
    for architecture in architectures:
        compiled = nvrtc.compile_for(as_one(sources), architecture)
        assert compiled.cubin.startswith(ELF)
        assert compiled.ptx.count(b".entry") == len(sources)
        # A float option arrives as a float64, and is converted once.
        wide = [x for x in instructions_on("f64", compiled.ptx) if not re.search("ld.param|cvt", x)]
        assert dtype == torch.float64 or not wide
        assert not re.search(rb"\.ftz|\.approx|div\.full", compiled.ptx)


def stack_and_spill_bytes(source, architecture):
    log = nvrtc.compile_for(source, architecture, "--ptxas-options=-v").log
    return [int(n) for n in re.findall(r"(\d+) bytes (?:stack frame|spill)", log)]


@pytest.mark.parametrize("architecture", one_in(2, ARCHITECTURES))
def test_small_solves_stay_in_registers(sources, architecture):
    names, dtypes = ("solve", "solve_vectors"), (torch.float32, torch.float64)
    for name, size, dtype in itertools.product(names, (3, 4), dtypes):
        inputs = BY_NAME[name].make(np.random.default_rng(0), 40, size, np.float32)
        BY_NAME[name](*(torch.tensor(x).to(dtype) for x in inputs))
    assert sum("solve" in name for name in sources.values()) == 8
    assert stack_and_spill_bytes(as_one(sources), architecture) == [0] * 3 * len(sources)


def decompositions():
    cases = itertools.product(LINALG, (2, 3, 4), (torch.float32, torch.float64))
    return one_in(23, cases, first=2)


@pytest.mark.parametrize(("row", "size", "dtype"), decompositions(), ids=str)
def test_small_decompositions_stay_in_registers(sources, row, size, dtype):
    inputs = row.make(np.random.default_rng(0), 40, size, np.float32)
    if max(inputs[0].shape[1:]) > size:
        inputs = row.make(np.random.default_rng(0), 40, size - 1, np.float32)
    row(*(torch.tensor(x).to(dtype) for x in inputs))
    assert not any("_space" in source for source in sources)
    # To fit one more block, ptxas may spill a single number, which is less than any matrix.
    assert max(stack_and_spill_bytes(as_one(sources), "sm_90")[::3]) <= 8


def test_those_checks_can_fail():
    @lw.kernel("(n),()->()")
    def looked_up(x, place):
        squares = np.empty(len(x))
        for i in range(len(x)):
            squares[i] = x[i] * x[i]
        return squares[place]

    source = looked_up.source("cuda", np.ones(16), 3)
    assert any(stack_and_spill_bytes(source, "sm_80"))
    assert instructions_on("f64", nvrtc.compile_for(source, "compute_80").ptx)


def test_aligned_items_move_as_vectors(sources):
    lw.solve_vectors(torch.ones(9, 4, 4), torch.ones(9, 4), singular="nan")
    ptx = nvrtc.compile_for(as_one(sources), "compute_80").ptx
    assert len(re.findall(rb"ld\.global[.\w]*\.v4\.f32", ptx)) == 5


@pytest.mark.parametrize("architecture", one_in(2, ARCHITECTURES))
def test_users_kernels_and_half_types(sources, architecture):
    x = np.ones((40, 50), np.float32)
    with_gradient(kernels.distance, [x, x[0]], torch.float16)
    with_gradient(kernels.product, [x], torch.bfloat16)
    with_gradient(kernels.outer, [x, x], torch.float64)
    with_gradient(kernels.halvings, [x, x], torch.float32)
    kernels.root(torch.ones(3, dtype=torch.float64))
    kernels.integers(torch.ones(3, dtype=torch.int8), 2)
    kernels.triangular(torch.ones(3, dtype=torch.int32))
    assert nvrtc.compile_for(as_one(sources), architecture).cubin.startswith(ELF)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_every_math_function_exists(dtype):
    source = kernels.functions.source("cuda", np.ones(2, dtype), np.ones(2, dtype))
    assert b".entry" in nvrtc.compile_for(source, "compute_80").ptx


def test_unaligned_strides():
    x = np.ones((5, 3), [("flag", "u1"), ("x", "f4")])["x"]
    source = kernels.distance.source("cuda", x, x)
    assert "load_bytes" in source
    assert b"ld.global.nc.f32" not in nvrtc.compile_for(source, "compute_80").ptx


@pytest.mark.parametrize("seed", one_in(3, range(500, 500 + program_count(30) // 5)))
def test_random_program(seed):
    program = write_program(seed)
    source = program.kernel.source("cuda", *program.inputs, **program.options)
    assert nvrtc.compile_for(source, ARCHITECTURES[seed % 2]).cubin.startswith(ELF)


def test_images_are_cached_and_reach_newer_gpus(monkeypatch, tmp_path):
    monkeypatch.setenv("LANEWISE_CACHE_DIR", str(tmp_path))
    source = kernels.distance.source("cuda", np.ones(3), np.ones(3))
    image = nvrtc.image_for(source, 86)
    assert image.startswith(ELF)
    segments, sections, *sizes = struct.unpack_from("<QQ6x4H", image, 32)
    assert len(image) == max(segments + sizes[0] * sizes[1], sections + sizes[2] * sizes[3])
    assert nvrtc.whole_elf(image) == nvrtc.whole_elf(image[:-1]) == image
    assert b".target sm_90" in nvrtc.image_for(source, 99)
    monkeypatch.delattr(nvrtc, "compile_for")
    assert nvrtc.image_for(source, 86) == image


def test_a_compile_error_carries_the_log():
    with pytest.raises(RuntimeError, match=r"(?s)sm_80.*nonsense"):
        nvrtc.compile_for("nonsense", "sm_80")
