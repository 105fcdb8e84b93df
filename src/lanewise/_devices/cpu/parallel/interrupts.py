"""How Ctrl-C reaches compiled code that is in the middle of a long item."""

from __future__ import annotations

import ctypes
import threading
from collections.abc import Generator
from typing import Any

from lanewise._devices.cpu.codegen.runtime import STATUS_WORDS, WATCHER

Status = ctypes.c_int64 * STATUS_WORDS


class _Watcher:
    """Signal handlers run only when the main thread runs Python, so compiled code calls into this.

    It is a generator because, unlike a function, that is inside its `try` from the start.
    """

    def __init__(self) -> None:
        self.errors: list[BaseException] = []
        self.generator: Any = self._watch()
        next(self.generator)
        self._callback = ctypes.CFUNCTYPE(ctypes.c_int32)(self.generator.__next__)
        self.address = ctypes.cast(self._callback, ctypes.c_void_p).value or 0

    def _watch(self) -> Generator[int, None, None]:
        while True:
            try:
                while True:
                    yield len(self.errors)
            except GeneratorExit:
                return
            except BaseException as error:
                self.errors.append(error)


_watchers = [_Watcher()]


def _free_watcher() -> _Watcher | None:
    """A handler runs inside a watcher, so a kernel that the handler calls needs another."""
    if threading.get_ident() != threading.main_thread().ident:
        return None
    for each in _watchers:
        if not each.generator.gi_running:
            return each
    _watchers.append(_Watcher())
    return _watchers[-1]


def watcher() -> int:
    """The function that compiled code on this thread should ask now and then, or 0."""
    return free.address if (free := _free_watcher()) else 0


def new_status(polls: bool) -> Any:
    status = Status()
    if polls:
        status[WATCHER] = watcher()
    return status


def raise_interruption() -> None:
    """Raise what a signal handler raised while compiled code was running on this thread."""
    if (free := _free_watcher()) and free.errors:
        error = free.errors[0]
        free.errors.clear()
        raise error
