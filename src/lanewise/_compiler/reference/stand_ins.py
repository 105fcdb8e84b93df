"""What takes the place of a library's function, where a kernel's departs from it."""

from __future__ import annotations

import cmath
import inspect
import math
import operator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from lanewise._compiler import draws
from lanewise._compiler.frontend.registry import IMPLEMENTATIONS, name_of
from lanewise._compiler.primitives import grid
from lanewise._compiler.reference import numbers, signs
from lanewise._compiler.reference.numbers import as_loaded

Floating = type[np.floating[Any]]

_MAY_RAISE = (
    "sqrt", "exp", "exp2", "expm1", "log", "log2", "log10", "log1p", "sin", "cos", "tan", "asin",
    "acos", "sinh", "cosh", "acosh", "atanh", "pow", "fmod", "remainder", "ldexp", "gamma",
    "lgamma", "fma",
)  # fmt: skip


def stand_in(value: Any, floating: Floating) -> Any:
    """Anything that needs none is given back."""
    name = getattr(value, "__name__", "") if callable(value) else ""
    if name in _MAY_RAISE and value is getattr(math, name, None):
        return partial(numbers.quietly, name)
    if name in (*_MAY_RAISE, "atan") and value is getattr(cmath, name, None):
        return partial(numbers.quietly_complex, name)
    if (random := IMPLEMENTATIONS.get(draws.name_of(value) or "")) and not random.is_handler:
        return partial(_draw, random.function, floating)
    if value is np.vectorize:
        return partial(np.vectorize, cache=True)
    if value is map:
        return lambda *args: iter([*map(*args)]) if draws.current.get() else map(*args)
    if name_of(value) in signs.WITH_VECTORS:
        return partial(signs.with_our_signs, value)
    if value is grid:
        return lambda *sizes: draws.forking(grid(*sizes)) if draws.current.get() else grid(*sizes)
    if value is replace:
        return _replaced
    if value is pow:
        return partial(numbers.arithmetic, operator.pow)
    if name in ("isnan", "isinf", "isfinite", "isclose") and value is getattr(np, name):
        return lambda *args, **keywords: numbers.counted(value(*args, **keywords))
    if name in ("zeros", "empty", "ones", "full") and value is getattr(np, name):
        if name == "full":
            return partial(_scratch, floating)
        fill = int(name == "ones")
        return lambda shape, dtype=None, order="C": _scratch(floating, shape, fill, dtype)
    return np.zeros_like if value is np.empty_like else value


def _draw(function: Any, floating: Floating, /, *args: Any, **keywords: Any) -> Any:
    stream = draws.current.get()
    assert stream is not None
    stream.floating = floating
    return function(*args, **keywords)


def _replaced(own: Any, /, **changed: Any) -> Any:
    """`dataclasses.replace`, for a class that is rebuilt."""
    names = inspect.signature(type(own)).parameters.keys() - changed.keys()
    return type(own)(**{name: getattr(own, name) for name in names}, **changed)


def _scratch(
    floating: Any, shape: Any, fill_value: Any, dtype: Any = None, order: str = "C"
) -> Any:
    element = floating if dtype is None or dtype is float else dtype
    if dtype is complex or (dtype is None and np.iscomplexobj(fill_value)):
        element = np.result_type(floating, np.complex64)
    return as_loaded(np.full(shape, fill_value, element))
