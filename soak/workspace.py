"""Where the long checks keep their results, their cache, and a copy of the project to break."""

import compileall
import hashlib
import importlib.util
import json
import os
import shutil
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

ROOT = Path(__file__).parent.parent
FOLDER = Path(os.environ.get("LANEWISE_SOAK_DIR", ROOT / "build" / "soak"))


def commit():
    return subprocess.check_output(
        ["git", "describe", "--always", "--dirty"], cwd=ROOT, text=True
    ).strip()


def digest(*paths):
    return hashlib.sha256(b"".join(path.read_bytes() for path in sorted(paths))).hexdigest()[:12]


def use(tree):
    """Make this process and its children import lanewise and the tests from `tree`."""
    assert "lanewise" not in sys.modules
    sys.path[:0] = [str(tree / "src"), str(tree / "tests")]
    os.environ["PYTHONPATH"] = str(tree / "src")
    os.environ.setdefault("LANEWISE_CACHE_DIR", str(FOLDER / "cache"))


def use_copy(name):
    tree = FOLDER / name
    shutil.rmtree(tree, ignore_errors=True)
    listed = ["git", "ls-files", "--cached", "--others", "--exclude-standard"]
    for file in subprocess.check_output(listed, cwd=ROOT, text=True).splitlines():
        (tree / file).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / file, tree / file)
    compileall.compile_dir(tree / "src", quiet=1)
    use(tree)
    return tree


@contextmanager
def edited(path, text):
    def write(content):
        path.write_text(content)
        # Python would trust its bytecode after an edit of the same length within one second.
        Path(importlib.util.cache_from_source(path)).unlink(missing_ok=True)

    original = path.read_text()
    write(text)
    try:
        yield
    finally:
        write(original)


class Journal:
    """Results, a line for each as it comes, so that a run that was stopped can go on."""

    def __init__(self, name):
        FOLDER.mkdir(parents=True, exist_ok=True)
        self.path = FOLDER / f"{name}.jsonl"
        self.path.touch()
        self.rows = [json.loads(line) for line in self.path.read_text().splitlines()]

    def add(self, **row):
        self.rows.append(row)
        with self.path.open("a") as file:
            print(json.dumps(row), file=file)
