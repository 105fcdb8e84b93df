"""Replaces a tape by an array, where only the tape keeps two loops from being vectorised."""

from __future__ import annotations

from collections import Counter

from lanewise._compiler import ir
from lanewise._compiler.folding import identity
from lanewise._compiler.ir import Array, Block, Loop, Program, Slot, Value
from lanewise._compiler.passes.reductions import find_reductions
from lanewise._compiler.rewriter import Rewriter


def index_tapes(program: Program) -> Program:
    """What each pass of one loop pushes, the same pass of its reverse pops."""
    nodes = list(ir.walk(*program.body.statements))
    uses = Counter(node.slot for node in nodes if isinstance(node, ir.Push | ir.Pop))
    if not uses:
        return program
    blocks = [program.body, *(block for node in nodes for block in ir.blocks_of(node))]
    slots = {slot for block in blocks for slot in _paired(block) if uses[slot] == 2}
    return _Indexer(slots).rewrite(program) if slots else program


def _paired(block: Block) -> list[Slot]:
    pushers: dict[Slot, Loop] = {}
    found = []
    for loop in block.statements:
        if not isinstance(loop, Loop) or loop.index.count is None or not find_reductions(loop):
            continue
        for node in loop.body.statements:
            if isinstance(node, ir.Push):
                pushers[node.slot] = loop
            elif isinstance(node, ir.Pop) and (first := pushers.get(node.slot)):
                count = first.index.count
                is_same = count is not None and identity(count) == identity(loop.index.count)
                found += [node.slot] * (is_same and first.reverse != loop.reverse)
    return found


class _Indexer(Rewriter):
    def __init__(self, slots: set[Slot]) -> None:
        super().__init__()
        self.slots = slots
        self.cells: dict[Slot, tuple[Array, Value]] = {}

    def loop(self, old: Loop) -> None:
        for node in old.body.statements:
            if isinstance(node, ir.Push) and node.slot in self.slots:
                assert old.index.count is not None
                length = self.builder.op("max", self.value(old.index.count), 0)
                array = self.builder.scratch("tape", node.slot.type, [length])
                self.cells[node.slot] = array, old.index
            elif isinstance(node, ir.Pop) and node.slot in self.slots:
                self.cells[node.slot] = self.cells[node.slot][0], old.index
        super().loop(old)

    def push(self, old: ir.Push) -> None:
        if old.slot not in self.slots:
            super().push(old)
            return
        array, index = self.cells[old.slot]
        self.builder.store(array, [self.value(index)], self.value(old.value))

    def pop(self, old: ir.Pop) -> None:
        if old.slot not in self.slots:
            super().pop(old)
            return
        array, index = self.cells[old.slot]
        self.define(old, self.builder.load(array, [self.value(index)]))
