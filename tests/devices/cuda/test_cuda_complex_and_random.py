"""Random programs that hold complex numbers or draw, in the emulator, and built by NVRTC."""

import pytest
from fuzzing.families import trial

from lanewise._devices.cuda import nvrtc


@pytest.mark.parametrize("family", ["complex", "draws"])
@pytest.mark.parametrize(
    "seed", [1, *(pytest.param(seed, marks=pytest.mark.soak) for seed in range(2, 20))]
)
def test_random_program(emulator, family, seed):
    print(one := trial(family, seed))
    one.run()
    assert emulator.launches or one.mode != "values"
    for source in {each.source for each in emulator.launches}:
        assert b".entry" in nvrtc.compile_for(source, "compute_80").ptx
