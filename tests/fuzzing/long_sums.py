"""Float32 sums of half a million positive terms, in loops of every shape, and their gradients.

A single running total is off by more than one part in a thousand at this size.
"""

import random
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from fuzzing.layouts import rearranged
from fuzzing.plain import Chooser, definition, indent
from fuzzing.programs import Program
from fuzzing.schedules import running
from fuzzing.slopes import derivative

_SHAPES = [(500_000,), (700, 700), (1900, 260), (25_000, 20), (3, 170_000), (80, 80, 80)]
_TOLERANCE = 1e-4


@dataclass(repr=False)
class LongSum(Program):
    """Its first output is `w` times `sums`, which NumPy made in float64."""

    sums: np.ndarray = None
    others: tuple = ()

    @cached_property
    def expected(self):
        scale = self.inputs[1].reshape(-1, *[1] * (self.sums.ndim - 1))
        return ((self.sums * scale).astype(np.float32), *self.others)

    def compare(self, name, result, wanted):
        np.testing.assert_allclose(result, wanted, _TOLERANCE, err_msg=name)


def write_long_sum(seed, differentiable=False):
    chooser, numbers = Chooser(random.Random(seed)), np.random.default_rng(seed)
    shape = chooser.any(*_SHAPES)
    batch, names, sizes = chooser.any(1, 1, 2), "ijl"[: len(shape)], "abc"[: len(shape)]
    x = numbers.choice(np.float32([0.1, 0.1, 0.1, 0.1, 0.3]), (batch, *shape))
    cell = f"x[{', '.join(names)}]"
    kind = chooser.any("total", "total", "total", "scaled", len(shape) > 1 and "columns")
    step = {
        "total": [f"total += {cell} * w"],
        "scaled": [f"out[{', '.join(names)}] = {cell} * w"],
        "columns": [f"out[{names[-1]}] += {cell} * w"],
    }[kind]
    terms = x.astype(np.float64)
    if chooser.chance(0.3):
        step = chooser.any(
            [f"if {cell} < 0.2:", *indent(step)], [f"if {cell} > 0.2:", "    continue", *step]
        )
        terms[x > 0.2] = 0
    keeps_peak = kind == "total" and chooser.chance(0.3)
    step = [f"peak = max(peak, {cell})"] * keeps_peak + step
    axes = list(zip(names, sizes, strict=True))
    if chooser.chance(0.15) and not keeps_peak and kind != "total":
        step = [f"for {', '.join(names)} in lw.grid({', '.join(sizes)}):", *indent(step)]
        axes = []
    for name, size in chooser.usually(axes[::-1], axes):
        plain = [f"for {name} in range({size}):"]
        edge = ", ".join(other if other == name else "0" for other in names)
        head = chooser.usually(
            plain,
            [f"for {name} in range({size} - 1, -1, -1):"],
            [f"{name} = -1", f"while {name} < {size} - 1:", f"    {name} += 1"],
            [*plain, "    if w < 0:", "        break"],
            [*plain, f"    if x[{edge}] < 0:", "        break"],
        )
        step = [*head, *indent(step)]
    body = [f"{', '.join(sizes)}, = x.shape", *step]
    returned = ["total", "peak"][: 1 + keeps_peak] if kind == "total" else []
    if returned:
        body = [*(f"{name} = 0.0" for name in returned), *body, f"return {', '.join(returned)}"]
    kept = {"total": 0, "scaled": len(shape), "columns": 1}[kind]
    cores = ["()"] * len(returned) or [f"({','.join(sizes[-kept:])})"]
    return LongSum(
        seed,
        definition(["x", "w"] + ["out"] * (not returned), body),
        f"({','.join(sizes)}),()->{','.join(cores)}",
        [rearranged(x, chooser.random), np.full(chooser.any(1, batch), 1, np.float32)],
        {},
        returned or ["out"],
        batch,
        terms.sum(tuple(range(1, 1 + len(shape) - kept))),
        (x.reshape(batch, -1).max(1),) * keeps_peak,
    )


def check_long_slopes(program, mode, schedule):
    """The derivative by `w` is as long a sum, even where the program itself makes none."""
    sums, floats = program.sums, range(len(program.expected))
    with running(schedule):
        if mode == "forward":
            result = derivative(program, mode, [1], floats, [np.ones(1, np.float32)])[0]
        else:
            result = derivative(program, mode, [1], [0], [np.ones(sums.shape, np.float32)])[0]
            sums = sums.reshape(program.batch, -1).sum(1)
    np.testing.assert_allclose(result, sums, _TOLERANCE)
    return True
