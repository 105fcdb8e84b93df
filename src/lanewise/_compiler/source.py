"""A snapshot of a function: its text, and what its global and closure names held at that moment."""

from __future__ import annotations

import ast
import builtins
import hashlib
import math
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass, fields, replace
from functools import partial
from types import CellType, FunctionType
from typing import Any, Literal

import numpy as np

from lanewise._bounded import cached_property
from lanewise._compiler import draws
from lanewise._compiler.failure import Location
from lanewise._compiler.text import MAX_CHARACTERS, parse_function, read_text
from lanewise._dtypes import ITEMSIZE, PARTS
from lanewise._errors import KernelError
from lanewise._signature import Signature, parse

MAX_HELPER_DEPTH = 50
MAX_TABLE_SIZE = 2**16
_MAX_HELPERS = 1000

_MISSING = object()
# As they were at import, since `torch.export` replaces some of them while it traces.
_UNPATCHED = {"builtins": dict(vars(builtins)), "math": dict(vars(math))}
_LIBRARIES = frozenset({"numpy", "torch", "cupy", "jax", "numba", "pandas"})
_LIBRARY_MODULES = (
    "scipy.special",
    "scipy.linalg",
    "scipy._lib",
    "lanewise._compiler.draws",
    "lanewise._compiler.primitives",
    "lanewise._compiler.frontend.library.primitives",
)
_CONSTANTS = (
    np.ndarray,
    np.generic,
    np.ufunc,
    np.dtype,
    int,
    float,
    complex,
    str,
    tuple,
    list,
    dict,
)
_ELEMENTS = (*ITEMSIZE, *PARTS)

# A way to read a name again, and the object that it gave.
Watch = tuple[Callable[[], Any], Any]


@dataclass(frozen=True)
class Refused:
    """Stands for a name that a kernel cannot use. It is an error only where it is read."""

    problem: str


@dataclass(frozen=True, eq=False)
class Source:
    """`names` is keyed by dotted path, such as "math.sqrt"; a helper in it is a `Source` too.

    `bound` are the first arguments, which a `functools.partial` has given. One that `is_seeded`
    is compiled with the further inputs that its random draws need.
    """

    name: str
    text: str
    file: str
    first_line: int
    names: dict[str, Any]
    defaults: dict[str, Any]
    bound: tuple[Any, ...] = ()
    is_seeded: bool = False

    @property
    def tree(self) -> ast.FunctionDef:
        return parse_function(self.text, self.first_line)

    @cached_property
    def local_names(self) -> frozenset[str]:
        return _local_names(self.tree)

    @cached_property
    def draws(self) -> bool:
        """Whether it or a helper names a random function."""
        return _draws((*self.names.values(), *self.defaults.values(), *self.bound))

    @cached_property
    def key(self) -> str:
        """Equal for two snapshots only if they compile to the same thing."""
        bound = (*self.names.items(), *self.defaults.items(), *enumerate(self.bound))
        parts = (self.text, self.file, self.first_line, [(n, key_of(value)) for n, value in bound])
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
        return Source, tuple(getattr(self, field.name) for field in fields(self))

    @cached_property
    def _lines(self) -> list[str]:
        return self.text.split("\n")

    def locate(self, node: ast.AST) -> Location:
        line = getattr(node, "lineno", self.first_line)
        text = self._lines[line - self.first_line].strip()
        return Location(self.file, line, self.name, text)

    def path_of(self, node: ast.AST) -> str | None:
        """The dotted path of a global or closure name, or of an attribute of one."""
        return _path_of(node, self.local_names)


@dataclass(frozen=True, eq=False)
class Table:
    """A read-only copy of a global or closure array."""

    array: np.ndarray[Any, Any]


@dataclass(frozen=True, eq=False)
class Frozen:
    """A copy of a container. `fields` are a dict's keys, or the names of a named tuple's parts."""

    kind: Literal["list", "dict", "set", "namedtuple"]
    items: tuple[Any, ...]
    fields: tuple[Any, ...]


@dataclass(frozen=True, eq=False)
class Vectorized:
    """A function of numbers that `np.vectorize` or Numba's `vectorize` spreads over arrays."""

    source: Source


@dataclass(frozen=True, eq=False)
class Called:
    """Another kernel."""

    source: Source
    signature: Signature


def _draws(value: Any) -> bool:
    if isinstance(value, Source | Vectorized | Called):
        return (value if isinstance(value, Source) else value.source).draws
    if isinstance(value, tuple | Frozen):
        return any(map(_draws, value if isinstance(value, tuple) else value.items))
    return draws.name_of(value) is not None


def snapshot(function: Any, watches: list[Watch] | None = None) -> Source:
    """Take the snapshot. It is current for as long as each of `watches` gives the same object."""
    return _Snapshots([] if watches is None else watches).of_callable(function)


def freeze(value: Any, watches: list[Watch]) -> Any:
    """A value as a snapshot holds it."""
    return _Snapshots(watches).freeze(value)


def is_compilable(function: Any) -> bool:
    inner = function.func if isinstance(function, partial) else _under_numba(function)
    return isinstance(function, FunctionType) or (inner is not None and is_compilable(inner))


def attribute_of(module: str, name: str) -> Any:
    """Of a module that is already imported."""
    if module in _UNPATCHED:
        return _UNPATCHED[module].get(name, _MISSING)
    return getattr(sys.modules.get(module), name, _MISSING)


def _under_numba(value: Any) -> Any:
    """The Python function behind one of Numba's decorators."""
    if not type(value).__module__.startswith("numba."):
        return None
    inner = getattr(value, "gufunc_builder", None) or getattr(value, "_dispatcher", value)
    return getattr(inner, "py_func", None) or getattr(inner, "_pyfunc", None)


class _Snapshots:
    def __init__(self, watches: list[Watch]) -> None:
        self.watches = watches
        self.taken: dict[FunctionType, Source | Refused] = {}
        self.depth = 0

    def watch(self, read: Callable[[], Any]) -> Any:
        value = read()
        if read() is not value:
            # An attribute such as `.shape` or a bound method is a new object at each read.
            read = partial(_unless_changed, read, value)
        self.watches.append((read, value))
        return value

    def watch_contents(self, read: Callable[[], Any]) -> None:
        """For what can change in place. `read` gives bytes, or a tuple of objects' ids."""
        self.watches.append((partial(_unless_changed, read, value := read()), value))

    def of_callable(self, function: Any) -> Source:
        if isinstance(function, partial):
            inner = self.of_callable(function.func)
            keywords = {name: self.freeze(value) for name, value in function.keywords.items()}
            bound = inner.bound + self.freeze(function.args)
            return replace(inner, defaults=inner.defaults | keywords, bound=bound)
        inner = _under_numba(function)
        found = self.taken.get(inner or function) or self.take(inner or function)
        if isinstance(found, Refused):
            raise KernelError(found.problem)
        return found

    def take(self, function: FunctionType) -> Source:
        code = self.watch(partial(getattr, function, "__code__"))
        text, first_line = read_text(code, code.co_filename)
        self.taken[function] = Refused(
            f"{function.__name__} calls itself, and recursion is not supported; write a loop"
        )
        tree = parse_function(text, first_line)
        names = {}
        for path in dict.fromkeys(_paths(tree.body, _local_names(tree))):
            known, value = self.resolve(function, path)
            if value is not _MISSING and known not in names:
                names[known] = self.freeze(value)
        positional = code.co_varnames[: code.co_argcount]
        given = reversed(self.watch(partial(getattr, function, "__defaults__")) or ())
        defaults = dict(zip(reversed(positional), given, strict=False))
        if code.co_kwonlyargcount:
            defaults.update(self.watch(partial(getattr, function, "__kwdefaults__")) or {})
        defaults = {name: self.freeze(value) for name, value in defaults.items()}
        source = Source(function.__name__, text, code.co_filename, first_line, names, defaults)
        self.taken[function] = source
        return source

    def resolve(self, function: FunctionType, path: str) -> tuple[str, Any]:
        """As much of the path as names a constant. The methods of a constant are left over."""
        known, *attributes = path.split(".")
        cells = dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))
        if known in cells:
            value = self.watch(partial(_contents, cells[known]))
        else:
            value = self.watch(partial(function.__globals__.get, known, _MISSING))
            if value is _MISSING:
                value = _UNPATCHED["builtins"].get(known, getattr(builtins, known, _MISSING))
        for attribute in attributes:
            is_plain = isinstance(getattr(value, attribute, None), int | float | tuple)
            if isinstance(value, _CONSTANTS) and not is_plain:
                break
            known += f".{attribute}"
            if value is math:
                value = attribute_of("math", attribute)
            elif value is not _MISSING:
                value = self.watch(partial(getattr, value, attribute, _MISSING))
        return known, value

    def freeze(self, value: Any) -> Any:
        if isinstance(value, np.integer | np.floating | np.bool_):
            return float(value) if isinstance(value, np.floating) else value.item()
        if isinstance(value, np.complexfloating):
            return complex(value)
        if isinstance(value, np.ndarray):
            return self.freeze_array(value)
        is_container = type(value) in (list, dict, set, frozenset) or isinstance(value, tuple)
        is_spread = isinstance(value, np.vectorize) and not (value.signature or value.excluded)
        is_helper = is_compilable(value) and not _is_library(value)
        if not (is_container or is_spread or is_helper or hasattr(type(value), "_as_helper")):
            return value
        if isinstance(value, tuple):
            return self.freeze_container(value)
        if self.depth == MAX_HELPER_DEPTH or len(self.taken) > _MAX_HELPERS:
            return Refused(
                f"helpers are nested too deeply, past {MAX_HELPER_DEPTH}, or number more than "
                f"{_MAX_HELPERS}; flatten them"
            )
        self.depth += 1
        try:
            if is_container:
                return self.freeze_container(value)
            if is_spread:
                inner = self.freeze(value.pyfunc)
                return Vectorized(inner) if isinstance(inner, Source) else value
            return self.freeze_helper(value) if is_helper else value._as_helper(self.watches)
        finally:
            self.depth -= 1

    def freeze_helper(self, function: Any) -> Any:
        try:
            source = self.of_callable(function)
        except KernelError as error:
            return Refused(str(error))
        kind = type(function).__name__
        if kind == "GUFunc":
            return Called(source, parse(function.signature))
        return Vectorized(source) if kind == "DUFunc" else source

    def freeze_container(self, value: Any) -> Any:
        if len(value) > MAX_TABLE_SIZE:
            return _too_large(type(value).__name__, len(value))
        parts = value.values() if isinstance(value, dict) else value
        if not isinstance(value, tuple | frozenset):
            keys = value if isinstance(value, dict) else ()
            self.watch_contents(lambda: (*keys, *map(id, parts)))
            # Held on to, so that no other object can take one of those ids.
            self.watches.append((lambda held=tuple(parts): None, None))  # type: ignore[misc]
        items = tuple(map(self.freeze, parts))
        if isinstance(value, tuple):
            named = getattr(value, "_fields", None)
            return items if named is None else Frozen("namedtuple", items, tuple(named))
        if isinstance(value, dict):
            return Frozen("dict", items, tuple(value))
        return Frozen("list" if isinstance(value, list) else "set", items, ())

    def freeze_array(self, array: np.ndarray[Any, Any]) -> Any:
        if type(array) not in (np.ndarray, np.memmap) or array.dtype.name not in _ELEMENTS:
            kind = f"{type(array).__name__} of {array.dtype}"
            return Refused(f"a constant array must be a plain one of numbers, got a {kind}")
        if array.size > MAX_TABLE_SIZE:
            return _too_large("array", array.size)
        self.watch_contents(lambda: (array.shape, array.dtype, array.tobytes()))
        copy = np.array(array, array.dtype.name, order="C")
        copy.flags.writeable = False
        return Table(copy) if copy.ndim else self.freeze(copy[()])


def _too_large(noun: str, size: int) -> Refused:
    return Refused(
        f"a constant {noun} of {size} elements is past the limit of {MAX_TABLE_SIZE}; "
        "pass it as an input"
    )


def _unless_changed(read: Callable[[], Any], first: Any) -> Any:
    now = read()
    is_comparable = type(now) is type(first) and not isinstance(now, np.ndarray)
    return first if is_comparable and now == first else now


def _is_library(function: Any) -> bool:
    """Whether it is known by its name, and not by its text."""
    if not isinstance(function, FunctionType):
        return isinstance(function, partial) and _is_library(function.func)
    module, name = function.__module__ or "", function.__name__
    package = module.partition(".")[0]
    if package in sys.stdlib_module_names:
        # Known by place too, since a user's module may be called `code` or `test`.
        return function.__code__.co_filename.startswith((sys.base_prefix, "<frozen"))
    is_public = package == "lanewise" and attribute_of("lanewise", name) is function
    return is_public or package in _LIBRARIES or module.startswith(_LIBRARY_MODULES)


def _contents(cell: CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return _MISSING


def key_of(value: Any) -> Any:
    """Equal for two frozen values only if they compile to the same thing."""
    if isinstance(value, Source):
        return value.key
    if isinstance(value, tuple):
        return tuple(map(key_of, value))
    if isinstance(value, Table):
        return repr((value.array.dtype, value.array.shape)), hashlib.sha256(
            value.array.data
        ).hexdigest()
    if isinstance(value, Frozen | Vectorized | Called):
        return type(value).__name__, key_of(tuple(vars(value).values()))
    is_plain = isinstance(value, int | float | complex | str | Refused | Signature | np.dtype)
    return repr(value) if is_plain else id(value)


def _path_of(node: ast.AST, local_names: frozenset[str]) -> str | None:
    if isinstance(node, ast.Attribute):
        base = _path_of(node.value, local_names)
        return base and f"{base}.{node.attr}"
    is_name = isinstance(node, ast.Name) and node.id.isidentifier()
    return node.id if is_name and node.id not in local_names else None  # type: ignore[attr-defined]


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
        elif isinstance(node, ast.FunctionDef) and node is not tree:
            names.add(node.name)
        elif isinstance(node, ast.alias):
            names.add(node.asname or node.name.partition(".")[0])
    return frozenset(names)
