"""Runs a random program on one CPU schedule."""

import random
from contextlib import ExitStack, contextmanager
from unittest import mock

from forcing import forcing
from fuzzing.layouts import dirty
from fuzzing.programs import assert_same_outcome

from lanewise._devices.cpu import ragged
from lanewise._devices.cpu.codegen import prefetch
from lanewise._devices.cpu.launch import Launch
from lanewise._devices.cpu.scheduling import config, split, sums, traversal

SCHEDULES = ("within", "across", "wide")
# The compiler's own choice, with work shared between threads as if it were large.
THREADED = "threaded"


@contextmanager
def running(schedule, target=None, may_fail=False):
    with ExitStack() as stack:
        stack.enter_context(mock.patch.object(sums, "_MIN_EXCLUSIVE_BYTES", 0))
        if schedule == THREADED:
            stack.enter_context(forcing(target=target, threads=3))
            for module in (split, traversal):
                stack.enter_context(mock.patch.object(module, "MIN_SLICE_STEPS", 4))
            stack.enter_context(mock.patch.multiple(ragged, MIN_CELLS=64, MIN_FOR_THREADS=300))
            stack.enter_context(mock.patch.object(config, "_CACHED_BYTES", 0))
            stack.enter_context(mock.patch.object(prefetch, "_MIN_WOVEN_BYTES", 0))
        else:
            stack.enter_context(forcing(schedule=schedule, target=target))
        if not may_fail:
            # A failed call is run again on the plain schedule, which would hide a false failure.
            alarm = RuntimeError("a false failure")
            stack.enter_context(mock.patch.object(Launch, "_explain", side_effect=alarm))
        yield


def check_schedule(program, schedule, target=None):
    """Two programs in three write to an `out=` that is full of rubbish."""
    chooser = random.Random(program.seed)
    is_dirty = not program.raises and chooser.random() < 2 / 3
    out = dirty(program.expected, chooser) if is_dirty else None
    with running(schedule, target, may_fail=program.raises):
        assert_same_outcome(program, lambda: program.run(out))
