"""Nothing is touched outside an array, nothing full-size is made on the side, and nothing grows."""

import gc
import os
import sys
import tracemalloc
from contextlib import contextmanager

import numpy as np
import pytest
import torch
from arrays import LIBRARIES, against_protected_page, assert_matches, check_row, widen
from forcing import forcing
from table import BY_NAME, TABLE

import lanewise as lw
from lanewise._devices.cpu import jit
from lanewise._hosts import pieces


@pytest.mark.parametrize("side", ["start", "end"])
@pytest.mark.parametrize("row", TABLE, ids=str)
def test_no_access_passes_the_ends_of_an_array(row, side, schedule):
    for count in (5, 8, 37):
        inputs = row.make(np.random.default_rng(0), count, 3, "float32")
        out = against_protected_page(row(*inputs) * 0, side)
        check_row(row, [against_protected_page(x, side) for x in inputs], out=out)


@pytest.mark.parametrize(("dtype", "size"), [("float16", 3), ("float64", 35), ("uint8", 3)])
@pytest.mark.parametrize(
    "name", ["add", "transform", "normalize", "pack_triangle", "gram_triangle"]
)
def test_nor_for_other_types_sizes_and_directions(name, dtype, size):
    row = BY_NAME[name]
    inputs = row.make(np.random.default_rng(0), 11, size, dtype)
    check_row(row, [against_protected_page(x, "end") for x in inputs])
    check_row(row, [against_protected_page(x, "start")[::-1] for x in inputs])


def test_more_than_2_to_the_31_elements():
    """The zeros are never written, so they take no memory."""
    count = 2**31 + 9
    x = np.zeros(count, np.int8)
    x[[0, -1]] = 3, 4
    assert lw.vecdot(x, x) == 25
    far = np.lib.stride_tricks.as_strided(x, (9, 2), (0, count - 1))
    assert lw.add(far.T, 1).tolist() == [[4] * 9, [5] * 9]
    assert lw.length(far).tolist() == [5] * 9


def test_more_than_2_to_the_31_items():
    @lw.kernel("()->(0)")
    def refuses_ones(x, out):
        if x:
            raise ValueError("a one")

    x = np.zeros(2**31 + 9, np.bool_)
    x[-2] = True
    with pytest.raises(ValueError, match="a one") as caught:
        refuses_ones(x)
    assert f"item {2**31 + 7}" in caught.value.__notes__[0]


@pytest.mark.parametrize("library", LIBRARIES)
@pytest.mark.parametrize("dtype", [np.float32, np.complex64])
@pytest.mark.parametrize("count", [2**21, 2**30])
def test_a_result_too_large_is_a_quick_memory_error(library, dtype, count):
    one = LIBRARIES[library](np.ones(1, dtype))
    x = (np if library == "numpy" else torch).broadcast_to(one, (count, 1))
    with pytest.raises(MemoryError, match=rf"^add: .*\({count}, {count}\)"):
        lw.add(x, x.T)


def test_countless_empty_items_take_no_time():
    assert lw.normalize(np.empty((2**45, 0))).shape == (2**45, 0)


@contextmanager
def peak_below(limit):
    tracemalloc.start()
    try:
        yield
        assert tracemalloc.get_traced_memory()[1] < limit
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("row", TABLE, ids=str)
def test_no_temporary_on_the_way_to_out(row):
    inputs = row.make(np.random.default_rng(0), 50_000, 3, "float32")
    out = row(*inputs)
    row(*inputs, out=out)
    with peak_below(out.nbytes / 4):
        row(*inputs, out=out)


@pytest.fixture
def small_pieces(monkeypatch):
    monkeypatch.setattr(pieces, "_PIECE_CELLS", 20_000)
    with forcing():
        yield


@pytest.mark.parametrize("batch", [(100_003,), (3, 2, 20_001), (5001, 20)])
@pytest.mark.parametrize("name", ["multiply", "transform_offset", "solve_vectors", "cross_axis"])
def test_an_out_of_another_type_is_filled_in_pieces(small_pieces, name, batch):
    row = BY_NAME[name]
    inputs = row.make(np.random.default_rng(0), batch, 3, "float32")
    whole = row(*inputs)
    row(*inputs, out=np.zeros(whole.shape))
    out = np.zeros(whole.shape)
    with peak_below(whole.nbytes / 4):
        row(*inputs, out=out)
    assert_matches(out, whole, "float32")


def test_broadcast_inputs_are_cut_into_pieces_too(small_pieces):
    a, b = np.arange(300.0)[:, None, None], np.arange(500.0).reshape(250, 2)
    for put in LIBRARIES.values():
        out = put(np.zeros((300, 250, 2), np.float32))
        np.testing.assert_array_equal(lw.subtract(put(a), put(b), out=out), a - b)


def test_working_in_place_needs_no_copy(small_pieces):
    points = np.random.default_rng(0).random((100_000, 3), np.float32)
    turn, expected = np.eye(3, dtype=np.float32)[[1, 2, 0]], points[:, [2, 0, 1]]
    lw.transform(turn, points, out=points)
    with peak_below(points.nbytes / 4):
        lw.transform(turn, points, out=points)
    np.testing.assert_array_equal(points, expected)


def test_other_overlaps_are_not_run_in_pieces(small_pieces):
    x = np.random.default_rng(0).random((100_000, 3), np.float32)
    for inputs, out in [((x[:-1], x[1:]), x[1:]), ((x, x[0]), x), ((x, x[::-1]), x)]:
        expected = lw.cross(*inputs)
        np.testing.assert_array_equal(lw.cross(*inputs, out=out), expected)


def test_half_types_reach_blas_in_pieces(small_pieces):
    matrix, vectors = BY_NAME["transform_shared"].make(np.random.default_rng(0), 40_000, 20, "f2")
    out = lw.transform(matrix, vectors)
    assert_matches(out, widen(vectors) @ widen(matrix).T)
    with peak_below(1.25 * out.nbytes):
        lw.transform(matrix, vectors)


def test_errors_in_a_piece_name_items_of_the_whole_batch(small_pieces):
    @lw.kernel("(),()->()")
    def quotient(a, b):
        return a // b

    divisors = np.ones((3, 40_000), np.int64)
    divisors[1, 30_000] = divisors[2, 5] = 0
    with pytest.raises(ZeroDivisionError, match=r"item \(1, 30000\)"):
        quotient(7, divisors, out=np.zeros(divisors.shape))
    with pytest.raises(lw.SingularMatrixError) as caught:
        lw.solve(divisors[..., None, None], [1], out=np.zeros((3, 40_000, 1), np.float32))
    assert caught.value.indices == [(1, 30_000), (2, 5)]


def test_ever_changing_shapes_neither_compile_nor_grow(monkeypatch):
    """LANEWISE_TEST_EVERYTHING=1 makes it 100,000 calls."""

    @lw.kernel("(n),(n)->()")
    def dot(a, b):
        total = 0
        for i in range(len(a)):
            total += a[i] * b[i]
        return total

    rng, memory = np.random.default_rng(0), np.ones(400 * 300, np.float32)

    def call_at_random(count):
        for rows, length in rng.integers(1, [400, 300], (count, 2)).tolist():
            x = memory[: rows * length].reshape(rows, length)
            assert dot(x, x)[-1] == length
        gc.collect()
        return sys.getallocatedblocks()

    loads, load = [], jit.load
    monkeypatch.setattr(jit, "load", lambda *args, **more: loads.append(1) or load(*args, **more))
    blocks, compiles = call_at_random(1200), len(loads)
    later = call_at_random(98_000 if os.environ.get("LANEWISE_TEST_EVERYTHING") else 1500)
    assert 0 < compiles < 60
    assert len(loads) < 100
    assert later - blocks < 2500
