"""Many rows times one matrix, on a CPU, with no row ever turned on its side.

The matrix's columns lie across the lanes, and meet a block of rows at a time.
"""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

from lanewise._hosts.routes import Step, by_operator
from lanewise._operator import HostProtocol, Operator, Route, Runner
from lanewise._operator.abstract import AbstractCall
from lanewise._ops.builtin import transposed

# A block's rows are written side by side, and a longer one shares the cost of fetching its columns.
MIN_BLOCK, _MAX_BLOCK = 40, 96
_COUNTS_TRIED = 32


def block_and_step(rows: int, width: int) -> tuple[int, int]:
    """Blocks of one length that end with the rows. Each overlaps the next, as little as may be."""
    least = max(min(max(width, MIN_BLOCK), _MAX_BLOCK), math.isqrt(rows))
    most = max(rows // least, 1)
    counts = range(most, max(most - _COUNTS_TRIED, most // 2), -1)
    count = min(counts, key=lambda count: (count - 1) * (rows % count) * 64 // rows)
    return rows // count + rows % count, rows // count


def in_blocks(operator: Operator, place: int, *first: Step) -> Route:
    """`operator` takes a block of the input at `place`, and one column of each other input."""

    def views(host: HostProtocol, *arrays: Any) -> list[Any]:
        *others, out = arrays
        rows = others.pop(place)
        cut = partial(_windows, host, *block_and_step(*rows.shape[-2:]))
        matrix, *vectors = others
        others = [matrix[..., None, :, :], *(vector[..., None] for vector in vectors)]
        others.insert(place, cut(rows)[..., None, :, :])
        return [*others, transposed(cut(out))]

    def prepare(abstract: AbstractCall, arrays: Sequence[Any]) -> Runner:
        route = by_operator(operator, partial(views, abstract.host), *first)
        return route.prepare(abstract, arrays)

    return Route(prepare)


def _windows(host: HostProtocol, block: int, step: int, rows: Any) -> Any:
    """(..., rows, n) as (..., blocks, block, n)."""
    (*batch, length, width), (*outer, down, along) = rows.shape, host.strides(rows)
    shape = (*batch, (length - block) // step + 1, block, width)
    return host.strided(rows, shape, (*outer, step * down, down, along))
