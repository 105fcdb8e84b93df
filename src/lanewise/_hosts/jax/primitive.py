"""The primitive that stands for any operator in JAX's programs, with its rules."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax._src.dispatch import prim_requires_devices_during_lowering
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from lanewise._hosts import derivatives
from lanewise._hosts.derivatives import BoundOperator
from lanewise._hosts.jax import lowering, sharding
from lanewise._hosts.jax.arrays import Arrays
from lanewise._hosts.jax.linear import Linear
from lanewise._hosts.jax.sites import Spec
from lanewise._operator import Call, Operator, Options, Summed


class Tracing(Arrays):
    def run(
        self,
        operator: Operator,
        inputs: Sequence[Any],
        out: Any,
        options: Options,
        dtype: str | None = None,
        summed: Summed = (),
    ) -> Any:
        if out is not None:
            raise TypeError(
                f"{operator.name}: expected no out= under JAX's transforms, whose arrays cannot be "
                "written to, got one; use the returned array"
            )
        options, dtype = operator.bind(options), dtype or self.dtype_for(operator, inputs)
        bound = BoundOperator(self.completed(operator, inputs, options), options, dtype, summed)
        results = _apply(bound, inputs)
        return results[0] if len(results) == 1 else tuple(results)


JAX = Tracing()


def _apply(bound: BoundOperator, inputs: Sequence[Any]) -> Sequence[Any]:
    spec = Spec(bound, {k: x for k, x in enumerate(inputs) if _is_too_wide(x)})
    operands = spec.operands(inputs)

    def bind(*operands: Any) -> Any:
        return _primitive.bind(*sharding.vary_alike(operands), spec=spec)

    if sharding.is_explicit(operands):
        return sharding.by_shards(spec, bind, operands)
    results: Sequence[Any] = bind(*operands)
    return results


def _is_too_wide(x: Any) -> bool:
    is_number = type(x) is np.ndarray and not x.ndim
    return is_number and bool(jax.dtypes.canonicalize_dtype(x.dtype) != x.dtype)


def _result_types(*types: Any, spec: Spec) -> list[Any]:
    like = next((own for own in types if not own.sharding.mesh.empty), types[0])
    whole = like.sharding.update(spec=jax.sharding.PartitionSpec())
    return [
        like.update(shape=shape, dtype=dtype, weak_type=False, sharding=whole)
        for shape, dtype in spec.results(types)
    ]


def _batch(_: Any, operands: Sequence[Any], axes: Sequence[Any], *, spec: Spec) -> tuple[Any, Any]:
    if all(axis is None for axis in axes):
        results = _primitive.bind(*operands, spec=spec)
        return results, [None] * len(results)
    inputs = spec.inputs(operands)
    own = iter(axes)
    every = [None if k in spec.fixed else next(own) for k in range(len(inputs))]
    results = _apply(spec.bound, derivatives.mapped(JAX, spec.bound, inputs, every))
    return results, [0] * len(results)


def _jvp(operands: Sequence[Any], tangents: Sequence[Any], *, spec: Spec) -> tuple[Any, Any]:
    outputs = _primitive.bind(*operands, spec=spec)
    types = [jax.typeof(y).to_tangent_aval() for y in outputs]
    moving = [k for k, t in enumerate(tangents) if type(t) is not ad.Zero and _is_inexact(t)]
    floating = [k for k, y in enumerate(outputs) if _is_inexact(y)]
    moved = {}
    if moving and floating:
        derivative = _Derivative(spec, len(operands), moving, floating, outputs)
        given = [tangents[k] for k in moving]
        if spec.abstract([*map(jax.typeof, operands)]).compiles:
            point = [*operands, *(outputs if spec.bound.operator.rules.reads_outputs else ())]
            rules = derivative.forward, derivative.backward
            linear = Linear(repr(spec), *rules, len(point), [types[k] for k in floating])
            found = linear(*point, *given)
        else:
            found = derivative.of_fallback(operands, given)
        moved = dict(zip(floating, found, strict=True))
    return outputs, [moved[k] if k in moved else ad.Zero(own) for k, own in enumerate(types)]


def _is_inexact(x: Any) -> bool:
    return bool(jnp.issubdtype(jax.typeof(x).dtype, jnp.inexact))


class _Derivative:
    """Of the `floating` outputs by the `moving` operands. A point is operands, then outputs."""

    def __init__(
        self, spec: Spec, count: int, moving: list[int], floating: list[int], outputs: Sequence[Any]
    ) -> None:
        self.spec, self.count, self.floating = spec, count, floating
        self.dtypes = [y.dtype.name for y in outputs]
        self.positions = range(count + len(spec.fixed))
        self.moving = [spec.operands(self.positions)[k] for k in moving]

    def _call(self, point: Sequence[Any]) -> tuple[Any, ...]:
        arrays = [*map(jnp.asarray, point)]
        return JAX, self.spec.bound, self.spec.inputs(arrays[: self.count]), arrays[self.count :]

    def forward(self, point: Sequence[Any], tangents: Sequence[Any]) -> list[Any]:
        given = dict(zip(self.moving, map(jnp.asarray, tangents), strict=True))
        found = derivatives.forward(
            *self._call(point), [*map(given.get, self.positions)], self.dtypes
        )  # type: ignore[call-arg]
        return [found[k] for k in self.floating]

    def backward(
        self, point: Sequence[Any], gradients: Sequence[Any], wanted: Sequence[bool]
    ) -> list[Any]:
        """Our pullback is the adjoint, as in PyTorch, and JAX asks for the plain transpose."""
        given = dict(zip(self.floating, map(_conjugate, gradients), strict=True))
        needed = dict(zip(self.moving, wanted, strict=True))
        found = derivatives.backward(  # type: ignore[call-arg]
            *self._call(point),
            [given.get(k) for k in range(len(self.dtypes))],
            [needed.get(k, False) for k in self.positions],
        )
        return [_conjugate(found[k]) for k in self.moving]

    def of_fallback(self, operands: Sequence[Any], tangents: Sequence[Any]) -> list[Any]:
        """For types that do not compile, JAX differentiates the same formula in its functions."""
        host, bound, inputs, _ = self._call(operands)

        def formula(*point: Any) -> list[Any]:
            moved = dict(zip(self.moving, point, strict=True))
            arrays = [moved.get(k, x) for k, x in enumerate(inputs)]
            results = bound.operator.routes.fallback(Call(host, arrays, bound.options, bound.dtype))
            each = results if isinstance(results, tuple | list) else [results]
            return [each[k].astype(self.dtypes[k]) for k in self.floating]

        try:
            return list(jax.jvp(formula, [inputs[k] for k in self.moving], list(tangents))[1])
        except jax.errors.JAXTypeError:
            raise NotImplementedError(
                f"{bound.operator.name}: expected real matrices for a derivative under JAX, got "
                "complex ones, for which its steps depend on the values; use jax.numpy.linalg"
            ) from None


def _conjugate(x: Any) -> Any:
    return x if x is None else jnp.conj(x) if jnp.iscomplexobj(x) else jnp.asarray(x)


_primitive = Primitive("lanewise")
_primitive.multiple_results = True
_primitive.def_impl(partial(lowering.run_eagerly, _primitive))
_primitive.def_abstract_eval(_result_types)
ad.primitive_jvps[_primitive] = _jvp
batching.fancy_primitive_batchers[_primitive] = _batch
mlir.register_lowering(_primitive, lowering.refuse_device)
mlir.register_lowering(_primitive, lowering.lower_for_cpu, platform="cpu")
# As `custom_partitioning` itself does, which the lowering uses.
prim_requires_devices_during_lowering.add(_primitive)
