"""benchmarks/gpu.py, with NumPy in CuPy's place and small inputs on the CPU."""

import csv
import json
import subprocess
import sys

import numpy as np
import pytest
import torch

import lanewise as lw
from benchmarks import gpu, gpu_cases


def measured(case):
    cores = [tuple(min(size, 40) for size in core) for core in case.cores]
    return gpu.measure(case._replace(cores=cores), np, "cpu", lambda: None, 256)


@pytest.fixture(autouse=True)
def short_rounds(monkeypatch):
    monkeypatch.setattr(gpu, "ROUND_SECONDS", 0)


@pytest.mark.soak
@pytest.mark.parametrize("part", gpu_cases.PARTS)
def test_every_case_compares_like_with_like(part):
    assert [case.name for case in gpu_cases.PARTS[part]() if not measured(case)["agrees"]] == []


def test_a_wrong_answer_and_a_crash_reach_the_summary(monkeypatch, tmp_path, capsys):
    case = gpu_cases.operators()[0]
    rows = {"operators": measured(case), "kernels": measured(case._replace(function=lw.subtract))}

    def run_apart(command):
        if command[1] not in rows:
            return "exit status 1"
        with open(command[-1], "a") as file:
            print(json.dumps(rows[command[1]]), file=file)
        gpu.show(rows[command[1]], True)

    monkeypatch.setattr(gpu, "run_apart", run_apart)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda: "no GPU")
    assert gpu.main(["operators"]) == 0
    assert gpu.main(["operators", "kernels", "search", "--csv", str(tmp_path / "gpu.csv")]) == 1
    first, second, third = capsys.readouterr().out.splitlines()[-3:]
    assert "passed" in first
    assert "FAILED (wrong: add)" in second
    assert "FAILED (exit status 1)" in third
    with (tmp_path / "gpu.csv").open() as file:
        assert [row["part"] for row in csv.DictReader(file)] == ["operators", "kernels"]


def test_a_part_is_stopped_at_its_limit(monkeypatch):
    monkeypatch.setattr(gpu, "PART_SECONDS", 0.2)
    assert "stopped" in gpu.run_apart(["timeit", "import time; time.sleep(60)"])


@pytest.mark.soak
def test_the_gpu_tests_need_only_numpy_cupy_pytorch_and_pytest():
    script = (
        "import sys; sys.modules.update(dict.fromkeys(['llvmlite', 'scipy', 'hypothesis']));"
        "import lanewise._hosts.cupy, lanewise._hosts.torch.cuda, lanewise.__main__, pytest;"
        "import benchmarks.gpu; sys.exit(pytest.main(sys.argv[1:]))"
    )
    *options, _ = gpu.CHECKS["test-cases"][1:]
    files = [command[-1] for command in gpu.CHECKS.values() if command[0] == "pytest"]
    options += [*files, "--collect-only", "--disable-plugin-autoload"]
    done = subprocess.run(
        [sys.executable, "-c", script, *options], cwd=gpu.ROOT, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    assert all(file in done.stdout for file in files)
