"""Whatever happens to the folder of compiled code, it costs no more than a compile."""

import errno
import os
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import pytest
import safety_scenes as scenes

import lanewise as lw
from lanewise._devices import cache
from lanewise._devices.cpu import jit
from lanewise._devices.cpu.target import host_target


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("LANEWISE_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def compiles(monkeypatch):
    """Makes and checks a new kernel, as a new process would, and tells whether LLVM had to run."""
    runs, optimized = [], jit._optimized
    monkeypatch.setattr(jit, "_optimized", lambda *given: runs.append(1) or optimized(*given))

    def call(factor=2.0):
        @lw.kernel("()->()")
        def scaled(x):
            return factor * x

        runs.clear()
        assert scaled(10.0) == 10 * factor
        return bool(runs)

    return call


def test_code_is_reused_but_never_for_another_constant(folder, compiles):
    assert [compiles(factor) for factor in (2.0, 2.0, 3.0, 2.0)] == [True, False, True, False]
    assert len(list(folder.iterdir())) == 2
    assert folder.stat().st_mode & 0o077 == 0


DAMAGE = {
    "emptied": lambda entry: b"",
    "cut short": lambda entry: entry[: len(entry) // 2],
    "one bit": lambda entry: entry[:200] + bytes([entry[200] ^ 1]) + entry[201:],
    "zeroed": lambda entry: bytes(len(entry)),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_entry_is_replaced(folder, compiles, damage):
    compiles()
    (path,) = folder.iterdir()
    path.write_bytes(DAMAGE[damage](path.read_bytes()))
    assert [compiles(), compiles()] == [True, False]


def test_an_entry_under_another_name_is_not_served(folder, compiles):
    compiles(2.0), compiles(3.0)
    first, second = folder.iterdir()
    second.write_bytes(first.read_bytes())
    assert sorted([compiles(2.0), compiles(3.0)]) == [False, True]


def test_code_from_another_llvm_pipeline_or_processor_is_not_served(folder, compiles, monkeypatch):
    compiles()
    monkeypatch.setattr(jit._llvm(), "llvm_version_info", (1, 0, 0))
    assert compiles()
    monkeypatch.setattr(jit, "_PIPELINE", "other")
    assert compiles()
    load, other = jit.load, replace(host_target(), cpu="generic")
    monkeypatch.setattr(
        jit, "load", lambda text, _, *rest, **more: load(text, other, *rest, **more)
    )
    assert compiles()


def test_a_file_or_folder_in_the_way(folder, compiles):
    folder.write_text("not a folder")
    assert compiles() and compiles()
    folder.unlink()
    compiles()
    (path,) = folder.iterdir()
    path.unlink()
    path.mkdir()
    assert compiles() and list(folder.iterdir()) == [path]


def test_a_read_only_folder_is_still_read(folder, compiles, monkeypatch):
    def refuse(*_, **__):
        raise OSError(errno.EROFS, "Read-only file system")

    compiles(2.0)
    # Permissions would not stop root.
    for owner, name in (Path, "write_bytes"), (Path, "mkdir"), (Path, "unlink"), (os, "utime"):
        monkeypatch.setattr(owner, name, refuse)
    assert [compiles(2.0), compiles(3.0), compiles(3.0)] == [False, True, True]


def test_a_full_disk_leaves_no_partial_entry(folder, compiles, monkeypatch):
    write = Path.write_bytes

    def fill(path, entry):
        write(path, entry[:100])
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(Path, "write_bytes", fill)
    assert compiles() and not list(folder.iterdir())


def test_two_processes_fill_one_cache(folder):
    with ThreadPoolExecutor(2) as pool:
        counts = list(pool.map(scenes.play, [scenes.fill_cache] * 2))
    # Each of the three calls leaves its code and two records.
    assert sum(map(int, counts)) >= 3 and len(list(folder.iterdir())) == 9
    assert scenes.play(scenes.fill_cache) == "0\n"


@pytest.mark.parametrize(("limit", "value"), [("MAX_ENTRIES", 3), ("MAX_BYTES", 3 * 132)])
def test_pruning_spares_what_was_used_last_and_other_files(folder, monkeypatch, limit, value):
    keys = [digit * 64 for digit in "12340"]
    for age, key in enumerate(keys[:-1]):
        cache.write(key, bytes(100))
        os.utime(folder / f"{key}.lwo", (age, age))
    (folder / "notes.txt").write_bytes(bytes(1000))
    os.utime(folder / "notes.txt", (0, 0))
    monkeypatch.setattr(cache, limit, value)
    assert cache.read(keys[0]) == bytes(100)
    cache.write(keys[-1], bytes(100))
    assert sorted(path.name[0] for path in folder.iterdir()) == ["0", "1", "4", "n"]


def test_the_default_folder(monkeypatch, tmp_path):
    monkeypatch.delenv("LANEWISE_CACHE_DIR")
    monkeypatch.setattr(cache.sys, "platform", "linux")
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("XDG_CACHE_HOME", "")
    assert cache.folder() == tmp_path / ".cache" / "lanewise"
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "elsewhere"))
    assert cache.folder() == tmp_path / "elsewhere" / "lanewise"
