import tracemalloc

import dask.array as da
import h5py
import numpy as np
import pytest
import zarr
from numpy.testing import assert_array_equal
from search_truth import hard_rows

import lanewise as lw
from lanewise._search import streams


@pytest.fixture(params=["h5py", "zarr"])
def store(request, tmp_path):
    """Writes an array to disk, in chunks of so many rows."""
    with h5py.File(tmp_path / "rows.h5", "w") as file:

        def write(name, array, rows):
            chunks = (*array.shape[:-2], rows, array.shape[-1])
            if request.param == "h5py":
                return file.create_dataset(name, data=array, chunks=chunks)
            return zarr.create_array(tmp_path / name, data=array, chunks=chunks, compressors=None)

        yield write


def test_a_stored_corpus_is_never_read_whole(store, monkeypatch):
    monkeypatch.setattr(streams, "_SLAB_BYTES", 2**20)
    rows = np.random.default_rng(0).standard_normal((60_000, 67), np.float32)
    queries, corpus = rows[-40:], store("corpus", rows, 1000)
    for search in (
        lambda corpus: lw.cosine_topk(queries, corpus, k=3),
        lambda corpus: lw.cosine_pairs(queries, corpus, threshold=0.5),
    ):
        expected, _ = search(rows), search(corpus)
        tracemalloc.start()
        found = search(corpus)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert peak < rows.nbytes / 3
        assert_array_equal(found, expected)


def test_every_form_of_search_gives_the_answer_from_memory(store, monkeypatch, capsys):
    monkeypatch.setattr(streams, "_SLAB_BYTES", 1000)
    rows, rng = hard_rows("duplicates", 120, 3, "float64"), np.random.default_rng(1)
    clouds, each = rows.reshape(3, 40, 3), rng.random((120, 120)) < 0.03
    options = {"k": 3, "metric": "euclidean"}
    stored = store("rows", rows, 20), store("clouds", clouds, 20)
    for search in (
        lambda x, _: lw.topk(x, **options, mask=each, progress=True),
        lambda x, _: lw.topk(rows[7], x, **options, mask=each[0]),
        lambda x, _: lw.topk(x, rows[:40], **options),
        lambda x, _: lw.topk(clouds, x, **options),
        lambda x, _: lw.topk(da.from_array(rows[:40]), x, **options),
        lambda _, stack: lw.topk(stack, **options, mask=each[:3, :40]),
        lambda x, _: lw.pairs(x, threshold=1, metric="euclidean"),
    ):
        assert_array_equal(search(*stored), search(rows, clouds))
    assert capsys.readouterr().err.count("100%") >= 2
    with pytest.raises(ValueError, match="topk: expected corpus to have rows of 2"):
        lw.topk([1, 2], stored[0], **options)
