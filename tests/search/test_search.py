import sys
import tracemalloc

import numpy as np
import pytest
import torch
from forcing import forcing
from hypothesis import given, settings
from hypothesis import strategies as st

import lanewise as lw
from lanewise._search import heap, screens, sweeps


def brute_force(x, y):
    """Every score, in extended precision, by the rules for zero and non-finite rows."""

    def units(rows):
        rows = np.asarray(rows, np.longdouble)
        length = np.sqrt((rows * rows).sum(-1, keepdims=True))
        scaled = rows / np.where(length == 0, 1, length)
        return np.where(np.isfinite(length), scaled, np.nan)

    with np.errstate(all="ignore"):
        return np.clip(np.einsum("id,jd->ij", units(x), units(y)), -1, 1).astype(np.float64)


def tolerance(dtype):
    return {"float16": 1e-3, "float32": 1.3e-7}.get(np.dtype(dtype).name, 4e-15)


def check_top_k(result, x, y, k):
    scores, indices = (np.asarray(part) for part in result)
    exact = brute_force(x, x if y is None else y)
    keys = np.where(np.isnan(exact), -2, exact)
    if y is None:
        np.fill_diagonal(keys, -3)
    k = min(k, max(keys.shape[1] - (y is None), 0))
    assert scores.shape == indices.shape == (len(x), k)
    assert indices.dtype == np.int64
    atol = tolerance(scores.dtype)
    np.testing.assert_allclose(scores, np.take_along_axis(exact, indices, 1), rtol=0, atol=atol)
    best = -np.sort(-keys, axis=1)[:, :k]
    np.testing.assert_allclose(np.take_along_axis(keys, indices, 1), best, rtol=0, atol=atol)
    assert (np.diff(np.sort(indices, axis=1), axis=1) > 0).all()
    if scores.dtype != np.float16:
        ranked = np.where(np.isnan(scores), -2, scores)
        falls, rises = np.diff(ranked, axis=1), np.diff(indices, axis=1)
        assert ((falls < 0) | ((falls == 0) & (rises > 0))).all()
    # Of identical rows, a later one is never chosen over an earlier one.
    rows = np.asarray(x if y is None else y, np.float64)
    labels = np.unique(np.nan_to_num(rows, nan=1e300), axis=0, return_inverse=True)[1].ravel()
    for i, chosen in enumerate(indices[:40]):
        for j in chosen:
            earlier = set(np.flatnonzero(labels[:j] == labels[j])) - ({i} if y is None else set())
            assert earlier <= set(chosen)


def check_pairs(result, x, y, threshold):
    rows, cols, scores = (np.asarray(part) for part in result)
    exact = brute_force(x, x if y is None else y)
    if y is None:
        exact[np.tril_indices(len(x))] = np.nan
    atol = tolerance(scores.dtype)
    assert rows.dtype == cols.dtype == np.int64
    assert (np.diff(rows * exact.shape[1] + cols) > 0).all()
    assert (scores >= threshold).all()
    np.testing.assert_allclose(scores, exact[rows, cols], rtol=0, atol=atol)
    exact[rows, cols] = np.nan
    assert not (exact >= threshold + atol).any()


def awkward_rows(rng, count, width, dtype):
    """With duplicates, near-ties, zero, NaN and infinite rows, and extreme scales."""
    centres = rng.standard_normal((5, width))
    spread = rng.choice([0, 1e-7, 1e-4, 1e-2, 1, 1, 5], (count, 1))
    rows = centres[rng.integers(5, size=count)] + spread * rng.standard_normal((count, width))
    reach = float(np.finfo(dtype).max) ** 0.8
    rows *= rng.choice([1, 1, 1, 1, 1, 3, reach / 50, 1 / reach, 0], (count, 1))
    spoilt = rng.random(count) < 0.03
    rows[spoilt, -1] = rng.choice([np.nan, np.inf], spoilt.sum())
    return rows.astype(dtype)


SHAPES = [(3, "float32"), (67, "float32"), (40, "float64")]


@pytest.mark.usefixtures("small_tiles")
@pytest.mark.parametrize("library", [False, True])
@settings(max_examples=25)
@given(
    st.integers(0, 2**32),
    st.sampled_from([1, 5, 41, 150]),
    st.sampled_from([1, 37, 181, 419, None]),
    st.sampled_from(SHAPES),
    st.sampled_from([3, 40, 500]),
)
def test_top_k_matches_brute_force(library, seed, n, m, shape, k):
    rng = np.random.default_rng(seed)
    x = awkward_rows(rng, n if m else 2 * n, *shape)
    y = m and awkward_rows(rng, m, *shape)
    wrap = torch.from_numpy if library else np.asarray
    with forcing(paths=library or None):
        result = lw.cosine_topk(wrap(x), None if y is None else wrap(y), k=k)
    check_top_k(result, x, y, k)


@pytest.mark.usefixtures("small_tiles")
@pytest.mark.parametrize("library", [False, True])
@settings(max_examples=25)
@given(
    st.integers(0, 2**32),
    st.sampled_from([1, 41, 150]),
    st.sampled_from([37, 419, None]),
    st.sampled_from(SHAPES),
    st.sampled_from([-2, -1, 0, 0.5, 0.9999, 1]),
)
def test_pairs_match_brute_force(library, seed, n, m, shape, threshold):
    rng = np.random.default_rng(seed)
    x = awkward_rows(rng, n, *shape)
    y = m and awkward_rows(rng, m, *shape)
    wrap = torch.from_numpy if library else np.asarray
    with forcing(paths=library or None):
        result = lw.cosine_pairs(wrap(x), None if y is None else wrap(y), threshold=threshold)
    check_pairs(result, x, y, threshold)


@pytest.mark.usefixtures("small_tiles")
def test_symmetry_changes_nothing(monkeypatch):
    x = awkward_rows(np.random.default_rng(1), 611, 67, "float32")
    offers_back = []
    original = sweeps.Search._offer_back
    monkeypatch.setattr(
        sweeps.Search, "_offer_back", lambda *args: offers_back.append(original(*args))
    )
    halved = lw.cosine_topk(x, k=3)
    assert offers_back
    monkeypatch.setattr(sweeps, "_MAX_SYMMETRY_K", 0)
    for ours, whole in zip(halved, lw.cosine_topk(x, k=3), strict=True):
        np.testing.assert_array_equal(ours, whole)


def test_crowded_rows_leave_the_integer_screen(monkeypatch):
    rng = np.random.default_rng(2)
    x = (1 + 0.01 * rng.standard_normal((17_000, 67))).astype(np.float32)
    modes, original = [], screens.WordScreen._start

    def spy(self, digits):
        modes.append(digits)
        original(self, digits)

    monkeypatch.setattr(screens.WordScreen, "_start", spy)
    check_top_k(lw.cosine_topk(x[:24], x, k=3), x[:24], x, 3)
    assert modes in ([4, 2, 1], [2, 1])


def test_cosine_of_a_row_with_itself_is_one():
    x = np.float32([3, 3, 3])
    assert lw.paired_cosine(x, x) == lw.cosine_similarity(x, x) == 1
    assert lw.cosine_topk(x, x[None], k=1).scores[0] == 1


@pytest.mark.parametrize(
    ("a", "b", "atol"),
    [
        (np.float32([3e20, 4e20]), np.float32([4e20, 3e20]), 2e-7),
        (np.float64([3e-10, 4e-10]), np.float64([4, 3]), 1e-15),
        (np.float16([48000, 64000]), np.float16([64000, 48000]), 5e-4),
    ],
)
@pytest.mark.parametrize("paths", [None, True])
def test_scale_does_not_matter(a, b, atol, paths):
    with forcing(paths=paths):
        scores = [
            lw.paired_cosine(a, b),
            lw.cosine_similarity(a, b),
            lw.cosine_topk(a, b[None], k=1).scores[0],
            lw.cosine_pairs(a[None], b[None], threshold=0.9).scores[0],
        ]
    assert {score.dtype for score in scores} == {a.dtype}
    np.testing.assert_allclose(np.float64(scores), 0.96, rtol=0, atol=atol)


def test_a_zero_row_scores_zero_and_has_no_gradient():
    query = torch.tensor([3.0, 4.0], dtype=torch.float16)
    corpus = torch.tensor([[0.0, 0.0], [4.0, 3.0]], dtype=torch.float16, requires_grad=True)
    scores, indices = lw.cosine_topk(query, corpus, k=2)
    assert indices.tolist() == [1, 0]
    assert scores.tolist() == pytest.approx([0.96, 0], abs=5e-4)
    for total in (scores.sum(), lw.cosine_similarity(query, corpus).sum()):
        (gradient,) = torch.autograd.grad(total, corpus)
        assert gradient[0].tolist() == [0, 0]
        assert gradient[1].abs().min() > 0


def test_ties_go_to_the_lower_index():
    rows = np.ones((4, 3), np.float32)
    assert lw.cosine_topk(rows[0], rows, k=2).indices.tolist() == [0, 1]
    assert lw.cosine_topk(rows, k=2).indices.tolist() == [[1, 2], [0, 2], [0, 1], [0, 1]]


def test_empty_sides():
    rows, none = np.ones((5, 3), np.float32), np.ones((0, 3), np.float32)
    assert [part.shape for part in lw.cosine_topk(rows, none, k=1)] == [(5, 0)] * 2
    assert [part.shape for part in lw.cosine_topk(none, rows, k=2)] == [(0, 2)] * 2
    assert [part.shape for part in lw.cosine_topk(none, k=2)] == [(0, 0)] * 2
    assert lw.cosine_topk(rows, rows, k=0).indices.shape == (5, 0)
    assert lw.cosine_topk(np.ones((9, 0)), k=1).scores.tolist() == [[0]] * 9
    assert [len(part) for part in lw.cosine_pairs(rows, none, threshold=0)] == [0] * 3


def test_queries_may_have_any_batch_shape_and_layout():
    rng = np.random.default_rng(3)
    queries, corpus = rng.standard_normal((3, 4, 67), "f"), rng.standard_normal((90, 67), "f")
    plain = lw.cosine_topk(queries.reshape(12, 67), corpus, k=3)
    odd = lw.cosine_topk(np.asfortranarray(queries), corpus.astype(">f4")[::-1], k=3)
    np.testing.assert_array_equal(odd.indices.reshape(12, 3), 89 - plain.indices)
    np.testing.assert_array_equal(odd.scores.reshape(12, 3), plain.scores)


def test_integers_are_converted_first():
    rows = np.uint8([[200, 0], [255, 255], [0, 250]])
    scores, indices = lw.cosine_topk(rows, k=1)
    assert indices.tolist() == [[1], [0], [1]]
    np.testing.assert_allclose(scores, 0.5**0.5, rtol=1e-15)


@pytest.mark.parametrize("paths", [None, True])
@pytest.mark.parametrize("n", [19, 61])
def test_similarity_by_tiles(n, paths, monkeypatch):
    monkeypatch.setattr("lanewise._ops.similarity._TILE_BYTES", 30_000)
    rng = np.random.default_rng(4)
    monkeypatch.setattr("lanewise._ops.similarity._LIBRARY_TILE_BYTES", 300_000)
    x, y = awkward_rows(rng, 2 * n, 40, "float32"), awkward_rows(rng, 203, 40, "float32")
    with forcing(paths=paths):
        scores = lw.cosine_similarity(x.reshape(2, n, 40), y)
    assert np.nanmax(np.abs(scores)) <= 1
    np.testing.assert_allclose(scores.reshape(-1, 203), brute_force(x, y), rtol=0, atol=1e-6)


@pytest.mark.parametrize("tile_bytes", [100_000, 330_000, 2**22])
def test_similarity_of_many_short_rows(tile_bytes, monkeypatch):
    monkeypatch.setattr("lanewise._ops.similarity._TILE_BYTES", tile_bytes)
    rng = np.random.default_rng(5)
    x, y = awkward_rows(rng, 263, 40, "float32"), awkward_rows(rng, 301, 40, "float32")
    out = np.empty((263, 602), np.float32)[:, ::2]
    for scores in lw.cosine_similarity(x, y), lw.cosine_similarity(x, y, out=out):
        np.testing.assert_allclose(scores, brute_force(x, y), rtol=0, atol=1e-6)
    np.testing.assert_array_equal(lw.cosine_similarity(*map(torch.from_numpy, (x, y))), out)
    stacked = lw.cosine_similarity(np.stack([x, x[::-1]]), y)
    np.testing.assert_allclose(stacked, [out, out[::-1]], rtol=0, atol=1e-6)


def test_gradients_flow_through_the_chosen_pairs():
    torch.manual_seed(0)
    x, y = (torch.randn(n, 3, dtype=torch.float64, requires_grad=True) for n in (4, 9))
    assert torch.autograd.gradcheck(lambda a, b: lw.cosine_topk(a, b, k=3).scores, (x, y))
    assert torch.autograd.gradcheck(lambda a: lw.cosine_pairs(a, threshold=0.1).scores, (y,))
    scores, indices = lw.cosine_topk(x[:1], y, k=3)
    (gradient,) = torch.autograd.grad(scores.sum(), y)
    assert set(gradient.abs().sum(1).nonzero().ravel().tolist()) == set(indices[0].tolist())


def test_top_k_under_vmap_and_compile():
    torch.manual_seed(1)
    x, corpora = torch.randn(4, 3, dtype=torch.float64), torch.randn(2, 9, 3, dtype=torch.float64)

    def best(corpus):
        return tuple(lw.cosine_topk(x, corpus, k=3))

    wanted = [best(corpus) for corpus in corpora]
    torch.testing.assert_close(torch.vmap(best)(corpora)[1], torch.stack([w[1] for w in wanted]))
    compiled = torch.compile(best, fullgraph=True, backend="aot_eager")
    torch.testing.assert_close(compiled(corpora[0]), wanted[0])


def test_a_mapped_half_corpus_is_streamed(tmp_path):
    rng = np.random.default_rng(5)
    corpus = np.lib.format.open_memmap(tmp_path / "corpus.npy", "w+", np.float16, (600_000, 67))
    corpus[:] = np.resize(rng.standard_normal(100_003).astype(np.float16), corpus.shape)
    corpus[599_999] = rng.standard_normal(67)
    queries = np.array(corpus[-16:])
    lw.cosine_topk(queries, corpus[:5000], k=3)
    tracemalloc.start()
    found = lw.cosine_topk(queries, corpus, k=3)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < corpus.nbytes / 3
    assert found.indices[-1, 0] == 599_999
    assert found.indices[0, :3].tolist() == [599_984 % 100_003 + j * 100_003 for j in range(3)]


def test_max_pairs_stops_early(monkeypatch):
    rows, tiles = np.ones((20_000, 3), np.float32), []
    original = screens.WordScreen.words
    monkeypatch.setattr(screens.WordScreen, "words", lambda *a: tiles.append(1) or original(*a))
    with pytest.raises(ValueError, match=r"cosine_pairs: .*max_pairs=100 .*stopped early"):
        lw.cosine_pairs(rows, threshold=1.0, max_pairs=100)
    assert len(tiles) == 1
    assert len(lw.cosine_pairs(rows[:10], threshold=1.0, max_pairs=45).rows) == 45


@pytest.mark.usefixtures("small_tiles")
def test_progress_reaches_the_end(capsys, monkeypatch):
    x = np.random.default_rng(6).standard_normal((300, 3), "f")
    for search in (lambda: lw.cosine_topk(x, k=3, progress=True),
                   lambda: lw.cosine_pairs(x, threshold=0.9, progress=True)):  # fmt: skip
        search()
        assert "100%" in capsys.readouterr().err
    monkeypatch.setitem(sys.modules, "tqdm.auto", None)
    with pytest.raises(ImportError, match="pip install tqdm"):
        lw.cosine_topk(x, k=3, progress=True)


def test_an_interrupt_ends_the_search(monkeypatch):
    x = np.random.default_rng(7).standard_normal((300, 3), "f")

    def interrupt(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(sweeps.Search, "_by_bounds", interrupt)
        with pytest.raises(KeyboardInterrupt):
            lw.cosine_topk(x, k=3)
    check_top_k(lw.cosine_topk(x, k=3), x, None, 3)


ROWS = np.ones((4, 3))


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: lw.cosine_topk(ROWS, k=-1), ValueError, "k to be 0 or more, got -1"),
        (lambda: lw.cosine_topk(ROWS, k=1.5), TypeError, "k to be an integer, got float"),
        (lambda: lw.cosine_topk(ROWS, ROWS[0], k=1), ValueError, r"corpus of shape \(rows, d\)"),
        (lambda: lw.cosine_topk(ROWS, ROWS.T, k=1), ValueError, "corpus to have rows of 3"),
        (lambda: lw.cosine_topk(ROWS * 1j, k=1), TypeError, "cosine_topk: .*complex"),
        (lambda: lw.cosine_pairs(ROWS * 1j, threshold=0), TypeError, "cosine_pairs: .*complex"),
        (lambda: lw.cosine_pairs(ROWS[None], threshold=0), ValueError, "x of shape"),
        (lambda: lw.cosine_pairs(ROWS, threshold=np.nan), ValueError, "got NaN"),
        (lambda: lw.cosine_pairs(ROWS, threshold="1"), TypeError, "got str"),
        (lambda: lw.cosine_pairs(ROWS, torch.ones(4, 3), threshold=0), TypeError, "one library"),
    ],
)
def test_bad_arguments(call, error, message):
    with pytest.raises(error, match=message):
        call()


def test_the_plain_loop_agrees():
    x = awkward_rows(np.random.default_rng(8), 12, 3, "float64")
    indices = np.zeros((12, 3), np.int64)
    with np.errstate(all="ignore"):
        heap.every_row(x, x, indices, itself=True, progress=False)
    scores = np.take_along_axis(brute_force(x, x), indices, 1)
    np.testing.assert_allclose(lw.cosine_topk(x, k=3).scores, scores, rtol=0, atol=4e-15)


@pytest.mark.parametrize("shape", SHAPES)
def test_a_small_search_needs_no_screen_and_gives_the_same_bits(shape, monkeypatch):
    x, y = (awkward_rows(np.random.default_rng(n), n, *shape) for n in (9, 37))
    calls = [(x, y, 5), (y, None, 40), (x[:1], y, 1)]
    with forcing(paths=True):
        screened = [lw.cosine_topk(queries, corpus, k=k) for queries, corpus, k in calls]
    monkeypatch.setattr(sweeps, "Search", None)
    for (queries, corpus, k), expected in zip(calls, screened, strict=True):
        np.testing.assert_array_equal(lw.cosine_topk(queries, corpus, k=k), expected)
