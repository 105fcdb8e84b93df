"""`axis=`, `axes=` and `keepdims=`, against NumPy's own generalised ufuncs."""

import dask.array as da
import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

import lanewise as lw


@lw.kernel("(n),(n)->()")
def vecdot(a, b):
    return (a * b).sum()


@lw.kernel("(m,n),(n)")
def matvec(a, x):
    return a @ x


@lw.kernel("(n),()")
def mirrored(x, scale, *, shift=0.0):
    return x[::-1] * scale + shift, x.max()


rng = np.random.default_rng(0)
A, B, V = rng.random((3, 3, 2)), rng.random((3, 1, 2)), rng.random(3)
LIKE_NUMPY = [
    (vecdot, (A, B), {"axis": 0}),
    (vecdot, (A, V), {"axis": 0, "keepdims": True}),
    (vecdot, (V, V), {"keepdims": True}),
    (vecdot, (A, B), {"axes": [1, (0,)]}),
    (vecdot, (A, B), {"axes": [1, 0, ()]}),
    (vecdot, (A, B), {"axes": [1, 0], "keepdims": True}),
    (vecdot, (A, B), {"axes": [1, 0, 1], "keepdims": True}),
    (matvec, (A, B), {"axes": [(1, 0), 0, 1]}),
    (matvec, (A, V), {"axes": [(1, 0), -1, (0,)]}),
]


@pytest.mark.parametrize(("kernel", "inputs", "keywords"), LIKE_NUMPY)
def test_results_and_out_are_numpys(kernel, inputs, keywords):
    expected = getattr(np, kernel.__name__)(*inputs, **keywords)
    out = np.empty_like(expected)
    assert kernel(*inputs, out=out, **keywords) is out
    for got in (out, kernel(*inputs, **keywords), kernel.reference(*inputs, **keywords)):
        assert_allclose(got, expected, strict=True)


@pytest.mark.parametrize(
    ("kernel", "keywords"),
    [
        (vecdot, {"axis": 3}),
        (vecdot, {"axis": 0.0}),
        (vecdot, {"axis": None}),
        (vecdot, {"axis": 0, "axes": [0, 0]}),
        (vecdot, {"axes": 0}),
        (vecdot, {"axes": [0]}),
        (vecdot, {"axes": [0, 0, (), ()]}),
        (vecdot, {"axes": [(0, 1), 0]}),
        (vecdot, {"keepdims": 1}),
        (vecdot, {"axes": [0, 2]}),
        (vecdot, {"axis": 0, "keepdims": True, "out": np.zeros((3, 3, 2))}),
        (matvec, {"axis": 0}),
        (matvec, {"keepdims": True}),
        (matvec, {"axes": [(2, 0), 0]}),
        (matvec, {"axes": [(0, -3), 0, 0]}),
    ],
    ids=str,
)
def test_errors_are_numpys(kernel, keywords):
    try:
        getattr(np, kernel.__name__)(A, B, **keywords)
    except (TypeError, ValueError) as error:
        kind = type(error)
    else:
        kind = ValueError
        assert "out" in keywords, "NumPy alone stretches a kept axis over out"
    with pytest.raises(kind, match=f"^{kernel.__name__}: expected .* got "):
        kernel(A, B, **keywords)


@pytest.mark.parametrize("convert", [np.ndarray.tolist, torch.tensor, da.from_array])
def test_several_outputs_in_every_library(convert):
    flipped, largest = mirrored(convert(A), 2.0, axis=1, shift=1.0)
    assert_allclose(np.asarray(flipped), 2 * A[:, ::-1] + 1)
    assert_allclose(np.asarray(largest), A.max(1))


def test_a_compiled_graph_and_its_gradient():
    x = torch.tensor(A, requires_grad=True)
    square = torch.compile(
        lambda x: vecdot(x, x, axis=1, keepdims=True), backend="aot_eager", fullgraph=True
    )
    (y := square(x)).sum().backward()
    assert y.shape == (3, 1, 2)
    assert_allclose(x.grad, 2 * A)


def test_an_option_of_the_same_name_wins():
    @lw.kernel("(m,n)")
    def total(x, axis=0, dim=1):
        return x.sum(axis=axis) * dim

    assert_allclose(total(A, axis=1, dim=2), 2 * A.sum(2))
    assert_allclose(total(A, axis=1, axes=[(0, 1), 0]), A.sum(1))
