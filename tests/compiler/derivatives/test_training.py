"""Gradients of what items share: that each shortcut is taken, and what it must not change."""

import tracemalloc
from contextlib import contextmanager
from unittest import mock

import numpy as np
import pytest
from forcing import forcing

import lanewise as lw
from lanewise._compiler import ir
from lanewise._devices.cpu import compiling
from lanewise._devices.cpu.target import Target, host_target
from lanewise._hosts.numpy import NUMPY

RANDOM = np.random.default_rng(0)


def normal(*shape):
    return RANDOM.standard_normal(shape, np.float32)


def pullback(kernel, *wanted):
    return kernel._callee.current().pullback(wanted, [0])


def shared_gradient(kernel, inputs, seed):
    """That of the last input, which all items share."""
    operator = pullback(kernel, len(inputs) - 1)
    return NUMPY.run(operator, [*inputs, seed], None, {}, "float32", ((-1,),))[0]


def nodes_of(operator, count, **sizes):
    program = operator.specializer(("float32",) * count, "float32", {}).program(sizes, 1)
    return list(ir.walk(*program.body.statements))


@contextmanager
def lowering():
    """Collects the config and the text of all that is compiled."""
    seen, lower = [], compiling.lower

    def spy(program, config):
        module = lower(program, config)
        seen.append((config, module.text))
        return module

    with mock.patch.object(compiling, "lower", spy):
        yield seen


def same_on_any_threads(compute):
    results = []
    for threads in (1, 3):
        with forcing(threads=threads):
            results += [compute(), compute()]
    assert len({result.tobytes() for result in results}) == 1
    return results[0]


def peak_bytes(compute):
    compute()
    tracemalloc.start()
    compute()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


@lw.kernel("(n),(m,n)->(m)")
def layer(x, weights):
    return weights @ x


def test_the_gradient_of_weights_is_one_matrix_product():
    x, weights, seed = normal(2500, 37), normal(35, 37), normal(2500, 35)
    with lowering() as seen:
        found = same_on_any_threads(lambda: shared_gradient(layer, [x, weights], seed))
    assert all("add_products" in text for _, text in seen) and seen
    np.testing.assert_allclose(found, seed.T.astype(float) @ x, atol=1e-4)


@pytest.mark.parametrize("features", [None, "+sse2"])
def test_an_infinity_spoils_only_the_products_whose_adjoint_is_not_zero(features):
    """Both the gradient of the weights and the one that goes back through them."""
    target = features and Target(host_target().triple, "generic", features)
    x, weights, seed = normal(50, 37), normal(35, 37), normal(50, 35)
    seed[49, :34] = seed[:, 5] = 0
    expected = [seed.astype(float) @ weights, seed.T.astype(float) @ x]
    x[49, 2], weights[5, 7] = np.inf, np.nan
    expected[1][34, 2] = np.inf * seed[49, 34]
    with forcing(target=target):
        found = NUMPY.run(
            pullback(layer, 0, 1), [x, weights, seed], None, {}, "float32", ((), (-1,))
        )
    for gradient, wanted in zip(found, expected, strict=True):
        np.testing.assert_allclose(gradient.reshape(wanted.shape), wanted, atol=1e-4)


@lw.kernel("(),(m,n)->(n)")
def lookup(row, table):
    return table[row] * table[row + 1]


def scattered(rows, table, seed):
    expected = np.zeros(table.shape)
    np.add.at(expected, rows, seed * table[rows + 1])
    np.add.at(expected, rows + 1, seed * table[rows])
    return expected


def test_lanes_and_threads_scatter_into_a_large_table():
    """A third of the items meet in one row, whose sum float32 could not hold."""
    rows, table = RANDOM.integers(0, 19_999, 200_001), normal(20_000, 7)
    rows[::3], seed = 7, np.full((len(rows), 7), 0.1, np.float32)
    with lowering() as seen:
        found = same_on_any_threads(lambda: shared_gradient(lookup, [rows, table], seed))
    assert all(config.lanes for config, _ in seen) and seen
    np.testing.assert_allclose(found, scattered(rows, table, seed), 2e-7, 1e-9)


def test_the_copies_of_a_shared_gradient_stop_growing_with_the_batch():
    table, peaks = normal(20, 7), []
    for count in (1_000_000, 4_000_000):
        rows, seed = np.broadcast_to(5, count), np.broadcast_to(np.float32(1), (count, 7))
        peaks.append(peak_bytes(lambda: shared_gradient(lookup, [rows, table], seed)))  # noqa: B023
    assert peaks[1] < 1.2 * peaks[0] < 100_000


@lw.kernel("(),(),(m)->()")
def group_energy(start, stop, values):
    total = 0.0
    for k in range(start, stop):
        total += values[k] ** 2
    return total


def test_groups_that_do_not_overlap_need_no_copies(schedule):
    stop = RANDOM.integers(0, 60, 5000).cumsum()
    start, values, seed = np.r_[0, stop[:-1]], normal(stop[-1]), normal(5000)
    seed[::7] = 0

    def gradient(start=start):
        return shared_gradient(group_energy, [start, stop, values], seed)

    apart = gradient()
    np.testing.assert_array_equal(apart, 2 * values * seed.repeat(stop - start))
    assert peak_bytes(gradient) < 1.2 * values.nbytes
    # One cell now gets two terms.
    earlier = start.copy()
    item = np.flatnonzero((seed[1:] != 0) & (seed[:-1] != 0) & (stop > start)[:-1])[-1] + 1
    earlier[item] -= 1
    expected = apart.copy()
    expected[earlier[item]] += 2 * values[earlier[item]] * seed[item]
    np.testing.assert_array_equal(gradient(earlier), expected)
    assert gradient().tobytes() == apart.tobytes()


def depths_of_pushes(nodes):
    loops = [set(ir.walk(node)) for node in nodes if isinstance(node, ir.Loop)]
    return [sum(node in loop for loop in loops) for node in nodes if isinstance(node, ir.Push)]


def test_a_recurrence_tapes_its_vector_once_and_not_for_each_row():
    @lw.kernel("(t,n),(n,n)->(n)")
    def recurrent(inputs, weights):
        h = np.zeros_like(inputs[0])
        for x in inputs:
            h = np.tanh(weights @ h + x)
        return h

    assert max(depths_of_pushes(nodes_of(pullback(recurrent, 0, 1), 3, t=50, n=40))) == 2


def test_the_arrays_between_elementwise_loops_have_no_adjoints():
    @lw.kernel("(t,n)->(n)")
    def gated(inputs):
        h = np.zeros_like(inputs[0])
        for x in inputs:
            gate, change = np.empty_like(h), np.empty_like(h)
            gate[:] = np.tanh(h + x)
            change[:] = gate * (x - h)
            h += change
        return h

    arrays = [
        n.array.name for n in nodes_of(pullback(gated, 0), 2, t=50, n=40) if isinstance(n, ir.Alloc)
    ]
    assert "h" in arrays and not {"gate", "change"} & set(arrays)


def test_what_follows_from_the_tape_is_not_on_it():
    @lw.kernel("(t)->()")
    def fading(x):
        state, total = 1.0, 0.0
        for value in x:
            state = np.exp(value) * state + value
            total += state * value
        return total

    # The exponential and the old state, but not the new one.
    assert len(depths_of_pushes(nodes_of(pullback(fading, 0), 2, t=50))) == 2


def test_a_test_on_a_sum_is_taped_since_a_sum_may_round_another_way():
    @lw.kernel("(t,2),(2)->()")
    def gated(x, w):
        state = 1.0
        for row in x:
            if row @ w > 0:
                state = state * row[0]
        return state

    pushes = [n for n in nodes_of(pullback(gated, 0), 3, t=50) if isinstance(n, ir.Push)]
    assert ir.BOOL in [push.slot.type for push in pushes]


@lw.kernel("(d),(m,d)->()")
def nearest(point, cloud):
    best = np.inf
    for row in cloud:
        best = np.minimum(best, ((row - point) ** 2).sum())
    return best


def test_passes_with_no_adjoint_are_skipped_but_keep_their_own_derivative():
    backward = pullback(nearest, 0)
    assert "is_needed" in [getattr(n, "op", "") for n in nodes_of(backward, 3, d=3, m=50)]
    points, cloud, zeros = normal(20, 3), normal(50, 3), np.zeros(20, np.float32)
    offsets = points[:, None] - cloud
    expected = 2 * offsets[range(20), (offsets**2).sum(2).argmin(1)]
    found = NUMPY.run(backward, [points, cloud, zeros + 1], None, {}, "float32")
    np.testing.assert_allclose(found, expected, 1e-6)
    by_seed = NUMPY.run(backward.pushforward([2], [0]), [points, cloud, zeros, zeros + 1], None, {})
    np.testing.assert_allclose(by_seed, expected, 1e-6)
    again = NUMPY.run(backward.pullback([2], [0]), [points, cloud, zeros, points], None, {})
    np.testing.assert_allclose(again, (expected * points).sum(1), 1e-5, 1e-6)


def test_a_length_that_keeps_changing_stops_being_compiled_for():
    @lw.kernel("(t,d)->()")
    def leaky(x):
        state = 0.0
        for row in x:
            state = 0.5 * state + row.sum()
        return state

    with lowering() as seen:
        for length in range(3, 40):
            x = np.ones((5, length, 2))
            np.testing.assert_allclose(leaky(x), 4 - 4 * 0.5**length)
    assert len(seen) <= 5
    # The other size is still baked in, as is any size in a long call.
    specializer = leaky._callee.current().specializer(("float64",), "float64", {})
    assert list(specializer.program({"t": 20, "d": 2}, 5).sizes) == ["t"]
    assert not specializer.program({"t": 20, "d": 2}, 10**6).sizes


@lw.kernel("(n),(),(m,4)->()")
def near_misses(x, row, table):
    """Each part looks like a case for a shortcut, and is not."""
    n, best, total = len(x), 1e3, table[row, 0] * table[row, 2]
    for j in range(len(table)):
        other = np.sin(table[j, 1] * x[1])
        best = np.minimum(best, np.cos((table[j, 0] - x[0]) * x[2]) * x[3])
        total += other
    twice, doubled, shifted = np.empty(n), np.zeros(n), np.zeros(n)
    for k in range(n):
        twice[k // 2] = x[k] * x[k]
    for k in range(n - 1):
        doubled[k] = 2 * x[k]
    for k in range(n - 1):
        shifted[k] = doubled[k + 1] * doubled[k]
    state = 0.5
    for k in range(n // 2):
        state = np.cos(shifted[k]) * state - x[k]
        total += state * np.tanh(twice[k])
    return total + best


def test_near_misses_get_the_gradient_of_finite_differences():
    x, rows, table = RANDOM.normal(size=(9, 40)), np.arange(9), RANDOM.normal(size=(35, 4))
    ways = RANDOM.normal(size=x.shape), RANDOM.normal(size=table.shape)
    with forcing(schedule="across"):
        by_x, _, by_table = lw.vjp(near_misses, x, rows, table)[1](np.ones(9))
    above, below = (
        near_misses.reference(x + step * ways[0], rows, table + step * ways[1]).sum()
        for step in (1e-6, -1e-6)
    )
    slope = (by_x * ways[0]).sum() + (by_table * ways[1]).sum()
    assert slope == pytest.approx((above - below) / 2e-6, rel=1e-6)
