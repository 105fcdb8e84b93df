"""How a call runs: at once, or as a foreign function in a program that XLA compiles."""

from __future__ import annotations

import math
from functools import partial
from typing import Any

import jax
import numpy as np
from jax.interpreters import mlir

from lanewise._hosts.jax import handler, sharding
from lanewise._hosts.jax.sites import Site, Spec, Type

# JAX takes over memory that is aligned to this many bytes, and copies any other.
_ALIGNMENT = 64


def run_eagerly(primitive: Any, *operands: Any, spec: Spec) -> list[Any]:
    """With no `jit` around it, a call on one CPU needs no program, and raises its own errors."""
    arrays = [x for x in operands if isinstance(x, jax.Array)]
    if not all(map(_is_on_one_cpu, arrays)):
        with jax.disable_jit(False):
            compiled: list[Any] = _compiled(primitive, spec, *operands)
        return compiled
    inputs = [np.asarray(x, jax.typeof(x).dtype) for x in operands]
    site = Site(spec, inputs)
    results = [*map(_aligned, site.results)]
    site.run(inputs, results)
    place = next((x.sharding for x in arrays if x.committed), None)
    return [jax.device_put(y, place, may_alias=True) for y in results]


def _is_on_one_cpu(array: Any) -> bool:
    is_whole = isinstance(array.sharding, jax.sharding.SingleDeviceSharding)
    return is_whole and array.device.platform == "cpu"


def _bind(primitive: Any, spec: Spec, *operands: Any) -> Any:
    return primitive.bind(*operands, spec=spec)


_compiled = jax.jit(_bind, static_argnums=(0, 1))


def _aligned(result: Type) -> Any:
    memory = np.empty(math.prod(result.shape) * result.dtype.itemsize + _ALIGNMENT, np.uint8)
    return np.ndarray(*result, memory, -memory.ctypes.data % _ALIGNMENT)


def lower_for_cpu(context: Any, *values: Any, spec: Spec) -> Any:
    call: Any = partial(_foreign_call, spec)
    if sharding.is_automatic(context.module_context.axis_context):
        call = sharding.partitioned(spec, call, context.avals_in)
    return mlir.lower_fun(call, multiple_results=True)(context, *values)


def _foreign_call(spec: Spec, *operands: Any) -> Any:
    site = Site(spec, operands)
    results = [jax.ShapeDtypeStruct(*own) for own in site.results]
    return jax.ffi.ffi_call(handler.target(), results)(*operands, site=np.int64(site.register()))


def refuse_device(context: Any, *_: Any, spec: Spec) -> Any:
    found = " and ".join(context.platforms or context.module_context.platforms)
    raise NotImplementedError(
        f"{spec.bound.operator.name}: expected JAX arrays on the CPU, got a program for {found}; "
        'move them with jax.device_put(x, jax.devices("cpu")[0]), or use PyTorch or CuPy on a GPU'
    )
