"""A snapshot of a function: its text, and what its global and closure names held at that moment."""

from __future__ import annotations

import ast
import builtins
import hashlib
import math
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from types import CellType, FunctionType
from typing import Any

import numpy as np

from lanewise._bounded import cached_property
from lanewise._compiler.failure import Location
from lanewise._compiler.primitives import PRIMITIVES
from lanewise._compiler.text import MAX_CHARACTERS, parse_function, read_text
from lanewise._errors import KernelError

MAX_HELPER_DEPTH = 50

_MISSING = object()
# As they were at import, since `torch.export` replaces some of them while it traces.
_BUILTINS, _MATH = dict(vars(builtins)), dict(vars(math))
_LIBRARIES = frozenset({"numpy", "scipy", "torch", "cupy", "jax"})

# A way to read a name again, and the object that it gave.
Watch = tuple[Callable[[], Any], Any]


@dataclass(frozen=True)
class Refused:
    """Stands for a name that a kernel cannot use. It is an error only where it is read."""

    problem: str


@dataclass(frozen=True, eq=False)
class Source:
    """`names` is keyed by dotted path, such as "math.sqrt"; a helper in it is a `Source` too."""

    name: str
    text: str
    file: str
    first_line: int
    names: dict[str, Any]
    defaults: dict[str, Any]

    @property
    def tree(self) -> ast.FunctionDef:
        return parse_function(self.text, self.first_line)

    @cached_property
    def local_names(self) -> frozenset[str]:
        return _local_names(self.tree)

    @cached_property
    def key(self) -> str:
        """Equal for two snapshots only if they compile to the same thing."""
        bound = (*self.names.items(), *self.defaults.items())
        parts = (self.text, self.file, self.first_line, [(n, _key(value)) for n, value in bound])
        # A digest, or a helper that is reached by many paths would be compared once for each.
        return hashlib.sha256(ascii(parts).encode()).hexdigest()

    @cached_property
    def content(self) -> str:
        """Its text, its numbers and its helpers', which are the same in every process."""
        bound = (*self.names.values(), *self.defaults.values())
        helpers = (value.content for value in bound if isinstance(value, Source))
        numbers = (repr(value) for value in bound if isinstance(value, int | float))
        return "".join([self.text, *numbers, *sorted(set(helpers))])[:MAX_CHARACTERS]

    def __reduce__(self) -> tuple[Any, ...]:
        return Source, (self.name, self.text, self.file, self.first_line, self.names, self.defaults)

    def locate(self, node: ast.AST) -> Location:
        line = getattr(node, "lineno", self.first_line)
        text = self.text.split("\n")[line - self.first_line].strip()
        return Location(self.file, line, self.name, text)

    def path_of(self, node: ast.AST) -> str | None:
        """The dotted path of a global or closure name, or of an attribute of one."""
        return _path_of(node, self.local_names)


def snapshot(function: FunctionType, watches: list[Watch] | None = None) -> Source:
    """Take the snapshot. It is current for as long as each of `watches` gives the same object."""
    return _Snapshots([] if watches is None else watches).take(function)


class _Snapshots:
    def __init__(self, watches: list[Watch]) -> None:
        self.watches = watches
        self.taken: dict[FunctionType, Source | Refused] = {}
        self.depth = 0

    def watch(self, read: Callable[[], Any]) -> Any:
        value = read()
        self.watches.append((read, value))
        return value

    def take(self, function: FunctionType) -> Source:
        self.taken[function] = Refused(
            f"{function.__name__} calls itself, and recursion is not supported; write a loop"
        )
        code = self.watch(partial(getattr, function, "__code__"))
        text, first_line = read_text(code, code.co_filename)
        tree = parse_function(text, first_line)
        names = {}
        for path in dict.fromkeys(_paths(tree.body, _local_names(tree))):
            value = self.resolve(function, path)
            if value is not _MISSING:
                names[path] = self.freeze(value)
        positional = code.co_varnames[: code.co_argcount]
        given = reversed(self.watch(partial(getattr, function, "__defaults__")) or ())
        defaults = dict(zip(reversed(positional), given, strict=False))
        if code.co_kwonlyargcount:
            defaults.update(self.watch(partial(getattr, function, "__kwdefaults__")) or {})
        defaults = {name: self.freeze(value) for name, value in defaults.items()}
        source = Source(function.__name__, text, code.co_filename, first_line, names, defaults)
        self.taken[function] = source
        return source

    def resolve(self, function: FunctionType, path: str) -> Any:
        root, *attributes = path.split(".")
        cells = dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))
        if root in cells:
            value = self.watch(partial(_contents, cells[root]))
        else:
            value = self.watch(partial(function.__globals__.get, root, _MISSING))
            if value is _MISSING:
                value = _BUILTINS.get(root, getattr(builtins, root, _MISSING))
        for attribute in attributes:
            if value is math:
                value = _MATH.get(attribute, _MISSING)
            elif value is not _MISSING:
                value = self.watch(partial(getattr, value, attribute, _MISSING))
        return value

    def freeze(self, value: Any) -> Any:
        if isinstance(value, tuple):
            return tuple(map(self.freeze, value))
        if isinstance(value, np.integer | np.floating | np.bool_):
            return float(value) if isinstance(value, np.floating) else value.item()
        if not isinstance(value, FunctionType) or value in PRIMITIVES:
            return value
        if _is_library(value):
            return value
        if self.depth == MAX_HELPER_DEPTH:
            return Refused(f"helpers are nested too deeply, past {MAX_HELPER_DEPTH}; flatten them")
        self.depth += 1
        try:
            return self.taken.get(value) or self.take(value)
        except KernelError as error:
            self.taken[value] = Refused(str(error))
            return self.taken[value]
        finally:
            self.depth -= 1


def _is_library(function: FunctionType) -> bool:
    """Python's own are known by place too, since a user's module may be called `code` or `test`."""
    package = (function.__module__ or "").partition(".")[0]
    if package not in sys.stdlib_module_names:
        return package in _LIBRARIES
    return function.__code__.co_filename.startswith((sys.base_prefix, "<frozen"))


def _contents(cell: CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return _MISSING


def _key(value: Any) -> Any:
    if isinstance(value, Source):
        return value.key
    if isinstance(value, tuple):
        return tuple(map(_key, value))
    return repr(value) if isinstance(value, int | float | str | Refused) else id(value)


def _path_of(node: ast.AST, local_names: frozenset[str]) -> str | None:
    if isinstance(node, ast.Attribute):
        base = _path_of(node.value, local_names)
        return base and f"{base}.{node.attr}"
    return node.id if isinstance(node, ast.Name) and node.id not in local_names else None


def _paths(nodes: list[Any], local_names: frozenset[str]) -> Iterator[str]:
    pending = list(nodes)
    while pending:
        node = pending.pop()
        if path := _path_of(node, local_names):
            yield path
        else:
            pending.extend(ast.iter_child_nodes(node))


def _local_names(tree: ast.FunctionDef) -> frozenset[str]:
    names = set()
    for node in ast.walk(tree):
        if isinstance(node, ast.arg):
            names.add(node.arg)
        elif isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Load):
            names.add(node.id)
        elif isinstance(node, ast.alias):
            names.add(node.asname or node.name.partition(".")[0])
    return frozenset(names)
