"""What a device is asked to run, and what it gives back."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from lanewise._compiler import ir
from lanewise._compiler.failure import Failure
from lanewise._compiler.ir import Program
from lanewise._errors import SingularItemError, format_position
from lanewise._signature import MAX_SIZE

if TYPE_CHECKING:
    from lanewise._compiler.specializer import Specializer

MAX_SCRATCH_BYTES = 2**31
# Where the batch starts in the whole array, while one block of that array is being computed.
batch_origin: ContextVar[tuple[int, ...]] = ContextVar("batch_origin", default=())


class Layout(NamedTuple):
    """Where an array's elements lie. Strides are in bytes, and 0 along an axis that it lacks."""

    dtype: str
    batch: tuple[int, ...]
    core: tuple[int, ...]
    swapped: bool = False


@dataclass(frozen=True)
class Job:
    """One call, but for its addresses and floating options.

    `layouts` are those of the inputs, then the outputs. A `summed` output has stride 0 along some
    batch axes, is contiguous, has its value type as its dtype, and is to hold the sum over them.
    `steps` is a rough cost of one item. `schedule` is the operator's own choice, if it has one.
    `specializer` lets a device make the program again, with other sizes baked in.
    """

    name: str
    program: Program
    batch: tuple[int, ...]
    sizes: dict[str, int]
    layouts: tuple[Layout, ...]
    summed: tuple[bool, ...]
    steps: int
    schedule: str | None = None
    specializer: Specializer | None = None

    @property
    def items(self) -> int:
        return math.prod(self.batch)

    @property
    def is_bounded(self) -> bool:
        """Whether `steps` can be trusted: no loop's length depends freely on the data."""
        nodes = ir.walk(*self.program.body.statements)
        return all(node.index.high < MAX_SIZE for node in nodes if isinstance(node, ir.Loop))

    def core_shapes(self) -> list[tuple[int, ...]]:
        known = self.program.known(self.sizes)
        return [
            tuple(known.get(size, size.high) for size in array.shape)
            for array in self.program.arrays
        ]


class Pending(NamedTuple):
    """A call whose `job` is not made yet. `key` names its program in the disk cache's records."""

    name: str
    key: str
    batch: tuple[int, ...]
    sizes: dict[str, int]
    layouts: tuple[Layout, ...]
    job: Callable[[], Job]


def scratch_error(name: str, memory: str) -> MemoryError:
    return MemoryError(
        f"{name}: one item needs a scratch array, or a record for its derivative, that is larger "
        f"than {memory} or than the limit of {MAX_SCRATCH_BYTES >> 30} GiB; use smaller items"
    )


def item_error(job: Job, failure: Failure, payload: Sequence[Any], item: int) -> BaseException:
    """The exception for a check that failed in `item`, counted through the batch in C order."""
    origin = batch_origin.get() or (0,) * len(job.batch)
    indices = np.unravel_index(item, job.batch)
    position = tuple(int(index) + start for index, start in zip(indices, origin, strict=False))
    error = failure.exception(job.name, payload, format_position(position) if position else "")
    if isinstance(error, SingularItemError):
        error.indices = [position]
    return error
