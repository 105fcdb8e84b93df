"""Runs the calls that XLA makes, on XLA's own buffers."""

from __future__ import annotations

import atexit
import ctypes
import threading
import time
from ctypes import CFUNCTYPE, POINTER, c_int64, c_void_p
from functools import cache
from typing import Any

import jax

from lanewise._devices.cpu import jit
from lanewise._devices.cpu.target import host_target
from lanewise._hosts.jax import abi, handler_code
from lanewise._hosts.jax.sites import sites

_TARGET = "lanewise_call"
_CALLBACK = CFUNCTYPE(None, c_int64, c_void_p, c_void_p, POINTER(c_void_p))

_this_thread = threading.local()
_registering = threading.Lock()


def target() -> str:
    """The handler's name, once XLA knows it."""
    with _registering:
        _register()
    return _TARGET


@cache
def _register() -> None:
    names = ("handler", "start", "state")
    code = jit.load(handler_code.text(), host_target(), jit.Vectorize.NOTHING, names=names)
    callback = _CALLBACK(_run)
    unfinished = _error(abi.CANCELLED, "lanewise: the call was interrupted, or Python is exiting")
    jit.keep_past_exit((code, callback, unfinished))
    state = handler_code.State.from_address(code.address("state"))
    state.callback = ctypes.cast(callback, c_void_p).value
    state.unfinished = ctypes.addressof(unfinished)
    CFUNCTYPE(None)(code.address("start"))()
    atexit.register(_close, state)
    jax.ffi.register_ffi_target(_TARGET, jax.ffi.pycapsule(code.address("handler")), "cpu")


def _run(number: int, addresses: int, api: int, outcome: Any) -> None:
    try:
        if not hasattr(_this_thread, "is_known"):
            # Never released, or Python would make and drop this thread's state for every call.
            ctypes.pythonapi.PyGILState_Ensure()
            _this_thread.is_known = True
        site = sites.get(number)
        if site is None:
            raise RuntimeError(
                "lanewise: expected a function that this process has traced, got an exported or "
                "serialized one; call the Python function under jax.jit"
            )
        site.run_at(addresses)
        outcome[0] = None
    except BaseException as error:
        details = _error(abi.UNKNOWN, f"{type(error).__name__}: {error}")
        outcome[0] = abi.Api.from_address(api).error_create(ctypes.addressof(details))


def _error(code: int, message: str) -> Any:
    size = abi.ErrorArgs.errc.offset + abi.ErrorArgs.errc.size
    return abi.ErrorArgs(size, None, message.encode(errors="replace"), code)


def _close(state: handler_code.State) -> None:
    """JAX runs calls in the background, and does not wait for them at exit."""
    state.closed = 1
    time.sleep(0)
    while state.running:
        time.sleep(0.001)
