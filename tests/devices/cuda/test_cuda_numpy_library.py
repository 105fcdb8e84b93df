"""Each NumPy function that a kernel can call gives NumPy's answer as CUDA, and NVRTC builds it."""

import pytest
from numpy_library.packing import Pack, cases_of, operands
from numpy_library.table import SECTIONS

from lanewise._devices.cuda import nvrtc

pytestmark = pytest.mark.soak
AT_ONCE = 12


@pytest.mark.parametrize(
    ("section", "first"),
    [(name, first) for name in SECTIONS for first in range(0, len(cases_of(name)), AT_ONCE)],
)
def test_section(emulator, section, first):
    # These are too long to unroll, so warps share their loops.
    samples = {kind: operands(kind, n=34) for kind in ("plain", "ties", "nan")}
    assert Pack(cases_of(section)[first:][:AT_ONCE], cells=20_000).differences(samples) == []
    for source in {each.source for each in emulator.launches}:
        assert b".entry" in nvrtc.compile_for(source, "compute_80").ptx
