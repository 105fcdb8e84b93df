"""Functions of `math` and NumPy on the numbers where they have kinks, poles and special cases."""

import itertools
import random
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from fuzzing.plain import definition
from fuzzing.programs import Program
from fuzzing.schedules import running
from fuzzing.slopes import derivative

# NumPy and PyTorch both have these names.
_UNARY = (
    "abs", "sqrt", "exp", "exp2", "expm1", "log", "log2", "log10", "log1p", "sin", "cos", "tan",
    "asin", "acos", "atan", "sinh", "cosh", "tanh", "asinh", "acosh", "atanh", "square", "floor",
    "ceil", "trunc", "sign",
)  # fmt: skip
_BINARY = ("minimum", "maximum", "hypot", "atan2", "copysign", "fmod")
_OPERATORS = ("+", "-", "*", "/", "**", "%")
_NUMBERS = (0.0, -0.0, 0.25, -0.5, 1.0, -1.0, 1.5, 2.0, -2.0, 3.0, 7.5)
_EXTREMES = (np.inf, -np.inf, np.nan, 1e-30, 1e30, -100.0)


@dataclass(repr=False)
class Formulas(Program):
    @cached_property
    def code(self):
        return compile(self.text, "<formulas>", "exec")

    def on_arrays(self, library, inputs):
        scope = {"np": library}
        exec(self.code, scope)
        with np.errstate(all="ignore"):
            return scope["fuzzed"](*inputs)

    @cached_property
    def expected(self):
        # On whole arrays, NumPy takes `** 0.5` for a square root, which differs at -inf.
        items = [self.on_arrays(np, item) for item in zip(*self.inputs, strict=True)]
        return tuple(map(np.array, zip(*items, strict=True)))

    def compare(self, name, result, wanted):
        kind = np.finfo(wanted.dtype)
        np.testing.assert_allclose(result, wanted, 8 * kind.eps, kind.tiny, err_msg=name)


def write_formulas(seed, differentiable=False):
    chooser = random.Random(seed)

    def operand(name):
        return chooser.choice([name, name, name, f"(-{name})", f"({name} - 1)", f"({name} * 0.5)"])

    def formula():
        a, b = map(operand, chooser.choice(["xy", "xy", "yx", "xx"]))
        literal = chooser.choice(["0", "1", "2", "3", "0.5", "(-1)", "2.0", "0.0", "1.0", "(-0.5)"])
        symbol = chooser.choice(_OPERATORS)
        # PyTorch has no derivative for a number modulo a tensor.
        pairs = [(a, b), (a, b), (a, literal), (a if symbol == "%" else literal, b)]
        left, right = chooser.choice(pairs)
        return chooser.choice(
            [
                f"np.{chooser.choice(_UNARY)}({a})",
                f"np.{chooser.choice(_BINARY)}({a}, {b})",
                f"{left} {symbol} {right}",
            ]
        )

    formulas = [formula() for _ in range(3)]
    dtype = np.float64 if differentiable or chooser.random() < 0.5 else np.float32
    numbers = _NUMBERS if differentiable else _NUMBERS + _EXTREMES
    inputs = list(np.array(list(itertools.product(numbers, numbers)), dtype).T.copy())
    text = definition("xy", [f"return {', '.join(formulas)}"])
    return Formulas(seed, text, "(),()->(),(),()", inputs, {}, formulas, len(inputs[0]))


def check_kinks(program, mode, schedule):
    """A kernel promises PyTorch's choice at a kink, so PyTorch is asked, wherever it is finite."""
    import torch

    inputs = [torch.tensor(array, requires_grad=True) for array in program.inputs]
    ones, zeros = np.ones(program.batch), np.zeros(program.batch)
    with running(schedule):
        if mode == "forward":
            ways = [(ones, zeros), (zeros, ones)]
            columns = [derivative(program, mode, [0, 1], range(3), way) for way in ways]
            rows = list(zip(*columns, strict=True))
        else:
            seeds = np.eye(3)[:, :, None] * ones
            rows = [derivative(program, mode, [0, 1], range(3), list(seed)) for seed in seeds]
    for output, row in zip(program.on_arrays(torch, inputs), rows, strict=True):
        slopes = torch.autograd.grad(output.sum(), inputs, materialize_grads=True)
        defined = np.isfinite([output.detach().numpy(), *(s.numpy() for s in slopes)]).all(0)
        for result, slope in zip(row, slopes, strict=True):
            np.testing.assert_allclose(result[defined], slope.numpy()[defined], 1e-9, 1e-12)
    return True
