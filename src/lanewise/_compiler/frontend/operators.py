"""Python's operators on numbers."""

from __future__ import annotations

import ast
import math
import operator
from collections.abc import Callable
from functools import cache
from typing import Any

from lanewise._compiler import ir
from lanewise._compiler.frontend import library
from lanewise._compiler.frontend.context import Context
from lanewise._compiler.frontend.items import Item
from lanewise._compiler.ir import BOOL, INT, Const, Value, is_float
from lanewise._compiler.source import snapshot

_MAX_UNROLLED_POWER = 8
_PLAIN = {ast.Add: "add", ast.Sub: "sub", ast.Mult: "mul", ast.Div: "div"}
_BITWISE = {ast.BitAnd: "and", ast.BitOr: "or", ast.BitXor: "xor"}
_ON_LITERALS: dict[type, Callable[[Any, Any], Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.Pow: math.pow,
}
_COMPARISONS = {
    ast.Lt: ("lt", False),
    ast.LtE: ("le", False),
    ast.Gt: ("lt", True),
    ast.GtE: ("le", True),
    ast.Eq: ("eq", False),
    ast.NotEq: ("ne", False),
}

_library_source = cache(snapshot)


def call_library(context: Context, function: Any, *args: Item, **keywords: Item) -> Item:
    return context.inline(_library_source(function), args, keywords, borrowed=True)


def binary(context: Context, symbol: type[ast.operator], left: Item, right: Item) -> Value:
    op = context.builder.op
    if symbol is ast.MatMult:
        context.refuse("the @ operator is not supported; write the loop")
    if symbol in _BITWISE or symbol in (ast.LShift, ast.RShift):
        return _bitwise(context, symbol, left, right)
    a, b = context.promote((left, right), context.floating if symbol is ast.Div else INT)
    if is_float(a.type) and isinstance(a, Const) and isinstance(b, Const):
        try:
            return Const(_ON_LITERALS[symbol](a.value, b.value), a.type)
        except (KeyError, ArithmeticError, ValueError):
            pass
    if symbol in _PLAIN:
        return op(_PLAIN[symbol], a, b)
    if symbol is ast.Pow:
        return _power(context, a, b)
    if is_float(a.type):
        function = library.float_mod if symbol is ast.Mod else library.float_floordiv
        return context.number(call_library(context, function, a, b))
    context.require(op("ne", b, 0), ZeroDivisionError, "integer division or modulo by zero")
    return op("mod" if symbol is ast.Mod else "floordiv", a, b)


def _bitwise(context: Context, symbol: type[ast.operator], left: Item, right: Item) -> Value:
    op = context.builder.op
    a, b = context.promote((left, right), BOOL if symbol in _BITWISE else INT)
    if is_float(a.type):
        context.refuse("bit operators take integers or bools, not floats; use int(x)")
    if symbol in _BITWISE:
        return op(_BITWISE[symbol], a, b)
    context.require(op("le", 0, b), ValueError, "negative shift count")
    shifted = op("shl" if symbol is ast.LShift else "shr", a, op("min", b, 63))
    if symbol is ast.RShift:
        return shifted
    return context.builder.select(op("lt", b, 64), shifted, ir.integer(0))


def _power(context: Context, base: Value, exponent: Value) -> Value:
    builder, op = context.builder, context.builder.op
    if isinstance(exponent, Const):
        power = exponent.value
        if power < 0 and base.type == INT:
            return _power(context, context.real(base), context.real(exponent))
        if power == -1:
            return op("div", 1, base)
        if power == 0.5:
            # Unlike sqrt, pow takes -0.0 to 0.0 and -inf to inf.
            root = op("add", op("sqrt", base), 0.0)
            return builder.select(op("eq", base, -math.inf), Const(math.inf, base.type), root)
        if power in range(_MAX_UNROLLED_POWER + 1) or (base.type == INT and power < 64):
            result: Value = Const(1, base.type)
            for bit in bin(int(power))[2:]:
                result = op("mul", result, result)
                result = op("mul", result, base) if bit == "1" else result
            return result
    if base.type == INT:
        return context.number(call_library(context, library.integer_power, base, exponent))
    return op("pow", base, exponent)


def unary(context: Context, symbol: type[ast.unaryop], operand: Item) -> Value:
    op = context.builder.op
    if symbol is ast.Not:
        return op("not", context.truth(operand))
    if symbol is ast.Invert:
        if context.number(operand).type == BOOL:
            context.refuse_bool("~ on a bool differs between Python and NumPy; write `not`")
        return op("not", context.integer(operand, "the operand of ~"))
    (value,) = context.promote([operand])
    return op("neg", value) if symbol is ast.USub else value


def compare(context: Context, symbol: type[ast.cmpop], left: Item, right: Item) -> Value:
    if symbol not in _COMPARISONS:
        context.refuse("`is` and `in` are not supported; compare numbers with == and `or`")
    name, swapped = _COMPARISONS[symbol]
    a, b = context.promote((right, left) if swapped else (left, right))
    return context.builder.op(name, a, b)
