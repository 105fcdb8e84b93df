"""The entry under `torch.compile`. A module of its own, because it imports the slow `_dynamo`."""

from __future__ import annotations

from contextlib import nullcontext
from typing import Any, NamedTuple

import torch
from torch.overrides import BaseTorchFunctionMode

from lanewise._hosts import apply
from lanewise._hosts.lookup import find
from lanewise._hosts.torch.tensors import TENSORS
from lanewise._hosts.torch.versions import is_tracing
from lanewise._operator import Options, registry


@torch.compiler.allow_in_graph  # type: ignore[untyped-decorator]
def call(key: str, inputs: list[Any], out: Any, options: dict[str, Any]) -> Any:
    """The tracer of Python stops here; the tracer of operators goes on inside."""
    operator = find(key)
    # A seed becomes a tensor, so the graph need not depend on its value.
    is_seeded = operator.draws and "seed" not in operator.option_names
    known = {n: v if is_seeded and n == "seed" else _concrete(v) for n, v in options.items()}
    # A graph that runs as Python may enter forward mode with no sign that `is_watched` can read.
    with nullcontext() if is_tracing() else BaseTorchFunctionMode():
        return apply(operator, inputs, out, known)


@torch.compiler.disable  # type: ignore[untyped-decorator]
def off_record(function: Any, *arguments: Any) -> Any:
    """The shapes of its results depend on the data."""
    return TENSORS.off_record(function, *arguments)


class _Named(NamedTuple):
    """All that a traced call reads of a kernel."""

    name: str
    key: str


def with_functions(kernel: Any, functions: Options) -> Any:
    names, values = tuple(functions), tuple(functions.values())
    return _Named(kernel.name, _key_with(kernel.key, names, values, _ids(values)))


def _ids(value: Any) -> Any:
    """Asking for an id makes the graph depend on that very function, and not only on its code."""
    if isinstance(value, tuple):
        return [_ids(item) for item in value]
    return id(value) if callable(value) else None


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _key_with(key: str, names: tuple[str, ...], values: tuple[Any, ...], _: Any) -> str:
    kernel: Any = registry[key]
    own: str = kernel.with_functions(dict(zip(names, values, strict=True))).key
    return own


def _concrete(value: Any) -> Any:
    if isinstance(value, tuple):
        return tuple(map(_concrete, value))
    if isinstance(value, torch.SymFloat):
        return float(value)
    return int(value) if isinstance(value, torch.SymInt) else value
