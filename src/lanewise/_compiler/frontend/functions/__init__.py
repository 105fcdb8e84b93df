"""The functions that cannot be written in the kernel language, and so build IR themselves."""

import importlib
import pkgutil

from lanewise._compiler.frontend import library
from lanewise._compiler.frontend.functions import (
    builtins,
    complex,
    containers,
    einsum,
    layout,
    linalg,
    making,
    math,
    primitives,
    random,
    shapes,
    signatures,
    tools,
)
from lanewise._compiler.frontend.functions.making import frozen

__all__ = [
    "builtins",
    "complex",
    "containers",
    "einsum",
    "frozen",
    "layout",
    "linalg",
    "making",
    "math",
    "primitives",
    "random",
    "register_all",
    "shapes",
    "signatures",
    "tools",
]


def register_all() -> None:
    """Each of the library's files lists its functions as it is imported."""
    for module in pkgutil.iter_modules(library.__path__):
        importlib.import_module(f"{library.__name__}.{module.name}")
