"""Sharded arrays. Each device computes its own part of the batch, and gathers any core axis."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
from jax.experimental.custom_partitioning import (
    ArrayMapping,
    SdyShardingRule,
    custom_partitioning,
)
from jax.interpreters import mlir
from jax.sharding import NamedSharding, PartitionSpec

from lanewise._hosts.jax.sites import Spec

Function = Callable[..., Sequence[Any]]


def vary_alike(operands: Sequence[Any], like: Sequence[Any] = ()) -> list[Any]:
    """Under `shard_map`, the arrays marked as varying along every mesh axis that one of them does.

    JAX then sums a shared input's gradient over the devices.
    """
    own = [jax.typeof(x).mat.varying for x in operands]
    every = frozenset().union(*own, *(kind.mat.varying for kind in like))
    return [
        x if axes == every else jax.lax.pcast(x, tuple(every - axes), to="varying")
        for x, axes in zip(operands, own, strict=True)
    ]


def is_explicit(operands: Sequence[Any]) -> bool:
    """Whether an array's type says that it is sharded."""
    return any(axes is not None for x in operands for axes in jax.typeof(x).sharding.spec)


def is_automatic(axis_context: Any) -> bool:
    """Whether XLA will choose how the arrays of this program are sharded."""
    is_whole = isinstance(axis_context, mlir.ShardingContext)
    return is_whole and axis_context.num_devices > 1 and axis_context.abstract_mesh is not None


def by_shards(spec: Spec, call: Function, operands: Sequence[Any]) -> Sequence[Any]:
    types = [jax.typeof(x) for x in operands]
    mesh = next(own.sharding.mesh for own in types if not own.sharding.mesh.empty)
    split = _Split(spec, types, mesh)
    placed = [
        jax.sharding.reshard(x, NamedSharding(mesh, own))
        for x, own in zip(operands, split.operands, strict=True)
    ]
    mapped = jax.shard_map(
        split.summing(call),
        mesh=mesh,
        in_specs=split.operands,
        out_specs=split.results,
        axis_names=set(mesh.axis_names) - set(mesh.manual_axes),
    )
    results: Sequence[Any] = mapped(*placed)
    return results


def partitioned(spec: Spec, call: Function, types: Sequence[Any]) -> Function:
    def partition(mesh: Any, sharded: Sequence[Any], _: Any) -> Any:
        split = _Split(spec, sharded, mesh)
        results, operands = (
            tuple(NamedSharding(mesh, own) for own in specs)
            for specs in (split.results, split.operands)
        )
        return mesh, split.summing(call), results, operands

    operands, results, _ = _batch_axes(spec, types)
    # Shardy carries a sharding between the axes that have one name.
    named = [
        ArrayMapping(*(f"own{k}_{n}" if a is None else f"batch{a}" for n, a in enumerate(axes)))
        for k, axes in enumerate([*operands, *results])
    ]
    rule = SdyShardingRule(tuple(named[: len(operands)]), tuple(named[len(operands) :]))
    function = custom_partitioning(lambda *operands: tuple(call(*operands)))
    function.def_partition(partition, sharding_rule=rule)
    return lambda *operands: function(*operands)


Axes = list[list[int | None]]


def _batch_axes(spec: Spec, types: Sequence[Any]) -> tuple[Axes, Axes, tuple[int, ...]]:
    """For each axis of each operand and result, the batch axis that it runs along, or None."""
    abstract, signature = spec.abstract(types), spec.bound.operator.signature
    batch = abstract.batch

    def along(shape: Sequence[int], core: Sequence[Any]) -> list[int | None]:
        own = enumerate(shape[: len(shape) - len(core)], len(batch) + len(core) - len(shape))
        return [*(axis if n > 1 else None for axis, n in own), *[None] * len(core)]

    operands = [*map(along, (x.shape for x in types), spec.operands(signature.inputs))]
    return operands, [*map(along, abstract.shapes, signature.outputs)], batch


class _Split:
    """A batch axis is sharded as in the first operand that shards it evenly."""

    def __init__(self, spec: Spec, types: Sequence[Any], mesh: Any) -> None:
        operands, results, batch = _batch_axes(spec, types)
        chosen: dict[int | None, tuple[Any, ...]] = {}
        for x, axes in zip(types, operands, strict=True):
            for axis, given in zip(axes, x.sharding.spec, strict=False):
                names = given if isinstance(given, tuple) else (given,)
                if axis is None or given is None or axis in chosen:
                    continue
                is_free = all(set(names).isdisjoint(other) for other in chosen.values())
                if is_free and batch[axis] % math.prod(mesh.shape[name] for name in names) == 0:
                    chosen[axis] = names
        self.operands, self.results = (
            tuple(PartitionSpec(*map(chosen.get, axes)) for axes in side)
            for side in (operands, results)
        )
        self.summed = [
            tuple(name for axis, names in chosen.items() if axis not in axes for name in names)
            for axes in results
        ]

    def summing(self, call: Function) -> Function:
        """An output that is summed over a sharded axis is summed over the devices too."""
        return lambda *operands: tuple(
            jax.lax.psum(y, names) if names else y
            for y, names in zip(call(*operands), self.summed, strict=True)
        )
