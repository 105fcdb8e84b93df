"""Objects that are built for macOS, linked here by the linker that macOS gets.

Those for this machine's processor also run, since our calls are the same in both ABIs.
"""

import ctypes
import gc
import itertools
import struct
import sys
from functools import cache

import llvmlite.binding as llvm
import numpy as np
import pytest
import test_numpy_alone as probes
from forcing import forcing

import lanewise as lw
from lanewise._devices.cpu import jit
from lanewise._devices.cpu.parallel import team_code
from lanewise._devices.cpu.target import Target, host_target

TARGETS = {
    "arm64": Target("arm64-apple-darwin23.0.0", "apple-m1", "+neon"),
    "x86_64": Target("x86_64-apple-darwin23.0.0", "x86-64", "+sse2"),
}
# Standard C and POSIX, which every process on macOS has in libSystem. LLVM's own helpers, such as
# `__truncdfhf2`, are in no process unless a compiler happened to put them there.
MATH = "sin cos tan lgamma fmod remainder fma floor ceil trunc rint"
SYSTEM = {"realloc", "free", "memcpy", "memmove", "memset", "bzero", "sched_yield"}
SYSTEM |= {name + suffix for name in MATH.split() for suffix in ("", "f")}
# LLVM may use these on macOS alone, where libSystem has them too.
APPLES = {"__bzero": "bzero", "memset_pattern16": "abort"}
_numbers = itertools.count()


def undefined_symbols(code):
    magic, commands = struct.unpack_from("<I12xI", code)
    assert magic == 0xFEEDFACF
    place = 32
    for _ in range(commands):
        kind, size, table, count, names = struct.unpack_from("<5I", code, place)
        if kind == 2:
            entries = struct.iter_unpack("<IB11x", code[table : table + 16 * count])
            return {code[names + at :].partition(b"\0")[0].decode() for at, t in entries if t == 1}
        place += size
    raise AssertionError("no table of symbols")


@cache
def engine():
    jit._llvm()
    return llvm.create_lljit_compiler(use_jit_link=True, suppress_errors=True)


def link(text, target, vectorize, names=("entry",)):
    with jit._optimized(text, target, vectorize) as module:
        code = jit._machine(target).emit_object(module)
    builder, needed = llvm.JITLibraryBuilder().add_object_img(code), undefined_symbols(code)
    assert {name[1:] for name in needed} <= SYSTEM | APPLES.keys()
    libraries = ctypes.CDLL("libm.so.6")
    for name in needed:
        function = getattr(libraries, APPLES.get(name[1:], name[1:]))
        builder.import_symbol(name, ctypes.cast(function, ctypes.c_void_p).value)
    for name in names:
        builder.export_symbol(f"_{name}")
    linked = builder.link(engine(), f"macos{next(_numbers)}")
    loaded = jit.LoadedCode(linked, "")
    loaded.address = lambda name: linked[f"_{name}"]
    return loaded


@lw.kernel("(),()->()", out_dtypes=np.float16)
def narrowed(x, y):
    return x // y + x * y


@pytest.mark.parametrize("name", ["arm64", pytest.param("x86_64", marks=pytest.mark.soak)])
def test_they_need_only_the_c_library_and_link(name):
    target, x = TARGETS[name], probes.noise(2, 3000)
    calls = [
        (probes.functions, x[0], x[1]),
        (probes.functions, np.float32(x[0]), np.float32(x[1])),
        (probes.reversed_sums, x),
        (narrowed, x, x),
        (narrowed, np.float16(x), np.float16(x)),
    ]
    with forcing(target=target):
        for kernel, *inputs in calls:
            assert link(kernel.source("llvm", *inputs), target, True).address("entry")
    assert link(team_code.text(), target, False, ("lead", "assist")).address("lead")


def test_a_helper_of_llvms_would_be_noticed():
    text = "define half @entry(double %x) {\n %y = fptrunc double %x to half\n ret half %y\n}"
    with pytest.raises(AssertionError, match="truncdfhf2"):
        link(text, TARGETS["x86_64"], False)


def test_they_run(monkeypatch):
    target, linked = TARGETS["arm64" if host_target().is_arm else "x86_64"], []

    def load(text, target, vectorize, names=("entry",)):
        linked.append(target)
        return link(text, target, vectorize, names)

    monkeypatch.setattr(jit, "load", load)
    monkeypatch.setattr("lanewise._devices.records.enabled", False)
    with forcing(target=target):
        probes.test_math_functions(np.float32)
        probes.test_scratch_on_the_stack_and_the_heap(3000)
    assert set(linked) == {target}


def test_the_linker_for_macos_loads_and_unloads(monkeypatch):
    made, create = [], llvm.create_lljit_compiler
    with monkeypatch.context() as macos:
        macos.setattr(sys, "platform", "darwin")
        macos.setattr(llvm, "create_lljit_compiler", lambda **k: made.append(k) or create(**k))
        own = jit._engine.__wrapped__()
    assert made[0]["use_jit_link"]
    monkeypatch.setattr(jit, "_engine", lambda: own)
    for number in range(20):
        code = jit.load(f"define i32 @entry() {{ ret i32 {number} }}", host_target(), False)
        assert ctypes.CFUNCTYPE(ctypes.c_int)(code.address("entry"))() == number
        del code
        gc.collect(0)
