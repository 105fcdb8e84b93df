"""Tells plain tensors from those that PyTorch's machinery is following."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch.autograd import forward_ad

PLAIN = (torch.Tensor, torch.nn.Parameter)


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
        if type(tensor) not in PLAIN or (records and tensor.requires_grad) or tensor.is_meta:
            return True
        if not inside._has_storage(tensor) or torch._is_functional_tensor(tensor):
            return True
    return False
