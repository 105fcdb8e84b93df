"""Python beyond arrays and numbers: each body against the same function in plain Python."""

import collections
import copy
import dataclasses
import enum
import functools
import inspect
import itertools
import logging
import math
import operator
import pickle
import textwrap
import types
import warnings

import numpy as np
import pytest
import scipy.integrate
import scipy.signal
import scipy.spatial
import scipy.stats
from kernel_text import function_from

import lanewise as lw


class Mode(enum.Enum):
    UP = "up"
    DOWN = "down"


class Shape:
    sides = 0

    def __init__(self, size):
        self.size = size

    @property
    def double(self):
        return 2 * self.size

    @double.setter
    def double(self, value):
        self.size = value / 2

    def measure(self):
        return self.size * self.sides

    @classmethod
    def unit(cls):
        return cls(1.0)

    @staticmethod
    def halve(v):
        return v / 2


class Square(Shape):
    sides = 4

    def __init__(self, size, extra=0.5):
        super().__init__(size + extra)

    def measure(self):
        return super().measure() + 1

    def __call__(self, v):
        return self.size * v


@dataclasses.dataclass(frozen=True)
class Vector:
    x: float
    y: float = 2.0

    def __add__(self, other):
        return Vector(self.x + other.x, self.y + other.y)

    def __rmul__(self, factor):
        return Vector(factor * self.x, factor * self.y)

    def __abs__(self):
        return math.hypot(self.x, self.y)

    def __getitem__(self, k):
        return (self.x, self.y)[k]


@dataclasses.dataclass
class Tally:
    total: float = 0.0
    seen: list = dataclasses.field(default_factory=list)

    def __post_init__(self):
        self.count = 0

    def add(self, v):
        if v > 0:
            self.total += v
            self.count += 1
            self.seen.append(v)


def scaled(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        factor = kwargs.pop("factor", 2)
        kwargs.setdefault("shift", 10)
        return factor * function(*args, **kwargs)

    return wrapper


@scaled
def shifted(v, shift=0, factor=2):
    return v + shift


def squaring(function):
    signature = inspect.signature(function)

    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        bound = signature.bind(*args, **kwargs)
        bound.apply_defaults()
        last = list(inspect.signature(function).parameters)[1]
        bound.arguments[last] **= len(inspect.getfullargspec(positive).args) + 1
        return function(*bound.args, **bound.kwargs)

    return wrapper


@squaring
@np.errstate(all="ignore")
def lifted(v, by=3, *rest, **more):
    return v + by + len(rest) + len(more)


@functools.lru_cache
def cached(v):
    return v + 1


def positive(v):
    if v < 0:
        raise ValueError(f"{v} is negative")
    return v


def flatten(v):
    return flatten(v[0]) + 1 if np.ndim(v) else v


def root_or_none(v):
    return None if v < 0 else math.sqrt(v)


def pair(v):
    if v > 0:
        return [v, 1.0]
    return [-v, 2.0]


Point = collections.namedtuple("Point", "a b")


class Sum(Point):
    def __add__(self, other):
        return Sum(self.a + other.a, self.b + other.b)


SQUARE, LOG = Square(2.0), logging.getLogger("kernel")
RATES, CLIPPED = {0.5: 1.0, 1.5: 2.0}, functools.partial(np.clip, a_min=0, a_max=1)
SMALL, COUNTS, ORIGIN = {1, 2}, collections.Counter(a=2), Sum(0, 0)
MODULES = {own.__name__: own for own in (copy, scipy, itertools, operator, types, warnings)}
NAMES = MODULES | {name: value for name, value in globals().items() if name[0] not in "_@"}

# `x` has 5 floats, `w` is a float and `k` an integer from 0 to 3.
BODIES = {
    "a lazy array sees the names of when it was made": """
        scale = w
        def scaled(v):
            return v * scale
        a, b = [scaled(v) for v in x], np.vectorize(lambda v: v + scale)(x)
        c, later = list(map(scaled, x)), [lambda: scale for _ in range(1)]
        table = {0: w, 1: 2.0}
        b = b + np.vectorize(table.get)((x > 0) * 1)
        scale = table[1] = 5.0
        return sum(a) + 10 * b.sum() + 100 * sum(c) + 1000 * later[0]()""",
    "a lambda that is kept sees what a loop sets": """
        a = b = c = total = 0.0
        first: object = lambda: a
        others = []
        others += [lambda: b]
        for v in map(lambda v: v + c, x):
            total += first() + 10 * others[0]() + 100 * v
            a, b, c = v, v * v, w
        return total""",
    "a loop reads each element as it reaches it": """
        y, seen, total = np.array([w, 1, 2]), [], 0.0
        for v in y:
            seen.append(v)
            y[2] += v
        for k, (weight, v) in enumerate(zip((1, 2, 3), y)):
            y[2] += v
            total += weight * v
        d = {"a": [w, 1.0, 2.0]}
        for k, v in enumerate(d["a"]):
            d["a"][2] = 9.0
            total += v
        row = [w, 1.0]
        for v in (lambda: row)():
            row[1] = 9.0
            total += v
        d = {"a": w, "b": 2.0}
        for key, v in d.items():
            d["b"] += v
            total += v
        return total + 10 * sum(seen)""",
    "empty ranges": "return len(list(range(2, k))) + np.array(range(k, 1)).size",
    "tuples in a list that grows": """
        m, cells = np.outer(x, x), []
        for i in range(len(x)):
            if x[i] > 0 and (i % 2, k) not in cells:
                cells.append((i % 2, k))
        cells.append((4, 3))
        for cell in cells[::-1] + cells:
            m[cell] += 1
        first = sorted(cells, key=lambda cell: m[cell], reverse=True)[0]
        counts = cells.count((1, 3)) + 3 * cells.index((4, 3)) + 9 * ((4, k) in cells)
        return m.sum() + 10 * m[first] + counts + sum(cells[0] + cells[-1] * 2)""",
    "lists in a list that grows": """
        rows = [[v, w] for v in x]
        best = rows[0] if w > 0 else rows[k]
        part = rows[k][:]
        part[0] = 7
        both = sum(best + part) + len(np.outer(x, x).tolist()[k] * 2) + len(best.copy() + [w])
        return both + rows[k][0] + (best + x[:2]).sum() + ([x[k], 0.0] in rows)""",
    "a tuple of an array as an index": "return np.outer(x, x)[tuple(np.argsort(x)[:2])].sum()",
    "a tuple never changes": "a = b = tuple(x)\na += (w,)\nreturn len(a) + 10 * len(b)",
    "sets compare as sets": """
        same = set((1, 3)) == {3, 1} and {"a": 1, "b": 2}.keys() == {"b": w, "a": w}.keys()
        return w + same + 2 * ({1, 2} <= {1, 3}) + 4 * (SMALL > {2}) + 8 * (k in {k, 7})""",
    "what is shared and what is copied": """
        np.ascontiguousarray(x[:, None])[0] = 9
        x.conj()[1] = 8
        math.prod([x, x], start=x)
        a = b = x[2].copy()
        a += 1
        return x.sum() + b""",
    "tests stay bools": """
        mask = np.greater(x, w, dtype=bool)
        return (np.abs(mask) + np.abs(mask)).sum() + 10 * (np.floor(mask) + np.ceil(mask)).sum()""",
    "float keys": "return sum([key * RATES[key] for key in RATES]) + w",
    "a list under two names": """
        a, d = [x[0], x[1]], [x[2], x[3]]
        b = a if w > 0 else d
        a[0] = 5
        b[1] = 7
        return b[0] + 10 * a[1] + 100 * d[1]""",
    "a list from a branch changes": "p = pair(w)\np.append(3)\np[0] += 1\nreturn sum(p)",
    "a list that a lazy array read": """
        a = [w]
        y = [a[0] * v for v in x]
        a[0] = 5.0
        return y[2]""",
    "a list that changes under its loop": """
        a, s = [w, 1.0, 2.0], 0
        for i, v in enumerate(a):
            a[2] = 9.0 + i
            s += v
        return s""",
    "lists that swap": """
        old, new = [0.0] * len(x), [1.0] * len(x)
        for j in range(k):
            for i in range(len(x)):
                new[i] = old[i - 1] + x[i]
            old, new = new, old
        return old[1] + 3 * new[2]""",
    "a new list in each pass": """
        old = list(range(len(x) + 1))
        for v in x:
            new = [v]
            for i in range(len(x)):
                new.append(old[i] + new[i] * w)
            old = new
        return old[-1]""",
    "a list of lists": """
        grid = [[0.0] * 4 for _ in range(4)]
        grid[k][3 - k] = w
        return grid[1][2] + grid[k][3 - k]""",
    "holes that take arrays": """
        rows = [[None]] * len(x)
        for i in range(len(x)):
            rows[i] = x[:3] * i
        rows[0], rows[k] = rows[k], rows[0]
        return np.array(rows)[:2].sum(0) @ x[:3] + np.array(rows[k]).T[1]""",
    "holes that are tested": """
        memo = [None] * 4
        memo[k] = w
        return -1 if memo[2] is None else memo[2]""",
    "a stack": """
        stack = []
        for v in x:
            while stack and stack[-1] < v:
                stack.pop()
            stack.append(v)
        stack.insert(k - 1, w)
        first = stack.pop(0)
        stack.reverse()
        return first + 10 * len(stack) + stack[0]""",
    "a stack of arrays": """
        stack = [x[:2] * 1]
        for i in range(k + 1):
            top = stack.pop()
            stack.append(top + 1)
            stack.append(top * 2)
        return stack[0][0] + stack[-1][1]""",
    "list methods": """
        a = [x[0], w, x[1]]
        a.sort(reverse=True)
        b = [3, 1, 2]
        del b[0]
        b.remove(2)
        return a[0] + a.index(w) + b.count(1) + sorted("ba").index("a") + (0, 1, 2, 3).index(k)""",
    "a dict that changes": """
        d = dict(a=w, n=0)
        for v in x:
            if v > 0:
                d["a"] += v
                d["last"] = v
            d["n"] += 1
        e = {**d, "z": 1} if False else {name: d[name] * 2 for name in ("a", "n")}
        return e["a"] + e.pop("n") + d.get("last", -7) + ("last" in d) + len(e)""",
    "a dict of arrays": """
        d = {"v": x * 2}
        for i in range(k):
            d["v"] = d["v"] + i
            d["v"][0] = w
        return d["v"].sum()""",
    "a number looks up": "return {0: w, 2: 5.0}.get(k, -1) + (k in {1: 0}) + (k in {0, 3})",
    "keys from a short loop": """
        d = {}
        for i in range(3):
            d[i] = x[i] * i
        return d[2] + d[1]""",
    "None until it is found": """
        best = previous = None
        s = 0
        for i, v in enumerate(x):
            if v > w and (best is None or v < best):
                best = v
            if i > 0:
                s += v - previous
            previous = v
        return s + (best or -1)""",
    "None from a helper": "r = root_or_none(w)\nreturn 0 if r is None else r + 1",
    "an array or None": "y = x * 2 if w > 0 else None\nif y is None:\n    y = x\nreturn y.sum()",
    "a number or an array": "y = x[:3] if w > 0 else w\nreturn np.sum(y * 2) + np.ndim(y)",
    "strings from the data": """
        kind = "up" if w > 0 else "down"
        f = (np.sin, np.cos, abs, lambda v: v * w)[k]
        return f(w) + (kind == "up") + len(kind.upper()) + (Mode(kind) is Mode.UP)""",
    "strings and Enums": """
        s = sum([ord(c) for c in "abc"[1:]]) + len([m.value for m in Mode])
        match Mode["UP"]:
            case Mode.DOWN:
                s = 0
            case Mode.UP | None if w > 0:
                s += 1
            case _:
                s += 2
        return s""",
    "classes": """
        s = Square(w) if k else Shape.unit()
        s.double += x[0]
        return s.measure() + s.halve(w) + isinstance(s, Square) + hasattr(s, "none")""",
    "an object from outside": """
        own = SQUARE
        return own(w) + SQUARE.measure() + own.double + Square.measure(own)""",
    "a frozen dataclass in a loop": """
        v = Vector(w)
        for a in x:
            v = v + 2 * Vector(a, y=1.0)
        return abs(v) + v[k % 2] + dataclasses.replace(v, y=3.0).y""",
    "an object that changes": """
        t = Tally()
        for v in x:
            t.add(v)
        other = types.SimpleNamespace(v=copy.deepcopy([x]))
        other.v[0][0] = 3
        return t.total + t.count + len(t.seen) + other.v[0][0] + x[0]""",
    "named tuples": "p = Point(w, 2)._replace(b=x[0])\nreturn p.a - p._asdict()['b']",
    "decorators": """
        @scaled
        def inner(v, shift):
            return v - shift
        return shifted(w) + shifted(w, shift=1, factor=3) + inner(w) + cached(w)""",
    "a decorator that binds": "return lifted(w) + lifted(w, x[0], 1, z=2)",
    "a spread of any length": "return np.array([w, *x[:k], 2, *x]) @ np.arange(k + 7)",
    "strides": """
        view = np.lib.stride_tricks.as_strided(x, (len(x) - 2, 3), x.strides * 2)
        view.setflags(write=False)
        return view[1:].prod(1).sum() + x.itemsize""",
    "the normal distribution": """
        own = scipy.stats.norm
        s = own.pdf(w, 1, 2) + own.logpdf(w) + own.sf(w) + scipy.stats.norm.logcdf(x, w).sum()
        return s + own.ppf(own.cdf(w), scale=3) + own.isf(0.1 + k / 5)""",
    "statistics": """
        from scipy import stats
        s = stats.skew(x) + stats.skew(x, bias=False) + stats.kurtosis(x) + stats.moment(x, 3)
        s += stats.kurtosis(x, fisher=False, bias=False) + stats.sem(x) + stats.gmean(x * x)
        s += stats.entropy(x * x, base=2) + stats.entropy(x * x, x**4) + stats.zscore(x)[k]
        s += stats.median_abs_deviation(x, scale="normal") + stats.iqr(x)
        return s + stats.rankdata(np.round(x))[k]""",
    "signals and distances": """
        from scipy.spatial.distance import cdist, pdist
        rows = np.outer(x[:3], x[3:]) + x[:2]
        s = scipy.signal.lfilter([1, w], [2, 0.5, 0.25], x)[4] + scipy.integrate.trapezoid(x)
        s += scipy.integrate.cumulative_trapezoid(x, x * x, initial=0)[k]
        for metric in ("cityblock", "chebyshev", "sqeuclidean", "cosine"):
            s += cdist(rows, rows[:2] + 1, metric)[2, 1]
        return s + pdist(rows) @ x[:3] + pdist(rows, "minkowski", p=3)[1]""",
    "partials": """
        f = functools.partial(operator.mul, w)
        return f(2) + CLIPPED(w) + functools.reduce(max, x) + np.vectorize(f)(x).sum()""",
    "itertools": """
        s = 0
        for i, j in itertools.product(range(k), range(2)):
            s += x[i] * j
        for a, b in itertools.combinations((w, x[0], x[1]), 2):
            s += a * b
        s += sum([b * a for a, b in itertools.pairwise(x)]) + sum(filter(lambda v: v > 0, x))
        return s + next((v for v in x if v > w), 9) + next(iter(RATES))""",
    "imports": """
        import os.path
        from math import tanh as squash
        try:
            import no_such_module as fast
        except ImportError:
            w += 1
        LOG.debug("at %s", w)
        return squash(w) + len(os.sep)""",
    "recursion that shapes end": "return flatten(x[None, None])",
    "a function run while compiling": """
        nodes, weights = np.polynomial.legendre.leggauss(5)
        nodes *= 2
        return weights @ (nodes * x)""",
    "a raise that the data decides": """
        y = 3.0
        try:
            y = positive(w) + x[3 * k]
        except ValueError:
            y += 1
        except (IndexError, KeyError) as error:
            y += 2
        else:
            y *= 2
        return y""",
    "a raise inside a loop": """
        done = np.zeros(5)
        try:
            for i in range(5):
                done[i] = positive(x[i] + 1)
            return done.sum()
        except ValueError:
            return -done.sum()""",
    "a try inside a loop, and one inside it": """
        s = 0
        for v in x:
            try:
                try:
                    assert v < 1
                    step = positive(v)
                except AssertionError:
                    if w > 0:
                        raise
                    continue
            except Exception:
                step = -1
            s += step
        return s""",
    "a number is not an array": """
        try:
            if w > 0:
                w[0] = 1
        except TypeError:
            w = -3.0
        return w""",
    "guards that stay quiet": """
        with np.errstate(all="raise"), warnings.catch_warnings():
            warnings.simplefilter("error")
            y = x / (2 + w * w)
        try:
            return math.log(1 + w * w) / y.max()
        except (ZeroDivisionError, ValueError):
            return 0""",
}

RANDOM = np.random.default_rng(5)
INPUTS = RANDOM.normal(size=(24, 5)), RANDOM.normal(size=24), np.arange(24) % 4


def function_of(body):
    lines = textwrap.indent(textwrap.dedent(body).strip("\n"), "    ")
    return function_from(f"def loop(x, w, k):\n{lines}\n", **NAMES)


def kernel_of(body):
    return lw.kernel("(n),(),()->()")(function_of(body))


def in_python(function):
    return [function(*(array[item].copy() for array in INPUTS)) for item in range(24)]


@pytest.mark.parametrize("name", BODIES)
def test_it_gives_what_python_gives(name):
    expected, kernel = in_python(function_of(BODIES[name])), kernel_of(BODIES[name])
    np.testing.assert_allclose(kernel(*INPUTS), expected, 1e-12, 1e-12)
    np.testing.assert_allclose(kernel.reference(*INPUTS), expected, 1e-12, 1e-12)


@pytest.mark.soak
@pytest.mark.parametrize("name", BODIES)
def test_it_does_so_on_each_schedule_with_its_gradient(name, schedule):
    function, (x, w, k) = function_of(BODIES[name]), INPUTS
    kernel = kernel_of(BODIES[name])
    result, pullback = lw.vjp(kernel, x, w, k)
    np.testing.assert_allclose(result, in_python(function), 1e-12, 1e-12)
    if result.dtype.kind == "f":
        ends = [kernel(x + step, w + 2 * step, k) for step in (1e-7, -1e-7)]
        by_x, by_w, _ = pullback(np.ones(24))
        np.testing.assert_allclose(by_x.sum(1) + 2 * by_w, (ends[0] - ends[1]) / 2e-7, 1e-4, 1e-4)


@pytest.mark.parametrize("name", ["classes", "an object from outside", "partials", "imports"])
def test_it_is_stored_with_its_classes(name):
    kernel = kernel_of(BODIES[name])
    opened = pickle.loads(pickle.dumps(kernel))
    np.testing.assert_array_equal(opened(*INPUTS), kernel(*INPUTS))


@pytest.mark.parametrize(
    ("body", "kind", "message"),
    [
        ("return root_or_none(w) + 1", TypeError, "got None"),
        ("a = [None] * 4\na[k] = w\nreturn np.sum(a)", TypeError, "still None"),
        ("return {0: w}[k]", KeyError, "no such key"),
        ("return x if w > 0 else w", TypeError, "an output with 0 axes"),
        (
            "try:\n    return 1 / (w - w)\nexcept ZeroDivisionError:\n    return 0",
            FloatingPointError,
            "with if",
        ),
        (
            "with np.errstate(divide='raise'):\n    y = x / 0\nreturn 1",
            FloatingPointError,
            "told to raise",
        ),
        (
            "try:\n    positive(w)\nexcept ValueError:\n    raise\nreturn 1",
            ValueError,
            "is negative",
        ),
        ("if w > 0:\n    raise OSError(np.fft.fft(x))\nreturn 1", OSError, "fft"),
        (
            "try:\n    y = w\n    positive(w)\nexcept ValueError:\n    pass\nreturn y",
            lw.KernelError,
            "may or may not have been",
        ),
        (
            "y = 0\ntry:\n    y, x[k + 3] = w, 0\nexcept IndexError:\n    pass\nreturn y",
            lw.KernelError,
            "may or may not have been",
        ),
        ("return len(Sum(w, w) + Sum(w, w))", lw.KernelError, "its own __add__"),
        ("return len(ORIGIN + ORIGIN)", lw.KernelError, "its own __add__"),
        (
            "m = np.outer(x, x)\nnp.ascontiguousarray(m[:, :k])[...] = 9\nreturn m[0, 0]",
            lw.KernelError,
            "share its cells",
        ),
        ("return COUNTS['a']", lw.KernelError, "ways of its own"),
        ("y = x[::2].ravel()\ny[0] = 9\nreturn x[0]", lw.KernelError, "share its cells"),
        ("return x.astype(float, copy=w > 0)[0]", lw.KernelError, "known while compiling"),
        ("return np.add(x, w, out=np.zeros(5, int))[0]", lw.KernelError, "array of integers"),
        ("a = [[v] for v in x]\na[k] += [w]\nreturn 1", lw.KernelError, "keeps its length"),
        ("return (1, 2) in [v * x for v in x]", lw.KernelError, "is searched"),
        ("return np.outer(x, x)[tuple(np.argsort(x))].sum()", ValueError, "tuple of 2 indices"),
        ("SQUARE.size = w\nreturn 1", lw.KernelError, "read-only"),
        ("i = iter(x)\nreturn next(i) + next(i)", lw.KernelError, "iter cannot be called"),
        ("RATES[0] = w\nreturn 1", lw.KernelError, "read-only"),
        ("d = {}\nif w > 0:\n    d[1] = w\nreturn len(d)", lw.KernelError, "other keys"),
        (
            "t = Tally()\nreturn sum([t.add(v) or 1 for v in x])",
            lw.KernelError,
            "cannot change here",
        ),
        ("a = [[0, 0]] * 4\na[k][0] = 1\nreturn a[0][0]", lw.KernelError, "share its cells"),
        ("a = [None] * 4\na[k] = x\nx[0] = 1\nreturn a[k][0]", lw.KernelError, "share its cells"),
        (
            "a = [x[::-1] for i in range(k)]\nx[0] = 1\nreturn a[0][0]",
            lw.KernelError,
            "share its cells",
        ),
        ("a = list(x)\nfor v in a:\n    a.pop()\nreturn 1", lw.KernelError, "length of its list"),
    ],
)
def test_what_would_differ_is_an_error(body, kind, message):
    with pytest.raises(kind, match=message):
        kernel_of(body)(*INPUTS)


@pytest.mark.parametrize("line", ["print('low:', w)", "LOG.warning('low: %s', w)"])
def test_a_complaint_about_the_data_is_one_warning(line):
    with pytest.warns(UserWarning, match="low: -") as caught:
        found = kernel_of(f"if w < 0:\n    {line}\nreturn w")(*INPUTS)
    assert len(caught) == 1
    np.testing.assert_array_equal(found, INPUTS[1])


def test_a_wrapper_takes_its_function_s_inputs_and_options():
    kernel = lw.kernel(shifted)
    for run in (kernel, kernel.reference):
        assert run([1.0, 2]).tolist() == [22, 24]
        assert run([1.0, 2], shift=0.5, factor=4).tolist() == [6, 10]
    with pytest.raises(TypeError, match="shift, factor"):
        kernel(1.0, other=1)


def test_a_method_or_an_object_is_a_kernel_and_is_never_stale():
    square = Square(1.5)
    for kernel in (lw.kernel(square), lw.kernel(square.__call__)):
        for square.size in (2.0, 3.0):
            assert kernel(5.0) == 5 * square.size


def test_an_enum_or_a_dataclass_is_an_option():
    @lw.kernel
    def moved(x, mode=Mode.UP, by=Vector(1.0)):
        return x + by.y if mode is Mode.UP else x - abs(by)

    assert moved(1.0) == 3
    assert moved(1.0, mode=Mode.DOWN, by=Vector(3.0, 4.0)) == -4
