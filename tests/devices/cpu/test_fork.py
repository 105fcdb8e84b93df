"""Forks, exits and Ctrl-C."""

import functools
import inspect
import sys

import pytest
import safety_scenes as scenes
from safety_scenes import play


@pytest.mark.parametrize("library", ["numpy", "torch"])
def test_ctrl_c_is_answered_within_a_second(library):
    play(scenes.interrupt, library)


def test_ctrl_c_is_answered_in_one_loop_over_a_huge_axis():
    play(scenes.interrupt_one_long_loop)


@pytest.mark.parametrize("library", ["numpy", "torch"])
def test_ctrl_c_is_answered_when_a_short_call_turns_endless(library):
    play(scenes.interrupt_a_call_that_was_short, library)


def test_case_21_fork_after_use():
    play(scenes.fork_after_use)


def test_case_21_fork_during_a_compile(tmp_path):
    play(scenes.fork_at_every_stage_of_a_compile, LANEWISE_CACHE_DIR=str(tmp_path))


def test_llvm_is_never_in_use_while_a_fork_may_go_ahead(tmp_path):
    play(scenes.use_llvm_only_under_the_lock, LANEWISE_CACHE_DIR=str(tmp_path))


def test_no_class_has_a_property_whose_lock_a_fork_could_strand():
    modules = [module for name, module in list(sys.modules.items()) if name.startswith("lanewise.")]
    locked = [
        f"{owner.__module__}.{owner.__name__}.{name}"
        for module in modules
        for owner in vars(module).values()
        if inspect.isclass(owner) and owner.__module__ == module.__name__
        for name, member in vars(owner).items()
        if isinstance(member, functools.cached_property)
    ]
    assert not locked, "use lanewise._bounded.cached_property"


@pytest.mark.parametrize("when", ["first", "again"])
def test_a_call_at_exit(when):
    assert play(scenes.call_at_exit, when) == "True\n"


def test_an_endless_call_in_a_daemon_thread_does_not_hold_up_the_exit():
    play(scenes.exit_during_an_endless_call)


def test_ctrl_c_stops_loops_of_every_shape():
    play(scenes.interrupt_loops_of_every_shape)


def test_a_signal_handler_may_call_a_long_kernel_during_another():
    play(scenes.call_from_a_signal_handler)


def test_a_compile_leaves_little_memory_behind():
    assert int(play(scenes.compile_again_and_again)) < 30_000
