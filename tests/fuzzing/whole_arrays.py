"""Kernels in NumPy's style: aliased views, overlapping stores, and arrays rebound in loops."""

import random
from dataclasses import dataclass

import numpy as np
from fuzzing.array_expressions import HELPERS, INPUTS, READ_ONLY, Expressions
from fuzzing.plain import PlainProgram, batch_of, definition, indent, mentioned

_STEP = 1e-6


@dataclass(repr=False)
class ArrayProgram(PlainProgram):
    @property
    def source(self):
        return HELPERS + self.text


class _Writer(Expressions):
    def __init__(self, random, exact):
        super().__init__(random, exact)
        self.budget = self.any(1, 2, 3, 5)
        self.serial = 0
        self.has_out = self.chance(0.2)
        if self.has_out:
            self.arrays["out"] = self.any(("n",), ("m", "n"))
            self.favourite = "out"
        self.rebound = []
        self.early_returns = []

    @property
    def writable(self):
        return [name for name in self.arrays if name not in READ_ONLY]

    def depth(self):
        return self.any(0, 0, 0, 1, 1, 2)

    def define(self, shape, text):
        self.serial += 1
        self.arrays[name := f"t{self.serial}"] = shape
        if self.chance(0.5):
            self.favourite = name
        return [f"{name} = {text}"]

    def target(self):
        while True:
            shape = self.any(
                self.shape, self.shape, self.shape, (), self.arrays.get(self.favourite)
            )
            if view := self.view(shape, self.writable):
                return view, shape

    def alias(self):
        if self.dense and self.chance(0.1):
            flat = self.any("a.ravel()", "a.reshape(-1)")
            return self.any(
                lambda: self.define(("n",), f"{flat}[{self.any('1:n + 1', '::m', '-n:')}]"),
                lambda: self.define(("n", "m"), "a.reshape(n, m)"),
            )
        view, shape = self.target()
        if not shape:
            return self.store()
        return self.define(
            shape, self.usually(view, view, f"flipped({view})", f"np.asarray({view})")
        )

    def keep(self):
        """An expression that must not see later stores to its operands."""
        shape = self.shape()
        return self.define(shape, self.fresh(shape, self.depth()))

    def store(self):
        view, shape = self.target()
        sign = self.any("=", "=", "=", "+=", "+=", "-=", "*=")
        if not shape:
            return [f"{view} {sign} {self.number(self.depth())}"]
        value = self.any(self.array(shape, self.depth()), self.operand(shape, self.depth()))
        whole = view if view[-1] == "]" or (sign != "=" and view.isidentifier()) else f"{view}[:]"
        mask = self.mask(shape)

        def scattered():
            size = self.any("n", "3", "k")
            return f"{view}[{self.indices(size)}] {sign} {self.operand((size, *shape[1:]), 0)}"

        return [
            self.usually(
                f"{whole} {sign} {value}",
                f"{whole} {sign} {value}",
                f"{view}[...] {sign} {value}",
                f"{view}[{mask}] {sign} {self.number(0)}",
                f"{view}[{mask}] {sign} {self.array(shape, 0)}[{mask}]",
                shape[0] in ("m", "n") and scattered,
                f"shift({view}, {self.number(0)})",
                f"{view}[:], {view}[::-1] = {self.array(shape, 0)}, {self.array(shape, 0)}",
            )
        ]

    def rebind(self):
        names = [name for name in self.writable if name != "out"]
        name = self.favourite if self.favourite in names and self.chance(0.6) else self.any(*names)
        shape, before, self.favourite = self.arrays[name], self.favourite, name
        twins = [other for other in names if other != name and self.arrays[other] == shape]
        twin = self.any(*twins) if twins else None
        line = self.any(
            *[lambda: f"{name} = {self.fresh(shape, self.depth())}"] * 3,
            f"{name} = smoothed({name})",
            lambda: f"{name} = {self.fresh(shape, 0)} if {self.condition()} else {name} * w",
            lambda: f"{name} = {self.view(shape, self.writable) or name}",
            twin and f"{name}, {twin} = {twin}, {name}",
            twin and f"{name}, {twin} = parts({name}, {twin})",
        )
        self.favourite = before
        self.rebound.append(name)
        self.dense -= {name, twin}
        return [line]

    def condition(self):
        return self.any(
            *["w > 0", "k > 1", "y[0] < w", f"{self.positions[-1]} % 2 == 0"],
            lambda: f"{self.mask(('3',))}.{self.any('any', 'all')}()",
            self.exact and (lambda: f"{self.number(1)} > 0"),
        )

    def block(self, depth):
        """The names that it defines end with it."""
        arrays, lines = dict(self.arrays), self.statement(depth)
        while self.budget > 0 and self.chance(0.5):
            lines += self.statement(depth)
        self.arrays = arrays
        return indent(lines)

    def branch(self, depth):
        lines = [f"if {self.condition()}:", *self.block(depth)]
        return [*lines, "else:", *self.block(depth)] if self.chance(0.4) else lines

    def loop(self, depth):
        i = f"i{depth}"
        # A later statement of the loop may rebind it before the next pass.
        self.dense.clear()
        count = self.any("2", "k", "k", "3", depth == 1 and "n - 1")
        self.positions.append(i if count != "n - 1" else f"{i} % 5")
        head = self.usually(
            [f"for {i} in range({count}):"],
            [f"{i} = 0", f"while {i} < {count}:", f"    {i} += 1"],
            [f"for {i} in p[:k]:"],
        )
        lines = head + self.block(depth)
        if self.chance(0.15):
            lines += [f"    if {self.condition()}:", "        break"]
        self.positions.pop()
        return lines

    def early_return(self):
        self.early_returns.append(dict(self.arrays))
        return [f"if {self.condition()}:", f"    return <{len(self.early_returns) - 1}>"]

    def statement(self, depth):
        self.budget -= 1
        nests = depth < 2 and self.budget > 0
        return self.any(
            *[self.store] * 5,
            *[self.keep, self.alias] * (1 + (self.budget > 0)),
            *[self.rebind] * (4 if depth else 1),
            *[lambda: self.loop(depth + 1), lambda: self.branch(depth + 1)] * 2 * nests,
            self.chance(0.5) and self.early_return,
        )

    def function(self):
        """The body, and the shapes of what it returns."""
        lines = []
        while self.budget > 0:
            lines += self.statement(0)
        names = [name for name in mentioned(self.writable, lines) if name != "out"] or ["x"]
        names = self.random.sample(names, min(len(names), 3))
        # Only numbers are returned beside an output parameter, and no output's size is data.
        shapes = [() if self.has_out or "k" in self.arrays[n] else self.arrays[n] for n in names]
        results = [n if shape else f"{n}.sum()" for n, shape in zip(names, shapes, strict=True)]
        lines.append(f"return {', '.join(results)}")
        for k, arrays in enumerate(self.early_returns):
            self.arrays, self.positions = arrays, self.positions[:5]
            results = ", ".join(self.array(s, 0) if s else self.view((), READ_ONLY) for s in shapes)
            lines = [line.replace(f"<{k}>", results) for line in lines]
        return lines, shapes


def write_whole_arrays(seed, differentiable=False):
    chooser, numbers = random.Random(seed), np.random.default_rng(seed)
    exact = not differentiable and chooser.random() < 0.4
    writer = _Writer(chooser, exact)
    out = [writer.arrays["out"]] if writer.has_out else []
    body, shapes = writer.function()
    if out:
        body.insert(0, "out[0] = w")
    has_rows = mentioned("am", body) or any("m" in shape for shape in out + shapes)
    body.insert(0, "m, n = a.shape" if has_rows else "n = len(x)")
    names = mentioned(INPUTS, body)
    sizes = {"n": chooser.choice([6, 17, 18, 33, 35]), "m": chooser.choice([7, 17, 34])}
    dtype = np.float64 if differentiable or exact or chooser.random() < 0.4 else np.float32

    def draw(name):
        def items(count):
            shape = (count, *map(sizes.get, INPUTS[name]))
            if name in "pk":
                return numbers.integers(*{"p": (-5, 5), "k": (0, 4)}[name], shape)
            array = numbers.integers(-3, 4, shape) if exact else numbers.uniform(-1.5, 1.5, shape)
            return array.astype(dtype)

        return items

    inputs, batch = batch_of(chooser, list(map(draw, names)), 6)
    sides = [map(INPUTS.get, names), out + shapes][: 2 if out or chooser.random() < 1 else 1]
    signature = "->".join(",".join(f"({','.join(shape)})" for shape in side) for side in sides)
    text = definition(names + ["out"] * len(out), body)
    written = [[sizes[size] for size in shape] for shape in out]
    outputs = [f"output {k}" for k in range(len(out + shapes))]
    slack = 10**4 if dtype == np.float32 else 10**7
    return ArrayProgram(seed, text, signature, inputs, {}, outputs, batch, written, slack)


def slopes_by_differences(program, direction):
    """From NumPy running the very same function on either side. None where there is a kink."""

    def moved(step):
        inputs = zip(program.inputs, direction, strict=True)
        return program.in_python([x + step * way if way.any() else x for x, way in inputs])

    slopes = []
    for below, at, above in zip(moved(-_STEP), program.expected, moved(_STEP), strict=True):
        slope, bend = (above - below) / (2 * _STEP), (above - 2 * at + below) / _STEP
        if not np.all(np.abs(bend) <= 1e-4 * (1 + np.abs(slope))):
            return None
        slopes.append(slope)
    return slopes
