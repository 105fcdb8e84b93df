"""The entry under `torch.compile`. A module of its own, because it imports the slow `_dynamo`."""

from __future__ import annotations

from typing import Any

import torch

from lanewise._hosts.lookup import find
from lanewise._hosts.torch.eager import EAGER
from lanewise._hosts.torch.tensors import TENSORS


@torch.compiler.allow_in_graph  # type: ignore[untyped-decorator]
def call(key: str, inputs: list[Any], out: Any, options: dict[str, Any]) -> Any:
    """The tracer of Python stops here; the tracer of operators goes on inside."""
    known = {name: _concrete(value) for name, value in options.items()}
    return EAGER.call(find(key), inputs, out, known)


@torch.compiler.disable(reason="the shapes of its results depend on the data")  # type: ignore[untyped-decorator]
def off_record(function: Any, *arguments: Any) -> Any:
    return TENSORS.off_record(function, *arguments)


def _concrete(value: Any) -> Any:
    if isinstance(value, torch.SymFloat):
        return float(value)
    return int(value) if isinstance(value, torch.SymInt) else value
