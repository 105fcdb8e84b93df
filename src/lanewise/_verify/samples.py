"""Well-conditioned inputs for every operator but the searches, with its notable options."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from lanewise._ops import linalg
from lanewise._ops.elementwise import add, divide, multiply, subtract
from lanewise._ops.geometry import cross, length, normalize, vecdot
from lanewise._ops.gram import gram_triangle
from lanewise._ops.matmul import matmul
from lanewise._ops.similarity import cosine_similarity, paired_cosine
from lanewise._ops.solve import solve, solve_vectors
from lanewise._ops.transform import transform, transform_points
from lanewise._ops.triangle import pack_triangle, unpack_triangle


class Draw:
    """Random arrays of one type, with the batch axes first. Integers are small, and none is 0."""

    def __init__(self, rng: np.random.Generator, batch: tuple[int, ...], dtype: Any) -> None:
        self.rng, self.batch, self.dtype = rng, batch, np.dtype(dtype)

    @property
    def shared(self) -> Draw:
        return Draw(self.rng, (), self.dtype)

    def __call__(self, *core: int) -> Any:
        """Real and imaginary parts have magnitudes from 0.5 to 2."""
        shape, kind, rng = (*self.batch, *core), self.dtype.kind, self.rng
        values = rng.integers(1, 3, shape) if kind in "biu" else rng.uniform(0.5, 2, shape)
        if kind not in "bu":
            values = values * rng.choice([-1, 1], shape)
        if kind == "c":
            values = values + 1j * rng.uniform(0.5, 2, shape)
        return np.asarray(values > 1 if kind == "b" else values).astype(self.dtype)

    def invertible(self, n: int) -> Any:
        """Diagonally dominant, with its rows shuffled so that it needs pivoting."""
        strong = (self(n, n) + 4 * n * np.eye(n)).astype(self.dtype)
        order = self.rng.random((*self.batch, n, 1)).argsort(axis=-2)
        return np.take_along_axis(strong, order, -2)

    def separated(self, m: int, n: int) -> Any:
        """Nearly diagonal, with singular values far apart, so that its vectors are well defined."""
        return (self(m, n) / (4 * max(m, n)) + np.eye(m, n) * np.arange(1, n + 1)).astype(
            self.dtype
        )

    def projective(self, n: int) -> Any:
        """It keeps w far from 0."""
        matrix = self(n + 1, n + 1)
        matrix[..., n, n] = 8 * n + 1
        return matrix

    def across(self, n: int) -> Any:
        """Vectors along the first axis."""
        return np.moveaxis(self(n), -1, 0).copy()


@dataclass(frozen=True)
class Sample:
    """`fractional`: integer inputs give a floating result."""

    name: str
    function: Callable[..., Any]
    inputs: Callable[[Draw, int], list[Any]]
    options: dict[str, Any] = field(default_factory=dict)
    takes_complex: bool = True
    fractional: bool = False

    def make(
        self, rng: np.random.Generator, batch: int | Sequence[int], size: int, dtype: Any
    ) -> list[Any]:
        """NumPy inputs for a batch of items whose axes are about `size` long."""
        axes = (batch,) if isinstance(batch, int) else tuple(batch)
        return self.inputs(Draw(rng, axes, dtype), size)


def _one(draw: Draw, n: int) -> list[Any]:
    return [draw(n)]


def _two(draw: Draw, n: int) -> list[Any]:
    return [draw(n), draw(n)]


def _square(draw: Draw, n: int) -> list[Any]:
    return [draw(n, n)]


def _rows(draw: Draw, n: int) -> list[Any]:
    return [draw(n + 1, n)]


def _triangle(draw: Draw, n: int) -> list[Any]:
    return [draw(n * (n + 1) // 2)]


def _systems(draw: Draw, n: int) -> list[Any]:
    return [draw.invertible(n), draw(n)]


def _invertible(draw: Draw, n: int) -> list[Any]:
    return [draw.invertible(n)]


def _definite(draw: Draw, n: int) -> list[Any]:
    """Its triangles differ, so it matters which one is read."""
    return [draw.separated(n, n)]


def _tall(draw: Draw, n: int) -> list[Any]:
    return [draw.separated(n + 1, n)]


def _wide(draw: Draw, n: int) -> list[Any]:
    return [draw.separated(n, n + 1)]


_FLOATING: dict[str, Any] = {"fractional": True}
_REAL: dict[str, Any] = {"takes_complex": False}
_NORM = _FLOATING | _REAL
_STRICTLY_LOWER = {"lower": True, "diagonal": False}

SAMPLES = [
    Sample("add", add, _two),
    Sample("subtract", subtract, _two),
    Sample("multiply", multiply, lambda d, n: [d(n), d.shared(n)]),
    Sample("divide", divide, _two, **_FLOATING),
    Sample("matmul", matmul, lambda d, n: [d(n + 1, n), d(n, n + 2)]),
    Sample("matmul_shared", matmul, lambda d, n: [d(n + 1, n), d.shared(n, n)]),
    Sample("matmul_vector", matmul, lambda d, n: [d(n + 1, n), d.shared(n)]),
    Sample("transform", transform, lambda d, n: [d(n + 1, n), d(n)]),
    Sample("transform_shared", transform, lambda d, n: [d.shared(n, n), d(n)]),
    Sample("transform_offset", transform, lambda d, n: [d.shared(n + 1, n), d(n), d.shared(n + 1)]),
    Sample("transform_points_affine", transform_points, lambda d, n: [d(n, n + 1), d(n)], **_REAL),
    Sample(
        "transform_points", transform_points, lambda d, n: [d.shared.projective(n), d(n)], **_NORM
    ),
    Sample("solve", solve, lambda d, n: [d.invertible(n), d(n, 2)], **_FLOATING),
    Sample("solve_one_vector", solve, lambda d, n: [d.invertible(n), d.shared(n)], **_FLOATING),
    Sample("solve_shared", solve, lambda d, n: [d.shared.invertible(n), d(n, 2)], **_FLOATING),
    Sample("solve_vectors", solve_vectors, _systems, **_FLOATING),
    Sample(
        "solve_vectors_shared",
        solve_vectors,
        lambda d, n: [d.shared.invertible(n), d(n)],
        **_FLOATING,
    ),
    Sample(
        "solve_vectors_tolerant",
        solve_vectors,
        _systems,
        {"singular": "nan", "rtol": 1e-3},
        **_FLOATING,
    ),
    Sample("cross", cross, lambda d, _: [d(3), d(3)]),
    Sample("cross_axis", cross, lambda d, _: [d.across(3), d.across(3)], {"axis": 0}),
    Sample("vecdot", vecdot, _two),
    Sample("length", length, _one, **_NORM),
    Sample("normalize", normalize, _one, **_NORM),
    Sample("normalize_axis", normalize, lambda d, n: [d.across(n)], {"axis": 0}, **_NORM),
    Sample(
        "cosine_similarity", cosine_similarity, lambda d, n: [d(n + 1, n), d(n + 2, n)], **_NORM
    ),
    Sample("cosine_similarity_self", cosine_similarity, _rows, **_NORM),
    Sample("paired_cosine", paired_cosine, _two, **_NORM),
    Sample("pack_triangle", pack_triangle, _square),
    Sample("pack_triangle_lower", pack_triangle, _square, _STRICTLY_LOWER),
    Sample("pack_triangle_scaled", pack_triangle, _square, {"diagonal_scale": 0.5}, **_FLOATING),
    Sample("unpack_triangle", unpack_triangle, _triangle),
    Sample(
        "unpack_triangle_scaled",
        unpack_triangle,
        _triangle,
        {"diagonal_scale": 0.5, "symmetric": True},
        **_FLOATING,
    ),
    Sample(
        "unpack_triangle_filled",
        unpack_triangle,
        _triangle,
        {**_STRICTLY_LOWER, "symmetric": True, "fill_diagonal": 1},
    ),
    Sample("gram_triangle", gram_triangle, _rows, **_REAL),
    Sample("gram_triangle_lower", gram_triangle, _rows, _STRICTLY_LOWER, **_REAL),
]

# These take no `out=`, and most have several results.
DECOMPOSITIONS = [
    Sample("inv", linalg.inv, _invertible, **_FLOATING),
    Sample("det", linalg.det, _invertible, **_FLOATING),
    Sample("slogdet", linalg.slogdet, _invertible, **_FLOATING),
    Sample("cholesky", linalg.cholesky, _definite, **_FLOATING),
    Sample("cholesky_upper", linalg.cholesky, _definite, {"upper": True}, **_FLOATING),
    Sample("eigh", linalg.eigh, _definite, **_FLOATING),
    Sample("eigvalsh", linalg.eigvalsh, _definite, {"UPLO": "U"}, **_FLOATING),
    Sample("svd", linalg.svd, _wide, **_FLOATING),
    Sample("svd_thin", linalg.svd, _tall, {"full_matrices": False}, **_FLOATING),
    Sample("svdvals", linalg.svdvals, _tall, **_FLOATING),
    Sample("qr", linalg.qr, _tall, **_FLOATING),
    Sample("qr_complete", linalg.qr, _tall, {"mode": "complete"}, **_FLOATING),
    Sample("qr_triangle", linalg.qr, _wide, {"mode": "r"}, **_FLOATING),
    Sample("pinv", linalg.pinv, _wide, **_FLOATING),
    Sample(
        "solve_lstsq", linalg.solve_lstsq, lambda d, n: [*_tall(d, n), d(n + 1, 2)], **_FLOATING
    ),
    Sample("polar", linalg.polar, _tall, **_FLOATING),
    Sample("expm", linalg.expm, _square, **_FLOATING),
]
