"""The generated code: its instructions, other processors, and the error of `exp` and `log`."""

import decimal
import re

import numpy as np
import pytest
import torch
from forcing import forcing
from fuzzing.families import trial
from fuzzing.programs import write_program
from fuzzing.schedules import check_schedule

import lanewise as lw
from examples.box_iou import box_iou
from examples.time_warping import time_warping
from lanewise._devices.cpu import jit
from lanewise._devices.cpu.target import Target, host_target

X86 = "x86_64-unknown-linux-gnu"
TARGETS = {
    "sse2": Target(X86, "x86-64", "+sse2"),
    "avx2": Target(X86, "x86-64", "+avx,+avx2,+fma,+f16c"),
    "avx512": Target(X86, "znver4", "+avx,+avx2,+fma,+f16c,+avx512f"),
    "neon": Target("aarch64-unknown-linux-gnu", "generic", "+neon"),
}
PACKED = {
    "sse2": r"\b{}ps\s.*%xmm",
    "avx2": r"\bv{}ps\s.*%ymm",
    "avx512": r"\bv{}ps\s.*%zmm",
    "neon": r"\bf{}\s+v\d+\.4s",
}
RUNNABLE = [
    name
    for name, target in TARGETS.items()
    if name != "avx512"
    and target.is_arm == host_target().is_arm
    and all(host_target().has(feature[1:]) for feature in target.features.split(","))
]
MAX_ULPS = {"exp": 1.1, "log": 0.9}


@pytest.fixture(params=RUNNABLE or [None])
def target(request):
    known = TARGETS.get(request.param, host_target())
    return Target(host_target().triple, known.cpu, known.features)


@lw.kernel("(),()->(),()")
def exp_and_log(a, b):
    return np.exp(a), np.log(b)


@lw.kernel("(n)->()")
def total(x):
    result = 0
    for i in range(len(x)):
        result += x[i]
    return result


@lw.kernel("(n),(n)->()")
def dot(a, b):
    result = 0
    for i in range(len(a)):
        result += a[i] * b[i]
    return result


@lw.kernel("(),()->()")
def product(a, b):
    return a * b


@pytest.mark.parametrize("name", TARGETS)
def test_the_compiler_chooses_vector_instructions(name):
    def ones(*shape):
        return np.ones(shape, np.float32)

    with forcing(target=TARGETS[name]):
        for kernel, inputs, instruction in [
            (box_iou, (ones(99, 4), ones(99, 4)), "div"),
            (time_warping, (ones(99, 40), ones(99, 40)), "add"),
            (total, (ones(1000),), "add"),
            (dot, (ones(64, 384), ones(64, 384)), r"(mul|fmadd\d+|mla)"),
            (exp_and_log, (ones(1000), ones(1000)), "div"),
        ]:
            text = kernel.source("asm", *inputs)
            assert re.search(PACKED[name].format(instruction), text), kernel
            assert not re.search(r"\b(expf|logf)\b", text)


@pytest.mark.parametrize("name", ["avx512", "neon"])
def test_random_programs_compile_for_other_processors(name, schedule):
    with forcing(schedule, target=TARGETS[name]):
        for program in map(write_program, range(3)):
            assert "entry:" in program.kernel.source("asm", *program.inputs, **program.options)


def test_random_programs_run_on_older_processors(target, schedule):
    for seed in range(5):
        check_schedule(write_program(seed), schedule, target)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_every_half_precision_number_is_read_and_rounded_rightly(dtype, target, schedule):
    every = torch.arange(-(2**15), 2**15).to(torch.int16).view(dtype)
    for factor in (1, 1.5, 0.3333, 2.0**-9):
        factors = torch.full_like(every, factor)
        with forcing(schedule, target=target):
            result = product(every, factors)
        expected = (every.float() * factors.float()).to(dtype)
        assert torch.equal(result.isnan(), expected.isnan())
        numbers = ~expected.isnan()
        assert torch.equal(result[numbers].view(torch.int16), expected[numbers].view(torch.int16))


def errors_in_ulps(name, inputs, results):
    if inputs.dtype == np.float32:
        exact = getattr(np, name)(inputs.astype(np.float64))
        return abs(results - exact) / np.spacing(abs(exact).astype(np.float32))
    with decimal.localcontext(prec=30):
        exact = [getattr(decimal.Decimal(x), {"log": "ln"}.get(name, name))() for x in inputs]
        units = np.spacing([abs(float(value)) for value in exact])
        rows = zip(results, exact, units, strict=True)
        return [float(abs(decimal.Decimal(y) - value) / decimal.Decimal(u)) for y, value, u in rows]


@pytest.mark.parametrize(("dtype", "count"), [(np.float32, 200_000), (np.float64, 1500)])
def test_exp_and_log_keep_their_stated_error(dtype, count, target):
    rng, limits = np.random.default_rng(0), np.finfo(dtype)
    reach = np.log([limits.smallest_subnormal, limits.max], dtype=np.float64) * 0.9999
    powers = np.concatenate([rng.uniform(*reach, count), rng.uniform(-1, 1, count)])
    inputs = {"exp": powers.astype(dtype), "log": np.exp(powers).astype(dtype)}
    with forcing("across", target=target):
        results = exp_and_log(*inputs.values())
    for (name, given), result in zip(inputs.items(), results, strict=True):
        assert np.max(errors_in_ulps(name, given, result)) <= MAX_ULPS[name]


def test_huge_programs_are_right_with_only_the_light_passes(monkeypatch, tmp_path):
    monkeypatch.setattr(jit, "_MAX_BLOCKS", 0)
    monkeypatch.setenv("LANEWISE_CACHE_DIR", str(tmp_path))
    assert sum(trial(family, seed).run() for family in ("stores", "rows") for seed in range(3)) > 3
