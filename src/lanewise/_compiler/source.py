"""A snapshot of a function: its text, and what its global and closure names held at that moment."""

from __future__ import annotations

import ast
import builtins
import dis
import hashlib
import inspect
import linecache
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import lru_cache, partial
from types import CellType, CodeType, FunctionType
from typing import Any

import numpy as np

from lanewise._bounded import cached_property
from lanewise._compiler.failure import Location
from lanewise._compiler.primitives import PRIMITIVES
from lanewise._errors import KernelError

MAX_CHARACTERS = 100_000
MAX_HELPER_DEPTH = 50

_MISSING = object()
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
        return _parse(self.text, self.first_line)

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
        tree = _parse(text, first_line)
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
                value = getattr(builtins, root, _MISSING)
        for attribute in attributes:
            if value is not _MISSING:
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


@lru_cache(maxsize=512)
def _parse(text: str, first_line: int) -> ast.FunctionDef:
    indented = text[0].isspace()
    module = ast.parse("if 1:\n" + text if indented else text)
    ast.increment_lineno(module, first_line - 1 - indented)
    tree = module.body[0]
    tree = tree.body[0] if isinstance(tree, ast.If) else tree
    if not isinstance(tree, ast.FunctionDef):
        raise SyntaxError("not a function")
    return tree


@lru_cache(maxsize=4096)
def read_text(code: CodeType, file: str) -> tuple[str, int]:
    """A function's text and first line. Kept, because its file may be edited later."""
    name = code.co_name
    if name == "<lambda>" or code.co_flags & inspect.CO_COROUTINE:
        raise KernelError(
            f"a lambda or async function cannot be compiled; write the one at {file}, "
            f"line {code.co_firstlineno} with a plain def"
        )
    linecache.checkcache(file)
    try:
        # Asking inspect is slow, since it looks through every module, but it knows more loaders.
        lines = inspect.getblock(linecache.getlines(file)[code.co_firstlineno - 1 :] or [""])
        lines, first_line = (
            (lines, code.co_firstlineno) if any(lines) else inspect.getsourcelines(code)
        )
    except OSError:
        raise KernelError(
            f"{name}: its source cannot be read from {file!r}, and lanewise compiles from source; "
            "define it in a .py file or in an IPython or Jupyter cell, not through exec, "
            "`python -c` or the plain Python prompt"
        ) from None
    text = "".join(lines)
    if len(text) > MAX_CHARACTERS:
        raise KernelError(
            f"{name}: its source has {len(text)} characters, past the limit of {MAX_CHARACTERS}; "
            "use loops in place of repeated code"
        )
    try:
        current = _matches(_parse(text, first_line), code)
    except (SyntaxError, IndexError):
        current = False
    except (RecursionError, MemoryError):
        raise KernelError(f"{name}: its expressions are nested too deeply; split them") from None
    if not current:
        raise KernelError(
            f"{name}: {file} has changed since this function was loaded from it; "
            "reload the module or restart Python"
        )
    return text, first_line


def _matches(tree: ast.FunctionDef, code: CodeType) -> bool:
    """Whether the text is still that of the loaded code."""
    if tree.name != code.co_name:
        return False
    # pytest rewrites asserts; inner scopes compile differently out of their place, and are refused.
    rewritten = any(name.startswith("@pytest") for name in code.co_names)
    inner_scopes = any(isinstance(constant, CodeType) for constant in code.co_consts)
    if rewritten or inner_scopes or any(isinstance(n, ast.Nonlocal) for n in ast.walk(tree)):
        return True
    module = compile(ast.Module([tree], []), code.co_filename, "exec", dont_inherit=True)
    compiled = (c for c in module.co_consts if isinstance(c, CodeType) and c.co_name == tree.name)
    return _fingerprint(next(compiled, code)) == _fingerprint(code)


def _fingerprint(code: CodeType) -> list[str]:
    """The names, constants, operators and jumps in order, which the code around does not affect."""
    marks: list[str] = []
    for step in dis.get_instructions(code):
        marks += ["target"] * step.is_jump_target
        if "JUMP" in step.opname or "UNARY" in step.opname:
            marks.append(step.opname)
        elif step.opname.startswith(("LOAD_", "STORE_", "BINARY_OP", "COMPARE_OP", "RETURN_CONST")):
            parts = step.argval if isinstance(step.argval, tuple) else (step.argval,)
            marks += [repr(p) for p in parts if not isinstance(p, CodeType | frozenset)]
    # Private names are mangled inside a class.
    return [mark.rpartition("__")[2].strip("'") for mark in marks]
