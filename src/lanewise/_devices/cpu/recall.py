"""Runs a call from the disk cache's record of an earlier one like it, without the compiler.

A record holds what a launch tries first, and the two calls may differ in the size of the batch.
A failed check, a group that is too long or groups that overlap need the launch itself, which is
then made and takes over. A launch that cuts a few large items into parts has no record.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

from lanewise._devices import records
from lanewise._devices.axes import Axis
from lanewise._devices.cpu import jit
from lanewise._devices.cpu.batching import Batching
from lanewise._devices.cpu.codegen.interface import Module, entry_points
from lanewise._devices.cpu.dispatch import CodeShape, Compiled, Dispatch
from lanewise._devices.cpu.exclusive_sums import ExclusiveSums
from lanewise._devices.cpu.forking import no_fork
from lanewise._devices.cpu.parallel.interrupts import raise_interruption
from lanewise._devices.cpu.parallel.team import Lender
from lanewise._devices.cpu.target import Forced, forced, host_target
from lanewise._devices.job import Job, Pending

if TYPE_CHECKING:
    from lanewise._devices.cpu.launch import Launch

# Code may depend on the exact length of a batch axis up to this, and on its magnitude beyond.
_MAX_EXACT_LENGTH = 127


class _Record(NamedTuple):
    """A job has the `lifted` batch axes after the call's, and `strides` along them and its cores.

    `codes` has the row, the shape, whether it polls and the code's key for each dispatch. A record
    with a `batch` holds for no other.
    """

    batching: Sequence[Any]
    sizes: dict[str, int]
    batch: Sequence[int] | None
    lifted: Sequence[int]
    strides: Sequence[tuple[Sequence[int], Sequence[int]]]
    codes: Sequence[tuple[Any, Any, bool, str]]


class Recalled:
    """It stands for a `Launch`, for as long as its `dispatches` run through."""

    def __init__(self, pending: Pending, lend: Lender | None, work: int) -> None:
        self.pending, self.lend, self.work = pending, lend, work
        self.dispatches: list[Dispatch] = []
        self.run: Callable[[Sequence[int], Sequence[float]], Any] = self._run_each

    def hand_over(self, addresses: Sequence[int], floats: Sequence[float]) -> None:
        raise_interruption()
        self.run = compiled(self.pending.job(), self.lend).run
        self.run(addresses, floats)

    def _run_each(self, addresses: Sequence[int], floats: Sequence[float]) -> Any:
        return any(dispatch.run(addresses, floats) for dispatch in self.dispatches)


def compiled(job: Job, lend: Lender | None) -> Launch:
    with no_fork:
        from lanewise._devices.cpu.launch import Launch

        return Launch(job, lend)


def launch_of(call: Job | Pending, lend: Lender | None = None) -> Launch | Recalled:
    if isinstance(call, Job):
        return compiled(call, lend)
    key = _key_of(call) if forced == Forced() else None
    if (record := records.read(key)) and (found := _recall(call, _Record(*record), lend)):
        return found
    launch = compiled(call.job(), lend)
    if key and launch.may_be_recorded:
        records.write(key, _record(call, launch))
    return launch


def _key_of(call: Pending) -> str | None:
    with no_fork:
        target = host_target()
    layouts = [(own.dtype, own.batch[-1:], own.core, own.swapped) for own in call.layouts]
    # A stride of 0 shows which items share an array.
    shared = [[not stride for stride in own.batch] for own in call.layouts]
    batch = list(map(_magnitude, call.batch))
    return records.key_of(call.key, target, jit.version(), call.sizes, layouts, shared, batch)


def _magnitude(length: int) -> int:
    return length if length <= _MAX_EXACT_LENGTH else -(length.bit_length() // 2)


def _kind_of(row: Axis) -> list[Any]:
    return [_magnitude(row.length), list(row.strides)]


def _record(call: Pending, launch: Launch) -> _Record:
    job, rank, first = launch.job, len(call.batch), launch.first_try[0]
    # The mean length of a group, or the size of a sum with batch axes, decided how it runs.
    is_exact = launch.groups or any(any(total.layout.batch) for total in launch.totals)
    strides = [(layout.batch[rank:], layout.core) for layout in job.layouts]
    codes = [
        (_kind_of(own.row), own.shape, own.compiled.module.polls, own.compiled.code.key)
        for own in launch.first_try
    ]
    batch = call.batch if is_exact else None
    return _Record(first.batching, dict(first.sizes), batch, job.batch[rank:], strides, codes)


def _recall(call: Pending, record: _Record, lend: Lender | None) -> Recalled | None:
    if record.batch not in (None, list(call.batch)):
        return None
    batch, batching = (*call.batch, *record.lifted), Batching(*record.batching)
    layouts = [
        layout._replace(batch=(*layout.batch, *along), core=tuple(core))
        for layout, (along, core) in zip(call.layouts, record.strides, strict=True)
    ]
    legs = batching.legs(batch, layouts)
    if [_kind_of(leg.traversal.axes[-1]) for leg in legs] != [code[0] for code in record.codes]:
        return None
    found = Recalled(call, lend, math.prod(batch) * batching.steps)
    for leg, (_, shape, polls, key) in zip(legs, record.codes, strict=True):
        if (code := jit.load_cached(key, entry_points(bool(batching.summed)))) is None:
            return None
        load: Callable[[], Compiled] = partial(Compiled.of, Module("", [], polls), code)
        found.dispatches.append(
            Dispatch(CodeShape(*shape), load, record.sizes, leg, lend, found.hand_over)
        )
    if batching.exclusive:
        sums = [own for own in batching.sums(batch, layouts) if own.number in batching.exclusive]
        found.run = ExclusiveSums(found.dispatches[0], sums, found.hand_over).run
    elif len(legs) == 1:
        found.run = found.dispatches[0].run
    return found
