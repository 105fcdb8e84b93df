import weakref

import dask
import dask.array as da
import numpy as np
import pytest
from dask_helpers import assert_same, computed, nothing_computed, of_unknown_size
from scipy.spatial.distance import cdist

import lanewise as lw
from lanewise._search import blocks

WIDTH = 6


def awkward_rows(count, dtype="float32", seed=0):
    """With many exact ties, and a zero row and a NaN row."""
    rng = np.random.default_rng(seed)
    rows = rng.integers(-9, 10, (count // 3, WIDTH))[rng.integers(count // 3, size=count)]
    rows = rows.astype(dtype)
    rows[3] = 0
    if rows.dtype.kind == "f":
        rows[1, 0] = np.nan
    return rows


def assert_as_on_one_machine(search, lazy_inputs, **options):
    with nothing_computed():
        lazy = search(*lazy_inputs, **options)
    expected = search(*map(np.asarray, lazy_inputs), **options)
    assert type(lazy) is type(expected)
    for found, wanted in zip(lazy, expected, strict=True):
        assert_same(found, wanted)
    return lazy


def test_top_k_and_pairs_agree_with_scipy():
    rng = np.random.default_rng(1)
    queries, corpus = rng.normal(size=(9, WIDTH)), rng.normal(size=(50, WIDTH))
    lazy = da.from_array(queries, 4), da.from_array(corpus, 7)
    scores = 1 - cdist(queries, corpus, "cosine")
    assert_same(lw.cosine_topk(*lazy, k=5).indices, np.argsort(-scores)[:, :5])
    rows, cols, found = map(computed, lw.cosine_pairs(*lazy, threshold=0.5))
    np.testing.assert_array_equal([rows, cols], np.nonzero(scores >= 0.5))
    np.testing.assert_allclose(found, scores[rows, cols])


@pytest.mark.parametrize(("rows", "k"), [(1, 3), (70, 3), ((0, 30, 0, 1, 39, 0), 3), (35, 100)])
def test_top_k_has_one_machines_scores_and_order(rows, k):
    queries = da.from_array(awkward_rows(9, seed=1), (5, 4))
    corpus = da.from_array(awkward_rows(70), (rows, WIDTH))
    found = assert_as_on_one_machine(lw.cosine_topk, [queries, corpus], k=k)
    assert found.scores.chunks == found.indices.chunks == ((5, 4), (min(k, 70),))


@pytest.mark.parametrize(("rows", "k"), [(3, 3), (30, 3), ((1, 0, 20, 9), 3), (10, 100)])
def test_a_row_never_finds_itself(rows, k):
    x = da.from_array(awkward_rows(30), (rows, 4))
    indices = computed(assert_as_on_one_machine(lw.cosine_topk, [x], k=k).indices)
    assert indices.min() >= 0
    assert not (indices == np.arange(30)[:, None]).any()


def test_identical_rows_in_different_blocks_tie_to_the_lower_index():
    found = lw.cosine_topk([3.0] * WIDTH, da.ones((20, WIDTH), chunks=(1, WIDTH)), k=2)
    assert_same(found.indices, np.array([0, 1]))


@pytest.mark.parametrize("dtype", ["float16", "int8"])
def test_other_types(dtype):
    x = da.from_array(awkward_rows(30, dtype), (8, WIDTH))
    assert_as_on_one_machine(lw.cosine_topk, [x], k=3)
    assert_as_on_one_machine(lw.cosine_pairs, [x], threshold=0.5)


def test_half_scores_are_merged_before_they_are_rounded():
    corpus = np.zeros((2, WIDTH), "float16")
    corpus[:, :2] = [[1, 0.01], [1, 0.001]]
    found = lw.cosine_topk(np.eye(WIDTH, dtype="float16")[0], da.from_array(corpus, 1), k=2)
    assert_same(found.scores, np.ones(2, "float16"))
    assert_same(found.indices, np.array([1, 0]))


def test_queries_of_any_batch_shape_and_numpy_on_either_side():
    rows, corpus = awkward_rows(12, seed=1), awkward_rows(30)
    lazy = da.from_array(corpus, (8, WIDTH))
    for inputs in (
        [da.from_array(rows.reshape(3, 4, WIDTH), 2), lazy],
        [of_unknown_size(rows, (5, 7)), lazy],
        [rows[0], lazy],
        [da.from_array(rows, 5), corpus],
    ):
        assert_as_on_one_machine(lw.cosine_topk, inputs, k=3)


@pytest.mark.parametrize(
    ("counts", "k"), [([4, 0], 3), ([0, 9], 3), ([4, 9], 0), ([1], 3), ([0], 3)]
)
def test_nothing_to_find(counts, k):
    inputs = [da.ones((count, WIDTH), dtype="float32", chunks=3) for count in counts]
    assert assert_as_on_one_machine(lw.cosine_topk, inputs, k=k).scores.size == 0
    assert_as_on_one_machine(lw.cosine_pairs, inputs, threshold=1.1)


@pytest.mark.parametrize("rows", [3, (1, 0, 20, 9), 30])
@pytest.mark.parametrize("threshold", [-1, 0.5, 1.0])
def test_pairs_have_one_machines_scores_and_order(rows, threshold):
    x = da.from_array(awkward_rows(30), (rows, WIDTH))
    y = da.from_array(awkward_rows(30)[::-1], (11, 4))
    for inputs in ([x], [x, y]):
        found = assert_as_on_one_machine(lw.cosine_pairs, inputs, threshold=threshold)
    assert len(computed(found.rows)) > 0


@pytest.mark.parametrize("limit", [2, 20, 44])
def test_max_pairs_counts_over_all_blocks(limit):
    x = da.ones((10, WIDTH), chunks=(3, WIDTH))
    with pytest.raises(ValueError, match=r"cosine_pairs: .*max_pairs"):
        lw.cosine_pairs(x, threshold=1.0, max_pairs=limit).rows.blocks[-1].compute()
    assert len(computed(lw.cosine_pairs(x, threshold=1.0, max_pairs=45).rows)) == 45


def test_different_searches_can_be_computed_together():
    rows = awkward_rows(30)
    calls = [
        lambda x: lw.cosine_topk(x, k=3),
        lambda x: lw.cosine_topk(x, k=2),
        lambda x: lw.cosine_topk(x, x, k=3),
        lambda x: lw.cosine_pairs(x, threshold=0.5),
        lambda x: lw.cosine_pairs(x, threshold=0.9),
        lambda x: lw.cosine_pairs(x, x, threshold=0.9),
    ]
    found = dask.compute(*(call(da.from_array(rows, (8, WIDTH))) for call in calls))
    for call, own in zip(calls, found, strict=True):
        np.testing.assert_equal(tuple(own), tuple(call(rows)))


def test_no_task_takes_more_than_a_few_partial_answers():
    found = lw.cosine_topk(np.ones(WIDTH), da.ones((1000, WIDTH), chunks=(1, WIDTH)), k=3)
    assert max(map(len, found.indices.dask.get_all_dependencies().values())) <= 8


@pytest.mark.parametrize("query_blocks", [1, 10])
def test_the_corpus_streams_past_the_queries(query_blocks):
    alive, counts = weakref.WeakValueDictionary(), []

    def read(block_id):
        block = alive[block_id] = np.ones((3, WIDTH), "float32")
        counts.append(len(alive))
        return block

    corpus = da.map_blocks(read, chunks=((3,) * 30, (WIDTH,)), meta=np.empty((0, 0), "float32"))
    queries = da.ones((3 * query_blocks, WIDTH), dtype="float32", chunks=(3, WIDTH))
    dask.compute(*lw.cosine_topk(queries, corpus, k=3), scheduler="sync")
    assert len(counts) == 30
    assert max(counts) <= 2


def test_queries_with_too_many_answers_for_one_merge_go_in_groups(monkeypatch):
    monkeypatch.setattr(blocks, "_MAX_ANSWERS", 18)
    queries = da.from_array(awkward_rows(15, seed=1), (3, WIDTH))
    corpus = da.from_array(awkward_rows(30), (3, WIDTH))
    assert_as_on_one_machine(lw.cosine_topk, [queries, corpus], k=3)


def test_bad_arguments_are_refused_at_the_call():
    rows = awkward_rows(12)
    known, unknown = da.from_array(rows, 5), of_unknown_size(rows, (5, 7))
    with nothing_computed():
        with pytest.raises(ValueError, match=r"call corpus\.compute_chunk_sizes\(\)"):
            lw.cosine_topk(known, unknown, k=1)
        with pytest.raises(ValueError, match=r"call queries\.compute_chunk_sizes\(\)"):
            lw.cosine_topk(unknown.T, known.T, k=1)
        with pytest.raises(ValueError, match=r"call x\.compute_chunk_sizes\(\)"):
            lw.cosine_pairs(unknown, threshold=0.5)
        with pytest.raises(TypeError, match=r"cosine_topk: expected corpus .* got complex"):
            lw.cosine_topk(known, known * 1j, k=1)
        with pytest.raises(ValueError, match="cosine_pairs: expected y to have rows of 6"):
            lw.cosine_pairs(known, known.T, threshold=0.5)


def test_progress_points_to_dasks_own_bars():
    with pytest.warns(UserWarning, match="dask.diagnostics.ProgressBar") as caught:
        lw.cosine_topk(da.ones((4, WIDTH)), k=1, progress=True)
    assert caught[0].filename == __file__
