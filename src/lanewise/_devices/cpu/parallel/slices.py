"""Shares out the slices of a call that may be long, in Python, where Ctrl-C can reach it."""

from __future__ import annotations

import math
import threading
from collections.abc import Callable
from dataclasses import dataclass
from time import perf_counter
from typing import Any

from lanewise._devices.cpu.codegen.runtime import CANCELLED
from lanewise._devices.cpu.parallel import threads
from lanewise._devices.cpu.parallel.interrupts import new_status, raise_interruption

_WORTH_A_HAND_OFF = 200e-6
_LONGEST_CALL = 0.02

# Runs the slices from one number up to another, and says whether one failed.
Task = Callable[[int, int, Any], int]


@dataclass
class Pace:
    """How long a slice takes. It decides who runs the slices, never what they are."""

    seconds: float = math.inf
    # Where the work does not depend on the data, its best time is the one least disturbed.
    is_steady: bool = False

    def note(self, seconds: float) -> None:
        self.seconds = max(min(seconds, self.seconds) if self.is_steady else seconds, 1e-9)


def run_slices(
    task: Task,
    slices: int,
    polls: bool,
    pace: Pace | None = None,
    joinable: bool = False,
) -> Any:
    """Run every slice, several to a call if `joinable`. Gives the lowest failure's status."""
    pace = pace or Pace()
    count = 1 if slices * pace.seconds < _WORTH_A_HAND_OFF else min(threads.allowed(), slices)
    # Each thread starts on its own stretch of memory, then takes from the far end of the others'.
    stretches = [[slices * k // count, slices * (k + 1) // count] for k in range(count)]
    taking = threading.Lock()
    running: dict[int, Any] = {}
    failures: dict[int, Any] = {}
    taken: list[float] = []
    end, per_slice = slices, pace.seconds

    def stop_after(last: int) -> None:
        nonlocal end
        end = min(end, last)
        for number, status in list(running.items()):
            if number > last:
                status[CANCELLED] = 1

    def take(stretch: list[int], is_own: bool) -> tuple[int, int]:
        with taking:
            first, stop = stretch
            # Less and less, so that all finish together, and never so much that Ctrl-C waits.
            share = stop - first if count == 1 else (stop - first + is_own) // 2
            size = max(min(share, int(_LONGEST_CALL / per_slice)), 1) if joinable else 1
            size = min(size, stop - first)
            stretch[:] = (first + size, stop) if is_own else (first, stop - size)
        return (first, first + size) if is_own else (stop - size, stop)

    def work(worker: int) -> None:
        nonlocal per_slice
        for turn in range(count):
            while end >= 0:
                first, stop = take(stretches[(worker + turn) % count], is_own=not turn)
                if first == stop:
                    break
                status = running[first] = new_status(polls)
                if first < end:
                    started = perf_counter()
                    if task(first, stop, status):
                        failures[first] = status
                        stop_after(first)
                        raise_interruption()
                    taken.append(seconds := perf_counter() - started)
                    per_slice = max(seconds / (stop - first), 1e-9)
                del running[first]

    if count == 1:
        work(0)
    else:
        threads.in_pool(work, count, lambda: stop_after(-1))
    if failures:
        return failures[min(failures)]
    pace.note(sum(taken) / slices)
    return None
