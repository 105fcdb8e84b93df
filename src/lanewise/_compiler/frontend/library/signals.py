"""Convolutions and windows."""

import math
from typing import Any

import numpy as np

from lanewise._compiler.frontend.library.primitives import load, pick, tabulate
from lanewise._compiler.frontend.library.products import conjugated
from lanewise._compiler.frontend.registry import implements


def _slid(a: Any, v: Any, mode: str, leans_right: Any) -> Any:
    """Part of the full convolution. Where "same" cannot be centred, it may lean to the right."""
    if mode not in ("full", "same", "valid"):
        raise ValueError(f"mode must be one of 'valid', 'same', or 'full' (got {mode!r})")
    if a.ndim != 1 or v.ndim != 1 or len(a) == 0 or len(v) == 0:
        raise ValueError(f"expected two rows that are not empty, got shapes {a.shape} {v.shape}")
    own, short, long = np.result_type(a, v), min(len(a), len(v)), max(len(a), len(v))
    if mode == "full":
        start, size = 0, len(a) + len(v) - 1
    elif mode == "same":
        start, size = (short - 1 + int(leans_right)) // 2, long
    else:
        start, size = short - 1, long - short + 1

    def cell(i: Any) -> Any:
        k, total = start + i, own.type(0)
        first = max(k - len(v) + 1, 0)
        for j in range(short if mode == "valid" else min(k + 1, len(a)) - first):
            total = np.add(total, np.multiply(load(a, first + j), load(v, k - first - j)))
        return total

    return tabulate(size, cell)


@implements("numpy.convolve")
def convolve(a: Any, v: Any, mode: str = "full") -> Any:
    return _slid(np.atleast_1d(a), np.atleast_1d(v), mode, False)


@implements("numpy.correlate")
def correlate(a: Any, v: Any, mode: str = "valid") -> Any:
    a, v = np.asarray(a), np.asarray(v)
    return _slid(a, np.flip(conjugated(v)), mode, a.size < v.size)


def _window(size: Any, shape: Any) -> Any:
    """`shape` is given from -1 to 1."""
    own = np.result_type(float)

    def cell(i: Any) -> Any:
        return own.type(pick(size == 1, 1, shape((2 * i + 1 - size) / max(size - 1, 1))))

    return tabulate(max(size, 0), cell)


@implements("numpy.hanning")
def hanning(M: Any) -> Any:
    return _window(M, lambda t: 0.5 + 0.5 * math.cos(math.pi * t))


@implements("numpy.hamming")
def hamming(M: Any) -> Any:
    return _window(M, lambda t: 0.54 + 0.46 * math.cos(math.pi * t))


@implements("numpy.blackman")
def blackman(M: Any) -> Any:
    return _window(M, lambda t: 0.42 + 0.5 * math.cos(math.pi * t) + 0.08 * math.cos(math.tau * t))


@implements("numpy.bartlett")
def bartlett(M: Any) -> Any:
    return _window(M, lambda t: 1 - abs(t))


def _frequencies(turns: Any, n: Any, d: Any) -> Any:
    if n == 0:
        raise ZeroDivisionError("there are no frequencies for a window of 0")
    return (turns * (1.0 / (n * d))).astype(float)


@implements("numpy.fft.fftfreq")
def fftfreq(n: Any, d: Any = 1.0) -> Any:
    return _frequencies(tabulate(n, lambda i: pick(2 * i < n, i, i - n)), n, d)


@implements("numpy.fft.rfftfreq")
def rfftfreq(n: Any, d: Any = 1.0) -> Any:
    return _frequencies(np.arange(n // 2 + 1), n, d)
