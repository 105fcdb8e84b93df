"""The short way for ordinary CPU tensors, which nothing follows but plain autograd.

All that depends only on their layouts is worked out once. Whatever is unusual about a backward
pass sends it the general way, in `autograd`.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import reduce
from operator import itemgetter, or_
from typing import Any

import torch

from lanewise._bounded import remember
from lanewise._errors import Warned
from lanewise._hosts import derivatives
from lanewise._hosts.derivatives import BoundOperator
from lanewise._hosts.plan import Plan
from lanewise._hosts.torch.autograd import Differentiating
from lanewise._hosts.torch.conversion import is_intercepted
from lanewise._hosts.torch.tensors import TENSORS
from lanewise._hosts.warning import after_warning
from lanewise._operator import Call, Operator, Options

_MAX_LAYOUTS, _MAX_MODEL_CELLS = 256, 1024
# From None and then a derivative's results, to a gradient or None for each argument of `forward`.
_Arrange = Callable[[tuple[Any, ...]], tuple[Any, ...]]
_Tensor, _Parameter, _keys_of = torch.Tensor, torch.nn.Parameter, torch._C._dispatch_keys
_is_traced = torch.compiler.is_dynamo_compiling
_BAKED = (bool, int, str, type(None))
# Dispatch keys tell of the device, and of every lazy, sparse or wrapped kind of tensor. In
# PyTorch 2.6, only their bits can be compared.
_ORDINARY = reduce(
    or_,
    (
        torch._C.DispatchKeySet(getattr(torch._C.DispatchKey, name))
        for name in ("CPU", "ADInplaceOrView", "AutogradCPU", "AutocastCPU")
    ),
).raw_repr()


class _Planned:
    """One operator on tensors of one layout. Its results are viewed in `shapes`, if given."""

    def __init__(
        self, bound: BoundOperator, tensors: Sequence[Any], shapes: Sequence[Any] = ()
    ) -> None:
        call = Call(TENSORS, tensors, bound.options, bound.dtype)
        self.bound, self.plan = bound, Plan(bound.operator, call, None, bound.summed)
        self.shapes, rules = shapes, bound.operator.rules
        self.reads_outputs = rules.reads_outputs
        self.is_automatic = rules.backward is None and not rules.reads_outputs
        # For each layout of a backward pass, its derivative and where the results go.
        self.pullbacks: dict[Any, tuple[_Planned, _Arrange]] = {}
        # Tensors like the results, once a small call has shown that it needs only the runner.
        self.models: list[Any] = []

    def with_options(self, options: Options) -> BoundOperator:
        """Floating options differ from call to call."""
        bound = self.bound
        return replace(bound, options={**bound.options, **options}) if options else bound

    def run(self, tensors: Sequence[Any], options: Options) -> Sequence[Any]:
        plan = self.plan
        try:
            if self.models:
                results: Sequence[Any] = [*map(torch.empty_like, self.models)]
                names = plan.float_names
                floats: Any = names and [options.get(name, plan.options[name]) for name in names]
                plan.runners[True]((*tensors, *results), floats)
                return results
            results = plan.run(tensors, None, options)
        except Warned as error:
            warned = error
        else:
            results = self._viewed(results)
            if plan.is_bare and sum(result.numel() for result in results) <= _MAX_MODEL_CELLS:
                self.models = list(map(torch.empty_like, results))
            return results
        quieter, bound = after_warning(plan.operator, warned), self.with_options(options)
        results = TENSORS.run(quieter, tensors, None, bound.options, bound.dtype, bound.summed)
        return self._viewed(results if isinstance(results, tuple) else (results,))

    def _viewed(self, results: Sequence[Any]) -> Sequence[Any]:
        return list(map(_Tensor.reshape, results, self.shapes)) if self.shapes else results


def call(operator: Operator, inputs: Sequence[Any], options: Options) -> Any:
    """Gives None if the call must go the general way."""
    key = _key(inputs)
    if key is None:
        return None
    for name, value in options.items():
        kind = type(value)
        if kind is not float and kind not in _BAKED:
            return None
        key += name, kind, kind is float or value
    planned = operator.plans.get(known := tuple(key))
    if planned is None:
        planned = remember(operator.plans, known, _plan(operator, inputs, options), _MAX_LAYOUTS)
    if not planned:
        return None
    if torch.is_grad_enabled():
        for tensor in inputs:
            if tensor.requires_grad:
                return _apply((planned, options), *inputs)
    results = planned.run(inputs, options)
    return results[0] if len(results) == 1 else tuple(results)


def _key(tensors: Sequence[Any], may_lack: bool = False) -> list[Any] | None:
    if is_intercepted() or torch._C._is_any_autocast_enabled():
        return None
    key = [torch.get_default_dtype()]
    for tensor in tensors:
        kind = type(tensor)
        if (kind is _Tensor or kind is _Parameter) and _keys_of(tensor).raw_repr() == _ORDINARY:
            key += tensor.shape, tensor.stride(), tensor.dtype
        elif tensor is None and may_lack:
            key.append(None)
        else:
            return None
    return key


def _plan(operator: Operator, inputs: Sequence[Any], options: Options) -> _Planned | bool:
    operator.check_count(inputs)
    if any(map(torch.is_complex, inputs)):
        return False
    operator = TENSORS.completed(operator, inputs, options)
    dtype = TENSORS.dtype_for(operator, inputs)
    return _Planned(BoundOperator(operator, operator.bind(options), dtype), inputs)


class Differentiable(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(ctx: Any, given: tuple[_Planned, Options], *inputs: Any) -> Any:
        planned, options = ctx.given = given
        results = planned.run(inputs, options)
        ctx.save_for_backward(*((*inputs, *results) if planned.reads_outputs else inputs))
        ctx.set_materialize_grads(False)
        return results[0] if len(results) == 1 else tuple(results)

    @staticmethod
    def backward(ctx: Any, *gradients: Any) -> Any:
        (planned, options), saved, wanted = ctx.given, ctx.saved_tensors, ctx.needs_input_grad
        operands = saved
        for gradient in gradients:
            operands += () if gradient is None else (gradient,)
        is_plain = planned.is_automatic and not (torch.is_grad_enabled() or _is_traced())
        key = _key(saved + gradients, True) if is_plain and len(operands) > len(saved) else None
        if key is None:
            bound, count = planned.with_options(options), len(wanted) - 1
            given = saved[:count], saved[count:], gradients, wanted[1:]
            return None, *derivatives.backward(Differentiating(), bound, *given)
        found = planned.pullbacks.get(known := (wanted, *key))
        if found is None:
            found = _pullback(planned, operands, gradients, wanted[1:])
            remember(planned.pullbacks, known, found, _MAX_LAYOUTS)
        pullback, arrange = found
        # PyTorch converts each to its input's type.
        return arrange((None, *pullback.run(operands, options)))


def _pullback(
    planned: _Planned, operands: Sequence[Any], gradients: Sequence[Any], wanted: Sequence[bool]
) -> tuple[_Planned, _Arrange]:
    given = [k for k, gradient in enumerate(gradients) if gradient is not None]
    places = [k for k, needed in enumerate(wanted) if needed]
    bound = derivatives.automatic(planned.bound, operands[: len(wanted)], places, given)
    takes = [1 + places.index(k) if needed else 0 for k, needed in enumerate(wanted)]
    return _Planned(bound, operands, [operands[k].shape for k in places]), itemgetter(0, *takes)


# `Function.apply` would look again for what `_key` has ruled out.
_apply = super(torch.autograd.Function, Differentiable).apply
