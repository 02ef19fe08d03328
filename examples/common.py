"""What the examples share: their command line, and simulated recordings with known faults."""

import argparse
from pathlib import Path

import matplotlib.pyplot as plt
import mne
import numpy as np

import nasion

OUTPUT = Path("example-output")
CHAINS = ["Fp1 F7 T7 P7 O1", "Fp2 F8 T8 P8 O2", "Fp1 F3 C3 P3 O1", "Fp2 F4 C4 P4 O2", "Fz Cz Pz"]


def arguments(description, **options):
    """Parse the user's recordings, and one flag for each keyword."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("inputs", nargs="*", type=Path, help="default: simulated recordings")
    for name, default in options.items():
        parser.add_argument(f"--{name.replace('_', '-')}", default=default)
    mne.set_log_level("ERROR")
    OUTPUT.mkdir(exist_ok=True)
    return parser.parse_args()


def save_picture(figure, name):
    figure.savefig(OUTPUT / f"{name}.png", dpi=100)
    plt.close(figure)
    print(f"Wrote {OUTPUT / name}.png")


def spoil(raw, seed):
    """Break one electrode throughout, and give another a pop. Return the broken one's name."""
    rng = np.random.default_rng(seed)
    broken, popping = rng.choice(["C3", "Cz", "C4", "P3", "Pz", "P4"], 2, replace=False)
    since = raw.times - rng.uniform(5, raw.times[-1] - 5)
    pop = 400e-6 * (since > 0) * np.exp(-np.abs(since) / 0.3)
    raw.apply_function(lambda x: x + pop, picks=[popping])
    raw.apply_function(lambda x: x + rng.normal(0, 150e-6, x.shape), picks=[broken])
    return str(broken)


def add_responses(raw, seed):
    """Add a `target` every second or so, with a parietal wave of 12 µV after 350 ms."""
    onsets = np.arange(2, raw.times[-1] - 2, 1.1)
    onsets += np.random.default_rng(seed).uniform(0, 0.2, len(onsets))
    wave = np.exp(-(((raw.times - onsets[:, None] - 0.35) / 0.08) ** 2)).sum(axis=0)
    places = np.array([channel["loc"][:3] for channel in raw.info["chs"]])
    field = np.exp(-(((places - places[raw.ch_names.index("Pz")]) / 0.08) ** 2).sum(axis=1))
    raw.apply_function(lambda x: x + 12e-6 * np.outer(field, wave), channel_wise=False)
    raw.set_annotations(mne.Annotations(onsets, 0, "target"))


def close_eyes(raw):
    """Add occipital alpha to the second half, and annotate both halves."""
    half = raw.times[-1] / 2
    places = np.array([channel["loc"][:3] for channel in raw.info["chs"]])
    field = np.exp(-(((places - [0, -0.09, 0.05]) / 0.09) ** 2).sum(axis=1))
    alpha = 60e-6 * np.sin(2 * np.pi * 10 * raw.times) * (raw.times > half)
    raw.apply_function(lambda x: x + np.outer(field, alpha), channel_wise=False)
    raw.set_annotations(mne.Annotations([0, half], half, ["eyes open", "eyes closed"]))


def double_banana(raw):
    pairs = [(c[i], c[i + 1]) for c in map(str.split, CHAINS) for i in range(len(c) - 1)]
    data = np.vstack([raw.get_data([a]) - raw.get_data([b]) for a, b in pairs])
    return mne.io.RawArray(
        data, mne.create_info(list(map("-".join, pairs)), raw.info["sfreq"], "eeg")
    )


def simulated_study(name, n_subjects, seconds=60, prepare=None):
    """Write one EDF for each subject, each with faults of its own, and return their paths."""
    (folder := OUTPUT / f"{name}-raw").mkdir(exist_ok=True)
    paths = [folder / f"sub-{number:02}.edf" for number in range(1, n_subjects + 1)]
    for seed, path in enumerate(paths):
        if not path.exists():
            raw = nasion.simulate(seconds, seed=seed)
            spoil(raw, seed)
            raw = (prepare(raw, seed) if prepare else None) or raw
            raw.export(path, physical_range="channelwise")
    print(f"No recordings were given, so those in {folder} are simulated.")
    return paths
