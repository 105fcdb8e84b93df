"""Machine code on disk. It is disposable: whatever goes wrong here only costs a compile."""

from __future__ import annotations

import hashlib
import os
import re
import sys
from contextlib import suppress
from pathlib import Path

MAX_BYTES = 128 * 2**20
MAX_ENTRIES = 4096

_ENTRY = re.compile(r"[0-9a-f]{64}(\.[0-9a-f]{16})?\.lwo")
_CHECKSUM_BYTES = 32


def folder() -> Path | None:
    if chosen := os.environ.get("LANEWISE_CACHE_DIR"):
        return Path(os.path.expanduser(chosen))
    base = os.environ.get("LOCALAPPDATA" if sys.platform == "win32" else "XDG_CACHE_HOME")
    base = base or os.path.expanduser(
        "~/Library/Caches" if sys.platform == "darwin" else "~/.cache"
    )
    return None if base.startswith("~") else Path(base, "lanewise")


def key_of(*parts: str) -> str:
    return hashlib.sha256("\0".join(parts).encode()).hexdigest()


def _checksum(key: str, code: bytes) -> bytes:
    return hashlib.sha256(key.encode() + code).digest()


def read(key: str) -> bytes | None:
    place = folder()
    if place is None:
        return None
    path = place / f"{key}.lwo"
    try:
        entry = path.read_bytes()
    except OSError:
        return None
    # Pruning spares what was used last.
    with suppress(OSError):
        os.utime(path)
    code = entry[_CHECKSUM_BYTES:]
    return code if entry[:_CHECKSUM_BYTES] == _checksum(key, code) else None


def write(key: str, code: bytes) -> None:
    place = folder()
    if place is None:
        return
    draft = place / f"{key}.{os.urandom(8).hex()}.lwo"
    try:
        place.mkdir(mode=0o700, parents=True, exist_ok=True)
        draft.write_bytes(_checksum(key, code) + code)
        draft.replace(place / f"{key}.lwo")
        # Listing the folder is slow, so one write in sixteen does it.
        if key.startswith("0"):
            prune(place)
    except OSError:
        with suppress(OSError):
            draft.unlink()


def entries(place: Path) -> list[tuple[Path, os.stat_result]]:
    """Our own files in `place`, which may hold others; newest first."""
    found = []
    with suppress(OSError):
        for path in place.iterdir():
            with suppress(OSError):
                if _ENTRY.fullmatch(path.name):
                    found.append((path, path.stat()))
    return sorted(found, key=lambda entry: -entry[1].st_mtime)


def prune(place: Path) -> None:
    total = 0
    for count, (path, status) in enumerate(entries(place), 1):
        total += status.st_size
        if total > MAX_BYTES or count > MAX_ENTRIES:
            with suppress(OSError):
                path.unlink()
