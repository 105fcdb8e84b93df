"""`thing.name` and `thing[key]`."""

from __future__ import annotations

import enum
from dataclasses import replace
from types import ModuleType

import numpy as np

from lanewise._compiler.frontend import (
    arrays,
    constants,
    indexing,
    iteration,
    lists,
    memory,
    messages,
    sizes,
    views,
)
from lanewise._compiler.frontend.complex_numbers import part_of
from lanewise._compiler.frontend.context import Context
from lanewise._compiler.frontend.library import joining
from lanewise._compiler.frontend.registry import IMPLEMENTATIONS
from lanewise._compiler.frontend.types import Type
from lanewise._compiler.frontend.values import (
    FixedList,
    Item,
    Iterable,
    Mapping,
    Method,
    Number,
    Record,
    Slice,
    Static,
    StoredList,
    Text,
    View,
    constant_of,
    describe,
    parts_of,
    plain,
    whole,
)

# Objects whose attributes never change, so that they can be read while compiling.
_IMMUTABLE = (np.dtype, np.finfo, np.iinfo, enum.Enum)
_FAMILIES: dict[type, tuple[str, type]] = {
    View: ("ndarray", np.ndarray),
    Number: ("ndarray", np.float64),
    FixedList: ("list", list),
    StoredList: ("list", list),
    Mapping: ("dict", dict),
    Text: ("str", str),
    tuple: ("tuple", tuple),
    Record: ("tuple", tuple),
}


def family_of(item: Item) -> tuple[str, type]:
    """The name that its methods are listed under, and its class in Python."""
    if isinstance(item, Static):
        is_ufunc = isinstance(item.value, np.ufunc)
        return ("ufunc", np.ufunc) if is_ufunc else (type(item.value).__name__, type(item.value))
    return _FAMILIES.get(type(item), ("object", object))


def load(context: Context, owner: Item, name: str) -> Item:
    if isinstance(owner, Record) and name in owner.fields:
        return owner[owner.fields.index(name)]
    if isinstance(owner, View | Number) and (found := _of_array(context, owner, name)) is not None:
        return found
    if isinstance(owner, Slice) and name in ("start", "stop", "step"):
        part: Item = getattr(owner, name)
        return part
    if isinstance(owner, Static) and isinstance(owner.value, Type) and name == "type":
        return owner
    known = constants.python_of(owner)
    is_library = isinstance(known, ModuleType) and known.__name__.startswith(("numpy", "math"))
    if (is_library or isinstance(known, _IMMUTABLE)) and hasattr(known, name):
        return constants.item_of(context, getattr(known, name))
    family, kind = family_of(owner)
    if f"{family}.{name}" in IMPLEMENTATIONS or (isinstance(known, str) and hasattr(known, name)):
        return Method(owner, name)
    is_absent = not hasattr(kind, name) and (known is None or not isinstance(owner, Static))
    context.refuse(
        f".{name} is not supported on {describe(owner)}; docs/kernels.md lists what is",
        AttributeError if is_absent else None,
    )


def _of_array(context: Context, owner: View | Number, name: str) -> Item | None:
    shape = owner.shape if isinstance(owner, View) else ()
    if name in ("shape", "size", "ndim"):
        size = name == "size" and plain(sizes.product(context.builder, shape))
        return size or (whole(len(shape)) if name == "ndim" else tuple(map(plain, shape)))
    if name == "dtype":
        return Static(owner.type)
    if name == "T" and isinstance(owner, Number):
        return owner
    if name in ("real", "imag"):
        return part_of(context, owner, int(name == "imag"))
    if name == "mT":
        return context.call(Static(np.matrix_transpose), owner)
    if name in ("T", "flat"):
        view = arrays.as_array(context, owner)
        order = range(view.rank)[::-1]
        return views.permuted(view, order) if name == "T" else iteration.flat(context, view)
    return None


def subscript(context: Context, base: Item, key: Item) -> Item:
    if isinstance(base, View):
        return indexing.load(context, base, key)
    parts = parts_of(base)
    if parts is not None:
        return lists.load(context, base, parts, key)
    if isinstance(base, StoredList):
        return lists.load_stored(context, base, key)
    if isinstance(base, Mapping):
        return _look_up(context, base, key)
    if isinstance(base, Iterable) and base.flat:
        return _flat(context, base.flat, key, None)
    if isinstance(base, Iterable) and not isinstance(key, Slice):
        own = iteration.linear(context, base)
        return own.at((views.checked(context, context.integer(key, "an index"), own.shape[0], 0),))
    if isinstance(base, Static) and type(base.value) in (type(np.r_), type(np.c_)):
        stack = joining.row_of if type(base.value) is type(np.r_) else joining.columns_of
        return context.call(Static(stack), key if isinstance(key, tuple) else (key,))
    if isinstance(base, Number) and (base.is_cell or _is_whole(key)):
        view = replace(arrays.as_array(context, base), is_cell=base.is_cell)
        return indexing.load(context, view, key)
    if messages.is_text(base) and constant_of(key) is not None and isinstance(base, Static):
        return Static(base.value[constant_of(key)])
    context.refuse(
        f"cannot index {describe(base)}; a () input arrives as a number",
        IndexError if isinstance(base, Number) else None,
    )


def _is_whole(key: Item) -> bool:
    """Whether NumPy lets it index a number: it takes no axis."""
    parts = key if isinstance(key, tuple) else (key,)
    return all(
        isinstance(part, Static) or (isinstance(part, Number) and part.type.is_bool)
        for part in parts
    )


def _look_up(context: Context, mapping: Mapping, key: Item) -> Item:
    known = constants.python_of(key)
    if known is constants.UNKNOWN or isinstance(known, list):
        context.refuse(
            f"a dict's key must be known while compiling, got {describe(key)}; use a tuple",
            None if isinstance(key, Number | tuple) else TypeError,
        )
    if known not in mapping.parts:
        context.fail(KeyError, repr(known))
    return mapping.parts[known]


def _flat(context: Context, view: View, key: Item, item: Item | None) -> Item:
    """Unlike `ravel`, `.flat` always writes through."""
    line = views.flattened(context, view)
    if item is not None:
        indexing.store(context, line, key, item)
        return item
    found = indexing.load(context, line, key)
    return memory.snapshot(context, found) if isinstance(found, View) else found


def store(context: Context, base: Item, key: Item, item: Item) -> None:
    if isinstance(base, View):
        indexing.store(context, base, key, item)
    elif isinstance(base, FixedList | StoredList):
        lists.store(context, base, key, item)
    elif isinstance(base, Iterable) and base.flat:
        _flat(context, base.flat, key, item)
    else:
        context.refuse(
            f"cannot assign to a part of {describe(base)}; only arrays and lists can change",
            TypeError if isinstance(base, Number | tuple) else None,
        )
