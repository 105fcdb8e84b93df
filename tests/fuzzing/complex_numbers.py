"""Complex numbers through loops, branches, arrays and their parts, against NumPy itself."""

import random
from dataclasses import dataclass

import numpy as np
from fuzzing.plain import Chooser, PlainProgram, batch_of, definition, indent, mentioned

_CORES = {"z": "(n)", "x": "(n)", "w": "()", "r": "()"}


@dataclass(repr=False)
class ComplexProgram(PlainProgram):
    @property
    def floating(self):
        return self.inputs[0].real.dtype

    def in_python(self, inputs):
        def run_item(item):
            own = [array[item % len(array)].copy() for array in inputs]
            out = np.zeros_like(own[0])
            return out, *self.function(*own, out, **self.options)

        items = {item: run_item(item) for item in set(self.first_alike)}
        columns = zip(*(items[item] for item in self.first_alike), strict=True)
        return tuple(self.as_output(np.array(column)) for column in columns)

    def as_output(self, array):
        is_complex = array.dtype.kind == "c"
        return array.astype(np.result_type(self.floating, 1j) if is_complex else self.floating)

    def compare(self, name, result, wanted):
        # A square root's worth of digits is lost near a zero, so this looks only for gross faults.
        bound = np.finfo(wanted.dtype).eps ** 0.5 * 4
        np.testing.assert_allclose(
            result, wanted, bound, bound * self.inputs[0].shape[-1], err_msg=name
        )


class _Writer(Chooser):
    def __init__(self, random):
        super().__init__(random)
        self.numbers, self.rows = ["w", "z[0]", "z[-1]", "c"], ["z", "z[::-1]"]

    def formula(self, leaves, depth):
        """It stays small, and off the cuts, where a rounding would pick the side."""
        if depth <= 0:
            return self.any(*leaves)
        a, b = (
            self.formula(leaves, depth - 1),
            self.formula(self.any(leaves, self.numbers), depth - 2),
        )
        other = self.any(b, b, f"{b}.real", f"{b}.imag", f"abs({b} + 0.1j)", "r", "2", "0.5j")
        left, right = self.random.sample([a, other], 2)
        function = self.any("sqrt", "log", "arcsinh", "arccos")
        return self.any(
            *[f"({left} {self.any(*'+-*')} {right})"] * 3,
            f"({left} / (1.5j + abs({right} + 0.3)))",
            f"({a} / (2 + abs({b}) ** 2))",
            f"np.{function}({a} + (0.37 + 0.21j))",
            f"np.{self.any('exp', 'sin', 'cosh', 'tanh')}({a} / (1 + abs({a} + 0.2j)))",
            f"np.exp(1j * {a}.real)",
            self.any(f"(-{a})", f"np.conj({a})", f"({a} ** 2)", f"(({a} + 0.3 + 0.7j) ** 0.3)"),
            f"np.where({b}.imag > 0.123, {left}, {right})[()]" if leaves is self.numbers else a,
        )

    def tame(self, leaves, depth=2):
        return f"tamed({self.formula(leaves, depth)})"

    def statement(self, depth):
        def in_loop():
            self.numbers += ["z[i]", "t[i]", "complex(x[i], r)"]
            body = [line for _ in range(self.any(1, 2)) for line in self.statement(depth - 1)]
            body.append(
                f"{self.any('t[i] =', 't[i] +=', 'out[i] =', 'out[i] -=', 'total +=')} {number()}"
            )
            del self.numbers[-3:]
            return [f"for i in range({self.any('len(z)', 'len(z) - 1, -1, -2')}):", *indent(body)]

        def number():
            return self.tame(self.numbers)

        def branch():
            sides = (indent(self.statement(depth - 1)) for _ in "ab")
            return [f"if {number()}.real > 0.0123:", *next(sides), "else:", *next(sides)]

        part = self.any("real", "imag")
        return self.any(
            lambda: [f"s = {number()}"],
            lambda: [f"total += {number()}"],
            lambda: [f"{self.any('t', 'out')}[{self.any(0, -1)}] {self.any('=', '+=')} {number()}"],
            depth > 1 and (lambda: [f"t{self.any('', '[:]', '[::-1]')} = {self.tame(self.rows)}"]),
            depth > 1 and (lambda: [f"out {self.any('+=', '*=')} {self.tame(self.rows)}"]),
            depth > 1
            and (lambda: [f"t.{part}[:] {self.any('=', '+=')} {self.tame(self.rows)}.imag"]),
            depth > 1 and (lambda: [f"s = tamed({self.tame(self.rows, 1)} @ z.conj())"]),
            *[depth > 1 and in_loop] * 3,
            depth > 0 and branch,
        )


def write_complex(seed, differentiable=False):
    chooser, numbers = random.Random(seed), np.random.default_rng(seed)
    writer = _Writer(chooser)
    body = ["def tamed(v):", "    return (v + 0j) / (2 + abs(v + 0.1))"]
    body += ["s, total, t = w + 0j, 0, z + 0", "out[0] = z[0]"]
    writer.rows += ["t", "(x * s)"]
    # At its full size, what a loop carries could grow a rounding error without bound.
    writer.numbers += ["(s / 8)"]
    body += [line for _ in range(chooser.randint(2, 4)) for line in writer.statement(2)]
    part, sign = writer.any("t.real", "t.imag", "out.imag"), writer.any("=", "+=")
    body += [f"{part}[{writer.any(':', '::2', 0)}] {sign} s.real"] * writer.chance(0.7)
    body += ["return s + total / len(z) + t.sum() / len(z), abs(s + 0.5)"]
    names, n = mentioned(_CORES, body), chooser.choice([1, 3, 17, 40])
    dtype = np.complex128 if differentiable or chooser.random() < 0.5 else np.complex64

    def draw(name):
        def items(count):
            shape = (count, n) if _CORES[name] == "(n)" else (count,)
            array = (numbers.normal(size=(*shape, 2)) @ [1, 1j]).astype(dtype)
            return array if name in "zw" else array.real.copy()

        return items

    inputs, batch = batch_of(chooser, list(map(draw, names)), 3)
    text = definition([*names, "out", "*", "c"], body)
    signature = f"{','.join(map(_CORES.get, names))}->(n),(),()"
    options, outputs = {"c": 0.5 - 0.25j}, ["out", "sum", "size"]
    return ComplexProgram(seed, text, signature, inputs, options, outputs, batch)
