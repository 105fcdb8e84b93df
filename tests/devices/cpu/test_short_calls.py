"""Calls that have proved short, which threads then share in machine code."""

import ctypes
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from forcing import forcing

import lanewise as lw
from lanewise._devices.cpu import dispatch, jit
from lanewise._devices.cpu.parallel import team_code, threads
from lanewise._devices.cpu.parallel.team import NO_LOAN, team
from lanewise._devices.cpu.target import Target
from lanewise._hosts.torch import openmp

Entry = ctypes.CFUNCTYPE(ctypes.c_int32, *[ctypes.c_size_t] * 5)


@lw.kernel("(n),(n)->()")
def checked_dot(a, b):
    total = 0.0
    for i in range(len(a)):
        if a[i] < 0:
            raise ValueError(f"{a[i]} is negative")
        total += a[i] * b[i]
    return total


@pytest.fixture
def leads(monkeypatch):
    """The calls that went to the team. None is too short or too long for it, however timed."""
    calls, lead = [], team.lead
    monkeypatch.setattr(team, "lead", lambda *given: calls.append(given) or lead(*given))
    monkeypatch.setattr(dispatch, "_WORTH_A_MEMBER", 1e-12)
    monkeypatch.setattr(dispatch, "_SHORT_SECONDS", 1e9)
    monkeypatch.setattr(dispatch, "_NOTICED_SECONDS", 1e9)
    return calls


def lead(task, members, slices, loan=NO_LOAN):
    entry = Entry(lambda _, __, start, stop, ___: task(start, stop))
    address = ctypes.cast(entry, ctypes.c_void_p).value
    order = team_code.pack_order(address, members, loan, 0, range(0, 3 * slices + 1, 3))
    if loan is NO_LOAN:
        team.wake(members - 1)
    return team.lead(order, b"", b"", 0)


@pytest.mark.parametrize("lent", [False, True])
@pytest.mark.parametrize(("members", "slices"), [(1, 5), (2, 2), (2, 33), (7, 9)])
def test_each_slice_runs_once_and_before_the_call_returns(members, slices, lent):
    for _ in range(20):
        done = []
        loan = openmp.lend(members) if lent else NO_LOAN
        assert lead(lambda *ends, done=done: done.append(ends) or 0, members, slices, loan) == 0
        assert sorted(done) == [(3 * k, 3 * k + 3) for k in range(slices)]


def test_a_helper_joins_and_its_failure_is_reported():
    leader, helped = threading.get_ident(), threading.Event()

    def task(*_):
        if threading.get_ident() != leader:
            helped.set()
            return 1
        for _ in range(6000):
            if helped.wait(0.01):
                break
            team.wake(1)
        return 0

    assert lead(task, 2, 2) == 1
    assert helped.is_set()


def test_a_failure_stops_the_slices_that_are_left():
    done = []
    assert lead(lambda start, _: done.append(start) or start == 6, 1, 9) == 1
    assert done == [0, 3, 6]


@pytest.mark.parametrize("library", [np.asarray, torch.as_tensor], ids=["numpy", "torch"])
def test_later_calls_give_the_first_ones_bits_and_the_lowest_error(library, leads):
    a, b = np.random.default_rng(0).random((2, 100_003, 5))
    with forcing(threads=2):
        first, *later = (checked_dot(library(a), library(b)) for _ in range(4))
        assert len(leads) == 3
        assert all((result == first).all() for result in later)
        for item in 100_002, 40_000, 7:
            a[item, 2] = -item
            with pytest.raises(ValueError, match=rf"-{item}\.0 is negative"):
                checked_dot(library(a), library(b))
        assert len(leads) == 6


def test_shared_sums_have_the_same_bits_on_any_number_of_threads(leads):
    a, b = torch.rand(200_003, 5), torch.rand(5, requires_grad=True)
    found = []
    for count in 1, 2, 5:
        with forcing(threads=count):
            found += [torch.autograd.grad(checked_dot(a, b).sum(), b)[0] for _ in range(3)]
    assert leads
    assert all(torch.equal(gradient, found[0]) for gradient in found)
    torch.testing.assert_close(found[0], a.double().sum(0).float())


def test_many_threads_make_short_calls_at_once(leads):
    def hammer(number):
        x = np.full((60_000, 3), float(number))
        return all((lw.vecdot(x + k, x) == 3 * number * (number + k)).all() for k in range(60))

    with forcing(threads=3), ThreadPoolExecutor(4) as pool:
        assert all(pool.map(hammer, range(4)))
    assert leads


def test_a_short_call_finishes_alone_when_no_thread_can_be_started(monkeypatch, leads):
    def refuse(_):
        raise RuntimeError("can't start new thread")

    monkeypatch.setattr(threads, "_pool", threads._Pool())
    monkeypatch.setattr(threading.Thread, "start", refuse)
    with forcing(threads=4):
        for k in range(3):
            assert (lw.add(np.ones(10**6), k) == k + 1).all()
    assert leads and threads._pool.offers.empty()


def test_the_team_compiles_for_arm():
    target = Target("aarch64-unknown-linux-gnu", "generic", "+neon")
    assert "ldar" in jit.assembly(team_code.text(), target, vectorize=False)
