"""Checks on `out=`, and whether compiled code may write straight into it."""

from __future__ import annotations

from collections.abc import Container, Sequence
from typing import Any

from lanewise._operator import HostProtocol, Operator


def as_tuple(host: HostProtocol, operator: Operator, out: Any) -> tuple[Any, ...]:
    name, count = operator.name, len(operator.signature.outputs)
    if type(out) is host.array_type and count == 1 and host.is_writable(out):
        return (out,)
    targets = out if type(out) is tuple else (out,)
    if len(targets) != count:
        wanted = "1 array" if count == 1 else f"{count} arrays"
        raise ValueError(
            f"{name}: expected out to hold {wanted}, one for each output, got {len(targets)}"
        )
    for target in targets:
        if not isinstance(target, host.array_type) or hasattr(target, "mask"):
            raise TypeError(
                f"{name}: expected out to be a plain {host.label} array like the inputs, "
                f"got {type(target).__name__}"
            )
        if not host.is_writable(target):
            raise ValueError(f"{name}: expected out to be writable, got a read-only array")
    if count > 1 and len(set(map(id, targets))) < count:
        raise ValueError(
            f"{name}: expected a different array in out for each output, got one twice"
        )
    return targets


def check(
    host: HostProtocol, operator: Operator, target: Any, shape: tuple[int, ...], dtype: str
) -> None:
    name, found = operator.name, tuple(target.shape)
    core = len(operator.signature.outputs[0])
    stretches = (
        operator.routes.ufunc
        and len(found) >= len(shape)
        and all(
            own == wanted or (wanted == 1 and axis >= core)
            for axis, (own, wanted) in enumerate(zip(found[::-1], shape[::-1], strict=False))
        )
    )
    if found != shape and not stretches:
        raise ValueError(f"{name}: expected out of shape {shape}, got shape {found}")
    if not host.can_cast(dtype, target):
        raise TypeError(
            f"{name}: expected out of a type that holds the {dtype} result, under same_kind "
            f"casting, got {host.dtype_of(target)}"
        )
    axes = zip(found, host.strides(target), strict=True)
    if 0 not in found and any(length > 1 and stride == 0 for length, stride in axes):
        raise ValueError(
            f"{name}: expected out to have a cell for each element, got a broadcast array; copy it"
        )


def is_direct(host: HostProtocol, target: Any, shape: tuple[int, ...], dtype: str) -> bool:
    """Whether it is what the loop would write, and no two of its elements can share memory."""
    fits = (tuple(target.shape), host.dtype_of(target)) == (shape, dtype)
    return fits and not host.is_swapped(target) and has_separate_cells(host, target)


def has_separate_cells(host: HostProtocol, target: Any) -> bool:
    reach, shape = target.itemsize, tuple(target.shape)
    for stride, length in sorted(zip(map(abs, host.strides(target)), shape, strict=True)):
        if length > 1 and stride < reach:
            return 0 in shape
        reach += stride * (length - 1)
    return True


class Overlap:
    """Tells whether outputs may share memory with other operands, from the addresses of a call.

    An output may be, element for element, one of the inputs whose positions are `in_place`.
    """

    def __init__(
        self,
        host: HostProtocol,
        inputs: Sequence[Any],
        targets: Sequence[Any],
        in_place: Container[int],
    ) -> None:
        arrays = [*inputs, *targets]
        spans = [_span(host, array) for array in arrays]
        layouts = [(tuple(a.shape), host.strides(a), host.dtype_of(a)) for a in arrays]
        self.pairs = [
            (
                i,
                o,
                spans[i][0] - spans[o][1],
                spans[i][1] - spans[o][0],
                i in in_place and layouts[i] == layouts[o],
            )
            for o in range(len(inputs), len(arrays))
            for i in range(o)
        ]

    def __call__(self, addresses: Sequence[int]) -> bool:
        for other, target, low, high, may_coincide in self.pairs:
            distance = addresses[target] - addresses[other]
            if low < distance < high and (distance or not may_coincide):
                return True
        return False


def _span(host: HostProtocol, array: Any) -> tuple[int, int]:
    """The bytes that it covers, from its first element."""
    ends = [(n - 1) * stride for n, stride in zip(array.shape, host.strides(array), strict=True)]
    return sum(end for end in ends if end < 0), sum(end for end in ends if end > 0) + array.itemsize
