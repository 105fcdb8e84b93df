"""Calls that the disk cache's records serve without the compiler, and that they must not serve."""

import os
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from forcing import forcing
from kernel_text import function_from, kernel_from

import lanewise as lw
from lanewise._compiler import pipeline
from lanewise._devices import records

TEXT = """
def helper(x):
    return x * WEIGHTS[1] + TABLE[0] + LOOKUP["b"]

def loop(x, k, shift=1.0, times=2):
    return np.copysign(helper(x[k]) * times + shift, SIGN), FUNCTION(x)
"""
NAMES = {
    "WEIGHTS": (1, 2),
    "TABLE": np.array([3.0]),
    "LOOKUP": {"a": 1, "b": 2},
    "SIGN": 0.0,
    "FUNCTION": np.cumsum,
}
X = np.arange(600.0).reshape(200, 3)


@pytest.fixture(autouse=True)
def passes(tmp_path, monkeypatch):
    """The passes that have run, under a cache of this test's own."""
    monkeypatch.setenv("LANEWISE_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(records, "enabled", True)
    seen = []
    monkeypatch.setattr(pipeline, "after_each_pass", [lambda name, _: seen.append(name)])
    return seen


def check(x=X, text=TEXT, options=(), **names):
    """A new kernel knows no more than one in a new process would."""
    function, options = function_from(text, **NAMES | names), dict(options)
    found = lw.kernel("(n),()")(function)(x, 1, **options)
    expected = zip(*(function(row, 1, **options) for row in x), strict=True)
    np.testing.assert_equal(found, tuple(map(np.array, expected)))


def test_a_hit_skips_the_compiler_even_for_another_batch(passes):
    check()
    assert passes
    passes.clear()
    check()
    check(np.arange(903.0).reshape(301, 3), options=())
    assert not passes


def test_any_change_is_a_miss():
    check()
    check(WEIGHTS=(1, 5))
    check(TABLE=np.array([4.0]))
    check(LOOKUP={"b": 1, "a": 2})
    check(SIGN=-0.0)
    check(SIGN=np.nan)
    check(SIGN=-np.nan)
    check(FUNCTION=np.cumprod)
    check(text=TEXT.replace("x * WEIGHTS", "x - WEIGHTS"))
    check(text=TEXT.replace("times=2", "times=3"))
    check(options={"times": 4, "shift": 0.5})
    for other in X[:, ::-1], np.asfortranarray(X), X[:, :2], X[:1], X.astype("f4"), X[::2]:
        check(other)


def test_a_function_that_imports_follows_what_it_imports(passes, monkeypatch):
    text = "def loop(x):\n    from settings import SCALE\n    return x * SCALE"
    for scale, compiles in (2, True), (3, True), (2, False):
        monkeypatch.setitem(sys.modules, "settings", SimpleNamespace(SCALE=scale, __spec__=None))
        passes.clear()
        assert kernel_from(text, "()->()")(1.0) == scale
        assert bool(passes) == compiles


def test_a_derivative_follows_the_output_types_of_its_kernel():
    text, x = "def loop(x):\n    return x * x / 3", np.linspace(1, 2, 5)
    for dtype in "float32", "float64":
        _, found = lw.jvp(kernel_from(text, "()->()", out_dtypes=dtype), [x], [x])
        np.testing.assert_allclose(found, 2 * x * x / 3, rtol=4 * np.finfo(dtype).eps)


def test_a_forced_schedule_is_not_served_from_a_record(passes):
    check()
    passes.clear()
    with forcing(schedule="within"):
        check()
    assert passes


@pytest.mark.parametrize("items", [3, 600])
def test_a_hit_makes_a_shared_gradient(passes, items):
    for batch in items, items + items // 100:
        passes.clear()
        x, w = torch.arange(batch * 40.0).reshape(-1, 40) % 7, torch.ones(40, requires_grad=True)
        kernel = kernel_from("def loop(x, w):\n    return (x * w * w).sum()", "(n),(n)->()")
        for _ in range(2):
            (found,) = torch.autograd.grad(kernel(x, w).sum(), w)
            np.testing.assert_array_equal(found, 2 * x.sum(0))
    assert not passes


def test_a_hit_runs_ragged_groups_until_they_need_the_compiler(passes):
    text = "def loop(x, start, stop):\n    return (x[start:stop] ** 2).sum()"
    x = np.arange(300_000.0) % 5

    def check_groups(starts, stops):
        passes.clear()
        found, pullback = lw.vjp(kernel_from(text, "(n),(),()->()"), x, starts, stops)
        running = np.r_[0, (x**2).cumsum()]
        np.testing.assert_array_equal(found, running[stops] - running[starts])
        edges = np.bincount(starts, minlength=len(x) + 1) - np.bincount(stops, minlength=len(x) + 1)
        np.testing.assert_array_equal(
            pullback(np.ones(len(starts)))[0], 2 * x * edges.cumsum()[:-1]
        )
        return bool(passes)

    starts = np.arange(0, 290_000, 10)
    assert check_groups(starts, starts + 10)
    assert not check_groups(starts + 1, starts + 8)
    assert check_groups(starts, starts + 12), "they overlap"
    assert check_groups(starts, np.r_[280_000, starts[1:]]), "one is far longer"


def test_a_failure_after_a_hit_is_explained():
    kernels = [lw.kernel("(n),()")(function_from(TEXT, **NAMES)) for _ in range(2)]
    kernels[0](X, np.zeros(200, int))
    with pytest.raises(IndexError, match=r"(?s)index 3 .* item 3.*helper\(x\[k\]\)"):
        kernels[1](X, np.arange(200))


def test_a_record_whose_code_is_gone_is_rebuilt(tmp_path):
    check()
    for entry in tmp_path.iterdir():
        if entry.stat().st_size > 1000:
            entry.unlink()
    check()


def test_a_new_process_imports_no_compiler():
    script = (
        "import sys, numpy as np, lanewise as lw; a = np.ones((50, 4, 4)) + np.eye(4);"
        "print(lw.matmul(a, a)[7, 0, 0], 'lanewise._compiler.pipeline' in sys.modules)"
    )
    command = [sys.executable, "-c", script]
    said = [subprocess.check_output(command, env=os.environ, text=True) for _ in range(2)]
    assert said == ["7.0 True\n", "7.0 False\n"]
