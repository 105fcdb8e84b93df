"""Functions of single numbers: `math`'s, Python's own and NumPy's, which also take arrays."""

from __future__ import annotations

import ast
import math
from collections.abc import Callable
from contextlib import suppress
from functools import partial, reduce
from typing import Any

import numpy as np

from lanewise._compiler.frontend import arrays, constants, numbers, operators, types
from lanewise._compiler.frontend.context import Context
from lanewise._compiler.frontend.library import scalars
from lanewise._compiler.frontend.registry import handles
from lanewise._compiler.frontend.types import Type
from lanewise._compiler.frontend.values import (
    INT_ZERO,
    NONE,
    Item,
    Number,
    Static,
    View,
    is_none,
    parts_of,
    plain,
    whole,
)
from lanewise._compiler.ir import INT, Const
from lanewise._compiler.operations import BINARY_MATH, UNARY_MATH

NUMPY_NAMES = {
    "asin": "arcsin", "acos": "arccos", "atan": "arctan", "atan2": "arctan2", "asinh": "arcsinh",
    "acosh": "arccosh", "atanh": "arctanh", "pow": "float_power",
}  # fmt: skip
_ROUNDINGS = ("floor", "ceil", "trunc")
_SCIPY_NAMES = ("erf", "erfc", "cbrt", "expm1", "log1p")
_UFUNCS: dict[str, type[ast.operator]] = {
    "add": ast.Add, "subtract": ast.Sub, "multiply": ast.Mult, "divide": ast.Div,
    "floor_divide": ast.FloorDiv, "remainder": ast.Mod, "power": ast.Pow,
    "bitwise_and": ast.BitAnd, "bitwise_or": ast.BitOr, "bitwise_xor": ast.BitXor,
    "left_shift": ast.LShift, "right_shift": ast.RShift,
}  # fmt: skip
_COMPARISONS: dict[str, type[ast.cmpop]] = {
    "less": ast.Lt, "less_equal": ast.LtE, "greater": ast.Gt, "greater_equal": ast.GtE,
    "equal": ast.Eq, "not_equal": ast.NotEq,
}  # fmt: skip


def _real(name: str, context: Context, *operands: Item) -> Number:
    values, type_ = numbers.floats(context, *operands)
    function = getattr(math, name.removeprefix("t") if name == "tgamma" else name, None)
    if name in UNARY_MATH and function and isinstance(values[0], Const):
        with suppress(ArithmeticError, ValueError):
            return Number(Const(function(values[0].value), type_.ir), type_)
    return Number(context.builder.op(name, *values), type_)


def _unary(name: str, context: Context, x: Item) -> Item:
    return _real(name, context, x)


def _binary(name: str, context: Context, a: Item, b: Item) -> Item:
    return _real(name, context, a, b)


def _to_integer(context: Context, number: Number) -> Number:
    if number.type.ir == INT and number.type.kind != "cast":
        return number if number.type.origin or number.type.is_unsigned else plain(number.value)
    if number.type.is_unsigned:
        return Number(number.value, types.UINT64)
    return plain(context.fit(number, "int64"))


def _rounding(name: str, to_integer: bool, context: Context, x: Item) -> Item:
    number = context.number_of(x)
    if number.type.is_float:
        number = Number(context.builder.op(name, number.value), number.type.computed)
    return _to_integer(context, number) if to_integer else number


@handles("builtins.round")
def _round(context: Context, number: Item, ndigits: Item = NONE) -> Item:
    if is_none(ndigits):
        return _rounding("rint", True, context, number)
    return context.call(Static(np.round), number, ndigits)


@handles("math.log")
def _log(context: Context, x: Item, base: Item = NONE) -> Item:
    value = _real("log", context, x)
    if is_none(base):
        return value
    return numbers.binary(context, ast.Div, value, _real("log", context, base))


@handles("math.hypot")
def _hypot(context: Context, first: Item, *rest: Item) -> Item:
    start = first if rest else _real("abs", context, first)
    return reduce(partial(_binary, "hypot", context), rest, start)


def extreme(name: str, context: Context, a: Number, b: Number) -> Number:
    """Python's `min` and `max`: the later argument wins only if it is strictly better."""
    (x, y), type_ = numbers.common(context, (a, b))
    if type_.ir == INT and not type_.is_unsigned:
        return Number(context.builder.op(name, x, y), numbers.type_of_either(a, b, type_))
    better = numbers.compare(
        context, ast.Lt if name == "min" else ast.Gt, Number(y, type_), Number(x, type_)
    )
    return numbers.select(context, better.value, b, a)


def _python_extreme(
    name: str, context: Context, first: Item, *rest: Item, **keywords: Item
) -> Item:
    operands = (first, *rest) if rest else parts_of(first)
    if not operands or keywords:
        own = scalars.least if name == "min" else scalars.greatest
        return context.call(Static(own), (first, *rest) if rest else first, **keywords)
    return reduce(partial(extreme, name, context), map(context.number_of, operands))


def _numpy_extreme(name: str, context: Context, a: Item, b: Item) -> Item:
    x, y = context.number_of(a), context.number_of(b)
    values, type_ = numbers.common(context, (x, y))
    if type_.is_float:
        return Number(context.builder.op(name, *values), type_)
    return extreme(name[:3], context, x, y)


@handles("numpy.clip ndarray.clip", elementwise=True)
def _clip(
    context: Context,
    a: Item,
    a_min: Item = NONE,
    a_max: Item = NONE,
    *,
    min: Item = NONE,
    max: Item = NONE,
) -> Item:
    x = context.number_of(a)
    for name, limit in (("max", a_min), ("max", min), ("min", a_max), ("min", max)):
        if not is_none(limit):
            bound = context.number_of(limit)
            x = extreme(name, context, x, bound)
            if bound.type.is_float:
                x = numbers.select(
                    context, context.builder.op("ne", bound.value, bound.value), bound, x
                )
    return x


def _classify(test: str, type_: Type, context: Context, x: Item) -> Item:
    number, op = context.number_of(x), context.builder.op
    if not number.type.is_float:
        return Number(Const(test == "lt", "bool"), type_)
    value = number.value
    found = op(test, value, value) if test == "ne" else op(test, op("abs", value), math.inf)
    return Number(found, type_)


@handles("math.ldexp")
@handles("numpy.ldexp", elementwise=True)
def _ldexp(context: Context, x: Item, power: Item) -> Item:
    (value,), type_ = numbers.floats(context, x)
    return Number(context.builder.op("ldexp", value, context.integer(power, "the exponent")), type_)


@handles("math.frexp")
@handles("numpy.frexp", elementwise=True)
def _frexp(context: Context, x: Item) -> Item:
    exponent = context.builder.op("exponent", numbers.floats(context, x)[0][0])
    return _ldexp(context, x, plain(context.builder.op("neg", exponent))), plain(exponent)


@handles("numpy.fmod", elementwise=True)
def _numpy_fmod(context: Context, a: Item, b: Item) -> Item:
    is_float = any(context.number_of(x).type.is_float for x in (a, b))
    return _real("fmod", context, a, b) if is_float else context.call(Static(scalars.c_mod), a, b)


@handles("builtins.abs numpy.absolute", elementwise=True)
def _abs(context: Context, x: Item) -> Item:
    number = context.number_of(x)
    type_ = number.type
    if constants.dtype_of(type_).kind == "u" or (type_.is_bool and type_.kind != "python"):
        return number
    if type_.is_bool:
        return plain(context.builder.convert(number.value, INT))
    return numbers.cast(
        context, Number(context.builder.op("abs", number.value), type_), type_.computed
    )


@handles("builtins.float")
def _float(context: Context, x: Item) -> Item:
    if isinstance(x, Static) and isinstance(x.value, str):
        with suppress(ValueError):
            return numbers.literal(context, float(x.value))
    number, own = context.number_of(x), context.python_float
    origin = number.type.origin if number.type.is_float else None
    return Number(context.convert(number, own), Type(own.name, own.kind, origin))


@handles("numpy.where")
def _where(context: Context, condition: Item, *sides: Item) -> Item:
    if len(sides) != 2:
        return context.call(Static(np.nonzero), condition, *sides)

    def one(holds: Item, a: Item, b: Item) -> Item:
        test = operators.truth(context, holds)
        return numbers.select(context, test, context.number_of(a), context.number_of(b))

    found = arrays.elementwise(context, one, condition, *sides)
    return found if isinstance(found, View) else arrays.as_array(context, found)


def _ufunc(symbol: type[ast.operator], context: Context, a: Item, b: Item) -> Item:
    if isinstance(a, Number) and isinstance(b, Number):
        # On single numbers an integer division by zero is an error, as it is for the operator.
        is_logic = a.type.is_bool and b.type.is_bool
        return numbers.binary(context, symbol, a, b, of_arrays=is_logic)
    return arrays.binary(context, symbol, a, b)


def _on_integers(function: Any, context: Context, *args: Item) -> Item:
    purpose = f"an argument of {function.__name__}"
    return context.call(Static(function), *(plain(context.integer(x, purpose)) for x in args))


def _over_integers(function: Any, neutral: int, context: Context, *args: Item) -> Item:
    padded = args if len(args) > 1 else (whole(neutral), *args)
    return reduce(partial(_on_integers, function, context), padded)


def _on_real(function: Any, context: Context, x: Item) -> Item:
    (value,), type_ = numbers.floats(context, x)
    return context.call(Static(function), Number(value, type_))


def _scaled(factor: float, context: Context, x: Item) -> Item:
    return numbers.binary(context, ast.Mult, context.number_of(x), numbers.literal(context, factor))


def _cast(type_: Type, context: Context, x: Item = INT_ZERO) -> Item:
    number = context.number_of(x)
    return (
        number
        if number.type.origin and number.type.computed == type_
        else numbers.cast(context, x, type_)
    )


def _both(name: str, handler: Callable[..., Item], numpy: str = "") -> None:
    if hasattr(math, name):
        handles(f"math.{name}")(handler)
    own = numpy or NUMPY_NAMES.get(name, name)
    if hasattr(np, own):
        handles(f"numpy.{own}", elementwise=True)(handler)


def _register() -> None:
    each = partial(handles, elementwise=True)
    for name in UNARY_MATH - {*_ROUNDINGS, "log", "tgamma"}:
        _both(name, partial(_unary, name))
    for name in BINARY_MATH - {"hypot", "fmod", "remainder"}:
        _both(name, partial(_binary, name))
    for name in ("fmod", "remainder"):
        handles(f"math.{name}")(partial(_binary, name))
    for name in _ROUNDINGS:
        handles(f"math.{name}")(partial(_rounding, name, True))
        each(f"numpy.{name}")(partial(_rounding, name, False))
    for name in _SCIPY_NAMES:
        each(f"scipy.special.{name}")(partial(_unary, name))
    for name in ("isqrt", "comb", "factorial"):
        _both(name, partial(_on_integers, getattr(scalars, name)))
    for name, neutral in (("gcd", 0), ("lcm", 1)):
        _both(name, partial(_over_integers, getattr(scalars, name), neutral))
    for name in ("modf", "ulp"):
        _both(name, partial(_on_real, getattr(scalars, name)))
    for name, test in (("isnan", "ne"), ("isinf", "eq"), ("isfinite", "lt")):
        handles(f"math.{name}")(partial(_classify, test, types.PYTHON_BOOL))
        each(f"numpy.{name}")(partial(_classify, test, types.BOOL))
    for name, symbol in _UFUNCS.items():
        handles(f"numpy.{name}")(partial(_ufunc, symbol))
    for name, comparison in _COMPARISONS.items():
        each(f"numpy.{name}")(partial(_compare, comparison))
    for name in ("min", "max"):
        handles(f"builtins.{name}")(partial(_python_extreme, name))
        each(f"numpy.{name}imum")(partial(_numpy_extreme, f"{name}imum"))
    for name in ("int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"):
        each(f"numpy.{name}")(partial(_cast, types.cast_type(name)))
    for name in ("float32", "float64", "bool"):
        each(f"numpy.{name}")(partial(_cast, Type(name)))
    for name, other, factor in (
        ("degrees", "rad2deg", 180 / math.pi),
        ("radians", "deg2rad", math.pi / 180),
    ):
        _both(name, partial(_scaled, factor))
        each(f"numpy.{other}")(partial(_scaled, factor))
    _both("fabs", partial(_unary, "abs"))
    _both("fma", lambda c, a, b, z: _real("fma", c, a, b, z))
    each("numpy.log")(partial(_unary, "log"))
    each("numpy.hypot")(partial(_binary, "hypot"))
    each("scipy.special.gammaln")(partial(_unary, "lgamma"))
    each("lanewise._compiler.primitives.detach")(
        lambda c, x: _real("detach", c, x) if c.number_of(x).type.is_float else x
    )
    handles("math.gamma")(partial(_unary, "tgamma"))
    handles("math.perm")(
        lambda c, n, k=NONE: _on_integers(scalars.perm, c, n, n if is_none(k) else k)
    )
    handles("builtins.pow")(lambda c, a, b: operators.binary(c, ast.Pow, a, b))
    handles("builtins.int")(lambda c, x: _to_integer(c, c.number_of(x)))
    handles("builtins.bool")(lambda c, x: plain(operators.truth(c, x)))


def _compare(symbol: type[ast.cmpop], context: Context, a: Item, b: Item) -> Item:
    found = numbers.compare(context, symbol, context.number_of(a), context.number_of(b))
    return Number(found.value, types.BOOL)


_register()
