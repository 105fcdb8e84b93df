"""`torch.ops.lanewise.call`: how any operator appears in PyTorch's graphs."""

from __future__ import annotations

import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any
from weakref import WeakValueDictionary

import torch

from lanewise._hosts.lookup import find, pin
from lanewise._hosts.outline import Outline
from lanewise._hosts.torch.tensors import TENSORS
from lanewise._operator import Call, Operator, Options, Summed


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


# The same, with one more result: a stamp that names the snapshot of the kernel's globals that ran.
# A derivative that is given the stamp runs with that snapshot, whatever the globals hold by then.
torch.library.define(
    "lanewise::stamped",
    "(str spec, Tensor[] inputs, Tensor? stamp) -> Tensor[]",
    tags=[torch.Tag.pt2_compliant_tag],
)
_stamped: WeakValueDictionary[int, Operator] = WeakValueDictionary()


# For calls that cannot carry a stamp: the snapshot that a graph last ran each kernel with.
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


def _run_stamped(text: str, inputs: list[Any], stamp: Any) -> list[Any]:
    spec = Spec.parse(text)
    if stamp is None:
        _check_same_globals(spec.operator)
    else:
        forward = _stamped.get(int(stamp))
        if forward is None:
            raise RuntimeError(
                f"{spec.operator.name}: expected the globals and helpers of the compiled forward "
                "pass, but they have changed too often since; run the forward pass again"
            )
        spec = replace(spec, operator=forward.derived(spec.operator.key.rpartition("/")[2]))
    _stamped[spec.operator.serial] = spec.operator
    return [*_checked(spec, text, inputs), torch.tensor(spec.operator.serial, device="cpu")]


def _outline_stamped(text: str, inputs: list[Any], _: Any) -> list[Any]:
    return [*_outline(text, inputs), torch.empty((), dtype=torch.int64, device="cpu")]


def _run(text: str, inputs: list[Any]) -> list[Any]:
    spec = Spec.parse(text)
    if spec.latest:
        _check_same_globals(spec.operator)
    return _checked(spec, text, inputs)


def _checked(spec: Spec, text: str, inputs: list[Any]) -> list[Any]:
    promised = _decode(text)[-1]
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
torch.library.impl("lanewise::stamped", "default", _run_stamped)
torch.library.register_fake("lanewise::stamped", _outline_stamped)
