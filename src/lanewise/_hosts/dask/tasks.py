"""What runs on a worker."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from lanewise._devices.cpu.parallel.threads import this_thread
from lanewise._devices.job import batch_origin
from lanewise._errors import SingularItemError, SingularMatrixError
from lanewise._hosts import apply
from lanewise._hosts.dask.serialization import Serialized
from lanewise._operator import Operator, Options


def on_one_thread(function: Callable[..., Any], *arguments: Any) -> Any:
    """Dask already runs a task on every core, so more threads of ours would only get in the way."""
    before = this_thread.limit
    this_thread.limit = 1
    try:
        return function(*arguments)
    finally:
        this_thread.limit = before


@dataclass(frozen=True)
class BlockCall:
    """Takes a block of each input, then where those start on each of the first `located` axes.

    `paired` holds, for each axis of unknown size, the (input, axis) places that have to agree.
    `stretched` tells for each batch axis of the first input whether it has length 1 in all.
    `added` is the number of axes of length 1 to put after the result's own.
    """

    operator: Serialized
    options: Options
    located: int
    paired: tuple[tuple[tuple[int, int], ...], ...]
    stretched: tuple[bool, ...]
    added: int

    def __call__(self, *arguments: Any) -> Any:
        operator, count = self.operator.load(), len(arguments) - self.located
        blocks = [_unnested(block) for block in arguments[:count]]
        origin = tuple(int(start[0]) for start in arguments[count:])
        self._check_pairs(operator, blocks)
        token = batch_origin.set(origin)
        try:
            result = on_one_thread(apply, operator, blocks, None, self.options)
        except SingularItemError:
            raise
        except SingularMatrixError as error:
            raise SingularMatrixError(operator.name, self._in_whole(error, origin)) from None
        finally:
            batch_origin.reset(token)
        return result[(..., *(None,) * self.added)] if self.added else result

    def _check_pairs(self, operator: Operator, blocks: list[Any]) -> None:
        """Without this, a block that happens to have one item is broadcast over its partner."""
        for places in self.paired:
            lengths = [blocks[k].shape[axis] for k, axis in places]
            if len(set(lengths)) > 1:
                names = " and ".join(operator.parameters.inputs[k] for k, _ in places)
                raise ValueError(
                    f"{operator.name}: expected the chunks of unknown size in {names} to be alike, "
                    f"got lengths {lengths}; call .compute_chunk_sizes() on each first"
                )

    def _in_whole(self, error: SingularMatrixError, origin: tuple[int, ...]) -> list[Any]:
        own = origin[len(origin) - len(self.stretched) :]
        starts = [0 if is_one else start for start, is_one in zip(own, self.stretched, strict=True)]
        return [tuple(map(sum, zip(index, starts, strict=True))) for index in error.indices]


def _unnested(block: Any) -> Any:
    """Dask puts a block in one list for each axis that the result lacks."""
    while type(block) is list:
        (block,) = block
    return block
