"""Random kernels with inputs, and the comparison of any way to run one with plain Python."""

import os
import random
import re
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from fuzzing.writer import INPUTS, KINDS, OUTPUTS, PRELUDE, Writer
from hypothesis import strategies as st
from kernel_text import kernel_from

import lanewise as lw

_ERRORS = (ArithmeticError, AssertionError, LookupError, ValueError)


def program_count(default):
    return int(os.environ.get("LANEWISE_FUZZ_PROGRAMS", default))


def programs(differentiable=False):
    """Call one as `program.kernel(*program.inputs, **program.options)`."""
    return st.integers(0, 2**32).map(lambda seed: write_program(seed, differentiable))


@dataclass(repr=False)
class Program:
    seed: int
    text: str
    signature: str
    inputs: list
    options: dict
    output_names: list
    batch: int

    def __repr__(self):
        arrays = ", ".join(f"{array.dtype}{list(array.shape)}" for array in self.inputs)
        return f"seed {self.seed}: {self.signature} on {arrays} with {self.options}\n{self.text}"

    @property
    def source(self):
        return PRELUDE + self.text

    @cached_property
    def kernel(self):
        return kernel_from(f"{self.source}loop = fuzzed\n", self.signature, HALF=0.5)

    @cached_property
    def floating(self):
        return np.result_type(*[x for x in self.inputs if x.dtype.kind == "f"] or [float])

    @cached_property
    def first_alike(self):
        """For each item, the first one with the same inputs."""
        seen = {}
        return [
            seen.setdefault(tuple(x[item % len(x)].tobytes() for x in self.inputs), item)
            for item in range(self.batch)
        ]

    def run(self, out=None):
        return self.kernel(*self.inputs, out=out, **self.options)

    def compare(self, name, result, wanted):
        assert result.dtype.kind == KINDS.get(name, "f"), name
        if name == "loose":
            np.testing.assert_allclose(result, wanted, 1000 * np.finfo(result.dtype).eps)
        else:
            np.testing.assert_array_equal(result, wanted, err_msg=name)

    @cached_property
    def expected(self):
        """The outputs of the uncompiled function, or its exception and the item that raised it."""
        try:
            return as_tuple(self.kernel.reference(*self.inputs, **self.options))
        except _ERRORS as error:
            return Raised(error, _item_that_raised(error))

    @property
    def raises(self):
        return isinstance(self.expected, Raised)


@dataclass
class Raised:
    error: Exception
    item: int


def write_program(seed, differentiable=False):
    chooser, numbers = random.Random(seed), np.random.default_rng(seed)
    writer = Writer(chooser, differentiable)
    text, inputs, outputs, options = writer.function()
    n, k = chooser.choice([1, 2, 3, 4, 5, 9, 18, 33, 35]), chooser.randint(1, 3)
    batch = chooser.choice([5, 9] if differentiable else [11, 19, 37] if n < 33 else [11, 19])
    if not (writer.nests_long_loops or "halve_above" in text) and chooser.random() < 0.06:
        # Long enough to be summed in blocks.
        n, batch = (150, 2) if differentiable else (2100, 3)
    dtype = np.float64 if differentiable or chooser.random() < 0.5 else np.float32
    has_specials = not differentiable and chooser.random() < 0.3

    def draw(name):
        is_shared = name != "x" and chooser.random() < 0.2
        core = {"m": (k, n), "w": ()}.get(name, (n,))
        shape = (1 if is_shared else batch, *core)
        if name == "p":
            return numbers.integers(-3, 6, shape).astype(chooser.choice(["int64", "int32"]))
        array = (numbers.integers(-10, 11, shape) / 4).astype(dtype)
        if has_specials:
            special = numbers.random(shape) < 0.04
            array[special] = numbers.choice([np.nan, np.inf, -np.inf, -0.0], special.sum())
        return np.asfortranarray(array) if chooser.random() < 0.15 else array

    values = {
        "gain": 0.625,
        "shift": chooser.randint(-1, 2),
        "flip": chooser.random() < 0.5,
        "k": k,
    }
    signature = "->".join(
        ",".join(cores.get(name, "()") for name in names)
        for cores, names in ((INPUTS, inputs), (OUTPUTS, outputs))
    )
    arrays, given = [draw(name) for name in inputs], {name: values[name] for name in options}
    return Program(seed, text, signature, arrays, given, outputs, batch)


def assert_same_outcome(program, run):
    """`run()` gives NumPy arrays or raises, exactly as the uncompiled function does."""
    expected = program.expected
    try:
        results = as_tuple(run())
    except _ERRORS as error:
        if not program.raises or isinstance(error, lw.KernelError):
            raise
        assert type(error) is type(expected.error), f"{error!r}, expected {expected}"
        message = "\n".join([str(error), *getattr(error, "__notes__", [])])
        assert int(re.search(r"in item \D?(\d+)", message)[1]) == expected.item, message
        if type(error) in (LookupError, AssertionError):
            assert error.args == expected.error.args
        return
    assert not program.raises, f"nothing was raised, expected {expected}"
    for name, result, wanted in zip(program.output_names, results, expected, strict=True):
        assert (result.dtype, result.shape) == (wanted.dtype, wanted.shape), name
        program.compare(name, result, wanted)


def as_tuple(results):
    return results if isinstance(results, tuple) else (results,)


def _item_that_raised(error):
    """The loop over items is still on the traceback."""
    trace = error.__traceback__
    while trace.tb_frame.f_code.co_name != "run_reference":
        trace = trace.tb_next
    if "item" not in trace.tb_frame.f_locals:
        raise error
    return trace.tb_frame.f_locals["item"][0]
