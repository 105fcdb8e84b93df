"""Faults that the compiler once had, each in its smallest form."""

import itertools

import numpy as np
import pytest
import torch

import lanewise as lw


def test_a_sum_in_a_loop_of_unknown_length_compiles(schedule):
    @lw.kernel("(),()->()")
    def repeated(x, count):
        total = 0.0
        for _ in range(count):
            total += x
        return total

    assert repeated(0.5, [0, 3, 5000]).tolist() == [0, 1.5, 2500]


def test_an_output_is_an_index_before_its_type_is_known(schedule):
    @lw.kernel("(n)->(n)")
    def follow(links, path):
        for i in range(1, len(links)):
            path[i] = links[path[i - 1]] + 0

    assert follow([2, 3, 1, 0]).tolist() == [0, 2, 1, 3]


def test_a_gradient_leaves_scratch_alone_once_its_branch_has_ended(schedule):
    @lw.kernel("(n)->()")
    def last_square(x):
        if x[0] < 0:
            return 0.0
        squares = np.zeros(len(x))
        for i in range(len(x)):
            squares[i] = x[i] * x[i]
        return squares[-1]

    x = torch.ones(2, 40)
    x[1, 0] = -1
    last_square(x.requires_grad_()).sum().backward()
    assert x.grad.nonzero().tolist() == [[0, 39]]
    assert x.grad[0, 39] == 2


def test_a_range_may_span_more_than_64_bits_can_hold(schedule):
    @lw.kernel("(),(),()->(),()")
    def walk(start, stop, step):
        count, last = 0, 0
        for i in range(start, stop, step):
            count, last = count + 1, i
        return count, last

    ends = [-(2**63), -(2**62) - 5, 0, 2**62 + 2**61, 2**63 - 1]
    cases = list(itertools.product(ends, ends, [2**61, -(2**62), 2**63 - 1]))
    counts, lasts = walk(*np.array(cases).T)
    assert counts.tolist() == [len(range(*case)) for case in cases]
    assert lasts.tolist() == [[0, *range(*case)][-1] for case in cases]


@pytest.mark.parametrize("dtype", [bool, np.int8])
def test_the_uncompiled_function_widens_what_it_reads_back(dtype):
    @lw.kernel("()->(2),()", out_dtypes=(dtype, None))
    def twice(x, out):
        out[0] = out[1] = x
        return out[0] + out[1]

    assert twice(100)[1] == twice.reference(100)[1] == 2 * int(dtype(100))


def test_a_false_result_is_not_taken_for_no_result():
    @lw.kernel("(n)->()")
    def any_above(x, *, enabled=False):
        for i in range(len(x)):  # noqa: SIM110
            if enabled and x[i] > 0:
                return True
        return False

    assert any_above([1.0]).dtype == bool


def test_a_zero_is_not_taken_for_a_value_that_is_never_read(schedule):
    @lw.kernel("(n)->(n),()")
    def choose(x, out):
        if x[0] <= 0:
            out[0] = 1
        elif x[1] > 0:
            return 0
        return 7

    assert choose([[1.0, 1.0], [1.0, -1.0], [-1.0, 1.0]])[1].tolist() == [0, 7, 7]
