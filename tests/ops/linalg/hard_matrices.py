"""Matrices that are hard for a decomposition, and LAPACK's measures of its results."""

import numpy as np

# Half of the ratio that LAPACK's tests let pass.
THRESHOLD = 15


def orthogonal(rng, count, n):
    return np.linalg.qr(rng.normal(size=(count, n, n))).Q


def spectra(rng, count, k, dtype):
    eps, ramp = np.finfo(dtype).eps, np.linspace(0, 1, k)
    kinds = [
        1 - ramp * (1 - eps),
        eps**ramp,
        eps ** (3 * ramp),
        np.ones(k),
        np.where(ramp > 0, eps, 1),
        np.where(ramp < 1, 1, eps),
        1 + 4 * eps * np.arange(k),
        1.0 * (ramp < 0.5),
        1.0 * (ramp == 0),
    ]
    drawn = [rng.integers(0, 3, (count, k)), eps ** rng.random((count, k))]
    return np.concatenate([np.repeat(kinds, count, axis=0), *drawn])


def structured(rng, count, m, n, dtype):
    """Zeros, exact ties, and entries of very different sizes."""
    eps, shape = np.finfo(dtype).eps, (count, m, n)
    i, j = np.indices((m, n))
    fixed = [0 * i, i == j, i + 1 == j, i == j + 1, 1 + 0 * i, i + j + 1 == n, 1 / (i + j + 1)]
    fixed += [abs(i - (m - 1) / 2) * (i == j) + (abs(i - j) == 1), (i <= j) - 2.0 * (i < j)]
    band, wild = (j - i >= 0) & (j - i <= 1), eps ** (4 * rng.random(shape))
    rows, columns = eps ** rng.random((count, m, 1)), eps ** rng.random((count, 1, n))
    drawn = [
        rng.normal(size=shape),
        rng.integers(-1, 2, shape),
        rng.integers(0, 2, shape) * band,
        rng.integers(0, 2, shape) * wild * band,
        rng.integers(-1, 2, shape) * wild,
        rng.normal(size=shape) * rows * columns,
        rng.normal(size=shape) * eps ** (2 * (i + j) / (m + n)),
        rng.normal(size=shape) * eps ** (2 - 2 * (i + j) / (m + n)),
    ]
    return np.concatenate([np.array(fixed, float), *drawn])


def at_every_scale(matrices, dtype):
    """As they are, then near overflow and near underflow, in turn."""
    info, size = np.finfo(dtype), max(matrices.shape[-2:])
    largest = np.abs(matrices).max(axis=(-2, -1), keepdims=True)
    extremes = np.resize([info.max / 4 / size, info.tiny / info.eps, 1e20, 1e-30], len(matrices))
    scaled = matrices / np.where(largest > 0, largest, 1) * extremes[:, None, None]
    return np.concatenate([matrices, scaled]).astype(dtype)


def general(rng, count, m, n, dtype):
    s, k = spectra(rng, count, min(m, n), dtype), min(m, n)
    made = orthogonal(rng, len(s), m)[..., :k] * s[:, None] @ orthogonal(rng, len(s), n)[:, :k]
    return at_every_scale(np.concatenate([made, structured(rng, count, m, n, dtype)]), dtype)


def symmetric(rng, count, n, dtype):
    w = spectra(rng, count, n, dtype)
    w, q = w * rng.choice([1, 1, -1], w.shape), orthogonal(rng, len(w), n)
    upper = np.triu(np.concatenate([q * w[:, None] @ q.mT, structured(rng, count, n, n, dtype)]))
    return at_every_scale(upper + np.triu(upper, 1).mT, dtype)


def regular(rng, count, n, dtype, definite=False):
    """With conditions up to eps**-0.5, and at scales where their inverses fit too."""
    info = np.finfo(dtype)
    s = (info.eps ** rng.choice([0, 0.1, 0.5], (8 * count, 1))) ** rng.random((8 * count, n))
    u = orthogonal(rng, len(s), n)
    made = u * s[:, None] @ (u.mT if definite else orthogonal(rng, len(s), n))
    scales = np.resize([1, info.max / 2**20, info.tiny / info.eps, 1e20, 1e-30], len(s))
    return (made * scales[:, None, None]).astype(dtype)


def wide(*arrays):
    """In a type that neither overflows nor rounds much."""
    found = [np.asarray(x, np.longdouble) for x in arrays]
    return found[0] if len(found) == 1 else found


def norm(a):
    return np.abs(wide(a)).sum(axis=-2).max(axis=-1, initial=0)


def assert_small(error, scale, dtype, size):
    """Each item's error, in units of size * eps * scale."""
    ratios = norm(error) / np.where(scale > 0, scale, 1) / (max(size, 1) * np.finfo(dtype).eps)
    assert (ratios < THRESHOLD).all(), f"{ratios.max()} at item {np.argmax(ratios)}"


def assert_orthonormal(q):
    """Its columns, or its rows if it has fewer of those."""
    own = wide(q if q.shape[-2] >= q.shape[-1] else q.mT)
    assert_small(own.mT @ own - np.eye(own.shape[-1]), np.ones(1), q.dtype, own.shape[-2])
