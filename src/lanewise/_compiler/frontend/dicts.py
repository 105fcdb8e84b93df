"""Dicts. Their keys are known while compiling, though a number from the data may look one up."""

from __future__ import annotations

import ast
from collections.abc import Callable, Hashable
from typing import Any

from lanewise._compiler.frontend import changes, constants, merges, numbers
from lanewise._compiler.frontend.context import Context
from lanewise._compiler.frontend.values import (
    UNBOUND,
    Item,
    Mapping,
    Maybe,
    Number,
    View,
    describe,
)
from lanewise._compiler.ir import Value, integer
from lanewise._compiler.source import Refused


def make(context: Context, parts: dict[Any, Item]) -> Mapping:
    return changes.made(context, Mapping(parts))


def key_of(context: Context, key: Item) -> Any:
    known = constants.python_of(key)
    if known is constants.UNKNOWN or isinstance(key, View) or not isinstance(known, Hashable):
        is_unhashable = isinstance(key, View) or known is not constants.UNKNOWN
        context.refuse(
            f"a dict's keys must be literals, or known while compiling, got {describe(key)}; "
            "use a tuple or an array",
            TypeError if is_unhashable else None,
        )
    return known


def certain(context: Context, own: Mapping) -> dict[Any, Item]:
    """Its parts, for a use that depends on which keys it has."""
    if any(isinstance(part, Maybe) for part in own.parts.values()):
        context.refuse("this dict has other keys on other paths; give it all its keys at first")
    for part in own.parts.values():
        if isinstance(part, Refused):
            context.refuse(part.problem)
    return own.parts


def look_up(context: Context, own: Mapping, key: Item, otherwise: Callable[[], Item]) -> Item:
    if isinstance(key, Number) and constants.python_of(key) is constants.UNKNOWN:
        return _by_number(context, own, key, otherwise)
    part = own.parts.get(key_of(context, key), UNBOUND)
    if isinstance(part, Maybe):
        return context.choose(part.bound, lambda: part.item, otherwise)
    return otherwise() if part is UNBOUND else context.usable(part, "this key")


def _by_number(context: Context, own: Mapping, key: Number, otherwise: Callable[[], Item]) -> Item:
    parts = {k: v for k, v in certain(context, own).items() if isinstance(k, int | float)}
    position: Value = integer(-1)
    for place, known in enumerate(parts):
        matches = numbers.compare(context, ast.Eq, key, numbers.literal(context, known))
        position = context.builder.select(matches.value, integer(place), position)

    def found() -> Item:
        return context.usable(merges.choose_from(context, list(parts.values()), position), "it")

    return context.choose(context.builder.op("le", 0, position), found, otherwise)


def load(context: Context, own: Mapping, key: Item) -> Item:
    known = constants.python_of(key)
    shown = "the dict has no such key" if known is constants.UNKNOWN else repr(known)
    return look_up(context, own, key, lambda: context.fail(KeyError, shown))


def store(context: Context, own: Mapping, key: Item, item: Item) -> None:
    changes.editable(context, own)[key_of(context, key)] = item


def remove(context: Context, own: Mapping, key: Item) -> None:
    if (known := key_of(context, key)) in own.parts:
        del changes.editable(context, own)[known]
