"""Python's operators on numbers."""

from __future__ import annotations

import ast
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

from lanewise._compiler import ir
from lanewise._compiler.frontend import complex_numbers, types, unsigned
from lanewise._compiler.frontend.context import Context
from lanewise._compiler.frontend.library import scalars
from lanewise._compiler.frontend.types import Type
from lanewise._compiler.frontend.values import ONE, ZERO, Item, Number, Static, constant_of
from lanewise._compiler.ir import BOOL, F32, INT, Const, Value

_MAX_UNROLLED_POWER = 8
_MAX_LITERAL_BITS = 1023
_PLAIN = {ast.Add: "add", ast.Sub: "sub", ast.Mult: "mul", ast.Div: "div"}
_BITWISE = {ast.BitAnd: "and", ast.BitOr: "or", ast.BitXor: "xor"}
_ON_LITERALS: dict[type, Callable[[Any, Any], Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.Pow: math.pow,
}
_ON_INTEGERS: dict[type, Callable[[int, int], int]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.FloorDiv: operator.floordiv,
    ast.Pow: operator.pow,
    ast.LShift: operator.lshift,
}
COMPARISONS = {
    ast.Lt: ("lt", False),
    ast.LtE: ("le", False),
    ast.Gt: ("lt", True),
    ast.GtE: ("le", True),
    ast.Eq: ("eq", False),
    ast.NotEq: ("ne", False),
}


def literal(context: Context, value: bool | int | float) -> Number:
    if isinstance(value, float):
        return Number(Const(value, "float64"), context.python_float)
    if isinstance(value, bool):
        return Number(Const(value, BOOL), types.PYTHON_BOOL)
    if abs(value) >= 2**_MAX_LITERAL_BITS:
        context.refuse("this integer is too large even for a float")
    exact = None if ir.INT_MIN <= value <= ir.INT_MAX else value
    type_ = types.UINT64 if ir.INT_MAX < value < 2**64 else types.PYTHON_INT
    return Number(ir.integer(value), type_, exact=exact)


def _python_integer(number: Number) -> int | None:
    return number.exact or (constant_of(number) if number.type == types.PYTHON_INT else None)


def _check_fits(context: Context, *numbers: Number) -> None:
    """For an operation that needs more than an integer's low 64 bits."""
    are_natural = all(map(_is_natural, numbers))
    for number in numbers:
        if number.exact is not None and not (number.type.is_unsigned and are_natural):
            context.refuse(f"{number.exact} does not fit in a 64-bit integer; write it as a float")


def floats(context: Context, *operands: Item) -> tuple[list[Value], Type]:
    """The operands in their common floating type."""
    numbers = [context.number_of(operand) for operand in operands]
    floating = [number for number in numbers if number.type.is_float]
    type_ = context.common_type(floating) if floating else context.python_float
    return [context.convert(number, type_) for number in numbers], type_


def common(context: Context, numbers: Sequence[Number]) -> tuple[list[Value], Type]:
    """The operands in the type of arithmetic on them. Bools stay bools."""
    type_ = context.common_type(numbers)
    is_unsigned = any(number.type.is_unsigned for number in numbers)
    if is_unsigned and type_ == types.INT64 and all(map(_is_natural, numbers)):
        type_ = types.UINT64
    return [context.convert(number, type_) for number in numbers], type_


def _is_natural(number: Number) -> bool:
    """Whether it is certain not to be negative."""
    type_ = number.type
    is_given_unsigned = type_.origin is not None and type_.origin[1].startswith("u")
    return type_.is_unsigned or type_.is_bool or is_given_unsigned or number.value.low >= 0


def cast(context: Context, item: Item, type_: Type) -> Number:
    """As `astype`: an integer wraps."""
    number = context.number_of(item)
    if type_.ir != INT:
        return Number(context.convert(number, type_), type_)
    value = number.value
    if number.type.is_float:
        value = context.fit(number, "uint64" if type_.is_unsigned else "int64")
    value = context.builder.convert(value, INT)
    return Number(unsigned.wrapped(context.builder, value, type_.name), type_)


def select(context: Context, condition: Value, a: Number, b: Number) -> Number:
    values, type_ = common(context, (a, b))
    return Number(context.builder.select(condition, *values), type_of_either(a, b, type_))


def type_of_either(a: Number, b: Number, common: Type) -> Type:
    """One of two copies of an input is still a copy."""
    both = types.unified(a.type, b.type)
    return both if both.origin else common


def binary(
    context: Context, symbol: type[ast.operator], a: Number, b: Number, of_arrays: bool = False
) -> Number:
    """In arrays, as in NumPy, bools add and multiply as logic, and dividing by 0 gives 0."""
    if a.type.is_complex or b.type.is_complex:
        return complex_numbers.binary(context, symbol, a, b)
    op, m, n = context.builder.op, _python_integer(a), _python_integer(b)
    if m is not None and n is not None and symbol in _ON_INTEGERS:
        is_modest = symbol not in (ast.Pow, ast.LShift, ast.FloorDiv) or 0 < n <= _MAX_LITERAL_BITS
        if is_modest and abs(exact := _ON_INTEGERS[symbol](m, n)) < 2**_MAX_LITERAL_BITS:
            return literal(context, exact)
    if symbol is ast.Mod and b.exact == 2**64 and not a.type.is_float:
        return Number(context.builder.convert(a.value, INT), types.UINT64)
    if a.type.is_bool and b.type.is_bool:
        logic = {**_BITWISE, ast.Add: "or", ast.Mult: "and"} if of_arrays else _BITWISE
        if symbol in logic:
            return Number(op(logic[symbol], a.value, b.value), context.common_type((a, b)))
        if of_arrays and symbol is ast.Sub:
            context.object_to("NumPy does not subtract arrays of bools; use ^, or astype(int)")
        a = Number(context.builder.convert(a.value, INT), types.PYTHON_INT)
    is_float = context.common_type((a, b)).is_float
    if is_float and (symbol in _BITWISE or symbol in (ast.LShift, ast.RShift)):
        context.refuse(
            "bit operators take integers or bools, not floats or a np.uint64 beside a signed "
            "integer; use int(x) or np.uint64(x)"
        )
    is_fraction = symbol is ast.Pow and not b.type.is_unsigned and (constant_of(b) or 0) < 0
    if is_float or symbol is ast.Div or is_fraction:
        (x, y), type_ = floats(context, a, b)
        return Number(_on_floats(context, symbol, Number(x, type_), Number(y, type_)), type_)
    if symbol in (ast.RShift, ast.FloorDiv, ast.Mod):
        _check_fits(context, a, b)
    if symbol in (ast.LShift, ast.RShift):
        return _shift(context, symbol, a, b)
    if symbol in (ast.FloorDiv, ast.Mod):
        return _divide(context, symbol, a, b, of_arrays)
    if symbol is ast.Sub and a.type.is_unsigned and "cast" not in (a.type.kind, b.type.kind):
        return _unsigned_difference(context, a, b)
    (x, y), type_ = common(context, (a, b))
    if symbol is ast.Sub and type_ == types.UINT64:
        return _unsigned_difference(context, a, b)
    if symbol is ast.Pow:
        value = _power(context, Number(x, types.INT64), Number(y, types.INT64))
    else:
        value = op({**_PLAIN, **_BITWISE}[symbol], x, y)
    return Number(unsigned.wrapped(context.builder, value, type_.name), type_)


def _on_floats(context: Context, symbol: type[ast.operator], a: Number, b: Number) -> Value:
    if isinstance(a.value, Const) and isinstance(b.value, Const):
        try:
            return Const(_ON_LITERALS[symbol](a.value.value, b.value.value), a.type.ir)
        except (KeyError, ArithmeticError, ValueError):
            pass
    if symbol in _PLAIN:
        return context.builder.op(_PLAIN[symbol], a.value, b.value)
    if symbol is ast.Pow:
        return _power(context, a, b)
    function = scalars.float_mod if symbol is ast.Mod else scalars.float_floordiv
    return context.convert(context.number_of(context.call(Static(function), a, b)), a.type)


def _unsigned_difference(context: Context, a: Number, b: Number) -> Number:
    """It is signed. Only an operand that was given past 2**63 - 1 is checked; the others wrap."""
    builder, op = context.builder, context.builder.op
    x, y = (builder.convert(number.value, INT) for number in (a, b))
    value = op("sub", x, y)
    fits = op("not", op("xor", _holds(context, "lt", a, b), op("lt", value, 0)))
    for number in (a, b):
        if number.type.is_unsigned and number.type.origin:
            is_safe = op("or", fits, op("le", 0, number.value))
            context.require(is_safe, OverflowError, "a difference of uint64s does not fit in int64")
    return Number(value, types.INT64)


def _shift(context: Context, symbol: type[ast.operator], a: Number, b: Number) -> Number:
    builder, op = context.builder, context.builder.op
    if "cast" in (a.type.kind, b.type.kind):
        (value, count), type_ = common(context, (a, b))
    else:
        value, count = builder.convert(a.value, INT), context.fit(b, "int64")
        type_ = types.UINT64 if a.type.is_unsigned else context.common_type((a, b))
    context.require(op("le", 0, count), ValueError, "negative shift count")
    limited = op("min", count, 63)
    if symbol is ast.RShift and not type_.is_unsigned:
        return Number(op("shr", value, limited), type_)
    if symbol is ast.RShift:
        shifted = unsigned.shift_right(builder, value, limited)
    else:
        shifted = unsigned.wrapped(builder, op("shl", value, limited), type_.name)
    return Number(builder.select(op("lt", count, 64), shifted, ZERO), type_)


def _divide(
    context: Context, symbol: type[ast.operator], a: Number, b: Number, of_arrays: bool
) -> Number:
    builder, op = context.builder, context.builder.op
    is_mixed = a.type.is_unsigned and a.type.kind != "cast" and not _is_natural(b)
    (x, y), type_ = ((a.value, b.value), types.INT64) if is_mixed else common(context, (a, b))
    is_defined = op("ne", y, 0)
    if of_arrays:
        y = builder.select(is_defined, y, ONE)
    else:
        context.require(is_defined, ZeroDivisionError, "integer division or modulo by zero")
    if type_.is_unsigned or is_mixed:
        quotient, rest = unsigned.divide(builder, x, op("abs", y) if is_mixed else y)
        if is_mixed:
            # By a negative number, the quotient is rounded away from zero.
            is_inexact = op("and", op("lt", y, 0), op("ne", rest, 0))
            rest = builder.select(is_inexact, op("add", rest, y), rest)
            if symbol is ast.FloorDiv:
                size = context.fit(Number(quotient, types.UINT64), "int64")
                signed = builder.select(op("lt", y, 0), op("neg", size), size)
                quotient = op("sub", signed, builder.convert(is_inexact, INT))
        value = rest if symbol is ast.Mod else quotient
    else:
        value = op("mod" if symbol is ast.Mod else "floordiv", x, y)
    value = builder.select(is_defined, value, ZERO) if of_arrays else value
    return Number(unsigned.wrapped(builder, value, type_.name), type_)


def _power(context: Context, a: Number, b: Number) -> Value:
    builder, op, base, power = context.builder, context.builder.op, a.value, constant_of(b)
    if power == -1 and a.type.is_float:
        return op("div", 1, base)
    if power == 0.5:
        # Unlike sqrt, pow takes -0.0 to 0.0 and -inf to inf.
        root = op("add", op("sqrt", base), 0.0)
        return builder.select(op("eq", base, -math.inf), Const(math.inf, base.type), root)
    if power in range(_MAX_UNROLLED_POWER + 1 if a.type.is_float else 64):
        result: Value = Const(1, base.type)
        for bit in bin(int(power))[2:]:
            result = op("mul", result, result)
            result = op("mul", result, base) if bit == "1" else result
        return result
    if a.type.is_float:
        return op("pow", base, b.value)
    return context.number(context.call(Static(scalars.integer_power), a, b))


def unary(context: Context, symbol: type[ast.unaryop], a: Number) -> Number:
    builder, type_ = context.builder, a.type.computed
    if type_.is_complex:
        return complex_numbers.unary(context, symbol, a)
    if a.exact is not None and symbol is ast.USub:
        return literal(context, -a.exact)
    if symbol is ast.Invert and type_.is_bool:
        if type_.kind == "python":
            context.object_to("~ on a Python bool gives -1 or -2; write `not`")
        return Number(builder.op("not", a.value), type_)
    if symbol is ast.Invert and type_.is_float:
        context.refuse("~ takes an integer or a bool, not a float")
    if type_.is_bool:
        a, type_ = Number(builder.convert(a.value, INT), types.PYTHON_INT), types.PYTHON_INT
    if symbol is ast.UAdd:
        return a
    if type_ == types.UINT64:
        a, type_ = Number(context.convert(a, types.INT64), types.INT64), types.INT64
    value = builder.op("neg" if symbol is ast.USub else "not", a.value)
    return Number(value if type_.is_float else unsigned.wrapped(builder, value, type_.name), type_)


def compare(context: Context, symbol: type[ast.cmpop], a: Number, b: Number) -> Number:
    name, swapped = COMPARISONS[symbol]
    is_python = a.type.kind == b.type.kind == "python"
    value = _holds(context, name, *((b, a) if swapped else (a, b)))
    return Number(value, types.PYTHON_BOOL if is_python else types.BOOL)


def _holds(context: Context, name: str, a: Number, b: Number) -> Value:
    """The comparison `name`. Integers compare by their true values, whatever their types."""
    builder, op = context.builder, context.builder.op
    if a.type.is_complex or b.type.is_complex:
        return complex_numbers.compare(context, name, a, b)
    if a.type.is_float or b.type.is_float:
        (x, y), type_ = floats(context, a, b)
        whole = next((number for number in (a, b) if number.type.ir == INT), None)
        if type_.ir != F32 or whole is None or _is_exact_in_float32(whole):
            return op(name, x, y)
        if whole.type.is_unsigned or whole.exact is not None:
            return op(name, *(context.convert(number, types.FLOAT64) for number in (a, b)))
        # Where the rounded integer ties with the float, what the rounding lost decides.
        near = x if whole is a else y
        is_top = op("le", 2.0**63, near)
        back = builder.convert(builder.select(is_top, Const(0, F32), near), INT)
        lost = builder.select(is_top, ir.integer(-1), op("sub", whole.value, back))
        tie = op(name, lost, 0) if whole is a else op(name, 0, lost)
        return builder.select(op("eq", x, y), tie, op(name, x, y))
    if any(number.exact is not None and not number.type.is_unsigned for number in (a, b)):
        # It lies beyond whatever 64 bits hold.
        gap = (a.exact or 0) - (b.exact or 0)
        return op(name, ir.integer((gap > 0) - (gap < 0)), 0)
    x, y = (builder.convert(number.value, INT) for number in (a, b))
    if not (a.type.is_unsigned or b.type.is_unsigned):
        found = op(name, x, y)
        if isinstance(found, Const) and (a.type.origin or b.type.origin):
            # A narrow input's range must not choose the branch, and with it the types. A later
            # pass folds this.
            builder.emit(found := ir.Compute(name, (x, y), BOOL))
        return found
    found = op(name, unsigned.ordered(builder, x), unsigned.ordered(builder, y))
    for number, value, answer in ((a, x, name != "eq"), (b, y, name == "ne")):
        if not number.type.is_unsigned:
            found = builder.select(op("lt", value, 0), Const(answer, BOOL), found)
    return found


def _is_exact_in_float32(number: Number) -> bool:
    value, origin = number.value, number.type.origin
    if number.type.is_unsigned or number.exact is not None:
        return False
    is_narrow = (origin[1] if origin else number.type.name).endswith(("8", "16"))
    return is_narrow or -(2**24) <= value.low <= value.high <= 2**24
