"""Sums that a loop makes in an array's cells: kept in registers, or in float64 if they are long."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

from lanewise._compiler import ir
from lanewise._compiler.cost import Cost, evaluate
from lanewise._compiler.ir import F32, F64, Array, Block, Const, Loop, Program, Value
from lanewise._compiler.passes.accumulators import MAX_PLAIN_TERMS, has_loops
from lanewise._compiler.passes.induction import Induction
from lanewise._compiler.rewriter import Rewriter

# The float64 cells must be cleared and read back, which should not outweigh the loop itself.
_MAX_WIDE_CELLS, _MAX_CELLS_PER_STEP = 2**26, 8


def accumulate_in_registers(program: Program) -> Program:
    """Where a loop adds to one cell on every pass, add up first and touch the cell once."""
    return _Gatherer().rewrite(program) if has_loops(program) else program


class _Gatherer(Rewriter):
    def __init__(self) -> None:
        super().__init__()
        self.running: dict[ir.Store, Value] = {}

    def store(self, old: ir.Store) -> None:
        if old in self.running:
            self.running[old] = self.builder.op("sum", self.running[old], self.value(old.value))
        else:
            super().store(old)

    def loop(self, old: Loop) -> None:
        count, builder, width = old.index.count, self.builder, len(old.carried)
        stores = _steady_sums(old) if count is not None and old.alive is None else []
        if count is None or not stores:
            super().loop(old)
            return

        def body(index: Value, carried: list[Value]) -> list[Value]:
            self.running.update(zip(stores, carried[width:], strict=True))
            return self.one_pass(old, index, carried) + [
                self.running.pop(store) for store in stores
            ]

        zeros = [Const(-0.0, store.value.type) for store in stores]
        ends = self.loop_like(old, self.each(old.inits) + zeros, body)
        self.bind(old.results, ends)

        def flush() -> None:
            for store, total in zip(stores, ends[width:], strict=True):
                builder.store(self.array(store.array), self.each(store.indices), total, "sum")

        # The indices are known to be in range only if the loop ran.
        builder.branch(builder.op("lt", 0, self.value(count)), flush)


def _steady_sums(loop: Loop) -> list[ir.Store]:
    stores = [n for n in loop.body.statements if isinstance(n, ir.Store) and n.mode == "sum"]
    if not stores:
        return []
    induction = Induction(loop)
    summed = _only_summed(induction)
    return [n for n in stores if n.array in summed and induction.inner.isdisjoint(n.indices)]


def _only_summed(induction: Induction) -> list[Array]:
    """The arrays from outside the loop that it does nothing to but add."""
    return [
        array
        for array, accesses in induction.accesses.items()
        if array not in induction.own
        and all(isinstance(n, ir.Store) and n.mode == "sum" for n in accesses)
    ]


class CellSum(NamedTuple):
    """`loop` only adds to `array`. Along the axes that are not `moving`, it keeps to one index."""

    loop: Loop
    array: Array
    moving: tuple[int, ...]


def long_cell_sums(
    program: Program, known: Mapping[Value, int], spread: Collection[Loop] = ()
) -> tuple[CellSum, ...]:
    """The float32 sums that are too long for float32 in a call with these sizes.

    The passes of the `spread` loops run on different threads, so none of those loops is chosen.
    """

    def search(block: Block, settled: set[Array], repeated: set[Array]) -> Iterator[CellSum]:
        for node in block.statements:
            if isinstance(node, ir.If):
                for side in ir.blocks_of(node):
                    yield from search(side, settled, repeated)
            if not isinstance(node, Loop) or not _stores_in(node):
                continue
            induction = Induction(node, known)
            shared = [array for array in induction.accesses if not induction.owning(array)]
            arrays = [a for a in _only_summed(induction) if a in shared and node not in spread]
            for array in arrays:
                if array in settled or array.type != F32 or array.summed:
                    continue
                axes = zip(*(store.indices for store in induction.accesses[array]), strict=True)
                moving = tuple(
                    axis
                    for axis, indices in enumerate(axes)
                    if len({getattr(index, "value", index) for index in indices}) > 1
                    or indices[0] in induction.inner
                )
                sizes = [array.shape[axis] for axis in moving]
                cells = math.prod(evaluate(size, known) or size.high for size in sizes)
                # If this runs once for the item, it costs little beside zeroing the array.
                steps = Cost([node])(known, unknown=16 if array in repeated else _MAX_WIDE_CELLS)
                is_cheap = cells <= min(_MAX_WIDE_CELLS, _MAX_CELLS_PER_STEP * steps)
                if is_cheap and most_terms(array, [node], known) > MAX_PLAIN_TERMS:
                    yield CellSum(node, array, moving)
            yield from search(node.body, settled | set(arrays), repeated | set(shared))

    return tuple(search(program.body, set(), set()))


def _stores_in(loop: Loop) -> bool:
    return any(isinstance(node, ir.Store) and node.mode == "sum" for node in ir.walk(loop))


def most_terms(
    array: Array,
    statements: Sequence[ir.Statement],
    known: Mapping[Value, int],
    around: Sequence[tuple[Induction, int]] = (),
) -> int:
    """Roughly how often one store may hit one cell. `around` has the enclosing loops' counts."""
    most = 0
    for node in statements:
        if isinstance(node, ir.If):
            sides = node.then.statements + node.orelse.statements
            most = max(most, most_terms(array, sides, known, around))
        elif isinstance(node, Loop) and array in (induction := Induction(node, known)).changed:
            count = evaluate(node.index.count, known)
            count = node.index.high + 1 if count is None else max(count, 1)
            halfway, nest = {**known, node.index: count // 2}, [*around, (induction, count)]
            most = max(most, most_terms(array, node.body.statements, halfway, nest))
        elif isinstance(node, ir.Store) and node.array is array:
            terms, unused = math.prod(count for _, count in around), dict(around)
            for index in map(ir.unchecked, node.indices):
                rates = {loop: abs(rate) for loop in unused if (rate := loop.rate(index))}
                reach = 1 + sum(rate * (unused[loop] - 1) for loop, rate in rates.items())
                terms //= min(reach, math.prod(unused.pop(loop) for loop in rates))
            most = max(most, terms)
    return most


def widen_cell_sums(program: Program, sums: Collection[CellSum]) -> Program:
    """Make these sums in float64 scratch, and round each once when its loop ends."""
    return _Widener(sums).rewrite(program) if sums else program


class _Widener(Rewriter):
    def __init__(self, sums: Collection[CellSum]) -> None:
        super().__init__()
        self.sums = sums
        self.wide: dict[Array, tuple[Array, tuple[int, ...]]] = {}

    def store(self, old: ir.Store) -> None:
        if old.array not in self.wide:
            super().store(old)
            return
        wide, moving = self.wide[old.array]
        cell = self.each(old.indices[axis] for axis in moving)
        self.builder.store(wide, cell, self.builder.convert(self.value(old.value), F64), "sum")

    def loop(self, old: Loop) -> None:
        own = [each for each in self.sums if each.loop is old]
        for _, array, moving in own:
            shape = self.each(array.shape[axis] for axis in moving)
            self.wide[array] = self.builder.scratch(array.name, F64, shape), moving
            self.builder.fill(self.wide[array][0], Const(-0.0, F64))
        super().loop(old)
        for _, array, _ in own:
            store = next(n for n in ir.walk(old) if isinstance(n, ir.Store) and n.array is array)
            self.hand_back(store, *self.wide.pop(array))

    def hand_back(self, store: ir.Store, wide: Array, moving: tuple[int, ...]) -> None:
        builder, op, array = self.builder, self.builder.op, self.array(store.array)

        def one(cell: tuple[Value, ...]) -> None:
            total, along = builder.load(wide, cell), dict(zip(moving, cell, strict=True))
            indices = [along.get(k) or self.value(index) for k, index in enumerate(store.indices)]
            # A cell that still holds -0.0 may belong to another thread, or be out of range.
            is_used = op("or", op("ne", total, 0.0), op("lt", 0.0, op("copysign", 1.0, total)))
            rounded = builder.convert(total, F32)
            builder.branch(is_used, lambda: builder.store(array, indices, rounded, "add"))

        builder.each(wide.shape, one)
