"""Compares a random program's derivatives with those of PyTorch running its text, item by item."""

import ast
import math
from functools import reduce
from types import SimpleNamespace

import numpy as np
import torch
from fuzzing.schedules import running
from fuzzing.writer import KINDS, OUTPUTS, PRELUDE

import lanewise as lw

MODES = ("reverse", "forward", "reverse over reverse", "forward over reverse")
_TOO_LARGE = 1e30


class _NeverInPlace(ast.NodeTransformer):
    """`a *= b` would change every other name for the tensor `a`."""

    def visit_AugAssign(self, node):
        old = ast.parse(ast.unparse(node.target), mode="eval").body
        return ast.Assign([node.target], ast.BinOp(old, node.op, node.value))


def _tensor(number):
    return torch.as_tensor(number, dtype=torch.float64)


def _cells(shape, parts):
    cells = np.empty(shape, object)
    for cell, part in zip(np.ndindex(cells.shape), parts, strict=False):
        cells[cell] = part
    return cells


def _full(shape, value):
    return _cells(shape, [_tensor(value)] * np.prod(shape))


def _in_torch(program):
    """The program for a whole batch, on arrays whose cells are tensors of one number each."""
    names = ("sqrt", "exp", "sin", "cos", "tanh", "log1p", "minimum", "maximum")
    numpy = SimpleNamespace(
        zeros=lambda shape: _full(shape, 0),
        ones=lambda shape: _full(shape, 1),
        full=_full,
        **{name: getattr(torch, name) for name in names},
    )
    scope = {"np": numpy, "math": math, "lw": lw, "HALF": 0.5}
    tree = _NeverInPlace().visit(ast.parse(PRELUDE + program.text))
    exec(compile(ast.fix_missing_locations(tree), "<in torch>", "exec"), scope)

    def read(array, item):
        own = array[item % len(array)]
        if not own.is_floating_point():
            return own.numpy().astype(np.int64)
        return _cells(own.shape, own.flatten().unbind()) if own.ndim else own

    def run_item(inputs, item):
        written = [
            np.zeros(like.shape[1], like.dtype) if name in KINDS else _full(like.shape[1], 0)
            for name, like in zip(program.output_names, program.expected, strict=True)
            if name in OUTPUTS
        ]
        returned = scope["fuzzed"](*(read(a, item) for a in inputs), *written, **program.options)
        results = written + list(returned if isinstance(returned, tuple) else [returned])
        return [
            torch.stack(list(result)) if name in OUTPUTS else _tensor(result)
            for name, result in zip(program.output_names, results, strict=True)
            if name not in KINDS
        ]

    def run(*inputs):
        items = [run_item(inputs, item) for item in range(program.batch)]
        return [torch.stack(column) for column in zip(*items, strict=True)]

    return run


def _compiled(program):
    def run(*inputs):
        results = program.kernel(*inputs, **program.options)
        results = results if isinstance(results, tuple) else [results]
        return [result for result in results if result.is_floating_point()]

    return run


def _noise(tensors, seed):
    rng = np.random.default_rng(seed)
    return [torch.from_numpy(rng.normal(size=tensor.shape)) for tensor in tensors]


def _pull_back(outputs, seeds, inputs):
    """Zeros where nothing depends on an input, and always fit to be differentiated again."""
    terms = [(output * seed).sum() for output, seed in zip(outputs, seeds, strict=True)]
    total = reduce(torch.add, terms + [(0 * tensor).sum() for tensor in inputs])
    return torch.autograd.grad(total, inputs, create_graph=True)


def _derivative(function, program, mode, natively):
    """PyTorch gets a forward derivative by transposing a reverse one, which is far quicker."""
    inputs = [torch.from_numpy(array) for array in program.inputs]
    floats = [k for k, tensor in enumerate(inputs) if tensor.is_floating_point()]
    wanted = floats[program.seed % 2 :] or floats
    moving = [inputs[k].clone().requires_grad_() for k in wanted]
    directions = _noise(moving, 0)

    def first(*tensors):
        given = dict(zip(wanted, tensors, strict=True))
        outputs = function(*(given.get(k, tensor) for k, tensor in enumerate(inputs)))
        return outputs if mode == "forward" else _pull_back(outputs, _noise(outputs, 1), tensors)

    if mode == "reverse":
        return first(*moving)
    if mode.startswith("forward") and natively:
        dual = torch.autograd.forward_ad
        with dual.dual_level():
            results = first(*map(dual.make_dual, moving, directions))
            pairs = [dual.unpack_dual(result) for result in results]
        return [torch.zeros_like(value) if slope is None else slope for value, slope in pairs]
    results = first(*moving)
    if mode != "forward":
        return _pull_back(results, directions, moving)
    seeds = [seed.requires_grad_() for seed in _noise(results, 1)]
    return _pull_back(_pull_back(results, seeds, moving), directions, seeds)


def check_derivative(program, mode, schedule):
    """False where there is nothing to compare: no floating output, or one that overflows."""
    floats = [array for array in program.expected if array.dtype.kind == "f"]
    if not floats or not all(np.all(np.abs(array) < _TOO_LARGE) for array in floats):
        return False
    expected = [t.detach().numpy() for t in _derivative(_in_torch(program), program, mode, False)]
    scale = np.max([np.abs(array).max() for array in expected])
    if not scale < _TOO_LARGE:
        return False
    with running(schedule):
        results = _derivative(_compiled(program), program, mode, True)
    for result, wanted in zip(results, expected, strict=True):
        np.testing.assert_allclose(result.detach().numpy(), wanted, 1e-8, 1e-10 * (1 + scale))
    return True
