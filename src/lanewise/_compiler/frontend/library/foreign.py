"""Functions of other libraries that real code calls on plain numbers and arrays."""

from typing import Any

import numpy as np

from lanewise._compiler.frontend.registry import implements


@implements("functools.reduce")
def reduce(function: Any, iterable: Any, *initial: Any) -> Any:
    if initial:
        total = initial[0]
        for element in iterable:
            total = function(total, element)
        return total
    elements = iterable if isinstance(iterable, (tuple, list, np.ndarray)) else list(iterable)
    if len(elements) == 0:
        raise TypeError("reduce() of empty iterable with no initial value")
    total = elements[0]
    for element in elements[1:]:
        total = function(total, element)
    return total


@implements("pandas.isna")
def isna(obj: Any) -> Any:
    return True if obj is None else np.isnan(obj)


@implements("pandas.notna")
def notna(obj: Any) -> Any:
    return False if obj is None else ~np.isnan(obj)


@implements("bottleneck.nansum")
def nansum(a: Any, axis: Any = None) -> Any:
    return np.nansum(a, axis=axis)


@implements("bottleneck.nanmean")
def nanmean(a: Any, axis: Any = None) -> Any:
    return np.nanmean(a, axis=axis)


@implements("bottleneck.nanstd")
def nanstd(a: Any, axis: Any = None, ddof: Any = 0) -> Any:
    return np.nanstd(a, axis=axis, ddof=ddof)


@implements("bottleneck.nanvar")
def nanvar(a: Any, axis: Any = None, ddof: Any = 0) -> Any:
    return np.nanvar(a, axis=axis, ddof=ddof)


@implements("bottleneck.nanmin")
def nanmin(a: Any, axis: Any = None) -> Any:
    return np.nanmin(a, axis=axis)


@implements("bottleneck.nanmax")
def nanmax(a: Any, axis: Any = None) -> Any:
    return np.nanmax(a, axis=axis)


@implements("bottleneck.nanargmin")
def nanargmin(a: Any, axis: Any = None) -> Any:
    return np.nanargmin(a, axis=axis)


@implements("bottleneck.nanargmax")
def nanargmax(a: Any, axis: Any = None) -> Any:
    return np.nanargmax(a, axis=axis)


@implements("bottleneck.nanmedian")
def nanmedian(a: Any, axis: Any = None) -> Any:
    return np.nanmedian(a, axis=axis)
