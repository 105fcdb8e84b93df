"""A linear function with a stated transpose: the derivative of one call.

JAX finds gradients by transposing tangents, which it cannot do through a foreign function.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend.core import Primitive, unmapped_aval
from jax.interpreters import ad, batching, mlir

from lanewise._hosts.jax.sharding import vary_alike

Arrays = Sequence[Any]


@dataclass(frozen=True, eq=False, repr=False)
class Linear:
    """`forward(point, tangents)` gives results of `types`, and `backward(point, their gradients,
    which tangents want one)` is its transpose. None stands for zero. The point has `count` arrays.
    """

    name: str
    forward: Callable[[Arrays, Arrays], Arrays]
    backward: Callable[[Arrays, Arrays, Sequence[bool]], Arrays]
    count: int
    types: Sequence[Any]

    def __repr__(self) -> str:
        return self.name

    def __call__(self, *operands: Any) -> list[Any]:
        results: list[Any] = _primitive.bind(*operands, linear=self)
        return results


def _evaluate(*operands: Any, linear: Linear) -> list[Any]:
    found = linear.forward(operands[: linear.count], operands[linear.count :])
    results = [
        jnp.zeros(kind.shape, kind.dtype) if y is None else jnp.broadcast_to(y, kind.shape)
        for y, kind in zip(found, linear.types, strict=True)
    ]
    return vary_alike(results, linear.types)


def _transpose(gradients: Arrays, *operands: Any, linear: Linear) -> list[Any]:
    given = [None if type(g) is ad.Zero else g for g in gradients]
    wanted = [*map(ad.is_undefined_primal, operands[linear.count :])]
    return [*[None] * linear.count, *linear.backward(operands[: linear.count], given, wanted)]


def _jvp(operands: Arrays, tangents: Arrays, *, linear: Linear) -> tuple[Arrays, Arrays]:
    """It changes with its tangents as it is, and with its point by a second derivative."""
    count, terms = linear.count, []
    if any(type(t) is not ad.Zero for t in tangents[count:]):
        terms.append(linear(*operands[:count], *map(ad.instantiate_zeros, tangents[count:])))
    if moving := [k for k in range(count) if type(tangents[k]) is not ad.Zero]:

        def at(*point: Any) -> list[Any]:
            moved = dict(zip(moving, point, strict=True))
            return _evaluate(*(moved.get(k, x) for k, x in enumerate(operands)), linear=linear)

        terms.append(jax.jvp(at, [operands[k] for k in moving], [tangents[k] for k in moving])[1])
    return linear(*operands), [sum(each[1:], each[0]) for each in zip(*terms, strict=True)]


def _batch(axis: Any, operands: Arrays, axes: Arrays, *, linear: Linear) -> tuple[Arrays, Arrays]:
    if all(own is None for own in axes):
        return linear(*operands), [None] * len(linear.types)
    count = linear.count

    def forward(point: Arrays, tangents: Arrays) -> Any:
        def one(*operands: Any) -> list[Any]:
            return _evaluate(*operands, linear=linear)

        return jax.vmap(one, tuple(axes))(*point, *tangents)

    def backward(point: Arrays, gradients: Arrays, wanted: Sequence[bool]) -> Arrays:
        def one(point: Arrays, gradients: Arrays) -> Arrays:
            return linear.backward(point, gradients, wanted)

        each = jax.vmap(one, (tuple(axes[:count]), 0), axis_size=axis.size)(tuple(point), gradients)
        return [
            g if g is None else g.sum(0) if own is None else jnp.moveaxis(g, 0, own)
            for g, own in zip(each, axes[count:], strict=True)
        ]

    types = [unmapped_aval(axis.size, 0, kind, axis.explicit_mesh_axis) for kind in linear.types]
    return Linear(linear.name, forward, backward, count, types)(*operands), [0] * len(types)


_primitive = Primitive("lanewise_linear")
_primitive.multiple_results = True
_primitive.def_impl(_evaluate)
_primitive.def_abstract_eval(lambda *_, linear: list(linear.types))
ad.primitive_jvps[_primitive] = _jvp
ad.primitive_transposes[_primitive] = _transpose
batching.fancy_primitive_batchers[_primitive] = _batch
mlir.register_lowering(_primitive, mlir.lower_fun(_evaluate, multiple_results=True))
