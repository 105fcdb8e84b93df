"""Triangles get threads only for their cells, and grids move packs at any alignment."""

import itertools
import re

import numpy as np
import pytest
import torch
from emulator import KernelFault
from fuzzing.families import trial
from fuzzing.layouts import skewed
from fuzzing.programs import program_count
from numpy.testing import assert_array_equal
from sampling import one_in

import lanewise as lw
from lanewise._devices.cuda import launch, nvrtc


def counting(*shape, dtype=np.float32):
    return (np.arange(np.prod(shape)) % 2039 + 1).reshape(shape).astype(dtype)


@lw.kernel("(n,n)->(n*(n+1)//2)")
def guarded(x, out):
    n = len(x)
    for i, j in lw.grid(n, n):
        if j >= i:
            out[i * n - i * (i + 1) // 2 + j] = x[i, j]


@lw.kernel("(n,n)->(n*(n+1)//2)")
def by_rows(x, out):
    for i in lw.grid(len(x)):
        start = i * len(x) - i * (i + 1) // 2
        for j in range(i, len(x)):
            out[start + j] = x[i, j]


@lw.kernel("(n,n)->(n*(n+1)//2)")
def plainly(x, out):
    for i in range(len(x)):
        for j in range(i, len(x)):
            out[i * len(x) - i * (i + 1) // 2 + j] = x[i, j]


@pytest.fixture
def moves(interpreter, monkeypatch):
    """The last launch's accesses to global memory."""
    from ptx import races

    found, check = [], races.check

    def keep(log):
        found[:] = [access for access in log if "global" in access.instruction]
        check(log)

    monkeypatch.setattr(races, "check", keep)
    return found


def share_in_vectors(moves, move):
    own = [x for x in moves if re.search(rf"\b{move}\.", x.instruction)]
    sizes = np.concatenate([np.full(len(x.threads), x.size) for x in own])
    return sizes[sizes == 16].sum() / sizes.sum()


@pytest.mark.parametrize(
    "pack", one_in(3, [lw.pack_triangle, guarded, by_rows, plainly]), ids=lambda each: each.__name__
)
def test_a_triangle_moves_16_bytes_with_few_idle_threads(interpreter, moves, pack):
    x = skewed(counting(2, 101, 101), 1)
    assert_array_equal(pack(x), x[:, *np.triu_indices(101)])
    (launched,) = interpreter.launches
    assert "One thread per 4 grid indices of a triangle" in launched.source
    assert "lowest" not in launched.source
    ptx = nvrtc.compile_for(launched.source, "compute_90").ptx.decode()
    assert not re.search(r"\b(div|rem)\.|\.local", ptx)
    assert min(share_in_vectors(moves, "ld"), share_in_vectors(moves, "st")) > 0.9
    assert len(np.unique(np.concatenate([x.threads for x in moves]))) > 0.85 * launched.threads


@pytest.mark.parametrize("stand_in", ["interpreter", "emulator"])
@pytest.mark.parametrize(
    ("dtype", "n"), one_in(4, [("float16", 41), ("float32", 34), ("float64", 9), ("int8", 70)])
)
def test_every_pair_of_alignments(request, stand_in, dtype, n):
    launches = request.getfixturevalue(stand_in).launches
    x, cells = counting(4, n, n, dtype=dtype), 16 // np.dtype(dtype).itemsize
    packed = x[:, *np.tril_indices(n)]
    for skew in range(cells):
        out = skewed(np.zeros_like(packed), 3 * skew % cells, 1)
        lw.pack_triangle(skewed(x, skew), lower=True, out=out)
        assert_array_equal(out, packed)
        square = lw.unpack_triangle(out, lower=True, symmetric=True, out=skewed(0 * x, skew, 3))
        assert_array_equal(square, np.tril(x) + np.tril(x, -1).mT)
        out[...] = square[...] = 55
        assert (out.base == 55).all()
        assert (square.base == 55).all()
    assert f"per {cells} grid indices of a triangle" in launches[0].source


@lw.kernel("(n,n),(n)->(n,n)")
def masked(x, bias, out):
    for i, j in lw.grid(len(x), len(x)):
        out[i, j] = x[i, j] + bias[j] if j <= i else -1


@pytest.mark.parametrize("n", [100, 101])
def test_a_masked_square_loads_only_its_triangle(moves, n):
    x, bias = counting(n, n), counting(n)
    assert_array_equal(masked(x, bias), np.where(np.tri(n), x + bias, -1))
    assert min(share_in_vectors(moves, "ld"), share_in_vectors(moves, "st")) > 0.9
    loaded = np.concatenate([each.addresses for each in moves if "ld." in each.instruction])
    assert len(np.unique(loaded // 16)) < 0.6 * x.nbytes / 16


def test_a_thread_takes_several_units_of_a_triangle(interpreter, monkeypatch):
    monkeypatch.setattr(launch, "MAX_THREADS", 40)
    x = counting(3, 35, 35)
    assert_array_equal(lw.pack_triangle(x), x[:, *np.triu_indices(35)])


def test_short_and_transposed_rows_are_folded_too(interpreter):
    x = counting(32, 7, 7).mT
    assert_array_equal(lw.pack_triangle(x), x[:, *np.triu_indices(7)])
    assert [each.threads for each in interpreter.launches] == [32 * 4 * 8]


@lw.kernel("(h,n,d)->(h,n*(n+1)//2)")
def dotted(x, out):
    for head, i, j in lw.grid(len(x), x.shape[1], x.shape[1]):
        if j <= i:
            total = 0.0
            for k in range(x.shape[2]):
                total += x[head, i, k] * x[head, j, k]
            out[head, i * (i + 1) // 2 + j] = total


def test_warps_take_the_cells_of_a_stack_of_triangles(interpreter):
    x = counting(2, 3, 7, 70) % 5
    assert_array_equal(dotted(x), (x @ x.mT)[..., *np.tril_indices(7)])
    assert "One warp per grid index of a triangle" in interpreter.launches[-1].source


def test_the_gradients_of_triangles(interpreter):
    x, weights = torch.tensor(counting(2, 37, 37), requires_grad=True), counting(2, 37, 37)
    lw.unpack_triangle(plainly(x), symmetric=True).backward(torch.tensor(weights))
    assert_array_equal(x.grad, np.triu(weights) + np.triu(weights.mT, 1))


@lw.kernel("(n,n)->(n*(n+1)//2)")
def overlapping(x, out):
    """Each row's last cell is the next row's first."""
    for i in range(len(x)):
        for j in range(i + 1):
            out[i * (i - 1) // 2 + j] = x[i, j]


def test_plain_loops_whose_rows_meet_stay_in_order(interpreter):
    x = counting(2, 40, 40)
    assert_array_equal(overlapping(x), overlapping.reference(x))


@lw.kernel("(n,n),(p)->(n,n)")
def looked_up(x, v, out):
    for i, j in lw.grid(len(x), len(x)):
        if j >= i:
            out[i, j] = x[i, j] + v[i * len(x) - i * (i + 1) // 2 + j]


def test_an_index_that_leaves_its_array_fails_at_its_first_cell(interpreter):
    for size in (819, 500):
        with pytest.raises(IndexError, match=f"index {size} "):
            looked_up(counting(40, 40), counting(size))


@pytest.mark.parametrize(
    ("old", "new", "complaint"),
    one_in(
        2,
        [
            ("low > -skew || ", "", "outside every array"),
            ("(skew ? 2 * N - skew : N)", "N", "outside every array"),
            (" - skew_of<4>", " - 0 * skew_of<4>", "misaligned"),
            ("cell < begin || ", "", "outside every array|a race"),
        ],
    ),
)
def test_a_fault_in_a_pack_is_caught(interpreter, monkeypatch, old, new, complaint):
    load = interpreter.load
    monkeypatch.setattr(interpreter, "load", lambda text, name: load(text.replace(old, new), name))
    x = counting(34, 34)
    with pytest.raises(KernelFault, match=complaint):
        for skew in range(4):
            lw.pack_triangle(skewed(x, skew), lower=True, out=skewed(counting(595), 2))


def random_cases():
    return one_in(9, itertools.product(range(program_count(20)), ["interpreter", "emulator"]))


@pytest.mark.parametrize(("seed", "stand_in"), random_cases())
def test_random_triangle(request, seed, stand_in):
    launches = request.getfixturevalue(stand_in).launches
    print(case := trial("triangles", seed)._replace(schedule=None))
    assert not case.run() or launches
