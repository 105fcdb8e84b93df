"""Which of Python's, NumPy's and SciPy's functions a kernel may call, and what stands for each.

A function is listed by its module and its own `__name__`, so that no library has to be imported.
The methods of arrays are listed under "ndarray", and those of NumPy's ufuncs under "ufunc".
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

from lanewise._compiler.source import attribute_of

Function = TypeVar("Function", bound=Callable[..., Any])


class Implementation(NamedTuple):
    """A handler is run, with the context first. Anything else is kernel code, and is inlined.

    One that is `elementwise` is written for numbers, and broadcasts over arrays.
    """

    function: Callable[..., Any]
    is_handler: bool
    elementwise: bool


IMPLEMENTATIONS: dict[str, Implementation] = {}
# What stands in their place where an argument is complex.
ON_COMPLEX: dict[str, Implementation] = {}
# Where the methods of these classes are listed. They take no `self`.
_OWNERS = {"norm_gen": "scipy.stats.norm", "Logger": "logging", "RootLogger": "logging"}
_modules: dict[str, list[str]] = defaultdict(list)


def _register(is_handler: bool, names: str, elementwise: bool) -> Callable[[Function], Function]:
    def decorate(function: Function) -> Function:
        for name in names.split():
            assert name not in IMPLEMENTATIONS, name
            IMPLEMENTATIONS[name] = Implementation(function, is_handler, elementwise)
            module, _, attribute = name.rpartition(".")
            _modules[attribute].append(module)
        return function

    return decorate


def implements(names: str, elementwise: bool = False) -> Callable[[Function], Function]:
    """For a function in the kernel language. `names` are separated by spaces."""
    return _register(False, names, elementwise)


def handles(names: str, elementwise: bool = False) -> Callable[[Function], Function]:
    """For a function that builds IR."""
    return _register(True, names, elementwise)


def name_of(function: Any) -> str | None:
    owner = type(getattr(function, "__self__", None)).__name__
    if owner in _OWNERS:
        name = f"{_OWNERS[owner]}.{function.__name__}"
        return name if name in IMPLEMENTATIONS else None
    attribute = getattr(function, "__name__", None)
    modules = _modules.get(attribute, ()) if isinstance(attribute, str) else ()
    found = (module for module in modules if attribute_of(module, str(attribute)) is function)
    return next((f"{module}.{attribute}" for module in found), None)
