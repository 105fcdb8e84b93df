"""Which type each number has, and that the value is the one Python or NumPy gives."""

import operator

import numpy as np
import pytest
from kernel_text import function_from, kernel_from

import lanewise as lw

F32, U64 = np.float32, np.uint64
EDGES = [0, 1, 3, 5, 2**31, 2**32 + 7, 2**63 - 1, 2**63, 2**63 + 5, 2**64 - 2, 2**64 - 1]


def returning(expression, arguments="a, b", **options):
    count = len(arguments.partition(", *")[0].split(","))
    text = f"def loop({arguments}):\n    return {expression}\n"
    return kernel_from(text, f"{','.join(['()'] * count)}->()", **options)


def both(kernel, *inputs, **options):
    result = kernel(*inputs, **options)
    np.testing.assert_array_equal(kernel.reference(*inputs, **options), result, strict=True)
    return result


def test_a_product_of_uint64s_keeps_its_whole_range():
    kernel = returning("(a * b + 7) % 1000003")
    assert both(kernel, U64(4000000007), U64(3000000019)) == 708819
    signed_modulus = returning("(a * b + 7) % m", "a, b, m")
    assert both(signed_modulus, U64(4000000007), U64(3000000019), 1000003) == 708819


@pytest.mark.parametrize("symbol", ["+", "*", "//", "%", "&", "|", "^", "<", "<=", "==", "/"])
def test_uint64s_against_exact_integers(symbol, schedule):
    a, b = np.array(EDGES, U64)[:, None], np.array(EDGES[1:], U64)
    dtype = {"<": bool, "<=": bool, "==": bool, "/": float}.get(symbol, U64)
    exact = eval(f"a {symbol} b", {"a": a.astype(object), "b": b.astype(object)})
    expected = a / b if symbol == "/" else (exact.astype(object) % 2**64).astype(dtype)
    result = both(returning(f"a {symbol} b", out_dtypes=dtype), a, b)
    np.testing.assert_array_equal(result, expected, strict=True)


@pytest.mark.parametrize("function", [operator.lt, operator.ge, operator.ne, operator.mod])
def test_a_uint64_beside_a_signed_integer(function):
    a, b = np.array(EDGES, U64)[:, None], np.array([-(2**63), -7, -1, 1, 9, 2**63 - 1])
    symbol = {"lt": "<", "ge": ">=", "ne": "!=", "mod": "%"}[function.__name__]
    expected = function(a.astype(object), b.astype(object))
    assert both(returning(f"a {symbol} b"), a, b).tolist() == expected.tolist()


def test_a_difference_of_uint64s_is_signed():
    difference = returning("a - b")
    assert both(difference, U64(3), U64(5)) == -2
    assert both(difference, U64(2**64 - 1), U64(2**64 - 3)) == 2
    assert both(returning("a + b"), U64(3), -5) == -2
    for kernel, b in ((difference, U64(1)), (returning("a + b"), 1), (returning("a * b"), U64(1))):
        with pytest.raises(OverflowError, match="does not fit in int64"):
            kernel(U64(2**64 - 1), b)


def test_a_copy_of_a_uint64_and_a_shift():
    top = np.array(EDGES, U64)
    np.testing.assert_array_equal(both(returning("a", "a"), top), top, strict=True)
    assert both(returning("a >> 60", "a"), top).tolist() == [edge >> 60 for edge in EDGES]
    assert both(returning("float(a)", "a"), top).tolist() == list(map(float, EDGES))


def test_xorshift():
    @lw.kernel("()->()")
    def step(x):
        x = np.uint32(x)
        x ^= x << 13
        x ^= x >> 17
        x ^= x << 5
        return x

    result = both(step, 2463534242)
    assert (result, result.dtype) == (723471715, np.uint32)


@pytest.mark.parametrize(
    ("left", "right"),
    [
        ("uint8", "uint8"),
        ("int8", "uint8"),
        ("int16", "int8"),
        ("uint32", "int32"),
        ("uint64", "uint16"),
    ],
)
def test_cast_integers_are_numpys(left, right):
    parts = "x + y, x - y, x * y, x // (y | 1), x % (y | 1), x >> 3, x << 5, -x, ~x, abs(x), x < y"
    text = f"def loop(a, b):\n    x, y = np.{left}(a), np.{right}(b)\n    return {parts}\n"
    a, b = np.random.default_rng(0).integers(-(2**63), 2**63, (2, 200))
    results = kernel_from(text, "(),()->" + ",".join(["()"] * 11))(a, b)
    for result, expected in zip(results, function_from(text)(a, b), strict=True):
        np.testing.assert_array_equal(result, expected, strict=True)


def test_a_python_integer_must_fit_the_cast_type_beside_it():
    with pytest.raises(OverflowError, match="300 does not fit in uint8"):
        returning("np.uint8(a) + 300", "a")(1)


def test_python_floats_stay_float64_until_they_meet_the_data():
    start, x = 1.7e9, np.ones(3, F32)
    by_options = returning("x * (t1 - t0)", "x, *, t0, t1")
    by_globals = returning(
        "x * (T[1] - T[0] + U - 1.7e9)", "x", T=np.array([start, start + 20]), U=start + 40
    )
    for result in (both(by_options, x, t0=start, t1=start + 60), both(by_globals, x)):
        np.testing.assert_array_equal(result, 60 * x, strict=True)
    assert both(returning("x * (k / 3 - 5e7)", "x, k"), x, 150_000_003).tolist() == [1, 1, 1]


@pytest.mark.parametrize(("term", "expected"), [("float(x[i])", 3), ("x[i]", 0)])
def test_float_asks_for_a_sum_in_float64(term, expected):
    text = f"def loop(x):\n    s = 0.0\n    for i in range(3):\n        s += {term}\n    return s\n"
    result = both(kernel_from(text, "(n)->()"), F32([1e8, 3, -1e8]))
    assert (result, result.dtype) == (expected, F32)


@pytest.mark.parametrize(
    "expression", ["a * 10**23", "a / 2**64", "6.02 * 10**23 / a", "a < 10**30", "a > -(1 << 70)"]
)
def test_a_python_integer_past_64_bits_meets_a_float_whole(expression):
    assert both(returning(expression, "a"), 3.0) == eval(expression, {"a": 3.0})


def test_a_float32_constant_is_rounded():
    assert returning("np.float64(np.float32(0.1)) + a", "a")(0.0) == float(F32(0.1))


def test_an_integer_is_compared_with_a_float32_by_its_own_value(schedule):
    k = np.array([2**24 - 1, 2**24, 2**24 + 1, -(2**24) - 1, 2**40 + 1, 2**63 - 1, -(2**63)])
    x = np.concatenate([k.astype(F32), F32([np.nan, np.inf])])[:, None]
    for symbol in ("<", "<=", "==", "!=", ">"):
        exact = eval(f"a {symbol} b", {"a": k.astype(object), "b": x.astype(object)})
        assert returning(f"a {symbol} b")(k, x).tolist() == exact.tolist()
    assert returning("16777217 > a", "a")(F32(16777216))


def test_the_sign_of_an_integer_is_an_integer():
    result = both(returning("np.sign(a) * a", "a"), -(2**53) - 1)
    assert (result, result.dtype) == (2**53 + 1, np.int64)
    pick = kernel_from("def loop(x, d):\n    return x[1 + np.sign(d)]\n", "(n),()->()")
    assert pick([7, 8, 9], [-5, 0, 5]).tolist() == [7, 8, 9]


def test_fmod_of_the_lowest_integer():
    a, b = np.array([-(2**63), 5, -7, 7, -(2**63)]), np.array([3, -(2**63), 2, -2, -1])
    assert returning("np.fmod(a, b)")(a, b).tolist() == [-2, 5, -1, 1, 0]


@pytest.mark.parametrize(
    "expression", ["a * k", "a + k", "a // (k + 1)", "a >> k", "max(a, k)", "a if a >= k else k"]
)
def test_a_type_does_not_follow_the_value_of_an_option(expression):
    kernel = returning(expression, "a, *, k")
    assert {kernel(np.uint8(3), k=k).dtype for k in (0, 1, 2)} == {np.dtype(np.int64)}


@pytest.mark.parametrize(
    ("body", "dtype"),
    [
        ("return x[::-1].copy()", np.uint8),
        ("return np.where(x > 1, x, x[0])", np.uint8),
        ("y = x.copy()\n    y[0] = 300\n    return y", np.int64),
        ("return x + x", np.int64),
        ("return (x + 250).astype(np.uint8) + 3", np.uint8),
        ("y = np.zeros(len(x), np.int16)\n    y[:] = x\n    return y", np.int16),
        ("return x / 2", np.float64),
    ],
)
def test_the_type_of_a_returned_array(body, dtype):
    assert (
        both(kernel_from(f"def loop(x):\n    {body}\n", "(n)->(n)"), np.uint8([1, 200])).dtype
        == dtype
    )


def test_a_cell_that_is_a_loops_target_follows_its_index():
    @lw.kernel("()->(2)")
    def count(_, out):
        k = 0
        for out[k] in range(1, 3):
            k = 1

    assert count(0).tolist() == [1, 2]


@pytest.mark.parametrize("n", [3, 40])
def test_a_cell_that_its_loop_also_sets_is_not_fused(n, schedule):
    @lw.kernel("(n),(n)->(n)")
    def crossed(a, b, out):
        for i in range(len(a)):
            out[i] = a[i - 2] * b[i - 1]
            out[i] -= a[i - 1] * b[i - 2]

    x = np.random.default_rng(0).random((20, n))
    assert not crossed(x, x).any()
