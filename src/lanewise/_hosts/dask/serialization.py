"""An operator in a form that can be sent to a worker."""

from __future__ import annotations

import hashlib
import pickle
from dataclasses import dataclass

import cloudpickle  # type: ignore[import-untyped]

from lanewise import _storage
from lanewise._bounded import remember
from lanewise._hosts.lookup import find
from lanewise._operator import Operator

_MAX_KERNELS = 256

# A worker unpickles each task afresh. This keeps a kernel's compiled code from one to the next.
_loaded: dict[str, Operator] = {}


@dataclass(frozen=True)
class Serialized:
    """A built-in goes by its key. A kernel goes in its stored form, keyed by a hash of that."""

    key: str
    contents: bytes | None = None

    def load(self) -> Operator:
        if self.contents is None:
            return find(self.key)
        operator = _loaded.get(self.key)
        if operator is None:
            source, signature, typing, _ = _storage.load(pickle.loads(self.contents))
            operator = Operator(source.name, self.key, signature, typing, lambda: source)
            remember(_loaded, self.key, operator, _MAX_KERNELS)
        return operator


def serialize(operator: Operator) -> Serialized:
    # A user's backward function stays behind, since it could drag PyTorch to the workers.
    contents = cloudpickle.dumps(_storage.dump(operator, backward=None))
    key = hashlib.sha256(contents).hexdigest()
    remember(_loaded, key, operator, _MAX_KERNELS)
    return Serialized(key, contents)
