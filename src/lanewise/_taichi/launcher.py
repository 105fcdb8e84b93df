"""Runs a Taichi kernel, or Taichi's gradient of it, on contiguous copies."""

from __future__ import annotations

import math
import os
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from lanewise._dtypes import FLOATS, value_type
from lanewise._operator.abstract import AbstractCall
from lanewise._signature import Signature

_MAX_ELEMENTS = 2**31 - 1

# Taichi takes one call at a time, and hangs in the child of the process that started it.
_one_at_a_time = threading.RLock()
_user: int | None = None


class UnusableError(Exception):
    """Taichi has no gradient for a kernel, or a wrong one."""


@dataclass(frozen=True)
class Launcher:
    kernel: Any
    signature: Signature
    names: tuple[str, ...]
    declared: tuple[str | None, ...]

    @property
    def name(self) -> str:
        return str(self.kernel._primal.func.__name__)

    def compute(self, call: AbstractCall, arrays: Sequence[Any], _: Sequence[float]) -> None:
        count = len(self.signature.inputs)
        rows = [self.rows(call, k, x, filled=k < count) for k, x in enumerate(arrays)]
        self.launch(self.kernel, rows)
        for target, result in zip(arrays[count:], rows[count:], strict=True):
            call.host.assign(target, result.reshape(target.shape))

    def rows(self, call: AbstractCall, position: int, array: Any, filled: bool = True) -> Any:
        """A contiguous copy with one batch axis, since Taichi may write even into its inputs."""
        host, declared = call.host, self.declared[position]
        own = host.dtype_of(array)
        is_input = position < len(self.signature.inputs)
        if is_input and own in FLOATS and declared not in (None, *FLOATS):
            raise TypeError(
                f"{self.name}: expected {self.names[position]} to hold integers, as the Taichi "
                f"kernel declares, got {own}; convert it first"
            )
        usual = value_type(call.dtype if is_input else own) if own in FLOATS else own
        rank = len((self.signature.inputs + self.signature.outputs)[position])
        shape = (*call.batch, *array.shape[array.ndim - rank :])
        if math.prod(shape) > _MAX_ELEMENTS:
            raise ValueError(
                f"{self.name}: expected {self.names[position]} to have fewer than 2**31 elements, "
                f"which is all that Taichi can index, got shape {shape}; work in blocks"
            )
        rows = host.empty(shape, declared or ("uint8" if own == "bool" else usual), array)
        host.assign(rows, array if filled else 0)
        is_narrowed = filled and "int" in str(declared) and rows.itemsize < array.itemsize
        if is_narrowed and (host.astype(rows, own) != array).any():
            raise OverflowError(
                f"{self.name}: expected {self.names[position]} to fit in {declared}, as the Taichi "
                f"kernel declares, got {own} values that do not"
            )
        return rows.reshape(math.prod(call.batch), *shape[len(call.batch) :])

    def launch(self, function: Callable[..., None], rows: Sequence[Any]) -> None:
        import taichi

        global _user
        if taichi.lang.impl.get_runtime().prog is None:
            raise RuntimeError(f"{self.name}: expected Taichi to be running; call ti.init() first")
        if _user not in (None, os.getpid()):
            raise RuntimeError(
                f"{self.name}: Taichi hangs in a forked process; start processes with 'spawn'"
            )
        _user = os.getpid()
        if len(rows[0]):
            with _one_at_a_time:
                if getattr(rows[0], "is_cuda", False):
                    import torch

                    # Taichi has a stream of its own.
                    torch.cuda.synchronize(rows[0].device)
                function(*rows)
                taichi.sync()

    def gradients(
        self, inputs: Sequence[Any], outputs: Sequence[Any], seeds: dict[int, Any]
    ) -> list[Any]:
        """Fills `outputs` too. It needs tensors of its own, since Taichi adds into `.grad`."""
        rows = [x.detach().requires_grad_(x.is_floating_point()) for x in (*inputs, *outputs)]
        self.launch(self.kernel, rows)
        for k, seed in seeds.items():
            rows[len(inputs) + k].grad = seed.clone()
        try:
            self.launch(self.kernel.grad, rows)
        except Exception as error:
            reason = str(error).strip().rpartition("] ")[2].partition("\n")[0].strip(". ")
            raise UnusableError(f"Taichi cannot differentiate it ({reason})") from None
        return [x.grad if x.requires_grad else x.new_zeros(x.shape) for x in rows]
