"""Python's and NumPy's arithmetic, changed only where the kernel language departs from it."""

from __future__ import annotations

import cmath
import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from lanewise._compiler.frontend.functions.math import NUMPY_NAMES

_PYTHON_NUMBERS = (bool, int, float, complex)
_ARITHMETIC = "add sub mul floordiv mod pow lshift rshift and or xor"


def _signed(exact: int) -> np.int64:
    return np.int64((exact + 2**63) % 2**64 - 2**63)


class Unsigned(int):
    """A uint64 that was read from an array, with Python's exact arithmetic behind it."""

    __array_priority__ = 1

    def __neg__(self) -> Any:
        return _signed(-int(self))

    def __invert__(self) -> Any:
        return _signed(~int(self))


def _on_unsigned(function: Callable[[Any, Any], Any], is_reflected: bool) -> Any:
    def method(self: Unsigned, other: Any) -> Any:
        if not isinstance(other, int | np.int64):
            mine = int(self) if isinstance(other, float | np.floating) else np.uint64(self)
            return function(*((other, mine) if is_reflected else (mine, other)))
        a, b = (int(other), int(self)) if is_reflected else (int(self), int(other))
        exact = pow(a, b, 2**64) if function is operator.pow else function(a, b)
        return _signed(exact) if function is operator.sub or other < 0 else Unsigned(exact % 2**64)

    return method


def _comparing(function: Callable[[Any, Any], Any]) -> Any:
    return lambda self, other: function(int(self), other)


for _name in _ARITHMETIC.split():
    for _prefix in ("", "r"):
        _method = _on_unsigned(getattr(operator, f"__{_name}__"), bool(_prefix))
        setattr(Unsigned, f"__{_prefix}{_name}__", _method)
for _name in ("lt", "le", "gt", "ge", "eq", "ne"):
    setattr(Unsigned, f"__{_name}__", _comparing(getattr(operator, _name)))


class _Widening(np.ndarray[Any, Any]):
    def __getitem__(self, index: Any) -> Any:
        cell = super().__getitem__(index)
        if isinstance(cell, np.bool_ | np.uint64):
            return bool(cell) if isinstance(cell, np.bool_) else Unsigned(cell)
        return np.int64(cell) if isinstance(cell, np.integer) else cell

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **keywords: Any) -> Any:
        def widened(x: Any) -> Any:
            if not isinstance(x, _Widening):
                return x
            stays = x.dtype.kind in "bfc" or (x.dtype == np.uint64 and ufunc is not np.subtract)
            return np.asarray(x, None if stays else np.int64)

        if "out" not in keywords:
            return as_loaded(getattr(ufunc, method)(*map(widened, inputs), **keywords))
        (out,) = keywords.pop("out")
        out[...] = getattr(ufunc, method)(*map(widened, inputs), **keywords)
        return out

    def astype(self, *args: Any, **keywords: Any) -> Any:
        return np.asarray(self).astype(*args, **keywords)


def as_loaded(array: Any) -> Any:
    """A view whose cells read as in a kernel: bools that can be added, and 64-bit integers."""
    is_plain = not isinstance(array, np.ndarray) or array.dtype.kind in "fcO"
    return array if is_plain or array.dtype == np.int64 else array.view(_Widening)


def arithmetic(function: Callable[[Any, Any], Any], a: Any, b: Any) -> Any:
    """Floats give infinity or NaN in place of an exception. Integers raise as Python's do."""
    if type(a) in _PYTHON_NUMBERS and type(b) in _PYTHON_NUMBERS and complex in (type(a), type(b)):
        return complex(function(np.complex128(a), b))
    if any(isinstance(x, complex | np.complexfloating) for x in (a, b)):
        return function(*(int(x) if isinstance(x, np.integer) else x for x in (a, b)))
    if not all(isinstance(x, int | float | np.number | np.bool_) for x in (a, b)):
        return function(a, b)
    is_whole = not any(isinstance(x, float | np.floating) for x in (a, b))
    if is_whole and function is not operator.truediv and not (function is operator.pow and b < 0):
        if function is not operator.pow and b == 0:
            raise ZeroDivisionError("integer division or modulo by zero")
        kinds = {type(a), type(b)}
        if np.int64 not in kinds or not kinds <= {bool, int, np.int64}:
            return function(a, b)
        exact = pow(int(a), int(b), 2**64) if function is operator.pow else function(int(a), int(b))
        return _signed(exact)
    a, b = (x if isinstance(x, np.floating) else float(x) for x in (a, b))
    if type(a) is type(b) is float:
        return float(function(np.float64(a), b))
    return function(a, b)


def counted(result: Any) -> Any:
    """One bool is Python's, which can be added and can index a tuple."""
    return bool(result) if isinstance(result, np.bool_) else result


def invert(x: Any) -> Any:
    return not x if isinstance(x, bool) else ~x


def with_attributes(x: Any) -> Any:
    """Every number in a kernel has the attributes of NumPy's."""
    is_python = type(x) in (*_PYTHON_NUMBERS, Unsigned)
    return (np.uint64(x) if type(x) is Unsigned else np.asarray(x)[()]) if is_python else x


def quietly_complex(name: str, *args: Any) -> Any:
    """The same as `quietly`, for `cmath`."""
    try:
        return getattr(cmath, name)(*args)
    except (ValueError, ArithmeticError):
        z, *base = map(np.complex128, args)
    found = getattr(np, NUMPY_NAMES.get(name, name))(z)
    return complex(found / np.log(base[0]) if base else found)


def quietly(name: str, *args: Any) -> Any:
    """A `math` function that gives what IEEE arithmetic does where Python would raise."""
    try:
        return getattr(math, name)(*args)
    except (ValueError, ArithmeticError):
        x = float(args[0])
    if name == "gamma":
        return math.nan if x < 0 and (x == -math.inf or x == int(x)) else math.copysign(math.inf, x)
    if name in ("lgamma", "remainder"):
        return math.inf if name == "lgamma" else math.nan
    if name == "fma":
        return np.float64(x) * args[1] + args[2]
    if name == "log" and len(args) == 2:
        return np.log(x) / np.log(float(args[1]))
    return getattr(np, NUMPY_NAMES.get(name, name))(x, *args[1:])
