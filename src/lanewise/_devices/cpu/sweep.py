"""One compiled program run over one batch: its machine code, its slices and its shared sums."""

from __future__ import annotations

import ctypes
import math
import struct
from collections.abc import Callable, Sequence
from time import perf_counter
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from lanewise._bounded import cached_property, remember
from lanewise._compiler.ir import Program
from lanewise._devices.cpu import jit
from lanewise._devices.cpu.codegen.entry import Module, lower, pack_plan
from lanewise._devices.cpu.parallel import threads
from lanewise._devices.cpu.parallel.interrupts import watcher
from lanewise._devices.cpu.parallel.slices import Pace, run_slices
from lanewise._devices.cpu.parallel.team import NO_LOAN, Lender, team
from lanewise._devices.cpu.parallel.team_code import MAX_MEMBERS, pack_order
from lanewise._devices.cpu.scheduling.variant import Variant, choose_variant
from lanewise._devices.cpu.scheduling.walk import Walk
from lanewise._devices.cpu.sums import Sum
from lanewise._devices.cpu.target import Target
from lanewise._devices.job import Job

_MAX_LAYOUTS = 64
# Ctrl-C can wait this long.
_SHORT_SECONDS = 0.2
_WORTH_A_MEMBER = 12e-6
# A call that takes this many times its best, and is not tiny, has met costlier data.
_SURPRISE, _NOTICED_SECONDS = 16, 2e-3
# See `entry.py`. Declared arguments would double the cost of a call, so wrap the ends in `Item`.
_ENTRY = ctypes.CFUNCTYPE(ctypes.c_int32)
Item = ctypes.c_int64


class Compiled(NamedTuple):
    module: Module
    library: jit.Library
    call: Callable[..., int]


_compiled: WeakKeyDictionary[Program, dict[Variant, Compiled]] = WeakKeyDictionary()


class Sweep:
    """`job.program` is settled, and `job.layouts` has the copies' layouts in place of `sums`."""

    def __init__(self, job: Job, walk: Walk, sums: Sequence[Sum], target: Target) -> None:
        program = self.program = job.program
        self.offsets, self.sums = walk.offsets, sums
        self.private = [walk.axes[0].strides[total.number] == 0 for total in sums]
        self.variant = choose_variant(
            program, job.sizes, job.layouts, walk.axes[-1], target, job.schedule
        )
        self.cuts = walk.cuts(self.variant.lanes)
        self.pace = Pace(is_steady=job.is_bounded)
        sizes = [job.sizes[name] for name in program.sizes]
        self.plan = pack_plan(sizes, [layout.core for layout in job.layouts], walk.axes)
        self.pack = struct.Struct(f"{len(program.arrays)}Q{len(program.floats)}d").pack
        self._orders: dict[Any, bytes] = {}

    @cached_property
    def compiled(self) -> Compiled:
        known = _compiled.setdefault(self.program, {})
        found = known.get(self.variant)
        if found is None:
            module = lower(self.program, self.variant)
            library = jit.load(module.text, self.variant.target, vectorize=not self.variant.lanes)
            call = _ENTRY(library.address("entry"))
            found = Compiled(Module("", module.failures, module.polls), library, call)
            remember(known, self.variant, found, _MAX_LAYOUTS)
        return found

    @property
    def is_tiny(self) -> bool:
        """Whether it is best run in one go, whatever the number of threads."""
        slices = len(self.cuts) - 1
        is_brief = self.pace.is_steady and slices * self.pace.seconds < 2 * _WORTH_A_MEMBER
        return not self.sums and (slices == 1 or is_brief)

    def run(self, addresses: Sequence[int], floats: Sequence[float], lend: Lender | None) -> Any:
        """Gives None, or if a slice failed something true: on a first run, the lowest's status."""
        if any(self.offsets):
            addresses = [at + offset for at, offset in zip(addresses, self.offsets, strict=True)]
        if self.sums:
            return self._run_with_sums(addresses, floats, lend)
        return self._share([self.pack(*addresses, *floats)], lend)

    def _run_with_sums(
        self, addresses: Sequence[int], floats: Sequence[float], lend: Lender | None
    ) -> Any:
        slices, starts, arguments = len(self.cuts) - 1, list(addresses), []
        copies = [
            np.zeros((slices if private else 1, *total.shape), total.dtype)
            for total, private in zip(self.sums, self.private, strict=True)
        ]
        bases = [copy.ctypes.data for copy in copies]
        for number in range(slices):
            for total, base, private in zip(self.sums, bases, self.private, strict=True):
                starts[total.number] = base + private * number * total.bytes
            arguments.append(self.pack(*starts, *floats))
        failed = self._share(arguments, lend)
        for total, copy in zip(self.sums, copies, strict=True):
            if total.bytes:
                with np.errstate(all="ignore"):
                    out = total.target(addresses[total.number])
                    out += copy.sum(axis=0) if len(copy) > 1 else copy[0]
        return failed

    def _share(self, arguments: list[bytes], lend: Lender | None) -> Any:
        """`arguments` are those of each slice, or the same for all."""
        pace, slices = self.pace, len(self.cuts) - 1
        seconds = slices * pace.seconds
        if not pace.is_steady or seconds > _SHORT_SECONDS or slices == 1:
            return self._share_in_python(arguments)
        worthy = int(seconds / _WORTH_A_MEMBER) or 1
        members = min(threads.allowed(), slices, worthy, MAX_MEMBERS)
        loan = lend(members) if lend and members > 1 else NO_LOAN
        module, library, _ = self.compiled
        order = self._orders.get((members, loan))
        if order is None:
            stride = len(arguments[0]) if len(arguments) > 1 else 0
            order = pack_order(library.address("entry"), members, loan, stride, self.cuts)
            self._orders[members, loan] = order
        lead = team.lead
        if members > 1 and loan is NO_LOAN:
            team.wake(members - 1)
        started = perf_counter()
        failed = lead(order, b"".join(arguments), self.plan, watcher() if module.polls else 0)
        taken = perf_counter() - started
        if taken > _NOTICED_SECONDS and taken > _SURPRISE * seconds:
            pace.seconds = math.inf
        elif not failed:
            pace.note(taken * members / slices)
        return failed or None

    def _share_in_python(self, arguments: list[bytes]) -> Any:
        (module, _, call), cuts, plan = self.compiled, self.cuts, self.plan
        joinable = len(arguments) == 1

        def task(first: int, stop: int, status: Any) -> int:
            own = arguments[0 if joinable else first]
            return call(own, plan, Item(cuts[first]), Item(cuts[stop]), status)

        return run_slices(task, len(cuts) - 1, module.polls, self.pace, joinable)
