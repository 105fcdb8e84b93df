"""A call's shapes and types. They follow without any data, so lazy and fake arrays will do."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from functools import partial
from typing import Any

from lanewise._bounded import cached_property
from lanewise._compiler.ir import Array
from lanewise._compiler.specializer import Specializer
from lanewise._devices.job import Job, Layout, Pending
from lanewise._devices.lifting import Lift, choose_lift
from lanewise._dtypes import COMPLEX, ITEMSIZE, PARTS, value_type
from lanewise._operator import Call, HostProtocol, Operator, Summed
from lanewise._signature import Core, evaluate


class AbstractCall:
    def __init__(self, operator: Operator, call: Call, summed: Summed = ()) -> None:
        self.host = call.host
        self.options, self.dtype = call.options, call.dtype
        self.input_dtypes = tuple(self.host.dtype_of(array) for array in call.inputs)
        self.compiles = all(has_loop(operator, own) for own in (*self.input_dtypes, call.dtype))
        names, given = operator.parameters.inputs, [array.shape for array in call.inputs]
        if not self.compiles:
            _check_fallback(operator, self.input_dtypes)
        self.operator = operator = operator.completed(self.input_dtypes, call.dtype, call.options)
        found = operator.signature.resolve(operator.name, names, given, call.options)
        self.batch, self.sizes = found.batch, found.sizes
        for size in itertools.chain(*operator.earlier_outputs):
            self.sizes.setdefault(str(size), evaluate(size, {**call.options, **self.sizes}))
        summed = summed or ((),) * len(found.cores)
        self.summed = tuple(map(bool, summed))
        rank = len(self.batch)
        self.shapes = [
            (*(1 if axis - rank in axes else n for axis, n in enumerate(self.batch)), *core)
            for axes, core in zip(summed, found.cores, strict=True)
        ]
        self.dtypes = [call.dtype] * len(self.shapes)
        self.float_names = [
            name
            for name in operator.parameters.options
            if isinstance(call.options.get(name), float | complex)
        ]
        if self.compiles:
            self.key = operator.record_key(self.input_dtypes, call.dtype, call.options)
            known = operator.recalled(self.key, f"dtypes {self.summed}", self._result_dtypes)
            self.dtypes = list(known)

    @cached_property
    def specializer(self) -> Specializer:
        return self.operator.specializer(self.input_dtypes, self.dtype, self.options)

    def _result_dtypes(self) -> list[str]:
        outputs, cores = self.specializer.generic.outputs, self.operator.signature.outputs
        return list(map(result_dtype, outputs, cores, self.summed))

    def with_data(self, inputs: Sequence[Any], floats: Sequence[float] = ()) -> Call:
        options = self.options
        if floats:
            options = {**options, **dict(zip(self.float_names, floats, strict=True))}
        return Call(self.host, inputs, options, self.dtype)

    def lifted_passes(self, inputs: Sequence[Any]) -> int:
        """Of the loop that runs as one more batch axis, or 0 if none does."""
        layouts, on_cpu = self._layouts(inputs), not self.host.on_gpu(inputs[0])

        def passes() -> int:
            return lift.passes if (lift := self._lift(layouts, on_cpu)) else 0

        cores = [(layout.dtype, layout.core) for layout in layouts]
        question = f"lift {self.sizes} {cores} {on_cpu}"
        return int(self.operator.recalled(self.key, question, passes))

    def _lift(self, inputs: Sequence[Layout], on_cpu: bool) -> Lift | None:
        is_settled = self.operator.derivatives or self.operator.hints.schedule == "within"
        if is_settled or any(self.summed) or 0 in self.sizes.values():
            return None
        return choose_lift(self.specializer, self.sizes, inputs, on_cpu)

    def pending(self, arrays: Sequence[Any]) -> Pending | None:
        """The call on these arrays, if the disk cache may know it. It does not hold on to them."""
        if self.key is None:
            return None
        layouts = self._layouts(arrays)
        job = partial(self._job, layouts, not self.host.on_gpu(arrays[0]))
        key = f"{self.key} summed {self.summed}"
        return Pending(self.operator.name, key, self.batch, self.sizes, layouts, job)

    def job(self, arrays: Sequence[Any]) -> Job:
        """What a device runs for these arrays: the inputs, then the outputs."""
        return self._job(self._layouts(arrays), not self.host.on_gpu(arrays[0]))

    def _job(self, layouts: tuple[Layout, ...], on_cpu: bool) -> Job:
        specializer, batch = self.specializer, self.batch
        if lift := self._lift(layouts[: len(self.input_dtypes)], on_cpu):
            specializer, layouts = lift.specializer, lift.layouts(layouts)
            batch = (*batch, lift.passes)
        return Job(
            self.operator.name,
            specializer.program(self.sizes, math.prod(batch)),
            batch,
            self.sizes,
            layouts,
            self.summed,
            specializer.steps(self.sizes),
            self.operator.hints.schedule,
            specializer,
        )

    def _layouts(self, arrays: Sequence[Any]) -> tuple[Layout, ...]:
        cores = self.operator.signature.inputs + self.operator.signature.outputs
        pairs = zip(arrays, cores, strict=False)
        return tuple(_layout(self.host, x, len(core), len(self.batch)) for x, core in pairs)


def has_loop(operator: Operator, dtype: str) -> bool:
    return dtype in ITEMSIZE or (dtype in PARTS and operator.takes_complex)


def result_dtype(array: Array, core: Core, is_summed: bool = False) -> str:
    """A complex array is known by the axis of its parts."""
    dtype = value_type(array.type) if is_summed else array.dtype
    return COMPLEX[dtype] if len(array.shape) > len(core) else dtype


def _layout(host: HostProtocol, array: Any, core_rank: int, batch_rank: int) -> Layout:
    strides, own = host.strides(array), array.ndim - core_rank
    batch = [
        0 if length == 1 else stride
        for length, stride in zip(array.shape[:own], strides, strict=False)
    ]
    padded = (0,) * (batch_rank - own) + tuple(batch)
    dtype, core = host.dtype_of(array), strides[own:]
    if dtype in PARTS:
        dtype, core = PARTS[dtype], (*core, ITEMSIZE[PARTS[dtype]])
    return Layout(dtype, padded, core, host.is_swapped(array))


def _check_fallback(operator: Operator, dtypes: Sequence[str]) -> None:
    for name, dtype in zip(operator.parameters.inputs, dtypes, strict=True):
        is_number = dtype.startswith(("complex", "float", "object", "timedelta", "datetime"))
        if not has_loop(operator, dtype) and not (is_number and operator.routes.fallback):
            is_complex = "complex" in dtype and not operator.takes_complex
            advice = "pass its real and imaginary parts" if is_complex else "convert it first"
            raise TypeError(
                f"{operator.name}: expected {name} to hold bools, integers or floats of at most "
                f"64 bits, got {dtype}; {advice}"
            )
