"""Runs an operator's loop uncompiled, item by item, on NumPy arrays."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from lanewise._compiler.frontend.translate import Types, translate
from lanewise._compiler.reference import interpret, run_item, thaw
from lanewise._dtypes import FLOATS, ITEMSIZE, value_type
from lanewise._errors import KernelError
from lanewise._hosts.numpy import NUMPY
from lanewise._operator import Call, Operator, Options
from lanewise._operator.abstract import AbstractCall


def run_reference(
    operator: Operator, inputs: Sequence[Any], options: Options, dtype: str
) -> list[Any]:
    """The outputs, with the shapes and types that the compiled loop gives."""
    options = operator.bind(options)
    dtypes = tuple(NUMPY.dtype_of(array) for array in inputs)
    if not all(own in ITEMSIZE for own in dtypes):
        AbstractCall(operator, Call(NUMPY, inputs, options, dtype))
        raise TypeError(f"{operator.name}: the loop does not run on {dtype}")
    signature, types = operator.signature, operator.types(dtypes, dtype)
    names = operator.parameters
    found = signature.resolve(
        operator.name, names.inputs, [array.shape for array in inputs], options
    )
    given = {name: options[name] for name in names.options}
    try:
        baked = {name: value for name, value in given.items() if not isinstance(value, float)}
        program = translate(operator.source, signature, types, baked, lenient=True)
        finals = [array.dtype for array in program.outputs]
    except KernelError:
        # Python can run more than compiles, and seeing it run may be why the user is here.
        finals = [told or types.floating for told in types.outputs]
    floating = np.dtype(value_type(types.compute or types.floating)).type
    sources = [
        np.broadcast_to(
            _readable(array, loaded, types), (*found.batch, *array.shape[array.ndim - len(core) :])
        )
        for array, loaded, core in zip(inputs, types.loaded, signature.inputs, strict=True)
    ]
    outputs = [
        np.zeros((*found.batch, *core), _held_as(final, floating, types))
        for core, final in zip(found.cores, finals, strict=True)
    ]
    given = {name: thaw(value, floating) for name, value in given.items()}
    function = partial(interpret(operator.source, floating), **given)
    with np.errstate(all="ignore"):
        for item in np.ndindex(found.batch):
            run_item(function, names, item, sources, outputs)
        return [out.astype(final, copy=False) for out, final in zip(outputs, finals, strict=True)]


def _readable(array: Any, loaded: str, types: Types) -> Any:
    """As the loop reads it. A Python float stays one, so that it does not widen what it meets."""
    if array.dtype == np.float64 and types.floating != "float64" and not types.compute:
        return array.astype(object)
    is_unsigned = array.dtype == np.uint64 and loaded == "int64" and not types.wraps
    return array if is_unsigned else array.astype(loaded, copy=False)


def _held_as(final: str, floating: Any, types: Types) -> Any:
    if final in FLOATS:
        return floating if types.compute else value_type(final)
    return final if final == "uint64" and not types.wraps else value_type(final)
