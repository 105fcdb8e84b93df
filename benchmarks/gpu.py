"""lanewise on a GPU beside CuPy and PyTorch, with a copy on the device as the limit.

    PYTHONPATH=src python -m benchmarks.gpu [PART ...] [--csv FILE]

Each part has its own process, and is stopped after five minutes. It needs NumPy, CuPy, PyTorch and
pytest, and nothing of this project's to be installed.
"""

import argparse
import csv
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import torch

ROOT = Path(__file__).resolve().parent.parent
# So that it also runs as a script.
sys.path.append(str(ROOT))

from benchmarks.gpu_cases import PARTS, inputs_of, pack_triangle  # noqa: E402

PART_SECONDS = 300
ELEMENTS = 2**26
ROUND_SECONDS = 0.05
TOLERANCES = {"float32": 1e-3, "float16": 1e-2, "bfloat16": 5e-2}
_PYTEST = ["pytest", "-q", "-m", "gpu", "--confcutdir=tests/devices/cuda"]
CHECKS = {
    **{
        f"test-{name}": [*_PYTEST, f"tests/devices/cuda/test_cuda_{name}.py"]
        for name in ("cases", "hardware", "features", "search")
    },
    "verify": ["lanewise", "verify"],
}
CONTENDERS = "lanewise_torch", "lanewise_cupy", "torch", "cupy", "copy"


def seconds(call, wait):
    """The median of three rounds of calls that are queued back to back."""

    def each_of(calls):
        wait()
        start = time.perf_counter()
        for _ in range(calls):
            call()
        wait()
        return (time.perf_counter() - start) / calls

    call()
    calls = min(int(ROUND_SECONDS / each_of(1)) + 1, 100)
    return statistics.median(each_of(calls) for _ in range(3))


def with_gradients(function, tensors):
    """A call that goes forward and back, and gives the first input's gradient."""
    leaves = [x.detach().requires_grad_() for x in tensors]
    torch.manual_seed(0)
    result = function(*leaves)
    seed = torch.rand(result.shape, dtype=result.dtype, device=result.device)
    return lambda: torch.autograd.grad(function(*leaves), leaves, seed)[0]


def error_of(ours, theirs):
    if ours.shape != theirs.shape:
        return float("inf")
    return float(abs(ours - theirs).max()) / float(abs(theirs).max())


def measure(case, cupy, device, wait, elements=ELEMENTS):
    inputs, dtype = inputs_of(case, elements), getattr(torch, case.dtype)
    tensors = [torch.as_tensor(x, device=device).to(dtype) for x in inputs]
    calls = {
        "lanewise_torch": lambda: case.function(*tensors),
        "torch": lambda: case.peer(torch, *tensors),
    }
    if case.backward:
        calls["lanewise_torch"] = with_gradients(case.function, tensors)
        calls["torch"] = with_gradients(lambda *leaves: case.peer(torch, *leaves), tensors)
    elif case.dtype != "bfloat16":
        arrays = [cupy.asarray(x, case.dtype) for x in inputs]
        calls["lanewise_cupy"] = lambda: case.function(*arrays)
        calls["cupy"] = lambda: case.peer(cupy, *arrays)
    results = {name: case.compared(call()) for name, call in calls.items()}
    errors = [
        error_of(results[f"lanewise_{peer}"], results[peer])
        for peer in ("torch", "cupy")
        if peer in results
    ]
    if case.of_copy:
        # The bytes that any implementation must read and write.
        written = results["torch"].nbytes
        read = written if case.peer is pack_triangle else sum(x.nbytes for x in tensors)
        source = torch.empty((read + written) // 2, dtype=torch.uint8, device=device)
        target = torch.empty_like(source)
        calls["copy"] = lambda: target.copy_(source)
    times = {name: seconds(call, wait) for name, call in calls.items()}
    ours = times["lanewise_torch"]
    of_copy, over_torch = times["copy"] / ours if case.of_copy else None, times["torch"] / ours
    return {
        "case": case.name,
        **{f"{name}_ms": 1000 * times[name] if name in times else None for name in CONTENDERS},
        "of_copy": of_copy,
        "over_torch": over_torch,
        "meets_goal": of_copy >= case.of_copy if case.of_copy else over_torch >= case.over_torch,
        "agrees": all(error <= TOLERANCES[case.dtype] for error in errors),
    }


def show(row, with_header):
    cells = [f"{v:.3g}" if isinstance(v, float) else "" if v is None else v for v in row.values()]
    for first, *rest in [list(row), cells] if with_header else [cells]:
        columns = (
            str(text).rjust(max(len(k), 8)) for k, text in zip([*row][1:], rest, strict=True)
        )
        print(f"{first:32}", *columns, flush=True)


def run_here(part, path):
    """Each row is saved at once, so a later crash loses none."""
    import cupy

    for number, case in enumerate(PARTS[part]()):
        row = measure(case, cupy, "cuda", torch.cuda.synchronize)
        show(row, not number)
        with open(path, "a") as file:
            print(json.dumps(row), file=file)
        # The two libraries keep pools of their own.
        torch.cuda.empty_cache()
        cupy.get_default_memory_pool().free_all_blocks()


def run_apart(command):
    """What went wrong in the process, if anything did."""
    paths = [str(ROOT / "src"), *filter(None, [os.environ.get("PYTHONPATH")])]
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(paths)}
    try:
        done = subprocess.run(
            [sys.executable, "-m", *command], cwd=ROOT, env=environment, timeout=PART_SECONDS
        )
    except subprocess.TimeoutExpired:
        return f"stopped after {PART_SECONDS} s"
    return f"exit status {done.returncode}" if done.returncode else None


def run_part(part):
    """Its rows, and what went wrong."""
    print(f"\n== {part}", flush=True)
    with tempfile.NamedTemporaryFile("r") as file:
        problem = run_apart(CHECKS.get(part) or ["benchmarks.gpu", part, "--rows", file.name])
        rows = [{"part": part, **json.loads(line)} for line in file]
    wrong = [row["case"] for row in rows if not row["agrees"]]
    return rows, "; ".join(filter(None, [problem, wrong and f"wrong: {', '.join(wrong)}"]))


def summary(part, rows, problem):
    words = [f"FAILED ({problem})" if problem else "passed"]
    if rows:
        ratio = statistics.geometric_mean(row["over_torch"] for row in rows)
        worst = min(rows, key=lambda row: row["over_torch"])
        words += [
            f"{sum(row['meets_goal'] for row in rows)} of {len(rows)} goals met",
            f"{ratio:.2f} times PyTorch's speed, at worst {worst['over_torch']:.2f} "
            f"({worst['case']})",
        ]
    return f"{part:16}{'; '.join(words)}"


def main(arguments=None):
    parser, names = (
        argparse.ArgumentParser(description=__doc__.partition("\n")[0]),
        [*CHECKS, *PARTS],
    )
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"any of {', '.join(names)}")
    parser.add_argument("--csv", metavar="FILE", help="also write the figures there")
    parser.add_argument("--rows", help=argparse.SUPPRESS)
    given = parser.parse_args(arguments)
    if unknown := [part for part in given.parts if part not in names]:
        parser.error(f"expected parts among {', '.join(names)}, got {', '.join(unknown)}")
    if not torch.cuda.is_available():
        sys.exit("expected a CUDA device and a PyTorch that is built for it, found none")
    if given.rows:
        return run_here(*given.parts, given.rows)
    outcomes = {part: run_part(part) for part in given.parts or names}
    print(f"\n{torch.cuda.get_device_name()}, PyTorch {torch.__version__}")
    print(*(summary(part, *outcome) for part, outcome in outcomes.items()), sep="\n")
    rows = [row for own, _ in outcomes.values() for row in own]
    if given.csv and rows:
        with open(given.csv, "w", newline="") as file:
            writer = csv.DictWriter(file, rows[0])
            writer.writeheader()
            writer.writerows(rows)
    return int(any(problem for _, problem in outcomes.values()))


if __name__ == "__main__":
    sys.exit(main())
