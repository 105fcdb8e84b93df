"""The matrix exponential: a Taylor polynomial of the scaled matrix, squared back up.

Squaring a number near 1 doubles its error each time, which ruins the slow modes of a stiff matrix.
So the diagonal is also kept less 1, and each entry is taken from the form that holds it better.
No branch looks at the matrix's structure, so this code's own derivative is that of the function.
"""

import math
from typing import Any

import numpy as np

from lanewise._compiler.frontend.library.linalg.matrices import copied, limits_of, product
from lanewise._compiler.frontend.library.primitives import (
    add_product,
    exponent_of,
    power_of_two,
    unset,
)

# The polynomial is one in the fourth power, whose coefficients are these sums of lower powers.
# Its constant term is left out.
TERMS = np.array([0.0, *(1 / math.factorial(k) for k in range(1, 21))])
# For a norm under 1, in float32 and in float64.
BLOCKS = (3, 5)
# Keeps the sum of a row from overflowing.
_HEADROOM = 16


def _scaled(a: Any) -> Any:
    """a / 2**halvings, whose norm is under 1, and `halvings`."""
    x, norm, spoiled = copied(a), a.dtype.type(0), a.dtype.type(0)
    for row in x:
        total = a.dtype.type(0)
        for entry in row:
            total += abs(entry) * 2.0**-_HEADROOM
        norm, spoiled = max(norm, total), add_product(spoiled, total, 0)
    halvings = max(exponent_of(norm) + (_HEADROOM + 1), 0) if spoiled == 0 else a.dtype.type(0)
    factor = power_of_two(_HEADROOM - halvings) + spoiled
    for i in range(len(x)):
        for j in range(x.shape[1]):
            x[i, j] = x[i, j] * factor * 2.0**-_HEADROOM
    return x, halvings


def _less_identity(x: Any) -> Any:
    """exp(x) - I, for a norm under 1."""
    n, blocks = len(x), BLOCKS[limits_of(x).bits // 64]
    square = product(x, x)
    cube, fourth = product(square, x), product(square, square)
    total, higher = unset((n, n), x.dtype), unset((n, n), x.dtype)
    for i in range(n):
        for j in range(n):
            higher[i, j] = fourth[i, j] * TERMS[4 * blocks]
    # A `while`, so that it is not unrolled.
    block = blocks - 1
    while block >= 0:
        c0, c1, c2, c3 = (
            TERMS[4 * block],
            TERMS[4 * block + 1],
            TERMS[4 * block + 2],
            TERMS[4 * block + 3],
        )
        for i in range(n):
            for j in range(n):
                own = add_product(add_product(higher[i, j], cube[i, j], c3), square[i, j], c2)
                total[i, j] = add_product(own, x[i, j], c1)
            total[i, i] = total[i, i] + c0
        if block > 0:
            times = product(fourth, total)
            for i in range(n):
                for j in range(n):
                    higher[i, j] = times[i, j]
        block -= 1
    return total


def exponential(a: Any) -> Any:
    n = len(a)
    scaled, halvings = _scaled(a)
    x, less, whole = _less_identity(scaled), unset(n, a.dtype), unset(n, a.dtype)
    for i in range(n):
        less[i], whole[i] = x[i, i], x[i, i] + 1
        x[i, i] = 0
    while halvings > 0:
        square = product(x, x)
        for i in range(n):
            for j in range(n):
                x[i, j] = add_product(square[i, j], x[i, j], whole[i] + whole[j])
        for i in range(n):
            near = add_product(square[i, i], less[i], less[i] + 2)
            far = add_product(square[i, i], whole[i], whole[i])
            plus, minus, is_near = near + 1, far - 1, abs(near) < 0.5
            less[i], whole[i], x[i, i] = near if is_near else minus, plus if is_near else far, 0
        halvings -= 1
    out = unset((n, n), a.dtype)
    for i in range(n):
        for j in range(n):
            out[i, j] = whole[i] if i == j else x[i, j]
    return out
