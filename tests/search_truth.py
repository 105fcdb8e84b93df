"""The right answers of searches, from the whole matrix of scores in extended precision."""

import numpy as np

METRICS = ["cosine", "dot", "euclidean"]


def all_scores(x, y, metric):
    """The scores, and the size that each one's rounding error is relative to."""
    x, y = (np.asarray(rows, np.longdouble) for rows in (x, y))
    with np.errstate(all="ignore"):
        is_finite = np.isfinite(x).all(1)[:, None] & np.isfinite(y).all(1)
        if metric == "euclidean":
            scores = scale = np.sqrt([np.square(row - y).sum(1) for row in x])
        else:
            scores = np.einsum("id,jd->ij", x, y)
            scale = np.outer(*(np.sqrt(np.square(rows).sum(1)) for rows in (x, y)))
            if metric == "cosine":
                scores, scale = scores / np.where(scale == 0, 1, scale), np.ones_like(scale)
    return np.where(is_finite, scores, np.nan), np.where(is_finite, scale, 0)


def _truth(x, y, metric, dtype):
    """Keys, larger for better, as the least and the most that a right score can be."""
    scores, scale = all_scores(x, x if y is None else y, metric)
    keys, slack = -scores if metric == "euclidean" else scores, scale * 2e-15
    # In float64 each term may underflow.
    slack = slack + (scale > 0) * x.shape[1] * np.longdouble(5e-324)
    with np.errstate(all="ignore"):
        return (keys - slack).astype(dtype), (keys + slack).astype(dtype)


def check_topk(found, x, y, k, metric, mask=True):
    """In float32 this leaves no freedom but for a sum within 1e-15 of a rounding boundary."""
    scores, indices = map(np.asarray, found)
    low, high = _truth(x, y, metric, scores.dtype)
    allowed = np.broadcast_to(mask, low.shape) & (y is not None or ~np.eye(len(x), dtype=bool))
    assert indices.dtype == np.int64
    assert indices.shape == scores.shape == (len(x), min(k, low.shape[1] - (y is None)))
    for i, (keys, own) in enumerate(zip(scores, indices, strict=True)):
        keys, count = -keys if metric == "euclidean" else keys, min(allowed[i].sum(), len(own))
        assert (own[count:] == -1).all()
        assert np.isnan(keys[count:]).all()
        keys, own = keys[:count], own[:count]
        assert len(set(own)) == count
        assert (own >= 0).all()
        assert allowed[i, own].all()
        is_right = (low[i, own] <= keys) & (keys <= high[i, own])
        assert (is_right | (np.isnan(keys) & np.isnan(low[i, own]))).all()
        # With every other row at the least it can score, these are the best, in this order.
        rivals = low[i].copy()
        rivals[own] = keys
        order = np.argsort(-rivals, kind="stable")
        np.testing.assert_array_equal(own, order[allowed[i, order]][:count])


def check_pairs(found, x, y, threshold, metric):
    rows, cols, scores = map(np.asarray, found)
    low, high = _truth(x, y, metric, scores.dtype)
    keys, level = (-scores, -threshold) if metric == "euclidean" else (scores, threshold)
    if y is None:
        low[np.tril_indices(len(x))] = np.nan
    assert rows.dtype == cols.dtype == np.int64
    assert (np.diff(rows * low.shape[1] + cols) > 0).all()
    assert ((low[rows, cols] <= keys) & (keys <= high[rows, cols]) & (keys >= level)).all()
    low[rows, cols] = np.nan
    assert not (low >= level).any()


def hard_rows(kind, count, width, dtype, seed=0):
    """Rows of one kind and width share their clusters, whatever the seed."""
    rng, shared = np.random.default_rng(seed), np.random.default_rng(width)
    rows, centres = rng.standard_normal((count, width)), shared.standard_normal((4, width))
    if kind == "unequal lengths":
        rows *= 10 ** rng.uniform(-6, 6, (count, 1))
    elif kind == "far from the origin":
        rows += 1e5 * centres[0]
    elif kind == "far clusters":
        rows += 1e5 * centres[rng.integers(4, size=count)]
    elif kind == "duplicates":
        rows = shared.integers(-2, 3, (30, width))[rng.integers(30, size=count)]
    elif kind == "in order":
        rows = 0.01 * rows + centres[0] + np.linspace(-3, 3, count)[:, None] * centres[1]
    elif kind == "extremes":
        reach = float(np.finfo(dtype).max)
        scales = [1, 1, 1, 0, reach / 8, reach**0.6, reach**0.45, reach**-0.4, reach**-0.6]
        rows *= rng.choice([*scales, 0.01 / reach], (count, 1))
        spoilt = rng.random(count) < 0.05
        rows[spoilt, -1] = rng.choice([np.nan, np.inf, -np.inf], spoilt.sum())
    return rows.astype(dtype)


KINDS = [
    "plain", "unequal lengths", "far from the origin", "far clusters", "duplicates", "in order",
    "extremes",
]  # fmt: skip


def a_threshold(x, y, metric, share=0.02):
    """One that some pair scores exactly, and that about this share of the pairs reach."""
    with np.errstate(all="ignore"):
        scores = all_scores(x[-20:], x[:-20] if y is None else y, metric)[0].astype(x.dtype)
    scores = np.sort(scores[np.isfinite(scores)])
    return float(scores[int(len(scores) * (share if metric == "euclidean" else 1 - share))])
