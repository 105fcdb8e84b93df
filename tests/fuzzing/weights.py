"""Models whose items share what is learnt: layers, recurrences, tables and ragged groups.

Their gradients are added up as matrix products, lane by lane, or by plain stores, and skip passes.
"""

import random

import numpy as np
from fuzzing.layouts import rearranged
from fuzzing.plain import Chooser, PlainProgram, definition, indent, mentioned

_CORES = {"x": "tn", "p": "", "w": "mn", "v": "nm", "stack": "smn", "flat": "f", "table": "rn"}
_DISTINCT = 3


def _nest(loops, lines):
    for loop in reversed(loops):
        lines = [f"for {loop}:", *indent(lines)]
    return lines


def _widen(chooser):
    """From `h` of n cells to `g` of m."""
    usually = chooser.usually
    rows = usually("range(m)", "range(m - 1, -1, -1)", "range(1, m)", "range(m - p)")
    columns = usually(
        "range(n)", "range(2, n)", "range(min(j, n))", "range(n - p)", "range(0, n, 2)"
    )
    weight = chooser.any("w[j, k]", "w[j, k]", "v[k, j]", "stack[l, j, k]", lambda: usually(
        "flat[j * n + k]", "flat[j + k]", "w[m - 1 - j, k]", "stack[p % s, j, k]", "w[0, k]",
        "stack[step % s, j, k]", "w[j, (k + p) % n]",
    ))  # fmt: skip
    factor = usually("h[k]", "x[step, k]", "h[k] * h[k]", "h[n - 1 - k]", "h[k] * j", "h[0]")
    term = usually(f"{weight} * {factor}", f"{factor} * {weight}", f"({weight} - {factor}) ** 2")
    if chooser.chance(0.2):
        lines = _nest(["k in range(n)", f"j in {rows}"], [f"g[j] += {term}"])
    else:
        add = usually([f"total += {term}"], ["if h[k] > 0:", f"    total += {term}"])
        end = usually(["g[j] += total"], ["g[j] += np.tanh(total)"], ["h[j % n] += 0.1 * total"])
        lines = _nest([f"j in {rows}"], ["total = 0.0", *_nest([f"k in {columns}"], add), *end])
    return ["g = np.zeros(m)", *_nest(["l in range(s)"] * ("[l," in weight), lines)]


def _layer(chooser):
    back = chooser.any("g[k % m]", "(v @ g)[k]", "(g @ w)[k]")
    before = [f"mixed = {back[1:-4]}"] * ("@" in back)
    end = _nest(["k in range(n)"], [f"h[k] = np.tanh({'mixed[k]' if before else back})"])
    return [*(_widen(chooser) if chooser.chance(0.8) else ["g = w @ h"]), *before, *end]


def _lookup(chooser):
    row = chooser.any("p", "p * 7 + step", "-1 - p", "step", "(k + p) % r")
    lines = [f"h[k] += table[{row}, k] * {chooser.usually('h[k]', 'table[p + 1, 0]')}"]
    first = chooser.any(0, 1, 3)
    a, b, c = (f"table[p - 2, {first + k}]" for k in chooser.any((0, 1, 2), (1, 0, 0), (2, 0, 1)))
    lines = _nest(["k in range(n)"], chooser.usually(lines, ["if h[k] > 0:", *indent(lines)]))
    return [f"h[1] += {a} * {b} - np.sin({c})", *lines]


def _elementwise(chooser):
    """Loops that can be joined, unless one reads ahead, behind or another row."""
    lines, names = (
        ["a, b = np.zeros(n), np.zeros((2, n))"],
        ["h[{}]", "a[{}]", "b[0, {}]", "b[1, {}]"],
    )
    edge = chooser.any(0, 1)

    def cell():
        odd = [f"k + {edge}", f"k + {edge}", "0", "n - 1 - k", "p"]
        return chooser.any(*names).format(chooser.any(*odd) if chooser.chance(0.15) else "k")

    for _ in range(chooser.any(3, 6)):
        line = f"{cell()} {chooser.any('=', '=', '+=')} np.sin({cell()} + h[k]) * {cell()} + 0.3"
        lines += _nest([f"k in range(n - {edge})"], [line])
    return [*lines, *_nest([f"k in range(n - {edge})"], ["h[k] += a[k] + b[0, k] * b[1, k]"])]


def _nearest(chooser):
    distance = ["d = 0.0", *_nest(["k in range(n)"], ["d += (table[j, k] - h[k]) ** 2"])]
    keep = chooser.any(
        ["best = np.minimum(best, d)"],
        ["best = np.minimum(np.sqrt(d + 1), best)"],
        ["best = np.minimum(best, d)", "h[0] += 0.01 * table[j, 0]"],
        ["best = np.minimum(best, d) + 0.01 * d"],
        ["each[j] = d"],
    )
    lines = ["best, each = 1e3, np.zeros(r)", *_nest(["j in range(r)"], distance + keep)]
    if "each" in keep[0]:
        lines += chooser.any(
            ["best = each[p]"], _nest(["j in range(r)"], ["best = min(best, each[j])"])
        )
    return [*lines, "h[p % n] = np.sin(best)"]


def _model(chooser, numbers):
    # Each program makes many choices, and one odd one is enough to rule out a product.
    chooser.oddness /= 3
    kinds = chooser.random.choices(
        [_layer, _lookup, _nearest, _elementwise], [5, 2, 2, 2], k=chooser.any(1, 1, 2)
    )
    parts = [kind(chooser) for kind in kinds]
    lines = [
        line for part in parts for line in chooser.usually(part, ["if p != 1:", *indent(part)])
    ]
    steps = chooser.any("step in range(t)", "step in range(t)", "step in range(min(p, t))", "")
    lines = _nest([steps], lines) if steps else ["step = 0", *lines]
    head = ["t, n = x.shape", "h = np.zeros(n)", *_nest(["k in range(n)"], ["h[k] = x[0, k]"])]
    body = [*head, *lines, *_nest(["k in range(n)"], ["out[k] = h[k]"])]
    m, n = chooser.any((18, 17), (35, 6), (19, 9), (33, 34), (5, 33), (17, 16))
    sizes = {"t": chooser.any(2, 3, 18 if m * n < 250 else 2), "m": m, "n": n, "f": m * n}
    sizes |= {"s": chooser.any(1, 2, 3), "r": chooser.any(41, 70)}
    for size, owner, axis in ("m", "w", 0), ("s", "stack", 0), ("r", "table", 0):
        body[:0] = [f"{size} = {owner}.shape[{axis}]"] * len(mentioned(size, body))
    names, batch = mentioned(_CORES, body), chooser.any(7, 16, 37, 70, 300)
    order = numbers.integers(0, _DISTINCT, batch)

    def draw(name):
        if name == "p":
            return numbers.permutation(4)[order]
        is_own = name == "x" or chooser.chance(0.08)
        array = 0.3 * numbers.normal(
            size=(_DISTINCT if is_own else 1, *map(sizes.get, _CORES[name]))
        )
        array = array[order] if is_own else array
        return rearranged(array, chooser.random) if chooser.chance(0.4) else array

    cores = ",".join(f"({','.join(_CORES[name])})" for name in names)
    return definition([*names, "out"], body), f"{cores}->(n)", list(map(draw, names)), batch, [n]


def _groups(chooser, numbers):
    """Mostly, no two items meet in a cell."""
    batch, usually = chooser.any(7, 16, 37), chooser.usually
    counts = numbers.integers(0, chooser.any(6, 40), batch)
    stop = counts.cumsum() + 2
    start = stop - counts
    start[numbers.integers(batch)] -= chooser.any(0, 0, 0, 2)
    term = usually("a[k] * b[k, 1]", "a[k] * a[k - 1]", "a[k] * b[k, 0] * c", "a[k // 2] + b[k, 1]")
    step = chooser.any(
        [f"out[0] += {term}"],
        [f"out[1] += light * {term}", "light *= np.cos(a[k])"],
        ["if a[k] > 0:", f"    out[0] += {term}"],
        [f"out[0] += {term}", "if a[k] > 1:", "    break"],
    )
    body = ["light = c", *_nest(["k in range(start, stop)"], step)]
    size = stop[-1] + 1
    floats = [numbers.normal(size=(1, size)), numbers.normal(size=(1, size, 2))]
    inputs = [start, stop, *floats, numbers.normal(size=chooser.any(1, batch))]
    text = definition(["start", "stop", "a", "b", "c", "out"], body)
    return text, "(),(),(m),(m,2),()->(2)", inputs, batch, [2]


def write_weights(seed, differentiable=True):
    chooser, numbers = Chooser(random.Random(seed)), np.random.default_rng(seed)
    text, signature, inputs, batch, shape = (_model if seed % 4 else _groups)(chooser, numbers)
    return PlainProgram(seed, text, signature, inputs, {}, ["out"], batch, [shape])
