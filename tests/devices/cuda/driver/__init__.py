"""Two pretended GPUs behind the real CuPy. Import this before CuPy, in a process of its own.

CuPy's compiled modules reach CUDA's runtime and driver through tables of C functions, whose entries
are replaced here. Device memory is the host's, and every kernel, CuPy's own too, is compiled by
NVRTC and run by the PTX interpreter. There is no cuBLAS, cuSOLVER, Thrust or `__syncthreads`.
"""

import ctypes
import itertools
import os
import sys
import traceback
from typing import NamedTuple

import numpy as np
from ptx.machine import Kernel
from ptx.parse import parse

from driver.capsules import replace_functions

assert "cupy" not in sys.modules, "CuPy has already bound the real functions"
os.environ["CUPY_COMPILE_WITH_PTX"] = "1"

from cupy_backends.cuda.api import driver, runtime  # noqa: E402

_ALIGNMENT = 512
# The numbers of the two halves of the compute capability, which is 9.0.
_ATTRIBUTES = {75: 9, 76: 0}


class Launched(NamedTuple):
    name: str
    device: int
    stream: int


class Gpus:
    """Its methods have the names of the functions that they replace.

    `contexts` are the devices that have been made current, `capturing` the streams that are being
    captured, and `faults` what went wrong where no exception could get back through CuPy.
    """

    def __init__(self):
        self.device, self.contexts, self.capturing = 0, set(), set()
        self.launches, self.faults = [], []
        # The PTX from which each cubin was made, the loaded modules, and each span's device.
        self.ptx_of, self.modules, self.spans = {}, {}, {}
        self._kernels, self._memory, self._handles = {}, {}, itertools.count(0x1000)

    def getDeviceCount(self):
        return 2

    def getDevice(self):
        return self.device

    def setDevice(self, device):
        self.device = device
        self.contexts.add(device)

    def deviceGetAttribute(self, attribute, device):
        return _ATTRIBUTES.get(attribute, 0)

    def getDeviceProperties(self, device):
        return {"name": b"PTX interpreter"}

    def runtimeGetVersion(self):
        return 13000

    driverGetVersion = runtimeGetVersion

    def hostAlloc(self, size, flags=0):
        block = np.full(size + _ALIGNMENT, 0xAB, np.uint8)
        address = block.ctypes.data + -block.ctypes.data % _ALIGNMENT
        self._memory[address] = block
        return address

    def malloc(self, size):
        address = self.hostAlloc(size)
        self.spans[address, address + size] = self.device
        return address

    def free(self, address):
        del self._memory[address]
        self.spans = {span: home for span, home in self.spans.items() if span[0] != address}

    freeHost = free

    def pointerGetMemoryType(self, address):
        is_ours = any(low <= address < high for low, high in self.spans)
        return runtime.memoryTypeDevice if is_ours else runtime.memoryTypeUnregistered

    def memcpyAsync(self, target, source, size, kind, stream=0):
        if kind == runtime.memcpyDeviceToHost:
            self.streamSynchronize(stream)
        ctypes.memmove(target, source, size)

    memcpy = memcpyAsync

    def memsetAsync(self, target, byte, size, stream=0):
        ctypes.memset(target, byte, size)

    memset = memsetAsync

    def streamIsCapturing(self, stream):
        return stream in self.capturing

    def streamSynchronize(self, stream):
        assert stream not in self.capturing, "a stream was waited for while it was being captured"

    def eventCreateWithFlags(self, *_):
        return next(self._handles)

    streamCreateWithFlags = streamCreateWithPriority = eventCreateWithFlags

    def eventQuery(self, *_):
        """Everything has always finished."""
        return 0

    eventRecord = eventSynchronize = eventDestroy = streamDestroy = eventQuery
    deviceSynchronize = _ensure_context = eventQuery

    def moduleLoadData(self, image):
        handle = next(self._handles)
        self.modules[handle] = self.device, parse(self.ptx_of.get(image, image).decode())
        return handle

    def moduleUnload(self, handle):
        del self.modules[handle]

    def moduleGetFunction(self, module, name):
        handle = next(self._handles)
        self._kernels[handle] = module, Kernel(self.modules[module][1], name)
        return handle

    def launchKernel(self, handle, blocks, gy, gz, threads, by, bz, shared, stream, places, extra):
        module, kernel = self._kernels[handle]
        assert self.modules[module][0] == self.device, "a kernel that another device has loaded"
        assert (gy, gz, by, bz, shared, extra) == (1, 1, 1, 1, 0, 0)
        sizes = kernel.module.functions[kernel.name].sizes
        places = (ctypes.c_size_t * len(sizes)).from_address(places)
        arguments = [np.void(raw) for raw in map(ctypes.string_at, places, sizes)]
        words = [w for x in arguments for w in np.frombuffer(x, np.uint64, x.nbytes // 8).tolist()]
        # Memory on the other device is out of reach.
        spans = [
            (low, high)
            for (low, high), home in sorted(self.spans.items())
            if home == self.device and any(low <= word < high for word in words)
        ]
        self.launches.append(Launched(kernel.name, self.device, stream))
        kernel.launch(blocks, threads, arguments, spans)


def _install():
    gpus = Gpus()
    for module in (runtime, driver):
        replace_functions(module, gpus, lambda: gpus.faults.append(traceback.format_exc()))
    from lanewise._devices.cuda import nvrtc

    def compile_for(*arguments):
        compiled = real(*arguments)
        gpus.ptx_of[compiled.cubin] = compiled.ptx
        return compiled

    real, nvrtc.compile_for = nvrtc.compile_for, compile_for
    return gpus


GPUS = _install()
