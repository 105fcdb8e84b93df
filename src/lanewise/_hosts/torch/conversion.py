"""What kind of tensor each operand is, and their one device and type, by PyTorch's rules."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import reduce
from typing import Any

import numpy as np
import torch
from torch.autograd import forward_ad

from lanewise._dtypes import HALVES
from lanewise._hosts.base import SCALARS
from lanewise._hosts.containers import SEQUENCES, arrays_in, as_numpy
from lanewise._hosts.labels import check_labels

_DEVICES = ("cpu", "cuda", "meta")
PLAIN_TENSORS = (torch.Tensor, torch.nn.Parameter)


def is_intercepted() -> bool:
    """Whether a transform, a mode or a tracer wants to see every call."""
    inside = torch._C
    return bool(
        inside._are_functorch_transforms_active()
        or forward_ad._current_level >= 0
        or inside._len_torch_dispatch_stack()
        or inside._len_torch_function_stack()
        or inside._is_tracing()
    )


def is_watched(tensors: Sequence[Any]) -> bool:
    """Whether PyTorch needs to know of the call: for a derivative, a trace or a subclass."""
    inside = torch._C
    if is_intercepted():
        return True
    records = torch.is_grad_enabled()
    for tensor in tensors:
        if (
            type(tensor) not in PLAIN_TENSORS
            or (records and tensor.requires_grad)
            or tensor.is_meta
        ):
            return True
        if not inside._has_storage(tensor) or torch._is_functional_tensor(tensor):
            return True
    return False


def is_lazy(tensor: Any) -> bool:
    """Whether its values are not those in its memory, but negated, conjugated or zero."""
    return bool(tensor.is_neg() or tensor.is_conj() or tensor._is_zerotensor())


def must_stay_tensors(items: Sequence[Any]) -> bool:
    """Whether NumPy would lose a derivative or a trace in reading the tensors among these."""
    tensors = [x for x in items if isinstance(x, torch.Tensor)]
    return (
        torch.compiler.is_compiling()
        or any(tensor.requires_grad or not tensor.is_cpu for tensor in tensors)
        or is_watched(tensors)
    )


def adopt(function: str, names: Sequence[str], operands: Sequence[Any]) -> list[Any]:
    tensors = [x for x in operands if isinstance(x, torch.Tensor)]
    if len(tensors) < len(operands):
        inner = [x for each in operands if isinstance(each, SEQUENCES) for x in arrays_in(each)]
        tensors += [x for x in inner if isinstance(x, torch.Tensor)]
        if not all(isinstance(x, torch.Tensor) for x in inner):
            check_labels(function, names, operands)
    device = tensors[0].device if tensors else torch.device("cpu")
    adopted = []
    for name, operand in zip(names, operands, strict=True):
        if isinstance(operand, torch.Tensor):
            _check_tensor(function, name, operand, device)
        elif isinstance(operand, np.generic):
            operand = operand.item()
        elif isinstance(operand, (torch.SymInt, torch.SymFloat)):
            operand = float(operand) if isinstance(operand, torch.SymFloat) else int(operand)
        elif type(operand) not in SCALARS:
            operand = _from_list(function, name, operand, tensors, device)
        adopted.append(operand)
    return adopted


def bare(tensor: Any) -> Any:
    """Its values alone, in real memory."""
    tensor = tensor.detach()
    has_values = torch._C._has_storage(tensor) and tensor.untyped_storage().device.type != "meta"
    if not has_values or torch._C._functorch.is_functorch_wrapped_tensor(tensor):
        raise NotImplementedError(
            "expected tensors with values, since the result's shape depends on them, got a meta, "
            "fake or torch.func tensor; make this call outside torch.func and torch.export"
        )
    return (tensor.clone() if is_lazy(tensor) else tensor).as_subclass(torch.Tensor)


def promote(operands: Sequence[Any]) -> Any:
    """Tensors with axes count most, then those without, then Python's scalars."""
    if len(kinds := {getattr(x, "dtype", None) for x in operands}) == 1 and None not in kinds:
        return kinds.pop()
    tensors = [x for x in operands if type(x) not in SCALARS]
    ranks = [[t.dtype for t in tensors if bool(t.ndim) == has_axes] for has_axes in (True, False)]
    dtypes = [reduce(torch.promote_types, group) for group in ranks if group]
    scalars = [x for x in operands if type(x) in SCALARS]
    if scalars:
        kind = max(map(type, scalars), key=SCALARS.index)
        default = torch.get_default_dtype()
        dtypes.append(
            {bool: torch.bool, int: torch.int64, float: default}.get(kind) or default.to_complex()
        )
    return reduce(_promote_weakly, dtypes)


def scalar(value: Any, dtype: str, beside: Sequence[Any]) -> Any:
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
    if type(tensor) not in PLAIN_TENSORS and isinstance(tensor, torch.masked.MaskedTensor):
        raise TypeError(
            f"{function}: expected {name} to be a plain tensor, got a masked one; "
            f"convert it with {name}.to_tensor(float('nan'))"
        )
    if not tensor.is_cpu and device.type not in _DEVICES:
        raise TypeError(
            f"{function}: expected {name} on the CPU or on CUDA, got {device}; use .cpu()"
        )


def _from_list(function: str, name: str, operand: Any, tensors: Sequence[Any], device: Any) -> Any:
    if isinstance(operand, torch.Tensor):
        _check_tensor(function, name, operand, operand.device)
        return operand.to(device)
    inner = arrays_in([operand])
    if any(isinstance(x, torch.Tensor) for x in inner):
        parts = [_from_list(function, name, x, tensors, device) for x in operand]
        if any(part.shape != parts[0].shape for part in parts):
            shapes = " and ".join(dict.fromkeys(str(tuple(part.shape)) for part in parts))
            raise ValueError(
                f"{function}: expected {name} to be rectangular, got items of shapes {shapes}"
            )
        return torch.stack(parts)
    if any(type(x) is not np.ndarray for x in inner):
        operand = as_numpy(function, name, operand)
    try:
        tensor = torch.tensor(operand, device=device)
    except (TypeError, RuntimeError, ValueError) as error:
        raise TypeError(
            f"{function}: expected {name} to be an array of numbers, but {error}"
        ) from None
    # Floats would otherwise be rounded to float32 on their way to a float64 result.
    is_wide = any(t.dtype in (torch.float64, torch.complex128) for t in tensors)
    if is_wide and (tensor.is_floating_point() or tensor.is_complex()):
        wide = torch.complex128 if tensor.is_complex() else torch.float64
        return torch.tensor(operand, dtype=wide, device=device)
    return tensor
