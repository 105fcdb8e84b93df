"""Outputs that items add into together, by way of 64-bit copies that are then merged."""

from __future__ import annotations

import math
from collections.abc import Sequence
from types import SimpleNamespace

import numpy as np

from lanewise._compiler import ir
from lanewise._devices.job import Layout


class SummedOutput:
    def __init__(
        self, number: int, batch: Sequence[int], core: Sequence[int], layout: Layout
    ) -> None:
        self.number, self.layout = number, layout
        own = [length if stride else 1 for length, stride in zip(batch, layout.batch, strict=True)]
        self.shape = (*own, *core)
        self.dtype = ir.F64 if ir.is_float(layout.dtype) else ir.INT
        strides = [8 * math.prod(self.shape[axis + 1 :]) for axis in range(len(self.shape))]
        along = [stride if length != 1 else 0 for stride, length in zip(strides, own, strict=False)]
        self.copy_layout = Layout(self.dtype, tuple(along), tuple(strides[len(own) :]))
        self.bytes = 8 * math.prod(self.shape)

    def target(self, address: int) -> np.ndarray:
        interface = {
            "data": (address, False),
            "shape": self.shape,
            "strides": self.layout.batch + self.layout.core,
            "typestr": np.dtype(self.layout.dtype).str,
            "version": 3,
        }
        return np.asarray(SimpleNamespace(__array_interface__=interface))
