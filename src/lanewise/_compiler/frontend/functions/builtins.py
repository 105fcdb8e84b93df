"""Python's built-ins that are not arithmetic, the methods of lists and dicts, and warnings."""

from __future__ import annotations

import abc
from typing import Any

import numpy as np

from lanewise._compiler import ir
from lanewise._compiler.failure import Failure
from lanewise._compiler.frontend import (
    arrays,
    attributes,
    catching,
    constants,
    dicts,
    instances,
    iteration,
    messages,
    sizes,
)
from lanewise._compiler.frontend.context import Context
from lanewise._compiler.frontend.registry import handles
from lanewise._compiler.frontend.values import (
    FALSE,
    NONE,
    Closure,
    Item,
    Iterable,
    Mapping,
    Method,
    Number,
    Partial,
    Record,
    Slice,
    Static,
    StoredList,
    View,
    describe,
    flag,
    is_none,
    nesting_of,
    parts_of,
    plain,
    whole,
)
from lanewise._compiler.objects import Object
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
    if isinstance(x, Mapping | Static) and not is_none(x):
        return whole(len(iteration.known_parts(context, x) or ()))
    if not isinstance(x, arrays.SEQUENCES) or (isinstance(x, View) and not x.rank):
        context.refuse(f"len takes an array, a tuple or a list, got {describe(x)}", TypeError)
    size = sizes.product(context.builder, iteration.iterable_of(context, x).shape)
    return plain(context.builder.op("max", size, 0) if isinstance(x, Iterable) else size)


@handles("builtins.slice")
def _slice(context: Context, first: Item, *rest: Item) -> Item:
    return Slice(*(first, *rest, NONE)[:3]) if rest else Slice(NONE, first, NONE)


def class_of(item: Item) -> type:
    """The class that Python would see, where an input is an item of a NumPy array."""
    if isinstance(item, Number):
        own = constants.dtype_of(item.type)
        return type(own.type().item()) if item.type.kind == "python" else own.type
    if isinstance(item, Closure | Method | Partial) or isinstance(
        getattr(item, "value", None), Source | Called | Vectorized
    ):
        return type(class_of)
    if own_object := instances.object_of(item):
        return {"class": type, "instance": object}.get(own_object.role, type(class_of))
    if isinstance(item, Static):
        return type(constants.python_of(item))
    if isinstance(item, View | StoredList) and (nesting := nesting_of(item)):
        return nesting[0]
    return slice if isinstance(item, Slice) else attributes.family_of(item)[1]


@handles("builtins.isinstance")
def _isinstance(context: Context, x: Item, classes: Item) -> Item:
    if isinstance(classes, tuple):
        return flag(any(_isinstance(context, x, own) is not FALSE for own in classes))
    known, own = constants.python_of(classes), instances.classes_of(x)
    if isinstance(known, Object):
        return flag(known in (own or ()))
    is_record = isinstance(x, Record) and hasattr(known, "_fields")
    if is_record or (own and isinstance(known, abc.ABCMeta)):
        hook = getattr(known, "__abstractmethods__", None)
        if hook:
            return flag(all(instances.has(x, name) for name in hook))
        if is_record:
            return flag(getattr(x, "fields", ()) == known._fields)
    try:
        return flag(issubclass(class_of(x), known))
    except TypeError:
        context.refuse(f"isinstance takes classes, got {describe(classes)}")


@handles("builtins.hasattr")
def _hasattr(context: Context, x: Item, name: Item) -> Item:
    known = constants.python_of(name)
    if not isinstance(known, str):
        context.refuse("hasattr takes a name that is known while compiling")
    if instances.has_members(x):
        return instances.presence(x, known)
    own = constants.python_of(x) if isinstance(x, Static) else class_of(x)
    return flag(hasattr(own, known) or known in getattr(x, "fields", ()))


@handles("builtins.getattr")
def _getattr(context: Context, x: Item, name: Item, *default: Item) -> Item:
    is_there = context.number(_hasattr(context, x, name))

    def load() -> Item:
        return attributes.load(context, x, str(constants.python_of(name)))

    return context.choose(is_there, load, lambda: default[0]) if default else load()


@handles("builtins.setattr")
def _setattr(context: Context, x: Item, name: Item, value: Item) -> Item:
    if not isinstance(known := constants.python_of(name), str):
        context.refuse("setattr takes a name that is known while compiling")
    instances.store(context, x, known, value)
    return NONE


@handles("builtins.issubclass")
def _issubclass(context: Context, kind: Item, classes: Item) -> Item:
    if isinstance(classes, tuple):
        return flag(any(_issubclass(context, kind, own) is not FALSE for own in classes))
    known, base = constants.python_of(kind), constants.python_of(classes)
    known = known.type if isinstance(known, np.dtype) else known
    if not all(isinstance(own, type | Object) for own in (known, base)):
        context.refuse(f"issubclass takes classes, got {describe(kind)} and {describe(classes)}")
    if isinstance(known, Object) or isinstance(base, Object):
        return flag(base is object or base in getattr(known, "order", ()))
    return flag(issubclass(known, base))


handles("builtins.type")(lambda c, x: Static((instances.classes_of(x) or [class_of(x)])[0]))
handles("builtins.callable")(
    lambda c, x: flag(
        instances.special(c, x, "call") or any("__call__" in vars(k) for k in class_of(x).__mro__)
    )
)
handles("numpy.isscalar")(lambda c, x: flag(isinstance(x, Number) or messages.is_text(x)))
handles("numpy.iterable")(lambda c, x: flag(parts_of(x) is not None or getattr(x, "rank", 0)))


@handles("numpy.errstate")
def _errstate(context: Context, **modes: Item) -> Item:
    for name, mode in modes.items():
        known = constants.python_of(mode)
        if known == "raise" and name in catching.TRAPS:
            context.trapped |= catching.TRAPS[name]
        elif known not in ("ignore", "warn", None):
            context.refuse(f"a kernel does not act on {name}={known!r}; test with np.isfinite")
    return Static(NotImplemented)


@handles("numpy.seterr")
def _seterr(context: Context, **modes: Item) -> Item:
    if not all(constants.python_of(mode) in ("ignore", "warn", None) for mode in modes.values()):
        context.refuse("np.seterr can only ignore in a kernel; use np.errstate")
    return dicts.make(context, {})


handles("warnings.catch_warnings")(lambda c, record=NONE: Static(NotImplemented))


@handles("warnings.simplefilter warnings.filterwarnings")
def _filter(context: Context, action: Item, *args: Item, **keywords: Item) -> Item:
    known = constants.python_of(action)
    if known == "error" and context.is_in_with:
        context.trapped |= catching.TRAPS["all"]
        context.warnings_raise = True
    elif known not in ("ignore", "always", "default", "once"):
        context.refuse("a kernel can only ignore warnings; set other filters around the call")
    elif known == "ignore" and not args and not keywords:
        context.silenced = None
    return NONE


@handles("builtins.print")
def _print(context: Context, *parts: Item, **manner: Item) -> Item:
    """Under an `if` it is most often a complaint about the data."""
    if not context.branches:
        context.refuse("print cannot be compiled; to debug with it, call kernel.reference(...)")
    pieces = [piece for part in parts for piece in (Static(" "), messages.shown(part))]
    return _warn(context, messages.joined(pieces[1:]))


@handles("logging.warning logging.error")
def _log(context: Context, message: Item, *rest: Item, **manner: Item) -> Item:
    is_template = rest and isinstance(template := constants.python_of(message), str)
    return _warn(
        context, messages.with_percent(context, template, tuple(rest)) if is_template else message
    )


handles("logging.debug logging.info")(lambda c, *args, **manner: NONE)


@handles("warnings.warn")
def _warn(context: Context, message: Item, category: Item = NONE, stacklevel: Item = NONE) -> Item:
    kind: Any = UserWarning if is_none(category) else constants.python_of(category)
    if not (isinstance(kind, type) and issubclass(kind, Warning)):
        context.refuse(f"expected a class of warning, got {describe(category)}")
    location = context.location
    if context.warnings_raise:
        context.require(ir.FALSE, kind, "a warning was turned into an error")
    if context.silenced is not None and location not in context.silenced:
        arguments, payload = messages.arguments_of(context, [message])
        failure = Failure(kind, arguments, location, by_user=True, is_warning=True)
        context.builder.check(ir.FALSE, failure, payload)
    return NONE
