"""NumPy's and SciPy's decompositions, with the signs that a kernel gives their vectors."""

from typing import Any

import numpy as np

from lanewise._compiler.frontend.library.linalg.matrices import sign_of

WITH_VECTORS = ("numpy.linalg.eigh", "numpy.linalg.svd", "scipy.linalg.eigh", "scipy.linalg.svd")


def _signs(rows: Any) -> Any:
    signs = np.ones((*rows.shape[:-1], 1), rows.dtype)
    for row in np.ndindex(rows.shape[:-1]):
        signs[row] = sign_of(rows[row])
    return signs


def with_our_signs(function: Any, *args: Any, **keywords: Any) -> Any:
    found = function(*args, **keywords)
    if not isinstance(found, tuple) or np.iscomplexobj(found[-1]):
        return found
    columns = (found[1] if len(found) == 2 else found[0]).mT
    signs = _signs(columns)
    if len(found) == 3:
        of_rows, k = _signs(found[2]), found[1].shape[-1]
        signs[..., :k, :] = of_rows[..., :k, :]
        found[2][...] *= of_rows
    columns *= signs
    return found
