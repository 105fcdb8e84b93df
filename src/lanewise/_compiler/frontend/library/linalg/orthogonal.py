"""QR, symmetric eigenvalues and singular values, by reflections and then shifted QR sweeps.

Each sweep runs the whole length of the diagonal, and starts afresh past every negligible entry.
So its indices are the same for all items, however far each of them has come.
"""

from typing import Any

import numpy as np

from lanewise._compiler.frontend.library.linalg.matrices import (
    copied,
    identity,
    limits_of,
    mirrored,
    normalize,
    sign_of,
    sort_with_rows,
    survey,
    transposed_if,
)
from lanewise._compiler.frontend.library.primitives import (
    add_product,
    exponent_of,
    power_of_two,
    unset,
)

# LAPACK's limit, for each value. Two is usual.
MAX_SWEEPS = 30
# A sum of squares that is less than this many of the least normal number is not to be trusted.
_UNDERFLOW = 64


def _make_reflector(v: Any, start: Any) -> Any:
    """Turn `v[start:]` into u, where I - weight * u u' takes it to (head, 0, ...), as in LAPACK."""
    head, weight, tail = v[start], v.dtype.type(0), v.dtype.type(0)
    if start + 1 < len(v):
        for i in range(start + 1, len(v)):
            tail += v[i] * v[i]
        is_needed = tail > _UNDERFLOW * limits_of(v).tiny
        length = np.copysign(np.sqrt(add_product(tail, head, head)), head)
        v[start] = first = head + length
        reciprocal, reflected = 1 / (length * first), -length
        head, weight = (reflected, reciprocal) if is_needed else (head, weight)
    return head, weight


def _reflect(v: Any, start: Any, weight: Any, rows: Any, first: Any) -> None:
    """Reflect each of `rows[first:]`."""
    if start + 1 < len(v):
        for j in range(first, len(rows)):
            total = v.dtype.type(0)
            for i in range(start, len(v)):
                total += v[i] * rows[j, i]
            total = -weight * total
            for i in range(start, len(v)):
                rows[j, i] = add_product(rows[j, i], total, v[i])


def _accumulated(reflectors: Any, weights: Any, offset: int, count: Any) -> Any:
    """As rows, the first `count` columns of the product. Reflector k starts at k + offset."""
    rows = identity(count, reflectors.shape[1], reflectors.dtype)
    for k in range(len(weights) - 1, -1, -1):
        _reflect(reflectors[k], k + offset, weights[k], rows, k + offset)
    return rows


def householder_qr(a: Any, complete: bool) -> Any:
    m, n = a.shape
    k, zero = min(m, n), a.dtype.type(0)
    count, columns, spoiled = m if complete else k, copied(a.T), zero
    scales, heads, weights = unset(n, a.dtype), unset(k, a.dtype), unset(k, a.dtype)
    for j in range(n):
        largest, spoiled = survey(columns[j], zero, spoiled)
        exponent = exponent_of(largest)
        scales[j], factor = power_of_two(exponent), power_of_two(-exponent)
        for i in range(m):
            columns[j, i] *= factor
    for c in range(k):
        heads[c], weights[c] = _make_reflector(columns[c], c)
        _reflect(columns[c], c, weights[c], columns, c + 1)
    rows = _accumulated(columns, weights, 0, count)
    q, r = unset((m, count), a.dtype), unset((count, n), a.dtype)
    for i in range(m):
        for j in range(count):
            q[i, j] = rows[j, i] + spoiled
    for c in range(k):
        columns[c, c] = heads[c]
    for i in range(count):
        for j in range(n):
            r[i, j] = (columns[j, i] * scales[j] if i <= j else 0) + spoiled
    return q, r


def _rotation(x: Any, y: Any, may_vanish: bool) -> Any:
    """c, s and r, with c * x + s * y = r and c * y - s * x = 0."""
    square = add_product(x * x, y, y)
    r = np.sqrt(square)
    reciprocal = 1 / r
    c, s = x * reciprocal, y * reciprocal
    if may_vanish:
        is_sound = square > _UNDERFLOW * limits_of(x).tiny
        c, s, r = (c, s, r) if is_sound else (x.dtype.type(1), x.dtype.type(0), x)
    return c, s, r


def _rotate(rows: Any, k: Any, c: Any, s: Any) -> None:
    for j in range(rows.shape[1]):
        x, y = rows[k, j], rows[k + 1, j]
        rows[k, j], rows[k + 1, j] = add_product(c * x, s, y), add_product(c * y, -s, x)


def _wilkinson_shift(a: Any, b: Any, c: Any) -> Any:
    """The eigenvalue of [[a, b], [b, c]] that is nearer to c."""
    half, square = (a - c) * 0.5, b * b
    return c - square / (half + np.copysign(np.sqrt(add_product(square, half, half)), half))


def _largest_of(d: Any, e: Any) -> Any:
    largest = d.dtype.type(0)
    for k in range(len(d)):
        largest = max(largest, abs(d[k]), abs(e[k]))
    return largest


def _tridiagonalize(work: Any) -> Any:
    """d, e and the rows of the basis. `e[k]` lies between `d[k - 1]` and `d[k]`."""
    n, zero = len(work), work.dtype.type(0)
    d, e, p = unset(n, work.dtype), unset(n, work.dtype), unset(n, work.dtype)
    weights = unset(n, work.dtype)
    for k in range(n):
        d[k], v, weights[k] = work[k, k], work[k], zero
        if k == 0:
            e[k] = zero
        if k + 1 < n:
            e[k + 1], weights[k] = _make_reflector(v, k + 1)
        if k + 2 < n:
            weight, along = weights[k], zero
            for i in range(k + 1, n):
                total = zero
                for j in range(k + 1, n):
                    total += work[i, j] * v[j]
                p[i] = total = total * weight
                along += total * v[i]
            for i in range(k + 1, n):
                p[i] = add_product(p[i], -0.5 * along, weight * v[i])
            for i in range(k + 1, n):
                x, y = -v[i], -p[i]
                for j in range(k + 1, n):
                    work[i, j] = add_product(add_product(work[i, j], x, p[j]), y, v[j])
    return d, e, _accumulated(work, weights, 1, n)


def _deflate_symmetric(d: Any, e: Any, floor: Any) -> Any:
    """Clear what is negligible. Gives whether anything is left, and the shift for its end."""
    a = b = c = d.dtype.type(0)
    for k in range(1, len(d)):
        above, own, below = d[k - 1], e[k], d[k]
        limit = add_product(floor, abs(above) + abs(below), limits_of(d).eps / 2)
        stays = abs(own) > limit
        e[k] = own if stays else 0
        a, b, c = (above, own, below) if stays else (a, b, c)
    return b != 0, _wilkinson_shift(a, b, c)


def _sweep_symmetric(d: Any, e: Any, rows: Any, shift: Any, floor: Any) -> None:
    zero, one = d.dtype.type(0), d.dtype.type(1)
    x, c, s = zero, one, zero
    for k in range(len(d) - 1):
        own = e[k + 1]
        if own != 0:
            a, b, t, bulge = d[k], c * own, d[k + 1], s * own
            is_fresh, shifted = max(abs(x), abs(bulge)) <= floor, a - shift
            c, s, r = _rotation(shifted if is_fresh else x, b if is_fresh else bulge, False)
            q = add_product((t - a) * s, c, b + b)
            x, moved = add_product(-b, c, q), s * q
            e[k], d[k], e[k + 1], d[k + 1] = zero if is_fresh else r, a + moved, x, t - moved
            _rotate(rows, k, c, s)
        else:
            x, c, s = zero, one, zero


def symmetric_eigen(a: Any, upper: bool, max_sweeps: int = MAX_SWEEPS) -> Any:
    n, work = len(a), mirrored(a, upper)
    back, spoiled = normalize(work)
    d, e, rows = _tridiagonalize(work)
    floor, sweeps = _largest_of(d, e) * limits_of(a).eps ** 2, 0
    is_left, shift = _deflate_symmetric(d, e, floor)
    is_left &= spoiled == 0
    while is_left & (sweeps < max_sweeps * n):
        _sweep_symmetric(d, e, rows, shift, floor)
        is_left, shift = _deflate_symmetric(d, e, floor)
        sweeps += 1
    if is_left:
        raise np.linalg.LinAlgError("the eigenvalues did not converge")
    sort_with_rows(d, rows)
    w, v = unset(n, a.dtype), unset((n, n), a.dtype)
    for j in range(n):
        w[j], sign = d[j] * back * back + spoiled, sign_of(rows[j]) + spoiled
        for i in range(n):
            v[i, j] = add_product(0, rows[j, i], sign)
    return w, v


def _bidiagonalize(columns: Any, count: Any) -> Any:
    """d, e, and as rows the left and right bases of the tall matrix with these columns."""
    k, dtype = len(columns), columns.dtype
    d, e, down, across = unset(k, dtype), unset(k, dtype), unset(k, dtype), unset(k, dtype)
    for c in range(k):
        d[c], down[c] = _make_reflector(columns[c], c)
        _reflect(columns[c], c, down[c], columns, c + 1)
        across[c] = 0
        if c == 0:
            e[c] = 0
        if c + 1 < k:
            e[c + 1], across[c] = _make_reflector(columns.T[c], c + 1)
            _reflect(columns.T[c], c + 1, across[c], columns.T, c + 1)
    return d, e, _accumulated(columns, down, 0, count), _accumulated(columns.T, across, 1, k)


def _deflate_bidiagonal(d: Any, e: Any, limit: Any) -> Any:
    """As `_deflate_symmetric`. A sweep with no shift moves a negligible d to the end.

    An exact zero would stop the sweep, so it is raised a little.
    """
    before = a = b = c = d.dtype.type(0)
    floor, has_zero = limit / 256, False
    for k in range(1, len(d)):
        earlier, above, own, below = e[k - 1], d[k - 1], e[k], d[k]
        stays = abs(own) > limit
        has_zero |= stays & (abs(above) <= limit)
        above = floor if stays & (abs(above) < floor) else above
        d[k - 1], e[k] = above, own if stays else 0
        before, a, b, c = (earlier, above, own, below) if stays else (before, a, b, c)
    shift = _wilkinson_shift(add_product(a * a, before, before), a * b, add_product(c * c, b, b))
    return b != 0, 0 if has_zero else shift


def _sweep_bidiagonal(d: Any, e: Any, left: Any, right: Any, shift: Any, limit: Any) -> None:
    zero, one = d.dtype.type(0), d.dtype.type(1)
    x, c, s = zero, one, zero
    for k in range(len(d) - 1):
        own = e[k + 1]
        if own != 0:
            a, b, t, bulge = d[k], c * own, d[k + 1], s * own
            is_fresh = max(abs(x), abs(bulge)) <= limit
            shifted, coupling = add_product(-shift, a, a), a * b
            c, s, r = _rotation(shifted if is_fresh else x, coupling if is_fresh else bulge, True)
            e[k] = zero if is_fresh else r
            _rotate(right, k, c, s)
            a, b, bulge, t = add_product(c * a, s, b), add_product(c * b, -s, a), s * t, c * t
            c, s, d[k] = _rotation(a, bulge, True)
            e[k + 1] = x = add_product(c * b, s, t)
            d[k + 1] = add_product(c * t, -s, b)
            _rotate(left, k, c, s)
        else:
            x, c, s = zero, one, zero


def singular_values(a: Any, full: bool, max_sweeps: int = MAX_SWEEPS) -> Any:
    """u, s and vh. A wide matrix is decomposed as its transpose."""
    m, n = a.shape
    k, is_tall = min(m, n), m >= n
    columns = copied(transposed_if(is_tall, a))
    back, spoiled = normalize(columns)
    d, e, left, right = _bidiagonalize(columns, max(m, n) if full else k)
    limit, sweeps = _largest_of(d, e) * (limits_of(a).eps / 2), 0
    # In a cluster the shift's rounding can hold an entry just over the limit, so that grows.
    growth = limit / k
    is_left, shift = _deflate_bidiagonal(d, e, limit)
    is_left &= spoiled == 0
    while is_left & (sweeps < max_sweeps * k):
        _sweep_bidiagonal(d, e, left, right, shift, limit)
        limit, sweeps = limit + growth, sweeps + 1
        is_left, shift = _deflate_bidiagonal(d, e, limit)
    if is_left:
        raise np.linalg.LinAlgError("the singular values did not converge")
    for j in range(len(d)):
        sign, d[j] = np.copysign(a.dtype.type(1), d[j]), -abs(d[j])
        for i in range(right.shape[1]):
            right[j, i] *= sign
    sort_with_rows(d, left, right)
    s = unset(k, a.dtype)
    for j in range(k):
        s[j] = abs(d[j]) * back * back + spoiled
    rows_of_u, rows_of_vh = (left, right) if is_tall else (right, left)
    u, vh = oriented(rows_of_u.T, rows_of_vh, (m, n, m if full else k, n if full else k), spoiled)
    return u, s, vh


def oriented(u: Any, vh: Any, sizes: Any, spoiled: Any) -> Any:
    """Copies in which each row of vh has the sign of its largest entry, and u follows it."""
    m, n, p, q = sizes
    new_u, new_vh, signs = unset((m, p), u.dtype), unset((q, n), u.dtype), unset(max(p, q), u.dtype)
    for j in range(q):
        signs[j] = sign = sign_of(vh[j]) + spoiled
        for i in range(n):
            new_vh[j, i] = add_product(0, vh[j, i], sign)
    for j in range(q, p):
        signs[j] = sign_of(u.T[j]) + spoiled
    for i in range(m):
        for j in range(p):
            new_u[i, j] = add_product(0, u[i, j], signs[j])
    return new_u, new_vh
