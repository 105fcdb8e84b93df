"""Search a corpus on disk, a block at a time, with a cluster of worker processes.

python examples/dask_search.py                    starts two workers on this machine
python examples/dask_search.py ADDRESS FOLDER     uses a running scheduler, and a new folder
                                                  that all its workers can reach
"""

import sys
import tempfile
from contextlib import ExitStack

import dask
import dask.array as da
import numpy as np
from distributed import Client, LocalCluster

import lanewise as lw

ROWS, WIDTH, ROWS_IN_BLOCK = 200_000, 64, 25_000


def search(folder):
    rng = da.random.default_rng(0)
    made = rng.standard_normal((ROWS, WIDTH), chunks=(ROWS_IN_BLOCK, WIDTH)).astype("float32")
    da.to_npy_stack(folder, made)
    corpus = da.from_npy_stack(folder, mmap_mode=None)

    # The queries are noisy copies of three rows, so the right answers are known.
    wanted = [7, 123_456, 199_999]
    noise = np.random.default_rng(1).normal(scale=0.3, size=(len(wanted), WIDTH))
    queries = corpus[wanted].compute() + noise.astype("float32")

    found = lw.cosine_topk(queries, corpus, k=3)
    # One call for both arrays, so that the corpus is read once.
    scores, indices = dask.compute(*found)

    for row, own_scores, own_indices in zip(wanted, scores, indices, strict=True):
        matches = ", ".join(f"{i} ({s:.3f})" for i, s in zip(own_indices, own_scores, strict=True))
        print(f"a noisy copy of row {row} is nearest to rows {matches}")
    assert indices[:, 0].tolist() == wanted


def main(arguments):
    if len(arguments) not in (0, 2):
        sys.exit(__doc__)
    with ExitStack() as stack:
        if arguments:
            cluster, folder = arguments
        else:
            folder = stack.enter_context(tempfile.TemporaryDirectory())
            cluster = stack.enter_context(
                LocalCluster(
                    n_workers=2,
                    threads_per_worker=1,
                    host="127.0.0.1",
                    dashboard_address="127.0.0.1:0",
                    scheduler_kwargs={"dashboard": False},
                )
            )
        stack.enter_context(Client(cluster))
        search(folder)


if __name__ == "__main__":
    main(sys.argv[1:])
