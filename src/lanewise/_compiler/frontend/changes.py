"""Changes to lists, dicts and objects, whose parts are known while compiling.

A branch or a loop is a scope. It undoes what changed in it, and merges that as it merges names.
Any other block, such as a lazy array's, is a region of its own, in which nothing older may change.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

from lanewise._compiler import ir
from lanewise._compiler.frontend.context import Context, Scope
from lanewise._compiler.frontend.values import Changing, Fields, Item, describe, items_in

Thing = TypeVar("Thing", bound=Changing)


def _region(context: Context) -> ir.Block:
    block = context.builder.block
    for own in reversed(context.scopes):
        if own.block is not block:
            break
        block = own.outer
    return block


def made(context: Context, thing: Thing) -> Thing:
    thing.created, thing.region = context.tick(), _region(context)
    thing.site = thing.site or context.site
    return thing


def is_at_home(context: Context, thing: Changing) -> bool:
    """Whether this code runs exactly once for each time that `thing` was made."""
    is_inner = not context.scopes or context.scopes[-1].started < thing.created
    return is_inner and thing.region is _region(context) and not thing.is_copied


def note_read(context: Context, item: Item) -> None:
    """A lazy array that reads a list, a dict or an object must be stored before that changes."""
    for thing in items_in(item):
        if isinstance(thing, Changing):
            thing.readers += [site for when, site in context.trying if when > thing.created]


def touch(context: Context, thing: Changing) -> None:
    for site in set(thing.readers) - context.hints.stored:
        context.hints.learn(context.hints.stored, site)


def editable(context: Context, thing: Fields) -> dict[Any, Item]:
    """The parts of a dict or an object, which are about to change."""
    noun = describe(thing)  # type: ignore[arg-type]
    if thing.region is None:
        context.refuse_change(f"{noun} from outside the kernel is read-only; change a copy of it")
    if thing.is_copied or thing.region is not _region(context):
        context.refuse_change(
            f"{noun} cannot change here, since it may have another name, or this is a "
            "comprehension or lw.grid; make a new one, or write a for loop"
        )
    touch(context, thing)
    if context.scopes and context.scopes[-1].started > thing.created:
        context.scopes[-1].before.setdefault(thing, thing.parts)
    thing.parts = dict(thing.parts)
    return thing.parts


@contextmanager
def scope(context: Context, outer: ir.Block) -> Iterator[dict[Fields, dict[Any, Item]]]:
    """Afterwards, what it gives holds the parts that the scope left in each thing it changed."""
    own = Scope(context.builder.block, outer, context.tick(), {})
    left: dict[Fields, dict[Any, Item]] = {}
    context.scopes.append(own)
    try:
        yield left
    finally:
        context.scopes.pop()
        for thing, parts in own.before.items():
            touch(context, thing)
            left[thing], thing.parts = thing.parts, parts
