"""Rebuilds a kernel's function to run in Python itself, with its own file names and lines.

Only where the kernel language departs from Python is anything changed: floating division and `math`
give infinity or NaN in place of an exception, and a comparison gives a bool that can be added.
"""

from __future__ import annotations

import ast
import copy
import math
import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from lanewise._compiler.frontend.functions import NUMPY_NAMES
from lanewise._compiler.source import Refused, Source

_OPERATORS: dict[type, Callable[[Any, Any], Any]] = {
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: operator.pow,
}
_MAY_RAISE = (
    "sqrt", "exp", "exp2", "expm1", "log", "log2", "log10", "log1p", "sin", "cos", "tan", "asin",
    "acos", "sinh", "cosh", "acosh", "atanh", "pow", "fmod", "remainder", "ldexp", "gamma",
    "lgamma", "fma",
)  # fmt: skip


def interpret(source: Source, floating: type[np.floating[Any]]) -> Callable[..., Any]:
    """`floating` is the type of scratch arrays, and of an integer divided by an integer."""
    tree = copy.deepcopy(source.tree)
    tree.decorator_list, tree.returns = [], None
    spec = tree.args
    for argument in spec.posonlyargs + spec.args + spec.kwonlyargs:
        argument.annotation = None
    positional = [a.arg for a in spec.posonlyargs + spec.args if a.arg in source.defaults]
    spec.defaults = [_name(f"<default {name}>") for name in positional]
    spec.kw_defaults = [
        _name(f"<default {a.arg}>") if a.arg in source.defaults else None for a in spec.kwonlyargs
    ]
    tree.body = [_Adapter(source).visit(statement) for statement in tree.body]
    names = {**source.names, **{f"<default {n}>": value for n, value in source.defaults.items()}}
    namespace = {
        path: _adapt(value, floating)
        for path, value in names.items()
        if not isinstance(value, Refused)
    }
    namespace |= {f"<{s.__name__}>": partial(_arithmetic, s, floating) for s in _OPERATORS}
    namespace |= {"<bool>": bool, "<update>": _update, "<item>": operator.getitem}
    defined: dict[str, Any] = {}
    module = ast.fix_missing_locations(ast.Module([tree], []))
    exec(compile(module, source.file, "exec", dont_inherit=True), namespace, defined)
    function: Callable[..., Any] = defined[tree.name]
    return function


def _name(text: str) -> ast.expr:
    return ast.Name(text, ast.Load())


class _Adapter(ast.NodeTransformer):
    def __init__(self, source: Source) -> None:
        self.source = source

    def visit(self, node: ast.AST) -> Any:
        path = self.source.path_of(node)
        return ast.copy_location(_name(path) if path else super().visit(node), node)

    def visit_BinOp(self, node: ast.BinOp) -> ast.AST:
        self.generic_visit(node)
        if type(node.op) not in _OPERATORS:
            return node
        return ast.Call(_name(f"<{type(node.op).__name__}>"), [node.left, node.right], [])

    def visit_AugAssign(self, node: ast.AugAssign) -> ast.AST:
        self.generic_visit(node)
        target, function = node.target, _name(f"<{type(node.op).__name__}>")
        if type(node.op) not in _OPERATORS or isinstance(target, ast.Attribute):
            return node
        if isinstance(target, ast.Name):
            return ast.Assign([target], ast.Call(function, [_name(target.id), node.value], []))
        later = ast.Lambda(ast.arguments([], [], None, [], [], None, []), node.value)
        return ast.Expr(
            ast.Call(_name("<update>"), [function, target.value, target.slice, later], [])
        )

    def visit_Compare(self, node: ast.Compare) -> ast.AST:
        self.generic_visit(node)
        return ast.Call(_name("<bool>"), [node], [])


def _update(function: Any, array: Any, index: Any, operand: Callable[[], Any]) -> None:
    array[index] = function(array[index], operand())


def _is_float(value: Any) -> bool:
    return isinstance(value, float | np.floating)


def _arithmetic(symbol: type, floating: Any, a: Any, b: Any) -> Any:
    if not (_is_float(a) or _is_float(b) or symbol is ast.Div):
        a, b = operator.index(a), operator.index(b)
        if symbol is not ast.Pow:
            return np.int64((_OPERATORS[symbol](a, b) + 2**63) % 2**64 - 2**63)
        if b >= 0:
            return np.int64(a) ** np.int64(b)
    a, b = (x if isinstance(x, np.floating) else floating(x) for x in (a, b))
    return _OPERATORS[symbol](a, b)


def _adapt(value: Any, floating: Any) -> Any:
    if isinstance(value, Source):
        return interpret(value, floating)
    name = getattr(value, "__name__", "") if callable(value) else ""
    if name in _MAY_RAISE and value is getattr(math, name, None):
        return partial(_quietly, name)
    if value is pow:
        return partial(_arithmetic, ast.Pow, floating)
    if name in ("isnan", "isinf", "isfinite", "isclose") and value is getattr(np, name):
        return lambda *args, **keywords: bool(value(*args, **keywords))
    if name in ("zeros", "empty", "ones", "full") and value is getattr(np, name):
        if name == "full":
            return partial(_scratch, floating)
        return lambda shape, dtype=None: _scratch(floating, shape, int(name == "ones"), dtype)
    return value


def _scratch(floating: Any, shape: Any, fill_value: Any, dtype: Any = None) -> Any:
    element = floating if dtype is None or dtype is float else dtype
    return as_loaded(np.full(shape, fill_value, element))


class _Widening(np.ndarray[Any, Any]):
    def __getitem__(self, index: Any) -> Any:
        cell = super().__getitem__(index)
        if isinstance(cell, np.bool_):
            return bool(cell)
        return np.int64(cell) if isinstance(cell, np.integer) else cell


def as_loaded(array: Any) -> Any:
    """A view whose cells read as in a kernel: bools that can be added, and 64-bit integers."""
    return array if array.dtype.kind == "f" or array.dtype == np.int64 else array.view(_Widening)


def _quietly(name: str, *args: Any) -> Any:
    """A `math` function that gives what IEEE arithmetic does where Python would raise."""
    try:
        return getattr(math, name)(*args)
    except (ValueError, ArithmeticError):
        x = float(args[0])
    if name == "gamma":
        return math.nan if x < 0 and (x == -math.inf or x == int(x)) else math.copysign(math.inf, x)
    if name in ("lgamma", "remainder"):
        return math.inf if name == "lgamma" else math.nan
    if name == "fma":
        return np.float64(x) * args[1] + args[2]
    if name == "log" and len(args) == 2:
        return np.log(x) / np.log(float(args[1]))
    return getattr(np, NUMPY_NAMES.get(name, name))(x, *args[1:])
