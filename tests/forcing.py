"""Overrides the choices that lanewise makes for itself, so that tests reach every path."""

from contextlib import contextmanager

import lanewise as lw
from lanewise._devices.cpu import launch
from lanewise._devices.cpu.target import Target, host_target
from lanewise._operator import registry
from lanewise._ops import builtin

HOST = host_target()
NARROW = HOST if HOST.is_arm else Target(HOST.triple, "x86-64", "+sse2")


def forget_plans():
    for callee in list(registry.values()):
        getattr(callee, "plans", {}).clear()


@contextmanager
def forcing(schedule=None, paths=None, target=None, threads=None):
    """`schedule` is "within", "across" or "wide"; `paths` takes or avoids BLAS and its like."""
    before = launch.forced.schedule, launch.forced.target, builtin.forced.paths
    usual_threads = lw.get_num_threads()
    launch.forced.schedule, launch.forced.target, builtin.forced.paths = schedule, target, paths
    lw.set_num_threads(threads or usual_threads)
    forget_plans()
    try:
        yield
    finally:
        launch.forced.schedule, launch.forced.target, builtin.forced.paths = before
        lw.set_num_threads(usual_threads)
        forget_plans()
