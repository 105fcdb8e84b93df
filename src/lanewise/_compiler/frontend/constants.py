"""Between Python's own objects and what stands for them in a kernel."""

from __future__ import annotations

from collections import OrderedDict
from types import MappingProxyType
from typing import Any

import numpy as np

from lanewise._compiler.frontend import arrays, complex_numbers, numbers, sizes, types, views
from lanewise._compiler.frontend.context import Context
from lanewise._compiler.frontend.types import Type
from lanewise._compiler.frontend.values import (
    Buffer,
    FixedList,
    Item,
    Mapping,
    Members,
    Number,
    Partial,
    Record,
    Slice,
    Static,
    View,
    constant_of,
    describe,
    is_none,
)
from lanewise._compiler.source import Frozen, Refused, Table, table_from
from lanewise._dtypes import ITEMSIZE, PARTS

UNKNOWN = object()
_PLAIN_CONTAINERS = (dict, OrderedDict, list, set)


def item_of(context: Context, value: Any) -> Item:
    if isinstance(value, Refused):
        context.refuse(value.problem)
    if isinstance(value, np.integer | np.floating | np.bool_):
        value = value.item()
    if isinstance(value, bool | int | float):
        return numbers.literal(context, value)
    if isinstance(value, complex | np.complexfloating):
        return complex_numbers.literal(context, complex(value))
    if isinstance(value, Table):
        return arrays.of_table(context, value)
    if isinstance(value, slice):
        return Slice(*(item_of(context, end) for end in (value.start, value.stop, value.step)))
    if isinstance(value, range):
        return context.call(Static(range), *item_of(context, (value.start, value.stop, value.step)))  # type: ignore[misc]
    if isinstance(value, np.ndarray):
        return item_of(context, table_from(value))
    if isinstance(value, dict | list | set) and type(value) not in _PLAIN_CONTAINERS:
        context.refuse(
            f"a {type(value).__name__} has ways of its own; make a plain dict, list or set of it"
        )
    if isinstance(value, dict | MappingProxyType):
        value = Frozen("dict", tuple(value.values()), tuple(value))
    if isinstance(value, list | set | frozenset):
        value = Frozen("list" if isinstance(value, list) else "set", tuple(value), ())
    if not isinstance(value, tuple | Frozen):
        return Static(value)
    # A part that cannot be used is an error only where it is read.
    given = value if isinstance(value, tuple) else value.items
    parts = [part if isinstance(part, Refused) else item_of(context, part) for part in given]
    if isinstance(value, tuple):
        return tuple(parts)
    if value.kind == "set":
        return Members(parts)
    if value.kind == "partial":
        return Partial(parts[0], parts[1], dict(zip(value.fields, parts[2:], strict=True)))  # type: ignore[arg-type]
    if value.kind == "dict":
        return Mapping(dict(zip(value.fields, parts, strict=True)))
    return FixedList(parts) if value.kind == "list" else Record(parts, value.fields)


def python_of(item: Item) -> Any:
    """The object itself, if it is known while compiling, and otherwise `UNKNOWN`."""
    if isinstance(item, Number):
        value = constant_of(item)
        if value is None:
            return UNKNOWN
        if item.exact is not None:
            return item.exact
        return value % 2**64 if item.type.is_unsigned else value
    if isinstance(item, Static):
        return dtype_of(item.value) if isinstance(item.value, Type) else item.value
    if isinstance(item, tuple | FixedList):
        parts = [python_of(part) for part in (item if isinstance(item, tuple) else item.parts)]
        if all(part is not UNKNOWN for part in parts):
            return tuple(parts) if isinstance(item, tuple) else parts
    return UNKNOWN


def table_of(item: Item) -> np.ndarray[Any, Any] | None:
    """The cells of a constant array that is seen whole, read-only."""
    own = item.storages[0] if isinstance(item, View) and len(item.storages) == 1 else None
    if not isinstance(item, View) or not isinstance(own, Buffer) or own.array.data is None:
        return None
    mine, whole = views.slots(item), views.slots(View.of(own))
    is_whole = len(mine) == len(whole) and all(map(sizes.same, mine, whole))
    return (
        np.broadcast_to(own.array.data, own.array.data.shape)
        if is_whole and not own.type.is_complex
        else None
    )


def dtype_of(type_: Type) -> np.dtype[Any]:
    """The dtype that Python would see."""
    name = type_.origin[1] if type_.origin else type_.name
    return np.dtype("float32" if name == "bfloat16" else name)


def type_of(context: Context, dtype: Item) -> Type:
    """The type that a `dtype` argument asks for. `float` and None mean the floating type."""
    if not isinstance(dtype, Static):
        context.refuse(f"expected a dtype, got {describe(dtype)}")
    if isinstance(dtype.value, Type):
        return dtype.value.computed
    if is_none(dtype) or dtype.value is float:
        return Type(context.floating)
    if dtype.value is complex:
        return Type(context.floating).complex
    try:
        name: str = np.dtype(dtype.value).name
    except TypeError:
        name = repr(dtype.value)
    if name not in (*ITEMSIZE, *PARTS) or name == "float16":
        context.refuse(
            f"an array holds bools, integers, float32, float64 or their complex forms, not {name}"
        )
    return types.cast_type(name)
