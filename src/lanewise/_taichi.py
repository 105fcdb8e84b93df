"""`lw.from_taichi`: a Taichi kernel behind the same call path as ours."""

from __future__ import annotations

import math
import os
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from lanewise._compiler.source import Source
from lanewise._dtypes import FLOATS, value_type
from lanewise._hosts.library import Runner
from lanewise._hosts.plan import Plan
from lanewise._kernel import Kernel, output_dtypes
from lanewise._operator import Step, Traits, broadcast_axes
from lanewise._signature import Signature, evaluate, parse

_MAX_ELEMENTS = 2**31 - 1
_KINDS = {"f": "float", "i": "int", "u": "uint"}
_TRIALS, _ELEMENTS_IN_TRIALS = 16, 2**22

# Taichi takes one call at a time, and hangs in the child of the process that started it.
_one_at_a_time = threading.RLock()
_user: int | None = None


def from_taichi(
    taichi_kernel: Any, signature: str, *, out_dtypes: Any = None, reference: Kernel | None = None
) -> Kernel:
    """Wrap a Taichi kernel, so that it takes any batch shape and layout and trains under PyTorch.

    The kernel takes its inputs, then its outputs, as `ti.types.ndarray` with one leading batch
    axis. Call `ti.init` first. Where Taichi has no gradient for it, or a wrong one, the derivative
    of `reference` is used: a `Kernel` that computes the same. `register_backward` overrides both.

    >>> import lanewise as lw
    >>> def wrap(flatten):  # made by @ti.kernel
    ...     return lw.from_taichi(flatten, "(n,n)->(n*(n+1)//2)")
    >>> wrap(len)
    Traceback (most recent call last):
    TypeError: from_taichi: expected a function made by @ti.kernel, got builtin_function_or_method
    """
    parsed = parse(signature)
    arguments = _arguments_of(taichi_kernel, parsed)
    if reference is not None and not isinstance(reference, Kernel):
        raise TypeError(
            f"from_taichi: expected reference to be made by lw.kernel, "
            f"got {type(reference).__name__}"
        )
    if reference is not None and _ranks(reference._callee.signature) != _ranks(parsed):
        raise ValueError(
            f"from_taichi: expected reference to have the signature {parsed}, "
            f"got {reference._callee.signature}"
        )
    declared = tuple(_declared_dtype(argument.annotation) for argument in arguments)
    told = output_dtypes("from_taichi", out_dtypes, parsed) or (None,) * len(parsed.outputs)
    outputs = tuple(a or b for a, b in zip(told, declared[len(parsed.inputs) :], strict=True))
    names = tuple(argument.name for argument in arguments)
    wrapped = _Wrapped(taichi_kernel, parsed, names, declared, reference)
    source = _stand_in(taichi_kernel._primal.func, names, parsed)
    return _TaichiKernel(source, parsed, Traits(out_dtypes=outputs, foreign=wrapped))


def _arguments_of(kernel: Any, signature: Signature) -> list[Any]:
    if not hasattr(kernel, "_primal"):
        raise TypeError(
            f"from_taichi: expected a function made by @ti.kernel, got {type(kernel).__name__}"
        )
    arguments = kernel._primal.arguments[hasattr(kernel, "_kernel_owner") :]
    count = len(signature.inputs) + len(signature.outputs)
    arrays = sum(type(argument.annotation).__name__ == "NdarrayType" for argument in arguments)
    if not len(arguments) == arrays == count:
        raise TypeError(
            f"from_taichi: expected a kernel with {count} ti.types.ndarray parameters, the inputs "
            f"and then the outputs of {signature}, got {arrays} among {len(arguments)} parameters"
        )
    return list(arguments)


def _ranks(signature: Signature) -> list[list[int]]:
    return [list(map(len, side)) for side in (signature.inputs, signature.outputs)]


def _declared_dtype(annotation: Any) -> str | None:
    """An array of vectors or matrices is declared by their elements' type."""
    if annotation.dtype is None:
        return None
    element = getattr(annotation.dtype, "dtype", annotation.dtype)
    short = element.to_string() if element is not None else ""
    return _KINDS[short[0]] + short[1:] if short[1:] in ("8", "16", "32", "64") else None


def _stand_in(function: Any, names: Sequence[str], signature: Signature) -> Source:
    """A loop that gives the operands their names and types, and is never meant to run."""
    has_axes = [True] * len(signature.inputs) + list(map(bool, signature.outputs))
    parameters = ", ".join(name for name, kept in zip(names, has_axes, strict=True) if kept)
    text = f"def loop({parameters}):\n    raise _Refusal('a Taichi kernel has no Python loop')\n"
    code, known = function.__code__, {"_Refusal": NotImplementedError}
    return Source(function.__name__, text, code.co_filename, code.co_firstlineno, known, {})


class _TaichiKernel(Kernel):
    def reference(self, /, *inputs: Any, **options: Any) -> Any:
        wrapped: Any = self._callee.traits.foreign
        if wrapped.reference is None:
            raise NotImplementedError(
                f"{self.__name__}: a Taichi kernel cannot run uncompiled; "
                "give from_taichi a reference="
            )
        return wrapped.reference.reference(*inputs, **options)

    def source(self, target: str, /, *inputs: Any, **options: Any) -> str:
        raise NotImplementedError(f"{self.__name__}: its code is made by Taichi, not by lanewise")


@dataclass(frozen=True)
class _Wrapped:
    """The kernel, or its derivative by `steps`. `faults` says why Taichi's gradient is unusable."""

    kernel: Any
    signature: Signature
    names: tuple[str, ...]
    declared: tuple[str | None, ...]
    reference: Kernel | None
    steps: tuple[str, ...] = ()
    faults: dict[Any, str | None] = field(default_factory=dict)

    @property
    def name(self) -> str:
        return str(self.kernel._primal.func.__name__)

    def derived(self, step: str) -> _Wrapped:
        return replace(self, steps=(*self.steps, step), faults={})

    def prepare(self, plan: Plan) -> Runner:
        if plan.library.label not in ("NumPy", "PyTorch"):
            raise TypeError(
                f"{self.name}: expected NumPy arrays or PyTorch tensors, which Taichi takes, got "
                f"{plan.library.label} arrays; convert them with torch.as_tensor"
            )
        return partial(self._differentiate if self.steps else self._compute, plan)

    def _compute(self, plan: Plan, arrays: Sequence[Any], _: Sequence[float]) -> None:
        count = len(self.signature.inputs)
        rows = [self._rows(plan, k, x, filled=k < count) for k, x in enumerate(arrays)]
        self._launch(self.kernel, rows)
        for target, result in zip(arrays[count:], rows[count:], strict=True):
            plan.library.assign(target, result.reshape(target.shape))

    def _rows(self, plan: Plan, position: int, array: Any, filled: bool = True) -> Any:
        """A contiguous copy with one batch axis, since Taichi may write even into its inputs."""
        library, declared = plan.library, self.declared[position]
        own = library.dtype_of(array)
        is_input = position < len(self.signature.inputs)
        if is_input and own in FLOATS and declared not in (None, *FLOATS):
            raise TypeError(
                f"{self.name}: expected {self.names[position]} to hold integers, as the Taichi "
                f"kernel declares, got {own}; convert it first"
            )
        usual = value_type(plan.dtype if is_input else own) if own in FLOATS else own
        rank = len((self.signature.inputs + self.signature.outputs)[position])
        shape = (*plan.batch, *array.shape[array.ndim - rank :])
        if math.prod(shape) > _MAX_ELEMENTS:
            raise ValueError(
                f"{self.name}: expected {self.names[position]} to have fewer than 2**31 elements, "
                f"which is all that Taichi can index, got shape {shape}; work in blocks"
            )
        rows = library.empty(shape, declared or ("uint8" if own == "bool" else usual), array)
        library.assign(rows, array if filled else 0)
        return rows.reshape(math.prod(plan.batch), *shape[len(plan.batch) :])

    def _launch(self, function: Callable[..., None], rows: Sequence[Any]) -> None:
        import taichi

        global _user
        if taichi.lang.impl.get_runtime().prog is None:
            raise RuntimeError(f"{self.name}: expected Taichi to be running; call ti.init() first")
        if _user not in (None, os.getpid()):
            raise RuntimeError(
                f"{self.name}: Taichi hangs in a forked process; start processes with 'spawn'"
            )
        _user = os.getpid()
        if len(rows[0]):
            with _one_at_a_time:
                if getattr(rows[0], "is_cuda", False):
                    import torch

                    # Taichi has a stream of its own.
                    torch.cuda.synchronize(rows[0].device)
                function(*rows)
                taichi.sync()

    def _differentiate(self, plan: Plan, arrays: Sequence[Any], _: Sequence[float]) -> None:
        count, step = len(plan.operator.signature.inputs), Step.parse(self.steps[0])
        operands, targets = arrays[:count], arrays[count:]
        fault = "Taichi gives only first derivatives, in reverse mode"
        results: Sequence[Any] = ()
        if len(self.steps) == 1 and step.backward:
            try:
                results = self._by_taichi(plan, step, operands, targets)
                fault = ""
            except _UnusableError as error:
                fault = str(error)
        if fault:
            results = self._by_reference(plan, operands, targets, fault)
        for target, result in zip(targets, results, strict=True):
            target.copy_(result)

    def _by_reference(
        self, plan: Plan, operands: Sequence[Any], targets: Sequence[Any], fault: str
    ) -> Sequence[Any]:
        if self.reference is None:
            raise NotImplementedError(
                f"{self.name}: {fault}; give from_taichi a reference= made by lw.kernel, "
                "or supply the gradient with register_backward"
            )
        operator = self.reference._callee.current()
        if operator.traits.backward is not None:
            raise NotImplementedError(
                f"{self.name}: {fault}, and its reference has a gradient from register_backward; "
                "register that function with this kernel too"
            )
        for step in self.steps:
            operator = operator.derived(step)
        summed = [broadcast_axes(t.shape[: len(plan.batch)], plan.batch) for t in targets]
        options = {name: plan.options[name] for name in plan.options.keys() & operator.option_names}
        host: Any = plan.library
        results = host.run(operator, operands, None, options, plan.dtype, tuple(summed))
        return results if isinstance(results, tuple) else [results]

    def _by_taichi(
        self, plan: Plan, step: Step, operands: Sequence[Any], targets: Sequence[Any]
    ) -> list[Any]:
        count = len(self.signature.inputs)
        inputs = [self._rows(plan, k, x) for k, x in enumerate(operands[:count])]
        given = zip(step.outputs, operands[count:], strict=True)
        seeds = {k: self._rows(plan, count + k, gradient) for k, gradient in given}
        cores = [[evaluate(size, plan.sizes) for size in core] for core in self.signature.outputs]
        base = plan.operator.base.recipe(plan.input_dtypes[:count], plan.dtype, plan.options)  # type: ignore[attr-defined]
        blanks = [
            self._rows(plan, count + k, plan.library.empty(core, output.dtype, inputs[0]), False)
            for k, (core, output) in enumerate(zip(cores, base.generic.outputs, strict=True))
        ]
        key = tuple((x.dtype, x.shape[1:]) for x in inputs)
        if key not in self.faults and len(inputs[0]):
            self._judge(key, inputs, blanks, step)
        if fault := self.faults.get(key):
            raise _UnusableError(fault)
        gradients = self._gradients(inputs, blanks, seeds)
        return [
            gradients[k].reshape(*plan.batch, *inputs[k].shape[1:]).sum_to_size(target.shape)
            for k, target in zip(step.inputs, targets, strict=True)
        ]

    def _gradients(
        self, inputs: Sequence[Any], outputs: Sequence[Any], seeds: dict[int, Any]
    ) -> list[Any]:
        """On tensors of its own, since Taichi adds into `.grad`. Fills `outputs`."""
        rows = [x.detach().requires_grad_(x.is_floating_point()) for x in (*inputs, *outputs)]
        self._launch(self.kernel, rows)
        for k, seed in seeds.items():
            rows[len(inputs) + k].grad = seed.clone()
        try:
            self._launch(self.kernel.grad, rows)
        except Exception as error:
            reason = str(error).strip().rpartition("] ")[2].partition("\n")[0].strip(". ")
            raise _UnusableError(f"Taichi cannot differentiate it ({reason})") from None
        return [x.grad if x.requires_grad else x.new_zeros(x.shape) for x in rows]

    def _judge(self, key: Any, inputs: Sequence[Any], outputs: Sequence[Any], step: Step) -> None:
        """Taichi is silently wrong where a kernel reads back what it wrote, so try it on a sample.

        Inputs only move a little towards zero, which keeps their signs and the indices they give.
        """
        size = sum(x[0].numel() for x in (*inputs, *outputs))
        trials = max(min(_TRIALS, _ELEMENTS_IN_TRIALS // max(size, 1)), 3)
        items = [k * len(inputs[0]) // trials for k in range(trials)]
        rng = np.random.default_rng(0)
        is_double = all(x.itemsize == 8 for x in (*inputs, *outputs) if x.is_floating_point())
        reach, rounding = (1e-5, 1e-15) if is_double else (4e-3, 5e-7)

        def noise(x: Any, low: float, high: float) -> Any:
            return x.new_tensor(rng.uniform(low, high, x.shape))

        def dot(pairs: Any) -> Any:
            return sum((a.double() * b).reshape(trials, a[0].numel()).sum(1) for a, b in pairs)

        points = [x[items] for x in inputs]
        moves = {}
        for k in step.inputs:
            points[k] *= 1 - reach * noise(points[k], 1, 2)
            moves[k] = points[k] * reach * noise(points[k], -1, 1)
        seeds = {k: noise(outputs[k][items], -1, 1) for k in step.outputs}

        def loss(distance: float) -> Any:
            moved = [x + distance * moves[k] if k in moves else x for k, x in enumerate(points)]
            results = [x[items] for x in outputs]
            self._launch(self.kernel, [*(x.clone() for x in moved), *results])
            return dot((results[k], seed) for k, seed in seeds.items())

        try:
            results = [x[items] for x in outputs]
            gradients = self._gradients([x.clone() for x in points], results, seeds)
        except _UnusableError as error:
            self.faults[key] = str(error)
            return
        claimed = dot((gradients[k], move) for k, move in moves.items())
        far, near = (loss(1) - loss(-1)) / 2, loss(0.5) - loss(-0.5)
        blur = rounding * dot((results[k].abs(), seed.abs()) for k, seed in seeds.items())
        doubt = 10 * (far - near).abs() + blur + 0.01 * far.abs()
        if ((claimed - far).abs() > doubt).sum() > trials / 2:
            self.faults[key] = "Taichi's gradient of it disagrees with finite differences"
        elif (far.abs() > doubt).any():
            self.faults[key] = None


class _UnusableError(Exception):
    """Taichi has no gradient for a kernel, or a wrong one."""
