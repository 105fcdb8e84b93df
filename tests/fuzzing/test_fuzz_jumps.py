"""Dense control flow on constants, where jumps become flags and most of those fold away."""

import itertools

import numpy as np
from fuzzing.programs import program_count
from fuzzing.schedules import SCHEDULES, running
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from kernel_text import kernel_from

CONDITIONS = ["x[0] > 0", "x[1] > 0", "x[2] > a", "a == b", "a > 0", "b", "not b", "True", "False"]
STEPS = ["a = 0", "a = 1", "a += 1", "b = 0", "b = a", "a, b = b, a", "out[0] += 1", "out[1] = a"]
RETURNS = ["return 0", "return 0", "return 7", "return a", "return b"]
ITEMS = np.array(list(itertools.product(range(3), repeat=3)))


def block(random, depth, in_loop):
    lines = []
    for _ in range(random.randint(1, 2 if depth else 3)):
        roll = random.random() if depth < 3 else random.uniform(0.55, 1)
        if roll >= 0.55:
            jumps = RETURNS + ["break", "continue"] * 3 * in_loop
            lines.append(random.choice(jumps if depth and roll > 0.8 else STEPS))
            continue
        if roll < 0.35:
            lines += [f"if {random.choice(CONDITIONS)}:", *block(random, depth + 1, in_loop)]
        elif roll < 0.48:
            count = random.choice(["0", "1", "2", "x[1]"])
            lines += [f"for {random.choice('bii')} in range({count}):"]
            lines += block(random, depth + 1, True)
        else:
            j = f"j{depth}"
            lines += [f"{j} = 0", f"while {j} < 2 and {random.choice(CONDITIONS)}:"]
            lines += [f"    {j} += 1", *block(random, depth + 1, True)]
        if random.random() < 0.4:
            lines += ["else:", *block(random, depth + 1, in_loop)]
    return [f"    {line}" for line in lines]


def check_jumps(random, schedule):
    helper, body = ("\n".join(block(random, 0, False)) for _ in range(2))
    text = (
        f"def helper(x, out, a, b):\n{helper}\n    {random.choice(RETURNS)}\n"
        f"def loop(x, out):\n    out[0] += 1\n    a, b = helper(x, out, 0, 0), 0\n"
        f"{body}\n    {random.choice(RETURNS)}\n"
    )
    kernel = kernel_from(text, "(3)->(2),()")
    written = np.zeros((len(ITEMS), 2), np.int64)
    returned = [kernel.__wrapped__(x, out) for x, out in zip(ITEMS, written, strict=True)]
    with running(schedule):
        for result, expected in zip(kernel(ITEMS), (written, np.array(returned)), strict=True):
            np.testing.assert_array_equal(result, expected, text, strict=True)


@settings(max_examples=program_count(80), phases=[Phase.generate])
@given(st.randoms(use_true_random=True), st.sampled_from(SCHEDULES))
def test_jumps_agree_with_the_untouched_function(random, schedule):
    check_jumps(random, schedule)
