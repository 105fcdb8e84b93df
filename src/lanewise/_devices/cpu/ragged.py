"""Runs a batch of groups of unequal length, so that a long one idles neither lanes nor threads.

The compiled code stops at an item that is past a limit, and goes on after it. Where each lane has
an item, those of that vector then run one at a time. A far longer one is put off until the rest are
done, and is cut into parts for all threads. The limits follow from the shapes, so the data alone
decides how an item is computed.
"""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from lanewise._bounded import cached_property
from lanewise._compiler import ir
from lanewise._compiler.failure import Failure
from lanewise._compiler.ir import Loop, Program, Value
from lanewise._compiler.rewriter import Rewriter
from lanewise._devices.cpu.codegen import runtime
from lanewise._devices.cpu.codegen.polling import MAX_PASSES
from lanewise._devices.cpu.dispatch import Dispatch
from lanewise._devices.cpu.long_items import InParts
from lanewise._devices.cpu.parallel.slices import run_slices
from lanewise._devices.job import Job

# A stop costs a few microseconds, and a round of all threads a hundred.
MIN_CELLS, MIN_FOR_LANES, MIN_FOR_THREADS = 4096, 32, 2**18
_TIMES_THE_MEAN, _SHARE_OF_ALL = 4, 32
_FEW_STOPS, _ITEMS_PER_STOP = 4, 4096
_LIMIT = "longest group"
_TOO_LONG = Failure(RuntimeError, ("a long group was not set aside",))


def with_limit(program: Program, loops: Collection[Loop], has_short_form: bool) -> Program:
    """The program with one more size, which these loops' counts must not pass."""
    limiter = _Limiter(loops, has_short_form)
    return replace(limiter.rewrite(program), sizes={**program.sizes, _LIMIT: limiter.limit})


class _Limiter(Rewriter):
    def __init__(self, loops: Collection[Loop], has_short_form: bool) -> None:
        super().__init__()
        self.loops, self.has_short_form = loops, has_short_form
        self.limit = Value(ir.INT, "limit", 0)

    def loop(self, old: Loop) -> None:
        if old not in self.loops or old.index.count is None:
            super().loop(old)
            return
        builder, op, count = self.builder, self.builder.op, self.value(old.index.count)
        body = partial(self.one_pass, old)

        def short() -> list[Value]:
            """It needs neither sums in blocks nor pauses for Ctrl-C, which would outweigh it."""
            return self.loop_like(old, self.each(old.inits), body, op("min", count, MAX_PASSES))

        def long() -> list[Value]:
            builder.emit(ir.Check(op("le", count, self.limit), _TOO_LONG))
            return self.loop_like(old, self.each(old.inits), body)

        is_short = op("le", count, MAX_PASSES) if self.has_short_form else ir.FALSE
        self.bind(old.results, builder.branch(is_short, short, long))


class Ragged:
    """`job` has a program `with_limit`, whose items take their groups from `cells` in all.

    `plan` gives what runs a job in the batch's order. `in_parts` gives what runs one item on all
    threads, and is None if the loops cannot be cut.
    """

    def __init__(
        self,
        job: Job,
        cells: int,
        plan: Callable[[Job], Dispatch],
        in_parts: Callable[[], InParts] | None,
    ) -> None:
        self.job, self.plan, self.make_parts = job, plan, in_parts
        self.ran_through: Dispatch | None = None
        limit = max(MIN_FOR_THREADS, cells // _SHARE_OF_ALL) if in_parts else ir.INT_MAX
        self.one_at_a_time = self._planned(limit, "within")
        # More stops than this show that the groups overlap, so that none stands out.
        self.tries = [(self.one_at_a_time, cells // limit)]
        in_lanes = self._planned(max(MIN_FOR_LANES, _TIMES_THE_MEAN * cells // job.items))
        if in_lanes.shape.lanes:
            # More than this show that long groups are common, so that most lanes would wait.
            self.tries.insert(0, (in_lanes, _FEW_STOPS + job.items // _ITEMS_PER_STOP))

    def _planned(self, limit: int, schedule: str | None = None) -> Dispatch:
        sizes = {**self.job.sizes, _LIMIT: limit}
        return self.plan(replace(self.job, sizes=sizes, schedule=schedule or self.job.schedule))

    @cached_property
    def unlimited(self) -> Dispatch:
        return self._planned(ir.INT_MAX, "within")

    @cached_property
    def in_parts(self) -> InParts:
        assert self.make_parts is not None
        return self.make_parts()

    def attempt(self, addresses: Sequence[int], floats: Sequence[float]) -> Any:
        """Gives something true if an item failed."""
        # With no stop, the threads need no Python between their slices.
        if (last := self.ran_through) and not last.attempt(addresses, floats):
            return None
        self.ran_through = None
        for dispatch, most_stops in self.tries:
            run = _Run(dispatch, self.one_at_a_time, most_stops, dispatch.pack(*addresses, *floats))
            polls = dispatch.compiled.module.polls
            failed = run_slices(run.slice, dispatch.slices, polls, dispatch.pace)
            if failed and failed[runtime.OUTCOME] == runtime.INTERRUPTED:
                return failed
            if len(run.stops) <= most_stops:
                is_first = dispatch is self.tries[0][0]
                self.ran_through = dispatch if is_first and not (failed or run.stops) else None
                items = (self._addresses_of(item, addresses) for item in sorted(run.put_off))
                return failed or any(self.in_parts.attempt(item, floats) for item in items)
        return self.unlimited.attempt(addresses, floats)

    def _addresses_of(self, item: int, addresses: Sequence[int]) -> list[int]:
        position = np.unravel_index(item, self.job.batch)
        pairs = zip(addresses, self.job.layouts, strict=True)
        return [address + int(np.dot(position, layout.batch)) for address, layout in pairs]


@dataclass
class _Run:
    """One pass over the batch, which threads share. It gives up after `most_stops`."""

    first: Dispatch
    one_at_a_time: Dispatch
    most_stops: int
    arguments: bytes
    stops: list[int] = field(default_factory=list)
    put_off: set[int] = field(default_factory=set)

    def slice(self, number: int, _: int, status: Any) -> bool:
        return self.items(self.first, self.first.cuts[number], self.first.cuts[number + 1], status)

    def items(self, dispatch: Dispatch, start: int, stop: int, status: Any) -> bool:
        compiled, lanes, end = dispatch.compiled, dispatch.shape.lanes, ctypes.c_int64(stop)
        while compiled.call(self.arguments, dispatch.plan, ctypes.c_int64(start), end, status):
            outcome, item = status[runtime.OUTCOME], status[runtime.ITEM]
            if outcome < 1 or compiled.module.failures[outcome - 1][0] is not _TOO_LONG:
                return True
            if dispatch is self.first:
                self.stops.append(item)
            start = min(item + (lanes or 1), stop)
            if len(self.stops) > self.most_stops:
                return True
            if not lanes:
                self.put_off.add(item)
            elif self.items(self.one_at_a_time, item, start, status):
                return True
        return False
