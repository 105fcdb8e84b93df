"""Runs a sample of a call's items through the uncompiled loop, in float64.

The call goes through the public function with `Probe` arrays, which lead it to a host of ours. So
axes, options and absent operands are handled by the very code that handles them for the user.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from lanewise._dtypes import FLOATS, INEXACT
from lanewise._hosts import seeding
from lanewise._hosts.base import SCALARS
from lanewise._hosts.numpy import NUMPY, NumpyHost
from lanewise._operator import Call, Callee, Operator, Options
from lanewise._operator.abstract import AbstractCall
from lanewise._reference import run_reference
from lanewise._signature import Core

MAX_ITEMS = 1000
_MIN_ITEMS = 3
_MAX_STEPS = 400_000
_MAX_ROWS = 24
# Core axes whose places are computed independently, so that one large item can be sampled too.
_SEPARATE_AXES = {"matmul": "nm", "cosine_similarity": "nm", "transform": "m", "solve": "k"}

# (operator, a call on one batch axis of sampled items) -> its outputs
Work = Callable[[Operator, Call], Sequence[Any]]


class Picked(NamedTuple):
    """Some elements of a result of this `shape`, by their places in C order."""

    shape: tuple[int, ...]
    places: Any
    values: Any

    def position(self, number: int) -> tuple[int, ...]:
        return tuple(map(int, np.unravel_index(self.places[number], self.shape)))


class Probe(np.ndarray[Any, Any]):
    host: SamplingHost | None

    def __array_finalize__(self, base: Any) -> None:
        self.host = getattr(base, "host", None)


class SamplingHost(NumpyHost):
    """Its results are zero but for the sample, which the shapes, `limit` and `seed` decide."""

    def __init__(self, work: Work, limit: int, seed: int) -> None:
        self.work, self.limit, self.seed = work, limit, seed

    def adopt(self, function: str, names: Sequence[str], operands: Sequence[Any]) -> list[Any]:
        adopted = super().adopt(function, names, operands)
        return [x if type(x) in SCALARS else self.probe(x) for x in adopted]

    def probe(self, array: Any) -> Probe:
        probe = np.asarray(array).view(Probe)
        probe.host = self
        return probe

    def dtype_for(self, operator: Operator, operands: Sequence[Any]) -> str:
        dtype = super().dtype_for(operator, operands)
        return "float64" if dtype in FLOATS else dtype

    def call(self, callee: Callee, inputs: Sequence[Any], out: Any, options: Options) -> Any:
        operator, probes = self.convert(_in_float64(callee.current()), inputs)
        operator, probes, options = seeding.seeded(NUMPY, operator, probes, options)
        arrays = [np.asarray(array) for array in probes]
        call = Call(NUMPY, arrays, operator.bind(options), self.dtype_for(operator, arrays))
        abstract = AbstractCall(operator, call)
        operator = abstract.operator
        if not abstract.compiles:
            raise TypeError(
                f"verify: expected types that {operator.name} has a loop for, got {call.dtype}, "
                "which the array library computes; pass reference="
            )
        rng, signature = np.random.default_rng(self.seed), operator.signature
        separate = (
            _SEPARATE_AXES.get(operator.name, "") if operator.typing.promotes != "floats" else ""
        )
        rows = {
            name: spread(rng, size, _MAX_ROWS if name in tuple(separate) else size)
            for name, size in abstract.sizes.items()
        }
        steps = abstract.specializer.steps({name: len(kept) for name, kept in rows.items()})
        count = min(max(_MAX_STEPS // steps, _MIN_ITEMS), self.limit)
        batch = (1, *abstract.batch)
        items = np.unravel_index(spread(rng, math.prod(batch), count), [n or 1 for n in batch])
        picked = []
        for array, core in zip(arrays, signature.inputs, strict=True):
            whole = np.broadcast_to(array, (*batch, *array.shape[array.ndim - len(core) :]))
            picked.append(widened(whole[_cells(items, core, rows)]))
        parts = self.work(operator, call._replace(inputs=picked))
        results = []
        for part, shape, core in zip(parts, abstract.shapes, signature.outputs, strict=True):
            results.append(np.zeros(shape, part.dtype))
            results[-1][None][_cells(items, core, rows)] = part
        return results[0] if len(results) == 1 else tuple(results)


def spread(rng: np.random.Generator, size: int, count: int) -> Any:
    """`count` places, in order. If there is room, both ends are among them."""
    if size <= count:
        return np.arange(size)
    if count < _MIN_ITEMS:
        return np.sort(rng.choice(size, count, replace=False))
    return np.sort([0, *(1 + rng.choice(size - 2, count - 2, replace=False)), size - 1])


def widened(array: Any) -> Any:
    if array.dtype.name in FLOATS:
        return array.astype(np.float64)
    return array.astype(np.complex128) if array.dtype == np.complex64 else array


def _cells(items: Sequence[Any], core: Core, rows: Mapping[str, Any]) -> tuple[Any, ...]:
    along = [np.arange(size) if isinstance(size, int) else rows[str(size)] for size in core]
    first, *rest = np.ix_(np.arange(len(items[0])), *along)
    return (*(axis[first] for axis in items), *rest)


def _in_float64(operator: Operator) -> Operator:
    told = operator.typing.out_dtypes
    if not told or not set(told) & {*INEXACT}:
        return operator
    widest = dict.fromkeys(FLOATS, "float64") | {"complex64": "complex128"}
    wide = tuple(dtype and widest.get(dtype, dtype) for dtype in told)
    typing, key = replace(operator.typing, out_dtypes=wide), f"{operator.key} in float64"
    return Operator(operator.name, key, operator.signature, typing, lambda: operator.source)


def as_outputs(result: Any) -> list[Any]:
    return list(result) if isinstance(result, tuple) else [result]


def on_sample(
    function: Any, inputs: Sequence[Any], options: Options, work: Work, limit: int, seed: int = 0
) -> list[Any]:
    host = SamplingHost(work, limit, seed)
    probes = [host.probe(x) if isinstance(x, np.ndarray) else x for x in inputs]
    if not any(isinstance(x, Probe) for x in probes):
        probes[0] = host.probe(probes[0])
    return [np.asarray(output) for output in as_outputs(function(*probes, **options))]


def by_slow_loop(
    function: Any, inputs: Sequence[Any], options: Options, limit: int = MAX_ITEMS, seed: int = 0
) -> list[Picked]:
    values, marks = (on_sample(function, inputs, options, w, limit, seed) for w in (_loop, marked))
    return [
        Picked(mark.shape, np.flatnonzero(mark), value[mark])
        for value, mark in zip(values, marks, strict=True)
    ]


def _loop(operator: Operator, call: Call) -> Sequence[Any]:
    return run_reference(operator, call.inputs, call.options, call.dtype)


def marked(operator: Operator, call: Call) -> Sequence[Any]:
    return [np.ones(shape, bool) for shape in AbstractCall(operator, call).shapes]
