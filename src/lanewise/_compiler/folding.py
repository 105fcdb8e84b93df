"""Rules that give an operation's result without running it, or None. `operations` picks them."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from lanewise._compiler import ranges
from lanewise._compiler.ir import BOOL, F32, INT, Compute, Const, Undefined, Value


def rounded(constant: Const) -> Any:
    """A constant's value as the compiled code sees it."""
    if constant.type != F32:
        return constant.value
    with np.errstate(over="ignore"):
        return float(np.float32(constant.value))


def identity(value: Value) -> Any:
    """Equal for two values only if they are the same number. Zeros and NaNs have signs."""
    if not isinstance(value, Const):
        return value
    return value.type, repr(value.value), math.copysign(1, value.value)


def is_constant(value: Value, number: Any) -> bool:
    return isinstance(value, Const) and bool(value.value == number)


def select(condition: Value, a: Value, b: Value) -> Value | None:
    if isinstance(condition, Const):
        return a if condition.value else b
    if isinstance(a, Undefined):
        return b
    if isinstance(b, Undefined) or identity(a) == identity(b):
        return a
    return condition if a.type == BOOL and is_constant(a, True) and is_constant(b, False) else None


def patch(is_rare: Value, usual: Value, *_: Value) -> Value | None:
    return usual if is_constant(is_rare, False) else None


def convert(a: Value, type_: str) -> Value | None:
    if a.type == type_:
        return a
    if isinstance(a, Undefined):
        return Undefined(type_)
    if not isinstance(a, Const):
        return None
    value = rounded(a)
    return Const(value, type_) if type_ != INT or abs(value) <= 2**63 else None


def comparison(holds: Callable[[int, int], bool], a: Value, b: Value) -> Value | None:
    if a.type != INT:
        return None
    low, high = (0, 0) if a is b else (a.low - b.high, a.high - b.low)
    answers = {holds(gap, 0) for gap in (low, high, min(max(low, 0), high))}
    return Const(answers.pop(), BOOL) if len(answers) == 1 else None


def logical(neutral: bool, a: Value, b: Value) -> Value | None:
    if a.type != BOOL:
        return None
    for one, other in ((a, b), (b, a)):
        if isinstance(one, Const):
            return other if one.value == neutral else one
    return a if a is b else None


def twice(op: str, a: Value) -> Value | None:
    return a.args[0] if isinstance(a, Compute) and a.op == op else None


def plus_zero(a: Value, b: Value) -> Value | None:
    """Only for integers, since -0.0 + 0.0 is 0.0."""
    return a if a.type == INT and is_constant(b, 0) else None


def times_one(a: Value, b: Value) -> Value | None:
    return a if is_constant(b, 1) else None


def scaled(a: Value, b: Value) -> Value | None:
    return a if is_constant(a, 0) else times_one(a, b)


def difference(a: Value, b: Value) -> Value | None:
    if a.type != INT or isinstance(b, Const):
        return plus_zero(a, b)
    remainder = ranges.difference(a, b)
    return Const(remainder.get(None, 0), INT) if set(remainder) <= {None} else None


def extreme(pick: Any, a: Value, b: Value) -> Value | None:
    if a.high <= b.low or b.high <= a.low:
        return a if (a.high <= b.low) == (pick is min) else b
    return None
