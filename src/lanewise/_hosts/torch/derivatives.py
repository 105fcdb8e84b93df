"""One call's gradients and tangents, by the operator's own rule or by its differentiated loop.

Each is another call through `host`, so higher orders follow.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch

from lanewise._hosts.torch.graph import Spec
from lanewise._operator import Call, broadcast_axes


def keep(ctx: Any, spec: Spec, inputs: Sequence[Any], outputs: Sequence[Any]) -> list[Any]:
    """Outputs are kept only for rules that read them, so that others may be changed in place."""
    ctx.spec, ctx.input_count = spec, len(inputs)
    ctx.floating = [k for k, output in enumerate(outputs) if output.is_floating_point()]
    ctx.dtypes = [output.dtype for output in outputs]
    ctx.mark_non_differentiable(*(output for output in outputs if not output.is_floating_point()))
    ctx.set_materialize_grads(False)
    kept = [*inputs, *(outputs if spec.operator.traits.reads_outputs else ())]
    ctx.save_for_backward(*kept)
    return kept


def _recall(host: Any, ctx: Any) -> tuple[Spec, Call, Sequence[Any]]:
    spec, saved = ctx.spec, ctx.saved_tensors
    return (
        spec,
        Call(host, saved[: ctx.input_count], spec.options, spec.dtype),
        saved[ctx.input_count :],
    )


def _batch_of(spec: Spec, inputs: Sequence[Any]) -> list[int]:
    cores = spec.operator.signature.inputs
    shapes = [x.shape[: x.ndim - len(core)] for x, core in zip(inputs, cores, strict=True)]
    return list(shapes[0] if len(shapes) == 1 else torch.broadcast_shapes(*shapes))


def _as_tuple(results: Any) -> tuple[Any, ...]:
    return results if isinstance(results, tuple) else (results,)


def backward(host: Any, ctx: Any, gradients: Sequence[Any], wanted: Sequence[bool]) -> list[Any]:
    spec, call, outputs = _recall(host, ctx)
    operator, inputs = spec.operator, call.inputs
    given = [k for k in ctx.floating if gradients[k] is not None]
    if not given or not any(wanted):
        return [None] * len(inputs)
    found: Any = NotImplemented
    rule = operator.traits.backward
    if rule is not None:
        if spec.summed:
            batch, cores = _batch_of(spec, inputs), operator.signature.outputs
            gradients = [
                g.expand(*batch, *g.shape[g.ndim - len(c) :])
                for g, c in zip(gradients, cores, strict=True)
            ]
        found = rule(call, outputs, gradients, wanted)
    if found is NotImplemented:
        places, batch = [k for k, needed in enumerate(wanted) if needed], _batch_of(spec, inputs)
        cores = operator.signature.inputs
        summed = tuple(
            broadcast_axes(inputs[k].shape[: inputs[k].ndim - len(cores[k])], batch) for k in places
        )
        operands = [*inputs, *(gradients[k] for k in given)]
        back = operator.pullback(places, given)
        results = host.invoke(
            back, operands, spec.options, spec.dtype, summed if any(summed) else ()
        )
        found = [None] * len(inputs)
        for k, result in zip(places, _as_tuple(results), strict=True):
            found[k] = result.reshape(inputs[k].shape)
    return [
        _fitted(spec, inputs, k, gradient) if needed and gradient is not None else None
        for k, (gradient, needed) in enumerate(zip(found, wanted, strict=True))
    ]


def _fitted(spec: Spec, inputs: Sequence[Any], position: int, gradient: Any) -> Any:
    """A rule may leave a gradient with the batch axes that its input was broadcast along."""
    operator, x = spec.operator, inputs[position]
    subject = f"{operator.name}: expected the gradient of {operator.parameters.inputs[position]}"
    if not isinstance(gradient, torch.Tensor):
        raise TypeError(f"{subject} to be a tensor or None, got {type(gradient).__name__}")
    if gradient.shape != x.shape:
        core = x.shape[x.ndim - len(operator.signature.inputs[position]) :]
        whole = (*_batch_of(spec, inputs), *core)
        padded = (*[1] * len(whole), *x.shape)
        axes = zip(gradient.shape[::-1], padded[::-1], whole[::-1], strict=False)
        if not x.ndim <= gradient.ndim <= len(whole) or any(
            found != own and found != stretched for found, own, stretched in axes
        ):
            raise ValueError(
                f"{subject} to have shape {tuple(x.shape)}, got shape {tuple(gradient.shape)}"
            )
        gradient = gradient.sum_to_size(x.shape)
    return gradient.to(x.dtype)


def forward(host: Any, ctx: Any, tangents: Sequence[Any]) -> tuple[Any, ...]:
    spec, call, outputs = _recall(host, ctx)
    operator = spec.operator
    found: Any = NotImplemented
    moving = [
        k for k, t in enumerate(tangents) if t is not None and call.inputs[k].is_floating_point()
    ]
    if not ctx.floating:
        return (None,) * len(ctx.dtypes)
    if operator.traits.forward is not None and not spec.summed:
        found = operator.traits.forward(call, outputs, tangents)
    if found is NotImplemented:
        summed = tuple(spec.summed[k] for k in ctx.floating) if spec.summed else ()
        operands = [*call.inputs, *(tangents[k] for k in moving)]
        onward = operator.pushforward(moving, ctx.floating)
        results = host.invoke(onward, operands, spec.options, spec.dtype, summed)
        found = [None] * len(ctx.dtypes)
        for k, result in zip(ctx.floating, _as_tuple(results), strict=True):
            found[k] = result
    return tuple(
        None if tangent is None else tangent.to(dtype)
        for tangent, dtype in zip(found, ctx.dtypes, strict=True)
    )
