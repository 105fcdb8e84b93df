"""A seed and an item's place decide its draws, on every array library."""

import tracemalloc

import dask.array as da
import numpy as np
import pytest
import torch
from forcing import forcing

import lanewise as lw
from lanewise._hosts import seeding


@lw.kernel
def shaken(x, scale):
    return x + scale * np.random.random()


X = np.arange(6.0 * 35).reshape(6, 35)
WANTED = shaken.reference(X, 1.0, seed=7)


def test_draws_follow_the_place_in_c_order(schedule):
    np.testing.assert_array_equal(shaken(np.asfortranarray(X), 1.0, seed=np.uint8(7)), WANTED)
    np.testing.assert_array_equal(shaken(X.ravel(), 1.0, seed=7), WANTED.ravel())
    assert shaken(0.0, 1.0, seed=7) == WANTED[0, 0]
    assert len(np.unique(shaken(np.zeros((6, 1)), np.ones(35), seed=7))) == X.size
    assert shaken(X[:0], 1.0).shape == (0, 35)


def test_with_no_seed_numpy_gives_one():
    def two_calls():
        np.random.seed(3)
        return shaken(X, 1.0), shaken(X, 1.0, seed=None)

    first, second = two_calls()
    assert not (first == second).any()
    np.testing.assert_array_equal(two_calls(), (first, second))
    assert lw.verify(shaken, X, 1.0)


def test_a_new_seed_compiles_nothing(monkeypatch):
    shaken(X, 1.0, seed=1)
    monkeypatch.setattr("lanewise._hosts.base.Plan", None)
    assert not (shaken(X, 1.0, seed=2**63 + 5) == shaken(X, 1.0, seed=5)).any()


@pytest.mark.parametrize(
    ("seed", "error"),
    [(-1, ValueError), (2**64, ValueError), (1.0, TypeError), (True, TypeError),
     ("1", TypeError), (np.arange(2), TypeError)],
)  # fmt: skip
def test_bad_seeds(seed, error):
    with pytest.raises(error, match="shaken: expected seed to be"):
        shaken(X, 1.0, seed=seed)


def test_an_option_called_seed_wins():
    kernel = lw.kernel(lambda x, seed=0: seed + np.random.random())
    first, second = kernel(X, seed=5), kernel(X, seed=5)
    assert (first // 1 == 5).all() and not (first == second).any()
    assert lw.verify(kernel, X, kwargs={"seed": 5})
    with pytest.raises(TypeError, match="got seed"):
        lw.kernel(lambda x: x)(X, seed=1)


def test_a_large_batch_runs_in_pieces(monkeypatch):
    big, out = np.zeros(2**18), np.empty(2**18)
    whole = shaken(big, 1.0, seed=7)
    monkeypatch.setattr(seeding, "_MAX_PLACES", 2**12)
    shaken(big, 1.0, seed=7, out=out)
    tracemalloc.start()
    shaken(big, 1.0, seed=7, out=out)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert np.array_equal(out, whole) and peak < big.size
    for limit in (16, 80):
        monkeypatch.setattr(seeding, "_MAX_PLACES", limit)
        np.testing.assert_array_equal(shaken(X, 1.0, seed=7), WANTED)
        np.testing.assert_array_equal(shaken(torch.tensor(X), 1.0, seed=7), WANTED)
    own = X.copy()
    np.testing.assert_array_equal(shaken(own, 1.0, seed=7, out=own[::-1]), WANTED)


def test_dask_chunks_do_not_change_the_draws():
    lazy = da.from_array(X, chunks=(4, 16))
    first, second = shaken(lazy, 1.0, seed=7), shaken(lazy, 1.0, seed=8)
    both = da.stack([first, second]).compute(scheduler="synchronous")
    assert np.array_equal(both[0], WANTED) and not (both[0] == both[1]).any()
    unknown = lazy[lazy[:, 0] >= 0]
    np.testing.assert_array_equal(shaken(unknown, 1.0, seed=7).compute(), WANTED)
    with pytest.raises(ValueError, match="known chunk sizes"):
        shaken(lazy[:, lazy[0] >= 0], 1.0, seed=7)
    fresh = shaken(lazy, 1.0)
    assert (fresh.compute() == fresh.compute()).all() and (fresh != shaken(lazy, 1.0)).all()


def test_pytorch_gradients_and_maps_see_the_same_draws():
    x, scale = torch.tensor(X), torch.ones(35, dtype=torch.float64, requires_grad=True)
    noise = torch.tensor(WANTED - X)
    np.testing.assert_array_equal(shaken(x, 1.0, seed=torch.tensor(7)), WANTED)
    for threads in (1, 3):
        with forcing(threads=threads):
            result = shaken(x, scale)
            torch.testing.assert_close(
                torch.autograd.grad(result.sum(), scale)[0], (result - x).sum(0)
            )
    jacobian = torch.func.jacrev(lambda s: shaken(x[0], s, seed=7))(scale.detach())
    torch.testing.assert_close(jacobian, noise[0].diag())
    same = torch.vmap(lambda row: shaken(row, 1.0, seed=7))(x)
    torch.testing.assert_close(same - x, noise[0].expand(6, 35))
    by_seed = torch.vmap(lambda seed: shaken(x[0], 1.0, seed=seed))(torch.arange(6, 9))
    assert torch.equal(by_seed[1], torch.tensor(WANTED[0])) and len(by_seed.unique()) == 3 * 35
    different = torch.vmap(lambda row: shaken(row, 1.0), randomness="different")(x * 0)
    assert len(different.unique()) == X.size
    torch.manual_seed(0)
    first = shaken(x, 1.0)
    torch.manual_seed(0)
    assert torch.equal(first, shaken(x, 1.0))


@pytest.mark.parametrize(
    "backend",
    ["aot_eager", *(pytest.param(b, marks=pytest.mark.soak) for b in ("eager", "inductor"))],
)
def test_torch_compile_takes_a_fresh_seed_each_time(backend):
    def model(x, scale, seed):
        return shaken(x, scale), shaken(x, scale), shaken(x, scale, seed=seed)

    torch.compiler.reset()
    compiled = torch.compile(model, backend=backend, fullgraph=True)
    x, scale = torch.tensor(X), torch.ones((), dtype=torch.float64, requires_grad=True)
    calls = [compiled(x, scale, seed) for seed in (5, 6)]
    with torch.compiler.set_stance("fail_on_recompile"):
        calls.append(compiled(x, scale, 7))
    assert len(torch.stack([y - x for call in calls for y in call]).unique()) == 9 * X.size
    np.testing.assert_array_equal(calls[2][2].detach(), WANTED)
    first = calls[0][0]
    torch.testing.assert_close(torch.autograd.grad(first.sum(), scale)[0], (first - x).sum())
