"""Lends PyTorch's own OpenMP threads to our short calls.

Those spin for a while after each of its operations, and would take cores from a second pool.
"""

from __future__ import annotations

import ctypes
import os
import sys
from functools import cache

import torch

from lanewise._devices.cpu.parallel.team import NO_LOAN

_FORKED_WITHOUT_EXEC = 0x40


@cache
def _functions() -> tuple[int, int] | None:
    """They come from the OpenMP runtime that PyTorch is linked to."""
    if sys.platform != "linux":
        return None
    try:
        runtime = ctypes.CDLL(torch._C.__file__)
        found = runtime.GOMP_parallel, runtime.omp_get_thread_num
    except (OSError, AttributeError):
        return None
    parallel, number = (ctypes.cast(function, ctypes.c_void_p).value or 0 for function in found)
    return parallel, number


def _is_forked() -> bool:
    """OpenMP hangs in the child of a process that has used it, perhaps before we were imported."""
    try:
        with open("/proc/self/stat", "rb") as status:
            return bool(int(status.read().rpartition(b")")[2].split()[6]) & _FORKED_WITHOUT_EXEC)
    except (OSError, ValueError, IndexError):
        return True


_owner = None if _is_forked() else os.getpid()


def lend(members: int) -> tuple[int, int, int]:
    """The whole team, since OpenMP ends the threads that a smaller one leaves out."""
    functions, size = _functions(), torch.get_num_threads()
    return (
        (*functions, size) if functions and members <= size and _owner == os.getpid() else NO_LOAN
    )
