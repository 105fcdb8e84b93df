"""NumPy arrays, and whatever `np.asarray` reads."""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Sequence
from functools import partial
from operator import attrgetter
from typing import Any

import numpy as np

from lanewise._devices.cpu.forking import no_fork
from lanewise._devices.job import Job, Pending
from lanewise._hosts import seeding
from lanewise._hosts.base import SCALARS, Host
from lanewise._hosts.containers import as_numpy
from lanewise._hosts.labels import Cores, check_labels
from lanewise._operator import Callee, Operator, Options, Runner

# An array's first field is its data pointer; NumPy's C interface fixes that. Reading it there is
# several times faster than `array.ctypes.data`, and a call's overhead is mostly such reads.
_WORD = ctypes.sizeof(ctypes.c_size_t)
_data_fields = ctypes.cast(object.__basicsize__, ctypes.POINTER(ctypes.c_size_t))
_layout_of = attrgetter("shape", "strides", "dtype")
_CALLS_BEFORE_A_SHORTCUT = 64
_PLAIN = frozenset({np.ndarray, *SCALARS})
_quiet_matmul = np.errstate(all="ignore")(np.matmul)


class NumpyHost(Host):
    label = "NumPy"
    array_type = np.ndarray
    xp = np
    shares_stacks = False

    def call(self, callee: Callee, inputs: Sequence[Any], out: Any, options: Options) -> Any:
        operator = callee.current()
        if operator.draws:
            return seeding.call(self, operator, inputs, out, options)
        if len(inputs) != len(operator.signature.inputs):
            operator.check_count(inputs)
        for operand in inputs:
            if type(operand) is not np.ndarray:
                operator, inputs = self._convert_again(operator, inputs)
                if out is None and (result := repeat(operator, inputs, options)) is not None:
                    return result
                break
        if out is not None:
            return self.run(operator, inputs, out, options)
        result = self.run(operator, inputs, None, options)
        calls = operator.plans["calls"] = operator.plans.get("calls", 0) + 1
        if not calls % _CALLS_BEFORE_A_SHORTCUT:
            operator.plans["shortcut"] = self._shortcut(operator, inputs, options)
        if type(result) is tuple:
            return tuple(array if array.ndim else array[()] for array in result)
        return result[()] if getattr(result, "ndim", 1) == 0 else result

    def _shortcut(self, operator: Operator, inputs: Sequence[Any], options: Options) -> Any:
        """For a call that is nothing but one short run of machine code into new arrays."""
        plan = operator.plans.get(self.plan_key(inputs, options))
        runner = plan and plan.runners.get(True)
        if plan is None or not isinstance(runner, _OnCpu) or plan.piece or any(plan.summed):
            return None
        with no_fork:
            from lanewise._hosts.shortcut import Shortcut

        launch = runner.launch
        if len(launch.dispatches) != 1 or not Shortcut.suits(launch.dispatches[0], launch.work):
            return None
        floats = [options.get(name, plan.options[name]) for name in plan.float_names]
        return Shortcut(launch.dispatches[0], inputs, plan.allocate, options, floats)

    def _convert_again(
        self, operator: Operator, inputs: Sequence[Any]
    ) -> tuple[Operator, list[Any]]:
        """`convert`, but modest Python numbers get the types that they got last time."""
        kinds: list[Any] = ["dtypes"]
        keeps_floats = operator.typing.promotes == "floats" and not operator.routes.external
        for x in inputs:
            if type(x) is np.ndarray or isinstance(x, np.number):
                kinds.append(x.dtype)
            elif (type(x) is float and (keeps_floats or -6e4 < x < 6e4)) or (
                type(x) is int and 0 <= x < 128
            ):
                kinds.append(type(x).__name__)
            else:
                return self.convert(operator, inputs)
        known = operator.plans.get(key := tuple(kinds))
        if known is None:
            variant, arrays = self.convert(operator, inputs)
            known = operator.plans[key] = variant, [x.dtype for x in arrays]
        return known[0], [*map(np.asarray, inputs, known[1])]

    def convert(self, operator: Operator, inputs: Sequence[Any]) -> tuple[Operator, list[Any]]:
        """Only here is it known which axes meet, for inputs that have labels."""
        if not _PLAIN.issuperset(map(type, inputs)):
            operator.check_count(inputs)
            names, cores = operator.parameters.inputs, operator.signature.inputs
            inputs = _converted(operator.name, names, inputs, cores)
        return super().convert(operator, inputs)

    def adopt(self, function: str, names: Sequence[str], operands: Sequence[Any]) -> list[Any]:
        is_plain = _PLAIN.issuperset(map(type, operands))
        return list(operands) if is_plain else _converted(function, names, operands, None)

    def describe(self, arrays: Sequence[Any]) -> tuple[Any, ...]:
        return (*map(_layout_of, arrays),)

    def dtype_of(self, array: Any) -> str:
        return _name(array.dtype)

    def strides(self, array: Any) -> tuple[int, ...]:
        return tuple(array.strides)

    def addresses(self, arrays: Sequence[Any]) -> list[int]:
        found = []
        for array in arrays:
            found.append(_data_fields[id(array) // _WORD])
        return found

    def promote(self, operands: Sequence[Any]) -> str:
        return _name(np.result_type(*(x if type(x) in SCALARS else x.dtype for x in operands)))

    def can_cast(self, dtype: str, out: Any) -> bool:
        if out.dtype.kind == "V":
            return bool(out.dtype.name == dtype)
        return out.dtype.kind in "biufcOmM" and bool(np.can_cast(dtype, out.dtype, "same_kind"))

    def scalar(self, value: Any, dtype: str, beside: Sequence[Any]) -> Any:
        with np.errstate(over="ignore"):
            return np.asarray(value, None if "time" in dtype else dtype)

    def allocator(self, shape: tuple[int, ...], dtype: str, like: Any) -> Callable[[], Any]:
        return partial(np.empty, shape, np.dtype(dtype))

    def astype(self, array: Any, dtype: str) -> Any:
        return array.astype(dtype, copy=False)

    def assign(self, out: Any, result: Any) -> None:
        with np.errstate(all="ignore"):
            out[...] = result

    def matmul(self, a: Any, b: Any, out: Any) -> Any:
        return _quiet_matmul(a, b, out)

    def solve(self, a: Any, b: Any) -> Any:
        from lanewise._hosts.stacks import solve_in_slices

        try:
            return solve_in_slices(a, b)
        except np.linalg.LinAlgError:
            return None

    def guard_higher_orders(
        self, name: str, gradients: Sequence[Any], used: Sequence[Any]
    ) -> list[Any]:
        """Nothing differentiates these again. Arithmetic on 0-d arrays has given scalars."""
        return [np.asarray(g) if isinstance(g, np.generic) else g for g in gradients]

    def is_swapped(self, array: Any) -> bool:
        return not array.dtype.isnative

    def is_writable(self, array: Any) -> bool:
        return bool(array.flags.writeable)

    def runs_directly(self, arrays: Sequence[Any], out: Any) -> bool:
        return self is NUMPY

    def follows_input_order(self) -> bool:
        return True

    def prepare(self, job: Job, like: Any) -> Runner:
        return _OnCpu(job)

    def prepare_pending(self, call: Pending, like: Any) -> Runner:
        return _OnCpu(call)


def repeat(operator: Operator, inputs: Sequence[Any], options: Options) -> Any:
    """The result, if the operator has a shortcut for this call, and otherwise None."""
    shortcut = operator.plans.get("shortcut")
    return shortcut and shortcut.attempt(inputs, options)


class _OnCpu:
    def __init__(self, call: Job | Pending) -> None:
        with no_fork:
            from lanewise._devices.cpu.recall import launch_of

        self.launch = launch_of(call)

    def __call__(self, arrays: Sequence[Any], floats: Sequence[float]) -> None:
        self.launch.run(NUMPY.addresses(arrays), floats)


def _converted(
    function: str, names: Sequence[str], operands: Sequence[Any], cores: Cores | None
) -> list[Any]:
    check_labels(function, names, operands, cores)
    # One object may stand for two inputs, as in `cosine_similarity(x)`.
    arrays: dict[int, Any] = {}
    for name, x in zip(names, operands, strict=True):
        if id(x) not in arrays:
            arrays[id(x)] = x if type(x) in _PLAIN else as_numpy(function, name, x)
    return [arrays[id(x)] for x in operands]


_names: dict[np.dtype[Any], str] = {}


def _name(dtype: np.dtype[Any]) -> str:
    """`dtype.name`, which NumPy works out afresh, in Python, every time."""
    if dtype.kind not in "biuf":
        return dtype.name
    return _names.get(dtype) or _names.setdefault(dtype, dtype.name)


NUMPY = NumpyHost()
