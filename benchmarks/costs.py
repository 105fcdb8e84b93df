"""What lanewise costs besides its loops. Each is a figure with a limit, not a race."""

import importlib
import statistics
import sys
import tempfile
import timeit
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from unittest import mock

import dask.array as da
import numpy as np
import torch
from distributed import Client, LocalCluster, wait

import lanewise as lw
from benchmarks.data import normal, solvable
from benchmarks.measure import Row, peak_extra_mb, race, seconds
from benchmarks.processes import in_new_process
from examples.moving_average import moving_average
from examples.soft_time_warping import soft_time_warping
from examples.time_warping import time_warping

_ARRAYS = "import lanewise as lw\na = np.random.default_rng(0).random((1000, 8, 8), 'f')\n"
_TENSORS = (
    _ARRAYS + "import torch\nt = torch.tensor(a[:, 0, :3], requires_grad=True)\n"
    "t.sum().backward()\ntotal = lw.normalize(t).sum()"
)
_FIRST_CALLS = {
    "cross": (_ARRAYS + "v = a[:, 0, :3].copy()", "lw.cross(v, v)", 0.5),
    "4x4 solve": (_ARRAYS + "m = a[:, :4, :4].copy()", "lw.solve_vectors(m, m[:, 0].copy())", 0.5),
    "8x8 solve": (_ARRAYS, "lw.solve_vectors(a, a[:, 0].copy())", 1),
    "8x8 matmul": (_ARRAYS, "lw.matmul(a, a)", 0.5),
    "8x8 solve, as a program's second kernel": (
        _ARRAYS + "lw.add(a, a)",
        "lw.solve_vectors(a, a[:, 0].copy())",
        None,
    ),
    "gradient of normalize": (_TENSORS, "total.backward()", 1),
}


_SMALL_KERNELS = {
    "lanewise": "import lanewise\n@lanewise.kernel('(n)->()')",
    "numba": "import numba\n@numba.guvectorize(['f8[:], f8[:]'], '(n)->()', cache=True)",
}
_SMALL_KERNEL = """
def total(x, out):
    out[0] = 0
    for value in x:
        out[0] += value
"""


def _cost(case: str, value: float | None, target: float | None) -> Row:
    return Row("cost", case, "lanewise", "cost", value=value, target=target)


def start_up() -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as cache:
        scripts = {"import": ("", "import lanewise")}
        scripts |= {name: (setup, timed) for name, (setup, timed, _) in _FIRST_CALLS.items()}
        rounds = [
            {name: in_new_process(*script, cache) for name, script in scripts.items()}
            for _ in range(6)
        ]
    warm = {name: min(times[name] for times in rounds[1:]) for name in scripts}
    yield _cost("import, beyond NumPy's (s)", statistics.median(r["import"] for r in rounds), 0.1)
    for name, (*_, target) in _FIRST_CALLS.items():
        if target:
            yield _cost(f"first call, compiling: {name} (s)", rounds[0][name], target)
        yield _cost(f"first call, from the cache: {name} (s)", warm[name], 0.03)


def against_numba() -> Iterator[Row]:
    """A small kernel, from the import to its first result, and then one warm call."""
    with tempfile.TemporaryDirectory() as folder:
        setup, times = f"import sys; sys.path.insert(0, {folder!r}); a = np.ones((1, 3))", {}
        for name, head in _SMALL_KERNELS.items():
            Path(folder, f"by_{name}.py").write_text(head + _SMALL_KERNEL)
            timed = f"import by_{name}; by_{name}.total(a)"
            cold, *warm = (in_new_process(setup, timed, f"{folder}/cache") for _ in range(4))
            times[name] = cold, min(warm)
        for k, (how, most) in enumerate([("compiling", 1 / 3), ("from the cache", 1 / 7)]):
            case = f"import and first call, {how}: time over Numba's (x)"
            yield _cost(case, times["lanewise"][k] / times["numba"][k], most)
        with mock.patch.object(sys, "path", [folder, *sys.path]):
            files = {name: importlib.import_module(f"by_{name}") for name in _SMALL_KERNELS}
        calls = {name: partial(file.total, np.ones((1, 3))) for name, file in files.items()}
        best = race({name: _many_times(call) for name, call in calls.items()}, 0.005, 50)
    yield _cost(
        "warm call: time over a Numba gufunc's (x)", best["lanewise"] / best["numba"], 1 / 0.6
    )


def _many_times(call: Callable[[], object]) -> Callable[[], object]:
    """So that the clock's own time does not count."""
    return partial(timeit.timeit, call, number=100)


def overhead() -> Iterator[Row]:
    v, m = normal(1, 3), solvable(3, 3)
    calls = {
        "add": partial(lw.add, v, v),
        "add with a Python number": partial(lw.add, v, 2.0),
        "add with out=": partial(lw.add, v, v, out=v.copy()),
        "transform": partial(lw.transform, m, v),
        "solve_vectors": partial(lw.solve_vectors, m, v),
        "pack_triangle": partial(lw.pack_triangle, m),
        "a user's kernel": partial(moving_average, v),
    }
    for call in calls.values():
        call()
    for name, best in race(calls, budget=0.005, rounds=100).items():
        yield _cost(f"warm NumPy call: {name} (us)", 1e6 * best, 10)


def memory() -> Iterator[Row]:
    queries, corpus, crowd = normal(5000, 128), normal(500_000, 128), 1 + 0.01 * normal(4400, 32)
    searches = {
        "top-10, 5,000 x 500,000 x 128": partial(lw.cosine_topk, queries, corpus, k=10),
        "top-1,000, 5,000 x 20,000 x 128": partial(
            lw.cosine_topk, queries, corpus[:20_000], k=1000
        ),
        "pairs among 100,000 x 128": partial(lw.cosine_pairs, corpus[:100_000], threshold=0.4),
        "9.7M pairs among 4,400 x 32": partial(lw.cosine_pairs, crowd, threshold=0.9),
    }
    lw.cosine_topk(queries[:50], corpus[:5000], k=10)
    for name, search in searches.items():
        yield _cost(f"memory: {name} (MB)", peak_extra_mb(search), 128)


def growth() -> Iterator[Row]:
    """Both sizes are past the caches, and both results are fresh memory."""
    a, b, series = solvable(500_000, 3, 3), normal(500_000, 3), normal(20_000, 64)
    for name, function, inputs in (
        ("solve 3M of 3x3", lw.solve_vectors, [np.tile(a, (6, 1, 1)), np.tile(b, (6, 1))]),
        ("time warping, 20,000 pairs", time_warping, [series, series[::-1].copy()]),
    ):
        larger = [np.concatenate([array] * 10) for array in inputs]
        function(*inputs)
        times = race({"small": partial(function, *inputs), "large": partial(function, *larger)})
        yield _cost(f"ten times the batch: {name} (x)", times["large"] / times["small"], 12)


def gradients() -> Iterator[Row]:
    for name, kernel, shapes in (
        ("soft time warping", soft_time_warping, [(2048, 64)] * 2),
        ("time warping", time_warping, [(8192, 64)] * 2),
        ("moving average", moving_average, [(4096, 1000)]),
    ):
        inputs = [torch.from_numpy(normal(*shape)).requires_grad_() for shape in shapes]
        result = kernel(*inputs)
        backward = partial(
            torch.autograd.grad, result, inputs, torch.ones_like(result), retain_graph=True
        )
        backward()
        times = race({"forward": partial(kernel, *inputs), "backward": backward})
        yield _cost(f"gradient over forward: {name} (x)", times["backward"] / times["forward"], 5)


def screening() -> Iterator[Row]:
    """What the search's two devices for skipping work are each worth."""
    queries, corpus = normal(1000, 384), normal(30_000, 384)
    for name, setting, off, inputs in (
        ("the integer screen", "screens._MIN_ROUNDED_WIDTH", 2**20, (queries, corpus)),
        ("symmetry in self-search", "sweeps._MAX_SYMMETRY_K", 0, (corpus[:, :128].copy(),)),
    ):
        search = partial(lw.cosine_topk, *inputs, k=10)
        without = mock.patch(f"lanewise._search.{setting}", off)(search)
        search(), without()
        times = race({"with": search, "without": without})
        yield _cost(
            f"top-10: time with {name} over without (x)", times["with"] / times["without"], None
        )


def workers() -> Iterator[Row]:
    times = {}
    for count in (1, 2):
        cluster = LocalCluster(
            n_workers=count,
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address=None,
            scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
        )
        with cluster, Client(cluster):
            random = da.random.default_rng(0)
            corpus = random.standard_normal(
                (800_000, 128), chunks=(100_000, 128), dtype="f4"
            ).persist()
            wait(corpus)
            search = lw.cosine_topk(normal(2000, 128), corpus, k=10).indices.compute
            search()
            times[count] = min(seconds(search) for _ in range(2))
    yield _cost(
        "Dask top-10: time on 2 one-thread workers over 1 (x)", times[2] / times[1], 1 / 1.6
    )
    rate = 2000 * 800_000 * 128 / times[1] / 1e9
    yield _cost("Dask top-10: one worker's rate (billion multiply-adds a second)", rate, None)


COSTS = [start_up, against_numba, overhead, memory, growth, gradients, screening, workers]
