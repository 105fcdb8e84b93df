"""PyTorch under NumPy's names, for code that is shared between the libraries."""

from typing import Any

import torch

# `torch.moveaxis` is the same function, but has no rule for `vmap`.
moveaxis = torch.movedim


def __getattr__(name: str) -> Any:
    if name.startswith("__"):
        raise AttributeError(name)
    return getattr(torch, name)
