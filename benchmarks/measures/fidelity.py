"""Score what an analysis finds in a rebuilt channel: its band power, and its tie to a neighbour.

    python -m benchmarks.measures.fidelity FOLDER [--fill draw]

A fifth of the channels is hidden and rebuilt. All signals are referenced to the mean of the
channels left visible.

    by band  the rebuilt channel's power over the true one's: 1 is right
    miss     the typical factor by which that is off, either way
    tie      the squared correlation with the nearest visible channel, less the true one: 0 is right
    |tie|    the same, without its sign
    error    the waveform's squared error over the true power, band by band
    told     the share of `expected_power` figures that are right to a factor of 1.5
"""

import argparse
from pathlib import Path

import mne
import numpy as np

import nasion
from benchmarks.measures.accuracy import load

BANDS = {"delta": (1, 4), "theta": (4, 8), "alpha": (8, 13), "beta": (13, 30), "gamma": (30, 45)}
DRAWS = 2


def hide(raw, rng):
    """Return a copy with a fifth of its channels overwritten, and their names."""
    rows = rng.choice(len(raw.ch_names), round(len(raw.ch_names) / 5), replace=False)
    data = raw.get_data()
    data[rows] = rng.normal(0, 500e-6, (len(rows), raw.n_times))
    return mne.io.RawArray(data, raw.info), [raw.ch_names[row] for row in rows]


def compare(truth, rebuilt, names):
    """Return the power ratio, the tie's excess and the error, each (band, hidden channel)."""
    rows = [truth.ch_names.index(name) for name in names]
    positions = np.array([channel["loc"][:3] for channel in truth.info["chs"]])
    distances = np.linalg.norm(positions[rows, None] - np.delete(positions, rows, axis=0), axis=2)
    visible = np.delete(truth.get_data(), rows, axis=0)
    signals = np.array(
        [truth.get_data()[rows], rebuilt.get_data()[rows], visible[distances.argmin(axis=1)]]
    )
    figures = []
    for band in BANDS.values():
        passed = mne.filter.filter_data(signals - visible.mean(axis=0), truth.info["sfreq"], *band)
        power = (passed**2).sum(axis=2)
        tie = (passed[:2] * passed[2]).sum(axis=2) ** 2 / (power[:2] * power[2])
        figures.append(
            [
                power[1] / power[0],
                tie[1] - tie[0],
                ((passed[1] - passed[0]) ** 2).sum(axis=1) / power[0],
            ]
        )
    return np.swapaxes(figures, 0, 1)


def told(summary, names):
    """`expected_power`, of shape (band, hidden channel). With no such figure, a user assumes 1."""
    bands = {one["channel"]: one.get("bands") for one in summary["rebuilt"]}
    return np.array(
        [
            [bands[name][band]["expected_power"] if bands.get(name) else 1 for name in names]
            for band in BANDS
        ]
    )


def figures_of(power, tie, error, expected):
    off = np.log(power)
    right = np.abs(off - np.log(expected)) < np.log(1.5)
    return [
        *off.mean(axis=1),
        np.abs(off).mean(),
        np.log(error).mean(),
        tie.mean(),
        np.abs(tie).mean(),
        right.mean(),
    ]


def score(folder, **options):
    """Print and return the figures of nasion and of the spline, by name."""
    found = {"nasion": [], "spline": []}
    for path in sorted(Path(folder).glob("*_raw.fif")):
        raw, rng = load(path), np.random.default_rng(0)
        for _ in range(DRAWS):
            damaged, names = hide(raw, rng)
            ours = nasion.reconstruct(damaged.copy(), bad_channels=names, **options)
            damaged.info["bads"] = names
            found["nasion"].append(
                figures_of(*compare(raw, ours.raw, names), told(ours.summary, names))
            )
            found["spline"].append(figures_of(*compare(raw, damaged.interpolate_bads(), names), 1))
    columns = [*BANDS, "miss", "error", "tie", "|tie|", "told"]
    print(f"{'':8}", *(f"{column:>6}" for column in columns))
    figures = {}
    for name, trials in found.items():
        means = np.mean(trials, axis=0)
        figures[name] = dict(zip(columns, [*np.exp(means[:-3]), *means[-3:]], strict=True))
        print(f"{name:8}", *(f"{figure:6.2f}" for figure in figures[name].values()))
    return figures


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", help="folder of *_raw.fif recordings with positions")
    parser.add_argument("--fill")
    args = parser.parse_args()
    mne.set_log_level("ERROR")
    score(args.folder, **({"fill": args.fill} if args.fill else {}))
