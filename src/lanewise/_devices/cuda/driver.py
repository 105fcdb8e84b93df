"""Loads kernels into the current CUDA device, through CuPy."""

from __future__ import annotations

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
        # A `Module` is unloaded when its last kernel is dropped. CuPy never unloads a `RawModule`.
        module = cupy.cuda.Module()
        module.load(image_for(source, int(device.compute_capability)))
        kernel = remember(_loaded, key, module.get_function(name), _MAX_KERNELS)
    return kernel
