"""Instances of plain classes: those that a kernel makes, and those from outside, which it reads."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from lanewise._compiler.frontend import arrays, changes, complex_numbers, constants
from lanewise._compiler.frontend.context import Context
from lanewise._compiler.frontend.values import (
    UNBOUND,
    Instance,
    Item,
    Maybe,
    Partial,
    Static,
    Super,
    View,
    describe,
    flag,
    plain,
)
from lanewise._compiler.objects import Object
from lanewise._compiler.source import Frozen, Refused, Source

_ABSENT = object()


def object_of(item: Item, role: str | None = None) -> Object | None:
    own = item.value if isinstance(item, Static) else None
    return own if isinstance(own, Object) and role in (None, own.role) else None


def classes_of(item: Item) -> tuple[Object, ...] | None:
    """The classes of an instance, its own first. None for anything else."""
    if isinstance(item, Instance):
        return item.classes
    own = object_of(item, "instance")
    return own.classes if own else None


def has_members(item: Item) -> bool:
    return isinstance(item, Instance | Super) or object_of(item) is not None


def _search(order: Sequence[Object], name: str) -> Any:
    unread = Refused(f"write .{name} out in the text, so that it is read with the rest")
    return next((own.members.get(name, unread) for own in order if name in own.names), _ABSENT)


def _kind(member: Any) -> str:
    return member.kind if isinstance(member, Frozen) else ""


def has(owner: Item, name: str) -> bool:
    own = object_of(owner)
    order = own.order if own else classes_of(owner) or ()
    is_part = isinstance(owner, Instance) and owner.parts.get(name, UNBOUND) is not UNBOUND
    return is_part or _search(order, name) is not _ABSENT


def presence(owner: Item, name: str) -> Item:
    """`hasattr`"""
    part = owner.parts.get(name) if isinstance(owner, Instance) else None
    if isinstance(part, Maybe) and _search(classes_of(owner) or (), name) is _ABSENT:
        return plain(part.bound)
    return flag(has(owner, name))


def load(context: Context, owner: Item, name: str) -> Item:
    this = owner.instance if isinstance(owner, Super) else owner
    own, kind = object_of(this), object_of(this, "class")
    order = kind.order if kind else classes_of(this) or ()
    if name == "__class__" and order and not kind:
        return Static(order[0])
    if name == "__name__" and own and own.role != "instance":
        return Static(own.name)
    member = _search(owner.classes if isinstance(owner, Super) else order, name)
    if _kind(member) != "property" and not isinstance(owner, Super):
        if isinstance(this, Instance) and this.parts.get(name, UNBOUND) is not UNBOUND:
            return context.usable(this.parts[name], f".{name}", AttributeError)
        if own and not kind and name in own.names:
            return constants.item_of(context, _search([own], name))
    if member is _ABSENT:
        if name == "__init__":
            return Partial(Static(tuple), (), {})
        context.refuse(f"{describe(this)} has no attribute {name}", AttributeError)
    return _bound(context, member, name, this, order)


def _bound(context: Context, member: Any, name: str, this: Item, order: Sequence[Object]) -> Item:
    is_class, wrapper = object_of(this, "class") is not None, _kind(member)
    if wrapper not in ("property", "cached_property", "classmethod", "staticmethod"):
        found = constants.item_of(context, member)
        if isinstance(member, Object) and has(found, "__get__"):
            context.refuse(f".{name} is a descriptor, which is not supported; use a property")
        return Partial(found, (this,), {}) if isinstance(member, Source) and not is_class else found
    function = constants.item_of(context, member.items[0])
    if wrapper.endswith("method"):
        return Partial(function, (Static(order[0]),) * (wrapper == "classmethod"), {})
    if is_class:
        context.refuse(f".{name} is a property; read it from an instance")
    found = context.call(function, this)
    if wrapper == "cached_property" and isinstance(this, Instance):
        changes.editable(context, this)[name] = found
    return found


def store(context: Context, owner: Item, name: str, item: Item) -> None:
    member = _search(classes_of(owner) or (), name)
    if _kind(member) == "property":
        context.call(constants.item_of(context, member.items[1]), owner, item)
    elif isinstance(member, Object) and has(Static(member), "__set__"):
        context.refuse(f".{name} is a descriptor, which is not supported; use a property")
    elif isinstance(owner, Instance):
        changes.editable(context, owner)[name] = item
    elif isinstance(owner, View) and name in ("real", "imag"):
        part = complex_numbers.part_of(context, owner, int(name == "imag"))
        arrays.assign(context, arrays.as_array(context, part), item)
    else:
        context.refuse(
            f"cannot set .{name} of {describe(owner)}; only an object that the kernel made "
            "can change"
        )


def special(context: Context, owner: Item, name: str) -> Item | None:
    """The method that Python would call for an operator or a built-in, if there is one."""
    order = classes_of(owner) or ()
    member = _search(order, f"__{name}__")
    return None if member is _ABSENT else _bound(context, member, name, owner, order)


def make(context: Context, kind: Object, args: Sequence[Item], keywords: dict[str, Item]) -> Item:
    instance = changes.made(context, Instance({}, kind.order))
    if start := special(context, instance, "init"):
        context.call(start, *args, **keywords)
    elif args or keywords:
        context.refuse(f"{kind.name}() takes no arguments", TypeError)
    return instance
