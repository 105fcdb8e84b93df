"""Lifts a loop out of a matrix product, or a nest like one, to be one more batch axis.

In `for i, j: out[i, j] = dot(a[i], b[:, j])`, each `j` is a small item of its own: a column of `b`
that goes through all of `a`. Lanes and threads, which take items, can then take that loop too.
"""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

from lanewise._compiler import ir
from lanewise._compiler.folding import identity
from lanewise._compiler.ir import Array, Block, Loop, Program, Value
from lanewise._compiler.passes.accumulators import accumulators
from lanewise._compiler.rewriter import Rewriter


class Liftable(NamedTuple):
    """`axes` gives, for each of the program's arrays, the axis that the loop runs along, if any.

    Its passes share `matrices`. `other` counts the nest's other loop, and `terms` its inner sum.
    """

    loop: Loop
    axes: tuple[int | None, ...]
    matrices: list[Array]
    other: Value
    terms: Value


def find_liftable(program: Program) -> list[Liftable]:
    """Those of the two outer loops that can be lifted. A program that can fail has none."""
    outer = _only_loop(program.body)
    inner = outer and _only_loop(outer.body)
    if not outer or not inner:
        return []
    nodes = list(ir.walk(*program.body.statements))
    sums = [node for node in ir.walk(*inner.body.statements) if isinstance(node, Loop)]
    counts = [loop.index.count for loop in (outer, inner, *sums)]
    is_fixed = all(isinstance(n, ir.Const) or n in program.sizes.values() for n in counts)
    may_fail = any(isinstance(node, ir.Bound | ir.Check | ir.Push) for node in nodes)
    if not is_fixed or may_fail or not any(map(_is_sum, sums)):
        return []
    read = {node.array for node in nodes if isinstance(node, ir.Load)}
    found = []
    for loop, other in (outer, inner), (inner, outer):
        axes = _axes_along(loop, program, nodes)
        if axes is not None and None not in axes[len(program.inputs) :]:
            shared = (a for a, axis in zip(program.arrays, axes, strict=True) if axis is None)
            matrices = [array for array in shared if len(array.shape) > 1 and array in read]
            rest, terms = other.index.count, next(filter(_is_sum, sums)).index.count
            assert rest is not None and terms is not None
            found += [Liftable(loop, axes, matrices, rest, terms)] if matrices else []
    return found


def lift(program: Program, liftable: Liftable) -> Program:
    """The program for one pass of the loop, whose arrays lack the axes that it ran along."""
    lifter = _Lifter(liftable.loop)
    for array, axis in zip(program.arrays, liftable.axes, strict=True):
        if axis is not None:
            shape = array.shape[:axis] + array.shape[axis + 1 :]
            lifter.arrays[array] = replace(array, shape=shape)
    return lifter.rewrite(program)


def _only_loop(block: Block) -> Loop | None:
    """The loop that ends a block, if it carries nothing and all before it only computes."""
    if not block.statements:
        return None
    *setup, last = block.statements
    is_pure = all(
        isinstance(node, ir.Compute) or (isinstance(node, ir.Load) and node.array.role == "input")
        for node in setup
    )
    return last if is_pure and isinstance(last, Loop) and not last.carried else None


def _is_sum(loop: Loop) -> bool:
    floats = sum(ir.is_float(value.type) for value in loop.carried)
    return bool(loop.carried) and loop.alive is None and len(accumulators(loop)) == floats


def _axes_along(
    loop: Loop, program: Program, nodes: list[ir.Statement]
) -> tuple[int | None, ...] | None:
    """None unless the loop's index is only a subscript, and of one whole axis in each array."""
    index, axes = loop.index, dict[Array, int | None]()
    assert index.count is not None
    for node in nodes:
        uses = ir.operands(node).count(index)
        if isinstance(node, ir.Load | ir.Store) and node.array in program.arrays:
            axis = node.indices.index(index) if index in node.indices else None
            if axes.setdefault(node.array, axis) != axis:
                return None
            if axis is not None:
                uses -= identity(node.array.shape[axis]) == identity(index.count)
        if uses:
            return None
    return tuple(map(axes.get, program.arrays))


class _Lifter(Rewriter):
    def __init__(self, lifted: Loop) -> None:
        super().__init__()
        self.lifted = lifted

    def loop(self, old: Loop) -> None:
        if old is self.lifted:
            self.block(old.body)
        else:
            super().loop(old)

    def load(self, old: ir.Load) -> None:
        self.define(old, self.builder.load(self.array(old.array), self.remaining(old.indices)))

    def store(self, old: ir.Store) -> None:
        indices = self.remaining(old.indices)
        self.builder.store(self.array(old.array), indices, self.value(old.value), old.mode)

    def remaining(self, indices: tuple[Value, ...]) -> list[Value]:
        return self.each(index for index in indices if index is not self.lifted.index)
