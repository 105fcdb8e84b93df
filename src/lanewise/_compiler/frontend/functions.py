"""The built-in, `math` and NumPy functions that a kernel may call."""

from __future__ import annotations

import ast
import math
from collections.abc import Callable
from contextlib import suppress
from functools import partial, reduce
from typing import Any

import numpy as np

from lanewise._compiler import ir
from lanewise._compiler.frontend import intrinsics, library
from lanewise._compiler.frontend.context import Context
from lanewise._compiler.frontend.items import NONE, Item, Static, View, describe
from lanewise._compiler.frontend.operators import binary, call_library
from lanewise._compiler.ir import BOOL, F32, F64, INT, Const, Value, is_float
from lanewise._dtypes import ITEMSIZE, value_type
from lanewise._signature import MAX_CORE_AXES, MAX_SIZE

Handler = Callable[..., Item]

_ZERO = ir.integer(0)
NUMPY_NAMES = {
    "asin": "arcsin", "acos": "arccos", "atan": "arctan", "atan2": "arctan2", "asinh": "arcsinh",
    "acosh": "arccosh", "atanh": "arctanh", "pow": "float_power",
}  # fmt: skip


def _unary(name: str, context: Context, x: Item) -> Item:
    return context.builder.op(name, context.real(x))


def _binary(name: str, context: Context, a: Item, b: Item) -> Value:
    return context.builder.op(name, *context.promote((a, b), context.floating))


def _operator(symbol: type[ast.operator], context: Context, a: Item, b: Item) -> Item:
    return binary(context, symbol, a, b)


def _rounding(name: str, to_integer: bool, context: Context, x: Item) -> Item:
    value = context.number(x)
    if not is_float(value.type):
        return context.builder.convert(value, INT)
    value = context.builder.op(name, value)
    return context.to_integer(value) if to_integer else value


def _log(context: Context, x: Item, base: Item = NONE) -> Item:
    value = _unary("log", context, x)
    return value if base is NONE else binary(context, ast.Div, value, _unary("log", context, base))


def _fma(context: Context, a: Item, b: Item, c: Item) -> Item:
    return context.builder.op("fma", *context.promote((a, b, c), context.floating))


def _hypot(context: Context, first: Item, *rest: Item) -> Item:
    start = first if rest else _unary("abs", context, first)
    return reduce(partial(_binary, "hypot", context), rest, start)


def _extreme(name: str, context: Context, first: Item, *rest: Item) -> Item:
    """Python's `min` and `max`: a later argument wins only if it is strictly better."""
    operands = first if isinstance(first, tuple) and not rest else (first, *rest)
    if not rest and not (isinstance(first, tuple) and first):
        context.refuse(f"{name} takes two or more numbers; for an array, write the loop")
    best, *others = context.promote(operands, BOOL)
    op = context.builder.op
    for other in others:
        if is_float(best.type):
            better = op("lt", other, best) if name == "min" else op("lt", best, other)
            best = context.builder.select(better, other, best)
        else:
            best = op(name if best.type == INT else {"min": "and", "max": "or"}[name], best, other)
    return best


def _numpy_extreme(name: str, context: Context, a: Item, b: Item) -> Item:
    x, y = context.promote((a, b), BOOL)
    return context.builder.op(name, x, y) if is_float(x.type) else _extreme(name[:3], context, x, y)


def _classify(test: str, context: Context, x: Item) -> Item:
    value, op = context.real(x), context.builder.op
    return op(test, value, value) if test == "ne" else op(test, op("abs", value), math.inf)


def _length(context: Context, x: Item) -> Item:
    if isinstance(x, tuple):
        return ir.integer(len(x))
    if not isinstance(x, View):
        context.refuse(f"len takes an array or a tuple, got {describe(x)}")
    return context.shape(x)[0]


def _ldexp(context: Context, x: Item, power: Item) -> Item:
    value, exponent = context.real(x), context.integer(power, "the exponent")
    return context.builder.op("ldexp", value, exponent, type_=value.type)


def _frexp(context: Context, x: Item) -> Item:
    exponent = context.builder.op("exponent", context.real(x), type_=INT)
    return _ldexp(context, x, context.builder.op("neg", exponent)), exponent


def _numpy_fmod(context: Context, a: Item, b: Item) -> Item:
    x, y = context.promote((a, b))
    if is_float(x.type):
        return context.builder.op("fmod", x, y)
    op = context.builder.op
    size = binary(context, ast.Mod, op("abs", x), op("abs", y))
    return context.builder.select(op("lt", x, 0), op("neg", size), size)


def _on_integers(function: Any, context: Context, *args: Item) -> Item:
    purpose = f"an argument of {function.__name__}"
    return call_library(context, function, *(context.integer(arg, purpose) for arg in args))


def _over_integers(function: Any, neutral: int, context: Context, *args: Item) -> Item:
    padded = args if len(args) > 1 else (ir.integer(neutral), *args)
    return reduce(partial(_on_integers, function, context), padded)


def _on_reals(function: Any, context: Context, x: Item) -> Item:
    return call_library(context, function, context.real(x))


def _from_library(function: Any, context: Context, *args: Item, **keywords: Item) -> Item:
    return call_library(context, function, *args, **keywords)


def _scaled(factor: float, context: Context, x: Item) -> Item:
    return context.builder.op("mul", context.real(x), factor)


def _clip(context: Context, x: Item, low: Item, high: Item) -> Item:
    for name, limit in (("max", low), ("min", high)):
        if not (isinstance(limit, Static) and limit.value is None):
            x, bound = context.promote((_extreme(name, context, x, limit), limit), BOOL)
            if is_float(x.type):
                x = context.builder.select(context.builder.op("ne", bound, bound), bound, x)
    return x


def _float(context: Context, x: Item) -> Item:
    if isinstance(x, Static) and isinstance(x.value, str):
        with suppress(ValueError):
            return context.constant(float(x.value))
    return context.real(x)


def _scratch(context: Context, shape: Item, fill_value: Item, dtype: Item = NONE) -> Item:
    builder = context.builder
    given = shape if isinstance(shape, tuple) else (shape,)
    if not 1 <= len(given) <= MAX_CORE_AXES:
        context.refuse(f"a scratch array has 1 to {MAX_CORE_AXES} axes, got {len(given)}")
    sizes = [context.integer(size, "a size") for size in given]
    for size in sizes:
        context.require(builder.op("le", 0, size), ValueError, "the size {0} is negative", size)
        fits = builder.op("le", size, MAX_SIZE)
        context.require(fits, MemoryError, "a scratch axis of {0} is too large", size)
    element = _element_type(context, dtype)
    array = builder.scratch("", value_type(element), sizes)
    context.shapes[array] = array.shape
    if array.type == INT != element:
        context.limited[array] = element
    builder.fill(array, context.fit(array, context.number(fill_value)))
    return View((array,))


def _filled(number: Item, context: Context, shape: Item, dtype: Item = NONE) -> Item:
    return _scratch(context, shape, number, dtype)


def _element_type(context: Context, dtype: Item) -> str:
    if not isinstance(dtype, Static):
        context.refuse(f"expected a dtype, got {describe(dtype)}")
    if dtype.value is None or dtype.value is float:
        return context.floating
    try:
        name: str = np.dtype(dtype.value).name
    except TypeError:
        name = repr(dtype.value)
    if name not in ITEMSIZE or name == "float16":
        context.refuse(f"scratch holds bools, integers, float32 or float64, not {name}")
    return name


def _table() -> dict[Any, Handler]:
    table: dict[Any, Handler] = {}

    def register(handler: Handler, *functions: Any) -> None:
        table.update({function: handler for function in functions if function is not None})

    def in_both(name: str) -> tuple[Any, Any]:
        return getattr(math, name, None), getattr(np, NUMPY_NAMES.get(name, name), None)

    for name in ir.UNARY_MATH:
        register(partial(_unary, name), *in_both(name))
    for name in ir.BINARY_MATH:
        register(partial(_binary, name), *in_both(name))
    for name in ("floor", "ceil", "trunc"):
        register(partial(_rounding, name, True), getattr(math, name))
        register(partial(_rounding, name, False), getattr(np, name))
    for name in ("isqrt", "comb", "factorial"):
        register(partial(_on_integers, getattr(library, name)), *in_both(name))
    for name, neutral in (("gcd", 0), ("lcm", 1)):
        register(partial(_over_integers, getattr(library, name), neutral), *in_both(name))
    register(lambda c, n, k=None: _on_integers(library.perm, c, n, k or n), math.perm)
    for name in ("modf", "ulp"):
        register(partial(_on_reals, getattr(library, name)), *in_both(name))
    for name in ("isclose", "dist", "prod", "sumprod", "fsum", "sign"):
        register(partial(_from_library, getattr(library, name)), *in_both(name))
    for name, test in (("isnan", "ne"), ("isinf", "eq"), ("isfinite", "lt")):
        register(partial(_classify, test), *in_both(name))
    register(partial(_from_library, library.numpy_isclose), np.isclose)
    register(partial(_unary, "tgamma"), math.gamma)
    register(partial(_unary, "abs"), *in_both("fabs"))
    register(partial(_rounding, "rint", True), round)
    register(partial(_rounding, "rint", False), np.round)
    register(partial(_operator, ast.Pow), pow, np.power)
    register(partial(_operator, ast.Mod), np.remainder)
    register(partial(_extreme, "min"), min)
    register(partial(_extreme, "max"), max)
    register(partial(_numpy_extreme, "minimum"), np.minimum)
    register(partial(_numpy_extreme, "maximum"), np.maximum)
    register(partial(_scaled, 180 / math.pi), *in_both("degrees"), np.rad2deg)
    register(partial(_scaled, math.pi / 180), *in_both("radians"), np.deg2rad)
    register(partial(_filled, _ZERO), np.zeros, np.empty)
    register(partial(_filled, ir.integer(1)), np.ones)
    register(_scratch, np.full)
    register(_log, math.log)
    register(_fma, *in_both("fma"))
    register(_hypot, math.hypot)
    register(_numpy_fmod, np.fmod)
    register(_clip, np.clip)
    register(_length, len)
    register(_ldexp, *in_both("ldexp"))
    register(_frexp, *in_both("frexp"))
    register(lambda c, x: c.builder.op("abs", *c.promote([x])), abs, np.abs)
    register(lambda c, x: binary(c, ast.Mult, x, x), np.square)
    register(lambda c, a, b: (binary(c, ast.FloorDiv, a, b), binary(c, ast.Mod, a, b)), divmod)
    register(lambda c, x: c.to_integer(c.number(x)), int, np.int64)
    register(_float, float)
    register(lambda c, x: c.truth(x), bool, np.bool_)
    register(lambda c, x: c.builder.convert(c.number(x), F32), np.float32)
    register(lambda c, x: c.builder.convert(c.number(x), F64), np.float64)
    return table | intrinsics.HANDLERS


FUNCTIONS = _table()


def handler_for(function: Any) -> Handler | None:
    try:
        return FUNCTIONS.get(function)
    except TypeError:
        return None


def literal_call(function: Any, args: list[Item], floating: str) -> Value | None:
    """A `math` function of literals, such as `math.sqrt(2)`, to all its digits."""
    if getattr(function, "__name__", "") not in ir.UNARY_MATH - {"floor", "ceil", "trunc"}:
        return None
    if len(args) != 1 or not isinstance(args[0], Const) or function is np.rint:
        return None
    try:
        with np.errstate(all="ignore"):
            type_ = args[0].type if is_float(args[0].type) else floating
            return Const(function(float(args[0].value)), type_)
    except (ArithmeticError, ValueError):
        return None
