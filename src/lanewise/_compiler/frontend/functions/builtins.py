"""Python's built-ins that are not arithmetic, the methods of lists and dicts, and warnings."""

from __future__ import annotations

from typing import Any

from lanewise._compiler import ir
from lanewise._compiler.failure import Failure
from lanewise._compiler.frontend import (
    arrays,
    attributes,
    constants,
    iteration,
    lists,
    memory,
    messages,
    sizes,
)
from lanewise._compiler.frontend.context import Context
from lanewise._compiler.frontend.registry import handles
from lanewise._compiler.frontend.values import (
    NONE,
    Closure,
    FixedList,
    Item,
    Iterable,
    Mapping,
    Method,
    Number,
    Slice,
    Static,
    StoredList,
    View,
    describe,
    flag,
    is_none,
    parts_of,
    plain,
    whole,
)
from lanewise._compiler.source import Called, Source, Vectorized

handles("builtins.range numba.prange")(iteration.range_)
handles("builtins.enumerate")(iteration.enumerate_)
handles("builtins.zip")(iteration.zip_)
handles("builtins.reversed")(iteration.reversed_)
handles("builtins.map")(iteration.map_)
handles("builtins.str builtins.repr")(lambda context, x: messages.shown(x))
handles("typing.cast")(lambda context, typ, val: val)


@handles("builtins.len")
def _len(context: Context, x: Item) -> Item:
    known = constants.python_of(x)
    if isinstance(x, Mapping) or isinstance(known, str):
        return whole(len(x.parts if isinstance(x, Mapping) else known))
    if not isinstance(x, arrays.SEQUENCES) or (isinstance(x, View) and not x.rank):
        context.refuse(f"len takes an array, a tuple or a list, got {describe(x)}", TypeError)
    size = sizes.product(context.builder, iteration.iterable_of(context, x).shape)
    return plain(context.builder.op("max", size, 0) if isinstance(x, Iterable) else size)


@handles("builtins.slice")
def _slice(context: Context, first: Item, *rest: Item) -> Item:
    return Slice(*(first, *rest, NONE)[:3]) if rest else Slice(NONE, first, NONE)


@handles("builtins.tuple")
def _tuple(context: Context, iterable: Item = ()) -> Item:
    parts = iteration.known_parts(context, iterable, 256)
    return _list(context, iterable) if parts is None else tuple(parts)


@handles("builtins.list ndarray.tolist list.copy")
def _list(context: Context, iterable: Item = ()) -> Item:
    if isinstance(iterable, View) and not iterable.rank:
        return context.number_of(iterable)
    parts = None if isinstance(iterable, View) else iteration.known_parts(context, iterable)
    if parts is not None:
        return lists.make(context, parts)
    return lists.of_rows(context, arrays.as_array(context, iterable))


@handles("list.append")
def _append(context: Context, own: FixedList | StoredList, item: Item) -> Item:
    lists.append(context, own, item)
    return NONE


@handles("list.extend")
def _extend(context: Context, own: FixedList | StoredList, items: Item) -> Item:
    parts = iteration.known_parts(context, items)
    if parts is None:
        more = iteration.linear(context, items)
        memory.each_cell(
            context, more.shape, lambda i: lists.append(context, own, more.at(i)), True
        )
    for part in parts or ():
        lists.append(context, own, part)
    return NONE


@handles("dict.get")
def _get(context: Context, own: Mapping, key: Item, default: Item = NONE) -> Item:
    known = constants.python_of(key)
    is_absent = known is not constants.UNKNOWN and known not in own.parts
    return default if is_absent else attributes.subscript(context, own, key)


handles("dict.keys")(lambda c, own: tuple(constants.item_of(c, key) for key in own.parts))
handles("dict.values")(lambda c, own: tuple(own.parts.values()))
handles("dict.items")(
    lambda c, own: tuple((constants.item_of(c, key), part) for key, part in own.parts.items())
)


def class_of(item: Item) -> type:
    """The class that Python would see, where an input is an item of a NumPy array."""
    if isinstance(item, Number):
        own = constants.dtype_of(item.type)
        return type(own.type().item()) if item.type.kind == "python" else own.type
    if isinstance(item, Closure | Method) or isinstance(
        getattr(item, "value", None), Source | Called | Vectorized
    ):
        return type(class_of)
    if isinstance(item, Static):
        return type(constants.python_of(item))
    return slice if isinstance(item, Slice) else attributes.family_of(item)[1]


@handles("builtins.isinstance")
def _isinstance(context: Context, x: Item, classes: Item) -> Item:
    known = constants.python_of(classes)
    try:
        return flag(issubclass(class_of(x), known))
    except TypeError:
        context.refuse(f"isinstance takes classes, got {describe(classes)}")


@handles("builtins.hasattr")
def _hasattr(context: Context, x: Item, name: Item) -> Item:
    known = constants.python_of(name)
    if not isinstance(known, str):
        context.refuse("hasattr takes a name that is known while compiling")
    own = constants.python_of(x) if isinstance(x, Static) else class_of(x)
    return flag(hasattr(own, known) or known in getattr(x, "fields", ()))


@handles("builtins.getattr")
def _getattr(context: Context, x: Item, name: Item, *default: Item) -> Item:
    if default and _hasattr(context, x, name) is flag(False):
        return default[0]
    return attributes.load(context, x, str(constants.python_of(name)))


handles("builtins.type")(lambda c, x: Static(class_of(x)))
handles("builtins.callable")(
    lambda c, x: flag(any("__call__" in vars(k) for k in class_of(x).__mro__))
)
handles("numpy.isscalar")(lambda c, x: flag(isinstance(x, Number) or messages.is_text(x)))
handles("numpy.iterable")(lambda c, x: flag(parts_of(x) is not None or getattr(x, "rank", 0)))


@handles("numpy.errstate")
def _errstate(context: Context, **modes: Item) -> Item:
    if not all(constants.python_of(mode) in ("ignore", "warn", None) for mode in modes.values()):
        context.refuse("a kernel does not raise on infinity or NaN; test with np.isfinite")
    return Static(NotImplemented)


handles("warnings.catch_warnings")(lambda c: Static(NotImplemented))


@handles("warnings.simplefilter warnings.filterwarnings")
def _filter(context: Context, action: Item, *args: Item, **keywords: Item) -> Item:
    if constants.python_of(action) != "ignore":
        context.refuse("a kernel can only ignore warnings; set other filters around the call")
    if not args and not keywords:
        context.silenced = None
    return NONE


@handles("warnings.warn")
def _warn(context: Context, message: Item, category: Item = NONE, stacklevel: Item = NONE) -> Item:
    kind: Any = UserWarning if is_none(category) else constants.python_of(category)
    if not (isinstance(kind, type) and issubclass(kind, Warning)):
        context.refuse(f"expected a class of warning, got {describe(category)}")
    location = context.location
    if context.silenced is not None and location not in context.silenced:
        arguments, payload = messages.arguments_of(context, [message])
        failure = Failure(kind, arguments, location, by_user=True, is_warning=True)
        context.builder.check(ir.FALSE, failure, payload)
    return NONE
