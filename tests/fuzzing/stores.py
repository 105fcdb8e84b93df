"""Small nests of loops and branches that fill, skip and overwrite the cells of one output.

Branches and trip counts depend only on indices and inputs, so rounding never changes the path.
"""

import random

import numpy as np
from fuzzing.plain import Chooser, PlainProgram, batch_of, definition, indent, mentioned

_STATE = ("f", "g")


class _Writer(Chooser):
    def __init__(self, random, target=None):
        super().__init__(random)
        rows = self.any("n", "n", "m")
        self.target = self.any((), ("n",), (rows, "n")) if target is None else target
        self.axes = {"x": ("n",), "a": (rows, "n"), "p": ("n",), "out": self.target}
        self.axes["t"] = self.target
        self.arrays = self.usually(["out"], ["out"], ["t"], ["out", "t"])
        self.counters = {}
        self.loops = self.branches = 0
        self.budget = self.any(4, 6, 9)

    def body(self):
        lines = self.block()
        if "t" in self.arrays and self.target:
            names = ", ".join("ij"[: len(self.target)])
            copy = [f"out[{names}] {self.any('=', '+=')} t[{names}] * {self.any('0.5', 'w')}"]
            for name, size in reversed(list(zip("ij", self.target, strict=False))):
                copy = [f"for {name} in range({size}):", *indent(copy)]
            lines = [f"t = np.{self.any('zeros', 'ones')}(out.shape)", *lines, *copy]
        return lines

    def block(self, depth=0):
        lines = self.statement(depth)
        while self.budget > 0 and self.chance(0.6 * self.oddness):
            lines += self.statement(depth)
        return lines

    def statement(self, depth):
        self.budget -= 1
        missing = list(self.target)
        for size in self.counters.values():
            if size in missing:
                missing.remove(size)
        if depth < 4 and missing and self.loops < 3 and self.chance(0.85):
            return self.along(self.any(*missing), depth)
        nests = (0.6 * self.oddness**self.branches) if self.target else 0.95 - depth / 4
        if depth < 4 and self.budget > 0 and self.chance(nests):
            may_loop = self.loops < 3 and self.chance(0.4 * self.oddness if self.target else 0.55)
            return self.repeat(depth) if may_loop else self.branch(depth)
        if self.loops and self.chance(0.15 * self.oddness):
            return [f"if {self.condition()}:", f"    {self.any('break', 'continue')}"]
        return [self.assignment()]

    def loop(self, head, depth, name=None, size=None):
        before = self.counters
        self.counters = {**before, name: size} if name else before
        self.loops += 1
        lines = [*head, *indent(self.block(depth + 1))]
        self.loops -= 1
        self.counters = before
        return lines

    def along(self, size, depth):
        outer = self.any(*self.counters, "k")
        bounds = self.usually(
            size,
            *[size, f"{size} - 1, -1, -1", f"1, {size}", f"{size} - 1", f"0, {size}, 2"],
            *[f"min({outer} + 1, {size})", f"max({outer}, 0), {size}", f"{size} - abs(k)"],
        )
        name = "ijl"[self.loops]
        return self.loop([f"for {name} in range({bounds}):"], depth, name, size)

    def repeat(self, depth):
        """A short loop whose count differs from item to item."""
        name = "ijl"[self.loops]
        count = self.any("k", "k", "k % 3", "5 - k", lambda: self.cell("p"), "3")
        if self.chance(0.2):
            test = self.any(f"{name} < {count}", f"{name} < 4 and {self.condition()}")
            return self.loop([f"{name} = 0", f"while {test}:", f"    {name} += 1"], depth)
        bounds = self.usually(count, f"1, {count}", f"{count}, 0, -1", f"0, {count}, 2")
        return self.loop([f"for {name} in range({bounds}):"], depth, name)

    def branch(self, depth):
        self.branches += 1
        lines = [f"if {self.condition()}:", *indent(self.block(depth + 1))]
        if self.chance(0.7):
            lines += ["else:", *indent(self.block(depth + 1))]
        self.branches -= 1
        return lines

    def condition(self):
        relation, names = self.any("<", "<=", ">", ">=", "==", "!="), list(self.counters)
        i = self.any(*names) if names else "k"
        return self.any(
            f"{i} {relation} {self.any(*[j for j in names if j != i] * 3 or ['k'], '3')}",
            f"{i} {relation} {self.any('2', '4', 'n // 2', 'n - 1')}",
            f"{i} % {self.any(2, 3)} == 0",
            f"k {self.any('<', '>')} {self.any(1, 3, 5)}",
            lambda: f"{self.datum()} {self.any('<', '>')} {self.any('0', self.datum)}",
        )

    def index(self, size, taken):
        fitting = [name for name, limit in self.counters.items() if limit == size]
        if not fitting:
            return self.any("0", "-1", *(f"{name} % {size}" for name in [*self.counters, "k"]))
        i = self.any(*[name for name in fitting if name not in taken] or fitting)
        other = self.any(*self.counters, "k")
        return self.usually(
            i,
            *[i, self.any(*fitting), f"{size} - 1 - {i}", f"{i} - 1", f"{i} // 2", "0"],
            *[f"{i} % {self.any(2, 3)}", f"({i} + {other}) % {size}", f"min({i} + 1, {size} - 1)"],
            f"p[{i} % n] % {size}",
        )

    def cell(self, array):
        indices = []
        for size in self.axes[array]:
            indices.append(self.index(size, indices))
        return f"{array}[{', '.join(indices)}]"

    def datum(self):
        matrix = lambda: self.cell("a")  # noqa: E731
        return self.any(lambda: self.cell("x"), *[[], ["w"], [matrix] * 3][len(self.target)], "w")

    def value(self):
        """Nothing that is fed back can grow, so long loops stay finite."""
        kept = self.any(
            *_STATE, *[lambda: self.cell(self.any(*self.arrays))] * 3 * any(self.target)
        )
        return self.usually(
            self.any(self.datum, lambda: f"{self.datum()} * {self.datum()}"),
            lambda: f"{self.datum()} - {self.datum()} * 0.5",
            lambda: f"{self.shrunk(kept)} * {self.datum()}",
            lambda: f"{self.shrunk(kept)} + {self.datum()}",
            "1.5",
        )

    def shrunk(self, kept):
        return self.any(f"{kept} * 0.25", f"{kept} / (4 + {kept} * {kept})")

    def assignment(self):
        if self.target and self.usually(1, 1, 1, 0):
            cell, sign = self.cell(self.any(*self.arrays)), self.usually("=", "=", "+=", "-=", "*=")
            if sign == "=":
                return f"{cell} = {self.value()}"
            return f"{cell} {sign} {self.datum()} * {self.any('0.25', self.datum)} * 0.125"
        f, g = self.any(_STATE, _STATE, _STATE[::-1])
        return self.any(
            f"{f} = {self.shrunk(f)}",
            f"{f} {self.any('-=', '*=')} {f} / (4 + {f} * {f})",
            lambda: (
                f"{f} = {self.shrunk(f)} * {self.any(g + ' / (1 + abs(' + g + '))', self.datum)}"
            ),
            lambda: f"{f} = {self.value()}",
            lambda: f"{f} += {self.datum()} * {self.datum()}",
            lambda: f"{f}, {g} = {g}, {self.value()}",
        )


class _RecurrenceWriter(_Writer):
    """Numbers that are updated as many times as the item says, as in a decay or a discounted sum.

    Most updates are linear, so that adjoints are the same in every lane until the counts part.
    """

    def __init__(self, random):
        super().__init__(random, target=())
        self.budget = self.any(3, 4, 6)

    def statement(self, depth):
        if self.loops or depth > 1:
            return super().statement(depth)
        self.budget -= 1
        return self.branch(depth) if not depth and self.chance(0.4) else self.repeat(depth)

    def assignment(self):
        f, g = self.any(_STATE, _STATE, _STATE[::-1])
        linear = [f"{f} *= 0.75", f"{f} = {f} * 0.5 + {self.datum()}", f"{f} = ({f} + {g}) / 2"]
        return self.any(*linear) if self.chance(0.6) else super().assignment()


def write_recurrences(seed, differentiable=False):
    return write_stores(seed, differentiable, _RecurrenceWriter)


def write_stores(seed, differentiable=False, make_writer=_Writer):
    chooser, numbers = random.Random(seed), np.random.default_rng(seed)
    writer = make_writer(chooser)
    body = writer.body()
    written = ["out"] if writer.target else []
    returned = mentioned(_STATE, body) or ([] if written else ["f"])
    starts = {"f": "f = w", "g": "g = x[0]"}
    body = [*map(starts.get, returned), *body, *[f"return {', '.join(returned)}"] * any(returned)]
    has_rows = "m" in writer.axes["a"] and mentioned("ma", body) + ["m"] * ("m" in writer.target)
    body.insert(0, "m, n = a.shape" if has_rows else "n = len(x)")
    names = mentioned("xapkw", body)
    # Loops of up to 16 passes are unrolled, and sizes of up to 32 are baked in.
    sizes = {"n": chooser.choice([3, 17, 17, 20, 33]), "m": chooser.choice([2, 17, 19, 34])}
    if len(writer.target) < 2:
        sizes["n"] = chooser.choice([sizes["n"], sizes["n"], 40, 70])
    dtype = np.float64 if differentiable or chooser.random() < 0.5 else np.float32

    def draw(name):
        core = [sizes[size] for size in writer.axes.get(name, ())]
        if name in "pk":
            return lambda count: numbers.integers(-1, 8, (count, *core))
        return lambda count: numbers.uniform(-2, 2, (count, *core)).astype(dtype)

    inputs, batch = batch_of(chooser, list(map(draw, names)), (8, 5, 3)[len(writer.target)])
    signature = "->".join(
        ",".join(f"({','.join(writer.axes.get(name, ()))})" for name in side)
        for side in (names, written + returned)
    )
    shapes = [[sizes[size] for size in writer.target]] * len(written)
    text = definition(names + written, body)
    return PlainProgram(seed, text, signature, inputs, {}, written + returned, batch, shapes, 500)
