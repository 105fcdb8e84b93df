"""The results file of the public functions, and the tables made from it."""

import csv
from collections import Counter, defaultdict
from dataclasses import astuple, dataclass, fields
from pathlib import Path

from benchmarks.markdown import table

RESULTS = Path(__file__).with_name("results.csv")
# Each fresh set as it fared when it was first tried. Its rows are never replaced.
FIRST_TRIES = Path(__file__).with_name("first_tries.csv")
RUNS, REFUSED, WRONG = "runs", "refused", "WRONG"


@dataclass
class Result:
    set: str
    field: str
    path: str
    outcome: str
    reason: str = ""


def load(path: Path = RESULTS) -> list[Result]:
    with path.open(newline="") as file:
        return [Result(**record) for record in csv.DictReader(file)]


def _write(path: Path, results: list[Result]) -> None:
    with path.open("w", newline="") as file:
        rows = [[f.name for f in fields(Result)], *map(astuple, results)]
        csv.writer(file, lineterminator="\n").writerows(rows)


def save(results: list[Result]) -> None:
    """Replaces the sets that `results` belong to, and keeps the others."""
    sets, tries = {result.set for result in results}, load(FIRST_TRIES)
    _write(RESULTS, sorted([r for r in load() if r.set not in sets] + results, key=lambda r: r.set))
    tried = {"first"} | {result.set for result in tries}
    _write(FIRST_TRIES, tries + [result for result in results if result.set not in tried])


def _counts(results: list[Result]) -> list[str]:
    counts = Counter(result.outcome for result in results)
    return [str(counts[outcome]) for outcome in (RUNS, REFUSED, WRONG)]


def _share(results: list[Result]) -> str:
    outcomes = [result.outcome for result in results]
    share = outcomes.count(RUNS) / max(len(outcomes), 1)
    return f"{share:.1%}"


def shares_table(results: list[Result]) -> str:
    sets, lines = defaultdict(lambda: defaultdict(list)), []
    for result in results:
        sets[result.set][result.path.partition(".")[0], result.field].append(result)
    for name, packages in sets.items():
        lines += [[name, *key, *_counts(found), ""] for key, found in packages.items()]
        every = [result for result in results if result.set == name]
        lines.append([name, "**all**", "", *_counts(every), _share(every)])
    return table("set|package|field|run|refused|wrong|share that runs", lines)


def first_tries_table(results: list[Result]) -> str:
    sets = defaultdict(list)
    for result in results:
        sets[result.set].append(result)
    lines = [[name, *_counts(found), _share(found)] for name, found in sets.items()]
    return table("at its first try|run|refused|wrong|share that ran", lines)


def reasons_table(results: list[Result]) -> str:
    lines = [
        [f"`{r.path}`", r.outcome, "`" + r.reason.replace("`", "'").replace("|", r"\|") + "`"]
        for r in results
        if r.outcome != RUNS
    ]
    return table("function|outcome|first reason", lines)


def tables() -> dict[str, str]:
    results = load()
    if not results:
        return {"public": "`python -m benchmarks.public` makes this table."}
    parts = first_tries_table(load(FIRST_TRIES)), shares_table(results), reasons_table(results)
    return {"public": "\n\n".join(parts)}
