"""Files that hold kernels: those of the released version, and the format that is written now."""

import io
import json
import math
import os
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import stored_kernels as stored
import torch
from kernel_text import kernel_from

import lanewise as lw

RELEASED = Path(__file__).with_name("released")
ANSWERS = json.loads((RELEASED / "answers.json").read_text())


def opened(name):
    return pickle.loads((RELEASED / name).read_bytes())


def assert_answers(name, *call):
    for (dtype, values), expected in zip(stored.answers(*call), ANSWERS[name], strict=True):
        assert dtype == expected[0]
        np.testing.assert_allclose(values, expected[1], rtol=1e-12, atol=1e-14)


def classes_named(data):
    named = set()

    class Watching(pickle.Unpickler):
        def find_class(self, module, name):
            named.add(f"{module}.{name}")
            return super().find_class(module, name)

    Watching(io.BytesIO(data)).load()
    return named


@pytest.mark.parametrize("name", stored.calls())
def test_released_pickles_give_the_same_answers_and_can_be_saved_again(name, monkeypatch):
    monkeypatch.setattr(stored, "GAIN", 100)
    call = opened("calls.pickle")[name]
    assert_answers(name, *call)
    assert_answers(name, *pickle.loads(pickle.dumps(call)))


@pytest.mark.parametrize("name", ["helpers", "globals", "closure", "options", "own backward"])
def test_new_pickles_give_the_same_answers_under_every_protocol(name):
    call = stored.calls()[name]
    for protocol in 0, 2, pickle.HIGHEST_PROTOCOL:
        assert_answers(name, *pickle.loads(pickle.dumps(call, protocol)))


def test_a_released_model_trains_and_can_be_saved_again():
    model, file = torch.load(RELEASED / "model.pt", weights_only=False), io.BytesIO()
    torch.save(model, file)
    for each in model, torch.load(io.BytesIO(file.getvalue()), weights_only=False):
        assert_answers("model", each, [stored.X], {})


def test_the_oldest_protocol_and_search_results_open():
    assert_answers("own backward", *opened("oldest_protocol.pickle"))
    best, pairs = opened("searches.pickle")
    assert type(best) is type(lw.cosine_topk(stored.X, k=1))
    assert (best.indices.tolist(), pairs.cols.tolist()) == ([[1], [0]], [1])


def test_errors_and_refusals_survive():
    released = opened("calls.pickle")
    for calls in released, pickle.loads(pickle.dumps(released)):
        with pytest.raises(stored.OutOfRangeError, match=r"101\.0 is too large"):
            calls["formulas"][0]([1.0, 101.0])
        with pytest.raises(lw.KernelError, match=r"(?s)recursion.*stored_kernels\.py"):
            calls["helpers"][0](stored.X, recursive=True)
        with pytest.raises(NotImplementedError, match="register_backward"):
            torch.func.jvp(calls["own backward"][0], (torch.ones(1),), (torch.ones(1),))


def test_a_released_taichi_wrapper_opens():
    """In a process of its own, since Taichi flushes subnormals to zero."""
    script = """if True:
        import pickle, taichi, torch
        taichi.init(taichi.cpu)
        old = pickle.load(open("released/taichi.pickle", "rb"))
        for kernel in old, pickle.loads(pickle.dumps(old)):
            x = torch.tensor([3.0], requires_grad=True)
            y = kernel(x)
            y.backward()
            assert (y.item(), x.grad.item(), kernel.reference(3.0)) == (6, 37, 6)
    """
    paths = os.pathsep.join(map(os.path.abspath, sys.path))
    environment = {**os.environ, "PYTHONPATH": paths}
    subprocess.run([sys.executable, "-c", script], cwd=RELEASED.parent, env=environment, check=True)


def test_a_stored_kernel_names_nothing_private():
    kernels = [call for call in stored.calls().values() if isinstance(call[0], lw.Kernel)]
    named = classes_named(pickle.dumps(kernels))
    assert {name for name in named if "lanewise" in name} == {"lanewise.Kernel"}


def test_the_format_is_the_documented_one():
    helper = {"name": "half", "text": "def half(x, by=2):\n    return x / by\n", "file": "a.py"}
    helper |= {"line": 1, "names": {}, "defaults": {"by": 2}, "bound": ["tuple"]}
    text = "def f(x, out):\n    for i in grid(2):\n        out[i] = half(sqrt(x)) * W[i]\n"
    names = {"half": ["function", 0], "W": ["tuple", 1, 2.5], "grid": ["primitive", "grid"]}
    loop = {"name": "f", "text": text, "file": "a.py", "line": 4, "defaults": {}}
    loop["bound"] = ["tuple"]
    loop["names"] = {**names, "sqrt": ["object", math.sqrt]}
    fields = {"signature": "()->(2)", "out_dtypes": ("float32",), "functions": [helper, loop]}
    kernel = lw.Kernel.__new__(lw.Kernel)
    kernel.__setstate__((1, {**fields, "compute_dtype": None, "backward": None}))
    assert (kernel(16.0).tolist(), kernel(16.0).dtype) == ([2, 5], np.float32)


def test_a_helper_that_many_paths_reach_is_stored_once():
    text = "def h0(x):\n    return x\n"
    text += "".join(
        f"def h{k + 1}(x):\n    return h{k}(x) + ALL{k}[0](x)\nALL{k} = (h{k},)\n"
        for k in range(30)
    )
    kernel = kernel_from(text + "def loop(x):\n    return h30(x)\n", "()->()")
    assert len(kernel.__getstate__()[1]["functions"]) == 32


def test_a_newer_format_is_refused(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(lw.Kernel, "__getstate__", lambda _: (99, {"anything": "else"}))
        data = pickle.dumps(stored.with_globals)
    with pytest.raises(pickle.UnpicklingError, match=r"got format 99.*upgrade lanewise"):
        pickle.loads(data)
