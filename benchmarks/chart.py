"""The README's chart: a row for each kind of work, and a dot for each case."""

import statistics
from pathlib import Path

from matplotlib.figure import Figure

WIN, LEVEL, LOSS, INK, FAINT = "#2a6fb0", "#8a949e", "#c8502e", "#22272e", "#5c6670"
TICKS = [0.125, 0.25, 0.5, 1, 2, 4, 8, 16, 32, 64, 128]


def draw(groups: dict[str, list], setting: str, path: Path) -> None:
    figure = Figure(figsize=(10, 0.46 * len(groups) + 1.1), layout="constrained")
    axes = figure.subplots()
    for y, (title, outcomes) in enumerate(groups.items()):
        ratios = [ratio for outcome in outcomes if (ratio := outcome.ratio())]
        colours = [WIN if ratio > 1.05 else LOSS if ratio < 0.95 else LEVEL for ratio in ratios]
        axes.scatter(ratios, [y] * len(ratios), 34, colours, alpha=0.6, linewidths=0)
        mean = statistics.geometric_mean(ratios)
        axes.plot([mean, mean], [y - 0.2, y + 0.2], color=INK, linewidth=1.5)
        axes.text(mean, y - 0.24, f"{mean:.1f}x", ha="center", size=8.5, color=INK)
        peers = (row.peer for outcome in outcomes for row in outcome.rows if row.role == "peer")
        names = list(dict.fromkeys(peer.split()[0].rstrip(",") for peer in peers))
        beside = {"transform": axes.get_yaxis_transform(), "ha": "right"}
        axes.text(-0.01, y - 0.02, title, size=10, color=INK, **beside)
        axes.text(-0.01, y + 0.3, ", ".join(names[:5]), size=8, color=FAINT, **beside)
    axes.set_xscale("log")
    limits = axes.get_xlim()
    axes.set_xticks(TICKS, [f"{tick:g}x" for tick in TICKS])
    axes.set(xlim=limits, ylim=(len(groups) - 0.5, -0.7), yticks=[])
    axes.set_title("Speed-up over the fastest peer. Red is a loss.", loc="left", size=11)
    axes.axvline(1, color=INK, linewidth=0.8, zorder=0)
    axes.minorticks_off()
    axes.spines[["top", "right", "left"]].set_visible(False)
    note = f"A dot is one case, and a bar their geometric mean. {setting}."
    figure.supxlabel(note, size=8.5, color=INK)
    figure.savefig(path, dpi=110)
