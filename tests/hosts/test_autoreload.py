"""IPython's `%autoreload` reaches a kernel that was imported by name. Nothing else replaces one."""

import importlib
import itertools
import os
import sys

import numpy as np
import pytest
from IPython.core.interactiveshell import InteractiveShell

MODULE = """\
import lanewise as lw

OFFSET = 0

def helper(x):
    return x

@lw.kernel("()->()")
def k(x):
    return 3 * helper(x) + OFFSET
"""


@pytest.fixture
def edit(tmp_path, monkeypatch):
    """Replaces text in the module `edited`, which can be imported."""
    path, clock = tmp_path / "edited.py", itertools.count(2_000_000_000, 10)
    path.write_text(MODULE)
    monkeypatch.syspath_prepend(tmp_path)

    def change(old, new):
        path.write_text(path.read_text().replace(old, new))
        os.utime(path, (next(clock),) * 2)

    yield change
    del sys.modules["edited"]


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))
    monkeypatch.setitem(sys.modules, "__main__", sys.modules["__main__"])
    shell = InteractiveShell(enable_tip=False)
    shell.history_manager.end_session()

    def cell(text):
        shell.run_cell(text).raise_error()
        return shell.user_ns.get("result")

    cell("%load_ext autoreload")
    return cell


@pytest.mark.parametrize("mode", ["2", "2 --full", "3"])
def test_an_edit_reaches_an_imported_kernel(edit, run, mode):
    run(f"%autoreload {mode}")
    assert run("from edited import k\nheld = [k]\nresult = k(10)") == 30
    edit("3 *", "5 *")
    assert run("result = k(10), held[0](10), held[0].reference(10)") == (50, 50, 50)
    edit("OFFSET = 0", "OFFSET = 1")
    assert run("result = held[0](10)") == 51
    edit('"()->()"', '"()->()", out_dtypes="int8"')
    assert run("result = held[0](10).dtype") == np.int8


def test_a_kernel_that_is_only_redefined_keeps_its_meaning(edit, run):
    run("%autoreload 2")
    cell = "@lw.kernel('()->()')\ndef mine(x):\n    return {} * x\n"
    run("import lanewise as lw\n" + cell.format(3) + "old = mine")
    assert run(cell.format(5) + "result = old(10), mine(10)") == (30, 50)
    module = importlib.import_module("edited")
    old = module.k
    edit("3 *", "5 *")
    assert (old(10), importlib.reload(module).k(10), old(10)) == (30, 50, 30)
