"""Makes explicit what outputs promise: zeros to start with, full precision, and shared sums."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace

from lanewise._compiler import ir
from lanewise._compiler.folding import identity, is_constant
from lanewise._compiler.ir import Array, Block, Program
from lanewise._compiler.passes.induction import Induction
from lanewise._compiler.rewriter import Rewriter


def uses_of(array: Array, *statements: ir.Statement) -> set[str]:
    """Which of "load", "set" and "add" the statements do to `array`."""
    return {
        "load" if isinstance(node, ir.Load) else "set" if node.mode == "set" else "add"
        for node in ir.walk(*statements)
        if isinstance(node, ir.Load | ir.Store) and node.array is array
    }


def is_complete(array: Array, body: Block) -> bool:
    """Whether each cell is stored exactly once, and never read."""
    return array.complete or _axes_covered(array, body, ()) is not None


def _axes_covered(
    array: Array, block: Block, counters: tuple[ir.Index, ...], only: bool = True
) -> tuple[int, ...] | None:
    """The axis that each enclosing loop runs along, if the block stores the rest of that slice.

    Those stores come before any other use of the slice, and are its `only` use if that is asked.
    """
    touching = [node for node in block.statements if uses_of(array, node)]
    if not touching:
        return None
    node, *later = touching
    axes = _axes_stored(array, node, counters, only)
    accesses = [n for n in ir.walk(*later) if isinstance(n, ir.Load | ir.Store)]
    keeps_to_slice = all(
        access.indices[axis] is counter
        for access in accesses
        if access.array is array
        for axis, counter in zip(axes or (), counters, strict=False)
    )
    return axes if keeps_to_slice and not (only and later) else None


def _axes_stored(
    array: Array, node: ir.Statement, counters: tuple[ir.Index, ...], only: bool
) -> tuple[int, ...] | None:
    if isinstance(node, ir.If):
        then, orelse = (_axes_covered(array, side, counters, only) for side in ir.blocks_of(node))
        # Passes that take different sides must still store to different slices.
        return then if then == orelse else None
    if isinstance(node, ir.Loop) and node.alive is None:
        axes = _axes_covered(array, node.body, (*counters, node.index), only)
        return axes and axes[:-1]
    if not isinstance(node, ir.Store) or node.mode != "set" or len(counters) != len(array.shape):
        return None
    axes = tuple(
        axis
        for counter in counters
        for axis, (index, size) in enumerate(zip(node.indices, array.shape, strict=True))
        if index is counter and counter.count and identity(counter.count) == identity(size)
    )
    return axes if len(axes) == len(counters) == len(set(node.indices)) else None


def first_stores(block: Block) -> Iterator[ir.Store]:
    """Stores to the block's own scratch arrays that only ever meet unset cells."""
    unset: set[Array] = set()
    for statement in block.statements:
        if isinstance(statement, ir.Alloc):
            unset.add(statement.array)
            continue
        nodes = list(ir.walk(statement)) if unset else []
        stores = [node for node in nodes if isinstance(node, ir.Store) and node.array in unset]
        loops = [Induction(node) for node in nodes if stores and isinstance(node, ir.Loop)]
        for store in stores:
            is_alone = sum(other.array is store.array for other in stores) == 1
            if is_alone and all(x.owning(store.array) for x in loops if store.array in x.changed):
                yield store
        unset -= {store.array for store in stores}


def drop_dead_fills(program: Program) -> Program:
    """Leave out a loop that only stores to an array, if all its cells are set again before use."""

    def prune(block: Block) -> Block:
        kept: list[ir.Statement] = []
        touched = [_arrays_of(node) for node in block.statements]
        for place, node in enumerate(block.statements):
            if array := _filled(node):
                later = zip(block.statements[place + 1 :], touched[place + 1 :], strict=True)
                uses = Block([statement for statement, arrays in later if array in arrays])
                if _axes_covered(array, uses, (), False) == ():
                    continue
            if isinstance(node, ir.If):
                node = replace(node, then=prune(node.then), orelse=prune(node.orelse))
            kept.append(replace(node, body=prune(node.body)) if isinstance(node, ir.Loop) else node)
        return Block(kept, block.yields)

    return replace(program, body=prune(program.body))


def _arrays_of(statement: ir.Statement) -> set[Array]:
    return {node.array for node in ir.walk(statement) if isinstance(node, ir.Load | ir.Store)}


def _filled(node: ir.Statement) -> Array | None:
    """The array, if the statement is a nest of loops around nothing but one store."""
    while isinstance(node, ir.Loop) and len(node.body.statements) == 1 and not node.carried:
        (node,) = node.body.statements
        if isinstance(node, ir.Store):
            return node.array
    return None


def settle(program: Program, summed: Sequence[bool], covered: Collection[Array] = ()) -> Program:
    """After this, an output starts unset, unless it is `summed`, and a narrow one is never read.

    The program is known to set every cell of the `covered` outputs.
    """
    if not any(summed) and all(array.complete for array in program.outputs):
        return replace(program)
    settler = _Settler()
    builder, shadows, finals = settler.builder, [], []
    for array, is_summed in zip(program.outputs, summed, strict=True):
        uses = uses_of(array, *program.body.statements)
        complete = is_complete(array, program.body)
        final = replace(array, complete=complete and not is_summed, summed=is_summed)
        if is_summed:
            final.dtype = array.type
            direct = complete or uses <= {"add"}
        else:
            direct = array.dtype == array.type or uses <= {"set"}
        settler.arrays[array] = (
            final if direct else builder.scratch(array.name, array.type, array.shape)
        )
        if not direct:
            shadows.append((settler.array(array), final))
        if not direct or not (complete or is_summed or array in covered):
            builder.fill(settler.array(array))
        finals.append(final)
    settler.block(program.body)
    for shadow, final in shadows:
        builder.copy(shadow, final, "add" if final.summed else "set")
    return replace(settler.finish(program), outputs=finals)


class _Settler(Rewriter):
    def store(self, old: ir.Store) -> None:
        if old.mode != "set" or not self.array(old.array).summed:
            super().store(old)
        elif not is_constant(old.value, 0):
            super().store(replace(old, mode="add"))
