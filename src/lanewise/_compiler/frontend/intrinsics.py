"""What each of `primitives` means in the IR."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial, reduce
from typing import Any

from lanewise._compiler import primitives
from lanewise._compiler.frontend.context import Context
from lanewise._compiler.ir import BOOL, F32, INT, Const, Value
from lanewise._compiler.operations import OPERATIONS

# A longer polynomial is split into its even and its odd terms, so that two chains run side by side.
_MAX_CHAIN = 5


def _operation(name: str, context: Context, *items: Any) -> Value:
    types = {"T": context.floating, "B": BOOL, "I": INT}
    operands = zip(items, OPERATIONS[name].operands, strict=True)
    builder = context.builder
    return builder.op(name, *(builder.convert(context.number(x), types[t]) for x, t in operands))


def _polynomial(context: Context, x: Any, coefficients: Any) -> Value:
    step = partial(_operation, "multiply_add", context)

    def horner(point: Value, terms: Any) -> Value:
        return reduce(lambda total, term: step(total, point, term), reversed(terms))  # type: ignore[no-any-return]

    if len(coefficients) <= _MAX_CHAIN:
        return horner(x, coefficients)
    # The constant term is added last, which rounds least.
    square = _operation("mul", context, x, x)
    rest = step(horner(square, coefficients[2::2]), x, horner(square, coefficients[1::2]))
    return step(rest, x, coefficients[0])


HANDLERS: dict[Any, Callable[..., Value]] = {
    primitives.detach: lambda c, x: c.builder.op("detach", c.real(x)),
    primitives.polynomial: _polynomial,
    **{f: partial(_operation, name) for f, name in primitives.OPERATION_NAMES.items()},
    primitives.significand_bits: lambda c, x: Const(24 if c.real(x).type == F32 else 53, INT),
}
