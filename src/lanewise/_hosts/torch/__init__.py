"""PyTorch tensors.

Plain tensors go the short way, in `eager`. Anything else that PyTorch is watching goes through its
machinery, outermost first: `compiled` (opaque to `torch.compile`'s tracer), this module (autocast
and `out=`), `autograd` (backward, jvp and vmap), then `graph` (an operator with a fake kernel).
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch

from lanewise._hosts import USUAL_TYPES, outs, seeding
from lanewise._hosts.torch import eager
from lanewise._hosts.torch.autograd import Differentiating
from lanewise._hosts.torch.conversion import PLAIN_TENSORS, is_lazy, is_watched
from lanewise._hosts.torch.tensors import TENSORS
from lanewise._operator import Callee, Operator, Options


class TorchHost(Differentiating):
    def call(self, callee: Callee, inputs: Sequence[Any], out: Any, options: Options) -> Any:
        if torch.compiler.is_dynamo_compiling():
            from lanewise._hosts.torch import compiled

            tensors = self.adopt(callee.name, [f"input {k}" for k in range(len(inputs))], inputs)
            return compiled.call(callee.key, tensors, out, dict(options))
        operator = callee.current()
        if operator.draws:
            return seeding.call(self, operator, inputs, out, options)
        if out is None and (results := eager.call(operator, inputs, options)) is not None:
            return results
        operator, tensors = self.convert(operator, inputs)
        operator = self.completed(operator, tensors, options)
        if operator.typing.autocast and torch._C._is_any_autocast_enabled():
            tensors = _autocast(operator, tensors)
        if out is not None:
            return self._into(operator, tensors, out, options)
        if not is_watched(tensors):
            return TENSORS.execute(operator, tensors, None, options)
        return self.invoke(
            operator, tensors, operator.bind(options), self.dtype_for(operator, tensors)
        )

    def fresh_seed(self, function: str, like: Any) -> Any:
        return torch.randint(2**63 - 1, (), device=like.device)

    def seed_words(self, function: str, seed: Any, like: Any) -> Any:
        if isinstance(seed, torch.SymInt):
            seed = torch.full((), seed, device=like.device)
        seed = seeding.checked(function, seed)
        if isinstance(seed, torch.Tensor):
            return super().seed_words(function, seed.to(like.device), like)
        return torch.tensor(seeding.words(int(seed)).tolist(), device=like.device)

    def numbered(self, batch: tuple[int, ...], like: Any) -> Any:
        count = math.prod(batch)
        dtype = seeding.place_type(batch) if isinstance(count, int) else "int64"
        return torch.arange(count, dtype=getattr(torch, dtype), device=like.device).view(batch)

    def runs_directly(self, arrays: Sequence[Any], out: Any) -> bool:
        is_plain = not (any(map(is_lazy, arrays)) or is_watched(arrays))
        return out is None and arrays[0].is_cpu and is_plain

    def with_functions(self, kernel: Any, functions: Options) -> Callee:
        if not torch.compiler.is_dynamo_compiling():
            return super().with_functions(kernel, functions)
        from lanewise._hosts.torch import compiled

        named: Callee = compiled.with_functions(kernel, functions)
        return named

    def off_record(self, function: Callable[..., Any], *arguments: Any) -> Any:
        if not torch.compiler.is_dynamo_compiling():
            return TENSORS.off_record(function, *arguments)
        from lanewise._hosts.torch import compiled

        return compiled.off_record(function, *arguments)

    def _into(self, operator: Operator, tensors: list[Any], out: Any, options: Options) -> Any:
        name, targets = operator.name, outs.as_tuple(self, operator, out)
        operands = [*tensors, *targets]
        self.adopt(name, [*operator.parameters.inputs, *["out"] * len(targets)], operands)
        if torch.is_grad_enabled() and any(tensor.requires_grad for tensor in operands):
            raise RuntimeError(
                f"{name}: expected no out= where a gradient is needed, got a tensor that requires "
                "grad; drop out=, or call under torch.no_grad()"
            )
        if any(t.is_inference() for t in targets) and not torch.is_inference_mode_enabled():
            raise RuntimeError(
                f"{name}: expected out to be writable, got an inference tensor; clone it"
            )
        if not is_watched(operands) and not any(t.is_neg() or t.is_conj() for t in targets):
            try:
                return TENSORS.execute(operator, tensors, out, options)
            finally:
                torch.autograd.graph.increment_version(targets)
        results = self.call(operator, tensors, None, options)
        pairs = list(
            zip(targets, results if isinstance(results, tuple) else [results], strict=True)
        )
        for target, result in pairs:
            outs.check(self, operator, target, tuple(result.shape), self.dtype_of(result))
        for target, result in pairs:
            target.copy_(result)
        return targets[0] if len(targets) == 1 else targets


def _autocast(operator: Operator, tensors: list[Any]) -> list[Any]:
    device = tensors[0].device.type
    if device not in ("cpu", "cuda") or not torch.is_autocast_enabled(device):
        return tensors
    lower = operator.typing.autocast == "lower"
    dtype = torch.get_autocast_dtype(device) if lower else torch.float32
    return [
        t.to(dtype) if t.is_floating_point() and t.dtype != torch.float64 else t for t in tensors
    ]


TORCH = TorchHost()
USUAL_TYPES.append(((*PLAIN_TENSORS, float, int), TORCH))
