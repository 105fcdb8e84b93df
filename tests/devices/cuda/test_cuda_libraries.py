"""Our calls into CuPy and torch.cuda, against the installed packages."""

import ast
import inspect
import os
import re
import subprocess
import sys
from functools import reduce
from pathlib import Path
from types import SimpleNamespace

import cupy
import cupyx
import numpy as np
import pytest
import torch

import lanewise as lw
from lanewise._hosts.torch import cuda as torch_cuda
from lanewise._hosts.torch.tensors import Tensors

ROOT = Path(__file__).parents[3]
MODULES = {"cupy": cupy, "cupyx": cupyx, "torch": torch, "nvrtc": cupy.cuda.nvrtc}
FILES = [
    "src/lanewise/_devices/cuda/driver.py",
    "src/lanewise/_devices/cuda/nvrtc.py",
    "src/lanewise/_hosts/cupy.py",
    "src/lanewise/_hosts/torch/cuda.py",
    "src/lanewise/_verify/survey.py",
    "tests/devices/cuda/conftest.py",
    "tests/devices/cuda/test_cuda_hardware.py",
    "benchmarks/gpu.py",
]


def signature_of(function):
    """Compiled functions give theirs in their docstring, with C types before the names."""
    if function is cupy.matmul:
        return inspect.signature(lambda x1, x2, /, out=None: None)
    try:
        signature = inspect.signature(function)
        if set(signature.parameters) != {"args", "kwargs"}:
            return signature
    except ValueError:
        pass
    listed = re.match(r"[\w.]+\((.*)\)", function.__doc__)[1]
    return inspect.signature(eval(f"lambda {re.sub(r'[a-z_]+ (?=[a-z])', '', listed)}: None"))


@pytest.mark.parametrize("file", FILES)
def test_every_name_exists_and_every_call_fits(file):
    tree, checked = ast.parse((ROOT / file).read_text()), 0
    calls = {node.func: node for node in ast.walk(tree) if isinstance(node, ast.Call)}
    for node in ast.walk(tree):
        text = ast.unparse(node) if isinstance(node, ast.Attribute) else ""
        root, *names = text.split(".")
        if root not in MODULES or not re.fullmatch(r"[\w.]+", text):
            continue
        found, call = reduce(getattr, names, MODULES[root]), calls.get(node)
        # PyTorch's other functions run on the CPU too.
        if call and (root != "torch" or names[0] == "cuda"):
            keywords = {keyword.arg: None for keyword in call.keywords}
            signature_of(found).bind(*call.args, **keywords)
            checked += 1
    assert checked


def test_the_members_of_their_objects():
    # This gets past the binding of its arguments, and stops before it would need a driver.
    function = cupy.cuda.Function.__new__(cupy.cuda.Function)
    with pytest.raises(TypeError, match="Unsupported type"):
        function((1,), (128,), (object(),), stream=SimpleNamespace(ptr=0))
    signature_of(cupy.cuda.Module.load).bind("self", b"image")
    signature_of(cupy.cuda.Module.get_function).bind("self", "name")
    signature_of(cupy.ndarray.astype).bind("self", "float32", copy=False)
    signature_of(cupy.empty).bind(1, dtype=np.int64)
    members = {
        cupy.ndarray: "data device dtype flags ndim shape strides tolist __getitem__",
        cupy.cuda.MemoryPointer: "ptr",
        cupy.cuda.Device: "id compute_capability __enter__",
        cupy.cuda.Stream: "done is_capturing __enter__",
        cupy.cuda.Function: "module",
        torch.cuda.Stream: "__cuda_stream__",
    }
    assert not [(k, n) for k, names in members.items() for n in names.split() if not hasattr(k, n)]
    assert "__cuda_stream__" in cupy.cuda.Stream.from_external.__doc__
    assert issubclass(cupy.cuda.memory.OutOfMemoryError, MemoryError)
    assert (cupy.ndarray.__module__, cupy.ndarray.__name__) == ("cupy", "ndarray")
    with pytest.raises(TypeError):
        signature_of(cupy.RawModule).bind(file="name")


def test_what_we_work_around_in_cupy():
    assert "options += ('-ftz=true',)" in inspect.getsource(cupy.cuda.compiler)
    assert "a.shape[:-1] != b.shape[:-1]" in inspect.getsource(cupy.linalg.solve)
    util = cupy.linalg._util
    assert "config_linalg == 'ignore'" in inspect.getsource(util)
    assert util.linalg.LinAlgError is np.linalg.LinAlgError


def test_both_hosts_over_a_stand_in_driver(tmp_path):
    here = Path(__file__).parent
    paths = [str(here), *filter(None, [os.environ.get("PYTHONPATH")])]
    # The stand-in learns each cubin's PTX while it is compiled.
    caches = dict.fromkeys(["LANEWISE_CACHE_DIR", "CUPY_CACHE_DIR"], str(tmp_path))
    options = ["-q", "-p", "driver", "--noconftest", "--disable-plugin-autoload"]
    done = subprocess.run(
        [sys.executable, "-m", "pytest", *options, here / "driver/hosts.py"],
        cwd=ROOT,
        env={**os.environ, **caches, "PYTHONPATH": os.pathsep.join(paths)},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.parametrize("version", ["12.8", "13.0"])
def test_a_cuda_tensor_without_cupy(capture, monkeypatch, version):
    monkeypatch.setattr(Tensors, "prepare", lambda _, job, like: torch_cuda.prepare(job, like))
    monkeypatch.setitem(sys.modules, "cupy", None)
    monkeypatch.setattr(torch.version, "cuda", version)
    with pytest.raises(ImportError, match=rf"add: .*pip install cupy-cuda{version[:2]}x"):
        lw.add(torch.ones(2), 1)
