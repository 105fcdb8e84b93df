"""What a `for` can run over: ranges, arrays, tuples and lists, and the built-ins that wrap them."""

from __future__ import annotations

import enum
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from lanewise._compiler import ir
from lanewise._compiler.frontend import (
    arrays,
    constants,
    dicts,
    instances,
    lists,
    memory,
    sizes,
    streams,
)
from lanewise._compiler.frontend.context import Context
from lanewise._compiler.frontend.values import (
    INT_ZERO,
    ONE,
    ZERO,
    FixedList,
    Item,
    Iterable,
    Mapping,
    Number,
    Shape,
    Static,
    StoredList,
    View,
    constant_of,
    describe,
    is_none,
    parts_of,
    plain,
)
from lanewise._compiler.ir import Const, Value

# A loop over more known elements than this is a real loop, if they are all numbers.
MAX_UNROLLED = 32
# As many may be taken apart where there is no other way, as for `f(*x)`.
MAX_SPREAD = 256
_FIXED = (tuple, FixedList, Mapping, Static)


def _listed(context: Context, item: Item) -> Item:
    """A dict's keys, a string's letters or an Enum's members, as a tuple."""
    if isinstance(item, Mapping):
        return tuple(constants.item_of(context, key) for key in dicts.certain(context, item))
    if isinstance(item, Static) and isinstance(item.value, str | enum.EnumMeta):
        return constants.item_of(context, tuple(item.value))
    method = instances.special(context, item, "iter")
    return context.call(method) if method else item


def iterable_of(context: Context, item: Item) -> Iterable:
    item = _listed(context, item)
    if isinstance(item, Iterable):
        return item
    parts = parts_of(item)
    if parts is not None:
        own = list(parts)

        def part(i: Shape) -> Item:
            return own[i[0].low] if isinstance(i[0], Const) else lists.part_at(context, own, i[0])

        return Iterable((ir.integer(len(own)),), part)
    if isinstance(stored := item, StoredList):
        rows = arrays.rows_of(context, stored, True)
        return Iterable(rows.shape[:1], lambda i: lists.element_of(context, stored, rows, i[0]))
    if not isinstance(view := item, View) or not view.rank:
        context.refuse(
            f"cannot loop over {describe(item)}; loop over range(n), an array or a tuple",
            TypeError if isinstance(item, Number | View) or is_none(item) else None,
        )
    return Iterable(view.shape[:1], lambda i: lists.element(context, view, i))


def linear(context: Context, item: Item) -> Iterable:
    """With one axis."""
    own = iterable_of(context, item)
    if len(own.shape) == 1:
        return own
    size = sizes.product(context.builder, own.shape)
    return Iterable((size,), lambda i: own.at(memory.unravel(context, i[0], own.shape)))


def known_parts(context: Context, item: Item, limit: int = MAX_UNROLLED) -> list[Item] | None:
    """The elements, if there are few and their number is known while compiling."""
    found = known_readers(context, item, limit)
    return None if found is None else [read() for read in found]


def known_readers(
    context: Context, item: Item, limit: int = MAX_UNROLLED
) -> list[Callable[[], Item]] | None:
    """As `known_parts`, for a loop, which may change a cell of an array before it reaches it."""
    item = _listed(context, item)
    parts = parts_of(item)
    if parts is not None:
        if len(parts) > limit and all(isinstance(part, Number) for part in parts):
            return None
        limit = len(parts)
    own = linear(context, item)
    (count,) = own.shape
    if not isinstance(count, Const) or count.value > limit:
        return None
    return [partial(own.at, (ir.integer(k),)) for k in range(count.value)]


def unpacked(context: Context, item: Item, count: int) -> Sequence[Item]:
    item = _listed(context, item)
    parts = parts_of(item)
    if parts is None and isinstance(item, arrays.SEQUENCES):
        own = linear(context, item)
        fits = context.builder.op("eq", own.shape[0], count)
        message = f"expected {count} values to unpack, got {{0}}"
        context.require(fits, ValueError, message, own.shape[0])
        return [own.at((ir.integer(k),)) for k in range(count)]
    if parts is None or len(parts) != count:
        context.refuse(f"expected {count} values to unpack, got {describe(item)}")
    return list(parts)


def range_(context: Context, first: Item, *rest: Item) -> Item:
    if len(rest) > 2:
        context.refuse("range takes one to three integers")
    bounds = [context.integer(item, "a loop's bound") for item in (first, *rest)]
    start, stop, step = (ZERO, bounds[0], ONE) if not rest else (*bounds, ONE)[:3]
    builder, op = context.builder, context.builder.op
    context.require(op("ne", step, 0), ValueError, "the step of range is zero")
    context.require(op("ne", step, ir.INT_MIN), OverflowError, "the step of range is -2**63")
    rising = op("lt", 0, step)
    low, high = builder.select(rising, start, stop), builder.select(rising, stop, start)
    count = op("sub", high, low)
    wrapped: Value = ir.FALSE
    if high.high - low.low > ir.INT_MAX or high.low - low.high <= ir.INT_MIN:
        wrapped = op("and", op("lt", low, high), op("lt", count, 0))
        saturated = builder.select(wrapped, ir.integer(ir.INT_MAX), count)
        count = builder.select(op("lt", low, high), saturated, ZERO)
    if not (isinstance(step, Const) and abs(step.value) == 1):
        stride = op("max", op("abs", op("max", step, -ir.INT_MAX)), 1)
        count = op("add", op("floordiv", op("sub", count, 1), stride), 1)
        (count,) = builder.branch(
            wrapped, lambda: [_count_far_apart(context, low, high, stride)], lambda: [count]
        )

    def at(i: Shape) -> Item:
        position = op("add", op("mul", i[0], step), start)
        if isinstance(rising, Const) and position.low > ir.INT_MIN and isinstance(i[0], ir.Index):
            builder.assume(op("lt", *((position, stop) if rising.value else (stop, position))))
        return plain(position)

    return Iterable((count,), at)


def _count_far_apart(context: Context, low: Value, high: Value, stride: Value) -> Value:
    """The length of a range whose ends differ by more than 64 bits can hold."""
    builder, op = context.builder, context.builder.op
    whole_steps = op("sub", op("floordiv", high, stride), op("floordiv", low, stride))
    one_more = op("lt", op("mod", low, stride), op("mod", high, stride))
    count = op("add", whole_steps, builder.convert(one_more, ir.INT))
    return builder.select(op("le", count, 0), ir.integer(ir.INT_MAX), count)


def are_fixed(*items: Item) -> bool:
    """Whether the elements may be of different kinds, so that a loop over them is unrolled."""
    return any(
        item.is_fixed if isinstance(item, Iterable) else isinstance(item, _FIXED) for item in items
    )


def _wrapping(context: Context, wrapper: Iterable, *sources: Item) -> Item:
    """What `zip` and its like give: a tuple, if all that they wrap is known now."""
    if not are_fixed(*sources):
        return wrapper
    if all(isinstance(source, _FIXED) for source in sources):
        return _unrolled(context, wrapper)
    return replace(wrapper, is_fixed=True)


def enumerate_(context: Context, iterable: Item, start: Item = INT_ZERO) -> Item:
    first, own = context.integer(start, "the start"), linear(context, iterable)
    op = context.builder.op
    numbered = Iterable(own.shape, lambda i: (plain(op("add", i[0], first)), own.at(i)))
    return _wrapping(context, numbered, iterable)


def zip_(context: Context, *iterables: Item, strict: Item = INT_ZERO) -> Item:
    own = [linear(context, item) for item in iterables]
    count = own[0].shape[0] if own else ZERO
    for other in own[1:]:
        (size,) = other.shape
        if constant_of(strict):
            fits = sizes.equal(context.builder, count, size)
            context.require(fits, ValueError, "zip got {0} and {1} elements", count, size)
        count = count if sizes.same(count, size) else context.builder.op("min", count, size)
    zipped = Iterable((count,), lambda i: tuple(each.at(i) for each in own))
    return _wrapping(context, zipped, *iterables)


def reversed_(context: Context, sequence: Item) -> Item:
    own, op = linear(context, sequence), context.builder.op
    last = op("sub", own.shape[0], 1)
    backward = Iterable(own.shape, lambda i: own.at((op("sub", last, i[0]),)))
    return _wrapping(context, backward, sequence)


def map_(context: Context, function: Item, *iterables: Item) -> Item:
    own = linear(context, zip_(context, *iterables))
    mapped = Iterable(own.shape, lambda i: context.call(function, *parts_of(own.at(i)) or ()))
    found = _unrolled(context, mapped)
    if found is mapped and streams.would_draw(context, mapped):
        # An element that is read twice must be the same number.
        return lists.of_rows(context, arrays.gathered(context, mapped), (list,))
    return found


def _unrolled(context: Context, own: Iterable) -> Item:
    parts = known_parts(context, own)
    return own if parts is None else tuple(parts)


def flat(context: Context, view: View) -> Iterable:
    return Iterable(view.shape, lambda i: memory.read(context, view, i), view)
