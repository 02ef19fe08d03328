"""Score kriging on recordings as they were made: offsets, drift and mains are left in.

For each recording: the error relative to MNE's spline, how often the expected error is right to a
factor of two, and how much a broken, unmarked neighbour raises the error.
"""

from collections.abc import Iterator
from pathlib import Path

import mne
import numpy as np
from matplotlib.figure import Figure
from scipy.spatial.distance import cdist
from scipy.stats import gmean

import nasion
from benchmarks.accuracy_kit import command_line, nmse, recordings

DRAWS = 2
SHARES = (0.1, 0.25, 0.5, 0.75)
NOISE = 200e-6
Trial = tuple[np.ndarray, np.ndarray, np.ndarray]  # NMSE by channel: kriging, expected, spline


def draw(raw: mne.io.BaseRaw, share: float, rng: np.random.Generator) -> list[str]:
    count = max(1, round(share * len(raw.ch_names)))
    return rng.choice(raw.ch_names, count, replace=False).tolist()


def trial(raw: mne.io.BaseRaw, names: list[str], in_spans: bool) -> Trial:
    starts = np.linspace(2, raw.times[-1] - 4, 6).round()
    hidden = np.full(raw.n_times, not in_spans)
    for start in starts:
        hidden[slice(*raw.time_as_index([start, start + 2], use_rounding=True))] = True
    spans = [(start, start + 2, name) for start in starts for name in names]
    marks = {"bad_spans": spans} if in_spans else {"bad_channels": names}
    result = nasion.reconstruct(raw, **marks)
    expected = {row["channel"]: row["expected_nmse"] for row in result.summary["rebuilt"]}
    # The spline replaces whole channels, so that its offset makes no step at a span's ends.
    spline = raw.copy()
    spline.info["bads"] = names
    return (
        nmse(raw, result.raw, names, hidden),
        np.array([expected[name] for name in names]),
        nmse(raw, spline.interpolate_bads(), names, hidden),
    )


def rises(raw: mne.io.BaseRaw, rng: np.random.Generator) -> Iterator[tuple[float, float]]:
    """Yield the factor by which noise on the nearest neighbour raises a repair's error.

    Beside it comes the factor for that neighbour marked as bad, which no repair can avoid.
    """
    positions = np.array([channel["loc"][:3] for channel in raw.info["chs"]])
    everywhere = np.ones(raw.n_times, bool)
    for row in rng.choice(len(positions), 6, replace=False):
        name = raw.ch_names[row]
        neighbour = raw.ch_names[cdist(positions[[row]], positions)[0].argsort()[1]]
        broken = raw.copy()
        broken[neighbour] = rng.normal(0, NOISE, raw.n_times)
        clean, unmarked, marked = (
            nmse(
                raw,
                nasion.reconstruct(data, bad_channels=bads, check=False).raw,
                [name],
                everywhere,
            )
            for data, bads in ((raw, [name]), (broken, [name]), (raw, [name, neighbour]))
        )
        yield (unmarked / clean).item(), (marked / clean).item()


def ratio(trials: list[Trial]) -> float:
    return gmean([gmean(ours / spline) for ours, _, spline in trials])


def honest(trials: list[Trial]) -> float:
    ours, expected, _ = np.hstack(trials)
    return np.mean(abs(np.log2(ours / expected)) <= 1)


def plot(trials: list[Trial], path: Path) -> None:
    ours, expected, spline = np.hstack(trials)
    figure = Figure((9, 4.4), layout="constrained")
    limits = np.array([2e-3, 30])
    panels = {
        "Kriging beats the spline below the line": (spline, "NMSE of MNE's spline"),
        "The band is a factor of two": (expected, "NMSE that nasion expected"),
    }
    for axes, (title, (other, label)) in zip(figure.subplots(1, 2), panels.items(), strict=True):
        axes.loglog(other, ours, ".", markersize=3, alpha=0.4, color="#1f5f9f")
        axes.plot(limits, limits, color="black", linewidth=0.8)
        axes.set(title=title, xlabel=label, ylabel="True NMSE of kriging", xlim=limits, ylim=limits)
    axes.fill_between(limits, limits / 2, limits * 2, color="0.88", zorder=0)
    figure.savefig(path, dpi=100)


def main() -> None:
    parser = command_line(__doc__)
    parser.add_argument("--figure", type=Path, help="where to draw every hidden channel")
    arguments = parser.parse_args()
    every_trial, table = [], []
    print(f"{'':16}", *(f"{name:>9}" for name in ("whole", "spans", "honest", "broken", "marked")))
    for name, raw in recordings(arguments.folder):
        rng = np.random.default_rng(0)
        whole = [trial(raw, draw(raw, share, rng), False) for share in SHARES * DRAWS]
        spans = [trial(raw, draw(raw, SHARES[0], rng), True) for _ in range(DRAWS)]
        every_trial += whole + spans
        table.append(
            [ratio(whole), ratio(spans), honest(whole + spans), *gmean([*rises(raw, rng)])]
        )
        print(f"{name:16}", *(f"{figure:9.3f}" for figure in table[-1]), flush=True)
    overall = gmean(table)
    overall[2] = honest(every_trial)  # each hidden channel counts once
    print(f"{'all':16}", *(f"{figure:9.3f}" for figure in overall))
    if arguments.figure:
        plot(every_trial, arguments.figure)


if __name__ == "__main__":
    main()
