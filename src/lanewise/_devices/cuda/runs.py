"""Finds the runs of a grid: cells that lie side by side along its last index.

A thread takes several indices, and moves each run's cells for them as one pack.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from lanewise._compiler import ir
from lanewise._compiler.folding import identity
from lanewise._compiler.ir import Array, Compute, Value
from lanewise._compiler.passes.induction import Induction
from lanewise._devices.cuda import packs
from lanewise._devices.cuda.hoisting import can_hoist
from lanewise._devices.cuda.limits import Limits
from lanewise._devices.cuda.schedule import Schedule
from lanewise._devices.job import Job
from lanewise._dtypes import ITEMSIZE

# Each run holds a pack in registers.
_MAX_RUNS = 8
# In a shorter row, most packs would be cut by one of its ends.
_MIN_PACKS_IN_ROW = 2

Access = ir.Load | ir.Store
Guards = tuple[tuple[Value, bool], ...]


class Run(NamedTuple):
    """The `accesses` all have the same indices. They happen only where the `guards` hold, each of
    which changes at most once along a row. If it `is_aligned`, each row starts a pack.
    """

    accesses: Sequence[Access]
    guards: Guards
    is_loaded: bool
    is_aligned: bool = False

    @property
    def array(self) -> Array:
        return self.accesses[0].array


class Runs(NamedTuple):
    """A pack has `cells`. A row is cut where the addresses of the first run are aligned."""

    cells: int
    each: Sequence[Run]

    @property
    def lead(self) -> int:
        """How far before its row the first pack may start."""
        return 0 if self.each[0].is_aligned else self.cells - 1


def runs_of(job: Job, schedule: Schedule, starts_aligned: bool) -> Runs | None:
    """For arrays whose cells are aligned, and that may all start at a whole pack."""
    if not schedule.grid or schedule.shared:
        return None
    loop, found = schedule.grid[-1], _Finder(job, schedule).runs()
    if not 0 < len(found) <= _MAX_RUNS:
        return None
    layouts = dict(zip(schedule.program.arrays, job.layouts, strict=True))
    cells = packs.cells_in_pack(job, schedule, loop.body, [layouts[run.array] for run in found])

    def is_aligned(run: Run) -> bool:
        layout, starts_row = layouts[run.array], run.accesses[0].indices[-1] is loop.index
        strides, pack = (*layout.batch, *layout.core[:-1]), cells * ITEMSIZE[layout.dtype]
        return starts_aligned and starts_row and not any(stride % pack for stride in strides)

    if cells == 1:
        return None
    # Only a load can mend a misalignment, so an output decides where the packs start.
    found.sort(key=lambda run: run.array.role == "input")
    runs = Runs(
        cells, [x._replace(is_aligned=is_aligned(x) and is_aligned(found[0])) for x in found]
    )
    if schedule.lengths is not None:
        length = float(schedule.lengths[schedule.lengths > 0].mean())
    elif (length := schedule.extents[-1]) % cells == runs.lead == 0:
        return runs
    return runs if length >= _MIN_PACKS_IN_ROW * cells else None


def _guarded(block: ir.Block, guards: Guards = ()) -> Iterator[tuple[Access, Guards]]:
    for node in block.statements:
        if isinstance(node, ir.If):
            yield from _guarded(node.then, (*guards, (node.condition, True)))
            yield from _guarded(node.orelse, (*guards, (node.condition, False)))
        elif isinstance(node, ir.Load | ir.Store):
            yield node, guards


class _Finder:
    def __init__(self, job: Job, schedule: Schedule) -> None:
        self.loop, self.induction = schedule.grid[-1], Induction(schedule.grid[-1])
        self.limits = Limits(schedule.program.known(job.sizes))
        self.guards = dict(_guarded(self.loop.body))
        pairs = zip(schedule.program.arrays, job.layouts, strict=True)
        self.contiguous = {array for array, x in pairs if x.core[-1:] == (ITEMSIZE[x.dtype],)}

    def runs(self) -> list[Run]:
        """Empty if an output that neighbouring threads now write together cannot be packed."""
        found, outputs = [], defaultdict(list)
        for access, guards in self.guards.items():
            if access.array.role != "input":
                outputs[access.array].append(access)
            elif self.is_along_row(access) and self.can_locate(access):
                steady = tuple(guard for guard in guards if self.is_monotonic(guard[0]))
                found.append(Run([access], steady, True))
        for accesses in outputs.values():
            if not any(self.is_along_row(access, (1, -1)) for access in accesses):
                continue
            first, cells = accesses[0], {tuple(map(identity, x.indices)) for x in accesses}
            sets = [isinstance(x, ir.Store) and x.mode == "set" for x in accesses]
            # A cell that this pass might not touch could be another thread's, so it is not loaded.
            is_own = all(sets) or not self.guards[first]
            if len(cells) > 1 or not (
                is_own and self.is_along_row(first) and self.can_locate(first)
            ):
                return []
            found.append(Run(accesses, (), not sets[0]))
        return found

    def is_along_row(self, access: Access, steps: Sequence[int] = (1,)) -> bool:
        if access.array not in self.contiguous:
            return False
        *leading, last = map(self.induction.step, access.indices)
        return last in steps and all(step == 0 for step in leading)

    def can_locate(self, access: Access) -> bool:
        """Whether its row can be found beforehand, and exists even if a branch skips the access."""
        if not all(can_hoist(index, self.loop, self.induction) for index in access.indices):
            return False
        pairs = zip(map(self.limits.of, access.indices[:-1]), access.array.shape, strict=False)
        return not self.guards[access] or (
            self.limits.is_small(access.indices[-1])
            and all(0 <= k.low <= k.high < self.limits.of(size).low for k, size in pairs)
        )

    def is_monotonic(self, condition: Value) -> bool:
        return (
            isinstance(condition, Compute)
            and condition.op in ("lt", "le")
            and can_hoist(condition, self.loop, self.induction)
            and all(
                self.limits.is_small(side) and self.induction.step(side) is not None
                for side in condition.args
            )
        )
