"""What each of `primitives` means in the IR."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from lanewise._compiler import primitives
from lanewise._compiler.frontend.context import Context
from lanewise._compiler.ir import F32, INT, Const, Value


def _pack_pair(context: Context, a: Any, b: Any) -> Value:
    halves = (context.builder.convert(context.number(x), F32) for x in (a, b))
    return context.builder.op("pack_pair", *halves)


HANDLERS: dict[Any, Callable[..., Value]] = {
    primitives.detach: lambda c, x: c.builder.op("detach", c.real(x)),
    primitives.from_int_bits: lambda c, x: c.builder.op("from_int_bits", c.real(x)),
    primitives.add_pair_products: lambda c, total, a, b: c.builder.op(
        "add_pair_products", *map(c.real, (total, a, b))
    ),
    primitives.pack_pair: _pack_pair,
    primitives.significand_bits: lambda c, x: Const(24 if c.real(x).type == F32 else 53, INT),
}
