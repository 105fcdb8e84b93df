"""Where a kernel's text and globals come from, and that they are never stale."""

import importlib.util
import os
import subprocess
import sys
import types

import numpy as np
import pytest
from IPython.core.interactiveshell import InteractiveShell

import lanewise as lw

K = 2
SCRIPT = """\
import sys
import lanewise as lw
from helpers import shift

K = int(sys.argv[1])

@lw.kernel("()->()")
def scale(x):
    return shift(x * K)

print(scale(10))
"""


def times_k(x):
    return x * K


def load(path, text):
    path.write_text(text)
    spec = importlib.util.spec_from_file_location(path.stem, path)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def test_a_changed_global_is_followed(monkeypatch):
    scale = lw.kernel("()->()")(times_k)
    assert scale(10) == 20
    for value in (3, 3.0, 0.0, -0.0, np.float32(0.5), 2):
        monkeypatch.setitem(globals(), "K", value)
        assert repr(scale(10).item()) == repr(np.asarray(10 * value).item())


def test_the_sign_of_a_global_nan_is_followed(monkeypatch):
    @lw.kernel("()->()")
    def signed(x):
        return np.copysign(x, K)

    for sign in (1.0, -1.0):
        monkeypatch.setitem(globals(), "K", float(np.copysign(np.nan, sign)))
        assert signed(1.0) == sign


def test_a_changed_helper_or_its_global_is_followed(monkeypatch):
    @lw.kernel("()->()")
    def outer(x):
        return times_k(x) + 1

    def negate(x):
        return -x

    assert outer(10) == 21
    monkeypatch.setitem(globals(), "K", 3)
    assert outer(10) == 31
    monkeypatch.setitem(globals(), "times_k", negate)
    assert outer(10) == -9


def test_a_helper_that_is_changed_in_place_is_followed():
    def helper(x, a=1, *, b=10):
        return x + a + b

    def other(x, a=1, *, b=10):
        return x - a - b

    @lw.kernel("()->()")
    def outer(x):
        return helper(x)

    assert outer(100) == 111
    helper.__defaults__ = (2,)
    assert outer(100) == 112
    helper.__kwdefaults__ = {"b": 20}
    assert outer(100) == 122
    helper.__code__ = other.__code__
    assert outer(100) == 78


def test_closures_tuples_and_attributes_are_followed():
    settings, weights = types.SimpleNamespace(offset=1), (1, 2)

    @lw.kernel("()->()")
    def weigh(i):
        return weights[i] + settings.offset

    assert weigh([0, -1]).tolist() == [2, 3]
    weights = (5, 6, 7)
    assert weigh([0, -1]).tolist() == [6, 8]
    settings.offset = 100
    assert weigh([0, -1]).tolist() == [105, 107]


def test_the_next_process_sees_a_changed_global_or_helper(tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT)
    environment = {**os.environ, "LANEWISE_CACHE_DIR": str(tmp_path / "cache")}

    def run(k, shift):
        (tmp_path / "helpers.py").write_text(f"def shift(x):\n    return x + {shift}\n")
        command = [sys.executable, "-B", tmp_path / "script.py", str(k)]
        return int(subprocess.run(command, env=environment, check=True, stdout=-1).stdout)

    assert [run(2, 0), run(3, 0), run(3, 1)] == [20, 30, 31]
    assert any((tmp_path / "cache").iterdir())


def test_an_ipython_cell_can_define_and_redefine_a_kernel(tmp_path, monkeypatch):
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))
    monkeypatch.setitem(sys.modules, "__main__", sys.modules["__main__"])
    shell = InteractiveShell(enable_tip=False)
    shell.history_manager.end_session()
    for cell in [
        "import lanewise as lw\ndef step(x):\n    return x + 1",
        "@lw.kernel('()->()')\ndef twice(x):\n    return step(step(x))\nfirst = twice(0)",
        "def step(x):\n    return x + 5",
        "second = twice(0)",
    ]:
        shell.run_cell(cell).raise_error()
    assert (shell.user_ns["first"], shell.user_ns["second"]) == (2, 10)


def test_a_function_with_no_source_says_where_to_define_it():
    scope = {}
    exec("def hidden(x):\n    return x", scope)
    with pytest.raises(
        lw.KernelError, match=r"hidden: .*define it in a \.py file or in an IPython"
    ):
        lw.kernel("()->()")(scope["hidden"])


ORIGINAL = "def f(x):\n    if x > 0 and x < 9:\n        x += 1\n        x *= 2\n    return x\n"


@pytest.mark.parametrize(
    "edit",
    [
        ("1", "7"),
        ("+=", "-="),
        ("and", "or"),
        ("and", "and not"),
        ("    x *=", "x *="),
        ("def", "#"),
    ],
)
def test_a_file_edited_after_import_is_never_compiled(edit, tmp_path):
    path = tmp_path / "edited.py"
    module = load(path, ORIGINAL)
    path.write_text(ORIGINAL.replace(*edit) + "\n")
    with pytest.raises(lw.KernelError, match="has changed since"):
        lw.kernel("()->()")(module.f)


def test_a_kernel_outlives_its_file(tmp_path):
    path = tmp_path / "removed.py"
    kernel = lw.kernel("()->()")(load(path, ORIGINAL).f)
    path.unlink()
    assert kernel(1) == 4


def test_reference_runs_prints_and_raises_in_the_users_own_lines(capsys):
    @lw.kernel("(n)->(),()")
    def chatty(x):
        print("item", x[0])
        return x[1] / x[0], x[1] > 2

    ratios, flags = chatty.reference(np.array([[0, 2], [2, 3]], np.float32))
    assert capsys.readouterr().out == "item 0.0\nitem 2.0\n"
    assert (ratios.tolist(), ratios.dtype, flags.dtype) == ([np.inf, 1.5], np.float32, bool)
    with pytest.raises(IndexError) as caught:
        chatty.reference([1.0])
    assert "return x[1] / x[0]" in str(caught.traceback[-1].statement)


def test_source_gives_each_kind_of_text():
    kernel, x = lw.kernel("()->()")(times_k), np.ones(100, np.float32)
    assert "fmul" in kernel.source("llvm", x)
    assert "entry:" in kernel.source("asm", x)
    assert "__global__" in kernel.source("cuda", x)
    with pytest.raises(ValueError, match="'llvm', 'asm' or 'cuda'"):
        kernel.source("ptx", x)
