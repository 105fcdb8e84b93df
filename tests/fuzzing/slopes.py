"""Compares compiled derivatives, run on NumPy arrays, with the slopes of the program's own text.

A tangent is compared cell by cell. A gradient is compared through its product with a random
direction, which must equal the product of the outputs' seeds with their slopes along it.
"""

import random

import numpy as np
from fuzzing.duals import slopes_by_duals
from fuzzing.layouts import dirty, rearranged
from fuzzing.programs import as_tuple
from fuzzing.schedules import running

from lanewise._hosts.numpy import NUMPY

MODES = ("reverse", "forward", "reverse over reverse", "forward over reverse")
_TOO_LARGE = 1e30


def derivative(program, mode, wanted, given, extras, summed=(), out=None):
    """The results of one compiled derivative. `extras` are its seeds, then its tangents."""
    operator = program.kernel._callee.current()
    if mode == "forward":
        operator = operator.pushforward(wanted, given)
    else:
        operator = operator.pullback(wanted, given)
        if mode != "reverse":
            again = operator.pushforward if mode.startswith("forward") else operator.pullback
            operator = again(wanted, range(len(wanted)))
    inputs, dtype = [*program.inputs, *extras], program.floating.name
    return as_tuple(NUMPY.run(operator, inputs, out, program.options, dtype, summed))


def check_slopes(program, mode, schedule, oracle=slopes_by_duals, tolerance=1e-9, may_fail=False):
    """False where there is nothing to compare: nothing floating, an overflow, or no slope."""
    chooser, numbers = random.Random(program.seed), np.random.default_rng(program.seed)
    floats = [k for k, array in enumerate(program.expected) if array.dtype.kind == "f"]
    wanted = [k for k, array in enumerate(program.inputs) if array.dtype.kind == "f"]
    if not floats or not wanted:
        return False
    wanted = [k for k in wanted if chooser.random() < 0.8] or wanted
    given = [k for k in floats if mode == "forward" or chooser.random() < 0.8] or floats

    def direction():
        ways = [numbers.normal(size=x.shape) * (k in wanted) for k, x in enumerate(program.inputs)]
        return [way[program.first_alike] if len(way) > 1 else way for way in ways]

    def seed_for(output):
        """`total.backward()` hands every item the same seed, and that compiles differently."""
        shape = (1, *output.shape[1:]) if chooser.random() < 0.4 else output.shape
        return np.broadcast_to(rearranged(numbers.normal(size=shape), chooser), output.shape)

    ways = [direction() for _ in range(1 + ("over" in mode))]
    slopes = oracle(program, *ways)
    if slopes is None:
        return False
    finite = [np.nan_to_num(program.expected[k], posinf=0, neginf=0) for k in floats]
    if not all(np.all(np.abs(array) < _TOO_LARGE) for array in finite + slopes):
        return False
    slopes = [slopes[floats.index(k)] for k in given]
    first, last = ([way[k] for k in wanted] for way in (ways[0], ways[-1]))
    seeds = [] if mode == "forward" else [seed_for(slope) for slope in slopes]
    extras = seeds + ([] if mode == "reverse" else [rearranged(way, chooser) for way in first])
    summed = tuple((-1,) * (mode == "reverse" and len(way) < program.batch) for way in last)
    wholes = [np.broadcast_to(way, (program.batch, *way.shape[1:])) for way in last]
    out = None if any(summed) else dirty(slopes if mode == "forward" else wholes, chooser)
    with running(schedule, may_fail=may_fail):
        results = derivative(program, mode, wanted, given, extras, summed * any(summed), out)
    if mode == "forward":
        scale = 1 + sum(_by_item(np.abs(slope), np.max) for slope in slopes)
        for result, slope in zip(results, slopes, strict=True):
            _assert_small(_by_item(np.abs(result - slope), np.max), tolerance * scale)
        return True
    terms = [-seed * slope for seed, slope in zip(seeds, slopes, strict=True)]
    terms += [result * way for result, way in zip(results, last, strict=True)]
    terms = [term[None] for term in terms] if any(summed) else terms
    scale = 1 + sum(_by_item(np.abs(term), np.sum) for term in terms)
    _assert_small(np.abs(sum(_by_item(term, np.sum) for term in terms)), tolerance * scale)
    return True


def _by_item(array, reduce):
    return reduce(array.reshape(len(array), -1), axis=1, initial=0)


def _assert_small(errors, bounds):
    wrong = np.flatnonzero(~(errors <= bounds))
    assert not wrong.size, f"the derivative is off by {errors[wrong]} in the items {wrong}"
