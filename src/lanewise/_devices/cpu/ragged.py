"""Runs a batch of groups of unequal length, so that a long one idles neither lanes nor threads.

The compiled code stops at an item that is past a limit, and goes on after it. Where each lane has
an item, those of that vector then run one at a time. A far longer one is put off until the rest are
done, and is cut into parts for all threads. The limits follow from the shapes, so the data alone
decides how an item is computed.
"""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from lanewise._bounded import cached_property
from lanewise._compiler import ir
from lanewise._compiler.failure import Failure
from lanewise._compiler.ir import Loop, Program, Value
from lanewise._compiler.rewriter import Rewriter
from lanewise._devices.cpu.codegen import runtime
from lanewise._devices.cpu.dispatch import Dispatch
from lanewise._devices.cpu.long_items import InParts
from lanewise._devices.cpu.parallel.slices import run_slices
from lanewise._devices.job import Job

# A stop costs a few microseconds, and a round of all threads a hundred.
MIN_FOR_LANES, MIN_FOR_THREADS = 1024, 2**18
_TIMES_THE_MEAN, _SHARE_OF_ALL = 8, 32
_LIMIT = "longest group"
_TOO_LONG = Failure(RuntimeError, ("a long group was not set aside",))


def with_limit(program: Program, loops: Collection[Loop]) -> Program:
    """The program with one more size, which these loops' counts must not pass."""
    limiter = _Limiter(loops)
    return replace(limiter.rewrite(program), sizes={**program.sizes, _LIMIT: limiter.limit})


class _Limiter(Rewriter):
    def __init__(self, loops: Collection[Loop]) -> None:
        super().__init__()
        self.loops, self.limit = loops, Value(ir.INT, "limit", 0)

    def loop(self, old: Loop) -> None:
        if old in self.loops and old.index.count is not None:
            fits = self.builder.op("le", self.value(old.index.count), self.limit)
            self.builder.emit(ir.Check(fits, _TOO_LONG))
        super().loop(old)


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
        self.for_threads = max(MIN_FOR_THREADS, cells // _SHARE_OF_ALL) if in_parts else ir.INT_MAX
        limit = max(MIN_FOR_LANES, _TIMES_THE_MEAN * cells // job.items)
        self.first = self._planned(limit, job.schedule)
        if not self.first.config.lanes:
            self.first, limit = self.one_at_a_time, self.for_threads
        # More stops than this show that the groups overlap, so that none stands out.
        self.most_stops = 2 * (cells // limit)

    def _planned(self, limit: int, schedule: str | None) -> Dispatch:
        sizes = {**self.job.sizes, _LIMIT: limit}
        return self.plan(replace(self.job, sizes=sizes, schedule=schedule))

    @cached_property
    def one_at_a_time(self) -> Dispatch:
        return self._planned(self.for_threads, "within")

    @cached_property
    def unlimited(self) -> Dispatch:
        return self._planned(ir.INT_MAX, self.job.schedule)

    @cached_property
    def in_parts(self) -> InParts:
        assert self.make_parts is not None
        return self.make_parts()

    def attempt(self, addresses: Sequence[int], floats: Sequence[float]) -> Any:
        """Gives something true if an item failed."""
        first, arguments = self.first, self.first.pack(*addresses, *floats)
        stops: list[int] = []
        put_off: set[int] = set()

        def run(dispatch: Dispatch, start: int, stop: int, status: Any) -> bool:
            compiled, lanes = dispatch.compiled, dispatch.config.lanes
            while compiled.call(
                arguments, dispatch.plan, *map(ctypes.c_int64, (start, stop)), status
            ):
                outcome, item = status[runtime.OUTCOME], status[runtime.ITEM]
                if outcome < 1 or compiled.module.failures[outcome - 1][0] is not _TOO_LONG:
                    return True
                if dispatch is first:
                    stops.append(item)
                start = min(item + (lanes or 1), stop)
                if not lanes:
                    put_off.add(item)
                elif run(self.one_at_a_time, item, start, status):
                    return True
                if len(stops) > self.most_stops:
                    return True
            return False

        def task(number: int, _: int, status: Any) -> bool:
            return run(first, first.cuts[number], first.cuts[number + 1], status)

        # Compiled before the threads start.
        polls = first.compiled.module.polls
        failed = run_slices(task, first.slices, polls, first.pace)
        if len(stops) > self.most_stops:
            return self.unlimited.attempt(addresses, floats)
        return failed or any(
            self.in_parts.attempt(self._addresses_of(item, addresses), floats)
            for item in sorted(put_off)
        )

    def _addresses_of(self, item: int, addresses: Sequence[int]) -> list[int]:
        position = np.unravel_index(item, self.job.batch)
        pairs = zip(addresses, self.job.layouts, strict=True)
        return [address + int(np.dot(position, layout.batch)) for address, layout in pairs]
