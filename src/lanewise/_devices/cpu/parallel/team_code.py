"""The machine code by which threads share a short call, with no Python between its slices.

    lead(board, order, arguments, plan, watcher) -> 1 if a slice failed or was interrupted
    assist(board)                                   serves the board until it has been idle a while

`order` is a table of 8-byte words: see `pack_order`. The leader puts the call on the board, and
does not return while a helper is in it. It never waits for a helper to arrive.
"""

from __future__ import annotations

import struct
import sys
from collections.abc import Sequence

from lanewise._devices.cpu.codegen import runtime
from lanewise._devices.cpu.codegen.llvm_text import (
    Function,
    Operand,
    Variable,
    constant,
    i64,
    module_text,
)

MAX_MEMBERS = 64
# Words that different threads write lie a cache line apart.
_LINE = 8
_CALL, _NUMBER, _INSIDE, _TAKEN, GONE, BOARD_WORDS = 0, 1, *range(_LINE, 5 * _LINE, _LINE)
_ENTRY, _MEMBERS, _PARALLEL, _MEMBER_NUMBER, _TEAM, _STRIDE, _SLICES, _CUTS = range(8)
_ORDER, _ARGUMENTS, _PLAN, _FAILED = range(4)
_TICKETS, _BUSY, _LEADER_STATUS, _HELPER_STATUS, _TURNS = (_LINE * k for k in (1, 2, 3, 5, 7))
# A yield takes about half a microsecond. Staying awake this long spans the Python between two
# calls, and costs another library's threads little, since any of them may have the core at once.
_IDLE_YIELDS = 400
# On a busy machine a yield gives away milliseconds, so a wait spins first, and polls soon after.
_SPINS, _YIELDS_BETWEEN_POLLS = 50_000, 16
_YIELD = "SwitchToThread" if sys.platform == "win32" else "sched_yield"
_NULL = constant("ptr", 0)


def pack_order(
    entry: int, members: int, openmp: Sequence[int], stride: int, cuts: Sequence[int]
) -> bytes:
    """`openmp` is `GOMP_parallel`, `omp_get_thread_num` and a team's size, or three zeros.

    Each slice's arguments lie `stride` bytes after those of the one before.
    """
    words = [entry, members, *openmp, stride, len(cuts) - 1, *cuts]
    return struct.pack(f"{len(words)}Q", *words)


def text() -> str:
    return module_text([_lead(), _assist(), _member(), _work(), _wait(), runtime.should_stop()])


def _at(f: Function, table: Operand, word: int | Operand) -> Operand:
    return f.offset(table, 8 * word if isinstance(word, int) else f.mul(word, 8))


def _stop(f: Function, call: Operand) -> None:
    for word in (_FAILED, _LEADER_STATUS + runtime.CANCELLED, _HELPER_STATUS + runtime.CANCELLED):
        f.atomic("xchg", _at(f, call, word), 1)


def _work() -> Function:
    """A member starts on its own stretch of the slices, then helps with the others'."""
    f = Function("internal i32 @work", ["ptr", "i64"], "noinline")
    call, member = f.parameters
    order = f.word("ptr", call, _ORDER)
    members, slices = f.word("i64", order, _MEMBERS), f.word("i64", order, _SLICES)
    status = f.select(f.compare("eq", member, 0), i64(_LEADER_STATUS), _HELPER_STATUS)
    with f.when(f.compare("slt", member, members)), f.count(members) as turn:
        stretch = f.binary("urem", f.add(member, turn), members)
        first, stop = (f.binary("udiv", f.mul(f.add(stretch, k), slices), members) for k in (0, 1))
        turns = _at(f, call, f.add(f.mul(stretch, _LINE), _TURNS))
        with f.forever() as done:
            f.leave_unless(f.compare("eq", f.atomic_load(_at(f, call, _FAILED)), 0), done)
            number = f.add(first, f.atomic("add", turns, 1))
            f.leave_unless(f.compare("slt", number, stop), done)
            cut = _at(f, order, f.add(number, _CUTS))
            skipped = f.mul(number, f.word("i64", order, _STRIDE))
            given = [
                f.offset(f.word("ptr", call, _ARGUMENTS), skipped),
                f.word("ptr", call, _PLAN),
                f.word("i64", cut, 0),
                f.word("i64", cut, 1),
                _at(f, call, status),
            ]
            with f.when(f.compare("ne", f.call(f.word("ptr", order, _ENTRY), "i32", given), 0)):
                _stop(f, call)
    f.close(constant("i32", 0))
    return f


def _wait() -> Function:
    """Until a count of members falls to 0. One may be in a long item, so look for Ctrl-C."""
    f = Function("internal i32 @wait_for", ["ptr", "ptr"], "noinline")
    call, count = f.parameters
    turns = Variable(f, i64(-_SPINS))
    with f.forever() as done:
        f.leave_unless(f.compare("ne", f.atomic_load(count), 0), done)
        turns.set(turn := f.add(turns.get(), 1))
        with f.when(f.compare("sgt", turn, 0)):
            f.call(_YIELD, "i32", [])
            with f.when(f.compare("eq", f.binary("urem", turn, _YIELDS_BETWEEN_POLLS), 0)):
                status = _at(f, call, _LEADER_STATUS)
                with f.when(f.call("should_stop", "i1", [status], declare=None)):
                    _stop(f, call)
    f.close(constant("i32", 0))
    return f


def _member() -> Function:
    """What each thread of an OpenMP team runs. The calling thread is number 0."""
    f = Function("internal i32 @member", ["ptr"])
    (call,) = f.parameters
    ask = f.word("ptr", f.word("ptr", call, _ORDER), _MEMBER_NUMBER)
    number, busy = f.cast("sext", f.call(ask, "i32", []), "i64"), _at(f, call, _BUSY)
    f.atomic("add", busy, 1)
    f.call("work", "i32", [call, number], declare=None)
    f.atomic("sub", busy, 1)
    with f.when(f.compare("eq", number, 0)):
        f.call("wait_for", "i32", [call, busy], declare=None)
    f.close(constant("i32", 0))
    return f


def _lead() -> Function:
    f = Function("i32 @lead", ["ptr", "ptr", "ptr", "ptr", "i64"])
    board, order, arguments, plan, watcher = f.parameters
    call = f.stack("i64", _TURNS + _LINE * MAX_MEMBERS)
    f.clear(call, f.mul(f.add(f.mul(f.word("i64", order, _MEMBERS), _LINE), _TURNS), 8))
    for word, value in ((_ORDER, order), (_ARGUMENTS, arguments), (_PLAN, plan)):
        f.store(value, _at(f, call, word))
    f.store(watcher, _at(f, call, _LEADER_STATUS + runtime.WATCHER))
    parallel = f.word("ptr", order, _PARALLEL)
    for is_lent in f.either(f.compare("ne", parallel, _NULL)):
        if is_lent:
            size = f.cast("trunc", f.word("i64", order, _TEAM), "i32")
            f.call(parallel, "void", [Operand("ptr", 0, "@member"), call, size, constant("i32", 0)])
            continue
        # While another thread's call is on the board, this one runs alone.
        is_ours = f.compare("eq", f.atomic("xchg", _at(f, board, _TAKEN), 1), 0)
        with f.when(is_ours):
            f.atomic("xchg", _at(f, board, _CALL), f.cast("ptrtoint", call, "i64"))
            f.atomic("add", _at(f, board, _NUMBER), 1)
        f.call("work", "i32", [call, i64(0)], declare=None)
        with f.when(is_ours):
            f.atomic("xchg", _at(f, board, _CALL), 0)
            f.call("wait_for", "i32", [call, _at(f, board, _INSIDE)], declare=None)
            f.atomic("xchg", _at(f, board, _TAKEN), 0)
    f.close(f.cast("trunc", f.atomic_load(_at(f, call, _FAILED)), "i32"))
    return f


def _assist() -> Function:
    f = Function("i32 @assist", ["ptr"])
    (board,) = f.parameters
    seen, idle = Variable(f, i64(-1)), Variable(f, i64(0))
    with f.forever() as done:
        f.leave_unless(f.compare("slt", idle.get(), _IDLE_YIELDS), done)
        number = f.atomic_load(_at(f, board, _NUMBER))
        for is_new in f.either(f.compare("ne", number, seen.get())):
            if not is_new:
                f.call(_YIELD, "i32", [])
                idle.set(f.add(idle.get(), 1))
                continue
            seen.set(number)
            # Counted first, so that a leader who then takes the call away has to wait for us.
            f.atomic("add", _at(f, board, _INSIDE), 1)
            call = f.cast("inttoptr", f.atomic_load(_at(f, board, _CALL)), "ptr")
            with f.when(f.compare("ne", call, _NULL)):
                member = f.add(f.atomic("add", _at(f, call, _TICKETS), 1), 1)
                f.call("work", "i32", [call, member], declare=None)
                members = f.word("i64", f.word("ptr", call, _ORDER), _MEMBERS)
                idle.set(f.select(f.compare("slt", member, members), i64(0), idle.get()))
            f.atomic("sub", _at(f, board, _INSIDE), 1)
    f.atomic("add", _at(f, board, GONE), 1)
    f.close(constant("i32", 0))
    return f
