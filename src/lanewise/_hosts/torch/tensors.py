"""Tensors as plain memory, which compiled loops read and write."""

from __future__ import annotations

import ctypes
import math
import mmap
import sys
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch

from lanewise._devices.cpu.recall import launch_of
from lanewise._devices.job import Job, Pending
from lanewise._dtypes import ITEMSIZE
from lanewise._hosts.base import Host
from lanewise._hosts.torch import conversion, namespace
from lanewise._hosts.torch.openmp import lend
from lanewise._operator import Operator, Options, Runner, Summed

_HUGE_RESULT = 4 * 2**20

_madvise: Any = None
if sys.platform == "linux" and hasattr(mmap, "MADV_HUGEPAGE"):
    _madvise = ctypes.CDLL(None).madvise
    _madvise.argtypes = [ctypes.c_size_t, ctypes.c_size_t, ctypes.c_int]


class Tensors(Host):
    label = "PyTorch"
    array_type = torch.Tensor
    xp = namespace

    def execute(
        self,
        operator: Operator,
        tensors: Sequence[Any],
        out: Any,
        options: Options,
        dtype: str | None = None,
        summed: Summed = (),
    ) -> Any:
        """Run on real tensors, whose values may be lazily negated, conjugated or zero."""
        plain = [t.clone() if conversion.is_lazy(t) else t for t in tensors]
        if not torch._C._is_any_autocast_enabled():
            return self.run(operator, plain, out, options, dtype, summed)
        with torch._C._DisableAutocast():
            return self.run(operator, plain, out, options, dtype, summed)

    def off_record(self, function: Callable[..., Any], *arguments: Any) -> Any:
        with torch.no_grad(), torch._C._DisableAutocast():
            plain = [conversion.bare(x) if isinstance(x, torch.Tensor) else x for x in arguments]
            return function(TENSORS, *plain)

    def adopt(self, function: str, names: Sequence[str], operands: Sequence[Any]) -> list[Any]:
        return conversion.adopt(function, names, operands)

    def describe(self, arrays: Sequence[Any]) -> tuple[Any, ...]:
        layouts = [(t.shape, t.stride(), t.dtype) for t in arrays]
        return (*layouts, arrays[0].device, torch.get_default_dtype())

    def dtype_of(self, array: Any) -> str:
        return dtype_name(array.dtype)

    def strides(self, array: Any) -> tuple[int, ...]:
        size = array.element_size()
        return tuple(stride * size for stride in array.stride())

    def strided(self, array: Any, shape: Sequence[int], strides: Sequence[int]) -> Any:
        return array.as_strided(shape, [stride // array.element_size() for stride in strides])

    def addresses(self, arrays: Sequence[Any]) -> list[int]:
        return [tensor.data_ptr() for tensor in arrays]

    def promote(self, operands: Sequence[Any]) -> str:
        return dtype_name(conversion.promote(operands))

    def default_float(self) -> str:
        return dtype_name(torch.get_default_dtype())

    def can_cast(self, dtype: str, out: Any) -> bool:
        return bool(torch.can_cast(getattr(torch, dtype), out.dtype))

    def scalar(self, value: Any, dtype: str, beside: Sequence[Any]) -> Any:
        return conversion.scalar(value, dtype, beside)

    def allocator(self, shape: tuple[int, ...], dtype: str, like: Any) -> Callable[[], Any]:
        allocate = partial(torch.empty, shape, dtype=getattr(torch, dtype), device=like.device)
        is_huge = like.is_cpu and math.prod(shape) * ITEMSIZE.get(dtype, 0) >= _HUGE_RESULT
        return partial(_in_huge_pages, allocate) if is_huge and _madvise else allocate

    def astype(self, array: Any, dtype: str) -> Any:
        return array.to(getattr(torch, dtype))

    def on_gpu(self, array: Any) -> bool:
        return bool(array.is_cuda)

    def is_capturing(self, like: Any) -> bool:
        if not like.is_cuda:
            return False
        from lanewise._hosts.torch.cuda import is_capturing

        return is_capturing(like)

    def matmul(self, a: Any, b: Any, out: Any) -> Any:
        return torch.matmul(a, b, out=out if out is not None and out.is_contiguous() else None)

    def solve(self, a: Any, b: Any) -> Any:
        # With as many axes as `a`, `b` cannot be mistaken for a batch of vectors.
        x, info = torch.linalg.solve_ex(a, b[(None,) * (a.ndim - b.ndim)])
        return None if info.any() else x

    def to_numpy(self, array: Any) -> Any:
        return (array.float() if array.dtype == torch.bfloat16 else array).numpy(force=True)

    def from_numpy(self, array: Any, like: Any) -> Any:
        return torch.as_tensor(array, device=like.device)

    def prepare(self, job: Job, like: Any) -> Runner:
        if like.is_cuda:
            from lanewise._hosts.torch.cuda import prepare

            return prepare(job, like)
        return self._on_cpu(job)

    def prepare_pending(self, call: Pending, like: Any) -> Runner:
        return self.prepare(call.job(), like) if like.is_cuda else self._on_cpu(call)

    def _on_cpu(self, job: Job | Pending) -> Runner:
        launch, address_of = launch_of(job, lend), torch.Tensor.data_ptr

        def run(tensors: Sequence[Any], floats: Sequence[float]) -> None:
            addresses = [*map(address_of, tensors)]
            if 0 in addresses and any(t.numel() and not t.data_ptr() for t in tensors):
                raise RuntimeError(
                    f"{job.name}: expected tensors with memory, got one whose storage was freed"
                )
            launch.run(addresses, floats)

        return run


def _in_huge_pages(allocate: Callable[[], Any]) -> Any:
    """Ask for huge pages, as NumPy does. Faulting in small ones costs more than most loops."""
    tensor = allocate()
    skip = -tensor.data_ptr() % mmap.PAGESIZE
    _madvise(tensor.data_ptr() + skip, tensor.nbytes - skip, mmap.MADV_HUGEPAGE)
    return tensor


def dtype_name(dtype: Any) -> str:
    return str(dtype).removeprefix("torch.")


TENSORS = Tensors()
