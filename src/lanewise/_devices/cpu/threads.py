"""The thread pool, and how one call's slices are shared out over it."""

from __future__ import annotations

import ctypes
import math
import operator
import os
import sys
import threading
from collections.abc import Callable, Generator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from queue import SimpleQueue
from time import perf_counter
from typing import Any

from lanewise._devices.cpu.runtime import CANCELLED, STATUS_WORDS, WATCHER

MAX_THREADS = 1024
_WORTH_A_HAND_OFF = 200e-6
_LONGEST_CALL = 0.02

Status = ctypes.c_int64 * STATUS_WORDS
# Runs the slices from one number up to another, and says whether one failed.
Task = Callable[[int, int, Any], int]

_count: int | None = None
# `limit` caps the threads of calls made from one thread, such as a Dask worker's.
this_thread = threading.local()


def get_num_threads() -> int:
    """The most threads that one call uses.

    The default is `LANEWISE_NUM_THREADS`, else `OMP_NUM_THREADS`, else the cores that this process
    may use.

    >>> import lanewise as lw
    >>> lw.get_num_threads() >= 1
    True
    """
    global _count
    if _count is None:
        _count = min(_default_count(), MAX_THREADS)
    return _count


def set_num_threads(n: int) -> None:
    """Set the most threads that one call uses. Results do not depend on it.

    >>> import lanewise as lw
    >>> before = lw.get_num_threads()
    >>> lw.set_num_threads(1)
    >>> lw.get_num_threads()
    1
    >>> lw.set_num_threads(before)
    """
    global _count
    if isinstance(n, bool) or not hasattr(n, "__index__"):
        raise TypeError(f"set_num_threads: expected n to be an integer, got {type(n).__name__}")
    if not 1 <= n <= MAX_THREADS:
        raise ValueError(f"set_num_threads: expected n from 1 to {MAX_THREADS}, got {n}")
    _count = operator.index(n)


def _default_count() -> int:
    if own := os.environ.get("LANEWISE_NUM_THREADS", "").strip():
        if not own.isdecimal() or int(own) < 1:
            raise ValueError(f"expected LANEWISE_NUM_THREADS to be 1 or more, got {own!r}")
        return int(own)
    shared = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    if shared.isdecimal() and int(shared) >= 1:
        return int(shared)
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    with suppress(OSError, ValueError), open("/sys/fs/cgroup/cpu.max") as container:
        quota, period = map(int, container.read().split())
        return min(cores or 1, -(-quota // period))
    return cores or 1


class _Pool:
    """Daemon threads, so that calls work at exit and an endless one cannot hold the exit up."""

    def __init__(self) -> None:
        self.offers: SimpleQueue[Callable[[], None]] = SimpleQueue()
        self.size = 0

    def grow(self, size: int) -> int:
        """Gives how many of the wanted threads there are. The system may refuse more."""
        with suppress(RuntimeError):
            while self.size < size and not sys.is_finalizing():
                name = f"lanewise-{self.size}"
                threading.Thread(target=self._serve, name=name, daemon=True).start()
                self.size += 1
        return min(self.size, size)

    def _serve(self) -> None:
        while True:
            self.offers.get()()


_pool = _Pool()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pool.__init__)  # type: ignore[misc]


def in_pool(work: Callable[[int], None], count: int, cancel: Callable[[], None]) -> None:
    """Run `work(0)` here, and offer `work(1)` and on to the pool. None outlives this call."""
    helpers = count - 1 if _pool.size >= count - 1 else _pool.grow(count - 1)
    # A helper works only while it holds its seat, and this thread ends by taking them all for good.
    seats = [threading.RLock() for _ in range(helpers)]
    errors: list[BaseException] = []
    pending = [work]

    def assist(number: int) -> None:
        if seats[number].acquire(blocking=False):
            try:
                pending[0](number + 1)
            except BaseException as error:
                errors.append(error)
                cancel()
            finally:
                seats[number].release()

    try:
        for number in range(helpers):
            _pool.offers.put(partial(assist, number))
        work(0)
        for seat in seats:
            seat.acquire()
    except BaseException:
        # The helpers hold raw addresses, so even a second Ctrl-C must wait for them.
        while True:
            try:
                cancel()
                for seat in seats:
                    seat.acquire()
                break
            except BaseException:
                continue
        raise
    finally:
        # An offer that nobody has taken up yet must not keep the call's arrays alive.
        pending.clear()
    if errors:
        raise errors.pop(0)


Team = Callable[[Callable[[int], None], int, Callable[[], None]], None]


@dataclass
class Pace:
    """How long a slice takes. It decides who runs the slices, never what they are."""

    seconds: float = math.inf
    # Where the work does not depend on the data, its best time is the one least disturbed.
    is_steady: bool = False

    def note(self, seconds: float) -> None:
        self.seconds = max(min(seconds, self.seconds) if self.is_steady else seconds, 1e-9)

    def is_brief(self, slices: int) -> bool:
        return slices * self.seconds < _WORTH_A_HAND_OFF


def run_slices(
    task: Task,
    slices: int,
    polls: bool,
    team: Team = in_pool,
    pace: Pace | None = None,
    joinable: bool = False,
) -> Any:
    """Run every slice, several to a call if `joinable`. Gives the lowest failure's status."""
    pace = pace or Pace()
    count = min(get_num_threads(), getattr(this_thread, "limit", MAX_THREADS), slices)
    count = 1 if pace.is_brief(slices) else count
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
        team(work, count, lambda: stop_after(-1))
    if failures:
        return failures[min(failures)]
    pace.note(sum(taken) / slices)
    return None


# Signal handlers run only when the main thread runs Python. During a long item, compiled code calls
# into this generator; unlike a function, it is inside its `try` from the first instruction.
_interruptions: list[BaseException] = []


def _watch() -> Generator[int, None, None]:
    while True:
        try:
            while True:
                yield len(_interruptions)
        except GeneratorExit:
            return
        except BaseException as error:
            _interruptions.append(error)


_watching = _watch()
next(_watching)
_watcher = ctypes.CFUNCTYPE(ctypes.c_int32)(_watching.__next__)
_WATCHER_ADDRESS = ctypes.cast(_watcher, ctypes.c_void_p).value or 0


def new_status(polls: bool) -> Any:
    status = Status()
    if polls and threading.current_thread() is threading.main_thread():
        status[WATCHER] = _WATCHER_ADDRESS
    return status


def raise_interruption() -> None:
    """Raise what a signal handler raised while compiled code was running on this thread."""
    if _interruptions and threading.current_thread() is threading.main_thread():
        error = _interruptions[0]
        _interruptions.clear()
        raise error
