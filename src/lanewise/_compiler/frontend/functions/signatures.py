"""What decorators ask of `inspect`: a function's parameters, and how arguments fall on them."""

from __future__ import annotations

import inspect
from functools import partial
from inspect import Parameter, Signature
from typing import Any

from lanewise._compiler.frontend import changes, constants, dicts
from lanewise._compiler.frontend.context import Context
from lanewise._compiler.frontend.registry import handles
from lanewise._compiler.frontend.values import (
    NONE,
    Instance,
    Item,
    Mapping,
    Partial,
    Record,
    Static,
    describe,
)
from lanewise._compiler.objects import Object
from lanewise._compiler.source import WRAPPED, Frozen, Source, is_absent


def _signature_of(context: Context, function: Item, follows_wrapped: bool) -> Signature:
    source = constants.python_of(function)
    while follows_wrapped and isinstance(source, Source) and WRAPPED in source.names:
        source = source.names[WRAPPED]
    if not isinstance(source, Source) or source.bound:
        context.refuse(f"inspect takes a plain helper in a kernel, got {describe(function)}")
    spec = source.tree.args
    kinds: Any = type(Parameter.KEYWORD_ONLY)
    groups: Any = (spec.posonlyargs, spec.args, [spec.vararg], spec.kwonlyargs, [spec.kwarg])
    defaults = {name: own for name, own in source.defaults.items() if not is_absent(own)}
    return Signature(
        [
            Parameter(arg.arg, kind, default=defaults.get(arg.arg, Parameter.empty))
            for kind, group in zip(kinds, groups, strict=True)
            for arg in filter(None, group)
        ],
        __validate_parameters__=False,
    )


@handles("inspect.signature")
def _signature(context: Context, function: Item) -> Item:
    return Static(_signature_of(context, function, True))


@handles("inspect.getfullargspec")
def _getfullargspec(context: Context, function: Item) -> Item:
    def stand_in() -> None:
        pass

    stand_in.__signature__ = _signature_of(context, function, False)  # type: ignore[attr-defined]
    found = inspect.getfullargspec(stand_in)
    return Record([constants.item_of(context, part) for part in found], found._fields)


def _bind(name: str, context: Context, own: Static, /, *args: Item, **keywords: Item) -> Item:
    try:
        bound = getattr(own.value, name)(*args, **keywords)
    except TypeError as error:
        context.refuse(str(error), TypeError)
    parts: dict[str, Item] = {"signature": own, "arguments": _as_items(context, bound.arguments)}
    return changes.made(context, Instance(parts, (_BOUND_ARGUMENTS,)))


for _name in ("bind", "bind_partial"):
    handles(f"Signature.{_name}")(partial(_bind, _name))


def _as_items(context: Context, values: dict[str, Any]) -> Mapping:
    parts = {k: dicts.make(context, v) if type(v) is dict else v for k, v in values.items()}
    return dicts.make(context, parts)


def _as_in_python(context: Context, own: Any) -> inspect.BoundArguments:
    signature, given = (
        own.parts["signature"].value,
        dict(dicts.certain(context, own.parts["arguments"])),
    )
    for name, item in given.items():
        if signature.parameters[name].kind is Parameter.VAR_KEYWORD and isinstance(item, Mapping):
            given[name] = dicts.certain(context, item)
    return inspect.BoundArguments(signature, given)


@handles(f"{__name__}._args")
def _args(context: Context, own: Item) -> Item:
    return _as_in_python(context, own).args


@handles(f"{__name__}._kwargs")
def _kwargs(context: Context, own: Item) -> Item:
    return dicts.make(context, _as_in_python(context, own).kwargs)


@handles(f"{__name__}._apply_defaults")
def _apply_defaults(context: Context, own: Any) -> Item:
    bound = _as_in_python(context, own)
    given = set(bound.arguments)
    bound.apply_defaults()
    parts = {
        k: v if k in given else constants.item_of(context, v) for k, v in bound.arguments.items()
    }
    changes.editable(context, own)["arguments"] = _as_items(context, parts)
    return NONE


@handles(f"{__name__}._method")
def _method(context: Context, own: Item) -> Item:
    return Partial(Static(_apply_defaults), (own,), {})


_GETTERS = {"args": _args, "kwargs": _kwargs, "apply_defaults": _method}
_BOUND_ARGUMENTS = Object(
    "class",
    "BoundArguments",
    tuple(_GETTERS),
    members={name: Frozen("property", (own, None), ()) for name, own in _GETTERS.items()},
)
