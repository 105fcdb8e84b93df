"""Integers under loops and guards, tested and used as indices at the very ends of their ranges.

The compiler folds comparisons and drops index checks by reasoning about ranges. So a program is
first run to see what values its integers take, and then finished with tests at those ends.
"""

import itertools
import random

import numpy as np
from fuzzing.plain import Chooser, definition, indent
from fuzzing.programs import Program

_TYPES = ("int64", "int64", "int8", "uint8", "int32")


class _Writer(Chooser):
    def __init__(self, random):
        super().__init__(random)
        self.counters = []

    def small(self):
        return self.any("1", "2", "3", "5", "(-1)", "(-3)")

    def atom(self):
        return self.any(*self.counters * 3, "j", "k", "k", "n", self.small)

    def bounded(self):
        """An integer whose range the compiler knows."""
        v = self.any("j", "k")
        return self.any(
            *self.counters,
            f"({v} % {self.any('4', '7', '-3', 'n')})",
            f"({v} % 7 - {self.any(1, 3, 6, 8)})",
            f"({v} & {self.any(3, 6)})",
            f"min(max({v}, {self.any(-3, 0, 1)}), {self.any('2', '5', 'n')})",
            f"({self.small()} if {v} > 0 else {self.small()})",
            f"int({v} > 1)",
            v,
        )

    def any_integer(self, depth):
        if depth <= 0:
            return self.any(self.bounded, self.bounded, self.bounded, self.small)
        a, b = self.any_integer(depth - 1), self.any_integer(self.any(0, depth - 1))
        divisor = self.any("2", "3", "4", "(-2)", "(-3)", f"({b} | 1)", f"(abs({b}) % 9 + 1)")
        return self.any(
            *[f"({a} {self.any(*'+-*&|^')} {b})"] * 3,
            *[f"({a} {self.any('//', '%')} {divisor})"] * 2,
            f"({a} {self.any('<<', '>>')} {self.any('1', '2', f'({b} & 3)')})",
            f"{self.any('min', 'max')}({a}, {b})",
            self.any(f"abs({a})", f"(-{a})", f"(~{a})", f"({a} ** 2)"),
        )

    def linear(self):
        a, b = self.any(*self.counters or ["k"]), self.any(self.atom, self.atom, self.bounded)
        return self.usually(
            self.any(a, f"{a} + {b}", f"{a} - {b}"),
            *[f"{b} - {a}", f"-{a}", f"{a} * {self.small()} + {b}", f"{a} + {b} - {self.atom()}"],
            *[
                f"{self.any('min', 'max')}({a}, {b})",
                f"({a} if j > 0 else {b})",
                f"({a} + {b}) % n",
            ],
        )

    def test(self):
        relation = self.any("<", "<=", ">", ">=", "==", "!=")
        return f"{self.linear()} {relation} {self.any('0', self.atom)}"

    def head(self):
        """Lines, under the last of which the rest goes."""
        if len(self.counters) < 2 and self.chance(0.5):
            size = self.any("n", "n", "n - 1", "4", f"min({self.bounded()}, 9)")
            start = self.any("1", "-2", f"max({self.bounded()}, -4)")
            step = self.any("2", "3", "1 + j % 3")
            bounds = self.usually(
                size, f"{start}, {size}", f"{size}, {start}, -1", f"{start}, {size}, {step}"
            )
            self.counters.append(f"i{len(self.counters)}")
            return [f"for {self.counters[-1]} in range({bounds}):"]
        test = self.any(
            self.test,
            self.test,
            lambda: f"0 <= {self.linear()} {self.any('<', '<=')} n",
            lambda: f"{self.test()} {self.any('and', 'or', 'and not')} {self.test()}",
        )
        return self.any([f"if {test}:"], [f"if {test}:"], [f"if {test}:", "    pass", "else:"])


def _nested(heads, lines):
    for head in reversed(heads):
        lines = [*head, *indent(lines)]
    return lines


def _seen(heads, integers, n, pairs):
    """The lowest and highest value of each integer, or None if they are never reached."""
    scope, rows = {}, set()
    exec(
        definition(
            ["n", "j", "k", "rows"], _nested(heads, [f"rows.add(({', '.join(integers)},))"])
        ),
        scope,
    )
    for j, k in pairs:
        scope["fuzzed"](n, j, k, rows)
    return [(min(column), max(column)) for column in zip(*rows, strict=True)]


def write_edges(seed, differentiable=False):
    chooser = random.Random(seed)
    n, types = chooser.choice([5, 18, 18, 37]), [chooser.choice(_TYPES) for _ in "jk"]

    def values(dtype):
        ends = [np.iinfo(dtype).min, np.iinfo(dtype).max] if "8" in dtype and is_wide else []
        return [*range(0 if dtype == "uint8" else -3, 5), *ends]

    while True:
        writer, is_wide = _Writer(chooser), chooser.random() < 0.3
        pairs = list(itertools.product(*map(values, types)))
        heads = [writer.head() for _ in range(chooser.choice([0, 1, 2, 2, 3]))]
        pairs = chooser.sample(pairs, 12 if len(writer.counters) > 1 else len(pairs))
        tested = [
            writer.any(writer.any_integer(1), writer.any_integer(2), writer.linear)
            for _ in range(3)
        ]
        index = writer.any(writer.linear, writer.linear, writer.any_integer(1))
        if ranges := _seen(heads, [*tested, index], n, pairs):
            break
    lines = []
    for integer, (low, high) in zip(tested, ranges[:-1], strict=True):
        ends = [f"e > {low}", f"e < {high}", f"e >= {low + 1}", f"e == {high}", f"e != {low}"]
        tests = [
            f"{weight} * int({end})"
            for weight, end in zip((3, 7), chooser.sample(ends, 2), strict=True)
        ]
        lines += [f"e = {integer}", f"a = (a * 11 + e + {' + '.join(tests)}) % 1000003"]
    low, high = ranges[-1]
    offsets = [-low, -low - 1, n - 1 - high, -n - low, n - high, -n - 1 - low]
    fitting = [offset for offset in offsets if -n <= low + offset and high + offset < n]
    offset = chooser.choice(offsets if chooser.random() < 0.4 else fitting or offsets)
    cell = f"[{index} + {offset}]"
    if chooser.random() < 0.5:
        lines = lines * (chooser.random() < 0.3) + [
            f"out{cell} {chooser.choice(['=', '+='])} x{cell}"
        ]
    else:
        lines += [f"f += x{cell}"] * bool(fitting)
    body = ["n, a, f = len(x), 0, x[0]", "out[0] = f + 1", *_nested(heads, lines), "return a, f"]
    x = np.arange(len(pairs) * n, dtype=float).reshape(-1, n) % 101
    inputs = [x, *map(np.array, zip(*pairs, strict=True), types)]
    text = definition(["x", "j", "k", "out"], body)
    return Program(seed, text, "(n),(),()->(n),(),()", inputs, {}, ["out", "a", "f"], len(pairs))
