"""The results file, and the tables made from it."""

import csv
import platform
import re
import statistics
from collections import defaultdict
from dataclasses import asdict, dataclass, fields, replace
from importlib.metadata import distributions
from pathlib import Path

import lanewise as lw
from benchmarks.markdown import table, write_tables
from benchmarks.measure import Row
from benchmarks.size_tables import search_table, steps_table

ROOT = Path(__file__).parent.parent
RESULTS = ROOT / "benchmarks" / "results.csv"
PACKAGES = (
    "numpy llvmlite torch jax numba taichi warp-lang faiss-cpu simsimd scikit-learn numexpr dask "
    "drjit"
)
# A target of 1 means level, which a run cannot tell from a few per cent either way.
LEVEL = 0.95
NEAR_COPY = 1.25
# For a group that is judged as a whole: the geometric mean and the least of its speed-ups over the
# fastest in a role.
GOALS = {
    "loops": [("the fastest peer", "peer", 1.2, 0.7)],
    "math": [("the fastest peer", "peer", 1.1, 0.6)],
    "arrays": [("Numba", "peer", 8, 1), ("the scalar loop", "kernel", 0.9, 0.7)],
    "clouds": [("the fastest peer", "peer", None, None)],
    "training": [("the fastest peer", "peer", 3, 0.8)],
    "own": [("the built-in", "peer", None, 1 / 1.1)],
    "groups": [("the fastest peer", "peer", 3, 1)],
    "pairs": [("the fastest peer", "peer", 2, 1)],
    "random": [("Numba", "peer", 3, 1)],
    "jax": [("NumPy arrays", "peer", None, 0.9)],
    "complex": [("Numba", "peer", 3, 1)],
    "linalg": [("the fastest peer", "peer", 10, 1.5)],
    "linalg-double": [("the fastest peer", "peer", 10, 1.5)],
    "linalg-large": [("the fastest peer", "peer", None, None)],
}
CHARTED = {
    "arrays": "NumPy-style functions",
    "loops": "Users' loops",
    "math": "Math functions",
    "linalg": "Small linear algebra",
    "training": "Forward and backward",
    "random": "Monte Carlo",
    "complex": "Complex arithmetic",
    "groups": "Ragged groups",
    "pairs": "All pairs",
    "search": "Exact search",
    "speed": "Ready-made operators",
}


@dataclass
class Outcome:
    """One case's rows."""

    rows: list[Row]

    def fastest(self, role: str) -> Row | None:
        return min((r for r in self.rows if r.role == role), key=lambda r: r.seconds, default=None)

    @property
    def ours(self) -> Row:
        return self.fastest("ours")

    def ratio(self, role: str = "peer") -> float | None:
        other = self.fastest(role)
        return other and other.seconds / self.ours.seconds

    @property
    def verdict(self) -> str:
        target, to_copy = self.ours.target, self.ratio("limit")
        if target is None or self.ratio() is None:
            return ""
        if self.ratio() >= (LEVEL if target == 1 else target):
            return "met"
        return "at the copy limit" if to_copy and 1 / to_copy <= NEAR_COPY else "**missed**"


def outcomes(rows: list[Row], group: str) -> list[Outcome]:
    cases = defaultdict(list)
    for row in rows:
        if row.group == group and row.role != "refused":
            cases[row.case].append(row)
    return [Outcome(found) for found in cases.values()]


def duration(seconds: float) -> str:
    return (
        f"{seconds * 1e6:.3g} us"
        if seconds < 999e-6
        else f"{seconds * 1e3:.3g} ms"
        if seconds < 0.999
        else f"{seconds:.3g} s"
    )


def _cost_verdict(row: Row) -> str:
    if row.target is None or row.value is None:
        return ""
    return "met" if row.value <= row.target else "**missed**"


def _time_and_error(row: Row) -> str:
    return duration(row.seconds) + ("" if row.error is None else f" ({row.error:.0e})")


def line(rows: list[Row]) -> str:
    if rows[0].role == "refused":
        return f"{rows[0].case}: **refused**"
    if rows[0].role == "cost":
        return f"{rows[0].case}: {rows[0].value or 0:.3g} {_cost_verdict(rows[0])}"
    outcome, times = Outcome(rows), ", ".join(f"{r.peer} {_time_and_error(r)}" for r in rows)
    ratio = f"{outcome.ratio():.2f}x {outcome.verdict}; " if outcome.ratio() else ""
    return f"{rows[0].case}: {ratio}{times}"


def speed_table(rows: list[Row], group: str) -> str:
    lines = []
    for outcome in outcomes(rows, group):
        ours, peer, to_copy = outcome.ours, outcome.fastest("peer"), outcome.ratio("limit")
        lines.append([
            ours.case,
            duration(ours.seconds),
            f"{peer.peer}, {duration(peer.seconds)}",
            f"{outcome.ratio():.2f}x",
            f"{1 / to_copy:.2f}x" if to_copy else "",
            f"{ours.error:.0e} / {peer.error:.0e}",
            f"{ours.peak_extra_mb or 0:.0f} / {peer.peak_extra_mb or 0:.0f}",
        ])  # fmt: skip
    header = "case|lanewise|fastest peer|speed-up|time over a copy's|error|extra MB"
    return table(header, lines)


def summary(rows: list[Row], group: str, with_goals: bool = True) -> str:
    """The goals are for whoever tunes, and stay out of the docs."""
    sentences = []
    for whom, role, *goals in GOALS[group]:
        mean_goal, least_goal = goals if with_goals else (None, None)
        ratios = {o.ours.case: o.ratio(role) for o in outcomes(rows, group) if o.ratio(role)}
        if ratios:
            mean, worst = statistics.geometric_mean(ratios.values()), min(ratios, key=ratios.get)
            sentences.append(
                f"Over {whom}, the geometric mean of {len(ratios)} cases is "
                f"{_judged(mean, mean_goal)}, and the least is "
                f"{_judged(ratios[worst], least_goal)}, for {worst}."
            )
    for peer in ("ISPC", "Dr.Jit") if group == "loops" else ():
        if not any(row.peer == peer for row in rows):
            sentences.append(f"This is without {peer}, which was not installed or not asked for.")
    sentences += [f"{line([r])}." for r in rows if (r.group, r.role) == (group, "refused")]
    return "\n".join(sentences)


def _unmeasured(group: str) -> str:
    return f"`python -m benchmarks --groups {group}` measures this table."


def _judged(ratio: float, goal: float | None) -> str:
    verdict = f" (target {goal:.2g}x: {'met' if ratio >= goal else '**missed**'})" if goal else ""
    return f"{ratio:.2f}x{verdict}"


def peers_table(rows: list[Row], group: str) -> str:
    """Every peer's time, with its error in brackets."""
    rows = [row for row in rows if row.group == group]
    if not rows:
        return _unmeasured(group)
    names, lines = list(dict.fromkeys(row.peer for row in rows)), []
    for outcome in outcomes(rows, group):
        cells = {row.peer: _time_and_error(row) for row in outcome.rows}
        ratio = f"{outcome.ratio():.2f}x"
        lines.append([outcome.ours.case, *(cells.get(name, "") for name in names), ratio])
    header = "|".join(["case", *names, "speed-up"])
    return f"{summary(rows, group, with_goals=False)}\n\n{table(header, lines)}"


def kernel_table(rows: list[Row]) -> str:
    names, lines = ["lanewise", "Numba", "Taichi", "Warp"], []
    for outcome in outcomes(rows, "speed"):
        found = {row.peer: row for row in outcome.rows}
        if set(names) <= set(found):
            cells = (
                f"{duration(found[n].seconds)} ({found[n].first_call_seconds:.2f} s)" for n in names
            )
            best = min(found[name].seconds for name in names[1:])
            lines.append([outcome.ours.case, *cells, f"{best / outcome.ours.seconds:.2f}x"])
    return table("|".join(["case", *names, "speed-up"]), lines)


def cost_table(rows: list[Row], group: str) -> str:
    lines = [[row.case, f"{row.value or 0:.3g}"] for row in rows if row.group == group]
    return table("cost|measured", lines) if lines else _unmeasured(group)


def sweep_table(rows: list[Row]) -> str:
    families = defaultdict(list)
    for outcome in outcomes(rows, "sweep"):
        family, _, point = outcome.ours.case.partition("|")
        families[family].append((outcome.ratio(), point))
    lines = []
    for family, points in families.items():
        points.sort()
        losses = sum(ratio < LEVEL for ratio, _ in points)
        middle, worst = points[len(points) // 2][0], f"{points[0][0]:.2f}x ({points[0][1]})"
        lines.append([family, f"{middle:.1f}x", f"{losses} of {len(points)}", worst])
    return table("operator|median speed-up|losses|worst", lines)


def _machine() -> str:
    cpuinfo = Path("/proc/cpuinfo")
    found = re.search(r"model name\s*: (.*)", cpuinfo.read_text()) if cpuinfo.exists() else None
    from llvmlite.binding import get_host_cpu_name

    name = found[1] if found else platform.processor()
    return f"{name} ({get_host_cpu_name()}), {lw.get_num_threads()} threads, {platform.system()}"


def _versions() -> str:
    """Of the packages that this environment has."""
    found = [f"{p} {d.version}" for p in PACKAGES.split() for d in [*distributions(name=p)][:1]]
    return ", ".join([f"Python {platform.python_version()}", *found])


def save(rows: list[Row]) -> None:
    """Replaces the groups that `rows` belong to, and keeps the others."""
    setting, fresh = {"machine": _machine(), "versions": _versions()}, {row.group for row in rows}
    kept = [row for row in load() if row.group not in fresh]
    with RESULTS.open("w", newline="") as file:
        writer = csv.DictWriter(file, [f.name for f in fields(Row)], lineterminator="\n")
        writer.writeheader()
        above = None
        for row in kept + [replace(row, **setting) for row in rows]:
            cells = {k: f"{v:.4g}" if isinstance(v, float) else v for k, v in asdict(row).items()}
            # Only the first row of a run spells out its setting.
            is_same = above == (row.machine, row.versions)
            writer.writerow(cells | dict.fromkeys(setting if is_same else (), ""))
            above = row.machine, row.versions


def load() -> list[Row]:
    rows: list[Row] = []
    with RESULTS.open(newline="") as file:
        for record in csv.DictReader(file):
            cells = ((f.type, record[f.name]) for f in fields(Row))
            row = Row(*(c if kind is str else float(c) if c else None for kind, c in cells))
            if not row.machine:
                row.machine, row.versions = rows[-1].machine, rows[-1].versions
            rows.append(row)
    return rows


def setting_text(rows: list[Row]) -> str:
    runs = defaultdict(dict)
    for row in rows:
        runs[row.machine, row.versions][f"`{row.group}`"] = None
    return "\n".join(
        f"- {', '.join(groups)}: measured on {machine}, with {versions}."
        for (machine, versions), groups in runs.items()
    )


def tables() -> dict[str, str]:
    rows = load()
    return {
        "setting": setting_text(rows),
        "speed": speed_table(rows, "speed"),
        "kernels": kernel_table(rows),
        "nearby": speed_table(rows, "nearby"),
        "costs": cost_table(rows, "cost"),
        "sweep": sweep_table(rows),
        "steps": steps_table(rows),
        "search": search_table(rows),
        **{group: peers_table(rows, group) for group in GOALS},
        "compile": cost_table(rows, "compile"),
        "backward": cost_table(rows, "backward"),
    }


def publish() -> None:
    from benchmarks.chart import draw

    write_tables(tables())
    rows = load()
    groups = {title: found for group, title in CHARTED.items() if (found := outcomes(rows, group))}
    draw(groups, f"Measured on {rows[-1].machine}", ROOT / "docs" / "speed.png")
