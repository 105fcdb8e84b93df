"""Where each lane picks its own row of a shared table, neighbouring cells move together.

One short load for each lane and a few shuffles beat a gather for each column.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any, TypeVar

from lanewise._compiler import ir
from lanewise._compiler.folding import identity
from lanewise._compiler.ir import Block, Const
from lanewise._devices.cpu.codegen.llvm_text import Function, Operand
from lanewise._devices.cpu.codegen.memory import Memory

_MAX_BYTES = 16

Thing = TypeVar("Thing")


def row_of(access: ir.Load | ir.Store) -> tuple[Any, int | None]:
    """What is equal for the cells of one row, and the column if it is a constant."""
    *others, last = access.indices or [ir.TRUE]
    if isinstance(last, Const):
        return (access.array, *map(identity, others)), int(last.value)
    return (access.array, *map(identity, others), last), None


def runs(cells: Iterable[tuple[int, Thing]], size: int) -> Iterator[list[Thing]]:
    """Things in neighbouring columns, as many at a time as fit in a short vector."""
    run: list[Thing] = []
    last = 0
    for column, thing in sorted(cells, key=lambda cell: cell[0]):
        if run and (column != last + 1 or len(run) * size == _MAX_BYTES):
            yield run
            run = []
        run.append(thing)
        last = column
    if run:
        yield run


def neighbouring_loads(
    block: Block, memories: dict[ir.Array, Memory], varying: Collection[Any]
) -> dict[ir.Load, list[ir.Load]]:
    """Each load that has any, with its run. They are in range together, as they share a row."""
    rows: dict[Any, list[tuple[int, ir.Load]]] = defaultdict(list)
    for node in block.statements:
        if not isinstance(node, ir.Load) or node.array.role != "input":
            continue
        (row, column), memory = row_of(node), memories[node.array]
        if column is None or memory.lanes or not any(i in varying for i in node.indices):
            continue
        # A check between two loads may be all that keeps the second within the row.
        length = node.array.shape[-1]
        if memory.storage.size >= 4 and memory.is_dense(-1) and 0 <= column < length.low:
            rows[row].append((column, node))
    found = (
        run for own in rows.values() for run in runs(own, memories[own[0][1].array].storage.size)
    )
    return {load: run for run in found if len(run) > 1 for load in run}


def load_run(
    memory: Memory, indices: Sequence[Operand], mask: Operand | None, count: int
) -> list[Operand]:
    """`count` cells from each lane's `indices` on."""
    f, storage, tile = memory.f, memory.storage, 2 if count == 2 else 4
    places = memory.places(indices, mask)
    pieces = [f.load(storage.raw, f.extract(places, lane), count) for lane in range(places.lanes)]
    whole = f.concatenate([_resized(f, piece, tile) for piece in pieces])
    columns = (f.shuffle(whole, whole, range(k, whole.lanes, tile)) for k in range(count))
    return [storage.decode(f, column) for column in columns]


def by_lanes(f: Function, columns: Sequence[Operand]) -> Operand:
    """One vector in which each lane's cells lie together. Three take the room of four."""
    lanes, tile = columns[0].lanes, 4 if len(columns) == 3 else len(columns)
    whole = f.concatenate([*columns, columns[-1]][:tile])
    picks = [column * lanes + lane for lane in range(lanes) for column in range(tile)]
    return f.shuffle(whole, whole, picks)


def _resized(f: Function, piece: Operand, lanes: int) -> Operand:
    unset = Operand(piece.element, piece.lanes, "poison")
    return piece if piece.lanes == lanes else f.shuffle(piece, unset, range(lanes))
