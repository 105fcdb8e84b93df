"""How each function's results change with its matrix. `primitives.with_rule` gives the form.

Vectors of one repeated value are not turned among themselves. The matrix in their basis then
changes off its diagonal too, which a rule that is differentiated takes into account.
"""

from typing import Any

import numpy as np

from lanewise._compiler.frontend.library.linalg.elimination import (
    NAN,
    RAISE,
    ZERO,
    adjugate,
    inverse,
    solution,
)
from lanewise._compiler.frontend.library.linalg.matrices import (
    copied,
    limits_of,
    mirrored,
    product,
    survey,
    survey_all,
)
from lanewise._compiler.frontend.library.primitives import change_of, undefined_change_of, unset

# Values are taken for equal within this many times sqrt(n) * eps of the largest.
_NOISE = 8


def tolerance_of(values: Any, size: Any) -> Any:
    zero = values.dtype.type(0)
    unit = _NOISE * limits_of(values).eps
    return survey(values, zero, zero)[0] * unit * np.sqrt(values.dtype.type(size))


def _reciprocal(x: Any, tolerance: Any) -> Any:
    is_noise = abs(x) <= tolerance
    reciprocal = 1 / (1 if is_noise else x)
    return 0 if is_noise else reciprocal


def _over_gaps(values: Any, tolerance: Any) -> Any:
    return lambda j, sign, i: _reciprocal(values[j] + sign * values[i], tolerance)


def _kept(a: Any, x: Any, on_singular: int) -> Any:
    """The answer `x`, with zeros where NaN was filled in, so that it passes no gradient."""
    if on_singular != NAN:
        return x
    is_sound, out = survey_all(a)[1] == 0, unset(x.shape, x.dtype)
    for i in range(x.shape[0]):
        for j in range(x.shape[1]):
            out[i, j] = 0 if is_sound & np.isnan(x[i, j]) else x[i, j]
    return out


def _trace_of_product(a: Any, b: Any) -> Any:
    total = a.dtype.type(0)
    for i in range(a.shape[0]):
        for j in range(a.shape[1]):
            total += a[i, j] * b[j, i]
    return total


def _less(a: Any, b: Any) -> Any:
    out = unset(a.shape, a.dtype)
    for i in range(a.shape[0]):
        for j in range(a.shape[1]):
            out[i, j] = a[i, j] - b[i, j]
    return out


def of_inv(a: Any, x: Any, da: Any, depth: int, rtol: Any, on_singular: int) -> Any:
    x = _kept(a, x, on_singular)
    return (product(product(-x, da), x),)


def of_solve(
    a: Any, b: Any, x: Any, da: Any, db: Any, depth: int, rtol: Any, on_singular: int
) -> Any:
    rest = _less(db, product(da, _kept(a, x, on_singular)))
    return (solution(a, rest, rtol, RAISE if on_singular == RAISE else ZERO)[0],)


def of_det(a: Any, det: Any, da: Any, depth: int) -> Any:
    return (_trace_of_product(adjugate(a), da),)


def of_slogdet(a: Any, sign: Any, logarithm: Any, da: Any, depth: int) -> Any:
    return a.dtype.type(0), _trace_of_product(inverse(a, None, NAN)[0], da)


def of_cholesky(a: Any, factor: Any, da: Any, depth: int, upper: bool, on_singular: int) -> Any:
    n, zero = len(a), a.dtype.type(0)
    if on_singular == NAN:
        factor = _kept(mirrored(a, upper), factor, on_singular)
    out = unset((n, n), a.dtype)
    lower, moved, change = (factor.T, da.T, out.T) if upper else (factor, da, out)
    for j in range(n):
        reciprocal = _reciprocal(lower[j, j], zero)
        for i in range(j):
            change[i, j] = 0
        for i in range(j, n):
            rest = moved[i, j]
            for k in range(j):
                rest -= change[i, k] * lower[j, k] + lower[i, k] * change[j, k]
            rest = rest * 0.5 if i == j else rest - lower[i, j] * change[j, j]
            change[i, j] = rest * reciprocal
    return (out,)


def _over_triangle(b: Any, r: Any, reciprocals: Any) -> Any:
    """The first columns of `b` times the inverse of those of `r`."""
    out = unset((len(b), len(reciprocals)), b.dtype)
    for i in range(len(b)):
        for j in range(len(reciprocals)):
            rest = b[i, j]
            for c in range(j):
                rest -= out[i, c] * r[c, j]
            out[i, j] = rest * reciprocals[j]
    return out


def of_qr(a: Any, q: Any, r: Any, da: Any, depth: int, complete: bool) -> Any:
    """Under a pivot that is noise, q stays put, and r takes the change below its diagonal."""
    (m, count), n, zero = q.shape, a.shape[1], a.dtype.type(0)
    k, unit = min(m, n), _NOISE * limits_of(a).eps
    reciprocals, turn = unset(k, a.dtype), unset((count, count), a.dtype)
    for j in range(k):
        reciprocals[j] = _reciprocal(r[j, j], survey(r.T[j], zero, zero)[0] * unit)
    p = product(q.T, da)
    b = _over_triangle(p, r, reciprocals)
    for i in range(count):
        turn[i, i] = 0
        for j in range(i):
            turn[i, j] = own = b[i, j] if j < k else zero
            turn[j, i] = -own
    dq, dr, is_regular = product(q, turn), _less(p, product(turn, r)), True
    for j in range(k):
        is_regular &= reciprocals[j] != 0
        for i in range(j + 1, count):
            dr[i, j] = 0 if is_regular else dr[i, j]
    if count < m:
        outside = _over_triangle(_less(da, product(q, p)), r, reciprocals)
        for i in range(m):
            for j in range(k):
                dq[i, j] += outside[i, j]
    return dq, dr


def off_diagonal_change(a: Any, u: Any, s: Any, vh: Any) -> Any:
    """Zero, with the derivatives of u' a v - diag(s)."""
    e = product(product(u.T, a), vh.T)
    for j in range(len(s)):
        e[j, j] = e[j, j] - s[j]
    for i in range(e.shape[0]):
        for j in range(e.shape[1]):
            e[i, j] = change_of(e[i, j])
    return e


def _corrected(da: Any, u: Any, du: Any, e: Any, vh: Any, dvh: Any) -> Any:
    return _less(_less(da, product(product(du, e), vh)), product(product(u, e), dvh))


def _mark_repeats(changes: Any, values: Any, e: Any, p: Any, tolerance: Any) -> None:
    """A value that is repeated has no second derivative, and its first would hide that."""
    for i in range(len(values)):
        for j in range(len(values)):
            if (i != j) & (abs(values[i] - values[j]) <= tolerance):
                changes[i] += undefined_change_of(e[i, j]) * p[i, j]


def turn_symmetric(v: Any, da: Any, over: Any) -> Any:
    """`over(j, sign, i)` is the reciprocal of value j plus `sign` times value i."""
    n, p = len(v), product(v.T, product(da, v))
    dw, turn = unset(n, v.dtype), unset((n, n), v.dtype)
    for i in range(n):
        dw[i], turn[i, i] = p[i, i], 0
        for j in range(i):
            turn[i, j] = own = p[i, j] * over(j, -1, i)
            turn[j, i] = -own
    return dw, product(v, turn), p


def of_eigh(a: Any, w: Any, v: Any, da: Any, depth: int, upper: bool) -> Any:
    da, tolerance = mirrored(da, upper), tolerance_of(w, len(w))
    over = _over_gaps(w, tolerance)
    dw, dv, p = turn_symmetric(v, da, over)
    if depth:
        e = off_diagonal_change(mirrored(a, upper), v, w, v.T)
        dv = turn_symmetric(v, _corrected(da, v, dv, e, v.T, dv.T), over)[1]
        if depth > 0:
            _mark_repeats(dw, w, e, p, tolerance)
    return dw, dv


def _turn_side(u: Any, s: Any, p: Any, image: Any, over: Any, cutoff: Any) -> Any:
    """The change of u, where `image` is da @ v and `p` is u' @ image."""
    (m, count), k, zero = u.shape, len(s), s.dtype.type(0)
    turn = unset((count, count), s.dtype)
    for i in range(count):
        turn[i, i] = 0
        for j in range(i):
            own = zero
            if i < k:
                apart = over(j, -1, i)
                if cutoff is not None:
                    apart = 0 if (s[i] > cutoff) == (s[j] > cutoff) else apart
                twist = (p[i, j] - p[j, i]) * over(j, 1, i)
                own = ((p[i, j] + p[j, i]) * apart + twist) * 0.5
            elif j < k:
                own = p[i, j] * over(j, 0, j)
            turn[i, j], turn[j, i] = own, -own
    du = product(u, turn)
    if count < m:
        inside = product(u, p)
        for j in range(k):
            reciprocal = over(j, 0, j)
            for i in range(m):
                du[i, j] += (image[i, j] - inside[i, j]) * reciprocal
    return du


def turn_both(u: Any, s: Any, vh: Any, da: Any, over: Any, cutoff: Any) -> Any:
    right, left = product(da, vh.T), product(da.T, u)
    p = product(u.T, right)
    du = _turn_side(u, s, p, right, over, cutoff)
    return du, p, _turn_side(vh.T, s, p.T, left, over, cutoff).T


def of_svd(
    a: Any, u: Any, s: Any, vh: Any, da: Any, depth: int, full: bool, hermitian: bool, rtol: Any
) -> Any:
    """With an `rtol`, the values above that share of the largest count as one, as do the rest.

    That suits a function that does not tell them apart, and spares it their small gaps.
    """
    if hermitian:
        a, da = mirrored(a, False), mirrored(da, False)
    tolerance, zero = tolerance_of(s, max(a.shape[0], a.shape[1])), s.dtype.type(0)
    cutoff = None if rtol is None else rtol * survey(s, zero, zero)[0]
    over = _over_gaps(s, tolerance)
    du, p, dvh = turn_both(u, s, vh, da, over, cutoff)
    ds = unset(len(s), s.dtype)
    for j in range(len(s)):
        ds[j] = p[j, j]
    if depth:
        e = off_diagonal_change(a, u, s, vh)
        du, _, dvh = turn_both(u, s, vh, _corrected(da, u, du, e, vh, dvh), over, cutoff)
        if rtol is None and depth > 0:
            _mark_repeats(ds, s, e, p, tolerance)
            for j in range(len(s)):
                if s[j] <= tolerance:
                    ds[j] += undefined_change_of(s[j]) * p[j, j]
    return du, ds, copied(dvh)
