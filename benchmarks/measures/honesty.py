"""Score the expected error of each span against its true error.

    python -m benchmarks.measures.honesty FOLDER

A channel has four spans of 2 s. In them, none, a tenth, a fifth and a third of the cap, its nearest
neighbours, are marked too. A span's true NMSE is as in `accuracy`, over that span alone.
"""

import sys
from pathlib import Path

import mne
import numpy as np

import nasion
from benchmarks.measures.accuracy import load

CLUSTERS = 0, 1 / 10, 1 / 5, 1 / 3
PLACES = 4


def trial(raw, row):
    """Return each span's true NMSE over its expected one."""
    truth, sfreq, name = raw.get_data(), raw.info["sfreq"], raw.ch_names[row]
    positions = np.array([channel["loc"][:3] for channel in raw.info["chs"]])
    nearest = np.linalg.norm(positions - positions[row], axis=1).argsort()
    starts = np.linspace(2, raw.times[-1] - 4, len(CLUSTERS)).round()
    clusters = [nearest[: 1 + round(share * len(nearest))] for share in CLUSTERS]
    spans = [
        (start, start + 2, raw.ch_names[one])
        for start, rows in zip(starts, clusters, strict=True)
        for one in rows
    ]
    result = nasion.reconstruct(raw, bad_spans=spans)
    [entry] = (one for one in result.summary["rebuilt"] if one["channel"] == name)
    errors = []
    for start, rows in zip(starts, clusters, strict=True):
        signals = truth[row] - [
            result.raw.get_data()[row],
            np.delete(truth, rows, axis=0).mean(axis=0),
        ]
        low = mne.filter.filter_data(signals, sfreq, None, min(45, 0.4 * sfreq))
        missed, power = (low[:, round(start * sfreq) : round((start + 2) * sfreq)] ** 2).sum(axis=1)
        errors.append(missed / power)
    return np.array(errors) / entry.get("span_nmse", entry["expected_nmse"])


def score(folder):
    """Return the shares of spans whose figure is right to a factor of 2, and over 3 too low."""
    ratios = []
    for path in sorted(Path(folder).glob("*_raw.fif")):
        raw = load(path)
        ratios += [
            trial(raw, row)
            for row in np.random.default_rng(0).choice(len(raw.ch_names), PLACES, replace=False)
        ]
    return (np.abs(np.log2(ratios)) < 1).mean(), (np.array(ratios) > 3).mean()


if __name__ == "__main__":
    mne.set_log_level("ERROR")
    print("right {:.0%}, flattering {:.0%}".format(*score(sys.argv[1])))
