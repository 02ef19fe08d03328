"""Score detection and expected errors on recordings that are made bipolar, and bridges beside MNE.

    python -m benchmarks.measures.bipolar FOLDER

Each recording with the 19 electrodes of the 10-20 system becomes a double banana.

    spared    for a clip with one label, as in `clinical`
    found     one electrode gets noise of 20 times the usual size, and is named and rebuilt
    honest    the share of rebuilt channels whose expected error is right to a factor of two
    bridge    the error of `detect` on a bridged pair, over that of MNE's repair of that pair
"""

import sys
from pathlib import Path

import mne
import numpy as np

import nasion
from benchmarks.measures import clinical
from benchmarks.measures.accuracy import geometric_mean, load
from benchmarks.measures.references import ELECTRODES, PAIRS, noise, power

NAMES = [f"{first}-{second}" for first, second in PAIRS]
DERIVE = np.array([[(name == a) - (name == b) for name in ELECTRODES] for a, b in PAIRS], float)


def bipolar(raw, added=0):
    info = mne.create_info(NAMES, raw.info["sfreq"], "eeg")
    return mne.io.RawArray(DERIVE @ (raw.get_data(ELECTRODES) + added), info)


def found(raw, rng):
    name = rng.choice(ELECTRODES)
    spoiled = bipolar(raw, np.outer(np.equal(ELECTRODES, name), noise(raw, rng)))
    suspects = nasion.detect(spoiled).summary["suspects"]
    return any(x["channel"] == name and x["whole"] and x["repaired"] for x in suspects)


def honest(raw, rng):
    truth, sfreq = bipolar(raw), raw.info["sfreq"]
    result = nasion.reconstruct(truth, bad_channels=[str(rng.choice(ELECTRODES))])
    for one in result.summary["rebuilt"]:
        true, ours = (x.get_data(one["channel"]) for x in (truth, result.raw))
        missed, whole = mne.filter.filter_data(np.r_[ours - true, true], sfreq, 0.5, 45).var(axis=1)
        yield abs(np.log2(missed / whole / one["expected_nmse"])) < 1


def bridge(raw, rng):
    data, positions = raw.get_data(), np.array([channel["loc"][:3] for channel in raw.info["chs"]])
    rows = np.linalg.norm(positions - rng.choice(positions), axis=1).argsort()[:2]
    bridged = raw.copy()
    bridged[rows] = data[rows].mean(axis=0) + rng.normal(0, 0.2e-6, (2, raw.n_times))
    ours = nasion.reconstruct(bridged, detect=True, check=False).raw
    theirs = mne.preprocessing.interpolate_bridged_electrodes(bridged.copy(), [tuple(rows)])
    return np.divide(*(power((x.get_data() - data)[rows], raw) for x in (ours, theirs)))


def main(folder):
    figures = {"spared": [], "found": [], "honest": [], "bridge": []}
    for number, path in enumerate(sorted(Path(folder).glob("*_raw.fif"))):
        raw, rng = load(path), np.random.default_rng(number)
        if not set(ELECTRODES) <= set(raw.ch_names):
            continue
        labelled = mne.io.read_raw_fif(path, preload=True)
        if len(labelled.annotations) == 1 and path.name[:-8] not in clinical.LEFT_OUT:
            clip = bipolar(labelled).set_annotations(labelled.annotations)
            figures["spared"].append(clinical.harm(clip, clinical.by_nasion) <= 0.1)
        figures["found"].append(found(raw, rng))
        figures["honest"] += [*honest(raw, rng), *honest(raw, rng)]
        figures["bridge"].append(bridge(raw, rng))
    print(f"bridge {geometric_mean(figures.pop('bridge')):.2f}")
    print(*(f"{name} {sum(each)} of {len(each)}" for name, each in figures.items()), sep="\n")


if __name__ == "__main__":
    mne.set_log_level("ERROR")
    main(sys.argv[1])
