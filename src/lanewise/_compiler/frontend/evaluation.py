"""A library's function that kernels lack is run while compiling, if its arguments are all known."""

from __future__ import annotations

import enum
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np

from lanewise._compiler.frontend import constants, memory
from lanewise._compiler.frontend.context import Context
from lanewise._compiler.frontend.values import Item, Mapping, View
from lanewise._compiler.objects import Object
from lanewise._compiler.source import Called, Source, Vectorized

# What these define depends on its arguments alone, and changes nothing, but for the exceptions.
_PURE_MODULES = (
    "numpy", "scipy.special", "scipy.linalg", "scipy.constants", "scipy.signal.windows", "math",
    "re",
)  # fmt: skip
_IMPURE_MODULES = (
    "numpy.random",
    "numpy.testing",
    "numpy.f2py",
    "numpy.ctypeslib",
    "numpy.lib.npy",
)
_IMPURE_NAMES = (
    "load", "save", "fromfile", "fromregex", "genfrom", "memmap", "open", "set_", "seterr",
    "setbuf", "get", "info", "show", "empty", "test", "printoptions", "datetime", "DataSource",
)  # fmt: skip
_PURE_BUILTINS = (ord, chr, bin, hex, format)


def _is_pure(function: Any) -> bool:
    if isinstance(function, enum.EnumMeta) or any(function is own for own in _PURE_BUILTINS):
        return True
    name = getattr(function, "__name__", None)
    if isinstance(function, np.ufunc):
        return "vectorized" not in str(name)
    module = f"{getattr(function, '__module__', None)}."
    return (
        isinstance(name, str)
        and not isinstance(function, type)
        and not hasattr(getattr(function, "__self__", None), "random")
        and module.startswith(tuple(f"{own}." for own in _PURE_MODULES))
        and not module.startswith(_IMPURE_MODULES)
        and not name.startswith(_IMPURE_NAMES)
    )


def _known(item: Item) -> Any:
    table = constants.table_of(item)
    found = constants.python_of(item) if table is None else table
    return found if _is_real(found) else constants.UNKNOWN


def _is_real(value: Any) -> bool:
    if isinstance(value, tuple | list):
        return all(map(_is_real, value))
    return not isinstance(value, Source | Object | Called | Vectorized | Mapping)


def run(context: Context, function: Any, args: Sequence[Item], keywords: dict[str, Item]) -> Any:
    """None if it cannot be run now."""
    given, named = list(map(_known, args)), {k: _known(item) for k, item in keywords.items()}
    if not _is_pure(function) or any(own is constants.UNKNOWN for own in (*given, *named.values())):
        return None
    try:
        with warnings.catch_warnings(action="ignore"):
            result = function(*given, **named)
    except Exception as error:
        context.refuse(f"this raises {type(error).__name__}: {error}", type(error))
    return _writable(context, constants.item_of(context, result))


def _writable(context: Context, item: Item) -> Item:
    if type(item) is tuple:
        return tuple(_writable(context, part) for part in item)
    return memory.snapshot(context, item) if isinstance(item, View) else item
