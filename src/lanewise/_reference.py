"""Runs an operator's loop uncompiled, item by item, on NumPy arrays."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from lanewise._compiler.frontend.translate import Types, translate
from lanewise._compiler.reference import interpret, run_item
from lanewise._dtypes import COMPLEX, FLOATS, PARTS, value_type
from lanewise._errors import KernelError
from lanewise._hosts.numpy import NUMPY
from lanewise._operator import Call, Operator, Options
from lanewise._operator.abstract import AbstractCall, has_loop, result_dtype
from lanewise._operator.programs import types_of
from lanewise._signature import Shape


def run_reference(
    operator: Operator, inputs: Sequence[Any], options: Options, dtype: str
) -> list[Any]:
    """The outputs, with the shapes and types that the compiled loop gives."""
    options = operator.bind(options)
    dtypes = tuple(NUMPY.dtype_of(array) for array in inputs)
    if not all(has_loop(operator, own) for own in dtypes):
        AbstractCall(operator, Call(NUMPY, inputs, options, dtype))
        raise TypeError(f"{operator.name}: the loop does not run on {dtype}")
    types, shapes = types_of(operator, dtypes, dtype), [array.shape for array in inputs]
    found = operator.signature.resolve(operator.name, operator.parameters.inputs, shapes, options)
    sources = [
        np.broadcast_to(
            readable(array, loaded, types), (*found.batch, *array.shape[array.ndim - len(core) :])
        )
        for array, loaded, core in zip(inputs, types.loaded, operator.signature.inputs, strict=True)
    ]
    floating = np.dtype(value_type(types.compute or types.floating)).type
    function: Any = interpret(operator.source, floating, operator.arguments(options))
    with np.errstate(all="ignore"):
        try:
            operator = operator.completed(dtypes, dtype, options)
        except KernelError:
            # Python can run more than compiles, and seeing it run may be why the user is here.
            if 0 in found.batch:
                raise
            operator, function = _completed_by_trial(operator, function, found.batch, sources)
        signature, names = operator.signature, operator.parameters
        types = types_of(operator, dtypes, dtype)
        found = signature.resolve(operator.name, names.inputs, shapes, options)
        try:
            program = translate(operator.source, signature, types, operator.baked(options), True)
            finals = list(map(result_dtype, program.outputs, signature.outputs))
        except KernelError:
            finals = [told or types.floating for told in types.outputs]
        outputs = [
            np.zeros((*found.batch, *core), _held_as(final, floating, types))
            for core, final in zip(found.cores, finals, strict=True)
        ]
        for item in np.ndindex(found.batch):
            run_item(function, names, item, sources, outputs)
        return [out.astype(final, copy=False) for out, final in zip(outputs, finals, strict=True)]


def _completed_by_trial(
    operator: Operator, function: Any, batch: Shape, inputs: Sequence[Any]
) -> tuple[Operator, Any]:
    """The first item shows the outputs' shapes. The new function does not run that item again."""
    first: list[Any] = []
    run_item(
        lambda *x: first.append(function(*x)), operator.parameters, (0,) * len(batch), inputs, []
    )
    cores = tuple(map(np.shape, first[0] if isinstance(first[0], tuple) else first))
    return operator.with_outputs(cores), lambda *x: first.pop() if first else function(*x)


def readable(array: Any, loaded: str, types: Types) -> Any:
    """As the loop reads it. A Python float stays one, so that it does not widen what it meets."""
    is_wide = array.dtype == loaded and PARTS.get(loaded, loaded) == "float64"
    if is_wide and types.floating != "float64" and not types.compute:
        return array.astype(object)
    is_unsigned = array.dtype == np.uint64 and loaded == "int64" and not types.wraps
    return array if is_unsigned else array.astype(loaded, copy=False)


def _held_as(final: str, floating: Any, types: Types) -> Any:
    if final in PARTS and types.compute:
        return COMPLEX[types.compute]
    if final in FLOATS:
        return floating if types.compute else value_type(final)
    return final if final == "uint64" and not types.wraps else value_type(final)
