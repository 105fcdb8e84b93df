"""Lists, dicts, objects and caught errors, on emulated CUDA."""

import pytest
from fuzzing.families import trial


@pytest.mark.parametrize(
    "seed", [1, *(pytest.param(seed, marks=pytest.mark.soak) for seed in range(2, 12))]
)
def test_random_program(emulator, seed):
    print(one := trial("containers", seed)._replace(mode="values"))
    assert one.run()
    assert emulator.launches
