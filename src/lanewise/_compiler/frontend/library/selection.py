"""Finding the cells that are not zero."""

from typing import Any

import numpy as np

from lanewise._compiler.frontend.library.primitives import unset
from lanewise._compiler.frontend.registry import implements


@implements("numpy.nonzero ndarray.nonzero")
def nonzero(a: Any) -> Any:
    a = np.asarray(a)
    found, count = unset((a.ndim, a.size), np.int64), 0
    for cell in np.ndindex(a.shape):
        if a[cell]:
            for axis, index in enumerate(cell):
                found[axis, count] = index
            count += 1
    return tuple(found[:, :count])
