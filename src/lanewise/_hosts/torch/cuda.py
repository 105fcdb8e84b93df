"""CUDA tensors: PyTorch's memory, device and stream, with kernels launched through CuPy."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch

from lanewise._devices.cuda.launch import Device, Launch
from lanewise._devices.job import Job
from lanewise._operator import Runner


class _Stream(NamedTuple):
    """The protocol by which CuPy takes a stream. Older PyTorch's streams lack it."""

    handle: int

    def __cuda_stream__(self) -> tuple[int, int]:
        return 0, self.handle


def is_capturing(like: Any) -> bool:
    """Whether the current stream of this tensor's device is being captured into a CUDA graph."""
    with torch.cuda.device(like.device):
        return _is_capturing()


def _is_capturing() -> bool:
    return bool(torch.cuda.is_current_stream_capturing())


def prepare(job: Job, like: Any) -> Runner:
    try:
        import cupy
    except ImportError as error:
        major = 13 if (torch.version.cuda or "").startswith("13") else 12
        raise ImportError(
            f"{job.name}: expected CuPy, which launches the kernels for CUDA tensors, but it "
            f"cannot be imported; install lanewise[cuda{major}]: pip install cupy-cuda{major}x"
        ) from error
    from lanewise._devices.cuda.driver import load

    device = like.device

    def allocate(length: int) -> Any:
        try:
            return torch.empty(length, dtype=torch.int64, device=device)
        except torch.cuda.OutOfMemoryError as error:
            raise MemoryError(str(error)) from error

    launch = Launch(job, Device(load, allocate, torch.Tensor.data_ptr, _is_capturing))

    def run(tensors: Sequence[Any], floats: Sequence[float]) -> None:
        stream = _Stream(torch.cuda.current_stream(device).cuda_stream)
        # CuPy's own guard would create a context on the previous device when it switched back.
        with torch.cuda.device(device), cupy.cuda.Stream.from_external(stream):
            launch([tensor.data_ptr() for tensor in tensors], floats)

    return run
