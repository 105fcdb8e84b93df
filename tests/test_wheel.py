"""The built wheel, in an empty environment outside the checkout, with no C compiler in reach."""

import os
import re
import shutil
import subprocess
import sys
import venv
import zipfile
from importlib.metadata import distribution

import pytest
from test_docs import ROOT, python_blocks


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, folder)
    shutil.copytree(ROOT / "src", folder / "src", ignore=shutil.ignore_patterns("*.egg-info"))
    command = [sys.executable, "-m", "build", "--wheel", "--no-isolation"]
    subprocess.run(command, cwd=folder, check=True, capture_output=True)
    return next((folder / "dist").glob("*.whl"))


def test_the_wheel_works_with_only_numpy_and_llvmlite(wheel, tmp_path):
    with zipfile.ZipFile(wheel) as archive:
        metadata = archive.read(f"lanewise-{wheel.name.split('-')[1]}.dist-info/METADATA").decode()
        assert "lanewise/py.typed" in archive.namelist()
    required = [line for line in metadata.splitlines() if line.startswith("Requires-Dist")]
    names = [line.split()[1].partition(">")[0] for line in required if "extra ==" not in line]
    assert names == ["numpy", "llvmlite"]

    venv.create(tmp_path / "empty", symlinks=True)
    python, packages = (
        tmp_path / "empty/bin/python",
        next(tmp_path.glob("empty/lib/*/site-packages")),
    )
    install = ["-m", "pip", "--python", python, "install", "--no-deps", "--no-index", wheel]
    subprocess.run([sys.executable, *install], check=True, capture_output=True)
    # The two dependencies are linked in, so that the test needs no network.
    for installed in map(distribution, names):
        for top in {file.parts[0] for file in installed.files} - {".."}:
            (packages / top).symlink_to(installed.locate_file(top))
    (tmp_path / "readme.py").write_text(python_blocks(ROOT / "README.md")[0])

    def run(*arguments):
        environment = {
            "PATH": str(python.parent),
            "LANEWISE_CACHE_DIR": os.environ["LANEWISE_CACHE_DIR"],
        }
        done = subprocess.run(
            [python, *arguments], cwd=tmp_path, env=environment, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    assert str(packages) in run("-c", "import lanewise; print(lanewise.__file__)")
    assert run("readme.py")
    assert "solve_vectors" in run("-m", "lanewise", "verify")


def test_type_checkers_see_real_signatures(tmp_path):
    script = tmp_path / "use.py"
    calls = [
        "lw.solve(1, 2, singular='no')",
        "lw.cosine_topk(1)",
        "lw.cosine_topk(1, k=1, dim='d')",
    ]
    script.write_text(
        "\n".join(["import lanewise as lw", *calls, "lw.solve(1, 2, singular='nan')"])
    )
    command = [sys.executable, "-m", "mypy", str(script)]
    found = subprocess.run(command, cwd=ROOT, capture_output=True, text=True).stdout
    assert re.findall(r"use\.py:(\d): error", found) == ["2", "3"]
    assert "singular: Literal['raise', 'nan', 'zero']" in found
