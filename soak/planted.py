"""Plants subtle faults, one at a time, and counts the random programs that find each."""

import importlib
import itertools
from contextlib import closing

from soak import workspace
from soak.isolation import reports_of
from soak.programs import outcomes

_MAX_PROGRAMS = 5000

# For each, a file, a piece of its text, and what takes its place.
FAULTS = {
    "an output is not zeroed though two sides of a branch order its indices differently": (
        "_compiler/passes/outputs.py",
        "return then if then == orelse else None",
        "return None if orelse is None else then",
    ),
    "overwrites are swept in forward order": (
        "_compiler/derivatives/reverse.py",
        "any_order = replays and not any(",
        "any_order = replays or False and any(",
    ),
    "a reversed loop's carried values do not vary between lanes": (
        "_devices/cpu/codegen/divergence.py",
        "(node.carried if node.reverse else [])",
        "[]",
    ),
    "the trip counts of idle lanes are not masked": (
        "_devices/cpu/codegen/body.py",
        "if count.lanes and self.mask is not None:",
        "if False:",
    ),
    "the slope of 0.0 ** b at b = 0 is infinite": (
        "_compiler/operations.py",
        "b.like(0).le(b)",
        "b.like(0).lt(b)",
    ),
}


def _first_failure(programs):
    with closing(outcomes(programs)) as rows:
        return next((row for row in rows if row["outcome"] == "failed"), None)


def _search(programs, path, text):
    """How many programs it takes to reach one that fails with the fault and passes without it."""
    count = 0
    while True:
        with workspace.edited(path, text):
            found = _first_failure(programs[count:])
        if found is None:
            return None
        count = programs.index((found["family"], found["seed"])) + 1
        if not _first_failure([programs[count - 1]]):
            return f"found after {count} programs\n{found['detail']}"


def _programs():
    from fuzzing.families import in_order

    yield list(itertools.islice(in_order(), _MAX_PROGRAMS))


def main():
    tree = workspace.use_copy("planted")
    importlib.import_module("torch")
    # Only forked processes may import lanewise, since each must read it afresh.
    (programs,) = reports_of(_programs, patience=60)
    for name, (file, old, new) in FAULTS.items():
        path = tree / "src" / "lanewise" / file
        if path.read_text().count(old) != 1:
            raise SystemExit(f"{name}: expected {old!r} once in {file}; update soak/planted.py")
        found = _search(programs, path, path.read_text().replace(old, new))
        if found is None:
            raise SystemExit(f"{name}: not found in {_MAX_PROGRAMS} programs")
        print(f"{name}: {found}\n", flush=True)


if __name__ == "__main__":
    main()
