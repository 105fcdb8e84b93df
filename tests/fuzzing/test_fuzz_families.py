"""The first programs of each family. `make soak` goes on to thousands."""

from dataclasses import replace

import numpy as np
import pytest
from fuzzing.families import FAMILIES, trial
from fuzzing.programs import program_count

COUNTS = {
    "stores": 15,
    "rows": 30,
    "groups": 5,
    "edges": 30,
    "formulas": 25,
    "products": 10,
    "weights": 5,
    "long sums": 10,
    "arrays": 20,
    "containers": 10,
    "complex": 5,
    "draws": 5,
    "types": 20,
}
AT_ONCE = 5


@pytest.mark.parametrize(
    ("family", "first"),
    [
        (family, first)
        for family, count in COUNTS.items()
        for first in range(0, program_count(count), AT_ONCE)
    ],
)
def test_family(family, first):
    compared = 0
    for seed in range(first, first + AT_ONCE):
        print(one := trial(family, seed))
        compared += one.run()
    assert compared >= 2


@pytest.mark.parametrize("mode", sorted(set(FAMILIES["stores"].modes)))
def test_each_mode_notices_a_kernel_that_is_slightly_off(mode):
    program = replace(
        trial("stores", 0).program,
        text="def fuzzed(x):\n    return x[0] * x[1]\n",
        signature="(n)->()",
        inputs=[np.arange(1.0, 13).reshape(4, 3)],
        output_names=["f"],
        batch=4,
        written=[],
    )
    one = trial("stores", 0)._replace(program=program, mode=mode)
    assert one.run()
    program.kernel = replace(program, text=program.text.replace("x[1]", "x[1] * 1.000001")).kernel
    with pytest.raises(AssertionError):
        one.run()
