"""Rewrites a function's tree, so that Python's operators do what a kernel's do."""

from __future__ import annotations

import ast
import copy
import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from lanewise._compiler.reference import numbers
from lanewise._compiler.source import (
    OWN_CLASS,
    Source,
    import_marker,
)

_OPERATORS: dict[type, Callable[[Any, Any], Any]] = {
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: operator.pow,
}


def compiled(source: Source, namespace: dict[str, Any]) -> Any:
    """The function, with no defaults. `namespace` has each outside name under its dotted path."""
    tree = copy.deepcopy(source.tree)
    tree.decorator_list, tree.returns = [], None
    spec = tree.args
    spec.defaults, spec.kw_defaults = [], [None] * len(spec.kwonlyargs)
    tree.body = [_Adapter(source).visit(statement) for statement in tree.body]
    for node in ast.walk(tree):
        if isinstance(node, ast.arg):
            node.annotation = None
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
    return defined[tree.name]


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
