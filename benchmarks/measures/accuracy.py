"""Score nasion's repairs on real recordings, beside MNE's spherical spline.

    python -m benchmarks.measures.accuracy FOLDER [--model kriging] [--fill mean]

Known-good cells are overwritten with 500 µV noise, marked bad and repaired. A repaired
channel's NMSE is its squared error over the true signal's power, below 45 Hz, with the
truth referenced to the mean of the channels left visible: guessing that mean scores 1.
All averages are geometric, so one wild spline channel cannot flatter the ratio.
"""

import argparse
from pathlib import Path

import mne
import numpy as np

import nasion

SECONDS = 60
DRAWS = 2
# Share of the channels hidden, and whether only in six 2 s spans.
TASKS = {
    "10%": (0.10, False),
    "25%": (0.25, False),
    "50%": (0.50, False),
    "75%": (0.75, False),
    "spans": (0.10, True),
}


def geometric_mean(values, axis=None):
    return np.exp(np.mean(np.log(values), axis=axis))


def load(path):
    raw = mne.io.read_raw_fif(path, preload=True).pick("eeg", exclude="bads")
    raw.crop(0, min(SECONDS, raw.times[-1])).set_annotations(None)
    return raw.filter(0.5, None)


def trial(raw, share, in_spans, model, rng, **options):
    """Return the NMSE of nasion and of the spline on one random choice of channels."""
    truth, sfreq = raw.get_data(), raw.info["sfreq"]
    rows = rng.choice(len(truth), max(1, round(share * len(truth))), replace=False)
    names = [raw.ch_names[row] for row in rows]
    starts = np.linspace(2, raw.times[-1] - 4, 6).round()
    hidden = np.full(raw.n_times, not in_spans)
    for start in starts:
        hidden[round(start * sfreq) : round((start + 2) * sfreq)] = True

    data = truth.copy()
    data[np.ix_(rows, hidden)] = rng.normal(0, 500e-6, (len(rows), hidden.sum()))
    damaged = mne.io.RawArray(data, raw.info)
    marks = (
        {"bad_spans": [(start, start + 2, name) for start in starts for name in names]}
        if in_spans
        else {"bad_channels": names}
    )
    ours = nasion.reconstruct(damaged.copy(), model=model, **marks, **options).raw
    damaged.info["bads"] = names
    spline = damaged.interpolate_bads()

    def power(signal):
        low = mne.filter.filter_data(signal * hidden, sfreq, None, min(45, 0.4 * sfreq))
        return (low**2).sum(axis=1)

    signal_power = power(truth[rows] - np.delete(truth, rows, axis=0).mean(axis=0))
    return [
        geometric_mean(power(repaired.get_data(names) - truth[rows]) / signal_power)
        for repaired in (ours, spline)
    ]


def score(folder, model, **options):
    """Print a row per recording; return NMSE ratios (nasion / spline), recording by task."""
    print(f"{'NMSE, nasion/spline':38}", *(f"{task:>11}" for task in TASKS))
    ratios = []
    for path in sorted(Path(folder).glob("*_raw.fif")):
        raw, rng = load(path), np.random.default_rng(0)
        trials = [
            [trial(raw, *task, model, rng, **options) for _ in range(DRAWS)]
            for task in TASKS.values()
        ]
        nmse = geometric_mean(trials, axis=1)
        print(f"{path.name:38}", *(f"{ours:5.2f}/{spline:5.2f}" for ours, spline in nmse))
        ratios.append(nmse[:, 0] / nmse[:, 1])
    if not ratios:
        raise SystemExit(f"no *_raw.fif in {folder}")
    print(f"{'ratio':38}", *(f"{ratio:11.3f}" for ratio in geometric_mean(ratios, axis=0)))
    return np.array(ratios)


def headline(ratios):
    """Return the ratio for whole channels, for spans, and for the worst recording."""
    whole = ratios[:, :-1]
    return geometric_mean(whole), geometric_mean(ratios[:, -1]), geometric_mean(whole, 1).max()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", help="folder of *_raw.fif recordings with positions")
    parser.add_argument("--model", default="kriging")
    parser.add_argument("--fill")
    args = parser.parse_args()
    mne.set_log_level("ERROR")
    figures = headline(score(args.folder, args.model, **({"fill": args.fill} if args.fill else {})))
    print("whole channels {:.3f}, spans {:.3f}, worst recording {:.3f}".format(*figures))
