"""Each pass alone, on a small program that is built by hand, and its printed result."""

import textwrap

import pytest

from lanewise._compiler import ir
from lanewise._compiler.builder import Builder
from lanewise._compiler.checker import check_program
from lanewise._compiler.failure import Failure
from lanewise._compiler.ir import F32, INT, Array, Const, Program, Value
from lanewise._compiler.passes import (
    accumulators,
    carried_ranges,
    cell_sums,
    inner_loops,
    jam,
    outputs,
    promote,
    tapes,
    unroll,
    winners,
)
from lanewise._compiler.passes.dead_code import remove_dead_code
from lanewise._compiler.passes.induction import Induction
from lanewise._compiler.printer import format_program

ZERO, FIRST = Const(0, F32), ir.integer(0)
OUTSIDE = Failure(IndexError, ())


class Draft(Builder):
    """A program from the row `x` to the row `out`, both `n` long."""

    def __init__(self, longest=2048):
        super().__init__()
        self.n = Value(INT, "n", 33, longest)
        self.x = Array("x", "input", F32, F32, (self.n,))
        self.out = Array("out", "output", F32, F32, (self.n,))
        self.program = Program("draft", [self.x], [self.out], {"n": self.n}, {}, self.block)

    def over(self, count, body, *inits, **manner):
        """`body` takes the index and the carried values."""
        return self.loop(count, inits, lambda i, carried: body(i, *carried), name="i", **manner)

    def read(self, i):
        return self.load(self.x, [i])

    def check_after(self, each, expected):
        program = remove_dead_code(each(self.program))
        check_program(program)
        body = format_program(program).split("output @out")[1].split("\n", 1)[1]
        assert textwrap.dedent(body).strip() == textwrap.dedent(expected).strip()


@pytest.fixture
def b():
    return Draft()


def test_induction_finds_lines_and_nothing_else(b):
    found = {}

    def body(i):
        found["line"] = b.op("sub", b.op("mul", i, 3), b.n)
        found["still"] = b.read(FIRST)
        found["curve"] = b.op("mul", i, i)
        b.store(b.out, [i], ZERO)
        found["written"] = b.load(b.out, [FIRST])
        b.over(b.n, lambda j: found.update(nested=b.op("add", i, j)))

    b.over(b.n, body)
    induction = Induction(b.block.statements[0])
    assert [induction.step(value) for value in found.values()] == [3, 0, None, None, None]
    assert induction.rate(found["nested"]) == 1
    assert not induction.owning(b.out)


def test_only_cells_that_a_loop_never_reads_are_accumulators(b):
    b.over(b.n, lambda i: b.store(b.out, [FIRST], b.read(i), "add"))
    b.over(b.n, lambda i: b.store(b.out, [i], b.load(b.out, [FIRST]), "add"))
    b.over(
        b.op("sub", b.n, 1),
        lambda i: b.store(b.out, [b.op("add", i, 1)], b.load(b.out, [FIRST]), "add"),
    )
    b.check_after(
        accumulators.mark_accumulators,
        """
        loop %i below %n:
          %0: float32 = load @x[%i]
          sum @out[0], %0
        loop %i.1 below %n:
          %1: float32 = load @out[0]
          add @out[%i.1], %1
        %2: int64 = sub %n, 1
        loop %i.2 below %2:
          %3: int64 = add %i.2, 1
          %4: float32 = load @out[0]
          sum @out[%3], %4
        """,
    )


def test_a_steady_cell_is_summed_in_a_register(b):
    b.over(b.n, lambda i: b.store(b.out, [FIRST], b.read(i), "sum"))
    b.check_after(
        cell_sums.accumulate_in_registers,
        """
        %0: float32 = loop %i below %n with %1 = -0.0:
          %2: float32 = load @x[%i]
          %3: float32 = sum %1, %2
          yield %3
        sum @out[0], %0
        """,
    )


def test_a_long_sum_in_picked_cells_is_widened():
    b = Draft(10**6)
    b.over(b.n, lambda i: b.store(b.out, [b.op("mod", i, 2)], b.read(i), "sum"))
    assert not cell_sums.long_cell_sums(b.program, {b.n: 2048})
    sums = cell_sums.long_cell_sums(b.program, {b.n: 2049})
    b.check_after(
        lambda program: cell_sums.widen_cell_sums(program, sums),
        """
        scratch @out.1: float64[%n]
        parallel loop %0 below %n:
          set @out.1[%0], -0.0
        loop %i below %n:
          %1: int64 = mod %i, 2
          %2: float32 = load @x[%i]
          %3: float64 = convert %2
          sum @out.1[%1], %3
        parallel loop %4 below %n:
          %5: float64 = load @out.1[%4]
          %6: bool = ne %5, 0.0
          %7: float64 = copysign 1.0, %5
          %8: bool = lt 0.0, %7
          %9: bool = or %6, %8
          %10: float32 = convert %5
          if %9:
            add @out[%4], %10
        """,
    )


def test_a_long_sum_is_made_in_blocks():
    b = Draft(10**6)
    (total,) = b.over(b.n, lambda i, total: [b.op("sum", total, b.read(i))], ZERO)
    b.store(b.out, [FIRST], total)
    b.check_after(
        lambda program: accumulators.sum_in_blocks(program, 512),
        """
        %0: int64 = sub %n, 1
        %1: int64 = floordiv %0, 512
        %2: int64 = add %1, 1
        %3: float32, %4: float32 = loop %5 below %2 with %6 = 0.0, %7 = -0.0:
          %8: int64 = mul %5, 512
          %9: int64 = sub %n, %8
          %10: int64 = min %9, 512
          %11: float32 = loop %i below %10 with %12 = %7:
            %i.1: int64 = add %8, %i
            %13: float32 = load @x[%i.1]
            %14: float32 = sum %12, %13
            yield %14
          %15: float32 = add %6, %11
          %16: float32 = sub %15, %6
          %17: float32 = sub %15, %16
          %18: float32 = sub %6, %17
          %19: float32 = sub %11, %16
          %20: float32 = add %18, %19
          %21: float32 = abs %20
          %22: bool = lt %21, inf
          %23: bool = ne %20, 0.0
          %24: bool = and %22, %23
          %25: float32 = select %24, %20, -0.0
          yield %15, %25
        set @out[0], %3
        """,
    )


def test_a_guard_becomes_the_loops_range(b):
    b.over(b.n, lambda i: b.branch(b.op("le", 5, i), lambda: b.store(b.out, [i], b.read(i))))
    b.check_after(
        inner_loops.narrow_loops,
        """
        %0: int64 = sub %n, 5
        loop %i below %0:
          %i.1: int64 = add %i, 5
          %1: float32 = load @x[%i.1]
          set @out[%i.1], %1
        """,
    )


def test_a_check_is_hoisted_to_the_ends_of_its_loop(b):
    b.over(b.n, lambda i: b.store(b.out, [b.bound(b.op("mul", i, 2), b.n, OUTSIDE)], ZERO))
    b.check_after(
        inner_loops.hoist_bounds,
        """
        %i: int64 = sub %n, 1
        %0: int64 = mul %i, 2
        %1: bool = lt %0, %n
        if %1:
          loop %i.1 below %n:
            %2: int64 = mul %i.1, 2
            set @out[%2], 0.0
        else:
          loop %i.2 below %n:
            %3: int64 = mul %i.2, 2
            %4: int64 = bound %3, %n
            set @out[%4], 0.0
        """,
    )


def test_a_short_loop_unrolls_and_its_scratch_becomes_values(b):
    cells = b.scratch("t", F32, [ir.integer(2)])
    b.over(b.n, lambda i: b.store(cells, [i], b.read(i)))
    b.store(b.out, [FIRST], b.load(cells, [ir.integer(1)]))
    b.check_after(
        lambda p: promote.promote_arrays(unroll.specialize(p, {"n": (2, 2)})),
        """
        %0: float32 = load @x[1]
        set @out[0], %0
        set @out[1], 0.0
        """,
    )


def test_passes_that_share_reads_run_in_step(b):
    def row(i):
        def term(k, total):
            return [b.op("sum", total, b.op("mul", b.read(k), b.read(i)))]

        b.store(b.out, [i], *b.over(b.n, term, ZERO))

    b.over(ir.integer(20), row)
    b.check_after(
        lambda program: jam.jam_loops(program, 2, lanes=False),
        """
        loop %0 below 10:
          %1: int64 = mul %0, 2
          %2: int64 = add %1, 1
          %3: float32, %4: float32 = loop %i below %n with %5 = 0.0, %6 = 0.0:
            %7: float32 = load @x[%i]
            %8: float32 = load @x[%1]
            %9: float32 = load @x[%2]
            %10: float32 = mul %7, %8
            %11: float32 = mul %7, %9
            %12: float32 = sum %5, %10
            %13: float32 = sum %6, %11
            yield %12, %13
          set @out[%1], %3
          set @out[%2], %4
        """,
    )


def test_zeros_are_written_only_if_something_may_see_them(b):
    b.over(b.n, lambda i: b.store(b.out, [i], b.read(i)))
    b.over(b.n, lambda i: b.store(b.out, [i], b.read(i), "add"))
    settled = outputs.settle(b.program, [False])
    assert len(settled.body.statements) == 3
    b.check_after(
        lambda _: outputs.drop_dead_fills(settled),
        """
        loop %i below %n:
          %0: float32 = load @x[%i]
          set @out[%i], %0
        loop %i.1 below %n:
          %1: float32 = load @x[%i.1]
          add @out[%i.1], %1
        """,
    )


def test_the_winning_pass_is_made_again_after_the_search(b):
    def larger(i, best):
        return [b.select(b.op("lt", best, b.read(i)), b.read(i), best)]

    b.store(b.out, [FIRST], *b.over(b.n, larger, ZERO))
    b.check_after(
        winners.isolate_winners,
        """
        scratch @winner: int64[]
        set @winner[], -1
        %0: float32 = detach 0.0
        %1: float32 = loop %i below %n with %2 = %0:
          %3: float32 = load @x[%i]
          %4: bool = lt %2, %3
          %5: float32 = select %4, %3, %2
          if %4:
            set @winner[], %i
          %6: float32 = detach %5
          yield %6
        %7: int64 = load @winner[]
        %8: bool = le 0, %7
        %9: float32 = if %8:
          %10: int64 = max %7, 0
          %i.1: int64 = min %10, 2047
          %11: float32 = load @x[%i.1]
          %12: bool = lt 0.0, %11
          %13: float32 = select %12, %11, 0.0
          yield %13
        else:
          yield 0.0
        set @out[0], %9
        """,
    )


def test_a_tape_between_a_loop_and_its_reverse_becomes_an_array(b):
    slot = ir.Slot(F32, 0)
    b.over(b.n, lambda i: b.emit(ir.Push(slot, b.read(i))))
    b.over(b.n, lambda i: b.store(b.out, [i], b.pop(slot)), reverse=True)
    b.check_after(
        tapes.index_tapes,
        """
        scratch @tape: float32[%n]
        loop %i below %n:
          %0: float32 = load @x[%i]
          set @tape[%i], %0
        reverse loop %i.1 below %n:
          %1: float32 = load @tape[%i.1]
          set @out[%i.1], %1
        """,
    )


def test_a_counter_that_counts_down_needs_no_check(b):
    def body(_, alive, k):
        below = b.op("sub", k, 1)
        b.store(b.out, [b.bound(below, b.n, OUTSIDE)], ZERO)
        return [b.op("lt", 0, below), below]

    b.over(None, body, ir.TRUE, ir.integer(20), alive=0)
    b.check_after(
        carried_ranges.bound_carried_integers,
        """
        %0: bool, %1: int64 = loop %i with %2 = True, %3 = 20 while %2:
          %4: int64 = sub %3, 1
          set @out[%4], 0.0
          %5: bool = lt 0, %4
          yield %5, %4
        """,
    )
