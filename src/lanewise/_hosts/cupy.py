"""CuPy arrays."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from functools import partial
from typing import Any

import cupy
import cupyx
import numpy as np

from lanewise._devices.cuda.driver import load
from lanewise._devices.cuda.launch import Device, Launch
from lanewise._devices.job import Job
from lanewise._hosts import seeding
from lanewise._hosts.base import SCALARS, Host
from lanewise._hosts.containers import as_numpy
from lanewise._hosts.numpy import NUMPY
from lanewise._operator import Operator, Options, Runner, Summed


class CupyHost(Host):
    label = "CuPy"
    array_type = cupy.ndarray
    xp = cupy

    def run(
        self,
        operator: Operator,
        inputs: Sequence[Any],
        out: Any,
        options: Options,
        dtype: str | None = None,
        summed: Summed = (),
    ) -> Any:
        targets = out if type(out) is tuple else (out,)
        with _device_of(operator.name, [*inputs, *targets]):
            return super().run(operator, inputs, out, options, dtype, summed)

    def adopt(self, function: str, names: Sequence[str], operands: Sequence[Any]) -> list[Any]:
        def moved(name: str, operand: Any) -> Any:
            array = as_numpy(function, name, operand)
            if array.dtype == object:
                raise TypeError(f"{function}: expected {name} to hold numbers, got objects")
            with _device_of(function, operands):
                return cupy.asarray(array)

        return [
            x if isinstance(x, cupy.ndarray) or type(x) in SCALARS else moved(name, x)
            for name, x in zip(names, operands, strict=True)
        ]

    def describe(self, arrays: Sequence[Any]) -> tuple[Any, ...]:
        return (*NUMPY.describe(arrays), "cupy", arrays[0].device.id)

    def dtype_of(self, array: Any) -> str:
        return NUMPY.dtype_of(array)

    def strides(self, array: Any) -> tuple[int, ...]:
        return tuple(array.strides)

    def addresses(self, arrays: Sequence[Any]) -> list[int]:
        return [array.data.ptr for array in arrays]

    def promote(self, operands: Sequence[Any]) -> str:
        return NUMPY.promote(operands)

    def can_cast(self, dtype: str, out: Any) -> bool:
        return NUMPY.can_cast(dtype, out)

    def scalar(self, value: Any, dtype: str, beside: Sequence[Any]) -> Any:
        number = NUMPY.scalar(value, dtype, ())
        with _device_of("", beside):
            return cupy.full((), number[()], number.dtype)

    def allocator(self, shape: tuple[int, ...], dtype: str, like: Any) -> Callable[[], Any]:
        dtype_, device = np.dtype(dtype), like.device.id

        def allocate() -> Any:
            with _using(device):
                return cupy.empty(shape, dtype_)

        return allocate

    def astype(self, array: Any, dtype: str) -> Any:
        return array.astype(dtype, copy=False)

    def fresh_seed(self, function: str, like: Any) -> Any:
        with _using(like.device.id):
            return super().fresh_seed(function, like)

    def numbered(self, batch: tuple[int, ...], like: Any) -> Any:
        with _using(like.device.id):
            return cupy.arange(math.prod(batch), dtype=seeding.place_type(batch)).reshape(batch)

    def on_gpu(self, array: Any) -> bool:
        return True

    def is_capturing(self, like: Any) -> bool:
        with _using(like.device.id):
            return _is_capturing()

    def matmul(self, a: Any, b: Any, out: Any) -> Any:
        if a.dtype.name == "bfloat16":
            # CuPy has this type only through ml_dtypes, and promises no product of it.
            return cupy.matmul(a.astype(np.float32), b.astype(np.float32))
        return cupy.matmul(a, b, out=out if out is not None and out.flags.c_contiguous else None)

    def solve(self, a: Any, b: Any) -> Any:
        # CuPy neither broadcasts the stacks nor, unless it is told to, notices a singular matrix.
        batch = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
        a, b = (cupy.broadcast_to(x, (*batch, *x.shape[-2:])) for x in (a, b))
        try:
            with cupyx.errstate(linalg="raise"):
                return cupy.linalg.solve(a, b)
        except np.linalg.LinAlgError:
            return None

    def factor(self, function: str, a: Any, **options: Any) -> Any:
        if function == "svdvals":
            function, options = "svd", {"compute_uv": False}
        try:
            with cupyx.errstate(linalg="raise"):
                return getattr(cupy.linalg, function)(a, **options)
        except np.linalg.LinAlgError:
            return None

    def to_numpy(self, array: Any) -> Any:
        copy = cupy.asnumpy(array)
        return copy.astype(np.float32) if copy.dtype.name == "bfloat16" else copy

    def from_numpy(self, array: Any, like: Any) -> Any:
        with _using(like.device.id):
            return cupy.asarray(array)

    def prepare(self, job: Job, like: Any) -> Runner:
        allocate = partial(cupy.empty, dtype=np.int64)
        launch = Launch(job, Device(load, allocate, lambda array: array.data.ptr, _is_capturing))
        return lambda arrays, floats: launch(self.addresses(arrays), floats)


def _device_of(function: str, operands: Sequence[Any]) -> Any:
    numbers = sorted({x.device.id for x in operands if isinstance(x, cupy.ndarray)})
    if len(numbers) > 1:
        raise TypeError(
            f"{function}: expected arrays on one device, got some on each of the GPUs {numbers}; "
            "copy them to one, with cupy.asarray inside `with cupy.cuda.Device(n)`"
        )
    return _using(numbers[0]) if numbers else nullcontext()


def _using(device: int) -> Any:
    """Leaving a `cupy.cuda.Device` always calls `cudaSetDevice`, so enter one only to switch."""
    return nullcontext() if cupy.cuda.Device().id == device else cupy.cuda.Device(device)


def _is_capturing() -> bool:
    return bool(cupy.cuda.get_current_stream().is_capturing())


CUPY = CupyHost()
