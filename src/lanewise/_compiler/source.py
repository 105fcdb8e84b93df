"""A snapshot of a function: its text, and what its global and closure names held at that moment."""

from __future__ import annotations

import ast
import builtins
import hashlib
import math
import sys
from collections.abc import Callable
from dataclasses import dataclass, fields
from functools import partial
from typing import Any

import numpy as np

from lanewise._bounded import cached_property
from lanewise._compiler import draws, imports
from lanewise._compiler.failure import Location
from lanewise._compiler.objects import Object
from lanewise._compiler.text import parse_function
from lanewise._dtypes import ITEMSIZE, PARTS
from lanewise._signature import Signature

MAX_HELPER_DEPTH = 50
MAX_TABLE_SIZE = 2**16

MISSING = object()
# As they were at import, since `torch.export` replaces some of them while it traces.
UNPATCHED = {"builtins": dict(vars(builtins)), "math": dict(vars(math))}
ELEMENTS = (*ITEMSIZE, *PARTS)

# Entries of a source's `names` that no Python name can collide with.
OWN_CLASS, UNDER_NUMBA, WRAPPED, WRAPPED_INPUTS = "<class>", "<numba>", "<wrapped>", "<inputs>"

# A way to read a name again, and the object that it gave.
Watch = tuple[Callable[[], Any], Any]


@dataclass(frozen=True)
class Refused:
    """Stands for a name that a kernel cannot use. It is an error only where it is read."""

    problem: str


# The default of an option that a wrapper's `**kwargs` hands on only if it is given.
ABSENT = Refused("this option was not given")


def is_absent(value: Any) -> bool:
    return isinstance(value, Refused) and value == ABSENT


def import_marker(name: str) -> str:
    """The entry in `names` for an import inside the function that could not be made."""
    return f"<import {name}>"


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
        return local_names_of(self.tree)

    @cached_property
    def draws(self) -> bool:
        """Whether it or a helper names a random function."""
        return _draws((*self.names.values(), *self.defaults.values(), *self.bound))

    @cached_property
    def key(self) -> str:
        """Equal for two snapshots only if they compile to the same thing."""
        return self.key_by(key_of)

    def key_by(self, keyer: Callable[[Any], Any]) -> str:
        bound = (*self.names.items(), *self.defaults.items(), *enumerate(self.bound))
        parts = (self.text, self.file, self.first_line, [(n, keyer(value)) for n, value in bound])
        # A digest, or a helper that is reached by many paths would be compared once for each.
        return hashlib.sha256(ascii(parts).encode()).hexdigest()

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
        return dotted_path(node, self.local_names)


@dataclass(frozen=True, eq=False)
class Table:
    """A read-only copy of a global or closure array."""

    array: np.ndarray[Any, Any]


@dataclass(frozen=True, eq=False)
class Frozen:
    """A copy of a container. `fields` are a dict's keys, or the names of a named tuple's parts.

    The `kind` is "list", "dict", "set" or "namedtuple"; or "partial", with a function, a tuple of
    arguments and then keywords; or that of a property or a class or static method, with its
    functions.
    """

    kind: str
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
    pending, seen = [value], set()
    while pending:
        own = pending.pop()
        if id(own) in seen:
            continue
        seen.add(id(own))
        if isinstance(own, Source):
            pending += [*own.names.values(), *own.defaults.values(), own.bound]
        elif isinstance(own, Object):
            pending += [*own.members.values(), own.classes]
        elif isinstance(own, Vectorized | Called):
            pending.append(own.source)
        elif isinstance(own, tuple | Frozen):
            pending += own if isinstance(own, tuple) else own.items
        elif draws.name_of(own) is not None:
            return True
    return False


def attribute_of(module: str, name: str) -> Any:
    """Of a module that is already imported."""
    if module in UNPATCHED:
        return UNPATCHED[module].get(name, MISSING)
    return getattr(sys.modules.get(module), name, MISSING)


def table_from(array: np.ndarray[Any, Any]) -> Any:
    if type(array) not in (np.ndarray, np.memmap) or array.dtype.name not in ELEMENTS:
        kind = f"{type(array).__name__} of {array.dtype}"
        return Refused(f"a constant array must be a plain one of numbers, got a {kind}")
    if array.size > MAX_TABLE_SIZE:
        return too_large("array", array.size)
    copy = np.array(array, array.dtype.name, order="C")
    copy.flags.writeable = False
    return Table(copy) if copy.ndim else copy.item()


def too_large(noun: str, size: int) -> Refused:
    return Refused(
        f"a constant {noun} of {size} elements is past the limit of {MAX_TABLE_SIZE}; "
        "pass it as an input"
    )


def key_of(value: Any, memo: dict[Source, str] | None = None) -> Any:
    """Equal for two frozen values only if they compile to the same thing.

    While objects still lack their keys, those of sources go into `memo`, and are not kept.
    """
    if isinstance(value, Source) and memo is not None:
        return memo.get(value) or memo.setdefault(value, value.key_by(partial(key_of, memo=memo)))
    if isinstance(value, Source | Object):
        return value.key
    if isinstance(value, tuple):
        return tuple(key_of(part, memo) for part in value)
    if isinstance(value, Table):
        return repr((value.array.dtype, value.array.shape)), hashlib.sha256(
            value.array.data
        ).hexdigest()
    if isinstance(value, Frozen | Vectorized | Called):
        return type(value).__name__, key_of(tuple(vars(value).values()), memo)
    if isinstance(value, float | complex) and value != value:
        # The text of a NaN leaves out its sign.
        return repr(value), repr(np.signbit([value.real, value.imag]).tolist())
    is_plain = isinstance(
        value, int | float | complex | str | range | Refused | Signature | np.dtype
    )
    return repr(value) if is_plain else id(value)


def dotted_path(node: ast.AST, local_names: frozenset[str]) -> str | None:
    if isinstance(node, ast.Attribute):
        base = dotted_path(node.value, local_names)
        return base and f"{base}.{node.attr}"
    is_name = isinstance(node, ast.Name) and node.id.isidentifier()
    return node.id if is_name and node.id not in local_names else None  # type: ignore[attr-defined]


def local_names_of(tree: ast.FunctionDef) -> frozenset[str]:
    names, has_imports = set(), False
    for node in ast.walk(tree):
        if isinstance(node, ast.arg):
            names.add(node.arg)
        elif isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Load):
            names.add(node.id)
        elif isinstance(node, ast.FunctionDef | ast.ExceptHandler) and node is not tree:
            names.add(node.name or "")
        elif isinstance(node, ast.alias):
            has_imports = True
    return frozenset(names | imports.ambiguous(tree) if has_imports else names)
