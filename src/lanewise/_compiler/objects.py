"""Snapshots of plain classes and their instances, which may refer to each other in circles.

Only the attributes that some function of the snapshot mentions are read.
"""

from __future__ import annotations

import abc
import dataclasses
import functools
import inspect
import typing
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from types import MemberDescriptorType, SimpleNamespace
from typing import Any, Literal

_OPERATORS = "add sub mul truediv floordiv mod pow matmul and or xor lshift rshift"
_OTHERS = (
    "init post_init call getitem setitem len bool neg pos abs invert eq ne lt le gt ge contains "
    "iter float int index"
)
# Python calls these itself, so no text need mention them.
SPECIAL = frozenset(
    [f"__{side}{name}__" for name in _OPERATORS.split() for side in ("", "r", "i")]
    + [f"__{name}__" for name in _OTHERS.split()]
)
_INTERFERING = ("__new__", "__getattr__", "__getattribute__", "__setattr__", "__del__")
_EMPTY_BASES = (object, abc.ABC, typing.Generic)
_HEAP_TYPE = 1 << 9


@dataclass(eq=False, repr=False)
class Object:
    """A class, an instance, or a stand-in for a function inside that function itself.

    `names` are all its own attributes, and `members` those that were read. `classes` are searched
    next, in order. `key` is equal for two objects only if they compile to the same thing.
    """

    role: Literal["class", "instance", "function"]
    name: str
    names: tuple[str, ...] = ()
    classes: tuple[Object, ...] = ()
    members: dict[str, Any] = field(default_factory=dict)
    key: str = ""

    @property
    def order(self) -> tuple[Object, ...]:
        return self, *self.classes


def bases_of(kind: type) -> list[type]:
    """Itself and its bases, without those that bring no attributes."""
    return [own for own in kind.__mro__ if own not in (*_EMPTY_BASES, SimpleNamespace)]


def is_plain_class(kind: type, is_foreign: Callable[[type], bool]) -> bool:
    """Whether its instances are no more than their attributes."""
    if type(kind) not in (type, abc.ABCMeta) or issubclass(kind, SimpleNamespace):
        return False
    is_frozen = getattr(getattr(kind, "__dataclass_params__", None), "frozen", False)
    return kind not in _EMPTY_BASES and all(
        own.__flags__ & _HEAP_TYPE
        and not is_foreign(own)
        and not any(
            name in vars(own) for name in _INTERFERING if not is_frozen or "set" not in name
        )
        for own in bases_of(kind)
    )


def record_problem(kind: type) -> str | None:
    """Why a named tuple's class cannot be treated as a plain tuple, if it cannot."""
    for own in kind.__mro__[: kind.__mro__.index(tuple)]:
        # The class that holds the fields has a `__new__` that only stores them.
        changing = SPECIAL | {"count", "index"} | (set() if "_fields" in vars(own) else {"__new__"})
        if name := min(changing & vars(own).keys(), default=None):
            return f"the named tuple {kind.__name__} has its own {name}; make it a dataclass"
    return None


def own_names(value: Any) -> tuple[str, ...]:
    if isinstance(value, type):
        return tuple(n for n, v in vars(value).items() if not isinstance(v, MemberDescriptorType))
    slots = [
        name
        for kind in bases_of(type(value))
        for name, own in vars(kind).items()
        if isinstance(own, MemberDescriptorType) and hasattr(value, name)
    ]
    return (*getattr(value, "__dict__", ()), *slots)


def read_own(value: Any, name: str, missing: Any) -> Any:
    """Without running a property, or binding a method."""
    own = getattr(value, "__dict__", {})
    if name in own or isinstance(value, type):
        return own.get(name, missing)
    return getattr(value, name, missing)


def wrapped_member(member: Any) -> tuple[str, tuple[Any, ...]] | None:
    """The kind of a property or a class or static method, and its functions."""
    if isinstance(member, property):
        return "property", (member.fget, member.fset)
    if isinstance(member, functools.cached_property):
        return "cached_property", (member.func,)
    if isinstance(member, classmethod | staticmethod):
        return type(member).__name__, (member.__func__,)
    return None


def has_generated_init(kind: type) -> bool:
    code = getattr(vars(kind).get("__init__"), "__code__", None)
    return "__dataclass_fields__" in vars(kind) and getattr(code, "co_filename", "") == "<string>"


def generated_init(kind: Any) -> tuple[str, dict[str, Any], dict[str, Any]]:
    """The text of a dataclass's `__init__`, which Python does not keep; its names and defaults."""
    parameters = list(inspect.signature(kind.__init__).parameters.values())
    fields = {own.name: own for own in dataclasses.fields(kind)}
    this, given = parameters[0].name, [own.name for own in parameters[1:]]
    first = next((k for k, own in enumerate(parameters) if own.kind == own.KEYWORD_ONLY), None)
    heading = [this, *given]
    if first is not None:
        heading.insert(first, "*")
    defaults = {own.name: own.default for own in parameters if own.default is not own.empty}
    names: dict[str, Any] = {}

    def lines() -> Iterator[str]:
        for name, own in fields.items():
            value = name
            if own.default_factory is not dataclasses.MISSING:
                names[f"_make_{name}"], value = own.default_factory, f"_make_{name}()"
                if own.init:
                    defaults[name] = ...
                    value += f" if {name} is ... else {name}"
            if own.init or value != name:
                yield f"{this}.{name} = {value}"
        if hasattr(kind, "__post_init__"):
            yield f"{this}.__post_init__({', '.join(n for n in given if n not in fields)})"

    body = "".join(f"    {line}\n" for line in [*lines(), "pass"])
    return f"def __init__({', '.join(heading)}):\n{body}", names, defaults
