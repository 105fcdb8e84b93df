"""`torch.ops.lanewise.call`: how any operator appears in PyTorch's graphs."""

from __future__ import annotations

import json
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import torch

from lanewise._hosts.outline import Outline
from lanewise._hosts.torch.tensors import TENSORS
from lanewise._operator import Call, Operator, Options, Summed, find, pin


@dataclass(frozen=True)
class Spec:
    """All of a call but its tensors. `latest` makes a graph follow a kernel's changed globals."""

    operator: Operator
    options: Options
    dtype: str
    summed: Summed
    latest: bool

    @classmethod
    def of(cls, operator: Operator, options: Options, dtype: str, summed: Summed) -> Spec:
        return cls(operator, options, dtype, summed, torch.compiler.is_compiling())

    @classmethod
    def parse(cls, text: str) -> Spec:
        key, options, dtype, summed, latest, _ = _decode(text)
        return cls(find(key, latest), options, dtype, tuple(map(tuple, summed)), latest)

    def text(self, tensors: Sequence[Any]) -> str:
        """It ends with the results' types, which the rest of a compiled graph relies on."""
        dtypes = []
        if self.latest:
            pin(self.operator.key)
            dtypes = self.outline(tensors).dtypes
        fields = self.operator.key, self.options, self.dtype, self.summed, self.latest, dtypes
        return json.dumps(fields)

    def outline(self, tensors: Sequence[Any]) -> Outline:
        return Outline(self.operator, Call(TENSORS, tensors, self.options, self.dtype), self.summed)

    def execute(self, tensors: Sequence[Any]) -> tuple[Any, ...]:
        results = TENSORS.execute(
            self.operator, tensors, None, self.options, self.dtype, self.summed
        )
        return results if isinstance(results, tuple) else (results,)


_decode = lru_cache(maxsize=1024)(json.loads)

torch.library.define(
    "lanewise::call", "(str spec, Tensor[] inputs) -> Tensor[]", tags=[torch.Tag.pt2_compliant_tag]
)


# For each kernel, the snapshot of its globals that a graph last ran it with.
_last_forward: dict[str, str] = {}


def _check_same_globals(operator: Operator) -> None:
    snapshot, _, derivative = operator.key.partition("/")
    kernel = snapshot.partition("@")[0]
    before, _last_forward[kernel] = _last_forward.get(kernel, snapshot), snapshot
    if derivative and before != snapshot:
        raise RuntimeError(
            f"{operator.name}: expected the globals and helpers of the compiled forward pass, but "
            "one has changed before its backward pass; run the forward pass again"
        )


def _run(text: str, inputs: list[Any]) -> list[Any]:
    spec, promised = Spec.parse(text), _decode(text)[-1]
    if spec.latest:
        _check_same_globals(spec.operator)
    with torch.no_grad():
        results = list(spec.execute(inputs))
    if promised and promised != (found := [TENSORS.dtype_of(result) for result in results]):
        raise RuntimeError(
            f"{spec.operator.name}: expected results of {', '.join(promised)}, as when this graph "
            f"was compiled, got {', '.join(found)}, since a global or helper has changed; "
            "call torch.compiler.reset()"
        )
    return results


def _outline(text: str, inputs: list[Any]) -> list[Any]:
    outline = Spec.parse(text).outline(inputs)
    return [
        inputs[0].new_empty(shape, dtype=getattr(torch, dtype))
        for shape, dtype in zip(outline.shapes, outline.dtypes, strict=True)
    ]


torch.library.impl("lanewise::call", "default", _run)
torch.library.register_fake("lanewise::call", _outline)
