"""The methods of lists, tuples and dicts, and the built-ins that make or search them."""

from __future__ import annotations

import ast
from typing import Any

import numpy as np

from lanewise._compiler import ir
from lanewise._compiler.frontend import (
    arrays,
    changes,
    constants,
    dicts,
    iteration,
    lists,
    memory,
    operators,
)
from lanewise._compiler.frontend.context import Context
from lanewise._compiler.frontend.library import sorting
from lanewise._compiler.frontend.registry import handles
from lanewise._compiler.frontend.values import (
    FALSE,
    NONE,
    FixedList,
    Item,
    Mapping,
    Members,
    Record,
    Slice,
    Static,
    StoredList,
    View,
    describe,
    is_none,
    nesting_of,
    plain,
    whole,
)

List = FixedList | StoredList


@handles("builtins.tuple")
def _tuple(context: Context, iterable: Item = ()) -> Item:
    parts = iteration.known_parts(context, iterable, iteration.MAX_SPREAD)
    return _stored(context, iterable, tuple) if parts is None else tuple(parts)


@handles("builtins.list list.copy")
def _list(context: Context, iterable: Item = ()) -> Item:
    parts = None if isinstance(iterable, View) else iteration.known_parts(context, iterable)
    return _stored(context, iterable, list) if parts is None else lists.make(context, parts)


def _stored(context: Context, iterable: Item, kind: type) -> Item:
    if isinstance(iterable, StoredList):
        rows = arrays.rows_of(context, iterable)
    else:
        rows = iterable if isinstance(iterable, View) else arrays.as_array(context, iterable)
    if not rows.rank:
        context.refuse(f"cannot loop over {describe(iterable)}; write [x]", TypeError)
    return lists.of_rows(context, rows, (kind, *nesting_of(iterable)[1:]))


@handles("ndarray.tolist")
def _tolist(context: Context, a: Item) -> Item:
    if isinstance(a, View) and a.rank:
        return lists.of_rows(context, a, (list,) * a.rank)
    return context.number_of(a)


@handles("builtins.set builtins.frozenset")
def _set(context: Context, iterable: Item = ()) -> Item:
    """Its members keep the order that Python's own set gives them."""
    parts = iteration.known_parts(context, iterable, iteration.MAX_SPREAD)
    known: Any = constants.UNKNOWN if parts is None else constants.python_of(tuple(parts))
    if known is constants.UNKNOWN:
        context.refuse("a set holds only constants; use numbers, arrays and tuples, or np.unique")
    return constants.item_of(context, frozenset(known))


@handles("list.append")
def _append(context: Context, own: List, item: Item) -> Item:
    lists.append(context, own, item)
    return NONE


@handles("list.extend")
def _extend(context: Context, own: List, items: Item) -> Item:
    parts = iteration.known_parts(context, items)
    if parts is None:
        more = iteration.linear(context, items)
        memory.each_cell(
            context, more.shape, lambda i: lists.append(context, own, more.at(i)), True
        )
    for part in parts or ():
        lists.append(context, own, part)
    return NONE


@handles("list.pop")
def _pop(context: Context, own: List, index: Item = whole(-1)) -> Item:  # noqa: B008
    return lists.pop(context, own, index)


@handles("list.insert")
def _insert(context: Context, own: List, index: Item, item: Item) -> Item:
    lists.insert(context, own, index, item)
    return NONE


@handles("list.clear")
def _clear(context: Context, own: List) -> Item:
    lists.replace_all(context, own, ())
    return NONE


@handles("list.reverse")
def _reverse(context: Context, own: List) -> Item:
    backward = Slice(NONE, NONE, whole(-1))
    if isinstance(own, FixedList):
        lists.replace_all(context, own, tuple(own.parts[::-1]))
    else:
        lists.replace_all(context, own, lists.load_stored(context, own, backward))
    return NONE


@handles("list.sort")
def _sort(context: Context, own: List, *, key: Item = NONE, reverse: Item = FALSE) -> Item:
    lists.replace_all(context, own, _sorted(context, own, key=key, reverse=reverse))
    return NONE


@handles("builtins.sorted")
def _sorted(context: Context, iterable: Item, *, key: Item = NONE, reverse: Item = FALSE) -> Item:
    is_reversed = context.known_integer(reverse, "reverse")
    parts = None if isinstance(iterable, View) else iteration.known_parts(context, iterable)
    known: Any = constants.UNKNOWN if parts is None else constants.python_of(tuple(parts))
    if known is not constants.UNKNOWN and is_none(key):
        own = sorted(known, reverse=bool(is_reversed))
        return lists.make(context, [constants.item_of(context, part) for part in own])
    return context.call(Static(sorting.python_sorted), iterable, key=key, reverse=reverse)


def _matches(context: Context, own: Item, item: Item) -> View:
    parts = iteration.known_parts(context, own)
    if parts is None:
        return operators.matches(context, own, item)
    tests = [operators.truth(context, operators.compare(context, ast.Eq, p, item)) for p in parts]
    return arrays.stacked(context, [plain(test) for test in tests])


@handles("list.count tuple.count")
def _count(context: Context, own: Item, item: Item) -> Item:
    known = constants.python_of((own, item))
    if known is not constants.UNKNOWN:
        return whole(known[0].count(known[1]))
    return context.call(Static(np.count_nonzero), _matches(context, own, item))


@handles("list.index tuple.index")
def _index(context: Context, own: Item, item: Item) -> Item:
    known, message = constants.python_of((own, item)), "the value is not in the list"
    if known is not constants.UNKNOWN:
        is_there = known[1] in known[0]
        return whole(known[0].index(known[1])) if is_there else context.fail(ValueError, message)
    matches = _matches(context, own, item)
    is_found = operators.truth(context, context.call(Static(np.any), matches))
    return context.choose(
        is_found,
        lambda: context.call(Static(np.argmax), matches),
        lambda: context.fail(ValueError, message),
    )


@handles("list.remove")
def _remove(context: Context, own: List, item: Item) -> Item:
    lists.pop(context, own, _index(context, own, item))
    return NONE


@handles("tuple._replace")
def _replace(context: Context, own: Record, /, **changed: Item) -> Item:
    if not changed.keys() <= set(own.fields):
        context.refuse(f"_replace takes only the fields {', '.join(own.fields)}", ValueError)
    return Record([changed.get(n, p) for n, p in zip(own.fields, own, strict=True)], own.fields)


handles("tuple._asdict")(lambda c, own: dicts.make(c, dict(zip(own.fields, own, strict=True))))


@handles("builtins.dict dict.copy collections.OrderedDict")
def _dict(context: Context, given: Item = (), /, **keywords: Item) -> Mapping:
    own = dicts.make(context, {})
    _update(context, own, given, **keywords)
    return own


@handles("dict.update")
def _update(context: Context, own: Mapping, given: Item = (), /, **keywords: Item) -> Item:
    if isinstance(given, Mapping):
        changes.editable(context, own).update(dicts.certain(context, given))
    elif (pairs := iteration.known_parts(context, given, iteration.MAX_SPREAD)) is None:
        context.refuse(f"a dict is made from a dict or a few pairs, got {describe(given)}")
    else:
        for pair in pairs:
            dicts.store(context, own, *iteration.unpacked(context, pair, 2))
    changes.editable(context, own).update(keywords)
    return NONE


@handles("dict.get")
def _get(context: Context, own: Mapping, key: Item, default: Item = NONE) -> Item:
    return dicts.look_up(context, own, key, lambda: default)


@handles("dict.pop")
def _pop_key(context: Context, own: Mapping, key: Item, *default: Item) -> Item:
    found = _get(context, own, key, *default) if default else dicts.load(context, own, key)
    dicts.remove(context, own, key)
    return found


@handles("dict.setdefault")
def _setdefault(context: Context, own: Mapping, key: Item, default: Item = NONE) -> Item:
    dicts.store(context, own, key, found := _get(context, own, key, default))
    return found


handles("dict.keys")(lambda c, own: Members(iteration.known_parts(c, own) or ()))
handles("dict.values")(lambda c, own: tuple(dicts.certain(c, own).values()))
handles("dict.items")(
    lambda c, own: Members((constants.item_of(c, k), v) for k, v in dicts.certain(c, own).items())
)


@handles("builtins.filter")
def _filter(context: Context, function: Item, iterable: Item) -> Item:
    kept = lists.make(context, [])
    assert isinstance(kept, FixedList | StoredList)

    def visit(item: Item) -> None:
        holds = operators.truth(
            context, item if is_none(function) else context.call(function, item)
        )
        context.choose(holds, lambda: _append(context, kept, item), lambda: NONE)

    parts = iteration.known_parts(context, iterable)
    if parts is None:
        own = iteration.linear(context, iterable)
        memory.each_cell(context, own.shape, lambda i: visit(own.at(i)), True)
    for part in parts or ():
        visit(part)
    return kept


def first_of(context: Context, iterable: Item, *default: Item) -> Item:
    """`next` of an iterator that nothing else holds."""
    own = iteration.linear(context, iterable)
    return context.choose(
        context.builder.op("lt", 0, own.shape[0]),
        lambda: own.at((ir.integer(0),)),
        lambda: default[0] if default else context.fail(StopIteration, "there is no next element"),
    )
