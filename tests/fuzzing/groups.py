"""Loops over each item's stretch of shared rows, or over a few long rows, one after another.

The stretches are of very unequal length, so that long ones leave the lanes and are cut into parts.
"""

import random

import numpy as np
from fuzzing.layouts import rearranged
from fuzzing.plain import PlainProgram, definition, indent, mentioned
from fuzzing.rows import RowWriter

_CELLS = 1500


class _GroupWriter(RowWriter):
    def __init__(self, random):
        super().__init__(random)
        self.earlier = []

    def term(self):
        if self.earlier and self.chance(0.3):
            return f"(x[i] - {self.any(*self.earlier)})"
        return super().term()

    def loops(self):
        lines = []
        for _ in range(self.any(1, 1, 2, 3)):
            loop = self.loop(self.usually("a, b", "b - 1, a - 1, -1", "a + 1, b", "a, b, 2"))
            if self.chance(0.25):
                loop = [f"if {self.any('b > a', 'k > 1', 'w < 3')}:", *indent(loop)]
            self.earlier = [name for name in self.starts if name[0] in "sc"]
            between = (
                [f"out[{self.any('0', 'a - 1', 'b - 1')}] += 0.5"] if self.chance(0.15) else []
            )
            lines += loop + between
        return lines


def _bounds(chooser, numbers):
    """Where each item starts and stops."""
    kind = chooser.choice(["one long", "one long", "few", "even", "overlapping"])
    if kind == "few":
        return numbers.integers(0, 9, 2), _CELLS - numbers.integers(0, 99, 2)
    lengths = numbers.integers(0, 9, chooser.choice([9, 37, 70]))
    if kind == "one long":
        lengths[numbers.choice(len(lengths), 2, replace=False)] = 620, chooser.choice([40, 310])
    starts = lengths.cumsum() - lengths
    return starts, starts + lengths + (kind == "overlapping") * 400


def write_groups(seed, differentiable=False):
    chooser, numbers = random.Random(seed), np.random.default_rng(seed)
    writer = _GroupWriter(chooser)
    body = writer.body()
    names, written = mentioned("xypkwab", body), mentioned(["out"], body)
    starts, stops = _bounds(chooser, numbers)
    # Whole numbers keep every sum exact, even where one feeds the next.
    rows = numbers.integers(-9, 10, (2, 1, _CELLS)).astype(np.float64)
    if not differentiable and chooser.random() < 0.3:
        rows[numbers.random(rows.shape) < 0.002] = np.nan
    arrays = {
        "x": rows[0],
        "y": rows[1],
        "p": numbers.integers(0, 6, (1, _CELLS)),
        "k": numbers.integers(0, 6, len(starts)),
        "w": numbers.integers(-9, 10, len(starts)).astype(np.float64),
        "a": starts,
        "b": stops,
    }
    outputs = written + list(writer.starts)
    signature = "->".join(
        ",".join("(n)" if name in ("x", "y", "p", "out") else "()" for name in side)
        for side in (names, outputs)
    )
    inputs, text = (
        [rearranged(arrays[n], chooser) for n in names],
        definition(names + written, body),
    )
    return PlainProgram(
        seed, text, signature, inputs, {}, outputs, len(starts), [_CELLS] * len(written)
    )
