"""Products of vectors and matrices."""

from typing import Any

import numpy as np

from lanewise._compiler.frontend.library.primitives import tabulate
from lanewise._compiler.frontend.registry import implements


def _dot(a: Any, b: Any) -> Any:
    total = np.result_type(a, b).type(0)
    for x, y in zip(a, b):  # noqa: B905
        total = np.add(total, np.multiply(x, y))
    return total


@implements("numpy.matmul")
def matmul(a: Any, b: Any) -> Any:
    a, b = np.asarray(a), np.asarray(b)
    if a.ndim == 0 or b.ndim == 0:
        raise ValueError("matmul needs arrays with at least one axis")
    if a.shape[-1] != b.shape[0 if b.ndim == 1 else -2]:
        raise ValueError(f"matmul: shapes {a.shape} and {b.shape} are not aligned")
    if b.ndim == 1:
        return tabulate(a.shape[:-1], lambda *i: _dot(a[i], b))[()]
    columns = np.swapaxes(b, -1, -2)
    if a.ndim == 1:
        return tabulate(columns.shape[:-1], lambda *i: _dot(a, columns[i]))
    batch = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    rows = np.broadcast_to(a, batch + a.shape[-2:])
    columns = np.broadcast_to(columns, batch + columns.shape[-2:])
    shape = (*batch, a.shape[-2], b.shape[-1])
    return tabulate(shape, lambda *i: _dot(rows[i[:-1]], columns[(*i[:-2], i[-1])]))
