"""Sorting. Short rows take a network of comparisons, which is the same for every lane."""

import math
from typing import Any

import numpy as np

from lanewise._compiler.frontend.library.primitives import (
    axis_of,
    is_float,
    load,
    pick,
    store,
    unset,
    unsupported,
    window,
)
from lanewise._compiler.frontend.library.rearranging import with_axis
from lanewise._compiler.frontend.registry import implements
from lanewise._compiler.primitives import detach

# The network makes n log(n)**2 / 4 comparisons, but none waits for another or for an index.
_MAX_DEPTH = 11
_MAX_NETWORK = 2**_MAX_DEPTH
# Quickselect takes under four passes over the row on average. A large odd factor picks its pivots.
_FEW, _MAX_PASSES, _SCATTER = 64, 10, 0x1E3779B97F4A7C15


def _exchange(keys: Any, tags: Any, i: Any, j: Any) -> None:
    a, b = load(keys, i), load(keys, j)
    swaps = b < a
    if tags is not None:
        first, second = load(tags, i), load(tags, j)
        swaps = swaps | ((a == b) & (second < first))
        store(tags, i, pick(swaps, second, first))
        store(tags, j, pick(swaps, first, second))
    store(keys, i, pick(swaps, b, a))
    store(keys, j, pick(swaps, a, b))


def _by_network(keys: Any, tags: Any) -> None:
    """Batcher's merge exchange. Every loop has a count, so a short row's network is unrolled."""
    size, depth = len(keys), 0
    for bit in range(_MAX_DEPTH):
        depth += int(size > 1 << bit)
    for stage in range(depth):
        run = 1 << ((depth - 1 - stage) & 15)
        for layer in range(stage + 1):
            # It compares `i` with `i + gap`, where the bit `run` of `i` is as in `offset`.
            offset = pick(layer == 0, 0, run)
            gap = pick(layer == 0, run, (1 << ((depth - layer) & 15)) - run)
            for k in range(size >> 1):
                i = k + (k & -run) + offset
                if i + gap < size:
                    _exchange(keys, tags, i, i + gap)


def _by_merging(keys: Any, tags: Any) -> None:
    """Runs that double in length go back and forth between the two rows of a spare array."""
    size, width, side = len(keys), 1, 0
    rows = unset((2, size), keys.dtype)
    marks = None if tags is None else unset((2, size), np.int64)
    for k in range(size):
        store(rows, (0, k), load(keys, k))
        if tags is not None:
            store(marks, (0, k), load(tags, k))
    while width < size:
        left = right = middle = stop = 0
        for k in range(size):
            if k == stop:
                middle, stop = min(k + width, size), min(k + 2 * width, size)
                left, right = k, middle
            i, j = min(left, middle - 1), min(right, stop - 1)
            a, b = load(rows, side, i), load(rows, side, j)
            is_less = b < a
            if tags is not None:
                is_less = is_less | ((a == b) & (load(marks, side, j) < load(marks, side, i)))
            takes_right = (left >= middle) | ((right < stop) & is_less)
            store(rows, (1 - side, k), pick(takes_right, b, a))
            if tags is not None:
                store(marks, (1 - side, k), load(marks, side, pick(takes_right, j, i)))
            left, right = left + 1 - int(takes_right), right + int(takes_right)
        width, side = 2 * width, 1 - side
    for k in range(size):
        store(keys, k, load(rows, side, k))
        if tags is not None:
            store(tags, k, load(marks, side, k))


def _around(keys: Any, low: Any, high: Any) -> Any:
    """Quickselect, for as long as it pays. Gives the part that holds these ranks, yet unsorted."""
    start, stop, work = 0, len(keys), 0
    while stop - start > _FEW and work < _MAX_PASSES * len(keys):
        work += stop - start
        pivot, split = load(keys, start + work * _SCATTER % (stop - start)), start
        for k in range(start, stop):
            x = load(keys, k)
            store(keys, k, load(keys, split))
            store(keys, split, x)
            split += int(x < pivot)
        start, stop = pick(split <= low, split, start), pick(split > high, split, stop)
    return window(keys, 0, start, stop - start)


def put_in_order(keys: Any, tags: Any, ranks: Any = None) -> None:
    """In place. A NaN spoils the order. Of two equal keys, the lesser tag comes first.

    With a pair of `ranks`, only the keys from the one to the other need come into their places.
    """
    if len(keys) <= _MAX_NETWORK:
        _by_network(keys, tags)
    else:
        _by_merging(keys if ranks is None else _around(keys, *ranks), tags)


def sort_into(keys: Any, a: Any) -> Any:
    """Sort all cells of `a`, with infinity in place of NaN. Gives how many are not NaN."""
    count = 0 if is_float(a) else a.size
    for k, x in enumerate(a.flat):
        if is_float(a):
            count += int(x == x)
            x = pick(x == x, x, math.inf)
        store(keys, k, x)
    put_in_order(keys, None)
    return count


def _check_options(kind: Any, order: Any) -> None:
    if kind not in (None, "quicksort", "mergesort", "heapsort", "stable"):
        raise ValueError(f"sort kind must be one of 'quick', 'heap', or 'stable' (got {kind!r})")
    if order is not None:
        unsupported("a kernel's arrays have no fields to order by; leave order= out")


@implements("numpy.sort")
def sort(a: Any, axis: Any = -1, kind: Any = None, order: Any = None, *, stable: Any = None) -> Any:
    _check_options(kind, order)
    a, axis = with_axis(a, axis)
    found = unset(a.shape, a.dtype)
    rows, results = np.moveaxis(a, axis, -1), np.moveaxis(found, axis, -1)
    for i in np.ndindex(rows.shape[:-1]):
        keys = unset(rows.shape[-1], a.dtype)
        count = sort_into(keys, rows[i])
        for k, x in enumerate(keys):
            store(results, (*i, k), pick(k < count, x, math.nan) if is_float(a) else x)
    return found


@implements("ndarray.sort")
def sort_in_place(
    a: Any, axis: Any = -1, kind: Any = None, order: Any = None, *, stable: Any = None
) -> None:
    a[...] = sort(a, axis_of(axis, a.ndim), kind, order)


@implements("numpy.argsort ndarray.argsort")
def argsort(
    a: Any, axis: Any = -1, kind: Any = None, order: Any = None, *, stable: Any = None
) -> Any:
    _check_options(kind, order)
    a, axis = with_axis(detach(a), axis)
    found, size = unset(a.shape, np.int64), a.shape[axis]
    rows, results = np.moveaxis(a, axis, -1), np.moveaxis(found, axis, -1)
    for i in np.ndindex(rows.shape[:-1]):
        keys, tags = unset(size, a.dtype), unset(size, np.int64)
        for k, x in enumerate(rows[i]):
            # A NaN is an infinity whose tag comes after all others.
            store(keys, k, pick(x == x, x, math.inf) if is_float(a) else x)
            store(tags, k, pick(x == x, k, k + size))
        put_in_order(keys, tags)
        for k, tag in enumerate(tags):
            store(results, (*i, k), pick(tag < size, tag, tag - size))
    return found


@implements("numpy.lexsort")
def lexsort(keys: Any) -> Any:
    if np.ndim(keys[0]) != 1:
        unsupported("lexsort takes keys with one axis each")
    order = np.arange(len(keys[0]))
    for key in keys:
        if len(key) != len(order):
            raise ValueError("all keys need to be the same shape")
        order = order[argsort(np.asarray(key)[order])]
    return order


def _check_kth(a: Any, kth: Any, axis: Any) -> None:
    size = np.size(a, axis)
    if np.size(a) > 0 and np.any(np.less(kth, -size) | np.greater_equal(kth, size)):
        raise ValueError(f"kth is out of bounds for an axis with size {size}")


@implements("numpy.partition")
def partition(a: Any, kth: Any, axis: Any = -1) -> Any:
    _check_kth(a, kth, axis)
    return sort(a, axis)


@implements("ndarray.partition")
def partition_in_place(a: Any, kth: Any, axis: Any = -1) -> None:
    a[...] = partition(a, kth, axis_of(axis, a.ndim))


@implements("numpy.argpartition ndarray.argpartition")
def argpartition(a: Any, kth: Any, axis: Any = -1) -> Any:
    _check_kth(a, kth, axis)
    return argsort(a, axis)


def python_sorted(iterable: Any, /, *, key: Any = None, reverse: Any = False) -> Any:
    elements = list(iterable)
    values = np.asarray(elements)
    keys = values if key is None else np.asarray([key(x) for x in elements])
    if keys.ndim != 1:
        unsupported("sorted orders by single numbers in a kernel; give key=, or use np.lexsort")
    if is_float(keys) and np.any(keys != keys):
        raise ValueError("sorted got a NaN, which has no place in an order; use np.sort")
    if key is None:
        return list(sort(values)[:: -1 if reverse else 1])
    # Equal keys keep their order in both directions.
    step = -1 if reverse else 1
    order = argsort(keys[::step])[::step]
    if values.ndim == 1:
        return list(values[::step][order])
    # Lists and tuples stay what they are.
    return [elements[len(elements) - 1 - k if reverse else k] for k in order]
