"""Runs our slices on PyTorch's own OpenMP threads.

Those spin for a while after each of its operations, and would take cores from a second pool.
"""

from __future__ import annotations

import ctypes
import itertools
import os
import sys
from collections.abc import Callable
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


def _is_forked() -> bool:
    """OpenMP hangs in the child of a process that has used it, perhaps before we were imported."""
    try:
        with open("/proc/self/stat", "rb") as status:
            return bool(int(status.read().rpartition(b")")[2].split()[6]) & _FORKED_WITHOUT_EXEC)
    except (OSError, ValueError, IndexError):
        return True


_FORKED_WITHOUT_EXEC = 0x40
_owner = None if _is_forked() else os.getpid()
_worker = _Worker(lambda member: member())


def team(work: Callable[[int], None], count: int, cancel: Callable[[], None]) -> None:
    if _owner != os.getpid() or count != torch.get_num_threads() or _parallel() is None:
        in_pool(work, count, cancel)
        return
    numbers, errors = itertools.count(), []

    def member() -> None:
        try:
            work(next(numbers))
        except BaseException as error:
            errors.append(error)
            cancel()

    _parallel()(_worker, member, count, 0)
    if errors:
        raise errors[0]
    # Finds nothing left to do, unless a member was interrupted on its way in.
    work(0)
