"""Finds the loops whose passes a warp's 32 lanes may divide. Every lane repeats all other code."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence

from lanewise._compiler import ir
from lanewise._compiler.cost import Cost, evaluate
from lanewise._compiler.ir import Array, Loop, Statement, Value
from lanewise._compiler.passes.induction import Induction
from lanewise._compiler.passes.reductions import find_reductions

WARP = 32
BLOCK_THREADS = 4 * WARP


def shared_loops(
    statements: Sequence[Statement], atomic: Collection[Array], skipped: Collection[Loop] = ()
) -> Iterator[Loop]:
    """The long loops that can be shared. In a nest it takes the innermost, to coalesce accesses."""
    for node in statements:
        blocks = ir.blocks_of(node)
        inner = [loop for b in blocks for loop in shared_loops(b.statements, atomic, skipped)]
        if inner:
            yield from inner
        elif isinstance(node, Loop) and node not in skipped and _can_share(node, atomic):
            yield node


def _can_share(loop: Loop, atomic: Collection[Array]) -> bool:
    if loop.index.count is None or loop.alive is not None or loop.index.high < WARP - 1:
        return False
    induction = Induction(loop)
    # A lane that failed would leave the others waiting for it.
    if any(
        isinstance(n, ir.Check | ir.Bound | ir.Alloc | ir.Push | ir.Pop) for n in induction.nodes
    ):
        return False
    if find_reductions(loop) is None:
        return False
    for array in induction.changed:
        modes = {n.mode if isinstance(n, ir.Store) else "load" for n in induction.accesses[array]}
        adds_atomically = array in atomic and modes <= {"add", "sum"}
        if not (adds_atomically or induction.owning(array) or (loop.parallel and modes == {"set"})):
            return False
    return True


def coalesced_axes(loop: Loop) -> Iterator[tuple[Array, int]]:
    """The axes along which neighbouring lanes would touch neighbouring cells."""
    induction = Induction(loop)
    for array, accesses in induction.accesses.items():
        for access in accesses:
            for axis, index in enumerate(access.indices):
                if induction.step(index) in (1, -1):
                    yield array, axis


def gain(
    statements: Sequence[Statement], shared: Collection[Loop], known: Mapping[Value, int]
) -> int:
    """The steps that the lanes share, less those they repeat. A branch counts its best side."""
    total = 0
    for node in statements:
        if isinstance(node, ir.If):
            total += max(gain(block.statements, shared, known) for block in ir.blocks_of(node))
        elif isinstance(node, Loop):
            count = evaluate(node.index.count, known)
            count = WARP if count is None else max(count, 0)
            inside = {**known, node.index: count // 2}
            if node in shared and count >= WARP:
                total += Cost([node])(known)
            else:
                total += count * gain(node.body.statements, shared, inside)
        else:
            total -= 1
    return total
