"""Loads kernels into the current CUDA device, through CuPy."""

from __future__ import annotations

import tempfile
from pathlib import Path

import cupy

from lanewise._bounded import remember
from lanewise._devices.cache import key_of
from lanewise._devices.cuda.launch import RawKernel
from lanewise._devices.cuda.nvrtc import image_for

_MAX_KERNELS = 1024
_loaded: dict[tuple[int, str], RawKernel] = {}


def load(source: str, name: str) -> RawKernel:
    device = cupy.cuda.Device()
    key = device.id, key_of(source)
    kernel = _loaded.get(key)
    if kernel is None:
        image, suffix = image_for(source, int(device.compute_capability))
        # CuPy loads machine code only from a file, which it reads in `get_function`.
        with tempfile.TemporaryDirectory(prefix="lanewise-") as folder:
            path = Path(folder, key[1] + suffix)
            path.write_bytes(image)
            kernel = cupy.RawModule(path=str(path)).get_function(name)
        remember(_loaded, key, kernel, _MAX_KERNELS)
    return kernel
