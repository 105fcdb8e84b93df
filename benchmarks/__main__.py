"""Runs the benchmarks, writes the results file, and from it the docs' tables and the chart.

python -m benchmarks            everything
python -m benchmarks solve      only what has that word in its name; writes nothing
python -m benchmarks --report   only the tables and the chart, from the results file
"""

import os
import sys
import tempfile

from benchmarks import report
from benchmarks.measure import Row, measure


def run(words: list[str]) -> list[Row]:
    import faiss
    import numba
    import numexpr
    import torch
    from threadpoolctl import threadpool_limits

    import lanewise as lw
    from benchmarks import costs, kernels, operators, sweep

    threads = lw.get_num_threads()
    threadpool_limits(threads)
    for peer in (torch, numba, numexpr):
        peer.set_num_threads(threads)
    faiss.omp_set_num_threads(threads)

    def is_wanted(name: str) -> bool:
        return not words or any(word in name for word in words)

    rows: list[Row] = []
    for case in operators.CASES + kernels.CASES:
        if is_wanted(case.name):
            rows += (found := measure(case))
            print(report.line(found), flush=True)
    for cost in costs.COSTS:
        for row in cost() if is_wanted(cost.__name__) else ():
            rows.append(row)
            print(report.line([row]), flush=True)
    if is_wanted("sweep"):
        rows += (found := list(sweep.sweep()))
        print(report.sweep_table(found))
    return rows


def main(words: list[str]) -> None:
    if words != ["--report"]:
        with tempfile.TemporaryDirectory() as cache:
            # An empty cache, so that first calls include compiling, as the peers' do.
            os.environ["LANEWISE_CACHE_DIR"] = cache
            rows = run(words)
        if words:
            return
        report.save(rows)
    report.publish()


if __name__ == "__main__":
    main(sys.argv[1:])
