"""Runs generated CUDA on the CPU, under ASan and UBSan, behind the real launch code.

Only `cupy.RawKernel` is replaced. Each kernel's text is compiled by g++ against cuda.h, and runs in
a server process, which gets a copy of the memory that the launch's pointers lead to.
"""

import ctypes
import os
import struct
import subprocess
import weakref
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from lanewise._devices.cuda.launch import Device, Launch

HERE = Path(__file__).parent
SANITIZE = ["-fsanitize=address,undefined,float-cast-overflow", "-fno-sanitize-recover=all"]
COMPILE = ["g++", "-std=c++17", "-O0", "-w", "-pipe", "-ffp-contract=off", "-fno-exceptions"]
ENTRY = 'extern "C" void entry(const Argument* a, unsigned long n) {{ unpack({}, a, n); }}\n'
NOWHERE = 2**64 - 1
UNSET = -0x0123_4567_89AB_CDEF


class KernelFault(Exception):
    """What would be a stray access, undefined behaviour or a hang on a GPU."""


@dataclass
class Launched:
    name: str
    source: str
    threads: int


class StandIn:
    """Takes a GPU's place behind the real launch code. A subclass runs the kernels."""

    def __init__(self):
        self.capturing = False
        self.launches = []
        self.workspace_bytes = []
        self._spans = {}

    def prepare(self, job, host):
        """As a host's `prepare`, for arrays that are really on the CPU."""
        device = Device(self.load, self.allocate, lambda x: x.ctypes.data, lambda: self.capturing)
        launch = Launch(job, device)

        def run(arrays, floats):
            keys = [object() for _ in arrays]
            self._spans.update(zip(keys, (span_of(host, x) for x in arrays), strict=True))
            try:
                launch(host.addresses(arrays), floats)
            finally:
                for key in keys:
                    del self._spans[key]

        return run

    def watch(self, array, span):
        """Kernels may touch these bytes for as long as the array lives."""
        key = object()
        self._spans[key] = span
        weakref.finalize(array, self._spans.pop, key)

    def allocate(self, length):
        array = np.full(length, UNSET)
        self.watch(array, (array.ctypes.data, array.ctypes.data + array.nbytes))
        self.workspace_bytes.append(array.nbytes)
        return array

    def load(self, source, name):
        def raw_kernel(blocks, threads, arguments):
            self.launches.append(Launched(name, source, blocks[0] * threads[0]))
            self.run(source, name, *blocks, *threads, arguments, self._reachable(arguments))

        return raw_kernel

    def _reachable(self, arguments):
        pointers = [int(x) for x in arguments if isinstance(x, np.uint64)]
        return [
            (low, high)
            for low, high in merged(self._spans.copy().values())
            if any(low <= pointer < high for pointer in pointers)
        ]


class Emulator(StandIn):
    def __init__(self, folder):
        super().__init__()
        self.folder = folder
        self._libraries = {}
        self._server = None
        # The server's own switching of stacks is beyond the sanitizers: it only links them.
        build([*COMPILE, "-c", HERE / "server.cpp", "-o", folder / "server.o"])
        build(["g++", *SANITIZE, "-rdynamic", folder / "server.o", "-o", folder / "server"])

    def close(self):
        if self._server:
            self._server.communicate()
            self._server = None

    def _library(self, source, name):
        if source not in self._libraries:
            path = self.folder / f"{len(self._libraries)}.so"
            # The server has the sanitizers' libraries, and linking them again is slow.
            command = [*COMPILE, *SANITIZE, "-fPIC", "-shared", "-nostdlib", "-o", path]
            build(
                [*command, "-include", HERE / "cuda.h", "-xc++", "-"], source + ENTRY.format(name)
            )
            self._libraries[source] = os.fsencode(path)
        return self._libraries[source]

    def run(self, source, name, blocks, threads, arguments, spans):
        path = self._library(source, name)
        has_barriers = "__shfl" in source or "__syncwarp" in source
        message = [words(len(path)), path, words(blocks, threads, has_barriers, len(spans))]
        for low, high in spans:
            message += [words(low, high - low), ctypes.string_at(low, high - low)]
        message.append(words(len(arguments)))
        for x in arguments:
            homes = (k for k, (low, high) in enumerate(spans) if low <= x < high)
            home = next(homes, NOWHERE) if isinstance(x, np.uint64) else NOWHERE
            message += [x.tobytes().ljust(8, b"\0"), words(ord(x.dtype.char), home)]
        reply = self._ask(b"".join(message), sum(high - low for low, high in spans), source)
        for low, high in spans:
            contents, reply = reply[: high - low], reply[high - low :]
            if contents != ctypes.string_at(low, high - low):
                ctypes.memmove(low, contents, high - low)

    def _ask(self, message, size, source):
        log = self.folder / "faults.txt"
        if self._server is None:
            with log.open("wb") as errors:
                self._server = subprocess.Popen(
                    [self.folder / "server"],
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    stderr=errors,
                    env={**os.environ, "ASAN_OPTIONS": "detect_leaks=0:symbolize=0"},
                )
        self._server.stdin.write(message)
        self._server.stdin.flush()
        reply = self._server.stdout.read(size + 1)
        if len(reply) <= size:
            self.close()
            raise KernelFault(f"{log.read_text()[:1500]}\n{source}")
        return reply


def build(command, source=None):
    done = subprocess.run(command, input=source, capture_output=True, text=True)
    assert done.returncode == 0, f"{done.stderr[:3000]}\n{source}"


def words(*numbers):
    return struct.pack(f"{len(numbers)}Q", *numbers)


def span_of(host, array):
    (start,) = host.addresses([array])
    if 0 in array.shape:
        return start, start
    ends = [(n - 1) * stride for n, stride in zip(array.shape, host.strides(array), strict=True)]
    low, high = sum(end for end in ends if end < 0), sum(end for end in ends if end > 0)
    return start + low, start + high + array.itemsize


def merged(spans):
    found = []
    for low, high in sorted(spans):
        if found and low < found[-1][1]:
            found[-1] = found[-1][0], max(high, found[-1][1])
        else:
            found.append((low, high))
    return found
