"""`dim=`, `input_core_dims=` and `output_core_dims=`."""

import inspect

import dask
import dask.array as da
import numpy as np
import pytest
import xarray as xr
from table import LINALG, TABLE

import lanewise as lw


@lw.kernel("(n),()")
def anomaly(x, gain, *, shift=0.0):
    return gain * (x - x.mean()) + shift, x.max()


@lw.kernel("(n),(m)")
def scaled(x, y):
    return x * y.sum()


@lw.kernel("(n)")
def steps(x):
    return x[1:] - x[:-1]


rng = np.random.default_rng(0)
HEAT = xr.DataArray(
    rng.random((5, 3)),
    {"time": np.arange(5) * 10, "site": ["a", "b", "c"], "month": ("time", list("jfmam")), "z": 2},
    ("time", "site"),
    name="heat",
)
GAIN = xr.DataArray(rng.random((2, 3)), {"site": ["c", "a", "b"]}, ("model", "site"), name="heat")
MATRIX = xr.DataArray(rng.random((3, 3)), {"to": [7, 8, 9], "site": HEAT.site}, ("to", "site"))


def test_it_aligns_broadcasts_and_keeps_coordinates():
    changes, largest = anomaly(HEAT, GAIN, dim="time", shift=1.0)
    expected = (HEAT - HEAT.mean("time")) * GAIN + 1
    xr.testing.assert_allclose(changes, expected.transpose("site", "model", "time"))
    xr.testing.assert_allclose(largest.isel(model=0), HEAT.max("time"))
    assert changes.name == "heat"
    xr.testing.assert_allclose(anomaly(HEAT, 1, dim="time")[0], HEAT - HEAT.mean("time"))
    xr.testing.assert_allclose(lw.add(HEAT, GAIN, dim=()), HEAT + GAIN)


def test_a_dask_array_stays_lazy():
    def refuse(*_, **__):
        raise AssertionError("computed")

    with dask.config.set(scheduler=refuse):
        changes, _ = anomaly(HEAT.chunk(time=2, site=1), 2.0, dim="time")
    assert isinstance(changes.data, da.Array)
    xr.testing.assert_allclose(changes.compute(), 2 * (HEAT - HEAT.mean("time")))


def test_matrices_name_their_results():
    got = lw.transform(MATRIX.T, HEAT, dim=("to", "site"))
    xr.testing.assert_allclose(got, xr.dot(HEAT, MATRIX, dim="site"))
    back = lw.solve_vectors(MATRIX, got, dim=("to", "site"), output_core_dims=[["site"]])
    xr.testing.assert_allclose(back, HEAT)


def test_sizes_that_differ_under_one_name():
    other = HEAT.isel(time=[4, 1])
    xr.testing.assert_allclose(scaled(HEAT, other, dim="time"), HEAT * other.sum("time"))
    later = HEAT.assign_coords(time=HEAT.time + 1)
    xr.testing.assert_allclose(scaled(later, HEAT, dim="time"), later * HEAT.sum("time"))
    xr.testing.assert_allclose(scaled(HEAT, [1, 2], input_core_dims=[["time"], []]), 3 * HEAT)
    got = steps(HEAT, dim="time", output_core_dims=[["time"]])
    xr.testing.assert_allclose(got, HEAT.diff("time").drop_vars(["time", "month"]).T)


def test_a_search_a_decomposition_and_a_seed():
    best = lw.cosine_topk(HEAT, MATRIX, k=1, dim=("to", "site"), output_core_dims=[["rank"]] * 2)
    assert best.indices.dims == ("time", "rank")
    np.testing.assert_array_equal(best.indices, lw.cosine_topk(HEAT, MATRIX, k=1).indices)
    inverse = lw.pinv(HEAT.chunk(), dim=("time", "site"))
    assert inverse.time.equals(HEAT.time)
    noisy = lw.kernel("(n)")(lambda x: x.sum() * np.random.normal())
    np.testing.assert_array_equal(noisy(HEAT, dim="time", seed=1), noisy(HEAT.data.T, seed=1))


def test_without_names_the_result_is_numpy():
    assert type(steps(HEAT)) is type(lw.normalize(HEAT)) is np.ndarray


# These take one vector where the function's signature has a matrix, or choose axes by number.
BY_POSITION = {"matmul_vector", "solve_one_vector", "cross_axis", "normalize_axis"}


@pytest.mark.parametrize(
    "row", [row for row in TABLE + LINALG if row.name not in BY_POSITION], ids=str
)
def test_every_operator(row):
    """Lazy inputs are enough to compare graphs, and so nothing is compiled."""
    plain = [da.from_array(x) for x in row.make(np.random.default_rng(0), 7, 3, "float64")]
    expected = row(*plain)
    is_elementwise = list(inspect.signature(row.function).parameters) == ["a", "b", "out"]
    is_elementwise &= row.function is not lw.matmul
    inputs, cores = [], []
    for k, x in enumerate(plain):
        core = [f"in{k}_{axis}" for axis in range(x.ndim - (x.shape[0] == 7))]
        dims = ["item", *(["along"] if is_elementwise else core)][-x.ndim :]
        inputs.append(xr.DataArray(x, dims=dims).T)
        cores.append([] if is_elementwise else core)
    each = expected if isinstance(expected, tuple) else [expected]
    outputs = [[] if is_elementwise else [f"out{n}" for n in range(y.ndim - 1)] for y in each]
    got = row(*inputs, input_core_dims=cores, output_core_dims=outputs)
    assert isinstance(expected, da.Array) or type(got) is type(expected)
    for y, want in zip(got if isinstance(got, tuple) else [got], each, strict=True):
        y = y.transpose("item", ...)
        assert (y.shape, y.dtype, type(y.data)) == (want.shape, want.dtype, da.Array)
        if row.name in ("transform_offset", "multiply"):
            np.testing.assert_allclose(y, want)


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: steps(HEAT, dim="time"), "expected output_core_dims"),
        (lambda: steps(HEAT, dim="day"), "among .'time', 'site'., got 'day'"),
        (lambda: steps(HEAT, dim=("time", "site")), "expected 1 of the dimensions"),
        (lambda: steps(HEAT, dim="time", output_core_dims=[["site"]]), "differ from the batch"),
        (lambda: steps(HEAT, dim="time", output_core_dims=[[]]), r"names for \[1\] axes"),
        (lambda: steps(HEAT, dim="time", output_core_dims=["time"]), "a list of names for each"),
        (lambda: steps(HEAT, dim="time", axis=0), "no axis="),
        (lambda: steps(HEAT, dim="time", input_core_dims=[["time"]]), "got both"),
        (lambda: steps(HEAT.data, dim="time"), "a DataArray among the inputs"),
        (lambda: steps(HEAT.to_dataset(), dim="time"), "got a Dataset"),
        (lambda: anomaly(HEAT, HEAT, input_core_dims=[["time"], []]), "a batch axis of gain"),
        (lambda: lw.length(HEAT, dim="time", out=np.empty(3)), "no out="),
        (lambda: lw.transform(MATRIX, HEAT, dim=("site", "to")), "the signature's order"),
        (lambda: lw.solve_vectors(MATRIX, HEAT, dim=("to", "site")), "expected output_core_dims"),
    ],
)
def test_refusals(call, words):
    with pytest.raises((TypeError, ValueError), match=words):
        call()
