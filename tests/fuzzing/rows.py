"""One loop along a row that keeps several things at once: sums, extremes, their places, stores.

These get vectorised. The numbers are small and whole, so ties are common and every sum is exact.
"""

import random

import numpy as np
from fuzzing.plain import Chooser, PlainProgram, batch_of, definition, indent, mentioned


class RowWriter(Chooser):
    def __init__(self, random):
        super().__init__(random)
        self.starts = {}

    def variable(self, stem, start):
        name = f"{stem}{len(self.starts)}"
        self.starts[name] = start
        return name

    def term(self):
        return self.usually(
            self.any("x[i]", "x[i]", "x[i] * y[i]", "abs(x[i] - y[i])"),
            *["y[i]", "-x[i]", "x[i] * w", "x[i - 1]", "x[n - 1 - i]", "x[i] * p[i]", "w"],
            *["(x[i] if y[i] > 0 else w)", "x[p[i] % n]", "x[i] + i % 3", "max(x[i], y[i])"],
        )

    def condition(self):
        return self.any("x[i] > 0", "y[i] < w", "p[i] > 1", "i % 2 == 0", "x[i] == x[i]", "i > k")

    def total(self):
        s = self.variable("s", self.usually("0.0", "w", "1.0"))
        return [f"{s} {self.usually('+=', '-=')} {self.term()}"]

    def count(self):
        c = self.variable("c", self.usually("0", "k"))
        return self.any(
            [f"{c} += p[i]"],
            [f"if {self.condition()}:", f"    {c} {self.any('+= 1', '= i', '^= i')}"],
            [f"{c} = {self.any('min', 'max')}({c}, p[i] * {self.any('2', 'i')})"],
        )

    def flag(self):
        b = self.variable("b", self.any("False", "True"))
        return self.any(
            [f"{b} = {b} {self.any('and', 'or')} x[i] {self.any('< 9', '> 8')}"],
            [f"if {self.term()} > 8:", f"    {b} = {self.any('True', 'False', f'not {b}')}"],
        )

    def extreme(self):
        name, relation, far = self.any(("max", ">", "-math.inf"), ("min", "<", "math.inf"))
        best, term = self.variable("e", self.any(far, "x[0]", "w")), self.term()
        pair = self.any(f"{best}, {term}", f"{term}, {best}")
        relation += self.usually("", "=")
        test = self.usually(
            f"{term} {relation} {best}",
            f"{best} {relation.translate(str.maketrans('<>', '><'))} {term}",
            f"not {best} {relation} {term}",
            f"{term} {relation} {best} and {self.condition()}",
            f"{term} {relation} {best} + 1",
        )

        def with_place():
            place = self.variable("c", self.any("0", "-1"))
            steps = [f"{best} = {self.usually(term, term, self.term)}"]
            steps += [f"{place} = {self.usually('i', 'i + 1', 'p[i]', f'{place} + 1')}"]
            if self.chance(0.3 * self.oddness):
                steps += [f"{self.variable('e', 'w')} = y[i]"]
            self.random.shuffle(steps)
            return [f"if {test}:", *indent(steps)]

        return self.any(
            [f"{best} = {name}({pair})"],
            [f"{best} = np.{name}imum({pair})"],
            [f"{best} = {term} if {test} else {best}"],
            [f"if {test}:", f"    {best} = {term}"],
            *[with_place] * 3,
        )

    def place(self):
        c = self.variable("c", "0")
        return [f"if x[i] {self.any('>', '<', '>=')} x[{c}]:", f"    {c} = i"]

    def latest(self):
        return [f"{self.variable('e', 'w')} = {self.term()}"]

    def both_sides(self):
        then, orelse = (self.any(self.latest, self.latest, self.total, self.extreme) for _ in "ab")
        return [f"if {self.condition()}:", *indent(then), "else:", *indent(orelse)]

    def store(self):
        kept = [name for name in self.starts if name[0] in "se"]
        cell = self.usually("out[i]", "out[i]", "out[n - 1 - i]", "out[i - 1]", "out[i // 2]")
        value = self.usually(self.term(), *kept, "out[i - 1] + x[i]", "out[(i + 1) % n] - y[i]")
        after = [f"{self.variable('s', '0.0')} += {cell}"] if self.chance(0.2) else []
        return [
            f"{cell} {self.usually('=', '=', '+=') if 'out' not in value else '='} {value}",
            *after,
        ]

    def step(self):
        lines = self.any(
            *[self.total, self.extreme] * 3,
            self.store,
            self.store,
            self.count,
            self.flag,
            self.place,
            self.both_sides,
        )
        if self.chance(0.3 * self.oddness):
            return [f"if {self.condition()}:", *indent(lines)]
        if self.chance(0.1 * self.oddness):
            return [*lines, f"if {self.term()} > 8:", f"    {self.any('break', 'continue')}"]
        return lines

    def loop(self, bounds):
        steps = [line for _ in range(self.any(1, 2, 2, 3)) for line in self.step()]
        return [f"for i in range({bounds}):", *indent(steps)]

    def loops(self):
        return self.loop(
            self.usually("n", "1, n", "n - 1, -1, -1", "k, n", "n - k", "0, n, 2", "n // 2")
        )

    def body(self):
        loops = self.loops()
        starts = [f"{name} = {start}" for name, start in self.starts.items()]
        end = [f"return {', '.join(self.starts)}"] if self.starts else []
        return ["n = len(x)", *starts, *loops, *end]


class _TakingWriter(RowWriter):
    """Some cells of a copy are read and then overwritten, so a masked load must stay put."""

    def step(self):
        steps = ["held = t[i]", f"t[i] = {self.any('0.0', self.term)}"]
        if self.chance(0.7):
            test = self.any("i % 2 == 0", "i > k", self.condition)
            steps = ["held = w", f"if {test}:", *indent(steps)]
        return [*steps, self.any("out[i] = held", lambda: f"{self.variable('s', '0.0')} += held")]

    def loops(self):
        loop = [f"for i in range({self.any('n', 'n', 'k', 'k, n')}):", *indent(self.step())]
        return ["t = y.copy()", *loop, f"{self.variable('e', 'w')} = t[k]"]


def write_rows(seed, differentiable=False):
    chooser, numbers = random.Random(seed), np.random.default_rng(seed)
    writer = (_TakingWriter if seed % 8 == 7 else RowWriter)(chooser)
    body = writer.body()
    names, written = mentioned("xypkw", body), mentioned(["out"], body)
    n = chooser.choice([7, 17, 24, 32, 33, 47, 64, 67, 131, 300])
    dtype = np.float64 if differentiable or chooser.random() < 0.4 else np.float32
    specials = 0 if differentiable else chooser.choice([0, 0, 0.5 / n, 4 / n])

    def draw(name):
        def items(count):
            shape = (count, n) if name in "xyp" else (count,)
            if name in "pk":
                return numbers.integers(0, 6, shape)
            array = numbers.integers(-9, 10, shape).astype(dtype)
            odd = numbers.random(shape) < specials
            array[odd] = numbers.choice([np.nan, np.nan, np.inf, -np.inf], odd.sum())
            return array

        return items

    inputs, batch = batch_of(chooser, list(map(draw, names)), 5)
    outputs = written + list(writer.starts)
    signature = "->".join(
        ",".join("(n)" if name in ("x", "y", "p", "out") else "()" for name in side)
        for side in (names, outputs)
    )
    text = definition(names + written, body)
    return PlainProgram(seed, text, signature, inputs, {}, outputs, batch, [n] * len(written))
