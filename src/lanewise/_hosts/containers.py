"""Lists, columns, frames and quantities as NumPy arrays, where `np.asarray` alone would mislead.

Their libraries are known by their attributes, and never imported.
"""

from __future__ import annotations

import sys
import warnings
from collections import deque
from itertools import chain
from typing import Any

import numpy as np

SEQUENCES = (list, tuple, deque)
_NUMBERS = (bool, int, float, complex, np.generic, range)
_MAX_AXES = 64
_COLUMNAR = ("pandas", "polars", "pyarrow")
# Up to here, float64 holds every integer.
_EXACT = 2**53


def warn(message: str) -> None:
    """Points at the first line outside lanewise, however deep the call has gone."""
    frame: Any = sys._getframe()
    level = 1
    while frame.f_back and frame.f_globals.get("__name__", "").startswith("lanewise."):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, UserWarning, stacklevel=level)


def packages_of(operand: Any) -> set[str]:
    """The top-level packages of its class and of those that it derives from."""
    return {base.__module__.partition(".")[0] for base in type(operand).__mro__}


def arrays_in(level: Any) -> list[Any]:
    """All that nested sequences hold, other than numbers."""
    found: list[Any] = []
    for depth in range(_MAX_AXES):
        kinds = set(map(type, level))
        if all(issubclass(kind, _NUMBERS) for kind in kinds):
            break
        if not all(issubclass(kind, SEQUENCES) for kind in kinds):
            found += [x for x in level if not isinstance(x, SEQUENCES + _NUMBERS)]
            level = [x for x in level if isinstance(x, SEQUENCES)]
        if depth > 3:
            # A list that holds itself twice would double each level.
            level = {id(x): x for x in level}.values()
        level = list(chain.from_iterable(level))
    return found


def as_numpy(function: str, name: str, operand: Any) -> np.ndarray[Any, Any]:
    operand = _unwrapped(function, name, operand)
    try:
        array = np.asarray(operand)
    except ValueError as error:
        raise ValueError(f"{function}: expected {name} to be rectangular, but {error}") from None
    if (array.dtype.kind in "USV" and array.dtype.name != "bfloat16") or (
        array.dtype == object and not array.ndim and not hasattr(operand, "__add__")
    ):
        found = type(operand).__name__ if array.dtype == object else f"dtype {array.dtype}"
        raise TypeError(f"{function}: expected {name} to be an array of numbers, got {found}")
    return array


def _unwrapped(function: str, name: str, operand: Any) -> Any:
    """The same numbers, in a form that `np.asarray` reads rightly."""
    if type(operand) is np.ndarray or isinstance(operand, _NUMBERS):
        return operand
    if isinstance(operand, SEQUENCES):
        is_plain = set(map(type, arrays_in(operand))) <= {np.ndarray}
        return operand if is_plain else [_row(function, name, x) for x in operand]
    packages = packages_of(operand)
    if "xarray" in packages and hasattr(operand, "variable"):
        return _unwrapped(function, name, operand.data)
    if isinstance(operand, np.ndarray) and hasattr(operand, "mask"):
        raise TypeError(
            f"{function}: expected {name} to be a plain array, got a masked array; "
            f"convert it with {name}.filled(np.nan)"
        )
    for method in ("toarray", "todense"):
        if hasattr(type(operand), method):
            raise TypeError(
                f"{function}: expected {name} to be a dense array, got a sparse one; "
                f"convert it with {name}.{method}()"
            )
    if not packages.isdisjoint(_COLUMNAR):
        if hasattr(type(operand), "collect"):
            raise TypeError(
                f"{function}: expected {name} to hold values, got a lazy frame; "
                f"convert it with {name}.collect()"
            )
        is_frame = hasattr(type(operand), "columns")
        return _frame(function, name, operand) if is_frame else _column(function, name, operand)
    _warn_of_units(function, name, operand)
    if "pint" in packages and hasattr(operand, "magnitude"):
        return _unwrapped(function, name, operand.magnitude)
    return operand


def _row(function: str, name: str, row: Any) -> Any:
    """pandas gives a row of nullable columns as objects."""
    found = _unwrapped(function, name, row)
    if found is row or getattr(found, "dtype", None) != np.dtype(object) or found.ndim != 1:
        return found
    values = [np.nan if type(x).__name__ in ("NAType", "NoneType") else x for x in found]
    if not all(isinstance(x, int | float | np.number | np.bool_) for x in values):
        return found
    if _is_beyond_exact(array := np.array(values)):
        _check_exact(function, name, values, "another value needs floats")
    return array


def _warn_of_units(function: str, name: str, operand: Any) -> None:
    """Text under these names is a file's note or a time's resolution, and no quantity's unit."""
    unit = getattr(operand, "units", getattr(operand, "unit", None))
    if not isinstance(unit, str | None) and str(unit) not in ("", "dimensionless"):
        warn(
            f"{function}: the units of {name} ({unit}) are dropped; convert the inputs to units "
            "that agree, and pass their plain values"
        )


def _frame(function: str, name: str, frame: Any) -> Any:
    if "pandas" not in packages_of(frame):
        columns = frame.get_columns() if "polars" in packages_of(frame) else frame.columns
    elif all(isinstance(dtype, np.dtype) for dtype in frame.dtypes):
        return frame
    else:
        columns = [column for _, column in frame.items()]
    arrays = [_column(function, name, column) for column in columns]
    if not arrays or any(array.dtype.kind not in "biuf" or array.ndim != 1 for array in arrays):
        return frame
    whole = np.stack(arrays).T
    for k, array in enumerate(arrays):
        if array.dtype.kind in "iu" and _is_beyond_exact(whole[:, k]):
            _check_exact(function, name, array.tolist(), "another column needs floats")
    return whole


def _column(function: str, name: str, column: Any) -> Any:
    """A missing value becomes NaN."""
    kind = getattr(column, "dtype", getattr(column, "type", None))
    if isinstance(kind, np.dtype | None):
        return _stacked(function, name, np.asarray(column))
    _warn_of_units(function, name, kind)
    array, label = _stacked(function, name, np.asarray(column)), str(kind).lower()
    if array.dtype == object and label.startswith("bool"):
        flags = [x if isinstance(x, bool | np.bool_) else np.nan for x in array]
        return np.array(flags, None if flags else bool)
    if not label.startswith(("float", "double")) and _is_beyond_exact(array):
        values = column.to_pylist() if hasattr(column, "to_pylist") else list(column)
        _check_exact(function, name, np.array(values, object).flat, "a missing value needs NaN")
    return array


def _stacked(function: str, name: str, cells: Any) -> Any:
    """A column whose cells are lists or arrays, as embeddings are kept, has one more axis."""
    if cells.dtype != object or cells.ndim != 1:
        return cells
    is_row = [isinstance(x, list | tuple | np.ndarray) for x in cells]
    if not any(is_row):
        return cells
    if not all(is_row):
        place = is_row.index(False)
        raise ValueError(
            f"{function}: expected a list in every row of {name}, got {cells[place]!r} in row "
            f"{place}; fill or drop it"
        )
    rows = [_stacked(function, name, x) if type(x) is np.ndarray else x for x in cells]
    return as_numpy(function, name, rows)


def _is_beyond_exact(array: Any) -> bool:
    return bool(array.dtype == np.float64 and (np.abs(array) >= _EXACT).any())


def _check_exact(function: str, name: str, values: Any, why: str) -> None:
    for value in values:
        if isinstance(value, int | np.integer) and int(float(value)) != int(value):
            raise ValueError(
                f"{function}: expected the integers of {name} to be exact in float64, since {why}, "
                f"got {value}; fill or drop what is missing, or convert {name} to floats yourself"
            )
