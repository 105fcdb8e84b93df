"""Runs code that may crash or hang in a forked process, which starts with the imports made."""

import multiprocessing
import os
import resource
import signal
from contextlib import suppress
from typing import NamedTuple

import psutil

_MAX_BYTES = 8 * 2**30
_QUIET_SECONDS = 30


class Death(NamedTuple):
    """The last thing that `reports_of` yields for a process that did not finish."""

    cause: str


def reports_of(generate, *arguments, patience):
    """What `generate(*arguments)` yields, with at most `patience` seconds of CPU between yields."""
    receiver, sender = multiprocessing.Pipe(duplex=False)
    process = multiprocessing.get_context("fork").Process(
        target=_child, args=(generate, arguments, receiver, sender, patience)
    )
    process.start()
    sender.close()
    watched = psutil.Process(process.pid)
    try:
        while _arrives(receiver, watched, 2 * patience):
            yield receiver.recv()
        yield Death("hang")
    except EOFError:
        process.join()
        if process.exitcode:
            yield Death("hang" if process.exitcode == -signal.SIGPROF else "crash")
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.join()
        receiver.close()


def _arrives(receiver, process, most_seconds):
    """False for a deadlock, a spinning subprocess, or memory that grows without end.

    It goes by CPU time, so that a busy machine does not look like any of them.
    """
    history = []
    while not receiver.poll(1):
        seconds, size = _usage(process)
        history.append(seconds)
        is_stuck = len(history) > _QUIET_SECONDS and seconds == history[-_QUIET_SECONDS]
        if is_stuck or seconds - history[0] > most_seconds or size > _MAX_BYTES:
            return False
    return True


def _usage(process):
    seconds = size = 0
    for member in [process, *process.children(recursive=True)]:
        with suppress(psutil.NoSuchProcess):
            seconds += sum(member.cpu_times()[:4])
            size += member.memory_info().rss
    return seconds, size


def _child(generate, arguments, receiver, sender, patience):
    # Its next report then fails if the parent has gone.
    receiver.close()
    os.setpgid(0, 0)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    signal.setitimer(signal.ITIMER_PROF, patience)
    for report in generate(*arguments):
        sender.send(report)
        signal.setitimer(signal.ITIMER_PROF, patience)
