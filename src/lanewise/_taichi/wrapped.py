"""What stands in for a Taichi kernel's loop and its derivatives."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from lanewise._kernel import Kernel
from lanewise._operator import Derivative, Runner, broadcast_axes
from lanewise._operator.abstract import AbstractCall
from lanewise._signature import evaluate
from lanewise._taichi.launcher import Launcher, UnusableError
from lanewise._taichi.trial import fault_in_gradient


@dataclass(frozen=True)
class Wrapped:
    """Runs the kernel and its derivatives. `faults` says why Taichi's gradient is unusable."""

    launcher: Launcher
    reference: Kernel | None
    faults: dict[Any, str] = field(default_factory=dict)

    @property
    def name(self) -> str:
        return self.launcher.name

    def __call__(self, call: AbstractCall, _: Sequence[Any]) -> Runner:
        if call.host.label not in ("NumPy", "PyTorch"):
            raise TypeError(
                f"{self.name}: expected NumPy arrays or PyTorch tensors, which Taichi takes, got "
                f"{call.host.label} arrays; convert them with torch.as_tensor"
            )
        return partial(
            self._differentiate if call.operator.derivatives else self.launcher.compute, call
        )

    def _differentiate(self, call: AbstractCall, arrays: Sequence[Any], _: Sequence[float]) -> None:
        count = len(call.operator.signature.inputs)
        derivative, *further = call.operator.derivatives
        operands, targets = arrays[:count], arrays[count:]
        results: Sequence[Any]
        try:
            if further or not derivative.backward:
                raise UnusableError("Taichi gives only first derivatives, in reverse mode")
            if call.host.label != "PyTorch":
                raise UnusableError("Taichi gives gradients only for tensors")
            results = self._by_taichi(call, derivative, operands, targets)
        except UnusableError as error:
            results = self._by_reference(call, operands, targets, str(error))
        for target, result in zip(targets, results, strict=True):
            call.host.assign(target, result)

    def _by_reference(
        self, call: AbstractCall, operands: Sequence[Any], targets: Sequence[Any], fault: str
    ) -> Sequence[Any]:
        if self.reference is None:
            raise NotImplementedError(
                f"{self.name}: {fault}; give from_taichi a reference= made by lw.kernel, "
                "or supply the gradient with register_backward"
            ) from None
        operator = self.reference._callee.current()
        if operator.rules.backward is not None:
            raise NotImplementedError(
                f"{self.name}: {fault}, and its reference has a gradient from register_backward; "
                "register that function with this kernel too"
            )
        for derivative in call.operator.derivatives:
            operator = operator.derived(str(derivative))
        summed = [broadcast_axes(t.shape[: len(call.batch)], call.batch) for t in targets]
        options = {name: call.options[name] for name in call.options.keys() & operator.option_names}
        results = call.host.run(operator, operands, None, options, call.dtype, tuple(summed))
        return results if isinstance(results, tuple) else [results]

    def _by_taichi(
        self,
        call: AbstractCall,
        derivative: Derivative,
        operands: Sequence[Any],
        targets: Sequence[Any],
    ) -> list[Any]:
        count = len(self.launcher.signature.inputs)
        inputs = [self.launcher.rows(call, k, x) for k, x in enumerate(operands[:count])]
        given = zip(derivative.outputs, operands[count:], strict=True)
        seeds = {k: self.launcher.rows(call, count + k, gradient) for k, gradient in given}
        cores = [
            [evaluate(size, call.sizes) for size in core]
            for core in self.launcher.signature.outputs
        ]
        base = call.operator.base.specializer(call.input_dtypes[:count], call.dtype, call.options)
        blanks = [
            self.launcher.rows(
                call, count + k, call.host.empty(core, output.dtype, inputs[0]), False
            )
            for k, (core, output) in enumerate(zip(cores, base.generic.outputs, strict=True))
        ]
        key = (str(derivative), *((x.dtype, x.shape[1:]) for x in inputs))
        if key not in self.faults and len(inputs[0]):
            verdict = fault_in_gradient(self.launcher, inputs, blanks, derivative)
            if verdict is not None:
                self.faults[key] = verdict
        if fault := self.faults.get(key):
            raise UnusableError(fault)
        gradients = self.launcher.gradients(inputs, blanks, seeds)
        return [
            gradients[k].reshape(*call.batch, *inputs[k].shape[1:]).sum_to_size(target.shape)
            for k, target in zip(derivative.inputs, targets, strict=True)
        ]
