"""The tables of the groups that run over many sizes."""

import statistics
from collections import defaultdict

from benchmarks.markdown import table
from benchmarks.measure import LIMIT, Row

# A step in the time for a unit of work that is more than this, up or down, is a cliff.
CLIFF = 1.5
# The type and the code of each group of small steps.
STEPS = {
    "steps": ("float32", False),
    "steps-double": ("float64", False),
    "steps-avx2": ("float32", True),
    "steps-avx2-double": ("float64", True),
}
_NEAR_COPY = 1.25


def _by_family(rows: list[Row], groups) -> dict[tuple[str, str], dict[str, list[Row]]]:
    found = defaultdict(lambda: defaultdict(list))
    for row in rows:
        if row.group in groups:
            family, _, point = row.case.partition("|")
            found[row.group, family][point].append(row)
    return found


def steps_table(rows: list[Row]) -> str:
    lines = []
    for (group, family), points in _by_family(rows, STEPS).items():
        steps = [(f"{point}: {row.value:.2f}x", row.value) for point, (row,) in points.items()]
        rises = [text for text, step in steps if step >= CLIFF]
        falls = [text for text, step in steps if step <= 1 / CLIFF]
        dtype, avx2 = STEPS[group]
        code = f"{dtype}, {'AVX2' if avx2 else 'native'}"
        lines.append([family, code, "; ".join(rises) or "none", "; ".join(falls) or "none"])
    if not lines:
        return f"`python -m benchmarks --groups {' '.join(STEPS)}` measures this table."
    return table("operator|code|slower at n|faster at n", lines)


def search_table(rows: list[Row]) -> str:
    lines = []
    for (_, metric), points in _by_family(rows, ["search"]).items():
        (copy,) = points.pop(LIMIT)
        times = {n: ours.seconds for n, (ours, *_) in points.items()}
        ratios = {
            n: min(peer.seconds for peer in peers) / ours.seconds
            for n, (ours, *peers) in points.items()
            if peers
        }
        shown = ", ".join(
            f"{n}: {1e3 * times[n]:.3g}" for n in ("1", "8", "64", "500") if n in times
        )
        if not ratios:
            lines.append([metric, shown, "", "", ""])
            continue
        mean, worst = statistics.geometric_mean(ratios.values()), min(ratios, key=ratios.get)
        near = sum(times[n] <= _NEAR_COPY * copy.seconds for n in ratios)
        lines.append([metric, shown, f"{mean:.2f}x", f"{ratios[worst]:.2f}x at {worst}", f"{near}"])
    if not lines:
        return "`python -m benchmarks --groups search` measures this table."
    return table("metric|ms, by queries|mean speed-up|least|counts within 1.25x of a copy", lines)
