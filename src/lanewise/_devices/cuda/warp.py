"""Finds the loops whose passes a warp's 32 lanes may divide. Every lane repeats all other code."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence

from lanewise._compiler import ir
from lanewise._compiler.cost import Cost, evaluate
from lanewise._compiler.ir import Array, Compute, Loop, Statement, Value
from lanewise._compiler.passes.accumulators import accumulators

WARP = 32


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
    nodes = list(ir.walk(loop))
    # A lane that failed would leave the others waiting for it.
    if any(isinstance(n, ir.Check | ir.Bound | ir.Alloc | ir.Push | ir.Pop) for n in nodes):
        return False
    if len(accumulators(loop)) != len(loop.carried):
        return False
    inner = {value for node in nodes for value in ir.definitions(node)}
    for array in {node.array for node in nodes if isinstance(node, ir.Store)}:
        accesses = [n for n in nodes if isinstance(n, ir.Load | ir.Store) and n.array is array]
        modes = {n.mode if isinstance(n, ir.Store) else "load" for n in accesses}
        if array in atomic and modes <= {"add", "sum"}:
            continue
        is_owned = any(
            len(set(indices)) == 1 and _steps_with(indices[0], loop, inner)
            for indices in zip(*(access.indices for access in accesses), strict=True)
        )
        if not is_owned and not (loop.parallel and modes == {"set"}):
            return False
    return True


def _steps_with(index: Value, loop: Loop, inner: Collection[Value]) -> bool:
    """Whether it is the loop's counter, plus something that the loop does not change."""
    if isinstance(index, Compute) and index.op == "add":
        moving = [arg for arg in index.args if arg in inner]
        return len(moving) == 1 and _steps_with(moving[0], loop, inner)
    return index is loop.index


def coalesced_axes(loop: Loop) -> Iterator[tuple[Array, int]]:
    """The axes along which neighbouring lanes would touch neighbouring cells."""
    nodes = list(ir.walk(loop))
    inner = {value for node in nodes for value in ir.definitions(node)}
    for node in nodes:
        if isinstance(node, ir.Load | ir.Store):
            for axis, index in enumerate(node.indices):
                if _steps_with(index, loop, inner):
                    yield node.array, axis


def gain(
    statements: Sequence[Statement], shared: Collection[Loop], known: Mapping[Value, int]
) -> int:
    """The steps that the lanes share, less those they repeat. A branch counts its best side."""
    total = 0
    for node in statements:
        if isinstance(node, ir.If):
            total += max(gain(block.statements, shared, known) for block in ir.blocks_of(node))
        elif isinstance(node, Loop):
            count = None if node.index.count is None else evaluate(node.index.count, known)
            count = WARP if count is None else max(count, 0)
            inside = {**known, node.index: count // 2}
            if node in shared and count >= WARP:
                total += Cost([node])(known)
            else:
                total += count * gain(node.body.statements, shared, inside)
        else:
            total -= 1
    return total
