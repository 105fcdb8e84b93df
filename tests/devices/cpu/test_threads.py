"""Exceptions from any thread, calls from many, the number of threads, and pickling."""

import gc
import math
import os
import pickle
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from forcing import forcing

import lanewise as lw
from lanewise._devices.cpu.parallel import slices, threads

OFFSET = 1


@lw.kernel("()->()")
def root(x):
    if x < 0:
        raise ValueError(f"{x} is negative")
    return math.sqrt(x)


def shifted(x):
    return x + OFFSET


@lw.kernel("(n)->(k),()", out_dtypes=(np.float32, None))
def head(x, out, *, k=2):
    for i in lw.grid(k):
        out[i] = shifted(x[i])
    return len(x)


@pytest.mark.parametrize("library", [np.asarray, torch.as_tensor], ids=["numpy", "torch"])
@pytest.mark.parametrize("count", sorted({1, 5, torch.get_num_threads()}))
def test_the_lowest_items_exception_reaches_the_caller_from_any_thread(library, count):
    x = np.ones(1_000_000)
    with forcing(threads=count):
        for item in 999_999, 700_001, 250_000, 3:
            x[item] = -item
            with pytest.raises(ValueError, match=rf"-{item}\.0 is negative"):
                root(library(x))
        assert root(library(x * x)).sum() == np.abs(x).sum()


def test_an_exception_does_not_wait_for_later_items_that_never_end():
    @lw.kernel("()->()")
    def stuck(x):
        assert x >= 0
        while x > 0:
            x = 1 + 1 / x
        return x

    x = np.ones(1_000_000)
    x[0] = -1
    with forcing(threads=3), pytest.raises(AssertionError):
        stuck(x)


@pytest.mark.parametrize("failing", [0, 1])
def test_the_pool_waits_for_its_threads_after_a_python_error(failing):
    together, cancelled, finished = threading.Barrier(2), threading.Event(), []

    def work(number):
        together.wait(60)
        if number == failing:
            raise KeyError(number)
        finished.append(cancelled.wait(60))

    with pytest.raises(KeyError):
        threads.in_pool(work, 2, cancelled.set)
    assert finished == [True]


def test_case_21_many_threads_compile_and_call_at_once():
    @lw.kernel("(n)->()")
    def total(x):
        result = 0
        for i in range(len(x)):
            result += x[i]
        return result

    start = threading.Barrier(8)

    def hammer(number):
        x = np.random.default_rng(number).integers(9, size=(100_000, 2 + number % 2)).astype(float)
        start.wait(60)
        for batch in range(100_000, 0, -2_500):
            given = torch.tensor(x[:batch], requires_grad=True) if number > 5 else x[:batch]
            result = total(given)
            if number > 5:
                result.sum().backward()
                assert given.grad.eq(1).all()
                result = result.detach()
            np.testing.assert_array_equal(result, x[:batch].sum(-1))

    with forcing(threads=3), ThreadPoolExecutor(8) as pool:
        list(pool.map(hammer, range(8)))


def test_a_call_finishes_alone_when_no_thread_can_be_started(monkeypatch):
    def refuse(_):
        raise RuntimeError("can't start new thread")

    monkeypatch.setattr(threads, "_pool", threads._Pool())
    monkeypatch.setattr(threading.Thread, "start", refuse)
    with forcing(threads=4):
        assert (root(np.full(1_000_000, 4.0)) == 2).all()


def test_the_pool_keeps_no_arrays_alive():
    x = np.ones(1_000_000)
    with forcing(threads=3):
        held = [weakref.ref(x), weakref.ref(root(x))]
    del x
    assert [reference() for reference in held] == [None, None]


@pytest.mark.parametrize("count", [1, 3])
def test_a_call_uses_as_many_threads_as_were_set(count):
    seen, together = set(), threading.Barrier(count)

    def task(*_):
        if threading.get_ident() not in seen:
            seen.add(threading.get_ident())
            together.wait(60)
        return 0

    with forcing(threads=count):
        assert slices.run_slices(task, 32, polls=False) is None
    assert len(seen) == count


@pytest.mark.parametrize("count", [1, 3])
def test_joined_slices_cover_the_batch_once(count):
    pace, calls = slices.Pace(), []
    with forcing(threads=count):
        slices.run_slices(
            lambda *call: calls.append(call[:2]), 999, False, pace=pace, joinable=True
        )
    assert sorted(n for first, stop in calls for n in range(first, stop)) == list(range(999))
    assert len(calls) < 999


def test_a_call_known_to_be_brief_stays_on_its_thread():
    calls = []

    def task(first, stop, _):
        calls.append((first, stop, threading.get_ident()))

    with forcing(threads=3):
        slices.run_slices(task, 32, False, pace=slices.Pace(1e-7), joinable=True)
    assert calls == [(0, 32, threading.get_ident())]


@pytest.mark.parametrize(
    ("n", "error"), [(0, ValueError), (10**6, ValueError), (1.5, TypeError), (True, TypeError)]
)
def test_a_bad_number_of_threads(n, error):
    before = lw.get_num_threads()
    with pytest.raises(error, match="set_num_threads: expected n"):
        lw.set_num_threads(n)
    assert lw.get_num_threads() == before


@pytest.fixture
def default_for(monkeypatch):
    def default(own, shared):
        monkeypatch.setattr(threads, "_count", None)
        monkeypatch.setenv("LANEWISE_NUM_THREADS", own)
        monkeypatch.setenv("OMP_NUM_THREADS", shared)
        return lw.get_num_threads()

    return default


def test_the_default_number_of_threads(default_for, monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {4}, raising=False)
    assert default_for("3", "5") == 3
    assert default_for("", "5") == default_for("", "5,2") == 5
    assert default_for("", "") == default_for("", "0") == default_for("", "many") == 1
    for bad in "0", "-1", "two":
        with pytest.raises(ValueError, match="LANEWISE_NUM_THREADS to be 1 or more"):
            default_for(bad, "5")


def test_a_pickled_kernel_carries_its_source_helpers_and_numbers(monkeypatch):
    saved = pickle.dumps(head)
    monkeypatch.setitem(globals(), "OFFSET", 10)
    loaded = pickle.loads(saved)
    out, count = loaded([1.0, 2, 3])
    assert (out.tolist(), out.dtype, count) == ([2, 3], np.float32, 3)
    assert loaded.reference([1.0, 2, 3], k=1)[0].tolist() == [2]
    assert pickle.loads(pickle.dumps(head))([1.0, 2, 3])[0].tolist() == [11, 12]
    with pytest.raises(ValueError, match="is negative"):
        pickle.loads(pickle.dumps(root))(-1.0)


def test_a_dropped_kernel_is_freed():
    @lw.kernel("()->()")
    def passing(x):
        return x + 1

    assert passing(1.0) == 2
    operator = weakref.ref(passing._callee.current())
    del passing
    gc.collect()
    assert operator() is None
