"""Cutting the operands of a call into blocks that belong together."""

from __future__ import annotations

import itertools
import math
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

import dask
import dask.array as da
import numpy as np
from dask.utils import parse_bytes

from lanewise._operator import Operator

Chunks = tuple[Any, ...]
# Names an axis across operands: a batch axis by its place from the last as -1, a core axis that may
# be cut by its size's name, and one that must be whole by (input, axis).
Label = int | str | tuple[int, int]


class Place(NamedTuple):
    input: int
    axis: int


def labels_of(operator: Operator, arrays: Sequence[Any]) -> list[list[Label]]:
    labels: list[list[Label]] = []
    for k, (array, core) in enumerate(zip(arrays, operator.signature.inputs, strict=True)):
        rank = array.ndim - len(core)
        own: list[Label] = [
            str(size) if size in operator.routes.divisible else (k, axis)
            for axis, size in enumerate(core, rank)
        ]
        labels.append([*range(-rank, 0), *own])
    return labels


def places_of(arrays: Sequence[Any], labels: Sequence[Sequence[Label]]) -> dict[Label, list[Place]]:
    """The axes that each label stands for, but for those that are broadcast."""
    places: dict[Label, list[Place]] = {}
    for k, (array, own) in enumerate(zip(arrays, labels, strict=True)):
        for axis, label in enumerate(own):
            places.setdefault(label, [])
            if array.shape[axis] != 1 or not isinstance(label, int):
                places[label].append(Place(k, axis))
    return places


def check_unknown(
    operator: Operator, arrays: Sequence[Any], places: Mapping[Label, Sequence[Place]]
) -> None:
    """A size may stay unknown where the axis is cut, and all that share it are cut alike."""
    names = operator.parameters.inputs
    for label, own in places.items():
        unknown = [place for place in own if math.isnan(arrays[place.input].shape[place.axis])]
        counts = {arrays[k].numblocks[axis] for k, axis in own}
        if unknown and (isinstance(label, tuple) or len(unknown) < len(own) or len(counts) > 1):
            k, axis = unknown[0]
            raise unknown_size(operator.name, names[k], arrays[k], axis)


def unknown_size(function: str, name: str, array: Any, axis: int) -> ValueError:
    return ValueError(
        f"{function}: expected axis {axis} of {name} to have known chunk sizes, got shape "
        f"{array.shape}; call {name}.compute_chunk_sizes() first"
    )


def joined(array: Any, axes: Collection[int]) -> Any:
    """Give it one chunk along `axes`. If its blocks grow too large, cut the other axes finer."""
    split = {axis: -1 for axis in axes if array.numblocks[axis] > 1}
    if not split:
        return array
    if fits_joined(array, axes) or math.isnan(array.size) or array.dtype.hasobject:
        return rechunked(array, split)
    return array.rechunk([-1 if axis in axes else "auto" for axis in range(array.ndim)])


def fits_joined(array: Any, axes: Collection[int]) -> bool:
    """Whether blocks that are whole along `axes` stay within Dask's own limit on their size."""
    lengths = [sum(own) if axis in axes else max(own) for axis, own in enumerate(array.chunks)]
    limit = parse_bytes(dask.config.get("array.chunk-size"))
    return bool(math.prod(lengths) * array.dtype.itemsize <= limit)


def rechunked(array: Any, chunks: Mapping[int, Any]) -> Any:
    if array.size == 0:
        # Dask leaves some empty arrays as they are, whatever is asked.
        wanted = tuple(chunks.get(axis, own) for axis, own in enumerate(array.chunks))
        return da.zeros_like(array, chunks=wanted)
    return array.rechunk(dict(chunks)) if chunks else array


def aligned(
    arrays: Sequence[Any],
    labels: Sequence[Sequence[Label]],
    places: Mapping[Label, Sequence[Place]],
) -> tuple[list[Any], dict[Label, Chunks]]:
    """The arrays, cut alike wherever they share a label, and each label's chunks."""
    chunks = {
        label: _common([arrays[k].chunks[axis] for k, axis in own]) for label, own in places.items()
    }
    results = []
    for array, own in zip(arrays, labels, strict=True):
        changes = {}
        for axis, label in enumerate(own):
            wanted = (1,) if array.shape[axis] == 1 and sum(chunks[label]) != 1 else chunks[label]
            if not math.isnan(array.shape[axis]) and wanted != array.chunks[axis]:
                changes[axis] = wanted
        results.append(rechunked(array, changes) if changes else array)
    return results, chunks


def _common(candidates: Sequence[Chunks]) -> Chunks:
    """Cut wherever any of them is, so that no block has to be put together from several."""
    if not candidates:
        return (1,)
    if math.isnan(sum(candidates[0])) or len(set(candidates)) == 1:
        return candidates[0]
    cuts = sorted({0}.union(*map(itertools.accumulate, candidates)))
    return tuple(stop - start for start, stop in itertools.pairwise(cuts)) or (0,)


def block_starts(chunks: Chunks, arrays: Sequence[Any], places: Sequence[Place]) -> Any:
    """Where each chunk starts, one to a block. Unknown sizes are added up as the blocks arrive."""
    if not math.isnan(sum(chunks)):
        return da.from_array(np.cumsum([0, *chunks[:-1]]), chunks=1)
    k, axis = places[0]
    edge = arrays[k].blocks[tuple(slice(None) if a == axis else 0 for a in range(arrays[k].ndim))]
    lengths = da.blockwise(
        _length,
        (axis,),
        edge,
        tuple(range(edge.ndim)),
        adjust_chunks={axis: 1},
        concatenate=True,
        meta=np.empty(0, np.int64),
        axis=axis,
    )
    return lengths.cumsum(0) - lengths


def _length(block: Any, axis: int) -> Any:
    return np.array([block.shape[axis]], np.int64)
