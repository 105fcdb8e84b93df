"""Residuals and orthogonality by LAPACK's bounds, in the loops and through the array library."""

from functools import partial

import numpy as np
import pytest
import scipy.linalg
from forcing import forcing
from hard_matrices import (
    assert_orthonormal,
    assert_small,
    general,
    norm,
    orthogonal,
    regular,
    symmetric,
    wide,
)

import lanewise as lw

SIZES = [1, 2, 3, 4, 7, 16]
SHAPES = [*((n, n) for n in SIZES), (1, 3), (4, 1), (2, 3), (5, 3), (8, 9), (21, 6)]


def assert_oriented(rows):
    sizes = np.abs(rows)
    first = np.argmax(sizes >= sizes.max(axis=-1, keepdims=True) * rows.dtype.type(0.999), axis=-1)
    assert (np.take_along_axis(rows, first[..., None], -1) > 0).all()


def check_inv(rng, count, n, dtype):
    a = regular(rng, count, n, dtype)
    x = lw.inv(a)
    assert x.dtype == dtype
    assert_small(wide(a) @ wide(x) - np.eye(n), norm(a) * norm(x), dtype, n)


def check_det(rng, count, n, dtype):
    a, eps = regular(rng, count, n, dtype), np.finfo(dtype).eps
    exponents = np.frexp(np.abs(a).max(axis=(1, 2)))[1]
    plain = np.ldexp(a.astype(float), -exponents[:, None, None])
    sign, logarithm = np.linalg.slogdet(plain)
    logarithm = logarithm + n * exponents * np.log(wide(2))
    found, allowed = lw.slogdet(a), 8 * n * eps * (np.linalg.cond(plain) + abs(logarithm))
    np.testing.assert_array_equal(found.sign, sign)
    assert (abs(found.logabsdet - logarithm) <= allowed).all()
    fits = abs(logarithm) < -np.log(np.finfo(dtype).tiny)
    assert (
        abs(lw.det(a)[fits] / (sign * np.exp(logarithm * fits))[fits] - 1) <= allowed[fits]
    ).all()


def check_cholesky(rng, count, n, dtype):
    a = regular(rng, count, n, dtype, definite=True)
    lower = lw.cholesky(a + np.triu(np.full((n, n), np.nan, dtype), 1))
    assert (np.triu(lower, 1) == 0).all() and (np.diagonal(lower, 0, 1, 2) > 0).all()
    assert_small(wide(lower) @ wide(lower).mT - a, norm(a), dtype, n)


def check_eigh(rng, count, n, dtype):
    a = symmetric(rng, count, n, dtype)
    w, v = lw.eigh(a + np.triu(np.full((n, n), np.nan, dtype), 1))
    assert w.dtype == v.dtype == dtype
    assert (np.diff(w) >= 0).all()
    assert_orthonormal(v)
    assert_oriented(v.mT)
    assert_small(wide(v) * wide(w)[:, None] @ wide(v).mT - a, norm(a), dtype, n)
    assert_small((lw.eigvalsh(a) - w)[:, None], norm(a), dtype, n)


def check_svd(rng, count, m, n, dtype, full=True):
    a, k = general(rng, count, m, n, dtype), min(m, n)
    u, s, vh = lw.svd(a, full)
    assert (u.shape[1:], vh.shape[1:]) == (((m, m), (n, n)) if full else ((m, k), (k, n)))
    assert (np.diff(s) <= 0).all() and (s >= 0).all()
    assert_orthonormal(u)
    assert_orthonormal(vh)
    assert_oriented(vh)
    assert_oriented(u.mT[:, k:])
    product = wide(u[..., :k]) * wide(s)[:, None] @ wide(vh[:, :k])
    assert_small(product - a, norm(a), dtype, max(m, n))
    assert_small((lw.svdvals(a) - s)[:, None], norm(a), dtype, max(m, n))


def check_qr(rng, count, m, n, dtype, mode="complete"):
    a = general(rng, count, m, n, dtype)
    q, r = lw.qr(a, mode)
    assert (np.tril(r, -1) == 0).all()
    assert_orthonormal(q)
    assert_small(wide(q) @ wide(r) - a, norm(a), dtype, m)
    plain = rng.normal(size=(len(a), m, n)).astype(dtype)
    np.testing.assert_allclose(lw.qr(plain, mode).R, np.linalg.qr(plain, mode).R, atol=1e-2)


def check_polar(rng, count, m, n, dtype):
    a = general(rng, count, m, n, dtype)
    u, p = lw.polar(a)
    assert_orthonormal(u)
    np.testing.assert_array_equal(p, p.mT)
    assert_small(wide(u) @ wide(p) - a, norm(a), dtype, max(m, n))
    unit = (p / np.where(norm(a) > 0, norm(a), 1)[:, None, None]).astype(float)
    assert np.linalg.eigvalsh(unit).min() > -8 * max(m, n) * np.finfo(dtype).eps


def check_least_squares(rng, count, m, n, dtype):
    """At every rank, against the exact pseudoinverse of the matrix before it was rounded."""
    k, items = min(m, n), 20 * count
    s = rng.uniform(0.2, 1, (items, k)) * (np.arange(k) < rng.integers(0, k + 1, (items, 1)))
    s = s * np.resize([1, 1e20, 1e-30], (items, 1))
    u, vh = orthogonal(rng, items, m)[..., :k], orthogonal(rng, items, n)[:, :k]
    a, b = (u * s[:, None] @ vh).astype(dtype), rng.normal(size=(items, m, 2)).astype(dtype)
    exact = vh.mT * np.divide(1, s, out=0 * s, where=s > 0)[:, None] @ u.mT
    assert_small(lw.pinv(a, rtol=1e-4) - exact, 5 * norm(exact), dtype, max(m, n))
    error = lw.solve_lstsq(a, b, rtol=1e-4) - exact @ b
    assert_small(error, 5 * norm(exact) * norm(b), dtype, max(m, n))


def check_expm(rng, count, n, dtype):
    sizes = np.resize([0, 1e-6, 0.1, 1, 4, 12], (12 * count, 1, 1))
    a = (rng.normal(size=(len(sizes), n, n)) * sizes / np.sqrt(n)).astype(dtype)
    exact = scipy.linalg.expm(a.astype(float))
    # SciPy's own error counts in float64.
    allowed = norm(exact) * (1 + norm(a)) * (1 if dtype == "float32" else 100)
    assert_small(lw.expm(a) - exact, allowed, dtype, n)


SQUARE = [check_inv, check_det, check_cholesky, check_eigh, check_expm]
RECTANGULAR = [check_svd, check_qr, check_polar, check_least_squares]
THIN = [partial(check_svd, full=False), partial(check_qr, mode="reduced")]
every_check = pytest.mark.parametrize("check", SQUARE + RECTANGULAR, ids=lambda f: f.__name__[6:])


def run(check, shapes, count, dtype):
    rng = np.random.default_rng(0)
    for m, n in shapes:
        if check not in SQUARE:
            check(rng, count, m, n, dtype)
        elif m == n:
            check(rng, count, n, dtype)


@pytest.mark.parametrize("check", [*SQUARE, *THIN, check_polar])
def test_the_loops(check):
    run(check, [(4, 4) if check in SQUARE else (5, 4)], 20, "float32")


def test_a_tiny_reflector_and_tight_clusters():
    a = np.diag(np.array([1.5e-6, 0, 0, 0], "float32"))
    a[2, 0], a[2, 1] = 3.9e-25, -3.7e-4
    stack = np.tile(a, (67, 1, 1))
    np.testing.assert_allclose(lw.eigvalsh(stack)[0], [-3.7e-4, 0, 1.5e-6, 3.7e-4], 0, 1e-9)
    rng = np.random.default_rng(0)
    frames = (orthogonal(rng, 20_000, 5)[..., :4] * [1, 1, 1, 0]) @ orthogonal(rng, 20_000, 4)
    np.testing.assert_allclose(lw.svdvals(frames.astype("float32")) - [1, 1, 1, 0], 0, 0, 2e-6)


def test_loops_that_are_not_unrolled():
    run(THIN[0], [(6, 9)], 20, "float32")


@every_check
@pytest.mark.usefixtures("any_size")
def test_the_array_library(check):
    with forcing(schedule="within", paths=True):
        run(check, [(5, 5), (7, 4), (4, 7)], 1, "float32")


@pytest.mark.soak
@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("check", SQUARE + RECTANGULAR + THIN)
def test_every_size_as_users_get_it(check, dtype):
    run(check, SHAPES[:4], 2000, dtype)
    run(check, SHAPES[4:], 50, dtype)
    run(check, [(n, n) for n in (24, 33, 64, 65, 96, 97)] + [(130, 100), (40, 70)], 1, dtype)


@pytest.mark.soak
@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("check", SQUARE + RECTANGULAR + THIN)
@pytest.mark.usefixtures("any_size")
def test_one_item_at_a_time(check, dtype):
    with forcing(schedule="within", paths=False):
        run(check, [*SHAPES, (35, 35)], 2, dtype)


@pytest.mark.parametrize("paths", [False, True])
def test_stiff_exponentials(paths):
    """Each entry has a small relative error, however small it is beside the others."""
    rates = np.array([[-1e6, -1], [-1, -1e9], [-40, -0.5], [-1e30, 0], [-200, -300], [1, -1]])
    couplings = np.array([1, 1e9, 1, 1e30, 1, 1e8])
    a = (np.eye(2) * rates[:, None] + np.eye(2, k=1) * couplings[:, None, None]).astype("float32")
    (x, y), coupling = np.diagonal(a, 0, 1, 2).T.astype(float), a[:, 0, 1]
    exact = np.zeros(a.shape)
    exact[:, 0, 0], exact[:, 1, 1] = np.exp(x), np.exp(y)
    exact[:, 0, 1] = coupling * (np.exp(x) - np.exp(y)) / (x - y)
    with forcing(paths=paths):
        found = lw.expm(np.concatenate([a, a.mT]))
    np.testing.assert_allclose(found, np.concatenate([exact, exact.mT]).astype("float32"), 2e-5)


@pytest.mark.parametrize("paths", [False, True])
def test_rows_and_columns_of_very_different_sizes(paths):
    plain = np.array([[2.0, 1, 0, 1], [1, 3, 1, 0], [0, 1, 4, 1], [1, 1, 1, 5]])
    scales = np.array([1e20, 1e20, 1e-30, 1e-10])
    a = np.array([plain * scales[:, None], plain * scales], "float32")
    with forcing(paths=paths):
        x, det = lw.inv(a), lw.det(a)
    inverse = np.linalg.inv(plain)
    np.testing.assert_allclose(x, [inverse / scales, inverse / scales[:, None]], 1e-4)
    np.testing.assert_allclose(det, np.linalg.det(plain), 1e-4)
