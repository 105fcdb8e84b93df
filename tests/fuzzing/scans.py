"""Loops that carry state along a row, and read and write its cells at small distances.

There are more items than a warp has threads, so on a GPU their rows go through shared memory.
The numbers are small and whole, so every sum is exact.
"""

import random

import numpy as np
from fuzzing.layouts import rearranged
from fuzzing.plain import Chooser, PlainProgram, definition, indent, mentioned


class _Writer(Chooser):
    def __init__(self, random):
        super().__init__(random)
        self.layout = self.any("{0}", "{0}", "{0}, {1}", "r, {0}")
        self.margin = self.any(0, 1, 2)

    def cell(self, name):
        near = [f"i {sign} {k}" for sign in "+-" for k in range(1, self.margin + 1)]
        index = self.usually(self.any("i", "i", *near), "n - 1 - i", "0", "i // 2", "i - 1")
        return f"{name}[{self.layout.format(index, self.any('0', '1', 'i % 2'))}]"

    def term(self):
        return self.usually(self.cell("x"), self.cell("y"), self.cell("out"), "w")

    def guarded(self):
        test, index = self.any(("i >= 3", "i - 3"), ("i + 3 < n", "i + 3"))
        name = self.any("x", "y", "out")
        return [f"if {test}:", f"    s -= {name}[{self.layout.format(index, 0)}] % 3"]

    def step(self):
        lines = self.any(
            [f"s = (s + {self.term()}) % 7"],
            [f"s = {self.term()} if s > 3 else s + 1"],
            [f"{self.cell('out')} = s"],
            [f"{self.cell('out')} {self.usually('=', '+=')} ({self.term()} + {self.term()}) % 5"],
            self.guarded,
        )
        if self.chance(0.3 * self.oddness):
            return [f"if {self.any(self.cell('x'), 's', 'w')} > 1:", *indent(lines)]
        return lines

    def loop(self):
        low, high = self.margin, f"n - {self.margin}"
        bounds = self.any(*[f"{low}, {high}"] * 2, f"{high} - 1, {low - 1}, -1")
        steps = [line for _ in range(self.any(1, 2, 3)) for line in self.step()]
        if self.chance(0.1 * self.oddness):
            steps += ["if s == 6:", f"    {self.any('break', 'continue')}"]
        lines = [f"for i in range({bounds}):", f"    s = (2 * s + {self.cell('x')}) % 7"]
        lines += indent(steps)
        if self.chance(0.3 * self.oddness):
            lines = [
                self.any("if w > 0:", "if n > 40:", "for _ in range(n // 20):"),
                *indent(lines),
            ]
        if self.chance(0.3):
            lines += [f"out[{self.layout.format(5, 1)}] += s"]
        return ["for r in range(len(x)):", *indent(lines)] if "r" in self.layout else lines

    def body(self):
        loops = [line for _ in range(self.any(1, 1, 2)) for line in self.loop()]
        return [f"n = x.shape[{int('r' in self.layout)}]", "s = 0.0", *loops, "return s"]


def write_scans(seed, differentiable=False):
    chooser, numbers = random.Random(seed), np.random.default_rng(seed)
    writer = _Writer(chooser)
    body, n = writer.body(), chooser.choice([36, 37, 64, 67, 99])
    names, written = mentioned("xyw", body), mentioned(["out"], body)
    core, shape = {
        "{0}": ("(n)", (n,)),
        "{0}, {1}": ("(n,2)", (n, 2)),
        "r, {0}": ("(m,n)", (2, n)),
    }[writer.layout]
    dtype = np.float64 if differentiable or chooser.random() < 0.3 else np.float32
    batch = chooser.choice([32, 33, 70])
    order = numbers.integers(0, 5, batch)

    def draw(name):
        array = numbers.integers(-4, 5, (5, *(shape if name != "w" else ()))).astype(dtype)[order]
        array = array[:1] if name != "x" and chooser.random() < 0.15 else array
        return rearranged(array, chooser) if chooser.random() < 0.2 else array

    outputs = [*written, "s"]
    signature = "->".join(
        ",".join("()" if name in "sw" else core for name in side) for side in (names, outputs)
    )
    text, inputs = definition(names + written, body), list(map(draw, names))
    return PlainProgram(seed, text, signature, inputs, {}, outputs, batch, [shape] * len(written))
