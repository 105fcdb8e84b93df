"""Runs our slices on PyTorch's own OpenMP threads.

Those spin for a while after each of its operations, and would take cores from a second pool.
"""

from __future__ import annotations

import ctypes
import os
import sys
from collections.abc import Callable, Iterator
from functools import cache
from typing import Any

import torch

from lanewise._devices.cpu.threads import in_pool

_Worker = ctypes.CFUNCTYPE(None, ctypes.py_object)


@cache
def _parallel() -> Any:
    """`GOMP_parallel` from the runtime that PyTorch is linked to, or None."""
    if sys.platform != "linux":
        return None
    try:
        start = ctypes.CDLL(torch._C.__file__).GOMP_parallel
    except (OSError, AttributeError):
        return None
    start.argtypes, start.restype = [_Worker, ctypes.py_object, ctypes.c_uint, ctypes.c_uint], None
    return start


_FORKED_WITHOUT_EXEC = 0x40


def _is_forked() -> bool:
    """OpenMP hangs in the child of a process that has used it, perhaps before we were imported."""
    try:
        with open("/proc/self/stat", "rb") as status:
            return bool(int(status.read().rpartition(b")")[2].split()[6]) & _FORKED_WITHOUT_EXEC)
    except (OSError, ValueError, IndexError):
        return True


_owner = None if _is_forked() else os.getpid()
# Members are generators that wait inside their `try`. A function could meet Ctrl-C on its way in,
# and ctypes would then swallow it.
_worker = _Worker(next)


def team(work: Callable[[int], None], count: int, cancel: Callable[[], None]) -> None:
    if _owner != os.getpid() or count != torch.get_num_threads() or _parallel() is None:
        in_pool(work, count, cancel)
        return
    errors: list[BaseException] = []

    def member(number: int) -> Iterator[None]:
        try:
            yield
            work(number)
        except GeneratorExit:
            return
        except BaseException as error:
            errors.append(error)
            cancel()
        yield

    members = [member(number) for number in range(count)]
    for waiting in members:
        next(waiting)
    _parallel()(_worker, map(next, members), count, 0)
    if errors:
        raise errors.pop(0)
