"""Finds an operator again from its key, which is all that a graph or a task holds of it."""

from __future__ import annotations

import hashlib
import sys
from typing import Any

from lanewise._compiler.source import Called, Frozen, Source, Table, Vectorized
from lanewise._operator import Callee, Operator, Options, Typing, registry
from lanewise._signature import Signature

_MAX_DIGESTED = 100_000

_pinned: dict[str, Callee] = {}


def digest(signature: Signature, typing: Typing, source: Source, functions: Options) -> str:
    """Tells kernels of one name apart. Saved graphs hold it, so no kernel's may ever change."""
    known: dict[Source, str] = {}

    def content(source: Source) -> str:
        if source not in known:
            bound = (*source.names.values(), *source.defaults.values())
            helpers = {content(value) for value in bound if isinstance(value, Source)}
            numbers = (repr(value) for value in bound if isinstance(value, int | float | complex))
            others = [value for value in bound if isinstance(value, Table | Vectorized | Called)]
            parts = [source.text, *numbers, *sorted(helpers), *map(text, [*others, *source.bound])]
            known[source] = "".join(parts)[:_MAX_DIGESTED]
        return known[source]

    def text(value: Any) -> str:
        match value:
            case Source():
                return content(value)
            case Vectorized(function) | Called(function):
                return content(function)
            case Table(array):
                return hashlib.sha256(array.tobytes()).hexdigest()
            case tuple(items) | Frozen(_, items):
                return f"({','.join(map(text, items))})"
        return repr(value)

    given = "".join(name + text(source.defaults[name]) for name in sorted(functions))
    whole = f"{signature}{typing.out_dtypes}{content(source)}{typing.compute or ''}{given}"
    return hashlib.sha256(whole.encode()).hexdigest()[:12]


def import_builtins() -> None:
    """They join the registry when their modules load, which is otherwise on first use."""
    package = sys.modules["lanewise"]
    for name in package.__all__:
        getattr(package, name)


def find(key: str, latest: bool = False) -> Operator:
    """The operator with this key. With `latest`, a kernel's key follows its changed globals."""
    root, *steps = key.split("/")
    name = root.partition("@")[0] if latest else root
    if "#" not in name and name not in registry:
        import_builtins()
    operator = (registry.get(name) or _namesake(name)).current()
    for step in steps:
        operator = operator.derived(step)
    return operator


def _namesake(key: str) -> Callee:
    """A saved graph names a kernel of another process, which numbered its kernels differently."""
    stem = key.rpartition("#")[0]
    found = {
        callee
        for own, callee in list(registry.items())
        if stem and own.rpartition("#")[0] == stem and "@" not in own
    }
    if len(found) != 1:
        raise RuntimeError(
            f"expected one kernel {key.partition('#')[0]} in this process, with the code that the "
            f"graph was made with, got {len(found)}; import its module before running the graph"
        )
    return found.pop()


def pin(key: str) -> None:
    """Keep a kernel alive for good, because a compiled graph names it."""
    root = key.partition("/")[0].partition("@")[0]
    _pinned[root] = registry.get(root) or _namesake(root)
