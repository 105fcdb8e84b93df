"""Matrix products and near misses of them, over ranges and grids, on a few large items.

These are lifted into the batch, tiled, or cut into stages for threads. Every sum is exact.
"""

import random

import numpy as np
from fuzzing.layouts import rearranged
from fuzzing.plain import Chooser, PlainProgram, definition, indent, mentioned

_CORES = {"a": "mk", "b": "kn", "x": "n", "w": "", "out": "mn", "sums": "n", "last": ""}


def _body(chooser):
    usually = chooser.usually
    term = usually(
        "a[i, l] * b[l, j]",
        *["abs(a[i, l] - b[l, j])", "a[i, l] * b[l, j] * x[j]", "a[i, l] * b[l, n - 1 - j]"],
        *["a[i, l] * b[l, j] + j", "a[i, l] * b[l, j] * b[l, 0]", "a[i, l] * a[0, l]", "b[l, j]"],
    )
    step = usually(f"s += {term}", f"s -= {term}", f"s = max(s, {term})", f"s = w * s + {term}")
    count = usually("k", "k - 1", "1, k", "min(j, k)", "min(i + 1, k)")
    cell = usually("out[i, j]", "out[m - 1 - i, j]", "out[i, j - 1]")
    end = usually(
        [f"{cell} = s"],
        *[[f"{cell} += s * w"], [f"{cell} = s + x[j]"], [f"{cell} = s", "sums[j] += s"]],
        *[["if s > 0:", f"    {cell} = s"], [f"{cell} = w", "sums[j // 2] -= s"]],
    )
    lines = [f"s = {usually('0.0', 'x[j]', 'w')}", f"for l in range({count}):", f"    {step}", *end]
    (i, m), (j, n) = chooser.any(("im", "jn"), ("im", "jn"), ("jn", "im"))
    if chooser.chance(0.2):
        lines = [f"for {i}, {j} in lw.grid({m}, {n}):", *indent(lines)]
    else:
        for name, size in (j, n), (i, m):
            head = usually(f"range({size})", f"lw.grid({size})", f"range({size} - 1)")
            lines = [f"for {name} in {head}:", *indent(lines)]
    before = usually(
        [], ["w = w * w"], ["out[0, 0] = w"], ["for j in lw.grid(n):", "    sums[j] = x[j]"]
    )
    after = usually(
        [],
        ["last = w * x[0]"],
        ["last = out[0, 0] + out[-1, -1]"],
        ["for j in lw.grid(n):", "    sums[j] += out[0, j] * x[j]"],
    )
    return ["(m, k), n = a.shape, b.shape[1]", *before, *lines, *after]


def write_products(seed, differentiable=False):
    chooser, numbers = Chooser(random.Random(seed)), np.random.default_rng(seed)
    body = _body(chooser)
    names, written = mentioned("abxw", body), mentioned(["out", "sums"], body)
    returned = mentioned(["last"], body)
    sizes = chooser.any(
        (3, 17, 33),
        (17, 5, 40),
        (35, 3, 19),
        (18, 17, 6),
        (2, 34, 16),
        (9, 9, 64),
        (5, 9, 27),
        (7, 4, 14),
        (13, 18, 67),
        (9, 33, 83),
    )
    sizes = dict(zip("mkn", sizes, strict=True))
    batch = chooser.any(1, 1, 2, 3)
    dtype = np.float64 if differentiable else chooser.any(np.dtype("f4"), np.dtype("f8"))

    def draw(name):
        items = batch if name == "a" or chooser.chance(0.5) else 1
        most = 1 if name == "w" else 3
        array = numbers.integers(-most, most + 1, (items, *map(sizes.get, _CORES[name])))
        return rearranged(array.astype(dtype), chooser.random)

    signature = "->".join(
        ",".join(f"({','.join(_CORES[name])})" for name in side)
        for side in (names, written + returned)
    )
    text = definition(names + written, body + ["return last"] * len(returned))
    shapes = [[sizes[size] for size in _CORES[name]] for name in written]
    inputs = list(map(draw, names))
    return PlainProgram(seed, text, signature, inputs, {}, written + returned, batch, shapes)
