from types import SimpleNamespace

import numpy as np
import pytest


@pytest.fixture(scope="session")
def built_emulator(tmp_path_factory):
    from emulator import Emulator

    emulator = Emulator(tmp_path_factory.mktemp("emulator"))
    yield emulator
    emulator.close()


def _in_place_of_a_gpu(stand_in, monkeypatch):
    """While it lasts, NumPy arrays and CPU tensors count as being on a GPU."""
    from forcing import forget_plans

    from lanewise._hosts.numpy import NumpyHost
    from lanewise._hosts.torch.tensors import Tensors

    for host in (NumpyHost, Tensors):
        monkeypatch.setattr(host, "on_gpu", lambda *_: True)
        monkeypatch.setattr(host, "is_capturing", lambda *_: stand_in.capturing, raising=False)
        monkeypatch.setattr(host, "prepare", lambda self, job, _: stand_in.prepare(job, self))
    # A call that the disk cache knows would go straight to the CPU's code.
    monkeypatch.setattr("lanewise._devices.records.enabled", False)
    # How many sizes earlier tests have used must not decide whether this one's are baked in.
    monkeypatch.setattr("lanewise._compiler.specializer._FREE_VARIANTS", 10**6)
    monkeypatch.setattr("lanewise._compiler.specializer._FREE_LENGTHS", 10**6)
    stand_in.launches.clear()
    stand_in.workspace_bytes.clear()
    forget_plans()
    yield stand_in
    forget_plans()


@pytest.fixture
def emulator(built_emulator, monkeypatch):
    yield from _in_place_of_a_gpu(built_emulator, monkeypatch)


@pytest.fixture
def interpreter(monkeypatch):
    from ptx import Interpreter

    yield from _in_place_of_a_gpu(Interpreter(), monkeypatch)


@pytest.fixture
def capture(monkeypatch):
    """A stream that is being captured into a CUDA graph: it lists its launches, and runs none."""
    from emulator import StandIn

    stream = StandIn()
    stream.capturing, stream.run = True, lambda *_: None
    yield from _in_place_of_a_gpu(stream, monkeypatch)


def _needs_gpu(library):
    cupy = pytest.importorskip("cupy")
    try:
        count = cupy.cuda.runtime.getDeviceCount()
    except RuntimeError:
        count = 0
    if not count or (library == "torch" and not pytest.importorskip("torch").cuda.is_available()):
        pytest.skip(f"no CUDA device for {library}")
    return pytest.importorskip(library)


@pytest.fixture
def gpu_cupy():
    return _needs_gpu("cupy")


@pytest.fixture
def gpu_torch():
    return _needs_gpu("torch")


def _on_gpu(library):
    return pytest.param(library, marks=pytest.mark.gpu)


@pytest.fixture(params=["emulated", _on_gpu("cupy"), _on_gpu("torch")])
def device(request):
    """The same test runs in the emulator and, where there is one, on a GPU."""
    if request.param == "emulated":
        request.getfixturevalue("emulator")
        return SimpleNamespace(put=np.array, get=np.asarray)
    library = _needs_gpu(request.param)
    if request.param == "cupy":
        return SimpleNamespace(put=library.asarray, get=library.ndarray.get)
    return SimpleNamespace(
        put=lambda array: library.tensor(np.array(array), device="cuda"),
        get=lambda tensor: tensor.cpu().numpy(),
    )


def _leaf_maker(request):
    import torch

    is_emulated = request.param == "emulated"
    request.getfixturevalue("emulator" if is_emulated else "gpu_torch")
    return lambda array, dtype=None: torch.tensor(
        np.array(array), dtype=dtype, device="cpu" if is_emulated else "cuda", requires_grad=True
    )


@pytest.fixture(params=["emulated", _on_gpu("torch")])
def leaf(request):
    """Makes tensors that require grad."""
    return _leaf_maker(request)


@pytest.fixture(params=["emulated", _on_gpu("torch")])
def leaf_on_demand(request):
    """Gives `leaf`. Until then, CPU tensors still run on the CPU."""
    return lambda: _leaf_maker(request)
