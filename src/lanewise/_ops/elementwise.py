"""Arithmetic, element by element."""

from typing import Any

from lanewise._hosts import apply
from lanewise._hosts.named import takes_dims
from lanewise._operator import Operator, Routes, Typing
from lanewise._ops.builtin import ALL, FRACTIONAL, Array, builtin


def _sum(a: Any, b: Any) -> Any:
    return a + b


def _difference(a: Any, b: Any) -> Any:
    return a - b


def _product(a: Any, b: Any) -> Any:
    return a * b


def _quotient(a: Any, b: Any) -> Any:
    return a / b


def _elementwise(name: str, loop: Any, typing: Typing = ALL) -> Operator:
    routes = Routes(fallback=lambda call: loop(*call.inputs), ufunc=True)
    return builtin(name, "(),()->()", loop, typing, routes=routes)


ADD = _elementwise("add", _sum)
SUBTRACT = _elementwise("subtract", _difference, Typing("all", accepts_bools=False))
MULTIPLY = _elementwise("multiply", _product)
DIVIDE = _elementwise("divide", _quotient, FRACTIONAL)


@takes_dims("(),()->()")
def add(a: Array, b: Array, *, out: Array = None) -> Array:
    """`a + b`, with NumPy's values bit for bit.

    >>> import lanewise as lw
    >>> lw.add([1, 2], 10)
    array([11, 12])
    """
    return apply(ADD, (a, b), out, {})


@takes_dims("(),()->()")
def subtract(a: Array, b: Array, *, out: Array = None) -> Array:
    """`a - b`, with NumPy's values bit for bit.

    >>> import lanewise as lw
    >>> lw.subtract([1, 2], 10)
    array([-9, -8])
    """
    return apply(SUBTRACT, (a, b), out, {})


@takes_dims("(),()->()")
def multiply(a: Array, b: Array, *, out: Array = None) -> Array:
    """`a * b`, with NumPy's values bit for bit.

    >>> import lanewise as lw
    >>> lw.multiply([1, 2], 10)
    array([10, 20])
    """
    return apply(MULTIPLY, (a, b), out, {})


@takes_dims("(),()->()")
def divide(a: Array, b: Array, *, out: Array = None) -> Array:
    """`a / b`, with NumPy's values bit for bit. Integers give floats.

    >>> import lanewise as lw
    >>> lw.divide([1, 2], 4)
    array([0.25, 0.5 ])
    """
    return apply(DIVIDE, (a, b), out, {})
