"""The README's chart."""

from pathlib import Path

from matplotlib.figure import Figure

WIN, LEVEL, LOSS, INK = "#2a6fb0", "#8a949e", "#c8502e", "#22272e"


def draw(outcomes: list, setting: str, path: Path) -> None:
    outcomes = sorted(outcomes, key=lambda outcome: outcome.ratio())
    figure = Figure(figsize=(10, 0.27 * len(outcomes) + 1.3), layout="constrained")
    speed, limit = figure.subplots(1, 2, sharey=True, width_ratios=[3.4, 1])
    for y, outcome in enumerate(outcomes):
        ratio = outcome.ratio()
        colour = WIN if ratio > 1.05 else LOSS if ratio < 0.95 else LEVEL
        speed.barh(y, ratio - 1, left=1, height=0.65, color=colour)
        label = f" {ratio:.{1 if ratio > 2 else 2}f}x {outcome.fastest('peer').peer}"
        speed.text(
            max(ratio, 1), y, label, va="center", size=8.5, color=LOSS if ratio < 0.95 else INK
        )
        if to_copy := outcome.ratio("limit"):
            limit.barh(y, 1 / to_copy, height=0.65, color=LEVEL)
            limit.text(1 / to_copy, y, f" {1 / to_copy:.1f}x", va="center", size=8.5, color=INK)
    ticks = [0.5, 1, 2, 4, 8, 16, 32, 64]
    speed.set_xscale("log")
    speed.set_xticks(ticks, [f"{tick:g}x" for tick in ticks])
    speed.set_xlim(min(outcomes[0].ratio(), 1) / 1.15, outcomes[-1].ratio() * 2.4)
    speed.set_yticks(range(len(outcomes)), [outcome.ours.case for outcome in outcomes], size=9)
    speed.set_title("Speed-up over the fastest peer (losses point left)", loc="left", size=11)
    limit.set_title("Time over a copy's", loc="left", size=11)
    limit.margins(x=0.3)
    for axes in (speed, limit):
        axes.axvline(1, color=INK, linewidth=0.8)
        axes.margins(y=0.01)
        axes.minorticks_off()
        axes.tick_params(left=False)
        axes.spines[["top", "right", "left"]].set_visible(False)
    figure.supxlabel(f"float32. {setting}.", size=8.5, color=INK)
    figure.savefig(path, dpi=110)
