"""Score `detect=True` on what it must spare and what it must remove.

    python -m benchmarks.measures.sparing FOLDER

One kind of event at a time is added to a real recording. A brain's event has a field, broad or
narrow. It is spared if no cell that gets a quarter of its peak is rebuilt because of it. A fault
is on one electrode alone, and is removed if under a quarter of it is left. `rest kept` is the
share of that channel's other samples that are unchanged, and `left alone` the share of all cells
that are unchanged when nothing is added. Higher is better throughout.
"""

import sys
from pathlib import Path

import mne
import numpy as np

import nasion
from benchmarks.measures.accuracy import load

PLACES = 4


def repeated(times, shape):
    """`shape`, a function of the seconds since an onset, at five onsets."""
    onsets = times[-1] * np.array([0.11, 0.29, 0.46, 0.66, 0.84])
    return sum(np.where(times >= onset, shape(np.abs(times - onset)), 0) for onset in onsets)


def seizure(t):
    since = t - t[-1] / 3
    return (
        np.sin(2 * np.pi * (8 - 0.1 * since) * since) * np.clip(since, 0, 1) * (since < t[-1] / 3)
    )


def spike_and_wave(t):
    return np.exp(-(((t - 0.06) / 0.02) ** 2)) - 0.4 * np.exp(-(((t - 0.22) / 0.08) ** 2))


BRAIN = {
    "seizure": seizure,
    "spikes": lambda t: repeated(t, spike_and_wave),
    "slowing": lambda t: 0.5 * np.sin(2 * np.pi * 2 * t + np.sin(t)),
    "spindles": lambda t: repeated(
        t, lambda s: 0.5 * np.sin(2 * np.pi * 13 * s) * np.exp(-(((s - 0.7) / 0.3) ** 2))
    ),
}
FAULTS = {
    "pops": lambda t: repeated(t, lambda s: np.exp(-s / 0.2) * (s < 1)),
    "hiss": lambda t: repeated(
        t, lambda s: 0.4 * np.random.default_rng(0).normal(size=len(s)) * (s < 1)
    ),
}


def broad(positions, row):
    """A neighbour at 6 cm gets 40%."""
    return np.exp(-((np.linalg.norm(positions - positions[row], axis=1) / 0.063) ** 2))


def narrow(positions, row):
    """A neighbour at 6 cm gets 20%, and the far side of the head a little of the other sign."""
    falloff = (1 + (np.linalg.norm(positions - positions[row], axis=1) / 0.048) ** 2) ** -1.5
    return 1.05 * falloff - 0.05


def repaired(raw, data):
    return nasion.reconstruct(
        mne.io.RawArray(data, raw.info), detect=True, check=False
    ).raw.get_data()


def trials(raw, fields, peak, seed):
    """Yield the name of a score and one value of it."""
    data, clean = raw.get_data(), repaired(raw, raw.get_data())
    positions = np.array([channel["loc"][:3] for channel in raw.info["chs"]])
    alone = clean == data
    rows = np.random.default_rng(seed).choice(
        np.flatnonzero(alone.mean(axis=1) > 0.98), PLACES, replace=False
    )
    for place, row in enumerate(rows):
        for kind, wave in BRAIN.items():
            event = peak * np.outer(fields[place % len(fields)](positions, row), wave(raw.times))
            reached = alone & (np.abs(event) > np.abs(event).max() / 4)
            yield kind, (repaired(raw, data + event) == data + event)[reached].all()
        for kind, wave in FAULTS.items():
            fault = peak * wave(raw.times)
            out = repaired(raw, data + np.outer(np.arange(len(data)) == row, fault))[row]
            yield kind, (out - clean[row]) @ fault < fault @ fault / 4
            yield "rest kept", (out == data[row])[fault == 0].mean()
    yield "left alone", alone.mean()


def score(folder, fields=(broad, narrow), peak=150e-6, seed=0):
    """Print a row per recording; return spared, removed, rest kept and left alone."""
    names, table = [*BRAIN, *FAULTS, "rest kept", "left alone"], []
    print(f"{'':28}", *(f"{name:>10}" for name in names))
    for path in sorted(Path(folder).glob("*_raw.fif")):
        found = list(trials(load(path), fields, peak, seed))
        table.append([np.mean([value for kind, value in found if kind == name]) for name in names])
        print(f"{path.name:28}", *(f"{share:10.0%}" for share in table[-1]))
    *events, kept, alone = np.mean(table, axis=0)
    return np.mean(events[: len(BRAIN)]), np.mean(events[len(BRAIN) :]), kept, alone


if __name__ == "__main__":
    mne.set_log_level("ERROR")
    print(
        "spared {:.0%}, removed {:.0%}, rest kept {:.0%}, left alone {:.0%}".format(
            *score(sys.argv[1])
        )
    )
