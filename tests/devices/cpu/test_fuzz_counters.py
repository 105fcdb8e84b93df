"""Random `while` loops whose counters index scratch and tables, or pass the ends of 32 bits.

These get bounds on their counters, 32-bit lanes, unrolled passes and unswitched arrays.
"""

import random
from unittest import mock

import numpy as np
import pytest
from forcing import forcing
from fuzzing.programs import program_count
from kernel_text import kernel_from

from lanewise._devices.cpu.scheduling import schedule as scheduling

EDGES = ["0", "1", "-3", "2**30 - 2", "2**30", "2**31 - 2", "-(2**31)", "-(2**30)", "k", "n"]


def insertion(pick):
    return f"""
    for i in range({pick("n", "n", "3")}):
        j = i
        while j {pick("> 0", ">= 1", "> 1", ">= 0")} and t[j - 1] {pick(">", "<=")} x[i]:
            t[j] = t[j - 1]
            j -= 1
            {pick("a += j", "pass", "if x[j] == 2: break")}
        t[j] {pick("=", "+=")} x[i]
        b += j"""


def bisection(pick):
    return f"""
    a, b = {pick("0", "0", "-n", "k % 3")}, n{pick("", " - 1")}
    while a {pick("<", "<", "+ 1 <")} b:
        middle = (a + b) // 2
        if x[middle] < k:
            a = middle + 1
        else:
            b = middle
        t[middle] += 1"""


def counters(pick):
    return f"""
    a, b, turns = {pick(*EDGES)}, {pick(*EDGES)}, 0
    while turns < 5 + k and {pick("a < b", "a <= b", "b > -5", "a < 2**30", "x[turns % n] < 3")}:
        turns += 1
        {pick("a += 2**29", "a += 1", "a, b = b, a", "a = a * 3 + 1", "a = min(a + b, 2**31)")}
        if x[a % n] > 0:
            {pick("b -= 2**28", "b = a", "b //= 2", "b = -b", "b = abs(a - b)", "b = b % 7")}"""


def swapping(pick):
    return f"""
    u = np.zeros(n)
    for turn in range(3 + k % {pick("1", "2")}):
        for i in range(1, n):
            u[i] = {pick("u", "t")}[i - 1] + t[i] + x[i]
        {pick("t, u = u, t", "if turn != 1: t, u = u, t")}"""


@pytest.mark.parametrize("seed", range(program_count(24)))
def test_counters_agree_with_python(seed):
    chooser, rng = random.Random(seed), np.random.default_rng(seed)
    write = [insertion, bisection, counters, counters, counters, swapping][seed % 6]
    text = f"""
def loop(x, k, out):
    n, t, a, b = len(x), np.zeros(len(x)), 0, 0
    {write(lambda *choices: chooser.choice(choices))}
    for i in range(n):
        out[i] = t[i]
    return a, b
    """
    kernel = kernel_from(text, "(n),()->(n),(),()")
    n = chooser.choice([5, 7] if write is insertion else [5, 19, 40])
    inputs = np.float32(rng.integers(-4, 5, (70, n))), rng.integers(-3, 4, 70, np.int8)
    expected = kernel.reference(*inputs)
    vectors = chooser.choice([0, 1, 2, 2, 4])
    with forcing(schedule="across"), mock.patch.object(scheduling, "_vectors", lambda *_: vectors):
        for found, wanted in zip(kernel(*inputs), expected, strict=True):
            np.testing.assert_array_equal(found, wanted, text)
