"""Random draws in loops, branches, helpers and grids. Each must be the one that Python draws."""

import random
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from fuzzing.plain import Chooser, definition, indent
from fuzzing.programs import Program


@dataclass(repr=False)
class DrawingProgram(Program):
    @property
    def source(self):
        return f"import random\n{super().source}"

    @cached_property
    def first_alike(self):
        return list(range(self.batch))

    def in_python(self, inputs):
        return self.kernel.reference(*inputs, **self.options)

    def compare(self, name, result, wanted):
        """One draw out of place is off by far more than this."""
        bound = 4000 * np.finfo(wanted.dtype).eps
        np.testing.assert_allclose(result, wanted, bound, bound, err_msg=name)


class _Writer(Chooser):
    def draw(self):
        return self.usually(
            lambda: self.any("np.random.random()", "np.random.normal(0, 1 + w * w)"),
            "np.random.exponential(0.5)",
            "random.uniform(-1, w)",
            "np.random.randint(k + 1) / 4",
            "np.random.randint(0, 2**40 + k) / 2**40",
            "random.choice(x)",
            "twice(w)",
            "np.random.randn(k % 4, 2).sum()",
            "(np.random.rand(len(x)) * x).mean()",
            "sum([np.random.random() * v for v in x[:3]])",
            "(np.random.random() if np.random.random() < 0.5 else w)",
        )

    def block(self, depth):
        return [line for _ in range(self.usually(1, 2, 3)) for line in self.statement(depth)]

    def loop(self, depth):
        # A count may be odd or even, known or not, and the same for all items or not.
        count = self.any("len(x)", "k", "k - 3", "5", "19") if depth > 1 else self.any("k % 3", "3")
        ending = self.usually(
            [], ["if np.random.random() < 0.1:", "    break"], ["if s > 2:", "    break"]
        )
        return [f"for _ in range({count}):", *indent([*self.block(depth - 1), *ending])]

    def statement(self, depth):
        return self.any(
            lambda: [f"s = 0.5 * s + {self.draw()}"],
            lambda: [f"total += w * {self.draw()} / 8"],
            *[depth > 0 and (lambda: self.loop(depth))] * 2 * depth,
            depth > 0 and (lambda: ["if k % 2:", *indent(self.block(depth - 1))]),
            depth > 0 and (lambda: ["while np.random.random() < 0.6:", *indent(self.block(0))]),
            depth > 1 and (lambda: ["out += np.random.normal(x, 2.0)"]),
            depth > 1 and (lambda: ["t = np.random.random(len(x))", "out += t * t[::-1] * s"]),
            depth > 1
            and (
                lambda: [
                    f"for i in {self.any('lw.grid', 'range')}(len(x)):",
                    f"    out[i] += {self.draw()}",
                ]
            ),
        )


def write_draws(seed, differentiable=False):
    chooser, numbers = random.Random(seed), np.random.default_rng(seed)
    writer = _Writer(chooser)
    body = ["def twice(v):", "    return v * np.random.normal() - np.random.normal()"]
    body += ["s, total = w, 0.0", "out[0] = w", *writer.statement(2), *writer.block(2)]
    body += ["return s + total, w * np.random.random()"]
    n, batch = chooser.choice([1, 4, 18, 35]), chooser.choice([2, 19, 37])
    dtype = np.float64 if differentiable or chooser.random() < 0.6 else np.float32
    x, w = (numbers.normal(size=shape).astype(dtype) for shape in ((batch, n), batch))
    count = chooser.choice(["int(abs(w) * 5)", "len(x)", "len(x) + 1"])
    text = definition(["x", "w", "out"], [f"k = {count}", *body])
    options, outputs = {"seed": chooser.getrandbits(64)}, ["out", "sum", "last"]
    return DrawingProgram(seed, text, "(n),()->(n),(),()", [x, w], options, outputs, batch)
