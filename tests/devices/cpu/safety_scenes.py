"""Scenes that need a process of their own. `play` runs one; it passes by exiting with 0."""

import atexit
import faulthandler
import gc
import math
import os
import signal
import subprocess
import sys
import threading
import time
from contextlib import suppress
from functools import partial
from pathlib import Path

import numpy as np

import lanewise as lw
from lanewise._devices.cpu import jit
from lanewise._devices.cpu.forking import no_fork

PATIENCE = 240


def play(scene, *arguments, **environment):
    command = [sys.executable, __file__, scene.__name__, *arguments]
    done = subprocess.run(
        command, env={**os.environ, **environment}, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    assert "Exception ignored" not in done.stderr, done.stderr
    return done.stdout


@lw.kernel("()->()")
def spin(turns):
    value, turn = 1.0, 0
    while turn < turns:
        value = 1 + 1 / value
        turn += 1
    return value


@lw.kernel("(n)->()")
def chain(x):
    value = 1.0
    for i in range(len(x)):
        value = x[i] + 1 / value
    return value


@lw.kernel("()->()")
def square(x):
    return x * x


def squares_are_right():
    x = np.arange(2_000_000.0)
    return np.array_equal(square(x), x * x)


def assert_interrupted(call, compiles=False):
    """Answered within a second. In processor time, which a busy machine does not stretch."""
    sent = []

    def press():
        sent.append(time.process_time())
        os.kill(os.getpid(), signal.SIGINT)

    def load_and_press(*arguments, **more):
        jit.load = load
        loaded = load(*arguments, **more)
        threading.Timer(0.1, press).start()
        return loaded

    if compiles:
        load, jit.load = jit.load, load_and_press
    else:
        threading.Timer(0.1, press).start()
    # Ends the process if the key is never answered.
    signal.setitimer(signal.ITIMER_PROF, 5)
    try:
        while True:
            call()
    except KeyboardInterrupt:
        assert time.process_time() - sent[0] < 1
    signal.setitimer(signal.ITIMER_PROF, 0)
    idle_since = time.process_time()
    time.sleep(0.1)
    assert time.process_time() - idle_since < 0.08, "a thread is still working"


def interrupt(library):
    xp = __import__(library)
    if library == "torch":
        xp.set_num_threads(2)
    one, ones = xp.ones(1), xp.ones(64)
    long_batch = xp.broadcast_to(one, (10**6, 10**5))
    brief = xp.ones((4000, 100))
    last_is_endless = xp.ones(10**5)
    last_is_endless[-1] = np.inf
    # So that no compile is under way when the key is pressed.
    spin(one), spin(ones), chain(long_batch[:64, :3000]), chain(brief)
    for threads in 1, 2:
        lw.set_num_threads(threads)
        assert_interrupted(lambda: spin(one * np.inf))
        assert_interrupted(lambda: spin(ones * np.inf))
        assert_interrupted(lambda: spin(last_is_endless))
        assert_interrupted(lambda: chain(long_batch))
    for _ in range(5):
        assert_interrupted(lambda: chain(brief))
    assert spin(one).item() == 2 and squares_are_right()


def interrupt_one_long_loop():
    chain(np.ones(3000))
    assert_interrupted(lambda: chain(np.broadcast_to(1.0, 10**12)))


@lw.kernel("(n)->()")
def fourth_power(x):
    value = 1.0
    for _ in range(len(x) ** 4):
        value = math.sin(value + x[0])
    return value


@lw.kernel("()->()")
def counted(turns):
    value = 1.0
    for _ in range(turns):
        value = math.sin(value + 1)
    return value


@lw.kernel("(n)->()")
def deep_nest(x):
    n, value = len(x), 1.0
    for _a in range(n):
        for _b in range(n):
            for _c in range(n):
                for _d in range(n):
                    for _e in range(n):
                        for _f in range(n):
                            for _g in range(n):
                                value = math.sin(value + x[0])
    return value


@lw.kernel("(n)->(),()")
def peak_and_total(x):
    peak, total = 0.0, 0
    for i in range(len(x)):
        peak = max(peak, math.sin(x[i] + i))
        total += i % 7
    return peak, total


def interrupt_loops_of_every_shape():
    lw.set_num_threads(1)
    for kernel, x in [
        (fourth_power, np.ones(1000)),
        (counted, np.int32(2**31 - 1)),
        (counted, np.full(64, 2**31 - 1, np.int32)),
        (counted, np.full(10**7, 2**15 - 1, np.int16)),
        (deep_nest, np.ones(30)),
        (peak_and_total, np.broadcast_to(1.0, 10**12)),
    ]:
        assert_interrupted(partial(kernel, x), compiles=True)


def call_from_a_signal_handler():
    spin(1.0)
    found = []

    def handle(*_):
        found.append(spin(3e6))
        raise LookupError

    signal.signal(signal.SIGALRM, handle)
    signal.setitimer(signal.ITIMER_REAL, 0.1)
    with suppress(LookupError):
        spin(np.inf)
    assert found == [spin(3e6)]


def compile_again_and_again():
    """Prints the bytes that each compile leaves behind."""

    def resident_after(compiles):
        for _ in range(compiles):
            square.source("asm", np.ones(100))
        gc.collect()
        return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE")

    before = resident_after(20)
    print((resident_after(60) - before) // 60)


@lw.kernel("(n)->()")
def chain_if_asked(x):
    value = 1.0
    if x[0] < 0:
        for _ in range(10**13):
            value = x[1] + 1 / value
    return value


def interrupt_a_call_that_was_short(library):
    """Its loops have a fixed bound, so later calls are shared out in machine code."""
    xp = __import__(library)
    if library == "torch":
        xp.set_num_threads(2)
    lw.set_num_threads(2)
    x = xp.ones((10**6, 2))
    for item in 0, -1:
        for _ in range(3):
            assert chain_if_asked(x).sum() == len(x)
        x[item, 0] = -1
        assert_interrupted(lambda: chain_if_asked(x))
        x[item, 0] = 1


def in_child(check):
    if not (child := os.fork()):
        signal.alarm(PATIENCE // 4)
        try:
            os._exit(0 if check() else 1)
        finally:
            os._exit(2)
    assert os.waitpid(child, 0)[1] == 0


def fork_after_use():
    lw.set_num_threads(3)
    assert squares_are_right() and squares_are_right()
    in_child(lambda: squares_are_right() and threading.active_count() == 3)
    in_child(lambda: in_child(squares_are_right) is None and chain([1.0, 2.0]) == 2.5)
    assert squares_are_right()


def fork_at_every_stage_of_a_compile():
    """Another thread makes the process's first call, and lingers at each stage for a fork."""
    stages = {"_find_and_load_unlocked", "host_target", "translate", "lower", "_optimized", "link"}
    reached, finished = threading.Semaphore(0), threading.Event()
    results = []

    def linger(frame, event, _):
        if event == "call" and frame.f_code.co_name in stages:
            stages.remove(frame.f_code.co_name)
            reached.release()
            time.sleep(0.2)

    def first_call():
        sys.setprofile(linger)
        try:
            results.append(chain([1.0, 2.0]))
        finally:
            finished.set()
            reached.release()

    threading.Thread(target=first_call).start()
    while reached.acquire() and not finished.is_set():
        # Another kernel than the parent's, which would then find its code on disk and not compile.
        in_child(lambda: square(3.0) == 9)
    assert results == [2.5] and not stages, stages


def use_llvm_only_under_the_lock():
    """llvmlite takes a lock of its own for each call, even one that only frees an object."""
    from llvmlite.binding import ffi

    held = []
    ffi.register_lock_callback(lambda: held.append(no_fork._is_owned()), lambda: None)
    assert square(3.0) == 9 and square.source("asm", 3.0)
    gc.collect()
    assert held and all(held)


def call_at_exit(when):
    lw.set_num_threads(3)
    if when == "again":
        assert squares_are_right() and squares_are_right()
    atexit.register(lambda: print(squares_are_right()))


def exit_during_an_endless_call():
    lw.set_num_threads(3)
    spin(np.ones(10**5))
    threading.Thread(target=spin, args=(np.full(10**5, np.inf),), daemon=True).start()
    time.sleep(0.2)


def fill_cache():
    """Prints how many times it compiled."""
    compiles, optimized = [], jit._optimized
    jit._optimized = lambda *arguments: compiles.append(1) or optimized(*arguments)
    assert squares_are_right() and chain([1.0, 2.0]) == 2.5 and spin(1.0) == 2
    print(len(compiles))


if __name__ == "__main__":
    signal.signal(signal.SIGINT, signal.default_int_handler)
    faulthandler.dump_traceback_later(PATIENCE, exit=True)
    globals()[sys.argv[1]](*sys.argv[2:])
