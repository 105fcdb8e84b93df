"""Narrow and unsigned integers, and Python floats in a float32 kernel, against NumPy scalars."""

import random
from dataclasses import dataclass

import numpy as np
from fuzzing.plain import Chooser, PlainProgram, batch_of, definition, mentioned

_INTEGERS = [np.dtype(f"{sign}int{bits}") for sign in ("", "u") for bits in (8, 16, 32, 64)]
_CORES = {"x": "(n)", "p": "(n)", "u": "()", "k": "()", "w": "()"}


@dataclass(repr=False)
class TypedProgram(PlainProgram):
    def as_output(self, array):
        return array.astype(self.floating) if array.dtype.kind == "f" else array


class _Writer(Chooser):
    def __init__(self, random):
        super().__init__(random)
        self.whole = ["k", "k", "p[0]", "p[-1]", "u"]

    def literal(self, dtype):
        most = min(np.iinfo(dtype).max, 2**63 - 1)
        return str(self.any(1, 3, 7, 31, most, most // 3 | 1))

    def integer(self, dtype, depth):
        """An expression whose type in NumPy is `dtype`."""
        if depth <= 0:
            return f"np.{dtype}({self.any(*self.whole)})"
        fitting = [other for other in _INTEGERS if np.promote_types(other, dtype) == dtype]
        a = self.integer(dtype, depth - 1)
        b = self.any(self.integer(self.usually(dtype, *fitting), depth - 1), self.literal(dtype))
        left, right = self.random.sample([a, b], 2)
        pairs = [(s, t) for s in fitting for t in fitting if np.promote_types(s, t) == dtype]
        return self.any(
            *[f"({left} {self.any(*'+-*&|^')} {right})"] * 3,
            f"({left} {self.any('//', '%')} ({right} | 1))",
            f"({a} {self.any('<<', '>>')} {self.any('1', '5', '13', '33', f'({b} & 71)')})",
            self.any(f"(~{a})", f"(-{a})", f"abs({a})", f"({a} ** {self.any(2, 3)})"),
            lambda: f"{self.any('min', 'max', 'np.maximum')}({a}, {self.integer(dtype, 0)})",
            lambda: f"({a} if {self.comparison(depth - 1)} else {self.integer(dtype, 0)})",
            lambda: f"np.{dtype}({self.integer(self.any(*_INTEGERS), depth - 1)})",
            lambda: "({} + {})".format(*(self.integer(t, depth - 1) for t in self.any(*pairs))),
            dtype == np.uint64 and (lambda: f"np.uint64({self.unsigned(depth)})"),
        )

    def unsigned(self, depth):
        """What a uint64 input gives while it meets neither a minus nor a signed variable."""
        if depth <= 0:
            return "u"
        other = self.any("u", "(u >> 7)", self.literal(np.uint64))
        return self.any(
            f"({self.unsigned(depth - 1)} {self.any(*'+*&|^')} {other})",
            f"({self.unsigned(depth - 1)} {self.any('//', '%')} ({other} | 1))",
            f"({self.unsigned(depth - 1)} {self.any('<<', '>>')} {self.any(1, 31, 63)})",
        )

    def comparison(self, depth):
        def whole():
            return self.any(self.integer(self.any(*_INTEGERS), depth), self.unsigned(depth))

        sides = self.any(
            lambda: (whole(), self.any(whole, whole, "100", "-1")),
            lambda: (self.any(self.narrow(depth), self.wide(depth)), self.wide(depth)),
        )
        return f" {self.any('<', '<=', '>', '==', '!=')} ".join(sides)

    def wide(self, depth):
        """A Python float, which has 64 bits until it meets a float32."""
        if depth <= 0:
            return self.any("0.1", "1e9", "gain", "float(w)", "float(x[0])", "(int(k) % 99 / 7)")
        a, b = self.wide(depth - 1), self.wide(depth - 1)
        return self.any(
            f"({a} {self.any(*'+-*')} {b})",
            f"(({a} + 1e9) - 1e9)",
            f"({a} / (0.3 + abs({b})))",
            f"math.sqrt(abs({a}))",
            lambda: f"float({self.narrow(depth - 1)})",
            lambda: f"float({self.any(self.unsigned(1), self.integer(self.any(*_INTEGERS), 1))})",
        )

    def narrow(self, depth):
        if depth <= 0:
            return self.any("w", "x[0]", "x[-1]")
        other = self.any(self.wide(depth - 1), self.wide(depth - 1), self.narrow(depth - 1))
        left, right = self.random.sample([self.narrow(depth - 1), other], 2)
        return f"({left} {self.any(*'+-*')} {right})"

    def result(self, name):
        """The lines that set it."""
        dtype = self.any(*_INTEGERS)

        def hashed():
            start, self.whole = self.integer(dtype, 0), [*self.whole, "p[i]", "p[i]", "i"]
            step = f"{name} {self.any(*'*^+')} {self.literal(dtype)}"
            step = f"({step}) {self.any(*'+-^')} {self.integer(dtype, 1)}"
            self.whole = self.whole[:-3]
            return [f"{name} = {start}", "for i in range(len(p)):", f"    {name} = {step}"]

        return self.any(
            *[lambda: [f"{name} = {self.integer(dtype, self.any(1, 2, 3))}"]] * 3,
            hashed,
            lambda: [f"{name} = {self.comparison(1)}"],
            lambda: [f"{name} = {self.any(self.narrow(2), self.wide(2))}"],
            [
                f"{name} = 1e6",
                "for i in range(len(x)):",
                f"    {name} += float(x[i])",
                f"{name} -= 1e6",
            ],
        )


def write_number_types(seed, differentiable=False):
    chooser, numbers = random.Random(seed), np.random.default_rng(seed)
    writer, outputs = _Writer(chooser), ["r", "s", "t"]
    body = [line for name in outputs for line in writer.result(name)] + ["return r, s, t"]
    names, n = mentioned(_CORES, [*body, "w"]), chooser.choice([3, 17, 40])

    def draw(name):
        def items(count):
            shape = (count, n) if _CORES[name] == "(n)" else count
            if name in "xw":
                return (numbers.integers(-(2**22), 2**22, shape) / 2**20).astype(np.float32)
            edges = (1 << numbers.choice([0, 7, 8, 15, 16, 31, 32, 63], shape)) - (
                numbers.random(shape) < 0.5
            )
            anything = numbers.integers(-(2**63), 2**63, shape) >> numbers.choice(
                [0, 30, 56], shape
            )
            array = np.where(numbers.random(shape) < 0.4, edges, anything)
            return array.astype(np.uint64 if name == "u" else np.int64)

        return items

    inputs, batch = batch_of(chooser, list(map(draw, names)), 24)
    text = definition([*names, "*", "gain"], body)
    signature = f"{','.join(map(_CORES.get, names))}->(),(),()"
    return TypedProgram(seed, text, signature, inputs, {"gain": 1 / 3}, outputs, batch)
