"""Gives one function to `lw.kernel`, and compares a batch with the function called item by item."""

import inspect
import re
import warnings
import zlib
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

import lanewise as lw
from benchmarks.public.sample import Function

# Enough for whole vectors and a remainder.
ITEMS = 37
# Sums may be reordered, so results agree to about half of their digits.
TOLERANCES = {np.dtype(np.float32): 1e-4}
TOLERANCE, FLOOR = 1e-8, 1e-3


class WrongResult(Exception):
    pass


def _shapes(side: str) -> list[list[str]]:
    return [[size for size in part.split(",") if size] for part in side[1:-1].split("),(")]


def _output_shapes(signature: str, inputs: list[np.ndarray]) -> list[tuple[int, ...]]:
    before, after = map(_shapes, signature.split("->"))
    sizes = {
        name: size
        for names, array in zip(before, inputs, strict=True)
        for name, size in zip(names, array.shape[1:], strict=True)
    }
    return [tuple(eval(formula, {}, sizes) for formula in formulas) for formulas in after]


class Trial:
    """Making one runs the plain function, and raises if the entry does not suit it."""

    def __init__(self, path: str, function: Callable[..., Any], entry: Function) -> None:
        if entry.bound or entry.bound_by_name:
            function = partial(function, *entry.bound, **entry.bound_by_name)
        self.function, self.entry = function, entry
        random = np.random.default_rng(zlib.crc32(path.encode()))
        self.inputs = [np.array([draw(random) for _ in range(ITEMS)]) for draw in entry.inputs]
        with warnings.catch_warnings(action="ignore"):
            results = [
                function(*(array[item].copy() for array in self.inputs), **entry.options)
                for item in range(ITEMS)
            ]
        shapes = _output_shapes(entry.signature, self.inputs)
        parts = zip(*results, strict=True) if len(shapes) > 1 else [results]
        self.expected = [np.array(part) for part in parts]
        if (found := [part.shape[1:] for part in self.expected]) != shapes:
            raise ValueError(f"{path}: returns shapes {found}, against {entry.signature}")
        if any(np.isfinite(part).mean() < 0.75 for part in self.expected):
            raise ValueError(f"{path}: too few of the results are finite to compare")

    def run(self) -> None:
        """Raises `WrongResult`, or whatever lanewise refuses the function with."""
        inputs = [array.copy() for array in self.inputs]
        with warnings.catch_warnings(action="ignore"):
            result = lw.kernel(self.entry.signature)(self.function)(*inputs, **self.entry.options)
        if not all(map(np.array_equal, inputs, self.inputs)):
            raise WrongResult("an input was changed")
        parts = result if len(self.expected) > 1 else [result]
        for number, (found, expected) in enumerate(zip(parts, self.expected, strict=True)):
            if found.shape != expected.shape:
                raise WrongResult(f"output {number} has shape {found.shape}, not {expected.shape}")
            agrees = _agreement(found, expected)
            if not agrees.all():
                item = np.argwhere(~agrees)[0][0]
                raise WrongResult(
                    f"output {number} of item {item} is {found[item].tolist()}, not "
                    f"{expected[item].tolist()}\ninputs: {[x[item].tolist() for x in inputs]}"
                )


def _agreement(found: np.ndarray, expected: np.ndarray) -> np.ndarray:
    if expected.dtype.kind in "biu":
        return found == expected
    tolerance = TOLERANCES.get(expected.dtype, TOLERANCE)
    # A result near zero is judged against the size of the others.
    floor = FLOOR * np.abs(expected[np.isfinite(expected)]).mean()
    return np.isclose(found, expected, tolerance, tolerance * floor, equal_nan=True)


def first_reason(error: Exception) -> str:
    """One line, with no folder of this machine in it."""
    lines = [line.strip() for line in inspect.cleandoc(str(error)).splitlines() if line.strip()]
    # A line that ends in a colon only introduces the reasons.
    reason = next((line for line in lines if not line.endswith(":")), "")
    reason = re.sub(r"[^\s\"'(]*[/\\]site-packages[/\\]| at 0x[0-9a-f]+", "", reason)
    is_expected = isinstance(error, lw.KernelError | WrongResult)
    return reason if is_expected else f"{type(error).__name__}: {reason}"
