"""Shares a short call between threads, for a few microseconds. `slices` does it for long ones."""

from __future__ import annotations

import ctypes
import os
from collections.abc import Callable
from functools import partial
from typing import Any

from lanewise._bounded import cached_property
from lanewise._devices.cpu import jit
from lanewise._devices.cpu.parallel import team_code, threads
from lanewise._devices.cpu.target import host_target

# Threads that another library lends for a call with this many members: see `pack_order`.
Lender = Callable[[int], tuple[int, int, int]]
NO_LOAN = (0, 0, 0)

_TABLE = ctypes.c_char_p
_LEAD = ctypes.CFUNCTYPE(ctypes.c_int32, ctypes.c_void_p, _TABLE, _TABLE, _TABLE, ctypes.c_size_t)
_ASSIST = ctypes.CFUNCTYPE(ctypes.c_int32, ctypes.c_void_p)


class Team:
    def __init__(self) -> None:
        self.board = (ctypes.c_int64 * team_code.BOARD_WORDS)()
        self.called = 0

    def forget_helpers(self) -> None:
        self.board[:] = [0] * len(self.board)
        self.called = 0

    @cached_property
    def _code(self) -> jit.LoadedCode:
        jit.keep_past_exit(self)
        return jit.load(
            team_code.text(), host_target(), jit.Vectorize.NOTHING, names=("lead", "assist")
        )

    @cached_property
    def lead(self) -> Callable[[bytes, bytes, bytes, int], int]:
        """(order, arguments, plan, watcher) -> whether a slice failed"""
        return partial(_LEAD(self._code.address("lead")), ctypes.addressof(self.board))

    @cached_property
    def _assist(self) -> Callable[[], Any]:
        return partial(_ASSIST(self._code.address("assist")), ctypes.addressof(self.board))

    def wake(self, helpers: int) -> None:
        """See that this many are watching the board, or on their way to it."""
        gone = self.board[team_code.GONE]
        # Two callers at once may undercount, which must not build up.
        awake = max(self.called - gone, 0)
        if awake < helpers:
            self.called = gone + awake + threads.offer(self._assist, helpers, helpers - awake)


team = Team()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=team.forget_helpers)
