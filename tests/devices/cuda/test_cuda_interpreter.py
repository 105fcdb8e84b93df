"""The PTX interpreter notices faults, both planted in the back end and written by hand."""

import cuda_kernels as kernels
import numpy as np
import pytest
from emulator import KernelFault
from ptx.arithmetic import UnknownInstruction

import lanewise as lw


@pytest.fixture
def plant(interpreter, monkeypatch):
    """Replaces some text in every kernel that is loaded."""
    load = interpreter.load

    def replace(old, new):
        monkeypatch.setattr(
            interpreter, "load", lambda text, name: load(text.replace(old, new), name)
        )

    return replace


def is_wrong(function, expected):
    try:
        return not np.array_equal(function(), expected)
    except KernelFault:
        return True


def test_restrict_on_a_warps_outputs_is_caught(interpreter, monkeypatch):
    monkeypatch.setattr("lanewise._devices.cuda.source.may_restrict", lambda *_: True)
    x = np.random.default_rng(0).random((1, 64), np.float32)
    assert is_wrong(lambda: kernels.floored(x), kernels.floored.reference(x))


def test_restrict_on_an_input_that_is_also_the_output_is_caught(interpreter, monkeypatch):
    monkeypatch.setattr("lanewise._devices.cuda.source.may_restrict", lambda *_: True)
    x = np.ones(5, np.float32)
    with pytest.raises(KernelFault, match="also read as a constant"):
        lw.add(x, x, out=x)


def test_a_missing_barrier_is_caught(plant):
    plant("__syncwarp();", "")
    with pytest.raises(KernelFault, match="a race between lanes"):
        kernels.floored(np.ones((1, 64), np.float32))


@pytest.mark.parametrize(
    ("old", "new", "complaint"),
    [
        ("__syncwarp();\n    if (k", "if (k", "between lanes"),
        ("    }\n    __syncwarp();", "    }", "between lanes"),
        ("[128 * 33]", "[19 * 33]", "outside every array"),
        ("worker + others < workers && unit + others < units", "true", "different ways"),
    ],
)
def test_a_fault_in_a_tile_is_caught(plant, old, new, complaint):
    plant(old, new)
    with pytest.raises(KernelFault, match=complaint):
        kernels.smoothed(np.ones((40, 40), np.float32), 0.5)


@pytest.mark.parametrize(("count", "parties"), [(33, "warps"), (40, "lanes")])
def test_a_shared_addition_that_is_not_atomic_is_caught(plant, count, parties):
    plant("{ atomicAdd(cell, x); }", "{ *cell += x; }")
    places = np.arange(count)
    places[-1] = 0 if parties == "warps" else places[-2]
    with pytest.raises(KernelFault, match=f"a race between {parties}"):
        kernels.histogram(places, np.ones(count), bins=40)


def test_a_false_promise_of_alignment_is_caught(plant):
    plant(", 8)", ", 16)")
    x = np.ones((5, 6), np.float32)[:, :4]
    with pytest.raises(KernelFault, match="misaligned"):
        lw.vecdot(x, x)


def launch(interpreter, statements, threads=32):
    x = interpreter.allocate(64)
    x[:] = np.arange(64)
    source = f'extern "C" __global__ void k(long long* x) {{ int t = threadIdx.x; {statements} }}'
    interpreter.load(source, "k")((1,), (threads,), (np.uint64(x.ctypes.data),))
    return x


@pytest.mark.parametrize(
    ("statements", "threads", "complaint"),
    [
        ("x[t + 1] = 0;", 64, "outside every array"),
        ("x[t] = 5 / x[t];", 32, "by zero"),
        ("if (t) __syncwarp();", 32, "different ways"),
        ("x[t] = x[t ^ 1];", 32, "between lanes"),
        ("x[t] = 1; x[t + 32] = x[t ^ __shfl_xor_sync(~0u, 1, 1)];", 32, "between lanes"),
        ("long long y = x[t ^ 32]; __syncwarp(); x[t] = y;", 64, "between warps"),
        ("if (t == 1) ((char*)x)[3] = 0; else if (!t) x[0] = 1;", 32, "between lanes"),
        ("if (t) atomicAdd((int*)x, 1); else x[1] = x[0];", 32, "between lanes"),
    ],
)
def test_faults(interpreter, statements, threads, complaint):
    with pytest.raises(KernelFault, match=complaint):
        launch(interpreter, statements, threads)


def test_a_barrier_orders_the_lanes_of_a_warp(interpreter):
    x = launch(interpreter, "long long y = x[t ^ 1]; __syncwarp(); x[t] = y;", 64)
    assert x.tolist() == [t ^ 1 for t in range(64)]


@pytest.mark.parametrize(
    "statement",
    ["__syncthreads();", "x[0] = __vsadu4(t, x[1]);", "x[0] = __fsqrt_rd(x[1]);", "__trap();"],
)
def test_an_unknown_instruction_fails_even_if_it_never_runs(interpreter, statement):
    with pytest.raises(UnknownInstruction):
        launch(interpreter, f"if (x[0] == 99) {{ {statement} }}")


def signed(number, width=64):
    return (number + 2 ** (width - 1)) % 2**width - 2 ** (width - 1)


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("__mul64hi(a, 12345678987654321)", lambda a: a * 12345678987654321 >> 64),
        ("(unsigned long long)a / 7", lambda a: a % 2**64 // 7),
        (
            "__clzll(a) + 100 * __popcll(a)",
            lambda a: 64 - (u := a % 2**64).bit_length() + 100 * u.bit_count(),
        ),
        ("__brevll(a)", lambda a: int(f"{a % 2**64:064b}"[::-1], 2)),
        (
            "(signed char)(a >> 9) + (a >> 20 & 1023)",
            lambda a: signed(a >> 9, 8) + (a >> 20 & 1023),
        ),
        ("__funnelshift_l(a, a >> 32, 5)", lambda a: a >> 27 & 2**32 - 1),
        ("__byte_perm(a, a >> 32, 0x4321)", lambda a: a >> 8 & 2**32 - 1),
        ("__ll2float_rd(a) <= (double)a && (double)a <= __ll2float_ru(a)", lambda a: 1),
    ],
)
def test_rare_instructions(interpreter, expression, expected):
    odd = 0x1E37_79B9_7F4A_7C15
    x = launch(interpreter, f"long long a = x[t] * {odd}ULL; x[t] = {expression};", 64)
    assert x.tolist() == [signed(expected(signed(t * odd))) for t in range(64)]
