"""Dynamic time warping in two rolling rows, used to find the nearest series."""

import numpy as np

import lanewise as lw


@lw.kernel("(n),(m)")
def time_warping(a, b):
    """The least sum of absolute differences over all ways to align `a` with `b`."""
    m = len(b)
    previous = np.full(m + 1, np.inf)
    current = np.empty(m + 1)
    previous[0] = 0
    for u in a:
        current[0] = np.inf
        for j, v in enumerate(b):
            current[j + 1] = abs(u - v) + min(previous[j], previous[j + 1], current[j])
        previous, current = current, previous
    return previous[m]


def numpy_time_warping(a, b):
    """The whole table, for all pairs at once."""
    costs = np.abs(a[..., :, None] - b[..., None, :])
    *batch, n, m = costs.shape
    table = np.full((n + 1, m + 1, *batch), np.inf)
    table[0, 0] = 0
    for i, j in np.ndindex(n, m):
        best = np.minimum.reduce([table[i, j], table[i, j + 1], table[i + 1, j]])
        table[i + 1, j + 1] = costs[..., i, j] + best
    return table[n, m]


def main():
    library = np.random.default_rng(0).normal(size=(100, 48)).cumsum(-1)
    uneven_times = np.rint(47 * np.linspace(0, 1, 60) ** 1.5).astype(int)
    query = library[17, uneven_times]
    distances = time_warping(query, library)
    np.testing.assert_allclose(distances, numpy_time_warping(query, library), 1e-12)
    assert distances.argmin() == 17
    print(f"the query is a warped copy of series {distances.argmin()}")


if __name__ == "__main__":
    main()
