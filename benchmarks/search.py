"""Exact top-10 by each metric, at every small query count, beside faiss and PyTorch."""

import math
from collections.abc import Callable, Iterator
from functools import cache, partial

import faiss
import numpy as np
import torch
from scipy.spatial import KDTree

import lanewise as lw
from benchmarks.data import against, normal
from benchmarks.measure import LIMIT, OURS, Case, Row, Trial, options, race, settle, threaded_copy

ROWS, WIDTH, K = 120_000, 320, 10
COUNTS = (*range(1, 65), 500)
_QUERIES_AT_ONCE = 128
_BUFFER_BYTES = 2**20
_ROUNDS, _IN_THE_RUNNING = 3, 1.5


@cache
def _rows() -> np.ndarray:
    """Of unequal lengths, as embeddings are."""
    return normal(ROWS, WIDTH) * np.exp(0.2 * normal(ROWS, 1))


def _units(rows: np.ndarray) -> np.ndarray:
    return rows / np.linalg.norm(rows, axis=-1, keepdims=True)


class Corpus:
    """The peers get it normalised, indexed and with its lengths; lanewise gets the bare rows."""

    def __init__(self, metric: str) -> None:
        self.metric, self.rows, self.queries = metric, _rows(), normal(max(COUNTS), WIDTH)
        self.prepared = _units if metric == "cosine" else np.asarray
        ready = self.prepared(self.rows)
        self.index = (faiss.IndexFlatL2 if metric == "euclidean" else faiss.IndexFlatIP)(WIDTH)
        self.index.add(ready)
        self.tensor = torch.from_numpy(ready)
        self.squares = self.tensor.square().sum(1)
        # Every case ends with the same query, on which the errors are measured.
        last, rows = self.queries[-1].astype(float), self.rows.astype(float)
        if metric == "euclidean":
            self.expected = np.sort(np.linalg.norm(rows - last, axis=1))[None, :K]
        else:
            self.expected = -np.sort(-self.prepared(rows) @ self.prepared(last))[None, :K]

    def by_faiss(self, queries: np.ndarray) -> tuple:
        scores, indices = self.index.search(queries, K)
        return np.sqrt(scores) if self.metric == "euclidean" else scores, indices

    def by_torch(self, queries: torch.Tensor, rows_first: bool) -> tuple:
        """Which order of the factors is faster depends on the number of queries."""
        found = []
        for block in queries.split(_QUERIES_AT_ONCE):
            scores = (self.tensor @ block.T).T if rows_first else block @ self.tensor.T
            if self.metric == "euclidean":
                best, indices = scores.sub_(self.squares, alpha=0.5).topk(K)
                found.append(((block.square().sum(1, True) - 2 * best).sqrt(), indices))
            else:
                found.append(scores.topk(K))
        return tuple(torch.cat(side) for side in zip(*found, strict=True))


def _top_ten(corpus: Corpus, count: int) -> list[Row]:
    """Calls are long and cases many, so only those in the running are called again."""
    queries, case = corpus.queries[-count:], f"{corpus.metric}|{count}"
    ready = corpus.prepared(queries)
    runs = {
        OURS: partial(lw.topk, queries, corpus.rows, k=K, metric=corpus.metric),
        "faiss": partial(corpus.by_faiss, ready),
        "PyTorch": partial(corpus.by_torch, torch.from_numpy(ready), rows_first=False),
        "PyTorch, rows first": partial(corpus.by_torch, torch.from_numpy(ready), rows_first=True),
    }
    rows = {
        name: Row("search", case, name, "ours" if name == OURS else "peer", math.inf)
        for name in runs
        if name == OURS or options.wants(name)
    }
    runs[OURS]()
    for _ in range(_ROUNDS):
        best = min((row.seconds for row in rows.values() if row.role == "peer"), default=0)
        for name, row in rows.items():
            if name == OURS or row.seconds <= _IN_THE_RUNNING * best:
                settle()
                start = options.clock()
                result = runs[name]()
                row.seconds = min(row.seconds, options.clock() - start)
                row.error = against(corpus.expected)(result)
    return list(rows.values())


def every_count(is_wanted: Callable[[str], bool]) -> Iterator[list[Row]]:
    for metric in ("cosine", "dot", "euclidean"):
        counts = [count for count in COUNTS if is_wanted(f"search {metric} n={count};")]
        if counts:
            corpus = Corpus(metric)
            rows = [row for count in counts for row in _top_ten(corpus, count)]
            # The whole corpus is read, into a buffer that stays in the cache.
            read = race({LIMIT: threaded_copy(2 * corpus.rows.nbytes, _BUFFER_BYTES)})[LIMIT]
            yield [*rows, Row("search", f"{metric}|{LIMIT}", LIMIT, "limit", read)]


def clouds(count: int, points: int, k: int) -> Trial:
    """Each point's neighbours in its own cloud, itself among them."""
    x = normal(count, points, 3)
    tensor, threads = torch.from_numpy(x), lw.get_num_threads()

    def by_tree() -> np.ndarray:
        return np.stack([KDTree(cloud).query(cloud, k, workers=threads)[0] for cloud in x])

    def by_torch() -> torch.Tensor:
        blocks = tensor.split(max(2**24 // (count * points), 1), 1)
        return torch.cat([torch.cdist(b, tensor).topk(k, largest=False)[0] for b in blocks], 1)

    peers = {"SciPy's k-d tree": by_tree} | ({"PyTorch": by_torch} if points <= 20_000 else {})
    ours = partial(lw.topk, x, x, k=k, metric="euclidean")
    return Trial(ours, peers, against(KDTree(x[-1]).query(x[-1], k)[0][None]))


CASES = [
    Case(f"{k} nearest in {count} x {n:,} points", None, partial(clouds, count, n, k), "clouds")
    for count, n, k in ((32, 1024, 20), (8, 4096, 16), (1, 20_000, 10), (1, 100_000, 10))
]
