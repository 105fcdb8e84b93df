"""`torch.ops.lanewise.call`: how any operator appears in PyTorch's graphs."""

from __future__ import annotations

import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any
from weakref import WeakValueDictionary

import torch

from lanewise._hosts.derivatives import BoundOperator
from lanewise._hosts.lookup import find, pin
from lanewise._hosts.torch.tensors import TENSORS
from lanewise._hosts.torch.versions import CUDAGRAPH_UNSAFE
from lanewise._operator import Call, Operator
from lanewise._operator.abstract import AbstractCall

# Saved graphs hold specs. docs/pytorch.md describes the format; raise this when it changes.
_VERSION = 1
_FIELDS = ("operator", "options", "dtype", "summed", "latest", "results")
_COMPLEX = "<complex>"


@dataclass(frozen=True)
class Spec(BoundOperator):
    """A call as a graph holds it. `latest` makes the graph follow a kernel's changed globals."""

    latest: bool = False

    @classmethod
    def parse(cls, text: str) -> Spec:
        key, options, dtype, summed, latest, _ = _decode(text)
        return cls(find(key, latest), options, dtype, summed, latest)

    def text(self, tensors: Sequence[Any]) -> str:
        """It ends with the results' types, which the rest of a compiled graph relies on."""
        dtypes = []
        if self.latest:
            pin(self.operator.key)
            dtypes = self.abstract(tensors).dtypes
        fields = self.operator.key, self.options, self.dtype, self.summed, self.latest, dtypes
        stored = {"version": _VERSION, **dict(zip(_FIELDS, fields, strict=True))}
        return json.dumps(stored, default=lambda z: {_COMPLEX: [z.real, z.imag]})

    def abstract(self, tensors: Sequence[Any]) -> AbstractCall:
        return AbstractCall(
            self.operator, Call(TENSORS, tensors, self.options, self.dtype), self.summed
        )

    def execute(self, tensors: Sequence[Any]) -> tuple[Any, ...]:
        results = TENSORS.execute(
            self.operator, tensors, None, self.options, self.dtype, self.summed
        )
        return results if isinstance(results, tuple) else (results,)


@lru_cache(maxsize=1024)
def _decode(text: str) -> Any:
    stored = json.loads(text)
    if isinstance(stored, list):
        # lanewise 0.1.0 wrote the same fields, in order and with no names.
        return _with_tuples(stored)
    if stored["version"] > _VERSION:
        raise RuntimeError(
            f"lanewise: expected a graph in format {_VERSION} or older, got format "
            f"{stored['version']}, which a newer lanewise wrote; upgrade lanewise"
        )
    return _with_tuples([stored[name] for name in _FIELDS])


def _with_tuples(value: Any) -> Any:
    if isinstance(value, dict) and _COMPLEX in value:
        return complex(*value[_COMPLEX])
    if isinstance(value, dict):
        return {name: _with_tuples(each) for name, each in value.items()}
    return tuple(map(_with_tuples, value)) if isinstance(value, list) else value


# A CUDA graph cannot capture a call that waits to learn whether a check has failed, and a replay
# would not see a kernel's changed globals. The second tag makes Inductor run ours outside of one.
_TAGS = [tag for tag in (torch.Tag.pt2_compliant_tag, CUDAGRAPH_UNSAFE) if tag is not None]
torch.library.define("lanewise::call", "(str spec, Tensor[] inputs) -> Tensor[]", tags=_TAGS)

# The same, with one more result: a stamp that names the snapshot of the kernel's globals that ran.
# A derivative that is given the stamp runs with that snapshot, whatever the globals hold by then.
torch.library.define(
    "lanewise::stamped", "(str spec, Tensor[] inputs, Tensor? stamp) -> Tensor[]", tags=_TAGS
)
_stamped: WeakValueDictionary[int, Operator] = WeakValueDictionary()


def _run_stamped(text: str, inputs: list[Any], stamp: Any) -> list[Any]:
    spec = Spec.parse(text)
    if stamp is not None:
        forward = _stamped.get(int(stamp))
        if forward is None:
            raise RuntimeError(
                f"{spec.operator.name}: expected the globals and helpers of the compiled forward "
                "pass, but they have changed too often since; run the forward pass again"
            )
        spec = replace(spec, operator=forward.derived(spec.operator.key.rpartition("/")[2]))
    _stamped[spec.operator.serial] = spec.operator
    return [*_checked(spec, text, inputs), torch.tensor(spec.operator.serial, device="cpu")]


def _fake_stamped(text: str, inputs: list[Any], _: Any) -> list[Any]:
    return [*_fake(text, inputs), torch.empty((), dtype=torch.int64, device="cpu")]


def _run(text: str, inputs: list[Any]) -> list[Any]:
    return _checked(Spec.parse(text), text, inputs)


def _checked(spec: Spec, text: str, inputs: list[Any]) -> list[Any]:
    promised = _decode(text)[-1]
    follows_globals = spec.latest and spec.operator.is_snapshot
    if CUDAGRAPH_UNSAFE is None and follows_globals and TENSORS.is_capturing(inputs[0]):
        raise NotImplementedError(
            f"{spec.operator.name}: PyTorch {torch.__version__} cannot keep a kernel out of "
            "torch.compile's CUDA graphs, whose replays would miss a changed global; upgrade it, "
            'or drop mode="reduce-overhead"'
        )
    with torch.no_grad():
        results = list(spec.execute(inputs))
    if promised and promised != (found := tuple(map(TENSORS.dtype_of, results))):
        raise RuntimeError(
            f"{spec.operator.name}: expected results of {', '.join(promised)}, as when this graph "
            f"was compiled, got {', '.join(found)}, since a global or helper has changed; "
            "call torch.compiler.reset()"
        )
    return results


def _fake(text: str, inputs: list[Any]) -> list[Any]:
    abstract = Spec.parse(text).abstract(inputs)
    return [
        inputs[0].new_empty(shape, dtype=getattr(torch, dtype))
        for shape, dtype in zip(abstract.shapes, abstract.dtypes, strict=True)
    ]


torch.library.impl("lanewise::call", "default", _run)
torch.library.register_fake("lanewise::call", _fake)
torch.library.impl("lanewise::stamped", "default", _run_stamped)
torch.library.register_fake("lanewise::stamped", _fake_stamped)
