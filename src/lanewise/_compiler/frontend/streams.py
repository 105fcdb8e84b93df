"""An item's stream of random numbers while it is translated. `draws` says what it gives."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from lanewise._compiler import draws, ir
from lanewise._compiler.builder import Builder
from lanewise._compiler.frontend import sizes
from lanewise._compiler.frontend.context import Context, Stream
from lanewise._compiler.frontend.values import ONE, ZERO, Iterable, Shape
from lanewise._compiler.ir import INT, Array, Block, Value

_COUNTER = "<draws>"


def _operator(name: str) -> Callable[[Word, Word | int], Word]:
    def apply(a: Word, b: Word | int) -> Word:
        return Word(a.builder, a.builder.op(name, a.value, b.value if isinstance(b, Word) else b))

    return apply


class Word:
    """An integer on which Python's operators build IR."""

    def __init__(self, builder: Builder, value: Value) -> None:
        self.builder, self.value = builder, value

    __add__, __sub__, __mul__ = map(_operator, ("add", "sub", "mul"))
    __and__, __xor__, __lshift__, __rshift__ = map(_operator, ("and", "xor", "shl", "shr"))


def start(context: Context, key: Sequence[Value], place: Value) -> None:
    counter = context.builder.scratch(_COUNTER, INT, (ONE,))
    context.builder.store(counter, (ZERO,), ZERO)
    context.stream = Stream(tuple(key), place, counter)


def start_seeded(context: Context, seed: Array, place: Array) -> None:
    builder = context.builder
    *key, offset = (builder.load(seed, [ir.integer(k)]) for k in range(3))
    start(context, key, builder.op("add", builder.load(place, ()), offset))


def start_unseeded(context: Context) -> None:
    """Such a program shows the shapes and types of a call, and cannot be run."""
    message = "this kernel draws random numbers, and was run here with no seed"
    context.require(ir.FALSE, NotImplementedError, message)
    start(context, (ZERO, ZERO), ZERO)


def reserve(context: Context, count: Value) -> tuple[Stream, Value]:
    """The stream, and the number of the first of `count` draws."""
    stream, builder = context.stream, context.builder
    if stream is None:
        context.refuse("name a random function in full where it is used, as in np.random.normal()")
    first = builder.load(stream.counter, (ZERO,))
    builder.store(stream.counter, (ZERO,), count, "add")
    return stream, first


def would_draw(context: Context, elements: Iterable) -> bool:
    if context.stream is None:
        return False
    with context.builder.inside(Block()) as trial:
        elements.at(sizes.any_cell(len(elements.shape)))
    return any(_draws(node, context.stream.counter) for node in trial.statements)


def block(context: Context, stream: Stream, kind: str, number: Value) -> Sequence[Word]:
    own, place, *key = (Word(context.builder, v) for v in (number, stream.place, *stream.key))
    return draws.block(kind, own, place, key)


def position(context: Context, shape: Shape, cell: Shape) -> Value:
    """The number of a cell in C order."""
    op, found = context.builder.op, ZERO
    for size, index in zip(shape, cell, strict=True):
        found = op("add", op("mul", found, size), index) if found is not ZERO else index  # type: ignore[assignment]
    return found


@contextmanager
def forking(context: Context, shape: Shape) -> Iterator[Callable[[Shape], None]]:
    """Around a user's `lw.grid`. It gives the function that starts an iteration's own stream."""
    outer = context.stream
    if outer is None or context.frames[-1].blame:
        yield lambda _: None
        return
    key = [word.value for word in block(context, outer, "key", reserve(context, ONE)[1])[:2]]
    try:
        yield lambda cell: start(context, key, position(context, shape, cell))
    finally:
        context.stream = outer


def count_ahead(block: Block, counters: tuple[Array, ...] = ()) -> None:
    """Where each pass of a loop draws as often, work out its first draw from its index.

    The passes then need nothing from each other, so they can fill a vector or be run again.
    """
    statements: list[ir.Statement] = []
    for node in block.statements:
        if isinstance(node, ir.Alloc) and node.array.name == _COUNTER:
            counters = (node.array,)
        before, within, after = Builder(), Builder(), Builder()
        for counter in counters if isinstance(node, ir.Loop) else ():
            _count_passes(node, counter, before, within, after)
        for inner in ir.blocks_of(node):
            count_ahead(inner, counters)
            inner.statements[:0] = within.block.statements
        statements += [*before.block.statements, node, *after.block.statements]
    block.statements[:] = statements


def _count_passes(
    loop: Any, counter: Array, before: Builder, within: Builder, after: Builder
) -> None:
    if not _draws(loop, counter):
        return
    loop.parallel = False
    step = _draws_in(loop.body, counter, sizes.Hoister(before, loop.index.serial, {}))
    if step is None:
        return
    first = before.load(counter, (ZERO,))

    def set_after(builder: Builder, passes: Value) -> None:
        builder.store(counter, (ZERO,), builder.op("add", builder.op("mul", passes, step), first))

    set_after(within, loop.index)
    if loop.alive is None and loop.index.count is not None:
        set_after(after, after.op("max", loop.index.count, 0))


def _draws(statement: ir.Statement, counter: Array) -> bool:
    return any(isinstance(node, ir.Store) and node.array is counter for node in ir.walk(statement))


def _draws_in(block: Block, counter: Array, hoister: sizes.Hoister) -> Value | None:
    """None if that may differ from one pass to the next."""
    op = hoister.builder.op
    total: Value = ZERO
    for node in block.statements:
        if not _draws(node, counter):
            continue
        own = hoister.exactly(node.value) if isinstance(node, ir.Store) else None
        if isinstance(node, ir.Loop) and node.alive is None and node.index.count is not None:
            each, count = _draws_in(node.body, counter, hoister), hoister.exactly(node.index.count)
            own = each and count and op("mul", op("max", count, 0), each)
        if own is None:
            return None
        total = op("add", total, own)
    return total
