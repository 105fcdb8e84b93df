"""Small steps that the decompositions share. Vectors are kept as rows, so they are contiguous."""

from typing import Any

import numpy as np

from lanewise._compiler.frontend.library.primitives import (
    add_product,
    exponent_of,
    float_type,
    power_of_two,
    tabulate,
    unset,
)

# Entries that are this close in size tie for the largest, whatever the rounding.
_TIE = 0.999


def limits_of(x: Any) -> Any:
    """Those of the type that it is computed in. Its `dtype` may be that of a narrower input."""
    return np.finfo(float_type(x.dtype))


def copied(a: Any) -> Any:
    out = unset(a.shape, a.dtype)
    for i in range(a.shape[0]):
        for j in range(a.shape[1]):
            out[i, j] = a[i, j]
    return out


def identity(rows: Any, columns: Any, dtype: Any) -> Any:
    out = unset((rows, columns), dtype)
    for i in range(rows):
        for j in range(columns):
            out[i, j] = i == j
    return out


def mirrored(a: Any, upper: bool) -> Any:
    """The symmetric matrix that one triangle of `a` stands for."""
    n = len(a)
    out, lower = unset((n, n), a.dtype), a.T if upper else a
    for i in range(n):
        for j in range(i + 1):
            out[i, j] = out[j, i] = lower[i, j]
    return out


def transposed_if(condition: Any, a: Any) -> Any:
    m, n = a.shape
    shape = (n if condition else m, m if condition else n)
    return tabulate(shape, lambda i, j: a[j, i] if condition else a[i, j])


def product(a: Any, b: Any) -> Any:
    out = unset((a.shape[0], b.shape[1]), a.dtype)
    for i in range(a.shape[0]):
        for j in range(b.shape[1]):
            total = a.dtype.type(0)
            for k in range(a.shape[1]):
                total += a[i, k] * b[k, j]
            out[i, j] = total
    return out


def swap_rows(a: Any, i: Any, k: Any, start: Any = 0) -> None:
    for j in range(start, a.shape[1]):
        a[i, j], a[k, j] = a[k, j], a[i, j]


def survey(row: Any, largest: Any, spoiled: Any) -> Any:
    """The largest size so far, and `spoiled`, which stays 0 until a NaN or an infinity comes."""
    for x in row:
        largest = max(largest, abs(x))
        spoiled = add_product(spoiled, x, 0)
    return largest, spoiled


def survey_all(a: Any) -> Any:
    largest = spoiled = a.dtype.type(0)
    for row in a:
        largest, spoiled = survey(row, largest, spoiled)
    return largest, spoiled


def shift_into_band(largest: Any) -> Any:
    """The least power of two that brings a size to where products and quotients of two are safe."""
    band, exponent = limits_of(largest).maxexp // 3, exponent_of(largest)
    return min(max(exponent, -band), band) - exponent


def normalize(a: Any) -> Any:
    """Scale the largest entry to about 2**11, where neither eps**4 nor its fourth power overflows.

    Gives the factor that, applied twice, undoes this, and `spoiled`.
    """
    largest, spoiled = survey_all(a)
    half = 5 - exponent_of(np.sqrt(largest) if largest > 0 else 1)
    factor = power_of_two(half)
    for i in range(a.shape[0]):
        for j in range(a.shape[1]):
            a[i, j] = a[i, j] * factor * factor
    return power_of_two(-half), spoiled


def times_power(x: Any, exponent: Any) -> Any:
    """x * 2**exponent, for an x near 1 and any whole exponent."""
    limit = limits_of(x).maxexp - 2
    last = min(max(exponent, -limit), limit)
    return x * power_of_two(min(max(exponent - last, -limit), limit)) * power_of_two(last)


def split(x: Any) -> Any:
    """m and e, with x = m * 2**e and m near 1."""
    exponent = exponent_of(abs(x))
    return x * power_of_two(-exponent), exponent


def sign_of(vector: Any) -> Any:
    """That of the first among its largest entries."""
    largest = chosen = vector.dtype.type(0)
    for x in vector:
        largest = max(largest, abs(x))
    least = largest * _TIE
    for i in range(len(vector) - 1, -1, -1):
        x = vector[i]
        chosen = x if abs(x) >= least else chosen
    return np.copysign(vector.dtype.type(1), chosen)


def sort_with_rows(keys: Any, *matrices: Any) -> None:
    """Ascending. Each swap is under a test of its indices, which lanes need to be the same."""
    for i in range(len(keys) - 1):
        least, place = keys[i], i
        for j in range(i + 1, len(keys)):
            key = keys[j]
            place = j if key < least else place
            least = min(least, key)
        for j in range(i + 1, len(keys)):
            if j == place:
                keys[i], keys[j] = keys[j], keys[i]
                for matrix in matrices:
                    swap_rows(matrix, i, j)
