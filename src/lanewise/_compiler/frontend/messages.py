"""Strings that hold numbers from the data, which only errors and warnings can use."""

from __future__ import annotations

import re
import string
from collections.abc import Mapping, Sequence
from typing import Any

from lanewise._compiler.failure import MAX_PAYLOAD, Field, Template
from lanewise._compiler.frontend import constants
from lanewise._compiler.frontend.context import Context
from lanewise._compiler.frontend.values import (
    Item,
    Number,
    Raised,
    Static,
    Text,
    describe,
    parts_of,
)
from lanewise._compiler.ir import Value
from lanewise._compiler.objects import Object

_PERCENT = re.compile(r"%([-+ #0-9.]*)([a-zA-Z%])")


def is_text(item: Item) -> bool:
    return isinstance(item, Text) or (isinstance(item, Static) and isinstance(item.value, str))


def shown(item: Item, spec: str = "", conversion: str | None = None) -> Item:
    """`format(item, spec)`. An array is not sent back, so it shows as `[...]`."""
    known = constants.python_of(item)
    if isinstance(item, Raised) or isinstance(known, Object):
        return getattr(item, "text", Text(("[...]",)))
    if known is not constants.UNKNOWN:
        return Static(format(repr(known) if conversion == "r" else known, spec))
    if isinstance(item, Number):
        return Text(((item.value, spec),))
    parts = parts_of(item)
    if parts is None:
        return item if isinstance(item, Text) else Text(("[...]",))
    inner = [piece for part in parts for piece in (Static(", "), shown(part))][1:]
    ends = ("(", ",)" if len(parts) == 1 else ")") if isinstance(item, tuple) else "[]"
    return joined([Static(ends[0]), *inner, Static(ends[1])])


def joined(texts: Sequence[Item]) -> Item:
    if all(isinstance(text, Static) for text in texts):
        return Static("".join(map(constants.python_of, texts)))
    pieces = (t.pieces if isinstance(t, Text) else (constants.python_of(t),) for t in texts)
    return Text(tuple(piece for own in pieces for piece in own))


def formatted(
    context: Context, template: str, args: Sequence[Item], keywords: Mapping[str, Item]
) -> Item:
    """`str.format`"""
    pieces: list[Item] = []
    fields = {**{str(k): arg for k, arg in enumerate(args)}, **keywords}
    for number, (text, name, spec, conversion) in enumerate(string.Formatter().parse(template)):
        pieces.append(Static(text))
        if name is not None:
            if (name or str(number)) not in fields:
                context.refuse(f"the field {{{name}}} of this string has no plain argument")
            pieces.append(shown(fields[name or str(number)], spec or "", conversion))
    return joined(pieces)


def with_percent(context: Context, template: str, operand: Item) -> Item:
    def field(match: re.Match[str]) -> str:
        return (
            "%" if match[2] == "%" else f"{{:{match[1]}{match[2]}}}" if match[2] in "efg" else "{}"
        )

    escaped = template.replace("{", "{{").replace("}", "}}")
    args = operand if isinstance(operand, tuple) else (operand,)
    return formatted(context, _PERCENT.sub(field, escaped), args, {})


def arguments_of(context: Context, items: Sequence[Item]) -> tuple[tuple[Any, ...], list[Value]]:
    """An exception's arguments, and the numbers that the failed check sends back for them."""
    payload: list[Value] = []

    def field(value: Value) -> int:
        payload.append(value)
        return len(payload) - 1

    def argument(item: Item) -> Any:
        known = constants.python_of(item)
        if known is not constants.UNKNOWN:
            return known
        if isinstance(item, Number):
            return Field(field(item.value))
        text = shown(item)
        assert isinstance(text, Text), describe(item)
        return Template(
            "".join(
                piece.replace("{", "{{").replace("}", "}}")
                if isinstance(piece, str)
                else f"{{{field(piece[0])}:{piece[1]}}}"
                for piece in text.pieces
            )
        )

    found = tuple(map(argument, items))
    if len(payload) > MAX_PAYLOAD:
        context.refuse(f"an exception can carry at most {MAX_PAYLOAD} numbers")
    return found, payload
