"""What an older PyTorch cannot do is refused. `make soak` runs this folder on the oldest."""

import runpy

import pytest
import torch

import lanewise as lw
from lanewise._hosts.torch import graph, versions
from lanewise._hosts.torch.tensors import TENSORS


def test_the_version_is_checked(monkeypatch):
    for accepted in "2.6.0a0+git1234", "2.10.1":
        monkeypatch.setattr(torch, "__version__", accepted)
        runpy.run_path(versions.__file__)
    monkeypatch.setattr(torch, "__version__", "2.5.1+cu124")
    with pytest.raises(ImportError, match=r"expected PyTorch 2\.6 or later, got 2\.5\.1"):
        runpy.run_path(versions.__file__)


def test_a_kernel_that_inductor_would_capture_is_refused(monkeypatch):
    kernel, x = lw.kernel(lambda x: 2 * x), torch.ones(2)
    text = graph.Spec(kernel._callee.current(), {}, "float32", (), True).text([x])
    monkeypatch.setattr(graph, "CUDAGRAPH_UNSAFE", None)
    assert torch.ops.lanewise.call(text, [x])[0].tolist() == [2, 2]
    monkeypatch.setattr(TENSORS, "is_capturing", lambda _: True)
    with pytest.raises(NotImplementedError, match="cannot keep a kernel out of"):
        torch.ops.lanewise.call(text, [x])
