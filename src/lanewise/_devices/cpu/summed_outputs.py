"""Outputs that items add into together, by way of 64-bit copies that are then merged."""

from __future__ import annotations

import math
from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np

from lanewise._compiler import ir
from lanewise._devices.cpu.parallel.slices import Pace, run_slices
from lanewise._devices.job import Layout

# The copies of so many cells stay in the cache while they are merged.
_PIECE = 2**15


class SummedOutput:
    """One that `adds` gets its sum added to what it holds. Any other is overwritten."""

    def __init__(
        self, number: int, batch: Sequence[int], core: Sequence[int], layout: Layout, adds: bool
    ) -> None:
        self.number, self.layout, self.adds = number, layout, adds
        own = [length if stride else 1 for length, stride in zip(batch, layout.batch, strict=True)]
        self.shape = (*own, *core)
        self.cells = math.prod(self.shape)
        self.dtype = ir.F64 if ir.is_float(layout.dtype) else ir.INT
        strides = [8 * math.prod(self.shape[axis + 1 :]) for axis in range(len(self.shape))]
        along = [stride if length != 1 else 0 for stride, length in zip(strides, own, strict=False)]
        self.copy_layout = Layout(self.dtype, tuple(along), tuple(strides[len(own) :]))
        self.bytes = 8 * self.cells
        self._interface = {
            "shape": self.shape,
            "strides": layout.batch + layout.core,
            "typestr": np.dtype(layout.dtype).str,
            "version": 3,
        }
        self._pace = Pace(is_steady=True)

    def target(self, address: int) -> np.ndarray:
        interface = {**self._interface, "data": (address, False)}
        return np.asarray(SimpleNamespace(__array_interface__=interface))

    def merge(self, copies: np.ndarray, address: int) -> None:
        """`copies` has a row for each, and is spoilt."""
        if not self.cells:
            return
        out = self.target(address)
        if self.cells <= _PIECE or not out.flags.c_contiguous:
            self._merge(copies.reshape(-1, *self.shape), out)
            return
        flat = out.reshape(-1)

        def task(first: int, stop: int, _: Any) -> int:
            for start in range(first * _PIECE, stop * _PIECE, _PIECE):
                self._merge(copies[:, start : start + _PIECE], flat[start : start + _PIECE])
            return 0

        run_slices(task, -(-self.cells // _PIECE), False, self._pace, joinable=True)

    def _merge(self, copies: np.ndarray, out: np.ndarray) -> None:
        with np.errstate(all="ignore"):
            total = copies[0, ...]
            for number in range(1, len(copies)):
                total += copies[number]
            if self.adds:
                out += total
            else:
                out[...] = total
