"""Checks random programs until enough have been compared. A family and a seed reproduce each."""

import argparse
import gc
import importlib
import itertools
import time
from collections import Counter

from soak import workspace
from soak.isolation import Death, reports_of

# A process is replaced after this many, so that nothing builds up in it.
_PER_PROCESS = 500


def _outcomes(programs):
    from fuzzing.families import trial

    # As in the tests, the IR is checked after each pass.
    importlib.import_module("conftest")
    for family, seed in programs:
        start, one = time.process_time(), trial(family, seed)
        row = {"mode": one.mode, "schedule": one.schedule}
        try:
            row["outcome"] = "agreed" if one.run() else "nothing to compare"
        except Exception as error:
            row |= {"outcome": "failed", "detail": f"{one}\n{type(error).__name__}: {error}"}
        yield {**row, "seconds": round(time.process_time() - start, 3)}


def outcomes(programs):
    """A row for each family and seed, whatever its program does to the process that runs it."""
    while programs:
        for row in reports_of(_outcomes, programs[:_PER_PROCESS], patience=180):
            if isinstance(row, Death):
                row = {"outcome": "failed", "detail": row.cause}
            (family, seed), *programs = programs
            yield {"family": family, "seed": seed, **row}


def soak(count):
    """Programs that failed in an earlier run are tried again. Gives the last row of each."""
    from fuzzing.families import in_order

    importlib.import_module("torch")
    # Compiling makes much garbage, and each collection would walk all of PyTorch.
    gc.freeze()
    gc.set_threshold(50_000)
    journal, commit = workspace.Journal("programs"), workspace.commit()
    rows = {(row["family"], row["seed"]): row for row in journal.rows}
    pending = [program for program, row in rows.items() if row["outcome"] == "failed"]
    while True:
        for row in outcomes(pending):
            rows[row["family"], row["seed"]] = row
            journal.add(commit=commit, **row)
            if row["outcome"] == "failed":
                print(f"{row['family']} {row['seed']}: {row['detail']}\n", flush=True)
        missing = count - sum(row["outcome"] != "nothing to compare" for row in rows.values())
        if missing <= 0:
            return list(rows.values())
        pending = list(itertools.islice((p for p in in_order() if p not in rows), missing))


def show(family, seed):
    from fuzzing.families import trial
    from fuzzing.shrinking import shrunk

    print(smallest := shrunk(trial(family, int(seed))))
    smallest.run()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=20_000, help="how many to compare")
    parser.add_argument(
        "--show", nargs=2, metavar=("FAMILY", "SEED"), help="shrink and print a failing program"
    )
    arguments = parser.parse_args()
    workspace.use(workspace.ROOT)
    if arguments.show:
        show(*arguments.show)
        return
    rows = soak(arguments.count)
    for column in ("outcome", "family", "mode", "schedule"):
        counted = [row for row in rows if column == "outcome" or row["outcome"] == "agreed"]
        print(f"{column}: {dict(Counter(row[column] for row in counted).most_common())}")
    print(f"{sum(row.get('seconds', 0) for row in rows) / 60:.0f} minutes of CPU")
    if failed := [(row["family"], row["seed"]) for row in rows if row["outcome"] == "failed"]:
        raise SystemExit(f"these programs failed: {failed}")


if __name__ == "__main__":
    main()
