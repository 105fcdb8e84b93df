"""Distinct values, and arrays as sets of them."""

from typing import Any

import numpy as np

from lanewise._compiler.frontend.library.primitives import each, load, store, unset, unsupported
from lanewise._compiler.frontend.registry import implements


@implements("numpy.unique")
def unique(
    ar: Any,
    return_index: Any = False,
    return_inverse: Any = False,
    return_counts: Any = False,
    axis: Any = None,
    *,
    equal_nan: Any = True,
) -> Any:
    ar = np.asarray(ar)
    if axis is not None and ar.ndim != 1:
        unsupported("unique takes no axis in a kernel; order the rows with np.lexsort")
    line = ar.flatten()
    order: Any = np.argsort(line) if return_index or return_inverse else None
    ordered = np.sort(line) if order is None else line[order]
    starts, inverse, count = unset(len(line) + 1, np.int64), unset(len(line), np.int64), 0
    for k, x in enumerate(ordered):
        before = load(ordered, max(k - 1, 0))
        store(starts, count, k)
        count += int((k == 0) | ((x != before) & ((before == before) | (not equal_nan))))
        if order is not None:
            store(inverse, load(order, k), count - 1)
    store(starts, count, len(line))
    firsts = starts[:-1][:count]
    found: Any = (ordered[firsts],)
    found += (order[firsts],) if return_index else ()
    found += (inverse.reshape(ar.shape),) if return_inverse else ()
    found += (starts[1:][:count] - firsts,) if return_counts else ()
    return found if len(found) > 1 else found[0]


@implements("numpy.isin")
def isin(element: Any, test_elements: Any, assume_unique: Any = False, invert: Any = False) -> Any:
    others = np.asarray(test_elements)
    return np.asarray(each(lambda x: np.any(others == x) != invert, element))


@implements("numpy.union1d")
def union1d(ar1: Any, ar2: Any) -> Any:
    return unique(np.concatenate((ar1, ar2), None))


@implements("numpy.intersect1d")
def intersect1d(ar1: Any, ar2: Any, assume_unique: Any = False) -> Any:
    own = unique(ar1)
    return own[isin(own, ar2)].astype(np.result_type(own, np.asarray(ar2)))


@implements("numpy.setdiff1d")
def setdiff1d(ar1: Any, ar2: Any, assume_unique: Any = False) -> Any:
    own = np.asarray(ar1).flatten() if assume_unique else unique(ar1)
    return own[isin(own, ar2, invert=True)]
