"""`lw.verify`: an operator beside its slow loop."""

from __future__ import annotations

import inspect
import numbers
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from typing import Any

import numpy as np

from lanewise._dtypes import INEXACT, PARTS
from lanewise._hosts import bind_functions, host_of, seeding
from lanewise._hosts.base import SCALARS, Host
from lanewise._hosts.containers import SEQUENCES, arrays_in, as_numpy
from lanewise._kernel import Kernel
from lanewise._ops.builtin import is_builtin
from lanewise._verify import searches
from lanewise._verify.conflicts import find_conflicts
from lanewise._verify.gradients import check_gradient
from lanewise._verify.report import (
    Finding,
    Report,
    Tolerance,
    combined,
    compare,
    mismatch,
    tolerance_for,
)
from lanewise._verify.slow import MAX_ITEMS, Picked, as_outputs, by_slow_loop, widened

__all__ = ["verify"]


def verify(
    op: Callable[..., Any],
    *inputs: Any,
    kwargs: Mapping[str, Any] | None = None,
    reference: Callable[..., Any] | None = None,
    rtol: float | None = None,
    atol: float | None = None,
) -> Report:
    """Run `op(*inputs, **kwargs)` beside its uncompiled loop in float64, and report the error.

    A large batch is sampled. Tensors that require grad get their gradient checked too, where
    the function is smooth. `lw.grid` iterations that conflict are reported, and so are cells of
    `np.empty` that are read before they are written. `reference` replaces the loop: it takes the
    whole inputs, in float64, and those of `kwargs` that it has parameters for.

    The report prints itself, and has `ok`, `max_abs_error`, `max_rel_error` and `where`.

    >>> import numpy as np
    >>> import lanewise as lw
    >>> x = np.random.default_rng(0).random((10_000, 3), np.float32)
    >>> report = lw.verify(lw.normalize, x)
    >>> report.ok, report.max_abs_error < 1e-6
    (True, True)
    >>> lw.verify(lw.length, x, reference=lambda x: x.sum(axis=-1)).ok
    False
    """
    _check_arguments(op, inputs, kwargs, reference, rtol, atol)
    name, options = getattr(op, "__name__", type(op).__name__), dict(kwargs or {})
    host: Any = host_of(name, inputs)
    if isinstance(op, Kernel):
        options = _with_one_seed(op, inputs, options)
    if host.label == "PyTorch":
        inputs = tuple(
            host.adopt(name, [f"input {k}"], [x])[0] if _holds_tensors(host, x) else x
            for k, x in enumerate(inputs)
        )
    differentiates = any(getattr(x, "requires_grad", False) for x in inputs)
    if differentiates:
        # One tensor given twice must get a gradient for each place.
        inputs = tuple(
            x.detach().requires_grad_() if getattr(x, "requires_grad", False) else x for x in inputs
        )
    with host.xp.enable_grad() if differentiates else nullcontext():
        outputs = as_outputs(op(*inputs, **options))
    trial = _Trial(op, host, inputs, options, reference)
    tolerances = [tolerance_for(trial.precisions(output), rtol, atol) for output in outputs]
    got = [np.asarray(_plain(host, output)) for output in outputs]
    if trial.is_search:
        loosest = max(tolerances, key=lambda tolerance: tolerance.rtol)
        corpus = [value for key, value in trial.plain_options.items() if key in ("corpus", "y")]
        found = searches.CHECKS[name]([*trial.arrays, *corpus], trial.plain_options, got, loosest)
        return Report(name, found, None, ())
    values = _check_values(got, trial.expected(trial.arrays), tolerances)
    gradient = None
    if differentiates and values.checked:
        stored = [host.dtype_of(x) for x in (*inputs, *outputs) if hasattr(x, "requires_grad")]
        gradient = check_gradient(
            host,
            inputs,
            trial.arrays,
            outputs,
            lambda arrays, seed: trial.expected(arrays, 1, seed),
            tolerance_for(stored, rtol, atol).rtol,
        )
    has_loop = isinstance(op, Kernel) and trial.loop is op
    conflicts = find_conflicts(op, trial.arrays, trial.plain_options) if has_loop else ()
    return Report(name, values, gradient, conflicts)


def _with_one_seed(
    kernel: Kernel, inputs: Sequence[Any], options: dict[str, Any]
) -> dict[str, Any]:
    """The call and its reference must draw the same numbers."""
    operator = bind_functions(kernel._callee, inputs, options)[0].current()
    if not operator.draws:
        return options
    seed, options = seeding.take_seed(operator, options)
    name = seeding.SEED if "seed" in operator.option_names else "seed"
    return options | {name: 0 if seed is None else int(seeding.checked("verify", seed)) % 2**64}


class _Trial:
    """A call, and where its right answer comes from."""

    def __init__(
        self, op: Any, host: Host, inputs: Sequence[Any], options: dict[str, Any], reference: Any
    ) -> None:
        self.host, self.inputs, self.options = host, inputs, options
        self.arrays = [_plain(host, x) for x in inputs]
        self.plain_options = {
            name: _plain(host, value) if isinstance(value, host.array_type) else value
            for name, value in options.items()
        }
        self.reference, self.loop = reference, _loop_of(op)
        if reference is None and self.loop is None:
            self.reference = op.reference
        self.is_search = reference is None and is_builtin(op) and op.__name__ in searches.CHECKS

    def precisions(self, output: Any) -> list[str]:
        """The types that round this output: its own, and the one that arithmetic runs in."""
        own = _dtype_of(output)
        floats = [_dtype_of(x) for x in self.inputs if hasattr(x, "dtype")]
        floats = [PARTS.get(dtype, dtype) for dtype in floats if dtype in INEXACT]
        is_single = floats and "float64" not in floats and own in INEXACT
        return [own, "float32"] if is_single else [own]

    def expected(
        self, arrays: Sequence[Any], limit: int = MAX_ITEMS, seed: int = 0
    ) -> list[Picked]:
        if self.reference is None:
            return by_slow_loop(self.loop, arrays, self.plain_options, limit, seed)
        given = [
            self._like(widened(array), x) if isinstance(array, np.ndarray) else array
            for array, x in zip(arrays, self.inputs, strict=True)
        ]
        results = as_outputs(self.reference(*given, **_accepted(self.reference, self.options)))
        wholes = [np.asarray(_plain(self.host, result)) for result in results]
        return [Picked(whole.shape, np.arange(whole.size), whole.ravel()) for whole in wholes]

    def _like(self, array: Any, original: Any) -> Any:
        """A copy in the caller's library, which the reference is free to change."""
        is_numpy = self.host.xp is np or self.host.is_lazy
        like = next((x for x in self.inputs if isinstance(x, self.host.array_type)), original)
        return array.copy() if is_numpy else self.host.from_numpy(array.copy(), like)


def _dtype_of(array: Any) -> str:
    dtype = getattr(array, "dtype", type(array).__name__)
    return str(getattr(dtype, "name", dtype)).removeprefix("torch.")


def _plain(host: Host, operand: Any) -> Any:
    if operand is None or type(operand) in SCALARS:
        return operand
    own = host.to_numpy(operand) if isinstance(operand, host.array_type) else operand
    return as_numpy("verify", "an input", own)


def _holds_tensors(host: Host, operand: Any) -> bool:
    items = arrays_in(operand) if isinstance(operand, SEQUENCES) else []
    return any(isinstance(item, host.array_type) for item in items)


def _loop_of(op: Any) -> Any:
    """What runs as Python: itself, or the `reference` that a Taichi kernel may have."""
    if isinstance(op, Kernel):
        kernel: Any = op
        return kernel._wrapped.reference if op._callee.routes.external else op
    return op if is_builtin(op) else None


def _accepted(function: Any, options: Mapping[str, Any]) -> dict[str, Any]:
    try:
        parameters = inspect.signature(function).parameters
    except ValueError:
        return dict(options)
    takes_any = any(each.kind is each.VAR_KEYWORD for each in parameters.values())
    return {name: value for name, value in options.items() if takes_any or name in parameters}


def _check_values(
    got: Sequence[Any], expected: Sequence[Picked], tolerances: Sequence[Tolerance]
) -> Finding:
    shapes, wanted = [array.shape for array in got], [part.shape for part in expected]
    if shapes != wanted:
        return mismatch(f"expected results of shapes {wanted}, got {shapes}")
    findings = []
    for k, (array, part, tolerance) in enumerate(zip(got, expected, tolerances, strict=True)):
        allowed = tolerance.allowed(part.values.astype(np.result_type(part.values, np.float64)))
        what = "the result" if len(got) == 1 else f"output {k}"
        findings.append(compare(array.flat[part.places], part.values, allowed, part.position, what))
    return combined(findings)


def _check_arguments(
    op: Any, inputs: Sequence[Any], kwargs: Any, reference: Any, rtol: Any, atol: Any
) -> None:
    if reference is not None and not callable(reference):
        raise TypeError(
            f"verify: expected reference to be a function, got {type(reference).__name__}"
        )
    if not callable(op) or not (reference or is_builtin(op) or hasattr(op, "reference")):
        raise TypeError(
            f"verify: expected op to be a lanewise operator or kernel, got {op!r}; "
            "for any other function, pass reference="
        )
    if not inputs:
        raise TypeError("verify: expected the inputs after op, got none")
    if not isinstance(kwargs, Mapping | None):
        raise TypeError(f"verify: expected kwargs to be a dict, got {type(kwargs).__name__}")
    if kwargs and kwargs.get("out") is not None:
        raise TypeError("verify: expected only options in kwargs, got out; drop it")
    for name, value in (("rtol", rtol), ("atol", atol)):
        if not isinstance(value, numbers.Real | None):
            raise TypeError(f"verify: expected {name} to be a number, got {type(value).__name__}")
        if value is not None and not 0 <= float(value) < np.inf:
            raise ValueError(f"verify: expected {name} to be finite and at least 0, got {value}")
