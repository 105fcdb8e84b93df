"""Kernels and a model of every kind that a file can hold, with the calls that exercise them."""

import math
from types import SimpleNamespace

import numpy as np
import torch

import lanewise as lw

GAIN = 1.5
WEIGHTS = ((1, 2.5), (np.float32(0.5), True))
SETTINGS = SimpleNamespace(offset=-3)

X = [[0.5, -1.25, 2.0], [3.0, 0.25, -0.75]]
SQUARE = [[2.0, 1.0, 0.0], [0.5, 3.0, -1.0], [0.0, 1.0, 4.0]]


class OutOfRangeError(ValueError):
    pass


def squared(x, shift=0.25, *, twice=False):
    return (x + shift) ** 2 * (2 if twice else 1)


def damped(x):
    return math.exp(-squared(x)) + np.tanh(squared(x, twice=True))


def countdown(n):
    return countdown(n - 1) if n else 0


@lw.kernel("(n)->()")
def with_helpers(x, *, recursive=False):
    total = 0
    for i in range(len(x)):
        total += damped(x[i]) * squared(x[i], 1.0)
    if recursive:
        total += countdown(3)
    return total


@lw.kernel("(3)->(2)")
def with_globals(x, out):
    for i in lw.grid(2):
        out[i] = GAIN * x[i] * WEIGHTS[0][i] + WEIGHTS[1][0] * x[2] ** 2 + SETTINGS.offset * math.pi


def closure(scale, coefficients):
    @lw.kernel("()->()")
    def polynomial(x):
        total = 0.0
        for i in range(len(coefficients)):
            total = total * x + coefficients[i]
        return scale * total

    return polynomial


@lw.kernel("(n)->(bins),(),()", out_dtypes=(np.float32, "int16", None))
def with_options(x, sums, *, bins, width=1.0, signed=True):
    scratch, outside = np.zeros(bins, np.float64), 0
    for i in range(len(x)):
        if 0 <= x[i] < bins * width:
            scratch[int(x[i] / width)] += x[i] ** 2
        else:
            outside += 1
    for i in range(bins):
        sums[i] = scratch[i]
    return outside, x[0] if signed else abs(x[1])


@lw.kernel("(n)->(n*(n+1)//2),((n+k)%4)")
def with_formulas(x, products, head, *, k=3):
    place = 0
    for i in range(len(x)):
        if abs(x[i]) > 100:
            raise OutOfRangeError(f"{x[i]} is too large")
        for j in range(i + 1):
            products[place] = x[i] * x[j]
            place += 1
    for i in range(len(head)):
        head[i] = x[i] + k


@lw.kernel("()->()")
def with_own_backward(x):
    return math.floor(x) * 1.0


@with_own_backward.register_backward
def straight_through(inputs, outputs, gradients):
    return (gradients[0] * (1 + outputs[0] ** 2),)


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.tensor(SQUARE, dtype=torch.float64))
        self.steps = [with_own_backward, closure(0.5, (1, 2)), lw.normalize, with_globals]

    def forward(self, x):
        x = lw.matmul(x, self.weight)
        for step in self.steps:
            x = step(x)
        return x


def calls():
    """By name: what is stored, its inputs and its options."""
    kernels = {
        "helpers": (with_helpers, [X], {}),
        "globals": (with_globals, [X], {}),
        "closure": (closure(2, (3, -0.5, 7)), [X], {}),
        "default options": (with_options, [X], {"bins": 3}),
        "options": (with_options, [X], {"bins": 2, "width": 2.5, "signed": False}),
        "formulas": (with_formulas, [X], {}),
        "own backward": (with_own_backward, [X], {}),
    }
    pair, square = ([X, X[::-1]], {}), ([SQUARE], {})
    operators = {
        **dict.fromkeys(["add", "subtract", "multiply", "divide", "cross", "vecdot"], pair),
        **dict.fromkeys(["paired_cosine", "cosine_similarity"], pair),
        **dict.fromkeys(["length", "normalize", "gram_triangle", "pack_triangle"], square),
        **dict.fromkeys(["transform", "solve_vectors"], ([SQUARE, X], {})),
        **dict.fromkeys(["matmul", "solve"], ([SQUARE, SQUARE], {})),
        "transform_points": ([SQUARE, [[1.0, 2.0]]], {}),
        "unpack_triangle": ([X], {"symmetric": True}),
        "cosine_topk": ([X, SQUARE], {"k": 2}),
        "cosine_pairs": ([X, SQUARE], {"threshold": 0.3}),
    }
    return kernels | {name: (getattr(lw, name), *call) for name, call in operators.items()}


def answers(function, inputs, options):
    """The outputs, and the gradients of their weighted sum, as types and nested lists."""
    tensors = [torch.tensor(x, dtype=torch.float64, requires_grad=True) for x in inputs]
    results = function(*tensors, **options)
    outputs = results if isinstance(results, tuple) else (results,)
    loss = sum((y.flatten() * torch.arange(1, y.numel() + 1)).sum() for y in outputs)
    found = [*outputs, *torch.autograd.grad(loss, tensors)]
    return [[str(y.dtype), y.tolist()] for y in found]
