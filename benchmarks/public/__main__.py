"""Gives public packages' functions to `lw.kernel`, unchanged, and counts those that run.

Whole sets replace their rows in the results file and the docs. With words or --check nothing is
written. The exit status is 1 if any result is wrong.
"""

import argparse
import sys
import traceback
import warnings
from collections.abc import Iterator

from benchmarks import markdown
from benchmarks.public import results
from benchmarks.public.first import FIRST
from benchmarks.public.fresh import FRESH
from benchmarks.public.results import REFUSED, RUNS, WRONG, Result
from benchmarks.public.trial import Trial, WrongResult, first_reason

SETS = {"first": FIRST, **FRESH}


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m benchmarks.public", description=__doc__)
    add = parser.add_argument
    add("words", nargs="*", help="only these packages or functions; a function's whole error shows")
    opened = sorted({"first"} | {result.set for result in results.load()})
    add("--sets", nargs="+", choices=SETS, default=opened, help="by default, those with results")
    add("--check", action="store_true", help="only check the lists, by the plain functions")
    return parser.parse_args()


def select(sets: list[str], words: list[str]) -> Iterator[tuple[str, str, str, Trial]]:
    for name in sets:
        for sample in SETS[name]:
            is_whole = not words or sample.package in words
            if is_whole or any(entry.name in words for entry in sample.functions):
                with warnings.catch_warnings(action="ignore"):
                    chosen = sample.chosen()
                for path, function, entry in chosen:
                    if is_whole or entry.name in words:
                        yield name, sample.field, path, Trial(path, function, entry)


def judge(trial: Trial, shows_error: bool) -> tuple[str, str]:
    try:
        trial.run()
    except Exception as error:
        if shows_error:
            traceback.print_exception(error, file=sys.stdout)
        return WRONG if isinstance(error, WrongResult) else REFUSED, first_reason(error)
    return RUNS, ""


def main() -> int:
    asked, found = parse(), []
    if asked.check:
        print(f"{len(list(select(asked.sets, asked.words)))} functions run on their inputs")
        return 0
    for name, field, path, trial in select(asked.sets, asked.words):
        outcome, reason = judge(trial, trial.entry.name in asked.words)
        found.append(Result(name, field, path, outcome, reason))
        print(f"{outcome:9} {path}  {reason}", flush=True)
    if not found:
        sys.exit(f"no package or function of {asked.sets} is among {asked.words}")
    print(results.shares_table(found))
    if not asked.words:
        results.save(found)
        markdown.write_tables(results.tables())
    return int(any(result.outcome == WRONG for result in found))


if __name__ == "__main__":
    sys.exit(main())
