"""Python's operators, on whatever the operands are."""

from __future__ import annotations

import ast
import enum
import operator
from collections.abc import Sequence
from functools import partial

import numpy as np

from lanewise._compiler import ir
from lanewise._compiler.frontend import (
    arrays,
    constants,
    dicts,
    instances,
    lists,
    memory,
    messages,
    numbers,
    sizes,
    views,
)
from lanewise._compiler.frontend.context import Context
from lanewise._compiler.frontend.values import (
    ONE,
    ZERO,
    Changing,
    Closure,
    Either,
    FixedList,
    Instance,
    Item,
    Mapping,
    Maybe,
    Members,
    Method,
    Number,
    Partial,
    Static,
    StoredList,
    Text,
    View,
    as_sequence,
    common_nesting,
    constant_of,
    describe,
    flag,
    is_none,
    nesting_of,
    parts_of,
    plain,
    whole,
)
from lanewise._compiler.ir import BOOL, Const, Value
from lanewise._compiler.source import UNDER_NUMBA, Source

_MAX_REPEATED = 256
_PYTHON_SEQUENCES = (tuple, FixedList, StoredList)
METHODS: dict[type, str] = {
    ast.Add: "add", ast.Sub: "sub", ast.Mult: "mul", ast.Div: "truediv", ast.FloorDiv: "floordiv",
    ast.Mod: "mod", ast.Pow: "pow", ast.MatMult: "matmul", ast.BitAnd: "and", ast.BitOr: "or",
    ast.BitXor: "xor", ast.LShift: "lshift", ast.RShift: "rshift", ast.USub: "neg",
    ast.UAdd: "pos", ast.Invert: "invert", ast.Eq: "eq", ast.NotEq: "ne", ast.Lt: "lt",
    ast.LtE: "le", ast.Gt: "gt", ast.GtE: "ge",
}  # fmt: skip
_MIRRORED = {"eq": "eq", "ne": "ne", "lt": "gt", "le": "ge", "gt": "lt", "ge": "le"}


def _by_method(context: Context, symbol: type, a: Item, b: Item) -> Item | None:
    """What an object's own operator gives. An array would spread it over its cells."""
    name = METHODS[symbol]
    for own, other, method in ((a, b, name), (b, a, _MIRRORED.get(name, f"r{name}"))):
        if not isinstance(a, View) and (found := instances.special(context, own, method)):
            result = context.call(found, other)
            if constants.python_of(result) is not NotImplemented:
                return result
    return None


def _as_in_python(context: Context, a: Item, b: Item) -> tuple[Item, Item]:
    """A row of a stored list acts as a list, unless the other operand is an array."""
    if any(isinstance(x, View) and not x.nesting for x in (a, b)):
        return a, b
    if any(isinstance(x, View) and x.nesting[0] is object for x in (a, b)):
        context.object_to("this may be a list, a tuple or an array; use np.array on it")
    return as_sequence(a), as_sequence(b)


def truth(context: Context, item: Item) -> Value:
    builder, item = context.builder, as_sequence(item)
    if isinstance(item, Either):
        return context.number(context.each_way(lambda own: plain(truth(context, own)), item))
    for name in ("bool", "len"):
        if method := instances.special(context, item, name):
            return truth(context, context.call(method))
    if isinstance(item, View):
        message = "the truth of an array of shape {} is ambiguous; use .any() or .all()"
        is_one = builder.op("eq", sizes.product(builder, item.shape), 1)
        views.mismatch(context, is_one, message, item.shape)
        item = memory.read(context, item, (ZERO,) * item.rank)
    if isinstance(item, Number):
        return builder.convert(item.value, BOOL)
    if isinstance(item, StoredList):
        return builder.op("lt", 0, arrays.rows_of(context, item, True).shape[0])
    if isinstance(item, Mapping):
        return Const(len(dicts.certain(context, item)), BOOL)
    if isinstance(item, tuple | FixedList):
        return Const(len(item if isinstance(item, tuple) else item.parts), BOOL)
    if not isinstance(item, Static | Closure | Instance | Partial | Method):
        context.refuse(f"{describe(item)} is neither true nor false here; test a number")
    return Const(bool(getattr(item, "value", True)), BOOL)


def binary(context: Context, symbol: type[ast.operator], a: Item, b: Item) -> Item:
    if isinstance(a, Number) and isinstance(b, Number) and symbol is not ast.MatMult:
        return numbers.binary(context, symbol, a, b)
    if isinstance(a, Either) or isinstance(b, Either):
        return context.each_way(partial(binary, context, symbol), a, b)
    a, b = _as_in_python(context, a, b)
    if (found := _by_method(context, symbol, a, b)) is not None:
        return found
    if symbol is ast.BitOr and _are_classes(a, b):
        return a, b
    if is_none(a) or (is_none(b) and not messages.is_text(a)):
        context.refuse("expected a number or an array, got None", TypeError)
    if symbol is ast.BitOr and isinstance(a, Mapping) and isinstance(b, Mapping):
        return dicts.make(context, dicts.certain(context, a) | dicts.certain(context, b))
    is_repeated = symbol is ast.Mult and any(map(messages.is_text, (a, b)))
    if is_repeated and (known := constants.python_of((a, b))) is not constants.UNKNOWN:
        return Static(known[0] * known[1])
    if symbol is ast.MatMult:
        return context.call(Static(np.matmul), a, b)
    if symbol is ast.Add and messages.is_text(a) and messages.is_text(b):
        return messages.joined([a, b])
    if symbol is ast.Mod and isinstance(a, Static) and isinstance(a.value, str):
        return messages.with_percent(context, a.value, b)
    if not any(isinstance(x, View) for x in (a, b)):
        for sequence, other in ((a, b), (b, a)):
            if isinstance(sequence, _PYTHON_SEQUENCES):
                is_whole = isinstance(other, Number) and not other.type.part.is_float
                if symbol is ast.Mult and is_whole:
                    return _repeated(context, sequence, other)
                if symbol is ast.Add and isinstance(other, _PYTHON_SEQUENCES):
                    return _concatenated(context, a, b)
                if not isinstance(other, Number) or other.type.kind == "python":
                    problem = f"{describe(sequence)} has no such arithmetic; use np.array on it"
                    context.refuse(problem, TypeError)
    return arrays.binary(context, symbol, a, b)


def _are_classes(*items: Item) -> bool:
    return all(
        (_are_classes(*own) and own)
        if isinstance(own, tuple)
        else isinstance(constants.python_of(own), type) or instances.object_of(own, "class")
        for own in items
    )


def _concatenated(context: Context, a: Item, b: Item) -> Item:
    first, second = parts_of(a), parts_of(b)
    if first is None or second is None:
        rows = context.call(Static(np.concatenate), (a, b))
        nesting = common_nesting(nesting_of(a), nesting_of(b))
        return lists.of_rows(context, arrays.as_array(context, rows), nesting)
    return (*first, *second) if isinstance(a, tuple) else lists.make(context, [*first, *second])


def _repeated(context: Context, sequence: Item, count: Item) -> Item:
    parts, times = parts_of(sequence), constant_of(count)
    if parts is not None and times is not None and times * len(parts) <= _MAX_REPEATED:
        found = list(parts) * times
        return tuple(found) if isinstance(sequence, tuple) else lists.make(context, found)
    if parts is not None and len(parts) == 1 and lists.is_hole(parts[0]):
        return lists.of_holes(context, parts[0], context.integer(count, "a count"))
    own, op = arrays.as_array(context, sequence), context.builder.op
    if own.rank > 1:
        context.refuse("a list of lists that * repeats shares its rows; use np.zeros")
    (size,) = own.shape
    total = op("mul", op("max", context.integer(count, "a count"), 0), size)
    rows = memory.tabulate(
        context,
        (total,),
        lambda i: memory.read(context, own, [op("mod", i[0], op("max", size, ONE))]),
    )
    return lists.of_rows(context, rows, nesting_of(sequence))


def unary(context: Context, symbol: type[ast.unaryop], operand: Item) -> Item:
    if symbol is ast.Not:
        return plain(context.builder.op("not", truth(context, operand)))
    if isinstance(operand, Either):
        return context.each_way(partial(unary, context, symbol), operand)
    if method := instances.special(context, operand, METHODS[symbol]):
        return context.call(method)
    if isinstance(operand, View) and operand.type.is_bool and symbol is ast.USub:
        context.object_to("NumPy does not negate an array of bools; use ~")
    if not isinstance(operand, Number | View):
        context.refuse(f"expected a number or an array, got {describe(operand)}")
    return arrays.elementwise(context, lambda x: numbers.unary(context, symbol, x), operand)


def compare(context: Context, symbol: type[ast.cmpop], a: Item, b: Item) -> Item:
    if isinstance(a, Either) or isinstance(b, Either):
        return context.each_way(partial(compare, context, symbol), a, b)
    if symbol in (ast.IsNot, ast.NotIn):
        positive = compare(context, ast.Is if symbol is ast.IsNot else ast.In, a, b)
        return unary(context, ast.Not, positive)
    if symbol is ast.Is:
        return _identical(context, a, b)
    if symbol is ast.In:
        return _contains(context, as_sequence(b), a)
    if isinstance(a, Members) and isinstance(b, Members):
        return _compare_sets(context, symbol, a, b)
    a, b = _as_in_python(context, a, b)
    is_numeric = [isinstance(x, (Number, *arrays.SEQUENCES)) for x in (a, b)]
    if all(is_numeric) and any(isinstance(x, View) for x in (a, b)):
        return arrays.elementwise(context, lambda x, y: compare(context, symbol, x, y), a, b)
    if isinstance(a, Number) and isinstance(b, Number):
        return numbers.compare(context, symbol, a, b)
    if (found := _by_method(context, symbol, a, b)) is not None:
        return found
    if symbol is ast.NotEq and (found := _by_method(context, ast.Eq, a, b)) is not None:
        return unary(context, ast.Not, found)
    if symbol not in (ast.Eq, ast.NotEq):
        known = constants.python_of((a, b))
        if known is not constants.UNKNOWN and type(known[0]) is type(known[1]) in (str, tuple):
            return flag(getattr(operator, METHODS[symbol])(*known))
        context.refuse(f"cannot order {describe(a)} and {describe(b)}; compare numbers")
    same = plain(_equal(context, a, b))
    return same if symbol is ast.Eq else unary(context, ast.Not, same)


def _compare_sets(context: Context, symbol: type[ast.cmpop], a: Members, b: Members) -> Item:
    known = constants.python_of((a, b))
    if known is constants.UNKNOWN:
        context.refuse("only sets of constants can be compared; compare the parts one by one")
    return flag(getattr(operator, METHODS[symbol])(*map(set, known)))


def _equal(context: Context, a: Item, b: Item) -> Value:
    first, second = parts_of(a), parts_of(b)
    if first is not None and second is not None:
        if len(first) != len(second) or isinstance(a, tuple) != isinstance(b, tuple):
            return ir.FALSE
        pairs = zip(first, second, strict=True)
        return _combined(context, "and", [compare(context, ast.Eq, x, y) for x, y in pairs])
    x, y = constants.python_of(a), constants.python_of(b)
    if x is not constants.UNKNOWN and y is not constants.UNKNOWN:
        return Const(_is_same_source(x, y) or bool(x == y), BOOL)
    if isinstance(a, Instance) or isinstance(b, Instance):
        return truth(context, _identical(context, a, b))
    is_plain = [isinstance(own, str | None | enum.Enum) for own in (x, y)]
    if any(is_plain) and not any(isinstance(own, View | Text) for own in (a, b)):
        return ir.FALSE
    context.refuse(f"cannot compare {describe(a)} with {describe(b)}")


def _combined(context: Context, name: str, tests: Sequence[Item]) -> Value:
    found: Value = Const(name == "and", BOOL)
    for test in tests:
        found = context.builder.op(name, found, truth(context, test))
    return found


def _is_same_source(x: object, y: object) -> bool:
    """A function that another kernel uses too has been read twice."""
    return isinstance(x, Source) and isinstance(y, Source) and x.key == y.key


def _identical(context: Context, a: Item, b: Item) -> Item:
    if isinstance(a, Static) and isinstance(b, Static):
        x, y = constants.python_of(a), constants.python_of(b)
        return flag(x is y or (isinstance(x, str) and x == y) or _is_same_source(x, y))
    if a is b or isinstance(a, Static) or isinstance(b, Static):
        return flag(a is b)
    if all(isinstance(own, Changing) and own.region and not own.is_copied for own in (a, b)):
        return flag(False)
    # NumPy's True is not Python's, but Numba has only one.
    is_numba = UNDER_NUMBA in context.frames[-1].source.names
    for one, other in ((a, b), (b, a)):
        if isinstance(constant_of(one), bool):
            if not isinstance(other, Number) or not other.type.is_bool:
                return flag(False)
            if is_numba or other.type.kind == "python":
                return compare(context, ast.Eq, one, other)
    context.refuse("`is` compares only with None and other constants; use == on numbers")


def _contains(context: Context, container: Item, item: Item) -> Item:
    parts, known = parts_of(container), constants.python_of(item)
    if parts is not None:
        return plain(_combined(context, "or", [compare(context, ast.Eq, item, p) for p in parts]))
    if isinstance(container, Mapping):
        marks = {
            k: Maybe(flag(True), v.bound) if isinstance(v, Maybe) else flag(True)
            for k, v in container.parts.items()
        }
        return dicts.look_up(context, Mapping(dict(marks)), item, lambda: flag(False))
    if method := instances.special(context, container, "contains"):
        return plain(truth(context, context.call(method, item)))
    if isinstance(whole_of := constants.python_of(container), enum.EnumMeta):
        return flag(isinstance(known, whole_of))
    if isinstance(whole_of, str) and isinstance(known, str):
        return flag(known in whole_of)
    return plain(truth(context, context.call(Static(np.any), matches(context, container, item))))


def matches(context: Context, container: Item, item: Item) -> View:
    """Which elements equal `item`, where there may be many. An array's cells are its elements."""
    cells, nesting = arrays.as_array(context, container), nesting_of(container)
    if nesting and cells.rank > 1:
        row = arrays.as_array(context, item)
        if len(nesting) < cells.rank or nesting[1:] != nesting_of(item):
            context.object_to("only a list of numbers, or of sequences like this one, is searched")
        message = "a sequence of shape {} is looked for among those of shape {}"
        views.require_shape(context, row.shape, cells.shape[1:], message)
        axes = tuple(map(whole, range(1, cells.rank)))
        found = context.call(Static(np.all), compare(context, ast.Eq, cells, row), axes)
    else:
        if nesting and nesting_of(item):
            context.object_to("this looks for a sequence in a list of numbers; use np.isin")
        found = compare(context, ast.Eq, cells, item)
    return arrays.as_array(context, found)
