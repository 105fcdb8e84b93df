"""`python -m lanewise verify` and `python -m lanewise info`."""

from __future__ import annotations

import argparse
import importlib.metadata
import platform
import sys
from collections.abc import Sequence

import lanewise
from lanewise._devices import cache
from lanewise._devices.cpu.target import host_target
from lanewise._verify.survey import devices, survey

_PACKAGES = ("numpy", "llvmlite", "torch", "jax", "cupy", "dask", "xarray", "taichi")
_FEATURES = ("sse2", "sse4.2", "avx", "avx2", "fma", "f16c", "avx512f", "neon", "sve")


def info() -> None:
    target, folder = host_target(), cache.folder()
    providers = importlib.metadata.packages_distributions()
    lines = {"lanewise": lanewise.__version__, "python": platform.python_version()}
    for package in _PACKAGES:
        found = providers.get(package)
        lines[package] = importlib.metadata.version(found[0]) if found else "not installed"
    lines["cpu"] = f"{target.cpu} ({target.triple}), {8 * target.vector_bytes}-bit vectors"
    lines["features"] = " ".join(filter(target.has, _FEATURES)) or "none reported"
    lines["threads"] = str(lanewise.get_num_threads())
    lines["devices"] = ", ".join(
        f"{each.name} ({each.detail})" if each.detail else each.name for each in devices()
    )
    lines["cache"] = "none; set LANEWISE_CACHE_DIR to have one"
    if folder is not None:
        sizes = [status.st_size for _, status in cache.entries(folder)]
        lines["cache"] = f"{folder} ({len(sizes)} entries, {sum(sizes) / 2**20:.1f} MiB)"
    for label, text in lines.items():
        print(f"{label:10}{text}")


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m lanewise")
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("verify", help="check every operator on every device; exit 1 on a mismatch")
    commands.add_parser("info", help="print versions, CPU features, threads, devices and the cache")
    if parser.parse_args(arguments).command == "verify":
        return 0 if survey() else 1
    info()
    return 0


if __name__ == "__main__":
    sys.exit(main())
