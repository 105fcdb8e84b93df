"""How much scratch and tape a worker needs, where that can be known before the launch."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Hashable, Mapping, Sequence
from typing import NamedTuple

from lanewise._compiler import ir
from lanewise._compiler.ir import Array, Statement, Value
from lanewise._devices.cuda.limits import Limits
from lanewise._dtypes import ITEMSIZE

_MAX_UNCHECKED_BYTES = 2**26
_FIRST_GUESS = 256


class Region(NamedTuple):
    """Each worker's cells for one array or tape. If `checked`, they may prove too few."""

    itemsize: int
    capacity: int
    checked: bool


def stack_of(slot: ir.Slot) -> Hashable:
    """A tape is kept as one stack for each type, so that a stack is a plain array."""
    return slot.tape, slot.type


class SizeBounds:
    def __init__(self, statements: Sequence[Statement], known: Mapping[Value, int]) -> None:
        self._limits = Limits(known)
        self._statements = statements
        self._pushes = self._count_pushes(statements)

    def scratch(self, array: Array) -> Region:
        return _region(array.type, math.prod(self._most(size) for size in array.shape))

    def tape(self, slot: ir.Slot) -> Region:
        return _region(slot.type, self._pushes[stack_of(slot)])

    def may_grow(self) -> bool:
        """Whether some region may prove too small."""
        return any(
            (
                self.tape(node.slot) if isinstance(node, ir.Push) else self.scratch(node.array)
            ).checked
            for node in ir.walk(*self._statements)
            if isinstance(node, ir.Push | ir.Alloc)
        )

    def _count_pushes(self, statements: Sequence[Statement]) -> Counter[Hashable]:
        """No stack grows by more than this while the statements run."""
        counts = Counter(stack_of(node.slot) for node in statements if isinstance(node, ir.Push))
        for node in statements:
            for block in ir.blocks_of(node):
                inner = self._count_pushes(block.statements)
                if inner and isinstance(node, ir.Loop):
                    for stack in _stacks_left_filled(node):
                        inner[stack] *= self._most_passes(node)
                counts.update(inner)
        return counts

    def _most_passes(self, loop: ir.Loop) -> int:
        passes = ir.INT_MAX if loop.index.count is None else self._most(loop.index.count)
        # A loop that ends early rarely nears a large limit, so its tape starts small and grows.
        return ir.INT_MAX if loop.alive is not None and passes > 4 * _FIRST_GUESS else passes

    def _most(self, value: Value) -> int:
        return max(self._limits.of(value).high, 0)


def _stacks_left_filled(loop: ir.Loop) -> set[Hashable]:
    """The stacks on which a pass leaves values for code after the loop."""
    nodes = list(ir.walk(loop))
    popped = {node.slot for node in nodes if isinstance(node, ir.Pop)}
    return {stack_of(n.slot) for n in nodes if isinstance(n, ir.Push) and n.slot not in popped}


def _region(type_: str, cells: int) -> Region:
    is_known = cells * ITEMSIZE[type_] <= _MAX_UNCHECKED_BYTES
    return Region(ITEMSIZE[type_], cells if is_known else _FIRST_GUESS, not is_known)
