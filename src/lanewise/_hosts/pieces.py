"""Runs a large batch piece by piece, where running it whole would need a full-size temporary."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from lanewise._compiler.failure import Location
from lanewise._devices.job import batch_origin
from lanewise._hosts.warning import shown
from lanewise._operator import Call, Operator
from lanewise._signature import Shape

_PIECE_CELLS = 2**19
# Each piece converts or factors a shared input again, so pieces must be this much larger.
_TIMES_SHARED = 8


def items_in_piece(
    operator: Operator, inputs: Sequence[Any], batch: Shape, shapes: Sequence[Shape]
) -> int:
    """Gives 0 if the batch is small enough to run whole."""
    own, shared = sum(math.prod(shape[len(batch) :]) for shape in shapes), 0
    for array, core in zip(inputs, operator.signature.inputs, strict=True):
        rank = array.ndim - len(core)
        if math.prod(array.shape[:rank]) > 1:
            own += math.prod(array.shape[rank:])
        else:
            shared += math.prod(array.shape[rank:])
    items = max(max(_PIECE_CELLS, _TIMES_SHARED * shared) // max(own, 1), 1)
    return items if math.prod(batch) > 2 * items else 0


def run_in_pieces(
    operator: Operator,
    call: Call,
    targets: Sequence[Any],
    batch: Shape,
    items: int,
    last_inputs: Callable[[tuple[slice, ...]], list[Any]] = lambda _: [],
) -> None:
    """The pieces run in C order, so that the first error is still the lowest item's.

    `last_inputs` makes those that the call lacks, for one piece.
    """
    outer = batch_origin.get() or (0,) * len(batch)
    cores, warned = operator.signature.inputs, set[Location]()
    for piece in _pieces(batch, items):
        inputs = [_part(x, piece, len(core)) for x, core in zip(call.inputs, cores, strict=False)]
        inputs += last_inputs(piece)
        origin = tuple(cut.start + start for cut, start in zip(piece, outer, strict=False))
        token, other = batch_origin.set(origin), shown.set(warned)
        try:
            parts = tuple(target[piece] for target in targets)
            call.host.run(operator, inputs, parts, call.options, call.dtype)
        finally:
            batch_origin.reset(token)
            shown.reset(other)


def _pieces(batch: Shape, items: int) -> Iterator[tuple[slice, ...]]:
    axis = next(k for k in range(len(batch)) if math.prod(batch[k + 1 :]) <= items)
    step = items // math.prod(batch[axis + 1 :])
    inner = [slice(0, length) for length in batch[axis + 1 :]]
    for index in np.ndindex(batch[:axis]):
        for start in range(0, batch[axis], step):
            yield (*(slice(k, k + 1) for k in index), slice(start, start + step), *inner)


def _part(array: Any, piece: tuple[slice, ...], core_rank: int) -> Any:
    own = piece[len(piece) - (array.ndim - core_rank) :]
    cuts = (cut if n > 1 else slice(None) for cut, n in zip(own, array.shape, strict=False))
    return array[(*cuts, ...)]
