"""Score repairs of channels that are not one electrode against one common reference.

    python -m benchmarks.measures.references FOLDER

Each case is derived from a real recording with one reference, so the truth is known. Its figure is
a squared error over that of a yardstick, and is capped at 100, which is also what a refusal gets.

    banana    a double banana of 18 bipolar channels, with one electrode's channels marked; over
              the repair of that electrode in the 19 referential channels, made bipolar afterwards
    mastoids  the left side against the right ear and the right against the left, with one channel
              marked and noise on the other ear; over its repair from the sound side alone
    average   one noisy channel went into an average reference, and `detect` is on; the error of all
              channels, over that of a repair before the average
    bridge    two neighbours both hold their mean, and `detect` is on; over leaving them so
"""

import sys
from itertools import pairwise
from pathlib import Path

import mne
import numpy as np

import nasion
from benchmarks.measures.accuracy import geometric_mean, load

CHAINS = "Fp1 F7 T7 P7 O1", "Fp2 F8 T8 P8 O2", "Fp1 F3 C3 P3 O1", "Fp2 F4 C4 P4 O2", "Fz Cz Pz"
PAIRS = [pair for chain in CHAINS for pair in pairwise(chain.split())]
ELECTRODES = sorted({name for pair in PAIRS for name in pair})
PLACES = 3


def power(signals, raw):
    sfreq = raw.info["sfreq"]
    return (mne.filter.filter_data(signals, sfreq, 0.5, min(45, 0.4 * sfreq)) ** 2).sum()


def repair(data, names, raw, **options):
    info = raw.info if names == raw.ch_names else mne.create_info(names, raw.info["sfreq"], "eeg")
    return nasion.reconstruct(mne.io.RawArray(data, info), check=False, **options).raw.get_data()


def noise(raw, rng):
    data = raw.get_data()
    slow = mne.filter.filter_data(rng.normal(size=raw.n_times), raw.info["sfreq"], 0.5, 30)
    return 20 * np.median((data - data.mean(axis=0)).std(axis=1)) * slow / slow.std()


def banana(raw, rng):
    data, lost = raw.get_data(ELECTRODES), str(rng.choice(ELECTRODES))
    derive = np.array([[(name == a) - (name == b) for name in ELECTRODES] for a, b in PAIRS], float)
    names, truth, marked = (
        [f"{a}-{b}" for a, b in PAIRS],
        derive @ data,
        np.array([lost in pair for pair in PAIRS]),
    )
    ours = repair(truth * ~marked[:, None], names, raw, bad_channels=list(np.array(names)[marked]))
    return power(ours - truth, raw) / power(
        derive @ repair(data, ELECTRODES, raw, bad_channels=[lost]) - truth, raw
    )


def mastoids(raw, rng):
    """T7 and T8 stand in for the ears, which few of the recordings have."""
    left, right = ["F3", "C3", "P3", "O1"], ["F4", "C4", "P4", "O2"]
    names = [f"{name}-M2" for name in left] + [f"{name}-M1" for name in right]
    truth = np.r_[raw.get_data(left) - raw.get_data("T8"), raw.get_data(right) - raw.get_data("T7")]
    row, loose = 4 + rng.integers(4), np.outer(np.arange(8) < 4, noise(raw, rng))
    ours = repair(truth - loose, names, raw, bad_channels=[names[row]])[row]
    sound = repair(raw.get_data([*right, "T7"]), [*right, "T7"], raw, bad_channels=[right[row - 4]])
    return power(ours - truth[row], raw) / power(sound[row - 4] - sound[4] - truth[row], raw)


def average(raw, rng):
    data, row = raw.get_data(), rng.integers(len(raw.ch_names))
    spoiled = data + np.outer(np.arange(len(data)) == row, noise(raw, rng))
    ours = repair(spoiled - spoiled.mean(axis=0), raw.ch_names, raw, detect=True)
    early = repair(spoiled, raw.ch_names, raw, detect=True)
    truth = data - data.mean(axis=0)
    return power(ours - truth, raw) / power(early - early.mean(axis=0) - truth, raw)


def bridge(raw, rng):
    data, positions = raw.get_data(), np.array([channel["loc"][:3] for channel in raw.info["chs"]])
    rows = np.linalg.norm(positions - rng.choice(positions), axis=1).argsort()[:2]
    bridged = data.copy()
    bridged[rows] = data[rows].mean(axis=0) + rng.normal(0, 0.2e-6, (2, raw.n_times))
    return power((repair(bridged, raw.ch_names, raw, detect=True) - data)[rows], raw) / power(
        (bridged - data)[rows], raw
    )


def figure(case, raw, rng):
    try:
        return min(case(raw, rng), 100)
    except nasion.InputError:
        return 100


def score(folders, seed=0):
    """Print a row for each recording that has all 19 electrodes of 10-20; return the means."""
    cases, rows = [banana, mastoids, average, bridge], []
    print(f"{'':20}", *(f"{case.__name__:>9}" for case in cases))
    for path in sorted(path for folder in folders for path in Path(folder).glob("*_raw.fif")):
        raw, rng = load(path), np.random.default_rng(seed)
        if set(ELECTRODES) <= set(raw.ch_names):
            rows.append(
                [geometric_mean([figure(case, raw, rng) for _ in range(PLACES)]) for case in cases]
            )
            print(f"{path.name[:-8]:20}", *(f"{one:9.2f}" for one in rows[-1]), flush=True)
    print(f"{'all':20}", *(f"{one:9.2f}" for one in geometric_mean(rows, axis=0)))
    return dict(zip((case.__name__ for case in cases), geometric_mean(rows, axis=0), strict=True))


if __name__ == "__main__":
    mne.set_log_level("ERROR")
    score(sys.argv[1:])
