"""Score what `detect=True` does to real seizures and discharges that clinicians labelled.

    python -m benchmarks.measures.clinical FOLDER [--pyprep]

Each clip has one annotation, over the labelled pattern. The pattern is spared if, in that time and
from 1 to 20 Hz, no channel changes in any half second by over a tenth of its power there, no part
of it comes back under a BAD annotation of all channels, and the verdict is not `unusable`.
"""

import sys
from pathlib import Path

import mne
import numpy as np

import nasion
from benchmarks.measures import unattended

# Model-labelled: a plot shows an electrode's fault in the labelled time, or the label is "Other".
LEFT_OUT = {
    "irr_t",
    "sparcnet_gpd2",
    "sparcnet_grda3",
    "sparcnet_sz4",
    *(f"sparcnet_other{n}" for n in range(1, 5)),
}


def harm(raw, repair):
    """Return the largest change as a share of the power. A clip that is rejected counts as 1."""
    [label] = raw.annotations
    repaired, unusable = repair(raw.copy().set_annotations(None))
    start, stop = label["onset"], label["onset"] + label["duration"]
    for one in repaired.annotations:
        of_all = one["description"].upper().startswith("BAD") and not one.get("ch_names")
        unusable |= of_all and one["onset"] < stop and one["onset"] + one["duration"] > start
    sfreq, data = raw.info["sfreq"], raw.get_data()
    signals = mne.filter.filter_data(
        np.array([repaired.get_data() - data, data - np.median(data, axis=0)]), sfreq, 1, 20
    )
    half = round(sfreq / 2)
    labelled = signals[..., round(start * sfreq) :][..., : int(2 * (stop - start)) * half]
    change, power = (labelled.reshape(2, len(data), -1, half) ** 2).sum(axis=3)
    return max(unusable, (change / np.maximum(power, np.median(power, axis=0))).max())


def by_nasion(raw):
    result = nasion.reconstruct(raw, detect=True, check=False)
    return result.raw, result.summary.get("verdict") == "unusable"


def by_pyprep(raw):
    return unattended.by_pyprep(raw), False


def score(folder, pattern="*_raw.fif", left_out=LEFT_OUT, repair=by_nasion):
    """Print the clips that were harmed; return how many were spared, and of how many."""
    paths = [path for path in sorted(Path(folder).glob(pattern)) if path.name[:-8] not in left_out]
    harms = {
        path.name[:-8]: harm(mne.io.read_raw_fif(path, preload=True), repair) for path in paths
    }
    print(*(f"{name}: {share:.2f}" for name, share in harms.items() if share > 0.1), sep="\n")
    return sum(share <= 0.1 for share in harms.values()), len(harms)


if __name__ == "__main__":
    mne.set_log_level("ERROR")
    tool = by_pyprep if "--pyprep" in sys.argv else by_nasion
    print("spared {} of {}".format(*score(sys.argv[1], repair=tool)))
