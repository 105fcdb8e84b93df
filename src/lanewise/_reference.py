"""Runs an operator's loop uncompiled, item by item, on NumPy arrays."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from lanewise._compiler.frontend.translate import translate
from lanewise._compiler.reference import as_loaded, interpret
from lanewise._dtypes import ITEMSIZE, value_type
from lanewise._errors import KernelError
from lanewise._hosts.numpy import NUMPY
from lanewise._hosts.outline import Outline
from lanewise._operator import Call, Operator, Options


def run_reference(
    operator: Operator, inputs: Sequence[Any], options: Options, dtype: str
) -> list[Any]:
    """The outputs, with the shapes and types that the compiled loop gives."""
    options = operator.bind(options)
    dtypes = tuple(NUMPY.dtype_of(array) for array in inputs)
    if not all(own in ITEMSIZE for own in dtypes):
        Outline(operator, Call(NUMPY, inputs, options, dtype))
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
    function = interpret(operator.source, np.dtype(value_type(types.floating)).type)
    sources = [
        np.broadcast_to(
            _readable(array, loaded), (*found.batch, *array.shape[array.ndim - len(core) :])
        )
        for array, loaded, core in zip(inputs, types.loaded, signature.inputs, strict=True)
    ]
    outputs = [
        np.zeros((*found.batch, *core), value_type(final))
        for core, final in zip(found.cores, finals, strict=True)
    ]
    written = [as_loaded(out) for out, core in zip(outputs, found.cores, strict=True) if core]
    returned = [out for out, core in zip(outputs, found.cores, strict=True) if not core]
    with np.errstate(all="ignore"):
        for item in np.ndindex(found.batch):
            result = function(*(array[item] for array in sources + written), **given)
            values = () if result is None else result if isinstance(result, tuple) else (result,)
            if len(values) != len(returned):
                raise TypeError(
                    f"{operator.name}: expected it to return {len(returned)} numbers, "
                    f"got {result!r}"
                )
            for out, value in zip(returned, values, strict=True):
                out[item] = value
        return [out.astype(final, copy=False) for out, final in zip(outputs, finals, strict=True)]


def _readable(array: Any, loaded: str) -> Any:
    """As the loop reads it. NumPy's own bools do not add or subtract as Python's do."""
    return array.astype(object if loaded == "bool" else loaded, copy=False)
