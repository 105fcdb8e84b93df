"""Plants subtle faults, one at a time, and counts the random programs that find each."""

import importlib
from contextlib import closing

from soak import workspace
from soak.programs import outcomes

_MAX_PROGRAMS = 5000

# For each, a file, a piece of its text, and what takes its place.
FAULTS = {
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
        "_compiler/derivatives/partials.py",
        'op("le", 0, b)',
        'op("lt", 0, b)',
    ),
}


def _first_failure(numbers):
    with closing(outcomes(numbers)) as rows:
        return next((row for row in rows if row["outcome"] == "failed"), None)


def _search(path, text):
    """The first program that fails with the fault and passes without it."""
    numbers = range(_MAX_PROGRAMS)
    while True:
        with workspace.edited(path, text):
            found = _first_failure(numbers)
        if found is None or not _first_failure([found["number"]]):
            return found
        numbers = range(found["number"] + 1, _MAX_PROGRAMS)


def main():
    tree = workspace.use_copy("planted")
    importlib.import_module("torch")
    for name, (file, old, new) in FAULTS.items():
        path = tree / "src" / "lanewise" / file
        if path.read_text().count(old) != 1:
            raise SystemExit(f"{name}: expected {old!r} once in {file}; update soak/planted.py")
        found = _search(path, path.read_text().replace(old, new))
        if found is None:
            raise SystemExit(f"{name}: not found in {_MAX_PROGRAMS} programs")
        print(
            f"{name}: found after {found['number'] + 1} programs\n{found['detail']}\n", flush=True
        )


if __name__ == "__main__":
    main()
