"""`torch.compile` and `torch.export`."""

import gc
import math
import os
import subprocess
import sys
from functools import partial

import numpy as np
import pytest
import torch
from table import TABLE
from torch._dynamo.backends.common import aot_autograd
from torch._dynamo.testing import CompileCounterWithBackend
from torch._functorch.aot_autograd import make_boxed_func
from torch.autograd import forward_ad
from torch.testing import assert_close

import lanewise as lw
from lanewise._hosts.lookup import find

traced = partial(torch.compile, fullgraph=True, backend="aot_eager")
FACTOR = 2


@lw.kernel("(n)->(n*(n+1)//2),()")
def products(x, out, *, scale=1.0):
    place = 0
    for i in range(len(x)):
        for j in range(i + 1):
            out[place] = scale * x[i] * x[j]
            place += 1
    return place


@lw.kernel("()->()")
def times_factor(x):
    return FACTOR * x


@pytest.fixture(autouse=True)
def fresh():
    torch.manual_seed(0)
    torch.compiler.reset()


def leaf(*shape):
    return torch.randn(shape, dtype=torch.float64, requires_grad=True)


def assert_same(function, other, *inputs):
    """Values and gradients."""
    results = [f(*inputs) for f in (function, other)]
    assert_close(*results)
    assert_close(*(torch.autograd.grad(result.sin().sum(), inputs) for result in results))


def model(x, matrix):
    moved = lw.transform(matrix, lw.cross(x, lw.normalize(lw.add(x, 1))))
    packed, count = products(lw.solve_vectors(matrix.mT, moved), scale=0.5)
    return lw.length(lw.unpack_triangle(packed, symmetric=True)) * count[:, None]


def test_every_operator_in_one_graph():
    rows = list({row.function: row for row in TABLE}.values())
    groups = [row.make(np.random.default_rng(0), (2, 3), 3, np.float64) for row in rows]
    calls = [(row.function, row.options, len(g)) for row, g in zip(rows, groups, strict=True)]

    def everything(*inputs):
        results, start = [], 0
        for function, options, count in calls:
            results.append(function(*inputs[start : start + count], **options).flatten())
            start += count
        return torch.cat(results)

    inputs = [torch.tensor(x, requires_grad=True) for group in groups for x in group]
    assert_same(traced(everything), everything, *inputs)


def test_one_graph_serves_every_batch_size():
    counter = CompileCounterWithBackend("aot_eager")
    compiled = torch.compile(model, fullgraph=True, dynamic=True, backend=counter)
    for batch in 5, 9, 100:
        assert_same(compiled, model, leaf(batch, 3), leaf(3, 3))
    assert counter.frame_count == 1


def test_dynamic_core_sizes_and_changing_options():
    def function(x, scale):
        return lw.normalize(products(x, scale=scale)[0])

    compiled = traced(function, dynamic=True)
    for size, scale in (3, 0.5), (35, 0.5), (3, -2.0):
        assert_same(partial(compiled, scale=scale), partial(function, scale=scale), leaf(4, size))


def test_out():
    def function(x, out):
        return lw.add(lw.cross(x, x.flip(-1), out=out), 1)

    x, out = torch.randn(4, 3), torch.zeros(4, 3)
    result = traced(function)(x, out)
    assert_close((out, result), (torch.linalg.cross(x, x.flip(-1)), out + 1))


def test_a_kernel_compiled_directly_and_under_autocast_and_vmap():
    x = torch.randn(4, 3)
    assert_close(traced(products)(x), products(x))
    per_sample = torch.vmap(torch.func.grad(lambda row: products(row)[0].sum()))
    assert_close(traced(per_sample)(x), per_sample(x))
    with torch.autocast("cpu", torch.bfloat16):
        assert_close(traced(lambda x: lw.matmul(x, x.mT))(x), x @ x.mT)


def test_errors_while_running_keep_their_type():
    compiled = traced(lambda a, b: lw.solve_vectors(a, b))
    with pytest.raises(lw.SingularMatrixError, match="item 1"):
        compiled(torch.stack([torch.eye(2), torch.ones(2, 2)]), torch.ones(2))


def test_a_changed_global_reaches_a_compiled_graph(monkeypatch):
    compiled, x = traced(lambda x: times_factor(x)), leaf(2)
    for factor in 2, 3.5:
        monkeypatch.setitem(globals(), "FACTOR", factor)
        assert_same(compiled, partial(torch.mul, other=factor), x)


@pytest.mark.parametrize("backend", ["aot_eager", "inductor"])
def test_each_backward_pass_has_the_globals_of_its_own_forward_pass(monkeypatch, backend):
    compiled = torch.compile(lambda x: times_factor(x), backend=backend, fullgraph=True)
    x, factors, losses = leaf(2), (3, 5.5, 7), []
    for factor in factors:
        monkeypatch.setitem(globals(), "FACTOR", factor)
        losses.append(compiled(x).sum())
    monkeypatch.setitem(globals(), "FACTOR", 11)
    for loss, factor in zip(losses, factors, strict=True):
        assert torch.autograd.grad(loss, x)[0].tolist() == [factor] * 2


def test_a_mapped_backward_pass_has_the_globals_of_its_forward_pass(monkeypatch):
    x = leaf(2)
    result = traced(lambda x: torch.vmap(lambda y: times_factor(y))(x))(x).sum()
    monkeypatch.setitem(globals(), "FACTOR", 11)
    assert torch.autograd.grad(result, x)[0].tolist() == [2, 2]


def loss(y):
    return (times_factor(y) ** 2).sum() / 2


def by_dual_numbers(x):
    with forward_ad.dual_level():
        return forward_ad.unpack_dual(loss(forward_ad.make_dual(x, torch.ones_like(x)))).tangent


@pytest.mark.parametrize(
    "slope",
    [
        torch.func.grad(loss),
        torch.vmap(torch.func.grad(loss)),
        lambda x: torch.func.jvp(loss, (x,), (torch.ones_like(x),))[1],
        by_dual_numbers,
    ],
    ids=["grad", "vmap", "jvp", "dual"],
)
def test_so_has_each_backward_pass_through_a_transform(monkeypatch, slope):
    compiled, x, factors, slopes = traced(lambda x: slope(x)), leaf(2), (3, 5.5), []
    for factor in factors:
        monkeypatch.setitem(globals(), "FACTOR", factor)
        slopes.append(compiled(x).sum())
    for total, factor in zip(slopes, factors, strict=True):
        assert_close(total, factor**2 * x.sum())
        assert torch.autograd.grad(total, x)[0].tolist() == [factor**2] * 2


def test_forward_mode_inside_a_graph_that_runs_as_python():
    x = leaf(2).detach()
    for slope in by_dual_numbers, lambda x: torch.func.jvp(loss, (x,), (torch.ones_like(x),))[1]:
        assert_close(traced(slope, backend="eager")(x), FACTOR**2 * x.sum())


def test_inductor_keeps_our_calls_out_of_cuda_graphs():
    from torch._inductor.utils import is_cudagraph_unsafe_fx_node

    graphs = []

    def keep(graph, _):
        graphs.append(graph)
        return make_boxed_func(graph)

    backend = aot_autograd(fw_compiler=keep)
    torch.compile(lambda x: times_factor(lw.length(x)), backend=backend)(leaf(3)).backward()
    ours = [n for graph in graphs for n in graph.graph.nodes if "lanewise" in str(n.target)]
    assert {str(n.target) for n in ours} == {"lanewise.call.default", "lanewise.stamped.default"}
    assert all(map(is_cudagraph_unsafe_fx_node, ours))


def test_a_backward_pass_whose_globals_are_long_gone_is_refused(monkeypatch):
    compiled = traced(lambda x: times_factor(x))
    compiled(leaf(2))
    monkeypatch.setitem(globals(), "FACTOR", 0.125)
    result = compiled(leaf(2)).sum()
    for factor in range(100, 140):
        monkeypatch.setitem(globals(), "FACTOR", factor)
        times_factor.reference(1.0)
    gc.collect()
    with pytest.raises(RuntimeError, match=r"times_factor: .*run the forward pass again"):
        result.backward()


def test_a_global_that_changes_the_result_type_is_refused(monkeypatch):
    compiled, x = traced(lambda x: times_factor(x) + 1), torch.tensor([10])
    assert compiled(x).tolist() == [21]
    monkeypatch.setitem(globals(), "FACTOR", 0.25)
    with pytest.raises(RuntimeError, match=r"times_factor: .*torch\.compiler\.reset"):
        compiled(x)
    torch.compiler.reset()
    assert compiled(x).tolist() == [3.5]


def test_a_backward_registered_after_compiling_is_used():
    @lw.kernel("()->()")
    def double(x):
        return 2 * x

    compiled, x = traced(lambda x: double(x)), leaf()
    assert torch.autograd.grad(compiled(x), x)[0] == 2
    double.register_backward(lambda _, __, seeds: (7 * seeds[0],))
    assert torch.autograd.grad(compiled(x), x)[0] == 7


def test_a_kernel_may_first_be_met_while_export_has_replaced_the_builtins():
    @lw.kernel("(),()->()")
    def larger_square(a, b):
        return math.pow(max(a, b), 2)

    class Larger(torch.nn.Module):
        def forward(self, a, b):
            return larger_square(a, b)

    inputs = torch.tensor([1.0, 5.0]), torch.tensor([3.0, 2.0])
    assert torch.export.export(Larger(), inputs, strict=False).module()(*inputs).tolist() == [9, 25]


class Model(torch.nn.Module):
    def forward(self, x, matrix):
        return model(x, matrix)


@pytest.mark.parametrize("strict", [False, True])
def test_export(strict):
    shapes = {0: torch.export.Dim("batch", max=2**40)}, None
    inputs = leaf(5, 3), leaf(3, 3)
    program = torch.export.export(Model(), inputs, dynamic_shapes=shapes, strict=strict)
    assert_same(program.module(), model, leaf(7, 3), leaf(3, 3))


class Layer(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.weight, self.gain = torch.nn.Parameter(leaf(3, 3)), torch.nn.Parameter(leaf())

    def forward(self, x):
        moved = lw.matmul(times_factor(self.weight), lw.normalize(self.weight, axis=0))
        scores = lw.cosine_topk(x, self.weight, k=3).scores
        return lw.solve(self.weight, moved) * scores * lw.length([self.gain, 1.0])


def test_parameters_in_one_graph():
    assert_same(traced(lambda w: lw.normalize(w)), lw.normalize, torch.nn.Parameter(leaf(2, 3)))
    layer, x = Layer(), leaf(3, 3)
    assert_same(traced(layer), layer, x)
    assert_same(torch.export.export(layer, (x,), strict=True).module(), layer, x)


def test_transforms_of_an_exported_graph():
    inputs = leaf(5, 3).detach(), leaf(3, 3).detach()
    exported = torch.export.export(Model(), inputs).module()
    assert_close(*(torch.func.jvp(f, inputs, inputs) for f in (exported, model)))
    assert_close(*(torch.func.jacrev(f)(*inputs) for f in (exported, model)))
    with forward_ad.dual_level():
        duals = [forward_ad.make_dual(x, x.cos()) for x in inputs]
        assert_close(*(forward_ad.unpack_dual(f(*duals)).tangent for f in (exported, model)))


SCRIPT = """
import sys
import torch
import lanewise as lw

FACTOR, SLOPE = map(float, sys.argv[1:])


@lw.kernel("(n)->()")
def total(x):
    result = 0
    for i in range(len(x)):
        result += FACTOR * x[i] * x[i]
    return result


@lw.kernel("()->()")
def same(x):
    return x


same.register_backward(lambda inputs, outputs, seeds: (SLOPE * seeds[0],))


def ours(x):
    return same(total(lw.cross(x, x.flip(-1)))).relu() + lw.length(x)


def twin(x):
    y = FACTOR * torch.linalg.cross(x, x.flip(-1)).square().sum(-1)
    return (SLOPE * y - (SLOPE - 1) * y.detach()).relu() + x.norm(dim=-1)


compiled = torch.compile(ours, fullgraph=True, dynamic=True)
for batch in 5, 8:
    x = torch.randn(batch, 3, dtype=torch.float64, requires_grad=True)
    results = compiled(x), twin(x)
    torch.testing.assert_close(*results)
    torch.testing.assert_close(*(torch.autograd.grad(y.sum(), x) for y in results))
"""


@pytest.mark.soak
def test_inductor_as_the_first_call_and_with_its_disk_cache(tmp_path):
    """The second run meets the cache of the first, with another constant and another gradient."""
    script = tmp_path / "train.py"
    script.write_text(SCRIPT)
    environment = {
        **os.environ,
        "TORCHINDUCTOR_CACHE_DIR": str(tmp_path / "inductor"),
        "TORCHINDUCTOR_COMPILE_THREADS": "1",
        # Spares it the compiles with which it probes for vector instructions.
        "ATEN_CPU_CAPABILITY": "default",
    }
    for numbers in ("2", "3"), ("5", "7"):
        command = [sys.executable, script, *numbers]
        done = subprocess.run(command, env=environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr


def test_a_graph_finds_a_kernel_that_another_process_numbered_differently():
    key = products._callee.current().key
    stem = key.rpartition("#")[0]
    assert find(f"{stem}#999999@1", latest=True).key == key
    with pytest.raises(RuntimeError, match=r"one kernel absent .* import its module"):
        find("absent#0123456789ab#0@1", latest=True)
