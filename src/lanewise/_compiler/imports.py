"""Imports inside a function. They are made when its snapshot is taken, as if they were global."""

from __future__ import annotations

import ast
import importlib
import importlib.util
import sys
from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

FAILED = object()


class _Import(NamedTuple):
    """It loads `module`, and binds `name` to that, to its package or to its `attribute`."""

    name: str
    module: str
    attribute: str | None
    is_package: bool


def _imports_of(node: ast.AST) -> Iterator[_Import]:
    if isinstance(node, ast.ImportFrom):
        module = "." * node.level + (node.module or "")
        yield from (_Import(own.asname or own.name, module, own.name, False) for own in node.names)
    elif isinstance(node, ast.Import):
        for own in node.names:
            yield _Import(own.asname or own.name.partition(".")[0], own.name, None, not own.asname)


def ambiguous(tree: ast.FunctionDef) -> set[str]:
    """The names that two imports bind to different things."""
    found: dict[str, set[Any]] = {}
    for own in (own for node in ast.walk(tree) for own in _imports_of(node)):
        found.setdefault(own.name, set()).add(own.is_package or own)
    return {name for name, targets in found.items() if len(targets) > 1}


def made_in(tree: ast.FunctionDef, package: str | None) -> dict[str, Any]:
    """A way to read each imported name, or `FAILED`.

    An import under an `if` may never run, so it does not load a package that is not yet loaded.
    """
    tried = (inner for node in tree.body if isinstance(node, ast.Try) for inner in node.body)
    certain, found = {*tree.body, *tried}, dict[str, Any]()
    for node in ast.walk(tree):
        for own in _imports_of(node):
            try:
                module = importlib.util.resolve_name(own.module, package)
                is_wanted = node in certain or module.partition(".")[0] in sys.modules
                found[own.name] = _reader(own, module) if is_wanted else FAILED
            except ImportError:
                found[own.name] = FAILED
    return found


def _reader(own: _Import, name: str) -> Any:
    module = importlib.import_module(name)
    if own.attribute is None:
        return partial(sys.modules.get, own.name if own.is_package else name)
    if not hasattr(module, own.attribute):
        importlib.import_module(f"{name}.{own.attribute}")
    return partial(getattr, module, own.attribute)
