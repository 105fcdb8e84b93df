"""Long items and ragged groups, at sizes where they are cut into parts."""

import math

import numpy as np
import pytest
from forcing import forcing

import lanewise as lw
from lanewise._devices.cpu import long_items

random = np.random.default_rng(0)
LENGTHS = np.r_[random.integers(0, 6, 3000), 400_000, random.integers(0, 6, 3000)]
OFFSETS = np.r_[0, LENGTHS.cumsum()]
VALUES = random.normal(size=OFFSETS[-1])


@pytest.fixture
def cut(monkeypatch):
    """A list that grows each time that an item runs in parts."""
    calls, attempt = [], long_items.InParts.attempt
    monkeypatch.setattr(
        long_items.InParts, "attempt", lambda *given: calls.append(1) or attempt(*given)
    )
    return calls


def same_for_any_threads(call):
    results = []
    for threads in (1, 3):
        with forcing(threads=threads):
            results.append(call())
    np.testing.assert_equal(*results)
    return results[0]


@lw.kernel("(n),(),()")
def statistics(values, start, stop):
    group = values[start:stop]
    if len(group) == 0:
        return 0.0, 0.0, -1
    mean = group.mean()
    return mean, ((group - mean) ** 2).mean(), group.argmax()


def test_a_huge_group_runs_in_parts(cut):
    found = same_for_any_threads(lambda: statistics(VALUES, OFFSETS[:-1], OFFSETS[1:]))
    groups = np.split(VALUES, OFFSETS[1:-1])
    expected = [(g.mean(), g.var(), g.argmax()) if len(g) else (0, 0, -1) for g in groups]
    np.testing.assert_allclose(np.transpose(found), expected, atol=1e-14)
    assert len(cut) == 2


def test_a_huge_group_after_calls_that_had_none(cut):
    starts = np.minimum(OFFSETS[:-1], 5000)
    for _ in range(3):
        statistics(VALUES, starts, starts + 2)
    assert not cut
    mean, _, _ = statistics(VALUES, OFFSETS[:-1].copy(), OFFSETS[1:].copy())
    assert mean[3000] == pytest.approx(VALUES[OFFSETS[3000] : OFFSETS[3001]].mean()) and cut


def test_groups_that_overlap_are_not_cut(cut):
    starts = np.arange(40)
    mean, _, place = statistics(VALUES, starts, starts + 300_000)
    np.testing.assert_allclose(mean, [VALUES[k : k + 300_000].mean() for k in starts])
    assert place.tolist() == [VALUES[k : k + 300_000].argmax() for k in starts]
    assert not cut


def test_a_long_group_leaves_the_lanes():
    @lw.kernel("(n),(),()")
    def smoothed(values, start, stop):
        level = 0.0
        for value in values[start:stop]:
            level = 0.5 * level + math.tanh(value)
        return level

    found = same_for_any_threads(lambda: smoothed(VALUES, OFFSETS[:-1], OFFSETS[1:]))
    groups = np.split(np.tanh(VALUES), OFFSETS[1:-1])
    np.testing.assert_allclose(
        found, [g[::-1][:99] @ 0.5 ** np.arange(len(g))[:99] for g in groups]
    )


def test_the_first_failure_is_reported_though_a_long_group_is_put_off():
    @lw.kernel("(n),(),()")
    def total(values, start, stop):
        result = 0.0
        for value in values[start:stop]:
            assert value == value, "a NaN"
            result += value
        return result

    spoilt = VALUES.copy()
    spoilt[[OFFSETS[3000] + 399_000, -1]] = np.nan
    with pytest.raises(AssertionError, match="in item 3000"):
        total(spoilt, OFFSETS[:-1], OFFSETS[1:])


def test_a_grid_adds_to_a_total_on_all_threads(cut):
    @lw.kernel("(n)->(64),(),()")
    def histogram(x, counts):
        outside, total = 0, 0.0
        for i in lw.grid(len(x)):
            total += x[i]
            if 0 <= x[i] < 1:
                counts[int(x[i] * 64)] += 1
            else:
                outside += 1
        return outside, total

    counts, outside, total = same_for_any_threads(lambda: histogram(VALUES))
    np.testing.assert_array_equal(counts, np.histogram(VALUES, 64, (0, 1))[0])
    assert outside == len(VALUES) - counts.sum() and total == pytest.approx(VALUES.sum())
    assert len(cut) == 2


def test_long_rows_keep_the_order_of_their_stores(cut):
    @lw.kernel("(n)->(n)")
    def softmax(x, out):
        top, total = x.max(), 0.0
        for i in range(len(x)):
            out[i] = math.exp(x[i] - top)
            total += out[i]
        out[0] = 7
        out /= total

    rows = VALUES[:400_000].reshape(2, -1).astype(np.float32)
    expected = np.exp(rows.astype(float) - rows.max(1, keepdims=True))
    totals, expected[:, 0] = expected.sum(1, keepdims=True), 7
    np.testing.assert_allclose(softmax(rows), expected / totals, 2e-6)
    assert cut


def test_parts_count_the_first_values_once_and_keep_the_order_of_ties(cut):
    @lw.kernel("(n),()")
    def scan(x, start):
        total, bits, top, place = start, 5, 0.0, -1
        for i in range(len(x)):
            total += x[i]
            bits ^= i
            if x[i] > top:
                top, place = x[i], i
        return total, bits, place

    @lw.kernel("(n)")
    def last_largest(x):
        top, place = 0.0, -1
        for i in range(len(x)):
            if x[i] >= top:
                top, place = x[i], i
        return place

    x = np.full(600_000, -1.0)
    x[[7, 300_000]] = 0
    assert last_largest(x) == 300_000
    x[[9, 400_000]] = 2
    assert scan(x, 10.0) == (10 + x.sum(), 5, 9)
    assert cut
