"""Tensors as plain memory: their types, layouts and devices."""

from __future__ import annotations

import ctypes
import math
import mmap
import sys
from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any

import numpy as np
import torch
from torch.autograd import forward_ad

from lanewise._devices.job import Job
from lanewise._dtypes import HALVES, ITEMSIZE
from lanewise._hosts.base import SCALARS, Host
from lanewise._hosts.library import Runner
from lanewise._hosts.torch.openmp import team
from lanewise._operator import Operator, Options, Summed

_PLAIN = (torch.Tensor, torch.nn.Parameter)
_DEVICES = ("cpu", "cuda", "meta")
_HUGE_RESULT = 4 * 2**20


def is_watched(tensors: Sequence[Any]) -> bool:
    """Whether PyTorch needs to know of the call: for a derivative, a trace or a subclass."""
    inside = torch._C
    if (
        inside._are_functorch_transforms_active()
        or forward_ad._current_level >= 0
        or inside._len_torch_dispatch_stack()
        or inside._len_torch_function_stack()
        or inside._is_tracing()
    ):
        return True
    records = torch.is_grad_enabled()
    for tensor in tensors:
        if type(tensor) not in _PLAIN or (records and tensor.requires_grad) or tensor.is_meta:
            return True
        if not inside._has_storage(tensor) or torch._is_functional_tensor(tensor):
            return True
    return False


class Tensors(Host):
    label = "PyTorch"
    array_type = torch.Tensor
    xp = torch

    def execute(
        self,
        operator: Operator,
        tensors: Sequence[Any],
        out: Any,
        options: Options,
        dtype: str | None = None,
        summed: Summed = (),
    ) -> Any:
        """Run on tensors with real memory, whose values may be lazily negated, conjugated or zero."""
        plain = [
            t.clone() if t.is_neg() or t.is_conj() or t._is_zerotensor() else t for t in tensors
        ]
        if not torch._C._is_any_autocast_enabled():
            return self.run(operator, plain, out, options, dtype, summed)
        with torch._C._DisableAutocast():
            return self.run(operator, plain, out, options, dtype, summed)

    def adopt(self, function: str, names: Sequence[str], operands: Sequence[Any]) -> list[Any]:
        tensors = [x for x in operands if isinstance(x, torch.Tensor)]
        device = tensors[0].device if tensors else torch.device("cpu")
        adopted = []
        for name, operand in zip(names, operands, strict=True):
            if isinstance(operand, torch.Tensor):
                _check_tensor(function, name, operand, device)
            elif isinstance(operand, np.generic):
                operand = operand.item()
            elif isinstance(operand, torch.SymInt | torch.SymFloat):
                operand = float(operand) if isinstance(operand, torch.SymFloat) else int(operand)
            elif type(operand) not in SCALARS:
                operand = _from_list(function, name, operand, tensors, device)
            adopted.append(operand)
        return adopted

    def describe(self, arrays: Sequence[Any]) -> tuple[Any, ...]:
        layouts = [(t.shape, t.stride(), t.dtype) for t in arrays]
        return (*layouts, arrays[0].device, torch.get_default_dtype())

    def dtype_of(self, array: Any) -> str:
        return _name(array.dtype)

    def strides(self, array: Any) -> tuple[int, ...]:
        size = array.element_size()
        return tuple(stride * size for stride in array.stride())

    def address(self, array: Any) -> int:
        return int(array.data_ptr())

    def promote(self, operands: Sequence[Any]) -> str:
        """Tensors with axes count most, then those without, then Python's scalars."""
        tensors = [x for x in operands if type(x) not in SCALARS]
        ranks = [
            [t.dtype for t in tensors if bool(t.ndim) == has_axes] for has_axes in (True, False)
        ]
        dtypes = [reduce(torch.promote_types, group) for group in ranks if group]
        scalars = [x for x in operands if type(x) in SCALARS]
        if scalars:
            kind = max(map(type, scalars), key=SCALARS.index)
            default = torch.get_default_dtype()
            dtypes.append(
                {bool: torch.bool, int: torch.int64, float: default}.get(kind)
                or default.to_complex()
            )
        return _name(reduce(_promote_weakly, dtypes))

    def default_float(self) -> str:
        return _name(torch.get_default_dtype())

    def can_cast(self, dtype: str, out: Any) -> bool:
        return bool(torch.can_cast(getattr(torch, dtype), out.dtype))

    def scalar(self, value: Any, dtype: str, beside: Sequence[Any]) -> Any:
        tensors = [x for x in beside if isinstance(x, torch.Tensor)]
        if dtype in HALVES and any(t.ndim and t.is_floating_point() for t in tensors):
            # As in PyTorch's own arithmetic, it keeps float32's digits and still does not widen.
            dtype = "float32"
        device = tensors[0].device if tensors else None
        if dtype.startswith(("int", "uint")):
            np.asarray(value, dtype)  # raises OverflowError if it does not fit
        elif "float" in dtype:
            # torch.full refuses to round a large number to infinity.
            value = float(value) * (
                math.inf if abs(value) > torch.finfo(getattr(torch, dtype)).max else 1
            )
        return torch.full((), value, dtype=getattr(torch, dtype), device=device)

    def allocator(self, shape: tuple[int, ...], dtype: str, like: Any) -> Callable[[], Any]:
        allocate = partial(torch.empty, shape, dtype=getattr(torch, dtype), device=like.device)
        is_huge = like.is_cpu and math.prod(shape) * ITEMSIZE.get(dtype, 0) >= _HUGE_RESULT
        return partial(_in_huge_pages, allocate) if is_huge and _madvise else allocate

    def astype(self, array: Any, dtype: str) -> Any:
        return array.to(getattr(torch, dtype))

    def on_gpu(self, array: Any) -> bool:
        return bool(array.is_cuda)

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
        from lanewise._devices.cpu.launch import Launch

        launch = Launch(job)
        return lambda tensors, floats: launch([t.data_ptr() for t in tensors], floats, team)

    def guard_higher_orders(
        self, name: str, gradients: Sequence[Any], used: Sequence[Any]
    ) -> list[Any]:
        """A gradient made outside PyTorch's sight would differentiate to a silent zero."""
        if not torch.is_grad_enabled() or not any(tensor.requires_grad for tensor in used):
            return list(gradients)
        return [
            _FirstOrderOnly.apply(name, g, *used)
            if isinstance(g, torch.Tensor) and not g.requires_grad
            else g
            for g in gradients
        ]


class _FirstOrderOnly(torch.autograd.Function):  # type: ignore[misc]
    generate_vmap_rule = True

    @staticmethod
    def forward(name: str, gradient: Any, *_: Any) -> Any:
        return gradient.clone()

    @staticmethod
    def setup_context(ctx: Any, inputs: Any, output: Any) -> None:
        ctx.name_of_kernel = inputs[0]

    @staticmethod
    def backward(ctx: Any, *_: Any) -> Any:
        raise NotImplementedError(
            f"{ctx.name_of_kernel}: its gradient is not made of differentiable PyTorch operations, "
            "so it has no second derivative"
        )


def _name(dtype: Any) -> str:
    return str(dtype).removeprefix("torch.")


def _promote_weakly(strong: Any, weak: Any) -> Any:
    """The weaker type counts only if it is of a higher kind."""

    def kind(dtype: Any) -> int:
        return 3 if dtype.is_complex else 2 if dtype.is_floating_point else int(dtype != torch.bool)

    if kind(weak) <= kind(strong):
        return strong
    return strong.to_complex() if strong.is_floating_point else weak


def _check_tensor(function: str, name: str, tensor: Any, device: Any) -> None:
    if tensor.device != device:
        raise TypeError(
            f"{function}: expected tensors on one device, got {name} on {tensor.device} beside one "
            f"on {device}; move it with .to()"
        )
    if tensor.layout != torch.strided or tensor.is_nested:
        raise TypeError(
            f"{function}: expected {name} to be a dense tensor, got a sparse or nested one; "
            f"convert it with {name}.to_dense() or .to_padded_tensor()"
        )
    if type(tensor) not in _PLAIN and isinstance(tensor, torch.masked.MaskedTensor):
        raise TypeError(
            f"{function}: expected {name} to be a plain tensor, got a masked one; "
            f"convert it with {name}.to_tensor(float('nan'))"
        )
    if not tensor.is_cpu and device.type not in _DEVICES:
        raise TypeError(
            f"{function}: expected {name} on the CPU or on CUDA, got {device}; use .cpu()"
        )


def _from_list(function: str, name: str, operand: Any, tensors: Sequence[Any], device: Any) -> Any:
    try:
        tensor = torch.tensor(operand, device=device)
    except (TypeError, RuntimeError, ValueError) as error:
        raise TypeError(
            f"{function}: expected {name} to be an array of numbers, but {error}"
        ) from None
    # Floats would otherwise be rounded to float32 on their way to a float64 result.
    if any(t.dtype in (torch.float64, torch.complex128) for t in tensors):
        if tensor.is_floating_point() or tensor.is_complex():
            wide = torch.complex128 if tensor.is_complex() else torch.float64
            return torch.tensor(operand, dtype=wide, device=device)
    return tensor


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


TENSORS = Tensors()
