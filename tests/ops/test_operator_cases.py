"""Small inputs that array libraries are known to get wrong, and each operator's own corners."""

import itertools
import pickle
from fractions import Fraction

import numpy as np
import pytest
import table
import torch
from arrays import LIBRARIES, NUMPY_LAYOUTS, assert_matches, plain
from forcing import forcing

import lanewise as lw


@pytest.fixture(params=LIBRARIES)
def put(request):
    return LIBRARIES[request.param]


@pytest.fixture(params=[False, True], ids=["loop", "library"])
def paths(request):
    with forcing(paths=request.param):
        yield


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape)


def test_a_batch_of_three_is_not_the_vector_axis(put):
    got = lw.cross(put(np.eye(3)), put(np.array([[0.0, 1, 0], [0, 0, 1], [2, 0, 0]])))
    assert got.tolist() == [[0, 0, 1], [1, 0, 0], [0, 2, 0]]


def test_cross_promotes_before_it_multiplies(put):
    got = lw.cross(put(np.int32([0, 100, 0])), put(np.uint8([[200, 0, 0]])))
    assert got.tolist() == [[0, 0, -20000]]


def test_a_square_right_side_is_not_ambiguous(put, paths):
    a, b = put(np.array([np.eye(2), 2 * np.eye(2)])), put(np.array([[2.0, 4], [6, 8]]))
    assert lw.solve_vectors(a, b).tolist() == [[2, 4], [3, 4]]
    assert lw.solve(a, b).tolist() == [[[2, 4], [6, 8]], [[1, 2], [3, 4]]]


@pytest.mark.parametrize("dtype", [np.float32, np.complex128])
@pytest.mark.parametrize("function", [lw.solve, lw.solve_vectors])
def test_one_singular_matrix_spoils_only_its_own_answer(put, paths, function, dtype):
    a, b = put(np.array([[[2, 0], [0, 2]], [[1, 2], [2, 4]]], dtype)), put(np.ones(2, dtype))
    with pytest.raises(lw.SingularMatrixError, match=f"{function.__name__}: .* item 1 ") as caught:
        function(a, b)
    assert isinstance(caught.value, np.linalg.LinAlgError)
    assert caught.value.indices == pickle.loads(pickle.dumps(caught.value)).indices == [(1,)]
    np.testing.assert_array_equal(function(a, b, singular="nan"), [[0.5, 0.5], [np.nan] * 2])
    assert function(a, b, singular="zero").tolist() == [[0.5, 0.5], [0, 0]]


def test_singular_positions_in_a_large_or_shared_batch(put, paths):
    a = np.tile(np.eye(3), (40, 30, 1, 1))
    a[3, 7, 1] = a[39, 29, 2] = 0
    for matrices, shape, indices in [
        (a, (3,), [(3, 7), (39, 29)]),
        (a[3, :, None], (50, 3), [(7, 0)]),
        (a[3, 7], (50, 3), [()]),
    ]:
        with pytest.raises(lw.SingularMatrixError) as caught:
            lw.solve_vectors(put(matrices), put(np.ones(shape)))
        assert caught.value.indices == indices
        x = plain(lw.solve_vectors(put(matrices), put(np.ones(shape)), singular="zero"))
        np.testing.assert_array_equal(x.T, np.broadcast_to(np.linalg.det(matrices).T, x.T.shape))


@pytest.mark.parametrize("dtype", [np.float64, np.complex128])
def test_nearly_singular_matrices_never_trip_the_library_path(put, dtype):
    """Whether a pivot is exactly zero depends on rounding, even within one library."""
    left, right = np.random.default_rng(0).integers(-4, 5, (2, 300, 4, 3))
    a, b = put((left @ right.mT).astype(dtype)), put(np.ones(4, dtype))
    with forcing(paths=True):
        filled = np.isnan(plain(lw.solve(a, b, singular="nan"))).all(axis=1)
        with pytest.raises(lw.SingularMatrixError) as caught:
            lw.solve(a, b)
    assert caught.value.indices == [(k,) for k in np.flatnonzero(filled)]
    assert np.isnan(plain(lw.solve(a, b, singular="nan", rtol=1e-10))).all()


@pytest.mark.parametrize("scale", [1e-200, 1, 1e200])
def test_rtol_is_relative_to_the_largest_entry(scale):
    a = scale * np.array([np.diag([4, 1]), np.diag([4, 1.01])])
    with pytest.raises(lw.SingularMatrixError) as caught:
        lw.solve(a, [1.0, 1.0], rtol=0.25)
    assert caught.value.indices == [(0,)]


def test_solve_pivots(schedule):
    a = np.array([np.eye(4)[list(order)] for order in itertools.permutations(range(4))]) + 1e-20
    assert_matches(lw.solve_vectors(a, np.arange(4.0)), np.arange(4.0) @ a)


def test_matmul_into_its_own_input(put, paths):
    a = put(np.array([[1.0, 2], [3, 4]]))
    assert lw.matmul(a, a, out=a).tolist() == [[7, 10], [15, 22]]


def test_pack_a_view_with_an_offset(put):
    x = put(np.arange(18)).reshape(2, 3, 3)[1:]
    assert lw.pack_triangle(x).tolist() == [[9, 10, 11, 13, 14, 17]]


def test_the_strictly_lower_triangle_goes_row_by_row(put):
    x = put(np.arange(16)).reshape(4, 4)
    assert lw.pack_triangle(x, lower=True, diagonal=False).tolist() == [4, 8, 9, 12, 13, 14]


@lw.kernel("(n),(n)->(n),()")
def blend(a, b, out):
    total = 0
    for i in range(len(a)):
        total += a[i] * (i + 1)
        out[i] = total - b[i]
    return total


@pytest.mark.parametrize("layout", NUMPY_LAYOUTS)
def test_a_users_kernel_takes_any_layout(layout, schedule):
    a, b, arrange = normal(37, 3), normal(1, 3), NUMPY_LAYOUTS[layout]
    sums = np.cumsum(a * [1, 2, 3], axis=1)
    out = None if layout == "read-only" else (arrange(a * 0), arrange(a[:, 0] * 0))
    got = blend(arrange(a), arrange(b), out=out)
    assert_matches(got[0], sums - b)
    assert_matches(got[1], sums[:, -1])


def test_a_users_kernel_may_write_over_its_inputs():
    a, b = normal(37, 3), normal(37, 3) + 1
    expected = blend(a, b)
    got = blend(a, b, out=(a[::-1], b[:, 0]))
    for result, wanted in zip(got, expected, strict=True):
        np.testing.assert_array_equal(result, wanted)


def test_normals_of_tiny_triangles_have_unit_length(put):
    sizes = np.logspace(0, -18, 500)[:, None, None]
    corners = put((normal(500, 3, 3) * sizes).astype(np.float32))
    normals = lw.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0])
    lengths = np.linalg.norm(plain(lw.normalize(normals)).astype(np.float64), axis=1)
    np.testing.assert_allclose(lengths, 1, atol=2e-7)


SHAPES = [(), (3,), (4,), (1, 3), (3, 3), (4, 3), (2, 3, 3), (5, 3, 1), (0, 3), (3, 0)]


@pytest.mark.parametrize(
    ("ours", "numpys", "options"),
    [
        (lw.add, np.add, {}),
        (lw.matmul, np.matmul, {}),
        (lw.solve, np.linalg.solve, {}),
        (lw.cross, np.linalg.cross, {}),
        (lw.cross, np.linalg.cross, {"axis": 0}),
        (lw.cross, np.linalg.cross, {"axis": -2}),
        (lw.vecdot, np.vecdot, {}),
        (lw.vecdot, np.vecdot, {"axis": 1}),
    ],
)
def test_numpys_shapes_and_shape_errors(ours, numpys, options):
    for left, right in itertools.product(SHAPES, repeat=2):
        a, b = np.asarray(normal(*left)), np.asarray(normal(*right) + 1)
        try:
            expected = numpys(a, b, **options)
        except (ValueError, IndexError) as error:
            kind = np.linalg.LinAlgError if isinstance(error, np.linalg.LinAlgError) else ValueError
            with pytest.raises(kind, match=f"^{ours.__name__}: expected"):
                ours(a, b, **options)
        else:
            got = ours(a, b, **options)
            assert type(got) is type(expected)
            assert_matches(got, expected, "float32")
            out = np.empty_like(expected)
            assert_matches(ours(a, b, **options, out=out), expected, "float32")


@pytest.mark.parametrize(
    ("left", "right"),
    [
        ((2, 70, 3), (3, 3)),
        ((3, 3), (2, 3, 70)),
        ((2, 1, 30, 40), (3, 40, 20)),
        ((2, 1, 1, 3000), (3, 3000, 1)),
        ((3000,), (3000,)),
    ],
)
def test_tall_wide_and_large_products(put, left, right):
    a, b = normal(*left), normal(*right)
    assert_matches(lw.matmul(put(a), put(b)), a @ b)


@pytest.mark.parametrize(
    ("matrix", "vectors", "offset"),
    [((1, 1, 20, 20), (9, 20), (20,)), ((20, 20), (20,), (9, 20)), ((20, 20), (9, 1, 20), (4, 20))],
)
def test_a_large_shared_matrix_broadcasts(put, matrix, vectors, offset):
    inputs = normal(*matrix), normal(*vectors), normal(*offset)
    assert_matches(lw.transform(*map(put, inputs)), table.transform(*inputs))


@pytest.mark.parametrize(
    ("left", "right"),
    [
        ((70, 70), (70, 3)),
        ((1, 1, 70, 70), (4, 70, 2)),
        ((3, 70, 70), (70, 2)),
        ((2, 1, 70, 70), (3, 70, 2)),
        ((2, 3, 3), (3, 40)),
    ],
)
def test_large_and_shared_systems_broadcast(put, left, right):
    a, b = normal(*left) + 20 * np.eye(left[-1]), normal(*right)
    assert_matches(lw.solve(put(a), put(b)), np.linalg.solve(a, b))


@pytest.mark.parametrize("n", [1, 4, 600])
@pytest.mark.parametrize("diagonal", [True, False])
@pytest.mark.parametrize("lower", [True, False])
def test_triangles_with_every_option(n, lower, diagonal):
    x, options = normal(2, n, n), {"lower": lower, "diagonal": diagonal}
    packed = lw.pack_triangle(x, **options, diagonal_scale=4)
    np.testing.assert_array_equal(packed, table.pack_triangle(x, **options, diagonal_scale=4))
    options |= {"diagonal_scale": 4, "fill_diagonal": np.diagonal(x, 0, 1, 2)}
    half = np.tril(x) if lower else np.triu(x)
    np.testing.assert_array_equal(lw.unpack_triangle(packed, **options), half)
    mirrored = np.where(half != 0, half, half.mT)
    np.testing.assert_array_equal(lw.unpack_triangle(packed, **options, symmetric=True), mirrored)


@pytest.mark.parametrize("options", [{}, {"lower": True, "diagonal": False}], ids=str)
def test_gram_triangle_of_many_rows(paths, options):
    x = normal(2, 401, 5)
    assert_matches(lw.gram_triangle(x, **options), table.gram_triangle(x, **options))


def test_types_that_do_not_compile_go_to_numpy():
    thirds = np.array([Fraction(1, 3), Fraction(2, 3), 1])
    assert lw.vecdot(thirds, thirds) == Fraction(14, 9)
    assert lw.add(thirds, 1).tolist() == [Fraction(4, 3), Fraction(5, 3), 2]
    long = np.arange(9, dtype=np.longdouble).reshape(3, 3)
    assert lw.matmul(long, long).dtype == lw.pack_triangle(long).dtype == np.longdouble
    np.testing.assert_array_equal(lw.cross(long, long.T), np.linalg.cross(long, long.T))


def test_out_may_be_larger_than_the_result_as_in_numpy():
    assert lw.add(1.0, [1.0, 2.0], out=np.empty((2, 2))).tolist() == [[2, 3], [2, 3]]


def test_an_elementwise_result_follows_its_inputs_order():
    x = np.asfortranarray(normal(5, 4, 3))
    assert lw.add(x, 1).strides == (x + 1).strides


def test_writing_out_tells_autograd():
    x, saved = torch.ones(3, requires_grad=True), torch.ones(3)
    loss = (x * saved).sum()
    lw.add(saved, saved, out=saved)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()
