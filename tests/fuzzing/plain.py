"""Programs whose answers come from Python and NumPy running the very same function."""

import math
import re
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from fuzzing.layouts import rearranged
from fuzzing.programs import Program, as_tuple

import lanewise as lw


@dataclass(repr=False)
class PlainProgram(Program):
    """`written` has the shape of each output that is a parameter. They come first.

    Floats may be off by `slack` roundings of the largest number in their item.
    """

    written: list = field(default_factory=list)
    slack: float = 0

    @cached_property
    def function(self):
        scope = {"np": np, "math": math, "lw": lw}
        exec(self.source, scope)
        return scope["fuzzed"]

    def in_python(self, inputs):
        def run_item(item):
            outputs = [np.zeros(shape, self.floating) for shape in self.written]
            own = [array[item % len(array)].copy() for array in inputs]
            returned = self.function(*own, *outputs, **self.options)
            return outputs + list(() if returned is None else as_tuple(returned))

        with np.errstate(all="ignore"):
            items = {item: run_item(item) for item in set(self.first_alike)}
            columns = zip(*(items[item] for item in self.first_alike), strict=True)
            return tuple(self.as_output(np.array(column)) for column in columns)

    def as_output(self, array):
        return array.astype({"f": self.floating, "i": np.int64}.get(array.dtype.kind, array.dtype))

    @cached_property
    def expected(self):
        return self.in_python(self.inputs)

    def compare(self, name, result, wanted):
        if not self.slack or wanted.dtype.kind != "f":
            np.testing.assert_array_equal(result, wanted, err_msg=name)
            return
        sizes = np.abs(np.nan_to_num(wanted, posinf=0, neginf=0)).reshape(self.batch, -1)
        scale = 1 + sizes.max(1, initial=0).reshape(-1, *[1] * (wanted.ndim - 1))
        bound = self.slack * np.finfo(wanted.dtype).eps
        np.testing.assert_allclose(result / scale, wanted / scale, 0, bound, err_msg=name)


def batch_of(random, draws, distinct):
    """Inputs, from functions that draw so many items, and how many items they have.

    A few items are repeated in a random order, so that lanes fill up and Python has little to do.
    """
    batch = random.choice([4, 7, 16, 19, 37])
    order = [random.randrange(distinct) for _ in range(batch)]
    shared = [random.random() < 0.15 for _ in draws]
    shared[random.randrange(len(draws))] = False
    arrays = [
        draw(1) if is_shared else draw(distinct)[order]
        for draw, is_shared in zip(draws, shared, strict=True)
    ]
    return [rearranged(array, random) for array in arrays], batch


def definition(parameters, body):
    return f"def fuzzed({', '.join(parameters)}):\n" + "".join(f"    {line}\n" for line in body)


def indent(lines):
    return [f"    {line}" for line in lines]


def mentioned(names, lines):
    words = set(re.findall(r"(?<![.\w])\w+", "\n".join(lines)))
    return [name for name in names if name in words]


class Chooser:
    """The first of some choices is the plainest. A program's oddness is how often it takes another.

    Plain code with one odd spot is what slips through an optimiser's proofs.
    """

    def __init__(self, random):
        self.random = random
        self.oddness = random.choice([0.08, 0.3, 0.8])

    def chance(self, probability):
        return self.random.random() < probability

    def any(self, *choices):
        """A choice is a value, or a function that makes one. None and False are left out."""
        choice = self.random.choice([c for c in choices if c is not None and c is not False])
        return choice() if callable(choice) else choice

    def usually(self, plain, *others):
        return self.any(*others) if self.chance(self.oddness) else self.any(plain)
