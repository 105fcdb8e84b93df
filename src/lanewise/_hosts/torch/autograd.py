"""Calls that PyTorch is watching: a `Function` with backward, jvp and vmap."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch._C import _functorch
from torch.autograd import forward_ad

from lanewise._hosts.outline import Outline
from lanewise._hosts.torch import derivatives
from lanewise._hosts.torch.graph import Spec
from lanewise._hosts.torch.tensors import TENSORS, Tensors
from lanewise._hosts.torch.watching import is_watched
from lanewise._operator import Call, Operator, Options, Summed


class Differentiating(Tensors):
    """The host that derivative rules call back into."""

    def invoke(
        self,
        operator: Operator,
        inputs: Sequence[Any],
        options: Options,
        dtype: str,
        summed: Summed = (),
    ) -> Any:
        if not is_watched(inputs):
            return TENSORS.execute(operator, inputs, None, options, dtype, summed)
        if dtype.startswith("complex") or any(tensor.is_complex() for tensor in inputs):
            # PyTorch's own functions compute these, and so differentiate them too.
            call = Call(self, inputs, options, dtype)
            Outline(operator, call)
            assert operator.traits.fallback is not None
            return operator.traits.fallback(call)
        results = _apply(Spec.of(operator, options, dtype, summed), inputs)
        return results[0] if len(results) == 1 else results

    def guard_higher_orders(
        self, name: str, gradients: Sequence[Any], used: Sequence[Any]
    ) -> list[Any]:
        """A gradient made outside PyTorch's sight would differentiate to a silent zero."""
        if not torch.is_grad_enabled() or not any(tensor.requires_grad for tensor in used):
            return list(gradients)
        return [
            _FirstOrderOnly.apply(name, g, *used)
            if isinstance(g, torch.Tensor) and not g.requires_grad
            else g
            for g in gradients
        ]


_HOST = Differentiating()


class Differentiable(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(spec: Spec, *inputs: Any) -> tuple[Any, ...]:
        if not is_watched(inputs):
            return spec.execute(inputs)
        if any(map(_functorch.is_legacy_batchedtensor, inputs)):
            raise NotImplementedError(
                f"{spec.operator.name}: vectorize=True and is_grads_batched=True are not "
                "supported; use torch.func.jacrev or torch.vmap"
            )
        return tuple(_below_autograd(spec.text(inputs), list(inputs)))

    @staticmethod
    def setup_context(ctx: Any, arguments: Sequence[Any], outputs: Sequence[Any]) -> None:
        spec, *inputs = arguments
        kept = derivatives.keep(ctx, spec, inputs, outputs)
        if forward_ad._current_level >= 0:
            ctx.save_for_forward(*kept)

    @staticmethod
    def backward(ctx: Any, *gradients: Any) -> tuple[Any, ...]:
        return (None, *derivatives.backward(_HOST, ctx, gradients, ctx.needs_input_grad[1:]))

    @staticmethod
    def jvp(ctx: Any, _: None, *tangents: Any) -> tuple[Any, ...]:
        spec: Spec = ctx.spec
        levels = _functorch.get_interpreter_stack() or ()
        if sum(level.key() == _functorch.TransformType.Jvp for level in levels) > 1:
            raise NotImplementedError(
                f"{spec.operator.name}: forward mode over forward mode is not supported, since "
                "PyTorch would give zeros; use torch.func.hessian, or jacfwd(jacrev(f))"
            )
        return derivatives.forward(_HOST, ctx, tangents)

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
        outputs = _apply(spec, padded)
        return outputs, (0,) * len(outputs)


def _needs_graph(inputs: Sequence[Any]) -> bool:
    return bool(torch.is_grad_enabled() and any(tensor.requires_grad for tensor in inputs))


def _apply(spec: Spec, inputs: Sequence[Any]) -> Any:
    """A compiled backward graph runs by itself, later, when a kernel's globals may have changed."""
    needs_stamp = (
        spec.latest
        and spec.operator.is_snapshot
        and torch.compiler.is_compiling()
        and not torch.compiler.is_exporting()
        and not torch._C._are_functorch_transforms_active()
        and forward_ad._current_level < 0
        and _needs_graph(inputs)
    )
    return (_Stamped if needs_stamp else Differentiable).apply(spec, *inputs)


class _Stamped(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(ctx: Any, spec: Spec, *inputs: Any) -> tuple[Any, ...]:
        *outputs, ctx.stamp = _stamped(spec, inputs, None)
        derivatives.keep(ctx, spec, inputs, outputs)
        return tuple(outputs)

    @staticmethod
    def backward(ctx: Any, *gradients: Any) -> tuple[Any, ...]:
        host = _HOST if torch.is_grad_enabled() else _Resuming(ctx.stamp)
        return (None, *derivatives.backward(host, ctx, gradients, ctx.needs_input_grad[1:]))


class _Resuming(Differentiating):
    def __init__(self, stamp: Any) -> None:
        self.stamp = stamp

    def invoke(
        self,
        operator: Operator,
        inputs: Sequence[Any],
        options: Options,
        dtype: str,
        summed: Summed = (),
    ) -> Any:
        *results, _ = _stamped(Spec.of(operator, options, dtype, summed), inputs, self.stamp)
        return tuple(results)


def _stamped(spec: Spec, inputs: Sequence[Any], stamp: Any) -> Any:
    with torch._C._AutoDispatchBelowAutograd():
        return torch.ops.lanewise.stamped.default(spec.text(inputs), list(inputs), stamp)


class _FirstOrderOnly(torch.autograd.Function):  # type: ignore[misc]
    generate_vmap_rule = True

    @staticmethod
    def forward(name: str, gradient: Any, *_: Any) -> Any:
        return gradient.clone()

    @staticmethod
    def setup_context(ctx: Any, inputs: Any, output: Any) -> None:
        ctx.name_of_kernel = inputs[0]

    @staticmethod
    def backward(ctx: Any, *_: Any) -> Any:
        raise NotImplementedError(
            f"{ctx.name_of_kernel}: its gradient is not made of differentiable PyTorch operations, "
            "so it has no second derivative"
        )


def _below_autograd(text: str, inputs: list[Any]) -> Any:
    with torch._C._AutoDispatchBelowAutograd():
        return torch.ops.lanewise.call.default(text, inputs)


def _transformed(text: str, inputs: list[Any]) -> Any:
    return list(_apply(Spec.parse(text), inputs))


def _recorded(text: str, inputs: list[Any]) -> Any:
    is_differentiated = _needs_graph(inputs) or forward_ad._current_level >= 0
    return (_transformed if is_differentiated else _below_autograd)(text, inputs)


# For graphs that hold the bare operator, as exported ones do. With `register_autograd` alone,
# forward mode would silently give zeros.
_library = torch.library.Library("lanewise", "IMPL")
_library.impl("call", _recorded, "Autograd")
_library.impl("call", _transformed, "FuncTorchDynamicLayerFrontMode")
