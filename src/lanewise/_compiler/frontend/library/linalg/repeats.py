"""Marks how repeated values would part, and how their vectors would turn.

`derivatives.splitting` makes the limit of the two into the term that the rules leave out.
"""

from typing import Any

from lanewise._compiler.frontend.library.linalg import rules
from lanewise._compiler.frontend.library.primitives import (
    change_of,
    collected,
    opening,
    turning,
    unset,
)


def _each(function: Any, a: Any, b: Any) -> Any:
    out = unset(a.shape, a.dtype)
    for i in range(a.shape[0]):
        for j in range(a.shape[1]):
            out[i, j] = function(a[i, j], b[i, j])
    return out


def mark_input(a: Any) -> Any:
    return _each(lambda x, _: collected(x), a, a)


def opening_rates(values: Any, tolerance: Any, are_singular: bool) -> Any:
    """A rate of its own for each sorted value that is repeated, else 0; and whether any is.

    A singular value of zero counts, since it meets its own negative.
    """
    n, rates, is_any = len(values), unset(len(values), values.dtype), False
    for j in range(n):
        is_repeated = are_singular and values[j] <= tolerance
        is_repeated |= (j > 0) & (abs(values[j] - values[max(j - 1, 0)]) <= tolerance)
        is_repeated |= (j < n - 1) & (abs(values[j] - values[min(j + 1, n - 1)]) <= tolerance)
        rates[j], is_any = j + 1 if is_repeated else 0, is_any | is_repeated
    return rates, is_any


def _opened(values: Any, size: Any, are_singular: bool) -> Any:
    """The marked values, whether any is repeated, and the reciprocals of the gaps' rates."""
    tolerance, marked = rules.tolerance_of(values, size), unset(len(values), values.dtype)
    rates, is_any = opening_rates(values, tolerance, are_singular)
    for j in range(len(values)):
        marked[j] = opening(values[j], rates[j]) if rates[j] else values[j]

    def over(j: int, sign: int, i: int) -> Any:
        is_closed = abs(values[j] + sign * values[i]) <= tolerance
        return 1 / (rates[j] + sign * rates[i]) if is_closed else 0

    return marked, is_any, over


def _change(a: Any) -> Any:
    """The gaps of an earlier decomposition do not count as a change."""
    return _each(lambda x, _: opening(change_of(x), 0), a, a)


def _still(a: Any) -> Any:
    return _each(lambda x, _: 0, a, a)


def mark_eigh(a: Any, w: Any, v: Any) -> Any:
    marked, is_any, over = _opened(w, len(w), False)
    dv = _still(v)
    if is_any:
        dv[:] = rules.turn_symmetric(v, _change(a), over)[1]
    return marked, _each(turning, v, dv)


def mark_svd(a: Any, u: Any, s: Any, vh: Any) -> Any:
    marked, is_any, over = _opened(s, max(a.shape[0], a.shape[1]), True)
    du, dvh = _still(u), _still(vh)
    if is_any:
        du[:], _, dvh[:] = rules.turn_both(u, s, vh, _change(a), over, None)
    return _each(turning, u, du), marked, _each(turning, vh, dvh)
