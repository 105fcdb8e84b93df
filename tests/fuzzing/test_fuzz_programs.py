"""LANEWISE_FUZZ_PROGRAMS sets how many programs each of these tests writes."""

import pytest
from fuzzing.derivatives import MODES, check_derivative
from fuzzing.nests import write_nest
from fuzzing.programs import assert_same_outcome, program_count, write_program
from fuzzing.schedules import SCHEDULES, THREADED, check_schedule


@pytest.mark.parametrize("seed", range(program_count(25)))
def test_every_schedule_agrees_with_python(seed):
    print(program := write_program(seed))
    for schedule in (*SCHEDULES, THREADED):
        check_schedule(program, schedule)


@pytest.mark.parametrize("seed", range(program_count(15)))
def test_nests_of_sums_agree_with_python(seed):
    print(program := write_nest(seed))
    for schedule in (*SCHEDULES, THREADED):
        check_schedule(program, schedule)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("number", range(program_count(8)))
def test_derivatives_agree_with_pytorch(mode, number):
    """A program with nothing to compare gives way to the next of ten."""
    first, schedule = (
        10 * (number * len(MODES) + MODES.index(mode)),
        (*SCHEDULES, THREADED)[number % 4],
    )

    def compares(seed):
        print(program := write_program(seed, differentiable=True))
        return check_derivative(program, mode, schedule)

    assert any(map(compares, range(first, first + 10)))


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
