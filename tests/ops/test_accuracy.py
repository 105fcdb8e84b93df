"""The error bounds of docs/accuracy.md, against decimal arithmetic; and IEEE's special values."""

from decimal import Decimal

import numpy as np
import pytest
import scipy.linalg
import table
import torch
from arrays import plain, widen
from forcing import forcing
from table import BY_NAME, TABLE

import lanewise as lw

exact = np.vectorize(lambda x: Decimal(float(x)), otypes=[object])


def roundoff(dtype):
    return Decimal(float(np.finfo(dtype).eps)) / 2


def norm(x):
    return np.sqrt((x * x).sum(axis=-1))


def dot(a, b):
    return (a * b).sum(axis=-1)


def unit(x):
    return x / norm(x)[..., None]


def cross(a, b, sign=-1):
    return a[..., [1, 2, 0]] * b[..., [2, 0, 1]] + sign * a[..., [2, 0, 1]] * b[..., [1, 2, 0]]


def projection_bound(n, matrix, points):
    sizes = table.transform(abs(matrix[..., :-1]), abs(points), abs(matrix[..., -1]))
    w = table.transform(matrix[..., :-1], points, matrix[..., -1])[..., -1:]
    result = abs(table.transform_points(matrix, points))
    return (n + 2) * (sizes[..., :-1] + result * sizes[..., -1:]) / abs(w)


def of_sums(function):
    return function, lambda n, *inputs: (n + 1) * function(*map(abs, inputs))


# For each row: the exact answer, and the bound on the error in units of roundoff.
BOUNDS = {
    "matmul": of_sums(np.matmul),
    "transform": of_sums(table.transform),
    "transform_offset": of_sums(table.transform),
    "transform_points_affine": of_sums(table.transform_points),
    "transform_points": (table.transform_points, projection_bound),
    "vecdot": of_sums(dot),
    "gram_triangle": of_sums(table.gram_triangle),
    "cross": (cross, lambda n, a, b: 2 * cross(abs(a), abs(b), 1)),
    "length": (norm, lambda n, x: (Decimal(n) / 2 + 3) * norm(x)),
    "normalize": (unit, lambda n, x: (Decimal(n) / 2 + 4) * abs(unit(x))),
    "paired_cosine": (lambda a, b: dot(unit(a), unit(b)), lambda n, *_: 2 * n + 8),
    "cosine_similarity": (lambda x, y: unit(x) @ unit(y).mT, lambda n, *_: 2 * n + 8),
}


def assert_within_bound(name, n, inputs):
    answer, bound = BOUNDS[name]
    got, precise = BY_NAME[name](*inputs), list(map(exact, inputs))
    truth, dtype = answer(*precise), got.dtype
    allowed = bound(n, *precise) * roundoff(np.result_type(dtype, np.float32))
    allowed += abs(truth) * roundoff(dtype) * (dtype == np.float16)
    allowed += exact(np.finfo(dtype).smallest_subnormal)
    assert np.all(abs(exact(got) - truth) <= allowed)


@pytest.mark.parametrize(
    ("dtype", "n", "batch", "paths"),
    [("float32", 3, 300, False), ("float64", 35, 2, False), ("float16", 35, 2, True)],
)
@pytest.mark.parametrize("name", BOUNDS)
def test_error_bounds(name, dtype, n, batch, paths):
    with forcing(paths=paths):
        assert_within_bound(name, n, BY_NAME[name].make(np.random.default_rng(0), batch, n, dtype))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("name", ["length", "normalize", "paired_cosine"])
def test_bounds_hold_at_every_scale(name, dtype, schedule):
    rng, limits = np.random.default_rng(0), np.finfo(dtype)
    powers = np.arange(limits.minexp - limits.nmant + 1, limits.maxexp - 2)
    inputs = BY_NAME[name].make(rng, len(powers), 3, dtype)
    assert_within_bound(name, 3, [np.ldexp(x, rng.permutation(powers)[:, None]) for x in inputs])


def test_special_vectors(schedule):
    x = np.float32([[0, -0.0, 0], [np.nan, 1, 0], [np.inf, 1, 0], [3e38, 3e38, 0], [3, 4, 0]] * 4)
    np.testing.assert_array_equal(lw.length(x), [0, np.nan, np.inf, np.inf, 5] * 4)
    units = lw.normalize(x)
    assert np.signbit(units[0]).tolist() == [False, True, False]
    assert not units[0].any()
    assert np.isnan(units[1:3]).all()
    np.testing.assert_allclose(units[3:5], [[0.5**0.5, 0.5**0.5, 0], [0.6, 0.8, 0]], rtol=2e-7)


@pytest.mark.parametrize("paths", [False, True])
@pytest.mark.parametrize("poison", [np.nan, np.inf])
@pytest.mark.parametrize("row", [row for row in TABLE if "axis" not in row.options], ids=str)
def test_a_nan_or_infinity_spoils_only_its_own_item(row, poison, paths):
    inputs = row.make(np.random.default_rng(1), 37, 3, "float32")
    with forcing(paths=paths):
        clean = row(*inputs)
        next(x for x in inputs if len(x) == 37)[20] = poison
        got = row(*inputs)
    np.testing.assert_array_equal(np.delete(got, 20, 0), np.delete(clean, 20, 0))
    assert not np.isfinite(got[20]).all()


def test_zero_times_infinity_is_nan_and_subnormals_survive():
    assert np.isnan(lw.transform(np.eye(2), [[np.inf, 1.0]] * 9)[:, 1]).all()
    tiny = np.full((9, 3), 1e-44, np.float32)
    np.testing.assert_array_equal(lw.transform(np.eye(3, dtype=np.float32), tiny), tiny)
    np.testing.assert_array_equal(lw.solve_vectors(np.diag(tiny[0]), tiny), np.ones((9, 3)))


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_a_vector_crossed_with_itself_is_exactly_zero(dtype, schedule):
    v = np.random.default_rng(0).standard_normal((999, 3)).astype(dtype)
    assert not lw.cross(v, v).any()


def residuals(a, x, b):
    a, x, b = map(widen, (a, x, b))
    misses = np.abs(b - table.transform(a, x)).max(axis=-1)
    return misses / (np.abs(a).sum(axis=-1).max(axis=-1) * np.abs(x).max(axis=-1))


@pytest.mark.parametrize("condition", [1e1, 1e6])
@pytest.mark.parametrize("n", [3, 9, 40])
def test_residuals_are_as_small_as_lapacks(n, condition):
    rng = np.random.default_rng(n)
    left, right = np.linalg.qr(rng.standard_normal((2, 200, n, n))).Q
    a = ((left * np.geomspace(1, 1 / condition, n)) @ right).astype(np.float32)
    b = rng.standard_normal((200, n), np.float32)
    for matrices in (a, a[0]):
        # NumPy would solve these in float64.
        pairs = zip(np.broadcast_to(matrices, a.shape), b, strict=True)
        theirs = residuals(matrices, [scipy.linalg.lapack.sgesv(*pair)[2] for pair in pairs], b)
        ours = residuals(matrices, lw.solve_vectors(matrices, b), b)
        assert ours.max() <= n * roundoff(np.float32)
        assert ours.mean() <= 2 * theirs.mean()


@lw.kernel("(n)->()")
def total(x):
    result = 0
    for i in range(len(x)):
        result += x[i]
    return result


@pytest.mark.parametrize("kind", ["random", "constant"])
def test_ten_million_terms_are_summed_as_well_as_by_numpy(kind, schedule):
    count = 10_000_000
    x = np.random.default_rng(0).random(count, np.float32)
    x = x if kind == "random" else np.full_like(x, 0.1)
    ones, truth = np.broadcast_to(np.float32(1), count), x.sum(dtype=np.float64)
    # Equal terms all round the same way inside a block, which is the worst case.
    allowed = max(abs(x.sum() / truth - 1), (4 if kind == "random" else 32) * 2.0**-24)
    for got in (total(x), lw.vecdot(x, ones), lw.matmul(x, ones)):
        assert abs(got / truth - 1) <= allowed
    assert abs(lw.length(x) / np.sqrt(np.einsum("i,i", x, x, dtype=np.float64)) - 1) <= allowed


@pytest.mark.parametrize("paths", [False, True])
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_types_are_summed_in_float32(dtype, paths):
    ones = torch.ones(4, 4096, dtype=dtype)
    with forcing(paths=paths):
        for got in (lw.vecdot(ones, ones), lw.matmul(ones, ones.T), lw.gram_triangle(ones)):
            assert got.dtype == dtype
            assert (plain(got) == 4096).all()


@pytest.mark.parametrize(
    ("name", "batch", "size"),
    [(row.name, 60_001, 3) for row in TABLE[::2]]
    + [("matmul", (), 150), ("gram_triangle", (), 250), ("vecdot", 300, 9000)],
)
def test_any_number_of_threads_gives_the_same_bits(name, batch, size):
    row, results = BY_NAME[name], []
    inputs = row.make(np.random.default_rng(0), batch, size, "float32")
    for threads, put in [(1, np.asarray), (2, np.asarray), (7, np.asarray), (3, torch.as_tensor)]:
        with forcing(threads=threads, paths=False):
            results.append(plain(row(*map(put, inputs))).tobytes())
    assert len(set(results)) == 1


@pytest.mark.parametrize("step", [1, -1])
@pytest.mark.parametrize("term", [0.1, 0.7])
def test_ten_million_equal_terms(term, step):
    x = np.full(10_000_000, term, np.float32)
    assert abs(lw.vecdot(x[::step], np.ones_like(x)) / x.sum(dtype=np.float64) - 1) < 4e-7
