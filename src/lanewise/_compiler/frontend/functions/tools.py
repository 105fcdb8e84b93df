"""What real code takes from `functools`, `itertools`, `operator`, `copy` and Numba."""

from __future__ import annotations

import ast
import itertools
from functools import partial
from typing import Any

import numpy as np

from lanewise._compiler.frontend import (
    arrays,
    attributes,
    changes,
    constants,
    dicts,
    instances,
    iteration,
    lists,
    operators,
)
from lanewise._compiler.frontend.context import Context
from lanewise._compiler.frontend.iteration import MAX_SPREAD
from lanewise._compiler.frontend.registry import handles
from lanewise._compiler.frontend.values import (
    INT_ONE,
    NONE,
    Either,
    FixedList,
    Instance,
    Item,
    Iterable,
    Mapping,
    Partial,
    Record,
    Shape,
    Static,
    StoredList,
    View,
    as_sequence,
    common_nesting,
    constant_of,
    describe,
    flag,
    is_none,
    items_in,
    nesting_of,
    plain,
)

_BINARY = {
    "add": ast.Add, "sub": ast.Sub, "mul": ast.Mult, "truediv": ast.Div, "mod": ast.Mod,
    "floordiv": ast.FloorDiv, "pow": ast.Pow, "matmul": ast.MatMult, "and_": ast.BitAnd,
    "or_": ast.BitOr, "xor": ast.BitXor, "lshift": ast.LShift, "rshift": ast.RShift,
}  # fmt: skip
_COMPARING = {
    "lt": ast.Lt, "le": ast.LtE, "gt": ast.Gt, "ge": ast.GtE, "eq": ast.Eq, "ne": ast.NotEq,
    "is_": ast.Is, "is_not": ast.IsNot,
}  # fmt: skip
_UNARY = {"neg": ast.USub, "pos": ast.UAdd, "invert": ast.Invert, "not_": ast.Not}


def _operator(function: Any, symbol: type, context: Context, *operands: Item) -> Item:
    if len(operands) != (1 if function is operators.unary else 2):
        context.refuse("these arguments do not fit the operator", TypeError)
    found: Item = function(context, symbol, *operands)
    return found


for _function, _table in (
    (operators.binary, _BINARY),
    (operators.compare, _COMPARING),
    (operators.unary, _UNARY),
):
    for _name, _symbol in _table.items():
        handles(f"operator.{_name}")(partial(_operator, _function, _symbol))
handles("operator.getitem")(attributes.subscript)
handles("operator.index")(lambda c, a: plain(c.integer(a, "an index")))


@handles("functools.partial")
def _partial(context: Context, function: Item, /, *args: Item, **keywords: Item) -> Item:
    return Partial(function, args, keywords)


@handles("numba.literally numba.literal_unroll numba.extending.register_jitable")
def _unchanged(context: Context, x: Item) -> Item:
    return x


@handles("functools.wraps")
def _wraps(context: Context, wrapped: Item) -> Item:
    return Static(_unchanged)


@handles("numba.njit numba.jit")
def _jit(context: Context, function: Item = NONE, /, **options: Item) -> Item:
    is_signature = isinstance(constants.python_of(function), str | None)
    return Static(_unchanged) if is_signature else function


handles(f"{__name__}._unchanged")(_unchanged)
handles("numba.typed.List")(lambda c, *given: c.call(Static(list), *given))


@handles("numpy.vectorize")
def _vectorize(context: Context, pyfunc: Item, otypes: Item = NONE) -> Item:
    if constants.python_of(otypes) not in (None, "d", [float], [np.float64]):
        context.refuse("np.vectorize takes only float as otypes in a kernel; use astype")
    return Partial(Static(_spread), (pyfunc, flag(not is_none(otypes))), {})


@handles(f"{__name__}._spread")
def _spread(context: Context, function: Item, as_floats: Item, *args: Item) -> Item:
    found = arrays.elementwise(context, lambda *x: context.call(function, *x), *args)
    return (
        context.call(Static(np.asarray), found, Static(float)) if constant_of(as_floats) else found
    )


@handles("types.SimpleNamespace")
def _namespace(context: Context, /, **parts: Item) -> Item:
    return changes.made(context, Instance(parts, ()))


@handles("dataclasses.replace")
def _replace(context: Context, own: Item, /, **changed: Item) -> Item:
    kinds = instances.classes_of(own)
    start = next((k.members["__init__"] for k in kinds or () if "__init__" in k.members), None)
    if not kinds or start is None:
        context.refuse(f"replace takes a dataclass, got {describe(own)}", TypeError)
    names = [arg.arg for arg in start.tree.args.args[1:] + start.tree.args.kwonlyargs]
    kept = {name: instances.load(context, own, name) for name in names if name not in changed}
    return context.call(Static(kinds[0]), **kept, **changed)


@handles("copy.copy")
def _copy(context: Context, x: Item) -> Item:
    x = as_sequence(x)
    if isinstance(x, Instance):
        return changes.made(context, Instance(dict(x.parts), x.classes))
    if instances.classes_of(x) is not None:
        context.refuse("an object from outside the kernel cannot be copied; make a new one")
    copier = {View: np.copy, FixedList: list, StoredList: list, Mapping: dict}.get(type(x))
    return context.call(Static(copier), x) if copier else x


@handles("copy.deepcopy")
def _deepcopy(context: Context, x: Item) -> Item:
    things = [id(own) for own in items_in(x) if isinstance(own, View | FixedList | Mapping)]
    if len(set(things)) < len(things) or any(isinstance(own, Either) for own in items_in(x)):
        context.refuse("deepcopy takes no part twice in a kernel; copy the parts one by one")
    if isinstance(x, Mapping | Instance):
        parts = {key: _deepcopy(context, part) for key, part in x.parts.items()}
        if isinstance(x, Mapping):
            return dicts.make(context, parts)
        return changes.made(context, Instance(parts, x.classes))
    if isinstance(as_sequence(x), StoredList):
        return lists.of_rows(context, arrays.as_array(context, x), nesting_of(x))
    if not isinstance(x, tuple | FixedList):
        return _copy(context, x)
    own = [_deepcopy(context, part) for part in (x if isinstance(x, tuple) else x.parts)]
    if isinstance(x, Record):
        return Record(own, x.fields)
    return type(x)(own) if isinstance(x, tuple) else lists.make(context, own)


@handles("itertools.product")
def _product(context: Context, *iterables: Item, repeat: Item = INT_ONE) -> Item:
    iterables *= context.known_integer(repeat, "repeat")
    if any(isinstance(own, tuple | FixedList) for own in iterables):
        listed = [iteration.known_parts(context, own) for own in iterables]
        if None not in listed:
            return _listed(context, itertools.product(*listed))  # type: ignore[arg-type]
    axes = [iteration.linear(context, own) for own in iterables]

    def at(i: Shape) -> Item:
        return tuple(own.at((k,)) for own, k in zip(axes, i, strict=True))

    return Iterable(tuple(context.builder.op("max", own.shape[0], 0) for own in axes), at)


def _listed(context: Context, found: Any) -> Item:
    own = tuple(itertools.islice(found, MAX_SPREAD + 1))
    if len(own) > MAX_SPREAD:
        context.refuse(f"this gives more than {MAX_SPREAD} elements; write nested for loops")
    return own


def _parts(context: Context, iterable: Item) -> list[Item]:
    parts = iteration.known_parts(context, iterable, MAX_SPREAD)
    if parts is None:
        context.refuse("this needs a length that is known while compiling; write for loops")
    return parts


def _choosing(function: Any, context: Context, iterable: Item, r: Item = NONE) -> Item:
    count = None if is_none(r) else context.known_integer(r, "r")
    return _listed(context, function(_parts(context, iterable), count))


for _name in ("combinations", "combinations_with_replacement", "permutations"):
    handles(f"itertools.{_name}")(partial(_choosing, getattr(itertools, _name)))


@handles("itertools.chain")
def _chain(context: Context, *iterables: Item) -> Item:
    listed = [iteration.known_parts(context, own) for own in iterables]
    if None not in listed:
        return tuple(part for own in listed for part in own or ())
    rows = arrays.as_array(context, context.call(Static(np.concatenate), iterables))
    inner = common_nesting(*(nesting_of(own)[1:] for own in iterables))
    return lists.of_rows(context, rows, (list, *inner))


@handles("itertools.pairwise")
def _pairwise(context: Context, iterable: Item) -> Item:
    own, op = iteration.linear(context, iterable), context.builder.op
    count = op("max", op("sub", own.shape[0], 1), 0)
    return Iterable((count,), lambda i: (own.at(i), own.at((op("add", i[0], 1),))))


@handles("itertools.repeat")
def _repeat(context: Context, object: Item, times: Item) -> Item:
    return Iterable((context.integer(times, "a count"),), lambda _: object)
