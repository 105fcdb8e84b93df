import math

import dask
import dask.array as da
import numpy as np
import pytest
from dask_helpers import (
    assert_close,
    assert_same,
    computed,
    nothing_computed,
    of_unknown_size,
    unlike_chunks,
)
from table import TABLE

import lanewise as lw


@pytest.fixture
def rng():
    return np.random.default_rng(7)


@pytest.fixture
def tiny_blocks():
    with dask.config.set({"array.chunk-size": 128}):
        yield


@pytest.mark.parametrize("row", TABLE, ids=str)
def test_every_operator_is_lazy_and_right_with_every_axis_cut(row, rng):
    inputs = row.make(rng, (3, 4), 3, "float64")
    with nothing_computed():
        lazy = row(*unlike_chunks(inputs))
    expected = row.expected(*inputs)
    assert lazy.shape == expected.shape
    assert_close(lazy, expected)


@pytest.mark.parametrize("row", TABLE, ids=str)
def test_every_operator_takes_numpy_operands_and_refuses_out(row, rng):
    *others, last = row.make(rng, (5,), 3, "float64")
    inputs, expected = [*others, da.from_array(last, 2)], row.expected(*others, last)
    assert_close(row(*inputs), expected)
    for out in (np.empty_like(expected), da.empty_like(expected)):
        with pytest.raises(TypeError, match="expected no out= with Dask arrays"):
            row(*inputs, out=out)


@pytest.mark.parametrize("row", [row for row in TABLE if "axis" not in row.options], ids=str)
def test_every_operator_takes_a_batch_of_unknown_size(row, rng):
    inputs = row.make(rng, (7,), 3, "float64")
    lazy = [of_unknown_size(x, (4, 1, 2)) if len(x) == 7 else x for x in inputs]
    with nothing_computed():
        result = row(*lazy)
    assert math.isnan(result.shape[0])
    assert_close(result, row.expected(*inputs))


@pytest.mark.parametrize("row", [row for row in TABLE if row.takes_complex], ids=str)
def test_complex_numbers(row, rng):
    inputs = row.make(rng, (3,), 3, "complex128")
    assert_close(row(*unlike_chunks(inputs)), row.expected(*inputs))


@pytest.mark.parametrize("seed", [0, 1])
def test_random_chunks_with_empty_ones_among_them(seed):
    rng = np.random.default_rng(seed)

    def cut(length):
        return tuple(
            np.diff([0, *np.sort(rng.integers(0, length + 1, rng.integers(3))), length]).tolist()
        )

    for row in TABLE:
        inputs = row.make(rng, rng.integers(0, 4, rng.integers(3)).tolist(), 3, "float64")
        lazy = [da.from_array(x, tuple(map(cut, x.shape))) for x in inputs]
        with dask.config.set({"array.chunk-size": int(rng.choice([64, 2**20]))}):
            assert_close(row(*lazy), row(*inputs))


def test_equal_scalars_of_unlike_kinds_stay_apart_when_calls_are_fused():
    x = da.ones(4, dtype="int8", chunks=2)
    assert_same(lw.divide(lw.multiply(x, 1), 1.0), np.ones(4))
    assert_same(lw.divide(lw.add(x * 1.0, 0.0), -0.0), np.full(4, -np.inf))


def test_batch_chunks_are_kept_and_core_axes_joined():
    x = da.ones((10, 6, 3), chunks=((4, 6), (1, 5), (2, 1)))
    assert lw.normalize(x).chunks == ((4, 6), (1, 5), (3,))
    assert lw.length(x).chunks == ((4, 6), (1, 5))
    assert lw.normalize(x, axis=0).chunks == ((10,), (1, 5), (2, 1))


def test_unlike_chunks_are_cut_wherever_either_is():
    a, b = da.ones(10, chunks=((4, 6),)), da.ones((2, 10), chunks=(1, (7, 3)))
    assert lw.add(a, b).chunks == ((1, 1), (4, 3, 3))


def test_joining_a_core_axis_does_not_make_blocks_too_large(rng, tiny_blocks):
    x = rng.normal(size=(12, 8))
    result = lw.normalize(da.from_array(x, (12, 1)))
    assert max(result.chunks[0]) * 8 * x.itemsize <= 128
    assert_same(result, lw.normalize(x))


def test_broadcasting_between_blocks(rng):
    a, b = rng.normal(size=(5, 1, 3)), rng.normal(size=(1, 4, 3))
    result = lw.cross(da.from_array(a, 2), da.from_array(b, 3))
    assert result.chunks == ((2, 2, 1), (3, 1), (3,))
    assert_same(result, lw.cross(a, b))


@pytest.mark.parametrize(
    ("shapes", "chunks"),
    [
        ([(4,), (4,)], [((2, 0, 2),), ((0, 3, 1),)]),
        ([(1,), (4,)], [((0, 1),), ((2, 2),)]),
        ([(1,), (1,)], [((0, 1),), ((1, 0),)]),
        ([(0,), (0,)], [((0, 0),), ((0, 0, 0),)]),
        ([(0, 4), (1, 4)], [(-1, 2), (1, 3)]),
        ([(), (3,)], [(), 2]),
        ([(), ()], [(), ()]),
    ],
)
def test_empty_chunks_empty_arrays_and_arrays_with_no_axes(shapes, chunks, rng):
    a, b = (np.asarray(rng.normal(size=shape)) for shape in shapes)
    assert_same(lw.add(da.from_array(a, chunks[0]), da.from_array(b, chunks[1])), a + b)


@pytest.mark.parametrize(
    ("dtype", "other"),
    [("float32", 2.5), ("int8", 3), ("int8", 2.5), ("float32", np.float64(2)), ("uint8", [1, 2])],
)
def test_types_promote_as_in_numpy(dtype, other):
    x = np.arange(6).reshape(3, 2).astype(dtype)
    assert_same(lw.multiply(da.from_array(x, 2), other), np.multiply(x, other))


def test_numpy_decides_the_types_that_are_not_compiled():
    days = np.array(["2020-01-01", "2020-03-01"], "datetime64[D]")
    assert_same(lw.subtract(da.from_array(days, 1), days[::-1]), days - days[::-1])


def test_calls_share_a_name_only_if_they_give_the_same_values():
    x = da.ones((2, 3, 3), chunks=1)
    assert lw.multiply(x, 0.0).name == lw.multiply(x, 0.0).name
    results = [lw.multiply(x, 0.0), lw.multiply(x, -0.0), lw.add(x, 0.0), lw.multiply(0.0, x + 1)]
    results += [lw.pack_triangle(x), lw.pack_triangle(x, lower=True)]
    assert len({result.name for result in results}) == len(results)


def test_a_numpy_operand_changed_after_the_call_does_not_change_the_result():
    offset = np.ones(4)
    result = lw.add(da.ones(4, chunks=2), offset)
    offset[:] = 5
    assert_same(result, np.full(4, 2.0))


@pytest.mark.parametrize("function", [lw.matmul, lw.cosine_similarity])
def test_all_pairs_go_by_blocks_of_rows_and_columns(function, rng):
    a, b = rng.normal(size=(7, 5)), rng.normal(size=(5, 5))
    result = function(da.from_array(a, (3, 2)), da.from_array(b, 4))
    assert result.chunks == ((3, 3, 1), (4, 1))
    assert_close(result, function(a, b))
    assert_close(function(of_unknown_size(a, (3, 4)), b), function(a, b))


@pytest.mark.parametrize("function", [lw.matmul, lw.cosine_similarity])
@pytest.mark.parametrize("shapes", [[(3,), (3,)], [(3,), (2, 3, 3)], [(4, 3), (3,)]])
def test_one_vector_leaves_no_axis(function, shapes, rng):
    inputs = [rng.normal(size=shape) for shape in shapes]
    assert_close(function(*unlike_chunks(inputs)), function(*inputs))


@pytest.mark.parametrize("dtype", ["float64", "int8", "bool", "complex128"])
def test_a_long_inner_axis_is_summed_without_being_joined(dtype, rng, tiny_blocks):
    x = (rng.integers(0, 9, (200, 3)) * (rng.random((200, 3)) < 0.2)).astype(dtype)
    lazy = da.from_array(x, (50, 2))
    result = lw.matmul(lazy.T, lazy)
    assert not any("rechunk" in name for name in result.dask.layers)
    assert_same(result, x.T @ x)


def test_partial_sums_of_halves_are_kept_in_float32(tiny_blocks):
    a = np.repeat([300.0, -300.0, 1.0], 50).astype("float16")
    b = np.repeat([300.0, 300.0, 1.0], 50).astype("float16")
    assert_same(lw.matmul(da.from_array(a, 50), da.from_array(b, 50)), np.float16(50))


def test_sums_along_an_axis_of_unknown_size(rng):
    x = rng.normal(size=(9, 3))
    lazy = of_unknown_size(x, (4, 5))
    assert_close(lw.matmul(lazy.T, lazy), x.T @ x)
    assert_close(lw.vecdot(lazy, lazy, axis=0), np.vecdot(x, x, axis=0))
    assert_close(lw.transform(lazy.T, lazy[:, 0]), x.T @ x[:, 0])


@pytest.mark.parametrize(
    ("call", "name"),
    [
        (lambda x: lw.length(x, axis=0), "x"),
        (lambda x: lw.add(np.ones((6, 3)), x), "b"),
        (lambda x: lw.add(x, of_unknown_size(np.ones((6, 3)), (2, 2, 2))), "a"),
        (lambda x: lw.unpack_triangle(x.T), "v"),
        (lambda x: lw.transform_points(np.eye(7), x.T), "points"),
    ],
)
def test_unknown_sizes_that_are_needed_get_an_error_with_the_fix(call, name):
    with pytest.raises(ValueError, match=rf"call {name}\.compute_chunk_sizes\(\) first"):
        call(of_unknown_size(np.ones((6, 3)), (3, 3)))


def test_unknown_chunks_that_turn_out_unlike_are_not_broadcast():
    a, b = (of_unknown_size(np.arange(4.0), chunks) for chunks in [(1, 3), (3, 1)])
    with pytest.raises(ValueError, match=r"add: .* in a and b .*compute_chunk_sizes"):
        lw.add(a, b).compute()


def test_bad_arguments_are_refused_at_the_call():
    x = da.ones((4, 3), chunks=2)
    with nothing_computed():
        with pytest.raises(ValueError, match=r"vecdot: expected b .* got shape \(4, 2\)"):
            lw.vecdot(x, x[:, :2])
        with pytest.raises(ValueError, match="add: expected batch axes that broadcast"):
            lw.add(x, x.T)
        with pytest.raises(ValueError, match=r"pack_triangle: .* at least 2 axes"):
            lw.pack_triangle(x[0])
        with pytest.raises(TypeError, match=r"length: .* got complex128"):
            lw.length(x * 1j)
        with pytest.raises(TypeError, match=r"length: .* got a masked array"):
            lw.length(da.ma.masked_less(x, 0))


@pytest.mark.gpu
def test_cupy_blocks_on_a_gpu(rng):
    import cupy

    if not cupy.is_available():
        pytest.skip("needs a CUDA device")
    x = rng.normal(size=(40, 3))
    lazy = da.from_array(cupy.asarray(x), (16, 2), asarray=False)
    assert isinstance(lw.length(lazy)._meta, cupy.ndarray)
    with pytest.raises(TypeError, match="got CuPy and NumPy"):
        lw.add(lazy, np.ones(3))
    np.testing.assert_allclose(lw.multiply(lw.length(lazy), 2).compute().get(), 2 * lw.length(x))
    found = lw.cosine_topk(lazy, k=3).indices.compute().get()
    np.testing.assert_array_equal(found, lw.cosine_topk(x, k=3).indices)


def singular_positions(call):
    with pytest.raises(lw.SingularMatrixError) as caught:
        np.asarray(call())
    return caught.value.indices, str(caught.value)


@pytest.mark.parametrize("batch", [(6, 5), (6, 1), (5,)])
def test_a_singular_system_is_reported_by_its_place_in_the_whole_array(batch):
    matrices, vectors = np.tile(np.eye(2), (*batch, 1, 1)), np.ones((6, 5, 2))
    matrices[(-1,) * len(batch)] = 1
    lazy = da.from_array(matrices, 2), da.from_array(vectors, 3)
    found = singular_positions(lambda: lw.solve_vectors(*lazy))
    assert found[0] == [tuple(n - 1 for n in batch)]
    assert found == singular_positions(lambda: lw.solve_vectors(matrices, vectors))


def test_a_singular_system_is_placed_among_chunks_of_unknown_size():
    matrices = np.tile(np.eye(2), (9, 1, 1))
    matrices[[6, 8]] = 1
    lazy = of_unknown_size(matrices, (2, 3, 4))
    assert singular_positions(lambda: lw.solve(lazy, [1.0, 1.0]))[0] == [(6,), (8,)]
    filled = computed(lw.solve(lazy, [1.0, 1.0], singular="nan"))
    assert np.flatnonzero(np.isnan(filled[:, 0])).tolist() == [6, 8]
