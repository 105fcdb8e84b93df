"""The one definition of each function, for one matrix of floats. Each gives a tuple.

The operators' loops and the calls in kernels both lead here.
"""

import math
from typing import Any

import numpy as np

from lanewise._compiler.frontend.library.linalg import elimination, orthogonal, repeats, rules
from lanewise._compiler.frontend.library.linalg.elimination import RAISE
from lanewise._compiler.frontend.library.linalg.exponential import exponential
from lanewise._compiler.frontend.library.linalg.matrices import (
    limits_of,
    mirrored,
    product,
    times_power,
)
from lanewise._compiler.frontend.library.primitives import derivative_order, unset, with_rule
from lanewise._errors import SingularItemError


def _inverse(a: Any, rtol: Any, on_singular: int) -> Any:
    x, failed = elimination.inverse(a, rtol, on_singular)
    if on_singular == RAISE and failed:
        raise SingularItemError("the matrix is singular")
    return (x,)


def inv(a: Any, rtol: Any, on_singular: int) -> Any:
    return with_rule(_inverse, rules.of_inv, (a,), rtol, on_singular)


def _solution(a: Any, b: Any, rtol: Any, on_singular: int) -> Any:
    x, failed = elimination.solution(a, b, rtol, on_singular)
    if on_singular == RAISE and failed:
        raise SingularItemError("the matrix is singular")
    return (x,)


def solve(a: Any, b: Any, rtol: Any, on_singular: int) -> Any:
    return with_rule(_solution, rules.of_solve, (a, b), rtol, on_singular)


def _determinant(a: Any) -> Any:
    value, is_safe = a.dtype.type(0), False
    if len(a) <= elimination.MAX_PLAIN_SIZE:
        value, is_safe = elimination.plain_determinant(a)
    if not is_safe:
        value = times_power(*elimination.determinant(a))
    return (value,)


def det(a: Any) -> Any:
    return with_rule(_determinant, rules.of_det, (a,))


def _sign_and_logarithm(a: Any) -> Any:
    mantissa, exponent = elimination.determinant(a)
    sign = np.copysign(a.dtype.type(1), mantissa) if abs(mantissa) > 0 else mantissa
    # Just under 1, the two terms would cancel.
    is_high = abs(mantissa) > math.sqrt(2)
    mantissa, exponent = (mantissa * 0.5, exponent + 1) if is_high else (mantissa, exponent)
    return sign, np.log(abs(mantissa)) + exponent * math.log(2)


def slogdet(a: Any) -> Any:
    return with_rule(_sign_and_logarithm, rules.of_slogdet, (a,))


def _cholesky(a: Any, upper: bool, on_singular: int) -> Any:
    lower, failed = elimination.cholesky_factor(a.T if upper else a, on_singular)
    if on_singular == RAISE and failed:
        raise SingularItemError("the matrix is not positive definite")
    return (lower.T if upper else lower,)


def cholesky(a: Any, upper: bool, on_singular: int) -> Any:
    return with_rule(_cholesky, rules.of_cholesky, (a,), upper, on_singular)


def qr(a: Any, complete: bool) -> Any:
    return with_rule(orthogonal.householder_qr, rules.of_qr, (a,), complete)


def eigh(a: Any, upper: bool) -> Any:
    if not derivative_order():
        return orthogonal.symmetric_eigen(a, upper)
    a = repeats.mark_input(a)
    w, v = with_rule(orthogonal.symmetric_eigen, rules.of_eigh, (a,), upper)
    return repeats.mark_eigh(mirrored(a, upper), w, v)


def _svd(a: Any, full: bool, hermitian: bool, rtol: Any) -> Any:
    return orthogonal.singular_values(mirrored(a, False) if hermitian else a, full)


def svd(a: Any, full: bool, hermitian: bool, rtol: Any = None) -> Any:
    """`rtol` matters only to the rule."""
    if not derivative_order() or rtol is not None:
        return with_rule(_svd, rules.of_svd, (a,), full, hermitian, rtol)
    a = repeats.mark_input(a)
    u, s, vh = with_rule(_svd, rules.of_svd, (a,), full, hermitian, rtol)
    return repeats.mark_svd(mirrored(a, False) if hermitian else a, u, s, vh)


def default_rtol(a: Any) -> Any:
    return a.dtype.type(max(a.shape[0], a.shape[1])) * limits_of(a).eps


def _pseudoinverse_factors(a: Any, rtol: Any) -> Any:
    """v / s, u and the rank. Only the product of the two has the right derivatives."""
    rtol = default_rtol(a) if rtol is None else a.dtype.type(rtol)
    u, s, vh = svd(a, False, False, rtol)
    k, n = vh.shape
    reciprocals, scaled, rank = unset(k, a.dtype), unset((n, k), a.dtype), 0
    for j in range(k):
        is_kept = s[j] > rtol * s[0]
        reciprocal = 1 / (s[j] if is_kept else 1)
        reciprocals[j], rank = reciprocal if is_kept else 0, rank + is_kept
        for i in range(n):
            scaled[i, j] = vh[j, i] * reciprocals[j]
    if derivative_order():
        # The kept block changes off its diagonal too: its inverse is a geometric series in that.
        ratio = rules.off_diagonal_change(a, u, s, vh)
        for i in range(k):
            for j in range(k):
                ratio[i, j] *= -reciprocals[j]
        first = product(scaled, ratio)
        second = product(first, ratio) if derivative_order() > 1 else None
        for i in range(n):
            for j in range(k):
                scaled[i, j] += first[i, j] if second is None else first[i, j] + second[i, j]
    return scaled, u, rank


def pinv(a: Any, hermitian: bool, rtol: Any) -> Any:
    """Also gives the rank."""
    scaled, u, rank = _pseudoinverse_factors(mirrored(a, False) if hermitian else a, rtol)
    return product(scaled, u.T), rank


def lstsq(a: Any, b: Any, rtol: Any) -> Any:
    """Also gives the rank."""
    scaled, u, rank = _pseudoinverse_factors(a, rtol)
    return product(scaled, product(u.T, b)), rank


def polar(a: Any) -> Any:
    left, _, vh = svd(a, False, False, a.dtype.type(-1))
    u, n = product(left, vh), a.shape[1]
    rough, p = product(u.T, a), unset((n, n), a.dtype)
    for i in range(n):
        for j in range(n):
            p[i, j] = rough[i, j] * 0.5 + rough[j, i] * 0.5
    return u, p


def expm(a: Any) -> Any:
    return (exponential(a),)
