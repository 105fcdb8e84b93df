"""The result types of a call that the array library computes, for lazy and tracing hosts."""

from typing import Any

import numpy as np

from lanewise._hosts.numpy import NUMPY
from lanewise._operator import Call, Operator


def fallback_dtypes(operator: Operator, call: Call) -> list[Any]:
    """Ask NumPy, since a date less a date is not a date, and a complex matrix's norm is real."""
    empties = [
        np.empty((0, *x.shape[len(x.shape) - len(core) :]), x.dtype)
        for x, core in zip(call.inputs, operator.signature.inputs, strict=True)
    ]
    found = NUMPY.run(operator, empties, None, call.options)
    return [result.dtype for result in (found if isinstance(found, tuple) else [found])]
