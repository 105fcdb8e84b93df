"""A graph built task by task, for searches, which pair every block with every other and merge."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence
from functools import partial
from operator import getitem
from typing import Any, NamedTuple

import dask.array as da
from dask.array.utils import meta_from_array
from dask.base import tokenize
from dask.highlevelgraph import HighLevelGraph

from lanewise._hosts.dask.chunks import Chunks, joined, rechunked, unknown_size
from lanewise._hosts.dask.tasks import on_one_thread

_FAN_IN = 8

Key = tuple[Any, ...]


class Block(NamedTuple):
    """Rows `start` up to `stop` of a matrix."""

    key: Key
    start: int
    stop: int


class Graph:
    def __init__(self, function: str, arguments: Sequence[Any]) -> None:
        self._function = function
        self._identity = [x.name if isinstance(x, da.Array) else repr(x) for x in arguments]
        self._inputs: list[Any] = []
        self._tasks: dict[Key, Any] = {}
        self._token = ""

    def vector_blocks(self, name: str, array: Any) -> tuple[list[Key], tuple[Chunks, ...]]:
        """Blocks of whole vectors in C order, and the chunks of the other axes."""
        if math.isnan(array.shape[-1]):
            raise unknown_size(self._function, name, array, array.ndim - 1)
        array = joined(array, [array.ndim - 1])
        return self._blocks(array), array.chunks[:-1]

    def cut(self, name: str, array: Any, chunks: Sequence[Chunks]) -> list[Key]:
        """Its blocks in C order, once it has these chunks."""
        self.check_known(name, array)
        return self._blocks(rechunked(array, dict(enumerate(chunks))))

    def check_known(self, name: str, array: Any) -> None:
        for axis, size in enumerate(array.shape):
            if math.isnan(size):
                raise unknown_size(self._function, name, array, axis)

    def _blocks(self, array: Any) -> list[Key]:
        self._inputs.append(array)
        # How an input is cut depends on Dask's settings too, and so then does what each task does.
        self._token = tokenize(self._function, self._identity, [x.name for x in self._inputs])
        return _keys(array.name, array.chunks)

    def row_blocks(self, name: str, matrix: Any) -> list[Block]:
        if math.isnan(matrix.shape[0]):
            raise unknown_size(self._function, name, matrix, 0)
        keys, (rows,) = self.vector_blocks(name, matrix)
        bounds = itertools.pairwise(itertools.accumulate(rows, initial=0))
        return [Block(key, *own) for key, own in zip(keys, bounds, strict=True)]

    def add(self, step: str, function: Callable[..., Any], *inputs: Key) -> Key:
        """A task that calls `function` on the values of `inputs`. Ask for all blocks first."""
        key = (self._name(step), len(self._tasks))
        self._tasks[key] = (partial(on_one_thread, function), *inputs)
        return key

    def tree(self, step: str, merge: Callable[..., Any], parts: Sequence[Key]) -> Key:
        """Merge neighbours, a few at a time and in order, until one is left."""
        while True:
            groups = (parts[start : start + _FAN_IN] for start in range(0, len(parts), _FAN_IN))
            parts = [self.add(step, merge, *group) for group in groups]
            if len(parts) == 1:
                return parts[0]

    def arrays(
        self, results: Sequence[Key], chunks: Sequence[Chunks], **dtypes: str
    ) -> tuple[Any, ...]:
        """`results` give, in C order, tuples that hold one block for each of the named `dtypes`."""
        shared = self._name("tasks")
        below = HighLevelGraph.from_collections(shared, self._tasks, self._inputs)
        arrays = []
        for field, (step, dtype) in enumerate(dtypes.items()):
            name = self._name(step)
            keys = zip(_keys(name, chunks), results, strict=True)
            layer = {key: (getitem, result, field) for key, result in keys}
            graph = HighLevelGraph(
                {**below.layers, name: layer}, {**below.dependencies, name: {shared}}
            )
            meta = meta_from_array(self._inputs[0], len(chunks), dtype)
            arrays.append(da.Array(graph, name, tuple(chunks), meta=meta))
        return tuple(arrays)

    def _name(self, step: str) -> str:
        return f"{self._function}_{step}-{self._token}"


def _keys(name: str, chunks: Sequence[Chunks]) -> list[Key]:
    return [(name, *index) for index in itertools.product(*(range(len(own)) for own in chunks))]
