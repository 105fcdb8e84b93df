"""What tells operators apart in the disk cache's records."""

import numpy as np

import lanewise as lw
from lanewise._devices import records


def rounded(x):
    return x * ((x + 1e8) - 1e8)


def test_a_derivative_is_recalled_only_for_its_own_kernels_types(tmp_path, monkeypatch):
    monkeypatch.setenv("LANEWISE_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(records, "enabled", True)
    for compute, slopes in (None, [1, 2]), ("float64", [2, 4]):
        _, pullback = lw.vjp(lw.kernel(rounded, compute_dtype=compute), np.float32([1, 2]))
        assert pullback([1, 1])[0].tolist() == slopes
