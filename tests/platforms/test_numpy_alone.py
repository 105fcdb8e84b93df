"""What may differ between platforms. `make platforms` runs this with only NumPy and pytest."""

import ctypes
import math
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from forcing import forcing
from numpy.testing import assert_allclose, assert_array_equal

import lanewise as lw
from lanewise._devices import cache
from lanewise._devices.cpu import jit
from lanewise._devices.cpu.target import host_target


def noise(*shape, dtype=np.float64):
    return np.random.default_rng(sum(shape)).uniform(0.1, 0.9, shape).astype(dtype)


@lw.kernel("(),()->(14)")
def functions(x, large, out):
    out[0], out[1], out[2] = math.exp(x), math.log(x), math.log1p(x)
    out[3], out[4], out[5] = x**x, math.atan2(x, large), math.tanh(x)
    out[6], out[7] = math.erf(x), np.floor(100 * x)
    # These reach the platform's own C library.
    out[8], out[9], out[10] = math.sin(large), math.cos(large), math.tan(large)
    out[11], out[12], out[13] = (
        math.fmod(large, x),
        math.remainder(large, x),
        math.lgamma(-x - 0.05),
    )


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_math_functions(dtype):
    x = noise(37, dtype=dtype)
    large = (x * 10.0 ** np.arange(37)).astype(dtype)
    assert_allclose(functions(x, large), functions.reference(x, large), 30 * np.finfo(dtype).eps)


def test_half_precision_and_subnormals():
    x = np.float16([0, 6e-8, 1e-5, 0.1, 3, 65504, np.inf, np.nan])
    tiny = np.float32([1e-44, 3e-39])
    with np.errstate(all="ignore"):
        assert_array_equal(lw.multiply(x[:, None], x), x[:, None] * x)
    assert_array_equal(lw.add(tiny, tiny), tiny + tiny)


@lw.kernel("(n)->(n)")
def reversed_sums(x, out):
    # More than a page of stack, which Windows and macOS want probed.
    counts, held = np.zeros(1500), np.empty(len(x))
    for i in range(len(x)):
        held[len(x) - 1 - i] = x[i]
        counts[i % 1500] += 1
    for i in range(len(x)):
        out[i] = held[i] + out[i - 1] + counts[i % 1500]


@pytest.mark.parametrize("length", [3000, 300_000])
def test_scratch_on_the_stack_and_the_heap(length):
    x = np.floor(10 * noise(2, length))
    assert_array_equal(reversed_sums(x), np.cumsum(x[:, ::-1] + length // 1500, -1))


@lw.kernel("(n)->()")
def energy(x):
    assert x[0] >= 0, "negative"
    return (x * x).sum()


def test_threads_give_the_same_bits():
    rows, found = noise(4000, 300, dtype=np.float32), []
    for threads in (1, 3):
        with forcing(threads=threads):
            found.append(np.append(energy(rows), energy(rows.ravel())))
    assert_array_equal(*found)
    assert_allclose(found[0][:-1], np.vecdot(rows, rows), 1e-5)
    with ThreadPoolExecutor(3) as pool:
        for result in pool.map(energy, [rows] * 6):
            assert_array_equal(result, found[0][:-1])


def test_errors_name_the_first_item():
    rows = noise(4000, 300, dtype=np.float32)
    rows[[1234, 3999], 0] = -1
    with forcing(threads=3), pytest.raises(AssertionError, match=r"(?s)negative.*item 1234"):
        energy(rows)
    with pytest.raises(lw.SingularMatrixError):
        lw.solve_vectors(np.ones((2, 2)), np.ones(2))
    with pytest.raises(lw.KernelError, match=r"(?s)test_numpy_alone.py.*open\(x\)"):
        lw.kernel("()->()")(unknown_call)(1.0)


def unknown_call(x):
    return open(x)


def test_a_gradient_with_a_tape():
    x = noise(5, 40)
    product, pullback = lw.vjp(lw.kernel("(n)->()")(running_product), x)
    assert_allclose(pullback(np.ones(5))[0], product[:, None] / x, 1e-12)


def running_product(x):
    total = 1.0
    for value in x:
        total *= value
    return total


def test_the_cache_is_written_read_and_mended(monkeypatch, tmp_path):
    def answer():
        code = jit.load("define i32 @entry() { ret i32 42 }", host_target(), False)
        return ctypes.CFUNCTYPE(ctypes.c_int)(code.address("entry"))()

    monkeypatch.setenv("LANEWISE_CACHE_DIR", str(tmp_path / "naïve name"))
    assert answer() == 42
    ((path, _),) = cache.entries(cache.folder())
    whole = path.read_bytes()
    path.write_bytes(whole[:-9])
    assert answer() == 42
    assert path.read_bytes() == whole
    monkeypatch.delattr(jit, "_optimized")
    assert answer() == 42
