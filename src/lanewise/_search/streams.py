"""The searches on h5py and zarr arrays, which are read a slab at a time."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from lanewise._search import parts
from lanewise._search.nearest import Best
from lanewise._search.parts import Found
from lanewise._search.progress import progress_bar
from lanewise._search.threshold import Wanted

_SLAB_BYTES = 24 * 2**20
_MAX_ANSWERS = 2**19


def is_stored(operand: Any) -> bool:
    """A vector is read whole."""
    kind = type(operand)
    # `torch.compile` cannot read the module of a `Parameter`.
    if hasattr(kind, "__torch_dispatch__"):
        return False
    if not kind.__module__.startswith(("h5py.", "zarr.")) or not hasattr(kind, "shape"):
        return False
    return len(operand.shape or ()) > 1


def unread(operand: Any) -> Any:
    """For a stored array, one of its shape and type that takes no memory."""
    if not is_stored(operand):
        return operand
    return np.broadcast_to(np.zeros((), operand.dtype), operand.shape)


def _slabs(array: Any, most: float = math.inf) -> list[slice]:
    """Runs of rows. They hold whole chunks if they can, so that none is unpacked twice."""
    *batch, rows, width = array.shape
    size = _SLAB_BYTES // max(math.prod(batch) * width * array.dtype.itemsize, 1)
    size = max(int(min(size if is_stored(array) else rows, most)), 1)
    chunk = (getattr(array, "chunks", None) or (1, 1))[-2]
    size -= size % chunk if chunk <= size else 0
    return [slice(start, min(start + size, rows)) for start in range(0, max(rows, 1), size)]


def _read(array: Any, rows: slice) -> Any:
    return np.asarray(array[..., rows, :])


def top_k(
    best: Best, queries: Any, corpus: Any, mask: Any, itself: bool, dtype: str, progress: bool
) -> Found:
    """The corpus is read once for each slab of queries."""
    batch = np.broadcast_shapes(queries.shape[:-2], corpus.shape[:-2])
    count, searches = queries.shape[-2], math.prod(batch)
    k = max(min(best.k, corpus.shape[-2] - itself), 0)
    scores, indices = (np.empty((*batch, count, k), own) for own in (dtype, np.int64))
    down = _slabs(queries, _MAX_ANSWERS // max(searches * k, 1))
    with progress_bar(best.function, progress, searches * count * corpus.shape[-2]) as advance:
        for block in down if scores.size else ():
            asking, found = _read(queries, block), []
            for rows in down if itself else _slabs(corpus):
                is_own, allowed = itself and rows == block, mask
                if mask is not None:
                    is_shared = mask.ndim == 1 or mask.shape[-2] == 1
                    allowed = mask[..., rows] if is_shared else mask[..., block, rows]
                tile = asking if is_own else _read(corpus, rows)
                found.append(parts.best_in_part(best, is_own, rows.start, asking, tile, allowed))
                found = [parts.best_of(best, found)]
                advance(searches * asking.shape[-2] * tile.shape[-2])
                del tile
            with np.errstate(over="ignore"):
                scores[..., block, :], indices[..., block, :] = found[0]
    return scores, indices


def pairs(wanted: Wanted, x: Any, y: Any, itself: bool, dtype: str, progress: bool) -> Found:
    down, bands, total = _slabs(x), [], 0
    across = [down[number:] if itself else _slabs(y) for number in range(len(down))]
    work = sum(
        (block.stop - block.start) * (y.shape[0] - own[0].start)
        for block, own in zip(down, across, strict=True)
    )
    with progress_bar(wanted.function, progress, work) as advance:
        for block, own in zip(down, across, strict=True):
            rows, found = _read(x, block), []
            for cols in own:
                places = block.start, cols.start
                found.append(parts.pairs_in_part(wanted, itself, *places, rows, _read(y, cols)))
                total = wanted.check(total + parts.count_of(found[-1]))
                advance(len(rows) * (cols.stop - cols.start))
            bands.append(parts.by_row(dtype, parts.one_after_another(wanted, *found)))
    return parts.one_after_another(wanted, *bands)
