"""Lays a batch out for its dispatches. That needs no compiler, so a record can have it done too."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from lanewise._devices.axes import axes_of
from lanewise._devices.cpu.scheduling import traversal
from lanewise._devices.cpu.scheduling.traversal import Traversal
from lanewise._devices.cpu.summed_outputs import SummedOutput
from lanewise._devices.job import Layout


class Batching(NamedTuple):
    """How a job is to be run, as plain data. `steps` is the cost of an item.

    `summed` has the number and the core shape of each summed output. If it `adds`, they hold zeros
    or what earlier stages have made. The terms of the `exclusive` ones are stored with no copy.
    An `ordered` batch is visited in C order.
    """

    steps: int
    summed: Sequence[tuple[int, Sequence[int]]]
    adds: bool = True
    ordered: bool = False
    exclusive: Sequence[int] = ()

    def sums(self, batch: Sequence[int], layouts: Sequence[Layout]) -> list[SummedOutput]:
        return [SummedOutput(k, batch, core, layouts[k], self.adds) for k, core in self.summed]

    def legs(self, batch: Sequence[int], layouts: Sequence[Layout]) -> list[Leg]:
        """Together they cover the batch. If it is ordered or has sums, there is only one."""
        sums, layouts = self.sums(batch, layouts), list(layouts)
        copied = [total for total in sums if total.number not in self.exclusive]
        for total in copied:
            layouts[total.number] = total.copy_layout
        axes = axes_of(batch, [layout.batch for layout in layouts])
        if self.ordered:
            orders = [traversal.in_order(axes, 0 if sums else self.steps)]
        elif sums:
            sizes = {total.number: total.bytes for total in sums}
            orders = [traversal.for_sums(axes, self.steps, sizes, self.exclusive)]
        else:
            orders = traversal.fastest(axes, self.steps)
        return [Leg(self, order, layouts, copied) for order in orders]


class Leg(NamedTuple):
    """What one dispatch runs. In `layouts`, the `copied` sums have their copies' layouts."""

    batching: Batching
    traversal: Traversal
    layouts: Sequence[Layout]
    copied: Sequence[SummedOutput]
