"""Dask arrays. A call builds a graph, and each of its tasks is an ordinary call on blocks."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NoReturn

import dask.array as da

from lanewise._hosts import host_of, seeding
from lanewise._hosts.base import SCALARS, Host
from lanewise._hosts.dask.by_blocks import by_blocks
from lanewise._hosts.dask.graph import Graph
from lanewise._hosts.numpy import NUMPY
from lanewise._operator import Callee, Options


class DaskHost(Host):
    label = "Dask"
    array_type = da.Array
    xp = da
    is_lazy = True

    def call(self, callee: Callee, inputs: Sequence[Any], out: Any, options: Options) -> Any:
        operator = callee.current()
        if out is not None:
            raise TypeError(
                f"{operator.name}: expected no out= with Dask arrays, which cannot be written to, "
                "got one; use the returned array, or write it with dask.array.store"
            )
        if operator.routes.external is not None:
            raise TypeError(
                f"{operator.name}: expected arrays in memory for a Taichi kernel, which cannot be "
                "sent to workers, got Dask arrays; compute them first, or write it with lw.kernel"
            )
        operator.check_count(inputs)
        operands = self.adopt(operator.name, operator.parameters.inputs, inputs)
        seed = None
        if operator.draws:
            seed, options = seeding.take_seed(operator, options)
            seed = self.fresh_seed(operator.name, None) if seed is None else seed
            seed = int(seeding.checked(operator.name, seed)) % 2**64
        results = by_blocks(self, operator, operands, options, seed)
        return results[0] if len(results) == 1 else tuple(results)

    def fresh_seed(self, function: str, like: Any) -> Any:
        return int(super().fresh_seed(function, like).compute(scheduler="synchronous"))

    def graph(self, function: str, *arguments: Any) -> Graph:
        """Start a graph that is not one task for each block. `arguments` decide its name."""
        return Graph(function, arguments)

    def adopt(self, function: str, names: Sequence[str], operands: Sequence[Any]) -> list[Any]:
        """The blocks' own library judges the operands, and refuses now what it would later."""
        samples = [x._meta if isinstance(x, da.Array) else x for x in operands]
        adopted = host_of(function, samples).adopt(function, names, samples)
        return [
            given if isinstance(given, da.Array) or type(own) in SCALARS else _one_block(own)
            for given, own in zip(operands, adopted, strict=True)
        ]

    def dtype_of(self, array: Any) -> str:
        return NUMPY.dtype_of(array)

    def promote(self, operands: Sequence[Any]) -> str:
        return NUMPY.promote(operands)

    def scalar(self, value: Any, dtype: str, beside: Sequence[Any]) -> Any:
        return _one_block(NUMPY.scalar(value, dtype, ()))

    def astype(self, array: Any, dtype: str) -> Any:
        return array.astype(dtype)

    def to_numpy(self, array: Any) -> Any:
        computed = array.compute()
        host = host_of("compute", [computed])
        return host.to_numpy(host.xp.asarray(computed))

    def from_numpy(self, array: Any, like: Any) -> Any:
        return _one_block(array)

    def _needs_memory(self, *_: Any, **__: Any) -> NoReturn:
        raise TypeError(
            "expected arrays that are in memory, got a Dask array; pass one of its blocks, "
            "such as x.blocks[0].compute()"
        )

    describe = strides = addresses = can_cast = allocator = prepare = solve = _needs_memory


def _one_block(array: Any) -> Any:
    return da.from_array(array, chunks=-1, asarray=False)


DASK = DaskHost()
