"""Rebuilds a kernel's function to run in Python itself, with its own file names and lines."""

from __future__ import annotations

import copy
from collections import namedtuple
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from dataclasses import replace
from functools import cached_property, partial, update_wrapper
from types import SimpleNamespace
from typing import Any

import numpy as np

from lanewise._compiler import draws
from lanewise._compiler.frontend.forms import parameters_of
from lanewise._compiler.objects import Object
from lanewise._compiler.reference import rewriting
from lanewise._compiler.reference.items import run_item
from lanewise._compiler.reference.numbers import as_loaded
from lanewise._compiler.reference.stand_ins import Floating, stand_in
from lanewise._compiler.source import Called, Frozen, Refused, Source, Table, Vectorized, is_absent
from lanewise._signature import Core

__all__ = ["as_loaded", "interpret", "run_item", "thaw"]

_WRAPPERS: dict[str, Any] = {
    "property": property,
    "cached_property": cached_property,
    "classmethod": classmethod,
    "staticmethod": staticmethod,
}

_thawed: ContextVar[dict[Any, Any] | None] = ContextVar("thawed", default=None)


def interpret(
    source: Source, floating: Floating, options: dict[str, Any] | None = None
) -> Callable[..., Any]:
    """`floating` is the type of the arrays that `np.zeros` and its like make."""
    function: Callable[..., Any] = thaw(
        replace(source, defaults=source.defaults | (options or {})), floating
    )
    return function


def _interpret(source: Source, floating: Floating) -> Callable[..., Any]:
    namespace = {
        path: thaw(value, floating)
        for path, value in source.names.items()
        if not isinstance(value, Refused)
    }
    function = rewriting.compiled(source, namespace)
    defaults = {
        name: thaw(value, floating)
        for name, value in source.defaults.items()
        if not is_absent(value)
    }
    spec = source.tree.args
    positional = [argument.arg for argument in spec.posonlyargs + spec.args]
    first = next((k for k, name in enumerate(positional) if name in defaults), len(positional))
    function.__defaults__ = tuple(defaults.pop(name, None) for name in positional[first:])
    return partial(function, *thaw(source.bound, floating), **defaults)


def thaw(value: Any, floating: Floating) -> Any:
    """What a snapshot's value stands for, fit to be called or read in Python."""
    made = _thawed.get()
    if made is None:
        token = _thawed.set({})
        try:
            return thaw(value, floating)
        finally:
            _thawed.reset(token)
    if isinstance(value, Source | Object):
        if value not in made and isinstance(value, Object):
            _rebuild(value, floating, made)
        return made[value] if value in made else made.setdefault(value, _interpret(value, floating))  # type: ignore[arg-type]
    if isinstance(value, Table):
        return as_loaded(value.array)
    if isinstance(value, Vectorized):
        spread = np.vectorize(thaw(value.source, floating), cache=True)
        return lambda *args, **keywords: spread(*args, **keywords)[()]
    if isinstance(value, Called):
        return partial(_call_kernel, value, floating)
    if isinstance(value, tuple):
        return tuple(thaw(part, floating) for part in value)
    if isinstance(value, Frozen):
        parts = thaw(value.items, floating)
        if value.kind in _WRAPPERS:
            return _WRAPPERS[value.kind](*parts)
        if value.kind == "partial":
            return partial(parts[0], *parts[1], **dict(zip(value.fields, parts[2:], strict=True)))
        if value.kind == "namedtuple":
            return namedtuple("Record", value.fields, rename=True)(*parts)
        if value.kind == "set":
            # It compares as a set does, and keeps the order that the kernel sees.
            return dict.fromkeys(parts).keys()
        return dict(zip(value.fields, parts, strict=True)) if value.kind == "dict" else list(parts)
    return stand_in(value, floating)


def _rebuild(own: Object, floating: Floating, made: dict[Any, Any]) -> None:
    """It is listed in `made` before its members are, since they may lead back to it."""
    if own.role == "function":
        made[own] = lambda *args, **keywords: function(*args, **keywords)
        function = thaw(own.members["function"], floating)
        return
    for each in reversed(own.order):
        if each not in made:
            made[each] = _empty(each, tuple(made[base] for base in each.classes))
            made[each, "is empty"] = True
    for each in own.order:
        for name, frozen in each.members.items() if made.pop((each, "is empty"), False) else ():
            member = thaw(frozen, floating)
            if each.role == "instance":
                vars(made[each])[name] = member
            elif not isinstance(frozen, Refused):
                setattr(
                    made[each], name, _as_method(member) if isinstance(frozen, Source) else member
                )
                if isinstance(member, cached_property):
                    member.__set_name__(made[each], name)


def _empty(own: Object, bases: tuple[type, ...]) -> Any:
    if own.role == "class":
        return type(own.name, bases, {})
    return object.__new__(bases[0]) if bases else SimpleNamespace()


def _as_method(function: Callable[..., Any]) -> Callable[..., Any]:
    def method(*args: Any, **keywords: Any) -> Any:
        return function(*args, **keywords)

    return update_wrapper(method, function, (), ())


def _call_kernel(called: Called, floating: Floating, /, *inputs: Any, **options: Any) -> Any:
    source, signature = called.source, called.signature
    function = interpret(source, floating)
    parameters, arrays = parameters_of(source, signature), [np.asarray(x) for x in inputs]
    if not signature.outputs:
        return _call_inferring(partial(function, **options), signature.inputs, arrays)
    known, count = {**source.defaults, **options}, len(signature.inputs)
    arrays, given = arrays[:count], inputs[count:]
    shapes = signature.resolve(source.name, parameters.inputs, [x.shape for x in arrays], known)
    spread = [
        np.broadcast_to(x, (*shapes.batch, *x.shape[x.ndim - len(core) :]))
        for x, core in zip(arrays, signature.inputs, strict=True)
    ]
    outputs = given or [np.zeros((*shapes.batch, *core), object) for core in shapes.cores]
    for item in np.ndindex(shapes.batch):
        run_item(partial(function, **options), parameters, item, spread, outputs)
    results = given or tuple(np.array(out.tolist())[()] for out in outputs)
    return results[0] if len(results) == 1 else results


def _call_inferring(function: Any, inputs: Sequence[Core], arrays: Sequence[Any]) -> Any:
    """For a signature with no outputs. The first item shows how many axes each one has."""

    def on_copies(*item: Any) -> Any:
        return function(*(np.copy(x)[()] for x in item))

    ranks = [x.ndim - len(core) for x, core in zip(arrays, inputs, strict=True)]
    if not any(ranks):
        return on_copies(*arrays)
    with draws.drawing_from(copy.copy(draws.current.get())):
        sample = on_copies(*(x[(0,) * rank] for x, rank in zip(arrays, ranks, strict=True)))
    cores = ",".join(f"({','.join(map(str, core))})" for core in inputs)
    ends = ",".join(
        f"({','.join(f'result{k}_{axis}' for axis in range(np.ndim(part)))})"
        for k, part in enumerate(sample if isinstance(sample, tuple) else (sample,))
    )
    return np.vectorize(on_copies, signature=f"{cores}->{ends}")(*arrays)
