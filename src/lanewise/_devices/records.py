"""What the compiler has found out about a call, kept on disk so that a later process can skip it.

A record's key holds everything that it follows from, down to the state of lanewise's own files.
"""

from __future__ import annotations

import json
import os
import sys
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from typing import Any

import numpy as np

from lanewise._compiler.origins import IMPORTED, PACKAGE
from lanewise._devices import cache as disk

# The tests turn this off, since they change the compiler as they run.
enabled = True


def _sources(folder: str) -> Iterator[os.DirEntry[str]]:
    with suppress(OSError), os.scandir(folder) as entries:
        for entry in entries:
            if entry.name.endswith(".py"):
                yield entry
            elif entry.name != "__pycache__" and entry.is_dir(follow_symlinks=False):
                yield from _sources(entry.path)


@cache
def _installation() -> str | None:
    """None if the files are not there to see, or may no longer be those that were imported."""
    found = sorted(
        (entry.path, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
        for entry in _sources(PACKAGE)
        if (status := entry.stat())
    )
    if not found or any(changed > IMPORTED for *_, changed in found):
        return None
    return disk.key_of(ascii((found, sys.version, sys.flags.optimize, np.__version__)))


def key_of(parent: str | None, *parts: Any) -> str | None:
    """For what follows from `parent`, itself a key, and from plain data. None gives None."""
    installation = _installation() if enabled and parent else None
    return installation and disk.key_of(installation, ascii((parent, parts)))


def read(key: str | None) -> Any:
    """Lists come back for tuples. None if there is no record."""
    found = key and disk.read(key)
    return json.loads(found) if found else None


def write(key: str | None, record: Any) -> None:
    if key:
        disk.write(key, json.dumps(record).encode())
