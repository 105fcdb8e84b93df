"""One call's gradients, tangents and mapped form, for any array library.

A derivative comes from the operator's own rule, or else from its differentiated loop. Either way it
is made of further calls through the host, so a host that records calls gets higher orders too.
None stands for a zero, and for the derivative of an integer or a bool.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from lanewise._dtypes import INEXACT
from lanewise._operator import Call, HostProtocol, Operator, Options, Summed, broadcast_axes


@dataclass(frozen=True)
class BoundOperator:
    """All of a call but its arrays. `dtype` is the type that the inputs are promoted to."""

    operator: Operator
    options: Options
    dtype: str
    summed: Summed = ()


def backward(
    host: HostProtocol,
    bound: BoundOperator,
    inputs: Sequence[Any],
    outputs: Sequence[Any],
    gradients: Sequence[Any],
    wanted: Sequence[bool],
) -> list[Any]:
    """A gradient for each wanted input. Only an operator that `reads_outputs` needs `outputs`."""
    operator, signature = bound.operator, bound.operator.signature
    given = [k for k, gradient in enumerate(gradients) if gradient is not None]
    places = [k for k, needed in enumerate(wanted) if needed]
    results: list[Any] = [None] * len(inputs)
    if not given or not places:
        return results
    found: Any = NotImplemented
    _, batch = _batches(operator, inputs)
    if operator.rules.backward is not None:
        if bound.summed:
            gradients = [
                host.xp.broadcast_to(g, (*batch, *g.shape[g.ndim - len(core) :]))
                for g, core in zip(gradients, signature.outputs, strict=True)
            ]
        call = Call(host, inputs, bound.options, bound.dtype)
        found = operator.rules.backward(call, outputs, gradients, wanted)
    if found is NotImplemented:
        derived = automatic(bound, inputs, places, given)
        operands = [*inputs, *[gradients[k] for k in given]]
        made = _invoke(host, bound, derived.operator, operands, derived.summed)
        found = {k: each.reshape(inputs[k].shape) for k, each in zip(places, made, strict=True)}
    for k in places:
        if (gradient := found[k]) is not None:
            x = inputs[k]
            if not isinstance(gradient, host.array_type) or gradient.shape != x.shape:
                gradient = _summed_to_input(host, operator, k, gradient, x, batch)
            is_same = gradient.dtype == x.dtype
            results[k] = gradient if is_same else host.astype(gradient, host.dtype_of(x))
    return results


def automatic(
    bound: BoundOperator, inputs: Sequence[Any], wanted: Sequence[int], given: Sequence[int]
) -> BoundOperator:
    """The differentiated loop, from the inputs and the `given` outputs' gradients."""
    own, batch = _batches(bound.operator, inputs)
    summed = tuple([() if own[k] == batch else broadcast_axes(own[k], batch) for k in wanted])
    pullback = bound.operator.pullback(wanted, given)
    return BoundOperator(pullback, bound.options, bound.dtype, summed if any(summed) else ())


def forward(
    host: HostProtocol,
    bound: BoundOperator,
    inputs: Sequence[Any],
    outputs: Sequence[Any],
    tangents: Sequence[Any],
    dtypes: Sequence[str],
) -> list[Any]:
    """A tangent for each output. `dtypes` are the outputs' types."""
    operator = bound.operator
    moving = [
        k for k, t in enumerate(tangents) if t is not None and host.dtype_of(inputs[k]) in INEXACT
    ]
    floating = [k for k, dtype in enumerate(dtypes) if dtype in INEXACT]
    results: list[Any] = [None] * len(dtypes)
    if not moving or not floating:
        return results
    found: Any = NotImplemented
    if operator.rules.forward is not None and not bound.summed:
        call = Call(host, inputs, bound.options, bound.dtype)
        found = operator.rules.forward(call, outputs, tangents)
    if found is NotImplemented:
        summed = tuple(bound.summed[k] for k in floating) if bound.summed else ()
        operands = [*inputs, *(tangents[k] for k in moving)]
        made = _invoke(host, bound, operator.pushforward(moving, floating), operands, summed)
        found = dict(zip(floating, made, strict=True))
    for k in floating:
        results[k] = None if found[k] is None else host.astype(found[k], dtypes[k])
    return results


def mapped(
    host: HostProtocol, bound: BoundOperator, inputs: Sequence[Any], axes: Sequence[int | None]
) -> list[Any]:
    """For `vmap`: inputs on which the same call has the mapped axis as its first batch axis."""
    operator, signature = bound.operator, bound.operator.signature
    pairs = list(zip(inputs, axes, strict=True))
    shapes = [x.shape if k is None else x.shape[:k] + x.shape[k:][1:] for x, k in pairs]
    batch = signature.resolve(
        operator.name, operator.parameters.inputs, shapes, bound.options
    ).batch
    results = []
    for (x, axis), shape, core in zip(pairs, shapes, signature.inputs, strict=True):
        padding = (slice(None), *[None] * (len(batch) + len(core) - len(shape)))
        results.append(x if axis is None else host.xp.moveaxis(x, axis, 0)[padding])
    return results


def _invoke(
    host: HostProtocol,
    bound: BoundOperator,
    derivative: Operator,
    operands: Sequence[Any],
    summed: Summed,
) -> tuple[Any, ...]:
    summed = summed if any(summed) else ()
    results = host.invoke(derivative, operands, bound.options, bound.dtype, summed)
    return results if isinstance(results, tuple) else (results,)


def _batches(operator: Operator, inputs: Sequence[Any]) -> tuple[list[list[int]], list[int]]:
    """Each input's batch shape, and the call's. Sizes may be symbols, which NumPy would fix."""
    own: list[list[int]] = []
    batch: list[int] = []
    for x, core in zip(inputs, operator.signature.inputs, strict=True):
        own.append(shape := list(x.shape[: x.ndim - len(core)]))
        batch[:0] = [1] * (len(shape) - len(batch))
        for axis, size in enumerate(shape, -len(shape)):
            if size != 1:
                batch[axis] = size
    return own, batch


def _summed_to_input(
    host: HostProtocol,
    operator: Operator,
    position: int,
    gradient: Any,
    x: Any,
    batch: Sequence[int],
) -> Any:
    """A rule may leave a gradient with the batch axes that its input was broadcast along."""
    subject = f"{operator.name}: expected the gradient of {operator.parameters.inputs[position]}"
    if not isinstance(gradient, host.array_type):
        kind = host.array_type.__name__.lower()
        raise TypeError(f"{subject} to be a {kind} or None, got {type(gradient).__name__}")
    whole = (*batch, *x.shape[x.ndim - len(operator.signature.inputs[position]) :])
    padded = (*[1] * len(whole), *x.shape)
    axes = tuple(
        k for k in range(-min(gradient.ndim, len(whole)), 0) if gradient.shape[k] != padded[k]
    )
    if not x.ndim <= gradient.ndim <= len(whole) or any(
        gradient.shape[k] != whole[k] for k in axes
    ):
        raise ValueError(
            f"{subject} to have shape {tuple(x.shape)}, got shape {tuple(gradient.shape)}"
        )
    return (gradient.sum(axes, keepdims=True) if axes else gradient).reshape(x.shape)
