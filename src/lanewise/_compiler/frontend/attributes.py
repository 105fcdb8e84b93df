"""`thing.name` and `thing[key]`."""

from __future__ import annotations

import enum
import inspect
import re
from dataclasses import replace
from functools import partial
from types import ModuleType
from typing import Any

import numpy as np

from lanewise._compiler.frontend import (
    arrays,
    constants,
    dicts,
    indexing,
    instances,
    iteration,
    lists,
    memory,
    sizes,
    views,
)
from lanewise._compiler.frontend.complex_numbers import part_of
from lanewise._compiler.frontend.context import Context
from lanewise._compiler.frontend.library import joining
from lanewise._compiler.frontend.registry import IMPLEMENTATIONS
from lanewise._compiler.frontend.types import Type
from lanewise._compiler.frontend.values import (
    NONE,
    Either,
    FixedList,
    Item,
    Iterable,
    Mapping,
    Members,
    Method,
    Number,
    Record,
    Slice,
    Static,
    StoredList,
    Text,
    View,
    as_sequence,
    describe,
    parts_of,
    plain,
    whole,
)
from lanewise._compiler.source import Source

# Objects whose attributes never change, so that they can be read while compiling.
_IMMUTABLE = (
    np.dtype,
    np.finfo,
    np.iinfo,
    enum.Enum,
    enum.EnumMeta,
    re.Match,
    inspect.Signature,
    inspect.Parameter,
)
_MODULES = ("numpy", "math", "cmath", "scipy", "operator")
_FAMILIES: dict[type, tuple[str, type]] = {
    View: ("ndarray", np.ndarray),
    Number: ("ndarray", np.float64),
    FixedList: ("list", list),
    StoredList: ("list", list),
    Mapping: ("dict", dict),
    Text: ("str", str),
    tuple: ("tuple", tuple),
    Record: ("tuple", tuple),
    Members: ("set", set),
}


def family_of(item: Item) -> tuple[str, type]:
    """The name that its methods are listed under, and its class in Python."""
    if isinstance(item, Static):
        is_ufunc = isinstance(item.value, np.ufunc)
        return ("ufunc", np.ufunc) if is_ufunc else (type(item.value).__name__, type(item.value))
    return _FAMILIES.get(type(item), ("object", object))


def load(context: Context, owner: Item, name: str) -> Item:
    if isinstance(owner, Either):
        return context.each_way(lambda own: load(context, own, name), owner)
    if instances.has_members(owner):
        return instances.load(context, owner, name)
    if name in ("copy", "count", "index"):
        owner = as_sequence(owner)
    if isinstance(owner, Record) and name == "_fields":
        return tuple(map(Static, owner.fields))
    if name == "__name__" and isinstance(owner, Static):
        own = owner.value
        return Static(own.name if isinstance(own, Source) else getattr(own, name, "?"))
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
    is_library = isinstance(known, ModuleType) and known.__name__.startswith(_MODULES)
    family, kind = family_of(owner)
    is_fixed = is_library or isinstance(known, _IMMUTABLE) or family == "norm_gen"
    if is_fixed and hasattr(known, name) and f"{family}.{name}" not in IMPLEMENTATIONS:
        return constants.item_of(context, getattr(known, name))
    if f"{family}.{name}" in IMPLEMENTATIONS or (isinstance(known, str) and hasattr(known, name)):
        return Method(owner, name)
    is_modelled = known is None or isinstance(known, str) or type(owner) in _FAMILIES
    is_absent = is_modelled and not hasattr(kind, name) and not isinstance(owner, Record)
    context.refuse(
        f".{name} is not supported on {describe(owner)}; docs/numpy.md lists what is",
        AttributeError if is_absent else None,
    )


def _of_array(context: Context, owner: View | Number, name: str) -> Item | None:
    shape = owner.shape if isinstance(owner, View) else ()
    if name == "shape":
        return tuple(map(plain, shape))
    if name == "size":
        return plain(sizes.product(context.builder, shape))
    if name == "ndim":
        return whole(len(shape))
    if name == "strides":
        return context.call(Method(owner, "<strides>"))
    if name == "itemsize":
        return whole(constants.dtype_of(owner.type).itemsize)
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
    return context.each_way(partial(_subscript, context), base, key)


def _subscript(context: Context, base: Item, key: Item) -> Item:
    if method := instances.special(context, base, "getitem"):
        return context.call(method, key)
    if isinstance(key, Slice):
        base = as_sequence(base)
    if isinstance(base, View):
        return indexing.load(context, base, key)
    parts = parts_of(base)
    if parts is not None:
        return lists.load(context, base, parts, key)
    if isinstance(base, StoredList):
        return lists.load_stored(context, base, key)
    if isinstance(base, Mapping):
        return dicts.load(context, base, key)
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
    if isinstance(base, Static) and isinstance(base.value, str | enum.EnumMeta):
        ends = (key.start, key.stop, key.step) if isinstance(key, Slice) else (key,)
        known = constants.python_of(ends)
        try:
            if known is not constants.UNKNOWN:
                whole_of: Any = base.value
                found = whole_of[slice(*known) if isinstance(key, Slice) else known[0]]
                return constants.item_of(context, found)
        except (LookupError, TypeError) as error:
            context.fail(type(error), str(error))
    if isinstance(base, Static) and base.value is np.s_:
        return key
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


def _flat(context: Context, view: View, key: Item, item: Item | None) -> Item:
    """Unlike `ravel`, `.flat` always writes through."""
    line = views.flattened(context, view)
    if item is not None:
        indexing.store(context, line, key, item)
        return item
    found = indexing.load(context, line, key)
    return memory.snapshot(context, found) if isinstance(found, View) else found


def store(context: Context, base: Item, key: Item, item: Item) -> None:
    def one(own_base: Item, own_key: Item, own_item: Item = item) -> Item:
        _store(context, own_base, own_key, own_item)
        return NONE

    # Unlike an array, a dict or a list can hold what may be several kinds of thing.
    context.each_way(one, *((base, key, item) if isinstance(base, View) else (base, key)))


def _store(context: Context, base: Item, key: Item, item: Item) -> None:
    if isinstance(base, View):
        indexing.store(context, base, key, item)
    elif isinstance(base, Mapping):
        dicts.store(context, base, key, item)
    elif method := instances.special(context, base, "setitem"):
        context.call(method, key, item)
    elif isinstance(base, FixedList | StoredList):
        lists.store(context, base, key, item)
    elif isinstance(base, Iterable) and base.flat:
        _flat(context, base.flat, key, item)
    else:
        context.refuse(
            f"cannot assign to a part of {describe(base)}; only arrays, lists and dicts can",
            TypeError if isinstance(base, Number | tuple) else None,
        )
