"""Runs code that may crash or hang in a forked process, which starts with the imports made."""

import multiprocessing
import os
import resource
import signal
from contextlib import suppress
from typing import NamedTuple

_MAX_BYTES = 8 * 2**30


class Death(NamedTuple):
    """The last thing that `reports_of` yields for a process that did not finish."""

    cause: str


def reports_of(generate, *arguments, patience):
    """What `generate(*arguments)` yields, with at most `patience` seconds of CPU between yields."""
    receiver, sender = multiprocessing.Pipe(duplex=False)
    process = multiprocessing.get_context("fork").Process(
        target=_child, args=(generate, arguments, sender, patience)
    )
    process.start()
    sender.close()
    try:
        # A deadlock uses no CPU, so the clock on the wall is watched too.
        while receiver.poll(10 * patience):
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


def _child(generate, arguments, sender, patience):
    os.setpgid(0, 0)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    resource.setrlimit(resource.RLIMIT_DATA, (_MAX_BYTES, _MAX_BYTES))
    signal.setitimer(signal.ITIMER_PROF, patience)
    for report in generate(*arguments):
        sender.send(report)
        signal.setitimer(signal.ITIMER_PROF, patience)
