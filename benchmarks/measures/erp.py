"""Score the average of a rebuilt channel, for each fill and for MNE's spline.

    python -m benchmarks.measures.erp RECORDING EVENT

A fifth of the channels is hidden at a time, until each has been. Epochs run from -0.2 to 0.8 s,
after a filter of 0.5 to 30 Hz, against the mean of the channels left visible. `error` is the
average's NMSE, and `size` its RMS over the true one's. Both are geometric means over the channels.
"""

import sys

import mne
import numpy as np

import nasion
from benchmarks.measures.accuracy import geometric_mean

WAYS = {fill: {"fill": fill} for fill in ("scaled", "mean", "draw", "matrix")}
WAYS["spline"] = {"model": "spline"}


def average(raw, events, names):
    epochs = mne.Epochs(raw.copy().filter(None, 30), events, None, -0.2, 0.8, preload=True)
    evoked = epochs.average()
    return evoked.get_data(names) - evoked.copy().drop_channels(names).data.mean(axis=0)


def main(path, event):
    raw = mne.io.read_raw(path, preload=True).pick("eeg").filter(0.5, None)
    raw.drop_channels([name for name in raw.ch_names if "EOG" in name])
    events, _ = mne.events_from_annotations(raw, {event: 1})
    groups = np.array_split(np.random.default_rng(0).permutation(raw.ch_names), 5)
    for way, options in WAYS.items():
        figures = []
        for names in map(np.ndarray.tolist, groups):
            repaired = nasion.reconstruct(raw, bad_channels=names, check=False, **options).raw
            ours, true = (average(x, events, names) for x in (repaired, raw))
            figures.append(
                np.mean([(ours - true) ** 2, ours**2], axis=2) / np.mean(true**2, axis=1)
            )
        error, power = geometric_mean(np.hstack(figures), axis=1)
        print(f"{way:8} error {error:.3f}, size {np.sqrt(power):.2f}")


if __name__ == "__main__":
    mne.set_log_level("ERROR")
    main(*sys.argv[1:])
