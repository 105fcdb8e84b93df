"""New tensors for results."""

from __future__ import annotations

import ctypes
import math
import mmap
import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import torch

from lanewise._dtypes import ITEMSIZE

_HUGE_RESULT = 4 * 2**20

_madvise: Any = None
if sys.platform == "linux" and hasattr(mmap, "MADV_HUGEPAGE"):
    _madvise = ctypes.CDLL(None).madvise
    _madvise.argtypes = [ctypes.c_size_t, ctypes.c_size_t, ctypes.c_int]


def _in_huge_pages(allocate: Callable[[], Any]) -> Any:
    """As NumPy does and PyTorch does not. Faulting in small pages costs more than most loops."""
    tensor = allocate()
    skip = -tensor.data_ptr() % mmap.PAGESIZE
    _madvise(tensor.data_ptr() + skip, tensor.nbytes - skip, mmap.MADV_HUGEPAGE)
    return tensor


def allocator(shape: tuple[int, ...], dtype: str, like: Any) -> Callable[[], Any]:
    allocate = partial(torch.empty, shape, dtype=getattr(torch, dtype), device=like.device)
    is_huge = like.is_cpu and math.prod(shape) * ITEMSIZE.get(dtype, 0) >= _HUGE_RESULT
    return partial(_in_huge_pages, allocate) if is_huge and _madvise else allocate
