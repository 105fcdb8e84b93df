"""One compiled program run over one batch: its machine code, its slices and its shared sums."""

from __future__ import annotations

import math
import struct
from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from lanewise._bounded import cached_property, remember
from lanewise._compiler import ir
from lanewise._compiler.ir import Program
from lanewise._devices.cpu import jit, threads
from lanewise._devices.cpu.entry import Module, lower, pack_plan
from lanewise._devices.cpu.schedule import choose_variant
from lanewise._devices.cpu.slices import Pace, run_slices
from lanewise._devices.cpu.target import Target
from lanewise._devices.cpu.variant import Variant
from lanewise._devices.cpu.walk import Walk
from lanewise._devices.job import Job, Layout

_MAX_LAYOUTS = 64
_BRIEF_SECONDS = 0.2

_compiled: WeakKeyDictionary[Program, dict[Variant, tuple[Module, jit.Code]]] = WeakKeyDictionary()


class Sum:
    """An output that items add into together, by way of 64-bit copies that are then merged."""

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


class Sweep:
    """`job.program` is settled, and `job.layouts` has the copies' layouts in place of `sums`."""

    def __init__(self, job: Job, walk: Walk, sums: Sequence[Sum], target: Target) -> None:
        program = self.program = job.program
        self.offsets, self.sums = walk.offsets, sums
        self.private = [walk.axes[0].strides[total.number] == 0 for total in sums]
        self.variant = choose_variant(
            program, job.sizes, job.layouts, walk.axes[-1], target, job.schedule
        )
        self.cuts = walk.cuts(self.variant.lanes)
        self.pace = Pace(is_steady=job.is_bounded)
        sizes = [job.sizes[name] for name in program.sizes]
        self.plan = pack_plan(sizes, [layout.core for layout in job.layouts], walk.axes)
        self.pack = struct.Struct(f"{len(program.arrays)}Q{len(program.floats)}d").pack

    @cached_property
    def compiled(self) -> tuple[Module, jit.Code]:
        known = _compiled.setdefault(self.program, {})
        found = known.get(self.variant)
        if found is None:
            module = lower(self.program, self.variant)
            code = jit.load(module.text, self.variant.target, vectorize=not self.variant.lanes)
            found = Module("", module.failures, module.polls), code
            remember(known, self.variant, found, _MAX_LAYOUTS)
        return found

    def run(self, addresses: Sequence[int], floats: Sequence[float], team: threads.Team) -> Any:
        """Gives the status of the first slice that failed, or None."""
        (module, code), cuts, plan = self.compiled, self.cuts, self.plan
        slices = len(cuts) - 1
        starts = [address + offset for address, offset in zip(addresses, self.offsets, strict=True)]
        arguments = [self.pack(*starts, *floats)] * slices
        copies = [
            np.zeros((slices if private else 1, *total.shape), total.dtype)
            for total, private in zip(self.sums, self.private, strict=True)
        ]
        bases = [copy.ctypes.data for copy in copies]
        for number in range(slices if copies else 0):
            for total, base, private in zip(self.sums, bases, self.private, strict=True):
                starts[total.number] = base + private * number * total.bytes
            arguments[number] = self.pack(*starts, *floats)

        def task(first: int, stop: int, status: Any) -> int:
            return int(code.call(arguments[first], plan, cuts[first], cuts[stop], status))

        # Only in our own pool is the calling thread free to notice Ctrl-C while it waits.
        is_brief = self.pace.is_steady and slices * self.pace.seconds < _BRIEF_SECONDS
        team = team if is_brief else threads.in_pool
        failed = run_slices(task, slices, module.polls, team, self.pace, not copies)
        for total, copy in zip(self.sums, copies, strict=True):
            if total.bytes:
                with np.errstate(all="ignore"):
                    out = total.target(addresses[total.number])
                    out += copy.sum(axis=0) if len(copy) > 1 else copy[0]
        return failed
