"""An operator in a form that can be sent to a worker."""

from __future__ import annotations

import hashlib
import pickle
from dataclasses import dataclass, replace

import cloudpickle  # type: ignore[import-untyped]

from lanewise._bounded import remember
from lanewise._hosts.lookup import find
from lanewise._operator import Operator

_MAX_KERNELS = 256

# A worker unpickles each task afresh. This keeps a kernel's compiled code from one to the next.
_opened: dict[str, Operator] = {}


@dataclass(frozen=True)
class Parcel:
    """A built-in goes by its key. A user's kernel goes as its source, keyed by a hash of that."""

    key: str
    contents: bytes | None = None

    def open(self) -> Operator:
        if self.contents is None:
            return find(self.key)
        operator = _opened.get(self.key)
        if operator is None:
            name, signature, traits, source = pickle.loads(self.contents)
            operator = Operator(name, self.key, signature, traits, lambda: source)
            remember(_opened, self.key, operator, _MAX_KERNELS)
        return operator


def wrap_kernel(operator: Operator) -> Parcel:
    # A user's backward function could drag PyTorch to workers that have no use for it.
    traits = replace(operator.traits, backward=None, forward=None)
    contents = cloudpickle.dumps((operator.name, operator.signature, traits, operator.source))
    key = hashlib.sha256(contents).hexdigest()
    remember(_opened, key, operator, _MAX_KERNELS)
    return Parcel(key, contents)
