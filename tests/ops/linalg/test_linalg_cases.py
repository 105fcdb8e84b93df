"""Inputs that other libraries get wrong, failures, and every container and type."""

import pickle

import dask.array as da
import numpy as np
import pytest
import torch
from forcing import forcing
from kernel_text import kernel_from
from table import BY_NAME, LINALG

import lanewise as lw
from lanewise._compiler.frontend.library.linalg import orthogonal

soak = pytest.mark.soak
every_row = pytest.mark.parametrize("row", LINALG, ids=str)
both_routes = pytest.mark.parametrize("paths", [False, True], ids=["loop", "library"])


def sample(row, dtype="float32", batch=67, size=4):
    return row.make(np.random.default_rng(0), batch, size, dtype)


def parts(result):
    return [np.asarray(x) for x in (result if isinstance(result, tuple) else [result])]


def assert_alike(found, expected, tolerance=2e-5):
    for x, y in zip(parts(found), parts(expected), strict=True):
        assert x.shape == y.shape
        np.testing.assert_allclose(x, y, 0, tolerance * np.abs(y).max(initial=0))


@pytest.mark.parametrize("diagonal", [(3, 5), (0, 0, 7), (1, 1, 1), (7, 0, -1e-200)])
def test_eigh_of_a_diagonal_is_exact(diagonal):
    w, v = lw.eigh(np.diag(np.array(diagonal, float)))
    assert w.tolist() == sorted(diagonal)
    np.testing.assert_array_equal(v.T @ v, np.eye(len(w)))
    np.testing.assert_array_equal(v * w @ v.T, np.diag(diagonal))


def test_the_gradient_of_the_top_eigenvector_beside_a_repeated_value():
    a = torch.diag(torch.tensor([2.0, 2, 6], dtype=torch.float64)).requires_grad_()
    (lw.eigh(a).eigenvectors[:, -1] @ torch.tensor([1.0, 2, 3]).double()).square().backward()
    assert ((a.grad + a.grad.T) / 2).tolist() == [[0, 0, 0.75], [0, 0, 1.5], [0.75, 1.5, 0]]


def test_the_gradient_of_a_determinant_of_zero():
    value, pullback = lw.vjp(lw.det, np.array([[2.0, 6], [1, 3]]))
    assert value == 0
    assert pullback(np.array(1.0))[0].tolist() == [[3, -1], [-6, 2]]


@soak
def test_half_types_are_computed_with_the_limits_of_float32():
    a = np.array([[[60000, 20], [20, 0.01]], [[1, 2**-12], [2**-12, 1]]], np.float16)
    w, v = lw.eigh(a)
    np.testing.assert_allclose(w, np.linalg.eigvalsh(a.astype(float)), 1e-3)
    np.testing.assert_allclose(abs(v[1]), 0.5**0.5, 1e-3)


def test_least_squares_of_least_norm():
    np.testing.assert_allclose(lw.solve_lstsq([[1, 1], [2, 2], [2, 2]], [2, 4, 4]), [1, 1], 1e-14)


@both_routes
@pytest.mark.parametrize(("name", "flaw"), [("inv", "singular"), ("cholesky", "not positive def")])
def test_a_failure_spoils_only_its_own_item(name, flaw, paths):
    row = BY_NAME[name]
    (a,) = sample(row, batch=37)
    expected = row.expected(a)
    a[[5, 36]], a[7] = 1, 0
    a[7, 1, 0] = expected[[5, 7, 36]] = np.nan
    with forcing(paths=paths):
        for stack in (a, da.from_array(a, (37, 4, 4))):
            with pytest.raises(lw.SingularMatrixError, match=f"{name}: 2 matrices are {flaw}") as e:
                np.asarray(row(stack))
            assert e.value.indices == pickle.loads(pickle.dumps(e.value)).indices == [(5,), (36,)]
        np.testing.assert_allclose(row(a, singular="nan"), expected, 1e-4, 1e-6)


@soak
@both_routes
def test_zeros_for_a_failure_and_a_tolerance_at_any_scale(paths):
    a = np.array([np.diag([1, 1e-5]), np.diag([1, 0.5]), np.zeros((2, 2))])
    with forcing(paths=paths):
        for scale in (1, 1e200, 1e-200):
            found = lw.inv(a * scale, singular="zero", rtol=1e-3) * scale
            np.testing.assert_allclose(found, [0 * a[0], np.diag([1, 2]), 0 * a[0]])
        assert not lw.cholesky(a, singular="zero")[2].any()


@both_routes
@every_row
def test_values_signs_and_an_item_that_is_not_finite(row, paths):
    inputs = sample(row)
    expected = parts(row.expected(*(x.astype(float) for x in inputs)))
    inputs[0][3, 1, 1], inputs[0][66, 0, 0] = np.nan, -np.inf
    with forcing(paths=paths):
        found = parts(row(*inputs))
    for x, y in zip(found, expected, strict=True):
        assert x.dtype == np.float32 and np.isnan(x[[3, 66]]).all()
        assert_alike(np.delete(x, [3, 66], 0), np.delete(y, [3, 66], 0))


# The power of the scale in each result.
DEGREES = {
    "inv": [-1], "cholesky": [0.5], "eigh": [1, 0], "eigvalsh": [1], "svd": [0, 1, 0],
    "svdvals": [1], "qr": [0, 1], "pinv": [-1], "solve_lstsq": [-1], "polar": [0, 1],
}  # fmt: skip


@both_routes
@pytest.mark.parametrize("scale", [1e20, 1e-30])
@pytest.mark.parametrize("name", DEGREES)
def test_a_scaled_matrix_gives_the_plain_answer_scaled(name, scale, paths):
    row = BY_NAME[name]
    a, *rest = sample(row)
    with forcing(paths=paths):
        plain, scaled = parts(row(a, *rest)), parts(row(a * np.float32(scale), *rest))
    for x, y, degree in zip(scaled, plain, DEGREES[name], strict=True):
        assert_alike(x.astype(float) / scale**degree, y)


@every_row
def test_tensors_and_dask_arrays_give_the_same(row):
    inputs = sample(row)
    expected = row(*inputs)
    for put in (torch.as_tensor, lambda x: da.from_array(x, (34, 2, -1))):
        found = row(*map(put, inputs))
        assert type(found) is type(expected) or isinstance(found, type(put(inputs[0])))
        assert_alike(found, expected, 1e-6)


@every_row
def test_complex_matrices_go_to_the_library(row):
    inputs = sample(row, "complex128", 3)
    expected = row.expected(*inputs)
    assert_alike(row(*inputs), expected, 1e-12)
    lazy = row(*(da.from_array(x, (2, -1, -1)) for x in inputs))
    assert [x.dtype for x in (lazy if isinstance(lazy, tuple) else [lazy])] == [
        x.dtype for x in parts(expected)
    ]
    assert_alike(lazy, expected, 1e-12)
    tensors = [torch.tensor(x, requires_grad=True) for x in inputs]
    found = row(*tensors)
    sizes = tuple(abs(x) for x in (found if isinstance(found, tuple) else [found]))
    assert_alike(tuple(x.detach() for x in sizes), tuple(map(abs, parts(expected))), 1e-12)
    if row.name != "qr_complete":
        sum(x.sum() for x in sizes).backward()
        assert tensors[0].grad.isfinite().all() and tensors[0].grad.any()


@soak
@every_row
def test_empty_matrices_and_batches(row):
    for batch, size in (((0,), 3), ((2, 0), 3), ((5,), 0), ((), 0), ((), 1), ((2, 1, 19), 2)):
        inputs = sample(row, "float64", batch, size)
        # LAPACK and the table's signs take no empty matrix, but NumPy knows the shapes.
        is_numpys = not size and row.function in (lw.eigh, lw.svd)
        answer = getattr(np.linalg, row.function.__name__) if is_numpys else None
        expected = answer(*inputs, **row.options) if answer else row.expected(*inputs)
        assert_alike(row(*inputs), expected, 1e-12)


@soak
@every_row
def test_other_types_and_layouts(row):
    # Halved, so that float16 can hold the determinants.
    inputs = [x / 2 for x in sample(row, "float16")]
    expected = row.expected(*(x.astype(float) for x in inputs))
    assert {x.dtype for x in parts(row(*inputs))} == {np.dtype("float16")}
    assert_alike(row(*inputs), expected, 2e-3)
    swapped = [np.asfortranarray(x.astype(">f8")) for x in inputs]
    assert_alike(row(*swapped), expected, 1e-12)
    whole = [np.rint(8 * x).astype(int) for x in inputs]
    assert_alike(row(*whole), row.expected(*(x.astype(float) for x in whole)), 1e-9)


@soak
@every_row
def test_verify_checks_values_and_gradients(row):
    tensors = [torch.tensor(x, requires_grad=True) for x in sample(row)]
    report = lw.verify(row.function, *tensors, kwargs=row.options)
    assert report.ok and "gradient" in str(report), report


@soak
@pytest.mark.parametrize("name", ["symmetric_eigen", "singular_values"])
def test_an_iteration_that_does_not_converge_is_an_error(name):
    text = "def loop(a):\n    return decompose(a, False, 1)[1]"
    kernel = kernel_from(text, "(n,n)", decompose=getattr(orthogonal, name))
    a = np.array([np.eye(3), np.eye(3), [[4, 1, 2], [1, 3, 5], [2, 5, 9]]])
    with pytest.raises(np.linalg.LinAlgError, match="did not converge in item 2"):
        kernel(a)


SQUARE = np.eye(2)


@pytest.mark.parametrize(
    ("call", "kind", "message"),
    [
        (lambda: lw.inv(np.ones((2, 3))), np.linalg.LinAlgError, r"inv: .* square .* \(2, 3\)"),
        (lambda: lw.svd([1, 2]), np.linalg.LinAlgError, r"svd: .* \(..., m, n\), got shape \(2,\)"),
        (lambda: lw.det(2.0), np.linalg.LinAlgError, r"det: .* got shape \(\)"),
        (lambda: lw.svd(np.ones((2, 3)), hermitian=True), np.linalg.LinAlgError, "square"),
        (lambda: lw.inv(SQUARE, singular="skip"), ValueError, "inv: expected singular .* 'skip'"),
        (lambda: lw.inv(SQUARE, rtol=-1), ValueError, "inv: expected rtol to be finite"),
        (lambda: lw.pinv(SQUARE, [0.1]), TypeError, "pinv: expected rcond to be a number"),
        (lambda: lw.pinv(SQUARE, 0.1, rtol=0.1), ValueError, "got both"),
        (lambda: lw.eigh(SQUARE, "both"), ValueError, "eigh: expected UPLO"),
        (lambda: lw.qr(SQUARE, "raw"), ValueError, "qr: expected mode .* 'raw'"),
        (lambda: lw.cholesky(SQUARE, upper="U"), TypeError, "cholesky: expected upper"),
        (lambda: lw.solve_lstsq(SQUARE, [1, 2, 3]), ValueError, r"expected b of shape \(2,\)"),
        (lambda: lw.expm(SQUARE.astype(np.longdouble)), TypeError, "expm: .* at most 64 bits"),
    ],
)
def test_bad_input(call, kind, message):
    with pytest.raises(kind, match=message):
        call()
