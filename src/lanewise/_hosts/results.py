"""New arrays for a call's results, or an error that says how large they would be."""

from __future__ import annotations

import math
import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache
from typing import Any

from lanewise._dtypes import ITEMSIZE
from lanewise._operator import HostProtocol
from lanewise._operator.abstract import AbstractCall
from lanewise._signature import Shape

_LINE_BYTES = 64


def allocator(call: AbstractCall, inputs: Sequence[Any]) -> Callable[[], list[Any]]:
    results = zip(call.shapes, call.dtypes, strict=True)
    makers = [_maker(call, inputs, shape, dtype) for shape, dtype in results]
    only = makers[0] if len(makers) == 1 else None
    message = _too_large(call)

    def allocate() -> list[Any]:
        try:
            return [only()] if only else [make() for make in makers]
        except (MemoryError, ValueError, RuntimeError) as error:
            raise MemoryError(message) from error

    return allocate


def lined_up(host: HostProtocol, shape: Shape, dtype: str, like: Any) -> Any:
    """Rows that start on cache lines, an odd number apart, so that they evict no others."""
    line = _LINE_BYTES // ITEMSIZE[dtype]
    padded = (*shape[:-1], (-(-shape[-1] // line) | 1) * line)
    flat = host.empty((math.prod(padded) + line,), dtype, like)
    skip = -host.addresses([flat])[0] % _LINE_BYTES // ITEMSIZE[dtype]
    return flat[skip : skip + math.prod(padded)].reshape(padded)[..., : shape[-1]]


def check_room(call: AbstractCall) -> None:
    """A system that overcommits would grant the memory, and kill the process as it fills."""
    if _largest(call)[0] > _machine_memory():
        raise MemoryError(_too_large(call))


def _maker(
    call: AbstractCall, inputs: Sequence[Any], shape: Shape, dtype: str
) -> Callable[[], Any]:
    host, signature = call.host, call.operator.signature
    if host.follows_input_order() and not any(signature.inputs + signature.outputs):
        whole = (host.strides(array) for array in inputs if array.shape == shape)
        strides = next((own for own in whole if all(own)), ())
        order = sorted(range(len(strides)), key=lambda axis: -abs(strides[axis]))
        if order != sorted(order):
            allocate = host.allocator(tuple(shape[axis] for axis in order), dtype, inputs[0])
            back = sorted(range(len(order)), key=order.__getitem__)
            return lambda: allocate().transpose(back)
    return host.allocator(shape, dtype, inputs[0])


def _largest(call: AbstractCall) -> tuple[int, Shape, str]:
    results = zip(call.shapes, call.dtypes, strict=True)
    return max((math.prod(shape) * ITEMSIZE.get(own, 8), shape, own) for shape, own in results)


def _too_large(call: AbstractCall) -> str:
    size, shape, dtype = _largest(call)
    return (
        f"{call.operator.name}: the {dtype} result of shape {shape} needs "
        f"{size / 2**30:,.1f} GiB, which is more than is free; "
        "check how the inputs broadcast, or work in blocks"
    )


@cache
def _machine_memory() -> float:
    """The bytes of memory and swap. Outside Linux, swap is taken to be as large as memory."""
    with suppress(OSError, KeyError, ValueError), open("/proc/meminfo") as lines:
        sizes = {line.split()[0]: int(line.split()[1]) for line in lines}
        return 1024 * (sizes["MemTotal:"] + sizes["SwapTotal:"])
    with suppress(AttributeError, OSError, ValueError):
        return 2 * os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return math.inf
