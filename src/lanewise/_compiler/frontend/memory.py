"""Reading and writing the cells of arrays, and deciding which arrays need memory.

An array expression is lazy: its cells are computed where they are read. That is wrong once it, or
an array that it reads, has been written, and slow if a costly cell is read again. Each of those is
noticed here, and the next attempt at translation then stores that array where it is made.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace

from lanewise._compiler import ir
from lanewise._compiler.cost import Cost
from lanewise._compiler.folding import identity
from lanewise._compiler.frontend import sizes, types
from lanewise._compiler.frontend.context import Context, Unreachable
from lanewise._compiler.frontend.pairs import Pair, parts
from lanewise._compiler.frontend.types import Type
from lanewise._compiler.frontend.values import (
    ONE,
    ZERO,
    Buffer,
    Component,
    Flattened,
    Item,
    Lazy,
    Number,
    Shape,
    Site,
    Storage,
    View,
    items_in,
)
from lanewise._compiler.ir import INT, Block, Const, Value

# A cell that takes more steps than this is stored rather than computed twice.
_MAX_REPEATED_COST, _MAX_PREVIEWED_COST = 3, 160


def allocate(
    context: Context, shape: Shape, type_: Type, site: Site = None, limit: str | None = None
) -> View:
    """An array with unset cells."""
    site = site or context.site
    type_ = type_.stored.computed if site in context.hints.changed else type_.stored
    array = context.builder.scratch("", type_.ir, shape or (ONE,))
    buffer = Buffer(shape or (ONE,), type_, context.tick(), site, array=array, limit=limit)
    return View.of(buffer) if shape else View((buffer,), (), (ZERO,), ())


def inferred(context: Context, shape: Shape, site: Site) -> View:
    """An array of zeros, whose type is that of what is later stored in it."""
    view = allocate(context, shape, context.hints.types.get(site, types.NOTHING), site)
    (buffer,) = view.storages
    assert isinstance(buffer, Buffer)
    buffer.is_inferred = True
    context.builder.fill(buffer.array)
    return view


def settle_type(context: Context, buffer: Storage) -> None:
    """An inferred array that was given nothing holds floats."""
    if buffer.site not in context.hints.types:
        context.hints.types[buffer.site], context.hints.stale = Type(context.floating), True


def each_cell(
    context: Context, shape: Shape, visit: Callable[[Shape], object], in_order: bool = False
) -> None:
    def nest(indices: Shape) -> None:
        if len(indices) == len(shape):
            visit(indices)
            return

        def body(index: ir.Index, _: list[Value]) -> None:
            with context.looping(index), suppress(Unreachable):
                nest((*indices, index))

        context.builder.loop(shape[len(indices)], [], body, parallel=not in_order)

    nest(())


def tabulate(
    context: Context,
    shape: Shape,
    compute: Callable[[Shape], Number],
    label: object = None,
    eagerly: bool = False,
) -> View:
    """The array whose cells `compute` gives. `label` tells apart those made at one place."""
    site, created = (context.site, label or compute.__code__), context.tick()
    frame = replace(context.frames[-1], names=dict(context.names), caller=site)
    with context.within(replace(frame, names=dict(frame.names))):
        context.trying.append((created, site))
        try:
            type_, cost, has_effects, can_fail = _try_out(context, shape, compute)
        finally:
            context.trying.pop()
        # What a `try` or `np.errstate` is to see must happen inside it.
        is_watched = (context.handlers or context.trapped) and (can_fail or cost)
        if eagerly or has_effects or is_watched or site in context.hints.stored:
            array = allocate(context, shape, type_, site)
            each_cell(context, shape, lambda i: write(context, array, i, compute(i)), has_effects)
            return array
    names = {own: dict(own.names) for own in context.frames}
    lazy = Lazy(shape, type_, created, site, compute=compute, frame=frame, names=names)
    lazy.cost, lazy.can_fail = cost, can_fail
    return View.of(lazy)


def _try_out(
    context: Context, shape: Shape, compute: Callable[[Shape], Number]
) -> tuple[Type, int, bool, bool]:
    """A cell's type and cost; whether computing it writes to memory, and whether it can fail."""
    outer, costs = context.trial, [0]
    context.trial = costs
    try:
        with context.builder.inside(Block()) as block:
            type_ = compute(sizes.any_cell(len(shape))).type
    except Unreachable:
        return Type(context.floating), 0, True, True
    finally:
        context.trial = outer
    nodes = list(ir.walk(*block.statements))
    own = {node.array for node in nodes if isinstance(node, ir.Alloc)}
    has_effects = any(isinstance(node, ir.Store) and node.array not in own for node in nodes)
    work = [
        node
        for node in block.statements
        if not isinstance(node, ir.Load | ir.Compute)
        or (isinstance(node, ir.Compute) and node.type != INT)
    ]
    can_fail = any(isinstance(node, ir.Check | ir.Bound) for node in nodes)
    return type_.stored, Cost(work)({}) + sum(costs), has_effects, can_fail


def snapshot(context: Context, view: View, label: object = "copy") -> View:
    """A copy, which takes memory only if one of the two is then written."""
    return tabulate(context, view.shape, lambda i: read(context, view, i), label)


def component(context: Context, view: View, place: int) -> View:
    """A view of the real parts, at place 0, or of the imaginary ones."""
    own = Component(
        view.shape, view.type.part.computed, context.tick(), base=view, is_imag=place > 0
    )
    return replace(View.of(own), is_cell=view.is_cell)


def _read_component(context: Context, own: Component, place: Shape) -> Number:
    if not own.base.type.is_complex:
        return Number(Const(0, own.type.ir), own.type)
    return Number(parts(read(context, own.base, place).value)[own.is_imag], own.type)


def _write_component(
    context: Context, own: Component, place: Shape, number: Number, mode: ir.StoreMode
) -> None:
    if not own.base.type.is_complex:
        context.refuse("this array is real, so its .imag cannot be set; give it a complex dtype")
    # Adding -0.0 changes no number.
    both: list[Value] = [Const(-0.0, own.type.ir)] * 2
    both = list(parts(read(context, own.base, place).value)) if mode == "set" else both
    both[own.is_imag] = context.convert(number, own.type)
    write(context, own.base, place, Number(Pair(*both), own.type.complex), mode)


def locate(context: Context, view: View, indices: Sequence[Value]) -> Shape:
    """A cell's place in the storage."""
    op, place = context.builder.op, list(view.starts)
    for index, steps in zip(indices, view.steps, strict=False):
        for axis, step in enumerate(steps):
            if step is not ZERO:
                moved = index if step is ONE else op("mul", index, step)
                place[axis] = moved if place[axis] is ZERO else op("add", moved, place[axis])
    return tuple(place)


def unravel(context: Context, position: Value, shape: Shape) -> Shape:
    op, indices = context.builder.op, []
    for size in reversed(shape[1:]):
        indices.append(op("mod", position, op("max", size, 1)))
        position = op("floordiv", position, op("max", size, 1))
    return (position, *reversed(indices))[: len(shape)]


def _dispatch(
    context: Context, view: View, access: Callable[[Storage], list[Value]], first: int = 0
) -> list[Value]:
    if first == len(view.storages) - 1:
        return access(view.storages[first])
    return context.builder.branch(
        context.builder.op("eq", view.choice, first),
        lambda: access(view.storages[first]),
        lambda: _dispatch(context, view, access, first + 1),
    )


def read(context: Context, view: View, indices: Sequence[Value] = ()) -> Number:
    """The indices are in range."""
    place, type_ = locate(context, view, indices), view.type

    def load(storage: Storage) -> list[Value]:
        if isinstance(storage, Component):
            number = _read_component(context, storage, place)
        elif isinstance(storage, Flattened):
            number = read(context, storage.base, unravel(context, place[0], storage.base.shape))
        elif isinstance(storage, Lazy):
            number = _compute(context, storage, place)
        else:
            assert isinstance(storage, Buffer)
            _note_read(context, storage, place)
            loaded = context.builder.load(storage.array, place)
            number = Number(context.builder.convert(loaded, storage.type.ir), storage.type)
        return [context.convert(number, type_)]

    return Number(_dispatch(context, view, load)[0], type_)


def _compute(context: Context, lazy: Lazy, place: Shape) -> Number:
    builder, hints = context.builder, context.hints
    if context.trial is not None:
        context.trial.append(lazy.cost)
    if context.trial is not None or lazy.site in hints.stored:
        # Only the type matters: this is a trial, or the attempt is stale.
        return Number(Value(lazy.type.ir), lazy.type)
    if lazy.can_fail and any(handler.started > lazy.created for handler in context.handlers):
        hints.learn(hints.stored, lazy.site)
    if lazy.last_read is not None:
        block, cell, number, when = lazy.last_read
        is_same = list(map(identity, cell)) == list(map(identity, place))
        if block is builder.block and is_same and when > context.last_write:
            return number
    charged = [loop for _, loops in context.computing for loop in loops]
    repeats = [
        loop
        for loop in context.loops
        if loop.started > lazy.created and loop not in charged and not _follows(place, loop.counter)
    ]
    # A few single cells, such as the first before a search for the largest, are no second pass.
    if not context.is_previewing or lazy.cost > _MAX_PREVIEWED_COST:
        lazy.reads += 0.25 if all(isinstance(index, Const) for index in place) else 1
    if lazy.cost > _MAX_REPEATED_COST and (repeats or lazy.reads > 1.5):
        hints.learn(hints.stored, lazy.site)
        if lazy.reads > 1.5:
            return Number(Value(lazy.type.ir), lazy.type)
    context.computing.append((lazy, repeats))
    try:
        with _as_when_made(context, lazy):
            number = Number(context.convert(lazy.compute(place), lazy.type), lazy.type)
    finally:
        context.computing.pop()
    lazy.last_read = builder.block, place, number, context.tick()
    return number


@contextmanager
def _as_when_made(context: Context, lazy: Lazy) -> Iterator[None]:
    now = {frame: frame.names for frame in lazy.names}
    for frame, names in lazy.names.items():
        frame.names = names
    try:
        with context.within(replace(lazy.frame, names=dict(lazy.frame.names))):
            yield
    finally:
        for frame, names in now.items():
            frame.names = names


def _follows(values: Sequence[Value], index: Value, depth: int = 8) -> bool:
    return any(
        value is index
        or (
            depth > 0
            and isinstance(value, ir.Compute | ir.Bound | ir.Load)
            and _follows(ir.operands(value), index, depth - 1)
        )
        for value in values
    )


def _note_read(context: Context, buffer: Buffer, place: Shape) -> None:
    is_own_cell = context.overwriting is not None and context.overwriting[1:] == (
        buffer,
        *map(identity, place),
    )
    for lazy, _ in context.computing:
        if lazy.created < buffer.created:
            continue
        if buffer.written > lazy.created:
            context.hints.learn(context.hints.stored, lazy.site)
            return
        # A cell that is read just before it is overwritten is not seen by a later pass.
        when = context.overwriting[0] if context.overwriting and is_own_cell else context.tick()
        buffer.readers[lazy] = max(buffer.readers.get(lazy, 0), when)


def _note_write(context: Context, storage: Storage) -> None:
    hints = context.hints
    context.last_write = context.tick()
    if isinstance(storage, Buffer):
        storage.written = context.last_write
        for lazy, when in storage.readers.items():
            if any(lazy.created < loop.started < when for loop in context.loops):
                hints.learn(hints.stored, lazy.site)


def write(
    context: Context,
    view: View,
    indices: Sequence[Value],
    number: Number,
    mode: ir.StoreMode = "set",
) -> None:
    place, hints = locate(context, view, indices), context.hints

    def store(storage: Storage) -> list[Value]:
        if isinstance(storage, Component):
            _write_component(context, storage, place, number, mode)
            return []
        if isinstance(storage, Flattened):
            inner = unravel(context, place[0], storage.base.shape)
            write(context, storage.base, inner, number, mode)
            return []
        _note_write(context, storage)
        is_copy = mode == "set" and number.type.origin == storage.type.origin
        is_inferred = isinstance(storage, Buffer) and storage.is_inferred
        if storage.type.origin and not is_copy and not is_inferred:
            hints.learn(hints.changed, storage.site)
        if not isinstance(storage, Buffer) or storage.array.role == "input":
            if storage.site is None:
                context.refuse("a global or closure array is read-only; change a .copy() of it")
            hints.learn(hints.stored, storage.site)
            return []
        if storage.is_inferred:
            infer(context, storage, number.type if mode == "set" else number.type.computed)
        context.builder.store(storage.array, place, _as_element(context, storage, number), mode)
        return []

    _dispatch(context, view, store)


def infer(context: Context, output: Buffer, type_: Type) -> None:
    """Let an output's type grow to hold `type_`."""
    hints = context.hints
    if type_ == types.NOTHING:
        return
    if type_.is_float:
        type_ = Type(context.floating, origin=type_.origin)
    type_ = Type(context.floating).complex if type_.is_complex else type_
    known = hints.types.get(output.site)
    needed = types.unified(known, type_.stored) if known else type_.stored
    hints.types[output.site] = output.type = needed
    hints.stale |= needed != known


def _as_element(context: Context, buffer: Buffer, number: Number) -> Value:
    type_ = buffer.type
    if number.type.is_complex and not type_.is_complex:
        context.refuse("cannot store a complex number in a real array; give it dtype=complex")
    if type_.is_complex:
        # An inferred array has only now become complex if it lacks the axis of the parts.
        is_ready = len(buffer.array.shape) > len(buffer.shape)
        return context.convert(number, type_) if is_ready else ir.Undefined(buffer.array.type)
    if buffer.array.type != INT or type_.ir != INT:
        return context.builder.convert(context.convert(number, type_), buffer.array.type)
    if context.wraps and not number.type.is_float:
        return context.builder.convert(number.value, INT)
    if buffer.is_inferred and type_.origin is None and type_.kind != "cast":
        return context.fit(number, "int64")
    return context.fit(number, buffer.limit or type_.name)


def can_add_in_place(view: View, change: Type) -> bool:
    """Whether the sum has the type of the cells, and needs no check."""
    type_ = view.type.computed
    return (
        type_.name not in ("bool", "uint64")
        and type_.kind != "cast"
        and types.promoted(type_, change) == type_
        and all(
            storage.type.computed == type_ and not getattr(storage, "limit", None)
            for storage in view.storages
        )
    )


def overwrite(context: Context, target: View, visit: Callable[[Shape], object]) -> None:
    """Visit each cell of `target`. A visit writes that cell, and may first read it."""
    before = context.tick()

    def one(indices: Shape) -> None:
        outer, place = context.overwriting, locate(context, target, indices)
        context.overwriting = (before, *target.storages, *map(identity, place))
        try:
            visit(indices)
        finally:
            context.overwriting = outer

    each_cell(context, target.shape, one)


def roots_of(view: View) -> frozenset[Storage]:
    """Two arrays may share cells in Python only if they share one of these."""
    found: set[Storage] = set()
    for storage in view.storages:
        found |= {storage} | storage.origins
        if isinstance(storage, Flattened):
            found |= roots_of(storage.base)
    return frozenset(found)


def may_share(context: Context, copy: View, roots: frozenset[Storage]) -> None:
    """Note that `copy` stands for an array that Python may not have copied."""
    copy.storages[0].origins |= roots
    context.has_shared |= bool(roots)


def views_in(item: Item) -> Iterator[View]:
    return (own for own in items_in(item) if isinstance(own, View))


def _cells_of(view: View) -> set[Storage]:
    inner = (_cells_of(s.base) if isinstance(s, Flattened) else {s} for s in view.storages)
    return set().union(*inner)


def check_unshared(context: Context, target: View) -> None:
    """Refuse a write that Python would show through another name, where we have made a copy."""
    if not context.has_shared:
        return
    roots, own = roots_of(target), _cells_of(target)
    held = [pair for frame in context.frames for pair in frame.names.items()]
    held += [(output.array.name, View.of(output)) for output in context.outputs]
    held += context.pinned
    for name, item in held:
        for view in views_in(item) if not isinstance(item, Number) else ():
            if own.isdisjoint(_cells_of(view)) and not roots.isdisjoint(roots_of(view)):
                object_to_sharing(context, name)


def object_to_sharing(context: Context, other: str) -> None:
    context.object_to(
        f"this array may or may not share its cells with {other}, since one of them came out of "
        "a branch, a loop, a list or a reshape; write to a .copy() of it"
    )


def is_zero(value: Value) -> bool:
    return isinstance(value, Const) and value.value == 0
