"""What a kernel may not do, at compile time and while it runs."""

import inspect
import math
import re

import numpy as np
import pytest
from kernel_text import kernel_from

import lanewise as lw

ROWS = np.ones((5, 3))

# The marked line is the one to be quoted.
UNSUPPORTED = {
    "y = x[0.5]": "use int",
    "y = x[x[0] > 0]": r"write int\(flag\)",
    "y = ~(len(x) > 0)": "write `not`",
    "y = x[0, 0]": "only the axes of its signature",
    "y = x[0][0]": "cannot index a float",
    "y = x[0] & 1": "not floats",
    "y = float(x[0] * 1j)": "float does not take complex numbers",
    "y = len(x) // 10000000000000000000000": "write it as a float",
    "y = missing": "missing is not defined",
    "y = y + 1": "give it a value first",
    "y = math.sqrt(1, 2)": "does not take these arguments",
    "y = np.zeros(3, object)": "not object",
    "y, z = 1, 2, 3": "expected 2 values",
    "print(x)": r"kernel\.reference",
    "import no_such_module": "top of the file",
    "global TABLE; TABLE = 1": "only its outputs",
    "yield 1": "not supported",
    "raise 3": "an exception class",
    "return x": "an output with 0 axes",
    "y = {x[0]: 2}": "keys must be literals",
    "y = {1, x[0]}": "use numbers, arrays and tuples",
    "y = np.fft.fft(x)": "cannot be called in a kernel",
    "y = x.tobytes()": r"\.tobytes is not supported on an array",
    "y = x.sum(axis=len(x))": "known while compiling",
    "y = np.sum(x, order=1)": r"do not fit np\.sum",
    "y = [1, 2] - 1": r"use np\.array",
    "y = x[0] is x[1]": "use == on numbers",
    "TABLE[0] = 1": "read-only",
    "y = np.zeros(3, int); y += 0.5": "float into an array of integers",
    "with np.errstate(under='raise'):\n        pass": "does not act on",
    "for v in x[0]:\n        pass": "cannot loop over a float",
    "with x:\n        pass": "around the call",
    "class Inner:\n        pass": "remove it",
    "match 1:\n        case [y]: pass": "if and elif",
    "for i in range(2.5):\n        pass": "expected an integer",
    "for i in lw.grid(3):\n        break": "loop over range",
    "for i in lw.grid(3):\n        total *= x[i]": "total is carried",
}


@pytest.mark.parametrize(("code", "advice"), UNSUPPORTED.items())
def test_unsupported_code_is_quoted_with_advice(code, advice):
    text = f"def loop(x):\n    total = 0\n    {code}\n    return total\n"
    with pytest.raises(lw.KernelError, match=advice) as caught:
        kernel_from(text, "(n)->()", TABLE=np.ones(3))(ROWS)
    assert '  File "<text ' in str(caught.value)
    assert f"line 3, in loop\n    {code.splitlines()[0]}" in str(caught.value)


def test_every_line_that_is_refused_is_listed_once():
    text = """
        def helper(v):
            return v.tobytes()

        def loop(x):
            spectrum = np.fft.fft(x)
            total = spectrum[0] + 1
            while open("file"):
                print(x)
            return helper(x) + helper(x) + total
    """
    with pytest.raises(lw.KernelError) as caught:
        kernel_from(text, "(n)->()")(ROWS)
    assert re.findall(r"line (\d+), in", str(caught.value)) == ["5", "7", "8", "2"]
    assert len(caught.traceback) < 20


@pytest.mark.parametrize("line", ["out = np.zeros(len(x))", "out = x * 2", "out, y = x, 1"])
def test_an_output_that_is_replaced_is_refused(line):
    text = f"def loop(x, out):\n    {line}\n    out[0] = 1\n"
    with pytest.raises(lw.KernelError, match="the output would stay zero"):
        kernel_from(text, "(n)->(n)")(ROWS)


def test_an_output_may_trade_places_with_scratch():
    @lw.kernel("(n)->(n)")
    def twice(x, out):
        other = np.zeros(len(x))
        out, other = other, out
        out[0] = 2 * x[0]
        other[1] = out[0]

    assert twice([4, 5]).tolist() == [0, 8]


def is_even(n):
    return n == 0 or is_odd(n - 1)


def is_odd(n):
    return n != 0 and is_even(n - 1)


def test_recursion_is_refused_at_the_call_that_closes_the_circle():
    with pytest.raises(lw.KernelError, match="recursion is not supported") as caught:
        lw.kernel("()->()")(is_even)(3)
    line = inspect.getsourcelines(is_odd)[1] + 1
    assert f'"{__file__}", line {line}, in is_odd\n    return n != 0 and' in str(caught.value)


def test_a_kernel_that_calls_itself_is_refused():
    @lw.kernel("()->()")
    def factorial(n):
        return 1 if n == 0 else n * factorial(n - 1)

    with pytest.raises(lw.KernelError, match="return 1 if n == 0"):
        factorial(3)


@pytest.mark.parametrize(
    ("text", "signature", "problem"),
    [
        ("def loop(x, y, z): pass", "(n)->(n)", "needs 1 positional parameters"),
        ("def loop(x, out): pass", "(n)->(m)", "m in .* comes from no input"),
        ("def loop(x): return 1, 2", "(n)->()", "returns a tuple of 2"),
        ("def loop(x): pass", "(n)->()", "returns None"),
    ],
)
def test_the_function_must_fit_its_signature(text, signature, problem):
    with pytest.raises(lw.KernelError, match=problem):
        kernel_from(text, signature)(ROWS)


def nested(header, depth):
    heads = "".join(f"{' ' * (k + 1)}{header}\n" for k in range(depth))
    return f"def loop(x):\n{heads}{' ' * (depth + 1)}x += 1\n return x\n"


def doubling(levels):
    helpers = (f"def h{k + 1}(x):\n return h{k}(h{k}(x))\n" for k in range(levels))
    return f"def h0(x):\n return x\n{''.join(helpers)}loop = h{levels}\n"


def chained(levels):
    helpers = (f"def h{k + 1}(x):\n return h{k}(x)\n" for k in range(levels))
    return f"def h0(x):\n return x\n{''.join(helpers)}loop = h{levels}\n"


def branching(levels):
    """Each helper is reached by two paths, so walking them all would never end."""
    helpers = (
        f"def {name}{k + 1}(x):\n return g{k}(x) + h{k}(x)\n"
        for k in range(levels)
        for name in "gh"
    )
    return f"def h0(x):\n return x\ng0 = h0\n{''.join(helpers)}loop = h{levels}\n"


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("def loop(x):\n" + f" x += 1  # {'.' * 100}\n" * 1000 + " return x\n", "limit of 100000"),
        (doubling(40), "more than 10000 statements"),
        (branching(40), "more than 10000 statements"),
        (chained(400), "nested too deeply"),
        (nested("for i in range(2):", 15), "nested too deeply"),
        ("def loop(x):\n return " + "+".join("x" * 900) + "\n", "nested too deeply"),
    ],
    ids=["text", "inlining", "paths", "helpers", "loops", "expression"],
)
def test_a_kernel_past_a_limit_is_refused(text, problem):
    with pytest.raises(lw.KernelError, match=problem):
        kernel_from(text, "()->()")(1.0)


def test_names_in_user_code_mean_nothing_to_generated_code(schedule):
    text = """
        def realloc(entry, *, double):
            return entry * double

        def row(define, ptr, i64, *, self=2, größe=0.5):
            for blockIdx in range(len(define)):
                __global__ = sinf = define[blockIdx]
                assert sinf < 9, '"\\n}\\n@entry = global i8 0 {0} %s */'
                i64[blockIdx] = realloc(math.sin(__global__), double=ptr) + self + größe

        row.__name__ = 'entry"() {\\n*/ #error'
        loop = row
    """
    kernel = kernel_from(text, "(void),()->(void)")
    np.testing.assert_allclose(kernel(ROWS, 3), 3 * math.sin(1) + 2.5)
    assert "#error" not in kernel.source("llvm", ROWS, 3) + kernel.source("cuda", ROWS, 3)
    with pytest.raises(AssertionError) as caught:
        kernel(9 * ROWS, 3)
    assert caught.value.args == ('"\n}\n@entry = global i8 0 {0} %s */',)


@lw.kernel("(n),(),()->(n)")
def move(x, source, target, out):
    value = x[source]
    out[target] = value


@pytest.mark.parametrize("index", [3, -4, 2**40, 2**63 - 1, -(2**63)])
@pytest.mark.parametrize("offset", [2, 3], ids=["load", "store"])
def test_an_index_out_of_range_names_its_line_and_item(index, offset, schedule):
    indices = np.zeros((2, 50), np.int64)
    indices[offset - 2, [21, 40]] = index
    lines, first = inspect.getsourcelines(move.__wrapped__)
    with pytest.raises(IndexError, match=f"index {index} .* size 3 in item .?21") as caught:
        move(ROWS[0], *indices)
    assert f"line {first + offset}, in move\n    {lines[offset].strip()}" in str(caught.value)


def test_no_index_fits_an_empty_axis(schedule):
    with pytest.raises(IndexError, match="size 0"):
        move(np.ones((9, 0)), 0, 0)


@lw.kernel("(),()->()")
def corner(rows, columns):
    table = np.ones((rows, columns))
    table[rows // 2, columns // 2] = 5
    return table[-1, -1]


@pytest.mark.parametrize("sizes", [(2**40, 1), (2**32, 2**32), (2**62, 4), (2**48, 2**48)])
def test_huge_scratch_is_a_memory_error(sizes, schedule):
    rows, columns = np.full((2, 9), 2)
    rows[5], columns[5] = sizes
    with pytest.raises(MemoryError):
        corner(rows, columns)
    assert corner(np.arange(1, 10), np.full(9, 2)).tolist() == [5, 5] + [1] * 7


def test_a_negative_size_is_a_value_error():
    with pytest.raises(ValueError, match="-1 is negative"):
        corner(-1, 2)


class Negative(Exception):
    pass


@lw.kernel("()->()")
def root(x):
    if x < 0:
        raise Negative(f"{x:.2f} is negative", x)
    return math.sqrt(x)


def test_one_raise_in_a_large_batch_reaches_the_caller(schedule):
    x = np.ones(1_000_000)
    x[876_543] = -1.5
    with pytest.raises(Negative) as caught:
        root(x)
    assert caught.value.args == ("-1.50 is negative", -1.5)
    assert "876543" in caught.value.__notes__[0]


def test_a_name_or_result_that_some_path_leaves_unset_is_an_error(schedule):
    @lw.kernel("()->()")
    def partial(x):
        if x > 0:
            y = x
        if x < 5:
            return y

    assert partial([1, 2]).tolist() == [1, 2]
    with pytest.raises(UnboundLocalError, match="y is read before"):
        partial([1, -1])
    with pytest.raises(TypeError, match="without returning"):
        partial([1, 5])
