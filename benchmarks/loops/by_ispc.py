"""Builds loops.ispc for this CPU, and runs its loops on all threads."""

import ctypes
import hashlib
import os
import shutil
import subprocess
from functools import cache
from pathlib import Path

import numpy as np
from llvmlite.binding import get_host_cpu_features

import lanewise as lw
from benchmarks.loops import TOOLS, constants
from benchmarks.measure import Run, options, seconds

HERE = Path(__file__).parent
BUILD = HERE.parent.parent / "build" / "ispc"
PLACES = [str(TOOLS / "bin"), *os.get_exec_path()]
COMPILER = shutil.which("ispc", path=os.pathsep.join(PLACES))


def _targets() -> list[str]:
    """The widest instructions, with one and with two registers for each value."""
    features = get_host_cpu_features()
    if features.get("avx512bw") and not options.avx2:
        return ["avx512skx-i32x16", "avx512skx-i16x32"]
    return ["avx2-i32x8", "avx2-i32x16"] if features.get("avx2") else ["host"]


@cache
def _library(target: str) -> ctypes.CDLL:
    macros = [f"-D{name}={value}" for name, value in vars(constants).items() if name.isupper()]
    flags = [
        f"--target={target}",
        "-O3",
        "--pic",
        "--wno-perf",
        "--opt=disable-assertions",
        *macros,
    ]
    loops, spread = HERE / "loops.ispc", HERE / "spread.c"
    digest = hashlib.sha256(f"{flags}{loops.read_text()}{spread.read_text()}".encode()).hexdigest()
    library = BUILD / f"{digest[:16]}.so"
    if not library.exists():
        BUILD.mkdir(parents=True, exist_ok=True)
        code = library.with_suffix(".o")
        subprocess.run([COMPILER, *flags, loops, "-o", code], check=True)
        link = ["cc", "-O2", "-shared", "-fPIC", "-fopenmp", spread, code, "-o", library]
        subprocess.run(link, check=True)
    return ctypes.CDLL(str(library))


def prepare(name: str, inputs: list[np.ndarray], like: np.ndarray, n: int) -> Run:
    """The loop at whichever of the targets runs it faster. Its result is shaped as `like` is."""
    addresses, threads = [array.ctypes.data for array in inputs], lw.get_num_threads()

    def at(target: str) -> Run:
        library = _library(target)
        loop = getattr(library, name)

        def run() -> np.ndarray:
            out = np.empty_like(like)
            arrays = (ctypes.c_void_p * (len(inputs) + 1))(*addresses, out.ctypes.data)
            library.spread(loop, len(out), n, arrays, threads)
            return out

        return run

    return min(map(at, _targets()), key=lambda run: seconds(run, 0.02))
