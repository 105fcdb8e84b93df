"""LLVM assembly to code that can be called, through llvmlite."""

from __future__ import annotations

import ctypes
import itertools
import sys
import weakref
from collections.abc import Callable, Sequence
from enum import IntEnum
from functools import cache
from typing import Any

from lanewise._devices import cache as disk
from lanewise._devices.cpu.forking import no_fork
from lanewise._devices.cpu.target import Target

# Part of the cache key: change it with the way that `_optimized` works.
_PIPELINE = "7"
# The time of LLVM's loop passes grows with the square of a function's blocks, to minutes past this.
_MAX_BLOCKS = 8000

_library_numbers = itertools.count()
_unused_libraries: list[Any] = []
_loaded_libraries: set[Any] = set()


class Vectorize(IntEnum):
    """What is left for LLVM to turn into vectors. `ALL` includes straight-line code."""

    NOTHING, LOOPS, ALL = range(3)


def keep_past_exit(thing: object) -> None:
    """A daemon thread may still be in our code while the interpreter clears its modules."""
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(thing))


keep_past_exit(_loaded_libraries)


class LoadedCode:
    """Loaded functions, which stay in memory for as long as this object does."""

    def __init__(self, linked: Any, key: str) -> None:
        self.key = key
        self.address: Callable[[str], int] = linked.__getitem__
        _loaded_libraries.add(linked)
        # The collector may run on any thread at any time, so the unloading waits for the lock.
        weakref.finalize(self, _unused_libraries.append, linked).atexit = False


def load(
    text: str, target: Target, vectorize: Vectorize, names: Sequence[str] = ("entry",)
) -> LoadedCode:
    with no_fork:
        return _load(text, target, vectorize, names)


def _load(text: str, target: Target, vectorize: Vectorize, names: Sequence[str]) -> LoadedCode:
    """A function of its own, so that its locals are freed, by LLVM, before a fork may go ahead."""
    key = disk.key_of(text, repr((target, vectorize)), version())
    code = disk.read(key)
    if code is None:
        with _optimized(text, target, vectorize) as module:
            code = _machine(target).emit_object(module)
        disk.write(key, code)
    return _link(code, key, names)


def load_cached(key: str, names: Sequence[str]) -> LoadedCode | None:
    """What `load` once gave with this key, if the disk still has it."""
    code = disk.read(key)
    with no_fork:
        return None if code is None else _link(code, key, names)


def version() -> str:
    """All that machine code depends on, besides its text and target."""
    with no_fork:
        return f"{_llvm().llvm_version_info} {_PIPELINE}"


def _link(code: bytes, key: str, names: Sequence[str]) -> LoadedCode:
    llvm = _llvm()
    while _unused_libraries:
        _loaded_libraries.remove(unused := _unused_libraries.pop())
        unused.close()
    builder = llvm.JITLibraryBuilder().add_object_img(code).add_current_process()
    for name in names:
        builder.export_symbol(name)
    return LoadedCode(builder.link(_engine(), f"lanewise{next(_library_numbers)}"), key)


def assembly(text: str, target: Target, vectorize: Vectorize) -> str:
    with no_fork:
        with _optimized(text, target, vectorize) as module:
            listing = str(_machine(target).emit_assembly(module))
        del module
    return listing


@cache
def _llvm() -> Any:
    import llvmlite.binding as llvm

    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    return llvm


@cache
def _engine() -> Any:
    # Code for Apple Silicon reaches only 4 GiB. JITLink keeps an object in one piece, where the
    # older linker maps each section by itself and aborts if two land too far apart.
    use_jit_link = sys.platform == "darwin"
    return _llvm().create_lljit_compiler(use_jit_link=use_jit_link, suppress_errors=True)


@cache
def _machine(target: Target) -> Any:
    llvm = _llvm()
    if target.triple != llvm.get_process_triple():
        llvm.initialize_all_targets()
        llvm.initialize_all_asmprinters()
    return llvm.Target.from_triple(target.triple).create_target_machine(
        target.cpu, target.features, opt=2, codemodel="jitdefault", jit=True
    )


def _light_passes() -> Any:
    passes = _llvm().create_new_module_pass_manager()
    passes.add_sroa_pass()
    passes.add_instruction_combine_pass()
    passes.add_simplify_cfg_pass()
    return passes


def _optimized(text: str, target: Target, vectorize: Vectorize) -> Any:
    llvm, machine = _llvm(), _machine(target)
    with llvm.create_pipeline_tuning_options(speed_level=3) as options:
        options.slp_vectorization = vectorize == Vectorize.ALL
        options.loop_vectorization = vectorize != Vectorize.NOTHING
        options.loop_interleaving = options.loop_unrolling = vectorize != Vectorize.NOTHING
        # A context of its own, because a shared one keeps every constant that it has seen.
        header = f'target triple = "{target.triple}"\ntarget datalayout = "{machine.target_data}"\n'
        module = llvm.parse_assembly(header + text, llvm.create_context())
        try:
            module.verify()
            with llvm.create_pass_builder(machine, options) as builder:
                is_huge = text.count(":\n") > _MAX_BLOCKS
                passes = _light_passes() if is_huge else builder.getModulePassManager()
                # For the functions that the vectoriser has just put in; see `patches`.
                passes.add_always_inliner_pass()
                passes.run(module, builder)
                # The manager's own `close` frees nothing: a base class hides this method.
                llvm.NewPassManager._dispose(passes)
                passes.detach()
        except BaseException:
            # Left to the cycle collector, it could be freed after its context, which crashes.
            module.close()
            raise
    return module
