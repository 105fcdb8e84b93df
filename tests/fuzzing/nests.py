"""Random loops around sums: the shapes that get tiled or vectorised, and near misses of them.

The numbers stay small and whole, so every order of adding gives the same bits.
"""

import random

import numpy as np
from fuzzing.programs import Program

SIGNATURE = "(m,n),(n),(m),()->(m),()"
OUTER = [
    *["range(m)", "range(m - 1, -1, -1)", "range(1, m, 2)"],
    *["range(p, m)", "range(min(p, m))", "range(m - 3)"],
]
INNER = [
    "range(n)",
    *["range(1, n)", "range(n - 1, -1, -1)", "range(p, n)", "range(min(i, n))", "range(n - p)"],
]
TERMS = [
    "a[i, k] * x[k]",
    *["abs(a[i, k] - x[k])", "a[i, k] * y[i]", "x[k]", "a[0, k] * a[i, k]", "k * x[k]", "1"],
    *["max(a[i, k], x[k])", "a[i, k] * x[n - 1 - k]", "a[i, k] * kept[k]", "a[i, k - 1] * x[k]"],
    *["(a[i, k] if x[k] > 0 else y[i])", "a[i, k] * (last % 3)", "x[k] * (out[0] % 3)"],
]
INSIDE = [
    *[[]] * 4,
    ["if x[k] > 2:", "    break"],
    ["if a[i, k] > 0:", "    t += 1"],
    ["t = max(t, s % 7)"],
    ["for j in range(min(m, 3)):", "    t += a[j, k] * a[i, k]"],
]
AFTER = [
    ["out[i] = s - t"],
    ["out[i % 2] += s"],
    ["last = max(last, s + t)"],
    ["last += s * (t % 3)"],
    ["kept[i % n] = s % 3"],
    ["if s > t:", "    out[m - 1 - i] = s"],
    ["if s > 60:", "    break"],
    ["if s < 0:", "    continue", "last = s"],
    ["if s == 77:", "    raise ValueError('unlucky')"],
    ["for j in range(i % 3):", "    out[j % m] += t"],
]


def write_nest(seed):
    chooser, numbers = random.Random(seed), np.random.default_rng(seed)
    oddness = chooser.choice([0.25, 0.5, 1])

    def pick(choices):
        """The first of each list is the plainest."""
        return chooser.choice(choices) if chooser.random() < oddness else choices[0]

    body = [f"s, t = {pick(['0.0', 'y[i]'])}, 0.0"]
    for _ in range(pick([1, 1, 2])):
        steps = [f"{name} {pick('+-')}= {pick(TERMS)}" for name in "st"[: pick([1, 2])]]
        body += [f"for k in {pick(INNER)}:", *(f"    {line}" for line in steps + pick(INSIDE))]
    body += [line for _ in range(pick([1, 2])) for line in chooser.choice(AFTER)]
    lines = [
        "m, n = a.shape",
        "last, kept = 0.0, np.ones(n)",
        f"for i in {pick(OUTER)}:",
        *(f"    {line}" for line in body),
        "return last",
    ]
    text = "def fuzzed(a, x, y, p, out):\n" + "".join(f"    {line}\n" for line in lines)
    m, n = chooser.choice([2, 7, 13, 17, 33, 38]), chooser.choice([3, 9, 16, 17, 31, 33, 41])
    batch, dtype = chooser.choice([1, 4, 8, 9, 16, 21]), chooser.choice([np.float32, np.float64])

    def draw(*core, shared):
        array = numbers.integers(-3, 4, (1 if chooser.random() < shared else batch, *core))
        return array.astype(dtype, order=pick("CCCCF"))

    starts = numbers.integers(0, 12, pick([1, batch]))
    inputs = [draw(m, n, shared=0.6), draw(n, shared=0), draw(m, shared=0.3), starts]
    return Program(seed, text, SIGNATURE, inputs, {}, ["out", "last"], batch)
