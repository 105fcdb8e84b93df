import dask.array as da
import numpy as np
import pytest
import torch
from forcing import NARROW, forcing
from numpy.testing import assert_array_equal
from search_truth import KINDS, METRICS, a_threshold, all_scores, check_pairs, check_topk, hard_rows
from sklearn.datasets import load_digits

import lanewise as lw
from lanewise._hosts.numpy import NUMPY
from lanewise._search import bounds, rescoring, screens, sweeps

soak = [pytest.mark.soak]
pytestmark = pytest.mark.usefixtures("small_tiles")

IN_CI = [("dot", 67, "float32"), ("euclidean", 67, "float32")]
CASES = [
    pytest.param(*case, marks=() if case in IN_CI else pytest.mark.soak)
    for metric in METRICS
    for width in (3, 67)
    for case in ((metric, width, "float32"), (metric, width, "float64"))
]


@pytest.mark.parametrize(("metric", "width", "dtype"), CASES)
def test_every_kind_of_rows_on_every_path(metric, width, dtype):
    for kind in KINDS:
        y = hard_rows(kind, 250, width, dtype)
        x = np.concatenate([hard_rows(kind, 35, width, dtype, seed=1), y[:5]])
        for queries, corpus in ((x, y), (x[-4:], y), (x, y[:99]), (y, None)):
            check_topk(lw.topk(queries, corpus, k=3, metric=metric), queries, corpus, 3, metric)
            threshold = a_threshold(queries, corpus, metric)
            found = lw.pairs(queries, corpus, threshold=threshold, metric=metric)
            check_pairs(found, queries, corpus, threshold, metric)
            assert len(found.rows)


@pytest.mark.soak
@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("width", [1, 24, 64, 5000])
def test_every_query_count_and_large_k(metric, width):
    y = hard_rows("unequal lengths", 300, width, "float32")
    for count in (*range(1, 15), 23, 24, 25, 49):
        check_topk(lw.topk(y[:count], y, k=3, metric=metric), y[:count], y, 3, metric)
    for k in (1, 50, 299, 400):
        check_topk(lw.topk(y[:40], y, k=k, metric=metric), y[:40], y, k, metric)


@pytest.mark.parametrize("metric", METRICS)
def test_handwritten_digits(metric):
    pixels = np.pad(load_digits().data[:250], ((0, 0), (0, 3))).astype(np.float32)
    check_topk(lw.topk(pixels, k=3, metric=metric), pixels, None, 3, metric)


def marked(screen, rows, levels):
    """(queries, rows) of bools."""
    words = screen.words(rows, np.float32(levels)).astype(int)
    return (words.T[..., None] >> np.arange(24) & 1).reshape(screen.count, -1)[:, : len(rows)] == 1


def screen_of(queries, metric, digits):
    screen = screens.WordScreen(NUMPY, queries, "float32", metric)
    screen._start(digits)
    return screen


@pytest.mark.parametrize("digits", [4, 2])
@pytest.mark.parametrize("metric", ["dot", "euclidean"])
def test_the_integer_screen_is_tight_and_holds_where_every_element_rounds_one_way(metric, digits):
    width = 67
    row = np.full(width, (100 if digits == 4 else np.floor(32700 / np.sqrt(width))) + 0.499)
    row[-1] = 127 if digits == 4 else np.sqrt(32700**2 - (row[:-1] ** 2).sum())
    # Opposite rows keep the centre at the origin.
    rows = np.resize(np.float32([row, -row]), (48, width))
    screen = screen_of(rows, metric, digits)
    key, lost = (row @ row, row.sum()) if metric == "dot" else (0.0, 2 * row.sum())
    for level, passes in ((bounds.level_of(key, metric), True), (key + lost / 4, False)):
        assert marked(screen, rows, np.full(48, level))[0, 0] == passes


@pytest.mark.parametrize(
    ("metric", "digits", "target"),
    [
        pytest.param(metric, digits, target, marks=soak * (metric != "dot" or bool(target)))
        for metric in METRICS
        for digits in (4, 2, 1)
        for target in (None, NARROW)
    ],
)
def test_words_mark_every_row_that_reaches_its_level(metric, digits, target):
    for kind in KINDS:
        x, y = (hard_rows(kind, count, 67, "float32", count) for count in (40, 90))
        with np.errstate(all="ignore"):
            scores = all_scores(x, y, metric)[0].astype(np.float32)
        keys = np.nan_to_num(-scores if metric == "euclidean" else scores, nan=-np.inf)
        with forcing(target=target):
            screen = screen_of(x, metric, digits)
            for column in keys.T[::7]:
                found = marked(screen, y, [bounds.level_of(key, metric) for key in column])
                assert found[(keys >= column[:, None]) & np.isfinite(scores)].all(), kind


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("library", [False, True])
def test_bounds_hold(metric, library):
    for kind in KINDS:
        x, y = (hard_rows(kind, count, 67, "float32", count) for count in (40, 90))
        make = screens.LibraryScreen if library else screens.BoundScreen
        with np.errstate(all="ignore"):
            scores = all_scores(x, y, metric)[0].astype(np.float32)
        keys = np.nan_to_num(-scores if metric == "euclidean" else scores, nan=-np.inf)
        levels = [bounds.level_of(key, metric) for key in keys[np.isfinite(scores)]]
        assert (make(NUMPY, x, "float32", metric).bounds(y)[np.isfinite(scores)] >= levels).all()


@pytest.mark.parametrize("kind", ["plain", "far from the origin", "far clusters", "in order"])
def test_the_screens_leave_few_rows_to_score(kind, monkeypatch):
    x, y = (hard_rows(kind, count, 67, "float32", count) for count in (72, 3000))
    monkeypatch.setattr(sweeps, "_SAMPLE_ROWS", 200)
    offers, run = [], sweeps.Search._run

    def spy(self, operator, *inputs):
        results = run(self, operator, *inputs)
        offers.extend(results[2] if operator is sweeps.selection.FROM_WORDS else ())
        return results

    monkeypatch.setattr(sweeps.Search, "_run", spy)
    lw.topk(x, y, k=3, metric="euclidean")
    assert 3 * len(x) <= sum(offers) < 0.03 * len(x) * len(y)


@pytest.mark.parametrize("metric", METRICS)
def test_float64_scores_have_the_same_bits_in_any_layout(metric):
    x, rows = hard_rows("plain", 40, 67, "float64"), np.arange(40)

    def scores(x):
        return NUMPY.run(rescoring.WIDE_PAIR, [x, x, rows, rows[::-1]], None, {"metric": metric})

    assert_array_equal(scores(np.asfortranarray(x)), scores(x))


@pytest.mark.soak
@pytest.mark.parametrize("width", [300, 3000])
@pytest.mark.parametrize("metric", METRICS)
def test_float64_rows_are_ranked_by_the_scores_that_come_back(metric, width):
    rng = np.random.default_rng(0)
    # Every row has the same terms in another order, so that only rounding tells them apart.
    x, y = np.ones((40, width)), rng.permuted(np.tile(rng.standard_normal(width), (250, 1)), axis=1)
    scores, indices = lw.topk(x[0], y, k=250, metric=metric)
    assert len(set(scores)) > 1
    assert (np.diff(-scores if metric == "euclidean" else scores) <= 0).all()
    for count, k in ((1, 40), (40, 3)):
        assert_array_equal(lw.topk(x[:count], y, k=k, metric=metric).indices[0], indices[:k])


def test_masks():
    rng, metric = np.random.default_rng(0), "euclidean"
    x, y = (hard_rows("extremes", count, 67, "float32", count) for count in (80, 400))
    each = rng.random((400, 400)) < rng.choice([0, 0.003, 0.1, 1], (400, 1))
    for queries, corpus in ((x, y), (x[:4], y), (y, None)):
        for mask in (each[: len(queries)], rng.random(400) < 0.3, np.arange(400) == 7):
            found = lw.topk(queries, corpus, k=3, metric=metric, mask=mask)
            check_topk(found, queries, corpus, 3, metric, mask)


def test_a_small_search_with_a_mask(monkeypatch):
    monkeypatch.undo()
    points, mask = [[0.0], [1], [3], [np.nan]], [[True, False, True, True], [False] * 4]
    scores, indices = lw.topk([[2.0], [2]], points, k=9, metric="euclidean", mask=mask)
    assert indices.tolist() == [[2, 0, 3, -1], [-1] * 4]
    assert_array_equal(scores, [[1, 2, np.nan, np.nan], [np.nan] * 4])


@pytest.mark.parametrize("rows", [40, pytest.param(300, marks=pytest.mark.soak)])
def test_a_batch_is_one_search_for_each_cloud(rows, monkeypatch):
    monkeypatch.setattr(screens, "_ANSWER_BYTES", 50_000)
    rng, options = np.random.default_rng(1), {"k": 3, "metric": "euclidean"}
    clouds, queries = rng.standard_normal((2, 3, rows, 3)), rng.standard_normal((3, 36, 3))
    real, each = rng.random((2, 3, rows)) < 0.1, rng.random((2, 1, 36, rows)) < 0.1
    own, shared = lw.topk(clouds, **options, mask=real), lw.topk(queries, clouds, **options)
    masked, one = lw.topk(queries, clouds, **options, mask=each), queries[0, 0]
    assert_array_equal(lw.topk(one, clouds, **options).indices[:, 0], shared.indices[:, 0, 0])
    for i, j in np.ndindex(2, 3):
        cloud, part = clouds[i, j], lambda found, i=i, j=j: [a[i, j] for a in found]
        check_topk(part(own), cloud, None, 3, "euclidean", real[i, j])
        check_topk(part(shared), queries[j], cloud, 3, "euclidean")
        check_topk(part(masked), queries[j], cloud, 3, "euclidean", each[i, 0])


@pytest.mark.parametrize("metric", [pytest.param("dot", marks=pytest.mark.soak), "euclidean"])
def test_gradients(metric):
    torch.manual_seed(0)
    x, y = (torch.randn(2, n, 3, dtype=torch.float64, requires_grad=True) for n in (4, 9))
    mask = torch.arange(9) < torch.tensor([[2], [9]])

    def scores(x, y):
        return lw.topk(x, y, k=3, metric=metric, mask=mask).scores.nan_to_num()

    assert torch.autograd.gradcheck(scores, (x, y), fast_mode=True)
    assert torch.autograd.gradcheck(
        lambda y: lw.pairs(y[0], threshold=1.0, metric=metric).scores, (y,), fast_mode=True
    )
    (gradient,) = torch.autograd.grad(lw.topk(y, y, k=1, metric=metric).scores.sum(), y)
    assert gradient.isfinite().all()
    assert gradient.any() == (metric == "dot")


def test_dask():
    rng, options = np.random.default_rng(2), {"k": 3, "metric": "euclidean"}
    x, y = (hard_rows("duplicates", count, 3, "float64", count) for count in (80, 120))
    lazy_x, lazy_y = da.from_array(x, 40), da.from_array(y, 40)
    for mask in (None, np.arange(120) % 50 == 49, da.from_array(rng.random((80, 120)) < 0.03, 33)):
        found = lw.topk(lazy_x, lazy_y, **options, mask=mask)
        check_topk(found, x, y, 3, "euclidean", True if mask is None else np.asarray(mask))
    mask = rng.random((120, 120)) < 0.03
    check_topk(lw.topk(lazy_y, **options, mask=mask), y, None, 3, "euclidean", mask)
    check_pairs(lw.pairs(lazy_y, threshold=1, metric="euclidean"), y, None, 1, "euclidean")
    clouds, real = y.reshape(3, 40, 3), rng.random((3, 40)) < 0.5
    found = lw.topk(da.from_array(clouds, (1, 25, 3)), **options, mask=real)
    assert isinstance(found.scores, da.Array)
    assert_array_equal(found, lw.topk(clouds, **options, mask=real))


@pytest.mark.soak
@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("dtype", ["float64", "float32", "float16", "int8"])
def test_layout_threads_and_screen_change_no_bit(metric, dtype):
    y = (20 * hard_rows("plain", 400, 67, "float64")).astype(dtype)
    y[300:] = y[:100]
    expected = lw.topk(y, k=3, metric=metric)
    assert_array_equal(lw.topk(np.asfortranarray(y), k=3, metric=metric), expected)
    assert_array_equal(lw.topk(y.astype(y.dtype.newbyteorder()), k=3, metric=metric), expected)
    for forced in ({"threads": 1}, {"threads": 3}, {"paths": True}):
        with forcing(**forced):
            assert_array_equal(lw.topk(y, k=3, metric=metric), expected)


@pytest.mark.soak
def test_one_graph_under_compile():
    x, mask = torch.randn(2, 9, 3, dtype=torch.float64), torch.arange(18).reshape(2, 9) % 4 > 0

    def best(x, mask):
        return tuple(lw.topk(x, k=3, metric="euclidean", mask=mask))

    compiled = torch.compile(best, fullgraph=True, backend="aot_eager")
    torch.testing.assert_close(compiled(x, mask), best(x, mask))


ROWS = np.ones((4, 3))


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"metric": "l2"}, ValueError, "metric to be \"cosine\", .* got 'l2'"),
        ({"mask": [1, 0, 1, 1]}, TypeError, "mask to hold bools, got int64"),
        ({"mask": [True] * 3}, ValueError, r"mask of shape \(4,\), .* got shape \(3,\)"),
        ({"mask": np.ones((2, 4), bool)}, ValueError, r"mask .* or of shape \(4, 4\)"),
        ({"mask": np.ones((2, 4, 4), bool)}, ValueError, "mask of shape"),
        ({"queries": np.ones((3, 1, 3)), "corpus": np.ones((2, 4, 3))}, ValueError, "the leading"),
        ({"corpus": ROWS[0]}, ValueError, r"corpus of shape \(\.\.\., rows, d\)"),
        ({"corpus": ROWS * 1j}, TypeError, "corpus to hold .* got complex"),
    ],
)
def test_bad_arguments(arguments, error, message):
    with pytest.raises(error, match=f"^topk: expected {message}"):
        lw.topk(**{"queries": ROWS, "k": 1, "metric": "dot", **arguments})


def test_too_many_pairs_within_a_radius():
    with pytest.raises(ValueError, match=r"^pairs: .*max_pairs=5 .*lower threshold"):
        lw.pairs(ROWS, threshold=np.inf, metric="euclidean", max_pairs=5)
    assert not len(lw.pairs(ROWS, threshold=-1e-30, metric="euclidean").rows)
