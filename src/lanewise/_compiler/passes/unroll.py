"""Bakes sizes into a program, and unrolls the short loops that result."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

from lanewise._compiler import ir
from lanewise._compiler.cost import Cost, evaluate
from lanewise._compiler.ir import INT, Compute, Const, Program, Value
from lanewise._compiler.passes.induction import Induction
from lanewise._compiler.passes.inner_loops import guard_of
from lanewise._compiler.rewriter import Rewriter

_MAX_COUNT = 16
_MAX_TRIANGLE = 32
# Part of a longer row is better copied as one stretch than cell by cell.
_MAX_GUARDED_COPY = 8
_MAX_NEST_STEPS = 4500
_MAX_PLAIN_STEPS = 800
_MAX_TOTAL_STEPS = 6000
# A loop whose count follows the data stays a loop in every copy, however few its steps. LLVM's time
# grows much faster than the number of loops that follow one another.
_MAX_COPIED_LOOPS = 32
# A decomposition that cannot be unrolled whole keeps its matrices in memory, so unrolling parts of
# it only takes longer to compile. These are the cells of a matrix that is still worth a try.
_MAX_TRIED_CELLS, _MAX_STEPS_IN_MEMORY = 16, 300

SizeRanges = Mapping[str, tuple[int, int]]


def specialize(program: Program, sizes: SizeRanges) -> Program:
    """The program for sizes that lie in these ranges. A range of one value bakes it in."""
    unroller, remaining = _Unroller(), {}
    for name, old in program.sizes.items():
        low, high = sizes[name]
        if low == high:
            unroller.values[old] = ir.integer(low)
        else:
            unroller.values[old] = remaining[name] = Value(INT, name, low, high)
    for array in program.arrays:
        unroller.arrays[array] = replace(array, shape=tuple(unroller.each(array.shape)))
    if program.orders is not None:
        steps = Cost(program.body.statements)(unroller.known(), unknown=1)
        unroller.is_too_long = steps > _MAX_TOTAL_STEPS
    return replace(unroller.rewrite(program), sizes=remaining)


def unroll_triangles(program: Program) -> Program:
    """Unroll a short loop around rows of changing length, so that each has a fixed one."""
    return _TriangleUnroller().rewrite(program)


def unroll_short_whiles(program: Program) -> Program:
    """Turn a `while` that walks along a few cells of scratch, as in a small sort, into branches.

    Its indices become constants, so lanes can keep the cells in registers.
    """
    return (
        _WhileUnroller().rewrite(program) if _walks_scratch(*program.body.statements) else program
    )


class _Unroller(Rewriter):
    def __init__(self) -> None:
        super().__init__()
        self.budget = _MAX_TOTAL_STEPS
        # Whether an enclosing loop's cost already covers those inside it.
        self.paid = False
        self.is_too_long = False

    def known(self) -> dict[Value, int]:
        return {
            old: new.value
            for old, new in self.values.items()
            if isinstance(new, Const) and new.type == INT
        }

    def loop(self, old: ir.Loop) -> None:
        count = self.count(old)
        if not isinstance(count, Const) or old.alive is not None or not self.affords(old, count):
            super().loop(old)
            return
        self.unroll(old, count)

    def unroll(self, old: ir.Loop, count: Const) -> None:
        state, passes = self.each(old.inits), range(count.value)
        paid = self.paid
        self.paid |= count.value > 1
        for index in reversed(passes) if old.reverse else passes:
            state = self.one_pass(old, ir.integer(index), state)
        self.paid = paid
        self.bind(old.results, state)

    def affords(self, loop: ir.Loop, count: Const) -> bool:
        if count.value > _MAX_COUNT:
            return False
        if count.value <= 1 or self.paid:
            return True
        if count.value > _MAX_GUARDED_COPY and guard_of(loop) and _only_copies(loop):
            return False
        cost, known = Cost([loop]), self.known()
        if _copied_loops(cost, known) > _MAX_COPIED_LOOPS:
            return False
        steps = cost(known, unknown=_MAX_NEST_STEPS)
        if self.is_too_long and steps > _MAX_STEPS_IN_MEMORY and self.meets_large_array(loop):
            return False
        # Long straight code spills and crowds the cache. It pays if it keeps scratch in registers.
        if steps > min(
            self.budget, _MAX_NEST_STEPS if _indexes_scratch(loop) else _MAX_PLAIN_STEPS
        ):
            return False
        self.budget -= steps
        return True

    def meets_large_array(self, loop: ir.Loop) -> bool:
        accesses = (node for node in ir.walk(loop) if isinstance(node, ir.Load | ir.Store))
        return any((self.array(n.array).fixed_size() or 0) > _MAX_TRIED_CELLS for n in accesses)


def _copied_loops(cost: Cost, known: Mapping[Value, int]) -> int:
    """How many loops of unknown count there would be, with the short loops around them unrolled."""
    total = 0
    for index, body in cost.loops:
        count = evaluate(index.count, known)
        if count is None:
            total += 1 + _copied_loops(body, known)
        else:
            copies = max(count, 0) if count <= _MAX_COUNT else 1
            total += copies * _copied_loops(body, {**known, index: (count - 1) // 2})
    return total


def _only_copies(loop: ir.Loop) -> bool:
    return not any(isinstance(n, Compute) and ir.is_float(n.type) for n in ir.walk(loop))


def _indexes_scratch(loop: ir.Loop) -> bool:
    induction = Induction(loop)
    return any(
        array.role == "scratch" and any(induction.rate(index) != 0 for index in access.indices)
        for array, accesses in induction.accesses.items()
        for access in accesses
    )


class _TriangleUnroller(_Unroller):
    def affords(self, loop: ir.Loop, count: Const) -> bool:
        nodes = list(ir.walk(*loop.body.statements))
        rows = [node.index.count for node in nodes if isinstance(node, ir.Loop)]
        if len(rows) != 1 or rows[0] is None or isinstance(rows[0], Const):
            return False
        is_short = count.value <= _MAX_TRIANGLE and count.value * len(nodes) <= _MAX_PLAIN_STEPS
        return is_short and _only_copies(loop) and evaluate(rows[0], {loop.index: 0}) is not None


def _walks_scratch(*statements: ir.Statement) -> bool:
    return any(
        isinstance(node, ir.Store) and 0 < (node.array.fixed_size() or 0) <= _MAX_COUNT
        for loop in ir.walk(*statements)
        if isinstance(loop, ir.Loop) and loop.index.count is None
        for node in ir.walk(loop)
    )


class _TooLongError(Exception):
    pass


class _WhileUnroller(_Unroller):
    """Tries each nest, and keeps the attempt if every `while` in it came to a certain end."""

    def __init__(self) -> None:
        super().__init__()
        self.is_trying = False

    def loop(self, old: ir.Loop) -> None:
        count = self.count(old)
        is_short = isinstance(count, Const) and count.value <= _MAX_COUNT and old.alive is None
        if not _walks_scratch(old) or not (count is None or is_short):
            Rewriter.loop(self, old)
        elif not self.is_trying:
            self.attempt(old)
        elif isinstance(count, Const):
            self.unroll(old, count)
        else:
            self.bind(old.results, self.peel(old, self.each(old.inits), 0))

    def attempt(self, old: ir.Loop) -> None:
        self.is_trying = True
        try:
            with self.builder.inside(ir.Block()) as block:
                self.loop(old)
        except _TooLongError:
            self.is_trying = False
            Rewriter.loop(self, old)
        else:
            self.is_trying = False
            self.builder.block.statements += block.statements

    def peel(self, old: ir.Loop, state: list[Value], number: int) -> list[Value]:
        def go_on() -> list[Value]:
            self.budget -= 2 * len(list(ir.walk(old)))
            if self.budget < 0 or number == _MAX_COUNT:
                raise _TooLongError
            return self.peel(old, self.one_pass(old, ir.integer(number), state), number + 1)

        return self.builder.branch(
            ir.TRUE if old.alive is None else state[old.alive], go_on, state.copy
        )
