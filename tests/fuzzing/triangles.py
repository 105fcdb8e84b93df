"""Nests whose rows differ in length, over squares and packed vectors at any alignment.

Plain loops may meet in a cell in any way, and a grid only by adding. The numbers are small and
whole, so every sum is exact.
"""

import random

import numpy as np
from fuzzing.layouts import rearranged, skewed
from fuzzing.plain import Chooser, PlainProgram, definition, indent, mentioned

# A test of (i, j), the same as the bounds of j, and a packed place that no two such cells share.
_SHAPES = [
    ("j <= i", "min(i + 1, n)", "i * (i + 1) // 2 + j"),
    ("j < i", "min(i, n)", "i * (i - 1) // 2 + j"),
    ("i <= j", "i, n", "i * n - i * (i + 1) // 2 + j"),
    ("j > i", "i + 1, n", "i * n - (i + 1) * (i + 2) // 2 + j"),
    ("i + j < n", "n - i", "i * n - i * (i - 1) // 2 + j"),
    ("j < 2 * i - 5", "min(2 * i - 5, n)", "i * n + j + 1"),
    ("i - 3 <= j < i + 15", "max(i - 3, 0), min(i + 15, n)", "i * 19 + j"),
    ("j < i * i % n", "i * i % n", "i * n + j + 2"),
    ("j < n", "n", "i * n + j + 3"),
]
_CORES = {"x": "(m,n)", "v": "(p)", "w": "(m)", "square": "(m,n)", "packed": "(p)"}


class _Writer(Chooser):
    def term(self, place):
        return self.usually(
            self.any("x[i, j]", "x[i, j]", f"v[{place}]"),
            *("w[i]", "(j + v[0])", "v[j]", "v[i + j + 1]", "x[m - 1 - i, j]", "x[i, n - 1 - j]"),
            *("x[i, j - 1]", "x[j % m, i % n]", "(x[i, j + 2] if j + 2 < n else 1)"),
            *("(x[i - 1, j] if i > 0 else 2)", "(v[j - 5] if j >= 5 else x[i, j])"),
        )

    def store(self, own, place, is_grid):
        value = self.any("{}", "{} * {}", "{} - {}").format(self.term(place), self.term(place))
        plain = f"{own} {self.usually('=', '+=')} {value}"
        met = self.any("packed[i + j]", "packed[j]", "packed[i * (i - 1) // 2 + j]", "packed[i]")
        if own.startswith("square") and self.chance(0.5 * self.oddness):
            return [f"{met} {'+=' if is_grid else self.any('=', '+=')} {value}"]
        test = self.any("x[i, j] > 0", "j % 3 > 0", "j > 6", "w[i] > 0")
        return self.usually(
            [plain],
            [f"if {test}:", f"    {plain}"],
            [f"if {test}:", f"    {plain}", "else:", f"    {own} = v[1]"],
            [f"{own} = ({own} + {value}) % 5"],
            not is_grid and [f"{own} = square[i - 1, j] % 5 + {value}"],
            not is_grid and [f"{own} = square[i, j - 1] % 5 + {value}"],
        )

    def nest(self):
        test, bounds, place = self.any(*_SHAPES)
        outer = self.any("guard", "guard", "lw.grid", "range")
        owns = self.any(["square[i, j]"], [f"packed[{place}]"], ["square[i, j]"] * 2)
        body = [line for own in owns for line in self.store(own, place, outer != "range")]
        if len(owns) == 1 and "packed" in owns[0] and self.chance(0.3):
            body.append(f"square[i, j] = {self.term(place)}")
        if outer != "guard":
            is_grid = outer == "lw.grid" and "," not in bounds and self.chance(0.5)
            inner = f"for j in {'lw.grid' if is_grid else 'range'}({bounds}):"
            return [f"for i in {outer}(m):", *indent([inner, *indent(body)])]
        rest = ["else:", "    square[i, j] = v[2]"] if self.chance(0.2) else []
        return ["for i, j in lw.grid(m, n):", *indent([f"if {test}:", *indent(body), *rest])]

    def body(self):
        return ["m, n = x.shape", *(line for _ in range(self.any(1, 1, 2)) for line in self.nest())]


class _Skewed(PlainProgram):
    def run(self, out=None):
        chooser = random.Random(self.seed)
        out = out and tuple(skewed(x, chooser.randrange(4), chooser.randrange(3)) for x in out)
        return super().run(out)


def write_triangles(seed, differentiable=False):
    chooser, numbers = random.Random(seed), np.random.default_rng(seed)
    body, n = _Writer(chooser).body(), chooser.choice([7, 18, 33, 36, 39, 42])
    if differentiable:
        body = [line.replace(" % 5", " / 4") for line in body]
    m, batch = chooser.choice([n, n, n, n + 5, 5]), chooser.choice([1, 2, 3])
    shapes = {"(m,n)": (m, n), "(m)": (m,), "(p)": (m * max(m, n, 19) + n + chooser.randrange(4),)}
    dtype = np.float64 if differentiable or chooser.random() < 0.25 else np.float32
    is_aligned = chooser.random() < 0.3

    def draw(name):
        count = 1 if name != "x" and chooser.random() < 0.2 else batch
        array = numbers.integers(-4, 5, (count, *shapes[_CORES[name]])).astype(dtype)
        if chooser.random() < 0.1:
            return rearranged(array, chooser)
        return array if is_aligned else skewed(array, chooser.randrange(4), chooser.randrange(3))

    names, written = ["x", "v", *mentioned("w", body)], mentioned(["square", "packed"], body)
    signature = "->".join(",".join(map(_CORES.get, side)) for side in (names, written))
    text, inputs = definition(names + written, body), list(map(draw, names))
    cores = [shapes[_CORES[name]] for name in written]
    return _Skewed(seed, text, signature, inputs, {}, written, batch, cores)
