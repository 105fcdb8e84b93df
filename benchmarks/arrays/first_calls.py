"""The first call of a long NumPy-style function, and of its gradient."""

import tempfile
from collections.abc import Iterator

from benchmarks.measure import OURS, Row
from benchmarks.processes import in_new_process

_ARRAYS = """
import lanewise as lw
from benchmarks.arrays import drone
random = np.random.default_rng(0)
inputs = [random.random((1000, *shape)) for shape in [(13,), (4,), (6, 6), (8, 3)]]
"""
_TENSORS = f"""{_ARRAYS}
import torch
inputs = [torch.tensor(array, requires_grad=True) for array in inputs]
inputs[0].sum().backward()
total = sum(part.sum() for part in lw.kernel(drone.SIGNATURE)(drone.step)(*inputs))
"""
_FIRST_CALLS = {
    "a 30-line function": (_ARRAYS, "lw.kernel(drone.SIGNATURE)(drone.step)(*inputs)", 1),
    "its gradient": (_TENSORS, "total.backward()", 2),
}


def first_calls() -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as cache:
        for name, (setup, timed, target) in _FIRST_CALLS.items():
            cold, *warm = (in_new_process(setup, timed, cache) for _ in range(3))
            for how, time, most in ("compiling", cold, target), ("from the cache", min(warm), 0.03):
                case = f"first call, {how}: {name} (s)"
                yield Row("compile", case, OURS, "cost", value=time, target=most)


COSTS = [first_calls]
