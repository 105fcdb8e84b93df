"""Sorts what a snapshot meets: functions to read, plain objects, and those known by their names."""

from __future__ import annotations

import inspect
import sys
from functools import partial
from types import FunctionType, MethodType, SimpleNamespace
from typing import Any

import numpy as np

from lanewise._compiler import objects
from lanewise._compiler.source import attribute_of

_LIBRARIES = frozenset({"numpy", "torch", "cupy", "jax", "numba", "pandas"})
_LIBRARY_MODULES = (
    "scipy.special",
    "scipy.linalg",
    "scipy._lib",
    "lanewise._compiler.draws",
    "lanewise._compiler.primitives",
    "lanewise._compiler.frontend.library.primitives",
)
# Known by name too, unless the kernel itself is one of SciPy's functions.
_SCIPY_MODULES = (
    "scipy.stats", "scipy.signal", "scipy.optimize", "scipy.integrate",
    "scipy.interpolate", "scipy.fft", "scipy.sparse", "scipy.ndimage",
)  # fmt: skip
_SCIPY_FUNCTIONS = ("scipy.spatial.distance.cdist", "scipy.spatial.distance.pdist")


def is_compilable(function: Any) -> bool:
    inner = inner_function(function)
    return isinstance(function, FunctionType) or (inner is not None and is_compilable(inner))


def inner_function(value: Any) -> Any:
    """What a wrapper or a callable object calls, or None."""
    if isinstance(value, partial | MethodType):
        return value.func if isinstance(value, partial) else value.__func__
    if isinstance(value, np.vectorize):
        return value.pyfunc
    if type(value).__name__ == "_lru_cache_wrapper":
        return value.__wrapped__
    return (
        type(value).__call__ if callable(value) and is_plain_instance(value) else under_numba(value)
    )


def is_plain_instance(value: Any) -> bool:
    return objects.is_plain_class(type(value), _is_foreign)


def _is_foreign(kind: type) -> bool:
    package = kind.__module__.partition(".")[0]
    file = getattr(sys.modules.get(package), "__file__", None) or sys.base_prefix
    is_standard = package in sys.stdlib_module_names and file.startswith(sys.base_prefix)
    return is_standard or package in (*_LIBRARIES, "scipy", "lanewise")


def under_numba(value: Any) -> Any:
    """The Python function behind one of Numba's decorators."""
    if not type(value).__module__.startswith("numba."):
        return None
    inner = getattr(value, "gufunc_builder", None) or getattr(value, "_dispatcher", value)
    return getattr(inner, "py_func", None) or getattr(inner, "_pyfunc", None)


def is_object(value: Any) -> bool:
    """Whether it is a plain class, or an instance of one."""
    if isinstance(value, type):
        return objects.is_plain_class(value, _is_foreign)
    return type(value) is SimpleNamespace or is_plain_instance(value)


def is_library(function: Any) -> bool:
    """Whether it is known by its name, and not by its text."""
    if not isinstance(function, FunctionType):
        return isinstance(function, partial | MethodType) and is_library(inner_function(function))
    module, name = function.__module__ or "", function.__name__
    package = module.partition(".")[0]
    if package in sys.stdlib_module_names:
        # Known by place too, since a user's module may be called `code` or `test`.
        return function.__code__.co_filename.startswith((sys.base_prefix, "<frozen"))
    is_public = package == "lanewise" and attribute_of("lanewise", name) is function
    return is_public or package in _LIBRARIES or module.startswith(_LIBRARY_MODULES)


def is_scipy(value: Any) -> bool:
    own = value.__func__ if isinstance(value, MethodType) else value
    name = f"{own.__module__}.{own.__name__}" if isinstance(own, FunctionType) else ""
    return name.startswith(_SCIPY_MODULES) or name in _SCIPY_FUNCTIONS


def only_quietens(function: FunctionType) -> bool:
    """Whether it is what `@np.errstate` makes of a function, where nothing is to be raised."""
    if function.__code__.co_qualname != "errstate.__call__.<locals>.inner":
        return False
    state = inspect.getclosurevars(function).nonlocals["self"]
    modes = [getattr(state, f"_{name}") for name in ("all", "divide", "over", "under", "invalid")]
    return all(mode in (None, "ignore", "warn") for mode in modes)
