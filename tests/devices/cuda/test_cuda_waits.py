"""Which calls wait for their stream, and that only those are refused in a CUDA graph.

Nothing runs here, so the results are unset. The list in docs/cuda.md follows these tests.
"""

import math

import cuda_kernels as kernels
import numpy as np
import pytest
import torch
from sampling import one_in
from table import LINALG, TABLE

import lanewise as lw
from lanewise._hosts.torch.tensors import Tensors


def ones(*shape):
    return torch.ones(shape)


@pytest.fixture(autouse=True)
def nothing_reaches_the_host(monkeypatch):
    """Each of these would wait for the stream, outside the launch code."""

    def refuse(*_, **__):
        pytest.fail("a value was moved between the device and the host")

    for name in ("__bool__", "__int__", "__float__", "item", "tolist", "numpy", "nonzero"):
        monkeypatch.setattr(torch.Tensor, name, refuse)
    monkeypatch.setattr(Tensors, "from_numpy", refuse)


def waits_to_solve(row):
    return row.name.startswith("solve") and row.options.get("singular", "raise") == "raise"


@pytest.mark.parametrize(
    "row", one_in(3, [row for row in TABLE if not waits_to_solve(row)]), ids=str
)
def test_an_operator_and_its_gradient_do_not_wait(capture, row):
    for size in (3, 9) if row.name.startswith("solve") else (3, 9, 40):
        inputs = row.make(np.random.default_rng(0), 2, size, np.float32)
        result = row(*(torch.tensor(x, requires_grad=True) for x in inputs))
        result.backward(torch.ones_like(result))
    assert capture.launches


@lw.kernel("(),()->()")
def nested_return(x, y):
    if x > 0:
        if y > 0:
            return math.sqrt(x * y)
        x = -x
    return x + y


@pytest.mark.parametrize(
    "call",
    [
        lambda: nested_return(ones(3), ones(3)),
        lambda: lw.paired_cosine(ones(3, 768), ones(3, 768)),
        lambda: lw.cosine_similarity(ones(300, 64), ones(200, 64)),
        lambda: lw.cosine_topk(ones(5, 40), ones(300, 40), k=3),
        lambda: lw.cosine_topk(ones(500, 64), ones(20_000, 64), k=3),
        lambda: lw.solve_vectors(ones(3, 2, 2), ones(3, 2), singular="nan"),
        lambda: kernels.product(torch.ones(2, 50, requires_grad=True)).sum().backward(),
    ],
)
def test_calls_with_nothing_to_check_do_not_wait(capture, call):
    call()
    assert capture.launches
    assert not any("lowest" in each.source for each in capture.launches)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: kernels.root(ones(3)), r"^root: .*raise ValueError at.*raise ValueError\(x,"),
        (lambda: kernels.element(ones(3), 1), r"^element: .*IndexError at.*x\[place\]"),
        (lambda: lw.solve(ones(70, 70), ones(70, 1), singular="nan"), r"^solve: .*singular"),
        (lambda: lw.cosine_pairs(ones(50, 8), threshold=0.5), r"^cosine_pairs: .*count"),
        (lambda: kernels.two_checks(ones(50)), r"^two_checks: .*AssertionError"),
        (lambda: lw.solve_vectors(ones(3, 2, 2), ones(3, 2)), r"^solve_vectors: .*raise"),
    ],
)
def test_a_call_that_would_wait_is_refused_before_it_launches(capture, call, message):
    with pytest.raises(RuntimeError, match=f"(?s){message}.*outside the graph"):
        call()
    assert not capture.launches


def test_a_tape_that_may_grow_is_refused(capture):
    result = kernels.halvings(torch.ones(3, requires_grad=True), 1.0)
    with pytest.raises(RuntimeError, match=r"halvings: .*CUDA graph.*depends on the data"):
        result.backward(torch.ones(3))


@pytest.mark.parametrize("row", one_in(6, LINALG), ids=str)
def test_a_small_decomposition_waits_only_to_raise(capture, row):
    inputs = row.make(np.random.default_rng(0), 9, 2, np.float32)
    tensors = [*map(torch.tensor, inputs)]
    if row.function not in (lw.det, lw.slogdet, lw.qr, lw.expm):
        with pytest.raises(RuntimeError, match=r"(?s)whether to raise.*outside the graph"):
            row(*tensors)
    if row.function in (lw.inv, lw.cholesky):
        row(*tensors, singular="nan")
    elif row.function in (lw.det, lw.slogdet, lw.qr, lw.expm):
        row(*tensors)
