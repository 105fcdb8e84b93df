"""One compiled program run over one batch: its machine code, its slices and its shared sums."""

from __future__ import annotations

import ctypes
import math
import struct
from collections.abc import Callable, Mapping, Sequence
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np

from lanewise._bounded import cached_property
from lanewise._devices.cpu import jit
from lanewise._devices.cpu.batching import Leg
from lanewise._devices.cpu.codegen.interface import MAX_CELLS_ALONE, Module, pack_plan
from lanewise._devices.cpu.parallel import threads
from lanewise._devices.cpu.parallel.interrupts import new_status, watcher
from lanewise._devices.cpu.parallel.slices import Pace, run_slices
from lanewise._devices.cpu.parallel.team import NO_LOAN, Lender, team
from lanewise._devices.cpu.parallel.team_code import MAX_MEMBERS, pack_order

# Ctrl-C can wait this long.
_SHORT_SECONDS = 0.2
# Where the work follows the data, the next call may be far longer before a loop looks for Ctrl-C.
_SHORT_UNSTEADY_SECONDS = 0.02
_WORTH_A_MEMBER = 12e-6
# A call that takes this many times its best, and is not tiny, has met costlier data.
_SURPRISE, _NOTICED_SECONDS = 16, 2e-3
# See `interface.py`. Declared arguments would double the cost of a call, so callers wrap the ends.
_ENTRY = ctypes.CFUNCTYPE(ctypes.c_int32)


class Compiled(NamedTuple):
    module: Module
    code: jit.LoadedCode
    call: Callable[..., int]

    @classmethod
    def of(cls, module: Module, code: jit.LoadedCode) -> Compiled:
        return cls(module._replace(text=""), code, _ENTRY(code.address("entry")))


class CodeShape(NamedTuple):
    """All that running a program needs to know of it: the names of its sizes, and some counts."""

    sizes: tuple[str, ...]
    inputs: int
    floats: int
    lanes: int
    is_bounded: bool


class Dispatch:
    """A call runs in one of three ways, and its measured pace picks which.

    A tiny one is a single call into the machine code. A short one is shared by a team of threads,
    also in machine code. A first or long one is shared in Python, where Ctrl-C can reach it.

    `parts` is the last input of a split grid. `recover` is given the addresses and floating options
    of a call that failed. One with exclusive sums is attempted with a counter for their terms.
    """

    def __init__(
        self,
        shape: CodeShape,
        load: Callable[[], Compiled],
        sizes: Mapping[str, int],
        leg: Leg,
        lend: Lender | None,
        recover: Callable[[Sequence[int], Sequence[float]], None],
        parts: np.ndarray | None = None,
    ) -> None:
        self.batching, traversal, layouts, sums = leg
        self.shape, self.load, self.sizes, self.row = shape, load, sizes, traversal.axes[-1]
        self.offsets, self.sums, self.parts = traversal.offsets, sums, parts
        self.lend, self.recover = lend, recover
        self.private = [traversal.may_meet_in(total.number) for total in sums]
        self.cuts = traversal.cuts(shape.lanes)
        self.slices = len(self.cuts) - 1
        self.pace = Pace(is_steady=shape.is_bounded)
        given = [sizes[name] for name in shape.sizes]
        self.plan = pack_plan(given, [layout.core for layout in layouts], traversal.axes)
        counter = "Q" if self.batching.exclusive else ""
        self.pack = struct.Struct(f"{len(layouts)}Q{shape.floats}d{counter}").pack
        self._orders: dict[Any, bytes] = {}
        self._tiny: tuple[Any, ...] | None = None

    @cached_property
    def compiled(self) -> Compiled:
        return self.load()

    def run(self, addresses: Sequence[int], floats: Sequence[float]) -> Any:
        """Gives something true if it had to recover, which does the whole job again."""
        if self._tiny is None:
            failed = self.attempt(addresses, floats)
        else:
            call, pack, plan, first, stop, status = self._tiny
            started = perf_counter()
            failed = call(pack(*addresses, *floats), plan, first, stop, status or new_status(True))
            if perf_counter() - started > _NOTICED_SECONDS:
                self._note(perf_counter() - started, 1)
        if failed:
            self.recover(addresses, floats)
        return failed

    def attempt(self, addresses: Sequence[int], floats: Sequence[float], counter: int = 0) -> Any:
        """Gives something true if a slice failed: on a first run, the lowest one's status."""
        starts, floats = list(addresses), [*floats, counter] if counter else floats
        if self.parts is not None:
            starts.insert(self.shape.inputs - 1, self.parts.ctypes.data)
        if any(self.offsets):
            starts = [at + offset for at, offset in zip(starts, self.offsets, strict=True)]
        if self.sums:
            if self.slices == 1 and starts == list(addresses):
                self._go_alone()
            return self._share_with_sums(starts, floats)
        failed = self._share([self.pack(*starts, *floats)])
        is_brief = self.pace.is_steady and self.slices * self.pace.seconds < 2 * _WORTH_A_MEMBER
        if (self.slices == 1 or is_brief) and starts == list(addresses):
            self._go_tiny(self.compiled.call, self.plan)
        return failed

    def _go_tiny(self, call: Callable[..., int], plan: bytes) -> None:
        # Nothing reads this status back, so threads may share it.
        status = None if self.compiled.module.polls else new_status(False)
        self._tiny = call, self.pack, plan, *map(ctypes.c_int64, (0, self.cuts[-1])), status

    def _go_alone(self) -> None:
        cells = [total.cells for total in self.sums]
        if sum(cells) <= MAX_CELLS_ALONE and not any(total.adds for total in self.sums):
            call = _ENTRY(self.compiled.code.address("alone"))
            self._go_tiny(call, self.plan + struct.pack(f"{len(cells)}q", *cells))

    def _note(self, taken: float, members: int) -> None:
        """After a call in machine code. One that met costlier data is next measured afresh."""
        if taken > _NOTICED_SECONDS and taken > _SURPRISE * self.slices * self.pace.seconds:
            self._tiny, self.pace.seconds = None, math.inf
        else:
            self.pace.note(taken * members / self.slices)

    def _share_with_sums(self, addresses: list[int], floats: Sequence[float]) -> Any:
        starts, arguments = list(addresses), []
        copies = [
            np.zeros((self.slices if private else 1, total.cells), total.dtype)
            for total, private in zip(self.sums, self.private, strict=True)
        ]
        bases = [copy.ctypes.data for copy in copies]
        for number in range(self.slices):
            for total, base, private in zip(self.sums, bases, self.private, strict=True):
                starts[total.number] = base + private * number * total.bytes
            arguments.append(self.pack(*starts, *floats))
        failed = self._share(arguments)
        for total, copy in zip(self.sums, copies, strict=True):
            total.merge(copy, addresses[total.number])
        return failed

    def _share(self, arguments: list[bytes]) -> Any:
        """`arguments` are those of each slice, or the same for all."""
        seconds = self.slices * self.pace.seconds
        limit = _SHORT_SECONDS if self.pace.is_steady else _SHORT_UNSTEADY_SECONDS
        if seconds > limit or self.slices == 1:
            return self._share_in_python(arguments)
        worthy = int(seconds / _WORTH_A_MEMBER) or 1
        members = min(threads.allowed(), self.slices, worthy, MAX_MEMBERS)
        loan = self.lend(members) if self.lend and members > 1 else NO_LOAN
        module, code, _ = self.compiled
        order = self._orders.get((members, loan))
        if order is None:
            stride = len(arguments[0]) if len(arguments) > 1 else 0
            order = pack_order(code.address("entry"), members, loan, stride, self.cuts)
            self._orders[members, loan] = order
        lead = team.lead
        if members > 1 and loan is NO_LOAN:
            team.wake(members - 1)
        started = perf_counter()
        failed = lead(order, b"".join(arguments), self.plan, watcher() if module.polls else 0)
        if not failed:
            self._note(perf_counter() - started, members)
        return failed

    def _share_in_python(self, arguments: list[bytes]) -> Any:
        (module, _, call), cuts, plan = self.compiled, self.cuts, self.plan
        joinable = len(arguments) == 1

        def task(first: int, stop: int, status: Any) -> int:
            ends = ctypes.c_int64(cuts[first]), ctypes.c_int64(cuts[stop])
            return call(arguments[0 if joinable else first], plan, *ends, status)

        return run_slices(task, self.slices, module.polls, self.pace, joinable)
