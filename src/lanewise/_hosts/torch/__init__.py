"""PyTorch tensors.

Plain tensors go straight to the compiled loop. Anything that PyTorch is watching goes through its
machinery, outermost first: `compiled` (opaque to `torch.compile`'s tracer), `eager` (autocast and
`out=`), `autograd` (backward, jvp and vmap), then `graph` (an operator with a fake kernel).
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch

from lanewise._hosts.torch.autograd import Differentiating
from lanewise._hosts.torch.eager import EAGER
from lanewise._hosts.torch.tensors import TENSORS
from lanewise._operator import Callee, Options


class TorchHost(Differentiating):
    def call(self, callee: Callee, inputs: Sequence[Any], out: Any, options: Options) -> Any:
        if not torch.compiler.is_dynamo_compiling():
            return EAGER.call(callee, inputs, out, options)
        from lanewise._hosts.torch import compiled

        names = [f"input {k}" for k in range(len(inputs))]
        return compiled.call(callee.key, self.adopt(callee.name, names, inputs), out, dict(options))

    def off_record(self, function: Callable[..., Any], *arguments: Any) -> Any:
        if not torch.compiler.is_dynamo_compiling():
            return TENSORS.off_record(function, *arguments)
        from lanewise._hosts.torch import compiled

        return compiled.off_record(function, *arguments)


TORCH = TorchHost()
