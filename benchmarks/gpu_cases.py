"""What `benchmarks.gpu` times: each of our calls beside the same thing in CuPy and PyTorch."""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
import torch

import lanewise as lw

COPY_GOAL, SOLVE_GOAL = 0.8, 3


class Case(NamedTuple):
    """`cores` are one item's shapes, but for the inputs in `shared`, which have no batch axis.

    `peer` takes CuPy or PyTorch, then the inputs. The batch has a `share` of the usual elements, or
    is absent if that is 0. `prepare` changes the random inputs, and `compared` picks what must
    agree. The goal is a fraction of a copy's speed, or else a multiple of PyTorch's.
    """

    name: str
    function: Callable
    cores: list[tuple[int, ...]]
    peer: Callable
    shared: tuple[int, ...] = ()
    share: float = 1
    dtype: str = "float32"
    backward: bool = False
    prepare: Callable = lambda *arrays: arrays
    compared: Callable = lambda result: result
    of_copy: float | None = COPY_GOAL
    over_torch: float = 1


def inputs_of(case, elements):
    own = [core for k, core in enumerate(case.cores) if k not in case.shared]
    items = max(int(elements * case.share) // max(map(math.prod, own)), 2)
    batch, rng = (items,) if case.share else (), np.random.default_rng(0)
    shapes = [core if k in case.shared else (*batch, *core) for k, core in enumerate(case.cores)]
    return case.prepare(*(rng.random(shape, np.float32) + np.float32(0.5) for shape in shapes))


def length(xp, x):
    return xp.linalg.norm(x, axis=-1)


def vecdot(xp, a, b):
    return xp.einsum("...j,...j->...", a, b)


def cosine(xp, a, b):
    if xp is torch:
        return torch.nn.functional.cosine_similarity(a, b)
    return vecdot(xp, a, b) / (length(xp, a) * length(xp, b))


def pack_triangle(xp, x):
    n = x.shape[-1]
    rows, columns = xp.triu_indices(n, n, device=x.device) if xp is torch else xp.triu_indices(n)
    return x[:, rows, columns]


def solve_vectors(xp, a, b):
    return xp.linalg.solve(a, b[..., None])[..., 0]


def positive_definite(a, *rest):
    n = a.shape[-1]
    return a + a.mT + 4 * n * np.eye(n, dtype=a.dtype), *rest


@lw.kernel("(n)->(n)")
def softmax(x):
    e = np.exp(x - x.max())
    return e / e.sum()


def library_softmax(xp, x):
    if xp is torch:
        return torch.softmax(x, -1)
    e = xp.exp(x - x.max(-1, keepdims=True))
    return e / e.sum(-1, keepdims=True)


@lw.kernel("(n),(n)->(n)")
def layer_norm(x, gain):
    centred = x - x.mean()
    return centred / np.sqrt((centred * centred).mean() + 1e-5) * gain


def library_layer_norm(xp, x, gain):
    if xp is torch:
        return torch.nn.functional.layer_norm(x, gain.shape, gain)
    return (x - x.mean(-1, keepdims=True)) / xp.sqrt(x.var(-1, keepdims=True) + 1e-5) * gain


@lw.kernel("(n)->()")
def peak_place(x):
    return x.argmax()


@lw.kernel("(n)->(n)")
def running_total(x, out):
    total = 0.0
    for i in range(len(x)):
        total += x[i]
        out[i] = total


@lw.kernel("(n,n)->(n*(n+1)//2)")
def upper_half(x, out):
    for i in range(len(x)):
        for j in range(i, len(x)):
            out[i * len(x) - i * (i + 1) // 2 + j] = x[i, j]


@lw.kernel("(),()->()")
def gated(x, gate):
    return x * gate / (1 + np.exp(-gate))


def library_gated(xp, x, gate):
    return x * (torch.nn.functional.silu(gate) if xp is torch else gate / (1 + xp.exp(-gate)))


def nearest(metric, xp, queries, corpus):
    """The ten best scores of each query."""
    if metric == "cosine":
        queries, corpus = (x / length(xp, x)[:, None] for x in (queries, corpus))
    scores = queries @ corpus.T
    if metric == "euclidean":
        scores = 2 * scores - vecdot(xp, corpus, corpus) - vecdot(xp, queries, queries)[:, None]
    best = scores.topk(10).values if xp is torch else -xp.sort(xp.partition(-scores, 9)[:, :10])
    return xp.sqrt(-best) if metric == "euclidean" else best


def close_pairs(xp, x):
    """The scores of the pairs, row by row."""
    units = x / length(xp, x)[:, None]
    scores = units @ units.T
    return scores[xp.triu(scores > 0.9, 1)]


def with_twins(x):
    """Each row is close to one other, and far from the rest."""
    x -= 1
    x[1::2] = x[:-1:2] + 0.1 * x[1::2]
    return (x,)


def _small_matrices(name, n, compared=lambda result: result, **more):
    def peer(xp, a):
        return getattr(xp.linalg, name)(a)

    fields = {"share": 1 / 256, "prepare": positive_definite, "of_copy": None, **more}
    return Case(f"{name} {n}x{n}", getattr(lw, name), [(n, n)], peer, compared=compared, **fields)


def _search(metric, queries, rows, width):
    return Case(
        f"topk {metric} {queries}x{rows}x{width}",
        partial(lw.topk, k=10, metric=metric),
        [(queries, width), (rows, width)],
        partial(nearest, metric),
        share=0,
        compared=lambda result: result[0] if isinstance(result, tuple) else result,
        of_copy=None,
    )


def operators():
    solve = {"share": 1 / 4, "prepare": positive_definite, "of_copy": None}
    return [
        Case("add", lw.add, [(), ()], lambda xp, a, b: a + b),
        Case("add a row", lw.add, [(768,), (768,)], lambda xp, a, b: a + b, shared=(1,)),
        Case("cross", lw.cross, [(3,), (3,)], lambda xp, a, b: xp.linalg.cross(a, b)),
        Case("transform 4x4", lw.transform, [(4, 4), (4,)], lambda xp, m, v: v @ m.T, shared=(0,)),
        Case("matmul 4x4", lw.matmul, [(4, 4), (4, 4)], lambda xp, a, b: a @ b),
        Case("normalize 3", lw.normalize, [(3,)], lambda xp, x: x / length(xp, x)[:, None]),
        Case("length 768", lw.length, [(768,)], length),
        Case("vecdot 768", lw.vecdot, [(768,), (768,)], vecdot),
        Case("vecdot of one row", lw.vecdot, [(2**26,), (2**26,)], vecdot, share=0),
        Case("paired_cosine 768", lw.paired_cosine, [(768,), (768,)], cosine),
        *(Case(f"pack_triangle {n}", lw.pack_triangle, [(n, n)], pack_triangle) for n in (16, 256)),
        *(
            Case(f"solve {n}x{n}", lw.solve_vectors, [(n, n), (n,)], solve_vectors)._replace(
                over_torch=SOLVE_GOAL, **solve
            )
            for n in (3, 4, 8)
        ),
    ]


def kernels():
    return [
        Case("gated", gated, [(), ()], library_gated),
        Case("softmax 1024", softmax, [(1024,)], library_softmax),
        Case("softmax of one row", softmax, [(2**24,)], library_softmax, share=0, of_copy=None),
        Case("layer_norm 768", layer_norm, [(768,), (768,)], library_layer_norm, shared=(1,)),
        Case("argmax 4096", peak_place, [(4096,)], lambda xp, x: x.argmax(-1)),
        Case("running_total 256", running_total, [(256,)], lambda xp, x: x.cumsum(-1)),
        Case("upper_half 255", upper_half, [(255, 255)], pack_triangle),
    ]


def backward():
    names = "cross", "transform 4x4", "paired_cosine 768", "solve 4x4"
    names += "gated", "softmax 1024", "layer_norm 768", "running_total 256"
    chosen = [case for case in (*operators(), *kernels()) if case.name in names]
    fields = {"backward": True, "of_copy": None, "over_torch": 1}
    return [case._replace(share=case.share / 4, **fields) for case in chosen]


def decompositions():
    return [
        *(_small_matrices(name, n) for name in ("inv", "det", "cholesky") for n in (3, 4)),
        *(_small_matrices("eigh", n, lambda result: result[0]) for n in (3, 8)),
        *(_small_matrices("svd", n, lambda result: result[1]) for n in (3, 8)),
        _small_matrices("qr", 3, lambda result: abs(result[1])),
    ]


def search():
    return [
        _search("cosine", 1, 2**20, 128),
        *(_search(metric, 1000, 100_000, 384) for metric in ("cosine", "dot", "euclidean")),
        Case(
            "pairs 10000x128",
            partial(lw.pairs, threshold=0.9, metric="cosine"),
            [(10_000, 128)],
            close_pairs,
            share=0,
            prepare=with_twins,
            compared=lambda result: result[-1] if isinstance(result, tuple) else result,
            of_copy=None,
        ),
    ]


def halves():
    sides = [(4096, 4096)] * 2
    product = Case("matmul 4096", lw.matmul, sides, lambda xp, a, b: a @ b, share=0, of_copy=None)
    names = "add", "vecdot 768", "gated", "softmax 1024"
    chosen = [case for case in (*operators(), *kernels()) if case.name in names]
    return [
        case._replace(name=f"{case.name} {dtype}", dtype=dtype)
        for dtype in ("float16", "bfloat16")
        for case in (*chosen, product._replace(over_torch=0.9))
    ]


PARTS = {
    part.__name__: part for part in (operators, kernels, backward, decompositions, search, halves)
}
