"""A kernel's operator for what its globals, closure and helpers hold now."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from typing import Any

from lanewise._bounded import remember
from lanewise._compiler.snapshots import snapshot
from lanewise._compiler.source import MAX_HELPER_DEPTH, Called, Refused, Source, Watch
from lanewise._hosts.lookup import digest
from lanewise._operator import Call, Operator, Routes, Rules, Typing, registry
from lanewise._signature import Signature

_MAX_SNAPSHOTS = 16
_MAX_FUNCTIONS = 64

Backward = Callable[[tuple[Any, ...], tuple[Any, ...], tuple[Any, ...]], Sequence[Any]]

_numbers = itertools.count()
_inlining: ContextVar[tuple[Following, ...]] = ContextVar("inlining", default=())


@dataclass(eq=False)
class Following:
    """`functions` are the options that a call has made part of the source, such as functions."""

    loop: Any
    signature: Signature
    typing: Typing
    routes: Routes
    backward: Backward | None = None
    functions: Mapping[str, Any] = field(default_factory=dict)
    # Tells kernels of one name apart. It comes from the source as it was first read.
    digest: str = ""
    # This holds one operator for each source, whose compiled programs the others share.
    compiled: dict[str, Operator] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self._state: tuple[list[Watch], Operator] | None = None
        self._operators: dict[str, Operator] = {}
        self._with_functions: dict[Any, Following] = {}
        self.first_source = source = self._snapshot([])
        self.name = source.name
        self.digest = self.digest or digest(self.signature, self.typing, source, self.functions)
        # `torch.compile` traces again when the key changes, and keeps graphs on disk by it.
        self.key = f"{self.name.replace('/', '')}#{self.digest}#{next(_numbers)}"
        registry[self.key] = self

    def current(self) -> Operator:
        if self._state is not None:
            watches, operator = self._state
            for read, value in watches:
                if read() is not value:
                    break
            else:
                return operator
        watches = []
        source = self._snapshot(watches)
        known = self._operators.get(source.key)
        if known is None:
            known = remember(self._operators, source.key, self._operator(source), _MAX_SNAPSHOTS)
        self._state = watches, known
        return known

    def with_functions(self, functions: Mapping[str, Any]) -> Following:
        """It holds the functions, so their ids stay theirs for as long as it is remembered."""
        key = tuple((name, _identity(value)) for name, value in functions.items())
        known = self._with_functions.get(key)
        if known is None:
            self.current().check_names(functions)
            known = replace(self, functions=functions, digest="")
            remember(self._with_functions, key, known, _MAX_FUNCTIONS)
        return known

    def as_helper(self, watches: list[Watch]) -> Called | Refused:
        """What another kernel inlines. That must not drop anything that a plain call honours."""
        if self in _inlining.get():
            return Refused(
                f"{self.name} calls itself, and recursion is not supported; write a loop"
            )
        if len(_inlining.get()) == MAX_HELPER_DEPTH:
            return Refused(
                f"kernels call each other more than {MAX_HELPER_DEPTH} deep; flatten them"
            )
        if self.routes.external:
            return Refused(
                f"{self.name} is a Taichi kernel; call it outside, or call its reference"
            )
        if self.backward or self.typing != Typing():
            return Refused(
                f"{self.name} has its own backward, out_dtypes or compute_dtype, which a call from "
                f"a kernel would lose; call it outside, or call {self.name}.__wrapped__"
            )
        token = _inlining.set((*_inlining.get(), self))
        try:
            return Called(self._snapshot(watches), self.signature)
        finally:
            _inlining.reset(token)

    def _snapshot(self, watches: list[Watch]) -> Source:
        return snapshot(self.loop, watches, self.functions)

    def _operator(self, source: Source) -> Operator:
        key, rules = f"{self.key}@{next(_numbers)}", Rules()
        if self.backward is not None:
            own = OwnBackward(self.name, self.backward)
            rules = Rules(own.backward, own.forward, reads_outputs=True)
        operator = Operator(
            self.name, key, self.signature, self.typing, lambda: source, rules, self.routes
        )
        first = self.compiled.get(source.key, operator)
        operator.cache = remember(self.compiled, source.key, first, _MAX_SNAPSHOTS).cache
        return operator


def _identity(value: Any) -> Any:
    """Tuples are made afresh for each call, and 1, 1.0 and True are equal."""
    if isinstance(value, tuple):
        return type(value), *map(_identity, value)
    return repr(value) if type(value) in (int, float, str) else id(value)


class OwnBackward:
    def __init__(self, name: str, function: Backward) -> None:
        self.name, self.function = name, function

    def backward(
        self, call: Call, outputs: Sequence[Any], gradients: Sequence[Any], wanted: Sequence[bool]
    ) -> Sequence[Any]:
        given = tuple(
            call.host.xp.zeros_like(output) if gradient is None else gradient
            for output, gradient in zip(outputs, gradients, strict=True)
        )
        results = self.function(tuple(call.inputs), tuple(outputs), given)
        if not isinstance(results, tuple | list) or len(results) != len(call.inputs):
            found = len(results) if isinstance(results, tuple | list) else type(results).__name__
            raise TypeError(
                f"{self.name}: expected its backward to return a tuple of {len(call.inputs)} "
                f"gradients or None, one for each input, got {found}"
            )
        return call.host.guard_higher_orders(self.name, results, [*call.inputs, *given])

    def forward(self, call: Call, outputs: Sequence[Any], tangents: Sequence[Any]) -> Sequence[Any]:
        raise NotImplementedError(
            f"{self.name}: a kernel with register_backward has no forward-mode derivative, since "
            "the automatic one might disagree with it; use reverse mode"
        )
