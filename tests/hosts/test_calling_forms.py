"""The forms, options and types of a kernel, through every way to call one."""

import functools
import io
import math
import pickle
import warnings
from typing import NamedTuple

import dask.array as da
import numpy as np
import pytest
import torch

import lanewise as lw
from lanewise._hosts import pieces
from lanewise._operator import registry

X = np.random.default_rng(0).standard_normal((4, 40))
TABLE = np.array([2.0, 3.0, 5.0])


class Limits(NamedTuple):
    low: float
    high: float


def half(x):
    return x / 2


def scaler(factor):
    def scale(x):
        return x * factor

    return scale


def window(x, width=3, gain=1.5):
    return x[:width] * gain, x.sum()


def shaped(x, how=None, parts=(1,), f=half):
    y = f(x) * parts[-1]
    if how is None:
        return y
    return y[:2] if how == "head" else y[-1]


def gate(weights, h):
    return np.tanh(weights @ h)[: len(h)]


def looked_up(offset, x):
    return x[:3] * TABLE + offset


def limited(x, limits):
    return np.clip(x, limits.low, limits.high)


def elapsed(x, start, stop):
    return x * (stop - start)


INNER = lw.kernel("(n)")(lambda x: (x * x).sum())

# By name: the kernel, what it does to one item, the inputs and the options.
CASES = {
    "bare": (lw.kernel(half), half, [X[0]], {}),
    "lambda": (lw.kernel("(n)")(lambda x: x[1:] - x[:-1]), np.diff, [X], {}),
    "two outputs": (lw.kernel("(n)")(window), window, [X], {}),
    "a size option": (lw.kernel("(n)")(window), window, [X], {"width": 37, "gain": 0.25}),
    "None": (lw.kernel("(n)")(shaped), shaped, [X], {"how": None}),
    "a string": (lw.kernel("(n)")(shaped), shaped, [X], {"how": "head", "parts": (0, 2.5)}),
    "a function": (lw.kernel("(n)")(shaped), shaped, [X], {"how": "a/b@c", "f": scaler(3)}),
    "NumPy's function": (lw.kernel("(n)")(shaped), shaped, [X], {"f": np.sin}),
    "a formula": (lw.kernel("(3*h,h),(h)")(gate), gate, [X[:, :12].reshape(4, 6, 2), X[:, :2]], {}),
    "a partial": (
        lw.kernel("(n)")(functools.partial(looked_up, 7)),
        functools.partial(looked_up, 7),
        [X],
        {},
    ),
    "a kernel": (lw.kernel("(n)")(lambda x: x / INNER(x)), lambda x: x / (x @ x), [X], {}),
}
every_case = pytest.mark.parametrize("name", CASES)


def outputs(result):
    return result if isinstance(result, tuple) else (result,)


def by_python(function, inputs, options):
    items = [outputs(function(*item, **options)) for item in zip(*inputs, strict=True)]
    return [np.array(column) for column in zip(*items, strict=True)]


def assert_close(found, expected):
    for own, wanted in zip(outputs(found), expected, strict=True):
        own = own.detach() if isinstance(own, torch.Tensor) else own
        np.testing.assert_allclose(np.asarray(own), wanted, rtol=1e-12, strict=True)


@every_case
def test_numpy_dask_pickles_reference_and_verify(name):
    kernel, function, inputs, options = CASES[name]
    expected = by_python(function, inputs, options)
    assert_close(kernel(*inputs, **options), expected)
    assert_close(kernel.reference(*inputs, **options), expected)
    assert_close(pickle.loads(pickle.dumps(kernel))(*inputs, **options), expected)
    assert_close(kernel(*(da.from_array(x, 3) for x in inputs), **options), expected)
    targets = tuple(map(np.empty_like, expected))
    kernel(*inputs, out=targets, **options)
    assert_close(targets, expected)
    assert lw.verify(kernel, *inputs, kwargs=options).ok
    assert "__global__" in kernel.source("cuda", *inputs, **options)


@every_case
def test_pytorchs_derivatives(name):
    kernel, function, inputs, options = CASES[name]
    tensors = [torch.tensor(x, requires_grad=True) for x in inputs]
    call = functools.partial(kernel, **options)
    assert_close(torch.vmap(call)(*tensors), by_python(function, inputs, options))
    assert torch.autograd.gradcheck(call, tensors, check_forward_ad=True, fast_mode=True)


@pytest.mark.parametrize("name", ["a size option", "a string", "a function", "a formula"])
def test_compiled_and_exported_graphs(name):
    kernel, function, inputs, options = CASES[name]

    class Module(torch.nn.Module):
        def forward(self, *tensors):
            return kernel(*tensors, **options)

    def gradients(module):
        tensors = [torch.tensor(x, requires_grad=True) for x in inputs]
        found = module(*tensors)
        assert_close(found, by_python(function, inputs, options))
        return torch.autograd.grad(sum((y * y).sum() for y in outputs(found)), tensors)

    torch.compiler.reset()
    exported = torch.export.export(Module(), tuple(map(torch.tensor, inputs))).module()
    for module in torch.compile(Module(), backend="aot_eager", fullgraph=True), exported:
        torch.testing.assert_close(gradients(module), gradients(Module()))


def test_a_dask_worker_gets_function_options_and_finds_the_outputs(monkeypatch):
    kernel, function, inputs, options = CASES["a function"]
    lazy = kernel(da.from_array(X, 2), **options)
    monkeypatch.setattr("lanewise._hosts.dask.serialization._loaded", {})
    assert_close(lazy, by_python(function, inputs, options))


def test_equal_options_of_other_types_are_kept_apart():
    @lw.kernel
    def kind(x, value=0, values=(0,)):
        last = values[-1]
        rank = 1 if isinstance(last, bool) else 2 if isinstance(last, int) else 3
        return x + value, rank

    x = np.arange(2)
    for _ in range(2):
        assert [kind(x, values=(v,))[1][0] for v in (True, 1, 1.0)] == [1, 2, 3]
        assert [kind(x, value=v)[0].dtype.kind for v in (1, 1.0)] == ["i", "f"]


def test_a_function_option_is_followed_and_told_from_its_twin():
    kernel, x = lw.kernel("(n)")(shaped), torch.ones(3)
    torch.compiler.reset()
    step = torch.compile(lambda x, f: kernel(x, f=f), backend="aot_eager", fullgraph=True)
    for call in step, lambda x, f: kernel(x, f=f):
        two, three = scaler(2), scaler(3)
        assert [call(x, f)[0].item() for f in (two, three, two)] == [2, 3, 2]
        two.__closure__[0].cell_contents = 5
        assert call(x, two)[0].item() == 5


def test_one_graph_with_several_function_options():
    kernel, x = lw.kernel("(n)")(shaped), torch.ones(3)

    def step(x):
        return kernel(x, f=half) + kernel(x, f=np.exp) + kernel(x, f=lambda v: v * 10)

    torch.compiler.reset()
    torch.testing.assert_close(torch.compile(step, backend="eager", fullgraph=True)(x), step(x))


def test_fresh_functions_with_one_source_compile_once(monkeypatch):
    kernel = lw.kernel("(n)")(shaped)
    kernel(X, f=scaler(2))
    monkeypatch.setattr("lanewise._operator.programs.translate", None)
    monkeypatch.setattr("lanewise._operator.programs.infer_outputs", None)
    for _ in range(70):
        assert_close(kernel(X, f=scaler(2)), [2 * X])


def test_calls_that_write_nothing_say_so_when_given_out():
    kernel = lw.kernel("(n)")(functools.partial(shaped, f=abs))
    for call in (kernel.reference, kernel.explain, functools.partial(kernel.source, "ir")):
        with pytest.raises(TypeError, match="expected no out= for reference, source or explain"):
            call(X, out=X.copy())
    with pytest.raises(TypeError, match="source: expected the core axes last"):
        kernel.source("ir", X, axis=0)


def test_a_float_in_place_of_a_default_that_is_an_array():
    weights = np.array([1.0, 2])
    weighed = lw.kernel("(n)")(lambda x, weights=weights: x * weights)
    assert weighed(np.ones(2)).tolist() == [1, 2]
    assert weighed(np.ones(2), weights=5.0).tolist() == [5, 5]


def test_a_named_tuple_and_a_dtype_as_options():
    clipped = lw.kernel("(n)")(functools.partial(limited, limits=None))
    assert_close(clipped(X, limits=Limits(-0.5, 1)), [X.clip(-0.5, 1)])
    cast = lw.kernel(lambda x, dtype=np.float64: dtype(x))
    assert cast(2.5, dtype=np.int64) == 2


@pytest.mark.parametrize("library", [np.asarray, torch.as_tensor, da.from_array])
def test_a_python_float_keeps_its_digits_and_widens_nothing(library):
    kernel, x = lw.kernel(elapsed), library(np.ones(3, np.float32))
    for call in kernel, kernel, kernel.reference:
        found = np.asarray(call(x, 1.7e9, 1.7e9 + 60))
        assert (found.tolist(), found.dtype) == ([60] * 3, np.float32)
    assert np.asarray(lw.kernel(lambda x, w: w)(x, 0.1)).dtype == np.float32
    assert kernel(np.ones(3, np.float32), np.float64(1), 2.0).dtype == np.float64


def test_a_python_float_keeps_its_digits_in_gradients_and_graphs():
    kernel = lw.kernel(elapsed)

    def step(x):
        return kernel(x, 1.7e9, 1.7e9 + 60)

    torch.compiler.reset()
    for call in step, torch.compile(step, backend="aot_eager", fullgraph=True):
        x = torch.ones(2, requires_grad=True)
        y = call(x)
        y.sum().backward()
        assert (y.tolist(), x.grad.tolist(), y.dtype) == ([60, 60], [60, 60], torch.float32)


def test_compute_dtype_widens_the_arithmetic_but_not_the_result():
    def cancel(x):
        return (x[0] + x[1]) + x[2]

    x = np.array([[1e8, 3, -1e8]], np.float32)
    narrow, wide = lw.kernel("(3)")(cancel), lw.kernel("(3)", compute_dtype=np.float64)(cancel)
    assert narrow(x) == 0
    for call in wide, wide.reference, pickle.loads(pickle.dumps(wide)):
        assert (call(x).tolist(), call(x).dtype) == ([3], np.float32)
    assert wide(da.from_array(x)).compute() == 3
    tensor = torch.tensor(x, requires_grad=True)
    assert torch.autograd.grad(wide(tensor), tensor)[0].tolist() == [[1, 1, 1]]


def test_a_function_that_numba_decorated():
    class CPUDispatcher:
        __module__ = "numba.core.registry"

        def __init__(self, function):
            self.py_func = function
            functools.update_wrapper(self, function)

        def __call__(self, *_):
            raise AssertionError("Numba ran")

    assert lw.kernel(CPUDispatcher(half))([2, 4]).tolist() == [1, 2]


@lw.kernel
def root(x):
    if x < 0:
        warnings.warn("negative", RuntimeWarning, stacklevel=1)
    if x > 100:
        warnings.warn("large", stacklevel=1)
    return math.sqrt(abs(x))


def messages(call):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        call()
    return sorted(str(each.message) for each in caught)


def test_a_warning_comes_once_for_a_call(monkeypatch):
    x = np.array([-4.0, 400, -9, 900] * 50)
    assert messages(lambda: root([4.0])) == []
    for _ in range(2):
        assert messages(lambda: assert_close(root(x), [abs(x) ** 0.5])) == ["large", "negative"]
    tensor = torch.tensor(x, requires_grad=True)
    assert messages(lambda: root(tensor).sum().backward()) == ["large", "negative"]
    assert tensor.grad[0] == -0.25
    monkeypatch.setattr(pieces, "_PIECE_CELLS", 20)
    assert messages(lambda: root(x, out=x)) == ["large", "negative"]
    assert x[-4:].tolist() == [2, 20, 3, 30]
    with warnings.catch_warnings(action="error"), pytest.raises(RuntimeWarning, match="negative"):
        root(-1.0)


def test_a_kernel_that_is_called_from_another_is_followed_or_refused():
    inner = lw.kernel(half)
    outer = lw.kernel(lambda x: inner(x) + 1)
    assert outer(4.0) == 3
    inner.register_backward(lambda inputs, results, gradients: gradients)
    with pytest.raises(lw.KernelError, match="its own backward"):
        outer(4.0)
    inner = lw.kernel(lambda x: outer(x))
    with pytest.raises(lw.KernelError, match="recursion"):
        outer(4.0)


def test_an_output_of_computed_size_needs_no_gradient():
    @lw.kernel("(n)->(n-1),(n+k),()")
    def parts(x, *, k=2):
        return x[1:] * 2, np.zeros(len(x) + k, np.int64), (x**3).sum()

    assert torch.autograd.gradgradcheck(
        lambda x: parts(x)[2], torch.tensor(X[0, :4]).requires_grad_()
    )
    x = torch.tensor(X[0])
    assert_close(torch.func.jvp(lambda x: parts(x)[2], (x,), (x,))[1], [3 * (X[0] ** 3).sum()])


def test_reference_runs_what_does_not_compile_once_for_each_item(capsys):
    @lw.kernel("(n)")
    def chatty(x):
        print("item")
        return x[:2], len(x)

    assert_close(chatty.reference(X), [X[:, :2], np.full(4, 40)])
    assert capsys.readouterr().out == "item\n" * 4
    with pytest.raises(lw.KernelError, match="print") as caught:
        chatty(X)
    assert len(caught.traceback) == 2


def test_a_float64_tensor_with_no_axes_is_not_a_python_float():
    x, w = torch.ones(2), torch.tensor(0.1, dtype=torch.float64)
    product, copy = lw.kernel(lambda x, w: (x * w, w))(x, w)
    assert (product.dtype, copy.dtype) == (torch.float32, torch.float64)


def test_a_saved_graph_finds_a_kernels_variant_from_its_key_alone():
    def tail(x, gain, how="last"):
        return x[-3:] * gain if how == "last" else x[: len(x) // 2] * gain

    class Module(torch.nn.Module):
        def forward(self, x):
            return kernels[0](x, 0.1, how="half")

    kernels, x, file = [lw.kernel("(n),()")(tail)], torch.ones(2, 7), io.BytesIO()
    sizes = ({0: torch.export.Dim.DYNAMIC, 1: torch.export.Dim.DYNAMIC},)
    torch.export.save(torch.export.export(Module(), (x,), dynamic_shapes=sizes), file)
    # As in another process, the kernel has another number and no variants yet.
    registry.pop(kernels[0]._callee.key)
    kernels.append(lw.kernel("(n),()")(tail))
    loaded = torch.export.load(io.BytesIO(file.getvalue())).module()
    torch.testing.assert_close(loaded(torch.ones(3, 11)), torch.full((3, 5), 0.1))


def test_tables_operators_and_containers_are_stored():
    limits, scales, spread = Limits(-1, 1), [2, 3], np.vectorize(half)
    kernel = lw.kernel("(n)")(lambda x: spread(limited(x[:3], limits)) * TABLE * scales[1])
    data = pickle.dumps(kernel)
    assert b"lanewise._" not in data
    assert_close(pickle.loads(data)(X), [X[:, :3].clip(-1, 1) / 2 * TABLE * 3])
    assert b"lanewise._" not in pickle.dumps(lw.kernel("(n)")(lambda x: lw.length(x)))


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: lw.kernel(half, compute_dtype="float32"), ValueError, "float64 or None, got"),
        (lambda: lw.kernel(half, compute_dtype="wide"), TypeError, "compute_dtype to name"),
        (lambda: lw.kernel(len), TypeError, "expected a Python function"),
        (lambda: lw.kernel(lambda x=1: x), lw.KernelError, "needs an input"),
        (lambda: lw.kernel(half, out_dtypes=[None] * 2)(1), ValueError, "1 outputs, got 2"),
        (lambda: lw.kernel("(n)")(window)(X, out=X), ValueError, "out to hold 2 arrays"),
        (lambda: lw.kernel("(n)")(window)(X, 2), TypeError, "options by name"),
        (lambda: lw.kernel("(n)")(shaped)(X, g=half), TypeError, "only the keywords.*got g"),
        (lambda: lw.kernel("(n)")(shaped)(X, parts=[1]), TypeError, "parts to be .* got list"),
        (lambda: lw.kernel("(n)")(shaped)(X, parts=(X,)), TypeError, "pass arrays as inputs"),
        (lambda: lw.kernel("(2*n)")(half), lw.KernelError, "n .* comes from no input"),
        (
            lambda: CASES["a formula"][0](np.ones((5, 2)), np.ones(2)),
            ValueError,
            r"weights of shape \(\.\.\., 3\*h, h\) with 3\*h = 6 .*got shape \(5, 2\)",
        ),
    ],
)
def test_mistakes(call, error, message):
    with pytest.raises(error, match=message):
        call()
