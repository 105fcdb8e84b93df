"""Runs several passes of a loop in step, where each makes a sum from partly the same data.

In `for i: out[i] = dot(matrix[i], x)`, one sum waits on its last addition and loads twice for each.
Several at a time hide that wait and share the loads of `x`. Each is still added up in its order.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

from lanewise._compiler import ir
from lanewise._compiler.cost import Cost, evaluate
from lanewise._compiler.ir import Block, Compute, Const, Loop, Program, Statement, Value
from lanewise._compiler.passes.accumulators import accumulators
from lanewise._compiler.passes.induction import Induction
from lanewise._compiler.rewriter import Rewriter

_MIN_UNROLLED_TERMS = 8
_MAX_STATEMENTS = 160


class Jam(NamedTuple):
    """The first `length` statements of a pass only read, and keep `sums` running totals."""

    length: int
    sums: int


def find_jams(program: Program, lanes: bool) -> dict[Loop, Jam]:
    """For `lanes`, a sum counts even if its own loop has been unrolled."""
    sizes = dict.fromkeys(program.sizes.values(), 1)
    found = {}
    for loop in ir.walk(*program.body.statements):
        if not isinstance(loop, Loop) or loop.alive is not None or loop.reverse:
            continue
        # In lanes, a count that follows the data would give each lane indices of its own.
        count = loop.index.count
        if count is None or count.high < 2 or (lanes and evaluate(count, sizes) is None):
            continue
        if jam := _jam_of(loop, lanes):
            found[loop] = jam
    return found


def jam_loops(program: Program, sums: int, lanes: bool) -> Program:
    """`sums` is how many running totals the registers have room for."""
    jams = find_jams(program, lanes)
    return _Jammer(jams, sums).rewrite(program) if jams else program


def _jam_of(loop: Loop, lanes: bool) -> Jam | None:
    statements, induction = loop.body.statements, Induction(loop)
    if len(induction.nodes) > _MAX_STATEMENTS:
        return None
    head = statements[: _reading_length(loop, induction.changed)]
    inner = [node for node in ir.walk(*head) if isinstance(node, Loop)]
    if any(node.alive is not None or induction.rate(node.index) != 0 for node in inner):
        return None
    reads = [node for node in ir.walk(*(inner or head)) if isinstance(node, ir.Load)]
    # Some reads must be the same for every pass, and some not.
    if len({induction.rate(read) == 0 for read in reads}) < 2:
        return None
    if inner:
        if any(len(accumulators(node)) < len(node.carried) for node in inner):
            return None
        return Jam(len(head), max(max(len(node.carried) for node in inner), 1))
    terms = sum(isinstance(node, Compute) and node.op == "sum" for node in head)
    is_most = Cost(head)({}) > 2 * Cost(statements[len(head) :])({})
    return Jam(len(head), 1) if lanes and terms >= _MIN_UNROLLED_TERMS and is_most else None


def _reading_length(loop: Loop, changed: set[ir.Array]) -> int:
    """How many statements, from the first, no earlier pass can affect, and cannot fail."""
    for length, statement in enumerate(loop.body.statements):
        for node in ir.walk(statement):
            is_reading = isinstance(node, Compute | Loop) or (
                isinstance(node, ir.Load) and node.array not in changed
            )
            if not is_reading or not set(loop.carried).isdisjoint(ir.operands(node)):
                return length
    return len(loop.body.statements)


def _least_wasteful(count: int, most: int) -> int:
    """A width whose last group is nearly full. Under two thirds of `most`, sums start to wait."""
    widths = range(min(most, count), 1, -1)
    return min(widths, key=lambda width: -(-count // width) * max(width, 2 * most / 3))


class _Jammer(Rewriter):
    def __init__(self, jams: dict[Loop, Jam], sums: int) -> None:
        super().__init__()
        self.jams, self.sums = jams, sums

    def loop(self, old: Loop) -> None:
        width = self.sums // self.jams[old].sums if old in self.jams else 0
        count = self.count(old)
        if width < 2 or count is None or count.high < 2:
            super().loop(old)
            return
        builder, op = self.builder, self.builder.op
        count = op("max", count, 0)
        if isinstance(count, Const):
            width = _least_wasteful(count.value, width)
        length, outer = self.jams[old].length, self.values
        rest = Block(old.body.statements[length:], old.body.yields)

        def finish(values: dict[Value, Value], state: list[Value]) -> list[Value]:
            self.values = values
            self.bind(old.carried, state)
            return self.block(rest)

        def group(number: Value, state: list[Value]) -> list[Value]:
            first = op("mul", number, width)
            # The last group goes back over passes already made, or else repeats the last one.
            goes_back = count.low >= width
            start = op("min", first, op("sub", count, width)) if goes_back else first
            wanted = [op("add", start, k) for k in range(width)]
            indices = wanted if goes_back else [op("min", i, op("sub", count, 1)) for i in wanted]
            passes = [{**outer, old.index: index} for index in indices]
            self.in_step(old.body.statements[:length], passes)
            is_even = isinstance(count, Const) and not count.value % width
            for k, (index, values) in enumerate(zip(wanted, passes, strict=True)):
                if is_even or k == (width - 1 if goes_back else 0):
                    state = finish(values, state)
                    continue
                is_new = op("le", first, index) if goes_back else op("lt", index, count)
                state = builder.branch(is_new, partial(finish, values, state), state.copy)
            self.values = outer
            return state

        groups = op("add", op("floordiv", op("sub", count, 1), width), 1)
        self.bind(old.results, builder.loop(groups, self.each(old.inits), group))

    def in_step(self, statements: Sequence[Statement], passes: list[dict[Value, Value]]) -> None:
        for node in statements:
            if isinstance(node, Loop):
                self.fuse(node, passes)
                continue
            for self.values in passes:
                self.statement(node)

    def fuse(self, old: Loop, passes: list[dict[Value, Value]]) -> None:
        def gather(olds: Sequence[Value]) -> list[Value]:
            return [values.get(value, value) for values in passes for value in olds]

        def scatter(olds: Sequence[Value], news: Sequence[Value]) -> None:
            for k, values in enumerate(passes):
                values.update(zip(olds, news[k * len(olds) :], strict=False))

        def body(index: Value, carried: list[Value]) -> list[Value]:
            scatter([old.index], [index] * len(passes))
            scatter(old.carried, carried)
            self.in_step(old.body.statements, passes)
            return gather(old.body.yields)

        self.values = passes[0]
        scatter(old.results, self.loop_like(old, gather(old.inits), body))
