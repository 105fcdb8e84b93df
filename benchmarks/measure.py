"""Times one case: every peer on the same data and threads, in turn."""

import ctypes
import gc
import statistics
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

import lanewise as lw
from lanewise._devices.cpu.target import Target, host_target

OURS, LIMIT = "lanewise", "copy"
ROUNDS = 6
SECONDS_PER_ROUND = 0.05
GLANCE_SECONDS, MAX_GLANCES = 0.01, 30

# The groups whose tables show memory. They take longer over each case, and the rest are brief.
THOROUGH = ("speed", "nearby")
BRIEF_ROUNDS, BRIEF_SECONDS = 4, 0.02

Run = Callable[[], Any]


@dataclass
class Options:
    """What the command line asks of every case. No `peers` means all of them."""

    peers: tuple[str, ...] = ()
    avx2: bool = False
    clock: Callable[[], float] = time.perf_counter

    def wants(self, peer: str) -> bool:
        return not self.peers or peer.lower().replace(".", "") in self.peers


options = Options()


def avx2_target() -> Target:
    return Target(host_target().triple, "haswell", "+avx,+avx2,+fma,+f16c")


@dataclass
class Trial:
    """`peers` set the bar for the target; `kernels` are hand-written ones, measured beside them.

    `error` gives a result's largest error against float64, relative to the largest element.
    `traffic` is the bytes that must be read and written, where memory is the limit.
    """

    ours: Run
    peers: dict[str, Run]
    error: Callable[[Any], float]
    traffic: int = 0
    kernels: dict[str, Run] = field(default_factory=dict)


@dataclass
class Case:
    """`target` is the speed-up wanted over the fastest peer; None for a case with no target."""

    name: str
    target: float | None
    build: Callable[[], Trial]
    group: str = "speed"


@dataclass
class Row:
    """One line of the results file. `role` is ours, peer, kernel, limit, cost or refused."""

    group: str
    case: str
    peer: str
    role: str
    seconds: float | None = None
    first_call_seconds: float | None = None
    error: float | None = None
    peak_extra_mb: float | None = None
    value: float | None = None
    target: float | None = None
    machine: str = ""
    versions: str = ""


def seconds(run: Run, budget: float = SECONDS_PER_ROUND, least: int = 5) -> float:
    """The median of as many calls as fit in the budget."""
    times: list[float] = []
    while len(times) < (least if sum(times) < 20 * budget else 1) or sum(times) < budget:
        start = options.clock()
        run()
        times.append(options.clock() - start)
    return statistics.median(times)


def settle() -> None:
    """BLAS and OpenMP threads spin for a while after a call, and would slow the next peer."""
    for _ in range(MAX_GLANCES):
        before = time.process_time()
        time.sleep(GLANCE_SECONDS)
        if time.process_time() - before < GLANCE_SECONDS / 10:
            return


def race(
    runs: dict[str, Run], budget: float = SECONDS_PER_ROUND, rounds: int = ROUNDS
) -> dict[str, float]:
    """Each one's best round. Taking turns spreads the machine's slow spells over all of them."""
    best = dict.fromkeys(runs, float("inf"))
    for turn in range(rounds):
        for name, run in runs.items():
            # One that is far behind gains nothing from more rounds.
            if turn == 0 or best[name] < max(4 * sorted(best.values())[:3][-1], 2 * budget):
                settle()
                best[name] = min(best[name], seconds(run, budget))
    return best


def _resident(field_name: str) -> int:
    status = Path("/proc/self/status").read_text()
    return 1024 * int(status.split(field_name + ":")[1].split()[0])


def peak_extra_mb(run: Run) -> float | None:
    """The most resident memory that a call adds, less its result. Only Linux can tell."""
    if sys.platform != "linux":
        return None
    gc.collect()
    getattr(ctypes.CDLL(None), "malloc_trim", lambda _: None)(0)
    Path("/proc/self/clear_refs").write_text("5")
    before = _resident("VmRSS")
    result = run()
    parts = result if isinstance(result, tuple) else [result]
    kept = sum(getattr(part, "nbytes", 0) for part in parts)
    return max(_resident("VmHWM") - before - kept, 0) / 1e6


def threaded_copy(traffic: int, result_bytes: int) -> Run:
    """Reads half of `traffic`, and writes it to a new array as large as the case's result."""
    source, threads = np.ones(traffic // 2, np.uint8), lw.get_num_threads()
    pool, share, room = ThreadPoolExecutor(threads), len(source) // threads, result_bytes // threads

    def copy(target: np.ndarray, thread: int) -> None:
        for done in range(0, share, room):
            part = source[thread * share + done :][: min(room, share - done)]
            target[thread * room :][: len(part)] = part

    def run() -> np.ndarray:
        target = np.empty(result_bytes, np.uint8)
        others = [pool.submit(copy, target, thread) for thread in range(1, threads)]
        copy(target, 0)
        for other in others:
            other.result()
        return target

    return run


def measure(case: Case) -> list[Row]:
    trial = case.build()
    runs = {OURS: trial.ours, **trial.peers, **trial.kernels}
    runs = {name: run for name, run in runs.items() if name == OURS or options.wants(name)}
    roles = (
        {OURS: "ours"} | dict.fromkeys(trial.peers, "peer") | dict.fromkeys(trial.kernels, "kernel")
    )
    group, rows = case.group, {}
    for name, run in runs.items():
        start = options.clock()
        result = run()
        first = options.clock() - start
        rows[name] = Row(group, case.name, name, roles[name], None, first, trial.error(result))
        del result
        if group in THOROUGH:
            rows[name].peak_extra_mb = peak_extra_mb(run)
    rows[OURS].target = case.target
    if trial.traffic:
        runs[LIMIT] = threaded_copy(trial.traffic, trial.ours().nbytes)
        rows[LIMIT] = Row(group, case.name, LIMIT, "limit")
    times = race(runs) if group in THOROUGH else race(runs, BRIEF_SECONDS, BRIEF_ROUNDS)
    for name, best in times.items():
        rows[name].seconds = best
    return list(rows.values())
