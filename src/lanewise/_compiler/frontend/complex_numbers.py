"""Python's operators on complex numbers.

As in NumPy, a real operand first gains an imaginary zero. The sign of a zero that comes of it
decides the side of a branch cut.
"""

from __future__ import annotations

import ast
from functools import partial, reduce
from typing import Any

from lanewise._compiler.folding import is_constant
from lanewise._compiler.frontend import memory, types
from lanewise._compiler.frontend.context import Context
from lanewise._compiler.frontend.library import complex_math
from lanewise._compiler.frontend.pairs import Pair, parts
from lanewise._compiler.frontend.types import Type
from lanewise._compiler.frontend.values import Item, Number, Static, View, constant_of, plain
from lanewise._compiler.ir import INT, Compute, Const, Value


def literal(context: Context, value: complex) -> Number:
    pair = Pair(Const(value.real, "float64"), Const(value.imag, "float64"))
    return Number(pair, context.python_float.complex)


def as_complex(context: Context, item: Item) -> Number:
    number = context.number_of(item)
    is_inexact = number.type.is_float or number.type.is_complex
    type_ = (number.type if is_inexact else context.python_float).complex
    return Number(context.convert(number, type_), type_)


def part_of(context: Context, item: Number | View, place: int) -> Item:
    """`.real` at place 0, or `.imag`. That of an array is a view."""
    if not (item.type.is_complex or place):
        return item
    if isinstance(item, View):
        return memory.component(context, item, place)
    own = item.type.part.computed
    return Number(parts(item.value)[place] if item.type.is_complex else Const(0, own.ir), own)


def inlined(context: Context, function: Any, *operands: Number) -> Number:
    """One of `complex_math`, on complex operands of one type. It never sees a weak one."""
    own = operands[0].type.computed
    strong = [Number(x.value, Type(own.name)) if x.type.is_complex else x for x in operands]
    result = context.number_of(context.call(Static(function), *strong))
    if result.type.is_bool:
        return result
    type_ = own if result.type.is_complex else own.part
    return Number(context.convert(result, type_), type_)


def binary(context: Context, symbol: type[ast.operator], a: Number, b: Number) -> Number:
    type_, op = context.common_type((a, b)), context.builder.op
    z, w = (Number(context.convert(number, type_), type_) for number in (a, b))
    if symbol in (ast.Add, ast.Sub):
        return Number(op("add" if symbol is ast.Add else "sub", z.value, w.value), type_)
    if symbol is ast.Mult:
        return _product(context, z, w)
    if symbol is ast.Pow:
        return _power(context, z, w, b)
    if symbol is not ast.Div:
        context.refuse("complex numbers take only +, -, *, / and **", TypeError)
    if b.type.is_complex:
        return inlined(context, complex_math.divide, z, w)
    (x, y), divisor = parts(z.value), parts(w.value)[0]
    # The general quotient, with a ratio of the divisor's parts that is known to be a zero.
    ratio, size = op("detach", op("copysign", 0.0, divisor)), op("add", divisor, 0.0)
    real, imag = op("add", x, op("mul", y, ratio)), op("sub", y, op("mul", x, ratio))
    return Number(Pair(op("div", real, size), op("div", imag, size)), type_)


def _product(context: Context, z: Number, w: Number) -> Number:
    op, (a, b), (c, d) = context.builder.op, parts(z.value), parts(w.value)
    real = op("sub", op("mul", a, c), op("mul", b, d))
    return Number(Pair(real, op("add", op("mul", a, d), op("mul", c, b))), z.type)


def _power(context: Context, z: Number, w: Number, given: Number) -> Number:
    power, limit = constant_of(given), complex_math.MAX_WHOLE_POWER
    if power == 0.5:
        return inlined(context, complex_math.sqrt, z)
    if power is None or power not in range(1 - limit, limit):
        if given.type.ir == INT and not given.type.is_unsigned:
            return inlined(context, complex_math.whole_power, z, plain(given.value))
        function = complex_math.power if power is None else complex_math.fractional_power
        return inlined(context, function, z, w)
    one = Number(context.builder.convert(Const(1, INT), z.type.ir), z.type)
    # As `whole_power`, written out.
    factors = [] if 1 <= power <= 3 else [one]
    for bit in reversed(f"{abs(int(power)):b}"):
        factors += [z] * int(bit)
        z = _product(context, z, z)
    result = reduce(partial(_product, context), factors)
    return inlined(context, complex_math.divide, one, result) if power < 0 else result


def unary(context: Context, symbol: type[ast.unaryop], z: Number) -> Number:
    if symbol is ast.Invert:
        context.refuse("~ takes an integer or a bool, not a complex number", TypeError)
    return z if symbol is ast.UAdd else Number(context.builder.op("neg", z.value), z.type)


def compare(context: Context, name: str, a: Number, b: Number) -> Value:
    if name not in ("eq", "ne"):
        context.refuse("complex numbers have no order; compare .real, .imag or abs()")
    type_ = types.promoted(a.type, b.type)
    return context.builder.op(name, context.convert(a, type_), context.convert(b, type_))


def is_zero_or_nan(value: Value, depth: int = 16) -> bool:
    """As is the real part of `1j * x`, which is NaN for an infinite `x`."""
    if not isinstance(value, Compute) or not depth:
        return is_constant(value, 0)
    found = (is_zero_or_nan(arg, depth - 1) for arg in value.args)
    if value.op in ("add", "sub"):
        return all(found)
    if value.op == "mul":
        return is_constant(value.args[1], 0) or any(found)
    return value.op in ("neg", "div", "convert", "copysign", "detach") and next(found)
