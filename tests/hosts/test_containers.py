"""Lists, columns, frames, labels and units: the right value, or a word about it."""

import subprocess
import sys
import warnings
from collections import deque
from functools import partial

import astropy.units
import dask.array as da
import numpy as np
import pandas as pd
import pint
import polars as pl
import pyarrow as pa
import pytest
import torch
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal
from table import TABLE

import lanewise as lw

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

BIG = 2**53 + 1
ROWS = list({row.function: row for row in TABLE}.values())
PINT = pint.UnitRegistry()


@lw.kernel("(),()->()")
def plus(a, b):
    return a + b


@lw.kernel("(n,d),(m,d)->()")
def corners(a, b):
    return a[0, 0] * b[0, 0]


def top(queries, corpus):
    return lw.cosine_topk(queries, corpus, k=1).scores


def pairs(x, y):
    return lw.cosine_pairs(x, y, threshold=-1).scores


def every_call():
    """Each function with float64 inputs that suit it."""
    rng = np.random.default_rng(0)
    calls = [
        (partial(row.function, **row.options), row.make(rng, (2,), 3, np.float64)) for row in ROWS
    ]
    return calls + [(f, list(rng.random((2, 3, 3)))) for f in (plus, corners, top, pairs)]


def nested(array):
    return [nested(part) for part in array] if array.ndim else array


def test_lists_of_tensors_keep_their_gradient():
    a, b = (torch.tensor(value, requires_grad=True) for value in (2.0, 3.0))
    for weights in torch.tensor([5.0, 7.0]), [5, 7]:
        assert torch.autograd.grad(lw.vecdot([a, b], weights), (a, b)) == (5, 7)
    mixed = lw.vecdot([[a, 0.1], (4, b)], torch.tensor([5.0, 7.0], dtype=torch.float64))
    assert mixed.tolist() == [10.7, 41]
    assert torch.autograd.grad(mixed.sum(), (a, b)) == (5, 7)
    with pytest.raises(TypeError, match="one library, got NumPy and PyTorch"):
        lw.vecdot([a, b], np.ones(2))
    with pytest.raises(ValueError, match="length: expected x to be rectangular"):
        lw.length([[a, b], [a]])


def test_every_function_stacks_lists_of_tensors():
    for function, arrays in every_call():
        leaves = [torch.tensor(array, requires_grad=True) for array in arrays]
        results = function(*leaves), function(*map(nested, leaves))
        torch.testing.assert_close(*results)
        torch.testing.assert_close(*(torch.autograd.grad(y.sin().sum(), leaves) for y in results))


def test_lists_of_tensors_under_transforms():
    def function(x):
        return lw.length([x[0], x[1]])

    x = torch.tensor([3.0, 4.0])
    assert torch.func.jvp(function, (x,), (x,)) == (5, 5)
    assert torch.vmap(function)(torch.stack([x, 2 * x])).tolist() == [5, 10]
    assert type(function(x)) is np.float32
    compiled = torch.compile(function, fullgraph=True, backend="aot_eager")
    x.requires_grad_()
    assert torch.autograd.grad(compiled(x), x)[0].tolist() == pytest.approx([0.6, 0.8])
    assert "gradient: 4 checked" in str(lw.verify(lw.length, [x[0], x[1]]))


def test_every_function_refuses_masked_arrays_in_lists():
    for function, (first, *rest) in every_call():
        with pytest.raises(TypeError, match="got a masked array"):
            function(list(np.ma.masked_array(first, first == first.max())), *rest)


@pytest.mark.parametrize("other", [1, np.ones(2), torch.ones(2), da.ones(2)])
def test_masked_values_are_found_at_any_depth_beside_any_library(other):
    row = np.ma.masked_array([1.0, 2.0], [False, True])
    for operand in [row, row], [[[1, 2], row]], deque([(row,)]), [1.0, np.ma.masked]:
        with pytest.raises(TypeError, match=r"add: expected a to be a plain array, got a masked"):
            lw.add(operand, other)


def test_a_list_that_holds_itself_is_refused():
    endless = []
    endless.append(endless)
    with pytest.raises(ValueError, match="add: expected a to be rectangular"):
        lw.add(endless, 1)


COLUMNS = {
    "nullable": lambda values: pd.Series(pd.array(values)),
    "array": pd.array,
    "index": lambda values: pd.Index(pd.array(values)),
    "arrow-backed": lambda values: pd.Series(pd.arrays.ArrowExtensionArray(pa.array(values))),
    "arrow": pa.array,
    "chunked": lambda values: pa.chunked_array([values]),
    "polars": pl.Series,
}
FRAMES = {
    "nullable": lambda columns: pd.DataFrame({k: pd.array(v) for k, v in columns.items()}),
    "arrow-backed": lambda columns: pa.table(columns).to_pandas(types_mapper=pd.ArrowDtype),
    "arrow": pa.table,
    "polars": pl.DataFrame,
}


@pytest.mark.parametrize("add", [lw.add, plus])
@pytest.mark.parametrize("kind", COLUMNS)
def test_columns_keep_their_values(kind, add):
    make = COLUMNS[kind]
    assert add(make([BIG, 1]), 0).tolist() == [BIG, 1]
    for first in 2**60, 3, 0.5, True:
        result = add(make([first, None]), 0)
        assert result.dtype == np.float64
        assert_array_equal(result, [first, np.nan])
    for operand in make([BIG, None]), [make([-BIG, None])]:
        with pytest.raises(ValueError, match=f"integers of a to be exact .* got -?{BIG}"):
            add(operand, 0)


def test_categories_keep_their_values():
    with pytest.raises(ValueError, match=f"got {BIG}"):
        lw.add(pd.Series(pd.Categorical.from_codes([0, -1], [BIG])), 0)


@pytest.mark.parametrize("kind", FRAMES)
def test_frames_keep_their_values(kind):
    make = FRAMES[kind]
    assert plus(make({"p": [BIG, 1], "q": [2, 3]}), 0).tolist() == [[BIG, 2], [1, 3]]
    assert_array_equal(lw.length(make({"p": [3, None], "q": [4.0, 1.5]})), [5, np.nan])
    assert lw.verify(lw.length, make({"p": [3, None], "q": [4.0, 1.5]})).ok
    for other in [None, 1], [0.5, 1.5]:
        with pytest.raises(ValueError, match=f"got {BIG}"):
            plus(make({"p": [BIG, 1], "q": other}), 0)


@pytest.mark.parametrize(
    "make",
    [
        pl.Series,
        pa.array,
        pd.Series,
        lambda rows: pd.Series([np.array(row) for row in rows]),
        lambda rows: pd.Series(pd.arrays.ArrowExtensionArray(pa.array(rows))),
    ],
)
def test_a_column_of_lists_is_an_array_of_rows(make):
    assert_array_equal(plus(make([[BIG, 1], [2, 3]]), 0), np.array([[BIG, 1], [2, 3]]), strict=True)
    with pytest.raises(ValueError, match="expected a to be rectangular"):
        plus(make([[1, 2], [3]]), 0)


def test_rows_with_missing_values():
    frame = pd.DataFrame({"p": pd.array([3, None]), "q": pd.array([4.0, 1.5])})
    assert_array_equal(lw.length([row for _, row in frame.iterrows()]), [5, np.nan])
    assert_array_equal(lw.length(pa.array([[3, 4], [None, 1]])), [5, np.nan])
    for rounded in pa.array([[BIG, None]]), [pd.Series([BIG, pd.NA])]:
        with pytest.raises(ValueError, match=f"got {BIG}"):
            plus(rounded, 0)
    with pytest.raises(ValueError, match="got None in row 1"):
        lw.length(pa.array([[3, 4], None]))
    with pytest.raises(TypeError, match=r"x\.collect\(\)"):
        lw.length(pl.LazyFrame({"p": [1]}))


def warning_of(function, *inputs, **options):
    with pytest.warns(UserWarning) as caught:
        result = function(*inputs, **options)
    ((message, file),) = {(str(each.message), each.filename) for each in caught}
    assert file == __file__
    return message, result


def test_labels_in_another_order_meet_by_position_and_warn():
    a, b = pd.Series({"p": 1, "q": 2}), pd.Series({"q": 10, "p": 20})
    for function in lw.add, plus, plus.reference:
        for operands in (a, b), (a.to_xarray(), b.to_xarray()), (a, b.to_xarray()):
            message, result = warning_of(function, *operands)
            assert "a and b have the same labels in another order" in message
            assert result.tolist() == [11, 22]
    assert "the items of x" in warning_of(lw.length, [a, b])[0]
    assert "the items of a" in warning_of(lw.add, [a, b], torch.ones(2))[0]
    for make in FRAMES.values():
        warning_of(lw.add, make({"p": [1], "q": [2]}), make({"q": [1], "p": [2]}))
    for other in b[["p", "q"]], b.rename({"p": "r"}), b.to_numpy(), b[:1]:
        lw.add(a, other)


def test_only_axes_that_meet_are_compared():
    frame = pd.DataFrame(np.eye(3) + 1, index=list("abc"), columns=list("xyz"))
    rows, columns = frame[::-1], frame[list("zyx")]
    for function in lw.cosine_similarity, top, pairs, corners:
        function(frame, rows)
        warning_of(function, frame, columns)
    for function in lw.subtract, lw.vecdot, lw.cross, lw.paired_cosine:
        warning_of(function, frame, rows)
        warning_of(function, frame, columns.loc["a"])
    for function in lw.matmul, lw.transform, lambda corpus, query: top(query, corpus):
        function(rows, frame.loc["a"])
        warning_of(function, frame, columns.loc["a"])
    lw.matmul(frame, rows.T)
    warning_of(lw.matmul, frame, columns.T)
    warning_of(lw.solve, frame, rows)
    warning_of(lw.solve, frame, rows["x"])
    warning_of(lw.solve_vectors, frame, rows["x"])
    warning_of(lw.vecdot, frame, rows["x"], axis=0)


def test_dimension_names_in_another_order_warn():
    grid = xr.DataArray(np.arange(4.0).reshape(2, 2), dims=("x", "y"))
    for function, other in (lw.add, grid.T), (plus, grid[:, 0]), (lw.matmul, grid):
        message, result = warning_of(function, grid, other)
        assert "the same dimension names in another order" in message
        assert_allclose(result, function(grid.values, other.values))
    for function, other in (lw.add, grid), (plus, grid[0]), (lw.matmul, grid.T):
        function(grid, other)
    lw.add(grid, grid.rename(x="u", y="v"))


@pytest.mark.parametrize("units", [PINT, astropy.units], ids=["pint", "astropy"])
def test_units_warn_that_they_are_dropped(units):
    with pytest.warns(UserWarning, match=r"add: the units of [ab] \(.*\) are dropped") as caught:
        assert lw.add(1 * units.km, 1 * units.m) == 2
    assert [each.filename for each in caught] == [__file__] * 2
    for function, (first, *rest) in every_call():
        assert_allclose(warning_of(function, first * units.m, *rest)[1], function(first, *rest))
    row = np.ones(2) * units.m
    for operands in ([row], 1), (xr.DataArray(row), 1), ([row], torch.ones(2)), (row, da.ones(2)):
        assert "units of a" in warning_of(lw.add, *operands)[0]
    assert lw.add(row / row, 1).tolist() == [2, 2]


def test_a_column_or_a_note_called_units_is_no_unit():
    with warnings.catch_warnings(action="error"):
        assert lw.length(pd.DataFrame({"units": [3], "unit": [4]})) == 5
        assert lw.length(xr.DataArray([3, 4], attrs={"units": "m"})) == 5


def test_none_of_these_libraries_is_imported():
    names = {"pandas", "xarray", "pint", "astropy", "polars", "pyarrow", "torch"}
    code = f"import sys, lanewise as lw; lw.add([[1]], 2); assert not {names} & {{*sys.modules}}"
    subprocess.run([sys.executable, "-c", code], check=True)
