"""The built-ins' own loops given to `lw.kernel`, beside the built-ins."""

from functools import partial

import numpy as np

import lanewise as lw
from benchmarks.data import against, last, normal
from benchmarks.measure import Case, Trial
from lanewise._ops.matmul import _matrix_product
from lanewise._ops.triangle import _pack

# A kernel may take a tenth longer than the built-in.
TARGET = 1 / 1.1


def product(left: tuple[int, ...], right: tuple[int, ...]) -> Trial:
    a, b = normal(*left), normal(*right)
    kernel = lw.kernel("(n,k),(k,m)->(n,m)")(_matrix_product)
    error = against(last(a) @ (last(b) if b.ndim > 2 else b))
    return Trial(partial(kernel, a, b), {"built-in": partial(lw.matmul, a, b)}, error)


def pack(count: int, n: int) -> Trial:
    x, (rows, cols) = normal(count, n, n), np.triu_indices(n)
    kernel = lw.kernel("(n,n)->(n*(n-1+2*diagonal)//2)")(_pack)
    ours, error = partial(kernel, x, lower=False, diagonal=True), against(last(x)[:, rows, cols])
    return Trial(ours, {"built-in": partial(lw.pack_triangle, x)}, error)


CASES = [
    *(
        Case(f"matmul {count:,} of {n}x{n}", TARGET, partial(product, *[(count, n, n)] * 2), "own")
        for count, n in [(200_000, 4), (10_000, 16), (500, 64)]
    ),
    Case("matmul 100,000 x 3 by 3x3", TARGET, partial(product, (100_000, 3), (3, 3)), "own"),
    *(
        Case(f"pack {count:,} of {n}x{n}", TARGET, partial(pack, count, n), "own")
        for count, n in [(100_000, 8), (2000, 64), (30, 500)]
    ),
]
