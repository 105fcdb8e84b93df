"""One recorded call, and the walks along its tape in either direction."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from lanewise._hosts import host_of
from lanewise._kernel import Kernel
from lanewise._linearize.tape import Tape, Tracked, is_inexact
from lanewise._ops.builtin import is_builtin


class Linearized:
    """With no `moving`, every floating input is followed, for a pullback that may come later."""

    def __init__(
        self,
        function: str,
        op: Callable[..., Any],
        inputs: Sequence[Any],
        options: dict[str, Any],
        moving: Sequence[bool] | None = None,
    ) -> None:
        if not callable(op):
            raise TypeError(
                f"{function}: expected op to be a kernel or an operator, got {type(op).__name__}"
            )
        self.function, self.host = function, host_of(function, inputs)
        if self.host.label not in ("NumPy", "CuPy") or isinstance(self.host, Tape):
            found = f"those of another {function}" if isinstance(self.host, Tape) else "others"
            raise TypeError(
                f"{function}: expected NumPy or CuPy arrays, got {self.host.label} arrays or "
                f"{found}; use torch.func.{function} or jax.{function}, or compute them first"
            )
        # A function of the user's may write into an array between the calls that read it.
        is_ours = isinstance(op, Kernel) or is_builtin(op)
        self.tape = Tape(function, self.host, copies=moving is None or not is_ours)
        names = [f"input {k}" for k in range(len(inputs))]
        self.inputs = [
            Tracked(self.tape, x) if is_inexact(x) and (moving is None or moving[k]) else x
            for k, x in enumerate(self.host.adopt(function, names, inputs))
        ]
        results = op(*self.inputs, **options)
        self.kind = type(results) if isinstance(results, tuple) else None
        self.results = list(results) if self.kind else [results]
        for y in self.results:
            if not hasattr(y, "dtype"):
                raise TypeError(
                    f"{function}: expected op to give an array or a tuple of arrays, "
                    f"got {type(y).__name__}"
                )
        self.outputs = self._packed([self.tape.plain(y) for y in self.results])

    def pullback(self, gradients: Any) -> tuple[Any, ...]:
        """Each input's gradient, from the outputs'."""
        given = gradients if self.kind else [gradients]
        if not isinstance(given, tuple | list) or len(given) != len(self.results):
            found = len(given) if isinstance(given, tuple | list) else type(given).__name__
            raise TypeError(
                f"vjp: expected a tuple with a gradient or None for each of the "
                f"{len(self.results)} outputs, got {found}"
            )
        known: dict[int, Any] = {}
        for k, (y, gradient) in enumerate(zip(self.results, given, strict=True)):
            if gradient is not None and isinstance(y, Tracked):
                _add(known, y.number, self._like(y, f"the gradient of output {k}", gradient))
        for step in reversed(self.tape.steps):
            taken = [known.pop(number, None) for number in step.outputs]
            if any(gradient is not None for gradient in taken):
                for number, gradient in zip(step.inputs, step.backward(taken), strict=True):
                    _add(known, number, gradient)
        return tuple(self._result(x, known) for x in self.inputs)

    def pushforward(self, tangents: Sequence[Any]) -> Any:
        known: dict[int, Any] = {}
        for k, (x, tangent) in enumerate(zip(self.inputs, tangents, strict=True)):
            if isinstance(x, Tracked):
                known[x.number] = self._like(x, f"the tangent of input {k}", tangent)
            elif tangent is not None and self.host.xp.any(self.host.xp.asarray(tangent)):
                raise TypeError(
                    f"jvp: expected None as the tangent of input {k}, which holds no floats, "
                    "got one that is not zero; convert the input to floats"
                )
        for step in self.tape.steps:
            taken = [known.get(number) for number in step.inputs]
            if any(tangent is not None for tangent in taken):
                for number, tangent in zip(step.outputs, step.forward(taken), strict=True):
                    _add(known, number, tangent)
        return self._packed([self._result(y, known) for y in self.results])

    def _like(self, x: Tracked, name: str, given: Any) -> Any:
        xp = self.host.xp
        host_of(self.function, [xp.empty(0), given])
        array = xp.asarray(self.host.adopt(self.function, [name], [given])[0])
        if array.shape != x.shape:
            raise ValueError(
                f"{self.function}: expected {name} to have shape {x.shape}, got shape {array.shape}"
            )
        if array.dtype.kind not in ("biufc" if x.dtype.kind == "c" else "biufV"):
            raise TypeError(f"{self.function}: expected {name} to be {x.dtype}, got {array.dtype}")
        return array.astype(x.dtype, copy=False)

    def _result(self, x: Any, known: dict[int, Any]) -> Any:
        if not is_inexact(x):
            return None
        found = known.get(x.number) if isinstance(x, Tracked) else None
        if found is None:
            found = self.host.xp.zeros(x.shape, x.dtype)
        elif found.shape != x.shape:
            found = self.host.xp.broadcast_to(found, x.shape).copy()
        found = found.astype(x.dtype, copy=False)
        return found if found.ndim else found[()]

    def _packed(self, each: list[Any]) -> Any:
        return getattr(self.kind, "_make", tuple)(each) if self.kind else each[0]


def _add(known: dict[int, Any], number: int, derivative: Any) -> None:
    if derivative is not None and number >= 0:
        known[number] = known[number] + derivative if number in known else derivative
