"""Runs a function on one item of a batch, with its inputs and outputs as a kernel has them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from lanewise._compiler import draws
from lanewise._compiler.frontend.forms import Parameters
from lanewise._compiler.reference.numbers import as_loaded


class _Cell(np.ndarray[Any, Any]):
    """An array with no axes that is also `w[0]`, as under Numba's `guvectorize`."""

    def __getitem__(self, index: Any) -> Any:
        return np.asarray(self)[None][index if index != () else 0]

    def __setitem__(self, index: Any, value: Any) -> None:
        np.asarray(self)[None][index] = value


def run_item(
    function: Callable[..., Any],
    parameters: Parameters,
    item: tuple[int, ...],
    inputs: Sequence[Any],
    outputs: Sequence[Any],
) -> None:
    """Fill one item of `outputs`, which start as zeros. The inputs have all the batch's axes."""
    if parameters.is_seeded:
        *key, first = map(int, inputs[-2][item])
        with draws.drawing_from(draws.Stream(key, first + int(inputs[-1][item]))):
            run_item(function, replace(parameters, is_seeded=False), item, inputs[:-2], outputs)
        return
    given = [as_loaded(array)[item] for array in inputs]
    given = [x.copy() if isinstance(x, np.ndarray) else x for x in given]
    if parameters.reads_cells:
        given = [x if np.ndim(x) else np.asarray(x).view(_Cell) for x in given]
    parts = list(zip((out[(*item, ...)] for out in outputs), parameters.written, strict=True))
    written = [as_loaded(part) if part.ndim else part.view(_Cell) for part, own in parts if own]
    returned = [part for part, is_written in parts if not is_written]
    result = function(*given, *written)
    is_one = len(returned) == 1 and (returned[0].ndim or not isinstance(result, tuple))
    is_several = isinstance(result, tuple | list) and not is_one
    values = () if result is None else result if is_several else (result,)
    if len(values) != len(returned):
        raise TypeError(f"expected it to return {len(returned)} outputs, got {result!r}")
    for part, value in zip(returned, values, strict=True):
        if np.shape(value) != part.shape:
            raise ValueError(
                f"it returns shape {np.shape(value)}, where the signature gives {part.shape}"
            )
        part[()] = value
