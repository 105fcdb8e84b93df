"""Runs a random program on one CPU schedule."""

from unittest import mock

from forcing import forcing

from fuzzing.programs import assert_same_outcome
from lanewise._devices.cpu.launch import Launch

SCHEDULES = ("within", "across", "wide")


def no_second_run():
    """A failed call is run again on the plain schedule, which would hide a false failure."""
    return mock.patch.object(Launch, "_explain", side_effect=RuntimeError("a false failure"))


def check_schedule(program, schedule, target=None):
    with forcing(schedule=schedule, target=target):
        if program.raises:
            assert_same_outcome(program, program.run)
        else:
            with no_second_run():
                assert_same_outcome(program, program.run)
