"""On worker processes, which all these tests share. Functions for the workers are nested, so that
they are sent by value."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import dask
import dask.array as da
import numpy as np
import psutil
import pytest
from distributed import Client, LocalCluster
from table import TABLE

import lanewise as lw

WORKERS = 2
# Where CUDA's libraries are installed, importing dask.array alone takes 250 MiB.
MEMORY_LIMIT = 600 * 2**20


@pytest.fixture(scope="module")
def cluster():
    # With no spilling or pausing, a search that holds on to its blocks gets its worker killed.
    relief = {f"distributed.worker.memory.{name}": False for name in ("target", "spill", "pause")}
    with (
        dask.config.set(relief),
        LocalCluster(
            n_workers=WORKERS,
            threads_per_worker=1,
            processes=True,
            memory_limit=MEMORY_LIMIT,
            host="127.0.0.1",
            dashboard_address="127.0.0.1:0",
            scheduler_kwargs={"dashboard": False},
        ) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        yield client


@pytest.fixture
def client(cluster):
    cluster.wait_for_workers(WORKERS, timeout=120)
    return cluster


def on(client, lazy):
    return dask.compute(lazy, scheduler=client)[0]


def worker_ids(client):
    return set(client.run(os.getpid).values())


def test_the_workers_are_processes_that_listen_on_loopback_only(client):
    ids = worker_ids(client)
    assert len(ids - {os.getpid()}) == WORKERS
    sockets = [own for pid in [*ids, os.getpid()] for own in psutil.Process(pid).net_connections()]
    assert {own.laddr.ip for own in sockets if own.status == psutil.CONN_LISTEN} == {"127.0.0.1"}


def test_the_operator_table(client):
    rng = np.random.default_rng(7)
    inputs = [row.make(rng, (4,), 3, "float64") for row in TABLE]
    lazy = [
        row(*(da.from_array(x, (2, *x.shape[1:])) for x in own))
        for row, own in zip(TABLE, inputs, strict=True)
    ]
    for row, own, found in zip(TABLE, inputs, on(client, lazy), strict=True):
        expected = row.expected(*own)
        np.testing.assert_allclose(found, expected, 1e-12, 1e-12, err_msg=row.name, strict=True)


def test_self_search_and_pairs(client):
    x = np.random.default_rng(0).integers(-2, 3, (100, 6)).astype("float32")
    for search in (lambda x: lw.cosine_topk(x, k=3), lambda x: lw.cosine_pairs(x, threshold=0.8)):
        found = on(client, search(da.from_array(x, (25, 4))))
        np.testing.assert_equal(tuple(found), tuple(search(x)))


def test_a_singular_system_comes_back_with_its_place(client):
    matrices = np.tile(np.eye(3), (10, 1, 1))
    matrices[7] = 0
    with pytest.raises(lw.SingularMatrixError, match=r"solve_vectors: .* item 7") as caught:
        on(client, lw.solve_vectors(da.from_array(matrices, 3), np.ones(3)))
    assert caught.value.indices == [(7,)]


def test_a_worker_prepares_a_kernel_once_for_all_its_tasks(client):
    @lw.kernel("(n)->()")
    def last(x):
        return x[-1]

    def count_translations():
        from lanewise._operator import programs as module

        def translate(source, *arguments, **more):
            translate.names.append(source.name)
            return translate.usual(source, *arguments, **more)

        translate.names, translate.usual = [], module.translate
        module.translate = translate

    def stop_counting():
        from lanewise._operator import programs as module

        counter, module.translate = module.translate, module.translate.usual
        return counter.names.count("last")

    x = np.arange(120.0).reshape(40, 3)
    client.run(count_translations)
    np.testing.assert_array_equal(on(client, last(da.from_array(x, (1, 3)))), x[:, -1])
    assert max(client.run(stop_counting).values()) == 1


USER_CODE = """
import math, os, sys
import dask.array as da, numpy as np, distributed
import lanewise as lw

POWER = 2

class TooLarge(Exception):
    pass

def term(x):
    if x > 100:
        raise TooLarge("too large")
    return x ** POWER

@lw.kernel("(n)->()")
def size(x):
    total = 0
    for i in range(len(x)):
        total += term(x[i])
    return math.sqrt(total)

if "__file__" in globals():
    os.remove(__file__)
with distributed.Client(os.environ["SCHEDULER"]) as client:
    x = da.from_array(np.array([[3.0, 4.0], [6.0, 8.0], [5.0, 12.0]]), 1)
    print(size(x).compute().tolist(), float(client.submit(size, [8.0, 15.0]).result()))
    try:
        size(x * 10).compute()
    except TooLarge as error:
        print(error.__notes__[0].splitlines()[0])
"""
IN_A_NOTEBOOK = """
import sys
from IPython.core.interactiveshell import InteractiveShell
InteractiveShell.instance().run_cell(sys.argv[1]).raise_error()
"""


@pytest.mark.parametrize("where", ["script", "notebook"])
def test_a_kernel_whose_source_the_workers_cannot_read(client, where, tmp_path):
    script = tmp_path / "script.py"
    script.write_text(USER_CODE)
    arguments = [script] if where == "script" else ["-c", IN_A_NOTEBOOK, USER_CODE]
    settings = {"SCHEDULER": client.scheduler.address, "IPYTHONDIR": str(tmp_path)}
    done = subprocess.run(
        [sys.executable, *arguments],
        env=os.environ | settings,
        capture_output=True,
        text=True,
        timeout=300,
    )
    expected = ["[5.0, 10.0, 13.0] 17.0", "raised by the kernel size in item 2"]
    assert done.stdout.splitlines() == expected, done.stderr


def test_a_corpus_three_times_the_memory_of_all_workers(client, tmp_path):
    rows, width, k = 12_288, 256, 3
    blocks = 3 * WORKERS * MEMORY_LIMIT // (rows * width * 4)
    rng = np.random.default_rng(0)
    queries = rng.standard_normal((4, width), "float32")
    # Each query has k copies in the corpus, each noisier than the last, among unrelated rows.
    planted = rng.choice(blocks * rows, (len(queries), k), replace=False)
    noise = rng.standard_normal((*planted.shape, width)) * np.linspace(0.1, 0.7, k)[:, None]
    copies = (queries[:, None] + noise).astype("float32")
    filler = rng.standard_normal(rows * width + blocks, "float32")
    path = tmp_path / "corpus.npy"

    def read(path, header, block_id):
        offset = header + block_id[0] * rows * width * 4
        return np.fromfile(path, "float32", rows * width, offset=offset).reshape(rows, width)

    try:
        file = np.lib.format.open_memmap(path, "w+", "float32", (blocks * rows, width))
        with path.open("r+b") as stream:
            header = stream.seek(file.offset)
            for shift in range(blocks):
                stream.write(filler[shift : shift + rows * width])
        file[planted] = copies
        del file
        assert path.stat().st_size >= 3 * WORKERS * MEMORY_LIMIT
        chunks = ((rows,) * blocks, (width,))
        corpus = da.map_blocks(read, str(path), header, chunks=chunks, meta=queries[:0, :0])
        before = worker_ids(client)
        found = on(client, lw.cosine_topk(queries, corpus, k=k))
    finally:
        path.unlink()
    np.testing.assert_array_equal(found.indices, planted)
    np.testing.assert_allclose(found.scores, lw.paired_cosine(queries[:, None], copies), 1e-6)
    assert worker_ids(client) == before, "a worker passed its limit and was restarted"


def test_a_worker_killed_in_the_middle_of_a_search_changes_nothing(client, tmp_path):
    rng = np.random.default_rng(0)
    queries, corpus = (rng.integers(-2, 3, (n, 6)).astype("float32") for n in (10, 2400))
    folder, blocks = str(tmp_path), 24

    def read_or_die(block, block_id):
        """The worker that reads the 16th block kills itself, and its partial answers go with it."""
        Path(folder, f"read-{block_id[0]}-{os.getpid()}").touch()
        if len(os.listdir(folder)) >= 16:
            try:
                with open(Path(folder, "killed"), "x") as note:
                    note.write(str(os.getpid()))
            except FileExistsError:
                return block
            os.kill(os.getpid(), signal.SIGKILL)
        return block

    lazy = da.from_array(corpus, (len(corpus) // blocks, 6))
    before = worker_ids(client)
    found = on(client, lw.cosine_topk(queries, lazy.map_blocks(read_or_die, meta=corpus[:0]), k=3))
    np.testing.assert_equal(tuple(found), tuple(lw.cosine_topk(queries, corpus, k=3)))
    client.wait_for_workers(WORKERS, timeout=120)
    assert before - worker_ids(client) == {int((tmp_path / "killed").read_text())}
    assert len(list(tmp_path.glob("read-*"))) > blocks
