"""Derivatives and `vmap` under PyTorch. Each derivative is another call, so higher orders follow."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch._C import _functorch
from torch.autograd import forward_ad

from lanewise._hosts.torch.graph import Spec
from lanewise._hosts.torch.tensors import is_watched
from lanewise._operator import Call, broadcast_axes

# The host that derivative rules call back into. It is built on this module, and sets this itself.
HOST: Any = None


class Differentiable(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(spec: Spec, *inputs: Any) -> tuple[Any, ...]:
        if is_watched(inputs):
            return tuple(torch.ops.lanewise.call(spec.text(), list(inputs)))
        return spec.execute(inputs)

    @staticmethod
    def setup_context(ctx: Any, arguments: Sequence[Any], outputs: Sequence[Any]) -> None:
        spec, *inputs = arguments
        kept = _keep(ctx, spec, inputs, outputs)
        if forward_ad._current_level >= 0:
            ctx.save_for_forward(*kept)

    @staticmethod
    def backward(ctx: Any, *gradients: Any) -> tuple[Any, ...]:
        return (None, *_backward(ctx, gradients, ctx.needs_input_grad[1:]))

    @staticmethod
    def jvp(ctx: Any, _: None, *tangents: Any) -> tuple[Any, ...]:
        spec: Spec = ctx.spec
        levels = _functorch.get_interpreter_stack() or ()
        if sum(level.key() == _functorch.TransformType.Jvp for level in levels) > 1:
            raise NotImplementedError(
                f"{spec.operator.name}: forward mode over forward mode is not supported, since "
                "PyTorch would give zeros; use torch.func.hessian, or jacfwd(jacrev(f))"
            )
        return _forward(ctx, tangents)

    @staticmethod
    def vmap(_: Any, axes: Sequence[Any], spec: Spec, *inputs: Any) -> tuple[Any, Any]:
        """The mapped axis becomes the outermost batch axis."""
        operator, mapped = spec.operator, axes[1:]
        samples = [
            x if axis is None else x.movedim(axis, 0)
            for x, axis in zip(inputs, mapped, strict=True)
        ]
        shapes = [x.shape[axis is not None :] for x, axis in zip(samples, mapped, strict=True)]
        signature = operator.signature
        rank = len(
            signature.resolve(operator.name, operator.parameters.inputs, shapes, spec.options).batch
        )
        padded = [
            x if axis is None else x[(slice(None), *[None] * (rank + len(core) - len(shape)))]
            for x, axis, shape, core in zip(samples, mapped, shapes, signature.inputs, strict=True)
        ]
        outputs = Differentiable.apply(spec, *padded)
        return outputs, (0,) * len(outputs)


def _keep(ctx: Any, spec: Spec, inputs: Sequence[Any], outputs: Sequence[Any]) -> list[Any]:
    """Outputs are kept only for rules that read them, so that others may be changed in place."""
    ctx.spec, ctx.input_count = spec, len(inputs)
    ctx.floating = [k for k, output in enumerate(outputs) if output.is_floating_point()]
    ctx.outputs = [(output.shape, output.dtype) for output in outputs]
    ctx.mark_non_differentiable(*(output for output in outputs if not output.is_floating_point()))
    ctx.set_materialize_grads(False)
    kept = [*inputs, *(outputs if spec.operator.traits.reads_outputs else ())]
    ctx.save_for_backward(*kept)
    return kept


def _recall(ctx: Any) -> tuple[Spec, Call, Sequence[Any]]:
    spec, saved = ctx.spec, ctx.saved_tensors
    return (
        spec,
        Call(HOST, saved[: ctx.input_count], spec.options, spec.dtype),
        saved[ctx.input_count :],
    )


def _batch_of(spec: Spec, inputs: Sequence[Any]) -> list[int]:
    cores = spec.operator.signature.inputs
    shapes = [x.shape[: x.ndim - len(core)] for x, core in zip(inputs, cores, strict=True)]
    return list(shapes[0] if len(shapes) == 1 else torch.broadcast_shapes(*shapes))


def _as_tuple(results: Any) -> tuple[Any, ...]:
    return results if isinstance(results, tuple) else (results,)


def _backward(ctx: Any, gradients: Sequence[Any], wanted: Sequence[bool]) -> list[Any]:
    spec, call, outputs = _recall(ctx)
    operator, inputs = spec.operator, call.inputs
    given = [k for k in ctx.floating if gradients[k] is not None]
    if not given or not any(wanted):
        return [None] * len(inputs)
    found, rule = NotImplemented, operator.traits.backward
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
        results = HOST.invoke(
            back, operands, spec.options, spec.dtype, summed if any(summed) else ()
        )
        found = [None] * len(inputs)
        for k, result in zip(places, _as_tuple(results), strict=True):
            found[k] = result.reshape(inputs[k].shape)
    return [
        _fitted(operator.name, name, gradient, x) if needed and gradient is not None else None
        for name, gradient, x, needed in zip(
            operator.parameters.inputs, found, inputs, wanted, strict=True
        )
    ]


def _fitted(function: str, name: str, gradient: Any, x: Any) -> Any:
    """A rule may leave a gradient with the batch axes that its input was broadcast along."""
    if not isinstance(gradient, torch.Tensor):
        raise TypeError(
            f"{function}: expected the gradient of {name} to be a tensor or None, got {type(gradient).__name__}"
        )
    if gradient.shape != x.shape:
        axes = zip(reversed(x.shape), reversed(gradient.shape), strict=False)
        if gradient.ndim < x.ndim or any(own != 1 and own != found for own, found in axes):
            raise ValueError(
                f"{function}: expected the gradient of {name} to have shape {tuple(x.shape)}, "
                f"got shape {tuple(gradient.shape)}"
            )
        gradient = gradient.sum_to_size(x.shape)
    return gradient.to(x.dtype)


def _forward(ctx: Any, tangents: Sequence[Any]) -> tuple[Any, ...]:
    spec, call, outputs = _recall(ctx)
    operator, found = spec.operator, NotImplemented
    moving = [
        k for k, t in enumerate(tangents) if t is not None and call.inputs[k].is_floating_point()
    ]
    if not ctx.floating:
        return (None,) * len(ctx.outputs)
    if operator.traits.forward is not None and not spec.summed:
        found = operator.traits.forward(call, outputs, tangents)
    if found is NotImplemented:
        summed = tuple(spec.summed[k] for k in ctx.floating) if spec.summed else ()
        operands = [*call.inputs, *(tangents[k] for k in moving)]
        onward = operator.pushforward(moving, ctx.floating)
        results = HOST.invoke(onward, operands, spec.options, spec.dtype, summed)
        found = [None] * len(ctx.outputs)
        for k, result in zip(ctx.floating, _as_tuple(results), strict=True):
            found[k] = result
    return tuple(
        None if tangent is None else tangent.to(dtype)
        for tangent, (_, dtype) in zip(found, ctx.outputs, strict=True)
    )


def _keep_for_graph(ctx: Any, inputs: Sequence[Any], output: Sequence[Any]) -> None:
    text, tensors = inputs
    ctx.wanted = [tensor.requires_grad for tensor in tensors]
    _keep(ctx, Spec.parse(text), tensors, output)


# For graphs that hold the bare operator, as exported ones do.
torch.library.register_autograd(
    "lanewise::call",
    lambda ctx, gradients: (None, _backward(ctx, gradients, ctx.wanted)),
    setup_context=_keep_for_graph,
)
