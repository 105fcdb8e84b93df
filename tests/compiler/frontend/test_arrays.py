"""Arrays as values: each function must give what plain NumPy gives for one item."""

import textwrap
from collections import namedtuple

import numpy as np
import pytest
from kernel_text import function_from, kernel_from

import lanewise as lw

Point = namedtuple("Point", "x y")
NAMES = {
    "TABLE": np.arange(12.0).reshape(3, 4) / 4,
    "WEIGHTS": [0.5, 0.25, 2.0],
    "ORIGIN": Point(1.0, -2.0),
    "Point": Point,
    "MODES": {"double": 2.0, "half": 0.5},
}

# Each body sees a vector x, a square matrix a of the same size, and integers p from 0 to n - 1.
BODIES = {
    "slices": "return x[1:] - x[:-1], x[::-2], x[-3:][::2], a[1:, ::2].T",
    "slices from the data": "return x[p[0] : p[1] + 2].sum(), x[p[1] - 3 :: -1 - p[2]].sum()",
    "steps of either sign": "return (x[p[0] : p[1] - 2 : 2 * p[2] - 3] * 2).sum()",
    "new axes": "return x[:, None] * x[None] + a[..., 0], a[None, ..., None][0]",
    "reshapes": "return a.reshape(-1)[::3], a.T.ravel(), a.ravel().reshape(len(x), -1), x.flat[2]",
    "a write through a reshape": "b = a * 1\nb.ravel()[::2] = 7\nb.T.flat[1] = 9\nreturn b",
    "a shift to the right": "x[1:] = x[:-1]\nreturn x",
    "a shift with arithmetic": "x[1:] += x[:-1]\nx[:] = x[::-1] * x\nreturn x",
    "adding a transpose in place": "a += a.T\na -= a[0]\na /= a[1, 1] + 100\nreturn a",
    "an expression kept across a store": "t = x * 1\nd = t + x\nt[0] = 100\nreturn d, t",
    "an expression read before a store in a loop": """
        t, total = x * 1, 0.0
        d = t + 1
        for i in range(len(x)):
            total += d[0]
            t[0] += 1
        return total
    """,
    "a store through a view of an expression": "d = x + 1\ne = d[1:]\ne[0] = 50\nreturn d",
    "swapping rows": "a[0], a[1] = a[1].copy(), a[0].copy()\na[1], a[2] = a[2], a[1]\nreturn a",
    "index arrays": "return x[p], a[p], a[p, p], a[:, p], a[p[:, None], p], a[[0, -1], 1:]",
    "index arrays apart": "b = a[:, None, :] * x[:, None]\nreturn b[p, :, 0], b[0, :, p[:2]]",
    "repeated indices": "x[p] += 1\nq = p.copy()\nq[q] = q[::-1]\nreturn x, q",
    "masks": "x[x < 0] = 0\na[a > 1] *= 2\na[x > 1] = x\nreturn x, a, a[a < 0].sum()",
    "a mask that its store changes": "x[x[::-1] > 0] = -1\nreturn x",
    "a selection in a branch": "if x[0] > 0:\n    x = x[x > -1]\nreturn x.sum(), len(x)",
    "logic": "m = (x > 0) & ~(x > 2)\nreturn m, m + m, np.where(m, x, 0), p // (p + 1)",
    "rebinding in a loop": "for _ in range(p[0] + 1):\n    x = a @ x / 8 + 1\nreturn x",
    "two arrays that trade places": """
        before = x * 0
        for _ in range(p[1]):
            before, x = x, x + before[::-1]
        return before, x
    """,
    "the old value beside the new": """
        old = x * 0
        while x.sum() < 40:
            old = x
            x = abs(x) * 2 + 1
        x /= 2
        return old, x
    """,
    "an array that shrinks": "while len(x) > 1:\n    x = (x[1:] + x[:-1]) / 2\nreturn x[0]",
    "an array that grows": """
        y = x[:1]
        for v in x:
            y = np.concatenate((y, [v * y[-1]]))
        return y.sum(), len(y)
    """,
    "a number that becomes an array": """
        total = 0
        for row, w in zip(a, x):
            if w > 0:
                total += row * w
            total = total + row
        return total
    """,
    "two returns": "if x[0] > 0:\n    return x * 2\nif x[1] > 0:\n    return a[0]\nreturn -x",
    "a return from a loop": "for row in a:\n    if row[0] > 1:\n        return row + 1\nreturn x",
    "a conditional": "y = x if p[0] else a[1] - x\nreturn y",
    "chains of products": "return a @ a.T @ a @ x, x @ a @ x, (a[None] @ a[:, :, None])[..., 0]",
    "reductions": """
        return a.sum(axis=0), a.max(1, keepdims=True), a.argmin(), a.mean((0, 1)), (a > 0).all(-1)
    """,
    "literals": "c = x[0]\nreturn np.array([[c, 1], [2, -c]]) @ [1, c], np.array([x, a[0]])",
    "constants": "return TABLE @ x[:4], TABLE.T[p[0] % 4], x[:3] * WEIGHTS, ORIGIN.y",
    "named tuples": "point = Point(x[0], y=x[1:])\nreturn point.x * point[1]",
    "loops over arrays": """
        total = 0.0
        for k, (u, v) in enumerate(zip(x, reversed(x)), 1):
            total += k * u - v
        for w in (1, 0.5):
            for cell in a.flat:
                if cell > 2:
                    break
                total += w * cell
        return total
    """,
    "a loop over a tuple with a break": """
        for f in (np.abs, np.square, np.floor):
            x = f(x)
            if x[0] > 1:
                break
        return x
    """,
    "comprehensions": """
        rows = [[u * v for u in x] for v in x]
        return np.array(rows), sum(v * v for v in x if v > 0), max(abs(v) for v in x)
    """,
    "lists": """
        kept = []
        for v in x:
            if v > 0:
                kept.append(v)
        kept.append(1)
        kept[0] += 1
        zeros = [0.0] * len(x)
        zeros[p[0]] = kept[-1] + len(kept)
        return sum(kept), np.array(zeros)
    """,
    "a list of arrays": """
        path = [x]
        for k in range(len(x) - 1):
            path.append(path[-1] * 0.5 + k)
        return np.array(path)
    """,
    "nested functions": """
        def twice(f, v, scale=2):
            return f(f(v)) * scale
        shift = 0.0
        def moved(v):
            return v + shift
        for k in range(p[0] + 1):
            x = twice(moved, x, scale=0.5)
            shift = k + 1.0
        return x, twice(lambda v: v[::-1], x)
    """,
    "a helper that changes its argument": """
        def clear(v, *others, **options):
            v[options["place"]] = others[0]
        clear(a[1], 3.0, place=2)
        clear(a.T[0], 4.0, place=1)
        return a
    """,
    "arrays with no axes": """
        y = np.asarray(x[0])
        y[y < 0] = 5
        y += 1
        return y[()] + y.ndim
    """,
    "decided while compiling": """
        if isinstance(x, np.ndarray) and x.ndim == 1 and a.shape == (len(x), len(x)):
            with np.errstate(all="ignore"):
                try:
                    return x * MODES["Triple".lower()]
                except KeyError:
                    return x * np.finfo(x.dtype).eps
        return open("never translated")
    """,
    "arrays that become the outputs": """
        y, z, q = np.zeros(len(x)), np.full(a.shape, -0.0), np.zeros(len(x), int)
        y[1:] = x[1:]
        z[0] = 1 / z[1]
        q[p] = 1
        return y, y, y[::-1], z, z.T, q, np.ones(len(x))
    """,
    "joining": "return np.r_[x, 1, x[:2]], np.c_[a, x], np.concatenate([a, a * 2], axis=1)",
}


def items(n, count=9):
    rng = np.random.default_rng(n)
    x, a = (rng.integers(-10, 11, (count, *[n] * rank)) / 4 for rank in (1, 2))
    return x, a, rng.integers(0, n, (count, n))


def text_of(body):
    return "def loop(x, a, p):\n" + textwrap.indent(textwrap.dedent(body).strip(), "    ")


def by_python(function, inputs):
    rows = [function(*(x.copy() for x in item)) for item in zip(*inputs, strict=True)]
    return [
        np.array(part)
        for part in zip(*(r if type(r) is tuple else (r,) for r in rows), strict=True)
    ]


def signature_for(expected, n):
    sizes = ([{n: "n"}.get(size, str(size)) for size in part.shape[1:]] for part in expected)
    outputs = (f"({','.join(core)})" for core in sizes)
    return f"(n),(n,n),(n)->{','.join(outputs)}"


# A small size is unrolled into plain values, and a large one stays in loops and memory.
@pytest.mark.parametrize(("n", "schedule"), [(4, "across"), (35, "within")], indirect=["schedule"])
@pytest.mark.parametrize("name", BODIES)
def test_it_gives_what_numpy_gives(name, n, schedule):
    text, inputs = text_of(BODIES[name]), items(n)
    expected = by_python(function_from(text, **NAMES), inputs)
    kernel, before = (
        kernel_from(text, signature_for(expected, n), **NAMES),
        [x.copy() for x in inputs],
    )
    for run in (kernel, kernel.reference):
        results = run(*inputs)
        for result, wanted in zip(
            results if type(results) is tuple else [results], expected, strict=True
        ):
            np.testing.assert_allclose(result, wanted, 1e-12, 1e-12, strict=True)
    assert all(map(np.array_equal, inputs, before))


def test_a_shift_within_an_output():
    @lw.kernel("(n)->(n)")
    def shifted(x, out):
        out[:] = x
        out[1:] = out[:-1]

    assert shifted([1, 2, 3, 4]).tolist() == [1, 1, 2, 3]


@pytest.mark.parametrize(
    "body",
    [
        "return np.argmin(((a - x) ** 2).sum(axis=1))",
        "d = a - x\nreturn np.sqrt((d * d).sum(1)).min()",
        "w = np.exp(-((a - x) ** 2).sum(1))\nreturn (w * a[:, 0]).sum()",
    ],
)
def test_an_expression_that_is_reduced_takes_no_memory(body):
    kernel = kernel_from(text_of(body), "(d),(m,d),(d)->()")
    assert "scratch" not in kernel.source("ir", np.ones(40), np.ones((50, 40)), np.ones(40, int))


def test_an_array_that_is_returned_whole_is_not_copied():
    body = "y = np.zeros(len(x))\nfor i in range(1, len(x)):\n    y[i] = y[i - 1] + x[i]\nreturn y"
    kernel, inputs = kernel_from(text_of(body), "(n),(n,n),(n)->(n)"), items(40)
    assert "scratch" not in kernel.source("ir", *inputs)
    expected = np.cumsum(inputs[0], 1) - inputs[0][:, :1]
    np.testing.assert_array_equal(kernel(*inputs, out=np.full((9, 40), 7.0)), expected)


def test_a_costly_cell_is_computed_once():
    kernel = kernel_from(text_of("e = np.exp(x)\nreturn e / e.sum() + e"), "(n),(n,n),(n)->(n)")
    assert kernel.source("ir", *items(40)).count(" exp") == 1


@pytest.mark.parametrize(
    ("body", "error", "message"),
    [
        ("return x + x[1:]", ValueError, r"shapes \(4,\) \(3,\)"),
        ("x[1:] = x\nreturn x", ValueError, r"shape \(4,\) into \(3,\)"),
        ("return a @ x[1:]", ValueError, r"shapes \(4, 4\) and \(3,\) are not aligned"),
        ("return x[1:]", ValueError, r"returns shape \(3,\), where the signature .* gives \(4,\)"),
        ("return a.reshape(3, -1)[0]", ValueError, r"reshape an array of shape \(4, 4\)"),
        ("return x[p + 2]", IndexError, "out of bounds for axis 0 with size 4"),
        ("return a[0][x[1:] > 0]", IndexError, r"a mask of shape \(3,\)"),
        ("return x if x > 0 else -x", ValueError, "is ambiguous"),
        ("return x + x[:0].max()", ValueError, "an empty array"),
        ("return a.sum(axis=2)", np.exceptions.AxisError, "axis 2 is out of bounds"),
    ],
)
def test_shapes_that_do_not_match_name_their_line(body, error, message):
    with pytest.raises(error, match=message) as caught:
        kernel_from(text_of(body), "(n),(n,n),(n)->(n)")(*items(4))
    assert f"line 2, in loop\n    {body.splitlines()[0]}" in str(caught.value)


@pytest.mark.parametrize(
    "body",
    [
        "y = x\nif p[0]:\n    y = -x\ny[0] = 1\nreturn x",
        "y = x\nfor _ in range(p[0]):\n    y = -y\nx[0] = 1\nreturn y",
        "y = x * 1\nz = x * 2\nfor _ in range(p[0]):\n    y += 1\n    y = z = y * 2\nreturn y + z",
        "y, z = x + 1, x + 2\n(y, z)[p[0] % 2][0] = 1\nreturn y",
        "path = []\nfor _ in x:\n    x += 1\n    path.append(x)\nreturn path[0]",
        "y = a.T.ravel()\ny[0] = 1\nreturn a[0]",
    ],
)
def test_a_write_that_python_might_show_under_another_name_is_refused(body):
    with pytest.raises(lw.KernelError, match=r"write to a \.copy\(\)"):
        kernel_from(text_of(body), "(n),(n,n),(n)->(n)")(*items(4))


def test_a_table_that_changes_in_place_is_never_stale():
    table, weights = np.array([1.0, 2.0]), [3.0]

    @lw.kernel("()->()")
    def look_up(k):
        return table[k] * weights[0]

    assert look_up([0, 1]).tolist() == [3, 6]
    table[1] = 5
    assert look_up([0, 1]).tolist() == [3, 15]
    weights[0] = 1.0
    assert look_up([0, 1]).tolist() == [1, 5]
    table = np.zeros(2**16 + 1)
    with pytest.raises(lw.KernelError, match="pass it as an input"):
        look_up([0])
