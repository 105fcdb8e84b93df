import math
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch
from forcing import forget_plans
from table import BY_NAME

import lanewise as lw
from lanewise import __main__ as command_line
from lanewise._hosts.plan import Plan
from lanewise._verify import conflicts, survey
from lanewise._verify.watching import watched


def normal(*shape, dtype=np.float32):
    return np.random.default_rng(shape).standard_normal(shape).astype(dtype)


@pytest.fixture
def spoil(monkeypatch):
    """Makes the compiled path change each result that it gives."""

    def install(change):
        run = Plan.run

        def spoiled(self, *arguments):
            results = run(self, *arguments)
            change(results[0])
            return results

        monkeypatch.setattr(Plan, "run", spoiled)
        # A call that has been made before may go round its plan.
        forget_plans()

    return install


@lw.kernel("(n),(n)->()")
def distance(a, b, *, power=2):
    total = 0
    for i in range(len(a)):
        total += abs(a[i] - b[i]) ** power
    return math.sqrt(total)


def test_a_right_kernel_passes():
    report = lw.verify(distance, normal(50, 1, 3), normal(40, 3), kwargs={"power": 4})
    assert report.ok
    assert report
    assert 0 < report.max_abs_error < 1e-5
    assert 0 < report.max_rel_error < 1e-5
    assert str(report).startswith("distance: ok\n  values: 1000 checked")


@pytest.mark.parametrize("put", [np.asarray, torch.as_tensor])
@pytest.mark.parametrize("error", [0.01, np.nan, np.inf])
def test_one_wrong_element_is_found_and_placed(spoil, put, error):
    def change(result):
        result[5, 2] += error

    spoil(change)
    report = lw.verify(lw.cross, put(normal(3, 20)), put(normal(3, 1)), kwargs={"axis": 0})
    assert not report.ok
    assert not report
    assert report.where == (2, 5)
    assert report.max_abs_error == pytest.approx(0.01 if error == 0.01 else np.inf, rel=1e-3)
    assert "MISMATCH" in str(report)
    assert "at (2, 5)" in str(report)


def test_a_large_batch_is_sampled_to_its_last_item(spoil):
    x = normal(300_000, 3)
    assert "3000 checked" in str(lw.verify(lw.normalize, x))
    spoil(lambda result: result[-1].fill(0))
    assert lw.verify(lw.normalize, x).where[0] == 299_999


def test_one_large_product_is_sampled_to_its_last_cell(spoil):
    a, b = normal(400, 50), normal(50, 300)
    assert "576 checked" in str(lw.verify(lw.matmul, a, b))
    spoil(lambda result: result[-1, -1:].fill(0))
    assert lw.verify(lw.matmul, a, b).where == (399, 299)


def test_the_loop_runs_in_float64():
    @lw.kernel("()->()", out_dtypes=[np.float32])
    def cancels(x):
        return (x + 1e8) - 1e8

    report = lw.verify(cancels, np.float32([1.5]))
    assert (report.ok, report.max_abs_error, report.max_rel_error) == (False, 1.5, 1)
    assert lw.verify(cancels, np.float32([1.5]), atol=2).ok
    assert lw.verify(cancels, np.float32([1.5]), rtol=1, atol=0).ok


def test_integers_must_be_exact(spoil):
    assert lw.verify(lw.multiply, np.int8([100, 3]), 3).ok
    spoil(lambda result: np.subtract(result, 1, out=result))
    assert lw.verify(lw.add, [2**60], [1]).max_abs_error == 1


def test_odd_inputs():
    special = np.float32([[np.nan, 1], [np.inf, 1], [3e38, 3e38], [0, 0], [1e-45, 1e-45]])
    for op, *inputs in [
        (lw.length, special),
        (lw.normalize, special),
        (lw.add, 1, 2.5),
        (lw.matmul, [1, 2], [3, 4]),
        (lw.normalize, np.zeros((0, 3))),
        (lw.transform, normal(3, 3), normal(5, 3), None),
        (lw.normalize, normal(9, 3, dtype=np.float16)),
        (lw.normalize, torch.as_tensor(normal(9, 3)).bfloat16()),
        (lw.add, np.array([True, False]), np.array([True, False])),
    ]:
        assert lw.verify(op, *inputs).ok, lw.verify(op, *inputs)
    options = {"diagonal": False, "fill_diagonal": torch.ones(4, 3)}
    assert lw.verify(lw.unpack_triangle, torch.as_tensor(normal(4, 3)), kwargs=options).ok


def test_every_output_is_checked():
    @lw.kernel("(n)->(n),()")
    def doubled(x, out):
        for i in range(len(x)):
            out[i] = 2 * x[i]
        return len(x)

    x = normal(6, 3)
    assert lw.verify(doubled, x).ok
    assert "output 1" in str(lw.verify(doubled, x, reference=lambda x: (2 * x, np.full(6, 4))))


def test_a_reference_gets_whole_float64_arrays_of_the_callers_library():
    seen = []

    def reference(a, b):
        seen.append((type(a), a.dtype, a.shape))
        return torch.linalg.cross(a, b, dim=0)

    a, b = torch.as_tensor(normal(3, 5000)), torch.as_tensor(normal(3, 1))
    assert lw.verify(lw.cross, a, b, kwargs={"axis": 0}, reference=reference).ok
    assert seen == [(torch.Tensor, torch.float64, (3, 5000))]
    a, b = a.numpy(), b.numpy()
    assert lw.verify(lw.cross, a, b, kwargs={"axis": 0}, reference=np.linalg.cross).ok
    assert lw.verify(lw.add, a * 1j, b, reference=np.add).ok
    assert not lw.verify(lw.add, a, b, reference=np.subtract).ok
    assert "shapes [(3,)], got [(3, 5000)]" in str(
        lw.verify(lw.add, a, b, reference=lambda a, b: a[:, 0])
    )


@pytest.mark.parametrize("name", ["transform_offset", "solve_vectors", "normalize_axis"])
def test_gradients_of_operators_pass(name):
    row = BY_NAME[name]
    inputs = row.make(np.random.default_rng(0), 2000, 3, "float32")
    tensors = [torch.as_tensor(x).requires_grad_() for x in inputs]
    report = lw.verify(row.function, *tensors, kwargs=row.options)
    assert report.ok, report
    assert f"gradient: {4 * len(inputs)} checked" in str(report)
    assert all(x.grad is None for x in tensors)


@pytest.mark.parametrize("factor", [2.0, 2.01, 0.0, math.nan])
@pytest.mark.parametrize("reference", [None, lambda x, y: x * x + y])
def test_a_wrong_gradient_fails(factor, reference):
    @lw.kernel("(),()->()")
    def square_plus(x, y):
        return x * x + y

    square_plus.register_backward(lambda inputs, _, g: (factor * inputs[0] * g[0], g[0]))
    x = torch.as_tensor(normal(30_000)).requires_grad_()
    with torch.no_grad():
        report = lw.verify(square_plus, x, x, reference=reference)
    assert report.ok == (factor == 2), report
    assert report.ok or "input 0" in str(report)
    assert report.max_abs_error < 1e-5


def test_kinks_and_jumps_are_no_mismatch():
    zeros = torch.zeros(4, 3, requires_grad=True)
    assert lw.verify(lw.normalize, zeros).ok
    assert lw.verify(lw.length, zeros).ok
    assert lw.verify(lw.normalize, torch.as_tensor(normal(4, 1)).requires_grad_()).ok
    assert lw.verify(lw.normalize, torch.zeros(0, 3, requires_grad=True)).ok


def test_a_jump_is_named_and_its_slope_is_not_counted():
    @lw.kernel("()->()")
    def stairs(x):
        return math.floor(x) + x

    at_a_step, between = (
        lw.verify(stairs, torch.tensor([x], requires_grad=True)) for x in (2.0, 2.5)
    )
    assert at_a_step.ok
    assert "gradient: 0 checked, max abs error 0," in str(at_a_step)
    assert "not checked: input 0, where the function jumps" in str(at_a_step)
    assert "gradient: 4 checked" in str(between)
    assert "not checked" not in str(between)


@pytest.mark.parametrize(("dtype", "low"), [(np.float32, -100), (np.float32, -89), (float, -720)])
def test_what_underflows_is_no_mismatch(dtype, low, spoil):
    @lw.kernel("()->(),()")
    def logistic(x):
        return 1 / (1 + math.exp(-x)), x / (1 + math.exp(-x))

    assert lw.verify(logistic, np.array([low, 1], dtype)).ok
    spoil(lambda result: result[:1].fill(0))
    assert not lw.verify(logistic, np.array([-60, 1], dtype)).ok
    assert not lw.verify(lw.multiply, np.array([1e-35], dtype), 1).ok


def last(row):
    return row[len(row) - 1]


@lw.kernel("(n)->()")
def fills_the_positive(x):
    scratch = np.empty((2, len(x)))
    for i in range(len(x)):
        if x[i] > 0:
            scratch[1, i] = x[i]
    return last(scratch[1])


def test_a_read_of_empty_scratch_is_reported():
    assert lw.verify(fills_the_positive, [[-1.0, 1], [1, 2]]).ok
    report = lw.verify(fills_the_positive, [[1.0, 1, 1], [1, 1, -1]])
    assert not report.ok
    assert "cell [1, 2] of an empty array is read before it is written" in str(report)
    assert "scratch = np.empty((2, len(x)))" in str(report)
    assert "return row[len(row) - 1]" in str(report)


@pytest.mark.parametrize(
    ("statements", "is_fault"),
    [
        ("t[0] += 1", True),
        ("t += x", True),
        ("t[1:] = x[1:]; t.sum()", True),
        ("t[1:] = x[1:]; t[1:].sum(); np.dot(t[1:], x[1:]); t[::-1][0]", False),
        ("t[:] = x; y = t * x; t.copy(); sum(t)", False),
        ("t.fill(0); np.sum(t)", False),
        ("np.multiply(x, 2, out=t); t @ x", False),
        ("np.zeros_like(t); len(t); np.reshape(t, (1, 3)); t.T", False),
        ("y = x * 2; y[:] = t", True),
        ("y = x.copy(); y[1:] = t[:2]", True),
        ("np.dot(x, t)", True),
        ("np.concatenate((x, t))", True),
        ("np.linalg.norm(t)", True),
        ("t.copy()", True),
        ("max(t)", True),
        ("t[x > 1]", True),
        ("t[x > 1] = 0; t[1] + t[2]", False),
    ],
)
def test_whole_arrays_and_slices_are_watched(statements, is_fault):
    """On the watcher itself, since it runs more of NumPy than compiles."""
    tracer = conflicts._Tracer()
    tracer.location = lambda: "here"
    x = watched(np.array([1.0, 2, 3]), tracer.touch)
    exec(statements, {"np": np, "x": x, "t": tracer.stand_in(np.empty_like)(x)})
    assert bool(tracer.found) == is_fault


@lw.kernel("(n)->(n)")
def reads_the_last(x, out):
    for i in lw.grid(len(x)):
        out[i] = x[i] + out[i - 1]


@lw.kernel("(n)->(n)")
def scatters(x, out):
    for i in lw.grid(len(x)):
        out[int(x[i])] = i


def store(row, value):
    row[0] = value


@lw.kernel("(n)->(n)")
def shares_scratch(x, out):
    scratch = np.zeros((1, 1))
    for i in lw.grid(len(x)):
        store(scratch[0], x[i])
        out[i] = scratch[0, 0]


@lw.kernel("(n)->(n)")
def reads_a_sum(x, out):
    for i in lw.grid(len(x)):
        out[0] += out[0] * x[i]


@lw.kernel("(n)->(n),(n,n)")
def independent(x, counts, table):
    for i in lw.grid(len(x)):
        own = np.zeros(1)
        counts[int(x[i])] += 1
        for j in range(len(x)):
            own[0] = own[0] + x[j]
            table[i, j] = own[0]
    for i, j in lw.grid(len(x), len(x)):
        table[j, i] /= counts[0]


@pytest.mark.parametrize(
    ("kernel", "line"),
    [
        (reads_the_last, "out[i] = x[i] + out[i - 1]"),
        (scatters, "out[int(x[i])] = i"),
        (shares_scratch, "row[0] = value"),
        (reads_a_sum, "out[0] += out[0] * x[i]"),
    ],
)
def test_grid_iterations_that_conflict_are_reported(kernel, line):
    report = lw.verify(kernel, [[0.0, 1, 2], [0, 1, 1]])
    assert not report.ok
    assert "lw.grid iterations conflict" in str(report)
    assert line in str(report)
    assert __file__ in str(report)


def test_independent_iterations_are_not():
    assert lw.verify(scatters, [2.0, 0, 1]).ok
    assert lw.verify(independent, [[0.0, 1, 1], [0, 0, 0]]).ok


def test_one_that_only_has_a_reference_method():
    class Wrapped:
        reference = staticmethod(np.negative)

        def __call__(self, x):
            return -abs(x)

    assert lw.verify(Wrapped(), np.ones(3)).ok
    assert lw.verify(Wrapped(), np.array([1.0, -1, 1])).where == (1,)


def test_searches():
    x = normal(300, 8)
    x[7], x[9] = 0, np.nan
    assert lw.verify(lw.cosine_topk, x, kwargs={"k": 400}).ok
    assert lw.verify(lw.cosine_topk, x[0], kwargs={"corpus": x, "k": 3}).ok
    assert lw.verify(lw.cosine_pairs, x[:50], x, kwargs={"threshold": 0.5}).ok
    mask = np.arange(4) < np.arange(75)[:, None] % 5
    options = {"k": 2, "metric": "euclidean", "mask": mask}
    assert lw.verify(lw.topk, x.reshape(75, 4, 8), kwargs=options).ok


@pytest.mark.parametrize(
    ("op", "options", "change", "problem"),
    [
        (lw.cosine_topk, {"k": 3}, lambda s, i: (s * 0.99, i), "the score"),
        (lw.cosine_topk, {"k": 3}, lambda s, i: (s, i[:, ::-1]), "true score of the index"),
        (lw.cosine_topk, {"k": 3}, lambda s, i: (s, i[:, [0, 0, 1]]), "different candidates"),
        (lw.topk, {"k": 3, "metric": "dot"}, lambda s, i: (s[:, ::-1], i[:, ::-1]), "the "),
        (lw.cosine_pairs, {"threshold": 0.5}, lambda *all: [a[1:] for a in all], "is missing"),
        (lw.cosine_pairs, {"threshold": 0.5}, lambda *all: [a[::-1] for a in all], "sorted"),
        (lw.cosine_pairs, {"threshold": 0.5}, lambda r, c, s: (r, c, s * 0.99), "the score"),
    ],
)
def test_a_wrong_search_fails(op, options, change, problem):
    def wrong(*inputs, **given):
        return tuple(change(*op(*inputs, **given)))

    wrong.__name__, wrong.__module__ = op.__name__, op.__module__
    report = lw.verify(wrong, normal(60, 8), kwargs=options)
    assert not report.ok
    assert problem in str(report)


@pytest.mark.parametrize(
    ("arguments", "keywords", "kind", "problem"),
    [
        ((np.add, 1, 2), {}, TypeError, "op to be a lanewise operator or kernel"),
        ((lw.add,), {}, TypeError, "the inputs after op"),
        ((lw.add, 1, 2), {"reference": 3}, TypeError, "reference to be a function"),
        ((lw.add, 1, 2), {"kwargs": [1]}, TypeError, "kwargs to be a dict"),
        ((lw.add, 1, 2), {"kwargs": {"out": np.ones(1)}}, TypeError, "only options in kwargs"),
        ((lw.add, 1, 2), {"rtol": math.nan}, ValueError, "rtol to be finite"),
        ((lw.add, 1, 2), {"atol": "1"}, TypeError, "atol to be a number"),
        ((lw.add, 1j, 2), {}, TypeError, "types that add has a loop for"),
    ],
)
def test_bad_arguments(arguments, keywords, kind, problem):
    with pytest.raises(kind, match=f"verify: expected {problem}"):
        lw.verify(*arguments, **keywords)


def test_the_verify_command_covers_every_operator_and_device(capsys):
    assert command_line.main(["verify"]) == 0
    table = capsys.readouterr().out
    assert all(word in table for word in [*BY_NAME, "cosine_topk", "cosine_pairs", "PyTorch CPU"])
    assert table.count(" ok") >= 2 * (len(BY_NAME) + 2)


def test_the_verify_command_exits_1_on_a_mismatch_or_an_error(capsys, monkeypatch, spoil):
    monkeypatch.setattr(survey, "SEARCHES", [])
    monkeypatch.setattr(survey, "DECOMPOSITIONS", [])
    monkeypatch.setattr(survey, "SAMPLES", [replace(BY_NAME["cross"], options={"axis": 0})])
    assert command_line.main(["verify"]) == 1
    assert "ERROR" in capsys.readouterr().out
    monkeypatch.setattr(survey, "SAMPLES", [BY_NAME["cross"]])
    spoil(lambda result: result.__imul__(1.01))
    assert command_line.main(["verify"]) == 1
    assert "cross on NumPy\ncross: MISMATCH" in capsys.readouterr().out


def test_the_info_command():
    text = subprocess.check_output([sys.executable, "-m", "lanewise", "info"], text=True)
    lines = dict(line.split(maxsplit=1) for line in text.splitlines())
    assert (lines["lanewise"], lines["numpy"]) == (lw.__version__, np.__version__)
    assert "NumPy, PyTorch CPU" in lines["devices"]
    assert int(lines["threads"]) >= 1
    assert {"llvmlite", "cpu", "features", "cache"} <= lines.keys()
