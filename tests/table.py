"""Every operator but the searches, with sample inputs and its answer by NumPy or SciPy.

A row has `name`, `function`, `options`, `make(rng, batch, size, dtype)`, `expected(*inputs)`,
`takes_complex` and `fractional`. Calling it calls the function with its options.
"""

import math
from dataclasses import dataclass

import numpy as np
import scipy.linalg
from scipy.spatial.distance import cdist

from lanewise._verify.samples import DECOMPOSITIONS, SAMPLES, Sample


def transform(matrix, vectors, offset=None):
    product = (matrix @ vectors[..., None])[..., 0]
    return product if offset is None else product + offset


def transform_points(matrix, points):
    moved = transform(matrix[..., :-1], points, matrix[..., -1])
    return moved[..., :-1] / moved[..., -1:] if matrix.shape[-2] == matrix.shape[-1] else moved


def solve_vectors(matrix, vectors, **_):
    return np.linalg.solve(matrix, vectors[..., None])[..., 0]


def length(x, axis=-1):
    return np.linalg.norm(x, axis=axis)


def normalize(x, axis=-1):
    return x / np.linalg.norm(x, axis=axis, keepdims=True)


def cosine_similarity(x, y=None):
    y = x if y is None else y
    batch = np.broadcast_shapes(x.shape[:-2], y.shape[:-2])
    x, y = (np.broadcast_to(rows, (*batch, *rows.shape[-2:])) for rows in (x, y))
    scores = np.empty((*batch, x.shape[-2], y.shape[-2]), np.result_type(x, y, 1.0))
    for item in np.ndindex(batch):
        scores[item] = 1 - cdist(x[item], y[item], "cosine")
    return scores


def paired_cosine(a, b, axis=-1):
    return np.vecdot(normalize(a, axis), normalize(b, axis), axis=axis)


def cells(n, lower, diagonal):
    return np.tril_indices(n, diagonal - 1) if lower else np.triu_indices(n, 1 - diagonal)


def pack_triangle(x, lower=False, diagonal=True, diagonal_scale=1):
    rows, columns = cells(x.shape[-1], lower, diagonal)
    packed = x[..., rows, columns]
    if diagonal_scale == 1:
        return packed
    return np.where(rows == columns, packed * diagonal_scale, packed)


def unpack_triangle(
    v, lower=False, diagonal=True, diagonal_scale=1, symmetric=False, fill_diagonal=0
):
    n = math.isqrt(2 * v.shape[-1]) + (not diagonal)
    rows, columns = cells(n, lower, diagonal)
    if diagonal_scale != 1:
        v = np.where(rows == columns, v / diagonal_scale, v)
    square = np.zeros((*v.shape[:-1], n, n), v.dtype)
    square[..., rows, columns] = v
    if symmetric:
        square[..., columns, rows] = v
    if not diagonal:
        square[..., range(n), range(n)] = fill_diagonal
    return square


def gram_triangle(x, **options):
    return pack_triangle(x @ x.mT, **options)


def signs(rows):
    """Those of each row's largest entry. Complex vectors keep the library's phases."""
    largest = np.take_along_axis(rows, np.abs(rows).argmax(axis=-1, keepdims=True), -1)
    return np.ones(largest.shape, rows.dtype) if rows.dtype.kind == "c" else np.sign(largest)


def eigh(a, **options):
    w, v = np.linalg.eigh(a, **options)
    return w, v * signs(v.mT).mT


def svd(a, **options):
    u, s, vh = np.linalg.svd(a, **options)
    k = s.shape[-1]
    of_u = np.concatenate([signs(vh)[..., :k, :], signs(u.mT)[..., k:, :]], axis=-2)
    return u * of_u.mT, s, vh * signs(vh)


def polar(a):
    u, s, vh = np.linalg.svd(a, full_matrices=False)
    return u @ vh, vh.conj().mT * s[..., None, :] @ vh


ANSWERS = {
    "add": np.add,
    "subtract": np.subtract,
    "multiply": np.multiply,
    "divide": np.divide,
    "matmul": np.matmul,
    "transform": transform,
    "transform_points": transform_points,
    "solve": np.linalg.solve,
    "solve_vectors": solve_vectors,
    "cross": np.linalg.cross,
    "vecdot": np.vecdot,
    "length": length,
    "normalize": normalize,
    "cosine_similarity": cosine_similarity,
    "paired_cosine": paired_cosine,
    "pack_triangle": pack_triangle,
    "unpack_triangle": unpack_triangle,
    "gram_triangle": gram_triangle,
    **{name: getattr(np.linalg, name) for name in ("inv", "det", "slogdet", "cholesky", "qr")},
    **{name: getattr(np.linalg, name) for name in ("eigvalsh", "svdvals", "pinv")},
    "eigh": eigh,
    "svd": svd,
    "solve_lstsq": lambda a, b: np.linalg.pinv(a) @ b,
    "polar": polar,
    "expm": scipy.linalg.expm,
}


@dataclass(frozen=True)
class Row(Sample):
    def __call__(self, *inputs, **more):
        return self.function(*inputs, **self.options, **more)

    def __str__(self):
        return self.name

    def expected(self, *inputs):
        """In the inputs' precision. Widen float16 first: NumPy's LAPACK does not take it."""
        return ANSWERS[self.function.__name__](*inputs, **self.options)


TABLE = [Row(**vars(sample)) for sample in SAMPLES]
# They take longer to compile, so tests/ops/linalg runs them, most in the soak.
LINALG = [Row(**vars(sample)) for sample in DECOMPOSITIONS]
BY_NAME = {row.name: row for row in TABLE + LINALG}
