"""The thread pool, and its size."""

from __future__ import annotations

import operator
import os
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from queue import SimpleQueue

MAX_THREADS = 1024

_count: int | None = None


class _Local(threading.local):
    # Caps the threads of calls made from one thread, such as a Dask worker's.
    limit = MAX_THREADS


this_thread = _Local()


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
        self.offers: SimpleQueue[Callable[[], object]] = SimpleQueue()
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


def allowed() -> int:
    """The most threads for a call made from this one."""
    return min(_count or get_num_threads(), this_thread.limit)


def offer(task: Callable[[], object], size: int, copies: int) -> int:
    """Offer it to a pool of `size` threads. Gives the number of copies that threads will take."""
    copies = max(copies - (0 if _pool.size >= size else size - _pool.grow(size)), 0)
    for _ in range(copies):
        _pool.offers.put(task)
    return copies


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
