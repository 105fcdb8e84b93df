import re

import numpy as np
import pytest
from search_truth import KINDS, METRICS, a_threshold, check_pairs, check_topk, hard_rows

import lanewise as lw
from lanewise._hosts.numpy import NumpyHost
from lanewise._search import screens


def on(device, search, *arrays, mask=None, **options):
    arrays = [None if array is None else device.put(array) for array in arrays]
    more = {} if mask is None else {"mask": device.put(mask)}
    return [device.get(part) for part in search(*arrays, **options, **more)]


@pytest.mark.parametrize(
    ("metric", "kinds"),
    [
        ("euclidean", ["extremes"]),
        *(pytest.param(m, KINDS, marks=pytest.mark.soak) for m in METRICS),
    ],
)
def test_searches_over_several_tiles(device, metric, kinds, monkeypatch):
    monkeypatch.setattr(screens, "_GPU_BYTES", 20_000)
    for kind in kinds:
        x, y = (hard_rows(kind, count, 40, "float32", count) for count in (9, 200))
        mask = np.random.default_rng(0).random((9, 200)) < np.linspace(0, 1, 9)[:, None] ** 4
        found = on(device, lw.topk, x, y, k=3, metric=metric, mask=mask)
        check_topk(found, x, y, 3, metric, mask)
        threshold = a_threshold(x, y, metric)
        found = on(device, lw.pairs, x, y, threshold=threshold, metric=metric)
        check_pairs(found, x, y, threshold, metric)


@pytest.mark.soak
@pytest.mark.parametrize("k", [3, 70])
def test_a_batch_of_clouds(device, k):
    clouds = hard_rows("far clusters", 2 * 72, 3, "float64").reshape(2, 72, 3)
    scores, indices = on(device, lw.topk, clouds, k=k, metric="euclidean")
    for cloud, *found in zip(clouds, scores, indices, strict=True):
        check_topk(found, cloud, None, k, "euclidean")


def test_pairs_never_leave_the_device(emulator, monkeypatch):
    for name in ("to_numpy", "from_numpy"):
        monkeypatch.setattr(NumpyHost, name, None)
    x = hard_rows("duplicates", 50, 40, "float32")
    check_pairs(lw.pairs(x, threshold=0, metric="euclidean"), x, None, 0, "euclidean")


@pytest.mark.parametrize(("queries", "rows"), [(1, 2**20), (100, 50_000)])
def test_selection_is_parallel_and_takes_a_few_launches(capture, queries, rows):
    x, y = (np.broadcast_to(np.zeros(128, np.float32), (count, 128)) for count in (queries, rows))
    with np.errstate(all="ignore"):
        lw.topk(x, y, k=10, metric="euclidean")
    assert len(capture.launches) <= 25
    reading_bounds = [each for each in capture.launches if re.search(r"bounds\w*\[", each.source)]
    assert min(each.threads for each in reading_bounds) >= 1024
