"""Every function and operator of the language, beside its counterpart in Python or NumPy."""

import itertools
import math
from fractions import Fraction

import numpy as np
import pytest
import torch
from kernel_text import kernel_from
from scipy import special

import lanewise as lw

REALS = [0.0, -0.0, 0.3, -0.7, 0.5, 1, -1, 1.5, 2.5, -2, 7.25, -31.5, 1e-30, 1e30]
REALS += [math.inf, -math.inf, math.nan]
INTEGERS = [0, 1, -1, 2, 3, -3, 7, -12, 64, 2**31, -(2**40) - 1, 2**63 - 1, -(2**63)]

INVERSES = ["sin", "cos", "tan", "sinh", "cosh", "tanh"]
SAME_NAME = ["sqrt", "cbrt", "exp", "exp2", "expm1", "log", "log2", "log10", "log1p", "fabs"]
SAME_NAME += ["degrees", "radians", "isnan", "isinf", "isfinite", *INVERSES]
# Each expression, with what gives its value where Python would raise.
UNARY = {
    **{f"{module}.{name}(a)": f"np.{name}(a)" for name in SAME_NAME for module in ("math", "np")},
    **{
        f"{stem}{name}(a)": f"np.arc{name}(a)" for name in INVERSES for stem in ("math.a", "np.arc")
    },
    **{f"math.{name}(a)": f"special.{name}(a)" for name in ("erf", "erfc")},
    **{f"np.{name}(a)": None for name in ("floor", "ceil", "trunc", "rint", "round")},
    **{f"np.{name}(a)": None for name in ("sign", "square", "abs")},
    "np.rad2deg(a)": None,
    "np.deg2rad(a)": None,
    "np.clip(a, -1, 2)": None,
    "np.clip(a, None, 2)": None,
    "np.clip(1, a, 2)": None,
    "a * float('-inf')": None,
    "-a": None,
    "abs(a)": None,
    "a ** 2": None,
    "a ** 5": None,
    "a ** -1": None,
    "a ** -2": None,
    "a ** 0": None,
    "math.modf(a)[0]": "np.modf(a)[0]",
    "math.modf(a)[1]": "np.modf(a)[1]",
    "math.frexp(a)[0]": "np.frexp(a)[0]",
    "math.frexp(a)[1]": "np.frexp(a)[1]",
    "math.ldexp(a, -3)": "np.ldexp(a, -3)",
    "math.ulp(a)": "np.where(np.isinf(a), np.inf, np.spacing(abs(a)))",
}
BINARY = {
    **{f"a {symbol} b": None for symbol in ("+", "-", "*", "/", "//", "%", "<", "<=", "==", "!=")},
    **{
        f"math.{name}(a, b)": f"np.{name}(a, b)"
        for name in ["hypot", "fmod", "copysign", "nextafter"]
    },
    **{f"np.{name}(a, b)": None for name in ["hypot", "fmod", "remainder", "arctan2", "isclose"]},
    "np.minimum(a, b) + 0.0": None,
    "np.maximum(a, b) + 0.0": None,
    "math.atan2(a, b)": "np.arctan2(a, b)",
    "math.log(a, b)": "np.log(a) / np.log(b)",
    "min(a, b)": "np.where(b < a, b, a)",
    "max(a, b)": "np.where(b > a, b, a)",
    "a and b": "np.where(a != 0, b, a)",
    "a or b": "np.where(a != 0, a, b)",
}


def all_in_one(expressions, inputs, out_dtypes=None):
    """One kernel for them all, since each compile takes time."""
    stores = "".join(f"    out[{k}] = {text}\n" for k, text in enumerate(expressions))
    names = ", ".join("abc"[: len(inputs)])
    signature = ",".join(["()"] * len(inputs)) + f"->({len(expressions)})"
    return kernel_from(f"def loop({names}, out):\n{stores}", signature, out_dtypes)


def value_of(text, *inputs):
    with np.errstate(all="ignore"):
        return eval(text, {"math": math, "np": np, "special": special}, dict(zip("abc", inputs)))  # noqa: B905


def pairs(first, second, dtype):
    return list(np.array(list(itertools.product(first, second)), dtype).T.copy())


def assert_close_with_signs(results, expected, text):
    np.testing.assert_allclose(results, expected, 8 * np.finfo(results.dtype).eps, err_msg=text)
    zeros = expected == 0
    assert np.array_equal(np.signbit(results[zeros]), np.signbit(expected[zeros])), text


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("table", [UNARY, BINARY], ids=["unary", "binary"])
def test_floating_functions_follow_numpy(table, dtype, schedule):
    inputs = [np.array(REALS, dtype)] if table is UNARY else pairs(REALS, REALS, dtype)
    results = all_in_one(table, inputs)(*inputs)
    assert results.dtype == dtype
    for column, (text, counterpart) in zip(results.T, table.items(), strict=True):
        assert_close_with_signs(column, value_of(counterpart or text, *inputs).astype(dtype), text)


@pytest.mark.parametrize("table", [UNARY, BINARY], ids=["unary", "binary"])
def test_the_uncompiled_function_gives_the_same_special_values(table):
    inputs = [np.array(REALS)] if table is UNARY else pairs(REALS, REALS, float)
    kernel = all_in_one(table, inputs)
    np.testing.assert_allclose(kernel.reference(*inputs), kernel(*inputs), 1e-14)


def test_functions_that_numpy_lacks_follow_math(schedule):
    table = ["math.gamma(a)", "math.lgamma(a)", "math.remainder(a, b)", "math.pow(a, b)", "a ** b"]
    table += ["math.isclose(a, b)", "math.isclose(a, b, rel_tol=0.5)", "math.hypot(a, b, 2)"]
    table += ["math.dist((a, 1), (b, 3))", "math.prod((a, b), start=2)", "math.fsum((a, b, -a))"]
    table += ["a ** 0.5", "divmod(a, b)[1]", "math.pi * a + math.e", "max(a, b, 1)"]
    newer = {"fma": "math.fma(a, b, -(a * b))", "sumprod": "math.sumprod((a, 2), (b, 3))"}
    table += [text for name, text in newer.items() if hasattr(math, name)]
    inputs = pairs(REALS, REALS, float)
    results = all_in_one(table, inputs)(*inputs)
    for column, text in zip(results.T, table, strict=True):
        compared = 0
        for result, a, b in zip(column, *(array.tolist() for array in inputs), strict=True):
            try:
                expected = float(value_of(text, a, b))
            except (ValueError, ArithmeticError, TypeError):
                assert not math.isfinite(result), (text, a, b)
            else:
                assert result == pytest.approx(expected, 1e-14, 0, True), (text, a, b)
                compared += 1
        assert compared > 100


def test_every_function_of_math_is_in_the_language():
    from lanewise._compiler.frontend.registry import name_of

    functions = {name for name in dir(math) if name[0] != "_" and callable(getattr(math, name))}
    assert {name for name in functions if not name_of(getattr(math, name))} == set()


def test_integer_operators_are_pythons_wrapped_to_64_bits(schedule):
    table = [f"a {symbol} b" for symbol in ("+", "-", "*", "&", "|", "^", "<", ">=")]
    table += ["a // (b or 1)", "a % (b or 1)", "a // 4", "a % 4", "a // -3", "a % 7", "-a", "~a"]
    table += ["a << b % 70", "a >> b % 70", "a ** (b % 5)", "a ** 3", "abs(a)", "min(a, b)"]
    table += ["(a > 0) + (b > 0)", "not a", "math.floor(a)", "round(a)"]
    inputs = pairs(INTEGERS, INTEGERS, np.int64)
    results = all_in_one(table, inputs)(*inputs)
    assert results.dtype == np.int64
    for column, text in zip(results.T, table, strict=True):
        exact = [value_of(text, a, b) for a, b in itertools.product(INTEGERS, INTEGERS)]
        assert column.tolist() == [(value + 2**63) % 2**64 - 2**63 for value in exact], text


def test_integer_functions_follow_math(schedule):
    table = ["math.gcd(a - 9, b)", "math.gcd(a, b, 12)", "math.gcd(-a)", "math.lcm(a, -b)"]
    table += ["math.isqrt(a ** 14 + b)", "math.comb(3 * a, b)", "math.perm(a, b)", "math.perm(a)"]
    table += ["math.factorial(a)", "np.fmod(a - 9, b + 1)", "np.sign(a - b)", "int(a / -4)"]
    table += ["round(a / 2)", "math.floor(-a / 4)", "math.ceil(a / 4)", "math.trunc(-a / 4)"]
    inputs = pairs(range(21), range(21), np.int64)
    results = all_in_one(table, inputs)(*inputs)
    for column, text in zip(results.T, table, strict=True):
        exact = [value_of(text, a, b) for a, b in itertools.product(range(21), range(21))]
        assert column.tolist() == exact, text


@pytest.mark.parametrize(
    ("text", "value", "kind"),
    [
        ("1 // a", 0, ZeroDivisionError),
        ("1 % a", 0, ZeroDivisionError),
        ("2 ** a", -1, ValueError),
        ("1 << a", -1, ValueError),
        ("math.factorial(a)", 21, OverflowError),
        ("math.isqrt(a)", -1, ValueError),
        ("int(a)", math.nan, ValueError),
        ("math.floor(a)", math.inf, OverflowError),
        ("round(a)", 1e19, OverflowError),
    ],
)
def test_integer_arithmetic_raises_where_it_has_no_answer(text, value, kind):
    with pytest.raises(kind, match="in item"):
        all_in_one([text], [value])([1, value])


@lw.kernel("(n)->()")
def exact_sum(x):
    return math.fsum(x)


def test_fsum_is_correctly_rounded(schedule):
    rng = np.random.default_rng(0)
    x = rng.choice([-1.0, 1.0, 3.0], (2000, 6)) * 2.0 ** rng.choice(
        [0, 1, -53, -54, -110], (2000, 6)
    )
    x[:500] = rng.normal(size=(500, 6)) * 10.0 ** rng.integers(-20, 20, (500, 6))
    assert exact_sum(x).tolist() == [float(sum(map(Fraction, row))) for row in x]


def test_derivatives_of_functions_are_pytorchs():
    names = "sqrt exp exp2 expm1 log log2 log10 log1p sin cos tan asin acos atan sinh cosh tanh"
    names += " asinh atanh erf erfc"
    table = {f"math.{name}(a)": f"a.{name}()" for name in names.split()}
    table |= {f"math.{name}(a, b)": f"a.{name}(b)" for name in ("atan2", "hypot", "fmod", "pow")}
    table |= {f"np.{name}(a, 0.5)": f"a.{name}(0 * a + 0.5)" for name in ("minimum", "maximum")}
    table |= dict.fromkeys(["a / b", "b % a", "a ** 3", "a ** 0.5", "a ** -2", "abs(a - 0.5)"])
    table |= {
        "math.acosh(1 + a)": "(1 + a).acosh()",
        "math.cbrt(a)": "a ** (1 / 3)",
        "math.copysign(a, -b)": "-a",
        "math.ldexp(a, 3)": "8 * a",
        "np.clip(a, 0.5, 0.8)": "a.clamp(0.5, 0.8)",
        "math.fsum((a, b, a))": "2 * a + b",
        "math.modf(b)[0]": "b.frac()",
        "math.remainder(b, a)": "b - a * (b / a).round()",
    }
    inputs = tuple(torch.tensor([[0.2, 0.5, 0.9], [1.33, 0.7, 2.2]], dtype=torch.float64))

    def in_torch(a, b):
        return torch.stack([value_of(own or text, a, b) for text, own in table.items()], -1)

    kernel = all_in_one(table, inputs)
    expected = torch.autograd.functional.jacobian(in_torch, inputs)
    torch.testing.assert_close(torch.autograd.functional.jacobian(kernel, inputs), expected)
    torch.testing.assert_close(torch.func.jacfwd(kernel, (0, 1))(*inputs), expected)
