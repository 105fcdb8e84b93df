"""lanewise on a GPU beside CuPy and PyTorch, with a copy on the device as the limit.

    PYTHONPATH=src python benchmarks/gpu.py [--all] [--csv FILE]

`--all` first runs the GPU tests and `python -m lanewise verify`. It needs NumPy, CuPy, PyTorch
and pytest, and nothing of this project's to be installed.
"""

import argparse
import csv
import math
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch

import lanewise as lw

ROOT = Path(__file__).resolve().parent.parent
COPY_GOAL, SOLVE_GOAL = 0.8, 3
TOLERANCE = 1e-4
CHECKS = {
    "GPU tests": [
        *("pytest", "-q", "-m", "gpu", "--confcutdir=tests/devices/cuda"),
        *("tests/devices/cuda/test_cuda_cases.py", "tests/devices/cuda/test_cuda_hardware.py"),
    ],
    "verify": ["lanewise", "verify"],
}


class Case(NamedTuple):
    """`cores` are one item's shapes. `peer` takes CuPy or PyTorch, then the inputs."""

    name: str
    function: Callable
    cores: list[tuple[int, ...]]
    peer: Callable
    shared: tuple[int, ...] = ()


def length(xp, x):
    return xp.linalg.norm(x, axis=-1)


def vecdot(xp, a, b):
    return xp.einsum("ij,ij->i", a, b)


def solve_vectors(xp, a, b):
    return xp.linalg.solve(a, b[..., None])[..., 0]


def cosine(xp, a, b):
    if xp is torch:
        return torch.nn.functional.cosine_similarity(a, b)
    return vecdot(xp, a, b) / (length(xp, a) * length(xp, b))


def pack_triangle(xp, x):
    n = x.shape[-1]
    rows, columns = xp.triu_indices(n, n, device=x.device) if xp is torch else xp.triu_indices(n)
    return x[:, rows, columns]


CASES = [
    Case("add", lw.add, [(), ()], lambda xp, a, b: a + b),
    Case("cross", lw.cross, [(3,), (3,)], lambda xp, a, b: xp.linalg.cross(a, b)),
    Case("transform 4x4", lw.transform, [(4, 4), (4,)], lambda xp, m, v: v @ m.T, shared=(0,)),
    Case("matmul 4x4", lw.matmul, [(4, 4), (4, 4)], lambda xp, a, b: a @ b),
    Case("normalize 3", lw.normalize, [(3,)], lambda xp, x: x / length(xp, x)[:, None]),
    Case("length 768", lw.length, [(768,)], length),
    Case("vecdot 768", lw.vecdot, [(768,), (768,)], vecdot),
    Case("paired_cosine 768", lw.paired_cosine, [(768,), (768,)], cosine),
    Case("pack_triangle 16", lw.pack_triangle, [(16, 16)], pack_triangle),
    Case("pack_triangle 256", lw.pack_triangle, [(256, 256)], pack_triangle),
    *(Case(f"solve {n}x{n}", lw.solve_vectors, [(n, n), (n,)], solve_vectors) for n in (3, 4, 8)),
]


def inputs_of(case, elements):
    """Solves get a quarter of the elements, since the peers take far longer over them."""
    is_solve = case.peer is solve_vectors
    items = max(elements // max(map(math.prod, case.cores)) // (4 if is_solve else 1), 2)
    rng = np.random.default_rng(0)
    shapes = [core if k in case.shared else (items, *core) for k, core in enumerate(case.cores)]
    arrays = [rng.random(shape, np.float32) + np.float32(0.5) for shape in shapes]
    if is_solve:
        arrays[0] += 2 * len(arrays[0][0]) * np.eye(len(arrays[0][0]), dtype=np.float32)
    return arrays


def seconds(call, wait, calls):
    """The median of three rounds of calls that are queued back to back."""
    call()
    rounds = []
    for _ in range(3):
        wait()
        start = time.perf_counter()
        for _ in range(calls):
            call()
        wait()
        rounds.append((time.perf_counter() - start) / calls)
    return statistics.median(rounds)


def measure(case, cupy, device, wait, elements, calls):
    inputs = inputs_of(case, elements)
    arrays = [cupy.asarray(x) for x in inputs]
    tensors = [torch.as_tensor(x, device=device) for x in inputs]
    result, expected = case.function(*tensors), case.peer(torch, *tensors)
    other = case.peer(cupy, *arrays)
    errors = abs(result - expected).max(), abs(case.function(*arrays) - other).max()
    # The bytes that any implementation must read and write.
    read = result.nbytes if case.peer is pack_triangle else sum(x.nbytes for x in inputs)
    source = torch.empty((read + result.nbytes) // 8, dtype=torch.float32, device=device)
    target = torch.empty_like(source)
    contenders = {
        "lanewise_cupy": lambda: case.function(*arrays),
        "lanewise_torch": lambda: case.function(*tensors),
        "cupy": lambda: case.peer(cupy, *arrays),
        "torch": lambda: case.peer(torch, *tensors),
        "copy": lambda: target.copy_(source),
    }
    times = {name: seconds(call, wait, calls) for name, call in contenders.items()}
    of_copy, over_torch = (times[name] / times["lanewise_torch"] for name in ("copy", "torch"))
    return {
        "case": case.name,
        "items": len(result),
        **{f"{name}_ms": 1000 * each for name, each in times.items()},
        "of_copy": of_copy,
        "over_torch": over_torch,
        "error": float(np.max([float(error) for error in errors])) / float(abs(expected).max()),
        "meets_goal": over_torch >= SOLVE_GOAL if "solve" in case.name else of_copy >= COPY_GOAL,
    }


def report(rows, path=None):
    """Prints the rows as they come. True if every answer agreed with its peer's."""
    done = []
    for row in rows:
        cells = {k: f"{v:.3g}" if isinstance(v, float) else str(v) for k, v in row.items()}
        for line in [cells] if done else [dict(zip(row, row, strict=True)), cells]:
            first, *rest = line.items()
            print(f"{first[1]:18}", *(text.rjust(max(len(k), 9)) for k, text in rest), flush=True)
        done.append(row)
    if path:
        with open(path, "w", newline="") as file:
            writer = csv.DictWriter(file, done[0])
            writer.writeheader()
            writer.writerows(done)
    return all(row["error"] <= TOLERANCE for row in done)


def passes(command):
    paths = [str(ROOT / "src"), *filter(None, [os.environ.get("PYTHONPATH")])]
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(paths)}
    return not subprocess.run(
        [sys.executable, "-m", *command], cwd=ROOT, env=environment
    ).returncode


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--all", action="store_true", help="also run the GPU tests and verify")
    parser.add_argument("--csv", metavar="FILE", help="also write the figures there")
    arguments = parser.parse_args()
    if not torch.cuda.is_available():
        sys.exit("expected a CUDA device and a PyTorch that is built for it, found none")
    import cupy

    outcomes = {name: passes(command) for name, command in CHECKS.items() if arguments.all}
    print(f"\n{torch.cuda.get_device_name()}, CuPy {cupy.__version__}, PyTorch {torch.__version__}")
    rows = (measure(case, cupy, "cuda", torch.cuda.synchronize, 2**26, 10) for case in CASES)
    outcomes["benchmark's answers"] = report(rows, arguments.csv)
    for name, passed in outcomes.items():
        print(f"{name}: {'passed' if passed else 'FAILED'}")
    sys.exit(not all(outcomes.values()))


if __name__ == "__main__":
    main()
