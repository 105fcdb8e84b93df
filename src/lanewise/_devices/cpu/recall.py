"""Runs a call from the disk cache's record of an earlier one like it, without the compiler.

The two may differ in the size of the batch. Only plain launches are recorded: not those that sum
over the batch, cut items into parts or take groups from shared rows.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

from lanewise._bounded import cached_property
from lanewise._devices import records
from lanewise._devices.axes import Axis, axes_of
from lanewise._devices.cpu import jit
from lanewise._devices.cpu.codegen.interface import Module
from lanewise._devices.cpu.dispatch import CodeShape, Compiled, Dispatch
from lanewise._devices.cpu.forking import no_fork
from lanewise._devices.cpu.parallel.team import Lender
from lanewise._devices.cpu.scheduling import traversal
from lanewise._devices.cpu.target import host_target
from lanewise._devices.job import Job, Layout, Pending

if TYPE_CHECKING:
    from lanewise._devices.cpu.launch import Launch

# Code may depend on the exact length of a batch axis up to this, and on its magnitude beyond.
_MAX_EXACT_LENGTH = 127


class _Record(NamedTuple):
    """A job has the `lifted` batch axes after the call's, and `strides` along them and its cores.

    `codes` has the row, the shape, whether it polls and the code's key for each dispatch.
    """

    steps: int
    lifted: Sequence[int]
    strides: Sequence[tuple[Sequence[int], Sequence[int]]]
    codes: Sequence[tuple[Any, Any, bool, str]]


@dataclass
class Recalled:
    """It stands for a `Launch`, and makes one only to explain a failure."""

    pending: Pending
    lend: Lender | None
    work: int
    dispatches: list[Dispatch] = field(default_factory=list)

    @cached_property
    def launch(self) -> Launch:
        return compiled(self.pending.job(), self.lend)

    def recover(self, addresses: Sequence[int], floats: Sequence[float]) -> None:
        self.launch.explain_failure(addresses, floats)

    def run(self, addresses: Sequence[int], floats: Sequence[float]) -> Any:
        for dispatch in self.dispatches:  # noqa: SIM110 (a generator would slow tiny calls)
            if dispatch.run(addresses, floats):
                return True
        return False


def compiled(job: Job, lend: Lender | None) -> Launch:
    with no_fork:
        from lanewise._devices.cpu.launch import Launch

        return Launch(job, lend)


def launch_of(call: Job | Pending, lend: Lender | None = None) -> Launch | Recalled:
    if isinstance(call, Job):
        return compiled(call, lend)
    with no_fork:
        target = host_target()
    layouts = [(own.dtype, own.batch[-1:], own.core, own.swapped) for own in call.layouts]
    # A stride of 0 shows which items share an array.
    shared = [[not stride for stride in own.batch] for own in call.layouts]
    batch = list(map(_magnitude, call.batch))
    key = records.key_of(call.key, target, jit.version(), call.sizes, layouts, shared, batch)
    if (record := records.read(key)) and (found := _recall(call, _Record(*record), lend)):
        return found
    launch = compiled(call.job(), lend)
    if key and launch.is_plain:
        records.write(key, _record(call, launch))
    return launch


def _magnitude(length: int) -> int:
    return length if length <= _MAX_EXACT_LENGTH else -(length.bit_length() // 2)


def _kind_of(row: Axis) -> list[Any]:
    return [_magnitude(row.length), list(row.strides)]


def _record(call: Pending, launch: Launch) -> _Record:
    job, rank = launch.job, len(call.batch)
    strides = [(layout.batch[rank:], layout.core) for layout in job.layouts]
    codes = [
        (_kind_of(own.row), own.shape, own.compiled.module.polls, own.compiled.code.key)
        for own in launch.dispatches
    ]
    return _Record(job.steps, job.batch[rank:], strides, codes)


def _recall(call: Pending, record: _Record, lend: Lender | None) -> Recalled | None:
    layouts: list[Layout] = [
        layout._replace(batch=(*layout.batch, *along), core=tuple(core))
        for layout, (along, core) in zip(call.layouts, record.strides, strict=True)
    ]
    axes = axes_of((*call.batch, *record.lifted), [layout.batch for layout in layouts])
    orders = traversal.fastest(axes, record.steps)
    if [_kind_of(order.axes[-1]) for order in orders] != [code[0] for code in record.codes]:
        return None
    found = Recalled(call, lend, math.prod(axis.length for axis in axes) * record.steps)
    for order, (_, shape, polls, key) in zip(orders, record.codes, strict=True):
        if (code := jit.load_cached(key)) is None:
            return None
        load: Callable[[], Compiled] = partial(Compiled.of, Module("", [], polls), code)
        given = call.sizes, layouts, order, lend, found.recover
        found.dispatches.append(Dispatch(CodeShape(*shape), load, *given))
    return found
