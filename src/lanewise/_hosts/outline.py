"""The shapes and types of a call's results. It reads no data: lazy and fake arrays will do."""

from __future__ import annotations

from collections.abc import Sequence

from lanewise._dtypes import ITEMSIZE, value_type
from lanewise._operator import Call, Operator, Summed


class Outline:
    def __init__(self, operator: Operator, call: Call, summed: Summed = ()) -> None:
        self.operator, self.library = operator, call.host
        self.options, self.dtype = call.options, call.dtype
        self.input_dtypes = tuple(self.library.dtype_of(array) for array in call.inputs)
        self.compiles = all(dtype in ITEMSIZE for dtype in (*self.input_dtypes, call.dtype))
        names, given = operator.parameters.inputs, [array.shape for array in call.inputs]
        if not self.compiles:
            _check_fallback(operator, self.input_dtypes)
        found = operator.signature.resolve(operator.name, names, given, call.options)
        self.batch, self.sizes = found.batch, found.sizes
        summed = summed or ((),) * len(found.cores)
        self.summed = tuple(map(bool, summed))
        rank = len(self.batch)
        self.shapes = [
            (*(1 if axis - rank in axes else n for axis, n in enumerate(self.batch)), *core)
            for axes, core in zip(summed, found.cores, strict=True)
        ]
        self.dtypes = [call.dtype]
        if self.compiles:
            self.recipe = operator.recipe(self.input_dtypes, call.dtype, call.options)
            self.dtypes = [
                value_type(array.type) if axes else array.dtype
                for array, axes in zip(self.recipe.generic.outputs, summed, strict=True)
            ]


def _check_fallback(operator: Operator, dtypes: Sequence[str]) -> None:
    for name, dtype in zip(operator.parameters.inputs, dtypes, strict=True):
        is_number = dtype.startswith(("complex", "float", "object", "timedelta", "datetime"))
        if dtype not in ITEMSIZE and not (is_number and operator.traits.fallback):
            is_complex = "complex" in dtype
            advice = "pass its real and imaginary parts" if is_complex else "convert it first"
            raise TypeError(
                f"{operator.name}: expected {name} to hold bools, integers or floats of at most "
                f"64 bits, got {dtype}; {advice}"
            )
