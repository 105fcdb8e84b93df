"""Kernels where users keep them: notebooks, checked modules and frozen programs."""

import importlib
import os
import pkgutil
import subprocess
import sys
import tomllib
from pathlib import Path

import jaxtyping
import pytest
import threadpoolctl
import typeguard
from IPython.core.interactiveshell import InteractiveShell

import lanewise as lw
from lanewise._devices.cpu.parallel import threads
from lanewise._ops.matmul import MATMUL

ROOT = Path(__file__).parents[2]


def run_python(*arguments, **more):
    done = subprocess.run([sys.executable, *arguments], capture_output=True, text=True, **more)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_a_timed_cell(tmp_path, monkeypatch):
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))
    monkeypatch.setitem(sys.modules, "__main__", sys.modules["__main__"])
    shell = InteractiveShell.instance(enable_tip=False)
    try:
        shell.history_manager.end_session()
        for cell in [
            "import lanewise as lw",
            "%%time\n%pwd\ndef step(x):\n    return max(x, min(9, 8), 7)\nold = step",
            "%%time\ndef step(x):\n    return max(x, min(9, 8, 7))",
            "%%time\n@lw.kernel\ndef both(x):\n    return 10 * old(x) + step(x)\nfirst = both(1)",
            "%time second = lw.kernel(lambda x: 2 * x)(4)",
        ]:
            shell.run_cell(cell).raise_error()
    finally:
        InteractiveShell.clear_instance()
    assert (shell.user_ns["first"], shell.user_ns["second"]) == (87, 8)


def test_the_plain_prompt():
    typed = "import lanewise as lw\n@lw.kernel\ndef k(x):\n    return 3 * x\n\nprint(k(2))\n"
    done = subprocess.run([sys.executable, "-i"], input=typed, capture_output=True, text=True)
    if sys.version_info >= (3, 13):
        assert done.stdout == "6\n", done.stderr
    else:
        assert "plain prompt or by `python -c` before Python 3.13" in done.stderr


CHECKED = """\
import numpy as np
import lanewise as lw

def helper(x: float) -> float:
    y: float = 3 * x
    return y

@lw.kernel("(n)")
def total(x: np.ndarray, *, shift: float = 1.0) -> float:
    def inner(v: float) -> float:
        return v + shift
    return inner(helper(x[0]) + x[1])

def spare(x: float) -> float:
    return 5 * x + 1
"""


@pytest.mark.filterwarnings("ignore::typeguard.InstrumentationWarning")
@pytest.mark.parametrize(
    "hook",
    [
        lambda: typeguard.install_import_hook("checked"),
        lambda: jaxtyping.install_import_hook("checked", "typeguard.typechecked"),
        lambda: jaxtyping.install_import_hook("checked", None),
    ],
    ids=["typeguard", "jaxtyping", "jaxtyping alone"],
)
def test_a_module_under_a_type_checkers_hook(hook, tmp_path, monkeypatch, request):
    (path := tmp_path / "checked.py").write_text(CHECKED)
    monkeypatch.syspath_prepend(tmp_path)
    with hook():
        module = importlib.import_module("checked")
    request.addfinalizer(lambda: sys.modules.pop("checked"))
    assert module.total([2.0, 10.0]) == module.total.reference([2.0, 10.0]) == 17
    path.write_text(CHECKED.replace("5 * x + 1", "5 * x"))
    with pytest.raises(lw.KernelError, match="has changed since"):
        lw.kernel(module.spare)


def test_threadpoolctl_limits_our_threads(monkeypatch):
    monkeypatch.setattr(threads, "_count", 3)
    with threadpoolctl.threadpool_limits(1):
        assert threads.allowed() == 1
    with threadpoolctl.threadpool_limits(1, "blas"):
        assert threads.allowed() == 3


def test_threadpoolctl_may_be_imported_later():
    run_python(
        "-c",
        "import importlib.util, sys, lanewise as lw\n"
        "assert importlib.util.find_spec('threadpoolctl') and 'threadpoolctl' not in sys.modules\n"
        "import threadpoolctl\n"
        "assert type(threadpoolctl.__loader__).__name__ == 'SourceFileLoader'\n"
        "lw.set_num_threads(3)\n"
        "with threadpoolctl.threadpool_limits(1): assert lw.get_num_threads() == 1",
    )


def test_operators_load_on_first_use_or_when_a_task_names_one():
    run_python(
        "-c",
        "import sys, lanewise\n"
        "from lanewise._hosts.lookup import find\n"
        "assert 'lanewise._ops' not in sys.modules\n"
        f"assert find({MATMUL.key!r}).name == 'matmul'",
    )


def test_our_torch_operator_exists_before_any_call():
    run_python("-c", "import lanewise, torch; torch.ops.lanewise.call")


@pytest.mark.soak
@pytest.mark.parametrize("imports", ["tripled, torch", "torch, tripled"])
def test_an_exported_graph_loads_before_any_call(imports, tmp_path, monkeypatch):
    import torch

    (tmp_path / "tripled.py").write_text("import lanewise as lw\nk = lw.kernel(lambda x: 3 * x)\n")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "tripled", raising=False)
    kernel = importlib.import_module("tripled").k

    class Model(torch.nn.Module):
        def forward(self, x):
            return kernel(x)

    torch.export.save(torch.export.export(Model(), (torch.ones(2),)), tmp_path / "model.pt2")
    script = f"import {imports}\nprint(torch.export.load('model.pt2').module()(torch.ones(2)))"
    assert run_python("-c", script, cwd=tmp_path) == "tensor([3., 3.])\n"


PROGRAM = """\
import numpy as np
import lanewise as lw
from shapes.flat import area


@lw.kernel("(n)")
def total(x):
    return area(x).sum() + np.median(x)

print(lw.cross([1, 0, 0], [0, 1, 0]), total([1.0, 2.0, 6.0]), lw.solve([[2]], [4]))
"""


@pytest.mark.soak
def test_a_frozen_program(tmp_path):
    (tmp_path / "shapes").mkdir()
    (tmp_path / "shapes/__init__.py").write_text("")
    (tmp_path / "shapes/flat.py").write_text("def area(x):\n    return x * x\n")
    (tmp_path / "program.py").write_text(PROGRAM)
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    (hooks,) = pkgutil.resolve_name(project["entry-points"]["pyinstaller40"]["hook-dirs"])()
    freeze = ["-m", "PyInstaller", "--additional-hooks-dir", hooks, "--paths", ROOT / "src"]
    # llvmlite can draw graphs in a notebook, which would bring in half of this environment.
    freeze += ["--exclude-module", "IPython"]
    scratch = {**os.environ, "PYINSTALLER_CONFIG_DIR": str(tmp_path / "config")}
    run_python(*freeze, "program.py", cwd=tmp_path, env=scratch)
    (tmp_path / "program.py").unlink()
    (tmp_path / "shapes/flat.py").unlink()
    frozen = tmp_path / "dist/program"
    assert not (frozen / "_internal/torch").exists()
    cache = {"LANEWISE_CACHE_DIR": str(tmp_path / "cache")}
    done = subprocess.run([frozen / "program"], capture_output=True, text=True, env=cache, cwd="/")
    assert (done.stdout, done.stderr) == ("[0 0 1] 43.0 [2.]\n", "")
