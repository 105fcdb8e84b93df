"""Loops that mark, a bit for each pair, the rows of a block that may reach each query's level.

Queries lie across the lanes and a row's cells are broadcast, so rows are read as they lie. With
`digits` of 2 or 4, both sides are first rounded to so many integers in each 32 bits.

A row x is then a r + e, for a step a and integers r, where no cell of e is past a / 2. A query y is
b t + f, where f is known. With |y|1 for the sum of magnitudes, and d cells,

    x.y = a b (r.t) + e.y + a r.f <= a (b (r.t) + (|y|1 + sqrt(d) |f|) / 2) + |x| |f|

The sum r.t is exact. `_HALF` covers the rounding of a step, and `float_margin` times |x| |y| all
other roundings. A cosine or a distance follows from x.y as in `bounds`.
"""

import math
from typing import Any

import numpy as np

from lanewise._compiler.frontend.library.primitives import unset
from lanewise._compiler.primitives import (
    add_pair_products,
    add_quad_products,
    bits_and,
    bits_shl,
    bits_xor,
    from_int_bits,
    multiply_add,
)
from lanewise._ops import norms
from lanewise._search.bounds import centred, length_of, of_sum, screening

# A float32 holds this many yes-or-no answers exactly.
WORD_BITS = 24
# Past these widths, a sum of products could leave 32 bits, or its rounding the margin.
MAX_BYTE_WIDTH, MAX_WIDTH = 2**14, 2**20
_HALF = 0.52
# A row's length in int16. This is below the largest by more than the row's own error.
_LENGTH_IN_STEPS = 32700.0
# A row's largest cell in bytes. The multiplier takes the rows unsigned, so they have an offset.
_LARGEST_IN_STEPS, _OFFSET = 127.0, 128.0
_SIGNS = float(np.uint32(0x80808080).view(np.float32))
_LEAST_STEP = 2.0**-60


def _measure(x: Any, centre: Any, metric: str, digits: int) -> Any:
    """The step, the length and the sum of squares."""
    squares = largest = np.float32(0)
    for i in range(len(x)):
        cell = centred(x, centre, i, metric)
        squares += cell * cell
        largest = max(largest, abs(cell))
    length = np.float32(length_of(x, squares, metric))
    step = largest * (1 / _LARGEST_IN_STEPS) if digits == 4 else length * (1 / _LENGTH_IN_STEPS)
    return max(step, _LEAST_STEP), length, squares


def _rounder(digits: int) -> float:
    """Adding this rounds to an integer, which is then the low bits of the sum."""
    return 2.0**23 + _OFFSET if digits == 4 else 1.5 * 2**23


def _word(cell: Any, factor: Any, digits: int) -> Any:
    word = bits_and(multiply_add(cell(0), factor, _rounder(digits)), 2 ** (32 // digits) - 1)
    for k in range(1, digits):
        rounded = multiply_add(cell(k), factor, _rounder(digits))
        word = bits_xor(word, bits_shl(rounded, 32 // digits * k))
    return word


def _round(x: Any, centre: Any, factor: Any, out: Any, metric: str, digits: int) -> None:
    """Word i holds cell i of each half or quarter. One more holds the cells that are left over."""
    count, last = len(x) // digits, len(x) - 1
    for i in range(count):
        out[i] = _word(lambda k, i=i: centred(x, centre, k * count + i, metric), factor, digits)

    def left_over(k: int) -> Any:
        place = digits * count + k
        return centred(x, centre, min(place, last), metric) if place <= last else 0.0

    if count < len(out):
        out[count] = _word(left_over, factor, digits)


def _rounded_query(
    y: Any, centre: Any, out: Any, terms: Any, *, margin: float, metric: str, digits: int
) -> None:
    """`terms` are b, what is added to b (r.t), what |x| is multiplied by, and the squares."""
    step, length, squares = _measure(y, centre, metric, digits)
    factor = 1 / step
    _round(y, centre, factor, out, metric, digits)
    if digits == 4:
        for i in range(len(out)):
            out[i] = bits_xor(out[i], _SIGNS)
    magnitude = total = error = np.float64(0)
    for i in range(len(y)):
        cell = centred(y, centre, i, metric)
        kept = np.float64(multiply_add(cell, factor, _rounder(digits)) - _rounder(digits)) * step
        magnitude += abs(cell)
        total += kept
        error += (cell - kept) * (cell - kept)
    error, scale = np.sqrt(error), 1 / length if metric == "cosine" else 1.0
    offset = _OFFSET * total if digits == 4 else 0.0
    terms[0] = step * scale
    terms[1] = (_HALF * (magnitude + math.sqrt(len(y)) * error) - offset) * scale
    terms[2] = (error * (1 + margin) + margin * length) * scale
    terms[3] = (1 - margin) * squares


def _mark(
    queries: Any, levels: Any, own_levels: Any, out: Any, add: Any, bound: Any,
    at_once: int, mutual: bool,
) -> None:  # fmt: skip
    """Bit r of word q says that row r may reach query q's level or, if `mutual`, its own."""
    for group in range(WORD_BITS // at_once):
        top = group * at_once
        for q in range(len(out)):
            sums = np.zeros(at_once)
            for i in range(len(queries)):
                for r in range(at_once):
                    sums[r] = add(sums[r], top + r, i, queries[i, q])
            bits = np.float32(0)
            for r in range(at_once):
                level = min(levels[q], own_levels[top + r]) if mutual else levels[q]
                bits = bits if bound(sums[r], top + r, q) < level else bits + (1 << r)
            out[q] = out[q] + bits * (1 << top) if group else bits


def _mark_rounded(
    rows: Any, centre: Any, queries: Any, terms: Any, levels: Any, own_levels: Any, out: Any, *,
    margin: float, metric: str, digits: int, pitch: int, at_once: int, mutual: bool,
) -> None:  # fmt: skip
    """With rows of words a known `pitch` apart, one register addresses them all."""
    words, own = unset((WORD_BITS, pitch), np.float32), unset((WORD_BITS, 3), np.float32)
    for r in range(WORD_BITS):
        step, length, squares = _measure(rows[r], centre, metric, digits)
        _round(rows[r], centre, 1 / step, words[r, : len(queries)], metric, digits)
        scale = 1 / length if metric == "cosine" else 2.0 if metric == "euclidean" else 1.0
        own[r, 0], own[r, 1], own[r, 2] = step * scale, length * scale, (margin - 1) * squares

    def add(total: Any, r: Any, i: Any, cells: Any) -> Any:
        multiply = add_quad_products if digits == 4 else add_pair_products
        return multiply(total, words[r, i], cells)

    def bound(total: Any, r: Any, q: Any) -> Any:
        rest = terms[2, q] if metric == "cosine" else own[r, 1] * terms[2, q]
        if metric == "euclidean":
            rest = multiply_add(own[r, 1], terms[2, q], own[r, 2]) - terms[3, q]
        return multiply_add(
            own[r, 0], multiply_add(from_int_bits(total), terms[0, q], terms[1, q]), rest
        )

    _mark(queries, levels, own_levels, out, add, bound, at_once, mutual)


def _mark_as_they_are(
    rows: Any, queries: Any, lengths: Any, levels: Any, own_levels: Any, out: Any, *,
    margin: float, metric: str, at_once: int, mutual: bool,
) -> None:  # fmt: skip
    own = np.ones(WORD_BITS)
    for r in range(0 if metric == "euclidean" else WORD_BITS):
        own[r] = length_of(rows[r], norms.dot(rows[r], rows[r]), metric)

    def add(total: Any, r: Any, i: Any, cell: Any) -> Any:
        if metric == "euclidean":
            return multiply_add(rows[r, i] - cell, rows[r, i] - cell, total)
        return multiply_add(rows[r, i], cell, total)

    def bound(total: Any, r: Any, q: Any) -> Any:
        return of_sum(total, own[r], lengths[q], margin, metric)

    _mark(queries, levels, own_levels, out, add, bound, at_once, mutual)


_BLOCK = f"({WORD_BITS},d)"
# The first two run in float32, but subtract the centre in the rows' own type.
ROUNDED_QUERY = screening(
    "(d),(c)->((d+digits-1)//digits),(4)", _rounded_query, "float32 float32", (0, 1), "within"
)
MARK_ROUNDED = screening(
    f"{_BLOCK},(c),(h,q),(4,q),(q),({WORD_BITS})->(q)", _mark_rounded, "float32", (0, 1), "within"
)
MARK = screening(
    f"{_BLOCK},(d,q),(q),(q),({WORD_BITS})->(q)", _mark_as_they_are, "float32", (3, 4), "within"
)
