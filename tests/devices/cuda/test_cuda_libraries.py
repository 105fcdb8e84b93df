"""Our calls into CuPy and torch.cuda, against the installed packages.

The hosts also run here, over a stand-in for the driver that keeps its arrays in NumPy's memory.
"""

import ast
import csv
import gc
import inspect
import re
import subprocess
import sys
import weakref
from contextlib import contextmanager
from functools import reduce
from pathlib import Path
from types import SimpleNamespace

import cuda_kernels as kernels
import cupy
import cupyx
import numpy as np
import pytest
import torch
from emulator import span_of
from forcing import forget_plans
from numpy.testing import assert_allclose, assert_array_equal

import lanewise as lw
from benchmarks import gpu
from lanewise._devices.cuda import driver
from lanewise._hosts import cupy as cupy_host
from lanewise._hosts.numpy import NUMPY
from lanewise._hosts.torch import cuda as torch_cuda
from lanewise._hosts.torch.tensors import TENSORS, Tensors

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


@pytest.fixture
def fake(emulator, monkeypatch):
    """A stand-in for CuPy.

    `launches` lists the device and the stream that were current at each, `switches` the devices
    that leaving a `Device` made current, and `modules` those that are still loaded.
    """
    now = SimpleNamespace(device=0, stream=None, launches=[], image=None, switches=[])
    modules = weakref.WeakSet()

    @contextmanager
    def setting(name, value):
        before = getattr(now, name)
        setattr(now, name, value)
        try:
            yield
        finally:
            setattr(now, name, before)

    class Device:
        compute_capability = "80"

        def __init__(self, device=None):
            self.id = now.device if device is None else device

        def __enter__(self):
            self.before, now.device = now.device, self.id

        def __exit__(self, *_):
            now.device = self.before
            now.switches.append(self.before)

    class ndarray(np.ndarray):
        __module__ = "cupy"

        def __array_finalize__(self, parent):
            self.home = getattr(parent, "home", now.device)

        device = property(lambda self: Device(self.home))

        @property
        def data(self):
            emulator.watch(self, span_of(NUMPY, self))
            return SimpleNamespace(ptr=self.ctypes.data)

    def image_for(source, capability):
        now.image = source
        return real_image_for(source, capability)

    class Module:
        def load(self, image):
            self.image, self.source = image, now.image
            modules.add(self)

        def get_function(self, name):
            assert name.encode() in self.image

            def function(*args):
                now.launches.append((now.device, now.stream))
                emulator.load(self.source, name)(*args)

            return function

    def on_device(function):
        return lambda *args, **kwargs: function(*args, **kwargs).view(ndarray)

    real_image_for = driver.image_for
    stand_in = SimpleNamespace(
        ndarray=ndarray,
        cuda=SimpleNamespace(
            Device=Device,
            Module=Module,
            Stream=SimpleNamespace(from_external=lambda s: setting("stream", s)),
            get_current_stream=lambda: SimpleNamespace(is_capturing=lambda: emulator.capturing),
        ),
        linalg=np.linalg,
        asnumpy=np.array,
        **{
            name: on_device(getattr(np, name))
            for name in ("asarray", "broadcast_to", "empty", "full", "matmul")
        },
    )
    monkeypatch.setattr(driver, "image_for", image_for)
    monkeypatch.setattr(driver, "_loaded", {})
    monkeypatch.setattr(driver, "cupy", stand_in)
    monkeypatch.setattr(cupy_host, "cupy", stand_in)
    monkeypatch.setattr(cupy_host.CupyHost, "array_type", ndarray)
    monkeypatch.setattr(cupy_host.CupyHost, "xp", np)
    stand_in.launches, stand_in.switches, stand_in.modules = now.launches, now.switches, modules
    stand_in.setting = setting
    return stand_in


def test_cupy_in_and_cupy_out_on_the_same_device(fake):
    with fake.cuda.Device(1):
        x = fake.asarray(np.float32([[1, 2], [3, 4]]))
    for result, expected in ((lw.multiply(x, 2), 2 * x), (lw.vecdot(x, [1, 10]), [21, 43])):
        assert (type(result), result.device.id) == (fake.ndarray, 1)
        assert_array_equal(np.array(result), np.array(expected))
    assert lw.multiply(x, 2.5).dtype == np.float32
    assert lw.multiply(x, x, out=x) is x
    assert x.tolist() == [[1, 4], [9, 16]]
    with pytest.raises(ValueError, match=r"item \(0, 0\)"):
        kernels.root(x, floor=2.0)
    assert set(fake.launches) == {(1, None)}


def test_cupy_refuses_a_mixture(fake):
    with fake.cuda.Device(1):
        there = fake.asarray([1.0])
    here = fake.asarray([1.0])
    for inputs, out in (((here, there), None), ((here, here), there)):
        with pytest.raises(TypeError, match=r"add: expected arrays on one device.*\[0, 1\]"):
            lw.add(*inputs, out=out)
    with pytest.raises(TypeError, match="CuPy and NumPy"):
        lw.add(here, np.ones(1))


def test_large_products_and_solves_go_to_cupy(fake):
    a = np.random.default_rng(0).random((2, 70, 70)) + 70 * np.eye(70)
    x = fake.asarray(a)
    assert_allclose(np.array(lw.matmul(x, x)), a @ a)
    assert_allclose(np.array(lw.solve(x, x[0])), np.linalg.solve(a, a[0]), atol=1e-12)
    assert not fake.launches
    assert cupy_host.CUPY.solve(0 * x, x) is None


@pytest.fixture
def cuda_tensors(fake, emulator, monkeypatch):
    """CPU tensors go the way of CUDA ones."""

    def data_ptr(tensor):
        emulator.watch(tensor, span_of(view, tensor))
        return real(tensor)

    real = torch.Tensor.data_ptr
    view = SimpleNamespace(addresses=lambda tensors: map(real, tensors), strides=TENSORS.strides)
    monkeypatch.setattr(torch.Tensor, "data_ptr", data_ptr)
    monkeypatch.setattr(Tensors, "prepare", lambda _, job, like: torch_cuda.prepare(job, like))
    monkeypatch.setitem(sys.modules, "cupy", fake)
    monkeypatch.setattr(torch.cuda, "device", lambda _: fake.setting("device", 1))
    monkeypatch.setattr(torch.cuda, "current_stream", lambda _: "default")
    monkeypatch.setattr(torch.cuda, "is_current_stream_capturing", lambda: emulator.capturing)


def test_tensors_run_on_the_stream_that_is_current_at_each_call(fake, cuda_tensors, monkeypatch):
    x = torch.tensor([4.0, 9.0])
    for stream in ("first", "second"):
        fake.launches.clear()
        monkeypatch.setattr(torch.cuda, "current_stream", lambda device, stream=stream: stream)
        assert kernels.root(x).tolist() == [2, 3]
        assert set(fake.launches) == {(1, stream)}
    with pytest.raises(ValueError, match="item 1"):
        kernels.root(torch.tensor([1.0, -1.0]))


def test_no_call_makes_a_device_current_that_it_does_not_use(fake, cuda_tensors):
    assert lw.add(torch.ones(2), 1).tolist() == [2, 2]
    with fake.setting("device", 1):
        assert lw.add(fake.asarray([1.0]), [1]).tolist() == [2]
    assert {device for device, _ in fake.launches} == {1}
    assert not fake.switches


def test_both_libraries_see_a_capture(fake, cuda_tensors, emulator, monkeypatch):
    array, tensor = fake.asarray([4.0]), torch.tensor([4.0])
    for capturing in (False, True):
        monkeypatch.setattr(emulator, "capturing", capturing)
        assert cupy_host.CUPY.is_capturing(array) == torch_cuda.is_capturing(tensor) == capturing
    for x in (array, tensor):
        with pytest.raises(RuntimeError, match=r"root: .*CUDA graph"):
            kernels.root(x)
    assert not fake.launches


def test_old_kernels_are_unloaded_unless_a_graph_holds_them(fake, emulator, monkeypatch):
    monkeypatch.setattr(driver, "_MAX_KERNELS", 1)
    x = fake.asarray([1.0])
    with monkeypatch.context() as capture:
        capture.setattr(emulator, "capturing", True)
        lw.add(x, x)
    lw.subtract(x, x)
    lw.multiply(x, x)
    forget_plans()
    gc.collect()
    loaded = {re.search(r"(\w+)_stage0", module.source)[1] for module in fake.modules}
    assert loaded == {"add", "multiply"}


@pytest.mark.parametrize("version", ["12.8", "13.0"])
def test_a_cuda_tensor_without_cupy(cuda_tensors, monkeypatch, version):
    monkeypatch.setitem(sys.modules, "cupy", None)
    monkeypatch.setattr(torch.version, "cuda", version)
    with pytest.raises(ImportError, match=rf"add: .*pip install cupy-cuda{version[:2]}x"):
        lw.add(torch.ones(2), 1)


def test_the_benchmark_compares_like_with_like(emulator, tmp_path, capsys):
    cases = [case for case in gpu.CASES if case.name not in ("pack_triangle 256", "solve 8x8")]
    rows = [gpu.measure(case, np, "cpu", lambda: None, 256, 1) for case in cases]
    assert gpu.report(rows, tmp_path / "gpu.csv")
    with (tmp_path / "gpu.csv").open() as file:
        assert [row["case"] for row in csv.DictReader(file)] == [case.name for case in cases]
    assert "of_copy" in capsys.readouterr().out
    wrong = cases[0]._replace(function=lw.subtract)
    assert not gpu.report([gpu.measure(wrong, np, "cpu", lambda: None, 256, 1)])


def test_the_gpu_tests_need_only_numpy_cupy_pytorch_and_pytest():
    script = (
        "import sys; sys.modules.update(dict.fromkeys(['llvmlite', 'scipy', 'hypothesis']));"
        "import lanewise._hosts.cupy, lanewise._hosts.torch.cuda, lanewise.__main__, pytest;"
        "sys.exit(pytest.main(sys.argv[1:]))"
    )
    options = [*gpu.CHECKS["GPU tests"][1:], "--collect-only", "--disable-plugin-autoload"]
    done = subprocess.run(
        [sys.executable, "-c", script, *options], cwd=ROOT, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    assert "test_pytorchs_side_stream" in done.stdout
