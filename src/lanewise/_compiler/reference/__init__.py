"""Rebuilds a kernel's function to run in Python itself, with its own file names and lines."""

from __future__ import annotations

import ast
import cmath
import copy
import inspect
import math
import operator
from collections import namedtuple
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from dataclasses import replace
from functools import cached_property, partial, update_wrapper
from types import SimpleNamespace
from typing import Any

import numpy as np

from lanewise._compiler import draws
from lanewise._compiler.frontend.forms import Parameters, parameters_of
from lanewise._compiler.frontend.registry import IMPLEMENTATIONS, name_of
from lanewise._compiler.objects import Object
from lanewise._compiler.primitives import grid
from lanewise._compiler.reference import numbers, signs
from lanewise._compiler.reference.numbers import as_loaded
from lanewise._compiler.source import (
    OWN_CLASS,
    Called,
    Frozen,
    Refused,
    Source,
    Table,
    Vectorized,
    import_marker,
    is_absent,
)

__all__ = ["as_loaded", "interpret", "run_item", "thaw"]

Floating = type[np.floating[Any]]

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
_WRAPPERS: dict[str, Any] = {
    "property": property,
    "cached_property": cached_property,
    "classmethod": classmethod,
    "staticmethod": staticmethod,
}

_thawed: ContextVar[dict[Any, Any] | None] = ContextVar("thawed", default=None)


def interpret(
    source: Source, floating: Floating, options: dict[str, Any] | None = None
) -> Callable[..., Any]:
    """`floating` is the type of the arrays that `np.zeros` and its like make."""
    function: Callable[..., Any] = thaw(
        replace(source, defaults=source.defaults | (options or {})), floating
    )
    return function


def _interpret(source: Source, floating: Floating) -> Callable[..., Any]:
    tree = copy.deepcopy(source.tree)
    tree.decorator_list, tree.returns = [], None
    spec = tree.args
    spec.defaults, spec.kw_defaults = [], [None] * len(spec.kwonlyargs)
    tree.body = [_Adapter(source).visit(statement) for statement in tree.body]
    for node in ast.walk(tree):
        if isinstance(node, ast.arg):
            node.annotation = None
    namespace = {
        path: thaw(value, floating)
        for path, value in source.names.items()
        if not isinstance(value, Refused)
    }
    namespace |= {f"<{s.__name__}>": partial(numbers.arithmetic, f) for s, f in _OPERATORS.items()}
    namespace |= {
        "<iter>": iter,
        "<bool>": numbers.counted,
        "<invert>": numbers.invert,
        "<owner>": numbers.with_attributes,
        "<in place>": _in_place,
        "<update>": _update,
    }
    defined: dict[str, Any] = {}
    module = ast.fix_missing_locations(ast.Module([tree], []))
    exec(compile(module, source.file, "exec", dont_inherit=True), namespace, defined)
    function: Any = defined[tree.name]
    defaults = {
        name: thaw(value, floating)
        for name, value in source.defaults.items()
        if not is_absent(value)
    }
    positional = [argument.arg for argument in spec.posonlyargs + spec.args]
    first = next((k for k, name in enumerate(positional) if name in defaults), len(positional))
    function.__defaults__ = tuple(defaults.pop(name, None) for name in positional[first:])
    return partial(function, *thaw(source.bound, floating), **defaults)


def _name(text: str) -> ast.expr:
    return ast.Name(text, ast.Load())


def _call(name: str, *args: ast.expr) -> ast.expr:
    return ast.Call(_name(name), list(args), [])


class _Adapter(ast.NodeTransformer):
    def __init__(self, source: Source) -> None:
        self.source = source

    def visit(self, node: ast.AST) -> Any:
        path = self.source.path_of(node)
        is_known = path is not None and path in self.source.names
        return ast.copy_location(_name(str(path)) if is_known else super().visit(node), node)

    def visit_Import(self, node: ast.Import | ast.ImportFrom) -> ast.AST:
        names = [alias.asname or alias.name.partition(".")[0] for alias in node.names]
        own = self.source
        is_needed = any(n in own.local_names or import_marker(n) in own.names for n in names)
        return node if is_needed else ast.Pass()

    visit_ImportFrom = visit_Import

    def visit_Call(self, node: ast.Call) -> ast.AST:
        is_super = self.source.path_of(node.func) == "super" and not node.args
        self.generic_visit(node)
        if is_super and OWN_CLASS in self.source.names:
            node.args = [_name(OWN_CLASS), _name(self.source.tree.args.args[0].arg)]
        return node

    def visit_BinOp(self, node: ast.BinOp) -> ast.AST:
        self.generic_visit(node)
        is_changed = type(node.op) in _OPERATORS
        return _call(f"<{type(node.op).__name__}>", node.left, node.right) if is_changed else node

    def visit_AugAssign(self, node: ast.AugAssign) -> ast.AST:
        self.generic_visit(node)
        target, function = node.target, _name(f"<{type(node.op).__name__}>")
        if type(node.op) not in _OPERATORS or isinstance(target, ast.Attribute):
            return node
        if isinstance(target, ast.Name):
            return ast.Assign([target], _call("<in place>", function, _name(target.id), node.value))
        later = ast.Lambda(ast.arguments([], [], None, [], [], None, []), node.value)
        return ast.Expr(_call("<update>", function, target.value, target.slice, later))

    def visit_GeneratorExp(self, node: ast.GeneratorExp) -> ast.AST:
        """Compiled code makes all of a generator's draws, even if only some are asked for."""
        self.generic_visit(node)
        return (
            _call("<iter>", ast.ListComp(node.elt, node.generators)) if self.source.draws else node
        )

    def visit_Compare(self, node: ast.Compare) -> ast.AST:
        self.generic_visit(node)
        return _call("<bool>", node)

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.AST:
        self.generic_visit(node)
        return _call("<invert>", node.operand) if isinstance(node.op, ast.Invert) else node

    def visit_Attribute(self, node: ast.Attribute) -> ast.AST:
        self.generic_visit(node)
        return ast.Attribute(_call("<owner>", node.value), node.attr, node.ctx)


def _in_place(function: Any, old: Any, operand: Any) -> Any:
    if not isinstance(old, np.ndarray):
        return function(old, operand)
    old[...] = function(old, operand)
    return old


def _update(function: Any, array: Any, index: Any, operand: Callable[[], Any]) -> None:
    array[index] = function(array[index], operand())


def thaw(value: Any, floating: Floating) -> Any:
    """What a snapshot's value stands for, fit to be called or read in Python."""
    made = _thawed.get()
    if made is None:
        token = _thawed.set({})
        try:
            return thaw(value, floating)
        finally:
            _thawed.reset(token)
    if isinstance(value, Source | Object):
        if value not in made and isinstance(value, Object):
            _rebuild(value, floating, made)
        return made[value] if value in made else made.setdefault(value, _interpret(value, floating))  # type: ignore[arg-type]
    if isinstance(value, Table):
        return as_loaded(value.array)
    if isinstance(value, Vectorized):
        spread = np.vectorize(thaw(value.source, floating), cache=True)
        return lambda *args, **keywords: spread(*args, **keywords)[()]
    if isinstance(value, Called):
        return partial(_call_kernel, value, floating)
    if isinstance(value, tuple):
        return tuple(thaw(part, floating) for part in value)
    if isinstance(value, Frozen):
        parts = thaw(value.items, floating)
        if value.kind in _WRAPPERS:
            return _WRAPPERS[value.kind](*parts)
        if value.kind == "partial":
            return partial(parts[0], *parts[1], **dict(zip(value.fields, parts[2:], strict=True)))
        if value.kind == "namedtuple":
            return namedtuple("Record", value.fields, rename=True)(*parts)
        if value.kind == "set":
            # It compares as a set does, and keeps the order that the kernel sees.
            return dict.fromkeys(parts).keys()
        return dict(zip(value.fields, parts, strict=True)) if value.kind == "dict" else list(parts)
    name = getattr(value, "__name__", "") if callable(value) else ""
    if name in _MAY_RAISE and value is getattr(math, name, None):
        return partial(numbers.quietly, name)
    if name in (*_MAY_RAISE, "atan") and value is getattr(cmath, name, None):
        return partial(numbers.quietly_complex, name)
    if (random := IMPLEMENTATIONS.get(draws.name_of(value) or "")) and not random.is_handler:
        return partial(_draw, random.function, floating)
    if value is np.vectorize:
        return partial(np.vectorize, cache=True)
    if value is map:
        return lambda *args: iter([*map(*args)]) if draws.current.get() else map(*args)
    if name_of(value) in signs.WITH_VECTORS:
        return partial(signs.with_our_signs, value)
    if value is grid:
        return lambda *sizes: draws.forking(grid(*sizes)) if draws.current.get() else grid(*sizes)
    if value is replace:
        return _replaced
    if value is pow:
        return partial(numbers.arithmetic, operator.pow)
    if name in ("isnan", "isinf", "isfinite", "isclose") and value is getattr(np, name):
        return lambda *args, **keywords: numbers.counted(value(*args, **keywords))
    if name in ("zeros", "empty", "ones", "full") and value is getattr(np, name):
        if name == "full":
            return partial(_scratch, floating)
        fill = int(name == "ones")
        return lambda shape, dtype=None, order="C": _scratch(floating, shape, fill, dtype)
    return np.zeros_like if value is np.empty_like else value


def _draw(function: Any, floating: Floating, /, *args: Any, **keywords: Any) -> Any:
    stream = draws.current.get()
    assert stream is not None
    stream.floating = floating
    return function(*args, **keywords)


def _rebuild(own: Object, floating: Floating, made: dict[Any, Any]) -> None:
    """It is listed in `made` before its members are, since they may lead back to it."""
    if own.role == "function":
        made[own] = lambda *args, **keywords: function(*args, **keywords)
        function = thaw(own.members["function"], floating)
        return
    for each in reversed(own.order):
        if each not in made:
            bases = tuple(made[base] for base in each.classes)
            is_class = each.role == "class"
            made[each] = (
                type(each.name, bases, {})
                if is_class
                else object.__new__(bases[0])
                if bases
                else SimpleNamespace()
            )
            made[each, "is empty"] = True
    for each in own.order:
        for name, frozen in each.members.items() if made.pop((each, "is empty"), False) else ():
            member = thaw(frozen, floating)
            if each.role == "instance":
                vars(made[each])[name] = member
            elif not isinstance(frozen, Refused):
                setattr(
                    made[each], name, _as_method(member) if isinstance(frozen, Source) else member
                )
                if isinstance(member, cached_property):
                    member.__set_name__(made[each], name)


def _as_method(function: Callable[..., Any]) -> Callable[..., Any]:
    def method(*args: Any, **keywords: Any) -> Any:
        return function(*args, **keywords)

    return update_wrapper(method, function, (), ())


def _replaced(own: Any, /, **changed: Any) -> Any:
    """`dataclasses.replace`, for a class that is rebuilt."""
    names = inspect.signature(type(own)).parameters.keys() - changed.keys()
    return type(own)(**{name: getattr(own, name) for name in names}, **changed)


def _scratch(
    floating: Any, shape: Any, fill_value: Any, dtype: Any = None, order: str = "C"
) -> Any:
    element = floating if dtype is None or dtype is float else dtype
    if dtype is complex or (dtype is None and np.iscomplexobj(fill_value)):
        element = np.result_type(floating, np.complex64)
    return as_loaded(np.full(shape, fill_value, element))


class _Cell(np.ndarray[Any, Any]):
    """An array with no axes that is also `w[0]`, as under Numba's `guvectorize`."""

    def __getitem__(self, index: Any) -> Any:
        return np.asarray(self)[None][index if index != () else 0]

    def __setitem__(self, index: Any, value: Any) -> None:
        np.asarray(self)[None][index] = value


def run_item(
    function: Callable[..., Any],
    parameters: Parameters,
    item: tuple[int, ...],
    inputs: Sequence[Any],
    outputs: Sequence[Any],
) -> None:
    """Fill one item of `outputs`, which start as zeros. The inputs have all the batch's axes."""
    if parameters.is_seeded:
        *key, first = map(int, inputs[-2][item])
        with draws.drawing_from(draws.Stream(key, first + int(inputs[-1][item]))):
            run_item(function, replace(parameters, is_seeded=False), item, inputs[:-2], outputs)
        return
    given = [as_loaded(array)[item] for array in inputs]
    given = [x.copy() if isinstance(x, np.ndarray) else x for x in given]
    if parameters.reads_cells:
        given = [x if np.ndim(x) else np.asarray(x).view(_Cell) for x in given]
    parts = list(zip((out[(*item, ...)] for out in outputs), parameters.written, strict=True))
    written = [as_loaded(part) if part.ndim else part.view(_Cell) for part, own in parts if own]
    returned = [part for part, is_written in parts if not is_written]
    result = function(*given, *written)
    is_one = len(returned) == 1 and (returned[0].ndim or not isinstance(result, tuple))
    is_several = isinstance(result, tuple | list) and not is_one
    values = () if result is None else result if is_several else (result,)
    if len(values) != len(returned):
        raise TypeError(f"expected it to return {len(returned)} outputs, got {result!r}")
    for part, value in zip(returned, values, strict=True):
        if np.shape(value) != part.shape:
            raise ValueError(
                f"it returns shape {np.shape(value)}, where the signature gives {part.shape}"
            )
        part[()] = value


def _call_kernel(called: Called, floating: Floating, /, *inputs: Any, **options: Any) -> Any:
    source, signature, function = (
        called.source,
        called.signature,
        interpret(called.source, floating),
    )
    parameters, arrays = parameters_of(source, signature), [np.asarray(x) for x in inputs]
    if not signature.outputs:
        cores = ",".join(f"({','.join(map(str, core))})" for core in signature.inputs)
        if all(x.ndim == len(core) for x, core in zip(arrays, signature.inputs, strict=True)):
            return function(*(x.copy()[()] for x in arrays), **options)
        first = (x[(0,) * (x.ndim - len(c))] for x, c in zip(arrays, signature.inputs, strict=True))
        with draws.drawing_from(copy.copy(draws.current.get())):
            sample = function(*(np.copy(x)[()] for x in first), **options)
        ends = ",".join(
            f"({','.join(f'result{k}_{axis}' for axis in range(np.ndim(part)))})"
            for k, part in enumerate(sample if isinstance(sample, tuple) else (sample,))
        )

        def on_copies(*item: Any) -> Any:
            return function(*(np.copy(x)[()] for x in item), **options)

        return np.vectorize(on_copies, signature=f"{cores}->{ends}")(*arrays)
    known, count = {**source.defaults, **options}, len(signature.inputs)
    arrays, given = arrays[:count], inputs[count:]
    shapes = signature.resolve(source.name, parameters.inputs, [x.shape for x in arrays], known)
    spread = [
        np.broadcast_to(x, (*shapes.batch, *x.shape[x.ndim - len(core) :]))
        for x, core in zip(arrays, signature.inputs, strict=True)
    ]
    outputs = given or [np.zeros((*shapes.batch, *core), object) for core in shapes.cores]
    for item in np.ndindex(shapes.batch):
        run_item(partial(function, **options), parameters, item, spread, outputs)
    results = given or tuple(np.array(out.tolist())[()] for out in outputs)
    return results[0] if len(results) == 1 else results
