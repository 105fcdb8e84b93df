"""Operations whose result is known without running them."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from lanewise._compiler import ranges
from lanewise._compiler.ir import (
    BOOL,
    COMPARISONS,
    F32,
    FALSE,
    INT,
    TRUE,
    Compute,
    Const,
    Undefined,
    Value,
    is_float,
)

EXACT: dict[str, Callable[..., Any]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "neg": operator.neg,
    "abs": abs,
    "floordiv": lambda a, b: a // b if b else 0,
    "mod": lambda a, b: a % b if b else 0,
    "min": min,
    "max": max,
    "and": operator.and_,
    "or": operator.or_,
    "xor": operator.xor,
    "not": lambda a: not a if isinstance(a, bool) else ~a,
    "shl": lambda a, b: a << (b & 63),
    "shr": lambda a, b: a >> (b & 63),
    "lt": operator.lt,
    "le": operator.le,
    "eq": operator.eq,
    "ne": operator.ne,
}


def rounded(constant: Const) -> Any:
    """A constant's value as the compiled code sees it."""
    if constant.type != F32:
        return constant.value
    with np.errstate(over="ignore"):
        return float(np.float32(constant.value))


def identity(value: Value) -> Any:
    """Equal for two values only if they are the same number; 0.0 and -0.0 are not."""
    return (value.type, repr(value.value)) if isinstance(value, Const) else value


def is_constant(value: Value, number: Any) -> bool:
    return isinstance(value, Const) and bool(value.value == number)


def fold(op: str, args: tuple[Value, ...], type_: str) -> Value | None:
    a, b = args[0], args[-1]
    if op == "select":
        return _fold_select(*args)
    if op == "convert":
        return _fold_convert(a, type_)
    if isinstance(a, Const) and isinstance(b, Const) and op in EXACT:
        if op in ("neg", "abs"):
            return Const(EXACT[op](a.value), type_)
        if not is_float(type_):
            return Const(EXACT[op](*(rounded(x) for x in (a, b)[: len(args)])), type_)
    if op in ("not", "neg") and isinstance(a, Compute) and a.op == op:
        return a.args[0]
    if op in COMPARISONS:
        return _fold_comparison(op, a, b) if a.type == INT else None
    if type_ == BOOL and op in ("and", "or"):
        for one, other in ((a, b), (b, a)):
            if isinstance(one, Const):
                return other if one.value == (op == "and") else one
        return a if a is b else None
    if op in ("mul", "div", "floordiv", "scale") and is_constant(b, 1):
        return a
    if op == "scale" and is_constant(a, 0):
        return a
    return _fold_integer(op, a, b) if type_ == INT else None


def _fold_select(condition: Value, a: Value, b: Value) -> Value | None:
    if isinstance(condition, Const):
        return a if condition.value else b
    if isinstance(a, Undefined):
        return b
    if isinstance(b, Undefined) or identity(a) == identity(b):
        return a
    return condition if a.type == BOOL and is_constant(a, True) and is_constant(b, False) else None


def _fold_convert(a: Value, type_: str) -> Value | None:
    if a.type == type_:
        return a
    if isinstance(a, Undefined):
        return Undefined(type_)
    if not isinstance(a, Const):
        return None
    value = a.value if is_float(type_) else rounded(a)
    return Const(value, type_) if type_ != INT or abs(value) <= 2**63 else None


def _fold_comparison(op: str, a: Value, b: Value) -> Value | None:
    if a is b:
        return TRUE if op in ("le", "eq") else FALSE
    if a.high < b.low or (op == "le" and a.high == b.low):
        return FALSE if op == "eq" else TRUE
    if a.low > b.high or (op == "lt" and a.low == b.high):
        return TRUE if op == "ne" else FALSE
    return None


def _fold_integer(op: str, a: Value, b: Value) -> Value | None:
    if op in ("add", "sub", "shl", "shr") and is_constant(b, 0):
        return a
    if op in ("min", "max") and (a.high <= b.low or b.high <= a.low):
        return a if (a.high <= b.low) == (op == "min") else b
    if op == "sub" and not isinstance(b, Const):
        remainder = ranges.difference(a, b)
        if set(remainder) <= {None}:
            return Const(remainder.get(None, 0), INT)
    return a if op == "abs" and a.low >= 0 else None
