"""What a Python name can hold while a kernel is translated, and how two of them merge."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import Any

from lanewise._compiler import ir
from lanewise._compiler.builder import Builder
from lanewise._compiler.ir import BOOL, F32, F64, INT, Array, Value
from lanewise._compiler.source import Refused

_WIDTHS = (BOOL, INT, F32, F64)
_ZERO = ir.integer(0)


@dataclass(frozen=True, eq=False)
class View:
    """`arrays[choice]`, indexed by `prefix`. There are several where names swap arrays."""

    arrays: tuple[Array, ...]
    choice: Value = _ZERO
    prefix: tuple[Value, ...] = ()

    @property
    def rank(self) -> int:
        return len(self.arrays[0].shape) - len(self.prefix)


@dataclass(frozen=True, eq=False)
class Static:
    """A Python object that is known while compiling: a function, a type, a string or None."""

    value: Any


@dataclass(frozen=True, eq=False)
class Maybe:
    """A name that is bound only where `bound` holds."""

    item: Item
    bound: Value


Item = Value | View | Static | Maybe | Refused | tuple["Item", ...]

NONE = Static(None)
UNBOUND = Static(object())
# What a path holds that never reaches a use.
UNREACHED = Static(object())


@dataclass(frozen=True)
class _ViewKind:
    arrays: tuple[Array, ...]
    depth: int


@dataclass(frozen=True)
class _MaybeKind:
    kind: Kind


Kind = str | _ViewKind | _MaybeKind | Static | Refused | tuple["Kind", ...]


def wider(a: str, b: str) -> str:
    return max(a, b, key=_WIDTHS.index)


def describe(item: Item) -> str:
    if isinstance(item, Value):
        return {BOOL: "a bool", INT: "an integer"}.get(item.type, "a float")
    if isinstance(item, View):
        return "an array"
    if isinstance(item, tuple):
        return f"a tuple of {len(item)}"
    value = item.value if isinstance(item, Static) else item
    return "None" if value is None else f"a {type(value).__name__}"


def kind_of(item: Item) -> Kind:
    if isinstance(item, Value):
        return item.type
    if isinstance(item, View):
        return _ViewKind(item.arrays, len(item.prefix))
    if isinstance(item, Maybe):
        return _MaybeKind(kind_of(item.item))
    return tuple(map(kind_of, item)) if isinstance(item, tuple) else item


def unify(a: Kind, b: Kind, name: str, visible: Collection[Array]) -> Kind:
    """The kind that can hold both, outside the blocks that they come from."""
    for one, other in ((a, b), (b, a)):
        if isinstance(one, Refused):
            return one
        if one is UNREACHED and other is not UNREACHED:
            return unify(other, other, name, visible)
    if isinstance(a, Static) and isinstance(b, Static) and a.value is b.value:
        return a
    if any(kind is UNBOUND or isinstance(kind, _MaybeKind) for kind in (a, b)):
        inner = unify(_bound_part(a), _bound_part(b), name, visible)
        return inner if isinstance(inner, Refused) else _MaybeKind(inner)
    if isinstance(a, str) and isinstance(b, str):
        return wider(a, b)
    if isinstance(a, tuple) and isinstance(b, tuple) and len(a) == len(b):
        parts = tuple(unify(x, y, name, visible) for x, y in zip(a, b, strict=True))
        return next((part for part in parts if isinstance(part, Refused)), parts)
    if isinstance(a, _ViewKind) and isinstance(b, _ViewKind) and a.depth == b.depth:
        arrays = tuple(dict.fromkeys(a.arrays + b.arrays))
        if any(array not in visible for array in arrays):
            return Refused(
                f"{name} holds an array that was made inside a loop or branch and outlives it; "
                "make the array before, and swap names (a, b = b, a) to reuse two of them"
            )
        if len({len(array.shape) for array in arrays}) == 1:
            return _ViewKind(arrays, a.depth)
    return Refused(
        f"{name} holds different kinds of thing on different paths; "
        "keep it a number, an array or a tuple of one length throughout"
    )


def _bound_part(kind: Kind) -> Kind:
    if isinstance(kind, _MaybeKind):
        return kind.kind
    return UNREACHED if kind is UNBOUND else kind


def flatten(item: Item, kind: Kind, builder: Builder) -> list[Value]:
    """The scalars that carry `item` as a `kind`."""
    if isinstance(kind, _MaybeKind):
        bound: Value = ir.Undefined(BOOL) if item is UNREACHED else ir.TRUE
        if isinstance(item, Maybe):
            bound, item = item.bound, item.item
        elif item is UNBOUND:
            item, bound = UNREACHED, ir.FALSE
        return [bound, *flatten(item, kind.kind, builder)]
    if isinstance(kind, str):
        return [builder.convert(item, kind) if isinstance(item, Value) else ir.Undefined(kind)]
    if isinstance(kind, tuple):
        parts = item if isinstance(item, tuple) else (UNREACHED,) * len(kind)
        return [v for p, k in zip(parts, kind, strict=True) for v in flatten(p, k, builder)]
    if not isinstance(kind, _ViewKind):
        return []
    if not isinstance(item, View):
        return [ir.Undefined(INT)] * (1 + kind.depth)
    if item.arrays == kind.arrays:
        return [item.choice, *item.prefix]
    places: list[Value] = [ir.integer(kind.arrays.index(array)) for array in item.arrays]
    return [pick(builder, item.choice, places), *item.prefix]


def assemble(kind: Kind, values: Iterator[Value]) -> Item:
    """Undoes `flatten`."""
    if isinstance(kind, _MaybeKind):
        bound = next(values)
        return Maybe(assemble(kind.kind, values), bound)
    if isinstance(kind, tuple):
        return tuple(assemble(part, values) for part in kind)
    if isinstance(kind, _ViewKind):
        return View(kind.arrays, next(values), tuple(next(values) for _ in range(kind.depth)))
    return next(values) if isinstance(kind, str) else kind


def is_plain(kind: Kind) -> bool:
    """Whether it holds numbers alone, and so means the same in any translation."""
    if isinstance(kind, _MaybeKind):
        return is_plain(kind.kind)
    return all(map(is_plain, kind)) if isinstance(kind, tuple) else isinstance(kind, str)


def pick(builder: Builder, position: Value, values: list[Value]) -> Value:
    result = values[-1]
    for place in reversed(range(len(values) - 1)):
        result = builder.select(builder.op("eq", position, place), values[place], result)
    return result
