"""LANEWISE_FUZZ_PROGRAMS sets how many programs each of these tests writes."""

import pytest
from fuzzing.derivatives import MODES, check_derivative
from fuzzing.nests import write_nest
from fuzzing.programs import assert_same_outcome, program_count, programs, write_program
from fuzzing.schedules import SCHEDULES, THREADED, check_schedule
from hypothesis import Phase, assume, given, settings
from hypothesis import strategies as st

# A program is drawn as one seed, and a smaller seed is no simpler.
UNSHRUNK = [Phase.generate]


@settings(max_examples=program_count(50), phases=UNSHRUNK)
@given(programs())
def test_every_schedule_agrees_with_python(program):
    for schedule in (*SCHEDULES, THREADED):
        check_schedule(program, schedule)


@settings(max_examples=program_count(30), phases=UNSHRUNK)
@given(st.integers(0, 2**32).map(write_nest))
def test_nests_of_sums_agree_with_python(program):
    for schedule in (*SCHEDULES, THREADED):
        check_schedule(program, schedule)


@pytest.mark.parametrize("mode", MODES)
@settings(max_examples=program_count(12), phases=UNSHRUNK)
@given(programs(differentiable=True), st.sampled_from([*SCHEDULES, THREADED]))
def test_derivatives_agree_with_pytorch(mode, program, schedule):
    assume(check_derivative(program, mode, schedule))


def test_the_comparison_notices_another_outcome():
    candidates = [write_program(seed) for seed in range(40)]
    fine = next(program for program in candidates if not program.raises)
    failing = next(program for program in candidates if program.raises)

    def in_another_item():
        raise type(failing.expected.error)(f"in item {failing.expected.item + 1}")

    for program, run in [
        (fine, lambda: tuple(output[::-1] for output in fine.expected)),
        (failing, lambda: fine.expected),
        (failing, in_another_item),
    ]:
        with pytest.raises(AssertionError):
            assert_same_outcome(program, run)
