"""Arrays that tell a watcher of each cell that the uncompiled loop reads or writes."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from lanewise._compiler.reference import as_loaded

READS, WRITES = "reads", "writes"

# (READS or WRITES, a plain view of the array, the index that picks the cells)
Watcher = Callable[[str, Any, Any], None]

# These use only an array's shape and type, or give a view of it.
_NO_READ = frozenset(
    {
        np.shape, np.ndim, np.size, np.result_type, np.empty_like, np.zeros_like, np.ones_like,
        np.full_like,
    }
)  # fmt: skip
_READING_METHODS = (
    "argmax", "argmin", "argsort", "astype", "copy", "dot", "flatten", "item", "nonzero", "repeat",
    "searchsorted", "sort", "take", "tolist", "trace",
)  # fmt: skip


class Watched(np.ndarray[Any, Any]):
    """What is computed from one is watched too, so that no plain array can copy from one unseen."""

    watcher: Watcher

    def __array_finalize__(self, base: Any) -> None:
        if isinstance(base, Watched):
            self.watcher = base.watcher

    def __getitem__(self, index: Any) -> Any:
        plain = self.view(np.ndarray)
        index = self._read(index)
        value = as_loaded(plain)[index]
        if not _is_view(value, plain):
            self.watcher(READS, plain, index)
        return watched(value, self.watcher)

    def __setitem__(self, index: Any, value: Any) -> None:
        plain, index = self.view(np.ndarray), self._read(index)
        plain[index] = self._read(value)
        self.watcher(WRITES, plain, index)

    def fill(self, value: Any) -> None:
        self[...] = value

    def __array_ufunc__(self, ufunc: Any, method: Any, *inputs: Any, **keywords: Any) -> Any:
        out = keywords.pop("out", ())
        result = getattr(ufunc, method)(*self._read(inputs), **keywords)
        for target, value in zip(out, result if ufunc.nout > 1 else [result], strict=False):
            target[...] = value
        return watched(result, self.watcher) if not out else out if len(out) > 1 else out[0]

    def __array_function__(self, function: Any, types: Any, arguments: Any, keywords: Any) -> Any:
        if function is np.copyto or function is np.fill_diagonal:
            target = arguments[0]
            target[... if function is np.copyto else np.diag_indices(min(target.shape))] = (
                arguments[1]
            )
            return None
        out = keywords.pop("out", None)
        seen: list[Any] = []
        result = function(
            *_plain(arguments, seen), **{k: _plain(v, seen) for k, v in keywords.items()}
        )
        for array in () if function in _NO_READ else seen:
            if not _is_view(result, array):
                self.watcher(READS, array, ...)
        if out is not None:
            out[...] = result
        return watched(result, self.watcher) if out is None else out

    def _read(self, value: Any) -> Any:
        seen: list[Any] = []
        value = _plain(value, seen)
        for array in seen:
            self.watcher(READS, array, ...)
        return value


def _reading(name: str) -> Callable[..., Any]:
    def method(self: Watched, *arguments: Any, **keywords: Any) -> Any:
        plain, *rest = self._read((self, *arguments))
        return watched(getattr(plain, name)(*rest, **keywords), self.watcher)

    return method


for _name in _READING_METHODS:
    setattr(Watched, _name, _reading(_name))


def watched(value: Any, watcher: Watcher) -> Any:
    if not isinstance(value, np.ndarray):
        return value
    array = value.view(Watched)
    array.watcher = watcher
    return array


def addresses(array: Any, index: Any) -> list[int]:
    """Of the cells that `array[index]` picks."""
    start = array.ctypes.data
    places = index if isinstance(index, tuple) else (index,)
    if len(places) == array.ndim and all(isinstance(i, int | np.integer) for i in places):
        steps = zip(places, array.shape, array.strides, strict=True)
        return [start + sum(int(i) % n * stride for i, n, stride in steps)]
    offsets = np.full(array.shape, start)
    for along, stride in zip(np.indices(array.shape, sparse=True), array.strides, strict=True):
        offsets += along * stride
    return list(np.ravel(offsets[index]).tolist())


def position(array: Any, address: int) -> list[int]:
    """The index in `array` of the cell at this address."""
    return [*map(int, np.unravel_index(addresses(array, ...).index(address), array.shape))]


def _plain(value: Any, seen: list[Any]) -> Any:
    if isinstance(value, Watched):
        seen.append(value.view(np.ndarray))
        return seen[-1]
    return type(value)(_plain(x, seen) for x in value) if type(value) in (list, tuple) else value


def _is_view(value: Any, array: Any) -> bool:
    return isinstance(value, np.ndarray) and np.may_share_memory(value, array)
