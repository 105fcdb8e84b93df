"""Every operator on every device present, as a table."""

from __future__ import annotations

import importlib
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from lanewise import _search as search
from lanewise._verify import verify
from lanewise._verify.samples import DECOMPOSITIONS, SAMPLES, Sample

# A batch that ends in the middle of a vector.
_BATCH, _SIZE = 67, 4

SEARCHES = [
    Sample(
        "cosine_topk", search.cosine_topk, lambda d, n: [d(4 * n), d.shared(300, 4 * n)], {"k": 5}
    ),
    Sample("cosine_pairs", search.cosine_pairs, lambda d, n: [d(4 * n)], {"threshold": 0.4}),
    Sample(
        "topk",
        search.topk,
        lambda d, n: [d(4 * n), d.shared(300, 4 * n)],
        {"k": 5, "metric": "euclidean"},
    ),
    Sample("pairs", search.pairs, lambda d, n: [d(4 * n)], {"threshold": 5.0, "metric": "dot"}),
]


class Device(NamedTuple):
    name: str
    detail: str
    put: Callable[[Any], Any]


def installed(module: str) -> Any:
    """None if it is absent, or so broken that it does not import."""
    try:
        return importlib.import_module(module)
    except Exception:
        return None


def devices() -> Iterator[Device]:
    has_cpu = installed("llvmlite.binding") is not None
    if has_cpu:
        yield Device("NumPy", "", np.asarray)
    if torch := installed("torch"):
        if has_cpu:
            yield Device("PyTorch CPU", "", torch.as_tensor)
        for k in range(torch.cuda.device_count() if torch.cuda.is_available() else 0):
            put = lambda array, k=k: torch.as_tensor(array, device=f"cuda:{k}")  # noqa: E731
            yield Device(f"PyTorch CUDA {k}", torch.cuda.get_device_name(k), put)
    if cupy := installed("cupy"):
        for k in range(_gpu_count(cupy)):
            name = cupy.cuda.runtime.getDeviceProperties(k)["name"].decode()
            yield Device(f"CuPy {k}", name, _on_gpu(cupy, k))


def _gpu_count(cupy: Any) -> int:
    try:
        return int(cupy.cuda.runtime.getDeviceCount())
    except RuntimeError:
        return 0


def _on_gpu(cupy: Any, number: int) -> Callable[[Any], Any]:
    def put(array: Any) -> Any:
        with cupy.cuda.Device(number):
            return cupy.asarray(array)

    return put


def survey() -> bool:
    """Print the table, and then each failure in full. True if there was none."""
    present, samples, failures = list(devices()), [*SAMPLES, *DECOMPOSITIONS, *SEARCHES], []
    if not present:
        print("No device can run: llvmlite does not import, and there is no GPU")
        return False
    print("Largest error in float32, against the uncompiled loop in float64\n")
    print(f"{'operator':26}" + "".join(f"{device.name:>20}" for device in present))
    for sample in samples:
        inputs = sample.make(np.random.default_rng(0), _BATCH, _SIZE, np.float32)
        cells = []
        for device in present:
            try:
                report = verify(sample.function, *map(device.put, inputs), kwargs=sample.options)
            except Exception as error:
                cells.append("ERROR")
                failures.append(f"{sample.name} on {device.name}: {error!r}")
                continue
            cells.append(f"{report.max_abs_error:.1e} {'ok' if report.ok else 'MISMATCH'}")
            if not report.ok:
                failures.append(f"{sample.name} on {device.name}\n{report}")
        print(f"{sample.name:26}" + "".join(f"{cell:>20}" for cell in cells), flush=True)
    checks = len(samples) * len(present)
    print("", *failures, f"{checks - len(failures)} of {checks} checks passed", sep="\n")
    return not failures
