"""Python's operators, on whatever the operands are."""

from __future__ import annotations

import ast
from collections.abc import Sequence

import numpy as np

from lanewise._compiler import ir
from lanewise._compiler.frontend import (
    arrays,
    constants,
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
    Closure,
    FixedList,
    Item,
    Mapping,
    Number,
    Static,
    StoredList,
    Text,
    View,
    constant_of,
    describe,
    flag,
    parts_of,
    plain,
)
from lanewise._compiler.ir import BOOL, Const, Value

_MAX_REPEATED = 256
_PYTHON_SEQUENCES = (tuple, FixedList, StoredList)


def truth(context: Context, item: Item) -> Value:
    builder = context.builder
    if isinstance(item, View):
        message = "the truth of an array of shape {} is ambiguous; use .any() or .all()"
        is_one = builder.op("eq", sizes.product(builder, item.shape), 1)
        views.mismatch(context, is_one, message, item.shape)
        item = memory.read(context, item, (ZERO,) * item.rank)
    if isinstance(item, Number):
        return builder.convert(item.value, BOOL)
    if isinstance(item, StoredList):
        return builder.op("lt", 0, arrays.rows_of(context, item).shape[0])
    if isinstance(item, tuple | FixedList | Mapping):
        return Const(len(item if isinstance(item, tuple) else item.parts), BOOL)
    if not isinstance(item, Static | Closure):
        context.refuse(f"{describe(item)} is neither true nor false here; test a number")
    return Const(bool(getattr(item, "value", True)), BOOL)


def binary(context: Context, symbol: type[ast.operator], a: Item, b: Item) -> Item:
    if isinstance(a, Number) and isinstance(b, Number) and symbol is not ast.MatMult:
        return numbers.binary(context, symbol, a, b)
    if symbol is ast.MatMult:
        return context.call(Static(np.matmul), a, b)
    if symbol is ast.Add and messages.is_text(a) and messages.is_text(b):
        return messages.joined([a, b])
    if symbol is ast.Mod and isinstance(a, Static) and isinstance(a.value, str):
        return messages.with_percent(context, a.value, b)
    if symbol is ast.BitOr and all(isinstance(constants.python_of(x), type) for x in (a, b)):
        return a, b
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


def _concatenated(context: Context, a: Item, b: Item) -> Item:
    first, second = parts_of(a), parts_of(b)
    if first is None or second is None:
        rows = context.call(Static(np.concatenate), (a, b))
        return lists.of_rows(context, arrays.as_array(context, rows))
    return (*first, *second) if isinstance(a, tuple) else lists.make(context, [*first, *second])


def _repeated(context: Context, sequence: Item, count: Item) -> Item:
    parts, times = parts_of(sequence), constant_of(count)
    if parts is not None and times is not None and times * len(parts) <= _MAX_REPEATED:
        found = list(parts) * times
        return tuple(found) if isinstance(sequence, tuple) else lists.make(context, found)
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
    return lists.of_rows(context, rows)


def unary(context: Context, symbol: type[ast.unaryop], operand: Item) -> Item:
    if symbol is ast.Not:
        return plain(context.builder.op("not", truth(context, operand)))
    if isinstance(operand, View) and operand.type.is_bool and symbol is ast.USub:
        context.object_to("NumPy does not negate an array of bools; use ~")
    if not isinstance(operand, Number | View):
        context.refuse(f"expected a number or an array, got {describe(operand)}", TypeError)
    return arrays.elementwise(context, lambda x: numbers.unary(context, symbol, x), operand)


def compare(context: Context, symbol: type[ast.cmpop], a: Item, b: Item) -> Item:
    if symbol in (ast.IsNot, ast.NotIn):
        positive = compare(context, ast.Is if symbol is ast.IsNot else ast.In, a, b)
        return unary(context, ast.Not, positive)
    if symbol is ast.Is:
        return _identical(context, a, b)
    if symbol is ast.In:
        return _contains(context, b, a)
    is_numeric = [isinstance(x, (Number, *arrays.SEQUENCES)) for x in (a, b)]
    if all(is_numeric) and any(isinstance(x, View) for x in (a, b)):
        return arrays.elementwise(context, lambda x, y: compare(context, symbol, x, y), a, b)
    if isinstance(a, Number) and isinstance(b, Number):
        return numbers.compare(context, symbol, a, b)
    if symbol not in (ast.Eq, ast.NotEq):
        context.refuse(f"cannot order {describe(a)} and {describe(b)}; compare numbers")
    same = plain(_equal(context, a, b))
    return same if symbol is ast.Eq else unary(context, ast.Not, same)


def _equal(context: Context, a: Item, b: Item) -> Value:
    first, second = parts_of(a), parts_of(b)
    if first is not None and second is not None:
        if len(first) != len(second) or isinstance(a, tuple) != isinstance(b, tuple):
            return ir.FALSE
        pairs = zip(first, second, strict=True)
        return _combined(context, "and", [compare(context, ast.Eq, x, y) for x, y in pairs])
    x, y = constants.python_of(a), constants.python_of(b)
    if x is not constants.UNKNOWN and y is not constants.UNKNOWN:
        return Const(bool(x == y), BOOL)
    is_plain = [isinstance(own, str | None) for own in (x, y)]
    if any(is_plain) and not any(isinstance(own, View | Text) for own in (a, b)):
        return ir.FALSE
    context.refuse(f"cannot compare {describe(a)} with {describe(b)}")


def _combined(context: Context, name: str, tests: Sequence[Item]) -> Value:
    found: Value = Const(name == "and", BOOL)
    for test in tests:
        found = context.builder.op(name, found, truth(context, test))
    return found


def _identical(context: Context, a: Item, b: Item) -> Item:
    if isinstance(a, Static) and isinstance(b, Static):
        x, y = constants.python_of(a), constants.python_of(b)
        return flag(x is y or (isinstance(x, str) and x == y))
    if a is b or isinstance(a, Static) or isinstance(b, Static):
        return flag(a is b)
    for one, other in ((a, b), (b, a)):
        if isinstance(constant_of(one), bool):
            is_bool = isinstance(other, Number) and other.type.is_bool
            if not is_bool or (isinstance(other, Number) and other.type.kind == "python"):
                return compare(context, ast.Eq, one, other) if is_bool else flag(False)
    context.refuse("`is` compares only with None and other constants; use == on numbers")


def _contains(context: Context, container: Item, item: Item) -> Item:
    parts, known = parts_of(container), constants.python_of(item)
    if parts is not None:
        return plain(_combined(context, "or", [compare(context, ast.Eq, item, p) for p in parts]))
    if isinstance(container, Mapping):
        keys = tuple(constants.item_of(context, key) for key in container.parts)
        return _contains(context, keys, item)
    if (
        isinstance(container, Static)
        and isinstance(container.value, str)
        and isinstance(known, str)
    ):
        return flag(known in container.value)
    matches = compare(context, ast.Eq, arrays.as_array(context, container), item)
    return plain(truth(context, context.call(Static(np.any), matches)))
