"""Breaks the compiler at random places, and counts how often the tests notice."""

import argparse
import difflib
import importlib
import os
import shutil
import signal
import tomllib
from collections import Counter, defaultdict
from pathlib import Path, PurePath
from tempfile import TemporaryDirectory

from soak import workspace
from soak.isolation import Death, reports_of
from soak.mutations import drawn
from soak.survey import cpu_seconds, quietly, reaching, survey

_GOAL = 0.95
_IMPORTED_ONCE = ("numpy", "llvmlite.binding", "torch", "hypothesis", "scipy.special")


def nearest_first(names, tests, file):
    """Test files take turns, quickest test first; those nearer the mutant get more time."""
    by_file, order = defaultdict(list), {}
    for name in sorted(names, key=lambda name: tests[name]["seconds"]):
        by_file[name.partition("::")[0]].append(name)
    folders = {part.lstrip("_") for part in PurePath(file).parent.parts}
    for path, own in by_file.items():
        parts = PurePath(path).parts
        is_near = "fuzzing" in parts or parts[-2] in folders or PurePath(file).stem in parts[-1]
        spent = 0.1
        for name in own:
            spent += 0.01 + tests[name]["seconds"]
            order[name] = spent if is_near else 4 * spent
    return sorted(names, key=order.get)


class _Watcher:
    def __init__(self, names, tests, end):
        self.places = {name: place for place, name in enumerate(names)}
        self.tests, self.end = tests, end
        self.failed, self.ran = None, 0

    def pytest_collection_modifyitems(self, items):
        items[:] = [item for item in items if item.nodeid in self.places]
        items.sort(key=lambda item: self.places[item.nodeid])

    def pytest_collectreport(self, report):
        if report.failed:
            self.failed = report.nodeid

    def pytest_runtest_logreport(self, report):
        self.ran += report.when == "call"
        if report.failed and not self.failed:
            self.failed = report.nodeid

    def pytest_runtest_logstart(self, nodeid):
        """A test that takes far longer than it should has hung."""
        signal.setitimer(signal.ITIMER_PROF, 10 + 5 * self.tests[nodeid]["seconds"])

    def pytest_runtest_teardown(self, item):
        if cpu_seconds() > self.end:
            item.session.shouldstop = "out of time"


def _run(names, tests, budget, cache):
    os.environ["LANEWISE_CACHE_DIR"] = cache
    try:
        importlib.import_module("lanewise")
    except Exception:
        yield {"killer": "import", "ran": 0}
        return
    ran = 0
    # Most mutants die at once, before the other files need collecting.
    for batch in filter(None, (names[:3], names[3:])):
        watcher = _Watcher(batch, tests, budget)
        quietly(["-x", *dict.fromkeys(name.partition("::")[0] for name in batch)], watcher)
        ran += watcher.ran
        if watcher.failed:
            break
    yield {"killer": watcher.failed, "ran": ran}


def attempt(tree, tests, mutant, budget):
    path = tree / mutant.file
    text = path.read_text()
    changed = mutant.applied(text)
    names = nearest_first(reaching(tests, mutant, text), tests, mutant.file)
    start = os.times()
    with workspace.edited(path, changed), TemporaryDirectory(dir=workspace.FOLDER) as cache:
        # A cache of its own, since a mutant could file wrong code under a right key.
        shutil.copytree(
            os.environ["LANEWISE_CACHE_DIR"], cache, copy_function=os.link, dirs_exist_ok=True
        )
        result, *_ = reports_of(_run, names, tests, budget, cache, patience=budget + 10)
    if isinstance(result, Death):
        result = {"killer": result.cause}
    lines = difflib.ndiff(text.splitlines(), changed.splitlines())
    return {
        "name": mutant.name,
        "place": f"{mutant.file}:{mutant.line}",
        "change": [line for line in lines if line[0] in "+-"],
        "reaching": len(names),
        "seconds": round(sum(os.times()[2:4]) - sum(start[2:4]), 1),
        **result,
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--count", type=int, default=200, help="how many mutants to draw")
    parser.add_argument("--budget", type=float, default=20, help="CPU seconds of tests for each")
    parser.add_argument("--again", action="store_true", help="try the survivors once more")
    arguments = parser.parse_args()
    harmless = tomllib.loads(Path(__file__).with_name("harmless.toml").read_text())
    journal = workspace.Journal(f"mutants-{arguments.seed}")
    tree, commit = workspace.use_copy("mutants"), workspace.commit()
    os.chdir(tree)
    for module in _IMPORTED_ONCE:
        importlib.import_module(module)
    tests, rows = survey(tree), {row["name"]: row for row in journal.rows}
    mutants = drawn(tree, arguments.seed)[: arguments.count]
    for mutant in mutants:
        row = rows.get(mutant.name)
        if row is None or (arguments.again and not row["killer"] and mutant.name not in harmless):
            rows[mutant.name] = attempt(tree, tests, mutant, arguments.budget)
            journal.add(commit=commit, **rows[mutant.name])
    verdicts = Counter()
    for row in (rows[mutant.name] for mutant in mutants):
        verdict = "killed" if row["killer"] else "harmless" if row["name"] in harmless else "alive"
        verdicts[verdict] += 1
        if verdict == "alive":
            print(row["name"], row["place"], *row["change"], sep="\n")
    rate = verdicts["killed"] / (verdicts["killed"] + verdicts["alive"])
    print(f"{dict(verdicts)}: {rate:.1%} of those that may change behaviour were killed")
    if rate < _GOAL:
        raise SystemExit(f"expected at least {_GOAL:.0%}")


if __name__ == "__main__":
    main()
