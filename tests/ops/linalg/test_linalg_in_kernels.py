"""Each name that a kernel may call, against the same text in plain Python."""

import dask.array as da
import numpy as np
import pytest
import scipy.linalg
from kernel_text import function_from, kernel_from

import lanewise as lw

RNG = np.random.default_rng(0)
T, Y = RNG.normal(size=(9, 3, 2)), RNG.normal(size=(9, 3))
A = RNG.normal(size=(9, 2, 2)) / 4 + np.diag([2.0, 4])
NAMES = {"la": np.linalg, "sl": scipy.linalg}

COMMON = ["la.inv(a)", "la.solve(a, y[:2])", "la.det(a)", "la.cholesky(a)", "abs(la.eigh(a)[1])"]
GROUPS = [
    ["la.slogdet(a).logabsdet", "la.eigvalsh(a, 'U')", "la.cholesky(a, upper=True)", "lw.expm(a)"],
    ["abs(la.svd(t).U)", "la.svd(t.T, False).S", "la.svd(a, compute_uv=False, hermitian=True)"],
    ["la.qr(t).Q", "la.qr(t.T, 'r')", "la.qr(t, mode='complete')[1]", "lw.polar(t).p"],
    ["la.pinv(t)", "la.pinv(a, 0.9, True)", "lw.pinv(t.T, rtol=0.01)", "lw.solve_lstsq(t, y)"],
    [
        "la.lstsq(t, y)[0]",
        "la.lstsq(t, y)[1].sum() + la.lstsq(a, a)[1].size",
        "int(la.lstsq(t, t)[2])",
    ],
    [
        "la.inv(np.stack((a, a.T)))",
        "la.det(np.stack((a, -a)))",
        "la.solve(a, np.stack((a, -a)))",
    ],
    ["la.inv(np.array([[2, 1], [1, 3]])) @ a", "lw.solve_vectors(a, t)", "lw.inv(a, rtol=0.01)"],
    ["la.norm(t, 2)", "la.norm(t, 'nuc')", "la.matrix_power(a, -2)", "la.cond(t)", "la.cond(a, 1)"],
    ["la.matrix_rank(np.outer(y, y))", "la.matrix_rank(a, 3.0)", "la.matrix_rank(y)"],
    ["np.polyfit(t[:, 0], y, 1)", "np.polyfit(y, t, 1, w=y * y)"],
    ["sl.inv(a)", "sl.det(a)", "sl.cholesky(a)", "sl.solve(a, t.T, assume_a='pos')", "sl.expm(a)"],
    ["sl.solve(a, y[:2], transposed=True)", "sl.cho_solve(sl.cho_factor(a), y[1:])"],
    ["sl.solve_triangular(a, t.T, 'T', True)", "sl.solve_triangular(a, y[1:], unit_diagonal=True)"],
    ["sl.eigh(a, lower=False)[0]", "sl.eigvalsh(a)", "sl.svdvals(t)", "abs(sl.svd(t, False)[2])"],
    ["sl.qr(t)[0]", "sl.qr(t, mode='r')[0]", "sl.polar(t, 'left')[1]"],
    ["sl.pinv(a, atol=3.0)", "sl.lstsq(t, y)[0]", "sl.lstsq(t, y)[1]"],
]


@pytest.mark.parametrize(
    "calls",
    [COMMON, *(pytest.param(calls, marks=pytest.mark.soak) for calls in GROUPS)],
    ids=lambda calls: calls[0],
)
def test_as_in_python(calls):
    text = f"def loop(a, t, y):\n    return {', '.join(calls)}"
    found = kernel_from(text, "(n,n),(m,n),(m)", **NAMES)(A, T, Y)
    expected = zip(*map(function_from(text, **NAMES), A, T, Y), strict=True)
    for call, x, y in zip(calls, found, expected, strict=True):
        np.testing.assert_allclose(x, np.array(y), 1e-10, 1e-12, err_msg=call, strict=True)


def test_a_singular_matrix_names_the_first_such_item():
    kernel, a = kernel_from("def loop(a):\n    return np.linalg.inv(a)", "(n,n)->(n,n)"), A.copy()
    a[[5, 7]] = 1
    for stack in (a, da.from_array(a, (4, 2, 2))):
        with pytest.raises(lw.SingularMatrixError, match=r"singular in item 5\n.*\n.*inv") as error:
            np.asarray(kernel(stack))
        assert error.value.indices == [(5,)]


def test_the_reference_gives_vectors_the_same_signs():
    text = "def loop(a, t):\n    return np.linalg.eigh(a).eigenvectors, sl.svd(t)[0]"
    report = lw.verify(kernel_from(text, "(n,n),(m,n)->(n,n),(m,m)", **NAMES), A, T)
    assert report.ok, report


@pytest.mark.parametrize(
    ("call", "kind", "message"),
    [
        ("la.inv(t)", np.linalg.LinAlgError, r"square matrix, got shape \(3, 2\)"),
        ("la.solve(a, y)", ValueError, "expected b to have the rows of a"),
        ("la.qr(a, 'raw')[0]", lw.KernelError, "expected mode"),
        ("la.svd(a, y[0] > 0)[1]", lw.KernelError, "known while compiling"),
        ("la.det(a * 1j)", lw.KernelError, "does not take complex"),
        ("sl.eigh(a, a)[0]", lw.KernelError, "drop b"),
    ],
)
def test_what_is_refused(call, kind, message):
    text = f"def loop(a, t, y):\n    return np.sum({call})"
    with pytest.raises(kind, match=message):
        kernel_from(text, "(n,n),(m,n),(m)->()", **NAMES)(A, T, Y)
