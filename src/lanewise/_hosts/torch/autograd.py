"""Calls that PyTorch is watching: a `Function` with backward, jvp and vmap."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch._C import _functorch
from torch.autograd import forward_ad

from lanewise._hosts import derivatives
from lanewise._hosts.torch.conversion import is_watched
from lanewise._hosts.torch.graph import Spec
from lanewise._hosts.torch.tensors import TENSORS, Tensors, dtype_name
from lanewise._hosts.torch.versions import is_exporting, is_tracing
from lanewise._operator import Call, Operator, Options, Summed
from lanewise._operator.abstract import AbstractCall


class Differentiating(Tensors):
    """The host that derivative rules call back into, with the stamp of the call they belong to."""

    def __init__(self, stamp: Any = None) -> None:
        self.stamp = stamp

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
        is_complex = dtype.startswith("complex") or any(map(torch.is_complex, inputs))
        if is_complex and not operator.takes_complex:
            # PyTorch's own functions compute these, and so differentiate them too.
            call = Call(self, inputs, options, dtype)
            AbstractCall(operator, call)
            assert operator.routes.fallback is not None
            return operator.routes.fallback(call)
        spec = Spec(operator, options, dtype, summed, is_tracing())
        results = _apply(spec, self.stamp, inputs)
        return results[0] if len(results) == 2 else results[:-1]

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


class Differentiable(torch.autograd.Function):  # type: ignore[misc]
    """Its last result is a stamp, as `graph` describes, or None.

    Its `stamp` argument is an earlier call's, True to ask for a new one, or None.
    """

    @staticmethod
    def forward(spec: Spec, stamp: Any, *inputs: Any) -> tuple[Any, ...]:
        if not is_watched(inputs):
            return (*spec.execute(inputs), None)
        if any(map(_functorch.is_legacy_batchedtensor, inputs)):
            raise NotImplementedError(
                f"{spec.operator.name}: vectorize=True and is_grads_batched=True are not "
                "supported; use torch.func.jacrev or torch.vmap"
            )
        text, is_new = spec.text(inputs), stamp is True
        if stamp is None or (is_new and not any(tensor.requires_grad for tensor in inputs)):
            return (*_below_autograd(text, list(inputs)), None)
        with torch._C._AutoDispatchBelowAutograd():
            return (*torch.ops.lanewise.stamped(text, list(inputs), None if is_new else stamp),)

    @staticmethod
    def setup_context(ctx: Any, arguments: Sequence[Any], results: Sequence[Any]) -> None:
        """Outputs are kept only for rules that read them, so others may be changed in place."""
        (ctx.spec, _, *inputs), (*outputs, stamp) = arguments, results
        ctx.count, ctx.dtypes = len(inputs), [output.dtype for output in outputs]
        exact = [y for y in outputs if not (y.is_floating_point() or y.is_complex())]
        ctx.mark_non_differentiable(*exact)
        ctx.set_materialize_grads(False)
        kept = [stamp, *inputs, *(outputs if ctx.spec.operator.rules.reads_outputs else ())]
        ctx.save_for_backward(*kept)
        ctx.save_for_forward(*kept)

    @staticmethod
    def backward(ctx: Any, *gradients: Any) -> tuple[Any, ...]:
        wanted = ctx.needs_input_grad[2:]
        return (None, None, *derivatives.backward(*_recall(ctx), gradients[:-1], wanted))

    @staticmethod
    def jvp(ctx: Any, *tangents: Any) -> tuple[Any, ...]:
        levels = _functorch.get_interpreter_stack() or ()
        if sum(level.key() == _functorch.TransformType.Jvp for level in levels) > 1:
            raise NotImplementedError(
                f"{ctx.spec.operator.name}: forward mode over forward mode is not supported, since "
                "PyTorch would give zeros; use torch.func.hessian, or jacfwd(jacrev(f))"
            )
        dtypes = [dtype_name(dtype) for dtype in ctx.dtypes]
        return (*derivatives.forward(*_recall(ctx), tangents[2:], dtypes), None)

    @staticmethod
    def vmap(_: Any, axes: Sequence[Any], spec: Spec, stamp: Any, *inputs: Any) -> tuple[Any, Any]:
        results = _apply(spec, stamp, derivatives.mapped(TENSORS, spec, inputs, axes[2:]))
        return results, (*[0] * (len(results) - 1), None)


def _recall(ctx: Any) -> tuple[Differentiating, Spec, Sequence[Any], Sequence[Any]]:
    stamp, *saved = ctx.saved_tensors
    return Differentiating(stamp), ctx.spec, saved[: ctx.count], saved[ctx.count :]


# `Function.apply` binds its arguments by `inspect.signature`, which costs more than a small call.
_apply_directly = super(torch.autograd.Function, Differentiable).apply


def _apply(spec: Spec, stamp: Any, inputs: Sequence[Any]) -> Any:
    """A compiled backward graph runs by itself, later, when a kernel's globals may have changed."""
    if not spec.latest or not spec.operator.is_snapshot:
        stamp = None
    elif stamp is None and torch.is_grad_enabled() and not is_exporting():
        stamp = is_tracing() or None
    if torch._C._are_functorch_transforms_active():
        return Differentiable.apply(spec, stamp, *inputs)
    return _apply_directly(spec, stamp, *map(_functorch.unwrap_if_dead, inputs))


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
    return list(_apply(Spec.parse(text), None, inputs)[:-1])


def _recorded(text: str, inputs: list[Any]) -> Any:
    needs_graph = torch.is_grad_enabled() and any(tensor.requires_grad for tensor in inputs)
    is_differentiated = needs_graph or forward_ad._current_level >= 0
    return (_transformed if is_differentiated else _below_autograd)(text, inputs)


# For graphs that hold the bare operator, as exported ones do. With `register_autograd` alone,
# forward mode would silently give zeros.
_library = torch.library.Library("lanewise", "IMPL")
_library.impl("call", _recorded, "Autograd")
_library.impl("call", _transformed, "FuncTorchDynamicLayerFrontMode")
