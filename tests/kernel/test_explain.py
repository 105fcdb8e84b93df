import numpy as np
import pytest
from forcing import forcing
from kernel_text import kernel_from
from scipy.special import logsumexp

import lanewise as lw

ITEMS = np.ones((5000, 40), np.float32)
PLACES = np.ones(5000, np.int64)
ROW = np.ones(3_000_000, np.float32)

# For each, a body, its signature and inputs, the line that is slow, and a word of the advice.
SLOW = {
    "gather": ("return x[k] * x[k + 1]", "(n),()", (ITEMS[0], PLACES), "x[k]", "one by one"),
    "division": ("return x // k", "(),()", (PLACES, PLACES), "x // k", "lane by lane"),
    "uneven": (
        "n = 0\n    while x < k:\n        x = x * 1.5\n        n += x\n    return n",
        "(),()",
        (ITEMS[:, 0], PLACES),
        "while x < k",
        "wait for the last",
    ),
    "wide": ("return math.exp(float(x)) + k", "(),()", (ITEMS[:, 0], 1), "float(x)", "float64"),
    "serial": (
        "s = 0.0\n    for v in x:\n        s = s * 0.5 + v\n    return s",
        "(n),()",
        (ROW, 1),
        "for v in x",
        "needs the last",
    ),
    "strided": ("return x.sum()", "(n),()", (ROW[::3], 1), "x.sum()", "ascontiguousarray"),
    "temporary": (
        "y = np.exp(x)\n    y[0] = k\n    return y.sum()",
        "(n),()",
        (ROW, 1),
        "y = np.exp(x)",
        "outgrows the cache",
    ),
}


@pytest.mark.parametrize("name", SLOW)
def test_it_names_the_slow_line(name):
    body, signature, inputs, line, advice = SLOW[name]
    lines = kernel_from(f"def loop(x, k):\n    {body}\n", signature).explain(*inputs).splitlines()
    (place,) = (k for k, text in enumerate(lines) if advice in text and text.startswith(" "))
    assert lines[place - 1].startswith("slow: ") and line in lines[place - 1]


@lw.kernel("(n)")
def norm(x):
    return np.sqrt((x * x).sum())


def test_it_says_how_a_call_runs():
    with forcing(threads=3):
        small, long = norm.explain(np.ones((100_000, 3), "f4")), norm.explain(ROW)
    assert small.startswith("norm: 100,000 items of float32, n = 3\nschedule: an item in each lane")
    assert "threads: up to 3" in small and "400 kB of results, and no scratch" in small
    assert "cut into parts" in long and "threads: up to 3, which share" in long
    assert small.endswith("no line stands out") and long.endswith("no line stands out")
    assert "threads: 1, since the call is short" in norm.explain([1.0, 2])
    assert norm.explain(np.ones((0, 3))) == "norm: 0 items of float64, n = 3"


def test_a_log_sum_over_a_cloud_runs_in_lanes_with_no_scratch():
    text = "def loop(p, cloud):\n    return logsumexp(-((cloud - p) ** 2).sum(axis=1))\n"
    kernel, cloud = kernel_from(text, "(d),(m,d)", logsumexp=logsumexp), ITEMS[:, :3].cumsum(0) / 99
    said = kernel.explain(cloud, cloud)
    assert "an item in each lane" in said and "no scratch" in said
    expected = logsumexp(-((cloud[:70, None] - cloud.astype(float)) ** 2).sum(-1), axis=1)
    np.testing.assert_allclose(kernel(cloud[:70], cloud), expected, 1e-6)
