"""Result types and elementwise values, against each library's own."""

import itertools
import os

import numpy as np
import pytest
import torch
from arrays import dtype_name, plain

import lanewise as lw
from lanewise._hosts import host_of
from lanewise._ops import elementwise

SHARED = ["bool", "uint8", "int8", "int16", "int32", "int64", "float16", "float32", "float64"]
NUMPY_TYPES = [*SHARED, "uint16", "uint32", "uint64"]
NAMES = ["add", "subtract", "multiply", "divide"]
SCALARS = [True, 3, 0.1, 2j]


def extremes(dtype):
    if dtype == "bool":
        return np.array([False, True])
    if "int" in dtype:
        low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
        return np.array([low, low + 1, 0, 1, 3, 100, high // 2 + 1, high // 3, high], dtype)
    limits = np.finfo(dtype)
    sizes = [0, limits.smallest_subnormal, limits.tiny, 0.1, 1, 3, 1 + limits.eps, limits.max]
    return np.array([*sizes, *np.negative(sizes), np.inf, -np.inf, np.nan], dtype)


def assert_same_bits(got, expected):
    assert dtype_name(got) == dtype_name(expected)
    got, expected = plain(got), plain(expected)
    np.testing.assert_array_equal(got, expected)
    if got.dtype.kind == "f":
        np.testing.assert_array_equal(*(np.signbit(x[x == 0]) for x in (got, expected)))


def pairs():
    """Each type with itself for every operator, and a sample of the mixtures."""
    every = list(itertools.product(NAMES, NUMPY_TYPES, NUMPY_TYPES))
    if os.environ.get("LANEWISE_TEST_EVERYTHING"):
        return every
    return [case for k, case in enumerate(every) if case[1] == case[2] or k % 7 == 0]


@pytest.mark.parametrize(("name", "left", "right"), pairs())
def test_numpys_values_bit_for_bit(name, left, right):
    a, b = (x.ravel() for x in np.meshgrid(extremes(left), extremes(right)))
    if name == "subtract" and left == right == "bool":
        with pytest.raises(TypeError, match="subtract: expected numbers, got only bools"):
            lw.subtract(a, b)
        return
    with np.errstate(all="ignore"):
        assert_same_bits(getattr(lw, name)(a, b), getattr(np, name)(a, b))


@pytest.mark.parametrize("dtype", ["bool", "uint8", "int64", "float16", "float32"])
@pytest.mark.parametrize("scalar", [*SCALARS, 1e300, np.float64(0.1), np.int8(3)], ids=repr)
def test_scalars_as_numpy_takes_them(dtype, scalar):
    x = extremes(dtype)
    with np.errstate(all="ignore"):
        assert_same_bits(lw.multiply(x, scalar), x * scalar)
        assert_same_bits(lw.divide(scalar, x), scalar / x)


@pytest.mark.filterwarnings("ignore:ComplexHalf")
def test_promotion_is_pytorchs_for_every_mixture():
    dtypes = [getattr(torch, name) for name in [*SHARED, "bfloat16", "complex64"]]
    tensors = [torch.ones(shape, dtype=dtype) for dtype in dtypes for shape in [(), (2,)]]
    for a, b in itertools.product(tensors, [*tensors, *SCALARS[:3]]):
        host = host_of("add", [a, b])
        for operator, own in [(elementwise.ADD, torch.add), (elementwise.DIVIDE, torch.divide)]:
            dtype = host.dtype_for(*host.convert(operator, [a, b]))
            if torch.result_type(a, b) != torch.complex32:
                assert dtype == dtype_name(own(a, b)), (a, b)


@pytest.mark.parametrize("dtype", ["uint8", "int64", "float16", "bfloat16", "float32"])
@pytest.mark.parametrize(
    "other", [3, 0.1, torch.tensor(0.1, dtype=torch.float64), torch.tensor([3]).short()], ids=repr
)
def test_pytorchs_types_and_values(dtype, other):
    x = torch.arange(1, 40).to(getattr(torch, dtype))
    torch.testing.assert_close(lw.multiply(x, other), x * other)
    torch.testing.assert_close(lw.divide(x, other), x / other)


def test_the_default_floating_type_is_the_librarys():
    assert lw.length(np.array([3, 4])).dtype == np.float64
    assert lw.length(torch.tensor([3, 4])).dtype == torch.float32
    torch.set_default_dtype(torch.float64)
    try:
        assert lw.length(torch.tensor([3, 4])).dtype == torch.float64
    finally:
        torch.set_default_dtype(torch.float32)


def test_integers_are_converted_before_any_arithmetic():
    x = np.array([3, 4]) * 2**60
    assert lw.length(x) == 5 * 2.0**60
    assert lw.paired_cosine(x, x[::-1]) == pytest.approx(0.96)
    assert lw.length(np.uint64([2**64 - 1])) == 2.0**64


def test_integer_and_bool_products_are_numpys():
    rng = np.random.default_rng(0)
    for x in (rng.integers(-128, 128, (9, 3, 3), np.int8), rng.random((9, 3, 3)) < 0.5):
        assert_same_bits(lw.matmul(x, x), x @ x)
        assert_same_bits(lw.vecdot(x, x[0]), np.vecdot(x, x[0]))
        assert_same_bits(lw.transform(x, x[0, 0], x[0, 1]), x @ x[0, 0] + x[0, 1])
        assert_same_bits(lw.gram_triangle(x), lw.pack_triangle(x @ x.mT))
        assert_same_bits(lw.unpack_triangle(lw.pack_triangle(x)), np.triu(x))


@pytest.mark.parametrize("target", [*NUMPY_TYPES, "complex64"])
@pytest.mark.parametrize("dtype", ["bool", "uint8", "int64", "float32"])
def test_out_casts_within_its_kind_as_in_numpy(dtype, target):
    x, out = np.array([1, 0, 200]).astype(dtype), np.ones(3, target)
    if np.can_cast(dtype, target, "same_kind"):
        assert_same_bits(lw.add(x, x, out=out), np.add(x, x, out=out.copy()))
    else:
        with pytest.raises(TypeError, match=f"holds the {dtype} result.* got {target}"):
            lw.add(x, x, out=out)
