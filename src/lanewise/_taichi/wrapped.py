"""What stands in for a Taichi kernel's loop and its derivatives."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from lanewise._hosts.library import Runner
from lanewise._hosts.plan import Plan
from lanewise._kernel import Kernel
from lanewise._operator import Step, broadcast_axes
from lanewise._signature import evaluate
from lanewise._taichi.launcher import Launcher, UnusableError
from lanewise._taichi.trial import fault_in_gradient


@dataclass(frozen=True)
class Wrapped:
    """The kernel, or its derivative by `steps`. `faults` says why Taichi's gradient is unusable."""

    launcher: Launcher
    reference: Kernel | None
    steps: tuple[str, ...] = ()
    faults: dict[Any, str] = field(default_factory=dict)

    @property
    def name(self) -> str:
        return self.launcher.name

    def derived(self, step: str) -> Wrapped:
        return replace(self, steps=(*self.steps, step), faults={})

    def prepare(self, plan: Plan) -> Runner:
        if plan.library.label not in ("NumPy", "PyTorch"):
            raise TypeError(
                f"{self.name}: expected NumPy arrays or PyTorch tensors, which Taichi takes, got "
                f"{plan.library.label} arrays; convert them with torch.as_tensor"
            )
        return partial(self._differentiate if self.steps else self.launcher.compute, plan)

    def _differentiate(self, plan: Plan, arrays: Sequence[Any], _: Sequence[float]) -> None:
        count, step = len(plan.operator.signature.inputs), Step.parse(self.steps[0])
        operands, targets = arrays[:count], arrays[count:]
        fault = "Taichi gives only first derivatives, in reverse mode"
        results: Sequence[Any] = ()
        if len(self.steps) == 1 and step.backward:
            try:
                results = self._by_taichi(plan, step, operands, targets)
                fault = ""
            except UnusableError as error:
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
        count = len(self.launcher.signature.inputs)
        inputs = [self.launcher.rows(plan, k, x) for k, x in enumerate(operands[:count])]
        given = zip(step.outputs, operands[count:], strict=True)
        seeds = {k: self.launcher.rows(plan, count + k, gradient) for k, gradient in given}
        cores = [
            [evaluate(size, plan.sizes) for size in core]
            for core in self.launcher.signature.outputs
        ]
        base = plan.operator.base.specializer(plan.input_dtypes[:count], plan.dtype, plan.options)  # type: ignore[attr-defined]
        blanks = [
            self.launcher.rows(
                plan, count + k, plan.library.empty(core, output.dtype, inputs[0]), False
            )
            for k, (core, output) in enumerate(zip(cores, base.generic.outputs, strict=True))
        ]
        key = tuple((x.dtype, x.shape[1:]) for x in inputs)
        if key not in self.faults and len(inputs[0]):
            verdict = fault_in_gradient(self.launcher, inputs, blanks, step)
            if verdict is not None:
                self.faults[key] = verdict
        if fault := self.faults.get(key):
            raise UnusableError(fault)
        gradients = self.launcher.gradients(inputs, blanks, seeds)
        return [
            gradients[k].reshape(*plan.batch, *inputs[k].shape[1:]).sum_to_size(target.shape)
            for k, target in zip(step.inputs, targets, strict=True)
        ]
