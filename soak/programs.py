"""Checks random programs until enough have been compared. Each has a number that reproduces it."""

import argparse
import importlib
import time
from collections import Counter

from soak import workspace
from soak.isolation import Death, reports_of

# A process is replaced after this many, so that nothing builds up in it.
_PER_PROCESS = 500


def _outcomes(numbers):
    from fuzzing.families import numbered

    for number in numbers:
        start, trial = time.process_time(), numbered(number)
        row = {"family": trial.family, "mode": trial.mode, "schedule": trial.schedule}
        try:
            row["outcome"] = "agreed" if trial.run() else "nothing to compare"
        except Exception as error:
            row |= {"outcome": "failed", "detail": f"{trial}\n{type(error).__name__}: {error}"}
        yield {**row, "seconds": round(time.process_time() - start, 3)}


def outcomes(numbers):
    """A row for each of the numbered programs, whatever they do to the process that runs them."""
    while numbers:
        for row in reports_of(_outcomes, numbers[:_PER_PROCESS], patience=60):
            if isinstance(row, Death):
                row = {"outcome": "failed", "detail": row.cause}
            yield {"number": numbers[0], **row}
            numbers = numbers[1:]


def summarize(rows):
    for column in ("outcome", "family", "mode", "schedule"):
        counted = [row for row in rows if column == "outcome" or row["outcome"] == "agreed"]
        print(f"{column}: {dict(Counter(row[column] for row in counted).most_common())}")
    print(f"{sum(row.get('seconds', 0) for row in rows) / 60:.0f} minutes of CPU")
    return [row["number"] for row in rows if row["outcome"] == "failed"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=20_000, help="how many to compare")
    parser.add_argument(
        "--show", type=int, help="shrink and print the failing program of this number"
    )
    arguments = parser.parse_args()
    workspace.use(workspace.ROOT)
    if arguments.show is not None:
        from fuzzing.families import numbered
        from fuzzing.shrinking import shrunk

        print(trial := shrunk(numbered(arguments.show)))
        trial.run()
        return
    importlib.import_module("torch")
    journal, commit = workspace.Journal("programs"), workspace.commit()

    def latest():
        return {row["number"]: row for row in journal.rows}

    def check(numbers):
        for row in outcomes(numbers):
            journal.add(commit=commit, **row)
            if row["outcome"] == "failed":
                print(f"program {row['number']}: {row['detail']}\n", flush=True)

    check([number for number, row in latest().items() if row["outcome"] == "failed"])
    while True:
        rows = latest().values()
        missing = arguments.count - sum(row["outcome"] != "nothing to compare" for row in rows)
        if missing <= 0:
            break
        check(range(len(rows), len(rows) + missing))
    if failed := summarize(rows):
        raise SystemExit(f"these programs failed: {failed}")


if __name__ == "__main__":
    main()
