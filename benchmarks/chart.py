"""The chart of docs/speed.md."""

from collections.abc import Mapping
from pathlib import Path

import matplotlib
from matplotlib.figure import Figure

from benchmarks.upstream import NAME as UPSTREAM


def draw(seconds: Mapping[int, Mapping[str, float]], machine: str, path: Path) -> None:
    """One panel per number of channels, one bar per contender."""
    figure = Figure(figsize=(7.5, 0.5 + 1.5 * len(seconds)), layout="constrained")
    figure.suptitle(f"Seconds for one 5 s window of ZUNA1.1, 50 steps\n{machine}", fontsize=10)
    panels = figure.subplots(len(seconds), squeeze=False)[:, 0]
    for axes, (channels, row) in zip(panels, seconds.items(), strict=True):
        colours = ["#9aa0a6" if name == UPSTREAM else "#1f6f8b" for name in row]
        labels = [
            f"{value:.0f} s"
            + (f", {row[UPSTREAM] / value:.1f}× as fast" if name != UPSTREAM else "")
            for name, value in row.items()
        ]
        axes.bar_label(axes.barh(list(row), list(row.values()), color=colours), labels, padding=4)
        axes.set_title(f"{channels} channels", loc="left", fontsize=10, fontweight="bold")
        axes.set(xticks=[], xlim=(0, 1.12 * max(row.values())))
        axes.invert_yaxis()
        axes.tick_params(left=False)
        axes.spines[["top", "right", "bottom"]].set_visible(False)
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "nasion"}):
        figure.savefig(path, metadata={"Date": None})
