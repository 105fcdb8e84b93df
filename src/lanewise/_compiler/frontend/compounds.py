"""Things that are made of other things, taken apart to pass through a branch or a loop."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from lanewise._compiler.frontend.values import (
    FixedList,
    Instance,
    Item,
    Mapping,
    Method,
    Partial,
    Record,
    Slice,
    Static,
    StoredList,
)

# Its class, and whatever else two things must have in common to be merged part by part.
Form = tuple[Any, ...]


def taken_apart(item: Item) -> tuple[Form, Sequence[Item]] | None:
    match item:
        case Record():
            return (Record, item.fields), item
        case tuple():
            return (type(item),), item
        case FixedList():
            return (FixedList,), item.parts
        case StoredList():
            own = [view for view in (item.rows, item.length) if view]
            return None if item.filled else ((StoredList, item.rows.rank), own)
        case Instance():
            names = tuple(sorted(item.parts))
            return (Instance, names, item.classes), [item.parts[name] for name in names]
        case Mapping():
            return (Mapping, tuple(item.parts)), list(item.parts.values())
        case Partial():
            own_parts = [item.function, item.args, *item.keywords.values()]
            # Different methods stay apart, so that each keeps its own instance.
            function = id(item.function.value) if isinstance(item.function, Static) else 0
            return (Partial, tuple(item.keywords), function), own_parts
        case Slice():
            return (Slice,), [item.start, item.stop, item.step]
        case Method():
            return (Method, item.name), [item.owner]
    return None


def put_together(form: Form, parts: list[Any]) -> Item:
    kind, *details = form
    if kind is Record:
        return Record(parts, details[0])
    if kind is StoredList:
        return StoredList(*parts)
    if kind in (Instance, Mapping):
        found: Item = kind(dict(zip(details[0], parts, strict=True)), *details[1:])
        return found
    if kind is Partial:
        return Partial(parts[0], parts[1], dict(zip(details[0], parts[2:], strict=True)))
    if kind is Method:
        return Method(parts[0], details[0])
    found = Slice(*parts) if kind is Slice else kind(parts)
    return found
