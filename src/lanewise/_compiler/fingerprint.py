"""A hash of all that a snapshot holds, which is the same in every process."""

from __future__ import annotations

import dataclasses
import hashlib
import sys
from collections.abc import Iterator
from types import ModuleType
from typing import Any

import numpy as np

from lanewise._compiler.source import Source, attribute_of

# Their objects are known by name. The disk cache's keys hold their versions.
_LIBRARIES = frozenset(
    {"builtins", "math", "cmath", "operator", "_operator", "itertools", "functools", "_functools"}
    | {"warnings", "_warnings", "random", "numpy", "scipy", "numba", "lanewise"}
)
_HOMES = ("numpy", "scipy.special", "numpy.random", "random", "operator")
_PLAIN = (type(None), type(...), bool, int, float, complex, str, bytes, range, slice)
# Errors are always made afresh by the compiler, so it does not matter where the text stands.
_LEFT_OUT = frozenset({"file", "first_line", "key"})


class _Unknown(Exception):
    """Something that another process could not tell from its like."""


def fingerprint(source: Source) -> str | None:
    """Equal for two snapshots only if they compile to the same thing. None if that is unsure."""
    try:
        return hashlib.sha256(ascii(list(_parts(source, {}))).encode()).hexdigest()
    except (_Unknown, RecursionError):
        return None


def _parts(value: Any, seen: dict[int, int]) -> Iterator[Any]:
    kind = type(value)
    if kind in _PLAIN:
        # Only the bits show a NaN's sign.
        yield np.array(value).tobytes() if kind in (float, complex) else repr(value)
    elif isinstance(value, np.ndarray | np.generic) and not value.dtype.hasobject:
        yield kind.__name__, value.dtype.str, value.shape, hashlib.sha256(value.tobytes()).digest()
    elif isinstance(value, np.dtype):
        yield repr(value)
    elif kind in (tuple, list, dict) or (isinstance(value, tuple) and _is_ours(kind)):
        yield kind.__name__, len(value)
        for item in value.items() if kind is dict else value:
            yield from _parts(item, seen)
    elif id(value) in seen:
        yield seen[id(value)]
    elif dataclasses.is_dataclass(kind) and _is_ours(kind):
        seen[id(value)] = len(seen)
        yield kind.__name__
        for field in dataclasses.fields(kind):
            yield from () if field.name in _LEFT_OUT else _parts(getattr(value, field.name), seen)
    elif isinstance(value, type) and issubclass(value, BaseException):
        yield [(base.__module__, base.__qualname__) for base in value.__mro__]
    else:
        yield _name_of(value)


def _is_ours(kind: type) -> bool:
    return kind.__module__.startswith("lanewise.")


def _library(module: str) -> tuple[str, Any]:
    package = module.partition(".")[0]
    if package not in _LIBRARIES:
        raise _Unknown
    return module, getattr(sys.modules.get(package), "__version__", None)


def _name_of(value: Any) -> Any:
    name = getattr(value, "__name__", None)
    if isinstance(value, ModuleType):
        return _library(value.__name__)
    for module in (getattr(value, "__module__", None), *_HOMES) if isinstance(name, str) else ():
        if isinstance(module, str) and attribute_of(module, str(name)) is value:
            return _library(module), name
    raise _Unknown
