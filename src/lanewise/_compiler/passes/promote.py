"""Turns small arrays that are only indexed by constants into plain values."""

from __future__ import annotations

import itertools
from dataclasses import replace

from lanewise._compiler import ir
from lanewise._compiler.ir import Array, Const, Program, Value
from lanewise._compiler.rewriter import Rewriter

_MAX_CELLS = 256

Cell = tuple[Array, tuple[int, ...]]


def promote_arrays(program: Program) -> Program:
    """A promoted output is written once, at the end."""
    nodes = list(ir.walk(*program.body.statements))
    arrays = [node.array for node in nodes if isinstance(node, ir.Alloc)] + program.outputs
    small = {array for array in arrays if 0 < (array.fixed_size() or 0) <= _MAX_CELLS}
    for node in nodes:
        if isinstance(node, ir.Load | ir.Store) and node.array in small and not _is_fixed(node):
            small.remove(node.array)
    if not small:
        return program
    promoter = _Promoter(small)
    outputs = [array for array in program.outputs if array in small]
    for array in outputs:
        promoter.arrays[array] = replace(array, complete=True)
        promoter.declare(array)
    promoter.block(program.body)
    for array in outputs:
        for cell in _cells(array):
            indices = [ir.integer(index) for index in cell[1]]
            promoter.builder.store(promoter.array(array), indices, promoter.held[cell])
    return promoter.finish(program)


def _is_fixed(access: ir.Load | ir.Store) -> bool:
    # An index can be out of range in code that is never reached.
    return all(
        isinstance(index, Const) and 0 <= index.value < size.high
        for index, size in zip(access.indices, access.array.shape, strict=True)
    )


def _cells(array: Array) -> list[Cell]:
    return [(array, at) for at in itertools.product(*(range(size.high) for size in array.shape))]


def _cell(access: ir.Load | ir.Store) -> Cell:
    return access.array, tuple(index.low for index in access.indices)


class _Promoter(Rewriter):
    def __init__(self, promoted: set[Array]) -> None:
        super().__init__()
        self.promoted = promoted
        self.held: dict[Cell, Value] = {}

    def declare(self, array: Array) -> None:
        self.held.update(dict.fromkeys(_cells(array), Const(0, array.type)))

    def alloc(self, old: ir.Alloc) -> None:
        if old.array in self.promoted:
            self.declare(old.array)
        else:
            super().alloc(old)

    def load(self, old: ir.Load) -> None:
        if old.array in self.promoted:
            self.define(old, self.held[_cell(old)])
        else:
            super().load(old)

    def store(self, old: ir.Store) -> None:
        if old.array not in self.promoted:
            super().store(old)
            return
        cell, value = _cell(old), self.value(old.value)
        added = old.mode != "set"
        self.held[cell] = self.builder.op(old.mode, self.held[cell], value) if added else value

    def written_in(self, statement: ir.Statement) -> list[Cell]:
        nodes = list(ir.walk(statement))
        outer = self.promoted - ir.allocated(nodes)
        stores = (node for node in nodes if isinstance(node, ir.Store) and node.array in outer)
        return list(dict.fromkeys(map(_cell, stores)))

    def through(self, block: ir.Block, cells: list[Cell], start: list[Value]) -> list[Value]:
        self.held.update(zip(cells, start, strict=True))
        return self.block(block) + [self.held[cell] for cell in cells]

    def branch(self, old: ir.If) -> None:
        cells = self.written_in(old)
        start = [self.held[cell] for cell in cells]
        ends = self.builder.branch(
            self.value(old.condition),
            lambda: self.through(old.then, cells, start),
            lambda: self.through(old.orelse, cells, start),
        )
        self.bind(old.results, ends)
        self.held.update(zip(cells, ends[len(old.results) :], strict=True))

    def loop(self, old: ir.Loop) -> None:
        cells, width = self.written_in(old), len(old.carried)

        def body(index: Value, carried: list[Value]) -> list[Value]:
            self.bind([old.index, *old.carried], [index, *carried])
            return self.through(old.body, cells, carried[width:])

        inits = self.each(old.inits) + [self.held[cell] for cell in cells]
        ends = self.loop_like(old, inits, body)
        self.bind(old.results, ends)
        self.held.update(zip(cells, ends[width:], strict=True))
