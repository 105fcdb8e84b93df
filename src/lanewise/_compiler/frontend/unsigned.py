"""Unsigned and narrow integers, in terms of the IR's signed 64 bits."""

from __future__ import annotations

from lanewise._compiler import ir
from lanewise._compiler.builder import Builder
from lanewise._compiler.ir import INT, Value
from lanewise._dtypes import ITEMSIZE, integer_limits


def wrapped(builder: Builder, value: Value, dtype: str) -> Value:
    """The low bits of `value`, read as `dtype`."""
    low, high = integer_limits(dtype)
    if ITEMSIZE[dtype] == 8 or low <= value.low <= value.high <= high:
        return value
    op = builder.op
    return op("add", op("and", op("sub", value, low), high - low), low)


def ordered(builder: Builder, value: Value) -> Value:
    """A signed integer that compares as the unsigned `value` does."""
    return builder.op("xor", value, ir.INT_MIN)


def shift_right(builder: Builder, value: Value, count: Value) -> Value:
    """`count` is from 0 to 63."""
    op = builder.op
    ones = op("not", op("shl", op("shl", ir.integer(-1), op("sub", 63, count)), 1))
    return op("and", op("shr", value, count), ones)


def divide(builder: Builder, a: Value, b: Value) -> tuple[Value, Value]:
    """The quotient and the remainder. `b` is not 0."""
    op = builder.op
    # Half of `a` is a signed number. Twice its quotient is right, or one too small.
    half = op("floordiv", shift_right(builder, a, ir.integer(1)), op("max", b, 1))
    guess = builder.select(op("lt", b, 0), ir.integer(0), op("shl", half, 1))
    rest = op("sub", a, op("mul", guess, b))
    is_short = op("le", ordered(builder, b), ordered(builder, rest))
    quotient = op("add", guess, builder.convert(is_short, INT))
    return quotient, builder.select(is_short, op("sub", rest, b), rest)


def to_float(builder: Builder, value: Value, type_: str) -> Value:
    op = builder.op
    # The lost bit is kept in the lowest place, so that the half rounds as the whole would.
    half = op("or", shift_right(builder, value, ir.integer(1)), op("and", value, 1))
    large = op("mul", builder.convert(half, type_), 2.0)
    return builder.select(op("lt", value, 0), large, builder.convert(value, type_))


def from_float(builder: Builder, value: Value) -> Value:
    """`value` is above -1 and below 2**64."""
    op = builder.op
    signed = builder.select(op("lt", value, 2.0**63), value, op("sub", value, 2.0**64))
    return builder.convert(signed, INT)
