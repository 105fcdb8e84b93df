"""What the sizes of a call decide about a program's conditions."""

import pytest

from lanewise._compiler.builder import Builder
from lanewise._compiler.ir import INT, Value
from lanewise._devices.cuda.limits import Limits


@pytest.mark.parametrize(
    ("op", "size", "truth"), [("and", 3, None), ("and", 9, False), ("or", 3, True), ("or", 9, None)]
)
def test_one_known_side_decides_only_what_it_can(op, size, truth):
    builder, n, unknown = Builder(), Value(INT, "n", 0, 99), Value(INT, "k", 0, 99)
    both = builder.op(op, builder.op("lt", n, 5), builder.op("lt", unknown, 5))
    assert Limits({n: size}).truth(both) is truth
