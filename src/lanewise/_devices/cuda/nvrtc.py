"""CUDA C++ to machine code, by the NVRTC that CuPy finds. It needs no GPU and no driver.

A `cupy.RawKernel` made from source would be simpler, but CuPy adds `-ftz=true` after the caller's
options, which flushes float32 subnormals to zero.
"""

from __future__ import annotations

import struct
from typing import NamedTuple

from cupy.cuda import nvrtc

from lanewise._devices import cache

OPTIONS = ("--std=c++17", "--fmad=false", "--ftz=false", "--prec-div=true", "--prec-sqrt=true")


class Compiled(NamedTuple):
    ptx: bytes
    cubin: bytes
    log: str


def compile_for(source: str, architecture: str, *extra: str) -> Compiled:
    """`architecture` is such as "sm_80", or "compute_80" for PTX alone."""
    program = nvrtc.createProgram(source, "lanewise.cu", [], [])
    try:
        nvrtc.compileProgram(program, [*OPTIONS, f"--gpu-architecture={architecture}", *extra])
        cubin = whole_elf(nvrtc.getCUBIN(program)) if architecture.startswith("sm_") else b""
        return Compiled(nvrtc.getPTX(program), cubin, nvrtc.getProgramLog(program))
    except nvrtc.NVRTCError as error:
        log = nvrtc.getProgramLog(program)
        raise RuntimeError(f"NVRTC could not compile for {architecture}:\n{log}") from error
    finally:
        nvrtc.destroyProgram(program)


def whole_elf(image: bytes) -> bytes:
    """Pads an ELF file to the length in its header.

    Some versions of CuPy drop a cubin's last byte, a zero, as if it ended a string.
    """
    segments_at, sections_at, *tables = struct.unpack_from("<QQ6x4H", image, 32)
    segment_size, segments, section_size, sections = tables
    length = max(segments_at + segments * segment_size, sections_at + sections * section_size)
    return image.ljust(length, b"\0")


def image_for(source: str, capability: int) -> bytes:
    """The cubin, or else the PTX, that a GPU of this compute capability can load."""
    known = nvrtc.getSupportedArchs()
    is_native = capability in known
    # For a GPU that NVRTC does not know, the driver compiles the PTX of an older one.
    nearest = max((number for number in known if number <= capability), default=capability)
    architecture = f"sm_{capability}" if is_native else f"compute_{nearest}"
    key = cache.key_of(source, architecture, str(nvrtc.getVersion()), *OPTIONS)
    image = cache.read(key)
    if image is None:
        compiled = compile_for(source, architecture)
        image = compiled.cubin if is_native else compiled.ptx
        cache.write(key, image)
    return image
