"""Templates over the table. Each new type, layout or size is a compile, so rows take turns.

LANEWISE_TEST_EVERYTHING=1 runs every row with every case.
"""

import os
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from arrays import (
    LIBRARIES,
    NUMPY_LAYOUTS,
    TORCH_LAYOUTS,
    assert_matches,
    check_row,
    dtype_name,
    plain,
    widen,
    zero_strides,
)
from forcing import forcing
from table import BY_NAME, LINALG, TABLE

import lanewise as lw

EVERYTHING = bool(os.environ.get("LANEWISE_TEST_EVERYTHING"))
WITH_PATHS = [row for row in TABLE if row.name.startswith(("matmul", "solve", "gram", "cosine"))]
WITH_PATHS += [BY_NAME["transform_shared"], BY_NAME["transform_offset"]]


def in_turn(cases, rows=TABLE, each=1):
    """Every row with `each` of the cases, so that neighbours in the table get different ones."""
    cases = [case if isinstance(case, tuple) else (case,) for case in cases]
    count = len(cases) if EVERYTHING else each
    return [
        (row, *cases[(k * each + turn) % len(cases)])
        for k, row in enumerate(rows)
        for turn in range(count)
    ]


def sample(row, dtype="float32", batch=(37,), size=3):
    return row.make(np.random.default_rng(1), batch, size, dtype)


def test_the_table_has_every_operator():
    others = {"kernel", "grid", "detach", "verify", "from_taichi", "vjp", "jvp"}
    others |= {"topk", "pairs", "cosine_topk", "cosine_pairs"}
    operators = {name for name in lw.__all__ if name.islower() and "threads" not in name} - others
    assert {row.function.__name__ for row in TABLE + LINALG} == operators


@pytest.mark.parametrize("library", LIBRARIES)
@pytest.mark.parametrize("row", TABLE, ids=str)
def test_values(row, library, schedule):
    got = check_row(row, list(map(LIBRARIES[library], sample(row))))
    assert dtype_name(got) == "float32"


@pytest.mark.parametrize("row", TABLE, ids=str)
def test_the_uncompiled_loop_agrees(row):
    report = lw.verify(row.function, *sample(row), kwargs=row.options)
    assert report.ok, report
    assert report.max_abs_error < 1e-5


@pytest.mark.parametrize("row", TABLE, ids=str)
def test_empty_and_single_batches(row):
    for batch in [(), (1,), (0,), (2, 0), (2, 1, 19)]:
        for put in LIBRARIES.values():
            check_row(row, list(map(put, sample(row, batch=batch))))


@pytest.mark.parametrize("row", TABLE, ids=str)
def test_batches_that_end_in_mid_vector(row):
    for count in (4, 7, 8, 9, 15, 16, 17, 31, 33, 65):
        check_row(row, sample(row, batch=(count,)))


@pytest.mark.parametrize(
    ("row", "size", "forced"),
    in_turn([(1, None), (35, "within"), (2, "wide"), (9, "across"), (35, "across"), (17, None)]),
    ids=str,
)
def test_sizes(row, size, forced):
    with forcing(schedule=forced, paths=False):
        check_row(row, sample(row, "float64", (11,), size))


@pytest.mark.parametrize("row", TABLE, ids=str)
def test_empty_core_axes(row):
    with np.errstate(all="ignore"):
        inputs = sample(row, batch=(5,), size=0)
        got, expected = row(*inputs), row.expected(*inputs)
    # An empty vector is a zero vector, whose cosine SciPy calls NaN.
    assert_matches(got, np.nan_to_num(expected))


DTYPES = ["float16", "int64", "uint8", "bfloat16", "int32", "uint64", "int8", "uint16", "int16"]


@pytest.mark.parametrize(("row", "dtype"), in_turn(DTYPES, each=2), ids=str)
def test_dtypes(row, dtype):
    if dtype == "bfloat16":
        inputs = [torch.as_tensor(x).bfloat16() for x in sample(row)]
    else:
        inputs = sample(row, dtype)
    becomes_float = row.fractional and "int" in dtype
    assert dtype_name(check_row(row, inputs)) == ("float64" if becomes_float else dtype)


@pytest.mark.parametrize("library", LIBRARIES)
@pytest.mark.parametrize("row", TABLE, ids=str)
def test_complex_numbers(row, library):
    inputs = list(map(LIBRARIES[library], sample(row, "complex64")))
    if not row.takes_complex:
        with pytest.raises(TypeError, match=f"{row.function.__name__}: expected .* complex64"):
            row(*inputs)
        return
    got = check_row(row, inputs)
    assert dtype_name(got) == "complex64"
    out = got * 0
    assert check_row(row, inputs, out=out) is out
    if library == "torch":
        check_row(row, [x.conj().resolve_conj().conj() for x in inputs])


@pytest.mark.parametrize(
    ("row", "layout", "forced"),
    in_turn([(name, how) for how in ("across", "within") for name in NUMPY_LAYOUTS], each=3),
    ids=str,
)
def test_numpy_layouts(row, layout, forced):
    with forcing(schedule=forced):
        check_row(row, list(map(NUMPY_LAYOUTS[layout], sample(row))))


@pytest.mark.parametrize(("row", "layout"), in_turn(TORCH_LAYOUTS), ids=str)
def test_torch_layouts(row, layout):
    check_row(row, list(map(TORCH_LAYOUTS[layout], sample(row))))


@pytest.mark.parametrize("row", TABLE if EVERYTHING else TABLE[::3], ids=str)
def test_zero_strides(row):
    inputs = sample(row)
    check_row(row, [zero_strides(x) if len(x) == 37 else x for x in inputs])


@pytest.mark.parametrize("row", TABLE if EVERYTHING else TABLE[::4], ids=str)
def test_containers(row, tmp_path):
    def mapped(x):
        path = tmp_path / f"{id(x)}.npy"
        np.save(path, x)
        return np.load(path, mmap_mode="r")

    def frame(x):
        return {1: pd.Series, 2: pd.DataFrame}.get(x.ndim, memoryview)(x)

    inputs = sample(row, "float64", (5,))
    for contain in (np.ndarray.tolist, mapped, frame):
        got = row(*map(contain, inputs))
        assert type(got) is np.ndarray
        assert_matches(got, row.expected(*inputs))
    joined = row(torch.as_tensor(inputs[0]), *(x.tolist() for x in inputs[1:]))
    assert joined.dtype == torch.float64
    assert_matches(joined, row.expected(*inputs))


@pytest.mark.parametrize("library", LIBRARIES)
@pytest.mark.parametrize("row", WITH_PATHS, ids=str)
def test_whole_batch_paths(row, library):
    put, layouts = LIBRARIES[library], NUMPY_LAYOUTS if library == "numpy" else TORCH_LAYOUTS
    with forcing(paths=True):
        for batch in [(), (1,), (0,), (2, 5)]:
            check_row(row, list(map(put, sample(row, batch=batch))))
        inputs = sample(row)
        for name in layouts if EVERYTHING else ["stepped"]:
            got = check_row(row, list(map(layouts[name], inputs)))
        for out in (plain(got) * 0, np.asfortranarray(got), widen(got) * 0):
            result = row(*map(put, inputs), out=put(out * 0))
            assert_matches(result, row.expected(*map(widen, inputs)), "float32")


@pytest.mark.parametrize(("row", "dtype"), in_turn(["float16", "int32"], WITH_PATHS), ids=str)
def test_whole_batch_paths_convert_types(row, dtype):
    with forcing(paths=True):
        got = check_row(row, list(map(NUMPY_LAYOUTS["big-endian"], sample(row, dtype))))
    assert got.dtype == ("float64" if row.fractional and dtype == "int32" else dtype)


OUTS = {
    **{name: NUMPY_LAYOUTS[name] for name in NUMPY_LAYOUTS if name != "read-only"},
    "wider": widen,
    "narrower": lambda x: x.astype(np.float16),
    "complex": lambda x: x.astype(np.complex64),
    "tensor": torch.from_numpy,
    "stepped tensor": TORCH_LAYOUTS["stepped"],
    "negated tensor": TORCH_LAYOUTS["negated"],
}


@pytest.mark.parametrize(("row", "kind"), in_turn(OUTS, each=2), ids=str)
def test_out(row, kind):
    inputs = sample(row)
    expected = row.expected(*map(widen, inputs))
    out = OUTS[kind](np.full(expected.shape, np.nan, np.float32))
    assert row(*map(torch.as_tensor if "tensor" in kind else np.asarray, inputs), out=out) is out
    assert_matches(out, expected, "float16" if kind == "narrower" else "float32")


@pytest.mark.parametrize("paths", [None, True])
@pytest.mark.parametrize("row", TABLE, ids=str)
def test_out_that_overlaps_an_input(row, paths):
    inputs = sample(row)
    expected = row.expected(*map(widen, inputs))
    with forcing(paths=paths):
        for put in LIBRARIES.values():
            for k, x in enumerate(inputs):
                for shift in (0, 1, -1, x.size - 1, 1 - expected.size):
                    start = expected.size
                    memory = put(np.zeros(2 * start + x.size, np.float32))
                    given = list(map(put, inputs))
                    given[k] = memory[start : start + x.size].reshape(x.shape)
                    given[k][...] = put(x)
                    out = memory[start + shift :][: expected.size].reshape(expected.shape)
                    assert_matches(row(*given, out=out), expected)


@pytest.mark.parametrize("row", TABLE, ids=str)
def test_a_bad_out_is_refused_and_left_alone(row):
    inputs, name = sample(row), row.function.__name__
    shape = row.expected(*inputs).shape
    wrong = (*shape[:-1], shape[-1] + 1)
    for out, kind, problem in [
        (np.ones(wrong, np.float32), ValueError, f"out of shape {shape}, got shape {wrong}"),
        (np.ones((), np.float32), ValueError, f"out of shape {shape}, got shape ()"),
        (np.ones(shape, np.int64), TypeError, "out of a type that holds the float32 result"),
        (NUMPY_LAYOUTS["read-only"](np.ones(shape)), ValueError, "out to be writable"),
        (np.ma.ones(shape), TypeError, "out to be a plain NumPy array"),
        (np.ones(shape).tolist(), TypeError, "out to be a plain NumPy array"),
        (torch.ones(shape), TypeError, "arrays of one library, got NumPy and PyTorch"),
    ]:
        with pytest.raises(kind) as caught:
            row(*inputs, out=out)
        assert str(caught.value).startswith(f"{name}: expected {problem}")
        assert np.all(plain(out) == 1)


def off_in_the_last_element(a, b):
    result = lw.cross(a, b)
    result[-1, -1] *= 1.001
    return result


def writes_its_input(a, b):
    return lw.cross(a, b, out=a)


def ignores_strides(a, b):
    return lw.cross(a.ravel("K").reshape(a.shape), b)


@pytest.mark.parametrize(
    "wrong",
    [
        lambda a, b: lw.cross(b, a),
        lambda a, b: lw.cross(a, b)[None],
        lambda a, b: torch.as_tensor(lw.cross(a, b)),
        off_in_the_last_element,
        writes_its_input,
        ignores_strides,
    ],
)
def test_the_templates_fail_for_a_wrong_operator(wrong):
    wrong.__name__ = "cross"
    test_numpy_layouts(BY_NAME["cross"], "fortran", "across")
    with pytest.raises(AssertionError):
        test_numpy_layouts(replace(BY_NAME["cross"], function=wrong), "fortran", "across")


@pytest.mark.parametrize(("n", "k", "m"), [(4, 4, 4), (3, 5, 8)])
def test_stacks_whose_rows_are_whole_vectors(n, k, m):
    rng = np.random.default_rng(0)
    a, b = (rng.integers(-9, 9, (67, *shape)).astype("f") for shape in ((n, k), (k, m)))
    np.testing.assert_array_equal(lw.matmul(a, b), a @ b)
