"""How Ctrl-C reaches compiled code that is in the middle of a long item."""

from __future__ import annotations

import ctypes
import threading
from collections.abc import Generator
from typing import Any

from lanewise._devices.cpu.codegen.runtime import STATUS_WORDS, WATCHER

Status = ctypes.c_int64 * STATUS_WORDS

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


def watcher() -> int:
    """The function that compiled code on this thread should ask now and then, or 0."""
    return _WATCHER_ADDRESS if threading.get_ident() == threading.main_thread().ident else 0


def new_status(polls: bool) -> Any:
    status = Status()
    if polls:
        status[WATCHER] = watcher()
    return status


def raise_interruption() -> None:
    """Raise what a signal handler raised while compiled code was running on this thread."""
    if _interruptions and watcher():
        error = _interruptions[0]
        _interruptions.clear()
        raise error
