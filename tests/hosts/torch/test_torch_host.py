"""lanewise among the rest of PyTorch, but for `torch.compile`."""

import copy
import io
import subprocess
import sys

import numpy as np
import pytest
import torch
from forcing import forcing
from table import BY_NAME, TABLE
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.autograd import forward_ad
from torch.func import grad, hessian, jacfwd, jacrev, jvp, vmap
from torch.fx.experimental.proxy_tensor import make_fx
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

import lanewise as lw

every_row = pytest.mark.parametrize("row", TABLE, ids=str)


@lw.kernel("(n),()->(n),()")
def smooth(x, decay, out):
    level, rises = 0, 0
    for i in range(len(x)):
        rises += x[i] > level
        level = decay * level + x[i]
        out[i] = level
    return rises


def smooth_twin(x, decay):
    levels = [x[..., 0] + 0 * decay]
    for i in range(1, x.shape[-1]):
        levels.append(decay * levels[-1] + x[..., i])
    return torch.stack(levels, -1)


def ours(x, matrix):
    moved = lw.solve_vectors(matrix, lw.cross(x, lw.normalize(x + 1)))
    return lw.length(smooth(moved, matrix[0, 0])[0])


def twin(x, matrix):
    crossed = torch.linalg.cross(x, torch.nn.functional.normalize(x + 1, dim=-1))
    return smooth_twin(crossed @ matrix.inverse().mT, matrix[0, 0]).norm(dim=-1)


def inputs_of(row, batch=(2, 3)):
    return [torch.tensor(x) for x in row.make(np.random.default_rng(0), batch, 3, np.float64)]


@pytest.fixture
def pair():
    torch.manual_seed(0)
    return torch.randn(4, 3, dtype=torch.float64), torch.randn(3, 3, dtype=torch.float64)


def total(function):
    return lambda *inputs: function(*inputs).sum()


TRANSFORMS = {
    "grad": lambda f: grad(total(f), (0, 1)),
    "jacrev": lambda f: jacrev(f, (0, 1)),
    "jacfwd": lambda f: jacfwd(f, (0, 1)),
    "jvp": lambda f: lambda x, m: jvp(f, (x, m), (x.cos(), m.sin())),
    "hessian": lambda f: hessian(total(f), (0, 1)),
    "reverse over forward": lambda f: jacrev(jacfwd(total(f), 1), 1),
    "per-sample gradients": lambda f: vmap(grad(f, 1), (0, None)),
    "vmap of a shared input": lambda f: (
        lambda x, m: vmap(grad(total(f), 1), (None, 2))(x, torch.stack([m, m.mT], 2))
    ),
    "grad of vmap": lambda f: grad(total(vmap(f, (0, None))), 1),
    "vmap of vmap": lambda f: (
        lambda x, m: vmap(vmap(f, (0, None)), (None, 0))(x, torch.stack([m, m.mT]))
    ),
    "double-backward jvp": lambda f: lambda *x: torch.autograd.functional.jvp(f, x, x),
    "checkpoint": lambda f: (
        lambda *x: torch.autograd.functional.jacobian(
            lambda *x: checkpoint(f, *x, use_reentrant=False), x
        )
    ),
    "make_fx": lambda f: lambda x, m: make_fx(f)(x + 1, m + 1)(x, m),
}


@pytest.mark.parametrize("name", TRANSFORMS)
def test_transforms(name, pair):
    assert_close(TRANSFORMS[name](ours)(*pair), TRANSFORMS[name](twin)(*pair))


def test_the_old_vmap_and_functionalize_are_refused(pair):
    with pytest.raises(RuntimeError, match="Functionalize rule"):
        torch.func.functionalize(lw.length)(pair[0])
    with pytest.raises(NotImplementedError, match=r"length: .*use torch\.func\.jacrev"):
        torch.autograd.functional.jacobian(lw.length, pair[0], vectorize=True)


@pytest.mark.parametrize("paths", [False, True])
@pytest.mark.parametrize("name", ["transform_offset", "solve_shared", "cosine_similarity"])
def test_mapped_gradients_of_shared_inputs(name, paths):
    row = BY_NAME[name]
    inputs = [torch.tensor(x) for x in row.make(np.random.default_rng(0), 2, 16, np.float64)]
    with forcing(paths=paths):
        result, pull = torch.func.vjp(row, *inputs)
        seeds = torch.randn(2, *result.shape, dtype=torch.float64)
        expected = tuple(map(torch.stack, zip(*map(pull, seeds), strict=True)))
        assert_close(vmap(pull)(seeds), expected)


@every_row
def test_vmap_of_each_operator(row):
    first, *others = inputs_of(row)
    stacked = torch.stack([first, 1.5 * first], -1)
    expected = torch.stack([row(x.contiguous(), *others) for x in stacked.unbind(-1)])
    assert_close(vmap(lambda x: row(x, *others), -1)(stacked), expected)


@every_row
def test_meta_and_fake_tensors(row):
    inputs = inputs_of(row)
    expected, mode = row(*inputs), FakeTensorMode()
    metas = [x.to("meta").requires_grad_() for x in inputs]
    with mode:
        fake = row(*map(mode.from_tensor, inputs))
    for found in row(*metas), fake:
        assert (found.shape, found.dtype) == (expected.shape, expected.dtype)
    assert fake.stride() == expected.stride()
    row(*metas).sum().backward()
    assert all(x.grad.is_meta and x.grad.shape == x.shape for x in metas)


def test_dual_tensors(pair):
    x, matrix = pair
    with forward_ad.dual_level(), torch.no_grad():
        dual = forward_ad.make_dual(x, x.cos())
        assert_close(*(forward_ad.unpack_dual(f(dual, matrix)).tangent for f in (ours, twin)))
        assert forward_ad.unpack_dual(ours(x, matrix)).tangent is None


def test_opcheck(pair):
    x, matrix = (tensor.requires_grad_() for tensor in pair)
    calls = []

    class Recorder(torch.fx.Interpreter):
        def call_function(self, target, args, kwargs):
            if target is torch.ops.lanewise.call.default:
                calls.append((args[0], [t.detach().requires_grad_() for t in args[1]]))
            return super().call_function(target, args, kwargs)

    Recorder(make_fx(ours)(x, matrix)).run(x, matrix)
    chosen = [call for call in calls if "solve" in call[0] or "smooth" in call[0]]
    assert len(chosen) == 2
    for arguments in chosen:
        torch.library.opcheck(torch.ops.lanewise.call.default, arguments)


def test_inference_mode(pair):
    with torch.inference_mode():
        result, out = ours(*pair), torch.empty(4, dtype=torch.float64)
        lw.length(pair[0], out=out)
    assert result.is_inference()
    assert_close((result, out), (twin(*pair), pair[0].norm(dim=-1)))
    assert_close(lw.add(result, out), result + out)
    with pytest.raises(RuntimeError, match="length: expected out to be writable"):
        lw.length(pair[0], out=out)


def test_autocast(pair):
    x, matrix = (tensor.float().requires_grad_() for tensor in pair)
    with torch.autocast("cpu", torch.bfloat16):
        product, expected = lw.matmul(x, matrix), x @ matrix
        lowered = [product, lw.transform(matrix, x), lw.gram_triangle(x)]
        kept = [lw.solve_vectors(matrix, product), lw.cross(x, x), smooth(x, 0.5)[0]]
        assert lw.matmul(*pair).dtype == torch.float64
        large = torch.randn(80, 80)
        assert_close(lw.solve(large, large), torch.eye(80), atol=1e-2, rtol=0)
    assert {result.dtype for result in lowered} == {torch.bfloat16}
    assert {result.dtype for result in kept} == {torch.float32}
    assert_close(product, expected)
    assert_close(*(torch.autograd.grad(y.sum(), (x, matrix)) for y in (product, expected)))


def test_out_bumps_the_version(pair):
    x, weight = pair[0], torch.ones(4, 3, requires_grad=True)
    loss = (weight * x).sum()
    assert lw.add(x, 1, out=x) is x
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_out_is_refused_where_a_gradient_is_needed():
    needy, plain = torch.ones(3, requires_grad=True), torch.zeros(3)
    for x, out in (needy, plain), (plain, needy):
        with pytest.raises(RuntimeError, match="add: expected no out= where a gradient is needed"):
            lw.add(x, 5, out=out)
    assert not plain.any()
    with torch.no_grad():
        lw.add(needy, 5, out=needy)
    assert needy.tolist() == [6, 6, 6]


def test_out_carries_a_tangent():
    def double(x):
        return lw.add(x, x, out=torch.zeros_like(x))

    assert jvp(double, (torch.ones(2),), (torch.ones(2),))[1].tolist() == [2, 2]


def test_a_result_may_be_changed_in_place_unless_its_gradient_reads_it(pair):
    x, matrix = (tensor.requires_grad_() for tensor in pair)
    found = torch.autograd.grad(smooth(lw.transform(matrix, x).relu_(), 0.5)[0].mul_(3).sum(), x)
    assert_close(found, torch.autograd.grad(3 * smooth_twin((x @ matrix.mT).relu(), 0.5).sum(), x))
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        lw.solve_vectors(matrix, x).mul_(2).sum().backward()
    result = lw.length(changed := x * 1)
    changed.mul_(2)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        result.sum().backward()


def test_lazy_and_subclassed_tensors():
    class Marked(torch.Tensor):
        pass

    negated = torch.tensor([1 + 3j, 1 + 4j]).conj().imag
    assert negated.is_neg() and lw.add(negated, 0).tolist() == [-3, -4]
    lw.add(torch.ones(2), 1, out=negated)
    assert negated.tolist() == [2, 2]
    assert lw.add(torch._efficientzerotensor(2), 1).tolist() == [1, 1]
    result = lw.length(torch.tensor([[3.0, 4]]).as_subclass(Marked))
    assert type(result) is Marked and result.tolist() == [5]


def test_a_tensor_whose_memory_was_freed_is_refused():
    x = torch.ones(100, 3)
    lw.length(x)
    x.untyped_storage().resize_(0)
    with pytest.raises(RuntimeError, match="length: expected tensors with memory"):
        lw.length(x)


def test_the_default_device_and_type_are_followed():
    x = torch.tensor([[3, 4]])
    with torch.device("meta"):
        assert lw.length(x).tolist() == [5]
    torch.set_default_dtype(torch.float64)
    try:
        assert lw.length(x).dtype == torch.float64
    finally:
        torch.set_default_dtype(torch.float32)
    assert lw.length(x).dtype == torch.float32


class Layer(torch.nn.Module):
    def __init__(self, kernel):
        super().__init__()
        self.kernel, self.decay = kernel, torch.nn.Parameter(torch.tensor(0.5))

    def forward(self, x):
        return self.kernel(x, self.decay)[0]


def test_a_module_that_holds_a_kernel_is_copied_and_saved(pair):
    layer, file = Layer(smooth), io.BytesIO()
    assert copy.deepcopy(layer).kernel is smooth
    torch.save(layer, file)
    file.seek(0)
    assert_close(torch.load(file, weights_only=False)(pair[0]), smooth_twin(pair[0], 0.5))


class Lengths(torch.utils.data.Dataset):
    def __len__(self):
        return 4

    def __getitem__(self, index):
        return lw.length(torch.full((1_000_000, 4), float(index))).unique()


@pytest.mark.parametrize("start", ["fork", "spawn"])
def test_data_loader_workers(start):
    assert Lengths()[1].item() == 2
    workers = 2 if start == "fork" else 1
    loader = torch.utils.data.DataLoader(
        Lengths(), num_workers=workers, multiprocessing_context=start, timeout=300
    )
    assert [batch.item() for batch in loader] == [0, 2, 4, 6]


def test_importing_lanewise_imports_no_framework():
    script = (
        "import sys, lanewise as lw\n"
        "heavy = {'torch', 'cupy', 'dask', 'taichi', 'scipy', 'tqdm', 'llvmlite'}\n"
        "print(sorted(heavy & set(sys.modules)))\n"
        "lw.length([3, 4])\n"
        "print(sorted(heavy & set(sys.modules)))\n"
    )
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.stdout.splitlines() == ["[]", "['llvmlite']"], done.stderr
