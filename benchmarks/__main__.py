"""Runs the benchmarks, writes the results file, and from it the docs' tables and the chart.

Whole groups replace their rows in the results file. With words, --peers, --quick
or --avx2 nothing is written.
"""

import argparse
import importlib
import os
import re
import tempfile
import time
from collections.abc import Callable, Iterator

import lanewise as lw
from benchmarks import report
from benchmarks.measure import OURS, THOROUGH, Row, avx2_target, measure, options
from benchmarks.size_tables import STEPS, search_table, steps_table

# The modules that hold each group's cases. They are imported on demand, as their peers load slowly.
CASES = {
    "speed": ["operators", "kernels"],
    "nearby": ["operators", "kernels"],
    "loops": ["loops.cases"],
    "math": ["functions"],
    "arrays": ["arrays.cases"],
    "own": ["own_loops"],
    "training": ["training.cases"],
    "clouds": ["search"],
    "groups": ["ragged"],
    "pairs": ["ragged"],
    "random": ["monte_carlo"],
    "jax": ["under_jit"],
    "complex": ["complex_numbers"],
    **{group: ["linalg"] for group in ("linalg", "linalg-double", "linalg-large")},
}
COSTS = {"compile": "arrays.first_calls", "cost": "costs", "backward": "training.costs"}
# These groups have many cases, and print a table in place of a line for each.
TABLES = {"search": search_table, "sweep": report.sweep_table} | dict.fromkeys(STEPS, steps_table)
GROUPS = [*CASES, *COSTS, *TABLES]


def share_threads() -> None:
    """Gives the built-ins' peers as many threads as lanewise has."""
    import faiss
    import numba
    import numexpr
    import torch
    from threadpoolctl import threadpool_limits

    threads = lw.get_num_threads()
    threadpool_limits(threads)
    for peer in (torch, numba, numexpr):
        peer.set_num_threads(threads)
    faiss.omp_set_num_threads(threads)


def use_one_core() -> None:
    """JAX has no setting for its threads, and counts the cores that the process may use."""
    cores = sorted(os.sched_getaffinity(0))
    os.sched_setaffinity(0, [cores[os.getpid() % len(cores)]])
    lw.set_num_threads(1)
    options.clock = time.process_time


def use_avx2() -> None:
    from lanewise._devices.cpu import launch

    launch.forced.target = avx2_target()
    options.avx2 = True


def run(group: str, is_wanted: Callable[[str], bool]) -> Iterator[list[Row]]:
    """Each case's rows."""
    if group in (*THOROUGH, "cost", "clouds", *TABLES):
        share_threads()
    if group in COSTS:
        costs = importlib.import_module(f"benchmarks.{COSTS[group]}").COSTS
        yield from ([row] for cost in costs if is_wanted(cost.__name__) for row in cost())
    elif group == "search":
        yield from importlib.import_module("benchmarks.search").every_count(is_wanted)
    elif group in TABLES:
        from benchmarks.sweep import steps, sweep

        yield from sweep(is_wanted) if group == "sweep" else steps(group, is_wanted)
    for module in CASES.get(group, ()):
        for case in importlib.import_module(f"benchmarks.{module}").CASES:
            if case.group == group and is_wanted(case.name):
                try:
                    yield measure(case)
                except lw.KernelError as error:
                    print(error)
                    yield [Row(group, case.name, OURS, "refused")]


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    add = parser.add_argument
    add("words", nargs="*", help="only the cases with a word that starts with one of these")
    add("--groups", nargs="+", choices=GROUPS, default=GROUPS)
    add("--peers", nargs="+", default=[], help="only these peers, such as ispc drjit; or none")
    add("--quick", action="store_true", help="one thread, by CPU time, which suits a busy machine")
    add("--avx2", action="store_true", help="AVX2 code for lanewise and ISPC")
    add(
        "--report", action="store_true", help="only the tables and the chart, from the results file"
    )
    return parser.parse_args()


def main() -> None:
    asked = parse()
    if asked.report:
        return report.publish()
    options.peers = tuple(peer.lower().replace(".", "") for peer in asked.peers)
    if asked.quick:
        use_one_core()
    if asked.avx2:
        use_avx2()
    is_whole = not (asked.words or asked.peers or asked.quick or asked.avx2)
    pattern = re.compile("|".join(rf"(?<![a-z]){re.escape(word)}" for word in asked.words), re.I)
    with tempfile.TemporaryDirectory() as cache:
        # An empty cache, so that first calls include compiling, as the peers' do.
        os.environ["LANEWISE_CACHE_DIR"] = cache
        for group in asked.groups:
            rows: list[Row] = []
            for found in run(group, pattern.search):
                rows += found
                print(TABLES.get(group, report.line)(found), flush=True)
            if rows and group in report.GOALS:
                print(report.summary(rows, group), flush=True)
            if is_whole:
                report.save(rows)
                report.publish()


if __name__ == "__main__":
    main()
